"""A child process, timed and weighed (Linux)."""

from __future__ import annotations

import contextlib
import math
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from workloads import ROOT

SUMMARY = re.compile(rb"rows? read.* results? in ")


def peak_rss_mb(pid: int) -> float:
    """The high-water marks of a process and its descendants. `wait4` would count the parent's from before `exec`."""
    total = 0.0
    with contextlib.suppress(OSError):
        total += sum(map(int, re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()))) / 1024
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(peak_rss_mb(int(child)) for child in children.read_text().split())
    return total


class Process:
    """Runs in a process group of its own, which is killed at the timeout and on leaving the `with` block.

    With `serves`, the job outlives its work, so it is sent SIGTERM once it has printed panewise's summary line.
    """

    def __init__(
        self,
        command: Iterable[object],
        log: Path,
        timeout: float,
        env: Mapping[str, str] | None = None,
        *,
        serves: bool = False,
        **streams: Any,
    ) -> None:
        self.log, self.failure, self._dismissed = log, "", False
        self.seconds = self.cpu_seconds = self.rss_mb = 0.0
        self.summary_seconds = math.nan
        self.done = threading.Event()
        log.write_bytes(b"")
        with log.open("ab") as out:
            self.began = time.perf_counter()
            self.child = subprocess.Popen(
                [str(word) for word in command],
                cwd=ROOT,
                env={**os.environ, **(env or {})},
                start_new_session=True,
                **{"stdin": subprocess.DEVNULL, "stdout": out, "stderr": subprocess.PIPE, **streams},
            )
        self._threads = [
            threading.Thread(target=self._watch, args=[timeout]),
            threading.Thread(target=self._copy_log, args=[serves]),
            threading.Thread(target=self._reap),
        ]
        for thread in self._threads:
            thread.start()

    def _watch(self, timeout: float) -> None:
        while not self.done.wait(0.05):
            self.rss_mb = max(self.rss_mb, peak_rss_mb(self.child.pid))
            if time.perf_counter() - self.began > timeout:
                self.failure = f"timeout ({timeout:g} s)"
                self._signal(signal.SIGKILL)

    def _copy_log(self, serves: bool) -> None:
        with self.child.stderr as lines, self.log.open("ab", buffering=0) as out:
            for line in lines:
                out.write(line)
                if SUMMARY.search(line):
                    self.summary_seconds = time.perf_counter() - self.began
                    if serves:
                        self._dismissed = True
                        self._signal(signal.SIGTERM)

    def _reap(self) -> None:
        _, status, usage = os.wait4(self.child.pid, 0)
        self.seconds, self.cpu_seconds = time.perf_counter() - self.began, usage.ru_utime + usage.ru_stime
        self.child.returncode = os.waitstatus_to_exitcode(status)
        if self.child.returncode and not self._dismissed:
            self.failure = self.failure or f"failed (see {self.log})"
        self.done.set()

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.child.pid, number)

    def wait(self) -> Self:
        with self:
            self.done.wait()
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._signal(signal.SIGKILL)
        for thread in self._threads:
            thread.join()
