"""Changelogs into every sink: what it holds afterwards is the table that the changes describe."""

import json
import os
import pty
import random
import re
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing

import pyarrow as pa
import pytest
from support.delivering import deliver, opened
from support.servers import fresh_name, wait_for

from panewise import agg, read, sql
from panewise.plan.endpoints import PlanProperties
from panewise.sql.ddl.jdbc import sink_from_ddl

KEYED = PlanProperties(changelog=True, upsert_key=("k", "j"))
KEYLESS = PlanProperties(changelog=True)
SCHEMA = pa.schema([("_op", pa.string()), ("k", pa.string()), ("j", pa.int64()), ("v", pa.float64())])


def history(seed, steps=120):
    """Changes to a table that is keyed by k and j, a step at a time, and the table at the end."""
    rng, table, changes = random.Random(seed), {}, []
    for _ in range(steps):
        key, value = (rng.choice([None, "", "a", "A", "a:b"]), rng.choice([None, 1, 2])), rng.choice([None, 0.1, 2.0])
        if key not in table:
            changes.append([("+I", *key, value)])
        elif rng.random() < 0.3:
            changes.append([("-D", *key, table.pop(key))])
            continue
        else:
            changes.append([("-U", *key, table[key]), ("+U", *key, value)])
        table[key] = value
    return changes, [(*key, value) for key, value in table.items()]


def publish(target, shape, changes, seed, names=SCHEMA.names, **options):
    """In epochs of random sizes, each by a new writer and twice, as after a crash."""
    rng, epoch = random.Random(seed), 0
    while changes:
        cut, epoch = rng.choice([1, 5, 40]), epoch + 1
        steps, changes = changes[:cut], changes[cut:]
        batches = [pa.record_batch(list(zip(*step, strict=True)), SCHEMA).select(names) for step in steps]
        with opened(target, shape, **options) as writer:
            writer.publish(epoch, batches)
            writer.publish(epoch, batches)


@pytest.mark.parametrize("seed", range(2))
def test_a_table_holds_the_last_row_of_each_key(database, seed):
    changes, table = history(seed)
    publish(database.target, KEYED, changes, seed)
    assert database.rows() == sorted(table, key=repr)


@pytest.mark.parametrize("seed", range(2))
def test_with_no_key_a_retraction_deletes_one_equal_row(database, seed):
    changes, table = history(seed)
    publish(database.target, KEYLESS, changes, seed, ["_op", "j", "v"])
    assert database.rows() == sorted((row[1:] for row in table), key=repr)
    assert max(Counter(database.rows()).values()) > 1


def test_an_update_keeps_its_row_and_one_that_changes_the_primary_key_moves_it(database):
    database.query(f"CREATE TABLE {database.table} (k integer PRIMARY KEY, v integer, note text)")
    database.query(f"INSERT INTO {database.table} VALUES (1, 0, 'mine'), (2, 0, 'mine'), (3, 0, 'mine')")
    sink = sink_from_ddl(database.jdbc | {"table-name": database.table}, ["k"])
    deliver(sink, {"_op": ["-U", "+U", "-U", "+U", "-D"], "k": [1, 1, 2, 4, 3], "v": [0, 5, 0, 0, 0]}, shape=KEYLESS)
    assert database.rows() == [(1, 5, "mine"), (4, 0, None)]


def test_a_withdrawn_firing_deletes_its_result(database):
    shape = PlanProperties(end="stop", keys=("k",), complete=True, firing="firing")
    first = {"stop": [1, 1, 2], "k": ["a", None, "a"], "firing": ["on_time"] * 3}
    second = {"stop": [1, 1, 1, 2, 2], "k": [None, "b", "b", "a", "a"]}
    deliver(
        database.target,
        first,
        second | {"firing": ["withdrawn", "late", "withdrawn", "withdrawn", "late"]},
        shape=shape,
    )
    assert database.rows() == [(1, "a", "on_time"), (2, "a", "late")]


