"""Hints, databases, LATERAL subqueries, CURRENT_WATERMARK and nested made-up rows."""

import json

import pytest
from support.querying import BOUNDS, events, live, plain, rows, tumble

from panewise import sql
from panewise.errors import UsageError


@pytest.fixture
def ddl(tmp_path):
    for name, text in (("a", "1\n"), ("b", "2\n3\n")):
        (tmp_path / name).write_text(text)
    return lambda file: f"(n INT) WITH ('connector' = 'filesystem', 'format' = 'csv', 'path' = '{tmp_path / file}');"


def test_tuning_hints_are_ignored_and_options_apply(ddl, tmp_path):
    hint = f"/*+ OPTIONS('path' = '{tmp_path / 'b'}', 'csv.null-literal' = '3') */"
    text = f"""CREATE TABLE t {ddl("a")} SELECT /*+ BROADCAST(x), LOOKUP('table' = 'y', 'async' = 'true') */ x.n, y.n
        FROM t AS x JOIN t {hint} AS y ON x.n < y.n"""
    assert rows(text) == [(1, 2)]
    assert rows(f"CREATE TABLE t {ddl('a')} SELECT /*+ SHUFFLE_HASH */ t.n FROM t {hint}") == [(2,), (None,)]
    sql(
        f"CREATE TABLE t {ddl('a')} INSERT INTO t /*+ OPTIONS('path' = '{tmp_path / 'out'}') */ SELECT n + 1 FROM t"
    ).write()
    assert [part.read_text() for part in (tmp_path / "out").glob("part*")] == ["2\n"]


def test_databases(ddl):
    start = f"""USE CATALOG default_catalog; CREATE TABLE default_catalog.default_database.t {ddl("a")}
        CREATE DATABASE IF NOT EXISTS shop COMMENT 'sales'; USE shop; CREATE TABLE t {ddl("b")}"""
    assert rows(f"{start} SELECT t.n, o.n, CURRENT_DATABASE() FROM t, default_database.t o WHERE t.n = 2") == [
        (2, 1, "shop")
    ]
    assert rows(f"{start} USE default_database; SELECT t.n FROM t UNION ALL SELECT t.n FROM `shop`.t") == [
        (1,),
        (2,),
        (3,),
    ]
    assert rows(f"{start} WITH t AS (SELECT n * v AS n FROM t, given) SELECT t.n FROM t", given=[{"v": 2}]) == [
        (4,),
        (6,),
    ]


CITIES = [{"state": state, "city": city, "size": size} for state, city, size in ["xa3", "xb9", "xc5", "yd1"]]
STATES = [{"state": state, "least": least} for state, least in [("x", 4), ("y", 0), ("z", 0)]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            """SELECT s.state, city FROM s,
            LATERAL (SELECT city FROM c WHERE state = s.state ORDER BY size + 0 DESC LIMIT 2)""",
            [("x", "b"), ("x", "c"), ("y", "d")],
        ),
        (
            """SELECT * FROM s LEFT JOIN LATERAL (SELECT city FROM c WHERE c.state = s.state AND size > s.least + 1)
            AS l (name) ON name <> 'q'""",
            [("x", 4, "b"), ("y", 0, None), ("z", 0, None)],
        ),
        (
            "SELECT * FROM s, LATERAL (SELECT COUNT(*) + 1 AS n, SUM(size) AS total FROM c WHERE c.state = s.state) l",
            [("x", 4, 4, 17), ("y", 0, 2, 1), ("z", 0, 1, None)],
        ),
        (
            """SELECT s.state, l.* FROM s CROSS JOIN LATERAL (SELECT size > 4 AS big, COUNT(*) AS n FROM c
            WHERE s.state = c.state GROUP BY size > 4 ORDER BY n DESC LIMIT 1) l""",
            [("x", True, 2), ("y", False, 1)],
        ),
        ("SELECT state, twice FROM s, LATERAL (SELECT s.least * 2 AS twice) l WHERE twice > 0", [("x", 8)]),
    ],
)
def test_lateral_subqueries(text, expected):
    assert sorted(rows(text, s=STATES, c=CITIES), key=str) == expected


