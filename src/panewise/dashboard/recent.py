"""What the dashboard remembers of a job. This is all the work that it does on the driver's thread."""

import threading
import time
from collections import deque
from itertools import pairwise

import pyarrow as pa

from panewise.columns.widening import conform, widest
from panewise.runtime.status import Status, Summary

_KEPT_BYTES = 48 << 20
_KEPT_BATCHES = 4096
_SMALL = 256  # batches are joined up to this many rows, or a slow stream's history would be a few thousand rows
_READINGS = 90


class Recent:
    """The latest results, held by reference, and the latest status."""

    def __init__(self) -> None:
        self.status = Status(Summary(), None, 0, None, ())
        self.count = 0  # of all results so far
        self._batches: deque[tuple[pa.RecordBatch, int]] = deque()
        self._bytes = 0
        self._readings: deque[tuple[float, int]] = deque(maxlen=_READINGS)
        self._lock = threading.Lock()

    def add(self, rows: pa.RecordBatch) -> None:
        with self._lock:
            self.count += len(rows)
            batches = self._batches
            if batches and len(batches[-1][0]) + len(rows) <= _SMALL and batches[-1][0].schema == rows.schema:
                last, size = batches.pop()
                rows, self._bytes = pa.concat_batches([last, rows]), self._bytes - size
            batches.append((rows, rows.get_total_buffer_size()))
            self._bytes += batches[-1][1]
            while len(batches) > 1 and (self._bytes > _KEPT_BYTES or len(batches) > _KEPT_BATCHES):
                self._bytes -= batches.popleft()[1]

    def note(self, status: Status) -> None:
        now = time.monotonic()
        with self._lock:
            self.status = status
            if not self._readings or now - self._readings[-1][0] >= 1:
                self._readings.append((now, status.summary.read))

    def results(self) -> tuple[pa.Table, int]:
        """The results that are held, and how many came before them."""
        with self._lock:
            batches, count = [rows for rows, _ in self._batches], self.count
        schema = widest({rows.schema: None for rows in batches})
        table = pa.Table.from_batches(
            [rows if rows.schema == schema else conform(rows, schema) for rows in batches], schema
        )
        return table, count - len(table)

    def rates(self) -> list[float]:
        """Rows read a second, for each of the last seconds."""
        with self._lock:
            readings = list(self._readings)
        return [(read - before) / (at - then) for (then, before), (at, read) in pairwise(readings)]
