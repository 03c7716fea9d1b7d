"""Runs recorded cases through the public API, for `check.py`."""

from datetime import UTC, datetime, timedelta

import pyarrow as pa

from panewise import Count, Global, ManualClock, Session, Sliding, Trigger, Tumbling, agg, evictors, read, sql, triggers

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class CountOrEnd(Trigger):
    """Fires on every n-th row of a window, and at the window's end."""

    def __init__(self, n):
        self.n = n

    def on_row(self, row, time_ms, window):
        window.set_timer(window.last_ms)
        window.state["seen"] = (window.state.get("seen", 0) + 1) % self.n
        return window.state["seen"] == 0

    def on_event_time(self, time_ms, window):
        return time_ms == window.last_ms


def ms(count):
    return timedelta(milliseconds=count)


def epoch_ms(moment):
    return moment and (moment - EPOCH) // ms(1)


def distance(first, second):
    return abs(first["value"] - second["value"])


def kind_of(spec):
    match spec["type"]:
        case "tumbling":
            return Tumbling(ms(spec["size"]), offset=ms(spec["offset"]))
        case "sliding":
            return Sliding(ms(spec["size"]), every=ms(spec["slide"]), offset=ms(spec["offset"]), allow_gaps=True)
        case "session":
            return Session(ms(spec["gap"]))
        case "dynamic_session":
            return Session(lambda row: ms(row["gap"]))
        case "global":
            return Global()
        case "count_tumbling" | "count_sliding":
            return Count(spec["size"], every=spec.get("slide"))
    raise ValueError(f"unknown window {spec}")


def trigger_of(spec):
    match spec["type"]:
        case "default":
            return None
        case "count":
            return triggers.Count(spec["n"])
        case "continuous":
            return triggers.Continuous(ms(spec["interval"]))
        case "delta":
            return triggers.Delta(spec["threshold"], distance)
        case "count_or_end":
            return CountOrEnd(spec["n"])
        case "purging":
            return triggers.Purging(trigger_of(spec["of"]) or triggers.EventTime())
    raise ValueError(f"unknown trigger {spec}")


def evictor_of(spec):
    match spec and spec["type"]:
        case None:
            return None
        case "count":
            return evictors.Count(spec["n"], after=spec["after"])
        case "time":
            return evictors.Time(ms(spec["size"]), after=spec["after"])
        case "delta":
            return evictors.Delta(spec["threshold"], distance, after=spec["after"])
    raise ValueError(f"unknown evictor {spec}")


def stream_of(case, on_reject):
    rows = read(time="ts", time_unit="ms", watermark=ms(case["delay"])).configure(rejects=on_reject)
    windows = (rows.key_by("key") if case["keyed"] else rows).window(
        kind_of(case["window"]),
        trigger=trigger_of(case["trigger"]),
        evictor=evictor_of(case["evictor"]),
        allowed_lateness=ms(case["allowed_lateness"]),
    )
    return windows.aggregate(count=agg.count(), sum=agg.sum("value"), min=agg.min("value"), max=agg.max("value"))


def rows_of(case):
    names = ("index", "key", "ts", "value", "gap")
    return [dict(zip(names, (index, *event), strict=False)) for index, event in enumerate(case["events"])]


def firing_of(result):
    bounds = [epoch_ms(result.get(name)) for name in ("window_start", "window_end")]
    return [result.get("key"), *bounds, *(result[name] for name in ("count", "sum", "min", "max"))]


def run(case, batch_size):
    """The firings of a case of windows.jsonl, and the indices of its late events."""
    rejects, results, rows = [], [], rows_of(case)
    job = stream_of(case, rejects.append).start(ManualClock())
    for start in range(0, len(rows), batch_size):
        results += job.push(rows[start : start + batch_size])
    results += job.close()
    return list(map(firing_of, results)), [reject.row["index"] for reject in rejects if reject.reason == "late"]


def spark_query(query):
    window, keys = query["window"], [f"`{key}`" for key in query["keys"]]
    lengths = [window["gap"]] if "gap" in window else [window["size"], window["slide"], window["start_time"]]
    if lengths[-1]:
        lengths = [length or window["size"] for length in lengths]
    name, arguments = window["type"], "".join(f", '{length}'" for length in lengths if length)
    measures = [f"{each['function']}({each['column']}) AS {each['alias']}" for each in query["aggregates"]]
    columns = [f"{name}.start AS window_start", f"{name}.end AS window_end", *keys, *measures]
    groups = [f"{name}({query['time_column']}{arguments})", *keys]
    having = "HAVING {column} {op} {value}".format(**query["filter"]) if query["filter"] else ""
    return f"SELECT {', '.join(columns)} FROM events GROUP BY {', '.join(groups)} {having}"


def run_spark(case):
    """The rows of a case of spark.jsonl, from SQL in Spark's spelling. One micro-batch has no late row."""
    types = {"timestamp": pa.timestamp("ms", "UTC"), "string": pa.string(), "int": pa.int32(), "double": pa.float64()}
    schema = pa.schema([(name, types[kind]) for name, kind in case["schema"].items()])
    events = pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in case["rows"]], schema)
    results = sql(spark_query(case["query"]), events=events)
    return [row | {name: epoch_ms(row[name]) for name in ("window_start", "window_end")} for row in results]