def test_a_lateral_ranking_follows_a_live_input():
    job = live("""SELECT s.k, v FROM (SELECT DISTINCT k FROM t) s,
        LATERAL (SELECT v FROM t WHERE k = s.k ORDER BY v DESC LIMIT 1)""")
    changes = job.push(events((1, "a", 1))) + job.push(events((2, "a", 0), (3, "a", 5)))
    assert [(row["v"], row["_op"][0]) for row in changes] == [(1, "+"), (1, "-"), (5, "+")]


def test_current_watermark_tells_late_rows():
    given = events((10, "a", 1), (3, "a", 2), (9, "a", 3))
    assert plain(live("SELECT v, CURRENT_WATERMARK(ts) FROM t", "2s").push(given)) == [(1, None), (2, 8), (3, 8)]
    punctual = "WITH p AS (SELECT * FROM t WHERE CURRENT_WATERMARK(ts) IS NULL OR ts > CURRENT_WATERMARK(ts))"
    job = live(f"{punctual} SELECT SUM(v) FROM {tumble('p', 60)} GROUP BY {BOUNDS}", "2s")
    assert plain(job.push(given) + job.close()) == [(4,)]


def test_json_aggregates():
    text = """SELECT JSON_OBJECTAGG(KEY k VALUE v), JSON_OBJECTAGG(k VALUE v ABSENT ON NULL), JSON_ARRAYAGG(v),
        JSON_ARRAYAGG(v NULL ON NULL) FROM t"""
    assert rows(text, t=events((1, "b", 1), (2, "a", None))) == [('{"a":null,"b":1}', '{"b":1}', "[1]", "[1,null]")]


def test_nested_made_up_rows():
    made = list(
        sql("""CREATE TABLE t (a ARRAY<INT>, m MAP<BOOLEAN, STRING>, r ROW<x BYTES, y ARRAY<ROW<z INT>>>) WITH (
        'connector' = 'datagen', 'number-of-rows' = '50', 'fields.a.element.min' = '1', 'fields.a.element.max' = '9',
        'fields.a.length' = '2', 'fields.m.value.length' = '4', 'fields.r.y.element.z.min' = '7',
        'fields.r.y.element.z.max' = '7', 'fields.r.null-rate' = '0.5'); SELECT *, CARDINALITY(m) AS n FROM t""")
    )
    assert {item for row in made for item in row["a"]} == set(range(1, 10)) and {len(row["a"]) for row in made} == {2}
    assert {row["n"] for row in made} == {1, 2} and {len(text) for row in made for text in row["m"].values()} == {4}
    assert {json.dumps(row["r"] and row["r"]["y"]) for row in made} == {"null", json.dumps([{"z": 7}] * 3)}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("SELECT /*+ BRODCAST(t) */ k FROM t", "Did you mean 'BROADCAST'"),
        ("SELECT k FROM t AS x /*+ OPTIONS('a' = 'b') */", "straight after a table's name"),
        ("USE CATALOG hive", "The catalog 'hive' is not supported"),
        ("SELECT k FROM shop.t", "no database 'shop'"),
        ("SELECT * FROM t, LATERAL (SELECT MAX(v) FROM t u WHERE u.v < t.v)", "by = alone"),
    ],
)
def test_mistakes(text, words):
    with pytest.raises(UsageError, match=words):
        rows(text, t=events((1, "a", 1)))


def test_a_column_may_name_its_tables_database():
    script = """CREATE DATABASE d; CREATE VIEW d.v AS SELECT 2 AS y;
        SELECT default_database.t.x.a, default_catalog.d.v.y + d.v.y AS z, d.v.* FROM t, d.v"""
    assert list(sql(script, t=[{"x": {"a": 1}}])) == [{"a": 1, "z": 4, "y": 2}]
