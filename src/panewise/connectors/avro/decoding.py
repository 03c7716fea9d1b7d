"""Columns from Avro records.

A kernel goes through the bytes twice: to check and count, and then to note each wanted value on a tape. So a damaged
record spoils no other. A value within a union or a list is noted only where it occurs, as Arrow has a list's items.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Bools, Bytes, Ints, binary_column, column_of, frozen
from panewise.columns.records import DEEPEST
from panewise.columns.types import TEXT, is_binary, is_list
from panewise.columns.values import struct_of, text_column
from panewise.columns.widening import cast, wider
from panewise.connectors.avro.schema import AvroType
from panewise.immutable import immutable
from panewise.kernels import avro as kernel

_WIDTHS = {"boolean": 1, "float": 4, "double": 8}
_NO_TAPE = np.empty(0, np.int64)


@immutable
class _Tape:
    data: Bytes
    columns: list[Ints]

    def bytes(self, column: int) -> Bytes:
        noted = self.columns[column]
        out = np.empty(int((noted & 0xFFFF_FFFF).sum()), np.uint8)
        kernel.copy_bytes(self.data, noted, out)
        return out


Build = Callable[[_Tape, int], pa.Array]  # makes a column, given how many values it has


def _offsets(lengths: Ints) -> Ints:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def _nothing(tape: _Tape, count: int) -> pa.Array:
    return pa.nulls(count)


class AvroDecoder:
    """For one writer's schema. `wanted` says which of a record's fields to read; the others come as nulls.

    `declared` is the table's type for the same values, which says what a bare number means, as in Flink.
    """

    def __init__(self, root: AvroType, wanted: Callable[[str], bool], declared: pa.DataType | None = None) -> None:
        self._steps: list[list[int]] = []
        self._columns = 0
        self._build = self._compile(root, declared, True, 0, wanted)
        self._add(kernel.END)
        self._program = frozen(np.array(self._steps, np.int64))

    def decode(self, data: Bytes, runs: Ints, accept: Callable[[Ints], Bools]) -> tuple[pa.Array, Ints, Bools]:
        """The values of the runs of records that are sound, where each run ended or its fault, and which are sound.

        A run is a start, an end and a number of records. `accept` judges runs by where they ended.
        """
        reached, counts = self._walk(data, runs, np.zeros(self._columns, np.int64), _NO_TAPE)
        sound = (reached >= 0) & accept(reached)
        if not sound.all():
            runs = runs[sound]
            counts = self._walk(data, runs, np.zeros(self._columns, np.int64), _NO_TAPE)[1]
        starts = _offsets(counts)
        tape = np.empty(starts[-1], np.int64)
        self._walk(data, runs, starts[:-1].copy(), tape)
        columns = list(map(frozen, np.split(tape, starts[1:-1])))
        return self._build(_Tape(frozen(data), columns), int(runs[:, 2].sum())), reached, sound

    def _walk(self, data: Bytes, runs: Ints, puts: Ints, tape: Ints) -> tuple[Ints, Ints]:
        reached, open_lists = np.empty(len(runs), np.int64), np.zeros((DEEPEST + 1, 2), np.int64)
        kernel.walk(self._program, frozen(data), frozen(runs), reached, puts, tape, open_lists)
        return reached, puts

    def _add(self, what: int, limit: int = 0, *, noted: bool = False) -> int:
        """Add a step, and give its column."""
        column = self._columns if noted else -1
        self._columns += noted
        self._steps.append([what, limit, 0, column])
        return column

    def _compile(
        self,
        own: AvroType,
        declared: pa.DataType | None,
        noted: bool,
        depth: int,
        wanted: Callable[[str], bool] = lambda name: True,
    ) -> Build:
        if own.kind == "record":
            build = self._record(own, declared, noted, depth, wanted)
        elif own.kind == "union":
            build = self._union(own, declared, noted, depth, wanted)
        elif own.kind in ("array", "map"):
            build = self._list(own, declared, noted, depth)
        elif own.kind in ("int", "long", "enum"):
            build = self._number(own, declared, noted)
        else:
            build = _nothing if own.kind == "null" else self._bytes(own, declared, noted)
        return build if noted else _nothing

    def _record(
        self, own: AvroType, declared: pa.DataType | None, noted: bool, depth: int, wanted: Callable[[str], bool]
    ) -> Build:
        is_row = declared is not None and pa.types.is_struct(declared)
        known = {member.name.casefold(): member.type for member in declared or ()} if is_row else {}
        builds = [
            self._compile(part, known.get(name.casefold()), noted and wanted(name), depth)
            for name, part in zip(own.names, own.parts, strict=True)
        ]

        def build(tape: _Tape, count: int) -> pa.Array:
            members = zip(own.names, (each(tape, count) for each in builds), strict=True)
            return struct_of([(pa.field(name, column.type), column) for name, column in members], np.ones(count, bool))

        return build

    def _union(
        self, own: AvroType, declared: pa.DataType | None, noted: bool, depth: int, wanted: Callable[[str], bool]
    ) -> Build:
        column, first = self._add(kernel.BRANCH, len(own.parts) or -1, noted=noted), len(self._steps)
        for _ in own.parts:
            self._add(kernel.JUMP)
        builds: dict[int, Build] = {}
        leaving = []
        for index, part in enumerate(own.parts):
            if part.kind == "null":
                leaving.append(self._steps[first + index])
                continue
            if builds:
                self._add(kernel.JUMP)
                leaving.append(self._steps[-1])
            self._steps[first + index][2] = len(self._steps)
            builds[index] = self._compile(part, declared, noted, depth, wanted)
        for jump in leaving:
            jump[2] = len(self._steps)

        def build(tape: _Tape, count: int) -> pa.Array:
            rows = [tape.columns[column] == index for index in builds]
            parts = [each(tape, int(np.count_nonzero(mine))) for each, mine in zip(builds.values(), rows, strict=True)]
            if len(parts) == 1 and len(parts[0]) == count:
                return parts[0]
            return interleaved(parts, list(map(np.flatnonzero, rows)), count)

        return build

    def _list(self, own: AvroType, declared: pa.DataType | None, noted: bool, depth: int) -> Build:
        self._add(kernel.BEGIN, depth)
        column, loop = self._add(kernel.NEXT, depth, noted=noted), len(self._steps) - 1
        keys = self._compile(AvroType("string"), None, noted, depth) if own.kind == "map" else None
        inner = None
        if declared is not None:
            inner = declared.value_type if is_list(declared) else getattr(declared, "item_type", None)
        items = self._compile(own.parts[0], inner, noted, depth + 1)
        self._add(kernel.JUMP)
        self._steps[-1][2], self._steps[loop][2] = loop, len(self._steps)

        def build(tape: _Tape, count: int) -> pa.Array:
            offsets = _offsets(tape.columns[column])
            starts, total = column_of(offsets.astype(np.int32)), int(offsets[-1])
            if keys:
                return pa.MapArray.from_arrays(starts, keys(tape, total), items(tape, total))
            return pa.ListArray.from_arrays(starts, items(tape, total))

        return build

    def _number(self, own: AvroType, declared: pa.DataType | None, noted: bool) -> Build:
        if own.kind == "enum":
            column, symbols = self._add(kernel.NUMBER, len(own.names) or -1, noted=noted), text_column(own.names)
            return lambda tape, count: symbols.take(column_of(tape.columns[column]))
        column = self._add(kernel.INT if own.kind == "int" else kernel.NUMBER, noted=noted)
        kind = _meaning(own, declared)
        return lambda tape, count: column_of(tape.columns[column].astype(f"i{kind.byte_width}", copy=False), kind)

    def _bytes(self, own: AvroType, declared: pa.DataType | None, noted: bool) -> Build:
        logical = None if declared is not None and is_binary(declared) else own.logical
        is_decimal = logical is not None and pa.types.is_decimal(logical)
        if own.kind in ("bytes", "string"):
            column = self._add(kernel.SIZED, logical.byte_width if logical and is_decimal else 2**31, noted=noted)
        else:
            column = self._add(kernel.FIXED, _WIDTHS.get(own.kind, own.size), noted=noted)

        def build(tape: _Tape, count: int) -> pa.Array:
            if logical and is_decimal:
                numbers = np.empty((count, logical.byte_width), np.uint8)
                kernel.read_decimals(tape.data, tape.columns[column], numbers)
                return column_of(numbers, logical)
            data = tape.bytes(column)
            if own.kind in _WIDTHS:
                return column_of(data != 0 if own.kind == "boolean" else data.view(f"<f{_WIDTHS[own.kind]}"))
            if logical:
                return pa.ExtensionArray.from_storage(logical, column_of(data.reshape(count, 16), pa.binary(16)))
            values = binary_column(_offsets(tape.columns[column] & 0xFFFF_FFFF), data, pa.large_binary())
            return _text(values) if own.kind == "string" else values

        return build


def _meaning(own: AvroType, declared: pa.DataType | None) -> pa.DataType:
    """Flink takes the number for what the table declares: a TIMESTAMP is the wall clock of UTC, whatever the mark."""
    types, logical = pa.types, own.logical
    if declared is None or not (types.is_temporal(declared) or types.is_integer(declared)):
        return logical or pa.int64()
    if types.is_timestamp(declared) and (logical is None or types.is_timestamp(logical)):
        return pa.timestamp(logical.unit if logical else "ms", declared.tz)
    if types.is_integer(declared):
        return pa.int64()
    if logical or own.kind == "long":
        return logical or pa.int64()
    return pa.date32() if types.is_date(declared) else pa.time32("ms")


def _text(values: pa.Array) -> pa.Array:
    try:
        return values.cast(TEXT)
    except pa.ArrowInvalid:  # Java reads bytes that are not UTF-8 as U+FFFD
        return text_column([value.decode(errors="replace") for value in values.to_pylist()])


def interleaved(parts: list[pa.Array], rows: list[Ints], count: int) -> pa.Array:
    """One column, of a type that holds them all, with each part's values at its rows and nulls at the others."""
    if not parts:
        return pa.nulls(count)
    kind = reduce(lambda one, other: wider(one, other) or TEXT, (part.type for part in parts))
    indices, taken = np.full(count, -1), np.concatenate(rows)
    indices[taken] = np.arange(len(taken))
    return pa.concat_arrays([cast(part, kind) for part in parts]).take(column_of(indices, valid=indices >= 0))
