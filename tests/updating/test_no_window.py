"""Aggregates, rankings and deduplication with no window, from Python; and their time to live."""

import math
import random
from datetime import datetime, timedelta
from decimal import Decimal

import pytest
from support.changelogs import Table, in_cuts, in_order

from panewise import Aggregate, Global, ManualClock, PanewiseError, Sliding, Ttl, agg, read, sql, triggers

START = datetime(2024, 1, 1)


def started(stream, **options):
    return stream.configure(notice=lambda text: None, **options).start(ManualClock())


def plain(results):
    return [tuple(result.values()) for result in results]


def test_a_running_aggregate_is_a_changelog_on_a_live_input_and_final_rows_on_a_finite_one():
    def totals(rows):
        return rows.key_by("k").aggregate(total=agg.sum("v"))

    job = started(totals(read()))
    assert job.push(k="a", v=1) == [{"_op": "+I", "k": "a", "total": 1}]
    assert plain(job.push(k="a", v=2)) == [("-U", "a", 1), ("+U", "a", 3)]
    assert job.push(k="a", v=0) == job.close() == []
    assert list(totals(read([{"k": "a", "v": 1}, {"k": "a", "v": 2}]))) == [{"k": "a", "total": 3}]


def test_first_rows_only_append_and_last_rows_update():
    first, last = (started(read().key_by("k").distinct(keep)) for keep in ("first", "last"))
    assert [plain(first.push(k="a", v=v)) for v in (1, 2)] == [[("a", 1)], []]
    assert [plain(last.push(k="a", v=v)) for v in (1, 2)] == [[("+I", "a", 1)], [("-U", "a", 1), ("+U", "a", 2)]]
    assert plain(read([{"v": 1}, {"v": 2}, {"v": 1}]).distinct()) == [(1,), (2,)]


def test_top_ranks_each_key_alike_on_live_and_finite_inputs():
    draw = random.Random(1)
    rows = [{"k": draw.choice("ab"), "v": draw.randrange(6), "seq": seq} for seq in range(60)]
    table = Table(["k", "place"])
    for _, changes in in_cuts(read().key_by("k").top(3, by="-v", rank="place"), rows, draw):
        table.apply(changes)
    best = {key: sorted((row for row in rows if row["k"] == key), key=lambda row: row["v"])[:3] for key in "ab"}
    expected = in_order((*row.values(), place) for own in best.values() for place, row in enumerate(own, 1))
    assert table.sorted() == in_order(read(rows).key_by("k").top(3, by="-v", rank="place")) == expected


def of_last_values(**measures):
    return started(read().key_by("id").distinct("last").key_by().aggregate(**measures))


@pytest.mark.parametrize("passing", [1e300, 1e17, 5e-324, math.inf, math.nan])
def test_a_retraction_leaves_no_residue(passing):
    job = of_last_values(total=agg.sum("x"), mean=agg.avg("x"), sd=agg.stddev("x"))
    job.push([{"id": 1, "x": 0.1}, {"id": 2, "x": passing}])
    assert plain(job.push(id=2, x=0.1))[-1] == ("+U", 0.2, 0.1, 0.0)


def test_close_values_far_from_zero_keep_their_spread():
    job = of_last_values(variance=agg.variance("x"))
    assert job.push([{"id": id, "x": 1e15 + id} for id in (1, 2, 3)])[-1]["variance"] == 1


def test_a_group_has_no_result_while_it_overflows():
    rejects = []
    job = started(read().key_by("k").aggregate(total=agg.sum("v")), rejects=rejects.append)
    results = [plain(job.push(k="a", v=v)) for v in (2**62, 2**62, -(2**62))]
    assert results == [[("+I", "a", 2**62)], [("-D", "a", 2**62)], [("+I", "a", 2**62)]]
    assert [reject.reason for reject in rejects] == ["overflow"]
    with pytest.raises(match="overflows"):
        list(read([{"v": 2**62}] * 2).aggregate(total=agg.sum("v")))


