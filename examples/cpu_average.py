"""Each host's CPU load over 10 minutes, every minute.

Both hosts reach 100%. The mean shrugs off web's spike at 10:20, and shows that db stays busy from 10:40.
"""

from datetime import datetime, timedelta

from panewise import Sliding, agg, read

START = datetime(2026, 1, 5, 10)
samples = [
    {"ts": START + timedelta(seconds=second), "host": host, "cpu": 100.0 if busy else 20.0 + second % 70 / 5}
    for second in range(0, 3600, 10)
    for host, busy in [("web", second == 1200), ("db", second >= 2400)]
]

(
    read(samples, time="ts")
    .key_by("host")
    .window(Sliding("10m", every="1m"))
    .aggregate(mean=agg.avg("cpu"), peak=agg.max("cpu"))
    .print()
)
