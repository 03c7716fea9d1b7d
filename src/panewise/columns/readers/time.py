"""The reader for a column that is used as a time."""

import numpy as np
import pyarrow as pa

from panewise.columns import times as time
from panewise.columns.readers.base import Draft, Findings, Reader, natural
from panewise.columns.values import MIXED, as_text, written

_FAR = "outside the years 1678 to 2261"


class TimeReader(Reader):
    """Its first time decides whether the column holds instants. Its unit is milliseconds until a time needs a finer."""

    def __init__(self, name: str, zone: str, unit: str | None, pattern: str | None) -> None:
        super().__init__(name)
        self.zone, self._unit, self._pattern = zone, unit, pattern

    def draft(self, field: pa.Field, column: pa.Array) -> Draft:
        readable = as_text(field, column) if written(field) == MIXED else natural(column)
        times = time.read_times(readable, self._unit, self._pattern)
        _ = times.fits_nanoseconds  # worked out here, on a parser's thread
        return Draft(field, column, times=times)

    def settle(self, draft: Draft, findings: Findings) -> pa.Array:
        assert draft.times is not None
        if "instants" not in self.learnt:
            known = np.flatnonzero(draft.times.readable())
            if len(known):
                self.learnt["instants"] = bool(draft.times.forms[known[0]] == time.INSTANT)
                self._check_unit(int(draft.times.millis[known[0]]), draft, findings)
            elif pa.types.is_timestamp(draft.column.type):
                self.learnt["instants"] = draft.column.type.tz is not None
        draft.times = self._in_unit(draft, draft.times, findings)
        column = self._times(draft, self.learnt.get("instants", False), self.zone, findings)
        return column if "instants" in self.learnt else pa.nulls(len(column))

    def _in_unit(self, draft: Draft, times: time.Times, findings: Findings) -> time.Times:
        """Nanoseconds and far years do not fit one column, so whichever come first rule out the others."""
        unit = self.learnt.get("unit", "ms")
        far = None if times.fits_nanoseconds else times.beyond_nanoseconds()
        if times.nanos is not None and unit != "ns":
            nanos = np.where(times.readable(), times.nanos, 0)
            unit = "us" if nanos.any() else unit
            if len(fine := np.flatnonzero(nanos % 1000)):
                if self.learnt.get("far") or (far is not None and far[: fine[0] + 1].any()):
                    findings.notice(f"Column {self.name!r} has a time {_FAR}, so it is kept to the microsecond.")
                else:
                    unit = "ns"
        if far is not None and far.any():
            if unit == "ns":
                self._refuse(draft, far, f"is {_FAR}, which a column with nanoseconds cannot hold", findings)
                times = times.with_forms(np.where(far, time.EMPTY, times.forms))
            else:
                self.learnt["far"] = True
        times.unit = self.learnt["unit"] = unit
        return times

    def _check_unit(self, first_ms: int, draft: Draft, findings: Findings) -> None:
        if self._unit and self.learnt["instants"] and not pa.types.is_temporal(draft.column.type):
            number = first_ms * time.PER_SECOND[self._unit] // 1000
            likely = time.plausible_unit(number)
            if likely not in (None, self._unit) and time.plausible_unit(first_ms) != "ms":
                findings.notice(
                    f"Column {self.name!r} is read as {time.UNIT_NAMES[self._unit]}, as asked, "
                    f"but {number} looks like {time.UNIT_NAMES[likely]}."
                )


class TemporalReader(TimeReader):
    """For an input's column. Expressions that want a time also take intervals and times of day."""

    def draft(self, field: pa.Field, column: pa.Array) -> Draft:
        if pa.types.is_duration(column.type) or pa.types.is_time(column.type):
            return Draft(field, column)
        return super().draft(field, column)

    def settle(self, draft: Draft, findings: Findings) -> pa.Array:
        if draft.times is None and "instants" not in self.learnt:
            return draft.column
        return super().settle(draft if draft.times else super().draft(draft.field, draft.column), findings)
