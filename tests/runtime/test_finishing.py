"""The ways in which a Python program shapes rows and gets results."""

import asyncio
import itertools
import threading

import pytest

from panewise import PROCESSING_TIME, ManualClock, PanewiseError, Trailing, Tumbling, agg, read
from panewise.engines.local.read_ahead import ReadAhead
from panewise.runtime.endpoints import SourceState

ROWS = [
    {"ts": 1_700_000_000 + second, "user id": user, "n": n}
    for second, user, n in [(1, "a", 2), (2, "b", 3), (12, "a", 4)]
]


def totals(source=ROWS, **options):
    return (
        read(source, time="ts", **options).key_by("user id").window(Tumbling("10s")).aggregate(total=agg.sum("n * 10"))
    )


def test_every_finishing_step_gives_the_same_rows():
    async def gathered():
        return [row async for row in totals()]

    rows = list(totals())
    assert [(row["user id"], row["total"]) for row in rows] == [("a", 20), ("b", 30), ("a", 40)]
    assert list(rows[0]) == ["window_start", "window_end", "user id", "total"]
    assert rows == totals().to_arrow().to_pylist() == totals().to_polars().to_dicts() == asyncio.run(gathered())
    assert rows == totals().to_pandas().to_dict("records")


def test_columns_expressions_and_functions_all_shape_rows():
    stream = read(ROWS, time="ts + 10").filter("n > 2").select("user id", double="2 * n", odd=lambda row: row["n"] % 2)
    windows = stream.key_by("upper(`user id`)", parity="odd").window(Tumbling("1h"))
    results = windows.aggregate(most=agg.max(lambda row: -row["double"]), big=agg.count(where="double > 6"))
    assert [list(row.values())[2:] for row in results] == [["B", 1, -6, 0], ["A", 0, -8, 1]]
    assert (results.summary.read, results.summary.filtered, results.summary.counted) == (3, 1, 2)


def test_leaving_an_endless_loop_stops_the_job():
    before = threading.active_count()
    endless = ({"ts": 1_700_000_000 + second, "user id": "a", "n": 1} for second in itertools.count())
    results = iter(totals(endless, watermark="0s"))
    assert next(results)["total"] == 100
    results.close()
    assert threading.active_count() <= before + 1  # the thread that waits on the generator cannot be interrupted


def test_a_misspelt_column_is_an_error_even_where_fields_may_come_late():
    with pytest.raises(PanewiseError, match=r"no column 'usr id'. Did you mean 'user id'"):
        list(read(ROWS, time="ts").key_by("`usr id`").window(Tumbling("1h")).aggregate(n=agg.count()))


def test_a_live_job_says_what_it_waits_for(monkeypatch):
    monkeypatch.setattr("panewise.engines.local.driver._PATIENCE_S", 0)
    notices, told = [], threading.Event()

    def source():
        yield ROWS[0]
        told.wait(60)

    list(totals(source(), watermark="5s").configure(notice=lambda text: (notices.append(text), told.set())))
    assert "watermark at 2023-11-14T22:13:15.999" in notices[0]
    assert "next window ends at 2023-11-14T22:13:30.000" in notices[0]


def test_a_trailing_window_in_processing_time_answers_each_row_at_once():
    job = read(time=PROCESSING_TIME).key_by("ip").window(Trailing("1m")).aggregate(n=agg.count()).start(ManualClock())
    assert [job.push(ip="a")[0]["n"] for _ in range(3)] == [1, 2, 3]
    job.advance(by="61s")
    assert job.push(ip="a") == [{"ip": "a", "n": 1}]


def test_whatever_a_parsing_thread_raises_reaches_the_caller(monkeypatch):
    class Interrupted(BaseException):
        pass

    begun, prepare, take = threading.Event(), SourceState.prepare, ReadAhead.take

    def failing(source, chunk):
        if threading.current_thread().name.startswith("panewise-parse"):
            begun.set()
            raise Interrupted
        return prepare(source, chunk)

    def after_the_pool(*args):  # or the driver might parse the chunk itself
        assert begun.wait(10)
        arrival = take(*args)
        if arrival:
            arrival.prepared.exception(10)  # a job that would hang fails the test instead
        return arrival

    monkeypatch.setattr(SourceState, "prepare", failing)
    monkeypatch.setattr(ReadAhead, "take", after_the_pool)
    with pytest.raises(Interrupted):
        list(read([{"n": 1}]))
