"""Edits of users' code, and of how long state lives."""

from collections.abc import Iterator

import pytest
from runtime.test_edits import QUIET, in_empty_folder, rows  # noqa: F401
from support.inputs import T0

from panewise import KeyedProcess, ManualClock, Ttl, Tumbling, agg, read, sql
from panewise.errors import CheckpointError

SALE = {"ts": T0, "shop": "a", "amount": 3}


def edited(before, after, named):
    """The edited job, once the old one has had a row. It must be refused without the user's word."""
    with before.start(ManualClock(T0), checkpoint="saved", **QUIET) as old:
        old.push(SALE)
    with pytest.raises(CheckpointError, match=named):
        after.start(checkpoint="saved", **QUIET)
    return after.start(ManualClock(T0), checkpoint="saved", accept_changes=True, **QUIET)


def once(amount: int) -> int:
    return amount


def twice(amount: int) -> int:
    return 2 * amount


def one_row(amount: int) -> Iterator[int]:
    yield amount


def two_rows(amount: int) -> Iterator[int]:
    yield from (amount, amount)


@pytest.mark.parametrize(
    ("text", "functions", "expected"),
    [
        ("COUNT(*) AS n FROM t WHERE f(amount) > 4", (once, twice), 1),
        ("SUM(f(amount)) AS n FROM t", (once, twice), None),
        ("COUNT(*) AS n FROM t, LATERAL TABLE(f(amount)) AS u (part)", (one_row, two_rows), 3),
    ],
)
def test_the_body_of_a_function_in_sql_is_part_of_the_job(text, functions, expected):
    jobs = (sql(f"SELECT shop, {text} GROUP BY shop", t=read(), functions={"f": own}) for own in functions)
    with edited(*jobs, "changed") as job:
        job.push(SALE)
        assert job.get(shop="a") == [{"shop": "a", "n": expected}]


def hourly(stream):
    return stream.key_by("shop").window(Tumbling("1h")).aggregate(total=agg.sum("amount"))


def doubled(row):
    return row | {"amount": 2 * row.get("price", row["amount"])}


@pytest.mark.parametrize(
    ("before", "after", "named", "total"),
    [
        (rows, lambda: rows().map(doubled), r"doubled in map\(\) is new", 9),
        (lambda: rows().map(doubled), rows, "is gone", 9),
        (
            lambda: rows().select("*", price="amount + 1").map(doubled),
            lambda: rows().select("*", price="amount + 2").map(doubled),
            "'price' that a function gets has changed",
            18,
        ),
    ],
)
def test_a_window_keeps_what_it_holds_when_a_function_before_it_changes(before, after, named, total):
    job = edited(hourly(before()), hourly(after()), named)
    assert [result["total"] for result in job.push(SALE) + job.close()] == [total]


class Counting(KeyedProcess):
    def on_row(self, row, context):
        context.state["n"] = context.state.get("n", 0) + 1
        return context.state


class InTens(KeyedProcess):
    def on_row(self, row, context):
        context.state["n"] = context.state.get("n", 0) + 10
        return context.state


def test_a_keyed_process_keeps_its_state_under_another_class():
    with edited(*(rows().key_by("shop").process(own) for own in (Counting(), InTens())), "InTens is new") as job:
        assert job.push(SALE) == [{"shop": "a", "n": 11}]


def joined(ttl):
    own = rows()
    return own.join(own.select("shop", n="amount - 1"), on="shop", ttl=ttl)


LASTING = {
    "an aggregate": lambda ttl: rows().key_by("shop").aggregate(n=agg.count(), ttl=ttl),
    "a keyed process": lambda ttl: rows().key_by("shop").process(Counting(), ttl=ttl),
}


@pytest.mark.parametrize("before", [None, "1h"])
@pytest.mark.parametrize("clock", ["event", "processing"])
@pytest.mark.parametrize("name", LASTING)
def test_state_outlasts_a_new_time_to_live_and_then_follows_it(name, clock, before):
    with edited(LASTING[name](before and Ttl(before, clock)), LASTING[name](Ttl("1d", clock)), "time to live") as job:
        assert job.get(shop="a") == [{"shop": "a", "n": 1}]
        assert job.push(SALE)[-1]["n"] == 2
        job.advance(by="2d")
        assert job.push(SALE | {"ts": T0 + 2 * 86_400_000})[-1]["n"] == 1


def test_a_join_keeps_its_rows_when_it_gains_a_time_to_live():
    with edited(joined(None), joined("1m"), "time to live is new") as job:
        assert len(job.push(SALE)) == 3
