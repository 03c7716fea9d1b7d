"""What a window keeps of its rows: a running result if that will do, or else the rows."""

import copy
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, islice
from typing import Any

from panewise.columns.arrays import Ints
from panewise.columns.schema import Schema
from panewise.columns.taking import rows_at
from panewise.errors import FunctionError
from panewise.operators.contract import Batch
from panewise.operators.process.rows import (
    dicts_of_values,
    passing_rows,
    row_copier,
    rows_from,
    tuples_from,
)
from panewise.operators.process.values import values_from
from panewise.operators.window.general.folds import Fold, Measures, Reduction
from panewise.operators.window.general.window import FiringWindow, OpenWindow
from panewise.windows import evictors
from panewise.windows.aggregates import Row
from panewise.windows.evictors import Entry, Evictor
from panewise.windows.kinds import Aligned, Session
from panewise.windows.windowing import EARLY, Windowing


class Contents(ABC):
    """Looks after `OpenWindow.held`."""

    reads_rows = True
    kept_rows = 0
    fold: Fold | None
    add: Callable[[Any, Any, OpenWindow], Any]  # takes what is held and an item, and gives what is held then

    @abstractmethod
    def items(self, batch: Batch, arrivals: range, rows: Sequence[Row]) -> Iterable[Any]:
        """For each row, what `add` takes."""

    def extend(self, items: Iterator[Any], window: OpenWindow) -> None:
        """Like `Fold.extend`."""
        for item in items:
            window.held = self.add(window.held, item, window)

    def items_at(self, batch: Batch, arrivals: range, indices: Ints) -> Iterator[Any]:
        """The items of these rows, which may repeat."""
        items = list(self.items(batch, arrivals, rows_from(batch.rows) if self.reads_rows else []))
        return map(items.__getitem__, indices.tolist())

    def distribute(
        self, items: Iterator[Any], windows: list[tuple[OpenWindow, int, int]], *, go_on: bool
    ) -> dict[int, FunctionError]:
        """Add items to the windows that `GridAssigner.gather` gave. Returns those that failed, by their places."""
        stop, failures = 0, {}
        for window, size, leading in windows:
            stop += size
            own: Iterator[Any] | None = islice(items, size)
            while own:
                try:
                    self.extend(own, window)
                    own = None
                except FunctionError as error:
                    rest = list(own or ())
                    failures[stop - len(rest) - 1] = error
                    own = iter(rest) if go_on else None
            window.open_rows += leading
            if not window.timers:
                window.set_timer(window.last_ms)
        return failures

    @abstractmethod
    def merge(self, parts: list[Any], window: OpenWindow) -> Any:
        """Join what several sessions hold, in order of start."""

    @abstractmethod
    def aggregate(self, window: OpenWindow) -> Row | None:
        """The result so far, for a trigger to look at."""

    @abstractmethod
    def fire(self, window: OpenWindow, firing: str, final: bool) -> list[Row] | None:
        """The rows for the process function, or the one result. `final` says that the window is emptied next."""

    def as_if_fired(self, window: OpenWindow) -> OpenWindow:
        """The window with the rows that a firing would see now, as far as that is known without users' evictors."""
        return window

    def count(self, window: OpenWindow) -> int:
        """How many rows a window keeps."""
        return len(window.held or ())

    def fired(self, window: OpenWindow, firing: str) -> None:  # noqa: B027
        """Called once the function has run."""

    def clear(self, window: OpenWindow) -> None:
        window.held = None


class Running(Contents):
    fold: Fold

    def __init__(self, fold: Fold) -> None:
        self.fold, self.add, self.reads_rows = fold, fold.add, fold.reads_rows

    def items(self, batch: Batch, arrivals: range, rows: Sequence[Row]) -> Iterable[Any]:
        return self.fold.items(arrivals, rows, cache(lambda name: values_from(batch.rows.column(name))))

    def extend(self, items: Iterator[Any], window: OpenWindow) -> None:
        self.fold.extend(items, window)

    def merge(self, parts: list[Any], window: OpenWindow) -> Any:
        held = parts[0]
        for part in parts[1:]:
            held = self.fold.merge(held, part, window)
        return held

    def aggregate(self, window: OpenWindow) -> Row | None:
        return self.fold.result(window.held, window, False)

    def fire(self, window: OpenWindow, firing: str, final: bool) -> list[Row] | None:
        result = self.fold.result(window.held, window, final)
        return None if result is None else [result]


class Reduced(Running):
    def __init__(self, function: Callable[[Row, Row], Row], schema: Schema) -> None:
        super().__init__(Reduction(function, schema))
        self._schema = schema

    def items_at(self, batch: Batch, arrivals: range, indices: Ints) -> Iterator[Any]:
        """Rows for `Reduction.extend`: each window's own, made only as the function takes them."""
        return passing_rows(rows_at(batch.rows, indices), self._schema)


