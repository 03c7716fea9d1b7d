"""Each shop's takings by the hour, to the cent.

An hour's 1,800 sales at 0.10 make exactly 180.00, which adding floats one by one would miss.
"""

from datetime import datetime, timedelta
from decimal import Decimal

from panewise import Tumbling, agg, read

START = datetime(2026, 1, 5, 10)
SHOPS = [("kiosk", Decimal("0.10")), ("cafe", Decimal("3.35"))]
sales = [
    {"ts": START + timedelta(seconds=i), "shop": SHOPS[i % 2][0], "price": SHOPS[i % 2][1]} for i in range(3 * 3600)
]

read(sales, time="ts").key_by("shop").window(Tumbling("1h")).aggregate(takings=agg.sum("price")).print()
