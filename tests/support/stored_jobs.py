"""Jobs whose checkpoints are stored, and the means to stop one in the middle of its input.

They must stay as a user of the release that recorded them wrote them, and so must their input. `record_checkpoints`
records them.
"""

import contextlib
import json
import signal
import sqlite3
from datetime import UTC, datetime
from pathlib import Path

from support import stored_queries

from panewise import Aggregate, Count, Global, Session, Sliding, Trailing, Tumbling, agg, evictors, read, sql, triggers

FIXTURES = Path(__file__).parent.parent / "runtime" / "checkpoints"
ROWS, CUT, PAUSE = 240, 140, 136
INPUTS = ("in.csv", "sales.csv", "sales.jsonl")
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


def late(kind):
    return keyed().window(kind, allowed_lateness="40s")


def fired(kind, trigger, evictor=None, **options):
    return keyed().window(kind, trigger=trigger, evictor=evictor, **options).aggregate(**MEASURES)


def query(text):
    return sql(text, t=read("in.csv", follow=True), watermark="3s")


JOBS = {
    "panes": lambda: (
        keyed().window(Sliding("50s", every="20s"), empty=True).aggregate(**MEASURES, all=agg.collect("v"))
    ),
    "late-panes": lambda: keyed().window(Tumbling("30s"), allowed_lateness="40s").aggregate(text=Joined().of("s")),
    "late-bags": lambda: late(Sliding("30s", every="10s")).aggregate(**MEASURES, all=agg.collect("v")),
    "late-filter": lambda: late(Tumbling("30s")).aggregate(total=agg.sum("v")).filter("total > 12"),
    "late-top": lambda: late(Tumbling("30s")).aggregate(total=agg.sum("x")).top(2, by="total"),
    "early-upserts": lambda: query(
        f"""SET 'output-mode' = 'update';
        CREATE TABLE results (k STRING, until TIMESTAMP(3), middle DOUBLE, PRIMARY KEY (k, until) NOT ENFORCED)
        WITH ('connector' = 'jdbc', 'url' = 'jdbc:sqlite:out.db', 'table-name' = 'results');
        INSERT INTO results SELECT k, window_end, MEDIAN(x) FROM {TUMBLE} GROUP BY window_start, window_end, k"""
    ),
    "sessions": lambda: keyed().window(Session("4s"), allowed_lateness="40s").aggregate(**MEASURES),
    "trailing": lambda: keyed().window(Trailing("30s")).aggregate(**MEASURES),
    "count": lambda: keyed().window(Count(7, every=3)).aggregate(**MEASURES),
    "triggers": lambda: keyed().window(Tumbling("50s"), trigger=triggers.Continuous("15s")).aggregate(**MEASURES),
    "early-sessions": lambda: fired(Session("4s"), triggers.Continuous("3s"), allowed_lateness="40s"),
    "early-sessions-sqlite": lambda: fired(Session("4s"), triggers.Continuous("3s"), allowed_lateness="40s"),
    "evicting-sessions": lambda: fired(Session("4s"), triggers.Count(2), evictors.Count(3), allowed_lateness="40s"),
    "time-evictor": lambda: fired(Sliding("50s", every="20s"), triggers.Continuous("15s"), evictors.Time("12s")),
    "count-evicting-after": lambda: fired(Count(7, every=3), None, evictors.Time("9s", after=True)),
    "count-trigger-ttl": lambda: fired(Global(), triggers.Count(2), ttl="4s"),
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
    **stored_queries.PYTHON,
    **stored_queries.SQL,
}
SETTINGS = {"threads": {"threads": 8}, "spilled": {"memory": "1kB"}}
TARGETS = {
    **{name: ["sqlite:///out.db"] for name in ("sqlite", "sqlite-unpublished", "late-filter", "late-top")},
    "early-sessions-sqlite": ["sqlite:///out.db"],
    **{name: [] for name in ("sql-sqlite", "early-upserts")},
}


def second_of(row):
    """Rows are a second apart, some of them late; the last one closes every window."""
    return row + 1000 * (row == ROWS - 1) - 25 * (row % 23 == 22)


