"""Running a plan, from opening its checkpoint to closing its output."""

import os
import signal
import threading
import traceback
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from types import FrameType
from typing import Any

import pyarrow as pa

from panewise.engines.local.committer import DirectCommitter, SinkCommitter
from panewise.engines.local.driver import Driver, wall_clock_ms
from panewise.engines.local.precompile import precompile
from panewise.errors import FunctionError, RowFailure, UsageError
from panewise.plan.endpoints import Control
from panewise.plan.node import Node
from panewise.plan.window import Window, choose
from panewise.planner.physical import PhysicalPlan
from panewise.runtime.dataflow import Dataflow
from panewise.runtime.endpoints import Result
from panewise.runtime.resources import keep_freed_memory
from panewise.runtime.settings import Settings
from panewise.runtime.status import Summary, Watcher
from panewise.windows.aggregates import Row
from panewise.windows.kinds import Session

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Execution(ABC):
    """One run of a plan, on either engine."""

    def __init__(self, settings: Settings, watchers: Sequence[Watcher], control: Control) -> None:
        self._settings, self._watchers, self.control = settings, watchers, control
        for watcher in watchers:
            watcher.attach(self.ask)
        self._stopped_by: signal.Signals | None = None
        self.started = threading.Event()  # set once the checkpoint and the outputs are open

    @property
    def summary(self) -> Summary:
        """The row counts so far. Any thread may ask."""
        return replace(self._summary(), stopped_by=self._stopped_by)

    def ask(self, name: str | None, keys: Mapping[str, Any]) -> list[Row]:
        """A key's open windows. Any thread may ask."""
        raise UsageError("A job on Spark cannot be asked what it holds, as its state is on the executors.")

    def results(self) -> Generator[pa.RecordBatch, None, None]:
        """Give the results to the caller. A checkpoint covers those that the caller has come back from."""
        with self._showing_the_way_out(), closing(self._run()) as results:
            for result in results:
                yield result.rows

    def write(self) -> Summary:
        with self._showing_the_way_out(), self._stopping_on_signals():
            for _ in self._run():
                pass
        return self.summary

    @abstractmethod
    def _run(self) -> Generator[Result, None, None]:
        """Yield the results, having sent them to their sinks."""

    @abstractmethod
    def _summary(self) -> Summary: ...

    @contextmanager
    def _showing_the_way_out(self) -> Iterator[None]:
        """The command line shows no traceback, so the message says where a user's function raised."""
        try:
            yield
        except FunctionError as error:
            cause = error.__cause__ if self._settings.engine == "local" else None  # Spark's is not the function's
            frames = traceback.extract_tb(cause.__traceback__) if cause else []
            own = [frame for frame in frames if not frame.filename.startswith(_PACKAGE)]
            lines = [str(error), *(f"It was raised in {frame.filename}, line {frame.lineno}." for frame in own[:1])]
            if isinstance(error, RowFailure):
                lines.append("To send such rows to the rejects and go on, use --on-error reject, or on_error='reject'.")
            if self._settings.checkpoint:
                lines.append(
                    f"The checkpoint in {self._settings.checkpoint} is from before this, and the job resumes from it. "
                    "If you mend the function, run with --accept-changes."
                )
            error.args = ("\n".join(lines),)
            raise

    @contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        """Turn the first SIGINT or SIGTERM into an orderly stop. A second one has its usual effect."""
        on_main = threading.current_thread() is threading.main_thread()
        usual = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if on_main}

        def put_back() -> None:
            for number, handler in usual.items():
                signal.signal(number, handler)

        def stop(number: int, frame: FrameType | None) -> None:
            self._stopped_by = signal.Signals(number)
            self.control.stop.set()
            put_back()

        for number in usual:
            signal.signal(number, stop)
        try:
            yield
        finally:
            put_back()


class Embedded(Execution):
    def __init__(self, plan: PhysicalPlan, settings: Settings, watchers: Sequence[Watcher]) -> None:
        self._flow = Dataflow(plan, settings, metered=settings.ui is not None)
        super().__init__(settings, watchers, self._flow.control)
        keep_freed_memory(settings.memory)
        self._driver = Driver(self._flow, settings.threads, watchers)
        self._final: Summary | None = None

    def _run(self) -> Generator[Result, None, None]:
        flow, driver, folder = self._flow, self._driver, self._settings.checkpoint
        with ExitStack() as cleanup:
            for watcher in self._watchers:
                cleanup.callback(watcher.close)
            cleanup.callback(flow.close)
            if self._settings.threads > 1:
                for kernel in filter(None, map(_kernel_of, flow.plan.steps)):
                    precompile(kernel)
            flow.check_tables()
            committer = self._committer()
            cleanup.callback(committer.close)
            cleanup.callback(self.control.stop.set)  # after a failure, do not wait for a server that is down
            cleanup.callback(self._sum_up)
            committer.open()
            self.started.set()
            writes = flow.plan.outputs[0].sink is not None
            schemas: dict[int, pa.Schema] = {}
            for result in cleanup.enter_context(closing(driver.results(committer.at_rest))):
                if len(result.rows) or result.rows.schema != schemas.get(result.output):
                    schemas[result.output] = result.rows.schema
                    if writes:
                        committer.send(result)
                    yield result
                if writes and self.control.stop.is_set() and not (folder or driver.live):
                    return  # closing every window of a large input takes long, and nothing will be kept of it
            # What a live job wrote before it was stopped is all there will be, unless it can go on from a checkpoint.
            committer.end(complete=all(source.ended for source in flow.sources) or (driver.live and not folder))
            if self._watchers:
                driver.show(driver.status(), finished=True)

    def _committer(self) -> SinkCommitter:
        if self._settings.checkpoint is None:
            return DirectCommitter(self._flow)
        from panewise.engines.local.checkpoints import CheckpointCommitter

        return CheckpointCommitter(self._settings.checkpoint, self._settings, self._driver)

    def ask(self, name: str | None, keys: Mapping[str, Any]) -> list[Row]:
        with self._driver.lock:
            return self._flow.ask(name, keys, wall_clock_ms())

    def _sum_up(self) -> None:
        with self._driver.lock:
            self._final = self._flow.summary()

    def _summary(self) -> Summary:
        with self._driver.lock:
            return self._final or self._flow.summary()


def _kernel_of(node: Node) -> str | None:
    """The module of a step's kernel, if that is one of those that take seconds to compile."""
    if not isinstance(node, Window):
        return None
    operator = choose(node.windowing).operator
    if operator == "triggered":
        return "triggers.sessions" if isinstance(node.windowing.kind, Session) else "triggers.aligned"
    if operator == "panes" and not node.windowing.lateness_ms:  # with lateness it is compiled differently
        return "panes.rows"
    return "sessions" if operator == "sessions" else None
