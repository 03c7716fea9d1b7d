"""What a window holds: one accumulator and, with an evictor, a queue of entries.

Both evictors keep only the last rows, by arrival or by time, so a row that one would remove now it would also remove at
the next firing. Such a row leaves the queue at once: for good, or, if the evictor runs after the firing, into the
window's own accumulator until then.
"""

from panewise.kernels.jit import Record, Records, step
from panewise.kernels.tape import ABSORB, ADD, CLEAR, Tape, allocate, bag, merge, slot_bag
from panewise.kernels.triggers.cells import (
    ENTRY,
    NO_LIMIT,
    Triggers,
    append,
    detached,
    free,
    free_list,
    interleave,
    unlink,
)


@step
def fold(tape: Tape, target: int, first: int, source: int) -> None:
    """Merge a slot, or a row if `source` is negative, into a slot and its bag."""
    merge(tape, target, first, source)
    if source < 0:
        bag(tape, ADD, slot_bag(target), ~source)
    else:
        bag(tape, ABSORB, slot_bag(target), slot_bag(source))


@step
def fill(cells: Records, tape: Tape, slot: int, source: int) -> None:
    """Add to a cell's own accumulator."""
    fold(tape, slot, slot if cells[slot].filled else 0, source)
    cells[slot].filled = 1


@step
def has_rows(window: Record) -> bool:
    return bool(window.filled or window.size)


@step
def add(triggers: Triggers, tape: Tape, slot: int, source: int, time: int) -> None:
    """Add a row, or another's entry, to a window or a run."""
    cells, at, holder = triggers.cells, triggers.at, triggers.cells[slot]
    if not at.evicts:
        fill(cells, tape, slot, source)
        return
    if at.keeps_rows == NO_LIMIT and holder.size and cells[holder.tail].pane == time:  # they will leave together
        fold(tape, holder.tail + 0, holder.tail + 0, source)
        return
    holder.latest = max(holder.latest, time) if holder.size else time
    entry = allocate(tape)
    at.order += 1
    cells[entry].role, cells[entry].pane, cells[entry].order = ENTRY, time, at.order
    fold(tape, entry, 0, source)
    append(cells, holder, entry)
    while holder.size > at.keeps_rows or (holder.size and _is_old(at, holder, cells[holder.head])):
        _evict(cells, tape, at, slot, holder.head + 0)


@step
def _is_old(at: Record, holder: Record, entry: Record) -> bool:
    return entry.pane <= holder.latest - at.keeps_time  # type: ignore[no-any-return]


@step
def _evict(cells: Records, tape: Tape, at: Record, slot: int, entry: int) -> None:
    if at.after:
        fill(cells, tape, slot, entry)
    unlink(cells, cells[slot], entry)
    free(cells, tape, entry)


@step
def add_up(triggers: Triggers, tape: Tape, slot: int, total: int) -> None:
    """Merge what a firing sees into an empty cell, and leave the window with what its evictor keeps."""
    cells, at, window = triggers.cells, triggers.at, triggers.cells[slot]
    entry = window.head + 0
    while entry:
        following = cells[entry].next + 0
        if _is_old(at, window, cells[entry]):  # it came out of order
            _evict(cells, tape, at, slot, entry)
        else:
            fill(cells, tape, total, entry)
        entry = following
    if window.filled:
        fill(cells, tape, total, slot)
        if at.evicts:
            _clear(cells, tape, slot)


@step
def take_over(triggers: Triggers, tape: Tape, slot: int, source: int) -> None:
    """Move a session's contents to another. The row that joins them follows, and evicts what is then too much."""
    cells, window, other = triggers.cells, triggers.cells[slot], triggers.cells[source]
    if other.filled:
        fill(cells, tape, slot, source)
    if other.size == 0:
        return
    window.latest = max(window.latest, other.latest) if window.size else other.latest
    if triggers.at.keeps_rows < NO_LIMIT:
        interleave(cells, window, detached(window), detached(other))
    else:  # only their times matter, and the queues may be long
        first, second = (other, window) if other.pane < window.pane else (window, other)
        if first.size and second.size:
            cells[first.tail].next, cells[second.head].prior = second.head, first.tail
        window.head, window.tail = first.head or second.head, second.tail or first.tail
        window.size += other.size
        detached(other)


@step
def _clear(cells: Records, tape: Tape, slot: int) -> None:
    bag(tape, CLEAR, slot_bag(slot), 0)
    cells[slot].filled = 0


@step
def empty(cells: Records, tape: Tape, slot: int) -> None:
    free_list(cells, tape, cells[slot])
    _clear(cells, tape, slot)
