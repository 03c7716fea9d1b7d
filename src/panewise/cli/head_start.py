"""On the first run ever, a second process compiles the largest kernel while this one compiles the parsers."""

import subprocess
import sys
import threading

from panewise.plan.node import Node, walk
from panewise.plan.window import Window, choose

_SMALLEST_JOB = """
from panewise import Tumbling, agg, read
read(time="t", time_unit="s").window(Tumbling("1s")).aggregate(n=agg.count()).start().push(t=0)
"""


def head_start(plan: Node) -> None:
    if any(isinstance(node, Window) and choose(node.windowing).operator == "panes" for node in walk(plan)):
        from panewise.kernels.cache import is_yet_to_be_kept
        from panewise.kernels.panes.rows import run

        if is_yet_to_be_kept(run):
            quiet = subprocess.DEVNULL
            helper = subprocess.Popen(
                [sys.executable, "-P", "-c", _SMALLEST_JOB], stdin=quiet, stdout=quiet, stderr=quiet
            )
            threading.Thread(target=helper.wait, daemon=True).start()
