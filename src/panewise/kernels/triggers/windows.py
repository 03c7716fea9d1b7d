"""Opening, finding and closing windows; and the runs by which overlapping ones share their panes.

A key's consecutive rows in one pane form a run, which is folded once, and handed to the pane's windows only when it
ends: at a row in another pane, at a timer, or just before a count fires.
"""

from panewise.kernels import treap
from panewise.kernels.jit import Records, step
from panewise.kernels.panes.cells import chain, unchain
from panewise.kernels.tape import Tape
from panewise.kernels.triggers.cells import NO_TIMER, WINDOW, Triggers, free, free_list, new_cell
from panewise.kernels.triggers.contents import add, fill
from panewise.kernels.triggers.results import forget
from panewise.kernels.triggers.timers import cancel, leave_timer


@step
def _new_window(triggers: Triggers, tape: Tape, key: int, pane: int, closing: int) -> int:
    slot = new_cell(triggers.cells, tape, WINDOW)
    window = triggers.cells[slot]
    triggers.at.order += 1
    window.key, window.pane, window.closing, window.order = key, pane, closing, triggers.at.order
    window.due = window.early = NO_TIMER
    window.count = window.open = window.before = window.newer = window.given = window.alarm = window.expiry = 0
    window.older = triggers.keys[key].newest
    triggers.cells[window.older].newer = triggers.keys[key].newest = slot
    return slot


@step
def open_aligned(triggers: Triggers, tape: Tape, key: int, number: int, closing: int) -> int:
    slot = _new_window(triggers, tape, key, number, closing)
    chain(triggers.cells, triggers.buckets, slot, number, key)
    triggers.cells[slot].windows = 1
    return slot


@step
def open_session(triggers: Triggers, tape: Tape, key: int, start: int, closing: int, parent: int) -> int:
    slot = _new_window(triggers, tape, key, start, closing)
    treap.attach(triggers.cells, triggers.roots, key, parent, slot, start < triggers.cells[parent].pane)
    return slot


@step
def find_session(cells: Records, slot: int, start: int, closing: int) -> int:
    """The topmost session of a tree that touches these bounds; or else the complement of a new one's parent."""
    parent = 0
    while slot:
        parent = slot
        if cells[slot].closing + 1 < start:
            slot = cells[slot].right + 0
        elif cells[slot].pane > closing + 1:
            slot = cells[slot].left + 0
        else:
            return slot
    return ~parent


@step
def close(triggers: Triggers, tape: Tape, slot: int) -> None:
    cells, window = triggers.cells, triggers.cells[slot]
    cells[window.older].newer = window.newer
    if window.newer:
        cells[window.newer].older = window.older
    else:
        triggers.keys[window.key].newest = window.older
    if triggers.at.merges:
        treap.detach(cells, triggers.roots, window.key + 0, slot)
    else:
        unchain(cells, triggers.buckets, slot)
    leave_timer(cells, slot)
    cancel(cells, tape, window.alarm + 0)
    cancel(cells, tape, window.expiry + 0)
    forget(cells, tape, window)
    free_list(cells, tape, window)
    free(cells, tape, slot)


@step
def end_run(triggers: Triggers, tape: Tape, number: int) -> None:
    cells, key = triggers.cells, triggers.keys[number]
    if key.rows:
        slot, run = key.top, cells[key.run]
        for back in range(key.spread):
            if triggers.at.every:
                cells[slot].count += key.rows
            if back == key.spread - 1:
                cells[slot].open += key.rows
            if key.spread > 1:
                if run.filled:
                    fill(cells, tape, slot, key.run)
                entry = run.head + 0
                while entry:
                    add(triggers, tape, slot, entry, cells[entry].pane)
                    entry = cells[entry].next + 0
            slot = cells[slot].before + 0
        if key.spread > 1:
            free_list(cells, tape, run)
            free(cells, tape, key.run)
    key.run = key.rows = key.slack = 0
