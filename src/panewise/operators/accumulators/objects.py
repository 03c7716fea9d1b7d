"""Accumulators that are Python objects: users' aggregates, and built-in ones that have no kernel."""

import pickle
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from panewise.columns.arrays import Ints
from panewise.columns.schema import Schema
from panewise.operators.accumulators.base import Accumulator, Operands, Recording
from panewise.operators.overflow import Overflow
from panewise.operators.process.interpreted import Builtin
from panewise.operators.process.rows import shown_rows
from panewise.operators.process.values import isolated, recast, values_from
from panewise.state import pickles
from panewise.windows.aggregates import Aggregate

NOTHING: Any = object()  # an empty slot, or a row that does not count
OVERFLOWED: Any = object()  # a compiled accumulator whose integers overflowed, and all made from it
_GUESSED_BYTES = 200


class Failure(Exception):
    """A user's method raised, which is the cause. The operator knows the key and the window."""

    def __init__(self, aggregate: Aggregate, method: str, *, row: int | None = None, result: int | None = None) -> None:
        self.function, self.row, self.result = f"{type(aggregate).__name__}.{method}", row, result
        self.key: int | None = None  # if the rows and results are not the operator's own


class Items(NamedTuple):
    values: list[Any]
    saved: bool = False  # whether they are accumulators rather than rows
    plain: bool = False  # whether they cannot be changed; that matters because a frame adds each row twice


class Objects(Accumulator):
    """A method may change its arguments, so it gets a copy of anything that the tape will read again."""

    slot_bytes = _GUESSED_BYTES

    def __init__(self, aggregate: Aggregate, schema: Schema) -> None:
        self.aggregate, self._schema = aggregate, schema
        self._slots: list[Any] = [NOTHING]
        self._used = 1

    def lift(self, operands: Operands) -> Items:
        values: list[Any] = (
            shown_rows(operands.rows, self._schema) if operands.value is None else values_from(operands.value)
        )
        if isinstance(self.aggregate, Builtin):
            ranks = values if operands.by is None else values_from(operands.by)
            values = list(zip(operands.arrivals.tolist(), values, ranks, strict=True))
        if operands.taken is not None:
            values = [value if taken else NOTHING for value, taken in zip(values, operands.taken.tolist(), strict=True)]
        return Items(values, plain=operands.value is not None and not pa.types.is_nested(operands.value.type))

    def play(self, tape: Recording, rows: Items) -> list[Any]:
        slots, (values, saved, plain) = self._slots, rows
        del slots[self._used :]  # the last results
        self._used = tape.slots
        slots += [NOTHING] * (tape.slots + tape.results - len(slots))
        create, add, merge = self.aggregate.create, self.aggregate.add, self.aggregate.merge
        line = (0, 0, 0)
        try:
            for line in zip(*tape.merges.T.tolist(), strict=True):
                target, first, second = line
                held, other = slots[first], values[~second] if second < 0 else slots[second]
                if held is OVERFLOWED or other is OVERFLOWED:  # saved before @compiled was removed
                    slots[target] = OVERFLOWED
                    continue
                if target != first and held is not NOTHING:
                    held = isolated(held)
                if other is NOTHING:
                    slots[target] = held
                elif second < 0 and not saved:
                    slots[target] = add(create() if held is NOTHING else held, other if plain else isolated(other))
                else:
                    slots[target] = isolated(other) if held is NOTHING else merge(held, isolated(other))
        except Exception as error:
            raise self.failure(tape, line) from error
        return slots[: -tape.results - 1 : -1]

    def failure(self, tape: Recording, line: tuple[int, ...]) -> Failure:
        if line[2] < 0:
            return Failure(self.aggregate, "add", row=~line[2])
        return Failure(self.aggregate, "merge", result=_fed_result(tape, line))

    def values(self, accumulators: list[Any], overflows: dict[int, str]) -> list[Any]:
        """The results. One that overflows is None, and is noted in `overflows`."""
        aggregate = self.aggregate
        values: list[Any] = []
        for held in accumulators:
            try:
                if held is OVERFLOWED:
                    raise Overflow(f"{type(aggregate).__name__} overflows a 64-bit integer. Compute it with floats.")
                values.append(aggregate.result(aggregate.create() if held is NOTHING else held))
            except Overflow as overflow:
                overflows[len(values)] = str(overflow)
                values.append(None)
            except Exception as error:
                if isinstance(aggregate, Builtin):
                    raise
                raise Failure(aggregate, "result", result=len(values)) from error
        return values

    def at(self, slot: int) -> Any:
        return self._slots[slot]

    def _held(self, slots: Ints) -> list[Any]:
        return [self._slots[slot] for slot in slots.tolist()]

    def save(self, slots: Ints) -> pa.Array:
        try:
            pickles = list(map(_pickled, self._held(slots)))
        except Exception as error:
            raise Failure(self.aggregate, "create, whose accumulator cannot be pickled,") from error
        kind = self.aggregate.value_type if isinstance(self.aggregate, Builtin) else pa.null()
        return pa.StructArray.from_arrays(
            [pa.array(pickles, pa.large_binary()), pa.nulls(len(slots), kind)], ["pickle", "type"]
        )

    def load(self, saved: pa.Array) -> Any:
        held = list(map(_unpickled, saved.field("pickle").to_pylist()))
        aggregate, old = self.aggregate, saved.field("type").type
        if isinstance(aggregate, Builtin) and old != aggregate.value_type:
            convert = partial(recast, old, aggregate.value_type)
            held = [one if one is NOTHING else aggregate.retyped(one, convert) for one in held]
        return Items(held, saved=True)


def _pickled(held: Any) -> bytes | None:
    if held is NOTHING:
        return None
    return b"" if held is OVERFLOWED else pickle.dumps(held, 5)


def _unpickled(data: bytes | None) -> Any:
    if data is None:
        return NOTHING
    return pickles.loads(data) if data else OVERFLOWED


def _fed_result(tape: Recording, failed: tuple[int, ...]) -> int | None:
    """The first result that a merge would have gone into, if that is on this tape."""
    lines = list(map(tuple, tape.merges.tolist()))
    fed = {failed[0]}
    for target, first, second in lines[lines.index(failed) :]:
        if target in fed or first in fed or (second >= 0 and second in fed):
            if target < 0:
                return int(~target)
            fed.add(target)
    return None
