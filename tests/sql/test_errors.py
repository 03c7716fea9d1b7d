"""Mistakes, and SQL that is not supported: each is refused with its place and the way out."""

import re
import sys

import pyarrow as pa
import pytest
from support.querying import BOUNDS, events, live, rows, tumble

from panewise import PanewiseError, sql

T = pa.Table.from_pylist(events((1, "a", 1), (4, "b", 2)))
SOCKET = "WITH ('connector' = 'socket', 'hostname' = 'localhost', 'port' = '9', 'format' = 'json');"


def refusal(text, run=lambda text: rows(text, t=T)):
    with pytest.raises(PanewiseError) as caught:
        run(text)
    return str(caught.value)


def test_an_error_has_a_line_a_column_and_a_caret():
    assert refusal("SELECT k,\n  '城市' || kk\nFROM t") == (
        "There is no column 'kk'. Did you mean 'k'? The columns are: 'ts', 'k', 'v'.\n"
        "Line 2, column 11:\n"
        "    '城市' || kk\n"
        "              ^"
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("SELEC 1", "Did you mean 'SELECT'?"),
        ("SELECT k, FROM t", "expected an expression, but found 'FROM'"),
        ("SELECT 'a FROM t", "never closed"),
        ("SELECT (v FROM t", "expected )"),
        ("SELECT * FROM tt", "no table 'tt'. Did you mean 't'?"),
        ("SELECT user FROM t", "no column 'user'"),
        ("SELECT x.* FROM t", "No table here is called 'x'"),
        ("SELECT UPER(k) FROM t", "UPER is not supported. Did you mean 'UPPER'?"),
        ("SELECT read_text('x') FROM t", "READ_TEXT is not supported"),
        ("SELECT CUONT(k) FROM t GROUP BY v", "Did you mean 'COUNT'?"),
        ("SELECT BITMAP_OR_AGG(k) FROM t GROUP BY v", "BITMAP_OR_AGG is not supported"),
        ("SELECT k，v FROM t", "Type , instead"),
        ("SELECT k FROM t WHERE k = ‘a’", "Type ' instead"),
        ('SELECT k FROM t WHERE k = "a"', "put it in single quotes"),
        ("SELECT COUNT(*) FROM t GROUP BY window(ts, '1 day'), \"k\"", "in backticks"),
        ("SELECT window(ts, '1 day') FROM t", "goes in GROUP BY"),
        (f"SELECT TUMBLE_END(ts, INTERVAL '1' DAY) FROM {tumble()} GROUP BY {BOUNDS}", "select window_end"),
        ("SELECT UPPER(k, 1) FROM t", "UPPER takes 1 argument, but has 2"),
        ("SELECT CAST(v AS STRNG) FROM t", "Did you mean 'STRING'?"),
        ("SELECT CAST(CAST(v AS INT) AS TIMESTAMP) FROM t", "Use TO_TIMESTAMP_LTZ"),
        ("SELECT DATE_FORMAT(ts, 'GG') FROM t", "'GG' in the pattern"),
        ("SELECT REGEXP(k, '(?=a)') FROM t", "Look-around"),
        ("SELECT k FROM t WHERE v + 1", "must be true or false"),
        ("SELECT k FROM t WHERE SUM(v) > 1", "HAVING"),
        ("SELECT SUM(MAX(v)) FROM t", "inside another"),
        (
            f"SELECT * FROM {tumble()} GROUP BY {BOUNDS}, k",
            "includes 'ts', 'v', 'window_time', which GROUP BY does not",
        ),
        (f"SELECT v FROM {tumble()} GROUP BY {BOUNDS}", "'v' is neither in GROUP BY nor aggregated"),
        (f"SELECT * FROM {tumble(seconds=0)}", "longer than zero"),
        (f"SELECT * FROM {tumble(time='tss')}", "Did you mean 'ts'?"),
        ("SELECT * FROM TUMBLE(TABLE t, ts, INTERVAL '1' DAY)", "DESCRIPTOR must name"),
        ("SELECT * FROM HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '1' DAY)", "slide, size"),
        ("SELECT * FROM TUMBLE(TABLE t, DESCRIPTOR(ts), 5)", "constant interval"),
        ("SELECT * FROM CUMULATE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' DAY, INTERVAL '1' HOUR)", "swapped"),
        ("SELECT COUNT(*) FROM t GROUP BY window(ts, '1 second', '1 minute')", "swapped"),
        ("SELECT TUMBLE_END(ts, INTERVAL '2' DAY) FROM t GROUP BY TUMBLE(ts, INTERVAL '1' DAY)", "the arguments of"),
        ("SELECT k FROM t a JOIN t b ON a.v = b.v", "Write a.k or b.k"),
        ("SELECT k FROM t UNION ALL SELECT k, v FROM t", "the same number"),
        ("SELECT k FROM t GROUP BY CUBE (k, k, k, k, k, k, k)", "128 sets of keys; the limit is 64"),
        ("SELECT k FROM t LIMIT 1 OFFSET k", "OFFSET needs a whole number"),
        ("SELECT k FROM t TABLESAMPLE (1 PERCENT)", "TABLESAMPLE is not supported"),
        ("SELECT k FROM t /*+ OPTIONS('a' = 'b') */", "needs a table from CREATE TABLE"),
        ("SELECT SUM(v) OVER (ORDER BY ts ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING) FROM t", "CURRENT ROW"),
        ("SELECT * FROM t MATCH_RECOGNIZE (ORDER BY ts PATTERN (A+) DEFINE A AS v > 1)", "a greedy"),
        ("SELECT * FROM t, LATERAL TABLE(f(k))", "The function F is not supported"),
        ("CREATE FUNCTION f AS 'a.B'", "A function in Java is not supported"),
        ("INSERT OVERWRITE t SELECT 1", "INSERT OVERWRITE is not supported"),
        ("SET 'table.local-timezone' = 'UTC'", "Did you mean 'table.local-time-zone'?"),
        ("SET 'table.local-time-zone' = 'Asia/Shanghi'", "Did you mean 'Asia/Shanghai'?"),
        ("CREATE TABLE s (a INT) WITH ('connector' = 'filesytem')", "Did you mean 'filesystem'?"),
        ("CREATE TABLE s (a INT) WITH ('connector' = 'filesystem', 'format' = 'csv')", "needs the option 'path'"),
        ("CREATE TABLE s (a INT) WITH ('connector' = 'print', 'colour' = 'red')", "'colour' is not an option"),
        (f"CREATE TABLE s (a INT, WATERMARK FOR b AS b) {SOCKET}", "no column 'b'"),
        (f"CREATE TABLE s (a TIMESTAMP, WATERMARK FOR a AS NOW()) {SOCKET}", "This watermark is not supported"),
        (f"CREATE TABLE s (amount INT) {SOCKET} SELECT amont FROM s", "Did you mean 'amount'?"),
        ("CREATE TABLE s (a INT) WITH ('connector' = 'print'); INSERT INTO s SELECT k, v FROM t", "by position"),
    ],
)
def test_refusal(text, words):
    message = refusal(text)
    assert words in message
    assert message.endswith("^") or "WHERE v + 1" in text or "tss" in text


