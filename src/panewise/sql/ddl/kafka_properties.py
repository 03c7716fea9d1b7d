"""The `properties.*` of a Kafka table: the settings of Java's client, as librdkafka takes them."""

import re

from panewise.connectors.kafka.client import JAVA_NAMES, kafka
from panewise.errors import UsageError
from panewise.notices import notify

_JAAS_FIELD = r"""\b(username|password)\s*=\s*(["'])((?:\\.|(?!\2)[^\\])*)\2"""
_NAMES = {"max.request.size": "message.max.bytes", "client.id.prefix": "client.id"}
_NAMES |= {java: ours for ours, java in JAVA_NAMES.items()}
_UNUSED = (
    # Results are always acknowledged by every replica, and retried in order.
    *("acks", "retries", "enable.idempotence", "max.in.flight.requests.per.connection", "delivery.timeout.ms"),
    # No group is joined.
    *("max.poll.records", "max.poll.interval.ms", "session.timeout.ms", "heartbeat.interval.ms"),
    *("partition.assignment.strategy", "enable.auto.commit", "auto.commit.interval.ms"),
    # These are about Java, or Flink.
    *("key.deserializer", "value.deserializer", "key.serializer", "value.serializer", "metric.reporters"),
    *("buffer.memory", "max.block.ms", "send.buffer.bytes", "receive.buffer.bytes", "default.api.timeout.ms"),
    *("register.consumer.metrics", "register.producer.metrics", "flink.disable-metrics", "zookeeper.connect"),
    *("ssl.protocol", "ssl.enabled.protocols", "ssl.truststore.type", "ssl.truststore.password", "ssl.keystore.type"),
)
# These only tune the client, and Java's takes a wider range of them. The nearest value that librdkafka takes will do.
_RANGES = {
    **dict.fromkeys(("retry.backoff.ms", "retry.backoff.max.ms"), (1, 300_000)),
    **dict.fromkeys(("reconnect.backoff.ms", "reconnect.backoff.max.ms"), (0, 3_600_000)),
    "connections.max.idle.ms": (0, 2**31 - 1),  # never is 0 here, and -1 in Java
    "socket.connection.setup.timeout.ms": (1000, 2**31 - 1),
    "request.timeout.ms": (1, 900_000),
    "metadata.max.age.ms": (1, 86_400_000),
    "linger.ms": (0, 900_000),
    "batch.size": (1, 2**31 - 1),
    "message.max.bytes": (1000, 10**9),
    "fetch.wait.max.ms": (0, 300_000),
    "fetch.min.bytes": (1, 10**8),
    "fetch.max.bytes": (0, 2**31 - 513),
    "max.partition.fetch.bytes": (1, 10**9),
}


def translated(java: dict[str, str]) -> dict[str, str]:
    if "ssl.truststore.location" in java and java.get("ssl.truststore.type", "JKS").upper() != "PEM":
        raise UsageError(
            "A Java truststore cannot be read. Give its certificates as PEM, in 'properties.ssl.ca.location'."
        )
    if keystore := java.get("ssl.keystore.location"):
        kind = java.get("ssl.keystore.type", "JKS" if keystore.lower().endswith(".jks") else "PKCS12").upper()
        if kind == "PEM":  # one file has the key and the certificate
            java["ssl.key.location"] = java["ssl.certificate.location"] = java.pop("ssl.keystore.location")
        elif kind != "PKCS12":
            raise UsageError(
                f"A {kind} keystore cannot be read. Convert it with keytool -importkeystore -deststoretype PKCS12, "
                "and set 'properties.ssl.keystore.type' = 'PKCS12'."
            )
    if (login := java.pop("sasl.jaas.config", None)) is not None:
        fields = {name: re.sub(r"\\(.)", r"\1", text) for name, _, text in re.findall(_JAAS_FIELD, login)}
        if not {"username", "password"} <= fields.keys():
            raise UsageError("'properties.sasl.jaas.config' must give a quoted username and password.")
        java |= {"sasl.username": fields["username"], "sasl.password": fields["password"]}
    if java.get("ssl.endpoint.identification.algorithm") == "":
        java["ssl.endpoint.identification.algorithm"] = "none"
    if (reset := java.pop("auto.offset.reset", "none").lower()) != "none":
        java["auto.offset.reset"] = reset
    settings = {_NAMES.get(name, name): value for name, value in java.items() if name not in _UNUSED}
    return {name: value for name, value in (settings | _in_range(settings)).items() if _is_kept(name)}


def _in_range(settings: dict[str, str]) -> dict[str, str]:
    numbers = {
        name: min(max(int(settings[name]), low), high)
        for name, (low, high) in _RANGES.items()
        if re.fullmatch(r"\s*[-+]?\d{1,19}\s*", settings.get(name, ""))
    }
    if "fetch.max.bytes" in numbers:  # in Java too, a fetch may exceed it to hold one message
        numbers["fetch.max.bytes"] = max(numbers["fetch.max.bytes"], numbers.get("message.max.bytes", 1_000_000))
    if numbers.keys() & {"reconnect.backoff.ms", "reconnect.backoff.max.ms"}:
        first_ms = numbers.get("reconnect.backoff.ms", 100)
        numbers["reconnect.backoff.max.ms"] = max(numbers.get("reconnect.backoff.max.ms", 0), first_ms)
    return {name: str(number) for name, number in numbers.items()}


def _is_kept(name: str) -> bool:
    """Java's client passes over a setting that it does not know. One that bears on security stays, to be refused."""
    if name.startswith(("ssl.", "sasl.", "security.")) or name == "group.id":
        return True
    try:
        kafka().Producer({"log_level": 0, name: ""})  # which has no broker to contact
    except kafka().KafkaException as error:
        if "No such configuration property" in str(error):
            notify(f"'properties.{name}' has no effect here.")
            return False
    return True
