"""Editing a job and keeping its state. An edited job is compared with one that had the edit from the start."""

import json
import random
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
from support.command import panewise
from support.inputs import T0
from support.transcripts import Interpreted

from panewise import (
    Count,
    ManualClock,
    PanewiseError,
    Session,
    Sliding,
    Trailing,
    Tumbling,
    agg,
    read,
    run,
    sql,
    triggers,
)
from panewise.errors import CheckpointError

QUIET = {"rejects": lambda reject: None, "notice": lambda text: None}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def events(seed=0, count=200):
    rng = random.Random(seed)
    for index in range(count):
        time = T0 + 400 * index - rng.randrange(900) + 5000 * (index // 45)
        yield {"ts": time, "shop": rng.choice("abc"), "till": rng.randrange(2), "amount": rng.randrange(-2, 9)}


def rows(watermark="1s"):
    return read(time="ts", watermark=watermark)


def job(*, where="amount > 0", keys=("shop",), kind=None, watermark="1s", window=None, **measures):
    windowed = rows(watermark).filter(where).key_by(*keys).window(kind or Sliding("10s", every="5s"), **window or {})
    return windowed.aggregate(**measures or {"n": agg.count(), "total": agg.sum("amount * 2")})


def query(select="shop, COUNT(*) AS n, SUM(amount) AS total", where="amount > 0", keys="shop", size=10, after=""):
    windows = f"TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '{size}' SECOND)"
    text = f"SELECT window_end, {select} FROM {windows} WHERE {where} GROUP BY window_start, window_end, {keys} {after}"
    return sql(text, t=read(), watermark="1s")


def across(before, after, cut=93, seed=0, **options):
    """The edited job's results, and those that it would have given from there on had it always been so."""
    given = list(events(seed))
    with before.start(ManualClock(), checkpoint="saved", **QUIET) as old:
        old.push(given[:cut])
    new, always = (
        after.start(ManualClock(), checkpoint="saved", **QUIET, **options),
        after.start(ManualClock(), **QUIET),
    )
    always.push(given[:cut])
    found, expected = ([r for row in given[cut:] for r in own.push(row)] + own.close() for own in (new, always))
    fates = new.summary.counted + new.summary.filtered + new.summary.rejected + new.summary.no_window
    assert new.summary.read + new.summary.added == fates
    return sorted(found, key=identity), sorted(expected, key=identity)


def identity(result):
    return repr([str(result.get(name)) for name in ("window_end", "window_start", "ts", "shop", "store", "till")])


EARLY, IN_PYTHON = {"trigger": triggers.EventTime()}, {"trigger": Interpreted()}
HARMLESS = {
    "spelling": (job, lambda: job(where="AMOUNT>0", n=agg.count(), total=agg.sum("amount*2"))),
    "aliases": (job, lambda: job(sales=agg.sum("amount * 2"), rows=agg.count())),
    "an aggregate removed": (job, lambda: job(total=agg.sum("amount * 2"))),
    "an aggregate twice": (job, lambda: job(a=agg.sum("amount * 2"), b=agg.sum("amount*2"))),
    "a longer delay": (job, lambda: job(watermark="1001ms")),
    "a step after the state": (job, lambda: job().filter("n > 3").select("window_end", "shop", half="total / 2")),
    "keys in another order": (lambda: job(keys=("shop", "till")), lambda: job(keys=("till", "shop"))),
    "a computed column renamed": (
        lambda: rows().select("*", a="amount + 1").key_by("shop").window(Trailing("9s")).aggregate(t=agg.avg("a")),
        lambda: rows().select("*", b="amount + 1").key_by("shop").window(Trailing("9s")).aggregate(u=agg.avg("b")),
    ),
    "aggregates of a trigger swapped": (
        lambda: job(window=EARLY, n=agg.count(), most=agg.max("amount"), least=agg.min("amount")),
        lambda: job(window=EARLY, low=agg.min("amount"), n=agg.count()),
    ),
    "a function renamed": (
        lambda: job(where=lambda row: row["amount"] > 0),
        lambda: job(where=lambda r: r["amount"] > 0),
    ),
    "a ranking's column renamed": (
        lambda: job(total=agg.sum("amount")).top(1, by="total"),
        lambda: job(sales=agg.sum("amount")).top(1, by="sales"),
    ),
    "sql spelling": (query, lambda: query("shop AS store, sum(AMOUNT) sales, count(1) c", "amount>0")),
    "sql having": (query, lambda: query("shop, SUM(amount) * 2 AS twice", after="HAVING COUNT(*) > 4")),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_edit_just_resumes(name):
    found, expected = across(*(make() for make in HARMLESS[name]))
    assert found == expected != []


def test_a_shorter_delay_gives_the_windows_that_it_closes():
    with job(kind=Tumbling("1s"), watermark="1m").start(checkpoint="saved", **QUIET) as old:
        assert old.push([{"ts": T0 + 1000 * second, "shop": "a", "amount": 1} for second in range(3)]) == []
    job(kind=Tumbling("1s"), watermark="0s").start(checkpoint="saved", **QUIET).stop()
    with job(kind=Tumbling("1s"), watermark="0s").start(checkpoint="saved", **QUIET) as new:
        assert len(new.push(ts=T0 + 2500, shop="a", amount=1)) == 2


def test_the_time_that_an_edit_takes_is_not_silence():
    def counts(**measures):
        return read(time="ts", watermark="0s", idle="1m").window(Tumbling("1h")).aggregate(**measures)

    with counts(n=agg.count()).start(ManualClock(T0), checkpoint="saved", **QUIET) as old:
        old.push(ts=T0)
    with counts(rows=agg.count()).start(ManualClock(T0 + 10**8), checkpoint="saved", **QUIET) as new:
        assert new.advance(by="1s") == new.push(ts=T0 + 1) == []
        assert [result["rows"] for result in new.advance(by="2h")] == [2]


def more(**options):
    return job(n=agg.count(), total=agg.sum("amount * 2"), extra=agg.max("till + amount"), **options)


GAINS = {
    "sliding": (job, more),
    "sessions": (lambda: job(kind=Session("3s")), lambda: more(kind=Session("3s"))),
    "trailing": (
        lambda: job(kind=Trailing("5s"), n=agg.count()),
        lambda: job(kind=Trailing("5s"), n=agg.count(), extra=agg.count_distinct("till")),
    ),
    "trailing, with rows that wait": (
        lambda: job(kind=Trailing("9s"), watermark="8s", n=agg.count()),
        lambda: job(kind=Trailing("9s"), watermark="8s", n=agg.count(), extra=agg.sum("till")),
    ),
    "a trigger": (lambda: job(window=EARLY), lambda: more(window=EARLY)),
    "a trigger in Python": (lambda: job(window=IN_PYTHON), lambda: more(window=IN_PYTHON)),
    "a trigger on sessions": (
        lambda: job(kind=Session("3s"), window=EARLY),
        lambda: more(kind=Session("3s"), window=EARLY),
    ),
    "changed": (lambda: job(extra=agg.sum("amount")), lambda: job(extra=agg.sum("amount + 1"))),
    "sql": (query, lambda: query("shop, COUNT(*) AS n, COUNT(*) FILTER (WHERE till = 1) AS extra")),
}


@pytest.mark.parametrize("name", GAINS)
def test_a_new_aggregate_is_null_in_the_windows_that_were_open_and_whole_in_the_others(name):
    before, after = (make() for make in GAINS[name])
    with pytest.raises(CheckpointError, match=r"(?s)null in the windows that are open.*--accept-changes"):
        across(before, after)
    shutil.rmtree("saved")
    found, expected = across(before, after, accept_changes=True)
    assert {result["extra"] is None for result in found} == {True, False}
    for result, whole in zip(found, expected, strict=True):
        assert result in (whole, whole | {"extra": None})


AFRESH = {
    "another size": (job, lambda: job(kind=Sliding("15s", every="5s"))),
    "another key": (job, lambda: job(keys=("till",))),
    "sessions": (job, lambda: job(kind=Session("3s"))),
    "trailing": (job, lambda: job(kind=Trailing("5s"))),
    "a later window": (job, lambda: job().window(Tumbling("15s")).aggregate(all=agg.sum("total"))),
    "a window over a new aggregate": (job, lambda: more().window(Tumbling("15s")).aggregate(all=agg.sum("extra"))),
    "a ranking by a new aggregate": (lambda: job().top(1, by="n"), lambda: more().top(1, by="extra")),
    "sql size": (query, lambda: query(size=15)),
    "sql key": (query, lambda: query("till, COUNT(*) AS n", keys="till")),
}


@pytest.mark.parametrize("name", AFRESH)
def test_a_new_window_gives_results_from_its_first_complete_one(name):
    before, after = (make() for make in AFRESH[name])
    with pytest.raises(CheckpointError, match="first complete window"):
        across(before, after)
    shutil.rmtree("saved")
    found, expected = across(before, after, accept_changes=True)
    assert 0 < len(found) < len(expected)
    assert found == [result for result in expected if identity(result) >= identity(found[0]) and result in found]
    assert found[-1] == expected[-1]


@pytest.mark.parametrize(
    ("before", "after", "named"),
    [
        (job, lambda: job(where="amount > 1"), "the filter amount > 1 is new"),
        (
            lambda: job(where=lambda row: row["amount"] > 0),
            lambda: job(where=lambda row: row["amount"] > 1),
            "the function <lambda> in filter.. has changed",
        ),
        (query, lambda: query(where="amount > 0 AND amount <> 1"), "the filter amount <> 1 is new"),
    ],
)
def test_a_changed_filter_needs_a_word_and_keeps_the_open_windows(before, after, named):
    with pytest.raises(CheckpointError, match=named):
        across(before(), after())
    shutil.rmtree("saved")
    found, expected = across(before(), after(), accept_changes=True)
    assert list(map(identity, found)) == list(map(identity, expected)) and found[-6:] == expected[-6:]
    assert all(result["n"] >= whole["n"] for result, whole in zip(found, expected, strict=True))


def above(least):
    return lambda row: int(row["amount"] > min(least))


@pytest.mark.parametrize("held", [tuple, list])
def test_one_function_with_other_values_has_state_of_its_own(held):
    before, after = (job(**{name + str(n): agg.sum(above(held([n]))) for n in (2, 6)}) for name in ("over", "above"))
    found, expected = across(before, after)
    assert found == expected != []


HIDDEN = {
    "decorated": "def wrap(f):\n return lambda row: f(row)\n@wrap\ndef keep(row):\n return row['amount'] > {}",
    "cached": "@functools.cache\ndef big(amount):\n return amount > {}\nkeep = lambda row: big(row['amount'])",
    "in a module": "own = types.ModuleType('own')\nown.big = lambda n: n > {}\nkeep = lambda r: own.big(r['amount'])",
}


@pytest.mark.parametrize("name", HIDDEN)
def test_a_changed_body_is_noticed_however_it_is_reached(name):
    def keeping(least):
        names = {}
        exec("import functools, types\n" + HIDDEN[name].format(least), names)
        return job(where=names["keep"])

    found, expected = across(keeping(1), keeping(1))
    assert found == expected
    with pytest.raises(CheckpointError, match=r"in filter.. has changed"):
        keeping(2).start(checkpoint="saved", **QUIET)


@pytest.mark.parametrize(
    "after",
    [lambda: rows().key_by("shop").aggregate(n=agg.count()), lambda: job(kind=Count(5, every=1))],
)
def test_a_step_that_could_never_be_whole_is_refused_even_so(after):
    with pytest.raises(CheckpointError, match="cannot take over"):
        across(job(), after(), accept_changes=True)


def test_a_running_aggregate_gains_one_for_its_new_keys():
    def totals(**measures):
        return rows().key_by("shop").aggregate(n=agg.count(), **measures)

    with totals(kinds=agg.count_distinct("till")).start(checkpoint="saved", **QUIET) as old:
        old.push(ts=T0, shop="a", till=1, amount=3)
    edited = totals(total=agg.sum("amount"), tills=agg.count_distinct("till"))
    new = edited.start(checkpoint="saved", accept_changes=True, **QUIET)
    changes = new.push([{"ts": T0, "shop": shop, "till": 2, "amount": 4} for shop in "ab"])
    assert [tuple(change.values()) for change in changes] == [
        ("-U", "a", 1, None, 1),
        ("+U", "a", 2, None, 2),
        ("+I", "b", 1, 4, 1),
    ]
    new.stop()


def test_a_name_ties_a_step_to_its_state():
    def totals(key, column, **options):
        return rows().key_by(key).window(Tumbling("1m"), **options).aggregate(total=agg.sum(column))

    with totals("shop", "amount", name="sales").start(checkpoint="saved", **QUIET) as old:
        old.push(ts=T0, shop="a", amount=3)
    new = totals("store", "price", name="sales").start(checkpoint="saved", accept_changes=True, **QUIET)
    new.push(ts=T0, store="a", price=4)
    assert [(result["store"], result["total"]) for result in new.close()] == [("a", 7)]


@pytest.mark.parametrize("seed", range(12))
def test_random_edits_between_restarts_never_give_a_partial_value(seed):
    rng, given = random.Random(seed), list(events(seed, 400))
    choices = {
        "n": agg.count(),
        "total": agg.sum("amount"),
        "mean": agg.avg("amount"),
        "tills": agg.count_distinct("till"),
    }
    whole_values = 0
    for start in range(0, len(given), 50):
        if start == 0 or rng.random() < 0.3:
            kind = rng.choice([Tumbling("5s"), Sliding("10s", every="5s"), Session("2s")])
        stream = job(kind=kind, **dict(rng.sample(sorted(choices.items()), 2)))
        always = stream.start(ManualClock(), **QUIET)
        expected = {identity(result): result for result in always.push(given[: start + 50])}
        with stream.start(ManualClock(), checkpoint="saved", accept_changes=True, **QUIET) as edited:
            for result in edited.push(given[start : start + 50]):
                values = {name: value for name, value in result.items() if value is not None}
                assert values.items() <= expected[identity(result)].items()
                whole_values += len(values) - 3
    assert whole_values > 30


def script(select="COUNT(*) AS n", key="STRING", more=""):
    return f"""CREATE TABLE t (ts TIMESTAMP(3), shop {key}, amount INT, WATERMARK FOR ts AS ts);
        {more} SELECT window_end, shop, {select} FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' MINUTE)
        GROUP BY window_start, window_end, shop"""


def fed(stream_of, *lines, target="out/", **options):
    """Run until these further lines of the followed file have been read."""
    from support.servers import wait_for

    with Path("in.jsonl").open("a") as file:
        file.writelines(json.dumps({"ts": f"2026-03-14 {at}", "shop": "7", "amount": v}) + "\n" for at, v in lines)
    stream = stream_of(read("in.jsonl", follow=True))
    count = len(Path("in.jsonl").read_text().splitlines())
    with run(stream.to(target), checkpoint="saved", wait=False, **QUIET, **options) as running:
        wait_for(lambda: running.summary.read == count, "the rows")


def test_a_table_gains_the_new_column_and_gets_each_window_once():
    target, more = "sqlite:///out.db", "COUNT(*) AS n, SUM(amount) AS total"
    fed(lambda t: sql(script(), t=t), ("09:00:10", 1), ("09:01:10", 2), target=target)
    later = [("09:01:20", 3), ("09:02:00", 4), ("09:03:00", 5)]
    fed(lambda t: sql(script(more), t=t), *later, target=target, accept_changes=True)
    fed(lambda t: sql(script(more), t=t), ("09:04:00", 6), target=target)
    with closing(sqlite3.connect("out.db")) as database:
        found = database.execute("SELECT n, total FROM results ORDER BY window_end").fetchall()
    assert found == [(1, None), (2, 5), (1, 4), (1, 5)]


def test_a_table_that_is_updated_needs_a_word_if_its_key_is_renamed():
    def counts(key):
        return lambda t: sql(f"SELECT shop AS {key}, COUNT(*) AS n FROM t GROUP BY shop", t=t)

    fed(counts("shop"), ("09:00:10", 1), target="sqlite:///out.db")
    with pytest.raises(CheckpointError, match="rename it in the table"):
        fed(counts("store"), target="sqlite:///out.db")
    with closing(sqlite3.connect("out.db", isolation_level=None)) as database:
        database.execute("ALTER TABLE results RENAME shop TO store")
        fed(counts("store"), ("09:00:20", 1), target="sqlite:///out.db", accept_changes=True)
        assert database.execute("SELECT store, n FROM results").fetchall() == [("7", 2)]


@pytest.mark.parametrize(("key", "outcome"), [("INT", "starts empty"), ("VARCHAR(9)", None)])
def test_a_keys_declared_type_is_part_of_the_step(key, outcome):
    fed(lambda t: sql(script(), t=t), ("09:00:10", 1))
    if outcome:
        with pytest.raises(CheckpointError, match=outcome):
            fed(lambda t: sql(script(key=key), t=t))
    else:
        fed(lambda t: sql(script(key=key), t=t), ("09:01:00", 1))
        assert json.loads(next(Path("out").iterdir()).read_text())["n"] == 1


def test_an_output_may_go_unasked_but_not_come():
    def started(*targets, **options):
        counts = read([{"ts": T0}], time="ts").window(Tumbling("1s")).aggregate(n=agg.count())
        return run(*(counts.to(target) for target in targets), checkpoint="saved", **QUIET, **options)

    started("a.csv", "b.csv")
    assert started("b.csv").outputs == {"b.csv": 1}
    with pytest.raises(CheckpointError, match=r'"write to c.csv" is new'):
        started("b.csv", "c.csv")


def test_explain_gives_the_verdict_and_changes_nothing():
    fed(lambda t: sql(script(), t=t), ("09:00:10", 1))
    before = {path: path.read_bytes() for path in Path("saved").rglob("*") if path.is_file()}

    def verdict(text):
        return panewise("explain", text, "-t", "t=in.jsonl?follow=true", "-o", "out/", "--checkpoint", "saved").stdout

    assert "every open window stays right" in verdict(script("COUNT(*) AS rows_seen"))
    assert "only with --accept-changes" in verdict(script("MAX(amount) AS most"))
    assert before == {path: path.read_bytes() for path in Path("saved").rglob("*") if path.is_file()}


def test_an_edit_that_fails_before_its_first_checkpoint_leaves_the_old_one():
    fed(lambda t: sql(script(), t=t), ("09:00:10", 1))
    Path("out").rename("kept")
    Path("out").write_text("a file is in the way")
    with pytest.raises(PanewiseError, match="Cannot write"):
        fed(lambda t: sql(script(key="INT"), t=t), accept_changes=True)
    Path("out").unlink()
    fed(lambda t: sql(script(), t=t), ("09:00:20", 1), ("09:01:00", 1))
    assert json.loads(next(Path("out").iterdir()).read_text())["n"] == 2


def test_history_is_replayed_and_then_the_live_source_takes_over():
    def counts(source):
        return source.window(Tumbling("1m")).aggregate(n=agg.count())

    fed(lambda t: counts(t.retime("ts", "0s")), ("09:00:10", 1), ("09:00:20", 1))
    live = counts(read(iter([{"ts": "2026-03-14 09:00:30"}]), time="ts", watermark="0s"))
    run(live.to("out/"), checkpoint="saved", accept_changes=True, **QUIET)
    assert json.loads(next(Path("out").iterdir()).read_text())["n"] == 3


def latest():
    return rows().key_by("shop", "till").distinct("last")


def revised(**window):
    return job(kind=Tumbling("5s"), watermark="0s", window=window, amount=agg.sum("amount"), till=agg.max("till"))


def with_own(stream, **options):
    return stream.join(stream.filter("till = 1"), on="shop", how="left", **options)


def by_shop(stream, kind):
    return stream.key_by("shop").window(kind).aggregate(amount=agg.max("amount"))


SHOPS = [{"shop": "a", "city": "Oslo"}, {"shop": "b", "city": "Bern"}, {"shop": "b", "city": "Graz"}]
STATEFUL = {
    "the last rows": latest,
    "an interval join": lambda: with_own(rows(), between=("-3s", "3s")),
    "a temporal join": lambda: (own := rows()).join_asof(own.filter("till = 1"), on="shop"),
    "a join of changes": lambda: with_own(latest()),
    "a lookup of changes": lambda: latest().lookup(read(SHOPS), on="shop"),
    "an aggregate of changes": lambda: latest().key_by("shop").aggregate(amount=agg.sum("amount")),
    "the first of changes": lambda: latest().key_by("shop").distinct("first"),
    "sliding windows of changes": lambda: by_shop(latest(), Sliding("20s", every="5s")),
    "windows of late firings": lambda: by_shop(revised(allowed_lateness="5s"), Tumbling("20s")),
    "windows of early firings": lambda: by_shop(revised(trigger=triggers.Continuous("1s")), Tumbling("20s")),
}


def net(changes):
    counts = Counter()
    for change in changes:
        op = change.pop("_op", "+I")
        counts[repr(change)] += 1 if op[0] == "+" else -1
    return {row: count for row, count in counts.items() if count}


@pytest.mark.parametrize("name", STATEFUL)
def test_any_state_is_kept_when_only_a_later_step_is_edited(name):
    stream = STATEFUL[name]()
    updates = name == "the last rows" or (name.endswith("of changes") and "windows" not in name)
    found, expected = across(stream, stream.select("shop", double="amount * 2"), accept_changes=updates)
    assert net(found) == net(expected) != {}


def test_an_edit_is_refused_if_retractions_would_not_match_the_rows_that_were_taken():
    before, after = (latest().filter(f"amount > {least}").key_by("shop").aggregate(n=agg.count()) for least in (5, 0))
    with pytest.raises(CheckpointError, match="Retractions would no longer match"):
        across(before, after, accept_changes=True)


def test_a_filter_may_change_on_the_side_of_a_join_that_only_grows():
    def joined(least):
        own = rows()
        return own.filter(f"amount > {least}").join(own.key_by("shop").distinct("last"), on="shop")

    found, expected = across(joined(5), joined(5.5), accept_changes=True)
    assert net(found) == net(expected) != {}


def test_a_lookup_of_changes_outlasts_an_aggregate_renamed_and_one_removed():
    before = rows().key_by("shop").aggregate(n=agg.count(), total=agg.sum("amount"))
    after = rows().key_by("shop").aggregate(sales=agg.sum("amount"))
    found, expected = across(*(own.lookup(read(SHOPS), on="shop") for own in (before, after)), accept_changes=True)
    assert net(found) == net(expected) != {}


def test_a_formula_after_the_state_may_change_though_rows_are_held():
    recent = job(kind=Trailing("5s"), n=agg.count())
    found, expected = across(*(recent.filter(f"n > {least}").select("ts", "n") for least in (1, 2)))
    assert found == expected != []


def test_a_column_that_is_computed_anew_before_rows_are_held_needs_a_word():
    before, after = (own.key_by("shop").window(Trailing("5s")) for own in (rows(), rows().select("*", till="till + 1")))
    with pytest.raises(CheckpointError, match="needs 'till'"):
        across(before.aggregate(n=agg.count()), after.aggregate(n=agg.count()))


def test_held_rows_keep_a_column_that_a_later_step_no_longer_names():
    recent = job(kind=Trailing("5s"), n=agg.count())
    found, expected = across(recent.filter("till >= 0"), recent)
    assert found == expected != []


@pytest.mark.parametrize("columns", [("amount", "shop"), ("amount", "till", "shop")])
def test_distinct_rows_are_known_again_by_the_columns_that_are_left(columns):
    found, expected = across(rows().select("shop", "till", "amount").distinct(), rows().select(*columns).distinct())
    assert found == expected != []


@pytest.mark.parametrize("kind", [Tumbling("5s"), Session("1s")])
def test_a_filter_may_be_added_after_late_firings(kind):
    counts = job(kind=kind, watermark="0s", window={"allowed_lateness": "5s"})
    with pytest.raises(CheckpointError, match="not withdrawn"):
        across(counts, counts.filter("n < 3"))
    shutil.rmtree("saved")
    found, expected = across(counts, counts.filter("n < 3"), accept_changes=True)
    assert found == [result for result in expected if result["firing"] != "withdrawn" or result in found] != []
