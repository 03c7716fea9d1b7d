"""Over 100 requests in a minute: which kinds of window see a burst?

A client makes 101 requests in the 58 seconds from 10:00:35. Only the trailing window holds them all.
"""

from datetime import datetime, timedelta

from panewise import Sliding, Trailing, Tumbling, agg, read

START = datetime(2026, 1, 5, 10, 0, 35)
burst = [{"ts": START + timedelta(seconds=i * 58 // 100), "client": "10.0.0.7"} for i in range(101)]
requests = read(burst, time="ts").key_by("client")

for kind in [Tumbling("1m"), Sliding("1m", every="10s"), Trailing("1m")]:
    most = max(result["n"] for result in requests.window(kind).aggregate(n=agg.count()))
    print(f"{'caught' if most > 100 else 'missed'}: at most {most:3} in {kind}")
