"""Debezium's, Canal's and Maxwell's JSON."""

import json
import random
from collections import Counter
from datetime import UTC, datetime

import pytest

from panewise import PROCESSING_TIME, PanewiseError, agg, read, sql

FORMATS = ["debezium-json", "canal-json", "maxwell-json"]
WORDS = {
    "debezium-json": ("c", "u", "d"),
    "canal-json": ("INSERT", "UPDATE", "DELETE"),
    "maxwell-json": ("insert", "update", "delete"),
}


def envelope(format, old, new):
    word = WORDS[format][0 if old is None else 2 if new is None else 1]
    if format == "debezium-json":
        return {"before": old, "after": new, "op": word}
    changed = {name: value for name, value in old.items() if new[name] != value} if old and new else None
    if format == "canal-json":
        return {"data": [new or old], "old": None if changed is None else [changed], "type": word}
    return {"data": new or old, "old": changed, "type": word}


def history(format, count, seed=0):
    """Envelopes, and the table that they leave. Some updates change the key, and some nothing."""
    rng, table, envelopes = random.Random(seed), {}, []
    for _ in range(count):
        old = table.pop(id := rng.randrange(12), None)
        id = id if rng.random() < 0.8 else next(free for free in range(12) if free not in table)
        new = {"id": id, "city": rng.choice([None, "成都", 'a"},{']), "n": rng.choice([None, 1, 2])}
        if old and rng.random() < 0.3:
            new = None
        else:
            table[id] = new
        envelopes.append(envelope(format, old, new))
    return envelopes, sorted(table.values(), key=by_id)


def by_id(row):
    return row["id"]


def saved(tmp_path, records):
    (path := tmp_path / "changes.json").write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return path


def declared(path, format, columns="id INT, city STRING, n INT", more=""):
    return (
        f"CREATE TABLE t ({columns}) WITH ('connector' = 'filesystem', 'path' = '{path}', 'format' = '{format}'{more});"
    )


@pytest.mark.parametrize("count", [20, 400])
@pytest.mark.parametrize("format", FORMATS)
def test_a_finite_stream_of_changes_gives_its_table(tmp_path, format, count):
    envelopes, table = history(format, count)
    path = saved(tmp_path, envelopes)
    assert sorted(read(path, format=format), key=by_id) == table
    assert sorted(read(envelopes, format=format, primary_key="id"), key=by_id) == table
    totals = sql(declared(path, format) + "SELECT city, COUNT(*) FROM t GROUP BY city")
    assert dict(row.values() for row in totals) == Counter(row["city"] for row in table)


@pytest.mark.parametrize("format", FORMATS)
def test_a_live_one_gives_changes_that_add_up_to_it(format):
    envelopes, expected = history(format, 60, 1)
    table = Counter()
    for row in read(iter(envelopes), format=format, time=PROCESSING_TIME).select("city", "n"):
        op, *values = row.values()
        table[tuple(values)] += 1 if op[0] == "+" else -1
        assert table[tuple(values)] >= 0
    assert +table == Counter((row["city"], row["n"]) for row in expected)


@pytest.mark.parametrize("format", FORMATS)
def test_what_is_written_in_a_format_is_read_back(tmp_path, format):
    envelopes, table = history("debezium-json", 60)
    read(envelopes, format="debezium-json").write(tmp_path / "out.json", format=format)
    assert sorted(read(tmp_path / "out.json", format=format), key=by_id) == table


def test_a_primary_key_makes_up_for_repeats_and_missing_old_rows(tmp_path):
    one, two, changed = {"id": 1, "n": 1}, {"id": 2, "n": 2}, {"id": 1, "n": 5}
    records = [{"after": row, "op": "c"} for row in (one, one, two)]
    path = saved(tmp_path, [*records, {"before": None, "after": changed, "op": "u"}, {"before": {"id": 2}, "op": "d"}])
    assert list(read(f"{path}?format=debezium-json&primary_key=id").aggregate(total=agg.sum("n"))) == [{"total": 5}]
    script = declared(path, "debezium-json", "id INT PRIMARY KEY NOT ENFORCED, n INT") + "SELECT * FROM t"
    assert list(sql("SET 'table.exec.source.cdc-events-duplicate' = 'true';" + script)) == [changed]
    with pytest.raises(PanewiseError, match=r"line 4: The change lacks the row as it was.*REPLICA IDENTITY FULL"):
        list(sql(script))


def test_debezium_with_and_without_its_schema_and_its_metadata(tmp_path):
    source = {"db": "shop", "table": "orders", "ts_ms": 1_700_000_000_000}
    bare = [{"after": {"id": id}, "op": "r", "source": source, "ts_ms": 5} for id in (1, 2)]
    columns = """id INT, made TIMESTAMP_LTZ(3) METADATA FROM 'source.timestamp',
        origin STRING METADATA FROM 'source.table', facts MAP<STRING, STRING> METADATA FROM 'source.properties'"""
    wrapped = [{"schema": {"type": "struct"}, "payload": record} for record in bare]
    for records in (bare, wrapped, [bare[0], wrapped[1], {"op": "m"}]):
        ddl = declared(saved(tmp_path, records), "debezium-json", columns)
        rows = sorted(tuple(row.values()) for row in sql(ddl + "SELECT id, made, origin, facts['db'] FROM t"))
        assert rows == [(id, datetime.fromtimestamp(1_700_000_000, UTC), "orders", "shop") for id in (1, 2)]


def test_canal_with_several_rows_and_tables_in_one_stream(tmp_path):
    rows = [{"id": "1", "city": "a", "n": "1"}, {"id": "2", "city": None, "n": "2"}]
    changed = [{"id": "1", "city": "a", "n": "3"}, {"id": "2", "city": "b", "n": "2"}]
    records = [
        {"data": None, "isDdl": True, "type": "CREATE", "table": "t_1"},
        {"data": rows, "type": "INSERT", "table": "t_1"},
        {"data": [{"id": "x"}], "type": "INSERT", "table": "t_1_old"},
        {"data": changed, "old": [{"n": "1"}, {"city": None}], "type": "UPDATE", "table": "t_2"},
    ]
    ddl = declared(saved(tmp_path, records), "canal-json", more=", 'canal-json.table.include' = 't_[0-9]'")
    assert sorted(tuple(row.values()) for row in sql(ddl + "SELECT * FROM t")) == [(1, "a", 3), (2, "b", 2)]


def test_records_that_are_no_changes_are_set_aside_with_their_cause(tmp_path):
    bad, good = {"id": 1, "n": "many"}, {"id": 1, "n": 2}
    records = [{"id": 1}, {"op": "t"}, {"op": "c", "after": 7}, {"op": "c", "after": bad}]
    path, rejects = saved(tmp_path, [*records, {"op": "u", "before": bad, "after": good}]), []
    ddl, source = declared(path, "debezium-json", "id INT, n INT"), f"{path}?format=debezium-json&skip_bad=true"
    assert list(sql(ddl + "SELECT * FROM t", t=source).configure(rejects=rejects.append)) == [good]
    causes = ["has no 'op'", "'t' is not an insert", "has no row", "'many'", "'many'"]
    assert [cause in reject.detail for cause, reject in zip(causes, rejects, strict=True)] == [True] * 5
    assert rejects[-1].row["op"] == "u" and rejects[-1].position.endswith("line 5")
    with pytest.raises(PanewiseError, match="primary_key= is for a format of changes"):
        read(path, primary_key="id")
