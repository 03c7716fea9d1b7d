"""Adding rows to copies of users' accumulators, to learn which rows they would raise on."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

from panewise.columns.arrays import Ints
from panewise.operators.accumulators.accumulator_set import AccumulatorSet
from panewise.operators.accumulators.objects import NOTHING
from panewise.operators.process.values import isolated
from panewise.windows.aggregates import Aggregate


@dataclass
class Held:
    """One of a key's windows. It takes the rows whose intervals touch its own, ends included."""

    start: int
    end: int
    slot: int = 0
    rows: int = 0
    saved: list[Any] = field(default_factory=list)  # its accumulators before `since`
    since: list[Sequence[Any]] = field(default_factory=list)
    accumulators: list[Any] | None = None


class Placing(NamedTuple):
    """Where a batch's rows go, in an operator that adds each to one accumulator."""

    keys: Ints
    starts: Ints
    ends: Ints
    held: Callable[[int], Iterable[Held]]  # by a key, before the batch
    accumulators: AccumulatorSet
    most_rows: int | None = None  # after which a window starts again


class Rehearsal:
    """With no placing, each row meets new accumulators."""

    def __init__(self, aggregates: Mapping[str, Aggregate], placing: Placing | None) -> None:
        self._aggregates, self._placing = aggregates, placing
        self._windows: dict[int, list[Held]] = {}  # of each key, in order

    def failure(self, index: int, items: Sequence[Any]) -> tuple[str, Exception] | None:
        """Take a row, given what it adds to each aggregate; or else say what raises."""
        if self._placing is None:
            return self._add([NOTHING] * len(items), items)
        key, start, end = (int(own[index]) for own in (self._placing.keys, self._placing.starts, self._placing.ends))
        if key not in self._windows:
            self._windows[key] = sorted(self._placing.held(key), key=_START)
        windows = self._windows[key]
        after = bisect_right(windows, end, key=_START)
        joins = after > 0 and windows[after - 1].end >= start
        window = windows[after - 1] if joins else Held(start, end)
        if window.accumulators is None:
            window.saved = window.saved or [
                self._placing.accumulators.own(name, window.slot) for name in self._aggregates
            ]
            window.accumulators = _copied(window.saved)
        if failure := self._add(window.accumulators, items):
            window.saved, window.accumulators = _copied(window.saved), None  # the call may have changed them
            for earlier in window.since:
                self._add(window.saved, earlier)
            window.since = []
            return failure
        window.since.append(items)
        window.start, window.end, window.rows = min(window.start, start), max(window.end, end), window.rows + 1
        if not joins:
            windows.insert(after, window)
        if window.rows == self._placing.most_rows:
            windows.clear()
        return None

    def _add(self, accumulators: list[Any], items: Sequence[Any]) -> tuple[str, Exception] | None:
        for at, (name, own) in enumerate(self._aggregates.items()):
            if items[at] is not None:
                try:
                    held = own.create() if accumulators[at] is NOTHING else accumulators[at]
                    accumulators[at] = own.add(held, isolated(items[at]))
                except Exception as error:
                    return f"{type(own).__name__}.add (for {name!r})", error
        return None


_START = attrgetter("start")


def _copied(accumulators: list[Any]) -> list[Any]:
    return [held if held is NOTHING else isolated(held) for held in accumulators]