@pytest.mark.parametrize(
    "text",
    [
        "SELECT * FROM t ORDER BY v",
        f"""WITH w AS (SELECT window_end AS e FROM {tumble()} GROUP BY {BOUNDS})
        SELECT COUNT(*) FROM {tumble("w", time="e")} GROUP BY {BOUNDS}""",
    ],
)
def test_what_can_never_emit_is_refused_on_a_live_input_and_runs_on_a_file(text):
    assert "on a live input" in refusal(text, live)
    assert rows(text, t=T)


def test_the_quoted_line_hides_a_password():
    assert "hunter2" not in refusal("CREATE TABLE s (a INT) WITH ('properties.ssl.keystore.key' = 'hunter2')")
    message = refusal("CREATE TABLE s (a INT) WITH ('password' = 'hunter2')")
    assert "'password' = '*******'" in message


def test_a_live_input_needs_a_watermark():
    assert "needs a watermark" in refusal(f"SELECT * FROM {tumble()}", lambda text: live(text, watermark=None))


def test_a_hop_with_holes_runs_and_asks(capsys):
    text = "SELECT v FROM HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND, INTERVAL '2' SECOND)"
    assert rows(text, t=T) == [(1,)]
    assert capsys.readouterr().err.startswith("panewise: HOP has a slide of 10 seconds and a size of 2 seconds")


NESTINGS = {
    "brackets": lambda depth: "SELECT " + "(" * depth + "v" + ")" * depth + " FROM t",
    "calls": lambda depth: "SELECT LENGTH(" + "SUBSTRING(" * depth + "k" + ", 1, 5)" * depth + ") FROM t",
    "cases": lambda depth: "SELECT " + "CASE WHEN v > 0 THEN " * depth + "v" + " END" * depth + " FROM t",
    "signs": lambda depth: "SELECT " + "- " * (depth * 2) + "v FROM t",
    "sums": lambda depth: "SELECT v" + " + 0" * (depth * 2) + " FROM t",
    "subqueries": lambda depth: "SELECT v FROM (" * depth + "SELECT v FROM t" + ")" * depth,
    "views": lambda depth: (
        "WITH v0 AS (SELECT v FROM t)"
        + "".join(f", v{n + 1} AS (SELECT v FROM v{n})" for n in range(depth))
        + f" SELECT v FROM v{depth}"
    ),
}


@pytest.mark.parametrize("name", NESTINGS)
def test_nesting_works_up_to_the_limit_and_is_refused_past_it(name):
    limit = sys.getrecursionlimit()
    assert rows(NESTINGS[name](95), t=T[:1]) == [(1,)]
    assert "more than 100 levels" in refusal(NESTINGS[name](3000), lambda text: sql(text, t=T))
    assert sys.getrecursionlimit() == limit < 5000


def test_long_lists_are_not_nesting():
    assert rows("SELECT v FROM t WHERE " + " OR ".join(f"v = {n}" for n in range(2, 1200)), t=T) == [(2,)]


def test_a_message_words_operators_as_sql_does():
    condition = "CAST(a[1] AS INT) BETWEEN 1 AND 4 OR w LIKE 'w%' OR w IN ('p', 'q')"
    with pytest.raises(PanewiseError, match=re.escape(f"{condition} cannot be computed")):
        list(sql(f"SELECT w FROM t WHERE {condition}", t=[{"a": ["x"], "w": "x"}]))
