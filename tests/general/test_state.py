"""Per-window and per-key state, its time to live, and what finished keys leave behind."""

import gc
import pickle
import sys

import numpy as np
import pyarrow as pa
import pytest
from support.transcripts import Transcript, arrivals, events, passing

from panewise import Count, Global, Session, Sliding, Ttl, Tumbling, agg, read, triggers
from panewise.errors import FunctionError

EVERY_ROW = triggers.Count(1)


def tally(window, rows):
    for state in (window.state, window.key_state):
        state["count"] = state.get("count", 0) + 1
    return {"of_window": window.state["count"], "of_key": window.key_state["count"]}


def recall(window, rows):
    """Stores a row's value if it has one, and gives what is stored."""
    if rows[-1]["v"]:
        window.key_state["v"] = rows[-1]["v"]
    return {"stored": window.key_state.get("v"), "names": len(window.key_state)}


def test_window_state_ends_with_the_window_and_key_state_goes_on(start):
    job = start(events().key_by("k").window(Tumbling("10s"), trigger=triggers.Count(2)).process(tally))
    steps = [job.push_all([{"ts": ts, "k": k}] * 2) for ts, k in ((1, "a"), (2, "a"), (3, "b"), (11, "a"))]
    assert [step[0][2:5] for step in steps] == [("a", 1, 1), ("a", 2, 2), ("b", 1, 1), ("a", 1, 3)]


@pytest.mark.parametrize(("on_read", "last"), [(False, (None, 0)), (True, (7, 1))])
def test_key_state_expires_by_event_time(start, on_read, last):
    job = start(events().window(Count(1), ttl=Ttl("10s", refresh_on_read=on_read)).process(recall))
    assert job.push(0, v=7) + job.push(9, v=0) + job.push(10, v=0) == [(7, 1), (7, 1), last]
    assert job.push(20, v=0) == [(None, 0)]


def test_key_state_expires_by_processing_time_and_a_write_refreshes_it(start):
    job = start(read().window(Count(1), ttl=Ttl("10s", time="processing")).process(recall))
    assert job.push(v=7) + job.wait("9s") + job.push(v=8) + job.wait("9999ms") + job.push(v=0) == [
        (7, 1),
        *[(8, 1)] * 2,
    ]
    job.wait("1ms")
    assert job.job.state_bytes == 0
    assert job.push(v=0) == [(None, 0)]


@pytest.mark.parametrize("watermark", ["0s", None], ids=["watermark", "exact"])
def test_key_state_expires_between_windows_that_fire_together(watermark):
    rows = read([{"ts": ts} for ts in (1, 11, 41)], time="ts", time_unit="s", watermark=watermark)
    job = Transcript(rows.window(Tumbling("10s"), ttl=Ttl("15s")).process(tally))
    assert [result[-1] for result in job.close()] == [1, 2, 1]


def test_global_window_expires_as_a_whole(start):
    job = start(events().window(Global(), trigger=EVERY_ROW, ttl=Ttl("10s")).aggregate(n=agg.count()))
    assert [result[0] for result in job.push_all([{"ts": ts} for ts in (0, 9, 18, 28, 29)])] == [1, 2, 3, 1, 2]


def test_unfinished_count_window_expires(start):
    job = start(arrivals().window(Count(2), ttl=Ttl("10s", time="processing")).aggregate(total=agg.sum("v")))
    assert job.push(v=1) + job.wait("10s") + job.push(v=2) + job.push(v=4) == [(6,)]


def test_end_of_input_expires_nothing_by_itself(start):
    windows = events().key_by("k").window(Global(), trigger=triggers.EventTime(), ttl=Ttl("10s"))
    job = start(windows.aggregate(n=agg.count()))
    job.push_all([{"ts": 0, "k": "old"}, {"ts": 10, "k": "new"}])
    assert job.close() == [("new", 1, "on_time")]


def test_snapshot_is_not_changed_by_later_steps():
    def gather(window, rows):
        window.key_state.setdefault("all", []).append(rows[0]["v"])
        return {"all": window.key_state["all"]}

    stream = read().window(Count(1)).process(gather)
    job = stream.start()
    job.push(v=1)
    saved = job.snapshot()
    job.push(v=2)
    assert [stream.start(restore=saved).push(v=3) for _ in range(2)] == [[{"all": [1, 3]}]] * 2


def test_state_that_cannot_be_saved_is_explained():
    job = read().window(Count(1)).process(lambda window, rows: window.key_state.update(f=lambda: 1)).start()
    job.push(v=1)
    with pytest.raises(FunctionError, match="cannot be saved"):
        job.snapshot()


def remember(window, rows):
    window.key_state["seen"] = True


def nothing(window, rows):
    return None


@pytest.mark.parametrize(
    ("kind", "options", "function", "keys"),
    [
        (Tumbling("10s"), {}, nothing, 1_000_000),
        (Sliding("10s", every="5s"), {"trigger": triggers.Continuous("1h", time="processing")}, passing, 20_000),
        (Session("10s"), {"allowed_lateness": "5s"}, passing, 20_000),
        (Count(1), {}, passing, 20_000),
        (Count(5, every=2), {"ttl": Ttl("1m")}, passing, 20_000),
        (Global(), {"trigger": triggers.Purging(EVERY_ROW)}, passing, 20_000),
        (Tumbling("10s"), {"ttl": Ttl("1m")}, remember, 20_000),
    ],
    ids=["tumbling", "sliding", "session", "count", "sliding count", "global", "key state"],
)
def test_closed_keys_leave_nothing(kind, options, function, keys):
    job = events().key_by("k").window(kind, **options).process(function).start()

    def held_after(first, stop):
        numbers = np.arange(first, stop)
        job.push(pa.table({"ts": numbers // 1000 + 1000 * first, "k": numbers}))
        job.advance(watermark=(stop // 1000 + 1000 * first + 100) * 1000)
        gc.collect()
        return job.state_bytes, len(pickle.dumps(job.snapshot())), sys.getallocatedblocks()

    before, after = held_after(0, 10), held_after(10, keys)
    assert job.summary.read == keys and not job.summary.rejected
    assert after[0] == 0
    assert after[1] < before[1] + 200
    assert after[2] < before[2] + 2000
