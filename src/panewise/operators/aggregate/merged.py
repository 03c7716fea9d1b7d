"""Running aggregates of rows that are never retracted. They are the windows' accumulators, with a slot for each key."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import AnyArray, Ints, empty_rows
from panewise.columns.schema import Schema
from panewise.kernels.tape import ADD, CLEAR, READ, Int32s, slot_bag
from panewise.operators.accumulators.accumulator_set import AccumulatorSet, Totals
from panewise.operators.accumulators.base import Recording
from panewise.operators.accumulators.single_rows import SingleRowAggregates
from panewise.operators.aggregate.base import Aggregates, Update
from panewise.operators.contract import NO_INTS
from panewise.state.tables import KeyTable
from panewise.windows.aggregates import Measure

_TOLERATED_GARBAGE = 16 << 20
_Stretch = tuple[AnyArray | int, AnyArray | int, AnyArray | int]


def _tape(*stretches: tuple[int, _Stretch]) -> Int32s:
    """Lines of three numbers, from stretches that each have a length and three columns."""
    lines, start = np.empty((sum(length for length, _ in stretches), 3), np.int32), 0
    for length, columns in stretches:
        for index, column in enumerate(columns):
            lines[start : start + length, index] = column
        start += length
    return lines


class MergedAggregates(Aggregates):
    def __init__(self, measures: Sequence[tuple[str, Measure]], schema: Schema) -> None:
        self._measures, self._schema = measures, schema
        self._set, self._slots = AccumulatorSet(measures, schema), 1

    @property
    def accumulators(self) -> AccumulatorSet:
        return self._set

    def _play(self, lifted: list[Any], cleared: Ints, old: Ints, keys: Ints, new: Ints) -> Totals:
        """Empty some slots, read some, add each row to its key's, and read some."""
        self._slots = max(self._slots, int(cleared.max(initial=0)) + 1)
        rows, results = np.arange(len(keys)), np.arange(len(old) + len(new))
        before, after = results[: len(old)], results[len(old) :]
        merges = _tape(
            (len(cleared), (cleared, 0, 0)),
            (len(old), (~before, old, 0)),
            (len(keys), (keys, keys, ~rows)),
            (len(new), (~after, new, 0)),
        )
        steps = merges[:0]
        if self._set.with_bags:
            bags: Any = slot_bag
            steps = _tape(
                (len(cleared), (CLEAR, bags(cleared), 0)),
                (len(old), (READ, bags(old), before)),
                (len(keys), (ADD, bags(keys), rows)),
                (len(new), (READ, bags(new), after)),
            )
        return self._set.play(Recording(merges, steps, self._slots, 0, len(results)), lifted)

    def update(self, update: Update, overflows: dict[int, str]) -> dict[str, pa.Array]:
        totals = self._play(self._set.lift(update.rows), update.born, update.old, update.keys, update.new)
        columns = {field.name: column for field, column in self._set.finish(totals)}
        overflows |= self._set.overflows
        return columns

    def peek(self, key: int) -> dict[str, list[Any]] | None:
        """One key's values without the cost of Arrow's columns, if all of the aggregates can do without those."""
        if self._plain is None or self._set.is_partial:
            return None
        merges = np.array([[~0, key, 0]], np.int32)
        totals = self._set.peek(Recording(merges, merges[:0], self._slots, 0, 1))
        try:
            (values,) = self._plain.finish(totals, 1)
        except OverflowError:
            return None
        return {name: [value] for (name, _), value in zip(self._measures, values, strict=True)}

    @cached_property
    def _plain(self) -> SingleRowAggregates | None:
        return SingleRowAggregates.of(AccumulatorSet(self._measures, self._schema), self._measures, self._schema)

    def forget(self, keys: Ints) -> None:
        self._play(self._set.lift(empty_rows(self._schema.arrow)), keys, NO_INTS, NO_INTS, NO_INTS)

    def tidy(self, keys: KeyTable) -> None:
        needed, held = self._set.extra_bytes(len(keys))
        if held > 4 * needed + self._set.slot_bytes * keys.size + _TOLERATED_GARBAGE:
            live, shared = keys.live(), self.shared()
            saved = pa.record_batch(self.save(live))
            self._set, self._slots = AccumulatorSet(self._measures, self._schema), 1
            self.resume(shared)
            self.load(live, saved)

    def nbytes(self, keys: int) -> int:
        return keys * self._set.slot_bytes + self._set.extra_bytes(keys)[0]

    def save(self, keys: Ints) -> dict[str, pa.Array]:
        return self._set.save(keys)

    def load(self, keys: Ints, saved: pa.RecordBatch) -> None:
        self._play(self._set.load(saved), keys, NO_INTS, keys, NO_INTS)

    def shared(self) -> dict[str, Any]:
        return {"arrivals": self._set.arrivals, "made": self._set.made.state() if self._set.made.types else None}

    def resume(self, shared: dict[str, Any]) -> None:
        self._set.arrivals = shared.get("arrivals", 1)
        if shared.get("made"):
            self._set.made.restore(shared["made"])
