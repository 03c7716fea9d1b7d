"""Keeping a fast clock from moving the watermark of a live stream.

A row is ahead if it is over an hour past both the wall clock and the stream so far. Believing such a row wrongly makes
every later row late, while doubting it only delays results. So it is believed only when nothing but such rows has
come for long enough, measured against the stream's own past: in rows, or in time.
"""

from dataclasses import dataclass, field

import numpy as np

from panewise.columns.arrays import Ints
from panewise.columns.times import extremes
from panewise.columns.zones import HOUR_MS
from panewise.operators.contract import Batch
from panewise.windows.grid import NEVER

_FEWEST_ROWS, _MOST_ROWS = 10, 100_000
_LEAST_WAIT_MS, _MOST_WAIT_MS = 1000, 600_000
_KEPT = 15


def ahead_notice(batch: Batch, row: int, lead_ms: int) -> str:
    return (
        f"A row is {lead_ms / HOUR_MS:,.1f} hours ahead of the clock ({batch.originals(np.array([row]))[0].position}). "
        "It counts in its own window, but moves the watermark only if the whole stream follows."
    )


@dataclass
class ClockGuard:
    greatest: int = NEVER  # of the times believed
    believed: int = 0
    believed_at: int | None = None  # by the wall clock
    longest_pause_ms: int = 0
    doubted: int = 0  # rows ahead since the last one that was not
    doubted_since: int = 0
    recent: list[int] = field(default_factory=list)  # the last of their times

    def screen(self, times: Ints, wall: int, now: int) -> tuple[Ints, list[int]]:
        """What each row may raise the watermark to, and which rows are ahead. `wall` is `now` in the rows' zone."""
        latest = extremes(times)[1]
        if latest <= max(wall, self.greatest) + HOUR_MS:
            self._believe(latest, len(times), now)
            return times, []
        high = times > max(wall, self.greatest) + HOUR_MS
        counting, ahead, done = np.where(high, NEVER, times), [], 0
        rows = np.flatnonzero(high)
        before = np.maximum.accumulate(counting)
        for row, time, earlier in zip(rows.tolist(), times[rows].tolist(), before[rows].tolist(), strict=True):
            self._believe(earlier, row - done, now)
            done = row + 1
            if time <= max(wall, self.greatest) + HOUR_MS:
                self._believe(time, 1, now)
                counting[row] = time
                continue
            ahead.append(row)
            self.doubted_since = self.doubted_since if self.doubted else now
            self.doubted, self.recent = self.doubted + 1, [*self.recent[1 - _KEPT :], time]
            if self.doubted >= min(max(self.believed, _FEWEST_ROWS), _MOST_ROWS):
                counting[row] = self.follow(now)
        self._believe(int(before[-1]), len(times) - done, now)
        return counting, ahead

    def _believe(self, time: int, count: int, now: int) -> None:
        if count:
            pause_ms = 0 if self.believed_at is None else now - self.believed_at
            self.longest_pause_ms = max(self.longest_pause_ms, pause_ms)
            self.greatest, self.believed, self.believed_at = max(self.greatest, time), self.believed + count, now
            self.doubted, self.recent = 0, []

    def deadline(self) -> int | None:
        """When to `follow`, unless an ordinary row comes first."""
        if self.doubted < (3 if self.believed else 2):
            return None
        return self.doubted_since + min(_LEAST_WAIT_MS + 4 * self.longest_pause_ms, _MOST_WAIT_MS)

    def follow(self, now: int) -> int:
        """Believe the middle one of the doubted times, and those that lead on from it."""
        ordered = sorted(self.recent)
        reached = ordered[(len(ordered) - 1) // 2]
        for time in ordered:
            reached = time if reached < time <= reached + HOUR_MS else reached
        self.believed_at = now
        self._believe(reached, 1, now)
        return reached
