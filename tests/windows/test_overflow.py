"""A result that overflows costs a live job that result alone, on every path."""

import json
import math
import random
from decimal import Decimal

import numba
import numpy as np
import pytest
from support.command import QUERY, panewise, rows_in
from support.transcripts import Interpreted, Transcript, events, passing

from panewise import (
    Aggregate,
    Count,
    Cumulating,
    Global,
    Session,
    Sliding,
    Trailing,
    Tumbling,
    agg,
    compiled,
    read,
    sql,
    triggers,
)
from panewise.errors import InputError
from panewise.plan.window import Choice
from panewise.planner.bind import windows as binding


class Total(Aggregate):
    commutative = True

    def create(self):
        return 0

    def add(self, total, v):
        return total + v

    def merge(self, first, second):
        return first + second


@compiled
class CompiledTotal(Total):
    pass


WINDOWS = {
    "tumbling": (Tumbling("10s"), {}),
    "sliding": (Sliding("10s", every="5s"), {}),
    "cumulating": (Cumulating("10s", every="5s"), {}),
    "revisable": (Tumbling("10s"), {"allowed_lateness": "5s"}),
    "empty": (Tumbling("10s"), {"empty": True}),
    "sessions": (Session("5s"), {"allowed_lateness": "1s"}),
    "trailing": (Trailing("5s"), {}),
    "count": (Count(2), {}),
    "triggered": (Tumbling("10s"), {"trigger": triggers.EventTime()}),
    "triggered sessions": (Session("5s"), {"trigger": triggers.EventTime()}),
    "general": (Tumbling("10s"), {"trigger": Interpreted()}),
    "global": (Global(), {"trigger": triggers.Purging(triggers.Count(2))}),
}
SUMS = {
    "integers": (agg.sum("v"), 2**62),
    "38 digits": (agg.sum("v"), Decimal(6 * 10**37)),
    "128 bits": (agg.sum("v"), Decimal(9 * 10**37)),
    "interpreted": (Total().of("v"), 2**62),
    "compiled": (CompiledTotal().of("v"), 2**62),
}


def rows_with(large):
    one = type(large)(1)
    pairs = [(1, "bad", large), (1, "good", one), (30, "bad", one)]
    return [{"ts": ts, "k": key, "v": value} for ts, key, value in pairs for _ in range(2)]


def run(stream, rows, restoring=False):
    job = Transcript(stream, restoring)
    return [result for row in rows for result in job.push(**row)] + job.close(), job


@pytest.mark.parametrize(
    ("window", "total"),
    [
        (window, total)
        for window in WINDOWS
        for total in SUMS
        if total != "compiled" or window in ("sliding", "trailing")
    ],
)
def test_only_the_result_that_overflows_is_lost(window, total):
    (kind, options), (measure, large) = WINDOWS[window], SUMS[total]
    windows = events().key_by("k").window(kind, **options)
    if total == "compiled":  # each restore would compile it again
        results, job = run(windows.aggregate(s=measure), rows_with(large))
    else:
        results, job = run(windows.aggregate(s=measure), rows_with(large), restoring=True)
    harmless, _ = run(windows.aggregate(s=SUMS["interpreted"][0] if total == "compiled" else measure), rows_with(7))
    assert results == [result for result in harmless if 14 not in result]
    assert len(job.rejects) == len(harmless) - len(results) > 0
    for reject in job.rejects:
        assert (reject.reason, reject.row["k"], reject.row["s"]) == ("overflow", "bad", None)
        assert "key 'bad'" in reject.position
        assert "overflows" in reject.detail
    summary = job.job.summary
    assert summary.rejected == summary.reasons["overflow"] == len(job.rejects)
    assert summary.read + summary.added == summary.counted + summary.rejected + summary.open


@pytest.mark.parametrize("window", ["tumbling", "sessions", "triggered", "triggered sessions"])
def test_a_finite_job_stops_and_names_the_key(window):
    kind, options = WINDOWS[window]
    stream = read(rows_with(2**62), time="ts", time_unit="s").key_by("k").window(kind, **options)
    with pytest.raises(InputError, match=r"key 'bad', window \[1970-01-01T00:00:0.*The sum of 'v' overflows"):
        list(stream.aggregate(s=agg.sum("v")))


@pytest.mark.parametrize("total", ["128 bits", "compiled"])
def test_an_accumulator_that_has_overflowed_stays_so_through_a_restore(total):
    measure, large = SUMS[total]
    stream = events().key_by("k").window(Tumbling("10s")).aggregate(s=measure).configure(rejects=(lost := []).append)
    job = stream.start()
    job.push(rows_with(large)[:4])
    job = stream.start(restore=job.snapshot())
    assert [row["k"] for row in job.push([{"ts": 2, "k": "bad", "v": large}] * 2) + job.close()] == ["good"]
    assert [reject.row["k"] for reject in lost] == ["bad"]


def session_rows(seed):
    """Sums pass the limit and come back within it, while sessions grow and join."""
    rng = random.Random(seed)
    values = [2**62, 2**62, -(2**62), -(2**62), 1]
    return [{"ts": rng.randrange(60), "k": rng.choice("ab"), "v": rng.choice(values)} for _ in range(60)]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("trigger", [None, triggers.EventTime(), triggers.Count(1), triggers.Count(2)], ids=str)
