"""Run peers on workloads, check every answer against DuckDB and print Markdown tables of runs and ratios."""

from __future__ import annotations

import argparse
import contextlib
import fcntl
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import duckdb

from peers import duckdb as reference
from process import Process
from report import HEADER, Run, load, ratios, table_row
from workloads import FLUSH_MS, ROOT, START_MS, WATERMARK_MS, WORKLOADS, Tally, Workload

STARTUP_EVENTS = 1_000
PARTS = 5
SQL = tuple(name for name in WORKLOADS if name != "udf")
SWEEP_ONLY = ("overlap60", "overlap600")


@dataclass(frozen=True)
class Peer:
    """How to run one engine."""

    name: str
    environment: str  # names its interpreter: --python ENVIRONMENT=... or BENCH_PYTHON_<...>
    package: str
    workloads: tuple[str, ...] = tuple(WORKLOADS)
    streaming: bool = True
    parts: bool = False  # advances its watermark only between files
    unflushed: tuple[str, ...] = ()  # on a prefix, stop before the end-of-input flush
    options: tuple[str, ...] = ()  # for the panewise command


# Prefix lengths keep each run of a slower engine to tens of seconds on two cores.
K, M = 1_000, 1_000_000
PREFIXES: dict[str, dict[str, int]] = {
    "flink_sql": {"hop3600": 2 * M},
    "flink_java": {"*": 4 * M, "tumble": 10 * M, "hop1": 10 * M, "udf": 10 * M, "hop3600": 15 * K},
    "pyflink": {"*": 100 * K},
    "spark": {"*": 2 * M, "hop1": 5 * M, "hop3600": 3 * K},
    "bytewax": {"*": 200 * K, "hop1": 500 * K, "session": 700 * K, "udf": 500 * K, "hop3600": K},
    "pathway": {"*": 100 * K, "hop1": M, "tumble": 500 * K, "hop3600": 200},
    "quix": {"*": 30 * K, "tumble": 100 * K, "hop1": 100 * K, "hop3600": 200},
}
PEERS = {
    peer.name: peer
    for peer in (
        Peer("panewise", "panewise", "panewise", SQL),
        Peer("panewise_1thread", "panewise", "panewise", SQL, options=("--threads", "1")),
        Peer("panewise_plain", "panewise", "panewise", ("udf",)),
        Peer("panewise_compiled", "panewise", "panewise", ("udf",)),
        Peer("flink_sql", "flink", "pyflink", SQL, unflushed=("overlap600", "hop3600")),
        Peer("flink_java", "flink", "pyflink"),
        Peer("pyflink", "flink", "pyflink", ("udf",)),
        Peer("spark", "spark", "pyspark", parts=True),
        Peer("bytewax", "bytewax", "bytewax"),
        Peer("pathway", "pathway", "pathway", parts=True),
        Peer("quix", "quix", "quixstreams", tuple(n for n in WORKLOADS if n != "topn")),
        Peer("duckdb", "data", "duckdb", SQL, streaming=False),
        Peer("polars", "data", "polars", SQL, streaming=False),
        Peer("scan", "data", "duckdb", ("hop1",), streaming=False),
    )
}


def sql_job(w: Workload, source: object) -> list[object]:
    return ["sql", "-f", w.query, "--table", f"events={source}", "--watermark", f"{WATERMARK_MS}ms"]


def python_job(name: str, source: object) -> list[object]:
    return ["run", ROOT / "jobs.py", name, "--table", f"events={source}"]


