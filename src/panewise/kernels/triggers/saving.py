"""Listing what windows hold, and putting it back."""

from panewise.kernels.arrays import Ints
from panewise.kernels.jit import Records, kernel, step
from panewise.kernels.panes.cells import find
from panewise.kernels.tape import Tape
from panewise.kernels.triggers.cells import ENTRY, GIVEN, NO_TIMER, WINDOW, Triggers, append, has_room, new_cell
from panewise.kernels.triggers.contents import add, fill
from panewise.kernels.triggers.results import chained
from panewise.kernels.triggers.timers import set_alarm, set_expiry, set_timer
from panewise.kernels.triggers.windows import find_session, open_aligned, open_session

WINDOW_FIELDS = ("pane", "closing", "due", "early", "count", "open", "alarm", "expiry")  # the last two as times
# `pane` is the window's, and `own_pane` the cell's. `filled` says whether the row's accumulators count.
CONTENT_FIELDS = ("pane", "role", "filled", "own_pane", "closing", "due", "count")


@kernel
def list_contents(cells: Records, windows: Ints, found: Ints) -> int:
    """Fill `found` with (slot, its window), and give their count.

    A window that is filled lists itself. Then come its entries, and its results, each before those that it replaced.
    """
    count = 0
    for window in windows:
        if cells[window].filled:
            count = _put(found, count, window, window)
        count = _put_list(cells, found, count, window, window)
        given = cells[window].given + 0
        while given:
            count = _put_list(cells, found, _put(found, count, given, window), given, window)
            given = cells[given].next + 0
    return count


@kernel
def list_seen(cells: Records, windows: Ints, keeps_time: int, items: Ints, seen: Ints) -> tuple[int, int]:
    """List what these windows would fire with, as `peeking.record_windows` takes it.

    `seen` gets the `pane` and `closing` of those that have anything. Gives the counts of items and of such windows.
    """
    count = place = 0
    for slot in windows:
        window, first = cells[slot], count
        if window.filled:
            items[count, 0], count = slot, count + 1
        entry = window.head + 0
        while entry:
            if cells[entry].pane > window.latest - keeps_time:
                items[count, 0], count = entry, count + 1
            entry = cells[entry].next + 0
        if count > first:
            seen[0, place], seen[1, place] = window.pane, window.closing
            place += 1
            for item in range(first, count):
                items[item, 1] = items[item, 2] = place
    return count, place


@step
def _put(found: Ints, count: int, slot: int, window: int) -> int:
    found[0, count], found[1, count] = slot, window
    return count + 1


@step
def _put_list(cells: Records, found: Ints, count: int, holder: int, window: int) -> int:
    slot = cells[holder].head + 0
    while slot:
        count, slot = _put(found, count, slot, window), cells[slot].next + 0
    return count


@kernel
def load_windows(triggers: Triggers, tape: Tape, start: int, keys: Ints, saved: Ints) -> int:
    """Open windows from their WINDOW_FIELDS. Returns as `aligned.run` does."""
    cells = triggers.cells
    for row in range(start, len(keys)):
        if not has_room(triggers, tape):
            return row
        key, pane, closing = keys[row], saved[0, row], saved[1, row]
        if triggers.at.merges:
            parent = ~find_session(cells, triggers.roots[key] + 0, pane, closing)
            slot = open_session(triggers, tape, key, pane, closing, parent)
        else:
            slot = open_aligned(triggers, tape, key, pane, closing)
        cells[slot].early, cells[slot].count, cells[slot].open = saved[3, row], saved[4, row], saved[5, row]
        if saved[2, row] != NO_TIMER:
            set_timer(triggers, tape, slot, saved[2, row])
        if saved[6, row] != NO_TIMER:
            set_alarm(triggers, tape, slot, saved[6, row])
        if saved[7, row] != NO_TIMER:
            set_expiry(triggers, tape, slot, saved[7, row])
    return len(keys) + 1


@kernel
def load_contents(triggers: Triggers, tape: Tape, start: int, keys: Ints, saved: Ints) -> int:
    """Give open windows what `list_contents` listed, from its CONTENT_FIELDS. Returns as `aligned.run` does."""
    cells, at = triggers.cells, triggers.at
    for row in range(start, len(keys)):
        if not has_room(triggers, tape):
            return row
        key, pane, role = keys[row], saved[0, row], saved[1, row]
        if at.merges:
            slot = find_session(cells, triggers.roots[key] + 0, pane, pane)
        else:
            slot = find(cells, triggers.buckets, pane, key)
        if role == WINDOW:
            fill(cells, tape, slot, ~row)
        elif role == ENTRY:
            add(triggers, tape, slot, ~row, saved[3, row])
        else:
            made = new_cell(cells, tape, role)
            cell = cells[made]
            cell.pane, cell.closing, cell.due, cell.count = saved[3, row], saved[4, row], saved[5, row], saved[6, row]
            if saved[2, row] and at.retracts:
                fill(cells, tape, made, ~row)
            if role == GIVEN:
                cells[slot].given, at.last_given = chained(cells, cells[slot].given + 0, made), made
            else:
                append(cells, cells[at.last_given], made)
    return len(keys) + 1
