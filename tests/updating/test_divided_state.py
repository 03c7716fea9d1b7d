"""State on disk, and key groups on threads: the changes still add up to the same table."""

import numpy as np
import pyarrow as pa
import pytest
from support.changelogs import Table

from panewise import Count, ManualClock, Sliding, Tumbling, agg, read

MEASURES = {"n": agg.count(), "total": agg.sum("v"), "most": agg.max("v"), "kinds": agg.count_distinct("v")}
JOBS = {
    "aggregate": lambda keyed: keyed.aggregate(**MEASURES, last=agg.last("i")),
    "expiring": lambda keyed: keyed.aggregate(first=agg.min("i"), ttl="300ms"),
    "two levels": lambda keyed: keyed.aggregate(v=agg.sum("v")).key_by(odd="v % 200").aggregate(**MEASURES),
    "top of last rows": lambda keyed: keyed.distinct("last").key_by("v").top(2, by="i", rank="place"),
    "first rows": lambda keyed: keyed.distinct(),
    "revised windows": lambda keyed: (
        keyed.window(Tumbling("300ms"), allowed_lateness="5s")
        .aggregate(v=agg.sum("v"))
        .key_by("k")
        .window(Sliding("2s", every="1s"))
        .aggregate(**MEASURES)
    ),
}


def table_of(job, **options):
    rng = np.random.default_rng(1)
    times = 1_700_000_000_000 + np.arange(2400) - rng.integers(0, 500, 2400) * (rng.random(2400) < 0.05)
    rows = pa.table(
        {"i": np.arange(2400), "ts": times, "k": rng.integers(0, 500, 2400), "v": rng.integers(0, 99, 2400)}
    )
    stream = JOBS[job](read(time="ts", watermark="0s").key_by("k"))
    stream = stream.configure(rejects=pytest.fail, notice=lambda text: None, **options)
    running, table = stream.start(ManualClock()), Table()
    for index, part in enumerate(rows.to_batches(600)):
        table.apply(running.push(part))
        if index == 1:
            running = stream.start(ManualClock(), restore=running.snapshot())
    return table.apply(running.close()).sorted()


def test_threads_do_not_reorder_keys_whose_order_a_later_step_reads(monkeypatch):
    monkeypatch.setattr("panewise.runtime.shards.parallel._SPREAD_AFTER_ROWS", 0)
    rows = pa.table({"i": np.arange(2400), "k": np.arange(2400) * 7 % 500})
    latest = read().key_by("k").aggregate(i=agg.max("i")).aggregate(i=agg.last("i"))
    job = latest.configure(threads=6, notice=lambda text: None).start(ManualClock())
    assert [job.push(part)[-1]["i"] for part in rows.to_batches(300)] == list(range(299, 2400, 300))


@pytest.mark.parametrize("job", JOBS)
def test_disk_and_threads_give_the_same_table(job, tmp_path, monkeypatch):
    expected = table_of(job, threads=1)
    monkeypatch.setattr("panewise.runtime.shards.parallel._SPREAD_AFTER_ROWS", 0)
    assert table_of(job, threads=6) == expected
    assert table_of(job, threads=1, memory="200kB") == expected

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    with pytest.raises(Exception, match="Cannot move state"):  # so the disk was really used
        table_of(job, threads=1, memory="200kB")


@pytest.mark.parametrize("options", [{"threads": 1}, {"threads": 6}, {"memory": "20kB"}])
def test_a_count_window_gets_the_results_of_each_window_in_order_of_their_keys(options, monkeypatch):
    monkeypatch.setattr("panewise.runtime.shards.parallel._SPREAD_AFTER_ROWS", 0)
    rows = pa.table({"ts": 1_700_000_000_000 + np.arange(1200) * 10, "k": np.arange(1200) * 7 % 100})
    counts = read(time="ts", watermark="0s").key_by("k").window(Tumbling("1s")).aggregate(n=agg.count())
    job = counts.window(Count(10)).aggregate(k=agg.max("k")).configure(**options).start(ManualClock())
    results = [result for part in rows.to_batches(250) for result in job.push(part)] + job.close()
    assert [result["k"] for result in results] == list(range(9, 100, 10)) * 12


def self_joined():
    rows = read(time="ts", watermark="0s")
    return rows.filter("i % 2 = 0").join(rows.filter("i % 2 = 1").select("k", j="i", sent="ts"), on="k")


def by_second(rows):
    return rows.window(Tumbling("200ms")).aggregate(n=agg.count())


ORDERED = {
    "last of a join": lambda: self_joined().key_by(g="k % 3").aggregate(i=agg.last("i"), j=agg.first("j")),
    "last of an outer join": lambda: (
        (rows := read().key_by("k").aggregate(i=agg.max("i")))
        .join(rows.select(k="k + 1", j="i"), on="k", how="left")
        .key_by(g="k % 3")
        .aggregate(i=agg.last("i"))
    ),
    "window of a join": lambda: by_second(self_joined().retime("ts", watermark="300ms")),
    "window of last rows": lambda: by_second(read(time="ts", watermark="0s").key_by("k").distinct("last")),
    "window of first rows": lambda: by_second(read(time="ts", watermark="0s").key_by("k").distinct()),
    "window of a ranking": lambda: by_second(read(time="ts", watermark="0s").key_by("k").top(2, by="i")),
    "last of totals": lambda: read().key_by("k").aggregate(i=agg.max("i")).aggregate(i=agg.last("i")),
}


@pytest.mark.parametrize("job", ORDERED)
def test_later_steps_see_the_same_order_and_lateness_on_disk(job, monkeypatch):
    monkeypatch.setattr("panewise.runtime.shards.parallel._SPREAD_AFTER_ROWS", 0)
    monkeypatch.setattr("panewise.runtime.shards.reordering._BLOCK_ROWS", 7)
    rng = np.random.default_rng(2)
    times = 1_700_000_000_000 + np.arange(1800) - rng.integers(0, 500, 1800) * (rng.random(1800) < 0.2)
    rows = pa.table({"i": np.arange(1800), "ts": times, "k": rng.integers(0, 900, 1800)})

    def outcome(**options):
        rejects, table = [], Table()
        running = ORDERED[job]().configure(rejects=rejects.append, notice=len, **options).start(ManualClock())
        tables = [table.apply(running.push(part)).sorted() for part in rows.to_batches(600)]
        return tables, table.apply(running.close()).sorted(), len(rejects)

    expected = outcome(threads=1)
    assert outcome(threads=6) == expected
    assert outcome(threads=1, memory="100kB") == expected
    assert outcome(threads=6, memory="100kB") == expected
