"""Cut vehicles' reports into trips, with a gap that follows speed and ignition.

A trip ends after 1 minute of silence while driving, 10 while idling, or 30 while parked. All three vehicles fall
silent for 5 minutes at 10:10 and for 20 at 10:30. What each was doing decides whether that ends its trip.
"""

from datetime import datetime, timedelta

from panewise import Session, agg, read

START = datetime(2026, 1, 5, 10)
BEFORE_SILENCE = {"driving": (True, 50), "idling": (True, 0), "parked": (False, 0)}
reports = []
for minute in [*range(11), *range(15, 31), *range(50, 60)]:
    for vehicle, state in BEFORE_SILENCE.items():
        on, speed = state if minute in (10, 30) else (True, 50)
        reports.append({"ts": START + timedelta(minutes=minute), "vehicle": vehicle, "ignition": on, "speed": speed})


def gap(report):
    return "1m" if report["speed"] > 0 else "10m" if report["ignition"] else "30m"


read(reports, time="ts").key_by("vehicle").window(Session(gap)).aggregate(reports=agg.count()).print()
