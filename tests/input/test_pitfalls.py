"""Faults with time and input that users have met in other engines. Times are in seconds."""

from datetime import UTC, datetime

import pytest
from support.inputs import rows_of

from panewise import Sliding, Tumbling, agg, read


def windows(times, kind=None, rejects=None, **options):
    stream = read([{"ts": ts} for ts in times], time="ts", time_unit="s", **options).window(kind or Tumbling("10s"))
    rows = rows_of(stream.aggregate(n=agg.count()), rejects=([] if rejects is None else rejects).append)
    return [(row["window_start"].timestamp(), row["n"]) for row in rows]


def test_the_end_of_input_closes_the_last_window():
    assert windows([1], watermark="1h") == [(0, 1)]


def test_times_before_1970():
    assert windows([-11]) == [(-20, 1)]


def test_an_offset_moves_the_first_window_back():
    assert windows([1], Tumbling("10s", offset="6s")) == [(-4, 1)]


def test_out_of_order_is_not_late():
    assert windows([5, 3, 7, 7], watermark="0s") == [(0, 4)]


def test_a_late_row_is_not_dropped_in_silence():
    rejects = []
    assert windows([1, 25, 2], rejects=rejects, watermark="0s") == [(0, 1), (20, 1)]
    assert [(reject.reason, reject.position, reject.row) for reject in rejects] == [("late", "row 3", {"ts": 2})]


def test_with_no_watermark_nothing_is_late():
    assert windows([1, 25, 2]) == [(0, 2), (20, 1)]


def test_a_partly_late_row_counts_in_its_open_windows():
    assert windows([11, 8], Sliding("10s", every="5s"), watermark="0s") == [(5, 2), (10, 1)]


def test_seconds_declared_as_milliseconds_are_pointed_out():
    notices = []
    rows = rows_of(read([{"ts": 1_700_000_000}], time="ts", time_unit="ms"), notice=notices.append)
    assert rows[0]["ts"] == datetime(1970, 1, 20, 16, 13, 20, tzinfo=UTC)
    assert "looks like seconds" in notices[0]


@pytest.mark.parametrize("offset", ["", "+08:00"])
def test_local_days(offset):
    times = {"2024-01-01T18:04": 300, "2024-01-01T19:01": 250, "2024-01-02T01:00": 1}
    stream = read([{"ts": ts + offset, "v": v} for ts, v in times.items()], time="ts", tz="Asia/Shanghai")
    rows = rows_of(stream.window(Tumbling("1d", tz="Asia/Shanghai")).aggregate(total=agg.sum("v")))
    assert [(row["window_start"].isoformat(), row["total"]) for row in rows] == [
        (f"2024-01-01T00:00:00{offset}", 550),
        (f"2024-01-02T00:00:00{offset}", 1),
    ]


def test_the_two_half_past_ones_of_a_clock_change_are_an_hour_apart():
    first, second = windows(["2024-11-03T01:30-04:00", "2024-11-03T01:30-05:00"], Tumbling("1h"), tz="America/New_York")
    assert second[0] - first[0] == 3600


def test_a_missing_value_is_skipped(saved):
    stream = read(saved("ts,v\n1,2\n2,\n3,7\n"), time="ts", time_unit="s").window(Tumbling("10s"))
    assert [row["most"] for row in rows_of(stream.aggregate(most=agg.max("v")))] == [7]


def test_the_watermark_survives_a_restart():
    stream = read(time="ts", time_unit="s", watermark="0s").window(Tumbling("10s")).aggregate(n=agg.count())
    job = stream.start()
    assert len(job.push([{"ts": 1}, {"ts": 25}])) == 1
    job = stream.start(restore=job.snapshot())
    assert (job.push(ts=2), job.summary.reasons) == ([], {"late": 1})
