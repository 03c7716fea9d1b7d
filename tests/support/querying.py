"""Small tables and short ways to query them."""

from datetime import datetime, timedelta

from panewise import ManualClock, read, sql

START = datetime(2024, 1, 1)
BOUNDS = "window_start, window_end"


def at(seconds):
    return START + timedelta(seconds=seconds)


def events(*rows):
    """Rows from (seconds, k, v)."""
    return [{"ts": at(seconds), "k": key, "v": value} for seconds, key, value in rows]


def tumble(table="t", seconds=10, time="ts"):
    return f"TABLE(TUMBLE(TABLE {table}, DESCRIPTOR({time}), INTERVAL '{seconds}' SECOND))"


def plain(results):
    """Results as tuples, with times as seconds."""

    def shown(value):
        return (value.replace(tzinfo=None) - START).total_seconds() if isinstance(value, datetime) else value

    return [tuple(map(shown, result.values())) for result in results]


def rows(text, **tables):
    return plain(sql(text, **tables))


def live(text, watermark="0s", rejects=None, **tables):
    """A started job whose table `t` takes pushed rows."""
    stream = sql(text, watermark=watermark, t=read(), **tables)
    return stream.configure(rejects=([] if rejects is None else rejects).append).start(ManualClock(START))
