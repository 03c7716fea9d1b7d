"""The workloads, the result checksum and the peer protocol. Standard library only."""

from __future__ import annotations

import json
import math
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent
COLUMNS = ["ts", "user_id", "behaviour", "keyword", "page", "vehicle", "amount"]
START_MS = 1_700_006_400_000
MAX_DISORDER_MS = 2_000
WATERMARK_MS = 5_000
FLUSH_MS = START_MS + 365 * 86_400_000  # time of the end marker in multi-file input
PRIME = 1_000_000_007
ROUNDING = 0.4142135  # far from any fraction that a sum or a mean of prices can land on


@dataclass(frozen=True)
class Workload:
    """A keyed window query. Each result row holds a count followed by `aggregates`."""

    name: str
    keys: tuple[str, ...]
    aggregates: tuple[str, ...]
    size_ms: int = 0
    slide_ms: int = 0
    gap_ms: int = 0
    top: int = 0

    @property
    def query(self) -> Path:
        return ROOT / "queries" / f"{self.name}.sql"

    @property
    def outputs(self) -> list[str]:
        return [f"{name}_amount" for name in self.aggregates]


WORKLOADS = {
    w.name: w
    for w in (
        Workload("tumble", ("user_id", "behaviour"), ("avg",), 30_000, 30_000),
        Workload("hop10", ("keyword",), ("sum",), 300_000, 30_000),
        Workload("hop1", ("page",), ("sum", "max"), 1_000, 1_000),
        Workload("overlap10", ("page",), ("sum", "max"), 10_000, 1_000),
        Workload("overlap60", ("page",), ("sum", "max"), 60_000, 1_000),
        Workload("overlap600", ("page",), ("sum", "max"), 600_000, 1_000),
        Workload("hop3600", ("page",), ("sum", "max"), 3_600_000, 1_000),
        Workload("session", ("vehicle",), ("sum", "max"), gap_ms=600_000),
        Workload("topn", ("keyword",), ("sum",), 300_000, 30_000, top=10),
        Workload("udf", ("page",), ("spread",), 300_000, 60_000),
    )
}

Moments = tuple[int, float, float]


class Spread:
    """The user-written accumulator of the `udf` workload: population standard deviation."""

    @staticmethod
    def create() -> Moments:
        return 0, 0.0, 0.0

    @staticmethod
    def add(acc: Moments, amount: float) -> Moments:
        return acc[0] + 1, acc[1] + amount, acc[2] + amount * amount

    @staticmethod
    def merge(a: Moments, b: Moments) -> Moments:
        return a[0] + b[0], a[1] + b[1], a[2] + b[2]

    @staticmethod
    def result(acc: Moments) -> tuple[int, float]:
        count, total, squares = acc
        return count, math.sqrt(max(0.0, squares / count - (total / count) ** 2))


def digest(start: int, end: int, keys: Sequence[str], row: Sequence[float]) -> int:
    """Hash one result, `row` being (count, *aggregates). The checksum is the sum of these."""
    where, what = 3 * start + 5 * end, int(row[0])
    for key in keys:
        where = where * 7 + int(key[1:])
    for value in row[1:]:
        what = what * 31 + int(value * 100 + ROUNDING)
    return (where % PRIME + 1) * (what % PRIME + 1) % PRIME


def digest_sql(w: Workload, start: str = "window_start", end: str = "window_end") -> str:
    """`digest` as a DuckDB or Spark expression, given window bounds in epoch milliseconds."""
    where, what = f"(3 * {start} + 5 * {end})", "CAST(cnt AS BIGINT)"
    for key in w.keys:
        where = f"({where} * 7 + CAST(substr({key}, 2) AS BIGINT))"
    for column in w.outputs:
        what = f"({what} * 31 + CAST(floor({column} * 100 + {ROUNDING}e0) AS BIGINT))"
    return f"({where} % {PRIME} + 1) * ({what} % {PRIME} + 1) % {PRIME}"


@dataclass
class Tally:
    """What a peer prints when it is done."""

    rows: int = 0
    checksum: int = 0
    waves: int = 0  # separate steps of the input or watermark that released results
    first_result: float = 0.0  # epoch seconds
    step: int = -1

    def add(self, rows: int, checksum: int, step: int = 0) -> None:
        if rows and step != self.step:
            self.waves += 1
            self.step = step
            self.first_result = self.first_result or time.time()
        self.rows += rows
        self.checksum += checksum

    def report(self) -> None:
        print("RESULT", json.dumps(asdict(self)), flush=True)


def arguments() -> tuple[Workload, Path, Path]:
    """Parse a peer's command line: workload, input, scratch directory."""
    return WORKLOADS[sys.argv[1]], Path(sys.argv[2]), Path(sys.argv[3])
