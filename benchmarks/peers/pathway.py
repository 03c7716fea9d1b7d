"""Pathway in streaming mode (its static mode is a single commit), without telemetry."""

from __future__ import annotations

import os
from pathlib import Path
from threading import Thread
from time import sleep
from typing import Any

os.environ.setdefault("PATHWAY_THREADS", "2")

import pathway as pw

from workloads import (
    FLUSH_MS,
    PRIME,
    ROUNDING,
    WATERMARK_MS,
    Moments,
    Spread,
    Tally,
    Workload,
    arguments,
)

FEED_INTERVAL_S = 0.7
this = pw.this


class SpreadAccumulator(pw.BaseCustomAccumulator):
    def __init__(self, moments: Moments) -> None:
        self.moments = moments

    @classmethod
    def from_row(cls, row: list[float]) -> SpreadAccumulator:
        return cls(Spread.add(Spread.create(), row[0]))

    def update(self, other: SpreadAccumulator) -> None:
        self.moments = Spread.merge(self.moments, other.moments)

    def retract(self, other: SpreadAccumulator) -> None:
        count, total, squares = other.moments
        self.moments = Spread.merge(self.moments, (-count, -total, -squares))

    def compute_result(self) -> float:
        return Spread.result(self.moments)[1]


def windows(w: Workload, events: pw.Table) -> pw.Table:
    reducers = {
        "sum": pw.reducers.sum,
        "max": pw.reducers.max,
        "avg": pw.reducers.avg,
        "spread": pw.reducers.udf_reducer(SpreadAccumulator),
    }
    if w.gap_ms:  # sessions take no behaviour: they are emitted early and then revised
        window, behavior = pw.temporal.session(max_gap=w.gap_ms + 1), None
    else:
        window = pw.temporal.sliding(hop=w.slide_ms, duration=w.size_ms)
        behavior = pw.temporal.common_behavior(cutoff=WATERMARK_MS)
        if os.environ.get("BENCH_PATHWAY_BEHAVIOR") == "once":
            behavior = pw.temporal.exactly_once_behavior(shift=WATERMARK_MS)
    first, *rest = (events[key] for key in w.keys)
    instance = pw.make_tuple(first, *rest) if rest else first
    rows = events.windowby(events.ts, window=window, behavior=behavior, instance=instance).reduce(
        key=this._pw_instance,
        start=this._pw_window_start,
        end=this._pw_window_end + w.gap_ms,
        cnt=pw.reducers.count(),
        **{f"{name}_amount": reducers[name](this.amount) for name in w.aggregates},
    )
    return rows.filter(this.end < FLUSH_MS)


def top(w: Workload, rows: pw.Table) -> pw.Table:
    entry = pw.make_tuple(-this.cnt, this.key, this.sum_amount)
    ranked = rows.groupby(this.start, this.end).reduce(this.start, this.end, best=pw.reducers.sorted_tuple(entry))
    best = pw.apply_with_type(lambda t: t[: w.top], list[tuple[int, str, float]], this.best)
    flat = ranked.with_columns(best=best).flatten(this.best)
    return flat.select(this.start, this.end, cnt=-this.best[0], key=this.best[1], sum_amount=this.best[2])


def digests(w: Workload, rows: pw.Table) -> pw.Table:
    where, what = 3 * this.start + 5 * this.end, this.cnt
    for index in range(len(w.keys)):
        key = this.key[index] if len(w.keys) > 1 else this.key
        where = where * 7 + key.str.slice(1, 9).str.parse_int()
    for column in w.outputs:
        what = what * 31 + pw.cast(int, this[column] * 100 + ROUNDING)
    return rows.select(rows=1, digest=(where % PRIME + 1) * (what % PRIME + 1) % PRIME, done=0)


def feed(parts: Path, inbox: Path) -> None:
    """Deliver the files one at a time: files found together are read in any order."""
    for part in sorted(parts.iterdir()):
        os.link(part, inbox / part.name)
        sleep(FEED_INTERVAL_S)


def main() -> None:
    w, parts, scratch = arguments()
    inbox = scratch / "inbox"
    inbox.mkdir()
    pw.set_license_key(None)
    pw.set_monitoring_config(server_endpoint=None)
    schema = pw.schema_from_types(ts=int, amount=float, **dict.fromkeys(w.keys, str))
    events = pw.io.csv.read(inbox, schema=schema, autocommit_duration_ms=100)
    rows = windows(w, events)
    marker = events.filter(this.ts == FLUSH_MS).select(rows=0, digest=0, done=1)
    combined = digests(w, top(w, rows) if w.top else rows).concat_reindex(marker)
    totals = combined.reduce(**{n: pw.reducers.sum(this[n]) for n in ("rows", "digest", "done")})
    tally = Tally()

    def on_change(key: pw.Pointer, row: dict[str, Any], time: int, is_addition: bool) -> None:
        if is_addition:
            tally.add(row["rows"] - tally.rows, row["digest"] - tally.checksum, time)
            if row["done"]:
                tally.report()
                os._exit(0)  # a streaming job has no end of its own

    pw.io.subscribe(totals, on_change)
    Thread(target=feed, args=(parts, inbox), daemon=True).start()
    pw.run(monitoring_level=pw.MonitoringLevel.NONE)


if __name__ == "__main__":
    main()
