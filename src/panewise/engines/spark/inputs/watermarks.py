"""The watermark of an input that many tasks read.

A reader marks its rows by what it has seen itself. Every key group gets a block from every reader, takes them in
the same order, and so arrives at the same watermark. Spark's own is never used: it would drop rows unseen.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from panewise.columns.arrays import Ints, frozen
from panewise.immutable import immutable
from panewise.operators.clock_guard import ClockGuard, report_ahead, wall_time
from panewise.operators.contract import NO_INTS, Batch, earliest
from panewise.operators.watermarks import first_time
from panewise.plan.watermarks import AssignWatermarks, ProcessingTime
from panewise.windows.grid import FOREVER, NEVER

_SAMPLED = 64


class Marker:
    """A reader's watermarks on a live input. It leaves rows that are ahead of the clock for the combiner to judge."""

    def __init__(self, assigner: AssignWatermarks, notice: Callable[[str], None]) -> None:
        self._notice = notice
        self._zone, self._delay_ms = assigner.reading.zone, assigner.delay_ms or 0
        self._greatest = NEVER
        self._ahead = NO_INTS  # a sample of the times since the last row that was not ahead
        self.news: dict[str, Any] = {}  # for the blocks

    def marked(self, batch: Batch) -> Batch:
        wall, times = wall_time(batch.now, self._zone, zoned=batch.zone is not None), batch.times
        ahead = times > wall + self._delay_ms
        greatest = np.maximum.accumulate(np.append(self._greatest, np.where(ahead, NEVER, times)))
        self._greatest = int(greatest[-1])
        if len(times):
            others = np.flatnonzero(~ahead)
            self._ahead = _sampled(times[others[-1] + 1 :] if len(others) else np.append(self._ahead, times))
            self.news.setdefault("first", first_time(times, wall))
            self.news |= {"wall": wall, "greatest": self._greatest, "ahead": self._ahead.tolist()}
        if ahead.any():
            first = int(ahead.argmax())
            self.news["wrong"] = int(times[first])
            report_ahead(self._notice, batch, first, int(times[first]) - wall)
        row_watermarks = np.maximum(np.minimum(greatest, wall) - self._delay_ms, NEVER)
        return replace(batch, row_watermarks=frozen(row_watermarks[:-1]), watermark=int(row_watermarks[-1]))


