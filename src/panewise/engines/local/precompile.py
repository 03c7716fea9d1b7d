"""On the first run ever, a second process compiles a window's kernel while this one compiles the parsers."""

import importlib
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

_SMALLEST_JOB = """
import gc; gc.disable()
from panewise import Session, Tumbling, agg, read, triggers
read(time="t", time_unit="s").window({window}).aggregate(
    n=agg.count(), total=agg.sum("v"), most=agg.max("v")
).start().push(t=0, v=0.5)
"""
_WINDOWS = {  # by the module of the kernel that each runs
    "panes.rows": "Tumbling('1s')",
    "sessions": "Session('1s')",
    "triggers.aligned": "Tumbling('1s'), trigger=triggers.Count(1)",
    "triggers.sessions": "Session('1s'), trigger=triggers.Count(1)",
}


@cache
def precompile(kernel: str) -> None:
    from panewise.kernels.jit.cache import is_yet_to_be_kept

    # A program that embeds Python must not be started again.
    is_python = Path(sys.executable or "").name.startswith("python") and not hasattr(sys, "frozen")
    if is_python and is_yet_to_be_kept(importlib.import_module(f"panewise.kernels.{kernel}").run):
        command, quiet = [sys.executable, "-P", "-c", _SMALLEST_JOB.format(window=_WINDOWS[kernel])], subprocess.DEVNULL
        with suppress(OSError):  # this process then compiles it
            helper = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet)
            threading.Thread(target=helper.wait, daemon=True).start()
