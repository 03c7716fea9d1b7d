"""Joins equal DuckDB's, whatever the disorder, the interleaving of the inputs, the cuts and the restores."""

import random
import zlib
from datetime import timedelta

import duckdb
import pyarrow as pa
import pytest
from support.changelogs import Table, in_order
from support.interleaving import Input, Interleaved
from support.querying import START, tumble

from panewise import sql
from panewise.operators.join import matching
from panewise.runtime.shards import parallel

SCHEMA = pa.schema({"id": pa.int64(), "ts": pa.timestamp("ms"), "k": pa.string(), "v": pa.int64()})
SETTINGS = {"memory": {}, "disk": {"memory": 20_000}, "threads": {"threads": 6}}
KINDS = ("INNER", "LEFT", "RIGHT", "FULL")


def seconds(count):
    return f"INTERVAL '{count}' SECOND"


def table(draw, count):
    keys = ["hot"] * 4 + ["a key that fits no word", "b", "c", "d", None]
    return [
        {
            "id": number,
            "ts": START + timedelta(milliseconds=500 * (number + draw.randrange(8))),
            "k": draw.choice(keys),
            "v": draw.choice([None, *range(6)]),
        }
        for number in range(count)
    ]


def answer(query, tables, done=None):
    with duckdb.connect(config={"threads": 1}) as database:
        for name, rows in tables.items():
            database.register(name, pa.Table.from_pylist(rows[: done[name] if done else None], SCHEMA))
        return in_order(database.sql(query).fetchall())


@pytest.fixture(params=SETTINGS)
def check(request, monkeypatch):
    monkeypatch.setattr(parallel, "_SPREAD_AFTER_ROWS", 5)
    monkeypatch.setattr(matching, "MOST_PAIRS", 23)

    def check(query, oracle=None, *, changes=False, finite=True):
        draw = random.Random(zlib.crc32(f"{query} {request.param}".encode()))
        tables = {name: table(draw, 30 if request.param == "disk" else 60) for name in "abc"}
        job = Interleaved(
            sql(query, watermark="4s", **{name: Input(name) for name in tables}), **SETTINGS[request.param]
        )
        results = Table()
        for done, rows in job.in_cuts(tables, draw, (9, 20) if request.param == "disk" else (1, 2, 7, 30)):
            assert changes or not any("_op" in row for row in rows)
            results.apply(rows)
            if changes and all(done[name] for name in "ab") and draw.random() < 0.2:
                assert results.sorted() == answer(oracle or query, tables, done)
        assert results.sorted() == answer(oracle or query, tables)
        assert not job.rejects
        if finite and request.param == "memory":
            assert in_order(row.values() for row in sql(query, **tables)) == results.sorted()

    return check


@pytest.mark.parametrize(("kind", "low", "high"), list(zip(KINDS, (0, -3, 2, -6), (4, 3, 5, -1), strict=True)))
def test_interval_joins(check, kind, low, high):
    check(
        f"""SELECT a.id, a.ts, b.id, b.k FROM a {kind} JOIN b ON a.k = b.k AND a.v <> 2 AND b.v >= a.v - 3
        AND b.ts >= a.ts + {seconds(low)} AND b.ts < a.ts + {seconds(high)}"""
    )


@pytest.mark.parametrize("time", ["a.ts", "b.ts"])
def test_a_window_after_interval_joins_loses_no_row(check, time):
    pairs = f"""SELECT {time} AS t, c.v FROM a, b, c WHERE a.k = b.k AND b.k = c.k
        AND a.ts BETWEEN b.ts - {seconds(9)} AND b.ts + {seconds(2)}
        AND c.ts BETWEEN {time} AND {time} + {seconds(3)}"""
    check(
        f"WITH p AS ({pairs}) SELECT window_start, COUNT(*), SUM(v) FROM {tumble('p', 2, 't')} GROUP BY window_start",
        f"SELECT time_bucket({seconds(2)}, t), COUNT(*), SUM(v) FROM ({pairs}) GROUP BY 1",
    )


def test_a_window_may_use_the_time_of_the_first_of_three_tables(check):
    pairs = f"""SELECT a.ts AS t, c.v FROM a JOIN b ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + 3 * {seconds(3)}
        JOIN c ON b.k = c.k AND c.ts BETWEEN b.ts - {seconds(1)} AND b.ts + {seconds(3)}"""
    check(
        f"WITH p AS ({pairs}) SELECT window_start, COUNT(*), SUM(v) FROM {tumble('p', 2, 't')} GROUP BY window_start",
        f"SELECT time_bucket({seconds(2)}, t), COUNT(*), SUM(v) FROM ({pairs}) GROUP BY 1",
    )


