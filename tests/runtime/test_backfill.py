"""An edited job reads its source again, and then equals one that had the edit from the start."""

import json
import random
from pathlib import Path

import pytest
from support.changelogs import Table
from support.inputs import T0
from support.servers import wait_for

from panewise import Count, KeyedProcess, Session, Sliding, Trailing, Tumbling, agg, read, run, sql, triggers
from panewise.errors import CheckpointError

FIRST, SECOND = 90, 200


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lines(start, stop):
    rng = random.Random(1)
    rows = [
        {"ts": T0 + 400 * n - rng.randrange(1500) + 4000 * (n // 41), "shop": rng.choice("ab"), "amount": n % 7}
        for n in range(stop)
    ]
    return [json.dumps(row) for row in rows[start:]]


def append(start, stop, path="in.jsonl"):
    with Path(path).open("a") as file:
        file.writelines(f"{line}\n" for line in lines(start, stop))


def job(kind, source="in.jsonl?follow=true", watermark="1s", **more):
    return read(source, time="ts", watermark=watermark).key_by("shop").window(kind).aggregate(n=agg.count(), **more)


def results_until(count, stream, folder, notices=None):
    results, notice = [], (notices if notices is not None else []).append
    options = {"checkpoint": folder, "accept_changes": True, "rejects": lambda reject: None, "notice": notice}
    with run(stream.to(results.append), wait=False, **options) as running:
        wait_for(lambda: running.summary.read == count, "the rows")
    summary = running.summary
    assert summary.read + summary.added == summary.counted + summary.filtered + summary.rejected + summary.open
    return sorted(results, key=repr)


def across(before, after, give=append, notices=None):
    give(0, FIRST)
    results_until(FIRST, before, "edited")
    results_until(FIRST, after, "always")
    give(FIRST, SECOND)
    return results_until(SECOND, after, "edited", notices), results_until(SECOND, after, "always")


TOTAL = {"total": agg.sum("amount")}
KINDS = [Sliding("20s", every="5s"), Session("3s"), Trailing("10s"), Count(7, every=2)]


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_a_new_aggregate_is_whole_in_the_open_windows(kind):
    found, expected = across(job(kind), job(kind, **TOTAL))
    assert found == expected != []


@pytest.mark.parametrize(
    "after",
    [
        lambda: job(Sliding("30s", every="10s"), **TOTAL),
        lambda: job(Tumbling("10s"), **TOTAL).top(1, by="total").select("window_end", "total"),
        lambda: job(Tumbling("10s")).window(Tumbling("30s")).aggregate(most=agg.max("n")),
    ],
)
def test_a_new_step_is_whole_from_the_edit_on(after):
    found, expected = across(job(Tumbling("10s")), after())
    assert found == expected != []


class Totals(KeyedProcess):
    def on_row(self, row, context):
        context.state["total"] = context.state.get("total", 0) + row["amount"]
        yield dict(context.state)


def sales():
    return read("in.jsonl?follow=true", time="ts", watermark="1s")


def first_sales(source):
    numbered = "SELECT *, ROW_NUMBER() OVER (PARTITION BY shop, amount, MINUTE(ts) ORDER BY ts) AS place FROM t"
    return sql(f"SELECT shop, amount FROM ({numbered}) WHERE place = 1", t=source)


ENDLESS = {
    "a keyed process": lambda: sales().key_by("shop").process(Totals()),
    "a sliding count window": lambda: job(Count(7, every=2), **TOTAL),
    "first rows": lambda: first_sales(sales()),
}


@pytest.mark.parametrize("name", ENDLESS)
def test_a_step_with_no_window_may_be_added_only_if_it_can_be_filled(name):
    found, expected = across(read("in.jsonl?follow=true").select("shop"), ENDLESS[name]())
    assert found == expected != []
    results_until(SECOND, job(Tumbling("10s")), "rotated")
    Path("in.jsonl").rename("in.old")
    append(SECOND, SECOND + 1)
    with pytest.raises(CheckpointError, match="cannot be read again"):
        results_until(SECOND + 1, ENDLESS[name](), "rotated")


def test_a_step_that_an_earlier_edit_left_partial_is_filled_with_those_that_it_feeds():
    rows = sales()
    paired = rows.join(rows.select("shop"), on="shop", between=("-3s", "3s"))
    append(0, FIRST)
    results_until(FIRST, job(Tumbling("10s")), "edited")
    found, expected = across(paired, paired.window(Tumbling("10s")).aggregate(**TOTAL), lambda a, b: a and append(a, b))
    assert found == expected != []


def test_anything_may_be_added_that_reads_a_new_source():
    append(0, FIRST)
    append(0, 5, "new.jsonl")
    results_until(FIRST, job(Tumbling("10s")), "saved")
    totals, changes = read("new.jsonl?follow=true").aggregate(**TOTAL), []
    outputs = job(Tumbling("10s")).to("out/"), totals.to(changes.append)
    with run(*outputs, checkpoint="saved", accept_changes=True, notice=lambda text: None, wait=False) as running:
        wait_for(lambda: running.summary.read == FIRST + 5, "the rows")
    assert changes == [{"_op": "+I", "total": 10}]


def test_partitions_of_a_topic_are_read_again_each_to_its_own_end(kafka):
    topic = kafka.topic(2)

    def give(start, stop):
        kafka.send(topic, lines(start, stop)[0::2], partition=0)
        kafka.send(topic, lines(start, stop)[1::2], partition=1)

    hours = [job(Tumbling("25s"), kafka.url(topic), "2s", **more) for more in ({}, TOTAL)]
    found, expected = across(*hours, give)
    assert found == expected != []


def test_a_source_that_has_lost_its_first_rows_fills_nothing():
    def rotating(start, stop):
        if start:
            Path("in.jsonl").rename("in.old")
        append(start, stop)

    notices = []
    found, expected = across(job(Tumbling("25s")), job(Tumbling("25s"), **TOTAL), rotating, notices)
    assert any("the earlier rows cannot be had" in notice for notice in notices)
    assert {result["total"] is None for result in found} == {True, False}
    assert all(result in (whole, whole | {"total": None}) for result, whole in zip(found, expected, strict=True))


def test_a_shorter_delay_loses_no_window_to_the_second_reading():
    found, _ = across(job(Tumbling("5s"), watermark="20s"), job(Tumbling("5s"), watermark="2s", **TOTAL))
    Path("in.jsonl").unlink()
    append(0, FIRST)
    given = results_until(FIRST, job(Tumbling("5s"), watermark="20s"), "before")
    append(FIRST, SECOND)
    whole = results_until(SECOND, job(Tumbling("5s"), watermark="2s"), "whole")
    assert sorted(repr(dict(list(each.items())[:4])) for each in given + found) == list(map(repr, whole))


def totals():
    return sales().key_by("shop", "amount").aggregate(n=agg.count(), last=agg.max("ts"))


UPDATING = {
    "aggregate": lambda: totals().filter("n > 5").select("shop", "amount", twice="n * 2"),
    "ranking": lambda: sales().key_by("shop").top(3, by="ts", rank="place"),
    "ranking of totals": lambda: totals().top(4, by="last"),
    "last rows": lambda: sales().key_by("amount").distinct(keep="last"),
    "distinct totals": lambda: totals().select("shop", "n").distinct(),
}


def tables_of(streams, count, folder, **options):
    """Each stream's changes, from one run of a job that has them all."""
    changes = {name: [] for name in streams}
    outputs = [stream.to(getattr(Targets(changes), name)) for name, stream in streams.items()]
    options |= {"checkpoint": folder, "accept_changes": True, "rejects": lambda reject: None, "notice": len}
    with run(*outputs, wait=False, **options) as running:
        wait_for(lambda: running.summary.read == count, "the rows")
    summary = running.summary
    assert summary.read + summary.added == summary.counted + summary.filtered + summary.rejected + summary.open
    return changes


class Targets:
    def __init__(self, changes):
        self._changes = changes

    def old(self, row):
        self._changes["old"].append(row)

    def new(self, row):
        self._changes["new"].append(row)


def standing(changes):
    return Table().apply(changes).sorted()


@pytest.mark.parametrize("options", [{}, {"memory": "1kB"}], ids=["in memory", "on disk"])
@pytest.mark.parametrize("is_new", [False, True], ids=["old steps", "new steps"])
@pytest.mark.parametrize("name", UPDATING)
def test_a_new_output_of_changes_begins_with_the_rows_that_stand(name, is_new, options):
    old = (lambda: job(Tumbling("10s"))) if is_new else UPDATING[name]
    append(0, FIRST)
    before = tables_of({"old": old()}, FIRST, "edited", **options)
    always = tables_of({"old": old(), "new": UPDATING[name]()}, FIRST, "always")
    append(FIRST, SECOND)
    after = tables_of({"old": old(), "new": UPDATING[name]()}, SECOND, "edited", **options)
    later = tables_of({"old": old(), "new": UPDATING[name]()}, SECOND, "always")
    assert standing(after["new"]) == standing(always["new"] + later["new"]) != []
    if is_new:
        assert sorted(after["old"], key=repr) == sorted(later["old"], key=repr)
    else:
        assert standing(before["old"] + after["old"]) == standing(after["new"])
    assert tables_of({"old": old(), "new": UPDATING[name]()}, SECOND, "edited", **options)["new"] == []


class Everything(triggers.Count):
    """A trigger of the user's own, which only the general operator can run."""


def late_windows(**options):
    return sales().key_by("shop").window(Tumbling("10s"), **options).aggregate(n=agg.count())


def joined(how):
    counts = sales().key_by("shop", "amount").aggregate(n=agg.count())
    return counts.select(k="n % 5", copy="amount % 2").join(counts.select("shop", k="n % 7"), on="k", how=how)


REVISED = {
    "inner join": lambda: joined("inner"),
    "full join": lambda: joined("full"),
    "lookup": lambda: totals().lookup(read([{"shop": "a", "city": "Oslo"}]), on="shop", how="left"),
    "random values": lambda: totals().select("shop", "n", r="RAND() < 2"),
    "late windows": lambda: late_windows(allowed_lateness="1m").select("window_end", "shop", "n"),
    "own trigger": lambda: late_windows(trigger=Everything(2)).select("window_end", "shop", "n"),
    "early firings": lambda: late_windows(trigger=triggers.Count(2)).select("window_end", "shop", "n"),
    "early sessions": lambda: (
        (sales().key_by("shop").window(Session("3s"), trigger=triggers.Count(2)))
        .aggregate(n=agg.count_distinct("amount"))
        .select("window_end", "shop", "n")
    ),
    "revised ranking": lambda: late_windows(allowed_lateness="1m").top(2, by="n").select("window_end", "shop", "n"),
}


@pytest.mark.parametrize("options", [{}, {"memory": "1kB"}], ids=["in memory", "on disk"])
@pytest.mark.parametrize("name", REVISED)
def test_a_new_output_gets_no_retraction_of_a_row_that_it_never_had(name, options):
    append(0, FIRST)
    before = tables_of({"old": REVISED[name]()}, FIRST, "edited", **options)
    append(FIRST - 40, FIRST - 20)
    append(FIRST, SECOND)
    after = tables_of({"old": REVISED[name](), "new": REVISED[name]()}, SECOND + 20, "edited", **options)
    with pytest.raises(AssertionError, match="retracts a row that is not there"):
        standing(after["old"])
    new, whole = standing(after["new"]), standing(before["old"] + after["old"])
    assert set(new) < set(whole) if name in ("own trigger", "early firings", "early sessions") else new == whole
