"""The workloads that panewise runs through its Python API: `panewise run jobs.py NAME --table events=FILE`."""

import math
import sys

from panewise import Aggregate, Session, Sliding, Trailing, Tumbling, agg, compiled, evictors, read, triggers

from workloads import WATERMARK_MS


class Spread(Aggregate):
    """The same arithmetic as `workloads.Spread`, which the peers use."""

    commutative = True

    def create(self):
        return 0, 0.0, 0.0

    def add(self, acc, amount):
        return acc[0] + 1, acc[1] + amount, acc[2] + amount * amount

    def merge(self, a, b):
        return a[0] + b[0], a[1] + b[1], a[2] + b[2]

    def result(self, acc):
        count, total, squares = acc
        return math.sqrt(max(0.0, squares / count - (total / count) ** 2))


def spread(aggregate):
    return {"spread_amount": aggregate().of("amount")}


TOTAL = {"sum_amount": agg.sum("amount")}
HOUR = Sliding("1h", every="1s")
# Each gives a key, a window, and the measures that follow the count.
JOBS = {
    "panewise_plain": lambda: ("page", Sliding("5m", every="1m"), spread(Spread)),
    "panewise_compiled": lambda: ("page", Sliding("5m", every="1m"), spread(compiled(Spread))),
    "hop10": lambda: ("keyword", Sliding("5m", every="30s"), TOTAL),
    "hour": lambda: ("page", HOUR, TOTAL),
    "distinct": lambda: ("page", HOUR, {"value": agg.count_distinct("user_id")}),
    "percentile": lambda: ("page", HOUR, {"value": agg.approx_percentile("amount", 0.95, error=0.01)}),
    "trailing": lambda: ("user_id", Trailing("1h"), TOTAL),
    "panes": lambda: ("keyword", Tumbling("1d"), TOTAL),
    "sessions": lambda: ("keyword", Session("1d"), TOTAL),
    "untriggered": lambda: ("page", Sliding("5m", every="30s"), TOTAL),
    "early": lambda: ("page", Sliding("5m", every="30s"), TOTAL),
    "count_trigger": lambda: ("page", Tumbling("1m"), TOTAL),
    "count_evictor": lambda: ("page", Tumbling("1m"), TOTAL),
    "early_sessions": lambda: ("vehicle", Session("10m"), TOTAL),
    "time_evictor": lambda: ("page", Tumbling("1m"), TOTAL),
    "filtered": lambda: ("page", Sliding("10s", every="1s"), TOTAL),
}
OPTIONS = {
    "early": {"trigger": triggers.Continuous("10s")},
    "count_trigger": {"trigger": triggers.Count(100)},
    "count_evictor": {"evictor": evictors.Count(10)},
    "early_sessions": {"trigger": triggers.Continuous("1m")},
    "time_evictor": {"evictor": evictors.Time("10s")},
}

if __name__ == "__main__":
    key, window, measures = JOBS[sys.argv[1]]()
    events = read("events", time="ts", watermark=f"{WATERMARK_MS}ms")
    if sys.argv[1] == "filtered":
        events = events.filter("amount > 5 AND page <> 'p1'")
    results = events.key_by(key).window(window, **OPTIONS.get(sys.argv[1], {})).aggregate(cnt=agg.count(), **measures)
    if isinstance(window, Trailing):
        results = results.select("ts", key, "cnt", *measures)
    results.write()
