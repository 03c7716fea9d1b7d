"""Distinct counts, percentiles and lists, which keep a bag of values."""

from abc import abstractmethod

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Bools, Floats, Ints, column_of, frozen, grown, values_of
from panewise.columns.widening import cast
from panewise.kernels import bags, sets
from panewise.kernels.tape import READ
from panewise.operators.accumulators.base import Accumulator, Operands, Recording
from panewise.operators.accumulators.numeric import floats_of
from panewise.state.encoding import Values, from_words, is_flat, is_word, to_words
from panewise.state.keys import Dictionary

_Rows = tuple[Ints, Ints, Ints]  # offsets, values and counts
_MANY_STEPS = 1024
_BUCKET_BIAS = 1 << 40  # above any bucket's size, so that the sign of a word can be that of the value
_INFINITE, _NOT_A_NUMBER = 2 * _BUCKET_BIAS, 3 * _BUCKET_BIAS


class BagAccumulator(Accumulator):
    @abstractmethod
    def words(self, column: pa.Array) -> Ints: ...

    @abstractmethod
    def _column(self, words: Ints) -> pa.Array:
        """Values that `words` turns into these words."""

    def _items(self, operands: Operands) -> pa.Array:
        return operands.value

    def lift(self, operands: Operands) -> _Rows:
        words, taken = self.words(self._items(operands)), operands.taken
        if taken is None:
            offsets = np.arange(len(words) + 1)
        else:
            offsets, words = np.zeros(len(words) + 1, np.int64), words.compress(taken)
            offsets[1:] = taken
            offsets.cumsum(out=offsets)
        return frozen(offsets), frozen(words), frozen(np.ones(len(words), np.int64))

    @abstractmethod
    def _contents(self, which: Ints) -> tuple[Ints, Ints, Ints]:
        """These bags' offsets, words and counts."""

    def save(self, slots: Ints) -> pa.Array:
        offsets, words, counts = self._contents(2 * slots)
        items = pa.StructArray.from_arrays([self._column(words), column_of(counts)], ["value", "count"])
        return pa.LargeListArray.from_arrays(column_of(offsets), items)

    def load(self, saved: pa.Array) -> _Rows:
        offsets, items = values_of(saved.offsets, np.int64), saved.flatten()
        words = frozen(self.words(items.field("value")))
        return frozen(offsets - offsets[0]), words, values_of(items.field("count"), np.int64)


class Distinct(BagAccumulator):
    """Values that fit no word are numbered."""

    slot_bytes = 2 * sets.SET.itemsize

    def __init__(self, kind: pa.DataType) -> None:
        self._kind, self._values = kind, None if is_word(kind) else Dictionary(kind)
        at = np.zeros(1, sets.HEAD)[0]
        at["end"] = 1
        self._sets = sets.Sets(np.zeros(1, sets.SET), np.zeros(1, sets.ENTRY), np.zeros(64, np.int64), at)

    def words(self, column: pa.Array) -> Ints:
        column = cast(column, self._kind)
        return self._values.numbers(column) if self._values else to_words(column)

    def _column(self, words: Ints) -> pa.Array:
        return self._values.column(words) if self._values else from_words(words, self._kind, None)

    def play(self, tape: Recording, rows: _Rows) -> Ints:
        self._sets = self._sets._replace(sets=grown(self._sets.sets, 2 * max(tape.slots, tape.keys)))
        results, line, steps = np.zeros(tape.results, np.int64), 0, tape.steps
        offsets, values, _ = rows
        if len(values) < len(offsets) - 1 and len(steps) > _MANY_STEPS:  # as under a FILTER
            kept = np.empty_like(steps)
            steps = kept[: sets.drop_empty(steps, offsets, kept)]
        while line < len(steps):
            line, needed = sets.play(self._sets, steps, line, *rows, results)
            if needed:
                end = int(self._sets.at["end"])
                self._sets = self._sets._replace(entries=grown(self._sets.entries, end + needed, end, 4))
        return results

    def _contents(self, which: Ints) -> tuple[Ints, Ints, Ints]:
        self._sets = self._sets._replace(sets=grown(self._sets.sets, int(which.max(initial=0)) + 1))
        offsets = np.concatenate([[0], np.cumsum(self._sets.sets["size"][which], dtype=np.int64)])
        words, counts = np.empty((2, offsets[-1]), np.int64)
        sets.list_entries(self._sets, which, words, counts)
        return offsets, words, counts

    def everything(self) -> tuple[Ints, pa.Array, Ints]:
        """Each value of each bag: the bag, the value, and its count."""
        which = np.flatnonzero(self._sets.sets["size"])
        offsets, words, counts = self._contents(which)
        return which.repeat(np.diff(offsets)), self._column(words), counts

    def extra_bytes(self, live_slots: int) -> tuple[int, int]:
        count, values = int(self._sets.at["values"]), self._values
        needed, held = 2 * count * sets.ENTRY.itemsize, int(self._sets.at["end"]) * sets.ENTRY.itemsize
        if values is None:
            return needed, held
        return needed + values.nbytes * min(count, values.count) // values.count, held + values.nbytes


