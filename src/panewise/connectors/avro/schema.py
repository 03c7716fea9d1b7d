"""Avro's schemas: reading one, and making the one that Flink makes for a table."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import field
from pathlib import Path
from typing import Any

import pyarrow as pa

from panewise.columns.records import DEEPEST
from panewise.columns.types import is_binary, is_list
from panewise.errors import UsageError
from panewise.immutable import immutable

_PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")
_MOST_PARTS = 50_000  # a few named types that use one another can stand for any number
_UNITS = {"millis": "ms", "micros": "us", "nanos": "ns"}
# Debezium marks its times with names of its own.
_CONNECT_NAMES = {
    "io.debezium.time.Date": "date",
    "io.debezium.time.Time": "time-millis",
    "io.debezium.time.MicroTime": "time-micros",
    "io.debezium.time.Timestamp": "local-timestamp-millis",
    "io.debezium.time.MicroTimestamp": "local-timestamp-micros",
    "io.debezium.time.NanoTimestamp": "local-timestamp-nanos",
}
_LOGICAL = {
    ("int", "date"): pa.date32(),
    ("int", "time-millis"): pa.time32("ms"),
    ("long", "time-micros"): pa.time64("us"),
    **{("long", f"timestamp-{word}"): pa.timestamp(unit, "UTC") for word, unit in _UNITS.items()},
    **{("long", f"local-timestamp-{word}"): pa.timestamp(unit) for word, unit in _UNITS.items()},
}
_ROOT = "org.apache.flink.avro.generated.record"


@immutable(eq=False)
class AvroType:
    kind: str  # a primitive's name, or fixed, enum, array, map, record or union
    parts: tuple["AvroType", ...] = ()  # of the fields, the branches, or the items
    names: tuple[str, ...] = ()  # of the fields or symbols
    logical: pa.DataType | None = None
    size: int = 0  # of a fixed
    fields: tuple[Mapping[str, Any], ...] = field(default=(), repr=False)  # as written, with defaults and aliases
    weight: int = 1  # how many types it has in all

    @property
    def branches(self) -> list["AvroType"]:
        """What a value that is not null may be."""
        return [part for part in (self.parts if self.kind == "union" else [self]) if part.kind != "null"]


def schema_text(given: Any) -> str:
    """The JSON of a schema that a user gives as JSON, as a dict, or by its file."""
    if isinstance(given, Mapping | list):
        return json.dumps(given)
    if isinstance(given, str) and given.lstrip().startswith(("{", "[", '"')):
        return given
    try:
        return Path(os.path.expanduser(given)).read_text("utf-8-sig")
    except (OSError, TypeError, UnicodeError):
        raise UsageError(f"schema={given!r:.80} is neither an Avro schema nor a file that holds one.") from None


def parse_schema(text: str, referenced: Iterable[str] = ()) -> AvroType:
    """`referenced` schemas define names that this one uses."""
    parser = _Parser()
    try:
        return [parser.type(json.loads(each), "", 0) for each in (*referenced, text)][-1]
    except UsageError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UsageError(f"The Avro schema {text!r:.80} is not valid: {cause}.") from None


class _Parser:
    def __init__(self) -> None:
        self._named: dict[str, AvroType | None] = {}  # None while it is being defined

    def type(self, written: Any, namespace: str, depth: int) -> AvroType:
        if depth > DEEPEST:
            raise UsageError(f"The Avro schema is nested deeper than the limit of {DEEPEST} levels.")
        if isinstance(written, list):
            return _whole("union", [self.type(branch, namespace, depth + 1) for branch in written])
        if isinstance(written, str):
            return AvroType(written) if written in _PRIMITIVES else self._defined(written, namespace)
        kind = written["type"]
        if kind in ("array", "map"):
            return _whole(kind, [self.type(written["items" if kind == "array" else "values"], namespace, depth + 1)])
        if kind in _PRIMITIVES:
            return AvroType(kind, logical=_logical(written))
        if kind not in ("record", "error", "enum", "fixed"):
            return self.type(kind, namespace, depth + 1)
        name, namespace = written["name"], written.get("namespace", namespace)
        name = name if "." in name or not namespace else f"{namespace}.{name}"
        self._named[name] = None
        if kind == "fixed":
            if not 0 <= written["size"] < 2**31:
                raise ValueError(f"{name} has the size {written['size']}")
            made = AvroType(kind, logical=_logical(written), size=int(written["size"]))
        elif kind == "enum":
            made = AvroType(kind, names=tuple(map(str, written["symbols"])))
        else:
            fields = tuple(written["fields"])
            parts = [self.type(each["type"], name.rpartition(".")[0], depth + 1) for each in fields]
            made = _whole("record", parts, names=tuple(str(each["name"]) for each in fields), fields=fields)
        self._named[name] = made
        return made

    def _defined(self, name: str, namespace: str) -> AvroType:
        name = f"{namespace}.{name}" if f"{namespace}.{name}" in self._named else name
        if name not in self._named:
            raise ValueError(f"there is no type {name!r}")
        if (found := self._named[name]) is None:
            raise UsageError(f"The Avro type {name} holds itself, which no column can. Use a schema of fixed depth.")
        return found


def _whole(kind: str, parts: list[AvroType], **rest: Any) -> AvroType:
    if (weight := 1 + sum(part.weight for part in parts)) > _MOST_PARTS:
        raise UsageError(f"The Avro schema has more than the limit of {_MOST_PARTS:,} fields.")
    return AvroType(kind, tuple(parts), weight=weight, **rest)


def _logical(written: Mapping[str, Any]) -> pa.DataType | None:
    """One that is not known, or not valid, leaves the plain type, as Avro's specification has it."""
    kind, name = written["type"], written.get("logicalType") or _CONNECT_NAMES.get(written.get("connect.name", ""))
    if name == "decimal" and kind in ("bytes", "fixed"):
        precision, scale = int(written.get("precision", 0)), int(written.get("scale", 0))
        if 0 <= scale <= precision <= 76 and precision:
            return (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)
    if (kind, name, written.get("size")) == ("fixed", "uuid", 16):
        return pa.uuid()
    return _LOGICAL.get((kind, str(name)))


