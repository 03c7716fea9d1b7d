"""The built-in aggregates in plain Python, against brute force."""

import math
import random
import statistics
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from support.transcripts import Interpreted, Transcript, events

from panewise import Count, Evictor, Session, Tumbling, agg, triggers


class EveryRow(triggers.Count):
    """A subclass takes the general operator."""


def whole(column, **measures):
    """The measures over one window of these values."""
    job = Transcript(events().window(Tumbling("1s"), trigger=Interpreted()).aggregate(**measures), True)
    for index in range(len(column)):
        job.push_all(pa.table({"ts": [0], "v": column[index : index + 1], "index": [index]}))
    return job.close()[0][2:-1]


@pytest.mark.parametrize("evictor", [None, Evictor()], ids=["running", "buffered"])
@pytest.mark.parametrize("seed", range(5))
def test_merged_sessions_equal_brute_force(start, evictor, seed):
    rng = random.Random(seed)
    rows = [{"ts": ts, "v": rng.choice([None, *range(-5, 9)]), "by": rng.choice([None, 1, 2, 3])} for ts in range(40)]
    rng.shuffle(rows)
    values = [row["v"] for row in rows if row["v"] is not None]
    ranked = [row for row in rows if row["by"] is not None]
    expected = [
        (agg.count(), 40),
        (agg.count("v"), len(values)),
        (agg.count(where="v > 0"), sum(v > 0 for v in values)),
        (agg.count_distinct("v"), len(set(values))),
        (agg.sum("v"), sum(values)),
        (agg.avg("v"), statistics.mean(values)),
        (agg.min("v"), min(values)),
        (agg.max("v"), max(values)),
        (agg.first("v"), values[0]),
        (agg.last("v"), values[-1]),
        (agg.min_by("v", "by"), min(ranked, key=lambda row: row["by"])["v"]),
        (agg.max_by("v", "by"), max(ranked, key=lambda row: row["by"])["v"]),
        (agg.variance("v"), statistics.variance(values)),
        (agg.stddev("v", population=True), statistics.pstdev(values)),
        (agg.percentile("v", 0.37), np.quantile(values, 0.37)),
    ]
    measures = {f"m{index}": measure for index, (measure, _) in enumerate(expected)}
    windows = events("1m").window(Session("1s"), trigger=Interpreted(), evictor=evictor)
    job = start(windows.aggregate(all=agg.collect("v"), none=agg.sum("v", where="v > 99"), **measures))
    for first in range(0, 40, 8):
        job.push_all(rows[first : first + 8])
    [(_, _, collected, none, *results, _, _)] = job.close()
    assert (collected, none) == (values, None)
    assert results == [value and pytest.approx(value, rel=1e-12) for _, value in expected]


@pytest.mark.parametrize("fraction", [0, 0.1, 0.5, 0.99, 1])
def test_approximate_percentile_is_within_its_error(fraction):
    rng = random.Random(2)
    values = [rng.choice([-1, 0, 1, 1]) * rng.lognormvariate(0, 9) for _ in range(500)] + [1.7e308]
    windows = events().window(Tumbling("1s"), trigger=Interpreted())
    job = Transcript(windows.aggregate(p=agg.approx_percentile("v", fraction, error=0.02)))
    job.push_all([{"ts": 0, "v": v} for v in values])
    assert job.close()[0][2] == pytest.approx(sorted(values)[int(fraction * 500)], rel=0.02)


def test_decimals_are_exact_and_their_average_rounds_half_up():
    large = pa.array([Decimal("1" * 33 + ".01")] * 2, pa.decimal128(38, 2))
    assert whole(large, total=agg.sum("v")) == (Decimal("2" * 33 + ".02"),)
    for sign in "+-":
        halves = pa.array([Decimal(sign + "0.000001"), Decimal(0)], pa.decimal128(10, 6))
        assert whole(halves, mean=agg.avg("v")) == (Decimal(sign + "0.000001"),)


def test_only_the_final_sum_can_overflow():
    assert whole(pa.array([2**62, 2**62, -5]), total=agg.sum("v")) == (2**63 - 5,)
    job = Transcript(events().window(Tumbling("1s"), trigger=Interpreted()).aggregate(total=agg.sum("v")))
    assert job.push_all([{"ts": 0, "v": 2**62}] * 2) + job.close() == []
    assert ["64-bit" in reject.detail for reject in job.rejects] == [True]


def test_nan_is_one_value_and_the_greatest():
    measures = {"low": agg.min("v"), "high": agg.max("v"), "kinds": agg.count_distinct("v"), "mid": agg.median("v")}
    results = whole(pa.array([math.nan, 2.0, math.inf, math.nan, 1.0]), **measures, at=agg.max_by("index", "v"))
    assert repr(results) == "(1.0, nan, 4, inf, 0)"


def test_expired_rows_leave_no_residue(start):
    windows = events().window(Count(3, every=1), trigger=EveryRow(1))
    job = start(windows.aggregate(total=agg.sum("v"), deviation=agg.stddev("v")))
    results = job.push_all([{"ts": 0, "v": v} for v in (1e12, 1.0, 2.0, 3.0, 0.1, 0.2, 0.0, 0.0, 0.0)])
    assert (results[0][1], results[3][1], results[-1][0]) == (None, 1, 0)


def test_deviation_ignores_a_large_common_part():
    assert whole(pa.array([1e15 + 1, 1e15 + 2, 1e15 + 4]), v=agg.variance("v")) == pytest.approx((7 / 3,), rel=1e-12)
