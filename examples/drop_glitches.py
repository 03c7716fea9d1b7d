"""An evictor of your own: drop speeds that are far from their window's median before aggregating.

At 10:00:30 the GPS claims 900 km/h. A filter sees one row at a time; an evictor can compare it with the others.
"""

from datetime import datetime, timedelta
from statistics import median

from panewise import Evictor, Tumbling, agg, read

START = datetime(2026, 1, 5, 10)
reports = [
    {"ts": START + timedelta(seconds=second), "vehicle": "van", "speed": 900 if second == 30 else 60 + second % 7}
    for second in range(120)
]


class DropGlitches(Evictor):
    def before(self, entries, window):
        usual = median(entry.row["speed"] for entry in entries)
        return [entry for entry in entries if abs(entry.row["speed"] - usual) < 50]


(
    read(reports, time="ts")
    .key_by("vehicle")
    .window(Tumbling("1m"), evictor=DropGlitches())
    .aggregate(kept=agg.count(), top_speed=agg.max("speed"))
    .print()
)