@pytest.mark.parametrize(
    ("query", "oracle"),
    [
        (
            "SELECT x, y, LAG(y) OVER (PARTITION BY v ORDER BY t) FROM p",
            "SELECT x, y, LAG(y) OVER (PARTITION BY v ORDER BY t, x, y) FROM p",
        ),
        (
            f"SELECT FIRST_VALUE(y), LAST_VALUE(y) FROM p GROUP BY TUMBLE(t, {seconds(5)})",
            f"SELECT FIRST(y ORDER BY t, y), LAST(y ORDER BY t, y) FROM p GROUP BY time_bucket({seconds(5)}, t)",
        ),
    ],
)
def test_a_step_that_reads_order_gets_pairs_by_time_and_then_by_value(check, query, oracle):
    pairs = f"""WITH p AS (SELECT a.ts AS t, a.id AS x, b.id AS y, a.v FROM a JOIN b
        ON a.k = b.k AND b.ts BETWEEN a.ts - {seconds(3)} AND a.ts + {seconds(3)}) """
    check(pairs + query, pairs + oracle, finite=False)  # with no watermark, pairs come in the order of the left rows


@pytest.mark.parametrize("kind", ["INNER", "LEFT"])
def test_temporal_joins(check, kind):
    latest = "SELECT * FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts DESC) AS n FROM b) WHERE n = 1"
    text = f"""CREATE VIEW r AS {latest};
        SELECT a.id, r.id FROM a {kind} JOIN r FOR SYSTEM_TIME AS OF a.ts ON a.k = r.k AND r.v > 0 AND r.v <> a.v"""
    oracle = f"""WITH kept AS (FROM b QUALIFY ts = MAX(ts) OVER (PARTITION BY k ORDER BY id)),
        r AS (SELECT *, LEAD(ts, 1, 'infinity') OVER (PARTITION BY k ORDER BY id) AS until FROM kept)
        SELECT a.id, r.id FROM a {kind} JOIN r
        ON a.k = r.k AND a.ts >= r.ts AND a.ts < until AND r.v > 0 AND r.v <> a.v"""
    check(text, oracle, finite=False)  # with no watermark, no version is overtaken


LAST = (
    "(SELECT k, v FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY id % 9 ORDER BY id DESC) AS n FROM {}) WHERE n = 1)"
)


@pytest.mark.parametrize("kind", KINDS)
def test_regular_joins_of_changing_inputs(check, kind):
    left, right = LAST.format("a"), LAST.format("b")
    check(f"SELECT * FROM {left} x {kind} JOIN {right} y ON x.k = y.k AND x.v <= y.v AND y.v <> 3", changes=True)


def test_a_regular_join_of_inputs_that_only_grow_gives_no_changelog(check):
    check("SELECT a.id, b.id FROM a JOIN b ON a.v IS NOT DISTINCT FROM b.v + 1 WHERE UPPER(a.k) = UPPER(b.k)")


@pytest.mark.parametrize(
    "condition",
    [
        "EXISTS (SELECT 1 FROM {} y WHERE y.k = x.k AND y.v > 1)",
        "NOT EXISTS (SELECT 1 FROM {} y WHERE y.k = x.k AND y.v > x.v)",
        "v NOT IN (SELECT v FROM {} y WHERE y.k = x.k)",
        "v > (SELECT AVG(v) FROM {} y) OR (SELECT COUNT(*) FROM b WHERE b.k = x.k AND v = 1) = 0",
        "(v IN (SELECT v FROM {} y WHERE k = 'hot')) IS NULL OR v = (SELECT MAX(v) FROM b)",
        "2 > (SELECT COUNT(*) FROM {} y WHERE y.k = x.k AND (y.v > x.v OR x.v IS NULL))",
        "k IN (SELECT k FROM {} y WHERE v > (SELECT AVG(v) FROM b) AND v NOT IN (SELECT id FROM b WHERE id = 5))",
        "EXISTS (SELECT 1 FROM {} y WHERE y.k = x.k GROUP BY y.v HAVING COUNT(*) > 1)",
    ],
)
def test_subqueries_over_changing_inputs(check, condition):
    check(f"SELECT * FROM {LAST.format('a')} x WHERE {condition.format(LAST.format('b'))}", changes=True)


RANKED = "(SELECT id, k, ROW_NUMBER() OVER (PARTITION BY k ORDER BY id DESC) AS n FROM a) x"


@pytest.mark.parametrize(
    "query",
    [
        f"SELECT x.id, b.id FROM {RANKED} LEFT JOIN b ON x.k = b.k WHERE n <= 2",
        f"SELECT x.id, b.id FROM b LEFT JOIN {RANKED} ON x.k = b.k AND x.n = 1",
        f"SELECT id FROM {RANKED} WHERE n < 3 AND k IN (SELECT k FROM b WHERE v = 1)",
    ],
)
def test_a_ranking_takes_its_limit_from_beyond_a_join(check, query):
    check(query, changes=True)


