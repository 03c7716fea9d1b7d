"""The options of sources, which come from Python, from DDL or, as text, from a URL."""

import codecs
from collections.abc import Callable, Iterable, Mapping
from dataclasses import field
from typing import Any, Literal

from panewise.connectors.formats import choice
from panewise.connectors.formats.base import Format
from panewise.connectors.formats.delimited import Delimited
from panewise.connectors.formats.lines import JsonLines, Rejects, Text
from panewise.connectors.formats.unnamed import Unnamed
from panewise.errors import UsageError, did_you_mean
from panewise.immutable import immutable
from panewise.windows.durations import millis
from panewise.windows.grid import FOREVER

FORMATS = ("csv", "tsv", "jsonl", "parquet", "text", "rejects", "avro", "avro-confluent", *choice.CHANGES)
WHOLE_FILES = ("parquet", "avro")  # whose files say their columns, and are not cut into lines
_ALIASES = {"json": "jsonl", "ndjson": "jsonl", "raw": "text", "pq": "parquet", "tab": "tsv"}
_FLAGS = {"true": True, "1": True, "yes": True, "": True, "false": False, "0": False, "no": False}


def format_named(name: str) -> str | None:
    name = _ALIASES.get(name.lower(), name.lower())
    return name if name in FORMATS else None


def _format(value: Any) -> str:
    if name := format_named(str(value)):
        return name
    raise ValueError(f"one of {', '.join(FORMATS)}")


def _flag(value: Any) -> bool:
    if str(value).lower() not in _FLAGS:
        raise ValueError("true or false")
    return _FLAGS[str(value).lower()]


def _names(value: Any) -> tuple[str, ...]:
    names = tuple(
        map(str.strip, value.split(",")) if isinstance(value, str) else value if isinstance(value, Iterable) else ()
    )
    if not names or not all(name and isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise ValueError("distinct names, such as 'ts,page'")
    return names


def _character(value: Any) -> str:
    value = "\t" if value in ("\\t", "tab") else value
    if not isinstance(value, str) or len(value.encode()) != 1 or value in "\r\n":
        raise ValueError("one ASCII character")
    return value


def _decimal(value: Any) -> str:
    if value not in (".", ","):
        raise ValueError("'.' or ','")
    return str(value)


def _encoding(value: Any) -> str | None:
    try:
        "".encode(value)
    except (LookupError, TypeError):
        raise ValueError("the name of an encoding, such as 'gbk' or 'cp1252'") from None
    name = codecs.lookup(value).name
    return None if name.startswith("utf-8") else name


_READERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(
        ("header", "trim", "multiline", "follow", "skip_bad", "watermarked", "zoneless_int96", "upserts"), _flag
    ),
    "comments": _flag,
    "format": _format,
    "names": _names,
    "primary_key": _names,
    "database": str,
    "table": str,
    "delimiter": _character,
    "quote": lambda value: value and _character(value),
    "null": str,
    "decimal": _decimal,
    "encoding": _encoding,
    "file_columns": tuple,
    "partition_idle": lambda value: FOREVER if value == "never" else millis(value, "partition_idle"),
}


@immutable
class Options:
    format: str | None = None
    header: bool | None = None
    names: tuple[str, ...] | None = None
    delimiter: str | None = None
    quote: str = '"'
    null: str | None = None
    decimal: str | None = None
    trim: bool | None = None
    multiline: bool | None = None
    comments: bool = False
    encoding: str | None = None
    follow: bool = False
    partition_idle: int = 10_000  # milliseconds
    skip_bad: bool = False
    watermarked: bool = False
    zoneless_int96: bool = False
    root: str | None = None  # below which folders are columns; a source of files sets it
    file_columns: tuple[tuple[str, str], ...] = ()  # each column that holds its file's path or name, and which
    primary_key: tuple[str, ...] = ()
    upserts: bool = True  # whether changes with a primary key are taken by that key, and not by their old rows
    database: str | None = None
    table: str | None = None
    of_format: Mapping[str, Any] = field(default_factory=dict, repr=False)  # a schema, a registry, declared types

    @property
    def changes(self) -> Literal["full", "upsert"] | None:
        if self.format not in choice.CHANGES:
            return None
        return "upsert" if self.primary_key and self.upserts else "full"

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        values: dict[str, Any] = {}
        of_format = {name: given[name] for name in (*choice.OPTIONS, "declared") if given.get(name) is not None}
        for name, value in given.items():
            if name in (*choice.OPTIONS, "declared"):
                continue
            if name not in _READERS:
                known = sorted({*_READERS, *choice.OPTIONS} - {"watermarked", "upserts", "file_columns", "comments"})
                raise UsageError(
                    f"A source has no option {name!r}.{did_you_mean(name, known)} It has: {', '.join(known)}."
                )
            try:
                values |= {} if value is None else {name: _READERS[name](value)}
            except ValueError as error:
                raise UsageError(f"{name}={value!r} must be {error}.") from None
        options = cls(**values, of_format=of_format)
        for name in (
            {*values, *of_format} & {"primary_key", "database", "table", "metadata"} if not options.changes else ()
        ):
            raise UsageError(f"{name}= is for a format of changes. Give one of {', '.join(choice.CHANGES)}.")
        if options.delimiter == options.quote:
            raise UsageError(f"delimiter and quote are both {options.quote!r}. Change one.")
        return options

    def records(self, default: str, *, live: bool, messages: bool = False) -> Format:
        """The parser for these options. Unless told, a live input has a record on each line, or else one stray quote
        would hold up every row after it."""
        name = self.format or default
        if name in ("csv", "tsv", "unnamed"):
            delimiter = self.delimiter or ("\t" if name == "tsv" else None)
            multiline = not live if self.multiline is None else self.multiline
            dialect = (delimiter, self.quote, self.null, self.decimal, self.trim, multiline)
            delimited = Delimited(self.header, self.names, *dialect, comments=self.comments)
            return Unnamed(delimited) if name == "unnamed" else delimited
        if name in choice.AVRO and name != "avro" and not messages:
            raise UsageError(f"{name} is a format of Kafka's messages. For files, use avro.")
        if name in choice.CHANGES:
            key = self.primary_key if self.upserts else ()
            return choice.change_format(name, self.of_format, key, self.database, self.table)
        if name in choice.AVRO and messages:
            return choice.avro_format(name, self.of_format)
        if name in WHOLE_FILES:
            raise UsageError(f"{name.title()} is read from whole files only. Give a file's path, or another format.")
        return Text(self.names or ("line",)) if name == "text" else Rejects() if name == "rejects" else JsonLines()

    def open_ended(self, default: str) -> bool:
        """Whether a later record of some files may bring a new column, as one of a newer Avro schema may."""
        name = self.format or default
        return name == "avro" if name in WHOLE_FILES else self.records(name, live=False).open_ended

    def __str__(self) -> str:
        """Those that change what is read, for a job's description."""
        shown = {name: value for name, value in vars(self).items() if value != getattr(Options, name, None)}
        hidden = ("watermarked", "skip_bad", "partition_idle", "zoneless_int96", "root", "of_format")
        listed = ", ".join(f"{name}={value!r}" for name, value in shown.items() if name not in hidden)
        return f" ({listed})" if listed else ""
