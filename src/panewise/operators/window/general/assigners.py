"""Finding and opening the windows of a row."""

from abc import ABC, abstractmethod
from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from operator import attrgetter
from typing import Any

import numpy as np

from panewise.columns.arrays import Ints
from panewise.operators.contract import Batch, OperatorMetrics
from panewise.operators.gaps import gaps_ms
from panewise.operators.window.general.keys import Keys
from panewise.operators.window.general.scope import Scope
from panewise.operators.window.general.timers import compact
from panewise.operators.window.general.window import ENDLESS, OpenWindow
from panewise.windows.grid import FOREVER, NEVER, Grid
from panewise.windows.kinds import Session

_END_MS = attrgetter("end_ms")


class Assigner(ABC):
    """Holds the open windows, by key. A key with none takes no room."""

    def __init__(self, scope: Scope[OpenWindow]) -> None:
        self.scope = scope
        self.by_key: dict[Any, Any] = {}
        self.size = 0

    @abstractmethod
    def prepare(self, batch: Batch, metrics: OperatorMetrics) -> tuple[Batch, Iterable[Any]]:
        """The rows that can be placed, and for each what `place` needs to know."""

    @abstractmethod
    def place(self, key: Any, time_ms: int, placing: Any) -> Sequence[OpenWindow]:
        """The windows that take a row, latest first. None that is past its allowed lateness does."""

    @abstractmethod
    def insert(self, window: OpenWindow) -> None: ...

    @abstractmethod
    def remove(self, window: OpenWindow) -> None: ...

    @abstractmethod
    def __iter__(self) -> Iterator[OpenWindow]: ...

    @abstractmethod
    def windows_of(self, key: Any) -> Iterable[OpenWindow]: ...

    def tidy(self) -> None:
        self.by_key = compact(self.by_key)


class GridAssigner(Assigner):
    """For each key, windows by their number on the grid."""

    def __init__(self, scope: Scope[OpenWindow], grid: Grid, lateness_ms: int) -> None:
        super().__init__(scope)
        self._grid, self._lateness_ms = grid, lateness_ms
        self._bounds: dict[int, tuple[int, int, int, int]] = {}

    def prepare(self, batch: Batch, metrics: OperatorMetrics) -> tuple[Batch, Iterable[Any]]:
        if not len(batch):
            return batch, ()
        firsts, lasts = self._grid.windows(batch.times)
        runs = list(zip(firsts.tolist(), lasts.tolist(), strict=True))
        needed: list[int] = []
        for first, last in sorted(set(runs)):
            needed += range(max(first, needed[-1] + 1) if needed else first, last + 1)
        self._learn_bounds(needed)
        return batch, runs

    def _learn_bounds(self, needed: list[int]) -> None:
        if not all(map(self._bounds.__contains__, needed)):
            numbers = np.array(needed, np.int64)
            closing = self._grid.closing_times(numbers)
            columns = (*self._grid.bounds(numbers), closing, closing + self._lateness_ms)
            self._bounds = dict(zip(needed, zip(*(column.tolist() for column in columns), strict=True), strict=True))

    def gather(self, batch: Batch, keys: Keys) -> tuple[Ints, list[tuple[OpenWindow, int, int]]] | None:
        """Open the rows' windows all at once; or give None, unless each row has windows and is in time for them all.

        Gives the rows' indices, window by window. Then for each window: itself, how many of those are its own, and
        for how many of these it is the first to end.
        """
        firsts, lasts = self._grid.windows(batch.times)
        counts, watermarks = lasts - firsts + 1, np.maximum(batch.row_watermarks, self.scope.watermark_ms)
        if (counts < 1).any() or (self._grid.closing_times(firsts) <= watermarks).any():
            return None
        if (codes := keys.codes(batch.rows)) is None:
            return None
        rows = np.arange(len(batch)).repeat(counts)
        ranks = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
        numbers, low, high = firsts[rows] + ranks, int(firsts.min()), int(lasts.max())
        are_close = high - low < len(batch) // 64
        needed, places = (
            (np.arange(low, high + 1), numbers - low) if are_close else np.unique(numbers, return_inverse=True)
        )
        self._learn_bounds(needed.tolist())
        cells = places * (codes.max() + 1) + codes[rows]
        order = np.argsort(cells.astype(np.min_scalar_type(cells.max())), kind="stable")
        starts = np.flatnonzero(np.diff(cells[order], prepend=-1))
        sizes, leading = np.diff(starts, append=len(order)), np.add.reduceat(ranks[order] == 0, starts, dtype=np.int64)
        heads = np.sort(order[starts])  # windows that end together fire in the order in which they opened
        opened = {
            head: self.place(key, 0, (number, number))[0]
            for head, key, number in zip(
                heads.tolist(), keys.at(batch.rows, rows[heads]), needed[places[heads]].tolist(), strict=True
            )
        }
        windows = map(opened.__getitem__, order[starts].tolist())
        return rows[order], list(zip(windows, sizes.tolist(), leading.tolist(), strict=True))

    def first_window(self, key: Any, time_ms: int) -> OpenWindow:
        """Of a row that has just been gathered."""
        window: OpenWindow = self.by_key[key][int(self._grid.windows(np.array([time_ms]))[0][0])]
        return window

    def place(self, key: Any, time_ms: int, placing: tuple[int, int]) -> Sequence[OpenWindow]:
        first, number = placing
        windows, found = self.by_key.get(key) or {}, []
        while number >= first:
            window = windows.get(number)
            if window is None:
                bounds = self._bounds[number]
                if bounds[3] <= self.scope.watermark_ms:
                    break
                window = windows[number] = OpenWindow(self.scope, key, number, bounds)
                self.by_key[key] = windows
                self.size += 1
            found.append(window)
            number -= 1
        return found

    def insert(self, window: OpenWindow) -> None:
        self.by_key.setdefault(window.key, {})[window.number] = window
        self.size += 1

    def remove(self, window: OpenWindow) -> None:
        windows = self.by_key[window.key]
        del windows[window.number]
        self.size -= 1
        if not windows:
            del self.by_key[window.key]

    def __iter__(self) -> Iterator[OpenWindow]:
        return (window for windows in self.by_key.values() for window in windows.values())

    def windows_of(self, key: Any) -> Iterable[OpenWindow]:
        return list(self.by_key.get(key, {}).values())


