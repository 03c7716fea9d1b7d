"""Windows recorded from Spark Structured Streaming, written in Spark's SQL."""

from pathlib import Path

import pytest
from conformance import adapter, check

CASES = check.parse(Path(__file__).with_name("spark.jsonl").read_text(encoding="utf-8"))


@pytest.mark.parametrize("case", CASES, ids=[case["name"] for case in CASES])
def test_agrees_with_spark(case):
    assert check.check_spark(adapter.run_spark, case) is None
