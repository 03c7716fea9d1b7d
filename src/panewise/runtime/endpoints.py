"""The two ends of a dataflow: where a source's rows enter it, and where an output's results leave."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from panewise.columns.changes import spelled, undone
from panewise.columns.schema import Role, Schema
from panewise.columns.widening import conform, widened
from panewise.connectors.decoding import Decoder, Prepared
from panewise.operators.contract import Batch, OperatorMetrics, Progress
from panewise.plan.endpoints import Parsed, RawChunk
from panewise.plan.node import Node, Scan
from panewise.planner.physical import PhysicalPlan, SourceStep
from panewise.windows.grid import NEVER

_MOST_EXTENTS = 1000
_MOST_GIVEN = 100_000  # changes that are kept in case the job starts again


class Branch(NamedTuple):
    """One way of reading a source's columns."""

    id: str
    scan: Scan
    decoder: Decoder
    metrics: OperatorMetrics


class Extent(NamedTuple):
    """What has been read of one partition."""

    rows: int
    first: int  # a digest of the first


def digest_of_first(parsed: Parsed) -> int:
    return zlib.crc32(ascii(parsed.origin(np.zeros(1, np.int64))[0].content).encode())


class SourceState:
    def __init__(self, step: SourceStep, plan: PhysicalPlan, metrics_for: Callable[[Node], OperatorMetrics]) -> None:
        self.step, self.source, self.zone = step, step.source, step.scans[0].reading.zone
        self.branches = [
            Branch(plan.ids[scan], scan, Decoder(scan, plan.required[scan]), metrics_for(scan)) for scan in step.scans
        ]
        self.position: Any = None
        self.progress = Progress()
        self.ended = False
        self.latest_rows = 0
        self.extents: dict[str, Extent] | None = {} if self.source.replayable else None  # by partition, while known

    @property
    def read(self) -> int:
        return self.branches[0].decoder.read

    def prepare(self, chunk: RawChunk) -> list[Prepared]:
        """Split a chunk into columns once, and draft them for each branch. Safe on several threads at once."""
        if len(self.branches) > 1 and chunk.parse:
            parsed = chunk.parse()
            chunk = replace(chunk, parse=lambda: parsed)
        return [branch.decoder.prepare(chunk) for branch in self.branches]

    def note(self, chunk: Prepared) -> None:
        """Count a chunk's rows, so that an edited job can read just the same ones again."""
        if self.extents is not None and len(chunk.parsed.rows):
            name = chunk.raw_chunk.progress.partition
            rows, first = self.extents.get(name) or (0, digest_of_first(chunk.parsed))
            self.extents[name] = Extent(rows + len(chunk.parsed.rows), first)
            if len(self.extents) > _MOST_EXTENTS:
                self.extents = None

    def save(self) -> dict[str, Any]:
        branches = {
            id: {"decoder": decoder.state(), "rejected": metrics.rejected, "added": metrics.added}
            for id, _, decoder, metrics in self.branches
        }
        extents = None if self.extents is None else dict(self.extents)
        return {"position": self.position, "ended": self.ended, "branches": branches, "extents": extents}

    def restore(self, saved: dict[str, Any]) -> None:
        self.position, self.ended = saved["position"], saved["ended"]
        extents = saved.get("extents")
        self.extents = None if extents is None else {name: Extent(*extent) for name, extent in extents.items()}
        for id, _, decoder, metrics in self.branches:
            own = saved["branches"][id]
            decoder.restore(own["decoder"])
            metrics.rejected, metrics.added = own["rejected"], own["added"]


class Result(NamedTuple):
    output: int
    rows: pa.RecordBatch


class OutputState:
    """Gives results as users see them: without hidden columns, and with no column lost or narrowed since the last."""

    def __init__(self, index: int, *, keeps_changes: bool = False) -> None:
        self._index = index
        self.given: list[pa.RecordBatch] | None = [] if keeps_changes else None  # while the job may yet start again
        self._latest = self.schema = Schema()
        self._changes = False
        self.results, self.watermark = 0, NEVER

    def take(self, batch: Batch, schema: Schema) -> Iterator[Result]:
        self.watermark = max(self.watermark, batch.watermark)
        if not batch.rows.num_columns:
            return
        self.results += len(batch)
        if schema is not self._latest:
            shown = schema.with_fields(field for field in schema if field.role != Role.HIDDEN)
            self._latest, self.schema = schema, widened(self.schema, shown)
            self._changes = any(field.role == Role.CHANGE for field in shown)
        rows = batch.rows if batch.rows.schema.equals(self.schema.arrow) else conform(batch.rows, self.schema.arrow)
        if self.given is not None and len(rows):
            self.given = [*self.given, rows] if self.results <= _MOST_GIVEN else None
        yield Result(self._index, spelled(rows) if self._changes else rows)

    def take_back(self) -> Iterator[Result]:
        """Undo every change so far, since the job starts again."""
        while self.given:
            changes = undone(self.given.pop())
            self.results += len(changes)
            yield Result(self._index, spelled(conform(changes, self.schema.arrow)))
        if not self.results:
            self._latest = self.schema = Schema()
