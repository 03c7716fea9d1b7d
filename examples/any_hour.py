"""Accounts that transfer over 500,000 in any hour.

Account A sends 300,000 at 10:04 and 250,000 at 11:01. No hour that starts on a multiple of five minutes holds both,
so a sliding window misses it. Account B sends as much, but 61 minutes apart.
"""

from panewise import Trailing, agg, read

transfers = [
    {"ts": "2026-01-05 10:04:00", "account": "A", "amount": 300_000},
    {"ts": "2026-01-05 10:10:00", "account": "B", "amount": 300_000},
    {"ts": "2026-01-05 11:01:00", "account": "A", "amount": 250_000},
    {"ts": "2026-01-05 11:11:00", "account": "B", "amount": 250_000},
]

(
    read(transfers, time="ts")
    .key_by("account")
    .window(Trailing("1h"))
    .aggregate(last_hour=agg.sum("amount"))
    .filter("last_hour > 500000")
    .print()
)
