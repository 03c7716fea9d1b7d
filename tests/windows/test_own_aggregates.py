"""Users' aggregates inside the compiled operators, interpreted and as machine code."""

import random

import pytest
from support.brute import assert_same, drive, ms, random_rows, source
from support.transcripts import Transcript, events

from panewise import Aggregate, Count, PanewiseError, Session, Sliding, Trailing, Tumbling, agg, compiled

KINDS = [Sliding(ms(20), every=ms(3)), Session(ms(4)), Trailing(ms(15)), Count(5, every=2)]


class Vandal(Aggregate):
    """Sums, and spoils whatever it is given."""

    commutative = True

    def create(self):
        return []

    def add(self, values, row):
        values.append(row["v"] or 0)
        row.clear()
        return values

    def merge(self, first, second):
        first += second
        second.clear()
        return first

    def result(self, values):
        total = sum(values)
        values.clear()
        return total


@compiled
class Scaled(Aggregate):
    commutative = True

    def __init__(self, factor):
        self.factor = factor

    def create(self):
        return 0, 0  # the second becomes a float

    def add(self, held, x):
        return held[0] + 1, held[1] + x * self.factor

    @staticmethod
    def merge(first, second):
        return first[0] + second[0], first[1] + second[1]

    def result(self, held):
        return held[1] / held[0] if held[0] else None


@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("seed", range(5))
def test_an_aggregate_that_mutates_its_arguments_corrupts_no_window(kind, seed):
    rng = random.Random(seed)
    lateness = ms(0 if isinstance(kind, Trailing) else 10)
    windows = source(2, []).key_by("k").window(kind, allowed_lateness=lateness)
    results, _ = drive(
        rng, windows.aggregate(own=Vandal(), again=Vandal(), total=agg.sum("v")), random_rows(rng, 150, 25)
    )
    assert len(results) > 10
    assert all(row["own"] == row["again"] == (row["total"] or 0) for row in results)


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_a_compiled_aggregate_equals_the_built_in_one(kind):
    rows = sorted(random_rows(random.Random(1), 300, 0), key=lambda row: row["x"] is None)

    def run(measure):
        stream = source(None, []).key_by("k").window(kind).aggregate(mean=measure)
        job = stream.start()
        results = job.push(rows[:100])
        job = stream.start(restore=job.snapshot())
        return results + job.push(rows[100:]) + job.close()

    assert_same(run(Scaled(2).of("x", where="flag")), run(agg.avg("x * 2", where="flag")))


def test_a_compiled_aggregate_can_take_rows_and_needs_no_merge_to_tumble():
    @compiled
    class Swing(Aggregate):
        def create(self):
            return 0

        def add(self, held, row):
            return max(held, row["high"] - row["low"])

    job = Transcript(events().window(Tumbling("10s")).aggregate(swing=Swing()))
    assert job.push_all([{"ts": 1, "low": 1, "high": 2.5, "s": "a"}, {"ts": 2, "low": 1, "high": 2}]) + job.close() == [
        (0, 10, 1.5)
    ]


@pytest.mark.parametrize(
    ("create", "add", "why"),
    [
        (lambda self: [], lambda self, held, x: held, r"create\(\) gives \[\]"),
        (lambda self: 0, lambda self, held, x: (held, x), r"add\(\) gives .* not shaped like 0"),
        (lambda self: 0, lambda self, held, x: held + ms(x).days, "Untyped global name 'ms'"),
    ],
)
def test_one_that_cannot_compile_says_why(create, add, why):
    own = compiled(type("Own", (Aggregate,), {"create": create, "add": add}))
    with pytest.raises(PanewiseError, match=f"(?s)Own cannot be compiled: .*{why}"):
        Transcript(events().window(Tumbling("10s")).aggregate(own=own().of("v"))).push(1, v=1)


@pytest.mark.parametrize("decorate", [compiled, lambda own: own])
@pytest.mark.parametrize(("method", "value"), [("add", 0), ("merge", 1), ("result", 2)])
def test_an_exception_names_the_function_key_and_window(decorate, method, value):
    @decorate
    class Fragile(Aggregate):
        commutative = True

        def create(self):
            return 0

        def add(self, held, x):
            return held + x + 0 // x

        def merge(self, first, second):
            return first + second + 0 // (first - 1)

        def result(self, held):
            return 1 / (held - 4)

    job = Transcript(events().key_by("k").window(Sliding("10s", every="5s")).aggregate(own=Fragile().of("v")))
    window = "1969-12-31T23:59:55" if method == "add" else "1970-01-01T00:00:00"
    with pytest.raises(PanewiseError, match=rf"Fragile.{method} raised ZeroDivisionError.*key 'a', window \[{window}"):
        job.push_all([{"ts": second, "k": "a", "v": value} for second in (1, 6)])
        job.close()


@pytest.mark.parametrize(
    ("kind", "measure", "operator"),
    [
        (Sliding("1m", every="1s"), Vandal(), "pane"),
        (Session("1m"), agg.count(), "session"),
        (Sliding("1m", every="1s"), type("Ordered", (Vandal,), {"commutative": False})(), "general"),
    ],
)
def test_explain_says_which_operator_runs(kind, measure, operator):
    assert operator in events().window(kind).aggregate(own=measure).explain()
