"""Spark Structured Streaming: append mode, availableNow, one micro-batch per input file."""

from __future__ import annotations

import os
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from peers import jvm
from workloads import WATERMARK_MS, Tally, Workload, arguments, digest_sql

SCHEMA = "ts LONG, user_id STRING, behaviour STRING, keyword STRING, page STRING, vehicle STRING, amount DOUBLE"


def session(scratch: Path) -> SparkSession:
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    classes = jvm.build(["SparkSpread"], jvm.jars("pyspark", "jars"), scratch)
    settings = {
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": "4g",
        "spark.driver.extraClassPath": str(classes),
        "spark.driver.extraJavaOptions": f"-Xms4g -XX:+UseParallelGC -Djava.io.tmpdir={scratch}",
        "spark.local.dir": str(scratch),
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.streaming.sessionWindow.merge.sessions.in.local.partition": "true",
        "spark.sql.warehouse.dir": str(scratch / "warehouse"),
        "spark.ui.enabled": "false",
    }
    spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    spark._jvm.SparkSpread.register(spark._jsparkSession)
    return spark


def windows(w: Workload, events: DataFrame) -> DataFrame:
    if w.gap_ms:
        window = F.session_window("ts", f"{w.gap_ms} milliseconds")
    else:
        window = F.window("ts", f"{w.size_ms} milliseconds", f"{w.slide_ms} milliseconds")
    aggregates = [F.expr(f"{name}(amount) AS {name}_amount") for name in w.aggregates]
    return (
        events.withColumn("ts", F.timestamp_millis("ts"))
        .withWatermark("ts", f"{WATERMARK_MS} milliseconds")
        .groupBy(window.alias("w"), *w.keys)
        .agg(F.count("*").alias("cnt"), *aggregates)
    )


def main() -> None:
    w, parts, scratch = arguments()
    reader = session(scratch).readStream.option("maxFilesPerTrigger", 1)
    events = reader.csv(str(parts), SCHEMA, header=True)
    digest = digest_sql(w, "unix_millis(w.start)", "unix_millis(w.end)")
    tally = Tally()

    def consume(batch: DataFrame, number: int) -> None:
        if w.top:  # append mode delivers all rows of a window in the same batch
            order = Window.partitionBy("w").orderBy(F.desc("cnt"), *w.keys)
            batch = batch.withColumn("rank", F.row_number().over(order)).where(f"rank <= {w.top}")
        rows, checksum = batch.selectExpr("count(*)", f"sum({digest})").collect()[0]
        tally.add(rows, checksum or 0, number)

    writer = windows(w, events).writeStream.foreachBatch(consume).trigger(availableNow=True)
    writer.option("checkpointLocation", str(scratch / "checkpoint")).start().awaitTermination()
    tally.report()


if __name__ == "__main__":
    main()
