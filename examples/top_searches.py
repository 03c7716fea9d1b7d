"""The top ten searches of the last 5 minutes, every 30 seconds.

Interest in each topic rises and falls, so the ranking moves: "eclipse" comes from nowhere to lead.
Two arguments may say how many minutes to play, and how many times as fast as life.
"""

import math
import random
import sys
import time
from datetime import datetime, timedelta

from panewise import Sliding, agg, read

MINUTES, SPEED = map(int, sys.argv[1:] or [14, 90])
START = datetime(2026, 1, 5, 10)
TOPICS = ["weather", "football", "recipes", "flights", "news", "films", "maps", "eclipse", "jobs", "music", "trains"]


def searches():
    chance, began = random.Random(1), time.monotonic()
    for second in range(60 * MINUTES):
        time.sleep(max(0, began + second / SPEED - time.monotonic()))
        interest = [math.exp(1.5 * math.cos(second / (150 + 7 * i) - i / 2)) for i in range(len(TOPICS))]
        for keyword in chance.choices(TOPICS, interest, k=40):
            yield {"ts": START + timedelta(seconds=second), "keyword": keyword}


(
    read(searches(), time="ts", watermark="0s")
    .key_by("keyword")
    .window(Sliding("5m", every="30s"))
    .aggregate(searches=agg.count())
    .filter(f"window_end <= TIMESTAMP '{START + timedelta(minutes=MINUTES)}'")  # later ones see only the last rows
    .top(10, by="searches")
    .print()
)
