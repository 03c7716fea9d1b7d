"""Built-in triggers run compiled, and must give what the general operator gives, whose state they can take over."""

import math
import random
import tracemalloc
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

from panewise import (
    PROCESSING_TIME,
    Count,
    Cumulating,
    Global,
    ManualClock,
    Session,
    Sliding,
    Ttl,
    Tumbling,
    agg,
    evictors,
    read,
    sql,
    triggers,
)
from panewise.plan.window import Choice, choose
from panewise.planner.bind import windows as binding
from panewise.runtime.shards import parallel
from panewise.windows.policies import EachRow

MEASURES = {
    "n": agg.count(),
    "total": agg.sum("x"),
    "mean": agg.avg("y"),
    "most": agg.max("y"),
    "least": agg.min("word"),
    "last": agg.last("word"),
    "best": agg.max_by("x", "y"),
    "spread": agg.variance("x"),
}
BAGS = {
    "kinds": agg.count_distinct("word"),
    "middle": agg.median("x"),
    "near": agg.approx_percentile("x", 0.5),
    "all": agg.collect("x"),
}
KINDS = [
    Tumbling("100ms"),
    Sliding("130ms", "30ms"),
    Sliding("40ms", "70ms", allow_gaps=True),
    Cumulating("90ms", "30ms"),
    Global(),
    Global(),
    Count(5),
    Count(5, every=2),
    *[Session("12ms"), Session("40ms"), Session("gap")] * 2,
]
TRIGGERS = [
    triggers.Count(1),
    triggers.Count(4),
    triggers.Continuous("7ms"),
    triggers.Continuous("25ms"),
    triggers.Continuous("40ms", "processing"),
    triggers.EventTime(),
    triggers.ProcessingTime(),
    EachRow(),
    None,
]
EVICTORS = [
    evictors.Count(1),
    evictors.Count(3),
    evictors.Count(0, after=True),
    evictors.Count(2, after=True),
    evictors.Time("10ms"),
    evictors.Time("45ms"),
    evictors.Time("20ms", after=True),
]


def random_stream(seed, *, alone=False):
    """Unless `alone`, the window may have a step after it, which takes its results as a changelog."""
    rng = random.Random(seed)
    kind, trigger = rng.choice(KINDS), rng.choice(TRIGGERS)
    if trigger is None and kind == Global():
        trigger = triggers.Count(3)
    options = {
        "trigger": triggers.Purging(trigger) if trigger and rng.random() < 0.2 else trigger,
        "evictor": rng.choice(EVICTORS) if trigger is None or rng.random() < 0.45 else None,
    }
    by_clock = rng.random() < 0.15
    if kind.needs_time and not by_clock:
        options["allowed_lateness"] = rng.choice(["0s", "60ms", "250ms"])
    if rng.random() < (0.1 if kind.needs_time else 0.5):
        clock = rng.choice(["event", "processing"])
        options["ttl"] = Ttl(rng.choice(["30ms", "90ms"]), time=clock, refresh_on_read=rng.random() < 0.5)
    rows = read(time=PROCESSING_TIME) if by_clock else read(time="ts", time_unit="ms", watermark="20ms")
    measures = MEASURES | (BAGS if seed % 2 else {})
    stream = rows.key_by("k").window(kind, **options, name="first").aggregate(**measures)
    assert "compiled triggers" in stream.explain()
    after = None if alone else rng.choice([None, None, "total", "window" if kind.needs_time else None])
    if after == "total":
        stream = stream.key_by("k").aggregate(firings=agg.count(), rows=agg.sum("n"))
    elif after == "window":
        stream = stream.key_by("k").window(Tumbling("200ms")).aggregate(results=agg.count(), rows=agg.sum("n"))
    return stream.configure(rejects=lambda reject: None)


