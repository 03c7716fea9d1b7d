"""Keys are their spelling, numbers among words order by value, and batches change nothing."""

import json
import random
from collections import Counter
from decimal import Decimal

import pyarrow as pa
import pytest
from support.inputs import T0, rows_of
from support.transcripts import Interpreted

from panewise import ManualClock, Session, Tumbling, agg, read, sql, triggers
from panewise.columns.required import RequiredColumns, TypeHint
from panewise.columns.schema import schema_text
from panewise.connectors.decoding import Decoder
from panewise.connectors.sources.choice import source_for
from panewise.operators.contract import OperatorMetrics
from panewise.plan.endpoints import Control, Reading
from panewise.plan.node import Scan

SPELLINGS = [
    "1",
    "7",
    "007",
    "-0",
    "1.1",
    "1.10",
    "1.0",
    "2.5",
    "1e3",
    "true",
    "TRUE",
    "n/a",
    "x",
    "12345678901234567.1",
]
HOURS = "FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' HOUR) GROUP BY window_start, window_end"


def csv_of(values):
    return "ts,v\n" + "".join(f"{T0},{value}\n" for value in values)


def spelled(value):
    return value if isinstance(value, str) else json.dumps(value)


@pytest.mark.parametrize("seed", range(12))
def test_a_key_is_its_spelling_wherever_the_file_is_cut(saved, block, seed):
    chance = random.Random(seed)
    kinds = chance.sample(SPELLINGS, chance.randint(1, 4))
    values = [value for kind in kinds * 2 for value in [kind] * chance.randint(1, 9)]
    block(chance.choice([20, 100, 1 << 20]))
    stream = read(saved(csv_of(values)), time="ts")
    counts = rows_of(stream.key_by("v").window(Tumbling("1h")).aggregate(n=agg.count()))
    assert {spelled(row["v"]): row["n"] for row in counts} == Counter(values)
    assert rows_of(stream.window(Tumbling("1h")).aggregate(n=agg.count_distinct("v")))[0]["n"] == len(kinds)


@pytest.mark.parametrize("copies", [1, 100])
@pytest.mark.parametrize(
    ("texts", "keys"),
    [(["1", "20"], [1, 20]), (["1.5", "0.25"], [0.25, 1.5]), (["true"], [True]), (["1.1", "1.10"], ["1.1", "1.10"])],
)
def test_keys_are_numbers_while_they_print_back(saved, texts, keys, copies):
    lines = "".join(f'{{"ts": {T0}, "v": {text}}}\n' for text in texts * copies)
    for path in (saved(csv_of(texts * copies)), saved(lines, "in.jsonl")):
        found = sorted(row["v"] for row in sql(f"SELECT v {HOURS}, v", t=path))
        assert [(type(key), key) for key in found] == [(type(key), key) for key in keys]


def test_a_join_matches_spellings_and_a_condition_values(saved):
    left, right = saved("k,w\n1.1,1.10\n1.10,2\n", "a.csv"), saved("k,name\n1.10,ten\n", "b.csv")
    assert [row["w"] for row in sql("SELECT a.w FROM a JOIN b ON a.k = b.k AND b.name <> ''", a=left, b=right)] == [2]
    assert len(list(sql("SELECT * FROM a WHERE k = w", a=left))) == 1


def test_a_key_that_is_also_a_condition_is_a_boolean(saved):
    path = saved(csv_of(["True", "False", "True"]))
    query = f"SELECT v, COUNT(*) FILTER (WHERE v) AS n, SUM(CASE WHEN NOT v THEN 1 ELSE 0 END) AS m {HOURS}, v"
    assert sorted(tuple(row.values()) for row in sql(query, t=path)) == [(False, 0, 1), (True, 2, 0)]


ORDERED = [
    "-10.5",
    "-2",
    "007",
    "7",
    "9",
    "10",
    "1e3",
    "9007199254740992",
    "9007199254740993",
    "1" + "0" * 22,
    "1a",
    "b",
]


