"""Joins of live streams, step by step."""

from datetime import UTC

import pytest
from support.interleaving import Input, Interleaved, timed
from support.querying import at, plain

from panewise import ManualClock, Tumbling, agg, read, sql
from panewise.errors import InputError, UsageError


def row(seconds, key="k", **more):
    return {"ts": at(seconds), "key": key, **more}


def test_an_interval_join_gives_pairs_at_once_and_the_rest_when_no_partner_can_come():
    job = Interleaved(timed("views", "0s").join(timed("clicks", "0s"), "key", "left", between=("0s", "10s")))
    assert job.push("views", row(1, "a", v=1), row(2, "b", v=2)) == []
    assert job.push("clicks", row(11, "a", v=3)) == [
        {"ts": at(1), "key": "a", "v": 1, "ts_right": at(11), "v_right": 3}
    ]
    assert job.push("clicks", row(12, "c", v=4), row(12, "c", v=5)) == []
    assert plain(job.push("clicks", row(13, "b", v=6))) == [(2, "b", 2, None, None)]

    assert job.push("clicks", row(5, "a", v=7)) == []
    assert [(reject.reason, reject.row["v"]) for reject in job.rejects] == [("late", 7)]
    job.check_counts()


def test_state_is_freed_as_the_watermarks_pass():
    job, sizes = Interleaved(timed("a").join(timed("b"), "key", between=("-5s", "5s"))), []
    for start in range(0, 3000, 100):
        for name in "ab":
            job.push(name, *(row(second, f"key {second:04}") for second in range(start, start + 100)))
        sizes.append(job.flow.state_bytes)
    assert max(sizes[10:]) <= max(sizes[:10])


def test_a_full_join_has_each_key_once_and_a_later_window_has_every_row():
    pairs = timed("a").join(timed("b"), ["key"], "full", between=("-1m", "1m"))
    job = Interleaved(pairs.key_by("key").window(Tumbling("10s")).aggregate(n=agg.count()).select("key", "n"))
    results = job.push("a", row(1, "x"), row(500, "y")) + job.push("b", row(2, "z"), row(55, "x"), row(501, "y"))
    assert sorted(plain(results)) == [("x", 1), ("z", 1)]
    assert plain(job.end("a") + job.end("b")) == [("y", 1)]
    assert not job.rejects


def test_a_row_meets_the_version_of_its_time_and_a_late_version_holds_from_the_watermark():
    job = Interleaved(timed("sales", "0s").join_asof(timed("rates", "0s"), "key", "left").select("ts", "rate"))
    job.push("rates", row(10, rate=1), row(20, rate=2), row(40, "other", rate=0))
    assert plain(job.push("sales", row(5), row(10), row(25), row(50))) == [(5, None), (10, 1), (25, 2)]
    assert "waiting for rates" in job.flow.waiting_for()
    assert plain(job.push("rates", row(30, rate=3), row(15, rate=4), row(60, "other", rate=0))) == []
    assert plain(job.push("sales", row(51), row(7))) == [(50, 3)]
    assert [reject.reason for reject in job.rejects] == ["late"]
    job.check_counts()


def test_rows_that_change_meet_their_versions_once_they_are_final():
    sales = timed("sales", "10s").key_by("key").distinct("last")
    job = Interleaved(sales.join_asof(timed("rates", "0s"), "key").select("v", "rate"))
    job.push("rates", row(0, rate=1), row(12, rate=2), row(60, "other", rate=0))
    assert job.push("sales", row(10, v=1)) + job.push("sales", row(15, v=2)) == []
    assert plain(job.push("sales", row(40, "other", v=3))) == [(2, 2)]


