"""Which earlier results a batch of results replaces."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from panewise.columns.arrays import Bools, Ints, column_of, values_of
from panewise.columns.widening import cast
from panewise.connectors.encoders.base import slices
from panewise.immutable import immutable
from panewise.plan.endpoints import PlanProperties

Identity = tuple[Any, ...]
Stored = Callable[[pa.Array], list[Any]]  # gives a column's values as the target takes them


def identities(columns: list[pa.Array], count: int, stored: Stored) -> list[Identity]:
    return list(zip(*map(stored, columns), strict=True)) if columns else [()] * count


@immutable
class UpsertKey:
    """A result withdraws the earlier ones that agree with it in `columns`, where a null equals a null."""

    columns: tuple[str, ...]
    rank: str | None = None  # if set, only the first of a ranking withdraws anything
    replaces: str | None = None  # lists the starts and ends of more windows to withdraw
    bounds: tuple[str | None, str | None] = (None, None)
    member: tuple[str, ...] = ()  # what tells the rows of one ranking apart

    @staticmethod
    def of(properties: PlanProperties, primary_key: tuple[str, ...] = ()) -> "UpsertKey | None":
        """None if nothing identifies a result, or none is ever replaced."""
        if primary_key:
            return UpsertKey(primary_key)
        if properties.changelog:
            return None if properties.upsert_key is None else UpsertKey(properties.upsert_key)
        window = tuple(name for name in (properties.start, properties.end) if name)
        if properties.firing and properties.rank:
            keys = tuple(name for name in properties.keys if name not in properties.rank_within)
            member = keys if keys and properties.complete else (properties.rank,)
            bounds = (properties.start, properties.end)
            return UpsertKey((*window, *properties.rank_within), properties.rank, properties.replaces, bounds, member)
        if properties.firing and properties.complete:
            return UpsertKey((*window, *properties.keys), None, properties.replaces, (properties.start, properties.end))
        return None

    @property
    def key(self) -> tuple[str, ...]:
        """The columns that identify one row."""
        return (*self.columns, *self.member)

    def slices(self, results: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """The results in batches that cut no ranking, whose tail would otherwise look withdrawn."""
        if not self.rank:
            yield from slices(results)
            return
        last = None
        for rows in slices(results):
            if last is not None and last.schema == rows.schema:
                rows = pa.concat_batches([last, rows])
            elif last is not None:
                yield last
            if cut := int(self._firsts(rows).max(initial=0)):
                yield rows.slice(0, cut)
            last = rows.slice(cut)
        if last is not None:
            yield last

    def apply(self, batch: pa.RecordBatch, retracted: Bools, stored: Stored) -> tuple[list[Identity], pa.RecordBatch]:
        """What is withdrawn, as values of `columns`, and the rows that stand.

        A result that a standing row takes the place of is not listed. A ranking that is revised is.
        """
        own = identities([batch[name] for name in self.columns], len(batch), stored)
        withdrawn_at = dict(zip(own, range(len(batch)), strict=True))  # the last row that withdraws each
        if self.rank:
            withdrawn_at = {own[row]: row for row in self._firsts(batch).tolist()}
        if self.replaces and pa.types.is_nested((lists := batch[self.replaces]).type):
            rows = pc.list_parent_indices(lists)
            bounds = dict(zip(self.bounds, lists.flatten().flatten(), strict=True))
            columns = [
                cast(bounds[name], batch[name].type) if name in bounds else batch[name].take(rows)
                for name in self.columns
            ]
            for identity, row in zip(identities(columns, len(rows), stored), rows.to_pylist(), strict=True):
                withdrawn_at[identity] = max(row, withdrawn_at.get(identity, row))
        stands = np.array([withdrawn_at.get(identity, 0) for identity in own]) <= np.arange(len(batch))
        withdrawn = [
            identity for identity, row in withdrawn_at.items() if self.rank or own[row] != identity or retracted[row]
        ]
        return withdrawn, batch.filter(column_of(stands & ~retracted))

    def _firsts(self, batch: pa.RecordBatch) -> Ints:
        return np.flatnonzero(values_of(batch[self.rank].cast(pa.int64()), np.int64) == 1)
