"""The benchmark harness accepts right answers and catches wrong ones."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks run on Linux only")


def test_a_wrong_answer_is_caught(tmp_path):
    tools, data, record = tmp_path / "benchmarks", tmp_path / "data", tmp_path / "runs.jsonl"
    source = Path(__file__).parents[2] / "benchmarks"
    shutil.copytree(source, tools, ignore=shutil.ignore_patterns("data", "envs", "__pycache__"))
    subprocess.run([sys.executable, tools / "make_data.py", "--out", data, "--events", "3000"], check=True)

    def run(*peers):
        record.unlink(missing_ok=True)
        options = ["--data", data, "--json", record, "--startups", "1", "--workloads", "overlap10", "--peers", *peers]
        done = subprocess.run([sys.executable, tools / "run.py", *options], capture_output=True, text=True)
        runs = [json.loads(line) for line in record.read_text().splitlines()]
        return done, {run["peer"]: run for run in runs if run["workload"] == "overlap10"}

    done, right = run("panewise", "duckdb")
    assert done.returncode == 0, done.stdout + done.stderr
    assert right["panewise"]["status"] == right["duckdb"]["status"] == "ok"
    assert right["panewise"]["rows"] == right["duckdb"]["rows"] > 1000

    query = tools / "queries" / "overlap10.sql"
    query.write_text(query.read_text().replace("MAX(amount)", "MIN(amount)"))
    done, wrong = run("panewise")
    assert done.returncode == 1
    assert wrong["panewise"]["status"].startswith("WRONG")
    assert wrong["panewise"]["rows"] == right["panewise"]["rows"]
    assert "| overlap10 | panewise |" not in done.stdout  # it has no ratios
