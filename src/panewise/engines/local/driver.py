"""The loop that moves input through a dataflow as it arrives, by the wall clock."""

import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace

from panewise.engines.local.read_ahead import FEW_ROWS, Arrival, ReadAhead
from panewise.errors import CheckpointError
from panewise.plan.node import is_live
from panewise.runtime.dataflow import Dataflow
from panewise.runtime.endpoints import Result, SourceState
from panewise.runtime.meter import CHECKPOINT, IDLE, OTHER
from panewise.runtime.saved_job import SavedJob
from panewise.runtime.status import Status, Watcher
from panewise.windows.grid import FOREVER, NEVER

_POLL_MS = 100  # the longest wait before a stop is noticed
_STATUS_S = 0.25
_PATIENCE_S = 5.0  # how long rows may arrive with nothing firing before the job says why


def wall_clock_ms() -> int:
    return time.time_ns() // 1_000_000


class Driver:
    def __init__(self, flow: Dataflow, threads: int, watchers: Sequence[Watcher]) -> None:
        self.flow, self._threads, self._control, self._watchers = flow, threads, flow.control, watchers
        self.live = is_live(flow.plan.root)
        self.lock = threading.RLock()  # held while the dataflow is at work, but not while its results are being taken
        self.checkpointed_at: int | None = None
        self.steps = 0  # how many times the state may have changed
        self._saving = self._saved = (0, wall_clock_ms())  # `steps` in a checkpoint, and when it was taken
        self._now = 0
        self._fractions: dict[SourceState, float] = {}
        self._lags: dict[SourceState, int] = {}
        self._unanswered_since: float | None = None
        self._patience_s = _PATIENCE_S
        self._next_status = self._next_settling = 0.0

    def results(self, at_rest: Callable[[], None]) -> Generator[Result, None, None]:
        """Run until the input ends or a stop is asked for. `at_rest` is called whenever the state could be saved."""
        if self._watchers:
            with self.lock:
                self.show(self.status())
        read_ahead = ReadAhead(self.flow, self._threads, self._control)
        unfinished, meter = list(self.flow.sources), self.flow.meter
        try:
            while unfinished and not self._control.stop.is_set():
                if len(unfinished) > 1:
                    unfinished.sort(key=self._turn)
                with self.lock:
                    wakeup = self.flow.next_wakeup()
                wait_ms = _POLL_MS if wakeup is None else min(max(wakeup - wall_clock_ms(), 1), _POLL_MS)
                meter.switch(IDLE if unfinished[0].source.live else unfinished[0].step.id)
                arrival = read_ahead.take(unfinished, wait_ms / 1000)
                meter.switch(arrival.source.step.id if arrival else OTHER)
                yield from self._watched(self._step(arrival, unfinished))
                meter.switch(OTHER)
                if (started := time.monotonic()) >= self._next_settling:
                    yield from self._watched(self.flow.settle())
                    # State on disk is gone through in rounds, which get a third of the time at most.
                    self._next_settling = started + 3 * (time.monotonic() - started)
                with self.lock:
                    self.flow.check_usable(wall_clock_ms())
                    self._report()
                meter.switch(CHECKPOINT)
                at_rest()
                meter.switch(OTHER)
            yield from self._watched(self.flow.settle())
        finally:
            read_ahead.close()

    def _turn(self, source: SourceState) -> tuple[bool, int, int]:
        """Rows wait in memory until every input has shown its columns, and then for the one that is furthest behind."""
        return source.read > 0, self.flow.watermark_of(source), self.flow.sources.index(source)

    def _watched(self, results: Iterator[Result]) -> Iterator[Result]:
        plan, meter = self.flow.plan, self.flow.meter
        for result in self._in_turns(results):
            if len(result.rows):
                if self._unanswered_since:  # a wait that has ended in results is this job's normal
                    self._patience_s = max(self._patience_s, 2 * (time.monotonic() - self._unanswered_since))
                self._unanswered_since = None
                self.steps += 1
                for watcher in self._watchers:
                    watcher.results(*result)
            output = plan.ids[plan.outputs[result.output]]
            meter.rows[output] += len(result.rows)
            caller = meter.switch(output)
            yield result
            meter.switch(caller)

    def _in_turns(self, results: Iterator[Result]) -> Iterator[Result]:
        """Work with the lock, and yield without it. Whoever asks sees a step half done only if it has many results."""
        count = FEW_ROWS
        while count >= FEW_ROWS:
            gathered, count = [], 0
            try:
                with self.lock:
                    for result in results:
                        gathered.append(result)
                        if (count := count + len(result.rows)) >= FEW_ROWS:
                            break
            except Exception:
                yield from gathered  # these are right, whatever went wrong after them
                raise
            yield from gathered

    def _step(self, arrival: Arrival | None, unfinished: list[SourceState]) -> Iterator[Result]:
        prepared = arrival and arrival.prepared.result()
        self._now = max(self._now, wall_clock_ms())
        if arrival:
            source, raw_chunk, _ = arrival
            if raw_chunk is None:
                unfinished.remove(source)
            if source.ended:
                if raw_chunk and raw_chunk.parse:
                    raise CheckpointError(
                        f"{source.source} has more rows than when this job finished and closed its windows. "
                        "Use a new checkpoint folder."
                    )
            elif raw_chunk is None or not prepared:
                yield from self.flow.advance(source, self._now, FOREVER)
                self.steps += 1
            else:
                results, read = self.flow.results, source.read
                source.note(prepared[0])
                yield from self.flow.feed(source, prepared, self._now)
                self.flow.meter.rows[source.step.id] += source.read - read
                if raw_chunk.parse and self._unanswered_since is None and self.flow.results == results:
                    self._unanswered_since = time.monotonic()  # only now, as the first rows may wait for compiling
                self.steps += bool(raw_chunk.parse) or raw_chunk.position != source.position
                source.position = raw_chunk.position
                if raw_chunk.fraction is not None:
                    self._fractions[source] = raw_chunk.fraction
                if raw_chunk.lag is not None:
                    self._lags[source] = raw_chunk.lag
        for quiet in unfinished:
            if not quiet.ended and (arrival is None or (quiet is not arrival.source and quiet.source.live)):
                yield from self.flow.advance(quiet, self._now)

    def save(self, *, whole: bool) -> SavedJob:
        with self.lock:
            self._saving = (self.steps, wall_clock_ms())
            return self.flow.save(whole=whole)

    def checkpointed(self, saved: SavedJob, at_ms: int) -> None:
        """A checkpoint of this state has become durable. Called on another thread."""
        self.checkpointed_at, self._saved = at_ms, self._saving

    def _report(self) -> None:
        started = time.monotonic()
        if started < self._next_status:
            return
        if waiting := self._waiting():
            self.flow.notices(f"no result yet: {waiting}", "waiting")
        if self._watchers:
            self.show(self.status())
        # Counting open rows takes longer as state grows; it never gets more than a hundredth of the time.
        self._next_status = started + max(_STATUS_S, 100 * (time.monotonic() - started))

    def _waiting(self) -> str | None:
        since = self._unanswered_since
        return self.flow.waiting_for() if self.live and since and time.monotonic() - since > self._patience_s else None

    def status(self) -> Status:
        watermark = min(map(self.flow.watermark_instant, self.flow.sources))
        if self._saved[0] == self.steps:  # an idle job takes no checkpoint, and needs none
            self._saved = (self.steps, wall_clock_ms())
        return Status(
            self.flow.summary(),
            watermark if NEVER < watermark < FOREVER else None,
            self.flow.state_bytes,
            self._waiting(),
            tuple(self.flow.rejects.samples),
            min(self._fractions.values(), default=None),
            sum(self._lags.values()) if self._lags else None,
            self.checkpointed_at,
            self._saved[1],
            self.flow.steps(),
            self.flow.meter,
        )

    def show(self, status: Status, *, finished: bool = False) -> None:
        for watcher in self._watchers:
            watcher.status(replace(status, finished=finished))
