"""Putting the results of shards on disk back in the order that they would have had in memory."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Ints, column_of, frozen, rows_of, values_of
from panewise.columns.changes import OP_FIELD, ops_of, starts_update
from panewise.columns.schema import derived
from panewise.columns.widening import conform, widest
from panewise.operators.contract import Batch
from panewise.state.spill_file import SpillFile

_BLOCK_ROWS = 2048
_LEAST_STEP = 32  # blocks
_ORDERING = [pa.field(derived(name), pa.int64()) for name in ("time", "mark", "turn")]


class Reordering:
    """Each shard's results are a run whose turns never fall. They wait on disk until all have come."""

    def __init__(self) -> None:
        self._file = SpillFile()
        self._firsts: list[int] = []  # the turn that each block begins with
        self._schema = pa.schema([])

    def add(self, results: Batch, turns: Ints) -> None:
        turns, updates = turns.copy(), np.zeros(len(results), np.bool_)
        if OP_FIELD.arrow in results.rows.schema:  # nothing may come between the halves of an update
            updates = starts_update(ops_of(results.rows))
            turns[1:][updates[:-1]] = turns[updates]
        columns = [*results.rows.columns, *map(column_of, (results.times, results.row_watermarks, turns))]
        rows = rows_of(columns, pa.schema([*results.rows.schema, *_ORDERING]), len(results))
        self._schema, start = widest([self._schema, results.rows.schema]), 0
        while start < len(rows):
            stop = min(start + _BLOCK_ROWS, len(rows))
            if updates[stop - 1]:
                stop += 1
            self._file.add("", pa.Table.from_batches([rows[start:stop]]))
            self._firsts.append(int(turns[start]))
            start = stop

    def merged(self, like: Batch) -> Iterator[Batch]:
        """Read blocks in the order of their first turns. What does not follow the next one's is then complete."""
        schema, blocks = pa.schema([*self._schema, *_ORDERING]), np.argsort(self._firsts, kind="stable").tolist()
        waiting, reached, start = schema.empty_table(), like.watermark, 0
        while start < len(blocks):
            stop = start + max(_LEAST_STEP, len(waiting) // _BLOCK_ROWS)
            parts = [waiting, *map(self._file.read, blocks[start:stop])]
            rows = pa.concat_batches([conform(part, schema) for part in parts])
            turns = values_of(rows.columns[-1], np.int64)
            order = np.argsort(turns, kind="stable")
            cut = np.count_nonzero(turns <= self._firsts[blocks[stop]]) if stop < len(blocks) else len(order)
            ready, waiting, start = rows.take(column_of(order[:cut])), rows.take(column_of(order[cut:])), stop
            times, row_watermarks, _ = (values_of(column, np.int64) for column in ready.columns[-3:])
            row_watermarks = frozen(np.maximum.accumulate(np.maximum(row_watermarks, reached)))
            reached = int(row_watermarks[-1])
            own = ready.select(range(len(self._schema)))
            yield replace(like, rows=own, times=times, row_watermarks=row_watermarks, watermark=reached)
