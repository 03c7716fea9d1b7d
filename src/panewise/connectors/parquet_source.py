"""Reading one Parquet file."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from panewise.columns.arrays import Ints, empty_rows
from panewise.columns.schema import Needs
from panewise.columns.values import batch_of, unread
from panewise.connectors.formats.cutter import Parse
from panewise.connectors.memory_source import FRAME_ROWS, originals_in
from panewise.operators.contract import Original
from panewise.runtime.endpoints import Parsed


def split_rows(path: str, parts: float) -> Iterator[int]:
    """The rows that start a row group, and cut the file into about so many parts."""
    metadata = pq.read_metadata(path)
    start = row = 0
    for group in range(metadata.num_row_groups - 1):
        row += metadata.row_group(group).num_rows
        if row - start >= metadata.num_rows / parts:
            yield (start := row)


def _open(path: str) -> pq.ParquetFile:
    return pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)


class _WholeRows:
    """Every column of the rows that are set aside. They are asked for in order, so a row group is read once more."""

    def __init__(self, path: str, group: int, first: int) -> None:
        self._path, self._group, self._start = path, group, first
        self._rows, self._first = batch_of([], 0), first
        self._batches: Iterator[pa.RecordBatch] | None = None

    def originals(self, first: int, indices: Ints) -> list[Original]:
        if self._batches is None or first < self._first:
            self._batches = _open(self._path).iter_batches(FRAME_ROWS, [self._group], use_threads=False)
            self._rows, self._first = batch_of([], 0), self._start
        found: dict[int, Original] = {}
        wanted = np.unique(indices) + first
        while len(wanted):
            while wanted[0] >= self._first + len(self._rows):
                self._first, self._rows = self._first + len(self._rows), next(self._batches)
            here, wanted = np.split(wanted, [np.searchsorted(wanted, self._first + len(self._rows))])
            originals = originals_in(self._rows, here - self._first, f"{self._path}, ", self._first)
            found.update(zip(here.tolist(), originals, strict=True))
        return [found[first + index] for index in indices.tolist()]


def read_parquet(path: str, needs: Needs, skip: int, stop: int | None) -> Iterator[tuple[Parse, int, float]]:
    """Pieces from row number `skip` on, each with the rows read so far and their share of the file."""
    with _open(path) as file:
        names, total = file.schema_arrow.names, file.metadata.num_rows
        wanted = [name for name in names if needs.use_of(name) is not None]

        def parse(rows: pa.RecordBatch, whole: _WholeRows, first: int) -> Parsed:
            columns = [(rows.field(n), rows.column(n)) if n in wanted else unread(n, len(rows)) for n in names]
            return Parsed(batch_of(columns, len(rows)), partial(whole.originals, first))

        if not total:
            yield partial(parse, empty_rows(file.schema_arrow), _WholeRows(path, 0, 0), 0), 0, 1.0
        end = 0
        for group in range(file.num_row_groups):
            done, end = end, end + file.metadata.row_group(group).num_rows
            if end <= skip or (stop is not None and done >= stop):
                continue
            whole = _WholeRows(path, group, done)
            for rows in file.iter_batches(FRAME_ROWS, [group], wanted, use_threads=False):
                first, done = max(done, skip), done + len(rows)
                if done > first:
                    yield partial(parse, rows.slice(len(rows) - (done - first)), whole, first), done, done / total
