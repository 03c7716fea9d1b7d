"""The one contract between operators and whatever runs them: the driver, a test clock, a checkpoint or Spark."""

import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Bools, Ints, column_of, frozen
from panewise.columns.changes import INSERT, OP_FIELD, spelled, with_ops
from panewise.columns.required import EVERYTHING, RequiredColumns
from panewise.columns.schema import Schema, is_derived
from panewise.columns.taking import rows_at
from panewise.columns.values import plain
from panewise.errors import RowFailure
from panewise.immutable import immutable
from panewise.windows.grid import FOREVER, NEVER

if TYPE_CHECKING:
    from panewise.operators.join.lookup import TableReader
    from panewise.state.keyed import KeyedState


class Original(NamedTuple):
    """A row as it arrived."""

    position: str  # such as "sales.csv, line 12"
    content: Any  # what to feed back in: the record's fields as a JSON-ready dict or, if it has none, its text
    late_ms: int | None = None  # for a late row, how much longer the watermark would have had to wait

    def __str__(self) -> str:
        content = plain(self.content)
        if isinstance(content, dict):
            content = {name: value for name, value in content.items() if not is_derived(name)}
        return f"{content!r:.200}" + (f" ({self.position})" if self.position else "")


# Gives the originals of rows of one piece of input, by their indices in it.
Origin = Callable[[Ints], list[Original]]


@dataclass(frozen=True)
class Progress:
    """What a source knows about its partitions, for the watermark, or an exchange about its key groups."""

    partition: str = ""  # the one that these rows came from
    holding: frozenset[str] = frozenset({""})  # those that may still bring rows, and so hold the watermark back
    trusted: bool = False  # whether every row's time moves the watermark, however far ahead it is
    ceiling: int = FOREVER  # a time before the first rows of the partitions that are yet to be read
    newest: int = NEVER  # for a step that is split by key, the highest time of a row in any part


@dataclass(slots=True)  # never changed, but freezing it would triple the time to make one
class Batch:
    """Rows in arrival order, and the passing of time. With no rows, it only passes time.

    Each row carries the watermark that held when it arrived. An operator acts as if it advanced to `row_watermarks[i]`,
    took row i, and after the last row advanced to `watermark`; so the cut into batches cannot change a result.
    A watermark w says that no row at or before w is expected. One lower than an earlier one means nothing.
    """

    rows: pa.RecordBatch
    times: Ints  # epoch milliseconds; a window's result has the window's last millisecond
    row_watermarks: Ints  # never falling; an on-time result has one less than its time
    watermark: int  # FOREVER at the end of input
    now: int  # the wall clock, in epoch milliseconds
    zone: str | None = None
    origin: Origin | None = None  # None once rows no longer stand for input rows
    ids: Ints | None = None  # each row's index for `origin`; None if that is its index here
    progress: Progress = Progress()

    def __len__(self) -> int:
        return len(self.times)

    def take(self, indices: Ints, rows: pa.RecordBatch | None = None) -> "Batch":
        """The rows at `indices`; or `rows`, which were made from those."""
        return replace(
            self,
            rows=rows_at(self.rows, indices) if rows is None else rows,
            times=self.times.take(indices),
            row_watermarks=self.row_watermarks.take(indices),
            ids=self.ids_of(indices),
        )

    def ids_of(self, indices: Ints) -> Ints:
        return indices if self.ids is None else self.ids[indices]

    def originals(self, indices: Ints) -> list[Original]:
        if self.origin is None:
            shown = self.rows.select(
                [index for index, name in enumerate(self.rows.schema.names) if not is_derived(name)]
            )
            rows = shown.take(column_of(indices))
            return [Original("", row) for row in (spelled(rows) if OP_FIELD.arrow in rows.schema else rows).to_pylist()]
        return self.origin(self.ids_of(indices))


