"""The built-in triggers: what a row, a timer and the wall clock do to a window of any kind."""

from panewise.kernels.jit import Record, step
from panewise.kernels.tape import Tape
from panewise.kernels.triggers.cells import ALARM, ENDLESS, NO_TIMER, Triggers, has_room
from panewise.kernels.triggers.results import EARLY, LATE, ON_TIME, fire
from panewise.kernels.triggers.timers import alarm_of, drop_alarm, set_timer, take_first
from panewise.kernels.triggers.windows import close, end_run

NOT_FIRED = -1


@step
def _multiple_after(time: int, interval: int) -> int:
    whole = time - time % interval if time >= 0 else time + -time % interval  # Flink rounds toward zero
    return whole + interval


@step
def on_bounds(triggers: Triggers, tape: Tape, slot: int, time: int) -> None:
    """Set the timers of a window that a row has opened or extended."""
    at, window = triggers.at, triggers.cells[slot]
    complete = window.closing <= at.watermark
    if at.interval and window.early == NO_TIMER and not complete:
        early = _multiple_after(at.now if at.by_clock else time, at.interval)
        window.early = early if at.by_clock else min(early, window.closing)
    if at.every and window.closing == ENDLESS:
        return
    due = window.closing + at.lateness if complete or at.every or at.at_end else window.closing
    set_timer(triggers, tape, slot, due if at.by_clock or window.early == NO_TIMER else window.early)
    if at.by_clock and window.early != NO_TIMER:
        set_timer(triggers, tape, alarm_of(triggers.cells, tape, slot), window.early)


@step
def on_row(triggers: Triggers, tape: Tape, slot: int, time: int) -> None:
    """A row has joined the window."""
    at, window = triggers.at, triggers.cells[slot]
    complete = window.closing <= at.watermark
    if at.at_end:
        set_timer(triggers, tape, alarm_of(triggers.cells, tape, slot), window.closing + 1)
        return
    if at.every:
        window.count = window.count + 1 if window.count + 1 < at.every else 0
    if window.count == 0 if at.every else complete:
        fire(triggers, tape, slot, LATE if complete else EARLY, time)


@step
def quiet_rows(at: Record, window: Record) -> int:
    """How many more rows the window can take with no need of `on_row`, if no timer comes first."""
    if at.every:
        return at.every - 1 - window.count  # type: ignore[no-any-return]
    is_over = window.closing < at.now if at.at_end else window.closing <= at.watermark
    return 0 if is_over else ENDLESS


@step
def catch_up(triggers: Triggers, tape: Tape, watermark: int, first: bool) -> bool:
    """Run the wall-clock timers that are due, and then raise the watermark. False if room runs out before that.

    `first` says that no row has been taken since the wall clock moved.
    """
    at = triggers.at
    # Where the watermark follows the wall clock, the two kinds of timer lie on one axis and take turns.
    in_step = (watermark if first else at.watermark) == at.now - 1
    while True:
        target, rings = watermark, at.alarms > 0 and triggers.alarms[0, 0] <= at.now
        if rings:
            target = triggers.alarms[0, 0] - 1 if in_step else at.watermark
        if target > at.watermark:
            at.watermark, at.advancing = target, 1
        if at.advancing and at.timers and triggers.timers[0, 0] <= at.watermark:
            timer = triggers.timers[0, 1]
        else:
            at.passed, at.advancing = at.watermark, 0
            if not rings:
                return True
            timer = triggers.alarms[0, 1]
        if not has_room(triggers, tape):
            return False
        _take_turn(triggers, tape, timer, in_step)


@step
def _take_turn(triggers: Triggers, tape: Tape, timer: int, in_step: bool) -> None:
    cells, at, time = triggers.cells, triggers.at, triggers.cells[timer].pane
    listed = slot = take_first(triggers, tape, timer)
    if listed == 0:
        return
    due, is_alarm = cells[listed].due, cells[listed].role == ALARM
    if due == time:
        if is_alarm:
            slot = cells[listed].before + 0
        if not at.merges:
            end_run(triggers, tape, cells[slot].key + 0)
        firing, shown, due = _on_alarm(at, cells[slot], time, in_step) if is_alarm else _on_timer(at, cells[slot], time)
        if firing != NOT_FIRED:
            fire(triggers, tape, slot, firing, shown)
    if due != NO_TIMER:
        set_timer(triggers, tape, listed, due)
    elif is_alarm:
        drop_alarm(cells, tape, cells[slot])
    else:
        close(triggers, tape, slot)


@step
def _firing(window: Record, passed: int, time: int) -> int:
    if passed >= window.closing or time > window.closing:
        return LATE
    return ON_TIME if time == window.closing else EARLY


@step
def _on_timer(at: Record, window: Record, time: int) -> tuple[int, int, int]:
    """Gives the firing, its time, and when the window is next due: never, if it is to close."""
    shown = time if time < ENDLESS else max(at.newest, at.passed + 1)  # the end of input is no time for a result
    at.passed = max(at.passed, shown - 1)
    if time < window.closing == ENDLESS <= at.watermark:  # the input has ended, and only the firing for that is left
        return NOT_FIRED, time, ENDLESS
    if at.at_end:
        fires = window.alarm != 0 and (at.now > window.closing or at.watermark >= ENDLESS)
    else:
        fires = at.every == 0 and time <= window.closing
    due = window.closing + at.lateness
    if time == due:
        due = NO_TIMER
    elif time < window.closing:
        due = window.early = min(time + at.interval, window.closing)
    return _firing(window, at.passed, time) if fires else NOT_FIRED, shown, due


@step
def _on_alarm(at: Record, window: Record, time: int, in_step: bool) -> tuple[int, int, int]:
    """Like `_on_timer`, but a window whose alarm is never due again stays open."""
    firing, shown = _firing(window, at.watermark, time if in_step else at.watermark), max(at.newest, at.watermark + 1)
    if at.at_end:
        return firing, shown, NO_TIMER
    if window.closing <= at.watermark:
        return NOT_FIRED, shown, NO_TIMER
    window.early = _multiple_after(at.now, at.interval)  # after a pause, one firing stands for all that were missed
    return firing, shown, window.early
