"""Kafka's DDL: keys, headers, upserts, Java's settings, and offsets for those who watch them."""

import json
from contextlib import closing
from datetime import UTC, datetime

import pytest
from confluent_kafka import Consumer, TopicPartition
from support.servers import fresh_name, wait_for

from panewise import PanewiseError, read, run, sql

BOUNDED = "'scan.bounded.mode' = 'latest-offset'"
UPSERTS = "'key.format' = 'json', 'value.format' = 'json'"


def table(kafka, name, topic, columns, options, connector="kafka"):
    return f"""CREATE TABLE {name} ({columns}) WITH ('connector' = '{connector}', 'topic' = '{topic}',
        'properties.bootstrap.servers' = '{kafka.address}', {options});"""


def tuples(stream):
    return sorted((tuple(row.values()) for row in stream), key=repr)


def last_of_keys(kafka, topic):
    last = {message.key(): message.value() for message in kafka.messages(topic)}
    return {key.decode(): value and value.decode() for key, value in last.items()}


@pytest.mark.parametrize(
    ("format", "kind", "key", "value"),
    [
        ("json", "STRING", b'{"id":"007"}', "007"),
        ("csv", "INT", b"7", 7),
        ("raw", "STRING", "成\n都".encode(), "成\n都"),
        ("raw", "BIGINT", (258).to_bytes(8), 258),
        ("raw", "BYTES", b"\xff\0", b"\xff\0"),
        ("avro", "INT", b"\x02\x0e", 7),
    ],
)
def test_columns_in_keys(kafka, format, kind, key, value):
    source, target = kafka.topic(), kafka.topic()
    kafka.send(source, [{"key": key, "value": '{"id": 1}'}, '{"id": 2}', {"key": key, "value": None}])
    options = f"""'format' = 'json', 'key.format' = '{format}', 'key.fields' = 'k_id', 'key.fields-prefix' = 'k_',
        'value.fields-include' = 'EXCEPT_KEY', {BOUNDED}"""
    ddl = "".join(table(kafka, *pair, f"k_id {kind}, id INT", options) for pair in (("s", source), ("t", target)))
    assert [tuple(row.values()) for row in sql(ddl + "SELECT * FROM s")] == [(value, 1), (None, 2)]
    sql(ddl + "INSERT INTO t SELECT * FROM s WHERE id = 1").write()
    assert [(message.key(), message.value()) for message in kafka.messages(target)] == [(key, b'{"id":1}')]


def test_headers_and_timestamps_are_read_and_written(kafka):
    source, first, second, at = kafka.topic(), kafka.topic(), kafka.topic(), int(datetime.now(UTC).timestamp()) * 1000
    headers = [("trace", b"\xff"), ("to", second.encode())]
    kafka.send(source, [{"value": '{"n": 1}', "headers": headers, "timestamp": at}, {"value": "{}", "timestamp": at}])
    columns = "n INT, headers MAP<STRING, BYTES> METADATA, ts TIMESTAMP_LTZ(3) METADATA FROM 'timestamp'"
    read_only = "words MAP<STRING, STRING> METADATA FROM 'headers' VIRTUAL, kind STRING METADATA FROM 'timestamp-type'"
    ddl = table(kafka, "s", source, f"{columns}, {read_only}", f"'format' = 'json', {BOUNDED}")
    written = f"{columns}, topic STRING METADATA, `offset` BIGINT METADATA VIRTUAL"
    ddl += table(kafka, "t", f"{first};{second}", written, "'format' = 'json'")
    assert tuples(sql(ddl + "SELECT words['to'], kind FROM s")) == [(second, "CreateTime"), (None, "CreateTime")]
    sql(
        ddl + f"INSERT INTO t SELECT n, headers, ts + INTERVAL '1' SECOND, COALESCE(words['to'], '{first}') FROM s"
    ).write()
    found = [
        (each.value(), each.headers(), each.timestamp()[1])
        for topic in (second, first)
        for each in kafka.messages(topic)
    ]
    assert found == [(b'{"n":1}', headers, at + 1000), (b'{"n":null}', None, at + 1000)]


@pytest.mark.parametrize(
    ("options", "written"),
    [
        ("'format' = 'json'", '{"wall":"2026-03-14 09:00:00.12","instant":["1970-01-01 00:00:10Z"]}'),
        (
            "'value.format' = 'json', 'value.json.timestamp-format.standard' = 'ISO-8601'",
            '{"wall":"2026-03-14T09:00:00.12","instant":["1970-01-01T00:00:10Z"]}',
        ),
    ],
)
def test_times_are_written_as_the_table_says(kafka, options, written):
    ddl = table(kafka, "t", topic := kafka.topic(), "wall TIMESTAMP(3), instant ARRAY<TIMESTAMP_LTZ(3)>", options)
    values = "TIMESTAMP '2026-03-14 09:00:00.120', ARRAY[TO_TIMESTAMP_LTZ(10000, 3)]"
    sql(f"SET 'table.local-time-zone' = 'Asia/Tokyo'; {ddl} INSERT INTO t SELECT {values}").write()
    assert [message.value().decode() for message in kafka.messages(topic)] == [written]


