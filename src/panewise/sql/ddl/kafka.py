"""Flink's `kafka` connector: its options in our terms."""

import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from panewise.columns.zones import EPOCH
from panewise.connectors.kafka.client import JAVA_NAMES
from panewise.connectors.kafka.sink import KafkaSink
from panewise.connectors.kafka.source import KafkaSource
from panewise.connectors.server import check_options
from panewise.errors import UsageError
from panewise.plan.endpoints import Sink, Source
from panewise.sql.ddl.options import CSV, JSON, check_fixed, csv_reading, csv_writing, is_true, require

_KNOWN = (
    *("topic", "topic-pattern", "format", "key.format", "key.fields", "value.fields-include"),
    *CSV,
    *JSON,
    *(
        f"scan.{side}.{name}"
        for side in ("startup", "bounded")
        for name in ("mode", "specific-offsets", "timestamp-millis")
    ),
    *("scan.topic-partition-discovery.interval", "scan.watermark.idle-timeout", "scan.parallelism"),
    *(
        "sink.delivery-guarantee",
        "sink.semantic",
        "sink.transactional-id-prefix",
        "sink.partitioner",
        "sink.parallelism",
    ),
)
_MODES = {"earliest-offset": "earliest", "latest-offset": "latest", "group-offsets": "committed"}
_JAAS_FIELD = r"""\b(username|password)\s*=\s*(["'])((?:\\.|(?!\2)[^\\])*)\2"""
# Settings of Java's client that librdkafka calls otherwise or, where None, has no use for.
_JAVA_SETTINGS = {
    "max.request.size": "message.max.bytes",
    **{java: ours for ours, java in JAVA_NAMES.items()},
} | dict.fromkeys(
    (
        *("max.poll.records", "buffer.memory", "max.block.ms", "ssl.truststore.type", "ssl.keystore.type"),
        *("key.deserializer", "value.deserializer", "key.serializer", "value.serializer"),
    )
)


def source_from_ddl(
    options: Mapping[str, str], names: Sequence[str] = (), metadata: Mapping[str, str] | None = None
) -> Source:
    """`names` are the table's physical columns, which CSV needs. `metadata` gives the key of each METADATA column."""
    url, settings, options = _split(options)
    if options.get("value.fields-include", "ALL").upper() != "ALL":
        raise UsageError("Columns cannot be read from a Kafka message's key. Use 'value.fields-include' = 'ALL'.")
    format = options["format"]
    own: dict[str, Any] = {
        "start": _place(options, "startup", "group-offsets" if "group.id" in settings else "earliest-offset"),
        "end": _place(options, "bounded", "unbounded"),
        "pattern": options.get("topic-pattern"),
        "partition_idle": _duration(options.get("scan.watermark.idle-timeout"), zero="never"),
        "discover_every": _duration(options.get("scan.topic-partition-discovery.interval"), zero="0s"),
        "skip_bad": is_true(options, f"{format}.ignore-parse-errors"),
        "names": list(names) if names and format != "json" else None,
    }
    if format == "csv":
        own |= csv_reading(options)
    return KafkaSource(url, format=format, settings=settings, metadata=metadata, **own)


def sink_from_ddl(options: Mapping[str, str]) -> Sink:
    url, settings, options = _split(options)
    refused = {
        "sink.partitioner": options.get("sink.partitioner", "default") not in ("default", "fixed"),
        "json.timestamp-format.standard": options.get("json.timestamp-format.standard", "ISO-8601") != "ISO-8601",
    }
    for name in filter(refused.get, refused):
        raise UsageError(f"A Kafka sink does not support {name!r} = {options[name]!r}. Remove the option.")
    guarantee = options.get("sink.delivery-guarantee", options.get("sink.semantic", "exactly-once")).lower()
    own: dict[str, Any] = {
        "guarantee": "at-least-once" if guarantee == "none" else guarantee,
        "id_prefix": options.get("sink.transactional-id-prefix", "panewise"),
        "key_in_value": options.get("value.fields-include", "ALL").upper() != "EXCEPT_KEY",
    }
    if "key.fields" in options:
        own |= {
            "key": [name.strip() for name in options["key.fields"].split(";")],
            "key_format": options.get("key.format"),
        }
    elif not own["key_in_value"]:
        raise UsageError("'value.fields-include' = 'EXCEPT_KEY' needs the option 'key.fields'.")
    return KafkaSink(url, format=options["format"], settings=settings, **own, **csv_writing(options))


def _split(given: Mapping[str, str]) -> tuple[str, dict[str, str], dict[str, str]]:
    """The URL, the client's settings, and the other options. One table may serve as both source and sink."""
    prefix = "properties."
    settings = {name.removeprefix(prefix): value for name, value in given.items() if name.startswith(prefix)}
    options = {
        re.sub(r"^value\.(?=format|csv|json)", "", name): value
        for name, value in given.items()
        if not name.startswith(prefix)
    }
    check_options(options, _KNOWN, "the kafka connector")
    present = {*given, *options, *["topic"] * ("topic-pattern" in options)}
    require(present, ("topic", "properties.bootstrap.servers", "format"), "kafka")
    check_fixed(options)
    if options["format"] not in ("json", "csv", "raw"):
        raise UsageError(f"The format {options['format']!r} is not supported for Kafka. Use 'json' or 'csv'.")
    hosts = re.sub(r"\w+://|\s", "", settings.pop("bootstrap.servers"))
    return f"kafka://{hosts}/{options.get('topic', '').replace(';', ',')}", _translated(settings), options


def _translated(java: dict[str, str]) -> dict[str, str]:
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
    if java.get("auto.offset.reset") == "none":
        del java["auto.offset.reset"]
    return {ours: value for name, value in java.items() if (ours := _JAVA_SETTINGS.get(name, name))}


def _duration(text: str | None, zero: str) -> str | None:
    """Flink takes a bare number for milliseconds."""
    if text is not None and re.fullmatch(r"0+\s*[a-z]*", text):
        return zero
    return f"{text}ms" if text and text.isdigit() else text


def _place(options: Mapping[str, str], side: str, default: str) -> Any:
    mode = options.get(f"scan.{side}.mode", default)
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