@pytest.mark.parametrize(
    "values", [(None, 1, 2.5), (1, 2, 0.5), (Decimal("1.5"), Decimal(2), Decimal("0.25"))], ids=str
)
def test_totals_go_on_when_their_column_widens(values):
    job = of_last_values(total=agg.sum("v"), most=agg.max("v"), kinds=agg.count_distinct("v"))
    table = Table()
    for id, value in zip((1, 2, 1), values, strict=True):
        table.apply(job.push(id=id, v=value))
    assert table.sorted() == [(values[1] + values[2], max(values[1:]), 2)]


class Joined(Aggregate):
    def create(self):
        return ""

    def add(self, text, word):
        return text + word


def test_own_aggregates_run_over_rows_and_over_changes():
    draw = random.Random(2)
    rows = [{"id": draw.randrange(5), "k": draw.choice("ab"), "s": str(seq)} for seq in range(40)]
    latest = sorted({row["id"]: row for row in rows}.values(), key=rows.index)
    for stream, standing in (read(), rows), (read().key_by("id").distinct("last"), latest):
        table = Table(["k"])
        for _, changes in in_cuts(stream.key_by("k").aggregate(text=Joined().of("s")), rows, draw):
            table.apply(changes)
        texts = {key: "".join(row["s"] for row in standing if row["k"] == key) for key in "ab"}
        assert table.sorted() == [pair for pair in texts.items() if pair[1]]


def test_a_group_whose_rows_are_all_retracted_leaves_no_state():
    job = started(read().key_by("id").distinct("last").key_by("v").aggregate(n=agg.count(), most=agg.max("id")))
    job.push(id=1, v=0)
    before = job.state_bytes
    assert plain(job.push(id=1, v=1)) == [("-D", 0, 1, 1), ("+I", 1, 1, 1)]
    for value in range(2, 50):
        job.push(id=1, v=value)
    assert job.state_bytes == before


STEPS = {
    "aggregate": lambda rows, ttl: rows.aggregate(seq=agg.min("seq"), ttl=ttl),
    "distinct": lambda rows, ttl: rows.distinct(ttl=ttl),
    "top": lambda rows, ttl: rows.top(1, by="seq", ascending=True, ttl=ttl),
}


@pytest.mark.parametrize("step", STEPS)
def test_a_key_starts_again_after_its_time_to_live_in_event_time(step):
    draw, rows, seen, firsts, second = random.Random(step), [], {}, [], 0
    for seq in range(150):
        second, key = second + draw.randrange(4), draw.choice("abcd")
        rows.append({"ts": START + timedelta(seconds=second), "k": key, "seq": seq})
        if second >= seen.get(key, -10) + 10:
            firsts.append(seq)
        seen[key] = second
    stream = STEPS[step](read(time="ts", watermark="0s").key_by("k"), "10s")
    assert sorted(result["seq"] for _, results in in_cuts(stream, rows, draw) for result in results) == firsts
    assert sorted(result["seq"] for result in STEPS[step](read(rows, time="ts").key_by("k"), "10s")) == firsts


@pytest.mark.parametrize("step", STEPS)
def test_the_wall_clock_frees_idle_keys(step):
    job = started(STEPS[step](read().key_by("k"), Ttl("1h", "processing")))
    job.push([{"k": key, "seq": 0} for key in range(500)])
    job.advance(by="59m")
    assert job.push(k=7, seq=1) == []
    assert job.advance(by="1m") == []
    assert job.state_bytes < 1000
    assert [len(job.push(k=key, seq=2)) for key in (7, 8)] == [0, 1]


TIMED = "CREATE TABLE t (k STRING, v INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts);"


