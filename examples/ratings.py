"""Count and mean rating for each user and behaviour, every 30 seconds.

The watermark waits a minute. A row that comes 50 seconds late still counts; one that is 3 minutes late is rejected.
"""

from datetime import datetime, timedelta

from panewise import Tumbling, agg, read

START = datetime(2026, 1, 5, 10)
DELAYS = {15: 50, 40: 180}  # seconds, by row number
events = [
    {
        "ts": START + timedelta(seconds=5 * i - DELAYS.get(i, 0)),
        "user_id": f"u{i % 2}",
        "behaviour": "buy" if i % 3 == 0 else "view",
        "rating": 1 + i % 5,
    }
    for i in range(48)
]

(
    read(events, time="ts", watermark="1m")
    .key_by("user_id", "behaviour")
    .window(Tumbling("30s"))
    .aggregate(n=agg.count(), mean_rating=agg.avg("rating"))
    .print()
)
