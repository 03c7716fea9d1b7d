"""Built-in and users' triggers and evictors."""

import pickle
from datetime import timedelta

import pytest
from support.transcripts import Transcript, arrivals, events

from panewise import Evictor, Global, PanewiseError, Session, Trigger, Ttl, Tumbling, agg, evictors, triggers


def summed(rows, kind, trigger=None, **options):
    return rows.window(kind, trigger=trigger, **options).aggregate(total=agg.sum("v"))


def distance(first, second):
    return abs(first["v"] - second["v"])


class Threshold(Trigger):
    def on_row(self, row, time_ms, window):
        return triggers.FIRE_AND_PURGE if window.aggregate["total"] > 100 else triggers.CONTINUE


class Silence(Trigger):
    """Fires after five seconds without a row."""

    def __init__(self, time):
        self.time = time

    def on_row(self, row, time_ms, window):
        if "at" in window.state:
            window.delete_timer(window.state["at"], self.time)
        window.state["at"] = (time_ms if self.time == "event" else window.now_ms) + 5000
        window.set_timer(window.state["at"], self.time)

    def on_event_time(self, time_ms, window):
        return time_ms == window.state["at"]

    on_processing_time = on_event_time


@pytest.mark.parametrize("evictor", [None, Evictor()], ids=["running", "buffered"])
def test_trigger_sees_the_running_aggregate(start, evictor):
    job = start(summed(events(), Global(), Threshold(), evictor=evictor))
    assert [job.push(1, v=v) for v in (60, 50, 70)] == [[], [(110, "early")], []]


def test_processing_time_timer_can_be_moved(start):
    job = start(summed(events(), Global(), Silence("processing")))
    assert job.push(1, v=1) + job.wait("4s") + job.push(2, v=2) + job.wait("4999ms") == []
    assert job.wait("1ms") == [(3, "early")]
    assert job.wait("1h") == []


def test_event_time_timer_can_be_moved(start):
    job = start(summed(events(), Tumbling("1m"), Silence("event")))
    assert job.push(1, v=1) + job.push(4, v=2) + job.watermark(8_999) == []
    assert job.watermark(9_000) == [(0, 60, 3, "early")]


def test_timer_at_a_datetime(start):
    class Halfway(Trigger):
        def on_row(self, row, time_ms, window):
            window.set_timer(window.start + timedelta(seconds=5))

        def on_event_time(self, time_ms, window):
            return time_ms < window.last_ms

    job = start(summed(events(), Tumbling("10s"), Halfway()))
    assert job.push(1, v=1) + job.push(2, v=2) + job.watermark(4_999) == []
    assert job.watermark(5_000) + job.close() == [(0, 10, 3, "early")]


def test_clock_timer_runs_before_its_window_closes_however_far_the_clock_jumps(start):
    job = start(summed(arrivals(), Tumbling("10s"), Silence("processing")))
    job.push(v=1)
    assert job.wait("1h") == [(0, 10, 1, "early")]


def test_processing_time_trigger_fires_once_at_the_end(start):
    job = start(summed(arrivals(), Tumbling("10s"), triggers.ProcessingTime()))
    assert job.push(v=1) + job.wait("9999ms") + job.push(v=2) == []
    assert job.wait("1ms") == [(0, 10, 3, "on_time")]
    assert job.push(v=4) + job.close() == [(10, 20, 4, "on_time")]


def test_processing_time_trigger_ignores_the_watermark(start):
    job = start(summed(events(), Tumbling("10s"), triggers.ProcessingTime()))
    job.push(1, v=1)
    assert job.wait("10s") + job.close() == [(0, 10, 1, "early")]


def test_continuous_processing_time_gives_no_early_result_at_the_end(start):
    job = start(summed(arrivals(), Tumbling("10s"), triggers.Continuous("5s", time="processing")))
    job.push(v=1)
    assert [job.wait("5s") for _ in range(3)] == [[(0, 10, 1, "early")], [(0, 10, 1, "on_time")], []]


def test_continuous_firings_keep_their_label_when_the_watermark_jumps(start):
    job = start(summed(events(), Tumbling("15s"), triggers.Continuous("5s")))
    job.push(1, v=1)
    assert [result[-1] for result in job.watermark(99_000)] == ["early", "early", "on_time"]


