"""Flink's formats: their options in our terms."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any
from urllib.parse import quote

import pyarrow as pa

from panewise.connectors.encoders.base import JsonLines, RecordFormat
from panewise.connectors.encoders.choice import message_format
from panewise.connectors.encoders.delimited import Csv
from panewise.connectors.encoders.envelopes import Envelopes, debezium_fields
from panewise.connectors.formats.choice import CHANGES
from panewise.errors import UsageError, did_you_mean
from panewise.immutable import immutable
from panewise.sql.ddl.options import Columns, check_fixed, is_true

_JSON = (
    *("ignore-parse-errors", "timestamp-format.standard", "encode.decimal-as-plain-number"),
    *("encode.ignore-null-fields", "map-null-key.mode", "map-null-key.literal", "decode.json-parser.enabled"),
)
_REGISTRY = (
    *("url", "subject", "schema", "schema-registry.url", "schema-registry.subject", "schema-registry.schema"),
    *("basic-auth.credentials-source", "basic-auth.user-info", "bearer-auth.credentials-source", "bearer-auth.token"),
    *(f"ssl.{store}.{part}" for store in ("keystore", "truststore") for part in ("location", "password")),
)
_OPTIONS = {
    "csv": (
        *("field-delimiter", "quote-character", "disable-quote-character", "null-literal", "ignore-parse-errors"),
        *("allow-comments", "array-element-delimiter", "write-bigdecimal-in-scientific-notation"),
    ),
    "json": (*_JSON, "fail-on-missing-field"),
    "raw": ("charset", "endianness"),
    "parquet": ("compression", "utc-timezone"),
    "avro": ("codec", "encoding", "timestamp_mapping.legacy"),
    "avro-confluent": _REGISTRY,
    "debezium-avro-confluent": _REGISTRY,
    "debezium-json": (*_JSON, "schema-include"),
    "canal-json": (*_JSON, "database.include", "table.include"),
    "maxwell-json": _JSON,
}
OF_LINES = ("csv", "json", "raw", "debezium-json", "canal-json", "maxwell-json")
OF_FILES = (*OF_LINES, "parquet", "avro")
OF_MESSAGES = (*OF_LINES, "avro", "avro-confluent", "debezium-avro-confluent")


@immutable
class TableFormat:
    name: str
    options: Mapping[str, str]  # each begins with the format's name

    @staticmethod
    def of(options: Mapping[str, str], known: Collection[str], side: str = "") -> "TableFormat":
        """`side` is "key." or "value.", for the options of one part of a message."""
        name = options[f"{side}format"].lower()
        if name not in known:
            raise UsageError(
                f"The format {name!r} is not supported.{did_you_mean(name, known)} Use {', '.join(known)}."
            )
        own = {option.removeprefix(side): text for option, text in options.items() if option.startswith(side + name)}
        check_fixed(own)
        return TableFormat(name, own)

    def option_names(self, side: str = "") -> list[str]:
        settings = [name for name in self.options if name.startswith(f"{self.name}.properties")]
        return [side + name for name in (*(f"{self.name}.{own}" for own in _OPTIONS[self.name]), *settings)]

    @property
    def holds_changes(self) -> bool:
        return self.name in CHANGES

    def _get(self, option: str) -> str | None:
        return self.options.get(f"{self.name}.{option}", self.options.get(f"{self.name}.schema-registry.{option}"))

    def _flag(self, option: str) -> bool:
        return is_true(self.options, f"{self.name}.{option}")

    def reading(self, table: Columns, fields: Sequence[pa.Field]) -> dict[str, Any]:
        """The options of a source whose records have these fields."""
        own: dict[str, Any] = {"format": self.name, "skip_bad": self._flag("ignore-parse-errors")}
        if self.name in ("csv", "raw") and fields:
            own["names"] = [column.name for column in fields]
        if self.name == "csv":
            quote = "" if self._flag("disable-quote-character") else self._get("quote-character")
            own |= {"delimiter": self._delimiter(), "quote": quote, "null": self._get("null-literal")}
            own["comments"] = self._flag("allow-comments")
        if self.name == "parquet":
            own["zoneless_int96"] = self._flag("utc-timezone")
        if "avro" in self.name:
            own |= self._registry() if "confluent" in self.name else {"schema": self._schema(fields)}
        if self.holds_changes:
            own |= {"database": self._get("database.include"), "table": self._get("table.include")}
            own |= {"primary_key": table.primary_key or None, "upserts": table.upserts}
        declared = debezium_fields(fields) if self.name == "debezium-avro-confluent" else fields
        return own | {"declared": pa.schema([*declared, *map(table.stored.field, table.metadata if fields else ())])}

    def writing(self, fields: Sequence[pa.Field], subject: str, usual_standard: str | None) -> RecordFormat:
        """`usual_standard` is that of times, where the options name none."""
        if self.name == "csv":
            if (self._get("quote-character") or '"') != '"' or self._flag("disable-quote-character"):
                raise UsageError(
                    "CSV is written with double quotes. Remove 'csv.quote-character' and 'csv.disable-quote-character'."
                )
            return Csv(False, self._delimiter(), self._get("null-literal") or "", standard=usual_standard, flat=True)
        if self.name.endswith("json"):
            standard = self._get("timestamp-format.standard") or ("SQL" if self.holds_changes else usual_standard)
            if standard and (standard := standard.upper().replace("_", "-")) not in ("SQL", "ISO-8601"):
                raise UsageError(f"'{self.name}.timestamp-format.standard' must be 'SQL' or 'ISO-8601'.")
            if self._flag("schema-include"):
                raise UsageError("Changes are written without a schema. Remove 'debezium-json.schema-include'.")
            rows = JsonLines(standard, sparse=self._flag("encode.ignore-null-fields"))
            return Envelopes(self.name.partition("-")[0], rows) if self.holds_changes else rows
        if self.name == "raw":
            return message_format("raw", {}, subject)
        own = self._registry() if "confluent" in self.name else {"codec": self._get("codec") or "snappy"}
        if fields and not own.get("schema"):
            own["schema"] = self._schema(debezium_fields(fields) if self.holds_changes else fields)
        return message_format(self.name, own, self._get("subject") or subject)

    def _delimiter(self) -> str:
        written = self._get("field-delimiter") or ","
        escaped = written[:2] in ("\\t", "\\u") and len(written) in (2, 6)
        return written.encode().decode("unicode_escape") if escaped else written

    def _schema(self, fields: Sequence[pa.Field]) -> str:
        from panewise.connectors.avro.schema import schema_for

        legacy = (self._get("timestamp_mapping.legacy") or "true").lower() == "true"
        return schema_for(fields, legacy_times=legacy, nullable=self.holds_changes)

    def _registry(self) -> dict[str, Any]:
        """Java's client takes its settings one by one, or as a map."""
        prefix = f"{self.name}.properties"
        pairs = (pair.partition(":") for pair in self.options.get(prefix, "").split(","))
        java = {name.strip(): text.strip().strip("'") for name, _, text in pairs}
        java |= {name.removeprefix(prefix + "."): text for name, text in self.options.items()}
        java = {name.removeprefix("schema.registry."): text for name, text in java.items()}

        def setting(name: str) -> str | None:
            return self._get(name) or java.get(name.replace("-", "."))

        if not (url := setting("url")):
            raise UsageError(f"The {self.name} format needs the option '{self.name}.url'.")
        if login := setting("basic-auth.user-info"):
            escaped = ":".join(quote(part, safe="") for part in login.split(":", 1))
            url = url.replace("://", f"://{escaped}@")
        return {
            "registry": url,
            "schema": self._get("schema"),
            "registry_token": setting("bearer-auth.token"),
            "registry_ca": setting("ssl.truststore.location"),
            "registry_cert": setting("ssl.keystore.location"),
            "registry_key_password": setting("ssl.key.password") or setting("ssl.keystore.password"),
        }
