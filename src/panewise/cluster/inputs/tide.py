"""The watermark of an input that many tasks read.

A reader marks its rows by what it has seen itself. Every key group gets an envelope from every reader, takes them in
the same order, and so arrives at the same watermark. Spark's own is never used: it would drop rows unseen.
"""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from panewise.columns.arrays import Ints, frozen
from panewise.columns.zones import HOUR_MS, wall_times
from panewise.operators.clock_guard import ClockGuard, ahead_notice
from panewise.operators.contract import Batch, earliest
from panewise.plan.stamp import ProcessingTime, Stamp
from panewise.windows.grid import FOREVER, NEVER


class Marker:
    """A reader's marks on a live input. It leaves rows that are far ahead of the clock for the tide to judge."""

    def __init__(self, stamp: Stamp, notice: Callable[[str], None]) -> None:
        self._notice = notice
        self._zone, self._delay_ms = stamp.reading.zone, stamp.delay_ms or 0
        self._greatest = NEVER
        self.news: dict[str, Any] = {}  # for the envelopes

    def marked(self, batch: Batch) -> Batch:
        wall = batch.now if batch.zone else int(wall_times(self._zone, np.array([batch.now]))[0])
        ahead = batch.times > wall + HOUR_MS
        greatest = np.maximum.accumulate(np.append(self._greatest, np.where(ahead, NEVER, batch.times)))
        self._greatest = int(greatest[-1])
        self.news["wall"] = wall
        if ahead.any():
            self.news["ahead"] = int(np.quantile(batch.times[ahead], 0.5, method="lower"))
            first = int(ahead.argmax())
            self._notice(ahead_notice(batch, first, int(batch.times[first]) - wall))
        marks = np.maximum(greatest - self._delay_ms, NEVER)
        return replace(batch, marks=frozen(marks[:-1]), watermark=int(marks[-1]))


@dataclass(frozen=True)
class Partitions:
    """How an input's rows are ordered."""

    names: tuple[str, ...] = ()  # those known from the start
    patience_ms: int | None = None  # how long a silent one holds the watermark back
    ordered: bool = True  # otherwise the watermark moves only between micro-batches


@dataclass
class _State:
    watermark: int = NEVER
    reached: dict[str, int] = field(default_factory=dict)  # the watermark of each partition on its own
    heard_at: dict[str, int] = field(default_factory=dict)
    silent: list[str] = field(default_factory=list)


class Tide:
    def __init__(self, stamp: Stamp | None, partitions: Partitions, saved: dict[str, Any] | None) -> None:
        live = stamp if stamp and stamp.live else None
        self._delay_ms, self._idle_ms = (live.delay_ms, live.idle_ms) if live else (None, None)
        self._follows_clock = bool(live and isinstance(live.time, ProcessingTime))
        self._partitions = partitions
        self._state = _State(**saved["state"]) if saved else _State()
        self._guard = ClockGuard(**saved["guard"]) if saved else ClockGuard()

    def saved(self) -> dict[str, Any]:
        return {"state": asdict(self._state), "guard": asdict(self._guard)}

    def begin(self, heard: Iterable[str], now: int) -> None:
        """A micro-batch has rows of these partitions. Spark has read the others to their ends."""
        state, heard, patience_ms = self._state, list(heard), self._partitions.patience_ms
        if heard and not self._holding():  # the first rows of one must not make the first rows of another late
            heard += [*state.heard_at, *self._partitions.names]
        state.heard_at |= dict.fromkeys(heard, now)
        if patience_ms is not None:
            state.silent = [name for name, at in state.heard_at.items() if now - at >= max(patience_ms, 1)]

    def _holding(self) -> set[str]:
        return self._state.heard_at.keys() - self._state.silent

    def _least(self, names: Iterable[str]) -> int:
        return min((self._state.reached.get(name, NEVER) for name in names), default=FOREVER)

    def admit(self, header: dict[str, Any], marks: Ints, now: int) -> tuple[Ints, int]:
        """The true marks of an envelope's rows, and the watermark after them."""
        state, name = self._state, header["partition"]
        before = state.reached.get(name, NEVER)
        ceiling = self._least(self._holding() - {name}) if self._partitions.ordered else state.watermark
        state.reached[name] = max(before, self._believed(header, now))
        marks = np.clip(marks, max(min(before, ceiling), state.watermark), max(ceiling, state.watermark))
        state.watermark = max(state.watermark, min(state.reached[name], ceiling))
        return frozen(marks), state.watermark

    def _believed(self, header: dict[str, Any], now: int) -> int:
        watermark: int = header["watermark"]
        if self._delay_ms is None or (watermark <= NEVER and "ahead" not in header):
            return watermark
        times = [header["ahead"] if watermark <= NEVER else watermark + self._delay_ms]
        return int(self._guard.screen(np.array(times), header["wall"], now)[0][0]) - self._delay_ms

    def end(self, now: int, *, ended: bool) -> int:
        """The watermark after a micro-batch."""
        state = self._state
        if (deadline := self._guard.deadline()) is not None and now >= deadline:
            followed = self._guard.follow(now) - (self._delay_ms or 0)
            state.reached = {name: max(reached, followed) for name, reached in state.reached.items()}
        greatest = max(state.reached.values(), default=NEVER)
        reached = self._least(self._holding()) if self._holding() else greatest
        silence_ms = now - max(state.heard_at.values(), default=now)
        if self._idle_ms is not None and silence_ms >= self._idle_ms and greatest > NEVER:
            reached = greatest + silence_ms
        state.watermark = FOREVER if ended else max(state.watermark, now - 1 if self._follows_clock else reached)
        return state.watermark

    def next_wakeup(self) -> int | None:
        """The wall-clock time from which `end` may have news even without rows."""
        heard_at, patience_ms = self._state.heard_at, self._partitions.patience_ms
        wakeups = [self._guard.deadline(), 0 if self._follows_clock else None]
        if self._idle_ms is not None and heard_at:
            wakeups.append(max(heard_at.values()) + self._idle_ms)
        if patience_ms is not None:
            wakeups += [heard_at[name] + patience_ms for name in self._holding()]
        return earliest(wakeups)
