"""Scalar functions, with the values that Flink gives; and expressions in the Python API."""

import subprocess
import sys
from datetime import date, datetime
from decimal import Decimal

import pytest
from support.querying import BOUNDS, events, live, plain, rows, tumble

from panewise import PanewiseError, read, sql

VALUES = {
    "-7 / 2": -3,
    "-7 % 2": -1,
    "CAST(-2.7 AS INT)": -2,
    "CAST(' 2.9' AS INT)": 2,
    "TRY_CAST('1e3' AS INT)": None,
    "CAST(10 AS DECIMAL(10, 2)) / 3": Decimal("3.3333333333333"),
    "CAST(1234.5 AS DECIMAL(38, 18)) * CAST(1000.25 AS DECIMAL(38, 18))": Decimal("1234808.625"),
    "ROUND(1.005e0, 2)": 1.01,
    "ROUND(-2.5)": Decimal(-3),
    "LOG(8e0) / LOG(2e0)": 3.0,
    "CAST(1e7 AS STRING) || CAST(0.00012e0 AS STRING) || CAST(TRUE AS STRING)": "1.0E71.2E-4TRUE",
    "CONCAT('a', CAST(NULL AS STRING))": None,
    "GREATEST(1, CAST(NULL AS INT))": None,
    "SUBSTRING('hello', 0, 2) || LEFT('hello', -1) || SUBSTR('hello', -2)": "helo",
    "UPPER('a\0b')": "A\0B",
    "SPLIT_INDEX('a,b', ',', 1)": "b",
    "REGEXP_REPLACE('a1b2', '\\d', '$0')": "a$0b$0",
    "REGEXP_EXTRACT('abc', '\\d')": None,
    "INITCAP('hELLO wor-ld')": "Hello Wor-Ld",
    "'abc' SIMILAR TO '(a|b)%'": True,
    "PARSE_URL('http://example.com/a?q=1&r=2', 'QUERY', 'r')": "2",
    "DAYOFWEEK(DATE '2024-03-03')": 1,
    "FLOOR(TIMESTAMP '2024-03-06 10:00:00' TO WEEK)": datetime(2024, 3, 3),
    "TIMESTAMPDIFF(MINUTE, TIMESTAMP '2024-01-01 00:00:59', TIMESTAMP '2024-01-01 00:01:01')": 0,
    "DATE '2024-01-31' + INTERVAL '1' MONTH": date(2024, 2, 29),
    "DATE_FORMAT(TIMESTAMP '2024-03-06 14:05:09.123', 'yy/M/d h:mm a ''at'' SSS%')": "24/3/6 2:05 PM at 123%",
    "TO_TIMESTAMP('6.3.2024', 'd.M.yyyy')": datetime(2024, 3, 6),
    "TO_TIMESTAMP('soon')": None,
    "FROM_UNIXTIME(0)": "1970-01-01 08:00:00",
    "UNIX_TIMESTAMP('1970-01-01 08:00:05')": 5,
    "HOUR(TO_TIMESTAMP_LTZ(0, 3))": 8,
    "JSON_VALUE('{\"a\": {\"b\": [1, 2]}}', '$.a.b[1]' RETURNING INT)": 2,
    "JSON_VALUE('{\"a\": {}}', '$.a')": None,
    "JSON_OBJECT('z' VALUE 1.50, 'a' VALUE JSON_ARRAY('x', NULL))": '{"a":["x"],"z":1.50}',
    """JSON_QUERY('{"a": [{"b": 1.50}, {"c": 2}, {"b": ["x"]}]}', '$.a[*].b')""": '[1.50,["x"]]',
    """JSON_QUERY('[[1, 2], [], {"k": 3}]', '$[*].*' WITH CONDITIONAL ARRAY WRAPPER)""": "[1,2,3]",
    "MAP['a', 1]['a'] + ARRAY[5, 6][2]": 7,
}


@pytest.mark.parametrize("text", VALUES)
def test_value(text):
    [row] = sql(f"SET 'table.local-time-zone' = 'GMT+08:00'; SELECT {text} AS x")
    assert (row["x"], type(row["x"])) == (VALUES[text], type(VALUES[text]))


@pytest.mark.parametrize("text", ["'); DROP TABLE batch; --", "{0} {1}", '"c0" "now"', "back\\", "%s %d", "`城市`"])
def test_text_stays_text(text):
    literal, name = "'" + text.replace("'", "''") + "'", "`" + text.replace("`", "``") + "`"
    query = f"""SELECT {name}, SUBSTRING({literal} || {name}, 1) AS both_,
        CAST(ROW({literal}) AS ROW<{name} STRING>) AS r
        FROM t WHERE {name} = {literal}"""
    assert list(sql(query, t=[{text: text}, {text: "other"}])) == [{text: text, "both_": text * 2, "r": {text: text}}]


