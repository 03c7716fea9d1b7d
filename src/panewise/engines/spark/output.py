"""Writing results from executors, through the writers of an embedded job.

Each key group has a writer of its own, and a micro-batch's number makes its epochs. So a task that Spark runs again
publishes epochs that the target holds already, which writers pass over.
"""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import pyarrow as pa

from panewise.connectors.sinks.files import FileSink
from panewise.connectors.sinks.function import FunctionSink
from panewise.connectors.sinks.parts import PartsSink
from panewise.connectors.sinks.sqlite import SqliteSink
from panewise.connectors.sinks.streams import StreamSink
from panewise.errors import UsageError
from panewise.immutable import immutable
from panewise.plan.endpoints import Control, Delivery, PlanProperties, Sink, Writer

_EPOCH_BYTES = 128 << 20
_EPOCHS_PER_BATCH = 10_000


def on_driver(sink: Sink | None) -> bool:
    return sink is None or isinstance(sink, StreamSink | FunctionSink)


def has_one_writer(sink: Sink | None) -> bool:
    return on_driver(sink) or isinstance(sink, FileSink | SqliteSink)


def anchored(sink: Sink) -> Sink:
    """Executors have working folders of their own."""
    if isinstance(sink, FileSink | SqliteSink):
        return replace(sink, path=sink.path.absolute())
    return replace(sink, folder=sink.folder.absolute()) if isinstance(sink, PartsSink) else sink


@immutable
class SparkOutput:
    sink: Sink
    properties: PlanProperties
    job_id: str
    live: bool
    folder: Path

    def __post_init__(self) -> None:
        if self.live and isinstance(self.sink, PartsSink) and self.sink.partitioning.time:
            raise UsageError(
                f"On Spark, a live job cannot tell when the watermark has passed a partition of {self.sink}. "
                "Have partitions marked after a delay on the wall clock, or run the job embedded."
            )

    def finish_groups(self, control: Control) -> None:
        """Each group knows the partitions that it has written to. The driver finishes group 0."""
        if isinstance(self.sink, PartsSink) and self.sink.partitioning.success_file:
            for group in {int(folder.name) for folder in self.folder.iterdir()} - {0}:
                with self.writer(group, control) as writer:
                    writer.finish()

    @contextmanager
    def writer(self, group: int, control: Control) -> Iterator[Writer]:
        (folder := self.folder / str(group)).mkdir(parents=True, exist_ok=True)
        delivery = Delivery(self.properties, f"{self.job_id}-{group}", self.live, control, folder)
        with (folder / "lock").open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # a task that Spark has given up for lost may still be writing
            with closing(self.sink.open(delivery)) as writer:
                yield writer


class TaskWriter:
    """What one task has of one output's results. They are published in epochs of bounded size."""

    def __init__(self, output: SparkOutput, group: int, batch_id: int, control: Control, cleanup: ExitStack) -> None:
        self._open = cache(lambda: cleanup.enter_context(output.writer(group, control)))
        self._live, self._epoch = output.live, first_epoch(batch_id)
        self._gathered: list[pa.RecordBatch] = []
        self._size = 0

    def add(self, rows: pa.RecordBatch) -> None:
        if len(rows) or not self._gathered:
            self._gathered.append(rows)
            self._size += rows.nbytes
        if self._size > _EPOCH_BYTES:
            self.publish()

    def publish(self) -> None:
        gathered, self._gathered, self._size = self._gathered, [], 0
        if any(map(len, gathered)) or (gathered and not self._live):  # with no rows, a finite job tells the columns
            self._open().publish(self._epoch, gathered)
        self._epoch += 1


def first_epoch(batch_id: int) -> int:
    return batch_id * _EPOCHS_PER_BATCH + 1