def test_javas_settings(kafka, caplog):
    java = {
        "acks": "1",
        "retries": "0",
        "client.id.prefix": "shop",
        "ssl.protocol": "TLSv1.2",
        "batch.size": "1000",
        "commit.offsets.on.checkpoint": "false",
        "partition.discovery.interval.ms": "-1",
        "group.id": "g",
        "max.poll.interval.ms": "1",
        "auto.offset.reset": "EARLIEST",
        "linger.sm": "5",
    }
    options = ", ".join(f"'properties.{name}' = '{value}'" for name, value in java.items())
    ddl = table(kafka, "t", kafka.topic(), "n INT", f"'format' = 'json', {BOUNDED}, {options}")
    sql(ddl + "INSERT INTO t VALUES (1)").write()
    assert tuples(sql(ddl + "SELECT * FROM t")) == [(1,)]
    assert {text for text in caplog.messages if "properties" in text} == {"'properties.linger.sm' has no effect here."}
    with pytest.raises(PanewiseError, match=r"ssl\.misspelt"):
        list(sql(ddl.replace("linger.sm", "ssl.misspelt") + "SELECT * FROM t"))


@pytest.mark.parametrize(
    "java",
    [
        {"retry.backoff.ms": 0, "connections.max.idle.ms": -1, "fetch.max.bytes": 1},
        {"fetch.max.bytes": 1, "max.request.size": 5_000_000, "reconnect.backoff.ms": 5000, "fetch.min.bytes": 0},
        dict.fromkeys(["fetch.max.bytes", "max.partition.fetch.bytes", "max.request.size"], 2**31 - 1),
    ],
)
def test_values_that_only_javas_client_takes(kafka, java):
    options = ", ".join(f"'properties.{name}' = '{value}'" for name, value in java.items())
    ddl = table(kafka, "t", kafka.topic(), "n INT", f"'format' = 'json', {BOUNDED}, {options}")
    sql(ddl + "INSERT INTO t VALUES (1), (2)").write()
    assert sorted(tuples(sql(ddl + "SELECT * FROM t"))) == [(1,), (2,)]


def test_a_pattern_leaves_out_the_brokers_own_topics(kafka):
    read([{"n": 1}]).write(kafka.url(topic := kafka.topic()))  # which makes those of offsets and transactions
    assert list(read(kafka.url(""), pattern=f"__.*|{topic}", end="latest")) == [{"n": 1}]


def test_a_compacted_topic_needs_keys(kafka):
    topic = kafka.topic(config={"cleanup.policy": "compact"})
    with pytest.raises(PanewiseError, match="A compacted topic takes only messages that have a key"):
        read([{"n": 1}]).write(kafka.url(topic))


def test_upserts_are_read_as_a_table(kafka):
    topic, rejects = kafka.topic(), []
    changes = [(1, "a"), (2, "a"), (1, "b"), (3, "b"), (2, None), (9, None), (3, None), (3, "c")]
    messages = [{"key": json.dumps({"id": id}), "value": city and json.dumps({"city": city})} for id, city in changes]
    kafka.send(topic, messages)
    options = f"{UPSERTS}, 'value.fields-include' = 'EXCEPT_KEY', {BOUNDED}"
    ddl = table(kafka, "t", topic, "id INT, city STRING, PRIMARY KEY (id) NOT ENFORCED", options, "upsert-kafka")
    assert tuples(sql(ddl + "SELECT city, COUNT(*) FROM t GROUP BY city")) == [("b", 1), ("c", 1)]
    kafka.send(topic, ['{"city": "d"}', {"key": "{", "value": '{"city": "d"}'}])
    rows = read(f"upsert-{kafka.url(topic)}?key=id&end=latest&skip_bad=true").configure(rejects=rejects.append)
    assert [(row["city"], int(row["id"])) for row in sorted(rows, key=lambda row: row["city"])] == [("b", 1), ("c", 3)]
    assert ["no key" in rejects[0].detail, "Its key is unreadable" in rejects[1].detail] == [True, True]


