"""Sorting rows within groups, and keeping the best of each."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from panewise.columns.arrays import Bools, Ints, valid_of, values_of
from panewise.columns.types import is_number

_WORTH_SIFTING = 64  # rows in a run, beyond those wanted

RankFunction = Literal["ROW_NUMBER", "RANK", "DENSE_RANK"]
TIES = {"ROW_NUMBER": "", "RANK": " and their ties", "DENSE_RANK": " values"}  # in the words of a plan
Keep = Literal["first", "last"]


class SortKey(NamedTuple):
    column: str
    descending: bool = False
    nulls_first: bool = False

    def __str__(self) -> str:
        text = f"{self.column} descending" if self.descending else self.column
        return f"{text} with nulls first" if self.nulls_first else text


def sort_order(columns: Sequence[pa.Array], keys: Sequence[SortKey] = ()) -> Ints:
    """A stable order by all the columns. `keys` gives the directions of the last ones; the others ascend."""
    names = [str(index) for index in range(len(columns))]
    directions = [*[SortKey("")] * (len(columns) - len(keys)), *keys]
    spelled = [
        (name, "descending" if key.descending else "ascending", "at_start" if key.nulls_first else "at_end")
        for name, key in zip(names, directions, strict=True)
    ]
    return values_of(pc.sort_indices(pa.RecordBatch.from_arrays(list(columns), names), sort_keys=spelled), np.int64)


def group_starts(columns: Sequence[pa.Array], order: Ints) -> Bools:
    """Which rows, taken in `order`, differ from the one before. Nulls are equal."""
    starts: Bools = np.arange(len(order)) == 0
    for column in columns:
        if column.type != pa.null():
            codes = values_of(column.dictionary_encode("encode").indices, np.int32)[order]
            starts[1:] |= codes[1:] != codes[:-1]
    return starts


def places(starts: Bools) -> Ints:
    """Each row's place in its group, from 1."""
    index = np.arange(len(starts))
    return index - np.maximum.accumulate(index * starts) + 1


def contenders(groups: Sequence[Ints], column: pa.Array, key: SortKey, n: int) -> Ints | None:
    """The rows that may be among the best `n` of their group, judged by the first sort key; None for all.

    It spares the sort most rows when groups come in long runs, as the results of a window do.
    """
    kind = column.type
    if len(column) < n + _WORTH_SIFTING:
        return None
    if pa.types.is_timestamp(kind):
        column = column.view(pa.int64())
    elif not is_number(kind):
        return None
    if column.type == pa.int64() and not column.null_count:
        values = values_of(column, np.int64)
    else:  # rounding to floats can only add ties, and ties are kept
        values = values_of(column.cast(pa.float64(), safe=False), np.float64)
        missing = np.inf if key.nulls_first == key.descending else -np.inf
        values = np.where(valid_of(column) & (values == values), values, missing)
    reaches, nth = (np.greater_equal, -n) if key.descending else (np.less_equal, n - 1)
    turns = np.flatnonzero(np.logical_or.reduce([group[1:] != group[:-1] for group in groups])) + 1
    edges = np.concatenate([[0], turns, [len(column)]])
    keep = np.ones(len(column), np.bool_)
    for run in np.flatnonzero(np.diff(edges) >= n + _WORTH_SIFTING):
        rows = slice(edges[run], edges[run + 1])
        reaches(values[rows], np.partition(values[rows], nth)[nth], out=keep[rows])
    return np.flatnonzero(keep)
