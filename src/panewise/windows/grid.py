"""The arithmetic of tumbling, sliding and cumulating windows.

Windows are numbered in order of their ends. A time lies in a run of them, `first` to `last`; in a hole the run is
empty. Operators work on those numbers alone, so zones and months cost them nothing. A pane is the set of times
that share a run.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from panewise.columns import zones
from panewise.columns.arrays import Ints
from panewise.immutable import immutable
from panewise.windows.durations import Span

# Watermarks before any row and after the last. They leave room to add any duration without overflow.
NEVER = -(2**55)
FOREVER = 2**55
_FEW_TIMES = 256


@immutable
class _Ruler:
    """Numbered ticks, one step apart."""

    step: Span
    offset_ms: int
    offset_months: int

    def index(self, times_ms: Ints) -> Ints:
        """The last tick at or before each time."""
        shifted = times_ms - self.offset_ms if self.offset_ms else times_ms
        if not self.step.months and len(shifted) < _FEW_TIMES:
            return shifted // self.step.ms
        if not self.step.months:
            # Exact for the 285,000 years that fit a float's 53 bits, and several times as fast as integer division.
            steps = shifted / self.step.ms
            return np.floor(steps, out=steps).astype(np.int64)
        months = shifted.view("datetime64[ms]").astype("datetime64[M]").view(np.int64)
        return (months - self.offset_months) // self.step.months

    def tick(self, indices: Ints) -> Ints:
        if not self.step.months:
            return indices * self.step.ms + self.offset_ms
        months = indices * self.step.months + self.offset_months
        return months.view("datetime64[M]").astype("datetime64[ms]").view(np.int64) + self.offset_ms

    def moved(self, by: Span) -> "_Ruler":
        return replace(self, offset_ms=self.offset_ms + by.ms, offset_months=self.offset_months + by.months)


@immutable
class Grid:
    size: Span
    step: Span
    offset: Span
    cumulative: bool
    zone: str | None  # if given, the windows are cut on this zone's wall clock
    wall_bounds: bool  # whether `bounds` gives that clock's readings, as SQL does, instead of instants

    @cached_property
    def _steps(self) -> _Ruler:
        return _Ruler(self.step, self.offset.ms, self.offset.months)

    @cached_property
    def _ends(self) -> _Ruler:
        return self._steps.moved(self.step if self.cumulative else self.size)

    @cached_property
    def _cycles(self) -> _Ruler:
        return replace(self._steps, step=self.size)

    def windows(self, times_ms: Ints) -> tuple[Ints, Ints]:
        """The first and last window that hold each time."""
        axis = zones.wall_times(self.zone, times_ms) if self.zone else times_ms
        if self.cumulative:
            cycle_ends = self._cycles.tick(self._cycles.index(axis) + 1)
            return self._steps.index(axis), self._steps.index(cycle_ends - 1)
        last = self._steps.index(axis)
        whole_steps, remainder = divmod(self.size.length, self.step.length)
        if remainder:
            return self._ends.index(axis) + 1, last
        return (last - (whole_steps - 1) if whole_steps > 1 else last), last

    def due(self, watermarks_ms: Ints) -> Ints:
        """The last window that each watermark closes."""
        following = watermarks_ms + 1
        return self._ends.index(zones.lowest_wall_times(self.zone, following) if self.zone else following)

    def bounds(self, windows: Ints) -> tuple[Ints, Ints]:
        """The start and end of each window, as results show them."""
        starts, ends = self._steps.tick(windows), self._ends.tick(windows)
        if self.cumulative:
            starts = self._cycles.tick(self._cycles.index(starts))
        if self.zone and not self.wall_bounds:
            return zones.first_instants(self.zone, starts), zones.first_instants(self.zone, ends)
        return starts, ends

    def closing_times(self, windows: Ints) -> Ints:
        """The watermark at which each window fires: its last millisecond."""
        ends = self._ends.tick(windows)
        return (zones.final_instants(self.zone, ends) if self.zone else ends) - 1