def schema_for(columns: Iterable[pa.Field], *, legacy_times: bool = False, nullable: bool = False) -> str:
    """The schema for rows of these columns. With `legacy_times`, a time without a zone is marked as an instant."""
    return json.dumps(_written(pa.field("", pa.struct(columns), nullable), _ROOT, legacy_times), separators=(",", ":"))


def _written(column: pa.Field, name: str, legacy_times: bool) -> Any:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if kind == pa.null():
        return "null"
    if pa.types.is_struct(kind):
        namespace, _, own = name.rpartition(".")
        fields = [_field(member, f"{name}_{member.name}", legacy_times) for member in kind]
        written: Any = {"type": "record", "name": own, "namespace": namespace, "fields": fields}
    elif pa.types.is_map(kind):
        written = {"type": "map", "values": _written(kind.item_field, name, legacy_times)}
    elif is_list(kind) or pa.types.is_fixed_size_list(kind):
        written = {"type": "array", "items": _written(kind.value_field, name, legacy_times)}
    else:
        written = _scalar(kind, legacy_times)
    return ["null", written] if column.nullable else written


def _field(column: pa.Field, name: str, legacy_times: bool) -> dict[str, Any]:
    if not re.fullmatch(r"[^\W\d]\w*", column.name):
        raise UsageError(f"{column.name!r} cannot name a field in Avro. Rename it, using letters, digits and _.")
    written = {"name": column.name, "type": _written(column, name, legacy_times)}
    return written | {"default": None} if column.nullable else written


def _scalar(kind: pa.DataType, legacy_times: bool) -> Any:
    types = pa.types
    if types.is_timestamp(kind):
        word = {"s": "millis", "ms": "millis", "us": "micros", "ns": "nanos"}[kind.unit]
        return {"type": "long", "logicalType": f"{'' if kind.tz or legacy_times else 'local-'}timestamp-{word}"}
    if types.is_time(kind):
        coarse = types.is_time32(kind)
        return {"type": "int" if coarse else "long", "logicalType": "time-millis" if coarse else "time-micros"}
    if types.is_date(kind):
        return {"type": "int", "logicalType": "date"}
    if types.is_decimal(kind):
        return {"type": "bytes", "logicalType": "decimal", "precision": kind.precision, "scale": kind.scale}
    if types.is_integer(kind):
        return "long" if kind.bit_width == 64 or kind == pa.uint32() else "int"
    if types.is_floating(kind):
        return "double" if kind.bit_width == 64 else "float"
    return "boolean" if types.is_boolean(kind) else "bytes" if is_binary(kind) else "string"
