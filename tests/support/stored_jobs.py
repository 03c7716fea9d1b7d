"""One job for each operator, and the means to stop it in the middle of its input.

Run this file to record checkpoints of a new format. Those of a released format are never recorded again.
"""

import contextlib
import json
import shutil
import signal
import tempfile
from pathlib import Path

from panewise import Aggregate, Count, Session, Sliding, Trailing, Tumbling, agg, evictors, read, sql, triggers

FIXTURES = Path(__file__).parent.parent / "runtime" / "checkpoints"
ROWS, CUT = 240, 140
MEASURES = {
    "n": agg.count(),
    "total": agg.sum("v"),
    "mean": agg.avg("x"),
    "high": agg.max("x"),
    "sd": agg.stddev("v"),
    "word": agg.last("s"),
    "kinds": agg.count_distinct("s"),
    "middle": agg.median("v"),
    "near": agg.approx_percentile("x", 0.9),
}
TUMBLE = "TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '50' SECOND))"


class Joined(Aggregate):
    def create(self):
        return ""

    def add(self, text, word):
        return text + word


def remember(window, rows):
    window.key_state["seen"] = window.key_state.get("seen", 0) + len(rows)
    return {"seen": window.key_state["seen"]}


def keyed():
    return read("in.csv", time="ts", watermark="3s", follow=True).key_by("k")


def query(text):
    return sql(text, t=read("in.csv", follow=True), watermark="3s")


JOBS = {
    "panes": lambda: (
        keyed().window(Sliding("50s", every="20s"), empty=True).aggregate(**MEASURES, all=agg.collect("v"))
    ),
    "late-panes": lambda: keyed().window(Tumbling("30s"), allowed_lateness="40s").aggregate(text=Joined().of("s")),
    "sessions": lambda: keyed().window(Session("4s"), allowed_lateness="40s").aggregate(**MEASURES),
    "trailing": lambda: keyed().window(Trailing("30s")).aggregate(**MEASURES),
    "count": lambda: keyed().window(Count(7, every=3)).aggregate(**MEASURES),
    "triggers": lambda: keyed().window(Tumbling("50s"), trigger=triggers.Continuous("15s")).aggregate(**MEASURES),
    "process": lambda: keyed().map(dict).window(Tumbling("50s"), evictor=evictors.Count(5)).process(remember),
    "top": lambda: query(
        f"SELECT * FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY x) AS r "
        f"FROM {TUMBLE}) WHERE r <= 2"
    ),
    "bare-sessions": lambda: query(
        "SELECT * FROM TABLE(SESSION(TABLE t PARTITION BY k, DESCRIPTOR(ts), INTERVAL '4' SECOND))"
    ),
    "join": lambda: query(
        f"SELECT a.x, b.x AS other FROM (SELECT * FROM {TUMBLE} WHERE v = 1) a "
        f"JOIN (SELECT * FROM {TUMBLE} WHERE v = 2) b "
        "ON a.window_start = b.window_start AND a.window_end = b.window_end"
    ),
}


def lines(start, stop):
    """Rows a second apart, some of them late; the last one closes every window."""
    for row in range(start, stop):
        second = 1_700_000_000 + (row + 1000 * (row == ROWS - 1) - 25 * (row % 23 == 22))
        yield f"{second},{'abc'[row * row % 7 % 3]},{row % 5},{row * 37 % 241 + 0.5},{'wxyz'[row % 4]}\n"


def append(start, stop):
    """Add rows to the input in the current folder, and then a line that makes `run` stop."""
    with Path("in.csv").open("a") as file:
        file.write("ts,k,v,x,s\n" * (start == 0) + "".join(lines(start, stop)) + f"stop {stop},,,,\n")


def run(name, stop):
    """Run a job until it has read the line after row `stop`, and stop it as a service manager would."""

    def on_reject(reject):
        if f"stop {stop}" in str(reject.row):
            signal.raise_signal(signal.SIGTERM)

    with contextlib.suppress(SystemExit):
        JOBS[name]().configure(checkpoint="checkpoint", rejects=on_reject, notice=lambda text: None).write(
            "out/", "jsonl"
        )


def output():
    rows = [json.loads(line) for part in Path("out").glob("*.jsonl") for line in part.read_text().splitlines()]
    return sorted(
        json.dumps({name: round(v, 8) if isinstance(v, float) else v for name, v in row.items()}) for row in rows
    )


if __name__ == "__main__":
    from panewise.runtime.store import FORMAT

    for job in JOBS:
        if not (FIXTURES / f"format-{FORMAT}" / job).exists():
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                append(0, CUT)
                run(job, CUT)
                Path("in.csv").unlink()
                shutil.copytree(folder, FIXTURES / f"format-{FORMAT}" / job)
