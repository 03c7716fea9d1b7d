"""Asking a job what it holds."""

import json
import pickle
import queue
import random
import threading
from datetime import UTC, datetime
from pathlib import Path

import pytest
from support.command import panewise, rows_in
from support.inputs import T0
from support.servers import wait_for

from panewise import (
    PROCESSING_TIME,
    Aggregate,
    Count,
    Cumulating,
    ManualClock,
    PanewiseError,
    Session,
    Sliding,
    Trailing,
    Tumbling,
    agg,
    evictors,
    read,
    run,
    sql,
    triggers,
)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Product(Aggregate):
    commutative = True

    def create(self):
        return [1]

    def add(self, held, value):
        held[0] = held[0] * (value + 1) % 1009
        return held

    def merge(self, held, other):
        held[0] = held[0] * other[0] % 1009
        return held

    def result(self, held):
        return held[0]


MEASURES = {
    "n": agg.count(),
    "total": agg.sum("v"),
    "most": agg.max("word"),
    "latest": agg.last("v"),
    "kinds": agg.count_distinct("word"),
    "middle": agg.percentile("v", 0.5),
    "product": Product().of("v"),
}
WINDOWS = [
    (Tumbling("10s"), {}),
    (Sliding("10s", every="3s"), {}),
    (Cumulating("12s", every="4s"), {}),
    (Session("2s"), {}),
    (Sliding("10s", every="5s"), {"trigger": triggers.EventTime()}),
    (Tumbling("10s"), {"evictor": evictors.Count(1000)}),
]


def events(seed, count=120):
    rng = random.Random(seed)
    for index in range(count):
        time = T0 + 300 * index - rng.randrange(4000)
        yield {
            "ts": time,
            "k": rng.choice("ab"),
            "j": rng.randrange(2),
            "v": rng.randrange(9),
            "word": rng.choice("xyz"),
        }


@pytest.mark.parametrize(("kind", "options"), WINDOWS)
@pytest.mark.parametrize("seed", range(3))
def test_an_answer_is_what_the_windows_would_give_if_the_input_ended(kind, options, seed):
    rows = read(time="ts", watermark="3s").configure(rejects=lambda reject: None)
    stream = rows.key_by("k", "j").window(kind, **options).aggregate(**MEASURES)
    asked, left_alone, answers = stream.start(ManualClock()), stream.start(ManualClock()), 0
    for index, row in enumerate(events(seed)):
        assert asked.push(row) == left_alone.push(row)
        answer = asked.get(j=row["j"], k=row["k"])
        if index % 10 == 0:
            ending = stream.start(ManualClock(), restore=asked.snapshot()).close()
            own = [result for result in ending if (result["k"], result["j"]) == (row["k"], row["j"])]
            assert answer == [{name: value for name, value in each.items() if name != "firing"} for each in own]
            answers += len(answer)
    assert asked.close() == left_alone.close() and answers


@pytest.mark.parametrize("seed", range(3))
def test_trailing_aggregates_are_as_of_the_streams_present(seed):
    stream = read(time="ts", watermark="4s").key_by("k").window(Trailing("5s")).aggregate(**MEASURES)
    asked, left_alone, seen = stream.start(ManualClock()), stream.start(ManualClock()), []
    for row in events(seed):
        assert asked.push(row) == left_alone.push(row)
        seen.append(row)
        present = max(each["ts"] for each in seen)
        own = [each for each in seen if each["k"] == "a" and each["ts"] >= present - 5000]
        expected = [(len(own), sum(each["v"] for each in own), len({each["word"] for each in own}))] if own else []
        assert [(each["n"], each["total"], each["kinds"]) for each in asked.get(k="a")] == expected
    assert asked.close() == left_alone.close()


def test_an_old_total_decays_with_the_clock():
    stream = read(time=PROCESSING_TIME).key_by("card").window(Trailing("1m")).aggregate(spent=agg.sum("amount"))
    job = stream.start(clock := ManualClock())
    job.push(card="c1", amount=5)
    job.advance(by="30s")
    job.push(card="c1", amount=2)
    totals = []
    for clock.now_ms in (60_000, 60_001, 90_001):
        totals.append(job.get(card="c1"))
    assert totals == [[{"card": "c1", "spent": 7}], [{"card": "c1", "spent": 2}], []]


def test_count_windows_and_running_aggregates():
    rows = read(time="ts", watermark="0s").key_by("k")
    pairs, running = rows.window(Count(3)).aggregate(t=agg.sum("v")), rows.aggregate(t=agg.sum("v"), name="all")
    last_two = rows.window(Count(2, every=1)).aggregate(t=agg.sum("v"))
    jobs = [stream.start(ManualClock()) for stream in (pairs, last_two, running)]
    for job in jobs:
        job.push([{"ts": T0, "k": 7, "v": v} for v in (1, 2, 4, 8)])
    assert [job.get(k=7) for job in jobs] == [[{"k": 7, "t": t}] for t in (8, 12, 15)]
    assert [job.get(k=8) for job in jobs] == [[], [], []]
    assert jobs[2].get("all", k="7") == [{"k": 7, "t": 15}] and jobs[2].get(k="seven") == []


