"""Triggers, evictors, trailing windows, distinct counts and a filter, from a CSV file to Parquet."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import answers
from figures import require
from process import Process
from rows import RELEASED, Rate, Row, chosen, finished, net_rates, python, released
from run import Bench, python_job
from workloads import START_MS, WATERMARK_MS

# The path, any floor against the release, and how many events the release gets.
TRIGGERS = {
    "early": ("Early firing every 10 s, on 5 minutes every 30 s", 50, 150_000),
    "count_trigger": ("Count trigger", 15, 400_000),
    "count_evictor": ("Count evictor", 10, 400_000),
    "early_sessions": ("Early firing every minute, on vehicles' sessions", None, 750_000),
    "time_evictor": ("Time evictor", None, 400_000),
}
OTHERS = {"trailing": ("Trailing windows", 2), "distinct": ("Sliding distinct counts", 1.5)}


def run(bench: Bench, scratch: Path, job: str, env: dict[str, str], events: int) -> Process:
    output = scratch / f"{job}-{'released' if env else 'now'}-{events}.parquet"
    return finished(
        python(bench, "-m", "panewise", *python_job(job, bench.prefix(events)), "--output", output, env=env)
    )


def check_against_release(bench: Bench, scratch: Path, job: str, events: int) -> None:
    """The release calls Flink's trigger logic for each row. The windows that closed on its prefix must agree."""
    closed = f"epoch_ms(window_end) < {START_MS + events - 2 * WATERMARK_MS}"
    key = "vehicle, firing, len(replaces)" if job == "early_sessions" else "page"
    result = f"epoch_ms(window_start), epoch_ms(window_end), {key}, cnt, round(100 * sum_amount)::BIGINT"
    now, before = (
        answers.connect()
        .sql(f"SELECT count(*), sum(hash({result})) FROM '{scratch}/{job}-{name}.parquet' WHERE {closed}")
        .fetchall()
        for name in (f"now-{bench.size}", f"released-{events}")
    )
    require("ok" if now == before and now[0][0] else f"WRONG {job} (want {before}, got {now})")


def check(bench: Bench, scratch: Path, job: str) -> None:
    events = answers.generated(bench.csv.parent, bench.size)
    require(answers.check(job, events, scratch / f"{job}-now-{bench.size}.parquet")[1])


def rates(bench: Bench, scratch: Path, *variants: tuple[str, dict[str, str]]) -> list[Rate]:
    return net_rates(bench, bench.size, *(partial(run, bench, scratch, *variant) for variant in variants))


def rows(bench: Bench, scratch: Path) -> Iterator[Row]:
    old = released(bench)
    for job in chosen(bench, TRIGGERS):
        path, floor, events = TRIGGERS[job]
        now, *plain = rates(bench, scratch, (job, {}), *([("untriggered", {})] if job == "early" else []))
        [before] = net_rates(bench, events := min(events, bench.size), partial(run, bench, scratch, job, old))
        check_against_release(bench, scratch, job, events)
        yield Row(path, now.per_second, RELEASED, before.per_second, floor, note=str(now))
        if plain:
            yield Row(path, now.per_second, "without it", plain[0].per_second, goal=1)
        else:
            yield Row(path, now.per_second, goal=5e6)
    for job in chosen(bench, OTHERS):
        (path, floor), (now, before) = OTHERS[job], rates(bench, scratch, (job, {}), (job, old))
        check(bench, scratch, job)
        yield Row(path, now.per_second, f"{RELEASED}, {before}", before.per_second, floor, note=str(now))
        yield Row(path, now.per_second, goal=5e6)
    for job in chosen(bench, ["filtered"]):
        now, before = rates(bench, scratch, (job, {}), (job, old))
        check_against_release(bench, scratch, job, bench.size)
        path = "A filter of two comparisons, then sliding windows"
        yield Row(path, now.per_second, f"{RELEASED}, {before}", before.per_second, 1.3, note=str(now))
