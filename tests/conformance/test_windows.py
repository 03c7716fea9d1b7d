"""Windows recorded from Flink DataStream, on the operator that the planner picks and on the general one."""

import random
from pathlib import Path

import pytest
from conformance import adapter, check

from panewise import ManualClock

CASES = check.parse(Path(__file__).with_name("windows.jsonl").read_text(encoding="utf-8"))
every_case = pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])


@every_case
def test_agrees_with_flink_at_every_batch_size(case):
    assert check.check_windows(adapter.run, case) is None


@every_case
def test_general_operator_agrees_with_flink_across_restores(case):
    rng, rejects, results, rows = random.Random(case["name"]), [], [], adapter.rows_of(case)
    stream = adapter.stream_of(case, rejects.append).process(lambda window, result: result)
    job = stream.start(ManualClock())
    while rows:
        size = rng.randint(1, 12)
        results += job.push(rows[:size])
        rows = rows[size:]
        if rng.random() < 0.5:
            job = stream.start(ManualClock(), restore=job.snapshot())
    firings = list(map(adapter.firing_of, results + job.close()))
    assert check.diff_firings(case["expected"]["firings"], firings, case["order"]) is None
    assert [reject.row["index"] for reject in rejects] == case["expected"]["late"]
