"""What the page is given to draw."""

import json
from collections import Counter
from decimal import Decimal
from urllib.parse import urlencode

import numpy as np
import pyarrow as pa
import pytest
from support.servers import wait_for
from support.watching import T0, ask, events, finished, running, state_of, summed, view_of

from panewise import Count, KeyedProcess, Session, Trailing, Tumbling, agg, read, sql, triggers


def curves_in(view):
    return {
        own["key"].replace("\0", "NULL").replace("\x1f", " · "): [((x - T0) / 1000, y) for x, y in own["points"]]
        for own in view["series"]
    }


def test_each_key_has_a_curve_of_what_can_be_drawn():
    rows = [(0, "a", 1.5), (1, "a", float("inf")), (2, "a", None), (3, "a", 2.0), (0, None, 7.0)]
    assert curves_in(view_of(summed(events(*rows)))) == {"a": [(1, 1.5), (2.5, None), (4, 2)], "NULL": [(1, 7)]}


def test_numeric_keys_are_keys_and_decimals_are_measures():
    stream = events((0, 7, Decimal("0.10")), (0, 7, Decimal("0.20"))).key_by("k", odd="k % 2 = 1")
    state = state_of(finished(stream.window(Tumbling("1s")).aggregate(total=agg.sum("v"))))["results"]
    assert curves_in(state["view"]) == {"7 · true": [(1, 0.3)]}
    assert state["table"]["rows"][0][-1] == "0.30"


def test_a_column_may_widen():
    with running(summed) as job:
        job.send(0, k="a", v=1)
        job.send(1, k="a", v=1)
        wait_for(lambda: state_of(job.url)["results"]["view"], "a result")
        job.send(1.5, k="a", v=0.5)
    assert curves_in(state_of(job.url)["results"]["view"]) == {"a": [(1, 1), (2, 1.5)]}


def test_the_last_firing_of_a_window_is_the_one_drawn():
    stream = summed(events((0, "a", 1), (2, "a", 1), (0, "a", 4), watermark="0s"), allowed_lateness="1m")
    assert curves_in(view_of(stream)) == {"a": [(1, 5), (2, None), (3, 1)]}


def test_a_long_curve_is_thinned_without_losing_a_spike():
    values = np.ones(20_000)
    values[[777, 12_345]] = 50, -9
    frame = pa.table({"ts": T0 + 1000 * np.arange(len(values)), "k": np.zeros(len(values), int), "v": values})
    [points] = curves_in(view_of(summed(read(frame, time="ts")))).values()
    assert len(points) <= 502
    assert {(1, 1), (778, 50), (12_346, -9), (20_000, 1)} <= set(points)


def test_trailing_and_count_windows_draw_their_aggregate():
    rows = events((0, "a", 1), (1, "a", 2), (9, "a", 4), (9, "a", 4))
    assert curves_in(view_of(summed(rows, Trailing("1s")))) == {"a": [(0, 1), (1, 3), (9, 8), (9, 8)]}
    assert view_of(summed(rows, Count(2)))["series"][0]["points"] == [[1, 3], [2, 8]]


def test_sql_names_may_differ_in_case_and_be_renamed():
    query = """SELECT window_end AS e, K, SUM(v) AS total FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' SECOND)
               GROUP BY window_start, window_end, K"""
    rows = [{"ts": T0, "k": 1, "v": 5}, {"ts": T0, "k": 2, "v": 6}]
    assert curves_in(view_of(sql(query, t=rows))) == {"1": [(1, 5)], "2": [(1, 6)]}


def test_keys_and_times_are_found_after_a_function_or_in_other_spellings():
    rows, expected = events((1, "a", 5), (1, "b", 6)), {"a": [(1, 5)], "b": [(1, 6)]}
    assert curves_in(view_of(sql("SELECT ts, k, SUM(v) OVER (PARTITION BY k ORDER BY ts) FROM t", t=rows))) == expected
    rows = events((0, "a", 5), (0, "b", 6))
    assert curves_in(view_of(summed(rows).map(dict))) == expected
    assert (
        curves_in(view_of(sql("SELECT window, k, SUM(v) FROM t GROUP BY window(ts, '1 second'), k", t=rows)))
        == expected
    )