def _sampled(times: Ints) -> Ints:
    """The last times, and the least of each stretch of the others, so that a slow clock among them still shows."""
    if len(times) <= 2 * _SAMPLED:
        return times
    earlier = times[:-_SAMPLED]
    return np.append(np.minimum.reduceat(earlier, np.arange(_SAMPLED) * len(earlier) // _SAMPLED), times[-_SAMPLED:])


@immutable
class Partitions:
    """How an input's rows are ordered."""

    names: tuple[str, ...] = ()  # those known from the start
    patience_ms: int | None = None  # how long a silent one holds the watermark back
    ordered: bool = True  # otherwise the watermark moves only between micro-batches
    in_turn: bool = False  # whether each ends before the next begins, and its header gives the `ceiling` of the rest
    files: bool = False  # whether each is read whole in one micro-batch, in the order of their first times
    unread: Mapping[str, int] = field(default_factory=dict)  # the first times of the files there at the start


@dataclass
class _State:
    watermark: int = NEVER
    reached: dict[str, int] = field(default_factory=dict)  # the watermark of each partition on its own
    heard_at: dict[str, int] = field(default_factory=dict)
    silent: list[str] = field(default_factory=list)
    unread: dict[str, int] = field(default_factory=dict)


class WatermarkCombiner:
    def __init__(self, assigner: AssignWatermarks | None, partitions: Partitions, saved: dict[str, Any] | None) -> None:
        live = assigner if assigner and assigner.live else None
        self._delay_ms, self._idle_ms = (live.delay_ms, live.idle_ms) if live else (None, None)
        self._lag_ms = (assigner.delay_ms or 0) if assigner else 0
        self._follows_clock = bool(live and isinstance(live.time, ProcessingTime))
        self._partitions = partitions
        self._state = _State(**saved["state"]) if saved else _State(unread=dict(partitions.unread))
        self._guard = replace(ClockGuard(self._lag_ms), **(saved["guard"] if saved else {}))

    def saved(self) -> dict[str, Any]:
        return {"state": asdict(self._state), "guard": asdict(self._guard)}

    def place(self, header: dict[str, Any]) -> int:
        """Blocks are taken in the order of this, and then in that of the input."""
        return int(header.get("first", NEVER)) if self._partitions.files and self._delay_ms is not None else 0

    def begin(self, headers: Sequence[dict[str, Any]], now: int) -> None:
        """A micro-batch has these blocks. Spark has read the other partitions to their ends."""
        state, patience_ms = self._state, self._partitions.patience_ms
        heard = [header["partition"] for header in headers]
        if self._partitions.in_turn:
            return
        if self._partitions.files:
            self._expect_files(headers)
        if heard and not self._holding():  # the first rows of one must not make the first rows of another late
            heard += [*state.heard_at, *self._partitions.names]
        state.heard_at |= dict.fromkeys(heard, now)
        if patience_ms is not None:
            state.silent = [name for name, at in state.heard_at.items() if now - at >= max(patience_ms, 1)]

    def _expect_files(self, headers: Sequence[dict[str, Any]]) -> None:
        state = self._state
        if not headers:  # any that were still to come have been deleted
            state.unread = {}
        # Of the files that have gone quiet, only the furthest has any more to say about the watermark.
        for name in sorted(state.silent, key=lambda name: state.reached.get(name, NEVER))[:-1]:
            del state.heard_at[name]
            state.reached.pop(name, None)
        for header in headers:
            state.unread.pop(header["partition"], None)
            if "first" in header:
                state.reached.setdefault(header["partition"], header["first"] - 1 - self._lag_ms)

    def _holding(self) -> set[str]:
        return self._state.heard_at.keys() - self._state.silent

    def _least(self, names: Iterable[str]) -> int:
        return min([self._ceiling(), *(self._state.reached.get(name, NEVER) for name in names)])

    def _ceiling(self) -> int:
        return min(self._state.unread.values()) - 1 - self._lag_ms if self._state.unread else FOREVER

    def admit(self, header: dict[str, Any], row_watermarks: Ints, now: int) -> tuple[Ints, int]:
        """The true watermarks of a block's rows, and the watermark after them."""
        state, name = self._state, header["partition"]
        before = state.reached.get(name, NEVER)
        ceiling = self._least(self._holding() - {name}) if self._partitions.ordered else state.watermark
        if self._partitions.in_turn:
            state.reached = {}
            ceiling = header.get("ceiling", FOREVER) - self._lag_ms
        state.reached[name] = max(before, self._believed(header, now))
        row_watermarks = np.clip(
            row_watermarks, max(min(before, ceiling), state.watermark), max(ceiling, state.watermark)
        )
        state.watermark = max(state.watermark, min(state.reached[name], ceiling))
        return frozen(row_watermarks), state.watermark

    def _believed(self, header: dict[str, Any], now: int) -> int:
        if self._delay_ms is None or "wall" not in header:
            return int(header["watermark"])
        times = header["ahead"]
        if header["greatest"] > NEVER:
            times = [*([header["wrong"]] if "wrong" in header and not times else []), header["greatest"], *times]
        counting, _ = self._guard.screen(header["partition"], np.array(times), header["wall"], now)
        return max(int(counting.max()) - self._delay_ms, NEVER)

    def end(self, now: int, *, ended: bool) -> int:
        """The watermark after a micro-batch."""
        state = self._state
        if self._partitions.in_turn:
            state.watermark = FOREVER if ended else state.watermark
            return state.watermark
        if self._delay_ms is not None:
            times = {name: reached + self._delay_ms for name, reached in state.reached.items() if reached > NEVER}
            self._guard.pass_time(times, now)
            state.reached |= {name: max(time - self._delay_ms, NEVER) for name, time in times.items()}
        greatest = max(state.reached.values(), default=NEVER)
        reached = self._least(self._holding()) if self._holding() else min(greatest, self._ceiling())
        silence_ms = now - max(state.heard_at.values(), default=now)
        if self._idle_ms is not None and silence_ms >= self._idle_ms and greatest > NEVER:
            reached = min(greatest + silence_ms, self._ceiling())
        state.watermark = FOREVER if ended else max(state.watermark, now - 1 if self._follows_clock else reached)
        return state.watermark

    def next_wakeup(self) -> int | None:
        """The wall-clock time from which `end` may have news even without rows."""
        heard_at, patience_ms = self._state.heard_at, self._partitions.patience_ms
        wakeups = [self._guard.next_wakeup(), 0 if self._follows_clock or self._state.unread else None]
        if self._idle_ms is not None and heard_at:
            wakeups.append(max(heard_at.values()) + self._idle_ms)
        if patience_ms is not None:
            wakeups += [heard_at[name] + patience_ms for name in self._holding()]
        return earliest(wakeups)
