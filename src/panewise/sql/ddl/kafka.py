"""Flink's `kafka` and `upsert-kafka` connectors: their options in our terms."""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import pyarrow as pa

from panewise.columns.zones import EPOCH
from panewise.connectors.kafka.sink import KafkaSink
from panewise.connectors.kafka.source import KafkaSource
from panewise.connectors.server import check_options, names_in
from panewise.errors import UsageError, did_you_mean
from panewise.immutable import immutable
from panewise.plan.endpoints import Sink, Source
from panewise.sql.ddl.formats import OF_MESSAGES, TableFormat
from panewise.sql.ddl.kafka_properties import translated
from panewise.sql.ddl.options import Columns, is_true, require

_KNOWN = (
    *("topic", "topic-pattern", "format", "key.format", "key.fields", "key.fields-prefix", "value.fields-include"),
    *(
        f"scan.{side}.{name}"
        for side in ("startup", "bounded")
        for name in ("mode", "specific-offsets", "timestamp-millis")
    ),
    *("scan.topic-partition-discovery.interval", "scan.watermark.idle-timeout"),
    *("sink.delivery-guarantee", "sink.semantic", "sink.transactional-id-prefix", "sink.partitioner"),
    # These tune Flink's tasks, and change no row.
    *("scan.parallelism", "sink.parallelism", "sink.buffer-flush.max-rows", "sink.buffer-flush.interval"),
    *("scan.watermark.emit.strategy", "sink.transaction-naming-strategy"),
    *(f"scan.watermark.alignment.{name}" for name in ("group", "max-drift", "update-interval")),
)
_MODES = {"earliest-offset": "earliest", "latest-offset": "latest", "group-offsets": "committed"}
_DISCOVERY = ("partition.discovery.interval.ms", "flink.partition-discovery.interval-millis")
_COMMITS = "commit.offsets.on.checkpoint"
_NO_COLUMNS = Columns()


@immutable
class _Topic:
    """A table's options, taken apart. One table may serve as both source and sink."""

    url: str
    java: dict[str, str]  # its `properties.*`
    options: dict[str, str]
    format: TableFormat
    key_format: TableFormat | None
    key: tuple[str, ...]
    key_in_value: bool

    @staticmethod
    def of(given: Mapping[str, str], table: Columns, connector: str) -> "_Topic":
        java = {name[11:]: value for name, value in given.items() if name.startswith("properties.")}
        options = {
            re.sub(r"^value\.(?!fields-include)", "", name): value
            for name, value in given.items()
            if not name.startswith("properties.")
        }
        upserts, present = connector == "upsert-kafka", {*given, *options}
        if "topic-pattern" in options:
            present.add("topic")
        require(present, ("topic", "properties.bootstrap.servers", "format"), connector)
        format = TableFormat.of(options, OF_MESSAGES)
        key_format = TableFormat.of(options, OF_MESSAGES, "key.") if "key.format" in options else None
        known = (*_KNOWN, *format.option_names(), *(key_format.option_names("key.") if key_format else ()))
        check_options(options, known, f"the {connector} connector")
        if upserts and not (table.primary_key and key_format):
            raise UsageError(
                "An upsert-kafka table needs a PRIMARY KEY (...) NOT ENFORCED, and the option 'key.format'."
            )
        key = table.primary_key if upserts else names_in(options.get("key.fields", "").replace(";", ","))
        for name in key if table.strict.names else ():
            if name not in table.strict.names:
                raise UsageError(f"The key's field {name!r} is not a column.{did_you_mean(name, table.strict.names)}")
        key_in_value = options.get("value.fields-include", "ALL").upper() != "EXCEPT_KEY"
        if not (key or key_in_value):
            raise UsageError("'value.fields-include' = 'EXCEPT_KEY' needs the option 'key.fields'.")
        hosts = re.sub(r"\w+://|\s", "", java.pop("bootstrap.servers"))
        url = f"{connector}://{hosts}/{options.get('topic', '').replace(';', ',').replace(' ', '')}"
        return _Topic(url, java, options, format, key_format, key, key_in_value)

    @property
    def key_prefix(self) -> str:
        return self.options.get("key.fields-prefix", "")

    @property
    def settings(self) -> dict[str, str]:
        return translated({name: text for name, text in self.java.items() if name not in (*_DISCOVERY, _COMMITS)})

    def value_fields(self, table: Columns) -> list[pa.Field]:
        return table.without(() if self.key_in_value else self.key)

    def key_fields(self, table: Columns) -> list[pa.Field]:
        named = (table.strict.field(name) for name in self.key if name in table.strict.names)
        return [column.with_name(column.name.removeprefix(self.key_prefix)) for column in named]


