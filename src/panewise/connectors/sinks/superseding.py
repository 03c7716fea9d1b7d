"""Which earlier results a batch of results replaces."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from panewise.columns.arrays import column_of, values_of
from panewise.columns.widening import cast
from panewise.plan.endpoints import Shape

Identity = tuple[Any, ...]


@dataclass(frozen=True)
class Superseding:
    """A result withdraws the earlier ones that agree with it in `columns`, where a null equals a null."""

    columns: tuple[str, ...]
    rank: str | None = None  # if set, only the first of a ranking withdraws anything
    replaces: str | None = None  # lists the starts and ends of more windows to withdraw
    bounds: tuple[str | None, str | None] = (None, None)

    @staticmethod
    def of(shape: Shape, primary_key: tuple[str, ...] = ()) -> "Superseding | None":
        """None if results are only ever added."""
        if primary_key:
            return Superseding(primary_key)
        window = tuple(name for name in (shape.start, shape.end) if name)
        if shape.firing and shape.rank:
            return Superseding((*window, *shape.rank_within), shape.rank, shape.replaces, (shape.start, shape.end))
        if shape.firing and shape.complete:
            return Superseding((*window, *shape.keys), None, shape.replaces, (shape.start, shape.end))
        return None

    def apply(
        self, batch: pa.RecordBatch, stored: Callable[[pa.Array], list[Any]]
    ) -> tuple[list[Identity], pa.RecordBatch]:
        """What to delete from the target, and then the rows to add. `stored` gives values as the target takes them."""

        def identities(columns: list[pa.Array], count: int) -> list[Identity]:
            return list(zip(*map(stored, columns), strict=True)) if columns else [()] * count

        own = identities([batch[name] for name in self.columns], len(batch))
        withdrawn_at = dict(zip(own, range(len(batch)), strict=True))  # the last row that withdraws each
        if self.rank:
            firsts = np.flatnonzero(values_of(batch[self.rank].cast(pa.int64()), np.int64) == 1).tolist()
            withdrawn_at = {own[row]: row for row in firsts}
        if self.replaces and pa.types.is_nested((lists := batch[self.replaces]).type):
            rows = pc.list_parent_indices(lists)
            bounds = dict(zip(self.bounds, lists.flatten().flatten(), strict=True))
            columns = [
                cast(bounds[name], batch[name].type) if name in bounds else batch[name].take(rows)
                for name in self.columns
            ]
            for identity, row in zip(identities(columns, len(rows)), rows.to_pylist(), strict=True):
                withdrawn_at[identity] = max(row, withdrawn_at.get(identity, row))
        stands = np.array([withdrawn_at.get(identity, 0) for identity in own]) <= np.arange(len(batch))
        return list(withdrawn_at), batch.filter(column_of(stands))
