"""Seeded random edits, with kills in mid-job, in a migration, and in a function that is a target."""

import json
import os
import random
import signal
import sqlite3
import subprocess
import sys
from collections import Counter, defaultdict
from contextlib import closing

import pytest
from support.inputs import T0

SEEDS = int(os.environ.get("PANEWISE_KILLS", "1"))
FILES, FILE_ROWS = 60, 20
MEASURES = {"n": len, "total": sum, "most": max, "least": min}
# Each line of standard input starts a job in a new process, which kills itself at the `count`th time that it is `at`.
JOB = """
import json, os, signal, sys, time
from panewise import Tumbling, agg, read, run
from panewise.engines.local import backfill

def reach(place):
    if place == now["at"]:
        now["count"] -= 1
        if not now["count"]:
            os.kill(os.getpid(), signal.SIGKILL)

def dawdle(row):
    if row["first"]:
        reach("a file")
        time.sleep(0.01)
    return True

def note(result):
    with open("calls", "a") as calls:
        print(json.dumps(result, default=str), file=calls)
    reach("a call")

def job():
    backfill.MOST_ROWS = now["fillable"]
    sys.addaudithook(lambda event, paths: event == "os.rename" and "manifest" in str(paths[1]) and reach("a manifest"))
    known = {"n": agg.count(), "total": agg.sum("v"), "most": agg.max("v"), "least": agg.min("v")}
    rows = read("in/*.jsonl", time="ts", watermark="0s").filter(dawdle).key_by("k")
    results = rows.window(Tumbling(f"{now['size']}s")).aggregate(**{name: known[name] for name in now["measures"]})
    start = lambda row: 1000 * int(row["window_start"].timestamp())
    results = results.select("k", *now["measures"], start=start, size=str(now["size"]))
    outputs = results.to("sqlite:///out.db"), results.to("parts/"), results.to(note)
    run(*outputs, checkpoint="saved", checkpoint_every="10ms", accept_changes=True, threads=1)

for line in sys.stdin:
    now = json.loads(line)
    if not (child := os.fork()):
        job()
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


def written(folder, rng):
    rows = [
        {"ts": T0 + 250 * n, "k": rng.choice("ab"), "v": rng.randrange(100), "first": n % FILE_ROWS == 0}
        for n in range(FILES * FILE_ROWS)
    ]
    folder.mkdir()
    for number in range(FILES):
        lines = map(json.dumps, rows[number * FILE_ROWS : (number + 1) * FILE_ROWS])
        (folder / f"{number:02}.jsonl").write_text("\n".join(lines) + "\n")
    return rows


def runs(rng):
    """An edit reads the earlier files again, so a kill at its first file or its first manifest is in the migration."""
    kills = [("a file", 1), ("a manifest", 1), ("a call", 2), ("a manifest", 3)]
    rng.shuffle(kills)
    for at, count in [("a manifest", 6), *kills, (None, 0)]:
        edit = {"size": rng.choice([4, 7]), "measures": rng.sample(sorted(MEASURES), rng.randint(1, 3))}
        yield edit | {"at": at, "count": count, "fillable": 10**6 if at == "a file" else rng.choice([0, 10**6])}


def without_nulls(result):
    return tuple(sorted((name, value) for name, value in result.items() if value is not None))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_every_output_has_whole_values_once(tmp_path, seed):
    rng = random.Random(seed)
    rows, planned = written(tmp_path / "in", rng), list(runs(rng))
    given = "".join(f"{json.dumps(each)}\n" for each in planned)
    ran = subprocess.run(
        [sys.executable, "-c", JOB], input=given, capture_output=True, text=True, cwd=tmp_path, timeout=300, check=True
    )
    assert list(map(int, ran.stdout.split())) == [-signal.SIGKILL] * (len(planned) - 1) + [0], ran.stderr
    with closing(sqlite3.connect(tmp_path / "out.db")) as database:
        database.row_factory = sqlite3.Row
        table = [dict(row) for row in database.execute("SELECT * FROM results")]
    parts = [json.loads(line) for part in (tmp_path / "parts").glob("[!.]*") for line in part.read_text().splitlines()]
    calls = Counter(without_nulls(json.loads(line)) for line in (tmp_path / "calls").read_text().splitlines())
    assert sorted(map(without_nulls, table)) == sorted(map(without_nulls, parts)) == sorted(calls)
    assert calls.total() - len(calls) in range(1, len(planned))  # at most the call that each kill interrupted

    windows = defaultdict(list)
    for row in rows:
        for size in (4, 7):
            windows[size, row["ts"] - row["ts"] % (1000 * size), row["k"]].append(row["v"])
    for result in table:
        values = windows.pop((result["size"], result["start"], result["k"]))
        assert all(result.get(name) in (None, measure(values)) for name, measure in MEASURES.items())
    ends = [result["start"] + 1000 * result["size"] for result in table]
    assert max(ends) > rows[-1]["ts"] and len(table) > 60
