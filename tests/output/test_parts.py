"""Part files that roll by a policy, and partitions that are marked when they are complete."""

import json
import os
import queue
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.delivering import opened
from support.servers import wait_for

from panewise import PanewiseError, disk, read, run, sql
from panewise.connectors.sinks import parts
from panewise.connectors.sinks.choice import sink_for
from panewise.plan.endpoints import Control, Delivery, PlanProperties


def shown(folder):
    """The lines of each file that a reader sees."""
    files = sorted(path for path in folder.rglob("[!.]*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text().splitlines() for path in files}


def numbers(folder):
    return [[json.loads(line)["n"] for line in lines] for lines in shown(folder).values()]


def rows(*values):
    return [pa.record_batch({"n": values})]


def test_a_part_stays_open_until_it_is_old_or_idle_or_the_job_stops(tmp_path, monkeypatch):
    clock = [0]
    monkeypatch.setattr(parts, "_now_ms", lambda: clock[0] * 1000)
    with opened(tmp_path, roll_every="60s", roll_idle="25s") as writer:
        for epoch, (second, expected) in enumerate([(0, []), (20, []), (40, []), (60, [[1, 2, 3, 4]])], 1):
            clock[0] = second
            writer.publish(epoch, rows(epoch))
            writer.tend(0)
            assert numbers(tmp_path) == expected
        writer.publish(5, rows(5))
        clock[0] = 85
        writer.tend(0)
        writer.publish(6, rows(6))
        assert numbers(tmp_path) == [[1, 2, 3, 4], [5]]
    assert numbers(tmp_path) == [[1, 2, 3, 4], [5], [6]] and len(os.listdir(tmp_path)) == 3


@pytest.mark.parametrize("format", ["jsonl", "parquet", "avro"])
def test_parts_roll_by_size(tmp_path, format):
    read(pa.table({"n": range(5000)})).write(f"{tmp_path}/", format, roll_size="4KB")
    sizes = [path.stat().st_size for path in sorted(tmp_path.iterdir())]
    assert len(sizes) > 2 and max(sizes) < 4096 + 100
    assert format != "jsonl" or min(sizes[:-1]) >= 4096
    assert [row["n"] for row in read(tmp_path)] == list(range(5000))


class Crash(BaseException):
    pass


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
@pytest.mark.parametrize("seed", range(6))
def test_crashes_at_any_write_lose_and_repeat_nothing(tmp_path, monkeypatch, seed, format):
    """The writer is driven as a job with checkpoints drives it, and is dropped without being closed."""
    rng, out, sync, rename = random.Random(seed), tmp_path / "out", disk.sync, disk.rename

    def failing(call):
        def attempt(*arguments):
            if rng.random() < 0.02:
                raise Crash
            call(*arguments)

        return attempt

    monkeypatch.setattr(disk, "sync", failing(lambda path: None))
    monkeypatch.setattr(disk, "rename", failing(rename))
    monkeypatch.setattr(parts, "_MOST_DRAFTS", 2)
    options = {"partition_by": "hour", "partition_time": "1970-01-01 $hour:00:00", "partition_delay": "1h"}
    sink, sealed, crashes = sink_for(f"{out}/", format, roll_size=100, **options), None, 0
    while True:
        try:
            writer = sink.open(Delivery(PlanProperties(), "job", True, Control(), tmp_path / "state", sealed))
            for epoch in range(sealed["epoch"] + 1 if sealed else 1, 21):
                values = range(6 * epoch, 6 * epoch + 6)
                writer.stage(
                    epoch, [pa.record_batch({"n": values, "hour": [f"{epoch // 4 + n % 3:02}" for n in values]})]
                )
                sealed = json.loads(json.dumps(writer.seal(epoch)))
                writer.reveal(sealed)
                writer.tend(epoch // 4 * 3_600_000 + 1)
            writer.finish()
            break
        except Crash:
            crashes += 1
    monkeypatch.setattr(disk, "sync", sync)
    assert crashes and sorted(row["n"] for row in read(out)) == list(range(6, 126))
    assert len(list(out.glob("*/_SUCCESS"))) == len(list(out.iterdir())) == 8 and not list(out.rglob(".*"))


def test_values_stay_inside_their_folders(tmp_path):
    keys = ["a/../b", "..", "50%", None, "成都 x=y"]
    read([{"k": key, "n": n} for n, key in enumerate(keys)]).write(f"{tmp_path}/", "parquet", partition_by=["k"])
    folders = ["k=a%2F..%2Fb", "k=..", "k=50%25", "k=__DEFAULT_PARTITION__", "k=成都 x%3Dy"]
    assert [pq.read_table(*(tmp_path / name).iterdir(), partitioning=None).to_pylist() for name in folders] == [
        [{"n": n}] for n in range(5)
    ]
    assert [row["k"] for row in sorted(read(tmp_path), key=lambda row: row["n"])] == keys


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_a_value_too_long_for_a_name_is_kept_whole(tmp_path, format):
    keys = ["a", "x" * 253, "x" * 254, "x" * 5000, "成" * 100, "/" * 100, "a\r\n" * 99, "%7E", "b"]
    given, notices = [{"ts": 1_773_478_800, "k": k, "j": k, "n": n} for n, k in enumerate(keys)], []
    events = read(iter(given), time="ts", watermark="0s").select("k", "j", "n")
    events.configure(notice=notices.append).write(f"{tmp_path}/", format, partition_by=["k", "j"])
    assert len(list(tmp_path.iterdir())) == len(keys) and (tmp_path / f"k={keys[1]}").exists()
    assert sorted((row["n"], row["k"], row["j"]) for row in read(tmp_path)) == [(n, k, k) for n, k in enumerate(keys)]
    assert any("too long for a folder's name" in notice for notice in notices)


def test_a_partition_that_is_no_time_does_not_stop_a_live_job(tmp_path):
    days, notices = ["soon", "x" * 300, "2026-03-13"], []
    events = read(iter([{"ts": 1_773_478_800, "day": day} for day in days]), time="ts", watermark="0s")
    events.configure(notice=notices.append).write(f"{tmp_path}/", partition_by="day", partition_time="$day")
    assert sorted(row["day"] for row in read(tmp_path)) == sorted(days)
    assert any("has the time 'soon'" in notice for notice in notices)


def declared(folder, more=""):
    return f"""CREATE TABLE p (dt STRING, n INT, `hour` STRING) PARTITIONED BY (dt, `hour`) WITH (
        'connector' = 'filesystem', 'path' = 'file://{folder}', 'format' = 'csv',
        'sink.rolling-policy.rollover-interval' = '15 min', 'sink.partition-commit.policy.kind' = 'success-file',
        'sink.partition-commit.trigger' = 'partition-time', 'sink.partition-commit.delay' = '1 h',
        'partition.time-extractor.timestamp-pattern' = '$dt $hour',
        'partition.time-extractor.timestamp-formatter' = 'yyyyMMdd HH'{more});"""


@pytest.mark.parametrize("checkpoints", [False, True])
def test_the_watermark_commits_a_partition(tmp_path, checkpoints):
    out, feed = tmp_path / "out", queue.Queue()
    events = read(iter(feed.get, None), time="ts", watermark="10m", tz="Asia/Shanghai")
    zone = ", 'sink.partition-commit.watermark-time-zone' = 'Asia/Shanghai'"
    insert = "INSERT INTO p SELECT DATE_FORMAT(ts, 'yyyyMMdd'), n, DATE_FORMAT(ts, 'HH') FROM t"
    options = {"checkpoint": tmp_path / "state", "checkpoint_every": "20ms"} if checkpoints else {}
    job = run(sql(declared(out, zone) + insert, t=events).to(), wait=False, **options)
    try:
        for n, clock in enumerate(["08:30", "09:30", "10:05", "09:59"]):
            feed.put({"ts": f"2026-03-14T{clock}:00+08:00", "n": n})
        wait_for((out / "dt=20260314/hour=08/_SUCCESS").exists, "the first partition")
        assert list(shown(out).values()) == [[], ["0"]]
        feed.put({"ts": "2026-03-14T10:11:00+08:00", "n": 4})
        wait_for((out / "dt=20260314/hour=09/_SUCCESS").exists, "the second partition")
        assert list(shown(out).values()) == [[], ["0"], [], ["1", "3"]]
    finally:
        feed.put(None)
        job.wait()
    assert list(shown(out).values())[4:] == [[], ["2", "4"]]
    found = sql(declared(out) + "SELECT `hour`, SUM(n) FROM p WHERE dt = '20260314' GROUP BY `hour`")
    assert sorted(tuple(row.values()) for row in found) == [("08", 0), ("09", 4), ("10", 6)]


def test_mistakes_are_named(tmp_path):
    for options, cause in [
        ({"partition_by": "k", "partition_time": "$day"}, "may use only the columns k"),
        ({"partition_by": "k", "partition_time": "$k"}, "has the time 'a'"),
        ({"partition_by": "kk"}, "Did you mean 'k'"),
        ({"success_file": True}, "Name the columns"),
        ({"roll_size": "big"}, "roll_size='big' is not a size"),
    ]:
        with pytest.raises(PanewiseError, match=cause):
            read([{"k": "a", "n": 1}]).write(f"{tmp_path}/", **options)