def lines(start, stop):
    for row in range(start, stop):
        second = 1_700_000_000 + second_of(row)
        yield f"{second},{'abc'[row * row % 7 % 3]},{row % 5},{row * 37 % 241 + 0.5},{'wxyz'[row % 4]}\n"


def sale(row):
    return {
        "ts": f"{datetime.fromtimestamp(1_700_000_000 + second_of(row), UTC):%Y-%m-%d %H:%M:%S}",
        "day": 1_698_800_000 + 3600 * second_of(row),  # an hour apart, across the end of New York's summer time
        "shop": ("north", "south", "west")[row * row % 7 % 3],
        "qty": row % 5,
        "price": row * 37 % 241 + 0.25,
        "word": "wxyz"[row % 4],
        "rate": (0.1, 1.25, 20.5)[row % 3],
        "code": ("007", "7", "1.10", "1.1", "12")[row // 3 % 5],
    }


def in_full(row):
    buyer = {"id": 2**60 + row % 11, "town": ("Ayr", "Ely")[row % 3 % 2]}
    more = {"weight": row / 4, "paid": row % 7 > 2, "due": f"2024-02-{row % 28 + 1:02}", "tags": ["a", "b"][: row % 3]}
    return sale(row) | more | {"buyer": buyer}


def append(start, stop):
    """Add rows to each input in the current folder, and then a line that makes `run` stop."""
    rows, last = range(start, stop), {"ts": f"stop {stop}", "day": f"stop {stop}"}
    sales = [*map(sale, rows), dict.fromkeys(sale(0), "") | last]
    added = {
        "in.csv": [*lines(start, stop), f"stop {stop},,,,\n"],
        "sales.csv": [",".join(map(str, row.values())) + "\n" for row in sales],
        "sales.jsonl": [json.dumps(row) + "\n" for row in [*map(in_full, rows), last]],
    }
    headers = {"in.csv": "ts,k,v,x,s\n", "sales.csv": ",".join(sale(0)) + "\n", "sales.jsonl": ""}
    for name in INPUTS:
        with Path(name).open("a") as file:
            file.write((headers[name] if start == 0 else "") + "".join(added[name]))


def write_finite_tables():
    for name, rows in {"t.jsonl": range(ROWS), "u.jsonl": range(ROWS - 2, 0, -7)}.items():
        Path(name).write_text("".join(json.dumps(sale(row)) + "\n" for row in rows))


def append_as_recorded(name):
    """Write the input that a job had read when its checkpoint was recorded."""
    if name in ("journal", "threads"):
        append(0, PAUSE)
        append(PAUSE, CUT)
    else:
        append(0, CUT)
    if name == "sql-lookup":
        append(CUT, CUT)


def run(name, stop, edited=None, **options):
    """Run a job until it has read the line after row `stop` of each input, and stop it as a service manager would."""
    unfinished = 2 if name in ("sql-two-inputs", "sql-lookup") else 1

    def on_reject(reject):
        nonlocal unfinished
        if f"stop {stop}" in str(reject.row):
            unfinished -= 1
            if not unfinished:
                signal.raise_signal(signal.SIGTERM)
            elif name == "sql-lookup":  # its table is read after the first batch, and before a second
                append(stop, stop)

    job = (edited or JOBS[name])().configure(checkpoint="checkpoint", rejects=on_reject, notice=print, **options)
    with contextlib.suppress(SystemExit):
        job.configure(**SETTINGS.get(name, {})).write(*TARGETS.get(name, ["out/", "jsonl"]))


def output():
    rows = [json.loads(line) for part in Path("out").glob("*.jsonl") for line in part.read_text().splitlines()]
    if Path("out.db").exists():
        with contextlib.closing(sqlite3.connect("out.db")) as database:
            database.row_factory = sqlite3.Row
            rows += map(dict, database.execute("SELECT * FROM results"))
    return sorted(
        json.dumps({name: round(v, 8) if isinstance(v, float) else v for name, v in row.items()}) for row in rows
    )
