"""Computing slow expressions, such as regular ones, on several threads."""

import time
from bisect import bisect_right
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Ints
from panewise.expr.evaluator import Evaluated, evaluate
from panewise.expr.tree import Expr, OnError

_LEAST_NS = 2_000_000  # of work, for a thread to be worth waking
_LEAST_ROWS = 4096


class ParallelEvaluator:
    """Gives each thread a stretch of the rows, if the last batch's cost says that it pays."""

    def __init__(self, values: Sequence[Expr], where: Expr | None, threads: int) -> None:
        self._threads = 1 if any(part and part.calls_user for part in (*values, where)) else threads
        self._values, self._pool, self._row_ns = values, ThreadPoolExecutor(threads, "panewise-compute"), 0.0

    def evaluate(
        self, rows: pa.RecordBatch, now: int, where: Expr | None, watermarks: Ints, on_error: OnError
    ) -> Evaluated:
        if self._threads == 1 or len(rows) < 2 * _LEAST_ROWS:
            return evaluate(self._values, rows, now, where, watermarks, on_error)

        def between(start: int, stop: int) -> Evaluated:
            return evaluate(self._values, rows.slice(start, stop - start), now, where, watermarks[start:stop])

        count = max(min(self._threads, len(rows) // _LEAST_ROWS, int(len(rows) * self._row_ns / _LEAST_NS)), 1)
        edges = [len(rows) * index // count for index in range(count + 1)]
        others = self._pool.map(between, edges[1:-1], edges[2:])
        began = time.thread_time_ns()
        first = between(0, edges[1])
        self._row_ns = (time.thread_time_ns() - began) / edges[1]
        return first if count == 1 else _joined([first, *others], edges)


def _joined(parts: list[Evaluated], edges: list[int]) -> Evaluated:
    def why(row: int) -> str:
        index = bisect_right(edges, row) - 1
        return parts[index].why(row - edges[index])

    stretches = list(zip(parts, pairwise(edges), strict=True))
    kept = (np.arange(start, stop) if part.kept is None else part.kept + start for part, (start, stop) in stretches)
    return Evaluated(
        [pa.concat_arrays(pieces) for pieces in zip(*(part.columns for part in parts), strict=True)],
        None if all(part.kept is None for part in parts) else np.concatenate(list(kept)),
        np.concatenate([part.failed + start for part, (start, _) in stretches]),
        why,
    )