def test_text_in_python_is_a_column_if_there_is_one():
    data = [{"user id": "u", "a-b": 1, "a": 5, "b": 3, "true": "yes"}]
    results = read(data).select("user id", "a-b", "true", gap="a - b", loud="UPPER(`user id`)", no="false")
    assert list(results) == [{"user id": "u", "a-b": 1, "true": "yes", "gap": 2, "loud": "U", "no": False}]
    with pytest.raises(PanewiseError, match="Did you mean 'user id'"):
        list(read(data).select("usr id"))
    with pytest.raises(PanewiseError, match="Syntax error"):
        list(read(data).filter("a >"))


def test_untyped_text_is_read_as_its_use_asks(tmp_path):
    (path := tmp_path / "t.csv").write_text("id,n,day\n007,10,2024/03/14\n7,9.5,2024/03/15\n")
    assert rows("SELECT id, n * 2, DAYOFMONTH(`day`) FROM t WHERE id = '007' OR n < 10", t=path) == [
        ("007", 20, 14),
        ("7", 19, 15),
    ]


def test_nested_fields():
    data = [{"user": {"name": "a", "tags": ["x"]}}, {"user": {"name": "b", "tags": []}}]
    assert rows("SELECT t.user.name, user.tags[1] FROM t WHERE user.name <> 'c'", t=data) == [("a", "x"), ("b", None)]


def test_a_nested_field_may_appear_later_but_a_wrong_name_is_an_error():
    job = live("SELECT user.age FROM t")
    assert plain(job.push(user={"name": "a"}) + job.push(user={"age": 7})) == [(None,), (7,)]
    with pytest.raises(PanewiseError, match="Did you mean 'name'"):
        rows("SELECT user.nme FROM t", t=[{"user": {"name": "a"}}])


def test_a_column_that_widens_is_computed_with_rightly():
    job = live(f"SELECT SUM(v * 1.5), MAX(v / 2) FROM {tumble()} GROUP BY {BOUNDS}")
    for value in (None, 1, 2.5):
        job.push(events((1, "a", value)))
    assert plain(job.close()) == [(5.25, 1.25)]


def test_widening_changes_no_text():
    text = "SELECT CAST(v * 2 AS STRING), CONCAT(v, ''), JSON_ARRAY(v), CAST(CAST(v AS DOUBLE) AS STRING) FROM t"
    expected = [("2", "1", "[1]", "1.0"), ("5", "2.5", "[2.5]", "2.5"), ("40000000", "20000000", "[20000000]", "2.0E7")]
    job, given = live(text), [{"v": value} for value in (1, 2.5, 20_000_000)]
    assert [row for one in given for row in plain(job.push(one))] == plain(live(text).push(given)) == expected


def test_a_division_depends_on_its_operands_alone(tmp_path):
    (path := tmp_path / "d.csv").write_text("7\n")
    ddl = f"CREATE TABLE d (n INT) WITH ('connector' = 'filesystem', 'format' = 'csv', 'path' = '{path}');"
    items = "7 / 2, n / 2, c / 2 FROM (SELECT n, COUNT(*) AS c FROM d GROUP BY n) AS d"
    assert rows(f"{ddl} SELECT {items}") == [(3, 3, 0)]
    assert rows(f"{ddl} SELECT v / 2, {items} JOIN u ON v = n", u=[{"v": 7}]) == [(3.5, 3, 3, 0)]
    assert rows("SELECT 7 / 2, IF(v > 0, 7, 0) / 2 FROM u", u=[{"v": 7}]) == [(3, 3.5)]
    assert list(read([{"v": 7}]).select(half="7 / 2")) == [{"half": 3.5}]


def test_untyped_text_compares_numbers_by_value_and_before_words():
    given = [{"a": a, "b": b} for a, b in [("9", "100"), ("n/b", "100"), ("x", "y"), ("w", "z"), ("v", "7")]]
    assert [row[0] for row in rows("SELECT a, a || b FROM t WHERE a < b", t=given)] == ["9", "x", "w"]


