"""Kafka to Kafka: panewise beside Quix Streams, on one broker that this starts, with every answer checked.

Both read the same JSON messages, keyed as the query is, so that Quix need not repartition them. panewise checkpoints
each second and writes exactly once; Quix keeps its defaults (at least once, a checkpoint every 5 s, a changelog).
Time is the whole process; the net rate subtracts the same engine's time on 1,000 events.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from collections import defaultdict
from datetime import datetime
from pathlib import Path

from confluent_kafka import Producer

from make_data import chunks
from process import Process
from workloads import FLUSH_MS, ROOT, WORKLOADS, Workload, digest

sys.path.append(str(ROOT.parent / "tests"))
from support.servers import Kafka

ENGINES = ("panewise", "quix")
FEW = 1000
Tally = tuple[int, int]  # how many results, and their checksum


def fill(broker: Kafka, topic: str, w: Workload, events: int) -> Tally:
    """Write the events, and return the right answer, worked out in plain Python."""
    producer = Producer(broker.settings | {"enable.idempotence": True, "queue.buffering.max.messages": 0})
    panes: dict[tuple[str, int], list[float]] = defaultdict(list)
    last = {}
    for table in chunks(events, seed=1):
        for event in table.to_pylist():
            key = ",".join(event[name] for name in w.keys)
            producer.produce(topic, json.dumps(event), key)
            panes[key, event["ts"] // w.slide_ms].append(event["amount"])
            last[key] = event
        producer.flush()
    for key, event in last.items():  # Quix has no end of input, and closes windows key by key
        producer.produce(topic, json.dumps(event | {"ts": FLUSH_MS}), key)
    producer.flush()

    windows: dict[tuple[str, int], list[float]] = defaultdict(lambda: [0, 0.0, 0.0])
    for (key, pane), amounts in panes.items():
        for back in range(w.size_ms // w.slide_ms):
            total = windows[key, (pane - back) * w.slide_ms]
            total[:] = total[0] + len(amounts), total[1] + sum(amounts), max(total[2], *amounts)
    checksum = 0
    for (key, start), (count, total, most) in windows.items():
        values = {"sum": total, "max": most, "avg": total / count}
        checksum += digest(start, start + w.size_ms, key.split(","), [count, *(values[name] for name in w.aggregates)])
    return len(windows), checksum


def written(broker: Kafka, topic: str, w: Workload) -> Tally:
    count = checksum = 0
    for message in broker.messages(topic):
        row = json.loads(message.value())
        if "start" in row:
            start, end, keys = row["start"], row["end"], message.key().decode().split(",")
        else:
            start, end = (
                int(datetime.fromisoformat(row[f"window_{at}"]).timestamp()) * 1000 for at in ("start", "end")
            )
            keys = [row[name] for name in w.keys]
        if end <= FLUSH_MS:
            count += 1
            checksum += digest(start, end, keys, [row[name] for name in ("cnt", *w.aggregates)])
    return count, checksum


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--python", action="append", default=[], metavar="ENGINE=PATH", help="an engine's interpreter")
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--workloads", nargs="+", choices=["hop1", "hop10", "overlap10", "tumble"], default=["hop1"])
    parser.add_argument("--events", type=int, default=2_000_000)
    parser.add_argument("--partitions", type=int, default=4)
    parser.add_argument("--timeout", type=float, default=1800, help="seconds for one run")
    args = parser.parse_args()
    pythons = dict(item.split("=", 1) for item in args.python)
    scratch, failed = Path(tempfile.mkdtemp(prefix="panewise-kafka-")), False

    print(f"{'workload':<10}{'engine':<10}{'events':>11}{'seconds':>9}{'cpu':>8}{'net events/s':>14}{'MB':>6}  check")
    with Kafka(java_options=["-Xmx1g"]) as broker:
        for w in (WORKLOADS[name] for name in args.workloads):
            sources = {events: broker.topic(args.partitions) for events in (FEW, args.events)}
            answers = {events: fill(broker, topic, w, events) for events, topic in sources.items()}
            for engine in args.engines:
                runs = []
                for events in (FEW, FEW, args.events):  # the first warms the caches and the broker
                    target, answer = broker.topic(args.partitions), answers[events]
                    python = Path(pythons.get(engine, sys.executable)).absolute()
                    with tempfile.TemporaryDirectory() as state:
                        job = [engine, w.name, broker.address, sources[events], target, state, answer[0]]
                        run = Process([python, "-m", "peers.kafka_jobs", *job], scratch / target, args.timeout).wait()
                    runs.append(run)
                    check = run.failure or ("ok" if written(broker, target, w) == answer else "WRONG")
                    if check != "ok":
                        failed = True
                        break
                net_s = run.seconds - runs[1].seconds if check == "ok" else 0
                rate = f"{(events - FEW) / net_s:,.0f}" if net_s > 0 else "-"
                figures = f"{events:>11,}{run.seconds:>9.1f}{run.cpu_seconds:>8.1f}{rate:>14}{run.rss_mb:>6.0f}"
                print(f"{w.name:<10}{engine:<10}{figures}  {check}", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
