"""Reading and parsing ahead of the driver, on other threads, within bounds."""

import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from panewise.connectors.decoding import Prepared
from panewise.engines.local.first_times import first_time_for
from panewise.plan.endpoints import Control, RawChunk
from panewise.runtime.dataflow import Dataflow
from panewise.runtime.endpoints import SourceState

_MOST_PARSERS = 8
FEW_ROWS = 4096


class Arrival(NamedTuple):
    source: SourceState
    raw_chunk: RawChunk | None  # None at the end of input
    prepared: "Future[list[Prepared]]"  # its result raises whatever reading or parsing raised


class ReadAhead:
    """One thread reads each source; a shared pool parses. Chunks come out in the order they were read.

    The pool leaves a core to the driver, which is the usual limit of a job, and which parses when it has to wait.
    """

    def __init__(self, flow: Dataflow, threads: int, control: Control) -> None:
        self._flow = flow
        self._control = Control(notice=control.notice, scale=control.scale)
        self._ahead = min(threads, _MOST_PARSERS) + 2
        self._pool = ThreadPoolExecutor(min(max(threads - 1, 1), _MOST_PARSERS), "panewise-parse")
        self._unparsed: deque[Arrival] = deque()
        self._changed = threading.Condition()
        self._in_hand: SourceState | None = None  # whose chunk the driver is working on
        self._queues: dict[SourceState, deque[Arrival]] = {source: deque() for source in flow.sources}
        # Daemons, because a read of standard input or of a user's generator cannot be interrupted.
        self._readers = [
            threading.Thread(target=self._read, args=(source,), name="panewise-read", daemon=True)
            for source in flow.sources
        ]
        for reader in self._readers:
            reader.start()

    def _read(self, source: SourceState) -> None:
        last: Future[list[Prepared]] = Future()
        try:
            control = replace(self._control, first_time=first_time_for(self._flow.plan, source.step))
            for raw_chunk in source.source.read(source.step.required, source.position, control):
                arrival = Arrival(source, raw_chunk, Future())
                self._unparsed.append(arrival)
                self._pool.submit(self._parse_next)
                if not self._put(arrival):
                    return
            last.set_result([])
        except BaseException as error:
            last.set_exception(error)
        self._put(Arrival(source, None, last))

    def _parse_next(self) -> bool:
        """Parse the oldest chunk that no thread has begun, if there is one."""
        try:
            source, raw_chunk, prepared = self._unparsed.popleft()
        except IndexError:
            return False
        assert raw_chunk is not None
        try:
            prepared.set_result(source.prepare(raw_chunk))
        except BaseException as error:  # or the driver would wait for this chunk for ever
            prepared.set_exception(error)
        return True

    def _put(self, arrival: Arrival) -> bool:
        queue = self._queues[arrival.source]
        with self._changed:
            queue.append(arrival)
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._has_room(arrival.source) or self._control.stop.is_set())
        return not self._control.stop.is_set()

    def _has_room(self, source: SourceState) -> bool:
        """A live input that is being kept up with is not read ahead: its rows would only wait here, in small chunks."""
        if source.source.live and source.latest_rows < FEW_ROWS:
            return self._in_hand is not source and not self._queues[source]
        if source.source.live and source.source.has_objects:  # they take much memory, and only one thread can read them
            return not self._queues[source]
        return len(self._queues[source]) < self._ahead

    def take(self, sources: Sequence[SourceState], timeout_s: float) -> Arrival | None:
        """The next chunk of the first source that has one. A finite input is waited for rather than passed over."""

        def ready() -> deque[Arrival] | None:
            for source in sources:
                if self._queues[source] or not source.source.live:
                    return self._queues[source]
            return None

        with self._changed:
            self._in_hand = None
            self._changed.notify_all()
            queue = self._changed.wait_for(ready, timeout_s)
            self._in_hand = queue[0].source if queue else None
            self._changed.notify_all()
            arrival = queue.popleft() if queue else None
        while arrival and not arrival.prepared.done() and self._parse_next():
            pass
        return arrival

    def close(self) -> None:
        with self._changed:
            self._control.stop.set()
            self._changed.notify_all()
        self._pool.shutdown(cancel_futures=True)
        for reader in self._readers:
            reader.join(0.3)
