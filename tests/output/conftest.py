from support.servers import kafka, postgresql, redis_server  # noqa: F401
