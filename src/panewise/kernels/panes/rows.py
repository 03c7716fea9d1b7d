"""What a row does: it is folded into its cell and, if it is a straggler, into what has been made of that."""

import numpy as np

from panewise.kernels import heap
from panewise.kernels.arrays import Ints
from panewise.kernels.jit import kernel, step
from panewise.kernels.memory import AHEAD, prefetch
from panewise.kernels.panes.cells import (
    Panes,
    bucket_of,
    create,
    enter,
    find,
    first_window,
    last_window,
    late_key,
    new_result,
    place_of,
)
from panewise.kernels.panes.firing import advance, drop
from panewise.kernels.tape import (
    ABSORB,
    ADD,
    READ,
    Tape,
    allocate,
    bag,
    is_full,
    key_bag,
    merge,
    release,
    slot_bag,
)

_ROWS_AT_ONCE = 1024


@kernel
def run(
    panes: Panes, tape: Tape, keys: Ints, firsts: Ints, lasts: Ints, dues: Ints, expiries: Ints | None, start: int,
    ending: bool, skipped: Ints,
) -> int:  # fmt: skip
    """Take rows from `start` on, until the tape is full. Returns where to go on from: past `len(keys)` when done.

    `dues` and `expiries` give the watermark before each row, and after the last, as window numbers. Rows that no window
    takes are listed in `skipped`. After a gap, it fires nothing more until the caller has cleared `gap_windows`.

    Without allowed lateness `expiries` is None, and the code for late rows is not even compiled.
    """
    cells, buckets, at = panes.cells, panes.buckets, panes.at
    header, row = 0, start
    while row <= len(keys):
        expired = dues[row] if expiries is None else expiries[row]
        while dues[row] > at.due or expired > at.expired:
            if is_full(tape) or at.gap_windows:
                return row
            advance(panes, tape, dues[row], ending and row == len(keys))
            drop(panes, tape, min(expired, at.due))
            header = 0
        if row == len(keys):
            break
        if is_full(tape):
            return row
        due, stop = at.due, min(row + _ROWS_AT_ONCE, len(keys))
        while True:
            index = np.uint64(row)
            key, first, last = keys[index], firsts[index], lasts[index]
            if row + AHEAD < len(keys):  # on the guess that those rows are in this pane too
                prefetch(buckets, np.int64(bucket_of(buckets, first + last, keys[np.uint64(row + AHEAD)])))
                prefetch(cells, buckets[bucket_of(buckets, first + last, keys[np.uint64(row + AHEAD // 2)])] + 0)
            if first > last or last <= at.expired:
                skipped[at.skipped] = row
                at.skipped += 1
                break
            cell = held = find(cells, buckets, first + last, key)
            if cell == 0:
                if header == 0 or cells[np.uint64(header)].pane != first + last:
                    header = find(cells, buckets, first + last, -1) or _new_pane(panes, tape, first, last)
                cell = allocate(tape)
                create(cells, buckets, cell, first + last, last - first + 1, key)
                cells[np.uint32(cells[np.uint64(header)].suffix)].next = cell
                cells[np.uint64(header)].suffix = cell
                at.cells += 1
            merge(tape, cell, held, ~row)
            bag(tape, ADD, slot_bag(cell), row)
            if first <= due:
                if last > due:
                    if held == 0:
                        enter(panes.keys, panes.listed, at, key)
                    _straggle(panes, tape, row, cell)
                if expiries is not None and at.expired < due and not at.restoring:
                    _fire_again(panes, tape, row, cell)
                break
            if row + 1 == stop or dues[np.uint64(row + 1)] > due or expiries is not None:
                break
            row += 1
        row += 1
    return len(keys) + 1


@step
def _new_pane(panes: Panes, tape: Tape, first: int, last: int) -> int:
    at, header = panes.at, allocate(tape)
    create(panes.cells, panes.buckets, header, first + last, last - first + 1, -1)
    panes.cells[header].suffix = header
    if first > at.due:
        heap.push(panes.waiting, at.waiting, first + last, header)
        at.waiting += 1
    else:
        place = place_of(panes, first + last)
        for later in range(at.newest, place, -1):
            panes.entered[later] = panes.entered[later - 1]
        panes.entered[place] = header
        at.newest += 1
        at.current += last <= at.due
    return header


@step
def _straggle(panes: Panes, tape: Tape, row: int, slot: int) -> None:
    """Count a row in the unfired windows of a pane that has entered."""
    at, cell = panes.at, panes.cells[slot]
    key = panes.keys[cell.key]
    bag(tape, ADD, key_bag(cell.key + 0), row)
    if at.stale:
        return
    if cell.pane > at.boundary:
        back = key.back + 0
        key.back = back or allocate(tape)
        merge(tape, key.back + 0, back, ~row)
    else:
        patch = panes.patches[at.patches] = allocate(tape)
        at.patches += 1
        panes.cells[patch].key, panes.cells[patch].pane = cell.key, last_window(cell)
        merge(tape, patch, 0, ~row)


@step
def _fire_again(panes: Panes, tape: Tape, row: int, slot: int) -> None:
    """Fire a late row's fired windows again, latest first.

    All of them hold the row's pane. So each is the panes after that one, which grow as the window moves on, merged with
    the rest, which grow as it moves back; and two passes serve every window.
    """
    cells, at, key = panes.cells, panes.at, panes.cells[slot].key + 0
    low, high = max(first_window(cells[slot]), at.expired + 1), min(last_window(cells[slot]), at.due)
    pivot, running, base = place_of(panes, cells[slot].pane), allocate(tape), tape.at.results + high
    for window in range(high, low - 1, -1):
        result = new_result(panes, tape, key, window, row)
        if tape.at.with_bags:
            bag(tape, READ, slot_bag(_late_bag(panes, tape, row, key, window, pivot)), result)
    for onward in range(2):
        place, direction = pivot + onward, 2 * onward - 1
        merge(tape, running, 0, 0)
        for count in range(high - low + 1):
            window = low + count if onward else high - count
            while at.oldest <= place < at.newest:
                header = cells[panes.entered[place]]
                if not first_window(header) <= window <= last_window(header):
                    break
                cell = find(cells, panes.buckets, header.pane, key)
                if cell:
                    merge(tape, running, running, cell)
                place += direction
            merge(tape, ~(base - window), ~(base - window) if onward else 0, running)
    release(tape, running)


@step
def _late_bag(panes: Panes, tape: Tape, row: int, key: int, window: int, pivot: int) -> int:
    """A fired window's own bag, with a late row in it. It is gathered from the panes once, for its first such row."""
    cells, at = panes.cells, panes.at
    slot = find(cells, panes.buckets, window, late_key(key))
    if slot:
        bag(tape, ADD, slot_bag(slot), row)
        return slot
    slot = allocate(tape)
    create(cells, panes.buckets, slot, window, 1, late_key(key))
    heap.push(panes.late_bags, at.late_bags, window, slot)
    at.late_bags += 1
    at.cells += 1
    merge(tape, slot, 0, 0)
    place = pivot
    while place > at.oldest and last_window(cells[panes.entered[place - 1]]) >= window:
        place -= 1
    while place < at.newest and first_window(cells[panes.entered[place]]) <= window:
        cell = find(cells, panes.buckets, cells[panes.entered[place]].pane, key)
        if cell:
            bag(tape, ABSORB, slot_bag(slot), slot_bag(cell))
        place += 1
    return slot
