"""The entry point. Heavy modules are imported inside the commands, so that `--help` is instant."""

import gc
import os
import re
import select
import signal
import sys
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

from panewise.cli import options as o
from panewise.cli.demo import demo
from panewise.cli.explain import explain
from panewise.cli.parser import parser
from panewise.cli.state import state
from panewise.errors import PanewiseError, UsageError
from panewise.notices import to_standard_error

if TYPE_CHECKING:
    from panewise.api.stream import Stream

_STUCK_S = 2.0
_KERNELS = {r"\b(TUMBLE|HOP|CUMULATE|WINDOW)\s*\(": "panes.rows", r"\bSESSION(_WINDOW)?\s*\(": "sessions"}


def sql(options: dict[str, Any]) -> None:
    from panewise.engines.local.precompile import precompile

    script = o.script_of(options["query"], options["file"])
    for words, kernel in _KERNELS.items():  # by the script's words, which spares waiting for its plan
        if re.search(words, script, re.IGNORECASE):
            precompile(kernel)

    from panewise.api.entry import statements, together
    from panewise.plan.node import is_live

    o.lay_over(options)
    streams = statements(script, {})
    if not streams:
        raise UsageError("The script has no query and no INSERT, so there is nothing to run.")
    live = any(is_live(stream.plan) for stream in streams)
    at_once = options["checkpoint"] or options["ui"] or live
    if at_once and not live and _reads_back(streams):
        raise UsageError(
            "The script reads a table that it has just written, so its statements run one after another and cannot "
            "share --checkpoint or --ui. Leave that out, or run each as its own job."
        )
    if all(stream.sink for stream in streams) and (at_once or not _order_matters(streams)):
        jobs = [together(streams)]
    elif len(streams) > 1 and (at_once or options["output"]):
        raise UsageError(
            f"The script has {len(streams)} queries. They run one after another, so they cannot share a live input, "
            "--output, --checkpoint or --ui. Make each an INSERT, or run each as its own job."
        )
    else:
        jobs = streams
    for job in jobs:
        job.write()


def _order_matters(inserts: list["Stream"]) -> bool:
    """Whether finite INSERTs must run in turn: two of them write to one place, or one reads what another writes."""
    from panewise.plan.node import scans

    sources = [scan.source for stream in inserts for scan in scans(stream.plan)]
    if not all(source.replayable for source in sources):
        return False
    targets = [str(stream.sink) for stream in inserts]
    return len(set(targets)) < len(targets) or _reads_back(inserts) or _reads_back(inserts[::-1])


def _reads_back(streams: list["Stream"]) -> bool:
    """Whether one reads what an earlier one writes. That may not exist yet."""
    from panewise.connectors.sources.files import FileSource
    from panewise.plan.node import scans

    for earlier, later in combinations(streams, 2):
        place = earlier.sink and earlier.sink.place()
        for source in (scan.source for scan in scans(later.plan)):
            paths = [source.pattern, *source.files()] if isinstance(source, FileSource) else source.files()
            written = place and any(Path(path).resolve().is_relative_to(place.resolve()) for path in paths)
            if written or str(source) == str(earlier.sink):
                return True
    return False


def run(options: dict[str, Any]) -> None:
    o.lay_over(options)
    o.run_file(options["job"], options["arguments"])


def _dispatch(words: list[str]) -> None:
    cut = words.index("--") if "--" in words and words[0] != "sql" else len(words)
    top = parser()
    known, others = top.parse_known_args(words[:cut])
    if others and (known.command not in ("run", "explain") or any(word.startswith("-") for word in others)):
        top.error(f"unrecognized arguments: {' '.join(others)}")
    options = vars(known) | {"arguments": others + words[cut + 1 :]}
    if options["version"]:
        from importlib.metadata import version

        print(f"panewise {version('panewise')}")
    elif options["command"]:
        {"sql": sql, "run": run, "explain": explain, "state": state, "demo": demo}[known.command](options)
    else:
        top.print_help()


def _collect_as_usual(phase: str, info: object) -> None:
    gc.callbacks.remove(_collect_as_usual)
    gc.set_threshold(50_000)


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start a busy thread per core, and none is used
    gc.set_threshold(400_000)  # importing makes nearly that many objects, and no garbage
    gc.callbacks.append(_collect_as_usual)
    sys.setswitchinterval(0.001)  # a result passes through four threads on its way out
    try:
        _dispatch(sys.argv[1:])
        sys.stdout.flush()
    except PanewiseError as error:
        if select.select([], [2], [], _STUCK_S)[1]:  # it may share a pipe with an output that has blocked
            to_standard_error(str(error))
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:  # a reader such as `head` has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # so that the flush at exit stays quiet
    finally:
        gc.freeze()  # spares the interpreter a last, useless collection