class OrderedBags(BagAccumulator):
    slot_bytes = 24

    def __init__(self, fraction: float) -> None:
        at = np.zeros(1, bags.HEAD)[0]
        at["nodes"], self._fraction = 1, float(fraction)
        roots, lists, sizes = np.zeros((3, 1), np.int32)
        self._bags = bags.Bags(np.zeros(1, bags.NODE), roots, lists, sizes, np.zeros(0, np.int64), at)

    def play(self, tape: Recording, rows: _Rows) -> Ints:
        nodes, roots, lists, sizes, listed, at = self._bags
        count = 2 * max(tape.slots, tape.keys)
        self._bags = bags.Bags(nodes, grown(roots, count), grown(lists, count), grown(sizes, count), listed, at)
        at["listed"] = 0
        results, line = np.zeros((tape.results, 3), np.int64), 0
        while line < len(tape.steps):
            line, needed = bags.play(self._bags, tape.steps, line, *rows, self._fraction, results)
            if needed and tape.steps[line, 0] == READ:
                self._bags = self._bags._replace(listed=grown(self._bags.listed, int(at["listed"]) + needed))
            elif needed:
                self._bags = self._bags._replace(nodes=grown(self._bags.nodes, int(at["used"]) + needed + 1))
        return results

    def _contents(self, which: Ints) -> tuple[Ints, Ints, Ints]:
        offsets = np.concatenate([[0], np.cumsum(self._bags.sizes[which], dtype=np.int64)])
        numbers = np.empty(offsets[-1], np.int64)
        bags.list_nodes(self._bags, which, numbers)
        nodes = self._bags.nodes[numbers]
        return offsets, nodes["value"].copy(), nodes["count"]

    def extra_bytes(self, live_slots: int) -> tuple[int, int]:
        node_bytes = bags.NODE.itemsize + 8
        return int(self._bags.at["used"]) * node_bytes, int(self._bags.at["nodes"]) * node_bytes


class _NestedValues:
    """Like `Values`, for lists and rows: a value's word is its id in a table."""

    def __init__(self, kind: pa.DataType) -> None:
        from panewise.state.tables import RowTable

        self._kind, self._table = kind, RowTable(pa.schema([("value", kind)]))

    @property
    def nbytes(self) -> int:
        return self._table.nbytes

    def words(self, column: pa.Array) -> Ints:
        return self._table.add_packed(self._table.packer.pack([cast(column, self._kind)], len(column)))

    def column(self, words: Ints, valid: Bools) -> pa.Array:
        return self._table.columns(np.where(valid, words, 0))[0]


class Lists(OrderedBags):
    """Every value, as the number of its place in a pool."""

    def __init__(self, kind: pa.DataType) -> None:
        super().__init__(0)
        self._bags.at["listing"] = 1
        self._values = Values(kind) if is_flat(kind) else _NestedValues(kind)
        self._pool, self._count = np.zeros((0, 2), np.int64), 0  # (arrival, word)

    def _items(self, operands: Operands) -> pa.Array:
        return pa.StructArray.from_arrays([column_of(operands.arrivals), operands.value], ["arrival", "value"])

    def words(self, column: pa.Array) -> Ints:
        places = np.arange(self._count, self._count + len(column))
        self._pool, self._count = grown(self._pool, self._count + len(column)), self._count + len(column)
        self._pool[places, 0] = values_of(column.field("arrival"), np.int64)
        self._pool[places, 1] = self._values.words(column.field("value"))
        return places

    def _column(self, words: Ints) -> pa.Array:
        arrivals, values = self._pool[words].T.copy()
        fields = [column_of(arrivals), self._values.column(values, np.ones(len(words), np.bool_))]
        return pa.StructArray.from_arrays(fields, ["arrival", "value"])

    def column(self, results: Ints) -> pa.Array:
        places, lengths = self._bags.listed[: self._bags.at["listed"]], results[:, 0]
        order = np.lexsort((self._pool[places, 0], np.arange(len(lengths)).repeat(lengths)))
        offsets = column_of(np.concatenate([[0], lengths.cumsum()])).cast(pa.int32())
        return pa.ListArray.from_arrays(offsets, self._column(places[order]).field("value"))

    def extra_bytes(self, live_slots: int) -> tuple[int, int]:
        needed, held = super().extra_bytes(live_slots)
        pooled = 16 * self._count + self._values.nbytes
        return needed + pooled * min(int(self._bags.at["used"]), self._count) // max(self._count, 1), held + pooled


class Percentiles(OrderedBags):
    """Exact, over every distinct value."""

    def words(self, column: pa.Array) -> Ints:
        return to_words(column.cast(pa.float64(), safe=False))

    def _column(self, words: Ints) -> pa.Array:
        return from_words(words, pa.float64(), None)

    def column(self, results: Ints) -> pa.Array:
        return column_of(self._estimates(results), valid=results[:, 0] > 0)

    def _estimates(self, results: Ints) -> Floats:
        low, high = (floats_of(self._column(results[:, side].copy())) for side in (1, 2))
        with np.errstate(all="ignore"):
            return np.where(low == high, low, low + (high - low) * (self._fraction * (results[:, 0] - 1) % 1))


class ApproximatePercentiles(Percentiles):
    """DDSketch: values fall into buckets whose ends differ by a fixed ratio. No bucket is ever collapsed."""

    def __init__(self, fraction: float, error: float) -> None:
        super().__init__(fraction)
        self._ratio = (1 + error) / (1 - error)

    def words(self, column: pa.Array) -> Ints:
        values = floats_of(column)
        with np.errstate(all="ignore"):
            buckets = np.minimum(np.ceil(np.log(np.abs(values)) / np.log(self._ratio)) + _BUCKET_BIAS, _INFINITE)
            return np.where(values == values, np.where(values, np.copysign(buckets, values), 0), _NOT_A_NUMBER).astype(
                np.int64
            )

    def _column(self, words: Ints) -> pa.Array:
        with np.errstate(all="ignore"):
            # One factor is kept out of the power, which would overflow in the highest bucket.
            sizes = self._ratio ** (np.abs(words) - _BUCKET_BIAS - 1.0) * (2 * self._ratio / (self._ratio + 1))
            return column_of(np.where(words == _NOT_A_NUMBER, np.nan, np.sign(words) * sizes))

    def _estimates(self, results: Ints) -> Floats:
        return floats_of(self._column(results[:, 1]))