def joined(batches: Sequence[Batch]) -> Batch:
    """Consecutive batches of one schema as one, whose rows no longer stand for input rows."""
    reached = list(accumulate((batch.watermark for batch in batches), max, initial=NEVER))
    floors = np.repeat(reached[:-1], [len(batch) for batch in batches])
    return replace(
        batches[-1],
        rows=pa.concat_batches([batch.rows for batch in batches]),
        times=frozen(np.concatenate([batch.times for batch in batches])),
        row_watermarks=frozen(np.maximum(np.concatenate([batch.row_watermarks for batch in batches]), floors)),
        watermark=reached[-1],
        origin=None,
        ids=None,
    )


def as_inserts(rows: pa.RecordBatch, now: int, zone: str | None) -> Batch:
    """Rows as changes that have no time."""
    times = np.zeros(len(rows), np.int64)
    return Batch(with_ops(rows, np.full(len(rows), INSERT, np.int8)), times, times + NEVER, NEVER, now, zone)


def held_back(batch: Batch, delay_ms: int) -> Batch:
    """The batch with its watermarks so much earlier, short of the end of input."""
    watermark = batch.watermark if batch.watermark >= FOREVER else max(batch.watermark - delay_ms, NEVER)
    return replace(batch, row_watermarks=np.maximum(batch.row_watermarks - delay_ms, NEVER), watermark=watermark)


@dataclass
class OperatorMetrics:
    """Where an operator accounts for the rows that it is given. It outlives rebuilds and is no part of a snapshot."""

    on_reject: Callable[[Sequence[Original], str, str], None] = lambda originals, reason, detail: None
    notice: Callable[[str], None] = lambda text: None  # tells the user something, at a calm rate
    added: int = 0  # rows beyond the first that were made from one row
    filtered: int = 0
    accepted: int = 0  # rows taken into at least one window
    no_window: int = 0
    rejected: int = 0
    rejects_errors: bool = False  # whether a user's function that raises costs only its row

    def function_failed(self, original: Original, function: str, error: Exception) -> None:
        """Stop the job, or else reject the row. `function` begins a sentence, as "The function score" does."""
        if not self.rejects_errors:
            raise RowFailure(f"{function} failed on the row {original}. {type(error).__name__}: {error}") from error
        self.rejected += 1
        self.on_reject([original._replace(content=plain(original.content))], "error", raised(function, error))

    def reject(self, batch: Batch, indices: Ints, reason: str, detail: str = "") -> None:
        """Set rows aside. The reason is "late", "unreadable" or "no time"; for results, see `overflow`."""
        if len(indices):
            self.rejected += len(indices)
            originals = batch.originals(indices)
            if reason == "late":
                behind = (batch.row_watermarks[indices] - batch.times[indices] + 1).tolist()
                originals = [Original(*original[:2], ms) for original, ms in zip(originals, behind, strict=True)]
            self.on_reject(originals, reason, detail)

    def without_late(self, batch: Batch, late: Bools) -> Batch:
        """Reject these rows, and give the others."""
        if not late.any():
            return batch
        self.reject(batch, np.flatnonzero(late), "late")
        return batch.take(np.flatnonzero(~late))


@immutable
class Snapshot:
    """An operator's state, which later steps of the operator do not change.

    Every table of a keyed operator starts with the key columns, named `key_names(n)`, and `shared` holds nothing
    about any one key; so filtering the tables' rows splits the state by key group. Columns have their natural
    types, so that an operator built for wider input (null to anything, integer to float or text) can cast them.
    """

    shared: dict[str, Any] = field(default_factory=dict)  # JSON
    tables: dict[str, pa.Table] = field(default_factory=dict)


@immutable
class OperatorContext:
    """What the runtime gives an operator."""

    metrics: OperatorMetrics = field(default_factory=OperatorMetrics)
    live: bool = False  # whether its input may go on for ever, so that a bad row is rejected rather than stop the job
    stop: threading.Event = field(default_factory=threading.Event)  # set when the job is to stop: give up waiting
    table: "TableReader | None" = None  # for a lookup
    required: RequiredColumns = EVERYTHING  # of its results; it may leave the other columns null
    threads: int = 1  # the job's

    def keyed_state(self, key_types: Sequence[pa.DataType]) -> "KeyedState":
        """Keys, rows, timers and a time to live, with their snapshot."""
        from panewise.state.keyed import KeyedState  # a job that keeps none need not load the compiler

        return KeyedState(key_types)