def test_only_the_rows_that_need_a_value_can_fail():
    given = [{"k": key} for key in ("0", "x", "2")]
    guarded = "CASE WHEN k = 'x' THEN -1 WHEN CAST(k AS INT) = 0 THEN 0 ELSE 4 / CAST(k AS INT) END"
    assert rows(f"SELECT {guarded}, COALESCE(k, CAST(1 / 0 AS STRING)) FROM t", t=given) == [
        (0, "0"),
        (-1, "x"),
        (2, "2"),
    ]
    assert rows("SELECT k FROM t WHERE CAST(k AS INT) > 0 AND k <> 'x'", t=given) == [("2",)]


def test_a_value_that_fails_stops_a_file_with_its_line(tmp_path):
    (path := tmp_path / "t.csv").write_text("k\n1\n2\nx\n")
    with pytest.raises(
        PanewiseError, match=r"t.csv, line 4: CAST\(k AS INT\) cannot be computed: 'x' is not a whole number"
    ):
        rows("SELECT CAST(k AS INT) FROM t", t=path)
    assert rows("SELECT CAST(k AS INT) FROM t WHERE k <> 'x'", t=path) == [(1,), (2,)]


def test_a_value_that_fails_is_a_reject_on_a_live_input():
    rejects = []
    job = live("SELECT v * v FROM t WHERE CAST(k AS INT) > 0", rejects=rejects)
    assert plain(job.push(events((1, "1", 3), (2, "x", 4), (3, "0", 2**40), (4, "1", 2**40), (5, "2", 5)))) == [
        (9,),
        (25,),
    ]
    assert [(reject.reason, reject.row["k"]) for reject in rejects] == [("unreadable", "x"), ("unreadable", "1")]
    assert (job.summary.filtered, job.summary.rejected) == (1, 2)


def test_the_clock_is_the_jobs():
    assert plain(live("SELECT CURRENT_TIMESTAMP, RAND() < 1, LENGTH(UUID()) FROM t").push(k=1)) == [(0, True, 36)]


def test_common_functions_load_neither_duckdb_nor_pandas(tmp_path):
    (path := tmp_path / "t.csv").write_text("ts,k\n2024-01-01 00:00:01,a\n")
    query = f"""SELECT k AS who FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY {BOUNDS} ORDER BY n DESC, k) AS place
        FROM (SELECT {BOUNDS}, k, COUNT(*) AS n FROM {tumble()} GROUP BY {BOUNDS}, k)) WHERE place <= 10"""
    common = """SELECT CASE WHEN LOWER(k) IN ('a', 'b') THEN REGEXP_EXTRACT(k, '(&|^)(.*)', 2) END,
        SPLIT_INDEX(k, '/', 0), TRY_CAST(k AS INT),
        DATE_FORMAT(ts + INTERVAL '1' DAY, 'HH:mm'), 0.908 * LENGTH(k), CAST(HOUR(ts) / 7e0 AS STRING),
        JSON_VALUE(JSON_OBJECT('a' VALUE k), '$.a'), TO_TIMESTAMP(k), SUBSTRING(k, 1, 2) FROM t WHERE k LIKE 'a%'"""
    program = f"""
import sys, panewise
assert len(panewise.read({str(path)!r}).select("k").to_arrow()) == 1 and "sqlglot" not in sys.modules
assert len(panewise.sql({query!r}, t={str(path)!r}).to_arrow()) == 1 and "duckdb" not in sys.modules
assert len(panewise.sql({common!r}, t={str(path)!r}).to_arrow()) == 1 and "duckdb" not in sys.modules
assert len(panewise.sql("SELECT MD5(k) FROM t", t={str(path)!r}).to_arrow()) == 1 and "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_hash_codes_are_those_of_flink():
    given = [("", 0, 0), ("hello world!", -7, -5 * 10**9), ("polygenelubricants", 2**31 - 1, 5 * 10**9)]
    given += [("上海😀 a longer text", None, -1), (None, 1, 1)]
    table = [dict(zip("sib", row, strict=True)) for row in given]
    assert rows("SELECT HASH_CODE(s), HASH_CODE(CAST(i AS INT)), HASH_CODE(b) FROM t", t=table) == [
        (0, 0, 0),
        (217287203, -7, 705032702),
        (-(2**31), 2**31 - 1, 705032705),
        (2121131061, None, 0),
        (None, 1, 1),
    ]
    constants = "HASH_CODE(-7), HASH_CODE(CAST(-1 AS BIGINT)), HASH_CODE(1.5E0), HASH_CODE('hello world')"
    assert rows(f"SELECT {constants} FROM t", t=table[:1]) == [(-7, 0, 1073217536, 1794106052)]
