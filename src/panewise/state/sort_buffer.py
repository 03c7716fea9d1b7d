"""Rows that wait for the watermark."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Ints, column_of, true_of, values_of
from panewise.columns.taking import rows_at

_RUN_ROWS = 1 << 16


class SortBuffer:
    """A buffer that gives rows back in order of time, equal times in order of arrival.

    It keeps sorted runs, oldest first, and merges small neighbours of like size. So a release looks at few runs
    even when rows came one at a time, and a row is copied a logarithmic number of times at most.
    """

    def __init__(self, fine_time: int | None = None) -> None:
        """`fine_time` is the index of a column of timestamps that orders the rows of one millisecond."""
        self._fine_time = fine_time
        self._runs: list[tuple[pa.RecordBatch, Ints]] = []
        self._row_bytes = 0.0
        self._count = 0

    def __len__(self) -> int:
        return self._count

    @property
    def nbytes(self) -> int:
        return int(self._count * self._row_bytes)

    @property
    def earliest(self) -> int | None:
        return min((int(times[0]) for _, times in self._runs), default=None)

    @property
    def latest(self) -> int:
        """The time of the last row, if there are any."""
        return max(int(times[-1]) for _, times in self._runs)

    def matching(self, columns: Sequence[int], values: Sequence[pa.Array]) -> tuple[pa.RecordBatch, Ints] | None:
        """The rows that have these values in these columns, in order, and their times. They stay."""
        import pyarrow.compute as pc

        found = []
        for rows, times in self._runs:
            wanted = np.ones(len(times), np.bool_)
            for index, value in zip(columns, values, strict=True):
                wanted &= true_of(pc.is_in(rows.column(index), value))
            if wanted.any():
                found.append((rows.filter(column_of(wanted)), times[wanted]))
        return _sorted(found) if found else None

    def add(self, rows: pa.RecordBatch, times: Ints) -> None:
        if not len(times):
            return
        self._row_bytes = (self.nbytes + rows.nbytes + times.nbytes) / (self._count + len(times))
        self._count += len(times)
        merging, size = [(rows, times)], len(times)
        while self._runs and len(self._runs[-1][1]) <= size < _RUN_ROWS:
            merging.insert(0, self._runs.pop())
            size += len(merging[0][1])
        self._runs.append(_sorted(merging))

    def release(self, watermark: int) -> Iterator[tuple[pa.RecordBatch, Ints]]:
        """Remove the rows at or before the watermark. They come in parts of bounded size that keep ties together."""
        while (earliest := self.earliest) is not None and earliest <= watermark:
            share = max(_RUN_ROWS // len(self._runs), 1024)
            limit = min([watermark, *(int(times[share]) for _, times in self._runs if len(times) > share)])
            cuts = [(rows, times, int(times.searchsorted(limit, "right"))) for rows, times in self._runs]
            self._runs = [(rows.slice(cut), times[cut:]) for rows, times, cut in cuts if cut < len(times)]
            rows, times = _sorted([(rows.slice(0, cut), times[:cut]) for rows, times, cut in cuts if cut])
            self._count -= len(times)
            if self._fine_time is not None:
                fine = values_of(rows.column(self._fine_time), np.int64)
                if (fine[1:] < fine[:-1]).any():
                    rows = rows.take(column_of(np.lexsort((fine, times))))
            yield rows, times

    def contents(self, schema: pa.Schema) -> tuple[pa.Table, Ints]:
        """Everything held, for a snapshot. Adding it to a new buffer keeps the order of ties."""
        times = np.concatenate([np.zeros(0, np.int64), *(times for _, times in self._runs)])
        return pa.Table.from_batches([rows for rows, _ in self._runs], schema), times


def _sorted(runs: list[tuple[pa.RecordBatch, Ints]]) -> tuple[pa.RecordBatch, Ints]:
    rows, times = runs[0]
    if len(runs) > 1:
        rows, times = pa.concat_batches([run[0] for run in runs]), np.concatenate([run[1] for run in runs])
    if len(times) > 1 and (times[1:] < times[:-1]).any():
        order = _stable_order(times)
        return rows_at(rows, order), times.take(order)
    return rows, times


def _stable_order(times: Ints) -> Ints:
    """NumPy sorts numbers several times as fast as it finds their order, so each time gets its place as low bits."""
    bits, low = len(times).bit_length(), int(times.min())
    if (int(times.max()) - low).bit_length() + bits > 62:
        return np.argsort(times, kind="stable")
    packed = (times - low) << bits | np.arange(len(times))
    packed.sort()
    return packed & (1 << bits) - 1