def test_results_without_a_number_have_only_a_table():
    stream = events((0, "a", "x" * 10_000)).window(Tumbling("1s")).aggregate(word=agg.last("v"), all=agg.collect("k"))
    results = state_of(finished(stream))["results"]
    assert results["view"] is None
    word, collected = results["table"]["rows"][0][2:]
    assert (word[:141], collected) == ("x" * 140 + "…", '["a"]')


def test_a_merged_session_takes_the_place_of_its_parts():
    rows = events((0, "a", 1), (16, "a", 1), (8, "a", 1), (0, "b", 1), watermark="1m")
    view = view_of(summed(rows, Session("10s"), trigger=triggers.Count(1)))
    assert view["lanes"] == ["a", "b"]
    assert view["sessions"] == [["a", T0, T0 + 26_000, "3"], ["b", T0, T0 + 10_000, "1"]]


def test_a_million_keys_make_a_small_page_with_the_leaders():
    keys = np.tile(np.arange(1_000_000), 2)
    frame = pa.table({"ts": T0 + 1000 * np.repeat([0, 1], 1_000_000), "k": keys, "v": 1 + 99 * (keys == 654_321)})
    content = ask(finished(summed(read(frame, time="ts", watermark="0s"))), "/report")[2]
    results = json.loads(content)["results"]
    view = results["view"]
    assert len(content) < 20_000
    assert curves_in(view)["654321"][-1] == (2, 100)
    assert (len(view["series"]), results["keys"]["count"], results["forgotten"] > 0) == (8, 1_000_000, True)


def test_a_watched_curve_outlasts_the_results_that_are_held(monkeypatch):
    monkeypatch.setattr("panewise.dashboard.watcher.KEPT_BYTES", 1)

    def points():
        view = state_of(job.url)["results"]["view"]
        return curves_in(view).get("299", []) if view else []

    with running(summed) as job:
        for second in range(4):
            for key in range(300):
                job.send(second, k=key, v=9 if key == 299 else 1)
            wait_for(lambda count=second: len(points()) == count, "a point")
    assert points() == [(1, 9), (2, 9), (3, 9), (4, 9)]


def test_any_key_can_be_searched_for_pinned_and_opened():
    url = finished(summed(events(*((second, f"Key {k}", k) for second in range(3) for k in range(1000)))))

    def drawn(**choice):
        return set(curves_in(state_of(url, **choice)["results"]["view"]))

    assert drawn() == {f"Key {k}" for k in range(992, 1000)}
    assert drawn(pin=["Key 1", "Key 2"]) == {"Key 1", "Key 2", *(f"Key {k}" for k in range(994, 1000))}
    assert drawn(find="123 kEY") == drawn(key="Key 123") == {"Key 123"}
    assert "Key 1" in drawn(find="Key 1")
    keys = state_of(url)["results"]["keys"]
    assert (keys["count"], len(keys["listed"])) == (1000, 200)
    assert len(state_of(url, more=2)["results"]["keys"]["listed"]) == 1000
    assert [row[2] for row in state_of(url, key="Key 7")["results"]["table"]["rows"]] == ["Key 7"] * 3


def test_keys_that_differ_only_deep_inside_have_ids_of_their_own():
    with running(summed) as job:
        for second, middle, value in [(0, "a", 1), (0, "b", 2), (1, "b", 7)]:
            job.send(second, k="x" * 5000 + middle + "x" * 5000, v=value)
        wait_for(lambda: state_of(job.url)["results"]["keys"], "results")
        (id,) = state_of(job.url, find="xbx")["results"]["keys"]["listed"]
        assert curves_in(state_of(job.url, key=id)["results"]["view"]) == {id: [(1, 2)]}
        (window,) = json.loads(ask(job.url, f"/open?{urlencode({'key': id})}")[2])["table"]["rows"]
        assert window[-1] == "7"