class Bench:
    """Prepares inputs, runs peers and checks their answers."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.csv: Path = args.data.resolve() / "events.csv"
        stat = self.csv.stat()
        self.work = self.csv.parent / f"work-{stat.st_size}-{int(stat.st_mtime)}"
        (self.work / "logs").mkdir(parents=True, exist_ok=True)
        with self.csv.open("rb") as file:
            blocks = iter(lambda: file.read(1 << 20), b"")
            self.events = sum(block.count(b"\n") for block in blocks) - 1
        self.env = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(self.work / "pycache")}
        self.size = min(args.events or self.events, self.events)
        self.panewise = self.program(PEERS["panewise"])

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        with open(self.args.lock or self.work / "lock", "a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def program(self, peer: Peer) -> str | None:
        """The peer's interpreter (for panewise, its command), or None if it is not installed."""
        chosen = dict(item.split("=", 1) for item in self.args.python).get(peer.environment)
        chosen = chosen or os.environ.get(f"BENCH_PYTHON_{peer.environment.upper()}")
        if not chosen and self.args.envs and (self.args.envs / peer.environment).is_dir():
            chosen = str(self.args.envs / peer.environment / "bin" / "python")
        python = shutil.which(chosen or sys.executable)
        if python is None:
            return None
        python = os.path.abspath(python)
        if peer.package == "panewise":
            return shutil.which("panewise", path=os.path.dirname(python)) or shutil.which("panewise")
        probe = f"import importlib.util as u; exit(u.find_spec({peer.package!r}) is None)"
        return None if subprocess.run([python, "-c", probe], check=False).returncode else python

    def prefix(self, events: int) -> Path:
        if events == self.events:
            return self.csv
        path = self.work / f"first-{events}.csv"
        if not path.exists():
            with self.csv.open("rb") as source, path.with_suffix(".tmp").open("wb") as out:
                out.writelines(itertools.islice(source, events + 1))
            path.with_suffix(".tmp").rename(path)
        return path

    def parts(self, events: int) -> Path:
        """The same lines in several files, ending in a marker that closes every window."""
        folder = self.work / f"parts-{events}"
        if not folder.exists():
            count = 1 if events <= STARTUP_EVENTS else PARTS
            staging = Path(tempfile.mkdtemp(dir=self.work))
            with self.prefix(events).open("rb") as source:
                header = source.readline()
                for index in range(count):
                    path = staging / f"{index:03}.csv"
                    with path.open("wb") as out:
                        out.write(header)
                        out.writelines(itertools.islice(source, -(-events // count)))
                        if index == count - 1:
                            out.write(f"{FLUSH_MS},u0,b0,k0,p0,v0,0\n".encode())
                    os.utime(path, (time.time() - 10 * (count - index),) * 2)
            staging.rename(folder)
        return folder

    def expected(self, w: Workload, events: int, stop_after: int) -> tuple[int, int]:
        path = self.work / f"expected-{w.name}-{events}-{stop_after}.json"
        if not path.exists():
            rows = reference.query(w, self.prefix(events))
            sql = f"SELECT * FROM ({rows}) WHERE window_end <= {stop_after}"
            path.write_text(json.dumps(reference.checksum(w, sql)))
        count, checksum = json.loads(path.read_text())
        return count, checksum

    def measure(self, peer: Peer, program: str, w: Workload, events: int) -> Run:
        run = Run(peer.name, w.name, events)
        log = self.work / "logs" / f"{peer.name}-{w.name}-{events}.log"
        unflushed = w.name in peer.unflushed and events < self.events
        stop_after = START_MS + events if unflushed else FLUSH_MS
        with self.exclusive(), tempfile.TemporaryDirectory(dir=self.work) as scratch:
            source = self.parts(events) if peer.parts else self.prefix(events)
            output = Path(scratch) / "result.parquet"
            command = [program, "-m", f"peers.{peer.name}", w.name, str(source), scratch]
            if peer.package == "panewise":
                job = python_job(peer.name, source) if w.name == "udf" else sql_job(w, source)
                command = [program, *job, *peer.options, "--output", output]
                if "--threads" in peer.options:  # reading, computing and writing would still overlap on two cores
                    command = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), *command]
            env = self.env | {"BENCH_STOP_AFTER_MS": str(stop_after), "TMPDIR": scratch}
            launched = time.time()
            done = Process(command, log, self.args.timeout, env).wait()
            run.status, run.seconds = done.failure, done.seconds
            run.cpu_seconds, run.rss_mb = done.cpu_seconds, done.rss_mb
            if run.status:
                return run
            tally = read_parquet(w, output) if peer.package == "panewise" else read_log(log)
            if tally is None:
                run.status = "failed (no readable result)"
                return run
            want = (events, 0) if peer.name == "scan" else self.expected(w, events, stop_after)
        run.rows, run.waves = tally.rows, tally.waves
        run.first_result = tally.first_result - launched if tally.first_result else run.seconds
        run.status = "ok" if (tally.rows, tally.checksum) == want else f"WRONG (want {want})"
        if run.status == "ok" and unflushed:
            run.status += ", no final flush"
        if run.status == "ok" and peer.streaming and tally.waves == 1:
            run.status += ", all results at once"
        return run

    def runs(self, peer: Peer, workloads: Iterable[str], prefixes: Mapping[str, int]) -> Iterator[Run]:
        names = [name for name in workloads if name in peer.workloads]
        if not names:
            return
        program = self.program(peer)
        if program is None:
            yield Run(peer.name, "all", 0, "not installed")
            return
        # The lightest workload: on hop3600 even 1,000 events yield 360,000 rows.
        light = WORKLOADS["hop1" if "hop1" in peer.workloads else names[0]]
        tiny = min(STARTUP_EVENTS, self.events)
        start = best([self.measure(peer, program, light, tiny) for _ in range(self.args.startups)])
        start.workload = "start-up"
        yield start
        for name in names:
            limit = prefixes.get(name, prefixes.get("*", self.events))
            events = min(self.args.events or limit, self.events)
            w = WORKLOADS[name]
            if peer.package == "panewise" and w is not light:
                self.measure(peer, program, w, tiny)  # leaves this workload's kernels in the cache
            run = best([self.measure(peer, program, w, events) for _ in range(self.args.repeat)])
            run.startup = start.seconds if start.ok else 0.0
            yield run

    def table(self, workloads: Iterable[str], prefixes: Mapping[str, Mapping[str, int]]) -> list[Run]:
        """Run the chosen peers, printing and recording each run as it ends."""
        print(HEADER, flush=True)
        runs = []
        for name in self.args.peers:
            for run in self.runs(PEERS[name], workloads, prefixes.get(name, {})):
                runs.append(run)
                print(table_row(run, self.events), flush=True)
                if self.args.json:
                    with self.args.json.open("a") as out:
                        print(json.dumps(asdict(run)), file=out)
        return runs


def any_wrong(runs: Iterable[Run]) -> bool:
    return any(run.status.startswith(("WRONG", "failed")) for run in runs)


def best(runs: list[Run]) -> Run:
    """Any run that went wrong, or else the fastest."""
    return min(runs, key=lambda r: (r.ok, r.seconds))


def read_log(log: Path) -> Tally | None:
    for line in log.read_text(errors="replace").splitlines():
        if line.startswith("RESULT "):
            return Tally(**json.loads(line.removeprefix("RESULT ")))
    return None


def read_parquet(w: Workload, path: Path) -> Tally | None:
    """Checksum a result file whose window bounds are timestamps or epoch milliseconds."""
    with contextlib.suppress(duckdb.Error):
        table = duckdb.read_parquet(str(path))
        types = dict(zip(table.columns, map(str, table.types), strict=True))
        bounds = ", ".join(
            f"{'epoch_ms' if 'TIMESTAMP' in types.get(name, '') else ''}({name}) AS {name}"
            for name in ("window_start", "window_end")
        )
        return Tally(*reference.checksum(w, f"SELECT * REPLACE ({bounds}) FROM '{path}'"))
    return None


def shared_arguments(timeout: float, repeat: int = 1) -> argparse.ArgumentParser:
    """The options that `Bench` reads."""
    parser = argparse.ArgumentParser(add_help=False)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="directory written by make_data.py")
    add("--envs", type=Path, help="directory holding one virtual environment per engine")
    add("--python", action="append", default=[], metavar="ENVIRONMENT=INTERPRETER")
    add("--events", type=int, help="use this many events instead of the default")
    add("--repeat", type=int, default=repeat, help="runs per cell; the fastest counts")
    add("--timeout", type=float, default=timeout, help="seconds per run")
    add("--lock", type=Path, help="hold this file's flock during each run")
    return parser


def peer_arguments(peers: Iterable[str]) -> argparse.ArgumentParser:
    """The options that `Bench.table` reads."""
    parser = shared_arguments(timeout=120)
    add = parser.add_argument
    add("--peers", nargs="*", choices=PEERS, default=list(peers))
    add("--startups", type=int, default=3, help="start-up runs per peer; the first fills caches, the fastest counts")
    add("--json", type=Path, help="append each run to this JSON Lines file, and report on all that it holds")
    return parser


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, parents=[peer_arguments(PEERS)])
    usual = [name for name in WORKLOADS if name not in SWEEP_ONLY]
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=usual)
    args = parser.parse_args()
    runs = Bench(args).table(args.workloads, PREFIXES)
    print("", *ratios(load([args.json]) if args.json else runs), sep="\n")
    return int(any_wrong(runs))


if __name__ == "__main__":
    sys.exit(main())
