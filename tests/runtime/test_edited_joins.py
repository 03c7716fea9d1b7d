"""Edits of jobs that have joins, deduplications and keyed processes, or that gain one."""

import re
import shutil
from functools import partial

import pytest
from runtime.test_edits import QUIET, SHOPS, across, by_shop, events, in_empty_folder, job, rows  # noqa: F401
from support.inputs import T0

from panewise import ManualClock, Sliding, Tumbling, agg, read, sql
from panewise.errors import CheckpointError

VIEWS = """CREATE TABLE t (ts TIMESTAMP_LTZ(3), shop STRING, till INT, amount INT,
        WATERMARK FOR ts AS ts - INTERVAL '1' SECOND);
    CREATE VIEW o AS SELECT * FROM t WHERE till = 0; CREATE VIEW p AS SELECT * FROM t WHERE till = 1;"""
WINDOWS = "TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND)"


def query(text):
    return sql(VIEWS + text, t=read(), shops=SHOPS)


def near(a, b):
    return f"{a}.shop = {b}.shop AND {b}.ts BETWEEN {a}.ts AND {a}.ts + INTERVAL '5' SECOND"


THREE = f"FROM o a JOIN p b ON {near('a', 'b')} JOIN t c ON {near('a', 'c')}"
ALIASED = {
    "an interval join": f"SELECT a.shop, b.amount FROM o a JOIN p b ON {near('a', 'b')}",
    "three tables": f"SELECT a.amount AS p, b.amount AS q, c.amount AS r {THREE}",
    "an aggregate of a join": "SELECT a.shop, SUM(b.amount) FROM o a JOIN p b ON a.shop = b.shop GROUP BY a.shop",
    "a window after a lookup": f"""SELECT window_end, b.city, SUM(amount) FROM {WINDOWS} a JOIN shops b
        ON a.shop = b.shop GROUP BY window_start, window_end, b.city""",
    "a lookup of changes": """SELECT a.n, b.city FROM (SELECT shop, COUNT(*) n FROM t GROUP BY shop) a
        JOIN shops b ON a.shop = b.shop""",
    "a ranking": """SELECT shop, amount, b FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY shop ORDER BY ts DESC) b
        FROM t) WHERE b <= 2""",
    "a union": "SELECT a, COUNT(*) FROM (SELECT shop a FROM o UNION ALL SELECT shop FROM p) GROUP BY a",
}


def same_rows(found, expected):
    return sorted(map(repr, found)) == sorted(map(repr, expected)) != []


@pytest.mark.parametrize("name", ALIASED)
def test_aliases_may_change(name):
    renamed = re.sub(r"\b([abc])\b", r"\1_2", ALIASED[name])
    assert same_rows(*across(query(ALIASED[name]), query(renamed)))


def test_a_condition_may_be_written_the_other_way_round():
    turned = "b.SHOP = a.shop AND a.ts <= b.ts AND b.ts <= a.ts + INTERVAL '5' SECOND"
    before = ALIASED["an interval join"]
    assert same_rows(*across(query(before), query(before.replace(near("a", "b"), turned))))


def test_a_filter_that_moves_to_the_other_side_needs_a_word():
    before, after = (query(f"SELECT b.amount FROM {a} a JOIN {b} b ON a.shop = b.shop") for a, b in ("op", "po"))
    with pytest.raises(CheckpointError, match="the filter till = 0"):
        across(before, after)


@pytest.mark.parametrize("order", [1, -1])
def test_held_columns_of_one_name_are_never_taken_for_each_other(order):
    jobs = [query(f"SELECT {select} {THREE}") for select in ("a.amount AS p, b.amount AS q", "b.amount AS q")]
    with pytest.raises(CheckpointError, match="'amount' of other tables"):
        across(*jobs[::order], accept_changes=True)


def paired(how="left"):
    own = rows()
    return own.join(own.filter("till = 1").select("shop", other="amount"), "shop", how, between=("-3s", "2s"))


def others(stream, kind=None):
    return stream.key_by("shop").window(kind or Tumbling("5s")).aggregate(all=agg.sum("other"))


def gaining(**more):
    return job(kind=Sliding("20s", every="5s"), n=agg.count(), **more).top(2, by="n")


LATER = {
    "an interval join": (job, paired),
    "a full one": (job, partial(paired, "full")),
    "a window after one": (job, lambda: others(paired())),
    "a window of a column that a join was not holding": (lambda: paired().select("shop"), lambda: others(paired())),
    "a window of a new aggregate that has passed a ranking": (
        lambda: by_shop(gaining().select("*", amount="n"), Tumbling("5s")),
        lambda: others(gaining(other=agg.sum("amount"))),
    ),
    "a window of a changed aggregate that has passed a function": (
        lambda: others(gaining(other=agg.sum("till")).map(dict), Tumbling("15s")),
        lambda: others(gaining(other=agg.sum("amount")).map(dict), Tumbling("15s")),
    ),
    "a window join": (job, lambda: (own := job()).join(own.filter("n > 3"), on="window_end")),
}


@pytest.mark.parametrize("name", LATER)
def test_a_new_step_gives_only_whole_results(name):
    found, expected = across(*(make() for make in LATER[name]), accept_changes=True)
    assert 0 < len(found) <= len(expected)
    assert all(result in expected for result in found) and found[-1] == expected[-1]


def test_a_window_keeps_its_state_when_a_deduplication_comes_before_it():
    def counts(stream):
        return stream.key_by().window(Tumbling("1h")).aggregate(n=agg.count())

    after = counts(rows().key_by("shop").distinct("first"))
    with pytest.raises(CheckpointError, match="only the rows that come from now on"):
        across(counts(rows()), after)
    shutil.rmtree("saved")
    found, _ = across(counts(rows()), after, cut=93, accept_changes=True)
    assert [result["n"] for result in found] == [sum(row["ts"] >= T0 for row in list(events())[:93]) + len("abc")]


def test_a_step_after_one_that_an_earlier_edit_added_waits_for_that():
    given, long = list(events()), job(kind=Tumbling("20s"))
    after = long.window(Tumbling("40s")).aggregate(n=agg.sum("n"))
    for stream, part in [(job(), given[:20]), (long, given[20:22])]:
        with stream.start(ManualClock(), checkpoint="saved", accept_changes=True, **QUIET) as earlier:
            earlier.push(part)
    edited, always = after.start(checkpoint="saved", accept_changes=True, **QUIET), after.start(**QUIET)
    found, expected = edited.push(given[22:]) + edited.close(), always.push(given) + always.close()
    assert found == expected[-2:]
