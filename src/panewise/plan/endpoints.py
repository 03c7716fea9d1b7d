"""The contracts of sources and sinks. Both are descriptions that can be pickled; opening one does the work."""

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from panewise.columns.arrays import Ints
from panewise.columns.changes import Ops
from panewise.columns.required import RequiredColumns
from panewise.errors import UsageError
from panewise.immutable import immutable
from panewise.operators.contract import Origin, Original, Progress

Broken = Sequence[tuple[Original, str]]  # records that could not be split, each with the cause


@immutable
class Reading:
    """How a source's values are to be read."""

    declared: pa.Schema | None = None  # from DDL; otherwise types follow from the values and their use
    zone: str = "UTC"  # for instants written without an offset, and for showing instants
    time_unit: str | None = None  # of numeric times: "s", "ms", "us" or "ns"
    time_format: str | None = None  # a strftime pattern, for dates that could be read in two ways
    nulls_bad: bool = False  # whether a field that does not fit its declared type is null, and its row goes on


@immutable
class Parsed:
    """Records split into columns. A decoder gives the columns their types."""

    rows: pa.RecordBatch
    origin: Origin
    broken: Broken = ()
    part: Callable[[slice], pa.RecordBatch] | None = None  # some rows as they would be alone, if not just a slice
    lines: Ints | None = None  # of text: for each row, the index of the line on which it begins
    ops: Ops | None = None  # of a source of changes: what each row does


@dataclass(frozen=True)
class RawChunk:
    """Whole records, in arrival order, not yet parsed, so that several threads can share that work."""

    parse: Callable[[], Parsed] | None  # None if there is no record, only news of position or progress
    position: Any = None  # JSON from which `Source.read` resumes after this chunk
    progress: Progress = field(default_factory=Progress)
    fraction: float | None = None  # how much of a finite input has been read
    lag: int | None = None  # how many records wait at the source


# Given the start of a partition and the wall clock, the time at which the partition begins: NEVER if that cannot be
# told, and FOREVER if it has no rows.
FirstTime = Callable[[Iterable[Parsed], int], int]


@dataclass(frozen=True)
class Control:
    """A job's line to a connector that may have to wait."""

    stop: threading.Event = field(default_factory=threading.Event)  # when set, give up waiting soon
    notice: Callable[[str], None] = lambda text: None
    first_time: FirstTime | None = None  # for a source whose rows a watermark follows
    scale: int = 1  # how many times their usual size chunks may be, when input is waiting
    thread: int = field(default_factory=threading.get_ident)  # the one that drives the job


class Acknowledger(ABC):
    """Tells a source's server how far the job has come. It must neither hold the job up nor make it fail."""

    @abstractmethod
    def acknowledge(self, position: Any) -> None:
        """A checkpoint has this position, so nothing before it will be asked for again. It may be repeated."""

    def close(self) -> None:  # noqa: B027
        pass


def _unaddressed(connector: object) -> str:
    return f"{type(connector).__name__} {re.sub(r'^[a-z]+://[^/]*', '', str(connector))}"


class Source(ABC):
    """`str()` names it in messages and checkpoints, so it holds no password."""

    live = False  # whether the input may go on for ever, so that it needs a watermark and survives a bad row
    replayable = True  # whether `read` can resume from a position
    in_files = False  # whether it is finite and costs little to read again, so that a decoder may look ahead
    open_ended = False  # whether a column that is absent at first may still appear
    has_objects = False  # whether a value may be any Python object, which is then read as its text
    on_spark = False  # whether only Spark can read it
    skip_bad = False  # whether an unreadable row is rejected, rather than stop the job, even if the input is finite
    # If its records are changes: "full" if each retraction repeats its row, or "upsert" if they are +U and -D by key.
    changes: Literal["full", "upsert"] | None = None
    primary_key: tuple[str, ...] = ()

    @abstractmethod
    def read(self, required: RequiredColumns, position: Any, control: Control) -> Iterator[RawChunk]:
        """Yield the input from `position` (None for the start), and return at its end.

        Runs on its own thread. A live source yields whatever has arrived without waiting for more.
        """

    def acknowledger(self, control: Control) -> Acknowledger | None:
        """Asked for once by a job that has checkpoints."""
        return None

    def watermarked(self) -> "Source":
        """The source as it is when its rows have a watermark: one that may or may not end is then live."""
        return self

    def anchored(self) -> "Source":
        """The source as a process in another folder would have to name it."""
        return self

    def files(self) -> Sequence[str]:
        """The files that it would read now."""
        return ()

    def first_names(self) -> Sequence[str]:
        """The names in its header or first record, if they can be seen without waiting or using up any input."""
        return ()

    @property
    def identity(self) -> str:
        """What it reads, wherever that is found. An edited job goes on from its position if this is the same."""
        return _unaddressed(self)

    @property
    def reading_options(self) -> str:
        """The options that change which rows come of it."""
        return ""


