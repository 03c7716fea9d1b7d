"""What every input of a Spark job has in common, and the one that is a streaming DataFrame already."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import empty_rows
from panewise.connectors.sources.memory import originals_in, parse_frame
from panewise.engines.local.first_times import first_time_for
from panewise.engines.spark.inputs.watermarks import Partitions
from panewise.errors import UsageError
from panewise.immutable import immutable
from panewise.operators.contract import Original
from panewise.plan.endpoints import Control, FirstTime, Parsed, RawChunk, Source
from panewise.plan.node import Node, scans
from panewise.planner.physical import PhysicalPlan

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


class Stretch(NamedTuple):
    """Rows that one task reads in their order.

    The header has `order`, its place among the stretches of a micro-batch; `partition`, whose watermark its rows move;
    `from`, which `Input.originals` is given; and `last`, if the input ends with it. That of a finite
    file has the `ceiling` of the files after it.
    """

    header: dict[str, Any]
    raw_chunks: Iterable[tuple[Parsed, pa.RecordBatch]]  # each with a receipt for each of its rows


@immutable
class Site:
    """Where a job runs."""

    spark: "SparkSession"
    folder: Path  # the checkpoint
    groups: int
    share_bytes: int  # about the most input that a micro-batch brings to one key group


class Input(ABC):
    """A source as Spark reads it. The driver prepares it; then it is pickled for the executors."""

    partitions = Partitions()
    ends_itself = True  # if finite; otherwise `end` is called once Spark has read all that there is

    def __init__(self, plan: PhysicalPlan, index: int) -> None:
        self._plan, self.index = plan, index
        self._source, self._required = plan.sources[index].source, plan.sources[index].required

    def _first_time(self) -> FirstTime | None:
        return first_time_for(self._plan, self._plan.sources[self.index])

    def _folder(self, site: Site) -> Path:
        (folder := site.folder / f"input-{self.index}").mkdir(exist_ok=True)
        return folder

    def sample(self, control: Control) -> RawChunk | None:
        """The start of the input, if that can be seen beforehand and is the same after a restart."""
        return None

    def survey(self, site: Site) -> Any:
        """Settle, when a job first starts, what it will read. Returns JSON for `stream`."""
        return None

    @abstractmethod
    def stream(self, site: Site, surveyed: Any) -> "DataFrame":
        """The streaming DataFrame whose rows `stretches` is given."""

    def end(self, site: Site) -> None:  # noqa: B027
        """Make the stream bring a last stretch."""

    def watch(self) -> None:  # noqa: B027
        """Called often while the query runs. Raises if the input is misbehaving."""

    @abstractmethod
    def stretches(self, batches: Iterator[pa.RecordBatch], task: int) -> Iterator[Stretch]:
        """On an executor: read what one task is given."""

    @abstractmethod
    def originals(self, whence: Any, receipts: pa.RecordBatch) -> list[Original]:
        """On an executor: the rows that these receipts stand for."""


class SparkFrame(Source):
    """A streaming DataFrame."""

    live = on_spark = True

    def __init__(self, frame: "DataFrame") -> None:
        self.frame = frame

    def __getstate__(self) -> dict[str, Any]:
        return {}  # the frame belongs to the driver

    def read(self, *_: Any) -> Iterator[RawChunk]:
        raise UsageError("Only Spark can read a streaming DataFrame. Finish with to_spark() or write(), not start().")

    def __str__(self) -> str:
        return "a streaming DataFrame"


def frames_of(root: Node) -> list["DataFrame"]:
    return [scan.source.frame for scan in scans(root) if isinstance(scan.source, SparkFrame)]


class FrameInput(Input):
    _source: SparkFrame
    partitions = Partitions(ordered=False)

    def sample(self, control: Control) -> RawChunk:
        from pyspark.sql.pandas.types import to_arrow_schema

        rows = empty_rows(to_arrow_schema(self._source.frame.schema, timezone="UTC"))
        return RawChunk(lambda: parse_frame(rows, 0))

    def stream(self, site: Site, surveyed: Any) -> "DataFrame":
        return self._source.frame

    def stretches(self, batches: Iterator[pa.RecordBatch], task: int) -> Iterator[Stretch]:
        def parsed(rows: pa.RecordBatch) -> Parsed:
            return replace(parse_frame(rows, 0), origin=lambda indices: _unplaced(rows, indices))

        yield Stretch({"order": task, "partition": "", "from": None}, ((parsed(rows), rows) for rows in batches))

    def originals(self, whence: Any, receipts: pa.RecordBatch) -> list[Original]:
        return _unplaced(receipts, np.arange(len(receipts)))


def _unplaced(rows: pa.RecordBatch, indices: Any) -> list[Original]:
    """A DataFrame's rows have no numbers."""
    return [Original("", original.content) for original in originals_in(rows, indices, "", 0)]
