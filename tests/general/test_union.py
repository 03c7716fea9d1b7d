"""`union` and `retime`."""

import random

import numpy as np
import pyarrow as pa
import pytest
from support.inputs import T0
from support.interleaving import Input, Interleaved
from support.querying import at

from panewise import Count, ManualClock, PanewiseError, Tumbling, agg, read


def timed(rows, **options):
    return read([{"ts": T0 + at, **fields} for at, fields in rows], time="ts", **options)


def test_columns_are_matched_by_name():
    one, other = read([{"a": 1, "b": "x"}]), read([{"c": True, "a": 2.5}])
    assert list(one.union(other)) == [{"a": 1.0, "b": "x", "c": None}, {"a": 2.5, "b": None, "c": True}]


@pytest.mark.parametrize("watermark", [None, "50ms"])
@pytest.mark.parametrize("seed", range(5))
def test_a_step_that_depends_on_order_gets_the_rows_in_order_of_time(seed, watermark):
    rng = random.Random(seed)
    rows = [(at, {"k": rng.choice("ab"), "v": at}) for at in range(300)]
    rows.sort(key=lambda row: row[0] + rng.randrange(40))
    sides = [[], [], []]
    for row in rows:
        rng.choice(sides).append(row)
    first, *others = (timed(side, watermark=watermark) for side in sides)
    triples = first.union(*others).key_by("k").window(Count(3)).aggregate(vs=agg.collect("v"))
    found = list(triples)
    for key in "ab":
        own = sorted(at for at, fields in rows if fields["k"] == key)
        assert [row["vs"] for row in found if row["k"] == key] == [own[i : i + 3] for i in range(0, len(own) - 2, 3)]
    assert triples.summary.counted + triples.summary.open == 300


def test_rows_that_wait_for_their_turn_are_open_and_survive_a_restore():
    both = read(time="ts", watermark="0s").union(timed([(5, {"v": "file"})], watermark="0s"))
    stream = both.window(Tumbling("1s")).aggregate(vs=agg.collect("v"))
    job = stream.start(ManualClock(T0))
    job.push(ts=T0 + 3, v="pushed")
    assert (job.summary.read, job.summary.open) == (2, 2)
    job = stream.start(ManualClock(T0), restore=job.snapshot())
    assert job.close()[0]["vs"] == ["pushed", "file"]


def test_only_a_step_that_needs_the_order_waits_for_it():
    both = timed([(1, {"v": 1})]).union(timed([(0, {"v": 2})])).window(Tumbling("1s"))
    assert "order of time" not in both.aggregate(total=agg.sum("v")).explain()
    assert [row["first"] for row in both.aggregate(first=agg.first("v"))] == [2]


def test_retime_gives_rows_another_time_and_watermark():
    rows = [(0, {"shipped": T0 + 5000}), (1, {"shipped": T0 + 9000}), (2, {"shipped": T0 + 100})]
    by_shipping = timed(rows, watermark="0s").retime("shipped", watermark="1s").window(Tumbling("1s"))
    counts = by_shipping.aggregate(n=agg.count()).configure(rejects=lambda reject: None)
    assert [row["window_start"].second for row in counts] == [5, 9]
    assert counts.summary.reasons == {"late": 1}


def test_a_union_needs_a_time_on_every_side_or_on_none():
    with pytest.raises(PanewiseError, match="Only some of these streams have a time"):
        timed([(0, {})]).union(read([{"v": 1}]))
    untimed = read([{"began": T0}]).union(read([{"began": T0 + 1}]))
    assert [row["n"] for row in untimed.retime("began").window(Tumbling("1s")).aggregate(n=agg.count())] == [2]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("tz", [None, "Asia/Tokyo"])
@pytest.mark.parametrize("watermark", [None, "0s"])
def test_zoneless_times_beside_instants_are_in_the_jobs_zone(order, tz, watermark):
    local = read(
        [{"ts": f"2024-01-01 {hour}:00"} for hour in (20, 21)], time="ts", watermark=watermark, tz="Asia/Tokyo"
    )
    instants = read([{"ts": "2024-01-01T20:00Z"}], time="ts", watermark=watermark, tz=tz)
    first, second = [local, instants][::order]
    days = first.union(second).window(Tumbling("1d")).aggregate(n=agg.count())
    found = [(row["window_start"].isoformat(), row["n"]) for row in days]
    assert found == [("2024-01-01T00:00:00+09:00", 2), ("2024-01-02T00:00:00+09:00", 1)]


def test_the_row_counts_balance_while_rows_wait_beside_a_windows_results():
    counts = read(Input("a"), time="ts", watermark="0s").window(Tumbling("1s")).aggregate(v=agg.count())
    job = Interleaved(counts.union(read(Input("b"), time="ts", watermark="0s")))
    job.push("a", *({"ts": at(second), "v": 1} for second in range(3)))
    job.push("b", *({"ts": at(second), "v": 1} for second in range(9)))
    job.check_counts()


def test_a_finite_input_does_not_wait_whole_for_the_columns_of_the_next():
    made = []

    def frames():
        for index in range(60):
            made.append(index)
            yield pa.table({"v": np.arange(70_000)})

    results = iter(read(frames()).union(read([{"v": -1}])))
    assert next(results) == {"v": 0}
    assert len(made) < 60