@pytest.mark.parametrize("front", ["python", "sql"])
def test_an_idle_input_stops_holding_the_other_back(front):
    stream = timed("a", "0s").join_asof(read(Input("b"), time="ts", watermark="0s", idle="1m"), "key").select("v")
    if front == "sql":
        text = """SET 'table.exec.source.idle-timeout' = '1 min';
            CREATE TABLE b (key STRING PRIMARY KEY NOT ENFORCED, v INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts);
            SELECT v FROM a JOIN b FOR SYSTEM_TIME AS OF a.ts USING (key)"""
        stream = sql(text, a=timed("a", "0s"), b=Input("b"))
    job = Interleaved(stream)
    assert job.push("b", row(0, v=1)) + job.push("a", row(9000), row(9005)) + job.wait("b", 59_999) == []
    assert job.wait("b", 1) == [{"v": 1}]
    assert job.push("b", row(9003, v=2)) + job.push("a", row(9009)) + job.wait("b", 60_000) == [{"v": 2}]


def test_rows_that_wait_for_an_input_with_no_columns_yet_say_so():
    job = Interleaved(timed("a").join(timed("b"), "key", "left"))
    assert job.push("a", row(1)) == []
    assert job.flow.summary().open == 1
    assert job.flow.waiting_for().startswith("waiting for b, whose columns")


def test_a_quiet_table_with_ddl_holds_up_no_outer_join():
    tables = "".join(f"CREATE TABLE {name} (k INT, {name} INT);" for name in "ab")
    job = Interleaved(sql(tables + "SELECT a, b FROM a LEFT JOIN b USING (k)", a=Input("a"), b=Input("b")))
    job.wait("b", 0)
    assert plain(job.push("a", {"k": 1, "a": 2})) == [("+I", 2, None)]
    assert plain(job.push("b", {"k": 1, "b": 3})) == [("-U", 2, None), ("+U", 2, 3)]


@pytest.mark.parametrize("hint", ["/*+ STATE_TTL('a' = '1s', 'b' = '1h') */", ""])
def test_a_row_that_has_expired_meets_no_other(hint):
    text = f"SET 'table.exec.state.ttl' = '{'1d' if hint else '1s'}'; SELECT {hint} x, y FROM a JOIN b ON a.k = b.k"
    job = Interleaved(sql(text, a=Input("a"), b=Input("b")))
    job.push("a", {"k": 1, "x": 1})
    assert plain(job.push("b", {"k": 1, "y": 1})) == [(1, 1)]
    job.restart()
    job.now += 1000
    assert job.push("b", {"k": 1, "y": 2}) == []
    assert plain(job.push("a", {"k": 1, "x": 2})) == ([(2, 1), (2, 2)] if hint else [(2, 2)])


def test_no_retraction_names_a_row_that_was_not_given_once_partners_have_expired():
    latest = read(Input("a")).key_by("id").distinct("last")
    job = Interleaved(latest.join(read(Input("b")), "k", "left", ttl="1s").select("id", "k", "y"))
    job.push("b", {"k": 1, "y": 1})
    job.now += 500
    assert plain(job.push("a", {"id": 1, "k": 1})) == [("+I", 1, 1, 1)]
    job.now += 500
    assert plain(job.push("a", {"id": 1, "k": 2})) == [("+I", 1, 2, None)]


def test_keys_that_widen_still_meet():
    job = Interleaved(timed("a").join(timed("b"), "key", between=("-1m", "1m")).select("key", "v"))
    job.push("a", row(1, 7), row(1, 8))
    job.push("b", row(1, None, v=None))
    assert plain(job.push("b", row(2, 7, v=1))) == [(7, 1)]
    assert plain(job.push("b", row(3, "007", v=2), row(3, "8", v=2.5))) == [(8, 2.5)]


