"""Batch yardstick and reference answer: pre-aggregate per slide, then roll."""

from __future__ import annotations

from pathlib import Path

import duckdb

from workloads import COLUMNS, Tally, Workload, arguments, digest_sql

PARTIALS = {
    "sum": ["total"],
    "avg": ["total"],
    "max": ["peak"],
    "spread": ["total", "squares"],
}
PER_PANE = {
    "n": "count(*)",
    "total": "sum(amount)",
    "peak": "max(amount)",
    "squares": "sum(amount * amount)",
}
FINAL = {
    "sum": "total",
    "avg": "total / n",
    "max": "peak",
    "spread": "sqrt(greatest(0, squares / n - (total / n) ** 2))",
}


def scan(csv: Path) -> str:
    types = dict.fromkeys(COLUMNS, "VARCHAR") | {"ts": "BIGINT", "amount": "DOUBLE"}
    return f"read_csv('{csv}', header = true, auto_detect = false, columns = {types})"


def query(w: Workload, csv: Path) -> str:
    """SQL for the workload's rows, with window bounds in epoch milliseconds."""
    keys = ", ".join(w.keys)
    parts = ["n", *dict.fromkeys(p for name in w.aggregates for p in PARTIALS[name])]
    partials = ", ".join(f"{PER_PANE[p]} AS {p}" for p in parts)

    def combine(over: str = "") -> str:
        return ", ".join(f"{'max' if p == 'peak' else 'sum'}({p}) {over} AS {p}" for p in parts)

    if w.gap_ms:
        # A pane as long as the gap lies within one session, so only panes need sorting.
        windows = f"""
            WITH panes AS (
                SELECT {keys}, min(ts) AS lo, max(ts) AS hi, {partials}
                FROM {scan(csv)} GROUP BY {keys}, ts // {w.gap_ms}),
            marked AS (
                SELECT *, coalesce(lo - lag(hi) OVER k > {w.gap_ms}, true)::INT AS opens
                FROM panes WINDOW k AS (PARTITION BY {keys} ORDER BY lo)),
            numbered AS (
                SELECT *, sum(opens) OVER (PARTITION BY {keys} ORDER BY lo) AS id FROM marked)
            SELECT {keys}, min(lo) AS window_start, max(hi) + {w.gap_ms} AS window_end, {combine()}
            FROM numbered GROUP BY {keys}, id"""
    else:
        span = w.size_ms // w.slide_ms
        rolled = f"SELECT {keys}, ts // {w.slide_ms} AS pane, {partials} FROM {scan(csv)} GROUP BY ALL"
        if span > 1:
            rolled = f"""
                WITH panes AS MATERIALIZED ({rolled}),
                grid AS (
                    SELECT {keys}, unnest(range(min(pane), max(pane) + {span})) AS pane
                    FROM panes GROUP BY {keys})
                SELECT {keys}, pane, {combine("OVER k")}
                FROM grid LEFT JOIN panes USING ({keys}, pane)
                WINDOW k AS (PARTITION BY {keys} ORDER BY pane ROWS {span - 1} PRECEDING)"""
        windows = f"""
            SELECT *, (pane + 1) * {w.slide_ms} AS window_end,
                   (pane + 1 - {span}) * {w.slide_ms} AS window_start
            FROM ({rolled}) WHERE n > 0"""
    finals = ", ".join(f"{FINAL[name]} AS {name}_amount" for name in w.aggregates)
    sql = f"SELECT window_start, window_end, {keys}, n::BIGINT AS cnt, {finals} FROM ({windows})"
    if w.top:
        rank = f"row_number() OVER (PARTITION BY window_end ORDER BY cnt DESC, {keys})"
        sql = f"SELECT * FROM ({sql}) QUALIFY {rank} <= {w.top}"
    return sql


def checksum(w: Workload, rows_sql: str) -> tuple[int, int]:
    sql = f"SELECT count(*), coalesce(sum({digest_sql(w)}), 0) FROM ({rows_sql})"
    rows, total = duckdb.connect().sql(sql).fetchall()[0]
    return int(rows), int(total)


def main() -> None:
    w, csv, _ = arguments()
    tally = Tally()
    tally.add(*checksum(w, query(w, csv)))
    tally.report()


if __name__ == "__main__":
    main()
