"""Queries over tables without DDL, and what goes beyond Flink."""

import pickle
import random
from collections import Counter
from datetime import datetime

import pytest
from support.querying import BOUNDS, at, events, live, plain, rows, tumble

from panewise import ManualClock, Tumbling, agg, read, sql

T = events((1, "a", 1), (4, "b", 2), (12, "a", 4), (8, "a", 8), (25, "b", 16))
NAMES = [{"k": "a", "name": "Ann"}, {"k": "c", "name": "Cy"}]
COUNTS = f"SELECT {BOUNDS}, k, SUM(v) AS n FROM {tumble()} GROUP BY {BOUNDS}, k"
SAME = "l.window_start = r.window_start AND l.window_end = r.window_end"

CASES = {
    "bounds under a group window": (
        "SELECT window_start, window_end, SUM(v) FROM t GROUP BY HOP(ts, INTERVAL '10' SECOND, INTERVAL '15' SECOND)",
        [(-10, 5, 3), (0, 15, 15), (10, 25, 4), (20, 35, 16)],
    ),
    "a month": (
        "SELECT window_end, COUNT(*) FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' MONTH) GROUP BY window_end",
        [(31 * 86400, 5)],
    ),
    "a gap that varies": (
        "SELECT k, window_end, SUM(v) FROM t GROUP BY k, SESSION(ts, v * INTERVAL '1' SECOND)",
        [("a", 2, 1), ("b", 6, 2), ("a", 16, 12), ("b", 41, 16)],
    ),
    "a gap that varies, as a table function": (
        "SELECT v, window_end FROM SESSION(TABLE t PARTITION BY k, DESCRIPTOR(ts), v * INTERVAL '1' SECOND)",
        [(1, 2), (2, 6), (4, 16), (8, 16), (16, 41)],
    ),
    "fractions are kept": (
        f"SELECT AVG(v), SUM(v) / 2, COUNT(*) / 2 FROM {tumble(seconds=60)} GROUP BY {BOUNDS}",
        [(6.2, 15.5, 2.5)],
    ),
    "a cast declares": ("SELECT CAST(v AS INT) / 3, v / 2 FROM t WHERE v = 1 OR v = 8", [(0, 0.5), (2, 4.0)]),
    "aliases and positions": (
        f"SELECT window_end, UPPER(k) AS who, SUM(v) AS n FROM {tumble()} GROUP BY 1, who HAVING n > 8",
        [(10, "A", 9), (30, "B", 16)],
    ),
    "rollup": (
        f"SELECT k, GROUPING(k), COUNT(k) FROM {tumble(seconds=60)} GROUP BY {BOUNDS}, ROLLUP (k)",
        [("a", 0, 3), ("b", 0, 2), (None, 1, 5)],
    ),
    "grouping sets": (
        "SELECT k, v > 4, SUM(v) FROM t GROUP BY GROUPING SETS ((k), (v > 4), ())",
        [("a", None, 13), ("b", None, 18), (None, False, 7), (None, True, 24), (None, None, 31)],
    ),
    "no window": ("SELECT k, SUM(v) AS n FROM t GROUP BY k ORDER BY n DESC", [("b", 18), ("a", 13)]),
    "one group": ("SELECT COUNT(*), MAX(k) FROM t", [(5, "b")]),
    "distinct": ("SELECT DISTINCT k FROM t ORDER BY 1", [("a",), ("b",)]),
    "order by what is not selected": ("SELECT v FROM t ORDER BY ts DESC LIMIT 3", [(16,), (4,), (8,)]),
    "order by an aggregate": (f"{COUNTS} ORDER BY MIN(v) DESC LIMIT 1", [(20, 30, "b", 16)]),
    "the last of each key": (
        "SELECT k, v FROM t QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts DESC) = 1",
        [("a", 4), ("b", 16)],
    ),
    "ranking in the same select": (
        f"""SELECT k, ROW_NUMBER() OVER (PARTITION BY {BOUNDS} ORDER BY SUM(v)) AS place FROM {tumble()}
        GROUP BY {BOUNDS}, k QUALIFY place = 2""",
        [("a", 2)],
    ),
    "share of the window": (
        f"""SELECT k, n * 11 / SUM(n) OVER (PARTITION BY {BOUNDS}) FROM ({COUNTS})
        WHERE window_start < '2024-01-01 00:00:05'""",
        [("a", 9), ("b", 2)],
    ),
    "star when all is grouped": (
        f"SELECT * FROM (SELECT k, {BOUNDS} FROM {tumble(seconds=60)}) GROUP BY k, {BOUNDS}",
        [("a", 0, 60), ("b", 0, 60)],
    ),
    "aggregates without a kernel": (
        f"SELECT LISTAGG(k), SUM(DISTINCT v % 3), ARRAY_AGG(NULLIF(v, 2)) FROM {tumble(seconds=20)} GROUP BY {BOUNDS}",
        [("a,b,a,a", 3, [1, None, 4, 8]), ("b", 1, [16])],
    ),
    "spark's window": (
        "SELECT window.start, k, avg(v) FROM t WHERE k = 'a' GROUP BY window(ts, '20 seconds', \"10 seconds\"), k",
        [(-10, "a", 4.5), (0, "a", 13 / 3), (10, "a", 4.0)],
    ),
    "ranking in spark's window": (
        """SELECT k FROM t GROUP BY window(ts, '10 seconds'), k
        QUALIFY ROW_NUMBER() OVER (PARTITION BY window ORDER BY sum(v) DESC) = 1""",
        [("a",), ("a",), ("b",)],
    ),
    "time as an interval": ("SELECT ts + (ts - TIMESTAMP '2024-01-01 00:00:00') FROM t WHERE v = 2", [(8,)]),
    "spark never truncates": (
        "SELECT avg(CAST(v AS INT)), window_time(window) FROM t GROUP BY window(ts, '1 minute')",
        [(6.2, 59.999)],
    ),
    "lookup": ("SELECT v, name FROM t JOIN names USING (k)", [(1, "Ann"), (4, "Ann"), (8, "Ann")]),
    "lookup by a comma": ("SELECT v, n.* FROM t, names n WHERE t.k = n.k AND v > 4", [(8, "a", "Ann")]),
    "lookup then window": (
        f"""WITH named AS (SELECT ts, v, name FROM t LEFT JOIN names n ON t.k = n.k)
        SELECT name, SUM(v) FROM {tumble("named", 60)} GROUP BY {BOUNDS}, name""",
        [("Ann", 13), (None, 18)],
    ),
    "window then lookup": (
        f"SELECT window_end, name, SUM(v) FROM {tumble()} w JOIN names n ON w.k = n.k GROUP BY {BOUNDS}, name",
        [(10, "Ann", 9), (20, "Ann", 4)],
    ),
    "the time of a join's second table": (
        """SELECT TUMBLE_END(r.ts, INTERVAL '10' SECOND), COUNT(*) FROM t l JOIN t r ON r.v = 2 * l.v AND l.v > 4
        GROUP BY TUMBLE(r.ts, INTERVAL '10' SECOND)""",
        [(30, 1)],
    ),
    "a window after sorting": (
        f"""WITH backwards AS (SELECT * FROM t ORDER BY v DESC LIMIT 4)
        SELECT window_end, SUM(v) FROM {tumble("backwards")} GROUP BY {BOUNDS}""",
        [(10, 10), (20, 4), (30, 16)],
    ),
    "full join of finite tables": (
        "SELECT v, name FROM (SELECT * FROM t WHERE v < 3) t FULL JOIN names ON t.k = names.k",
        [(None, "Cy"), (1, "Ann"), (2, None)],
    ),
    "in": ("SELECT v FROM t WHERE k NOT IN (SELECT k FROM names)", [(2,), (16,)]),
    "in an aggregate": ("SELECT v FROM t WHERE v IN (SELECT MAX(v) FROM t GROUP BY k)", [(8,), (16,)]),
    "values": ("SELECT b, a + 1 FROM (VALUES (1, 'x'), (2, NULL)) AS v (a, b)", [("x", 2), (None, 3)]),
    "unnest": (
        "SELECT v, part FROM t LEFT JOIN UNNEST(IF(v = 1, ARRAY['x', 'y'], NULL)) AS u (part) ON TRUE WHERE v < 3",
        [(1, "x"), (1, "y"), (2, None)],
    ),
    "union": (
        "SELECT k, v FROM t WHERE v > 8 UNION ALL SELECT name, 0.5 FROM names",
        [("b", 16), ("Ann", 0.5), ("Cy", 0.5)],
    ),
    "a computed time": (
        f"""WITH later AS (SELECT ts + INTERVAL '5' SECOND AS moved, v FROM t WHERE v < 16)
        SELECT window_end, SUM(v) FROM {tumble("later", time="moved")} GROUP BY {BOUNDS}""",
        [(10, 3), (20, 12)],
    ),
}


