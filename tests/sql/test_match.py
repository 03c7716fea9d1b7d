"""MATCH_RECOGNIZE beyond what is recorded from Flink: untyped input, state, failures, limits and kills."""

import json
import random
import time
from decimal import Decimal

import numpy as np
import pytest
from support.command import launch, rows_in
from support.querying import at, events, live, plain, rows

from panewise import ManualClock, read, sql
from panewise.errors import InputError, UsageError


def query(measures, pattern, define, skip="PAST LAST ROW", order="ts"):
    return f"""SELECT * FROM t MATCH_RECOGNIZE (PARTITION BY k ORDER BY {order} MEASURES {measures}
        AFTER MATCH SKIP {skip} PATTERN {pattern} DEFINE {define}) AS m"""


def test_untyped_text_is_read_as_the_pattern_uses_it(tmp_path):
    lines = ["3,007,9.5,b", "1,007,9,a", "2,7,1,c", "2,007,10,a", "4,007,2,d"]
    (path := tmp_path / "t.csv").write_text("ts,k,v,note\n" + "".join(f"2024-01-01 00:00:0{line}\n" for line in lines))
    measures = """AVG(A.v) AS mean, SUM(CAST(A.v AS DECIMAL(4, 1))) AS total, MAX(A.note) AS most,
        LISTAGG(note) AS notes,
        COUNT(*) FILTER (WHERE v > 9) AS high, VAR_POP(A.v * 2) AS spread,
        FIRST(A.v + 1) AS head, MATCH_ROWTIME() AS ended"""
    [found] = rows(query(measures, "(A+ B)", "A AS A.v >= 9, B AS B.v < MIN(A.v)"), t=path)
    assert found == ("007", 9.5, Decimal("28.5"), "b", "a,a,b,d", 2, pytest.approx(2 / 3), 10, 4)


def test_a_column_may_widen_in_the_middle_of_a_match():
    job = live(query("SUM(A.v) AS total", "(A{3} B)", "B AS B.v > A.v"), "1s")
    for second, value in enumerate([None, 1, 2.5, 3]):
        assert job.push(events((second, "a", value))) == []
    assert plain(job.close()) == [("a", 3.5)]


def test_within_frees_partial_matches_and_what_waited_for_them():
    job = live(
        query(
            "FIRST(v) AS head, MATCH_ROWTIME() AS ended",
            "(A B* C) WITHIN INTERVAL '10' SECOND",
            "A AS v > 0, B AS v < A.v, C AS v = A.v",
        )
    )
    empty = job.state_bytes
    assert job.push(events((0, "a", 9), (1, "a", 5), (2, "a", 5), (3, "b", 1))) == []
    assert job.advance(watermark=at(9)) == []
    assert plain(job.advance(watermark=at(10))) == [("a", 5, 10)]
    job.push(events(*((20 + key / 1000, str(key), 1) for key in range(1000))))
    job.advance(watermark=at(21))
    held = job.state_bytes
    job.advance(watermark=at(31))
    assert job.state_bytes < empty + (held - empty) / 5


def test_late_rows_are_rejected():
    job = live(query("B.v AS v", "(A B)", "A AS TRUE"), rejects=(rejects := []))
    assert plain(job.push(events((5, "a", 1), (2, "a", 2), (6, "a", 3))) + job.close()) == [("a", 3)]
    assert [reject.reason for reject in rejects] == ["late"]


def test_processing_time():
    text = query("B.v AS v", "(A B)", "B AS B.v > A.v", order="arrived").replace("FROM t", "FROM p")
    job = live(f"WITH p AS (SELECT k, v, PROCTIME() AS arrived FROM t) {text}")
    assert plain(job.push([{"k": "a", "v": v} for v in (2, 1, 3)]) + job.advance(by="1s")) == [("a", 3)]


