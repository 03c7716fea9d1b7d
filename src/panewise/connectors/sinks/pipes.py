"""Writing to a pipe, a socket or a terminal, whose reader may stop taking bytes without going away."""

import errno
import os
import select
import threading
import time
from concurrent.futures import Future, wait
from pathlib import Path

_POLL_S = 0.1
_GRACE_S = 2.0  # how long the reader may take nothing once the job has been told to stop
_CHUNK_BYTES = 1 << 16


class Pipe:
    """Bypasses Python's buffer, whose lock a blocked write would hold when the interpreter wants it to exit."""

    def __init__(self, descriptor: int, stop: threading.Event) -> None:
        self._descriptor, self._stop = descriptor, stop
        self._moved_at = 0.0

    def write(self, data: bytes) -> None:
        """Wait for the reader as long as the job runs. After a stop, raise `OSError` if it takes nothing."""
        self._moved_at = time.monotonic()
        if len(data) <= select.PIPE_BUF and self._has_room():  # cannot block, so it needs no thread
            self._write_all(data)
            return
        # Nothing interrupts a blocked write, so it is made on a thread that can be left behind.
        written: Future[None] = Future()
        threading.Thread(target=self._report, args=(data, written), name="panewise-pipe", daemon=True).start()
        while not wait([written], _POLL_S).done:
            if not self._stop.is_set():
                self._moved_at = time.monotonic()
            elif time.monotonic() - self._moved_at > _GRACE_S:
                raise OSError(errno.ETIMEDOUT, "the job stopped before the reader had taken all results")
        written.result()

    def _has_room(self) -> bool:
        poll = select.poll()
        poll.register(self._descriptor, select.POLLOUT)
        return poll.poll(0) == [(self._descriptor, select.POLLOUT)]

    def _report(self, data: bytes, written: Future[None]) -> None:
        try:
            self._write_all(data)
        except OSError as error:
            written.set_exception(error)
        else:
            written.set_result(None)

    def _write_all(self, data: bytes) -> None:
        left = memoryview(data)
        while left:
            left = left[os.write(self._descriptor, left[:_CHUNK_BYTES]) :]
            self._moved_at = time.monotonic()


def open_for_reader(stop: threading.Event, path: str, flags: int) -> int:
    """An opener for `open`. A named pipe opens only once it has a reader, and a stop must end that wait."""
    while True:
        try:
            descriptor = os.open(path, flags | os.O_NONBLOCK)
        except OSError as error:
            if error.errno != errno.ENXIO or not Path(path).is_fifo():
                raise
            if stop.wait(_POLL_S):
                raise OSError(errno.ENXIO, "the job stopped before the pipe had a reader") from None
        else:
            os.set_blocking(descriptor, True)
            return descriptor
