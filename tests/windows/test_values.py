"""Keys of every type, and numbers that must be exact."""

import math
import random
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from support.transcripts import Transcript, events

from panewise import Count, PanewiseError, Session, Sliding, Tumbling, agg, read

NOON = datetime(2024, 1, 1, 12)
COLUMNS = [
    pa.array(["", None, "a", "a\0", "exactly8", "a much longer key than that", "键"]),
    pa.array([b"\xff", None, b""]),
    pa.array(["x", None, "y"]).dictionary_encode(),
    pa.array([-(2**63), -1, None, 0, 2**63 - 1]),
    pa.array([0, None, 2**32 - 1], pa.uint32()),
    pa.array([-3, None, 7], pa.int8()),
    pa.array([-math.inf, -1.5, None, 0.0, 1e-300, math.inf]),
    pa.array([-1.5, None, 2.5], pa.float32()),
    pa.array([Decimal("-1.10"), None, Decimal("2.25")], pa.decimal128(10, 2)),
    pa.array([Decimal(-(10**30)), Decimal(-1), None, Decimal(10**35)], pa.decimal128(38, 0)),
    pa.array([False, None, True]),
    pa.array([date(1960, 1, 1), None, date(2024, 2, 29)]),
    pa.array([datetime(1960, 1, 1), None, NOON]),
]


def one_window(column, **measures):
    rows = pa.table({"ts": [NOON] * len(column), "v": column})
    [result] = read(rows, time="ts").window(Tumbling("1m")).aggregate(**measures)
    return tuple(result[name] for name in measures)


@pytest.mark.parametrize("kind", [Sliding("2m", every="1m"), Session("1m"), Count(2)], ids=str)
@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: str(column.type))
def test_any_flat_type_is_a_key(column, kind):
    rows = pa.table({"ts": [NOON] * len(column), "k": column, "other": ["same"] * len(column)})
    stream = read(time="ts", watermark="1h").key_by("other", "k").window(kind).aggregate(n=agg.count())
    job = stream.start()
    job.push(rows)
    job = stream.start(restore=job.snapshot())

    results = job.push(rows) + job.close()

    assert {(row["k"], row["n"]) for row in results} == {(key, 2) for key in column.to_pylist()}


@pytest.mark.parametrize("column", COLUMNS, ids=lambda column: str(column.type))
def test_any_flat_type_is_ordered(column):
    values = [value for value in column.to_pylist() if value is not None]
    measures = {"low": agg.min("v"), "high": agg.max("v"), "last": agg.last("v"), "by": agg.min_by("v", "v")}

    found = one_window(column, **measures, kinds=agg.count_distinct("v"))

    assert found == (min(values), max(values), values[-1], min(values), len(values))


def test_zeros_are_one_key_and_so_are_nans():
    rows = pa.table({"ts": [NOON] * 4, "k": [0.0, -0.0, math.nan, -math.nan]})
    assert [row["n"] for row in read(rows, time="ts").key_by("k").window(Tumbling("1m")).aggregate(n=agg.count())] == [
        2,
        2,
    ]


def test_decimals_are_exact_and_their_average_rounds_half_up():
    prices = pa.array([Decimal("0.10"), Decimal("0.20"), Decimal("-0.32")], pa.decimal128(10, 2))
    assert one_window(prices, total=agg.sum("v"), mean=agg.avg("v")) == (Decimal("-0.02"), Decimal("-0.006667"))
    huge = pa.array([Decimal(10**30 + 1), Decimal(-(3 * 10**30))], pa.decimal128(38, 0))
    assert one_window(huge, total=agg.sum("v"), mean=agg.avg("v")) == (1 - 2 * 10**30, Decimal(f"-{10**30 - 1}.5"))


def test_only_a_result_can_overflow():
    assert one_window([2**62, 2**62, -(2**62)], total=agg.sum("v")) == (2**62,)
    assert one_window([2**62, 2**62], mean=agg.avg("v")) == (2.0**62,)
    for column in ([2**62, 2**62], pa.array([Decimal(9 * 10**37)] * 2), pa.array([Decimal(6 * 10**37)] * 2)):
        with pytest.raises(PanewiseError, match="The sum of 'v' overflows"):
            one_window(column, total=agg.sum("v"))


@pytest.mark.parametrize("kind", [Sliding("3s", every="1s"), Count(3, every=1)], ids=str)
@pytest.mark.parametrize("first", [1e12, math.nan, math.inf])
def test_an_expired_row_leaves_no_residue(kind, first):
    job = Transcript(events().window(kind).aggregate(total=agg.sum("v"), sd=agg.stddev("v"), high=agg.max("v")))
    results = job.push_all([{"ts": second, "v": value} for second, value in enumerate([first, 1.0, 2.0, 3.0])])
    assert (results + job.watermark(3999))[-1][-3:] == (6, 1, 3)


@pytest.mark.parametrize("fraction", [0, 0.5, 0.99, 1])
def test_an_approximate_percentile_is_within_its_error(fraction):
    rng = random.Random(1)
    values = [rng.choice([-1, 0, 1, 1, 1]) * rng.lognormvariate(0, 8) for _ in range(3000)]
    [estimate] = one_window(values, near=agg.approx_percentile("v", fraction, error=0.02))
    assert estimate == pytest.approx(sorted(values)[int(fraction * 2999)], rel=0.02)


@pytest.mark.parametrize("kind", [Tumbling("10s"), Session("10s"), Count(4)], ids=str)
def test_state_follows_its_columns_as_they_widen(kind):
    measures = {"total": agg.sum("v"), "high": agg.max("v"), "first": agg.first("v"), "kinds": agg.count_distinct("v")}
    job = Transcript(events().key_by("k").window(kind).aggregate(**measures, word=agg.max("s")))
    results = job.push(1, k=7) + job.push(2, k=7, v=2) + job.push(3, k=7, v=2.0, s="a") + job.push(4, k=7, v=2.5)
    assert [result[-6:] for result in results + job.close()] == [(7, 6.5, 2.5, 2, 2, "a")]


def test_whole_numbers_may_turn_out_to_be_decimals():
    job = Transcript(events().window(Tumbling("10s")).aggregate(total=agg.sum("v"), high=agg.max("v")))
    assert job.push(1, v=3) + job.push(2, v=Decimal("0.10")) + job.close() == [(0, 10, Decimal("3.10"), 3)]


def test_unkeyed_empty_windows_fill_the_silence():
    job = Transcript(events().window(Tumbling("10s"), empty=True).aggregate(n=agg.count(), mean=agg.avg("v")))
    assert job.push(1, v=4) + job.push(35, v=2) == [(0, 10, 1, 4), (10, 20, 0, None), (20, 30, 0, None)]
    assert job.close() == [(30, 40, 1, 2), (40, 50, 0, None)]


def test_a_ten_year_gap_between_millisecond_windows_costs_nothing():
    job = Transcript(events().window(Sliding("3ms", every="1ms")).aggregate(n=agg.count()))
    assert len(job.push(0) + job.push(315_360_000) + job.close()) == 6