def test_one_key_with_many_rows():
    given = events(*((row / 1000, "a", row % 7) for row in range(20_000)))
    found = rows(
        query("COUNT(*) AS n", "(A B+ C)", "A AS v = 0, B AS v > LAST(v, 1), C AS v = 0", "TO LAST C"), t=given
    )
    assert found == [("a", 8)] * (19_999 // 7)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            query("A.v AS v", "(A B)", "B AS 10 % B.v = 0 AND A.v > 0"),
            "the condition of B cannot be computed: division by zero",
        ),
        (query("SUM(10 % v) AS v", "(A B)", "A AS v = 1"), "a measure cannot be computed: division by zero"),
        (query("A.v AS v", "(A B? C)", "A AS v = 1, B AS v = 5, C AS v <= 1", "TO FIRST B"), "has no row for it"),
    ],
)
def test_a_match_that_fails_stops_a_file_and_costs_a_live_job_only_itself(text, words):
    given = events((1, "a", 1), (2, "a", 0), (1, "b", 1), (2, "b", 5), (3, "b", 1))
    with pytest.raises(InputError, match=words):
        rows(text, t=given)
    job = live(text, "5s", rejects=(rejects := []))
    assert {row["k"] for row in job.push(given) + job.close()} == {"b"}
    assert [(reject.row["k"], words in reject.detail) for reject in rejects] == [("a", True)]


@pytest.mark.parametrize("pattern", ["(A+ D)", "(A+? B+? C+? D)"])
def test_a_key_with_too_many_partial_matches_costs_the_others_nothing(pattern):
    text = query("D.v AS v", pattern, "A AS v = 1, D AS v = 2")
    given = events(*((row / 1000, "a", 1) for row in range(10_100 if pattern == "(A+ D)" else 200)))
    given += events(*((20 + row, "b", value) for row, value in enumerate([1, 1, 1, 2])))
    job = live(text, "1m", rejects=(rejects := []))
    assert plain(job.push(given) + job.close()) == [("b", 2)]
    assert ["more than 10,000 partial matches" in reject.detail for reject in rejects] == [True]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (query("A.v AS v", "(A | B)", "A AS TRUE"), r"\| in a pattern"),
        (query("A.v AS v", "((A B)+ C)", "A AS TRUE"), "quantifier for a group"),
        (query("A.v AS v", "(A* B?)", "A AS TRUE"), "could match no rows"),
        (query("A.v AS v", "(A B A)", "A AS TRUE"), "comes twice"),
        (query("A.v AS v", "(A{3,2})", "A AS TRUE"), "can take no row"),
        (query("A.v AS v", "(UP)", "UPP AS TRUE"), "Did you mean 'UP'"),
        (query("SUM(A.v + B.v) AS v", "(A B)", "A AS TRUE"), "more than one variable"),
        (query("A.v AS v", "(A B)", "B AS v > PREV(v)"), r"use LAST\(A.x, 1\)"),
        (query("A.v AS v", "(A B)", "B AS v + 1"), "condition of B must be true or false"),
        (query("A.vv AS v", "(A B)", "B AS TRUE"), "no column 'vv'"),
        (query("A.v AS v", "(A)", "A AS TRUE", order="ts DESC"), "ascending"),
    ],
)
def test_mistakes(text, words):
    with pytest.raises(UsageError, match=words):
        rows(text, t=events((1, "a", 1)))


@pytest.mark.parametrize("within", ["", "WITHIN INTERVAL '40' SECOND"])
@pytest.mark.parametrize("pattern", ["A B+ C", "A B*? C", "A B{3,25} C", "A+? B{2,} C", "A B? C+?"])
def test_long_matches_are_the_same_in_leaps_as_row_by_row(pattern, within, monkeypatch):
    rng = np.random.default_rng(len(pattern + within))
    table = events(
        *zip(range(900), rng.choice(["a", "b"], 900).tolist(), rng.integers(0, 40, 900).tolist(), strict=True)
    )
    text = f"""SELECT * FROM t MATCH_RECOGNIZE (
        PARTITION BY k ORDER BY ts
        MEASURES FIRST(A.ts) AS began, COUNT(B.v) AS n, SUM(B.v) AS total, MATCH_ROWTIME() AS ended
        PATTERN ({pattern}) {within}
        DEFINE A AS A.v < 5, B AS B.v > LAST(A.v) AND SUM(B.v) < 700, C AS C.v <= A.v OR COUNT(B.v) = 20)"""

    def matches():
        job = live(text)
        return [match for start in range(0, 900, 130) for match in job.push(table[start : start + 130])] + job.close()

    in_leaps = matches()
    monkeypatch.setattr("panewise.operators.match.search._LEAP_ROWS", 0)
    assert in_leaps == matches() != []


