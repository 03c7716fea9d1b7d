"""The commonest aggregates for a few rows that are lists of values, on the very accumulators that batches use."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import AnyArray
from panewise.columns.schema import Schema
from panewise.columns.single_rows import Values
from panewise.operators.accumulators.accumulator_set import AccumulatorSet, Totals
from panewise.operators.accumulators.base import Accumulator
from panewise.operators.accumulators.choices import Extremes
from panewise.operators.accumulators.numeric import Counts, ExactSums, FloatSums
from panewise.windows.aggregates import Measure

_Finisher = Callable[[dict[str, list[Any]], int], Any]  # from the totals as lists, and the number of a result
_FLOAT, _WORD = struct.Struct("d"), struct.Struct("Q")
_SIGN, _ALL = 1 << 63, (1 << 64) - 1
_NAN = _WORD.unpack(_FLOAT.pack(float("nan")))[0]


class SingleRowAggregates:
    def __init__(self, accumulators: AccumulatorSet, measures: Sequence[Measure], schema: Schema) -> None:
        self._accumulators = accumulators
        self._lifts = [_lift(part, measure, schema) for part, measure in accumulators.parts()]
        self._finishers = [_finisher(measure, schema) for measure in measures]

    @classmethod
    def of(
        cls, accumulators: AccumulatorSet, named: Sequence[tuple[str, Measure]], schema: Schema
    ) -> "SingleRowAggregates | None":
        """None if one of the aggregates needs Arrow's columns."""
        measures = [measure for _, measure in named]
        if all(cls._can_compute(measure, schema) for measure in measures):
            return cls(accumulators, measures, schema)
        return None

    @staticmethod
    def _can_compute(measure: Measure, schema: Schema) -> bool:
        if measure.function == "count":
            return True
        if measure.function not in ("sum", "avg", "min", "max") or measure.flink_types:
            return False
        return schema.find(str(measure.column)).type in (pa.int64(), pa.float64())

    def lift(self, rows: Sequence[Values]) -> list[AnyArray]:
        self._accumulators.arrivals += len(rows)
        return [lift(rows) for lift in self._lifts]

    def finish(self, totals: Totals, count: int) -> list[Values]:
        """Each result's aggregates. Raises OverflowError if one has no value."""
        listed = {name: total.tolist() for name, total in totals.items()}
        return [[finish(listed, result) for finish in self._finishers] for result in range(count)]


def _lift(part: Accumulator, measure: Measure, schema: Schema) -> Callable[[Sequence[Values]], AnyArray]:
    column, where = (name and schema.index(schema.find(str(name))) for name in (measure.column, measure.where))

    def counted(rows: Sequence[Values]) -> list[Any]:
        """Each row's value, or None if it does not count."""
        values = [1] * len(rows) if measure.column is None else [row[column] for row in rows]  # type: ignore[index]
        if measure.where is None:
            return values
        return [value if row[where] else None for value, row in zip(values, rows, strict=True)]  # type: ignore[index]

    def array(items: list[Any], dtype: type) -> AnyArray:
        made: AnyArray = np.array(items, dtype)
        made.setflags(write=False)
        return made

    if isinstance(part, Counts):

        def count(rows: Sequence[Values]) -> AnyArray:
            values = counted(rows)
            if None not in values:
                return part.ones(len(rows))
            part.part_ways()
            return array([value is not None for value in values], np.int64)

        return count
    if isinstance(part, FloatSums):
        return lambda rows: array([0.0 if value is None else value for value in counted(rows)], np.float64)
    if isinstance(part, ExactSums):
        return lambda rows: array([(value or 0, (value or 0) >> 63) for value in counted(rows)], np.int64)
    assert isinstance(part, Extremes)
    flip = 0 if measure.function == "max" else _ALL
    return lambda rows: array([0 if value is None else _ordered(value) ^ flip for value in counted(rows)], np.uint64)


def _ordered(number: float) -> int:
    """An unsigned word of the same order as the number, as `Extremes` holds the greatest."""
    if type(number) is int:
        return number + _SIGN
    bits: int = _WORD.unpack(_FLOAT.pack(number + 0.0))[0] if number == number else _NAN
    return bits ^ (_ALL if bits & _SIGN else _SIGN)


def _finisher(measure: Measure, schema: Schema) -> _Finisher:
    function, counts = measure.function, str(replace(measure, function="count"))
    if function == "count":
        return lambda totals, result: totals[counts][result]
    floats = schema.find(str(measure.column)).type == pa.float64()
    own = str(replace(measure, function="sum") if function == "avg" else measure)

    def total(totals: dict[str, list[Any]], result: int) -> Any:
        if not (count := totals[counts][result]):
            return None
        value = totals[own][result]
        if not floats:
            if value[1] != value[0] >> 63:
                raise OverflowError
            value = value[0]
        return float(value) / count if function == "avg" else value

    def extreme(totals: dict[str, list[Any]], result: int) -> Any:
        if not totals[counts][result]:
            return None
        word = totals[own][result] if function == "max" else totals[own][result] ^ _ALL
        return _FLOAT.unpack(_WORD.pack(word ^ (_SIGN if word & _SIGN else _ALL)))[0] if floats else word - _SIGN

    return extreme if function in ("min", "max") else total