def random_pushes(seed):
    rng, time = random.Random(seed), -150
    for _ in range(14):
        rows = []
        for _ in range(rng.choice([1, 3, 25])):
            time += rng.choice([0, 1, 2, 5, 5, 300 if rng.random() < 0.1 else 9])
            rows.append(
                {
                    "ts": time - rng.choice([0, 0, 0, 15, 70, 200]),
                    "k": rng.choice("aaabc"),
                    "gap": rng.choice(["3ms", "3ms", "10ms", "90ms"]),
                    "x": rng.choice([1, 2, 40, -3, *([None] if rows else [])]),
                    "y": rng.choice([0.5, -2.25, 3.0]),
                    "word": rng.choice("uvw"),
                }
            )
        yield rng.choice([0, 7, 95]), rows


def rounded(results):
    if results and "results" in results[0]:  # the keys of a window with no trigger come in no order
        return sorted(results, key=lambda row: (row["window_end"], row["k"]))
    return [
        {name: round(v, 6) if isinstance(v, float) and math.isfinite(v) else v for name, v in row.items()}
        for row in results
    ]


def choose_general(windowing):
    return Choice("general", "") if windowing.built_in_policy else choose(windowing)


def transcript(stream, seed, monkeypatch, *, general_until=0, restarts=range(0, 99, 4)):
    """All that a job says. Before the push `general_until`, the general operator runs."""
    clock, said, job = ManualClock(), [], None
    for index, (pause_ms, rows) in enumerate(random_pushes(seed)):
        with monkeypatch.context() as patch:
            if index < general_until:
                patch.setattr(binding, "choose", choose_general)
            if index in restarts:
                job = stream.start(clock, restore=job and job.snapshot())
            clock.now_ms += pause_ms
            said += [rounded(job.push(rows)), replace(job.summary, seconds=0), rounded(job.get("first", k="a"))]
    return [*said, rounded(job.close())]


@pytest.mark.parametrize("seed", range(70))
def test_as_the_general_operator(seed, monkeypatch):
    stream = random_stream(seed)
    expected = transcript(stream, seed, monkeypatch, general_until=99, restarts=[0])
    assert transcript(stream, seed, monkeypatch, restarts=range(0, 99, (1, 4, 99)[seed % 3])) == expected
    if str(stream.plan) == str(random_stream(seed, alone=True).plan):  # no release stored a changelog's state
        assert transcript(stream, seed, monkeypatch, general_until=8) == expected


@pytest.mark.parametrize("seed", range(100, 112))
def test_each_key_has_the_same_results_on_threads(seed, monkeypatch):
    def by_key(threads, **how):
        said = transcript(random_stream(seed, alone=True).configure(threads=threads), seed, monkeypatch, **how)
        return [sorted(each, key=lambda row: row["k"]) if isinstance(each, list) else each for each in said]

    expected = by_key(1, general_until=99)
    monkeypatch.setattr(parallel, "_SPREAD_AFTER_ROWS", 0)
    assert by_key(6) == expected


@pytest.mark.parametrize("seed", range(24))
def test_rows_that_are_pushed_singly_count_as_they_do_in_lists(seed):
    rng = random.Random(seed)
    kind = [Session("12ms"), Global(), Tumbling("100ms"), Sliding("40ms", "70ms", allow_gaps=True)][seed % 4]
    count, ttl = triggers.Count(rng.choice([1, 3, 9])), Ttl("30ms", time=rng.choice(["event", "processing"]))
    options = {"allowed_lateness": rng.choice(["0s", "60ms"])} if kind.needs_time else {"ttl": ttl}
    options |= {"trigger": rng.choice([count, triggers.Purging(count)]), "evictor": rng.choice([None, *EVICTORS[1::4]])}
    windows = read(time="ts", time_unit="ms", watermark="20ms").key_by("k").window(kind, **options)
    stream = windows.aggregate(n=agg.count(), total=agg.sum("x")).configure(rejects=lambda reject: None)

    def said(wrap):
        job, found = stream.start(clock := ManualClock()), []
        for pause_ms, rows in random_pushes(seed):
            clock.now_ms += pause_ms
            for row in rows:
                found += job.push(wrap(row | {"ts": row["ts"] + 1_700_000_000_000})), job.get(k=row["k"])
            found.append(replace(job.summary, seconds=0))
        return [*found, job.close()]

    assert said(dict) == said(lambda row: [row])


