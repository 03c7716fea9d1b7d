"""The finishing steps: every way to get a plan's results."""

from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import pyarrow as pa

from panewise.api import launch
from panewise.api.endpoint_options import SinkOptions
from panewise.api.options import JobOptions, configured
from panewise.api.outputs import Output, run
from panewise.columns.frames import to_pandas
from panewise.columns.widening import conform
from panewise.connectors.sinks.choice import sink_for
from panewise.connectors.sources.iterables import IterableSource
from panewise.connectors.sources.memory import FrameSource
from panewise.engines.execution import Execution
from panewise.engines.push import Job, ManualClock
from panewise.errors import UsageError, import_extra
from panewise.operators.process.awaiting import use_loop
from panewise.operators.process.rows import rows_from
from panewise.plan import outputs as nodes
from panewise.plan.endpoints import Sink
from panewise.plan.node import Node, scans
from panewise.planner.physical import PhysicalPlan, logical_plan
from panewise.runtime.saved_job import SavedJob
from panewise.runtime.settings import Settings
from panewise.runtime.status import Summary
from panewise.windows.aggregates import Row

if TYPE_CHECKING:
    import pandas
    import polars

Target = str | Path | Sink | Callable[[Any], object] | None


@dataclass(frozen=True)
class Results:
    plan: Node
    settings: Settings = field(default_factory=Settings)
    sink: Sink | None = None  # where a SQL INSERT sends them
    beside: tuple[nodes.Output, ...] = ()  # the other INSERTs of a script
    _runs: list[Execution] = field(default_factory=list, init=False, repr=False, compare=False)

    @property
    def summary(self) -> Summary:
        """The row counts of the latest run of this stream, so far."""
        if not self._runs:
            raise UsageError("This stream has not run yet, so it has no summary.")
        return self._runs[-1].summary

    def print(self, format: str | None = None) -> Summary:
        """Run, and print the results: as a table on a terminal, and otherwise as JSON Lines."""
        return self.write("-", format)

    def to(self, target: Target = None, format: str | None = None, **options: Unpack[SinkOptions]) -> Output:
        """An output for `run`: a file, a folder (`DIR/`), a URL or a function; by default, where INSERT INTO says."""
        overrides = launch.OVERRIDES.get()
        if self.beside and target is not None:
            raise self._several()
        if overrides.output:
            sink = sink_for(overrides.output, overrides.format)
        elif target is None and self.sink:
            sink = self.sink
        else:
            sink = sink_for(target, overrides.format or format, **options)
        return Output((nodes.Output((self.plan,), sink), *self.beside), self.settings, self._runs)

    def write(self, target: Target = None, format: str | None = None, **options: Unpack[SinkOptions]) -> Summary:
        """Run, and write the results. It is short for `run(stream.to(target))`."""
        return run(self.to(target, format, **options))

    def _several(self) -> UsageError:
        return UsageError(
            f"The script has {len(self.beside) + 1} INSERTs, each with a table of its own. Run them all with write(), "
            "or give the one whose results you want a sql() of its own."
        )

    def _to_caller(self) -> list[nodes.Output]:
        if self.beside:
            raise self._several()
        return [nodes.Output((self.plan,))]

    def _execution(self) -> Execution | None:
        """A run whose results the caller takes; or None if jobs are only being collected."""
        if divert := launch.OVERRIDES.get().divert:
            divert(self._to_caller())
            return None
        self._runs[:] = [launch.execution(self._to_caller(), self.settings)]
        return self._runs[-1]

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Run, and yield the results as Arrow batches, as they are computed."""
        if execution := self._execution():
            yield from execution.results()

    def __iter__(self) -> Iterator[Row]:
        for rows in self.batches():
            yield from rows_from(rows)

    async def __aiter__(self) -> AsyncIterator[Row]:
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        if (execution := self._execution()) is None:
            return
        for scan in scans(self.plan):
            if isinstance(scan.source, IterableSource):
                scan.source.note_loop()
        batches, loop = execution.results(), asyncio.get_running_loop()
        thread = ThreadPoolExecutor(1, initializer=use_loop, initargs=(loop,))
        try:
            while (rows := await loop.run_in_executor(thread, next, batches, None)) is not None:
                for row in rows_from(rows):
                    yield row
        finally:
            execution.control.stop.set()
            closed = thread.submit(batches.close)
            thread.shutdown(wait=False)
            await asyncio.wrap_future(closed)

    def to_arrow(self) -> pa.Table:
        """Run to the end of the input, and return all results as an Arrow table."""
        batches = list(self.batches())
        schema = batches[-1].schema if batches else pa.schema([])
        return pa.Table.from_batches([conform(rows, schema) for rows in batches if len(rows)], schema)

    def to_pandas(self) -> "pandas.DataFrame":
        """Run to the end of the input, and return all results as a pandas DataFrame."""
        import_extra("pandas", "pandas")
        frames = [scan.source for scan in scans(self.plan) if isinstance(scan.source, FrameSource)]
        return to_pandas(self.to_arrow(), {name: kind for frame in frames for name, kind in frame.categories().items()})

    def to_polars(self) -> "polars.DataFrame":
        """Run to the end of the input, and return all results as a Polars DataFrame."""
        frame: polars.DataFrame = import_extra("polars", "polars").from_arrow(self.to_arrow())
        return frame

    def to_spark(self, schema: Any = None) -> Any:
        """The results as a streaming DataFrame, for a stream that reads one. `schema` overrides the columns' types."""
        from panewise.engines.spark.frames import to_spark

        return to_spark(logical_plan(self._to_caller()), launch.in_force(self.settings), schema)

    def explain(self, at: Any = None) -> str:
        """The plan in plain words, what it costs, and advice. `at` asks which windows hold that instant."""
        from panewise.planner.explain import explain

        return explain([nodes.Output((self.plan,), self.sink), *self.beside], at)

    def start(
        self, clock: ManualClock | None = None, *, restore: SavedJob | None = None, **options: Unpack[JobOptions]
    ) -> Job:
        """Return a job to push rows into. `restore` takes what an earlier job's `snapshot()` gave.

        The options are those of `configure`. With `checkpoint`, the job saves its state there and goes on from it.
        """
        if divert := launch.OVERRIDES.get().divert:
            divert(self._to_caller())
            raise SystemExit  # what follows would push rows, and may serve for ever
        logical, settings = logical_plan(self._to_caller()), launch.in_force(configured(self.settings, options))
        if restore is None:
            launch.announce_state(logical, settings)
        return Job(PhysicalPlan(logical), settings, clock, restore)