@pytest.mark.parametrize("watermark", [None, "5s"])
@pytest.mark.parametrize("name", CASES)
def test_query(name, watermark):
    text, expected = CASES[name]
    stream = sql(text, watermark=watermark, t=T, names=NAMES)
    results = plain(stream)
    assert results == expected if "ORDER BY" in text else sorted(results, key=str) == sorted(expected, key=str)
    assert pickle.loads(pickle.dumps(stream.plan)) is not None


@pytest.mark.parametrize("name", CASES)
def test_the_row_counts_balance(name, tmp_path):
    summary = sql(CASES[name][0], t=T, names=NAMES).write(tmp_path / "out.jsonl")
    assert summary.read + summary.added == summary.counted + summary.filtered + summary.rejected + summary.no_window
    assert summary.open == summary.rejected == 0


def test_columns_of_one_name_are_numbered():
    joined = "FROM (SELECT k, v FROM t WHERE v = 2) l LEFT JOIN names r ON l.k = r.k"
    assert list(sql(f"SELECT l.*, r.k {joined}", t=T, names=NAMES)) == [{"k": "b", "v": 2, "k0": None}]
    assert sql(f"SELECT r.*, v, v {joined}", t=T, names=NAMES).to_arrow().column_names == ["k", "name", "v", "v0"]