def raised(function: str, error: BaseException) -> str:
    return f"{function} raised {type(error).__name__}: {error}"


def earliest(times: Iterable[int | None]) -> int | None:
    """The first of some deadlines, each of which may be None."""
    return min((time for time in times if time is not None), default=None)


# Takes one row's values, its time and its watermark, then the watermark after it, and the wall clock. With None for the
# values, it only passes time. See `columns/single_rows.py`.
RowTaker = Callable[[list[Any] | None, int, int, int, int], None]


class Answer(NamedTuple):
    """A key's open windows, oldest first."""

    columns: dict[str, list[Any]]  # any bounds, and the aggregates so far, as users get them
    times: Sequence[int] | Ints  # those that their results will have
    starts: Ints | None = None  # of sessions, as in their results


class Operator(ABC):
    """One step of a job. It knows nothing of files, threads or clocks.

    It is built for the schemas of its inputs. When one widens, it is built again and restored from its snapshot.
    """

    found_schema: Schema | None = None  # of its results, if that depends on more than its inputs
    tells_causes = False  # whether its results have the `ids` of the rows that caused them, even with no origin
    _budget = sys.maxsize  # in bytes

    @abstractmethod
    def process(self, batch: Batch, side: int = 0) -> Iterator[Batch]:
        """Take a batch from input number `side`, and yield batches of bounded size.

        It yields at least one, empty if need be, so that time and its columns travel on. Until an operator that
        calls user code knows its columns, that batch has none. The caller exhausts the iterator.
        """

    @property
    def settled(self) -> bool:
        """False while it puts off work that `settle` would do. Only a settled operator can be saved."""
        return True

    def settle(self) -> Iterator[Batch]:
        return iter(())

    def snapshot(self) -> Snapshot:
        return Snapshot()

    def restore(self, snapshot: Snapshot) -> None:  # noqa: B027
        """Take over a snapshot. Called once, on a new operator."""

    @property
    def state_bytes(self) -> int:
        """Roughly the memory that the state takes, at constant cost. Zero for an operator that keeps no rows."""
        return 0

    @property
    def row_bytes(self) -> int:
        """The most that one row adds to the state, if that is far more than the row's own size. Otherwise zero."""
        return 0

    def keep_within(self, budget: int) -> None:
        """Called on a new operator: it should move state to disk, or refuse to go on, rather than take more memory."""
        self._budget = budget

    def holder_of(self, keys: Sequence[pa.Array]) -> "Operator":
        """The operator to `ask` about a key, where the state is divided among several."""
        return self

    def ask(self, keys: Sequence[pa.Array], now: int) -> Answer | None:
        """What it holds for one key, given as a column of one value for each part. Nothing changes."""
        return None

    def standing(self, now: int) -> Iterator[Batch]:
        """The rows of its changelog that may yet be retracted, if not all that stand, as inserts. Nothing changes."""
        raise NotImplementedError

    def open_rows(self) -> int:
        """How many accepted rows are in no result so far."""
        return 0

    def next_due(self) -> int | None:
        """The watermark that the next result waits for."""
        return None

    def quiet_until(self) -> int:
        """A watermark below which rows that are ahead of theirs cause no result and no reject, and call no user's code.

        Such rows may be given later, together, which is far cheaper than one at a time.
        """
        return NEVER

    def row_taker(self, emit: RowTaker, decline: RowTaker) -> RowTaker | None:
        """A short cut for `process` that takes one row, and gives what follows from it to `emit`; if it has one.

        A row that it is not sure of goes to `decline`, with the state unchanged, and comes back as a batch.
        """
        return None

    def next_wakeup(self) -> int | None:
        """The wall-clock time at which the operator wants a batch, even an empty one."""
        return None


NO_INTS: Ints = np.zeros(0, np.int64)
