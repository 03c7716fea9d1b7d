"""What the windows share that any row may fire. They cannot put single rows off, so they take them without Arrow."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Ints
from panewise.columns.schema import Role, Schema
from panewise.columns.single_rows import Values, batch_of_values, values_of_batch
from panewise.errors import UsageError
from panewise.operators.window.taped import Columns, TapedOperator
from panewise.windows.grid import NEVER
from panewise.windows.windowing import Windowing


def passed_on(windowing: Windowing, input: Schema) -> list[int]:
    """The columns that a trailing window's results have before their aggregates."""
    if clashes := [name for name, _ in windowing.measures if name in input.arrow.names]:
        raise UsageError(f"The rows have a column {clashes[0]!r} already. Give the aggregate another name.")
    return [index for index, field in enumerate(input) if field.role != Role.HIDDEN]


class RowByRow(TapedOperator):
    @abstractmethod
    def _record(self, keys: Ints, times: list[int]) -> Sequence[int]:
        """Write the tape for single rows that have been lifted. Gives the row that each result is for."""

    def _take_values(self, rows: Sequence[Values], times: list[int]) -> list[tuple[int, Values]]:
        """Take single rows. Gives each result's row and aggregates."""
        assert self._plain is not None
        numbers = np.array(list(map(self._number_of, rows)))
        numbers.setflags(write=False)
        lifted, self._needed = self._plain.lift(rows), None
        answered = self._record(numbers, times)
        recording = self._rewind()
        totals = self._accumulator_set.play(recording, lifted)
        try:
            return list(zip(answered, self._plain.finish(totals, recording.results), strict=True))
        except OverflowError:  # as a batch, to set aside those that have no value
            taken = batch_of_values([rows[row] for row in answered], self._input.arrow)
            places, keys = np.array(answered), numbers[list(answered)]
            columns = self._columns(taken, keys) + self._finish(totals)
            kept = self._results(columns, keys, places, places, NEVER, 0)
            aggregates = kept.rows.select(range(len(columns) - len(self._windowing.measures), len(columns)))
            return list(zip(kept.times.tolist(), values_of_batch(aggregates), strict=True))

    def _columns(self, rows: pa.RecordBatch, keys: Ints) -> Columns:
        """What results have before their aggregates."""
        return self._key_columns(keys)