class Buffered(Contents):
    """Holds a list of entries in arrival order. Windows share the entries, so users' code only ever gets copies."""

    def __init__(self, fold: Fold | None, evictor: Evictor | None, schema: Schema) -> None:
        self.fold, self._evictor, self._copy = fold, evictor, row_copier(schema)
        self.add = self._append

    def items(self, batch: Batch, arrivals: range, rows: Sequence[Row]) -> Iterable[Any]:
        return map(Entry._make, zip(arrivals, batch.times.tolist(), rows, strict=True))

    def entries(self, held: list[Any]) -> list[Entry]:
        """What a window holds, for a snapshot. Windows that share a row have equal entries for it."""
        return held

    def item_of(self, entry: Entry) -> Any:
        return entry

    def _append(self, held: list[Entry] | None, entry: Entry, window: OpenWindow) -> list[Entry]:
        self.kept_rows += 1
        if held is None:
            return [entry]
        held.append(entry)
        return held

    def merge(self, parts: list[Any], window: OpenWindow) -> Any:
        return sorted(chain.from_iterable(parts))

    def aggregate(self, window: OpenWindow) -> Row | None:
        entries = window.held or ()
        if self.fold is None:
            return None
        return self.fold.of([entry[0] for entry in entries], [entry[2] for entry in entries], window)

    def fire(self, window: OpenWindow, firing: str, final: bool) -> list[Row] | None:
        self._evict("before", window, firing)
        if self.fold is None:
            return [self._copy(entry[2]) for entry in window.held or ()]
        result = self.aggregate(window)
        return None if result is None else [result]

    def as_if_fired(self, window: OpenWindow) -> OpenWindow:
        if not isinstance(self._evictor, evictors.Count | evictors.Time):
            return window
        seen = copy.copy(window)
        seen.held = list(self._evictor.before(window.held, FiringWindow(window, EARLY)))
        return seen

    def fired(self, window: OpenWindow, firing: str) -> None:
        self._evict("after", window, firing)

    def _evict(self, side: str, window: OpenWindow, firing: str) -> None:
        evictor, entries = self._evictor, window.held
        if evictor is None or entries is None:
            return
        try:
            evict, view = getattr(evictor, side), FiringWindow(window, firing)
            if evictor.reads_rows:
                copies = [Entry(arrival, time_ms, self._copy(row)) for arrival, time_ms, row in entries]
                staying = {entry.arrival for entry in evict(copies, view)}
                kept = [entry for entry in entries if entry[0] in staying]
            else:
                kept = sorted(evict(entries.copy(), view))
        except Exception as error:
            raise window.failure(f"The evictor {evictor}", error) from error
        self.kept_rows -= len(entries) - len(kept)
        window.held = kept or None

    def clear(self, window: OpenWindow) -> None:
        self.kept_rows -= self.count(window)
        window.held = None


class BareRows(Buffered):
    """Holds only the rows, if nothing reads their times or sorts them. Entries would busy the garbage collector."""

    def __init__(self, schema: Schema) -> None:
        super().__init__(None, None, schema)

    def items(self, batch: Batch, arrivals: range, rows: Sequence[Row]) -> Iterable[Any]:
        return rows

    def entries(self, held: list[Any]) -> list[Entry]:
        return [Entry(id(row), 0, row) for row in held]

    def item_of(self, entry: Entry) -> Any:
        return entry.row

    def extend(self, items: Iterator[Any], window: OpenWindow) -> None:
        held = window.held = window.held or []
        self.kept_rows -= len(held)
        held.extend(items)
        self.kept_rows += len(held)

    def fire(self, window: OpenWindow, firing: str, final: bool) -> list[Row] | None:
        return list(map(self._copy, window.held))


class BareValues(Buffered):
    """Like `BareRows` for windows that share no row. It holds the rows' values, one row after another.

    That takes less memory, and dicts that are made only as a window fires are read from the processor's cache.
    """

    reads_rows = False

    def __init__(self, schema: Schema) -> None:
        super().__init__(None, None, schema)
        self._names, self._arrivals = schema.arrow.names, itertools.count()

    def items(self, batch: Batch, arrivals: range, rows: Sequence[Row]) -> Iterable[Any]:
        return tuples_from(batch.rows)

    def items_at(self, batch: Batch, arrivals: range, indices: Ints) -> Iterator[Any]:
        return tuples_from(rows_at(batch.rows, indices))

    def count(self, window: OpenWindow) -> int:
        return len(window.held or ()) // len(self._names)

    def entries(self, held: list[Any]) -> list[Entry]:
        return [Entry(next(self._arrivals), 0, row) for row in dicts_of_values(self._names, held)]

    def item_of(self, entry: Entry) -> Any:
        return [entry.row[name] for name in self._names]

    def _append(self, held: list[Any] | None, entry: Any, window: OpenWindow) -> list[Any]:
        self.kept_rows += 1
        held = held or []
        held += entry
        return held

    def extend(self, items: Iterator[Any], window: OpenWindow) -> None:
        held = window.held = window.held or []
        before = len(held)
        held.extend(chain.from_iterable(items))
        self.kept_rows += (len(held) - before) // len(self._names)

    def fire(self, window: OpenWindow, firing: str, final: bool) -> list[Row] | None:
        rows = dicts_of_values(self._names, window.held)
        return rows if self._copy is dict.copy else list(map(self._copy, rows))


def contents_for(windowing: Windowing, evictor: Evictor | None, schema: Schema) -> Running | Buffered:
    fold: Fold | None = None
    if windowing.reduce and evictor is None:
        return Reduced(windowing.reduce, schema)
    if windowing.reduce:
        fold = Reduction(windowing.reduce, schema)
    elif windowing.measures or not windowing.process:
        fold = Measures(windowing.measures, schema)
    if evictor is None and fold:
        return Running(fold)
    if evictor is None and not isinstance(windowing.kind, Session):
        overlaps = isinstance(windowing.kind, Aligned) and windowing.kind.overlap > 1
        return BareRows(schema) if overlaps or not len(schema) else BareValues(schema)
    return Buffered(fold, evictor, schema)
