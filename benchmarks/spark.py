"""panewise inside Spark beside Spark's own window(), in one session, with every answer checked.

Both read the same CSV files and write Parquet, from a fresh checkpoint, after a run on a few events to warm up.
Spark's own gets the whole input as one micro-batch, so that it saves its state only twice. Starting Spark is not timed.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import panewise
from pyspark.sql import SparkSession

from peers import duckdb as reference
from peers import spark as native
from run import STARTUP_EVENTS, Bench, shared_arguments
from workloads import FLUSH_MS, WATERMARK_MS, WORKLOADS, Workload

Engine = Callable[[SparkSession, Workload, Path, Path], None]


def with_window(spark: SparkSession, w: Workload, parts: Path, scratch: Path) -> None:
    windows = native.windows(w, spark.readStream.csv(str(parts), native.SCHEMA, header=True))
    results = windows.selectExpr("w.start AS window_start", "w.end AS window_end", *w.keys, "cnt", *w.outputs)
    writer = results.writeStream.format("parquet").option("checkpointLocation", str(scratch / "checkpoint"))
    writer.trigger(availableNow=True).start(str(scratch / "out")).awaitTermination()


def with_panewise(spark: SparkSession, w: Workload, parts: Path, scratch: Path) -> None:
    stream = panewise.sql(w.query.read_text(), events=parts, watermark=f"{WATERMARK_MS}ms")
    stream = stream.configure(master=spark, checkpoint=scratch / "checkpoint", notice=lambda text: None)
    stream.write(f"{scratch}/out/", "parquet")


ENGINES: dict[str, Engine] = {"window()": with_window, "panewise": with_panewise}


def shuffled_bytes(spark: SparkSession) -> int:
    context = spark.sparkContext._jsc.sc()
    context.listenerBus().waitUntilEmpty()
    executors = context.statusStore().executorList(False)
    return sum(executors.apply(index).totalShuffleWrite() for index in range(executors.size()))


def cpu_seconds(pid: int) -> float:
    """Of a process and its descendants, living and ended (Linux)."""
    total = 0.0
    with contextlib.suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        total += sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            with contextlib.suppress(OSError):
                total += sum(cpu_seconds(int(child)) for child in children.read_text().split())
    return total


def measure(bench: Bench, spark: SparkSession, engine: str, w: Workload, events: int) -> tuple[list[float], bool]:
    """A run's seconds, CPU seconds and bytes shuffled; and whether its answer is right."""

    def meters() -> list[float]:
        return [time.perf_counter(), cpu_seconds(os.getpid()), shuffled_bytes(spark)]

    parts = bench.parts(events)
    with tempfile.TemporaryDirectory(dir=bench.work) as scratch:
        with bench.exclusive():
            before = meters()
            ENGINES[engine](spark, w, parts, Path(scratch))
            used = [after - earlier for after, earlier in zip(meters(), before, strict=True)]
        bounds = "epoch_ms(window_start) AS window_start, epoch_ms(window_end) AS window_end"
        rows = f"SELECT * REPLACE ({bounds}) FROM '{scratch}/out/*.parquet' WHERE epoch_ms(window_end) < {FLUSH_MS}"
        return used, reference.checksum(w, rows) == bench.expected(w, events, FLUSH_MS)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, parents=[shared_arguments(timeout=0)])
    streamed = [name for name, w in WORKLOADS.items() if w.query.exists()]
    parser.add_argument("--workloads", nargs="*", choices=streamed, default=["hop10", "hop1", "hop3600"])
    parser.add_argument("--native", nargs="*", choices=streamed, default=["hop10", "hop1"], help="also with window()")
    args = parser.parse_args()
    os.environ["PYSPARK_PYTHON"] = sys.executable
    os.environ["PYSPARK_SUBMIT_ARGS"] = "--conf spark.ui.showConsoleProgress=false pyspark-shell"
    bench, best, wrong = Bench(args), {}, False
    spark = native.session(bench.work)
    spark.sparkContext.setLogLevel("ERROR")
    print(
        f"{'workload':10}{'engine':10}{'seconds':>9}{'M events/s':>12}{'CPU µs/event':>14}{'bytes/event':>13}  answer"
    )
    for name in args.workloads:
        for engine in ENGINES if name in args.native else ["panewise"]:
            measure(bench, spark, engine, WORKLOADS[name], min(STARTUP_EVENTS, bench.size))
            runs = [measure(bench, spark, engine, WORKLOADS[name], bench.size) for _ in range(args.repeat)]
            (seconds, cpu, shuffled), right = min(runs)[0], all(right for _, right in runs)
            best[name, engine], wrong = seconds, wrong or not right
            figures = f"{seconds:9.1f}{bench.size / seconds / 1e6:12.2f}{cpu / bench.size * 1e6:14.2f}"
            figures += f"{shuffled / bench.size:13.1f}"
            print(f"{name:10}{engine:10}{figures}  {'ok' if right else 'WRONG'}", flush=True)
    spark.stop()
    for (name, engine), seconds in best.items():
        if engine == "window()":
            print(f"{name}: panewise is {seconds / best[name, 'panewise']:.1f} times as fast as window()")
    if {"hop1", "hop3600"} <= set(args.workloads):
        print(f"hop3600 takes {best['hop3600', 'panewise'] / best['hop1', 'panewise']:.2f} times as long as hop1")
    return int(wrong)


if __name__ == "__main__":
    sys.exit(main())
