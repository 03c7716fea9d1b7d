"""One workload from Kafka to Kafka, on either engine. Standard library only until one is chosen."""

from __future__ import annotations

import sys

from workloads import WATERMARK_MS, WORKLOADS, Workload


def panewise(w: Workload, broker: str, source: str, target: str, state: str, _results: int) -> None:
    from panewise import Sliding, agg, read

    events = read(f"kafka://{broker}/{source}?end=latest", time="ts", watermark=f"{WATERMARK_MS}ms")
    windows = events.key_by(*w.keys).window(Sliding(f"{w.size_ms}ms", every=f"{w.slide_ms}ms"))
    results = windows.aggregate(cnt=agg.count(), **{name: getattr(agg, name)("amount") for name in w.aggregates})
    results.configure(checkpoint=state).write(f"kafka://{broker}/{target}")


def quix(w: Workload, broker: str, source: str, target: str, state: str, results: int) -> None:
    from quixstreams import Application
    from quixstreams.dataframe.windows import Count, Max, Mean, Sum

    app = Application(broker, consumer_group=target, auto_offset_reset="earliest", state_dir=state, loglevel="WARNING")
    frame = app.dataframe(app.topic(source, timestamp_extractor=lambda event, *_: event["ts"]))
    if w.size_ms == w.slide_ms:
        windows = frame.tumbling_window(w.size_ms, WATERMARK_MS)
    else:
        windows = frame.hopping_window(w.size_ms, w.slide_ms, WATERMARK_MS)
    measures = {name: {"sum": Sum, "max": Max, "avg": Mean}[name]("amount") for name in w.aggregates}
    windows.agg(cnt=Count(), **measures).final().to_topic(app.topic(target))
    app.run(count=results, collect=False)


if __name__ == "__main__":
    engine, workload, *places, results = sys.argv[1:]
    {"panewise": panewise, "quix": quix}[engine](WORKLOADS[workload], *places, int(results))
