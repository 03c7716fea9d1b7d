"""A job on Spark gives what it gives embedded: results, rejects and row counts."""

import sys
import types
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from support.spark import START_MS, in_order, same_on_spark, write_events

from panewise import (
    Aggregate,
    Count,
    Cumulating,
    Global,
    KeyedProcess,
    Session,
    Sliding,
    Trailing,
    Tumbling,
    agg,
    evictors,
    read,
    sql,
    triggers,
)
from panewise.engines.spark.levels import Levels
from panewise.engines.spark.two_stages import in_two_stages
from panewise.errors import FunctionError, InputError, UnknownColumn, UsageError

SMALL = "20KB"  # of memory, so that these few rows take more than one micro-batch


def totals(windowed):
    return windowed.aggregate(n=agg.count(), total=agg.sum("amount"), last=agg.last("note"))


@pytest.mark.parametrize(
    "kind",
    [Tumbling("1m"), Sliding("1m", every="10s"), Cumulating("1m", every="20s"), Session("12s"), Trailing("30s")],
    ids=str,
)
def test_time_windows_with_late_rows(spark, tmp_path, kind):
    keyed = read(write_events(tmp_path, files=5, rows=200), time="ts", watermark="10s").key_by("page")
    _, rejects, _ = same_on_spark(totals(keyed.window(kind)), spark, memory=SMALL)
    assert rejects
    assert not any(reject.position.endswith(", line 2") for reject in rejects)  # no file makes another's first row late


def test_an_unkeyed_window_takes_two_stages(spark, tmp_path):
    folder = write_events(tmp_path, files=5, rows=200)
    (tmp_path / "5.csv").write_text(f"ts,page,amount,note\n{START_MS + 2_000_000},p1,0.5,n\n")
    windowed = read(folder, time="ts", watermark="10s").window(Sliding("1m", every="25s"), empty=True)
    stream = windowed.aggregate(
        n=agg.count(), mean=agg.avg("amount"), few=agg.max("amount", where="amount < 3"), note=agg.min("note")
    )
    assert Levels(in_two_stages(stream.plan)).last == 2
    results, rejects, _ = same_on_spark(stream, spark, memory=SMALL)
    assert rejects and any(row["n"] == 0 for row in results)


def test_a_stray_word_that_one_reader_meets_alone_is_rejected(spark, tmp_path):
    for number, amounts in enumerate([[], [9, 10], ["oops"], [2]]):
        (tmp_path / f"{number}.csv").write_text("".join(["ts,k,v\n", *(f"{START_MS},a,{v}\n" for v in amounts)]))
    stream = read(tmp_path, time="ts", skip_bad=True).key_by("k").window(Tumbling("1m")).aggregate(v=agg.max("v"))
    results, rejects, _ = same_on_spark(stream, spark)
    assert ([row["v"] for row in results], len(rejects)) == ([10], 1)


def test_count_windows_keep_the_order_of_rows(spark, events):
    *_, summary = same_on_spark(
        totals(read(events).filter("amount > 9").key_by("page").window(Count(7, every=3))), spark
    )
    assert summary.open and summary.filtered


def test_triggers_evictors_and_functions(spark, tmp_path):
    stream = (
        read(write_events(tmp_path, files=5, rows=200), time="ts", watermark="10s")
        .flat_map(lambda row: [row] * (row["amount"] % 3))
        .key_by(odd=lambda row: row["amount"] % 2)
        .window(Global(), trigger=triggers.Count(5), evictor=evictors.Count(8))
        .process(lambda window, rows: [{"notes": " ".join(row["note"] for row in rows)}])
    )
    same_on_spark(stream, spark, memory=SMALL)


def test_sessions_that_fire_early(spark, events):
    pages = read(events, time="ts", watermark="5s").key_by("page")
    windows = pages.window(Session("3s"), trigger=triggers.Continuous("2s"), evictor=evictors.Time("4s"))
    results, *_ = same_on_spark(totals(windows), spark)
    assert {row["firing"] for row in results} == {"early", "on_time"}


def test_a_ranking_of_windows_that_fire_again(spark, events):
    windows = read(events, time="ts", watermark="5s").key_by("page").window(Tumbling("1m"), allowed_lateness="10s")
    results, *_ = same_on_spark(totals(windows).top(2, by="total"), spark)
    assert {row["firing"] for row in results} == {"on_time", "late", "withdrawn"}


def test_one_large_file_is_split_and_exact_without_a_watermark(spark, tmp_path):
    times = [START_MS + 7919 * number % 600_000 for number in range(3000)]
    pq.write_table(pa.table({"ts": times, "amount": range(3000)}), tmp_path / "events.parquet", row_group_size=300)
    stream = (
        read(tmp_path / "events.parquet", time="ts").window(Sliding("1m", every="1s")).aggregate(s=agg.sum("amount"))
    )
    _, rejects, summary = same_on_spark(stream, spark, memory=SMALL)
    assert (rejects, summary.counted) == ([], 3000)