def test_a_session_replaces_the_results_that_were_published_before_an_overflow(trigger, seed):
    windows = events().key_by("k").window(Session("3s"), trigger=trigger, allowed_lateness="100s")
    stream, rows = windows.aggregate(s=agg.sum("v")), session_rows(seed)
    results, job = run(stream, rows, restoring=seed % 2)
    together = Transcript(stream)
    assert together.push_all(rows) + together.close() == results
    assert job.rejects
    standing = set()
    for start, end, key, _, _, replaces in results:
        within = {(low, high) for own, low, high in standing if own == key and start <= low and high <= end}
        named = set(replaces) if trigger else set(replaces) & within  # a late result may be taken for a second one
        assert named == within - {(start, end)}
        standing = standing - {(key, *bounds) for bounds in within} | {(key, start, end)}


@pytest.mark.parametrize("seed", range(6))
def test_a_session_after_an_overflow_is_retracted_as_the_general_operator_does(seed, monkeypatch):
    windows = events().key_by("k").window(Session("3s"), trigger=triggers.Count(1), allowed_lateness="100s")
    sessions, rows = windows.aggregate(s=agg.sum("v")), session_rows(seed)
    totals = sessions.select("k", named="CARDINALITY(replaces)").key_by("k").aggregate(n=agg.sum("named"))
    results, _ = run(totals, rows, restoring=seed % 2)
    monkeypatch.setattr(binding, "choose", lambda windowing: Choice("general", ""))
    assert results == run(totals, rows)[0] != []


def test_a_trigger_sees_a_total_that_no_column_can_hold():
    seen = []

    class Watching(triggers.Trigger):
        def on_row(self, row, time_ms, window):
            seen.append(window.aggregate["s"])

    run(events().window(Global(), trigger=Watching()).aggregate(s=agg.sum("v")), rows_with(2**62)[:2])
    assert seen == [2**62, 2**63]


def test_functions_of_a_window_lose_one_result_too():
    windows = events().key_by("k").window(Tumbling("10s"))
    for stream in (
        windows.process(lambda window, rows: {"v": sum(row["v"] for row in rows)}),
        windows.reduce(lambda first, second: {"v": first["v"] + second["v"]}),
        windows.aggregate(v=agg.sum("v")).process(passing),
    ):
        results, job = run(stream, rows_with(2**62))
        assert results == [(0, 10, "good", 2), (30, 40, "bad", 2)]
        assert [(reject.reason, reject.row["k"]) for reject in job.rejects] == [("overflow", "bad")]


@pytest.mark.parametrize(
    "value",
    [
        "SUM(v)",
        "SUM(DISTINCT v + n)",
        "MAX(v) * 2",
        "MAX(v) + MIN(v)",
        "CAST(MAX(v) AS INT)",
        "CAST(MAX(v) AS DECIMAL(10, 0))",
        "SUM(CAST(v AS DECIMAL(38, 19))) * 100000000000000",
    ],
)
def test_in_sql_and_in_expressions_after_the_window(value):
    query = f"""SELECT k, {value} AS s FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND)
        GROUP BY window_start, window_end, k"""
    results, job = run(sql(query, t=events()), [row | {"n": n} for n, row in enumerate(rows_with(2**62))])
    assert [key for key, _ in results] == ["good", "bad"]
    assert ["bad" in reject.row.values() for reject in job.rejects] == [True]


def test_a_live_job_keeps_the_reject_and_goes_on(tmp_path):
    query = QUERY.replace("window_end, k, COUNT(*) n", "k, SUM(v) s")
    given = "".join(json.dumps(row | {"ts": 1_700_000_000 + row["ts"]}) + "\n" for row in rows_with(2**62))
    done = panewise("sql", query, "--table", "t=-", "--watermark", "0s", "--rejects", tmp_path / "rejects", given=given)
    assert (done.returncode, rows_in(done.stdout)) == (0, [{"k": "good", "s": 2}, {"k": "bad", "s": 2}]), done.stderr
    [reject] = rows_in((tmp_path / "rejects").read_text())
    assert (reject["reason"], reject["row"]["k"]) == ("overflow", "bad")


@numba.njit
def doubled(number):
    return 2 * number


@compiled
class Arithmetic(Aggregate):
    def create(self):
        return 0

    def add(self, held, row):
        operation, v = row["operation"], row["v"]
        if operation == 0:
            return v * v
        if operation == 1:
            return v**3
        if operation == 2:
            return v << 40
        if operation == 3:
            return -v
        if operation == 4:
            return abs(v)
        if operation == 5:
            return v // -1
        if operation == 6:
            return int(v * 1e10)
        if operation == 7:
            return math.floor(v * 1e10)
        if operation == 8:
            return sum((v, v))
        if operation == 9:
            return doubled(v)
        if operation == 10:
            v -= 2
            return v
        return np.int64(np.uint64(v) * np.uint64(4))  # wraps round, as a hash wants


def test_compiled_integers_are_exact_or_rejected():
    exact = [
        *(lambda v: v * v, lambda v: v**3, lambda v: v << 40, lambda v: -v, abs, lambda v: -v),
        *[lambda v: int(v * 1e10)] * 2,
        *[lambda v: 2 * v] * 2,
        lambda v: v - 2,
        lambda v: (4 * v + 2**63) % 2**64 - 2**63,
    ]
    edges = [3, 2**21 - 1, 2**21, 2**23, 3037000499, 3037000500, 2**62, 2**63 - 1]
    cases = [(operation, v) for operation in range(len(exact)) for v in [*edges, *(-v for v in edges), -(2**63)]]
    job = Transcript(events().key_by("operation", "v").window(Tumbling("10s")).aggregate(s=Arithmetic()))
    job.push_all([{"ts": 1, "operation": operation, "v": v} for operation, v in cases])
    fitting = {case: exact[case[0]](case[1]) for case in cases if -(2**63) <= exact[case[0]](case[1]) < 2**63}
    assert {result[2:4]: result[4] for result in job.close()} == fitting
    assert len(job.rejects) == len(cases) - len(fitting)