def test_a_ranking_that_is_withdrawn_whole_leaves_no_row(database):
    shape = PlanProperties(end="stop", keys=("k",), complete=True, firing="firing", rank="place")
    first = {"stop": [1, 1, 2], "place": [1, 2, 1], "k": list("aba"), "firing": ["on_time"] * 3}
    gone = {"stop": [1, 1], "place": [1, 2], "k": list("ab"), "firing": ["withdrawn"] * 2}
    deliver(database.target, first, gone, shape=shape)
    assert database.rows("stop, k") == [(2, "a")]


def test_redis_holds_a_hash_for_each_row(redis_server):
    changes, table = history(1)
    publish(f"{redis_server.url}?table={(prefix := fresh_name())}", KEYED, changes, 1)
    with redis_server.client() as client:
        found = [client.hgetall(name) for name in client.keys(f"{prefix}:*")]
        assert client.hlen(f"panewise:times:{prefix}") == len(found)
    expected = [{n: str(value) for n, value in zip("kjv", row, strict=True) if value is not None} for row in table]
    # Redis has no empty hash, which a row of nulls would be.
    assert sorted(map(sorted, map(dict.items, found))) == sorted(sorted(row.items()) for row in expected if row)


def test_redis_follows_a_ranking_whose_members_change_places(redis_server):
    shape = PlanProperties(keys=("k",), rank="place", ranked_by="n", changelog=True, upsert_key=("place",))
    first = {"_op": ["+I"] * 3, "place": [1, 2, 3], "k": list("abc"), "n": [9, 8, 7]}
    second = {
        "_op": ["-U", "+U", "-U", "+U", "-D"],
        "place": [1, 1, 2, 2, 3],
        "k": list("abbac"),
        "n": [9, 10, 8, 9, 7],
    }
    deliver(f"{redis_server.url}?table={(prefix := fresh_name())}", first, second, shape=shape)
    with redis_server.client() as client:
        assert client.zrange(prefix, 0, -1, withscores=True) == [("a", 9), ("b", 10)]


def test_redis_drops_a_withdrawn_result_only_if_it_shows_it(redis_server):
    shape = PlanProperties(end="stop", keys=("k",), complete=True, firing="firing")

    def fired(*rows):
        stops, keys, firings = zip(*rows, strict=True)
        return {"stop": pa.array(stops, pa.timestamp("ms")), "k": keys, "firing": firings}

    first, second = fired((1, "a", "late"), (2, "b", "late")), fired((1, "a", "withdrawn"), (1, "b", "withdrawn"))
    deliver(f"{redis_server.url}?table={(prefix := fresh_name())}", first, second, shape=shape)
    with redis_server.client() as client:
        assert client.keys(f"{prefix}:*") == [f"{prefix}:b"]


@pytest.mark.parametrize("scheme", ["kafka", "upsert-kafka"])
def test_a_topic_gets_upserts_and_tombstones(kafka, scheme):
    (changes, table), topic = history(2, 60), kafka.topic(2)
    publish(f"{scheme}://{kafka.address}/{topic}", KEYED, changes, 0, job=fresh_name())
    messages = kafka.messages(topic)
    last = {message.key(): message.value() for message in messages}
    assert Counter(tuple(json.loads(value).values()) for value in last.values() if value) == Counter(table)
    assert all(json.loads(value).items() >= json.loads(key).items() for key, value in last.items() if value)
    assert 0 < sum(not message.value() for message in messages) <= sum(step[0][0] == "-D" for step in changes)


def test_a_topic_keeps_no_key_in_a_type_that_it_has_outgrown(kafka):
    topic, rows = kafka.topic(1), iter([{"ts": 1_773_478_800, "k": key} for key in (7, "x", 7)])
    counts = read(rows, time="ts", watermark="0s").key_by("k").aggregate(n=agg.count())
    counts.configure(notice=len).write(f"kafka://{kafka.address}/{topic}")
    last = {message.key(): message.value() for message in kafka.messages(topic)}
    assert [json.loads(value) for _, value in sorted(last.items()) if value] == [{"k": "7", "n": 2}, {"k": "x", "n": 1}]


CHANGES = {"_op": ["+I", "-U", "+U"], "n": [1, 1, 2]}


