"""Keeping a finished job's dashboard up until the user has seen enough."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def lingering(notice: Callable[[str], None]) -> Iterator[None]:
    """After the block, wait if a finished job has a dashboard. Ctrl-C goes on; SIGTERM exits with status 0.

    The signals are taken from the start, because whoever sees the summary may send one at once.
    """
    server = sys.modules.get("panewise.dashboard.server")  # a job without a dashboard does not load it
    if not (server and server.Dashboard.finished and threading.current_thread() is threading.main_thread()):
        yield
        return
    dashboard, received = server.Dashboard.finished[-1], []

    def receive(number: int, frame: FrameType | None) -> None:
        received.append(number)

    usual = {number: signal.signal(number, receive) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
        sys.stdout.flush()
        notice(f"the job has finished. Its dashboard stays at {dashboard.url} until you press Ctrl-C")
        while not received:
            time.sleep(0.05)
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
        dashboard.stop()
    if signal.SIGTERM in received:
        raise SystemExit(0)