VIEWS = """
CREATE VIEW minutes AS SELECT window_start, shop AS store, ROUND(AVG(v), 1) AS mean, COUNT(*) AS n
FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' MINUTE) GROUP BY window_start, window_end, shop HAVING COUNT(*) > 9;
CREATE VIEW hours AS SELECT window_start, store, SUM(v) AS total FROM (SELECT window_start, window_end, shop AS store, v
FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' HOUR)) GROUP BY window_start, window_end, store;
CREATE TABLE a (n BIGINT) WITH ('connector' = 'blackhole');
INSERT INTO a SELECT n FROM minutes;
INSERT INTO a SELECT total FROM hours;
"""


def running_views(rows):
    arriving = queue.SimpleQueue()
    job = run(sql(VIEWS, t=iter(arriving.get, None), watermark="1s").to(), checkpoint="saved", wait=False)
    for row in rows:
        arriving.put(row)
    wait_for(lambda: job.summary.read == len(rows), "the rows")
    return job


def test_sql_answers_by_a_views_name_in_its_own_columns_while_running_and_once_stopped():
    start = datetime.fromtimestamp(T0 / 1000, UTC).replace(tzinfo=None)
    with running_views([{"ts": T0 + v, "shop": "s1", "v": v} for v in (1, 2, 2)]) as job:
        (minute,) = job.get("minutes", store="s1")
        assert (minute["window_start"], minute["store"], minute["mean"], minute["n"]) == (start, "s1", 1.7, 3)
        assert job.get("hours", store="s1")[0]["total"] == 5
        with pytest.raises(PanewiseError, match="Several steps have these keys: 'minutes', 'hours'"):
            job.get(store="s1")
        with pytest.raises(PanewiseError, match="Did you mean 'hours'"):
            job.get("hour", store="s1")
        with pytest.raises(PanewiseError, match=r"which is store\. This has town"):
            job.get("hours", town="s1")
    before = {path: path.read_bytes() for path in Path("saved").rglob("*") if path.is_file()}
    (stopped,) = rows_in(panewise("state", "saved", "--name", "minutes", "--key", "store=s1").stdout)
    assert (stopped["store"], stopped["mean"], stopped["n"]) == ("s1", 1.7, 3)
    listing = panewise("state", "saved").stdout
    assert all(part in listing for part in ("3 rows read", "keys: store", "columns: mean, n", "name: hours", "bytes"))
    assert before == {path: path.read_bytes() for path in Path("saved").rglob("*") if path.is_file()}


JOB = """
from pathlib import Path
from panewise import *

class Marker:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)

class Noted(Aggregate):
    def create(self): return [0, Marker()]
    def add(self, held, value): return [held[0] + value, Marker()]
    def merge(self, held, other): return [held[0] + other[0], Marker()]
    def result(self, held): return held[0]

stream = read(time="ts", watermark="0s").key_by("k").window(Tumbling("1h")).aggregate(t=Noted().of("v"))
with stream.start(checkpoint="saved") as job:
    job.push(ts=1700000000, k="a", v=4)
"""


def test_the_users_code_runs_only_when_asked_for():
    Path("job.py").write_text(JOB)
    assert panewise("run", "job.py").returncode == 0
    Path("ran").unlink(missing_ok=True)
    refused = panewise("state", "saved", "--key", "k=a")
    assert "give --job" in refused.stderr and "columns: t" in panewise("state", "saved").stdout
    assert not Path("ran").exists()
    assert rows_in(panewise("state", "saved", "--key", "k=a", "--job", "job.py").stdout)[0]["t"] == 4


def test_a_checkpoint_that_has_been_tampered_with_runs_no_code():
    import base64
    import zlib

    class Touch:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    running_views([{"ts": T0, "shop": "s1", "v": 1}]).stop()
    stored = json.loads(Path("saved/manifest.json").read_text())
    stored["checkpoint"]["skeleton"] = base64.b64encode(pickle.dumps([Touch()])).decode()
    stored["checksum"] = zlib.crc32(json.dumps(stored["checkpoint"]).encode())
    Path("saved/manifest.json").write_text(json.dumps(stored))
    assert panewise("state", "saved").returncode == 2 and not Path("ran").exists()


def limiter():
    return read(time=PROCESSING_TIME).key_by("user").window(Trailing("1m")).aggregate(n=agg.count())


def test_a_pushed_job_goes_on_from_its_checkpoint():
    with limiter().start(ManualClock(), checkpoint="saved") as job:
        assert job.push(user="a")[0]["n"] == 1
        with pytest.raises(PanewiseError, match="in use"):
            limiter().start(checkpoint="saved")
    with pytest.raises(PanewiseError, match="has stopped"):
        job.push(user="a")
    job = limiter().configure(checkpoint="saved", checkpoint_every="1ms").start(ManualClock(1000))
    assert job.push(user="a")[0]["n"] == 2
    wait_for(lambda: '"read": 2' in Path("saved/manifest.json").read_text(), "a checkpoint with no further call")
    job.close()
    with pytest.raises(PanewiseError, match="was closed"):
        limiter().start(checkpoint="saved")