class GlobalAssigner(Assigner):
    """For each key, one window. `close` is called on one that has expired."""

    def __init__(self, scope: Scope[OpenWindow], close: Callable[[OpenWindow], None]) -> None:
        super().__init__(scope)
        self._close = close

    def prepare(self, batch: Batch, metrics: OperatorMetrics) -> tuple[Batch, Iterable[Any]]:
        return batch, repeat(None, len(batch))

    def place(self, key: Any, time_ms: int, placing: None) -> Sequence[OpenWindow]:
        scope, window = self.scope, self.by_key.get(key)
        if window and scope.ttl and scope.has_expired(window):
            self._close(window)
            window = None
        if window is None:
            window = OpenWindow(scope, key, 0, (NEVER, FOREVER, FOREVER, ENDLESS))
            self.insert(window)
        if scope.ttl:
            scope.refresh(window)
        return (window,)

    def insert(self, window: OpenWindow) -> None:
        self.by_key[window.key] = window
        self.size += 1

    def remove(self, window: OpenWindow) -> None:
        del self.by_key[window.key]
        self.size -= 1

    def __iter__(self) -> Iterator[OpenWindow]:
        return iter(self.by_key.values())

    def windows_of(self, key: Any) -> Iterable[OpenWindow]:
        return [self.by_key[key]] if key in self.by_key else []


class SessionAssigner(Assigner):
    """For each key, sessions in order; no two touch.

    When sessions join, the first takes the new bounds, and `merge` is called with all of them to join the rest.
    """

    def __init__(
        self, scope: Scope[OpenWindow], kind: Session, lateness_ms: int, merge: Callable[[list[OpenWindow]], None]
    ) -> None:
        super().__init__(scope)
        self._kind, self._lateness_ms, self._merge = kind, lateness_ms, merge

    def prepare(self, batch: Batch, metrics: OperatorMetrics) -> tuple[Batch, Iterable[Any]]:
        batch, gaps = gaps_ms(self._kind, batch, metrics)
        return batch, (batch.times + gaps).tolist()

    def place(self, key: Any, time_ms: int, placing: int) -> Sequence[OpenWindow]:
        start_ms, end_ms = time_ms, placing
        sessions: list[OpenWindow] = self.by_key.get(key) or []
        low = high = bisect_left(sessions, start_ms, key=_END_MS)
        while high < len(sessions) and sessions[high].start_ms <= end_ms:
            high += 1
        if low == high:
            cleanup_ms = end_ms - 1 + self._lateness_ms
            if cleanup_ms <= self.scope.watermark_ms:
                return ()
            window = OpenWindow(self.scope, key, 0, (start_ms, end_ms, end_ms - 1, cleanup_ms))
            self.insert(window)
            return (window,)
        window, joined = sessions[low], sessions[low:high]
        if start_ms < window.start_ms or end_ms > window.end_ms:
            window.start_ms, window.end_ms = min(start_ms, window.start_ms), max(end_ms, joined[-1].end_ms)
            window.last_ms = window.end_ms - 1
            window.cleanup_ms = window.last_ms + self._lateness_ms
            del sessions[low + 1 : high]
            self.size -= high - low - 1
            self._merge(joined)
        return (window,)

    def insert(self, window: OpenWindow) -> None:
        insort(self.by_key.setdefault(window.key, []), window, key=_END_MS)
        self.size += 1

    def remove(self, window: OpenWindow) -> None:
        sessions = self.by_key[window.key]
        del sessions[bisect_left(sessions, window.end_ms, key=_END_MS)]
        self.size -= 1
        if not sessions:
            del self.by_key[window.key]

    def __iter__(self) -> Iterator[OpenWindow]:
        return (window for sessions in self.by_key.values() for window in sessions)

    def windows_of(self, key: Any) -> Iterable[OpenWindow]:
        return list(self.by_key.get(key, ()))