def test_filtered_rows_still_move_the_watermark():
    job = live(
        f"""WITH a AS (SELECT ts AS at, v FROM t WHERE k = 'a')
        SELECT SUM(v) FROM {tumble("a", time="at")} GROUP BY {BOUNDS}"""
    )
    assert job.push(events((1, "a", 1))) == []
    assert plain(job.push(events((10, "b", 2)))) == [(1,)]


def test_a_bare_window_keeps_late_rows_but_a_ranking_rejects_them():
    late = events((1, "a", 1), (25, "a", 2), (2, "a", 4))
    assert plain(live(f"SELECT v, window_end FROM {tumble()}").push(late)) == [(1, 10), (2, 30), (4, 10)]

    rejects = []
    job = live(
        f"SELECT v FROM {tumble()} QUALIFY ROW_NUMBER() OVER (PARTITION BY {BOUNDS} ORDER BY v DESC) = 1",
        rejects=rejects,
    )
    assert plain(job.push(late) + job.close()) == [(1,), (2,)]
    assert [(reject.reason, reject.row["v"]) for reject in rejects] == [("late", 4)]


def test_deduplication_keeps_the_first_or_last_of_equal_times():
    text = f"SELECT v FROM {tumble()} QUALIFY ROW_NUMBER() OVER (PARTITION BY {BOUNDS}, k ORDER BY ts %s) = 1"
    ties = events((1, "a", 1), (1, "a", 2), (1, "a", 3))
    assert (rows(text % "ASC", t=ties), rows(text % "DESC", t=ties)) == ([(1,)], [(3,)])


def test_a_window_join_emits_when_both_sides_have_passed_and_keeps_nothing():
    job = live(f"SELECT l.k, r.k, r.n FROM ({COUNTS}) l LEFT JOIN ({COUNTS}) r ON {SAME} AND l.n < r.n")
    assert job.push(T[:2]) == []
    assert sorted(plain(job.push(T[2])), key=str) == [("a", "b", 2), ("b", None, None)]


def test_a_live_stream_looks_rows_up_at_once():
    job = live("SELECT v, name FROM names n RIGHT JOIN t ON t.k = n.k", names=NAMES)
    assert plain(job.push(T[:2])) == [(1, "Ann"), (2, None)]


@pytest.mark.parametrize("seed", range(4))
def test_a_union_is_the_same_however_its_input_is_cut(seed):
    rng = random.Random(seed)
    data = events(*((second + rng.randint(-12, 0), rng.choice("ab"), 2**second) for second in range(50)))
    text = f"""WITH u AS (SELECT ts, v FROM t WHERE k = 'a' UNION ALL SELECT ts, -v FROM t WHERE k = 'b')
        SELECT window_end, LISTAGG(v) FROM {tumble("u")} GROUP BY {BOUNDS}"""
    stream = sql(text, watermark="3s", t=read()).configure(rejects=lambda reject: None)
    whole, job, results = stream.start(ManualClock()), stream.start(ManualClock()), []
    for row in data:
        results += job.push(row)
        job = stream.start(ManualClock(), restore=job.snapshot()) if rng.random() < 0.1 else job
    assert results + job.close() == whole.push(data) + whole.close()
    assert whole.summary.rejected == job.summary.rejected > 0


