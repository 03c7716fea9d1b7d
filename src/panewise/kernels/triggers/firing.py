"""The built-in triggers: what a row, a timer and the wall clock do to a window of any kind."""

from panewise.kernels.jit import Record, step
from panewise.kernels.tape import Tape
from panewise.kernels.triggers.cells import ALARM, ENDLESS, EXPIRY, NO_TIMER, WINDOW, Triggers, has_room
from panewise.kernels.triggers.contents import has_rows
from panewise.kernels.triggers.results import EARLY, LATE, ON_TIME, fire
from panewise.kernels.triggers.timers import cancel, set_alarm, set_expiry, set_timer, take_first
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
        set_alarm(triggers, tape, slot, window.early)


@step
def on_row(triggers: Triggers, tape: Tape, slot: int, time: int) -> None:
    """A row has joined the window."""
    at, window = triggers.at, triggers.cells[slot]
    complete = window.closing <= at.watermark
    if at.at_end:
        set_alarm(triggers, tape, slot, window.closing + 1)
        return
    if at.every:
        window.count = window.count + 1 if window.count + 1 < at.every else 0
    if window.count == 0 if at.every else complete or at.each_row:
        fire(triggers, tape, slot, LATE if complete else EARLY, time)


@step
def quiet_rows(at: Record, window: Record) -> int:
    """How many more rows the window can take with no need of `on_row`, if no timer comes first."""
    if at.ttl or at.each_row:
        return 0
    if at.every:
        return at.every - 1 - window.count  # type: ignore[no-any-return]
    is_over = window.closing < at.now if at.at_end else window.closing <= at.watermark
    return 0 if is_over else ENDLESS


@step
def _ttl_clock(at: Record, time: int) -> int:
    return at.now if at.ttl_by_clock else max(time, at.passed)


@step
def has_expired(triggers: Triggers, slot: int, time: int) -> bool:
    """`time` is that of the row or timer at hand."""
    expiry = triggers.cells[slot].expiry
    return bool(expiry and triggers.cells[expiry].due <= _ttl_clock(triggers.at, time))


@step
def refresh(triggers: Triggers, tape: Tape, slot: int, time: int) -> None:
    expiry, due = triggers.cells[slot].expiry, _ttl_clock(triggers.at, time) + triggers.at.ttl
    if expiry == 0 or due > triggers.cells[expiry].due:
        set_expiry(triggers, tape, slot, due)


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
    listed = take_first(triggers, tape, timer)
    if listed == 0:
        return
    due, role = cells[listed].due, cells[listed].role
    slot = listed if role == WINDOW else cells[listed].before + 0
    window, closes = cells[slot], False
    if due == time and role == EXPIRY:
        due, closes = NO_TIMER, at.ttl_by_clock or at.watermark < ENDLESS or time <= at.newest  # the end is no time
    elif due == time:
        if not at.merges:
            end_run(triggers, tape, window.key + 0)
        firing, shown, due = _on_timer(at, window, time) if role == WINDOW else _on_alarm(at, window, time, in_step)
        expired = has_expired(triggers, slot, shown)
        if firing != NOT_FIRED and has_rows(window) and not expired:
            fire(triggers, tape, slot, firing, shown)
            if at.refresh_on_read:
                refresh(triggers, tape, slot, shown)
        closes = expired or (role == WINDOW and due == NO_TIMER)
    if closes:
        close(triggers, tape, slot)
    elif due != NO_TIMER:
        set_timer(triggers, tape, listed, due)
    elif role == ALARM:
        window.alarm = cancel(cells, tape, listed)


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
