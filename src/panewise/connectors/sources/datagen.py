"""Flink's `datagen` connector: made-up rows at a steady rate. A row's values follow from its number alone."""

import time
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Floats, Ints, binary_column, column_of, valid_of, values_of
from panewise.columns.required import RequiredColumns
from panewise.columns.types import TEXT, is_binary, is_text
from panewise.columns.zones import DAY_MS
from panewise.connectors.server import check_options
from panewise.connectors.sources.memory import parse_frame
from panewise.errors import UsageError
from panewise.plan.endpoints import Control, RawChunk, Source
from panewise.windows.durations import millis

_SETTINGS = ("kind", "min", "max", "max-past", "length", "var-len", "start", "end", "null-rate")
_MOST_ROWS, _MOST_LENGTH, _TICK_S = 1 << 16, 10_000, 0.02
_MOST_BYTES, _LENGTH = 1 << 20, 100
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)


def _uniform(numbers: Ints, salt: int) -> Floats:
    """Numbers in [0, 1) that look random, by the SplitMix64 mixing function."""
    mixed = (numbers.astype(np.uint64) + np.uint64(salt % 2**16 << 48)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    uniform: Floats = ((mixed ^ mixed >> np.uint64(31)) >> np.uint64(11)) / 2.0**53
    return uniform


def _number(
    options: Mapping[str, str], name: str, default: float, least: float = -np.inf, most: float = np.inf
) -> float:
    try:
        text = options.get(name)
        value = default if text is None else int(text) if text.lstrip("-").isdigit() else float(text)
    except ValueError:
        value = np.nan
    if not least <= value <= most:
        limits = f" from {least:,} to {most:,}" if least > -np.inf else ""
        raise UsageError(f"{name!r} is {options.get(name)!r}, but must be a number{limits}.")
    return value


def _parts(kind: pa.DataType) -> list[pa.Field]:
    """Those of a nested type, under the names that their options have."""
    if pa.types.is_map(kind):
        return [pa.field("key", kind.key_type), pa.field("value", kind.item_type)]
    return (
        [pa.field("element", kind.value_type)]
        if pa.types.is_list(kind)
        else list(kind)
        if pa.types.is_struct(kind)
        else []
    )


class _Column:
    def __init__(self, field: pa.Field, index: int, options: Mapping[str, str]) -> None:
        self._type, self._salt, own = field.type, 4 * index + 1, f"fields.{field.name}."
        kind = options.get(own + "kind", "random")
        if kind not in ("random", "sequence") or (
            kind == "sequence" and not {own + "start", own + "end"} <= {*options}
        ):
            raise UsageError(f"{own + 'kind'!r} must be 'random', or else 'sequence' with a start and an end.")
        if pa.types.is_nested(field.type) and kind == "sequence":
            raise UsageError(f"{field.name!r} has a nested type, so it cannot be a sequence.")
        self._parts = [
            _Column(part.with_name(f"{field.name}.{part.name}"), 31 * index + place + 1000, options)
            for place, part in enumerate(_parts(field.type))
        ]
        self.options: list[str] = [
            *(own + setting for setting in _SETTINGS),
            *(name for part in self._parts for name in part.options),
        ]
        least, most = self._range()
        self._low = _number(options, own + ("start" if kind == "sequence" else "min"), least, least, most)
        self._high = _number(options, own + ("end" if kind == "sequence" else "max"), most, self._low, most)
        self.count = int(self._high - self._low) + 1 if kind == "sequence" else None
        self.width = int(_number(options, own + "length", 3 if self._parts else _LENGTH, 1, _MOST_LENGTH))
        self._varies = options.get(own + "var-len", "").lower() == "true"
        self._null_rate = _number(options, own + "null-rate", 0, 0, 1)
        past = options.get(own + "max-past", "0")
        self._past_ms = millis(past + "ms" * past.isdigit(), own + "max-past")

    def _range(self) -> tuple[float, float]:
        if pa.types.is_floating(self._type):
            return -1e38, 1e38
        if pa.types.is_decimal(self._type):
            most = 10 ** min(self._type.precision - self._type.scale, 18 - min(self._type.scale, 9)) - 1
            return -most, most
        bits = self._type.bit_width if pa.types.is_integer(self._type) else 64
        return -(2 ** (bits - 1)), 2 ** (bits - 1) - 1

    @property
    def size(self) -> int:
        """Roughly the most bytes of a value."""
        inner = sum(part.size for part in self._parts)
        return inner if pa.types.is_struct(self._type) else self.width * max(inner, 1)

    @property
    def reads_clock(self) -> bool:
        return pa.types.is_temporal(self._type) or any(part.reads_clock for part in self._parts)

    def _nested(self, numbers: Ints, now_ms: int, nulls: pa.Array) -> pa.Array:
        if pa.types.is_struct(self._type):
            members = [part.values(numbers, now_ms) for part in self._parts]
            return pa.StructArray.from_arrays(members, fields=list(self._type), mask=nulls)
        places = np.add.outer(numbers * self.width, np.arange(self.width)).ravel()
        items, offsets = [part.values(places, now_ms) for part in self._parts], np.arange(len(numbers) + 1) * self.width
        if not pa.types.is_map(self._type):
            return pa.ListArray.from_arrays(column_of(offsets.astype(np.int32)), items[0], self._type, mask=nulls)
        codes = values_of(items[0].dictionary_encode("encode").indices, np.int32)
        firsts = np.unique(np.arange(len(places)) // self.width * len(places) + codes, return_index=True)[1]
        kept = np.sort(firsts[valid_of(items[0])[firsts]])  # a map has each key once, and no null one
        starts = column_of(kept.searchsorted(offsets).astype(np.int32))
        return pa.MapArray.from_arrays(starts, *(part.take(column_of(kept)) for part in items), self._type, mask=nulls)

    def values(self, numbers: Ints, now_ms: int) -> pa.Array:
        kind, chance = self._type, _uniform(numbers, self._salt)
        valid = _uniform(numbers, self._salt + 1) >= self._null_rate
        if self._parts:
            return self._nested(numbers, now_ms, column_of(~valid))
        if self.count is not None:
            sequence = column_of(numbers + int(self._low), valid=valid)
            return sequence.cast(TEXT).cast(kind) if pa.types.is_decimal(kind) else sequence.cast(kind, safe=False)
        if is_text(kind) or is_binary(kind):
            lengths = 1 + (chance * self.width).astype(np.int64) if self._varies else np.full(len(numbers), self.width)
            places = np.add.outer(numbers * self.width, np.arange(self.width))[np.arange(self.width) < lengths[:, None]]
            letters = _HEX[(_uniform(places, self._salt + 2) * 16).astype(np.int64)]
            return binary_column(np.append(0, np.cumsum(lengths)), letters, kind, valid)
        if kind == pa.bool_():
            return column_of(chance < 0.5, valid=valid)
        if pa.types.is_temporal(kind):
            times = now_ms - (chance * self._past_ms).astype(np.int64)
            if pa.types.is_time(kind):
                return column_of((times % DAY_MS).astype(np.int32), kind, valid)
            return column_of(times, pa.timestamp("ms", "UTC"), valid).cast(kind, safe=False)
        if pa.types.is_integer(kind):
            steps = (chance * (self._high - self._low + 1)).astype(np.uint64).view(np.int64)
            return column_of(steps + int(self._low), valid=valid).cast(kind)
        return column_of(self._low + chance * (self._high - self._low), valid=valid).cast(kind, safe=False)


class DatagenSource(Source):
    """It ends after `number-of-rows`, or with the shortest sequence. Times are those of the clock, less `max-past`."""

    def __init__(self, schema: pa.Schema, options: Mapping[str, str], lengths: Mapping[str, int]) -> None:
        """`lengths` has those that the types of columns of text give."""
        settings = {f"fields.{name}.length": str(min(length, _LENGTH)) for name, length in lengths.items()} | {
            **options
        }
        self._columns = [_Column(field, index, settings) for index, field in enumerate(schema)]
        known = [name for column in self._columns for name in column.options]
        if huge := next(
            (name for name, column in zip(schema.names, self._columns, strict=True) if column.size > _MOST_BYTES), None
        ):
            raise UsageError(
                f"A value of {huge!r} would take more than {_MOST_BYTES:,} bytes. Give it smaller lengths."
            )
        check_options(
            options, ["rows-per-second", "number-of-rows", "scan.parallelism", *known], "the datagen connector"
        )
        self._schema, self._options = schema, dict(options)
        self._rate = _number(options, "rows-per-second", 10_000, 1, 10**12)
        counts = [column.count for column in self._columns if column.count is not None]
        if "number-of-rows" in options:
            counts.append(int(_number(options, "number-of-rows", 0, 0, 2**62)))
        self._count = min(counts, default=None)
        self.live = self._count is None
        self.replayable = not any(column.reads_clock for column in self._columns)

    def __str__(self) -> str:
        return "generated rows" + "".join(f", {name} {value}" for name, value in self._options.items())

    def _piece(self, start: int, stop: int) -> RawChunk:
        numbers, now_ms = np.arange(start, stop), time.time_ns() // 1_000_000
        rows = pa.RecordBatch.from_arrays(
            [column.values(numbers, now_ms) for column in self._columns], self._schema.names
        )
        return RawChunk(partial(parse_frame, rows, start), stop, fraction=stop / self._count if self._count else None)

    def read(self, required: RequiredColumns, position: Any, control: Control) -> Iterator[RawChunk]:
        first = done = position or 0
        started, most = time.monotonic(), _MOST_ROWS // (1 + max(column.size for column in self._columns) // 64)
        yield self._piece(done, done)
        while done != self._count and not control.stop.is_set():
            due = min(first + 1 + int((time.monotonic() - started) * self._rate), done + most, self._count or 2**62)
            if due > done:
                yield self._piece(done, due)
            if due < done + most:
                control.stop.wait(_TICK_S)
            done = due
