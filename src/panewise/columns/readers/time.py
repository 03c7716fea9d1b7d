"""The reader for a column that is used as a time."""

import numpy as np
import pyarrow as pa

from panewise.columns import times as time
from panewise.columns.readers.base import Draft, Findings, Reader
from panewise.columns.values import MIXED, as_text, written


class TimeReader(Reader):
    """Its first time decides whether the column holds instants."""

    def __init__(self, name: str, zone: str, unit: str | None, pattern: str | None) -> None:
        super().__init__(name)
        self.zone, self._unit, self._pattern = zone, unit, pattern

    def draft(self, field: pa.Field, column: pa.Array) -> Draft:
        readable = as_text(field, column) if written(field) == MIXED else column
        return Draft(field, column, times=time.read_times(readable, self._unit, self._pattern))

    def settle(self, draft: Draft, findings: Findings) -> pa.Array:
        assert draft.times is not None
        if "instants" not in self.learnt:
            forms = draft.times.forms
            known = np.flatnonzero((forms == time.INSTANT) | (forms == time.ZONELESS))
            if len(known):
                self.learnt["instants"] = bool(forms[known[0]] == time.INSTANT)
                self._check_unit(int(draft.times.ticks[known[0]]), draft, findings)
            elif pa.types.is_timestamp(draft.column.type):
                self.learnt["instants"] = draft.column.type.tz is not None
        column = self._times(draft, self.learnt.get("instants", False), self.zone, findings)
        return column if "instants" in self.learnt else pa.nulls(len(column))

    def _check_unit(self, first_ms: int, draft: Draft, findings: Findings) -> None:
        if self._unit and self.learnt["instants"] and not pa.types.is_temporal(draft.column.type):
            number = first_ms * time.PER_SECOND[self._unit] // 1000
            likely = time.plausible_unit(number)
            if likely not in (None, self._unit) and time.plausible_unit(first_ms) != "ms":
                findings.notice(
                    f"Column {self.name!r} is read as {time.UNIT_NAMES[self._unit]}, as asked, "
                    f"but {number} looks like {time.UNIT_NAMES[likely]}."
                )