@pytest.mark.parametrize("seed", range(8))
def test_bare_sessions_hold_the_rows_that_aggregated_sessions_count(seed):
    rng = random.Random(seed)
    data = events(*((i - rng.choice([0, 0, 1, 4, 9]), rng.choice(["a", "b", None]), 2**i) for i in range(60)))
    sessions = f"SESSION(TABLE t {'PARTITION BY k' * (seed > 1)}, DESCRIPTOR(ts), INTERVAL '{2 + seed % 3}' SECOND)"
    keys = f"{BOUNDS}{', k' * (seed > 1)}"
    summed = live(f"SELECT {keys}, SUM(v) FROM {sessions} GROUP BY {keys}")
    stream = sql(f"SELECT {keys}, v FROM {sessions}", watermark="0s", t=read()).configure(rejects=lambda reject: None)
    job, results, rest = stream.start(ManualClock()), [], data
    while rest:
        size = rng.randint(1, 15)
        results, rest = results + job.push(rest[:size]), rest[size:]
        job = stream.start(ManualClock(), restore=job.snapshot())
    sums = Counter()
    for *session, value in plain(results + job.close()):
        sums[tuple(session)] += value
    assert Counter((*session, total) for session, total in sums.items()) == Counter(
        plain(summed.push(data) + summed.close())
    )
    assert job.summary.rejected == summed.summary.rejected > 0


def test_update_mode_gives_early_results():
    job = live("SET 'output-mode' = 'update'; SELECT window.end, k, SUM(v) FROM t GROUP BY window(ts, '10 seconds'), k")
    assert plain(job.push(events((1, "a", 1), (2, "a", 2)))) == [(10, "a", 1, "early"), (10, "a", 3, "early")]
    assert plain(job.close()) == [(10, "a", 3, "on_time")]


def test_flinks_early_and_late_firing():
    options = {
        "early-fire.enabled": "true",
        "early-fire.delay": "1 s",
        "late-fire.enabled": "true",
        "allow-lateness": "1 min",
    }
    settings = "".join(f"SET 'table.exec.emit.{name}' = '{value}';" for name, value in options.items())
    job = live(settings + "SELECT SUM(v) FROM t GROUP BY TUMBLE(ts, INTERVAL '10' SECOND)")
    assert job.push(events((1, "a", 1))) == []
    assert plain(job.advance(by="1s")) == [(1, "early")]
    assert plain(job.advance(watermark=at(10))) == [(1, "withdrawn"), (1, "on_time")]  # no bound tells them apart
    assert plain(job.push(events((2, "a", 2)))) == [(1, "withdrawn"), (3, "late")]


def test_processing_time():
    job = live(
        """SELECT TUMBLE_END(pt, INTERVAL '5' SECOND), SUM(v) FROM (SELECT *, PROCTIME() AS pt FROM t WHERE v < 8)
        GROUP BY TUMBLE(pt, INTERVAL '5' SECOND)""",
        watermark=None,
    )
    assert job.push(T) == []
    assert plain(job.advance(by="5s")) == [(5, 7)]


def test_a_day_in_shanghai_loses_no_row():
    hours = [{"ts": f"2024-06-{1 + hour // 24:02}T{hour % 24:02}:00:00+08:00"} for hour in range(72)]
    text = f"SELECT window_start, COUNT(*) AS n FROM {tumble(seconds=86400)} GROUP BY {BOUNDS}"
    results = list(sql("SET 'table.local-time-zone' = 'Asia/Shanghai';" + text, watermark="1s", t=hours))
    assert results == [{"window_start": datetime(2024, 6, day), "n": 24} for day in (1, 2, 3)]


def test_a_stream_from_python_is_a_table():
    sums = read(T, time="ts").key_by("k").window(Tumbling("10s")).aggregate(n=agg.sum("v"))
    assert rows(f"SELECT MAX(n) FROM sums GROUP BY {BOUNDS}", sums=sums) == [(9,), (4,), (16,)]


def test_an_empty_table_gives_no_rows():
    for text, _ in CASES.values():
        if "names" not in text and "VALUES" not in text:
            assert rows(text, t=[]) == []


def test_finite_tables_with_only_the_default_watermark_are_joined_in_any_order():
    views, clicks = events((0, "a", 1), (100, "a", 2)), events((101, "a", 20), (1, "a", 10))
    query = "SELECT v.v, c.v FROM v JOIN c ON v.k = c.k AND c.ts BETWEEN v.ts AND v.ts + INTERVAL '5' SECOND"
    assert rows(query, watermark="1s", v=views, c=clicks) == [(1, 10), (2, 20)]
