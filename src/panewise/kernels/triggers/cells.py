"""The arrays of the trigger kernels, and the lists that cells are in."""

from typing import NamedTuple

import numpy as np

from panewise.kernels.arrays import Ints
from panewise.kernels.jit import Record, Records, step
from panewise.kernels.memory import prefetch
from panewise.kernels.tape import CLEAR, Int32s, Tape, allocate, bag, is_full, release, slot_bag

FREE, WINDOW, RUN, ENTRY, GIVEN, REPLACED, TIMER, ALARM, EXPIRY = range(9)  # what a slot is
ENDLESS = 2**55  # when a global window closes
NO_TIMER = ENDLESS + 1
NO_LIMIT = 2**60
SLOTS_PER_WINDOW = 10  # the most that one row or timer takes for it, apart from the entries of a run
LINES_PER_SLOT = 4  # the most that one row or timer writes on either tape about it

# `head` and `tail` are the ends of a list of `size` cells, which `next` and `prior` link.
#
# WINDOW    `pane` is its number, or a session's start, and `order` says when it opened. It is next `due` at that event
#           time, and `early` is its next early firing, by either clock. Its own accumulator has rows if it is `filled`,
#           its list has entries, and `latest` is their greatest time. `older` and `newer` link all of a key's windows.
#           An aligned one is found as the pane kernel's cells are, with `windows` 1, and `before` is the key's previous
#           one, if known. A session is found in its key's search tree.
# RUN       Contents like a window's, which have yet to be handed to several.
# ENTRY     Rows that an evictor may yet remove. `pane` is their time, and `order` says when they came.
# GIVEN     A result that a window's next one supersedes, listed from the window's `given`. It has the window's bounds,
#           its time in `due` and its firing in `count`. It is `filled` if it is yet to be retracted.
# REPLACED  The bounds of a result that a session's GIVEN superseded, in the list of that.
# TIMER     Lists what is due at the time `pane`, and is found like a window. `count` is 1 if the list is out of order.
# ALARM     Stands for the window `before` in the list of a wall-clock timer.
# EXPIRY    Does the same for the end of a global window's time to live, by either clock.
#
# Fields that are used together lie together, since fetching cells is most of the cost.
CELL = np.dtype(
    [
        *((name, np.int16) for name in ("role", "filled")),
        *((name, np.int32) for name in ("expiry", "next", "prior")),
        *((name, np.int64) for name in ("order", "pane", "closing", "due", "count")),
        *((name, np.int32) for name in ("head", "tail", "size", "timer", "given", "key", "left", "right")),
        *((name, np.int64) for name in ("early", "open", "latest")),
        *((name, np.int32) for name in ("alarm", "before", "windows", "chain", "older", "newer", "up", "total")),
    ],
    align=True,
)
# A key's run: its pane, its latest window and how many it has, the slot for its rows, and how many more it can take.
KEY = np.dtype([(name, np.int64) for name in ("first", "last", "top", "spread", "run", "rows", "slack", "newest")])
HEAD = np.dtype(
    [
        (name, np.int64)
        for name in (
            *(
                "every",
                "interval",
                "by_clock",
                "at_end",
                "each_row",
                "purges",
            ),  # the trigger
            *("evicts", "keeps_rows", "keeps_time", "after"),  # the evictor
            *("ttl", "ttl_by_clock", "refresh_on_read"),
            *("merges", "overlap", "lateness", "retracts", "withdraws"),
            *("watermark", "passed", "advancing", "newest", "now"),  # `passed` is how far results have got
            *("timers", "alarms", "last_timer", "last_given", "order", "longest_run", "skipped", "replaced"),
        )
    ]
)


class Triggers(NamedTuple):
    cells: Records
    buckets: Int32s
    keys: Records
    roots: Int32s  # of each key's tree of sessions
    timers: Ints  # a heap of (event time, timer)
    alarms: Ints  # the same, by the wall clock
    results: Ints  # (key, window, time, watermark, firing, change)
    replaced: Ints  # (result, start, end)
    at: Record


@step
def most_needed(overlap: int, longest_run: int) -> int:
    """The most slots that one row or timer takes."""
    return (overlap + 1) * (longest_run + SLOTS_PER_WINDOW)


@step
def has_room(triggers: Triggers, tape: Tape) -> bool:
    needed = most_needed(triggers.at.overlap, triggers.at.longest_run)
    return not is_full(tape) and tape.at.slots + needed <= len(triggers.cells)


@step
def new_cell(cells: Records, tape: Tape, role: int) -> int:
    slot = allocate(tape)
    cell = cells[slot]
    cell.role = role
    cell.filled = cell.timer = cell.next = cell.head = cell.tail = cell.size = 0
    return slot


@step
def free(cells: Records, tape: Tape, slot: int) -> None:
    cells[slot].role = FREE
    bag(tape, CLEAR, slot_bag(slot), 0)
    release(tape, slot)


@step
def append(cells: Records, holder: Record, slot: int) -> None:
    cells[slot].next, cells[slot].prior = 0, holder.tail
    if holder.tail:
        cells[holder.tail].next = slot
    else:
        holder.head = slot
    holder.tail = slot
    holder.size += 1


@step
def unlink(cells: Records, holder: Record, slot: int) -> None:
    cell = cells[slot]
    if cell.prior:
        cells[cell.prior].next = cell.next
    else:
        holder.head = cell.next
    if cell.next:
        cells[cell.next].prior = cell.prior
        prefetch(cells, cells[cell.next].next + 0)  # lists are taken apart from the head
    else:
        holder.tail = cell.prior
    holder.size -= 1


@step
def detached(holder: Record) -> int:
    """Leave a list empty, and give what was its first cell."""
    first: int = holder.head + 0
    holder.head = holder.tail = holder.size = 0
    return first


@step
def free_list(cells: Records, tape: Tape, holder: Record) -> None:
    slot = detached(holder)
    while slot:
        free(cells, tape, slot)
        slot = cells[slot].next + 0


@step
def interleave(cells: Records, holder: Record, one: int, other: int) -> None:
    """Append two chains of cells, each in rising `order`, as one."""
    while one or other:
        if one == 0 or (other and cells[other].order < cells[one].order):
            one, other = other, one
        following = cells[one].next + 0
        append(cells, holder, one)
        one = following