def test_windows_over_upserts_whose_tombstones_have_no_time(kafka):
    topic = kafka.topic()
    changes = [(1, "00:01"), (2, "00:02"), (1, "01:01"), (3, "00:03"), (2, None)]
    values = [(id, at and json.dumps({"id": id, "ts": f"2026-03-14 09:{at}"})) for id, at in changes]
    kafka.send(topic, [{"key": json.dumps({"id": id}), "value": value} for id, value in values])
    columns = "id INT PRIMARY KEY NOT ENFORCED, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '5' MINUTE"
    ddl = table(kafka, "t", topic, columns, f"{UPSERTS}, {BOUNDED}", "upsert-kafka")
    assert tuples(sql(ddl + "SELECT COUNT(*), SUM(id) FROM t GROUP BY TUMBLE(ts, INTERVAL '1' MINUTE)")) == [
        (1, 1),
        (1, 3),
    ]


def test_rows_meet_every_version_of_an_upsert_until_its_tombstone(kafka):
    topic = kafka.topic()
    changes = [
        (1, "00:00", 10),
        (2, "00:00", 20),
        (1, "01:00", 11),
        (1, "02:00", 12),
        (3, "03:00", 30),
        (2, None, None),
    ]
    values = [
        (id, at and json.dumps({"id": id, "ts": f"2026-03-14 09:{at}", "rate": rate})) for id, at, rate in changes
    ]
    kafka.send(topic, [{"key": json.dumps({"id": id}), "value": value} for id, value in values])
    columns = "id INT PRIMARY KEY NOT ENFORCED, ts TIMESTAMP(3), rate INT, WATERMARK FOR ts AS ts"
    ddl = table(kafka, "t", topic, columns, f"{UPSERTS}, {BOUNDED}", "upsert-kafka")
    sales = [{"id": id, "ts": f"2026-03-14 09:0{minute}:30"} for id in (1, 2) for minute in (0, 1, 4)]
    query = "SELECT s.id, COALESCE(rate, 0) FROM s LEFT JOIN t FOR SYSTEM_TIME AS OF s.ts ON s.id = t.id"
    assert sorted(tuples(sql(ddl + query, s=sales))) == [(1, 10), (1, 11), (1, 12), (2, 0), (2, 20), (2, 20)]


def test_a_live_aggregate_goes_to_upserts_with_tombstones_and_to_no_plain_topic(kafka):
    source, target = kafka.topic(), kafka.topic()
    ddl = table(kafka, "s", source, "k STRING", "'format' = 'json'")
    query = "INSERT INTO t SELECT k, COUNT(*) FROM s GROUP BY k HAVING COUNT(*) < 3"
    with pytest.raises(PanewiseError, match=r"can only add rows.*upsert-kafka"):
        sql(ddl + table(kafka, "t", target, "k STRING, n BIGINT", "'format' = 'json'") + query).write()
    ddl += table(kafka, "t", target, "k STRING, n BIGINT, PRIMARY KEY (k) NOT ENFORCED", UPSERTS, "upsert-kafka")
    job = run(sql(ddl + query).to(), wait=False)
    try:
        kafka.send(source, ['{"k": "a"}', '{"k": "b"}', '{"k": "b"}'])
        wait_for(lambda: last_of_keys(kafka, target).get('{"k":"b"}') == '{"k":"b","n":2}', "the counts")
        kafka.send(source, ['{"k": "b"}'])
        wait_for(lambda: last_of_keys(kafka, target) == {'{"k":"a"}': '{"k":"a","n":1}', '{"k":"b"}': None}, "a delete")
    finally:
        job.stop()


def test_offsets_are_committed_to_a_named_group_after_each_checkpoint(kafka, tmp_path):
    topic, group = kafka.topic(2), fresh_name()

    def committed():
        with closing(Consumer(kafka.settings | {"group.id": group})) as consumer:
            return [each.offset for each in consumer.committed([TopicPartition(topic, n) for n in (0, 1)], 30)]

    kafka.send(topic, ['{"n": 1}'] * 3)
    url, output = f"{kafka.url(topic)}?group.id={group}", tmp_path / "out.jsonl"
    run(read(url, end="latest").to(output))
    run(read(url, end="latest", commit_offsets=False).to(output), checkpoint=tmp_path / "quiet")
    assert max(committed()) < 0
    job = run(read(url).to(output), checkpoint=tmp_path / "state", checkpoint_every="50ms", wait=False)
    try:
        wait_for(lambda: committed() == [3, 0], "the first offsets")
        kafka.send(topic, ['{"n": 2}'], partition=1)
        wait_for(lambda: job.summary.read == 4, "the last message")
    finally:
        job.stop()
    assert committed() == [3, 1]