def test_any_thread_may_ask_while_rows_are_pushed():
    job, counts = limiter().start(ManualClock()), []
    pusher = threading.Thread(target=lambda: [job.push(user="a") for _ in range(300)])
    pusher.start()
    while pusher.is_alive():
        counts += [each["n"] for each in job.get(user="a")]
    assert counts == sorted(counts) and job.get(user="a")[0]["n"] == 300


def test_state_on_disk_can_be_asked():
    stream = read(time="ts", watermark="1s").key_by("k").window(Tumbling("1h")).aggregate(t=agg.sum("v"))
    job = stream.start(ManualClock(), memory="100KB")
    for v in (1, 2):
        job.push([{"ts": T0, "k": k, "v": v * k} for k in range(5000)])
    assert [job.get(k=k)[0]["t"] for k in (0, 17, 4999)] == [0, 51, 14997]


@pytest.mark.parametrize("windowed", [False, True])
def test_a_key_that_the_wall_clock_has_ended_is_not_given(windowed):
    clock, keyed = ManualClock(), read().key_by("card")
    if windowed:
        stream = keyed.window(Count(5), ttl="1m").aggregate(n=agg.count())
    else:
        stream = keyed.aggregate(n=agg.count(), ttl="1m")
    job = stream.start(clock)
    job.push(card="c1")
    clock.now_ms += 59_999  # as the wall clock moves, with no call to the job
    assert job.get(card="c1") == [{"card": "c1", "n": 1}]
    clock.now_ms += 1
    assert job.get(card="c1") == []


def test_a_running_aggregate_answers_with_its_latest_result():
    measures = {name: getattr(agg, name)("v") for name in ("count", "sum", "avg", "min", "max")}
    job = read().key_by("k").aggregate(**measures, ttl="1h").start(ManualClock())
    for key, value in [("a", None), ("a", 3), ("b", -1), ("a", 4), ("a", 0.5), ("c", None)]:
        latest = job.push(k=key, v=value)[-1]
        assert [{"_op": latest["_op"]} | row for row in job.get(k=key)] == [latest]


def over(length):
    return f"OVER (PARTITION BY card ORDER BY ts RANGE INTERVAL '{length}' SECOND PRECEDING)"


def in_sql(text):
    return sql(text, t=read(), cards=[{"card": "c1", "bank": "b"}], watermark="5s")


def in_turn():
    recent = read(time="ts", watermark="5s").key_by("card").window(Trailing("2s")).aggregate(n=agg.count())
    return recent.key_by("card").window(Trailing("1m"), name="long").aggregate(spent=agg.sum("amount * 2"))


TENS = "TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND)"
COMBINED = {
    "over": (lambda: in_sql(f"SELECT card AS c, SUM(amount) {over(60)} AS s FROM t"), "c", [{"c": "c1", "s": 12}]),
    "several overs": (
        lambda: in_sql(f"SELECT card, COUNT(*) {over(1)} n, SUM(amount) {over(4)} m, SUM(amount) {over(60)} s FROM t"),
        "card",
        [{"card": "c1", "n": 0, "m": 3, "s": 12}],
    ),
    "one trailing window after another": (in_turn, "card", [{"card": "c1", "spent": 24}]),
    "windows of joined rows": (
        lambda: in_sql(
            f"""SELECT c.card, SECOND(window_end) AS until, COUNT(*) AS n FROM {TENS} p JOIN cards c ON p.card = c.card
            GROUP BY window_start, window_end, c.card"""
        ),
        "card",
        [{"card": "c1", "until": 10, "n": 10}, {"card": "c1", "until": 20, "n": 2}],
    ),
    "an aggregate after a lookup": (
        lambda: (
            read(time="ts", watermark="5s")
            .lookup(read([{"card": "c1"}]), "card")
            .key_by("card")
            .aggregate(n=agg.count())
        ),
        "card",
        [{"card": "c1", "n": 12}],
    ),
}


@pytest.mark.parametrize("name", COMBINED)
def test_steps_in_combination_are_asked_by_the_users_own_keys(name):
    make, key, expected = COMBINED[name]
    step = ["long"] if make is in_turn else []
    with make().start(checkpoint="saved") as job:
        job.push([{"ts": T0 + 1000 * second, "card": "c1", "amount": 1} for second in range(12)])
        job.push(ts=T0 + 13_000, card="c2", amount=1)
        assert job.get(*step, **{key: "c1"}) == expected
    named = ["--name", *step] if step else []
    assert rows_in(panewise("state", "saved", "--key", f"{key}=c1", *named).stdout) == expected
