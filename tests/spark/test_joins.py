"""Joins run by key on Spark, and give what they do embedded."""

import contextlib
import shutil
import signal
import sqlite3
from pathlib import Path

import pytest
from support.record_checkpoints import FOLDER
from support.spark import START_MS, same_on_spark
from support.stored_jobs import CUT, ROWS, output
from support.stored_joins import FIXTURES, spark_job
from support.stored_on_spark import drop_in

from panewise import Tumbling, agg, read, sql
from panewise.engines.spark.levels import Levels, spark_plan
from panewise.errors import UsageError
from panewise.plan.joins import Join
from panewise.plan.outputs import Output
from panewise.planner.physical import logical_plan


def side(folder, name, step):
    """Every 29th row is late, and the right side's keys are text because of one word."""
    times = (START_MS + 100 * step * row - (20_000 if row % 29 == 28 else row % 7 * 300) for row in range(600 // step))
    lines = [f"{time},{'x' if row == step * 9 else row % 23},{row}" for row, time in enumerate(times)]
    (folder / f"{name}.csv").write_text("\n".join([f"ts,k,{name}", *(lines if step > 1 else lines[10:])]))
    return read(folder / f"{name}.csv", time="ts", watermark="2s")


def test_interval_temporal_and_lookup_joins(spark, tmp_path):
    a, b = side(tmp_path, "a", 1), side(tmp_path, "b", 3)
    with contextlib.closing(sqlite3.connect(tmp_path / "names.db", isolation_level=None)) as database:
        database.execute("CREATE TABLE names AS SELECT 3 AS k, 'three' AS name UNION SELECT 4, 'four'")
    named = a.lookup(read(f"sqlite:///{tmp_path}/names.db?table=names"), "k", "left")
    pairs = named.join(b, "k", "full", between=("-3s", "4s")).join_asof(b.select("k", latest="b"), "k", "left")
    totals = pairs.key_by("name").window(Tumbling("10s")).aggregate(n=agg.count("b"), sum=agg.sum("a + latest"))
    places = Levels(spark_plan(logical_plan([Output((totals.plan,))])).root).places
    assert [place.keys for node, place in places.items() if isinstance(node, Join)] == [("k",), ("k",)]
    _, rejects, _ = same_on_spark(totals, spark)
    assert rejects


def test_a_regular_join(spark, tmp_path):
    changes = [{"op": "c", "after": {"k": row % 5, "v": row}} for row in range(40)]
    changes += [{"op": "d", "before": {"k": 0, "v": row}} for row in range(0, 40, 5)]
    same_on_spark(side(tmp_path, "a", 1).join(read(changes, format="debezium-json"), "k", "left"), spark)


def test_keys_that_would_go_to_different_tasks_are_refused(spark):
    query = (
        "SELECT * FROM (SELECT CAST(k AS STRING) AS k FROM t) a JOIN (SELECT CAST(k AS INT) AS k FROM t) b USING (k)"
    )
    with pytest.raises(UsageError, match="must be of one kind"):
        sql(query, t=[{"k": "007"}]).configure(master=spark).to_arrow()


def test_joins_go_on_from_a_checkpoint_of_format_1(spark, tmp_path, monkeypatch):
    def run(**settings):
        def stop(reject):
            if "stop" in str(reject.row):
                signal.raise_signal(signal.SIGTERM)

        with Path(f"in/{CUT}.csv").open("a") as file:
            file.write("stop,,,,\n")
        with contextlib.suppress(SystemExit):
            spark_job().configure(checkpoint="checkpoint", rejects=stop, **settings).write("out/", "jsonl")
        return output()

    monkeypatch.chdir(tmp_path)
    drop_in(0, ROWS)
    Path("in/000.csv").rename(f"in/{CUT}.csv")
    expected = run()
    monkeypatch.chdir(shutil.copytree(FIXTURES / "spark", tmp_path / "upgraded"))
    listed = Path("checkpoint/spark/sources/1/0")  # Spark knows the table's list of splits by its full path
    listed.write_text(listed.read_text().replace(str(FOLDER), str(Path.cwd())))
    listed.with_name(".0.crc").unlink(missing_ok=True)
    assert 0 < len(output()) < len(expected)
    drop_in(CUT, ROWS)
    assert run(master=spark) == expected


def test_a_step_that_reads_order_gets_the_same_pairs(spark, tmp_path):
    a, b = side(tmp_path, "a", 1), side(tmp_path, "b", 3)
    pairs = a.join(b, "k", between=("-3s", "4s")).select("a", "b", odd="a % 2")
    same_on_spark(pairs.key_by("odd").window(Tumbling("10s")).aggregate(a=agg.first("a"), b=agg.last("b")), spark)
