"""Count all words typed in the last 10 seconds, every 5 seconds.

First run `nc -l 9999` in another terminal, and type there. With no key, each window gives one result.
"""

from panewise import PROCESSING_TIME, Sliding, agg, read

(
    read("tcp://localhost:9999", format="text", time=PROCESSING_TIME)
    .window(Sliding("10s", every="5s"))
    .aggregate(words=agg.sum(lambda row: len(row["line"].split())))
    .print()
)
