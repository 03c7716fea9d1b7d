"""Each trip's mileage and top speed, by an aggregate of your own followed by a process function.

The aggregate holds three numbers, however long the trip. The process function adds the vehicle's total so far.
"""

import math
from datetime import datetime, timedelta

from panewise import Aggregate, Session, read

START = datetime(2026, 1, 5, 10)
reports = [
    {"ts": START + timedelta(minutes=minute), "vehicle": "van", "odometer": 8000 + i, "speed": 50 + i}
    for i, minute in enumerate([*range(21), *range(60, 71)])
]


class Trip(Aggregate):
    commutative = True

    def create(self):
        return math.inf, 0, 0  # the least and the greatest odometer reading, and the top speed

    def add(self, trip, report):
        return self.merge(trip, (report["odometer"], report["odometer"], report["speed"]))

    def merge(self, one, other):
        return min(one[0], other[0]), max(one[1], other[1]), max(one[2], other[2])

    def result(self, trip):
        return {"km": trip[1] - trip[0], "top_speed": trip[2]}


def with_total(window, results):
    trip = results[0]["trip"]
    window.key_state["km"] = window.key_state.get("km", 0) + trip["km"]
    yield {**trip, "km_so_far": window.key_state["km"]}


read(reports, time="ts").key_by("vehicle").window(Session("10m")).aggregate(trip=Trip()).process(with_total).print()