@pytest.mark.parametrize(
    ("format", "lines"),
    [
        ("csv", ["_op,n", "+I,1", "-U,1", "+U,2"]),
        ("jsonl", ['{"_op":"+I","n":1}', '{"_op":"-U","n":1}']),
        ("debezium-json", ['{"before":null,"after":{"n":1},"op":"c"}', '{"before":{"n":1},"after":null,"op":"d"}']),
        ("canal-json", ['{"data":[{"n":1}],"type":"INSERT"}', '{"data":[{"n":1}],"type":"DELETE"}']),
        ("maxwell-json", ['{"data":{"n":1},"type":"insert"}', '{"data":{"n":1},"type":"delete"}']),
    ],
)
def test_changes_as_text(tmp_path, format, lines):
    deliver(tmp_path / "out", CHANGES, shape=KEYLESS, format=format)
    assert (tmp_path / "out").read_text().splitlines()[: len(lines)] == lines


def screen_after(output):
    """What a terminal shows, if it is sent only text, and moves up and erases lines."""
    lines, row = [""], 0
    for part in re.findall(r"\x1b\[\??\d*[A-Za-z]|\n|[^\x1b\n\r]+", output):
        if part == "\n":
            row += 1
            lines += [""] * (row + 1 - len(lines))
        elif part == "\x1b[1A":
            row -= 1
        elif part == "\x1b[2K":
            lines[row] = ""
        elif part[0] != "\x1b":
            lines[row] += part
    return [line.rstrip() for line in lines if line]


def test_on_a_terminal_the_table_is_drawn_again_in_place():
    program = """if True:
        from support.delivering import deliver
        from panewise.plan.endpoints import PlanProperties
        many = {"_op": ["+I"] * 30, "k": [f"k{n:02}" for n in range(30)], "n": [7] * 30}
        gone = {"_op": ["-D"] * 28 + ["-U", "+U"], "k": many["k"][2:] + ["k00"] * 2, "n": [7] * 29 + [8]}
        odd = {"_op": ["+I"], "k": ["[red]\\x1b[2J"], "n": [1]}
        deliver("-", many, gone, odd, shape=PlanProperties(changelog=True, upsert_key=("k",)))"""
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "LINES": "12", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", program], stdout=theirs, env=environment, check=True)
    output = os.read(ours, 1 << 16).decode()
    os.close(ours), os.close(theirs)
    assert "and 22 more" in output and "_op" not in output
    assert [line.split() for line in screen_after(output)] == [
        ["k", "n"],
        ["-" * 14, "-"],
        ["[red]\\u001b[2J", "1"],
        ["k00", "8"],
        ["k01", "7"],
    ]


@pytest.mark.parametrize("declaration", ["", "CREATE TABLE t (k DECIMAL(2, 1), v INT, ts TIMESTAMP(3));"])
@pytest.mark.parametrize("clause", ["", "ON CONFLICT DO DEDUPLICATE"])
def test_results_that_a_cast_gives_one_key_do_not_delete_each_other(tmp_path, declaration, clause):
    """The totals are those that Flink 2.3 gives."""
    with closing(sqlite3.connect(path := tmp_path / "a.db")) as database:
        database.execute("CREATE TABLE o (k INT PRIMARY KEY, total INT)")

    def table():
        with closing(sqlite3.connect(path)) as database:
            return database.execute("SELECT * FROM o").fetchall()

    def rows():
        for k, v, total in [(1.4, 10, 10), (1.2, 1, 1), (1.2, 100, 10)]:
            yield {"k": k, "v": v, "ts": "2026-03-14 09:00"}
            wait_for(lambda total=total: table() == [(1, total)], f"the total {total}", 30)

    script = f"""{declaration} CREATE TABLE o (k INT, total INT, PRIMARY KEY (k) NOT ENFORCED)
        WITH ('connector' = 'jdbc', 'url' = 'jdbc:sqlite:{path}', 'table-name' = 'o');
        INSERT INTO o SELECT k, SUM(v) FROM t GROUP BY k HAVING SUM(v) < 100 {clause}"""
    sql(script, t=rows(), watermark="0s").write()
    assert table() == [(1, 10)]
