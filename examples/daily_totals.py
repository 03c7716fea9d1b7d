"""Sales for each day in Shanghai, written to a database exactly once.

Kill this at any moment, even with `kill -9`, and run it again: the table `daily` in sales.db ends up with 60 days of
1,440 sales each. To begin afresh, delete sales.db and sales.checkpoint.
"""

import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from panewise import Tumbling, agg, read

START = datetime(2026, 1, 4, 16, tzinfo=UTC)  # midnight in Shanghai
sales = [{"ts": START + timedelta(minutes=i), "i": i, "price": Decimal("19.99")} for i in range(60 * 1440)]


def slowly(sale):
    """Leave time for the kill."""
    if sale["i"] % 1440 == 0:
        time.sleep(0.05)
    return True


(
    read(sales, time="ts", watermark="1m")
    .filter(slowly)
    .window(Tumbling("1d", tz="Asia/Shanghai"))
    .aggregate(sales=agg.count(), total=agg.sum("price"))
    .configure(checkpoint="sales.checkpoint", checkpoint_every="200ms")
    .write("sqlite:///sales.db?table=daily")
)