def test_endless_timers_let_the_job_end(start):
    class Tick(Trigger):
        def on_row(self, row, time_ms, window):
            window.set_timer(time_ms + 1000)

        def on_event_time(self, time_ms, window):
            window.set_timer(time_ms + 1000)
            return True

    for trigger in (Tick(), triggers.Continuous("1s")):
        job = start(summed(events(), Global(), trigger))
        job.push(0, v=1)
        assert (len(job.watermark(3_000)), len(job.close())) == (3, 1)


def test_users_trigger_merges_its_state(start):
    class Third(Trigger):
        def on_row(self, row, time_ms, window):
            window.state["seen"] = [*window.state.get("seen", []), row["v"]]
            return window.state["seen"] == [1, 2, 4]

        def on_merge(self, states, window):
            window.state["seen"] = [v for state in states for v in state["seen"]]

    job = start(summed(events("1m"), Session("10s"), Third()))
    assert job.push(16, v=2) + job.push(0, v=1) == []
    assert job.push(8, v=4) == [(0, 26, 7, "early", [])]


def test_sessions_refuse_a_trigger_that_cannot_merge():
    with pytest.raises(PanewiseError, match=r"Threshold.*on_merge"):
        Transcript(summed(events(), Session("10s"), triggers.Purging(Threshold()))).push(1, v=1)


@pytest.mark.parametrize("wrap", [lambda trigger: trigger, triggers.Purging], ids=["bare", "purging"])
def test_nonsense_from_a_trigger_is_named(wrap):
    class Wordy(Trigger):
        def on_row(self, row, time_ms, window):
            return "fire"

    with pytest.raises(PanewiseError, match=r"Wordy.*'fire'"):
        Transcript(summed(events(), Global(), wrap(Wordy()))).push(1, v=1)


def test_users_evictor_removes_rows_for_good_but_cannot_change_them(start):
    class Trim(Evictor):
        def before(self, entries, window):
            kept = [entry for entry in entries if entry.row["v"] > 0]
            for entry in entries:
                entry.row["v"] = 1000
            return kept

        def after(self, entries, window):
            return entries[1:]

    job = start(summed(events(), Global(), triggers.Count(3), evictor=Trim()))
    assert job.push_all([{"ts": 1, "v": v} for v in (1, -2, 4)]) == [(5, "early")]
    assert job.push_all([{"ts": 1, "v": v} for v in (8, 16, -32)]) == [(28, "early")]


def test_window_that_is_evicted_empty_still_gives_a_result(start):
    job = start(events().window(Tumbling("10s"), evictor=evictors.Count(0)).aggregate(n=agg.count(), top=agg.max("v")))
    assert job.push(1, v=1) + job.close() == [(0, 10, 0, None)]


@pytest.mark.parametrize(
    ("policy", "text"),
    [
        (triggers.Purging(triggers.Count(3)), "Purging(Count(3))"),
        (triggers.Continuous("5s", time="processing"), "Continuous(5 seconds of processing time)"),
        (triggers.Delta(5, distance), "Delta(5, distance)"),
        (triggers.ProcessingTime(), "ProcessingTime"),
        (evictors.Time("1m", after=True), "Time(1 minute, after)"),
        (evictors.Delta(5, distance), "Delta(5, distance)"),
        (Ttl("1h", refresh_on_read=True), "1 hour of event time after the last use"),
    ],
)
def test_text_is_stable_and_survives_pickling(policy, text):
    assert str(pickle.loads(pickle.dumps(policy))) == text


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: triggers.Count(0), "n=0"),
        (lambda: triggers.Continuous(5), "interval=5"),
        (lambda: triggers.Delta(5, "v"), "distance='v'"),
        (lambda: triggers.Purging(triggers.Count), "needs a trigger"),
        (lambda: evictors.Count(-1), "n=-1"),
        (lambda: evictors.Time("0s"), "size='0s'"),
        (lambda: Ttl("1h", time="wall"), "time='wall'"),
    ],
)
def test_nonsense_is_refused_at_definition(make, named):
    with pytest.raises(PanewiseError, match=named):
        make()
