"""Batch yardstick: pre-aggregate per slide, then roll over a dense grid of panes."""

from __future__ import annotations

import polars as pl

from workloads import COLUMNS, PRIME, ROUNDING, Tally, Workload, arguments

amount, ts, pane, cnt = pl.col("amount"), pl.col("ts"), pl.col("pane"), pl.col("cnt")
total, peak, squares = pl.col("total"), pl.col("peak"), pl.col("squares")
PARTIALS = {
    "cnt": pl.len().cast(pl.Int64),
    "total": amount.sum(),
    "peak": amount.max(),
    "squares": (amount * amount).sum(),
}
FINAL = {
    "sum": total,
    "avg": total / cnt,
    "max": peak,
    "spread": (squares / cnt - (total / cnt) ** 2).clip(lower_bound=0).sqrt(),
}


def partials(w: Workload) -> dict[str, pl.Expr]:
    used = {"cnt"}.union(*(FINAL[name].meta.root_names() for name in w.aggregates))
    return {name: expr for name, expr in PARTIALS.items() if name in used}


def sessions(w: Workload, events: pl.LazyFrame) -> pl.LazyFrame:
    """A pane as long as the gap lies within one session, so only panes need sorting."""
    (key,) = w.keys
    lo, hi = pl.col("lo"), pl.col("hi")
    opens = (lo - hi.shift() > w.gap_ms) | (pl.col(key) != pl.col(key).shift())
    return (
        events.group_by(key, pane=ts // w.gap_ms)
        .agg(lo=ts.min(), hi=ts.max(), **partials(w))
        .sort(key, "lo")
        .with_columns(id=opens.fill_null(True).cum_sum())
        .group_by(key, "id")
        .agg(cnt.sum(), total.sum(), peak.max(), start=lo.min(), end=hi.max() + w.gap_ms)
    )


def windows(w: Workload, events: pl.LazyFrame) -> pl.LazyFrame:
    span = w.size_ms // w.slide_ms
    panes = events.group_by(*w.keys, pane=ts // w.slide_ms).agg(**partials(w))
    if span > 1:
        panes = panes.collect(engine="streaming").lazy()
        # Each key's run ends in span - 1 empty panes, so one flat roll never mixes keys.
        grid = (
            panes.group_by(w.keys)
            .agg(lo=pane.min(), hi=pane.max() + span)
            .select(*w.keys, pane=pl.int_ranges("lo", "hi"))
            .explode("pane")
        )
        rolls = [
            peak.fill_null(float("-inf")).rolling_max(span, min_samples=1)
            if name == "peak"
            else pl.col(name).fill_null(0).rolling_sum(span, min_samples=1)
            for name in partials(w)
        ]
        panes = (
            grid.join(panes, on=[*w.keys, "pane"], how="left", maintain_order="left")
            .with_columns(rolls)
            .filter(cnt > 0)
        )
    return panes.with_columns(start=(pane + 1 - span) * w.slide_ms, end=(pane + 1) * w.slide_ms)


def main() -> None:
    w, csv, _ = arguments()
    schema = dict.fromkeys(COLUMNS, pl.String) | {"ts": pl.Int64, "amount": pl.Float64}
    events = pl.scan_csv(csv, schema=schema)
    rows = sessions(w, events) if w.gap_ms else windows(w, events)
    if w.top:
        rows = (
            rows.filter(cnt >= cnt.top_k(w.top).min().over("end"))
            .sort("cnt", *w.keys, descending=[True, False])
            .group_by("end")
            .head(w.top)
        )
    where, what = 3 * pl.col("start") + 5 * pl.col("end"), cnt
    for key in w.keys:
        where = where * 7 + pl.col(key).str.slice(1).cast(pl.Int64)
    for name in w.aggregates:
        what = what * 31 + (FINAL[name] * 100 + ROUNDING).cast(pl.Int64)
    digest = (where % PRIME + 1) * (what % PRIME + 1) % PRIME
    tally = Tally()
    tally.add(*rows.select(pl.len(), digest.sum()).collect(engine="streaming").row(0))
    tally.report()


if __name__ == "__main__":
    main()
