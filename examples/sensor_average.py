"""Each sensor's mean temperature over 10 seconds, every 5 seconds.

The boiler jumps from 60 to 80 degrees at 10:00:20. The window that straddles the jump reads 70.
"""

from datetime import datetime, timedelta

from panewise import Sliding, agg, read

START = datetime(2026, 1, 5, 10)
readings = [
    {"ts": START + timedelta(seconds=second), "sensor": sensor, "degrees": degrees}
    for second in range(40)
    for sensor, degrees in [("boiler", 60 if second < 20 else 80), ("cellar", 12)]
]

(
    read(readings, time="ts")
    .key_by("sensor")
    .window(Sliding("10s", every="5s"))
    .aggregate(mean=agg.avg("degrees"))
    .print()
)