RISING = query(
    "FIRST(A.v) AS low, SUM(v) AS total", "(A B+ C) WITHIN INTERVAL '1' MINUTE", "B AS v > LAST(v, 1), C AS v < B.v"
)


def walks(count, keys):
    draw = random.Random(1)
    return [
        {"ts": at(row / 10 - draw.random()).isoformat(), "k": f"k{draw.randrange(keys)}", "v": draw.randrange(100)}
        for row in range(count)
    ]


def test_state_on_disk_changes_no_match():
    given = walks(6000, 100)
    job = sql(RISING, t=read(), watermark="2s").configure(memory="100KB").start(ManualClock())
    found = [row for start in range(0, len(given), 1000) for row in job.push(given[start : start + 1000])] + job.close()
    assert sorted(plain(found)) == sorted(rows(RISING, t=given)) and len(found) > 500


def test_kills_change_no_match(tmp_path):
    """The job reports its progress through a function, and dawdles there."""
    given, draw = walks(1500, 20), random.Random(2)
    (tmp_path / "in").mkdir()
    (tmp_path / "steps.py").write_text(
        "import time\ndef seen(step: int | None) -> bool:\n"
        "    if step is not None:\n        print(step, flush=True)\n        time.sleep(0.03)\n    return True\n"
    )
    (tmp_path / "job.sql").write_text(f"""CREATE FUNCTION seen AS 'steps.seen' LANGUAGE PYTHON;
        CREATE TABLE files (ts TIMESTAMP(6), k STRING, v INT, step INT, WATERMARK FOR ts AS ts - INTERVAL '2' SECOND)
        WITH ('connector' = 'filesystem', 'format' = 'json', 'path' = 'in/t.jsonl', 'source.monitor-interval' = '1s');
        CREATE VIEW t AS SELECT * FROM files WHERE seen(step); {RISING}""")
    given.append({"ts": at(1000).isoformat(), "k": "end", "v": 0})
    options = ("--output", "out/", "--format", "jsonl", "--checkpoint", "saved", "--checkpoint-every", "10ms")
    (tmp_path / "in" / "t.jsonl").touch()
    for steps in (range(20), range(20, 40), range(40, 61)):
        with (
            launch("sql", "-f", "job.sql", *options, cwd=tmp_path) as job,
            open(tmp_path / "in" / "t.jsonl", "a") as file,
        ):
            try:
                for step in steps:
                    first, *others = given[25 * step : 25 * step + 25]
                    file.write("".join(json.dumps(row) + "\n" for row in (first | {"step": step}, *others)))
                    file.flush()
                    assert any(int(line) == step for line in job.stdout), job.stderr.read()
                if step == 60:
                    job.terminate()
                    assert job.wait(120) == 0, job.stderr.read()
                time.sleep(draw.uniform(0, 0.05))
            finally:
                job.kill()
    found = [row for part in sorted((tmp_path / "out").glob("part*")) for row in rows_in(part.read_text())]
    assert plain(found) == rows(RISING, t=given) and len(found) > 200


def test_a_window_may_use_the_time_of_a_matched_row():
    rises = """t MATCH_RECOGNIZE (ORDER BY ts MEASURES A.ts AS began PATTERN ((A) B) WITHIN INTERVAL '5' SECOND
        DEFINE B AS B.v > A.v)"""
    rejects = []
    job = live(
        f"SELECT window_start, COUNT(*) FROM {rises} GROUP BY TUMBLE(began, INTERVAL '10' SECOND)", "0s", rejects
    )
    results = [
        result for row in events((8, "a", 1), (9, "a", 2), (12, "a", 3), (30, "a", 0)) for result in job.push([row])
    ]
    assert (plain(results), rejects) == ([(0, 2)], [])
