"""The installed command, run as a user would."""

import json
import os
import subprocess
import sys
from pathlib import Path

BIN = Path(sys.executable).parent
ENVIRONMENT = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
QUERY = """
    SELECT window_end, k, COUNT(*) n FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND)
    GROUP BY window_start, window_end, k
"""


def launch(*arguments, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([BIN / "panewise", *map(str, arguments)], text=True, **pipes | options)


def panewise(*arguments, given="", **options):
    command = [BIN / "panewise", *map(str, arguments)]
    return subprocess.run(command, input=given, capture_output=True, text=True, timeout=300, check=False, **options)


def said(errors):
    """The lines of standard error, apart from the notice of a first run."""
    return [line for line in errors.splitlines() if "compiling" not in line]


def rows_in(text):
    return [json.loads(line) for line in text.splitlines()]
