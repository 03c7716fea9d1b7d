"""What cannot be split by key either goes to disk whole, or is refused at the memory budget."""

import numpy as np
import pyarrow as pa
import pytest
from support.interleaving import Input, Interleaved

from panewise import ManualClock, read, sql
from panewise.errors import OutputError, UsageError

ROWS = pa.table({"i": np.arange(20_000), "k": np.zeros(20_000, np.int64)})


@pytest.fixture(autouse=True)
def small_budgets(monkeypatch):
    monkeypatch.setattr("panewise.runtime.shards._LEAST_BUDGET", 0)


@pytest.mark.parametrize(("on", "words"), [("a.i < b.i", "join with no equality"), ("a.k = b.k", "one key in a join")])
def test_a_join_that_cannot_be_split_is_refused(on, words):
    job = Interleaved(sql(f"SELECT a.i FROM a JOIN b ON {on}", a=Input("a"), b=Input("b")), memory=200_000)
    job.push("b", {"i": -1, "k": 1})
    with pytest.raises(UsageError, match=f"{words}.*raise --memory"):
        [job.push("a", *part.to_pylist()) for part in ROWS.to_batches(5000)]


@pytest.mark.parametrize(
    ("stream", "words"),
    [
        (read().lookup(read(ROWS), "i"), "lookup holds whole"),
        (sql("SELECT COUNT(DISTINCT i) FROM t", t=read()), "step with no key"),
    ],
)
def test_other_state_that_cannot_be_split_is_refused(stream, words):
    job = stream.configure(memory="200kB", notice=lambda text: None).start(ManualClock())
    with pytest.raises(UsageError, match=f"{words}.*raise --memory"):
        [job.push(part) for part in ROWS.to_batches(5000)]


def test_rows_wait_on_disk_for_a_value_that_comes_at_the_end(tmp_path, monkeypatch):
    stream = sql("SELECT i FROM t WHERE i + 3 > (SELECT MAX(i) FROM t)", t=ROWS).configure(memory="200kB")
    assert [row["i"] for row in stream] == [19_997, 19_998, 19_999]

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    with pytest.raises(OutputError, match="Cannot move state"):
        list(stream)