@pytest.mark.parametrize("measures", ["", ", SUM(x) AS total"])
@pytest.mark.parametrize("window", ["SESSION(TABLE t PARTITION BY k,", "TUMBLE(TABLE t,"])
def test_update_mode_on_the_wall_clock(window, measures, monkeypatch):
    rows = [row | {"ts": datetime.fromtimestamp(row["ts"], UTC)} for _, own in random_pushes(1) for row in own]
    query = f"""SET 'output-mode' = 'update'; SET 'table.local-time-zone' = 'Asia/Tokyo';
        SELECT k, window_start, window_end, window_time{measures}
        FROM TABLE({window} DESCRIPTOR(ts), INTERVAL '20' SECOND)) GROUP BY k, window_start, window_end, window_time"""
    stream = sql(query, t=rows, watermark="30s").configure(rejects=lambda reject: None)
    assert "compiled triggers" in stream.explain()
    found = list(stream)
    monkeypatch.setattr(binding, "choose", choose_general)
    assert found == list(stream)
    assert {row["firing"] for row in found} == {"early", "on_time"}


def test_later_firings_leave_the_columns_of_earlier_ones_alone():
    pieces = [pa.record_batch({"ts": [time]}) for time in range(0, 50, 10)]
    rows = read(pa.RecordBatchReader.from_batches(pieces[0].schema, pieces), time="ts", time_unit="ms", watermark="0s")
    results = rows.window(Session("1s"), trigger=triggers.Count(1)).aggregate(n=agg.count()).to_arrow().to_pylist()
    bounds = [{name: row[name] for name in ("window_start", "window_end")} for row in results]
    assert [row["replaces"] for row in results] == [[], *([own] for own in bounds[:-1])]


def restarted_before_the_last(rows, stream, monkeypatch, *, general):
    with monkeypatch.context() as patch:
        if general:
            patch.setattr(binding, "choose", choose_general)
        job = stream.start(ManualClock())
        job.push(rows[:-1])
        job = stream.start(ManualClock(), restore=job.snapshot())
        return job.push(rows[-1:]) + job.close()


@pytest.mark.parametrize("evictor", [None, evictors.Count(900), evictors.Time("7s")], ids=str)
def test_one_row_joins_thousands_of_sessions_that_have_fired(evictor, monkeypatch):
    times = random.Random(0).sample(range(0, 15_000, 5), 3000)
    rows = [{"ts": time, "k": "a", "gap": "1ms", "tags": [time]} for time in times]
    rows.append({"ts": 0, "k": "a", "gap": "1m", "tags": [-1]})
    options = {"trigger": triggers.Count(1), "evictor": evictor, "allowed_lateness": "1m"}
    windows = read(time="ts", time_unit="ms", watermark="1s").key_by("k").window(Session("gap"), **options)
    sessions = windows.aggregate(n=agg.count(), kinds=agg.count_distinct("ts"), last=agg.last("tags"))
    [joined] = restarted_before_the_last(rows, sessions, monkeypatch, general=False)
    assert [joined] == restarted_before_the_last(rows, sessions, monkeypatch, general=True)
    assert len(joined["replaces"]) == 3000
    total = sessions.key_by("k").aggregate(sessions=agg.count(), rows=agg.sum("n"))
    before, after = restarted_before_the_last(rows, total, monkeypatch, general=False)
    assert (before["sessions"], after["sessions"], after["rows"]) == (3000, 1, joined["n"])


def test_windows_that_have_closed_leave_no_timers():
    rows = read(time="ts", time_unit="ms", watermark="0s")
    windows = rows.window(Global(), trigger=triggers.Purging(triggers.Count(2)), ttl="30d")
    job = windows.aggregate(n=agg.count()).filter("n > 2").start(ManualClock())
    job.push(ts=0)
    tracemalloc.start()
    try:
        for first in range(0, 2_000_000, 50_000):
            job.push(pa.table({"ts": np.arange(first, first + 50_000)}))
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 120e6  # a timer for each window would take 160 MB, without the room to grow
