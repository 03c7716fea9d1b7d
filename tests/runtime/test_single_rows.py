"""A row pushed by itself takes a short cut. In a list of one it does not, and nothing may tell the two apart."""

import math
import random
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from panewise import PROCESSING_TIME, Count, ManualClock, Session, Sliding, Trailing, Tumbling, agg, read
from panewise.runtime.dataflow import Dataflow

START_MS = 1_700_000_000_000
MEASURES = {
    "n": agg.count(),
    "some": agg.count("x"),
    "total": agg.sum("x"),
    "mean": agg.avg("y"),
    "least": agg.min("y"),
    "most": agg.max("x"),
    "low": agg.min("x"),
    "high": agg.max("y"),
}
SPELLINGS = {
    "ms": lambda ms: ms,
    "seconds": lambda ms: ms / 1000,
    "datetime": lambda ms: datetime.fromtimestamp(ms / 1000, UTC),
    "text": lambda ms: datetime.fromtimestamp(ms / 1000, UTC).replace(tzinfo=None).isoformat(),
}
STREAMS = {
    "sliding": lambda rows: rows.key_by("k").window(Sliding("1s", every="250ms")).aggregate(**MEASURES),
    "filtered": lambda rows: (
        rows.filter("x * 2 > 1 AND k <> 'b'").key_by("k").window(Tumbling("1s")).aggregate(**MEASURES)
    ),
    "like": lambda rows: rows.filter("k LIKE 'a%'").window(Tumbling("1s")).aggregate(**MEASURES),
    "top": lambda rows: rows.key_by("k").window(Tumbling("1s")).aggregate(n=agg.count()).top(2, by="n"),
    "sessions": lambda rows: rows.key_by("k").window(Session("90ms")).aggregate(**MEASURES),
    "count": lambda rows: rows.key_by("k").window(Count(2, every=3)).aggregate(**MEASURES),
    "trailing": lambda rows: rows.key_by("k").window(Trailing("300ms")).aggregate(**MEASURES).filter("n > 1"),
    "at once": lambda rows: rows.key_by("k").window(Trailing("300ms", at_once=True)).aggregate(**MEASURES),
    "twice": lambda rows: (
        rows.window(Trailing("100ms")).aggregate(n=agg.count()).window(Tumbling("1s")).aggregate(most=agg.max("n"))
    ),
    "lambda filter": lambda rows: (
        rows.filter(lambda row: row["y"] and 6 / (row["y"] - 3) < 0).window(Tumbling("1s")).aggregate(n=agg.count())
    ),
    "lambda map": lambda rows: (
        rows.map(lambda row: {**row, "z": len(str(row["x"])) if row["y"] != 3 else row["y"] / 2})
        .key_by("k")
        .window(Trailing("300ms", at_once=True))
        .aggregate(total=agg.sum("z"))
    ),
    "lambda key": lambda rows: (
        rows.key_by(own=lambda row: row["k"] and row["k"].upper())
        .window(Tumbling("1s"))
        .aggregate(most=agg.max(lambda row: row["ts"].microsecond))
    ),
    "lambda last": lambda rows: rows.map(lambda row: {"ts": row["ts"], "k": row["k"]} if row["k"] else {"y": row["y"]}),
    "plain": lambda rows: rows.select("ts", "k", double="x * 2"),
}


def events(seed, spell, count=200):
    rng = random.Random(seed)
    for index in range(count):
        row = {
            "ts": spell(START_MS + 20 * index - rng.choice([0, 0, 0, 20, 60, 900])),
            "k": rng.choice(["a", "b", "é", None]),
            "x": rng.choice([1, 2, -3, 2**53, None]),
            "y": rng.choice([0.5, -2.25, 3, None, math.inf]),
        }
        if index and rng.random() < 0.04:
            row |= rng.choice(
                [{"x": "many"}, {"ts": None}, {"ts": "soon"}, {"x": 2**62}, {"y": math.nan}, {"new": 1}, {"k": 7}]
            )
        yield row


def transcript(make, rows, wrap, clock=None):
    rejects = []
    stream = make().configure(rejects=rejects.append, on_error="reject")
    job, said = stream.start(clock), []
    for index, row in enumerate(rows):
        if clock:
            clock.now_ms += 20 * (index % 3)
        said.append((job.push(wrap(dict(row))), len(rejects)))
        if index % 50 == 49:
            said.append(replace(job.summary, seconds=0))
        if index == 160:
            job = stream.start(clock, restore=job.snapshot())
    return [*map(repr, said), repr(job.close()), repr(rejects)]


@pytest.mark.parametrize("name", STREAMS)
def test_a_row_by_itself_is_as_in_a_list(name):
    spellings = list(SPELLINGS.values())
    for seed in range(len(name), len(name) + 2):
        rows = list(events(seed, spellings[seed % 4]))

        def make():
            return STREAMS[name](read(time="ts", watermark="100ms"))

        assert transcript(make, rows, lambda row: row) == transcript(make, rows, lambda row: [row])


@pytest.mark.parametrize("name", ["sliding", "trailing"])
def test_in_processing_time_too(name):
    rows = list(events(9, SPELLINGS["ms"]))
    alone, listed = (
        transcript(lambda: STREAMS[name](read(time=PROCESSING_TIME)), rows, wrap, ManualClock(START_MS))
        for wrap in (lambda row: row, lambda row: [row])
    )
    assert alone == listed


@pytest.mark.parametrize("name", ["sliding", "filtered", "trailing", "lambda filter", "lambda map", "lambda key"])
def test_ordinary_rows_make_no_batches(name, monkeypatch):
    job = STREAMS[name](read(time="ts", watermark="100ms")).start()
    for index in range(20):
        job.push(ts=START_MS + 110 + index, k="a", x=1, y=0.5)
    monkeypatch.setattr(Dataflow, "flow", None)
    for index in range(20, 200):
        job.push(ts=START_MS + 110 + index, k="a", x=index, y=0.5)
    assert job.summary.read == 200


def test_a_function_is_called_once_for_a_row_whatever_it_gives():
    seen = []

    def noted(row):
        seen.append(row["x"])
        return {"z": [1, 2.5, "text", None][row["x"] // 10 % 4], "share": 1 / (row["x"] % 7)}

    job = read(time="ts", watermark="0s").map(noted).configure(on_error="reject", rejects=len).start()
    for index in range(1, 60):
        job.push(ts=START_MS + index, x=index)
    assert seen == list(range(1, 60)) and job.summary.rejected == 8
