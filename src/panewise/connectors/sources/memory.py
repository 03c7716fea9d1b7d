"""Frames, and rows that are Python's objects."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from panewise.columns.arrays import Ints, column_of, empty_rows
from panewise.columns.frames import FRAME_ROWS, batch_of_frame, batches_of, categories_of, gathered, is_frame
from panewise.columns.objects import are_dicts
from panewise.columns.record_types import ROW_KINDS, is_record, record_of
from panewise.columns.records import batch_from
from panewise.columns.required import EVERYTHING, RequiredColumns
from panewise.columns.values import plain, values_in
from panewise.connectors.sources.options import Options
from panewise.errors import InputError, UsageError
from panewise.operators.contract import Original
from panewise.plan.endpoints import Control, Parsed, RawChunk, Source


def originals_in(rows: pa.RecordBatch, indices: Ints, name: str, first: int) -> list[Original]:
    try:
        taken = rows.take(column_of(indices))
    except pa.ArrowNotImplementedError:  # views of text, as Polars gives
        taken = pa.concat_batches([rows.slice(0, 0), *(rows.slice(index, 1) for index in indices.tolist())])
    columns = [values_in(field, column) for field, column in zip(taken.schema, taken.columns, strict=True)]
    return [
        Original(f"{name}row {first + index + 1}", plain(dict(zip(rows.schema.names, values, strict=True))))
        for index, *values in zip(indices.tolist(), *columns, strict=True)
    ]


def parse_frame(rows: pa.RecordBatch, first: int) -> Parsed:
    if len(set(rows.schema.names)) < rows.num_columns:
        raise InputError(f"The frame has two columns of one name among {rows.schema.names}. Rename one.")
    return Parsed(rows, partial(originals_in, rows, name="", first=first))


def parse_dicts(rows: Sequence[Any], required: RequiredColumns, first: int) -> Parsed:
    records: Sequence[Any] = rows
    numbers: Sequence[int] = range(len(rows))
    broken = []
    if not are_dicts(rows):
        found = list(map(record_of, rows))
        numbers = [number for number, record in enumerate(found) if record is not None]
        records = [found[number] for number in numbers]
        broken = [
            (
                Original(f"row {first + number + 1}", repr(row)),
                f"A row must be {ROW_KINDS}, and this is a {type(row).__name__}.",
            )
            for number, row in enumerate(rows)
            if found[number] is None
        ]

    def origin(indices: Ints) -> list[Original]:
        return [Original(f"row {first + numbers[index] + 1}", plain(records[index])) for index in indices.tolist()]

    return Parsed(batch_from(records, required), origin, broken, lambda part: batch_from(records[part], required))


def chunk_of(rows: Any, required: RequiredColumns = EVERYTHING, first: int = 0, *, position: Any = None) -> RawChunk:
    """A row, rows or a frame as one chunk. `first` is how many rows came before, and `position` where to resume."""
    if type(rows) is dict or is_record(rows):
        return RawChunk(partial(parse_dicts, [rows], required, first), position)
    if is_frame(rows):
        return RawChunk(partial(parse_frame, batch_of_frame(rows), first), position)
    if isinstance(rows, str | bytes) or not isinstance(rows, Iterable):
        raise UsageError(f"Rows must be a dict, a list of dicts or a frame, and not a {type(rows).__name__}.")
    return RawChunk(partial(parse_dicts, list(rows), required, first), position)


class FrameSource(Source):
    has_objects = True

    def __init__(self, frame: Any, options: Options) -> None:
        if options.changes:
            raise UsageError(f"A frame cannot be read as {options.format}. Give its rows as a list of dicts.")
        self._frame, self.skip_bad = frame, options.skip_bad
        self.replayable = hasattr(frame, "__len__")

    def __str__(self) -> str:
        return "a frame"

    def _schema(self) -> pa.Schema:
        """A query's result, as from DuckDB, is not asked: its zone is the machine's."""
        libraries = filter(None, map(sys.modules.get, ("pandas", "polars")))
        if any(isinstance(self._frame, library.DataFrame) for library in libraries):
            return batches_of(self._frame.head(0)).schema
        is_arrow = isinstance(self._frame, pa.Table | pa.RecordBatch | pa.RecordBatchReader)
        return self._frame.schema if is_arrow else pa.schema([])

    def first_names(self) -> list[str]:
        return list(self._schema().names)

    def categories(self) -> dict[str, Any]:
        return categories_of(self._frame)

    def zones(self) -> dict[str, str | None]:
        """The zone of each column of timestamps, by case-folded name."""
        kinds = {field.name.casefold(): getattr(field.type, "value_type", field.type) for field in self._schema()}
        return {name: kind.tz for name, kind in kinds.items() if pa.types.is_timestamp(kind)}

    def read(self, required: RequiredColumns, position: Any, control: Control) -> Iterator[RawChunk]:
        total = len(self._frame) if self.replayable else 0  # a DuckDB relation cannot count while it is being read
        batches, first, done = batches_of(self._frame), position or 0, 0
        yield RawChunk(partial(parse_frame, empty_rows(batches.schema), first), first)
        for batch in gathered(batches) if self.replayable else batches:
            for start in range(max(first - done, 0), len(batch), FRAME_ROWS):
                rows = batch.slice(start, FRAME_ROWS)
                after = done + start + len(rows)
                yield RawChunk(
                    partial(parse_frame, rows, done + start), after, fraction=after / total if total else None
                )
            done += len(batch)
