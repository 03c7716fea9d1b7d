"""Page views of the last hour, refreshed every second.

Each view is in 3,600 windows, yet is counted only once. At 11:00 a sale begins, and draws every other visitor.
"""

from datetime import datetime, timedelta

from panewise import Sliding, agg, read

START = datetime(2026, 1, 5, 10)
views = [
    {"ts": START + timedelta(seconds=i // 4), "page": "/sale" if i >= 4 * 3600 and i % 2 else "/home"}
    for i in range(4 * 7200)
]

(
    read(views, time="ts", watermark="0s")
    .key_by("page")
    .window(Sliding("1h", every="1s"))
    .aggregate(views=agg.count())
    .print()
)