@pytest.mark.parametrize("seed", range(6))
def test_numbers_among_words_order_by_value(saved, seed):
    chance = random.Random(seed)
    values = chance.sample(ORDERED, 5)
    ordered = sorted(values, key=ORDERED.index)
    lines = [f"{T0},door,open,open\n"] * 20 + [f"{T0},heat,{value},{chance.choice(values)}\n" for value in values]
    path = saved("ts,k,v,w\n" + "".join(lines))
    stream = read(path, time="ts").filter("k = 'heat'")
    measures = {"low": agg.min("v"), "high": agg.max("v"), "at": agg.max_by("v", "v")}
    for options in ({}, {"trigger": triggers.EventTime()}, {"trigger": Interpreted()}):
        [row] = stream.window(Tumbling("1h"), **options).aggregate(**measures)
        assert [row[name] for name in measures] == [ordered[0], ordered[-1], ordered[-1]]
    counts = stream.key_by("v").window(Tumbling("1h")).aggregate(n=agg.count())
    assert [row["v"] for row in counts.top(2, by="v")] == ordered[:-3:-1]
    assert [row["v"] for row in sql("SELECT v FROM t WHERE k = 'heat' ORDER BY v", t=path)] == ordered
    for row in sql("SELECT v, w, v < w AS less FROM t WHERE k = 'heat'", t=path):
        assert row["less"] == (ORDERED.index(row["v"]) < ORDERED.index(row["w"]))
    by_letters = sql("SELECT CAST(v AS STRING) AS s FROM t WHERE k = 'heat' ORDER BY s", t=path)
    assert [row["s"] for row in by_letters] == sorted(values)


