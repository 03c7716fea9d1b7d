"""A trigger of your own: hand on a batch at every 100 rows, and whatever is left when the window ends.

The minute's 250 reports come out as 100, 100 and 50. `triggers.Count(100)` alone would never give the last 50.
"""

from datetime import datetime, timedelta

from panewise import Trigger, Tumbling, agg, read, triggers

START = datetime(2026, 1, 5, 10)
reports = [{"ts": START + timedelta(milliseconds=200 * i), "vehicle": "van"} for i in range(250)]


class FullOrFinished(Trigger):
    def on_row(self, row, time_ms, window):
        window.set_timer(window.last_ms)
        return triggers.FIRE_AND_PURGE if window.aggregate["reports"] == 100 else triggers.CONTINUE

    def on_event_time(self, time_ms, window):
        return triggers.FIRE_AND_PURGE


(
    read(reports, time="ts", watermark="0s")
    .key_by("vehicle")
    .window(Tumbling("1m"), trigger=FullOrFinished())
    .aggregate(reports=agg.count())
    .print()
)
