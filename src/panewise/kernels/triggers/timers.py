"""Timers, in event time and by the wall clock.

Many windows are due at one time, so the heaps hold times, and each time has a list. Those in a list take their turns
in the order in which their windows opened. A cell that is put off stays where it is until its turn, and only then
moves: so a session that grows with every row costs nothing here.
"""

from panewise.kernels import heap
from panewise.kernels.jit import Record, Records, step
from panewise.kernels.memory import prefetch
from panewise.kernels.panes.cells import chain, find, unchain
from panewise.kernels.tape import Tape
from panewise.kernels.triggers.cells import (
    ALARM,
    EXPIRY,
    TIMER,
    Triggers,
    append,
    detached,
    free,
    interleave,
    new_cell,
    unlink,
)

EVENT_TIME, WALL_CLOCK = -1, -2  # a timer's `key`


@step
def set_timer(triggers: Triggers, tape: Tape, slot: int, due: int) -> None:
    """Make a window, its alarm or its expiry due at this time in place of any other."""
    cells, at, cell = triggers.cells, triggers.at, triggers.cells[slot]
    is_put_off, cell.due = cell.timer != 0 and due >= cell.due, due
    if is_put_off:
        return
    leave_timer(cells, slot)
    by_clock = cell.role == ALARM or (cell.role == EXPIRY and at.ttl_by_clock)
    timer, clock = at.last_timer, WALL_CLOCK if by_clock else EVENT_TIME
    if cells[timer].role != TIMER or cells[timer].pane != due or cells[timer].key != clock:
        timer = find(cells, triggers.buckets, due, clock)
        if timer == 0:
            timer = new_cell(cells, tape, TIMER)
            chain(cells, triggers.buckets, timer, due, clock)
            cells[timer].windows, cells[timer].count = 1, 0
            if by_clock:
                heap.push(triggers.alarms, at.alarms, due, timer)
                at.alarms += 1
            else:
                heap.push(triggers.timers, at.timers, due, timer)
                at.timers += 1
        at.last_timer = timer
    if cells[timer].tail and cells[cells[timer].tail].order > cell.order:
        cells[timer].count = 1
    append(cells, cells[timer], slot)
    cell.timer = timer


@step
def leave_timer(cells: Records, slot: int) -> None:
    if cells[slot].timer:
        unlink(cells, cells[cells[slot].timer], slot)
        cells[slot].timer = 0


@step
def _stand_in(cells: Records, tape: Tape, role: int, window: int) -> int:
    slot = new_cell(cells, tape, role)
    cells[slot].before, cells[slot].order = window, cells[window].order
    return slot


@step
def set_alarm(triggers: Triggers, tape: Tape, slot: int, due: int) -> None:
    window = triggers.cells[slot]
    window.alarm = window.alarm or _stand_in(triggers.cells, tape, ALARM, slot)
    set_timer(triggers, tape, window.alarm + 0, due)


@step
def set_expiry(triggers: Triggers, tape: Tape, slot: int, due: int) -> None:
    window = triggers.cells[slot]
    window.expiry = window.expiry or _stand_in(triggers.cells, tape, EXPIRY, slot)
    set_timer(triggers, tape, window.expiry + 0, due)


@step
def cancel(cells: Records, tape: Tape, slot: int) -> int:
    """Free an alarm or an expiry, unless this is slot 0. Gives that, for the window to note."""
    if slot:
        leave_timer(cells, slot)
        free(cells, tape, slot)
    return 0


@step
def take_first(triggers: Triggers, tape: Tape, timer: int) -> int:
    """Take the cell whose turn it is from the first timer of a heap; 0 if all have left. It may have been put off."""
    cells, at, holder = triggers.cells, triggers.at, triggers.cells[timer]
    if holder.count:
        _sort(cells, holder)
        holder.count = 0
    slot: int = holder.head + 0
    if slot:
        leave_timer(cells, slot)
        prefetch(cells, cells[holder.head].given + 0)
    if holder.head == 0:
        if holder.key == WALL_CLOCK:
            heap.pop(triggers.alarms, at.alarms)
            at.alarms -= 1
        else:
            heap.pop(triggers.timers, at.timers)
            at.timers -= 1
        unchain(cells, triggers.buckets, timer)
        free(cells, tape, timer)
    return slot


@step
def _sort(cells: Records, holder: Record) -> None:
    """A natural merge sort by `order`. Most lists are a few stretches that are in order already."""
    pairs = 2
    while pairs > 1:
        pairs, one = 0, detached(holder)
        while one:
            other = _cut(cells, one)
            rest = _cut(cells, other) if other else 0
            interleave(cells, holder, one, other)
            pairs, one = pairs + 1, rest


@step
def _cut(cells: Records, slot: int) -> int:
    """End a chain where its `order` first falls, and give the rest."""
    while cells[slot].next and cells[cells[slot].next].order > cells[slot].order:
        slot = cells[slot].next + 0
    rest: int = cells[slot].next + 0
    cells[slot].next = 0
    return rest