def test_sql_on_top_of_windows(spark, events):
    query = """
        WITH pages AS (
            SELECT window_start, window_end, page, SUM(amount) AS total
            FROM TABLE(HOP(TABLE events, DESCRIPTOR(ts), INTERVAL '30' SECOND, INTERVAL '1' MINUTE))
            GROUP BY window_start, window_end, page HAVING COUNT(*) > 2
        ), best AS (
            SELECT * FROM (
                SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY total DESC) AS place
                FROM pages
            ) WHERE place <= 3
        ), everything AS (
            SELECT window_start, window_end, SUM(amount) AS total
            FROM TABLE(HOP(TABLE events, DESCRIPTOR(ts), INTERVAL '30' SECOND, INTERVAL '1' MINUTE))
            GROUP BY window_start, window_end
        )
        SELECT b.window_end, b.page, b.place, 100 * b.total / e.total AS share
        FROM best b JOIN everything e ON b.window_start = e.window_start AND b.window_end = e.window_end
    """
    same_on_spark(sql(query, events=events, watermark="10s"), spark)


def test_patterns(spark, events):
    query = """SELECT * FROM events MATCH_RECOGNIZE (PARTITION BY page ORDER BY ts, amount
        MEASURES A.note AS note, SUM(B.amount) AS total, MATCH_ROWTIME() AS ended AFTER MATCH SKIP PAST LAST ROW
        PATTERN (A B+ C) WITHIN INTERVAL '1' MINUTE DEFINE B AS B.amount > A.amount)"""
    same_on_spark(sql(query, events=events, watermark="10s"), spark, memory=SMALL)


def test_python_functions_in_sql(spark, events):
    def digits(amount: int) -> Iterator[int]:
        yield from map(int, str(abs(amount)))

    def doubled(values: pa.Array) -> pa.Array:
        return pc.add(values, values)

    class Total(Aggregate):
        def create(self):
            return 0

        def add(self, total, value):
            return total + value

    query = """WITH d AS (SELECT ts, page, digit FROM events, LATERAL TABLE(digits(amount)) AS u (digit))
        SELECT page, total(doubled(digit)) FROM d GROUP BY TUMBLE(ts, INTERVAL '1' MINUTE), page"""
    functions = {"digits": digits, "doubled": doubled, "total": Total}
    same_on_spark(sql(query, events=events, watermark="10s", functions=functions), spark)


def test_a_key_stays_one_key_when_files_disagree_on_its_type(spark, tmp_path):
    for number, keys in enumerate([range(20), [*range(20), "x"], range(20), ["", *range(20)]]):
        lines = [f"{START_MS + key_number},{key},{number / 2:g}" for key_number, key in enumerate(keys)]
        (tmp_path / f"{number}.csv").write_text("\n".join(["ts,key,amount", *lines, "soon,1,1", ",1,1"]))
    stream = (
        read(tmp_path, time="ts", skip_bad=True).key_by("key").window(Tumbling("1m")).aggregate(s=agg.sum("amount"))
    )
    results, _, summary = same_on_spark(stream, spark)
    assert len(results) == 22 and summary.reasons == {"unreadable": 4, "no time": 4}


def test_a_list_is_read_too_and_results_come_in_order_of_time(spark):
    rows = [{"ts": START_MS + 1000 * number, "page": f"p{number % 7}"} for number in range(200)]
    stream = read(rows, time="ts").key_by("page").window(Tumbling("10s")).aggregate(n=agg.count())
    results = list(stream.configure(master=spark))
    assert in_order(results) == in_order(stream)
    assert results == sorted(results, key=lambda row: row["window_end"])


def test_mistakes_on_executors_are_short_messages(spark, events, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "only_here", module := types.ModuleType("only_here"))
    with pytest.raises(UsageError, match="executors cannot import 'only_here'"):
        read(events).filter(lambda row: module).configure(master=spark).to_arrow()
    with pytest.raises(FunctionError, match="ZeroDivisionError") as raised:
        read(events).map(lambda row: {"x": 1 // row["amount"]}).configure(master=spark).to_arrow()
    assert len(str(raised.value)) < 400
    with pytest.raises(UnknownColumn, match="Did you mean 'amount'"):
        read([{"amount": 1}]).filter("amont > 0").configure(master=spark).to_arrow()
    with (tmp_path / "events" / "2.csv").open("a") as file:
        file.write("soon,p1,1,n\n")
    with pytest.raises(InputError, match=r"2\.csv, line 402: 'soon'"):
        totals(read(events, time="ts").window(Tumbling("1m"))).configure(master=spark).to_arrow()


def test_keyed_processes_batches_async_functions_and_rejected_errors(spark, tmp_path):
    class Beat(KeyedProcess):
        def on_row(self, row, context):
            context.state["total"] = context.state.get("total", 0) + 600 // row["amount"]
            context.set_timer(context.time_ms + 20_000)

        def on_timer(self, context):
            if context.time_ms % 4 == 0:
                context.set_timer(context.time_ms + 50_000)
            return {"at": context.time, "total": context.state.get("total", 0)}

    async def halved(row):
        return {**row, "half": row["total"] // 2}

    for watermark, memory in (("10s", SMALL), (None, None)):
        rows = read(write_events(tmp_path, files=3, rows=100), time="ts", watermark=watermark)
        beats = rows.map_batches(lambda frame: frame, "pandas").key_by("page").process(Beat(), ordered=True, ttl="20s")
        _, rejects, _ = same_on_spark(beats.map(halved).configure(on_error="reject"), spark, memory=memory)
        assert "error" in {reject.reason for reject in rejects}