def test_a_hot_key_costs_its_results_and_not_its_pairs():
    """Trying every pair would take hours."""
    count = 300_000
    tables = f"""CREATE TABLE t (n INT, k AS 1, ts AS TO_TIMESTAMP_LTZ(n * 1000, 3),
            WATERMARK FOR ts AS ts - INTERVAL '9' DAY)
        WITH ('connector' = 'datagen', 'rows-per-second' = '100000000', 'fields.n.kind' = 'sequence',
              'fields.n.start' = '1', 'fields.n.end' = '{count}');"""
    for join in (
        "t a JOIN t b ON a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '0.5' SECOND",
        "t a WHERE EXISTS (SELECT 1 FROM t b WHERE a.k = b.k AND b.n > 5)",
        "t a WHERE n NOT IN (SELECT -n FROM t)",
    ):
        assert len(sql(f"{tables} SELECT a.n FROM {join}").to_arrow()) == count


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: timed("a").join(read(Input("b")), "k", between=("0s", "1s")), "the right rows have none"),
        (lambda: timed("a").join(timed("b"), "k", between=("1s", "0s")), "the lower bound and then the higher"),
        (lambda: timed("a").join(timed("b"), "k", "outer"), "not 'outer'"),
        (lambda: timed("a").join(timed("b"), {"k": "id"}), "both sides have"),
        (lambda: timed("a").join_asof(timed("b"), "k", "full"), "'inner' or 'left'"),
        (lambda: timed("a").lookup(timed("b"), "k"), "use join_asof"),
        (lambda: timed("a").lookup("b.csv", "k"), "Give that to read"),
        (lambda: timed("a").join(timed("b"), "k").window(Tumbling("1s")).aggregate(n=agg.count()).start(), "no time"),
        (lambda: sql("SELECT * FROM a JOIN b FOR SYSTEM_TIME AS OF a.ts USING (k)", a=timed("a"), b=timed("b")), "KEY"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(UsageError, match=message):
        make()


def test_times_with_a_zone_and_without_one_do_not_meet():
    sides = [read([{"ts": time, "k": 1}], time="ts", tz="Asia/Tokyo") for time in (at(0), at(0).replace(tzinfo=UTC))]
    with pytest.raises(UsageError, match="TIMESTAMP_LTZ"):
        list(sides[0].join(sides[1], "k", between=("0s", "1s")))


def test_in_takes_several_columns():
    given = [{"k": "a", "v": 1}, {"k": "a", "v": 2}, {"k": "b", "v": 1}, {"k": None, "v": 3}]
    query = "SELECT k, v FROM t WHERE (k, v) IN (SELECT k, MAX(v) FROM t GROUP BY k) ORDER BY k"
    assert list(sql(query, t=given)) == given[1:3]
    with pytest.raises(UsageError, match="IN with several columns"):
        sql(query.replace("WHERE", "WHERE v = 0 OR"), t=given)


def test_a_subquery_for_one_value_must_not_have_several_rows():
    with pytest.raises(InputError, match="several rows"):
        list(sql("SELECT (SELECT v FROM t) FROM t", t=[{"v": 1}, {"v": 2}]))


def test_a_temporal_join_takes_the_final_rows_of_a_changelog():
    rows = read(time="ts", watermark="0s")
    counts = rows.key_by("k").window(Tumbling("10s"), allowed_lateness="10s").aggregate(n=agg.count())
    job = counts.join_asof(rows.select("k", "rate"), on="k").start(ManualClock(), rejects=lambda reject: None)
    given = [{"ts": f"2026-03-14 09:00:{second:02}", "k": "a", "rate": second} for second in (5, 12, 3)]
    assert [(row["n"], row["rate"]) for row in job.push(given) + job.close()] == [(2, 5), (1, 12)]


@pytest.mark.parametrize("restart", [False, True])
def test_a_join_on_disk_ends_when_its_second_input_does(restart):
    query = "SELECT COUNT(*) AS n FROM a JOIN b ON a.i = b.i AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '1' DAY"
    query += " GROUP BY TUMBLE(a.ts, INTERVAL '1' DAY)"
    job = Interleaved(sql(query, watermark="0s", a=Input("a"), b=Input("b")), memory=20_000)
    rows = [{"ts": at(i), "i": i} for i in range(500)]
    results = job.push("b", rows[0]) + job.push("a", *rows) + job.end("a")
    if restart:
        job.restart()
    assert results + job.push("b", *rows[1:]) + job.end("b") == [{"n": 500}]