def source_from_ddl(given: Mapping[str, str], table: Columns = _NO_COLUMNS, connector: str = "kafka") -> Source:
    topic = _Topic.of(given, table, connector)
    options, upserts = topic.options, connector == "upsert-kafka"
    discovery = next((topic.java[name] for name in _DISCOVERY if name in topic.java), None)
    from_group = "group.id" in topic.java and not upserts
    own: dict[str, Any] = topic.format.reading(table, topic.value_fields(table)) | {
        "start": _place(options, "startup", "group-offsets" if from_group else "earliest-offset"),
        "end": _place(options, "bounded", "unbounded"),
        "pattern": options.get("topic-pattern"),
        "partition_idle": _duration(options.get("scan.watermark.idle-timeout"), zero="never"),
        "discover_every": _duration(options.get("scan.topic-partition-discovery.interval", discovery), zero="0s"),
        "commit_offsets": is_true({_COMMITS: "true"} | topic.java, _COMMITS),
    }
    if upserts or not topic.key_in_value:  # otherwise the value's fields stand, as in Flink
        if not topic.key_format:
            raise UsageError("'key.fields' needs the option 'key.format'.")
        of_key = topic.key_format.reading(_NO_COLUMNS, topic.key_fields(table))
        own |= {"key": topic.key, "key_format": of_key["format"], "key_prefix": topic.key_prefix, "key_options": of_key}
    return KafkaSource(topic.url, settings=topic.settings, metadata=table.metadata, **own)


def sink_from_ddl(given: Mapping[str, str], table: Columns = _NO_COLUMNS, connector: str = "kafka") -> Sink:
    topic = _Topic.of(given, table, connector)
    options, name = topic.options, topic.options.get("topic", "").partition(";")[0]
    if options.get("sink.partitioner", "default") not in ("default", "fixed", "round-robin"):
        raise UsageError(f"A Kafka sink cannot use the partitioner {options['sink.partitioner']!r}. Remove the option.")
    guarantee = options.get("sink.delivery-guarantee", options.get("sink.semantic", "exactly-once"))
    guarantee = guarantee.lower().replace("_", "-")
    return KafkaSink(
        topic.url,
        declared=True,
        settings=topic.settings,
        format=topic.format.writing(topic.value_fields(table), f"{name}-value", "SQL"),
        key=topic.key or None,
        key_format=topic.key_format and topic.key_format.writing(topic.key_fields(table), f"{name}-key", "SQL"),
        key_in_value=topic.key_in_value,
        key_prefix=topic.key_prefix,
        metadata=table.metadata,
        guarantee="at-least-once" if guarantee == "none" else guarantee,
        id_prefix=options.get("sink.transactional-id-prefix", "panewise"),
    )


def _duration(text: str | None, zero: str) -> str | None:
    """Flink takes a bare number for milliseconds."""
    if text is not None and re.fullmatch(r"(0+|-\d+)\s*[a-z]*", text):
        return zero
    return f"{text}ms" if text and text.isdigit() else text


def _place(options: Mapping[str, str], side: str, default: str) -> Any:
    mode = options.get(f"scan.{side}.mode", default).lower()
    if mode in _MODES or mode == default:
        return _MODES.get(mode)
    if mode == "timestamp" and (millis := options.get(f"scan.{side}.timestamp-millis", "")).isdigit():
        return EPOCH + timedelta(milliseconds=min(int(millis), 10**14))
    pair = r"partition:(\d+),offset:(\d+)"
    offsets = options.get(f"scan.{side}.specific-offsets", "").replace(" ", "")
    if mode == "specific-offsets" and re.fullmatch(f"{pair}(;{pair})*", offsets):
        return dict(re.findall(pair, offsets))
    raise UsageError(
        f"'scan.{side}.mode' = {mode!r} must be {', '.join(_MODES)}; timestamp, with 'scan.{side}.timestamp-millis'; "
        f"or specific-offsets, with 'scan.{side}.specific-offsets' = 'partition:0,offset:42;partition:1,offset:300'."
    )