JOBS = {
    "cast": lambda rows: rows.key_by(k="CAST(n * 2 AS STRING)").window(Tumbling("3s")).aggregate(n=agg.count()),
    "key": lambda rows: rows.key_by("v").window(Session("2s")).aggregate(total=agg.sum("n"), high=agg.max("n")),
    "values": lambda rows: rows.window(Tumbling("4s")).aggregate(
        all=agg.collect("v"), last=agg.last("v"), kinds=agg.count_distinct("w")
    ),
    "general": lambda rows: (
        rows.key_by("w").window(Tumbling("4s"), trigger=triggers.Count(2)).aggregate(v=agg.first("v"))
    ),
    "functions": lambda rows: rows.select(v=lambda row: repr(row.get("v")), n="CONCAT(n / 2, '')", x="o.x"),
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", JOBS)
def test_batch_size_changes_no_result_as_columns_widen(name, seed):
    chance = random.Random(seed)

    def value(index, ladder):
        return chance.choice(ladder[: 1 + index * len(ladder) // 24])

    anything = [None, 1, 2, 2.5, True, "x"]
    rows = [
        {"ts": T0 + 700 * n, "v": value(n, anything), "w": value(n, anything), "n": value(n, [1, 3, 2.5])}
        | {"o": value(n, [[], {"x": 1}, {"x": 0.5}, {"x": Decimal("0.25")}, {"x": "a"}])}
        for n in range(24)
    ]

    def results(size):
        job = JOBS[name](read(time="ts", watermark="0s")).configure(notice=lambda text: None).start(ManualClock())
        found = [row for start in range(0, len(rows), size) for row in job.push(rows[start : start + size])]
        return sorted(map(repr, found + job.close()))

    assert results(1) == results(5) == results(24)


def test_a_followed_file_widens_at_the_same_row_however_it_is_read(saved, block):
    def results(size, name, text):
        block(size)
        found = iter(read(saved(text, name), time="ts", watermark="0s", follow=True).select("v", n="CONCAT(n * 2, '')"))
        return [repr(next(found)) for _ in range(4)]

    pairs = [("1", "1"), ("1.50", "2"), ('"x"', "2.5"), ("1.50", "1")]
    lines = "".join(f'{{"ts": {T0}, "v": {v}, "n": {n}}}\n' for v, n in pairs)
    table = "ts,v,n\n" + "".join(f"{T0},{v},{n}\n" for v, n in pairs)
    assert results(8, "a.jsonl", lines) == results(1000, "a.jsonl", lines * 50) == results(1000, "a.csv", table)


def declared(path, columns, query):
    options = f"'connector' = 'filesystem', 'path' = '{path}', 'format' = 'json'"
    return [tuple(row.values()) for row in sql(f"CREATE TABLE t ({columns}) WITH ({options}); {query}")]


@pytest.mark.parametrize("size", [8, 1 << 20])
def test_fields_that_differ_only_in_case_are_two_fields(saved, block, size):
    block(size)
    rows = [{"t": 1, "T": "x", "d": {"p": 2, "P": "y"}}, {"T": "z", "d": {"P": "w"}}]
    path = saved("".join(json.dumps(row) + "\n" for row in rows), "in.jsonl")
    both, one = [(1, "x", 2, "y"), (None, "z", None, "w")], [(2, 4), (None, None)]
    query = "SELECT t AS a, `T` AS b, d.p AS c, d.`P` AS e FROM t"
    assert declared(path, "t INT, `T` STRING, d ROW<p INT, `P` STRING>", query) == both
    assert declared(path, "t INT, d ROW<p INT>", "SELECT t * 2, d.p * 2 FROM t") == one
    for source in (path, rows):
        assert [tuple(row.values()) for row in sql(query, t=source)] == both
        assert [tuple(row.values()) for row in sql("SELECT t * 2, d.p * 2 FROM t", t=source)] == one


def test_a_field_in_another_case_stands_in_for_one_that_never_comes(saved):
    path = saved('{"userId": 1, "d": {"P": 2}}\n', "in.jsonl")
    assert declared(path, "userid INT, d ROW<p INT>", "SELECT userid, d.p FROM t") == [(1, 2)]


@pytest.mark.parametrize(("value", "values"), [("CARDINALITY(e)", [0, 1]), ("e.page", [None, "a"])])
def test_the_use_of_a_field_decides_between_arrays_and_objects(value, values):
    rejects = []
    job = read().select(v=value).configure(rejects=rejects.append).start()
    odd_first = [{"page": "a"}, [1]] if values[0] == 0 else [[1], {"page": "a"}]
    assert [row["v"] for e in ([], *odd_first) for row in job.push(e=e)] == values
    assert len(rejects) == 1


def test_keys_that_format_1_saved_as_numbers_go_on_by_value(saved):
    source, required = source_for(saved("v\n4.0\nn/a\n")), RequiredColumns().using([("v", TypeHint.KEY)])
    floats = {"mark": ".", "type": schema_text(pa.schema([("", pa.float64())])), "members": []}
    state = {"read": 1, "columns": ["v"], "readers": {"v": floats}}
    for _ in range(2):  # and so does the checkpoint that follows
        decoder = Decoder(Scan((), source, Reading()), required)
        decoder.restore(state)
        [chunk] = source.read(required, None, Control())
        assert decoder.admit(decoder.prepare(chunk), OperatorMetrics(), 0).rows["v"].to_pylist() == [4.0, None]
        state = decoder.state()


def test_names_that_differ_only_in_case_stay_two_in_every_clause(saved, tmp_path):
    rows = [{"q": 1, "Q": 5}, {"q": 2, "Q": 3}]
    assert list(sql("SELECT q, `Q` FROM t ORDER BY `Q`", t=rows)) == rows[::-1]
    assert list(sql("SELECT * FROM (SELECT q * 2 AS `Q`, q FROM t) WHERE q = 1", t=rows)) == [{"Q": 2, "q": 1}]
    assert declared(saved('{"q": 1}', "a.json"), "q INT, `Q` AS q * 2", "SELECT * FROM t") == [(1, 2)]
    target = (
        f"CREATE TABLE o (q INT, `Q` INT) WITH ('connector' = 'filesystem', 'path' = '{tmp_path}/o', 'format' = 'json')"
    )
    sql(f"{target}; INSERT INTO o VALUES (1, 2); INSERT INTO o (`Q`) VALUES (3)").write()
    assert {(row["q"], row["Q"]) for row in read(tmp_path / "o")} == {(1, 2), (None, 3)}


def test_a_column_of_a_join_is_not_retyped_by_one_that_is_named_alike(saved):
    left, right = saved("id,size,v1\n1,3,4\n", "a.csv"), saved("id,size,v\n1,007,XL\n", "b.csv")
    for join in (read(left).join, read(left).lookup):
        assert list(join(read(right), on="id").select(a="size * 2", b="size_right")) == [{"a": 6, "b": "007"}]
    assert list(sql("SELECT v1 * 2 AS a, v FROM a JOIN b ON a.id = b.id", a=left, b=right)) == [{"a": 8, "v": "XL"}]


@pytest.mark.parametrize(
    ("query", "count"),
    [
        ("SELECT COUNT(*) FROM text JOIN fractions ON text.k = fractions.k", 1),
        ("SELECT COUNT(*) FROM text WHERE k IN (SELECT k FROM fractions)", 1),
        ("SELECT COUNT(DISTINCT ROW(k, 1)) FROM alike", 2),
        ("SELECT COUNT(DISTINCT k) FROM lists CROSS JOIN UNNEST(a) AS u (k)", 2),
        ("SELECT COUNT(DISTINCT k) FROM (SELECT k FROM text UNION ALL SELECT k FROM flags)", 3),
    ],
)
def test_keys_keep_their_spelling_wherever_they_meet(saved, query, count):
    keys = {"text": "1.1\n1.10\ntrue", "fractions": "1.1", "alike": "1.1\n1.10", "flags": "true"}
    tables = {name: saved(f"k\n{lines}\n", f"{name}.csv") for name, lines in keys.items()}
    assert list(sql(query, lists=saved('{"a": [1.1, 1.10]}', "a.jsonl"), **tables)) == [{"EXPR$0": count}]
