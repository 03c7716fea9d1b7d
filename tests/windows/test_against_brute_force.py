"""The compiled operators, on random streams in random batches, with restores at random points."""

import random

import pytest
from support import brute
from support.brute import AGGREGATES, assert_same, computed, drive, ms, random_rows, source
from support.transcripts import Interpreted

from panewise import Count, Cumulating, Session, Sliding, Trailing, agg

SEEDS = range(40)


def random_aligned(rng):
    """A kind of window, and a function that lists the windows that hold a time."""
    slide, offset = rng.randint(1, 12), rng.randint(-30, 30)
    if rng.random() < 0.25:
        size = slide * rng.randint(1, 6)

        def cumulating(time):
            start = time - (time - offset) % size
            return [(start, end) for end in range(start + slide, start + size + 1, slide) if end > time]

        return Cumulating(ms(size), every=ms(slide), offset=ms(offset)), cumulating
    size = rng.choice([slide, slide * rng.randint(2, 12), rng.randint(1, 60)])

    def sliding(time):
        return [(start, start + size) for start in range(time - (time - offset) % slide, time - size, -slide)]

    return Sliding(ms(size), every=ms(slide), offset=ms(offset), allow_gaps=True), sliding


@pytest.mark.parametrize("seed", range(150))
def test_aligned_windows(seed):
    rng, rejects = random.Random(seed), []
    (kind, windows_of), rows = random_aligned(rng), random_rows(rng, 120, rng.choice([0, 10, 70]))
    delay, lateness = rng.choice([None, 0, 0, 4, 15]), rng.choice([0, 0, 0, 7, 40])
    stream = source(delay, rejects).key_by("k").window(kind, allowed_lateness=ms(lateness)).aggregate(**AGGREGATES)

    results, summary = drive(rng, stream, rows)

    firings, late, homeless = brute.aligned(rows, windows_of, delay, lateness)
    assert_same(results, firings)
    assert [reject.row["i"] for reject in rejects] == late
    assert (summary.counted, summary.no_window, summary.open) == (120 - len(late) - len(homeless), len(homeless), 0)


@pytest.mark.parametrize("seed", SEEDS)
def test_sessions_in_any_order(seed):
    rng = random.Random(seed)
    rows, gap = random_rows(rng, 150, 0), rng.randint(1, 12)
    rng.shuffle(rows)
    stream = source(None, []).key_by("k").window(Session(ms(gap))).aggregate(**AGGREGATES)

    results, _ = drive(rng, stream, rows)

    expected = []
    for key in {row["k"] for row in rows}:
        sessions = []
        for row in sorted((row for row in rows if row["k"] == key), key=lambda row: row["ts"]):
            if not sessions or row["ts"] > sessions[-1][-1]["ts"] + gap:
                sessions.append([])
            sessions[-1].append(row)
        for held in sessions:
            bounds = {"window_start": held[0]["ts"], "window_end": held[-1]["ts"] + gap}
            expected.append({**bounds, "k": key, **computed(sorted(held, key=rows.index))})
    assert_same(results, expected)


@pytest.mark.parametrize("seed", range(80))
def test_compiled_operators_equal_the_general_one(seed):
    rng = random.Random(seed)
    rows, delay, lateness = (
        random_rows(rng, 120, rng.choice([0, 10, 40])),
        rng.choice([0, 3, 10]),
        rng.choice([0, 6, 30]),
    )
    varying = Session(lambda row: ms(1 + 4 * (row["i"] % 4)))
    kind = rng.choice([Session(ms(rng.randint(1, 12))), varying, random_aligned(rng)[0]])
    measures = AGGREGATES | {"near": agg.approx_percentile("x", 0.9)}

    def run(trigger):
        rejects = []
        windows = source(delay, rejects).key_by("k").window(kind, trigger=trigger, allowed_lateness=ms(lateness))
        return drive(rng, windows.aggregate(**measures), rows)[0], [reject.row["i"] for reject in rejects]

    (results, late), (expected, expected_late) = run(None), run(Interpreted())

    labels = () if lateness else ("firing", "replaces")
    assert_same(results, [{name: value for name, value in row.items() if name not in labels} for row in expected])
    assert late == expected_late


@pytest.mark.parametrize("seed", SEEDS)
def test_trailing_windows(seed):
    rng, rejects = random.Random(seed), []
    rows, size, delay = random_rows(rng, 120, rng.choice([0, 15])), rng.randint(0, 40), rng.choice([None, 0, 8])
    stream = source(delay, rejects).key_by("k").window(Trailing(ms(size))).aggregate(**AGGREGATES)

    results, _ = drive(rng, stream, rows)

    late = [
        row["i"]
        for row in rows
        if delay is not None and any(row["ts"] < other["ts"] - delay for other in rows[: row["i"]])
    ]
    kept = sorted((row for row in rows if row["i"] not in late), key=lambda row: row["ts"])
    frames = [
        [other for other in kept if other["k"] == row["k"] and 0 <= row["ts"] - other["ts"] <= size] for row in kept
    ]
    assert_same(results, [row | computed(frame) for row, frame in zip(kept, frames, strict=True)])
    assert [reject.row["i"] for reject in rejects] == late


@pytest.mark.parametrize("seed", SEEDS)
def test_count_windows(seed):
    rng = random.Random(seed)
    rows, n = random_rows(rng, 120, 10), rng.randint(1, 9)
    every = rng.choice([n, rng.randint(1, 12)])
    stream = source(0, []).key_by("k").window(Count(n, every=every)).aggregate(**AGGREGATES)

    results, summary = drive(rng, stream, rows)

    by_key = {key: [row for row in rows if row["k"] == key] for key in {row["k"] for row in rows}}
    expected = [
        {"k": key, **computed(held[:end][-n:])}
        for key, held in by_key.items()
        for end in range(every, len(held) + 1, every)
    ]
    assert_same(results, expected)
    assert summary.open == sum(len(held) % every for held in by_key.values())


@pytest.mark.parametrize("seed", SEEDS)
def test_empty_windows_follow_a_keys_last_one(seed):
    rng = random.Random(seed)
    slide, rows = rng.randint(2, 9), random_rows(rng, 80, 0)
    size = slide * rng.randint(1, 5)
    stream = source(0, []).key_by("k").window(Sliding(ms(size), every=ms(slide)), empty=True).aggregate(**AGGREGATES)

    results, _ = drive(rng, stream, rows)

    firings, _, _ = brute.aligned(rows, lambda t: [(s, s + size) for s in range(t - t % slide, t - size, -slide)], 0)
    filled = {(row["k"], row["window_start"]) for row in firings}
    zeros = [
        {"window_start": start + slide, "window_end": start + slide + size, "k": key, **computed([])}
        for key, start in filled
        if (key, start + slide) not in filled
    ]
    assert_same(results, sorted(firings + zeros, key=lambda row: row["window_end"]))
