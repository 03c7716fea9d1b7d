"""Pushed jobs as transcripts: times are whole seconds, and a result is the tuple of its values."""

from datetime import datetime

from panewise import PROCESSING_TIME, ManualClock, read, triggers


def events(watermark="0s"):
    return read(time="ts", time_unit="s", watermark=watermark)


def arrivals():
    return read(time=PROCESSING_TIME)


def passing(window, rows):
    """A process function that changes nothing, but takes the general operator."""
    return rows


class Interpreted(triggers.EventTime):
    """A trigger that changes nothing, but takes the general operator, as any subclass does."""

    purges = False


def plain(value):
    if isinstance(value, datetime):
        return value.timestamp()
    if isinstance(value, dict):
        return tuple(map(plain, value.values()))
    return list(map(plain, value)) if isinstance(value, list) else value


class Transcript:
    """If `restoring`, the job is replaced by one restored from its snapshot after every step."""

    def __init__(self, stream, restoring=False):
        self.rejects, self.clock, self.restoring = [], ManualClock(), restoring
        self.stream = stream.configure(rejects=self.rejects.append, notice=lambda text: None)
        self.job = self.stream.start(self.clock)

    def _step(self, results):
        if self.restoring:
            self.job = self.stream.start(self.clock, restore=self.job.snapshot())
        return plain(results)

    def push(self, ts=None, **fields):
        return self._step(self.job.push(fields if ts is None else {"ts": ts, **fields}))

    def push_all(self, rows):
        return self._step(self.job.push(rows))

    def watermark(self, time_ms):
        return self._step(self.job.advance(watermark=time_ms))

    def wait(self, duration):
        return self._step(self.job.advance(by=duration))

    def close(self):
        return plain(self.job.close())
