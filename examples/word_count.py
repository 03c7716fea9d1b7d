"""Count each word typed in the last 30 seconds, every 10 seconds.

First run `nc -l 9999` in another terminal, and type there. A word is in three windows in a row.
"""

from panewise import PROCESSING_TIME, Sliding, agg, read

(
    read("tcp://localhost:9999", format="text", time=PROCESSING_TIME)
    .flat_map(lambda row: [{"word": word} for word in row["line"].split()])
    .key_by("word")
    .window(Sliding("30s", every="10s"))
    .aggregate(n=agg.count())
    .print()
)
