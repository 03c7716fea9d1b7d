"""Windows by brute force, straight from their definitions, and random streams to try them on."""

import math
import statistics
from datetime import UTC, datetime, timedelta

import pytest

from panewise import ManualClock, agg, read

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def ms(count):
    return timedelta(milliseconds=count)


def _values(column, function):
    def compute(rows):
        values = [row[column] for row in rows if row[column] is not None]
        return function(values) if values else None

    return compute


def _best(function):
    return lambda rows: function(
        (row for row in rows if row["v"] is not None), key=lambda row: row["v"], default={}
    ).get("s")


# Each aggregate, and what it means for a window's rows in order of arrival.
MEASURES = {
    "n": (agg.count(), len),
    "some": (agg.count("v", where="flag"), lambda rows: sum(row["v"] is not None and row["flag"] for row in rows)),
    "total": (agg.sum("v"), _values("v", sum)),
    "mean": (agg.avg("v"), _values("v", statistics.fmean)),
    "amount": (agg.sum("x"), _values("x", math.fsum)),
    "low": (agg.min("x"), _values("x", min)),
    "high": (agg.max("v"), _values("v", max)),
    "word": (agg.max("s"), _values("s", max)),
    "sd": (agg.stddev("x"), _values("x", lambda values: statistics.stdev(values) if len(values) > 1 else None)),
    "opening": (agg.first("s"), _values("s", lambda values: values[0])),
    "closing": (agg.last("v"), _values("v", lambda values: values[-1])),
    "best": (agg.max_by("s", "v"), _best(max)),
    "worst": (agg.min_by("s", "v"), _best(min)),
    "kinds": (agg.count_distinct("s"), lambda rows: len({row["s"] for row in rows} - {None})),
    "middle": (agg.median("v"), _values("v", statistics.median)),
    "all": (agg.collect("v"), lambda rows: [row["v"] for row in rows if row["v"] is not None]),
}
AGGREGATES = {name: measure for name, (measure, _) in MEASURES.items()}


def computed(rows):
    return {name: function(rows) for name, (_, function) in MEASURES.items()}


def random_rows(rng, count, disorder):
    """Rows with nulls, ties, long silences and times before 1970."""
    time, keys, rows = rng.randint(-200, 200), rng.randint(1, 5), []
    for index in range(count):
        time += rng.choice([0, 0, 1, 1, 2, 3, 5]) if rng.random() < 0.97 else rng.randint(20, 300)
        rows.append(
            {
                "i": index,
                "ts": time - rng.randint(0, disorder) * (rng.random() < 0.5),
                "k": rng.choice(["a", None, "a key of more than 7 bytes", "", "键"][:keys]),
                "v": rng.choice([None, *range(-5, 6)]),
                "x": rng.choice([None, rng.uniform(1, 100), 2.5]),
                "s": rng.choice([None, "tea", "rice", "a rather longer word", "a rather longer wore"]),
                "flag": rng.random() < 0.5,
            }
        )
    return rows


def source(delay, rejects):
    return read(time="ts", time_unit="ms", watermark=None if delay is None else ms(delay)).configure(
        rejects=rejects.append
    )


def drive(rng, stream, rows):
    """Push rows in batches of random sizes, restoring from a snapshot at random points. Returns results and summary."""
    job, results, start, most = stream.start(ManualClock()), [], 0, rng.choice([1, 3, 20, len(rows)])
    while start < len(rows):
        size = rng.randint(1, most)
        results += job.push(rows[start : start + size])
        start += size
        if rng.random() < 0.1:
            job = stream.start(ManualClock(), restore=job.snapshot())
    results += job.close()
    for result in results:
        result |= {
            name: (result[name] - EPOCH) // ms(1) for name in ("window_start", "window_end", "ts") if name in result
        }
    return results, job.summary


def aligned(rows, windows_of, delay, lateness=0):
    """Flink's rules, one row at a time. Returns the firings, the late rows and the rows in no window."""
    contents, firings, late, homeless, watermark = {}, [], [], [], -math.inf

    def fire(place, firing):
        end, start, key = place
        label = {"firing": firing} if lateness else {}
        firings.append({"window_start": start, "window_end": end, "k": key, **computed(contents[place]), **label})

    def advance(to):
        for place in sorted(contents, key=lambda place: place[0]):
            if watermark < place[0] - 1 <= to:
                fire(place, "on_time")
        return max(watermark, to)

    for row in rows:
        taken = [(end, start, row["k"]) for start, end in windows_of(row["ts"]) if end - 1 + lateness > watermark]
        for place in sorted(taken, reverse=True):
            contents.setdefault(place, []).append(row)
            if place[0] - 1 <= watermark:
                fire(place, "late")
        if not taken:
            (late if row["ts"] + lateness <= watermark else homeless).append(row["i"])
        if delay is not None:
            watermark = advance(row["ts"] - delay - 1)
    advance(math.inf)
    return firings, late, homeless


def assert_same(results, expected, key="k"):
    """Each key's results must come in the same order. How keys interleave is free."""
    results, expected = (sorted(rows, key=lambda row: repr(row[key])) for rows in (results, expected))
    for result, wanted in zip(results, expected, strict=True):
        assert result == {
            name: pytest.approx(value, rel=1e-9) if isinstance(value, float) else value
            for name, value in wanted.items()
        }
