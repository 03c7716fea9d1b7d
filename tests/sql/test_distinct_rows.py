"""What identifies a distinct row is the spelling of its values, whether or not its columns are listed."""

import pytest

from panewise import ManualClock, read, run, sql

LONG = 2**53 + 3


@pytest.fixture
def saved(tmp_path):
    def save(name, *lines):
        (tmp_path / name).write_text("\n".join(lines) + "\n")
        return tmp_path / name

    return save


def values(rows):
    return sorted(str(next(iter(row.values()))) for row in rows)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT DISTINCT * FROM a", ["1.1", "1.10"]),
        ("SELECT DISTINCT * FROM j", ["1.1", "1.10"]),
        ("SELECT DISTINCT * FROM a WHERE k IS NOT NULL", ["1.1", "1.10"]),
        ("SELECT DISTINCT * FROM (SELECT * FROM a) AS renamed (x)", ["1.1", "1.10"]),
        ("SELECT * FROM a UNION SELECT * FROM b", ["1.1", "1.10", "1.100"]),
        ("SELECT k FROM a UNION SELECT * FROM b", ["1.1", "1.10", "1.100"]),
        ("SELECT k FROM a INTERSECT SELECT * FROM b", ["1.10"]),
        ("SELECT k FROM a EXCEPT SELECT * FROM b", ["1.1"]),
    ],
)
def test_a_star_keeps_spellings_apart(saved, query, expected):
    tables = {
        "a": saved("a.csv", "k", "1.1", "1.10", "1.1"),
        "b": saved("b.csv", "other", "1.10", "1.100"),
        "j": saved("j.jsonl", '{"k": 1.1}', '{"k": 1.10}', '{"k": 1.1}'),
    }
    assert values(sql(query, **tables)) == expected


def test_distinct_with_no_keys_keeps_spellings_apart_for_its_own_output_alone(saved):
    rows = read(saved("a.csv", "k,n", "1.1,1", "1.10,1", "1.1,1"))
    assert list(rows.distinct()) == [{"k": "1.1", "n": 1}, {"k": "1.10", "n": 1}]
    assert values(rows.select(renamed="k").distinct()) == ["1.1", "1.10"]
    distinct, passed = [], []
    run(rows.distinct().to(distinct.append), rows.to(passed.append))
    assert (values(distinct), [row["k"] for row in passed]) == (["1.1", "1.10"], [1.1, 1.1, 1.1])


def test_objects_and_arrays_of_distinct_rows_keep_their_shape(saved):
    lines = [f'{{"d": {{"x": {x}, "n": 1}}, "a": [{item}]}}' for x, item in [("1.1", "2.5"), ("1.10", "2.5")] * 2]
    rows = read(saved("a.jsonl", *lines, '{"d": {"x": 1.1, "n": 1}, "a": [2.50]}'))
    expected = [{"d": {"x": x, "n": 1}, "a": [item]} for x, item in [("1.1", "2.5"), ("1.10", "2.5"), ("1.1", "2.50")]]
    assert list(rows.distinct()) == expected
    assert list(rows.select("d", "a").distinct()) == expected
    assert values(rows.distinct().select("d.n")) == ["1", "1", "1"]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT * FROM a UNION SELECT * FROM b",
        "SELECT k FROM b UNION SELECT k FROM a",
        "SELECT k FROM (SELECT k FROM a UNION ALL SELECT k FROM b) GROUP BY k",
        "SELECT k FROM (SELECT k FROM a GROUP BY k) UNION SELECT k FROM b",
    ],
)
def test_a_union_with_floats_does_not_merge_long_integers(saved, query):
    fractions = saved("b.csv", "k", "1.5")
    long = saved("a.csv", "k", str(LONG), str(LONG + 1))
    assert values(sql(query, a=long, b=fractions)) == ["1.5", str(LONG), str(LONG + 1)]
    assert sorted(row["k"] for row in sql(query, a=saved("c.csv", "k", "2"), b=fractions)) == [1.5, 2]


def test_a_union_turns_to_text_when_a_long_integer_comes():
    job = read().union(read([{"k": 1.5}, {"k": 2.0}])).distinct().start(ManualClock())
    results = [result for k in (2, LONG, LONG + 1, 2, LONG + 1, LONG) for result in job.push({"k": k})] + job.close()
    assert len(results) == 4
    assert str(LONG + 1) in values(results)
