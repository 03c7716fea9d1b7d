"""Bill each customer 0.0007 for each API call that succeeds, by the hour.

Tumbling windows hold each call exactly once, so the bills add up to the true total. Sliding ones would not.
"""

from datetime import datetime, timedelta

from panewise import Tumbling, agg, read

START = datetime(2026, 1, 5, 10)
calls = [
    {"ts": START + timedelta(seconds=i), "customer": "large" if i % 3 else "small", "status": 200 if i % 10 else 500}
    for i in range(3 * 3600)
]

(
    read(calls, time="ts")
    .key_by("customer")
    .window(Tumbling("1h"))
    .aggregate(calls=agg.count(), due=agg.sum("CAST(0.0007 AS DECIMAL(10, 4))", where="status = 200"))
    .print()
)
