"""How a job is doing, judged by the dashboard's own clock: a job that is stuck says nothing."""

import time
from collections import deque
from itertools import pairwise
from typing import NamedTuple

from panewise.immutable import immutable
from panewise.planner.physical import PhysicalPlan
from panewise.runtime.meter import CHECKPOINT, IDLE, OTHER
from panewise.runtime.status import Status, Summary

STALL_S = 5.0
_READINGS = 90
_RECENT = 5  # rates and shares are of the time since so many readings ago
_FEW_ROWS = 10  # after a row that could be used, fewer rejects in a row are no reason for silence


@immutable
class _Reading:
    at: float
    read: int  # in this run
    rows: dict[str, int]
    seconds: dict[str, float]


class Stall(NamedTuple):
    task: str
    seconds: float


class Step(NamedTuple):
    rows: int  # that it has given in this run; for an output, that it has been given
    seconds: float
    rate: float
    share: float


class Health:
    def __init__(self, plan: PhysicalPlan) -> None:
        self._sources = [source.id for source in plan.sources]
        # A source is read once, however many scans give its columns their types.
        self.ids = plan.ids | {scan: source.id for source in plan.sources for scan in source.scans}
        self._tasks = [*dict.fromkeys(self.ids.values()), IDLE, CHECKPOINT, OTHER]
        self.status = Status(Summary(), None, 0, None, ())
        self.first: Status | None = None  # as the job was before it read anything in this run
        self._usable = Summary()  # the counts when a row was last found usable
        self._start = self._end = _Reading(time.monotonic(), 0, {}, {})
        self._readings: deque[_Reading] = deque(maxlen=_READINGS)

    def note(self, status: Status) -> None:
        """Called on the job's thread."""
        if self.first is None or _usable_rows(status.summary) > _usable_rows(self._usable):
            self._usable = status.summary
        if self.first is None:
            self.first = status
            self._start = self._reading(status)
        if status.finished:
            self._end = self._reading(status)
        self.status = status

    def tick(self) -> None:
        """Take a reading. Called every second."""
        if self.first and not self.status.finished:
            self._readings.append(self._reading(self.status))

    def _reading(self, status: Status) -> _Reading:
        if status.meter is None:
            read = status.summary.read - (self.first or status).summary.read
            return _Reading(time.monotonic(), read, {}, {})
        rows = dict(status.meter.rows)
        return _Reading(time.monotonic(), sum(rows.get(id, 0) for id in self._sources), rows, status.meter.seconds())

    def _stretch(self) -> tuple[_Reading, _Reading]:
        """The last few seconds, or all of a run that has finished."""
        if self.status.finished:
            return self._start, self._end
        return [self._start, *self._readings.copy()][-_RECENT:][0], self._reading(self.status)

    @property
    def rate(self) -> float:
        """Rows read a second."""
        then, now = self._stretch()
        return (now.read - then.read) / max(now.at - then.at, 1e-3)

    def rates(self) -> list[float]:
        return [(now.read - then.read) / (now.at - then.at) for then, now in pairwise(self._readings.copy())]

    def steps(self) -> dict[str, Step]:
        """By task. There are none on Spark."""
        if self.status.meter is None:
            return {}
        then, now = self._stretch()
        elapsed, steps = max(now.at - then.at, 1e-3), {}
        for task in self._tasks:
            rows, seconds = now.rows.get(task, 0), now.seconds.get(task, 0)
            share = min(max(seconds - then.seconds.get(task, 0), 0) / elapsed, 1)
            steps[task] = Step(rows, seconds, (rows - then.rows.get(task, 0)) / elapsed, share)
        return steps

    def stall(self) -> Stall | None:
        """What has been at one batch for long. A write that hangs comes first, as it may be what the job waits for."""
        if self.status.finished or not (meter := self.status.meter):
            return None
        now = time.monotonic()
        busy = [*sorted(dict(meter.writing).items(), key=lambda write: write[1]), meter.current]
        return next((Stall(task, now - since) for task, since in busy if now - since > STALL_S), None)

    def only_rejects(self) -> dict[str, int]:
        """By reason, the rows since the last one that could be used, if they are why nothing happens."""
        summary, usable = self.status.summary, self._usable
        none_yet = self.first is not None and usable is self.first.summary
        if self.status.finished or summary.read - usable.read < (1 if none_yet else _FEW_ROWS):
            return {}
        counts = {reason: count - usable.reasons.get(reason, 0) for reason, count in summary.reasons.items()}
        return {reason: count for reason, count in counts.items() if count > 0}


def _usable_rows(summary: Summary) -> int:
    return summary.read + summary.added - summary.rejected