@pytest.mark.parametrize(
    ("query", "kept", "forgotten"),
    [
        ("SELECT {} SUM(v) FROM t GROUP BY k", 3, 2),
        ("SELECT {} SUM(v) OVER (PARTITION BY k ORDER BY ts) FROM t", 3, 2),
        ("SELECT {} COUNT(DISTINCT v) OVER (PARTITION BY k ORDER BY ts ROWS 3 PRECEDING) FROM t", 2, 1),
        ("SELECT {} LAG(v) OVER (PARTITION BY k ORDER BY ts) FROM t", 1, None),
        ("SELECT v FROM (SELECT {} *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts) r FROM t) WHERE r = 1", 1, 2),
        ("SELECT v FROM (SELECT {} *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY v) r FROM t) WHERE r = 1", 1, 2),
    ],
)
def test_flinks_setting_and_hint(query, kept, forgotten):
    def last_value(setting, hint):
        stream = sql(f"SET 'table.exec.state.ttl' = '{setting}'; {TIMED} {query.format(hint)}", t=read())
        job = started(stream)
        results = job.push(k="a", v=1, ts=START) + job.advance(watermark=START + timedelta(seconds=1))
        job = stream.start(job.clock, restore=job.snapshot())
        results += job.advance(by="2h") + job.push(k="a", v=2, ts=START + timedelta(seconds=5)) + job.close()
        return plain(results)[-1][-1]

    assert last_value("1 h", "") == last_value("0", "/*+ STATE_TTL('t' = '1h') */") == forgotten
    assert last_value("3 h", "") == last_value("1 h", "/*+ STATE_TTL('t' = '0') */") == kept


def test_a_hint_must_name_a_table():
    with pytest.raises(PanewiseError, match="STATE_TTL names 'u'"):
        sql("SELECT /*+ STATE_TTL('u' = '1h') */ k, COUNT(*) FROM t GROUP BY k", t=read())


def test_a_ranking_with_no_limit_is_refused():
    with pytest.raises(PanewiseError, match="WHERE rn <= 10"):
        sql("SELECT RANK() OVER (ORDER BY v) FROM t", t=read()).start()


@pytest.mark.parametrize("step", STEPS)
def test_state_that_can_grow_without_bound_is_announced(step):
    notices = []
    for rows, ttl in (read(), "1h"), (read([{"k": 1, "seq": 1}]), None), (read(), None):
        assert not notices
        stream = STEPS[step](rows.key_by("k"), ttl).configure(notice=notices.append)
        stream.start()
        assert ("without bound" in stream.explain()) == bool(notices)
    assert "for each k" in notices[0] and "ttl=" in notices[0]


HOP = """SELECT window_start, window_end, window_time, COUNT(*) AS n
    FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '20' MINUTE, INTERVAL '1' HOUR))
    GROUP BY window_start, window_end, window_time"""


@pytest.mark.parametrize("zone", ["UTC", "America/New_York"])
@pytest.mark.parametrize(
    ("keys", "appends"),
    [
        ("DATE_FORMAT(window_end, 'yyyy-MM-dd HH:mm')", True),
        ("UNIX_TIMESTAMP(CAST(window_start AS STRING)) * 1000", True),
        ("FLOOR(window_start TO HOUR)", True),
        ("FLOOR(window_time TO DAY)", True),
        ("CAST(window_end AS DATE)", True),
        ("CAST(window_start + INTERVAL '8' HOUR AS DATE)", True),
        ("DATE_FORMAT(window_end, 'HH:mm')", False),
        ("MINUTE(window_start)", False),
    ],
)
def test_grouping_by_a_period_of_the_bounds_needs_no_retractions(keys, appends, zone):
    draw, query = random.Random(keys), f"SELECT a, SUM(n) FROM (SELECT n, {keys} AS a FROM ({HOP})) GROUP BY a"
    rows = [{"ts": 1_730_520_000 + 1500 * step} for step in range(150)]  # across the end of New York's summer time
    script = f"SET 'table.local-time-zone' = '{zone}'; {query}"
    *early, (_, last) = in_cuts(sql(script, t=read(), watermark="0s"), rows, draw)
    results = [result for _, results in early for result in results]
    assert results and appends == ("_op" not in results[0])
    assert Table().apply(results + last).sorted() == in_order(sql(script, t=rows))


