"""Days, weeks and months in a named zone."""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from panewise import Count, Cumulating, PanewiseError, Session, Sliding, Trailing, Tumbling, agg, read

ZONES = [
    "America/New_York",
    "Asia/Shanghai",
    "Australia/Lord_Howe",
    "America/Sao_Paulo",
    "America/Havana",
    "Pacific/Apia",
]


def counts(times, kind, **options):
    stream = read([{"ts": time} for time in times], time="ts", **options).window(kind).aggregate(n=agg.count())
    return [(row["window_start"].isoformat(), row["window_end"].isoformat(), row["n"]) for row in stream]


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize(
    ("size", "first_day"),
    [
        ("1 day", lambda day: day),
        ("1 week", lambda day: day - timedelta(day.weekday())),
        ("1 month", lambda day: day.replace(day=1)),
        ("1 year", lambda day: day.replace(month=1, day=1)),
    ],
)
def test_windows_follow_the_local_calendar(zone, size, first_day):
    rng = random.Random(zone)
    times = sorted(datetime(2011, 1, 1, tzinfo=UTC) + timedelta(minutes=rng.randrange(800_000)) for _ in range(20_000))
    stream = read([{"ts": time} for time in times], time="ts", watermark="0s").window(Tumbling(size, tz=zone))

    results = list(stream.aggregate(n=agg.count(), low=agg.min("ts"), high=agg.max("ts")))

    assert {
        row["window_start"].date(): row["n"]
        for row in results
        if row["window_start"].date() == first_day(row["window_start"].date())
    } == Counter(first_day(time.astimezone(ZoneInfo(zone)).date()) for time in times)
    assert all(row["window_start"].timestamp() <= row["low"].timestamp() for row in results)
    assert all(row["high"].timestamp() < row["window_end"].timestamp() for row in results)


def test_the_repeated_hour_is_two_hours_of_one_long_day():
    times = ["2024-11-03T01:30:00-04:00", "2024-11-03T01:30:00-05:00"]
    assert counts(times, Tumbling("1d", tz="America/New_York")) == [
        ("2024-11-03T00:00:00-04:00", "2024-11-04T00:00:00-05:00", 2)
    ]
    assert counts(times, Tumbling("1h", tz="America/New_York")) == [
        ("2024-11-03T01:00:00-04:00", "2024-11-03T01:00:00-05:00", 1),
        ("2024-11-03T01:00:00-05:00", "2024-11-03T02:00:00-05:00", 1),
    ]


def test_months_slide_and_cumulate():
    leap_day = ["2024-02-29 12:00:00"]
    assert counts(leap_day, Tumbling("1 month")) == [("2024-02-01T00:00:00", "2024-03-01T00:00:00", 1)]
    assert [start[:7] for start, _, _ in counts(leap_day, Sliding("3 months", every="1 month"))] == [
        "2023-12",
        "2024-01",
        "2024-02",
    ]
    so_far = counts(["2024-02-28 12:00:00", *leap_day], Cumulating("1 month", every="1 day"))
    assert so_far == [
        ("2024-02-01T00:00:00", "2024-02-29T00:00:00", 1),
        ("2024-02-01T00:00:00", "2024-03-01T00:00:00", 2),
    ]


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: Tumbling("0s"), "size='0s' must be longer than zero"),
        (lambda: Sliding("10s", every="-1s"), "every='-1s' must be longer than zero"),
        (lambda: Tumbling(30), "size=30 is not a duration"),
        (lambda: Tumbling("30 parsecs"), "is not a duration"),
        (lambda: Tumbling("0.5ms"), "whole number of milliseconds"),
        (lambda: Sliding("10s", every="1m"), "swapped"),
        (lambda: Sliding("1 month", every="1d"), "both in months"),
        (lambda: Sliding("365d", every="1ms"), "the limit is 10,000,000"),
        (lambda: Cumulating("10s", every="3s"), "do not add up"),
        (lambda: Tumbling("1d", tz="Asia/Shangai"), "Did you mean 'Asia/Shanghai'"),
        (lambda: Session("0s"), "gap='0s' must be longer than zero"),
        (lambda: Session("-5s"), "gap='-5s' must be longer than zero"),
        (lambda: Trailing("1 month"), "cannot be in months"),
        (lambda: Count(0), "n=0"),
        (lambda: read([]).window(Tumbling("1s")).aggregate(n=agg.count()), "time='ts'"),
    ],
)
def test_nonsense_is_refused_at_definition(make, named):
    with pytest.raises(PanewiseError, match=named):
        make()
