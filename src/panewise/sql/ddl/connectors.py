"""The WITH clause of CREATE TABLE, as a source or a sink."""

from collections.abc import Mapping
from pathlib import Path

from panewise.connectors.plugins import Connector, installed
from panewise.connectors.server import check_options
from panewise.connectors.sources.choice import source_for
from panewise.errors import UsageError, did_you_mean
from panewise.plan.endpoints import Sink, Source
from panewise.sql.ddl import filesystem
from panewise.sql.ddl.formats import OF_FILES, OF_LINES, TableFormat
from panewise.sql.ddl.options import Columns, check_fixed, is_true, require

_CONNECTORS = {  # the options that each needs, and those that it may have
    "filesystem": (("path", "format"), filesystem.OPTIONS),
    "socket": (("hostname", "port", "format"), ("byte-delimiter",)),
    "print": ((), ("print-identifier", "standard-error", "sink.parallelism")),
    "blackhole": ((), ()),
}
_KAFKA = ("kafka", "upsert-kafka")
_OWN_CHECKS = ("datagen", *_KAFKA, "jdbc", "redis")


def checked(options: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """The connector's name, and the other options."""
    others = dict(options)
    connector, known = others.pop("connector", None), [*_CONNECTORS, *_OWN_CHECKS]
    if connector is None or not (connector in known or installed(connector)):
        problem = (
            f"The connector {connector!r} is not supported." if connector else "The option 'connector' is missing."
        )
        raise UsageError(f"{problem}{did_you_mean(connector or '', known)} The connectors are: {', '.join(known)}.")
    if connector in _CONNECTORS:
        needed, optional = _CONNECTORS[connector]
        if "format" in needed:
            format = TableFormat.of({"format": "csv"} | others, OF_FILES if connector == "filesystem" else OF_LINES)
            optional = (*optional, *format.option_names())
        check_options(others, (*needed, *optional), f"the {connector} connector")
        require(others, needed, connector)
        check_fixed(others)
    return connector, others


def _of_another_package(name: str) -> Connector | None:
    return None if name in _CONNECTORS or name in _OWN_CHECKS else installed(name)


def source_of(options: Mapping[str, str], table: Columns) -> Source:
    connector, options = checked(options)
    if other := _of_another_package(connector):
        return other.source(options, table.stored, table.primary_key)
    if connector in _KAFKA:
        from panewise.sql.ddl.kafka import source_from_ddl

        return source_from_ddl(options, table, connector)
    if connector == "filesystem":
        return filesystem.source_from_ddl(options, table)
    if table.metadata:
        raise UsageError(f"METADATA columns are not supported by the {connector} connector.")
    if connector in ("jdbc", "redis"):
        from panewise.sql.ddl.lookups import table_from_ddl

        return table_from_ddl(connector, options, table.primary_key)
    if connector == "datagen":
        from panewise.connectors.sources.datagen import DatagenSource

        return DatagenSource(table.stored, options, table.lengths)
    if connector != "socket":
        raise UsageError(f"The {connector} connector can be written to, but not read.")
    own = TableFormat.of(options, OF_LINES).reading(table, list(table.strict))
    header = False if own["format"] == "csv" else None
    return source_for(f"tcp://{options['hostname']}:{options['port']}", header=header, **own)


def sink_of(options: Mapping[str, str], table: Columns) -> Sink:
    from panewise.connectors.sinks.streams import BlackholeSink, StreamSink

    connector, options = checked(options)
    if other := _of_another_package(connector):
        return other.sink(options, table.stored, table.primary_key)
    if connector in _KAFKA:
        from panewise.sql.ddl.kafka import sink_from_ddl

        return sink_from_ddl(options, table, connector)
    if connector == "jdbc":
        from panewise.sql.ddl import jdbc

        return jdbc.sink_from_ddl(options, table.primary_key)
    if connector == "print":
        return StreamSink(Path("/dev/stderr") if is_true(options, "standard-error") else None)
    if connector == "blackhole":
        return BlackholeSink()
    if connector != "filesystem":
        raise UsageError(f"The {connector} connector can be read, but not written to.")
    return filesystem.sink_from_ddl(options, table)
