"""A window's results, and the earlier ones that each supersedes."""

from panewise.kernels.arrays import Ints
from panewise.kernels.jit import Record, Records, kernel, step
from panewise.kernels.tape import READ, Tape, bag, merge, slot_bag
from panewise.kernels.triggers.cells import (
    ENDLESS,
    GIVEN,
    REPLACED,
    Triggers,
    append,
    free,
    free_list,
    has_room,
    new_cell,
)
from panewise.kernels.triggers.contents import add_up, empty

ON_TIME, LATE, EARLY = 0, 1, 3
INSERT, UPDATE_BEFORE, UPDATE_AFTER, DELETE = range(4)


@step
def fire(triggers: Triggers, tape: Tape, slot: int, firing: int, time: int) -> None:
    """Give the result of a window that has rows. `time` is the result's only if the window has no end."""
    cells, at, window = triggers.cells, triggers.at, triggers.cells[slot]
    updates = retract(triggers, tape, window, UPDATE_BEFORE) if at.retracts else window.given != 0
    change = UPDATE_AFTER if updates else INSERT
    result = total = new_cell(cells, tape, GIVEN)
    given = cells[result]
    given.pane, given.closing, given.count = window.pane, window.closing, firing
    given.due = time if window.closing == ENDLESS else window.closing
    if at.evicts or at.retracts:
        add_up(triggers, tape, slot, result)
    else:
        total = slot
    _supersede(cells, tape, window, given)
    _give(triggers, tape, window.key + 0, given, total, change)
    window.open = 0
    if at.purges:
        empty(cells, tape, slot)
    if not at.retracts:
        free_list(cells, tape, given)
        given.filled = 0
    if (at.retracts or at.merges) and not at.purges:
        window.given = result
    else:
        free(cells, tape, result)


@step
def retract(triggers: Triggers, tape: Tape, window: Record, last_change: int) -> bool:
    """Take back a window's results that still stand. Says whether there were any."""
    cells, slot, found = triggers.cells, window.given + 0, False
    while slot:
        given = cells[slot]
        if given.filled:
            _give(triggers, tape, window.key + 0, given, slot, DELETE if given.next else last_change)
            given.filled, found = 0, True
        slot = given.next + 0
    return found


@kernel
def list_standing(triggers: Triggers, tape: Tape, start: int, windows: Ints) -> int:
    """Give the deletes of these windows' results, which go on standing. Returns as `aligned.run` does."""
    cells = triggers.cells
    for index in range(start, len(windows)):
        if not has_room(triggers, tape):
            return index
        window = cells[windows[index]]
        slot = window.given + 0
        while slot:
            if cells[slot].filled:
                _give(triggers, tape, window.key + 0, cells[slot], slot, DELETE)
            slot = cells[slot].next + 0
    return len(windows) + 1


@step
def _supersede(cells: Records, tape: Tape, window: Record, given: Record) -> None:
    """Free a window's earlier results, but list in a new one those whose bounds it does not have."""
    while window.given:
        slot = window.given + 0
        old = cells[slot]
        window.given = old.next
        free_list(cells, tape, old)
        if old.pane == given.pane and old.closing == given.closing:
            free(cells, tape, slot)
        else:
            old.role = REPLACED
            append(cells, given, slot)


@step
def _give(triggers: Triggers, tape: Tape, key: int, given: Record, total: int, change: int) -> None:
    cells, at, results, result = triggers.cells, triggers.at, triggers.results, tape.at.results
    results[0, result], results[1, result], results[2, result] = key, given.pane, given.due
    results[3, result], results[4, result], results[5, result] = at.passed, given.count, change
    tape.at.results += 1
    merge(tape, ~result, total, 0)
    bag(tape, READ, slot_bag(total), result)
    old = given.head + 0
    while old:
        replaced, line = triggers.replaced, at.replaced
        replaced[line, 0], replaced[line, 1], replaced[line, 2] = result, cells[old].pane, cells[old].closing + 1
        at.replaced += 1
        old = cells[old].next + 0


@step
def chained(cells: Records, first: int, second: int) -> int:
    """Two windows' results as one list."""
    if first == 0:
        return second
    last = first
    while cells[last].next:
        last = cells[last].next + 0
    cells[last].next = second
    return first


@step
def forget(cells: Records, tape: Tape, window: Record) -> None:
    while window.given:
        slot = window.given + 0
        window.given = cells[slot].next
        free_list(cells, tape, cells[slot])
        free(cells, tape, slot)
