"""Steps over the changes of a database's table."""

import random
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta

import pyarrow as pa
import pytest
from support.changelogs import Table, in_cuts, in_order

from panewise import PROCESSING_TIME, Count, Cumulating, ManualClock, Session, Sliding, Tumbling, agg, read, sql

START = datetime(2024, 1, 1)
MEASURES = {"n": agg.count(), "total": agg.sum("v"), "most": agg.max("v"), "kinds": agg.count_distinct("v")}


def changes(draw, oldest_s):
    """Debezium's records, and the table after each. A row is changed only while it is so young."""
    table, records, tables = {}, [], []
    for second in range(90):
        young = [row for row in table.values() if row["ts"] >= f"{START + timedelta(seconds=second - oldest_s)}"]
        old = draw.choice(young) if young and draw.random() < 0.5 else None
        new = {"id": old["id"] if old else second, "k": draw.choice("ab"), "v": draw.randrange(5)}
        new["ts"] = f"{START + timedelta(seconds=second)}"
        if old and draw.random() < 0.3:
            del table[old["id"]]
            records.append({"op": "d", "before": old, "after": None})
        else:
            table[new["id"]] = new
            records.append({"op": "u" if old else "c", "before": old, "after": new})
        tables.append(list(table.values()))
    return records, tables


def source(records, **options):
    return read(records, format="debezium-json", time="ts", **options).key_by("k")


@pytest.mark.parametrize(
    "kind", [Tumbling("10s"), Sliding("12s", every="5s"), Cumulating("20s", every="5s"), Session("2s")], ids=str
)
def test_windows_hold_the_rows_that_stand(kind):
    records, tables = changes(random.Random(1), oldest_s=7)
    expected = in_order(read(tables[-1], time="ts").key_by("k").window(kind).aggregate(**MEASURES))
    for watermark in ("8s", None):
        stream = source(records, watermark=watermark).window(kind).aggregate(**MEASURES)
        assert in_order(stream.configure(rejects=pytest.fail)) == expected


@pytest.mark.parametrize("seed", range(3))
def test_a_change_counts_in_the_sliding_windows_that_are_still_open(seed):
    """The changelog is that of each id's last row. Each window holds the table as it stood when the window closed."""
    draw = random.Random(seed)
    rows = [
        {"ts": START + timedelta(seconds=s), "id": draw.randrange(9), "k": draw.choice("ab"), "v": s} for s in range(80)
    ]
    latest = read(time="ts", watermark="0s").key_by("id").distinct("last")
    stream = latest.key_by("k").window(Sliding("20s", every="5s")).aggregate(total=agg.sum("v"), least=agg.min("v"))
    results = [
        result
        for _, results in in_cuts(stream.configure(rejects=lambda reject: None), rows, draw)
        for result in results
    ]
    expected = []
    for end in (START + timedelta(seconds=s) for s in range(5, 100, 5)):
        table = {row["id"]: row for row in rows if row["ts"] <= end}  # the row at the end comes before it closes
        for key in "ab":
            start = end - timedelta(seconds=20)
            if values := [row["v"] for row in table.values() if row["k"] == key and start <= row["ts"] < end]:
                expected.append((start, end, key, sum(values), min(values)))
    assert in_order(results) == in_order(expected)


def test_a_finite_change_stream_gives_its_final_rows():
    records, tables = changes(random.Random(2), oldest_s=50)
    assert in_order(source(records).select("id", "v")) == in_order((row["id"], row["v"]) for row in tables[-1])
    expected = read(tables[-1]).key_by("k").aggregate(**MEASURES)
    assert in_order(source(records).aggregate(**MEASURES)) == in_order(expected)
    assert [row["id"] for row in source(records).key_by().top(2, by="id")] == sorted(row["id"] for row in tables[-1])[
        :-3:-1
    ]


def test_count_windows_take_the_final_rows_of_an_untimed_one():
    records, tables = changes(random.Random(2), oldest_s=50)
    counts = read(records, format="debezium-json").window(Count(1)).aggregate(id=agg.max("id"))
    assert sorted(row["id"] for row in counts) == sorted(row["id"] for row in tables[-1])


def test_a_delete_by_key_needs_no_time():
    records, tables = changes(random.Random(3), oldest_s=7)
    for record in records:
        record["before"] = {"id": record["before"]["id"]} if record["op"] == "d" else None
    stream = source(records, watermark="8s", primary_key="id").window(Tumbling("10s")).aggregate(**MEASURES)
    expected = read(tables[-1], time="ts").key_by("k").window(Tumbling("10s")).aggregate(**MEASURES)
    assert in_order(stream.configure(rejects=pytest.fail)) == in_order(expected)


@pytest.mark.parametrize(
    "step",
    [
        lambda counts: sql("SELECT k, n, UUID() AS tag, NOW() AS seen FROM t", t=counts),
        lambda counts: counts.select(tag="RAND()"),
    ],
)
def test_a_retraction_repeats_values_that_are_never_computed_alike(step):
    job, table = (
        step(read().key_by("k").aggregate(n=agg.count())).configure(notice=lambda text: None).start(ManualClock()),
        Table(),
    )
    for key in "abaab":
        table.apply(job.advance(by="1s") + job.push(k=key))
    assert len(table.sorted()) == 2


def test_a_table_keeps_a_key_while_any_of_its_rows_stands(tmp_path):
    """The sink's key is the count, which two words share for a while."""
    script = f"""CREATE TABLE counts (n BIGINT, word STRING, PRIMARY KEY (n) NOT ENFORCED)
        WITH ('connector' = 'jdbc', 'url' = 'jdbc:sqlite:{tmp_path}/a.db', 'table-name' = 'counts');
        INSERT INTO counts SELECT COUNT(*), word FROM t GROUP BY word"""

    def words():
        for word in "abb":
            yield pa.table({"word": [word]})

    sql(script, t=read(words(), watermark="0s", time=PROCESSING_TIME)).configure(notice=lambda text: None).write()
    with closing(sqlite3.connect(tmp_path / "a.db")) as database:
        assert sorted(database.execute("SELECT * FROM counts")) == [(1, "a"), (2, "b")]


@pytest.mark.parametrize("live", [False, True])
def test_a_retraction_takes_a_key_with_its_value_and_otherwise_the_earliest_equal_value(live):
    rows = [{"k": "a", "v": 1}, {"k": "b", "v": 2}, {"k": "c", "v": 1}]
    changes = [*({"op": "c", "after": row} for row in rows), {"op": "d", "before": rows[2]}]
    query = "SELECT JSON_OBJECTAGG(KEY k VALUE v), FIRST_VALUE(v) FROM t"
    timing = {"time": PROCESSING_TIME} if live else {}
    results = list(sql(query, t=read(iter(changes), format="debezium-json", **timing)))
    assert all(("_op" in result) == live for result in results)
    assert Table().apply(results).sorted() == [('{"a":1,"b":2}', 2)]


def test_a_format_is_not_ignored_for_pushed_rows():
    with pytest.raises(ValueError, match="format='debezium-json' needs a source"):
        read(format="debezium-json")