def test_a_keys_view_has_the_state_of_a_keyed_process():
    class Seen(KeyedProcess):
        def on_row(self, row, context):
            context.state.setdefault("values", set()).add(row["v"])
            return {"n": len(context.state["values"])}

    with running(lambda stream: stream.key_by("k").process(Seen())) as job:
        job.send(0, k="a", v=7)
        wait_for(lambda: state_of(job.url)["results"]["keys"], "results")
        assert json.loads(ask(job.url, "/open?key=a")[2])["table"]["rows"] == [["a", "{7}"]]


def test_results_that_cannot_be_told_apart_are_not_joined():
    query = """SELECT window_end, {} AS n FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' SECOND)
               GROUP BY window_start, window_end, k"""
    rows = events((0, 1, 5), (0, 3, 6), (1, 1, 7))
    assert view_of(sql(query.format("k * 2 AS twice, SUM(v)"), t=rows))["joined"]
    assert not view_of(sql(query.format("k % 2 AS odd, SUM(v)"), t=rows))["joined"]
    assert not view_of(sql(query.format("SUM(v)"), t=rows))["joined"]
    assert not view_of(rows.filter("v > 0"))["joined"]


def test_the_table_of_a_changelog_is_kept_while_nobody_looks(monkeypatch):
    monkeypatch.setattr("panewise.dashboard.history._KEPT_BATCHES", 20)
    monkeypatch.setattr("panewise.dashboard.history._SMALL", 0)
    monkeypatch.setattr("panewise.dashboard.report._REST", 0)
    monkeypatch.setattr("panewise.dashboard.watcher._TICK_S", 0.005)
    with running(lambda rows: rows.key_by("k").aggregate(total=agg.sum("v"))) as job:
        for count, key in enumerate(["once", *["often"] * 50], 1):
            job.send(0, k=key, v=1)
            wait_for(lambda count=count: job.job.summary.read == count, "the row")
    results = state_of(job.url)["results"]
    assert (results["view"]["rows"], results["lacking"]) == ([["often", "50"], ["once", "1"]], False)
    assert results["table"]["count"] <= 40


def test_a_withdrawn_result_is_not_drawn():
    rows = events((0, "a", 1), (0, "b", 1), (2, "a", 1), (0, "a", 9), watermark="0s")
    view = view_of(summed(rows, allowed_lateness="1m").filter("total < 5"))
    assert curves_in(view) == {"a": [(3, 1)], "b": [(1, 1)]}


@pytest.mark.parametrize("columns", [("k", "total"), ("total",)], ids=["with a key", "with none"])
def test_the_table_of_a_changelog_outlasts_its_changes_and_is_never_wrong(columns, monkeypatch):
    monkeypatch.setattr("panewise.dashboard.watcher.KEPT_BYTES", 20_000)
    monkeypatch.setattr("panewise.dashboard.report._REST", 0)
    random, totals = np.random.default_rng(5), Counter()

    def send(keys):
        for key in keys:
            job.send(0, k=key, v=1)
            totals[key] += 1

    def shown():
        results = state_of(job.url)["results"]
        return Counter(map(tuple, results["view"]["rows"])), results["lacking"]

    def expected():
        return Counter((str(key), str(total))[-len(columns) :] for key, total in totals.items())

    with running(lambda rows: rows.key_by("k").aggregate(total=agg.sum("v")).select(*columns)) as job:
        send([99])
        wait_for(lambda: state_of(job.url)["results"]["view"], "a result")
        for _ in range(60):
            send(random.integers(20, size=100).tolist())
            wait_for(lambda: shown() == (expected(), False), "the table")
        send(range(100, 5000))
    rows, lacking = shown()
    assert lacking
    assert rows and rows <= expected()
