"""Reading the options that Flink's connectors have in common."""

from collections.abc import Iterable, Mapping
from dataclasses import field

import pyarrow as pa

from panewise.errors import UsageError
from panewise.immutable import immutable

# Only their default is supported.
_FIXED = {
    "csv.array-element-delimiter": ";",
    "json.fail-on-missing-field": "false",
    "avro.encoding": "binary",
    "byte-delimiter": "10",
    "raw.charset": "utf-8",
    "raw.endianness": "big-endian",
}


@immutable
class Columns:
    """What a connector is told of its table."""

    stored: pa.Schema = field(default_factory=lambda: pa.schema([]))  # all that are not computed
    strict: pa.Schema = field(default_factory=lambda: pa.schema([]))  # those that are not metadata, with NOT NULLs
    metadata: Mapping[str, str] = field(default_factory=dict)  # by column
    primary_key: tuple[str, ...] = ()
    partitioned_by: tuple[str, ...] = ()
    upserts: bool = False  # whether changes are taken by the primary key, and not by their old rows
    lengths: Mapping[str, int] = field(default_factory=dict)  # of the columns of text that declare one

    def without(self, names: Iterable[str]) -> list[pa.Field]:
        left_out = set(names)
        return [column for column in self.strict if column.name not in left_out]


def require(options: Iterable[str], needed: Iterable[str], connector: str) -> None:
    given = set(options)
    if missing := [name for name in needed if name not in given]:
        raise UsageError(f"The {connector} connector needs the option {missing[0]!r}.")


def check_fixed(options: Mapping[str, str]) -> None:
    for name, default in _FIXED.items():
        if options.get(name, default).lower() != default:
            raise UsageError(f"{name!r} = {options[name]!r} is not supported. Remove the option.")


def is_true(options: Mapping[str, str], name: str) -> bool:
    if (value := options.get(name, "false").lower()) not in ("true", "false"):
        raise UsageError(f"{name!r} is {options[name]!r}, but must be 'true' or 'false'.")
    return value == "true"