@dataclass(frozen=True)
class PlanProperties:
    """Which result columns mean what. A role is None, or left out, when the query does not select it."""

    start: str | None = None
    end: str | None = None
    keys: tuple[str, ...] = ()
    complete: bool = False  # whether every key and a bound are selected, so that they identify a result
    sessions: bool = False
    time: str | None = None  # for results that are rows rather than windows
    firing: str | None = None  # if set, a result supersedes earlier ones of the same window and keys
    replaces: str | None = None  # if set, it also supersedes those of its keys with the bounds listed here
    ranked_by: str | None = None  # results are a ranking by this column, best first
    rank: str | None = None  # counts from 1; in a revisable ranking, a 1 begins a ranking that supersedes the last
    rank_within: tuple[str, ...] = ()  # the keys that have a ranking each, besides the window
    changelog: bool = False  # whether rows can be retracted, as `columns.changes` describes
    upsert_key: tuple[str, ...] | None = None  # no two rows of a changelog's table agree in these columns


@dataclass(frozen=True)
class Delivery:
    """What a sink is told when it opens."""

    properties: PlanProperties
    job_id: str  # the same after a restart from a checkpoint, and otherwise new
    live: bool
    control: Control
    folder: Path | None = None  # with checkpoints, a folder of the sink's own that outlives a crash
    sealed: dict[str, Any] | None = None  # what `StagingWriter.seal` gave for the checkpoint that the job resumes


class Writer(ABC):
    """An open sink. One thread at a time calls it."""

    linger_s = 0.0  # without checkpoints, how long to gather results into one `publish`

    def published(self) -> int | None:
        """The last epoch that the target holds for this job (0 for none), or None if it cannot tell."""
        return None

    @abstractmethod
    def publish(self, epoch: int, results: Iterable[pa.RecordBatch]) -> None:
        """Write results, all or none, unless the target holds this epoch already. Epochs rise from 1, with gaps.

        `results` can be iterated again for a retry. Its batches may be empty, which tells the columns; from one batch
        to the next a column may appear or widen (null to anything, integer to float, anything to text).
        """

    def tend(self, watermark_ms: int) -> None:  # noqa: B027
        """Do what time has made due, given the watermark that the published results have reached.

        Called whenever a checkpoint is due or, without checkpoints, about every second.
        """

    def finish(self) -> None:  # noqa: B027
        """Nothing more will come: put the output under its final name. May be repeated after a crash."""

    def close(self) -> None:  # noqa: B027
        """Release everything, whether or not the job finished."""


class StagingWriter(Writer):
    """One that can keep results out of sight itself, which saves a checkpoint from writing them a second time."""

    @abstractmethod
    def stage(self, epoch: int, results: Iterable[pa.RecordBatch]) -> None:
        """Write some of an epoch's results where no reader sees them."""

    @abstractmethod
    def seal(self, epoch: int) -> dict[str, Any]:
        """Make the staged results durable. Returns JSON from which to reveal them, now or after a crash."""

    @abstractmethod
    def reveal(self, sealed: dict[str, Any]) -> None: ...

    def publish(self, epoch: int, results: Iterable[pa.RecordBatch]) -> None:
        if epoch > (self.published() or 0):
            self.stage(epoch, results)
            self.reveal(self.seal(epoch))


class Sink(ABC):
    """`str()` names it in messages and checkpoints, so it holds no password."""

    shares_place = True  # whether two outputs may write to its `place`
    primary_key: tuple[str, ...] = ()  # if it has one of its own, it holds the last row of each key

    @abstractmethod
    def open(self, delivery: Delivery) -> Writer: ...

    def wants_changelog(self, properties: PlanProperties) -> bool:
        """Whether these results, of windows that fire again, have to come as a changelog for it to get them right."""
        return False

    def check(self, properties: PlanProperties) -> None:
        """Raise `UsageError`, when the job is planned, if it cannot take these results.

        One that takes a changelog gets rows whose first column is `_op`, with +I, -U, +U or -D.
        """
        if properties.changelog:
            raise UsageError(
                f"These results change after they are given, and {self} can only add rows. "
                "Write them to a database, to upsert-kafka or to a file, or group them by a window."
            )

    def finds_rows_by(self, properties: PlanProperties) -> tuple[str, ...] | None:
        """The columns by whose names it finds a row that it has, to replace or delete it. None stands for all."""
        return ()

    def guesses_key(self, properties: PlanProperties) -> bool:
        """Whether it replaces rows by the columns that identify these results, having no key of its own."""
        return False

    @property
    def identity(self) -> str:
        """What it writes to, wherever that is found."""
        return _unaddressed(self)

    def place(self) -> Path | None:
        """Where on this machine it writes: its `path`, if it has one."""
        return getattr(self, "path", None)