@pytest.mark.parametrize("key", ["window_end", "FLOOR(window_start TO HOUR)", "CAST(window_end AS DATE)"])
def test_python_groups_by_a_period_too(key):
    def totals(*rows):
        windows = (
            read(*rows, time="ts", watermark="0s", tz="America/New_York").key_by("k").window(Sliding("1h", every="20m"))
        )
        grouped = windows.aggregate(n=agg.count()).key_by(key)
        return grouped.aggregate(total=agg.sum("n"))

    rows = [{"ts": 1_730_520_000 + 1500 * step, "k": step % 3} for step in range(150)]
    *early, (_, last) = in_cuts(totals(), rows, random.Random(key))
    results = [result for _, results in early for result in results]
    assert results and "_op" not in results[0]
    assert in_order(results + last) == in_order(totals(rows))


def test_rows_are_known_again_when_a_column_appears_among_theirs():
    def last_changes(stream):
        job = stream.start(notice=lambda text: None)
        return [job.push(row) for row in [{"k": "a", "v": 1}, {"k": "b", "new": 5}, {"k": "a", "v": 1}]][-1]

    assert last_changes(read().select("*", w="v + 1").distinct()) == []
    latest = read().key_by("k").distinct("last").select("*", w="v + 1")
    assert [change["_op"] for change in last_changes(latest.lookup(read([{"k": "a", "z": 1}]), on="k"))] == ["-U", "+U"]


def test_a_change_with_no_time_leaves_the_others_a_whole_changelog():
    latest = read().key_by("k").top(1, by="v").retime("t", watermark="1s")
    job, table = latest.start(ManualClock(), notice=lambda text: None, rejects=lambda reject: None), Table(["k"])
    for value, time in enumerate(["2024-01-01", None, "2024-01-02"]):
        table.apply(job.push(k="a", v=value, t=time))
        assert [row[1] for row in table.sorted()] == ([value] if time else [])
    best = read().key_by("k").top(2, by="v").retime("t", watermark="1s")
    job = best.start(ManualClock(), notice=lambda text: None, rejects=lambda reject: None)
    changes = [job.push(k="a", v=value, t="2024-01-01" if value else None) for value in (1, 0, 2)]
    assert [(change["_op"], change["v"]) for own in changes for change in own] == [("+I", 1), ("+I", 2)]


def test_limit_and_offset_on_a_live_input():
    given = [{"v": v} for v in (3, 9, 1, 7, 5)]
    for clause, expected in (("LIMIT 2", [(3,), (9,)]), ("ORDER BY v DESC LIMIT 2 OFFSET 1", [(5,), (7,)])):
        job, table = sql(f"SELECT v FROM t {clause}", t=read()).start(), Table()
        for row in given:
            table.apply(job.push([row]))
        assert table.sorted() == expected


def early_counts():
    return read().key_by("k").window(Global(), trigger=triggers.Count(1)).aggregate(n=agg.count()).select("k", "n")


def outer_join():
    rows = read()
    return rows.filter("n = 1").select("k", "v").join(rows.filter("n = 2").select("k", "n"), on="k", how="left")


@pytest.mark.parametrize("options", [{}, {"memory": "1kB"}], ids=["in memory", "on disk"])
@pytest.mark.parametrize(
    ("make", "table"),
    [
        (lambda: read().key_by("k").aggregate(n=agg.count()), [("7", 2), ("8", 1), ("x", 1)]),
        (lambda: read().key_by("k").distinct("last").select("k", "v"), [("7", "w"), ("8", "2"), ("x", "3")]),
        (lambda: read().top(1, by="n").select("v"), [("w",)]),
        (early_counts, [("7", 2), ("8", 1), ("x", 1)]),
        (outer_join, [("7", "1", 2), ("8", "2", None), ("x", "3", None)]),
    ],
)
def test_a_retraction_repeats_its_row_after_a_column_has_turned_to_text(make, table, options):
    rows = [{"k": 7, "v": 1, "n": 1}, {"k": 8, "v": 2, "n": 1}, {"k": "x", "v": 3, "n": 1}, {"k": 7, "v": "w", "n": 2}]
    for size in (1, 4):
        job, found = make().configure(notice=len, **options).start(ManualClock()), Table()
        for start in range(0, len(rows), size):
            found.apply(job.push(rows[start : start + size]))
        assert found.sorted() == table