def test_not_in_with_several_columns_keeps_only_rows_that_surely_differ():
    draw = random.Random(1)
    tables = {"a": table(draw, 80), "b": [{"k": "hot", "v": None}, {"k": "b", "v": 1}]}
    kept = sql("SELECT id FROM a WHERE (k, v) NOT IN (SELECT k, v FROM b)", **tables)
    oracle = "SELECT id FROM a WHERE k <> 'hot' AND (k <> 'b' OR v <> 1)"
    assert in_order(row.values() for row in kept) == answer(oracle, tables)


@pytest.mark.parametrize("kind", ["LEFT", "FULL"])
def test_window_joins(check, kind):
    query = (
        f"SELECT x.id, y.id FROM {{}} x {kind} JOIN {{}} y ON x.k = y.k AND x.v < y.v AND x.window_end = y.window_end"
    )
    buckets = (f"(SELECT *, time_bucket({seconds(5)}, ts) AS window_end FROM {name})" for name in "ab")
    check(query.format(*(f"(SELECT * FROM {tumble(name, 5)})" for name in "ab")), query.format(*buckets))


@pytest.mark.parametrize(
    "query",
    [
        "SELECT a.id, b.id FROM a LEFT JOIN b ON a.id BETWEEN b.id - b.v AND b.id + 2",
        "SELECT a.id, b.id FROM a RIGHT JOIN b ON a.k = b.k AND a.v > b.v",
        "SELECT a.id, b.id FROM a JOIN b ON a.k = b.k OR a.v = b.id",
        "SELECT id FROM a WHERE v NOT IN (SELECT v FROM b WHERE v > 2)",
        "SELECT id FROM a WHERE EXISTS (SELECT 1 FROM b WHERE b.k = a.k AND b.id % 50 = a.v)",
        "SELECT k, COUNT(*) AS n, (SELECT MIN(v) FROM b) FROM a GROUP BY k HAVING n > (SELECT MAX(v) FROM b)",
        "SELECT id, (SELECT k FROM b WHERE b.id = a.v), EXISTS (SELECT * FROM b WHERE b.v = a.id) FROM a",
        "SELECT a.id, (SELECT 1) FROM a JOIN b ON a.id = b.id LEFT JOIN c ON b.v = c.id WHERE a.v = c.v",
        "SELECT a.id, b.id, c.id FROM a LEFT JOIN (b JOIN c ON b.id = c.v) ON a.v = b.id",
        "SELECT * FROM (SELECT id, v FROM a) x FULL JOIN (SELECT id + 9 AS id, k FROM b) y USING (id)",
        "SELECT * FROM a JOIN (SELECT id FROM b) y USING (id) JOIN (SELECT id FROM c) z USING (id)",
        "SELECT * FROM (SELECT k, v FROM a) x NATURAL JOIN (SELECT k, v, id FROM b) y",
        "SELECT id FROM a WHERE v IN (SELECT * FROM (SELECT v FROM b WHERE id < 3))",
        "SELECT id, v > ANY (SELECT v FROM b), v <= ALL (SELECT v FROM b WHERE b.id = a.v) FROM a",
        "SELECT id FROM a WHERE v <> ALL (SELECT id FROM b WHERE id < 3) AND v = SOME (SELECT v FROM b)",
        "SELECT id FROM a WHERE v IN (SELECT MAX(v) FROM b WHERE b.k = a.k)",
        "SELECT id, (SELECT id FROM b WHERE b.k = a.k ORDER BY id DESC LIMIT 1 OFFSET 1) FROM a",
        "SELECT x FROM (SELECT id AS x FROM a) p WHERE 0 < (SELECT COUNT(*) FROM (SELECT v FROM b) q WHERE v = x)",
        "SELECT a.id, b.id FROM a JOIN b ON a.k = b.k AND b.v = (SELECT MAX(v) FROM c)",
        "SELECT id FROM a WHERE NOT EXISTS (SELECT 1 FROM b WHERE b.k = a.k HAVING COUNT(*) > 9)",
        "SELECT id, (SELECT SUM(v) FROM b WHERE b.k = a.k HAVING COUNT(*) < 20) FROM a",
        "SELECT id FROM a ORDER BY id DESC OFFSET 75",
        "SELECT k, v > 2, COUNT(*) FROM a GROUP BY CUBE (k, v > 2)",
    ],
)
def test_joins_of_finite_inputs(query, monkeypatch):
    monkeypatch.setattr(matching, "MOST_PAIRS", 23)
    draw = random.Random(query)
    tables = {name: table(draw, 80) for name in "abc"}
    assert in_order(row.values() for row in sql(query, **tables)) == answer(query, tables)
