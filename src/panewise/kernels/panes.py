"""Tumbling, sliding and cumulating windows, as merges on a tape. The cost is O(rows + results), whatever the overlap.

A cell is one key's accumulator in one pane, and only non-empty cells exist. A pane waits in a heap until its first
window fires, and is then entered. Firing is Two-Stacks Lite across all keys at once:

- The older entered panes are the front. Each of their cells has a suffix: itself merged with its key's newer front
  cells. A key's `front` is its oldest suffix, so a pane expires by moving pointers.
- The newer ones are the back, merged into one slot for each key as they enter.
- A result is front merged with back. When the front runs out, a sweep turns the whole window into front.

A straggler for a front pane cannot be put into the suffixes cheaply. It becomes a patch, merged into each result
until a sweep takes it in; and a sweep is done early once patches have cost as much as one.
"""

from typing import NamedTuple

import numpy as np

from panewise.columns.arrays import Ints
from panewise.kernels import heap
from panewise.kernels.interning import mix
from panewise.kernels.jit import AHEAD, Record, Records, kernel, prefetch, step
from panewise.kernels.tape import (
    ABSORB,
    ADD,
    CLEAR,
    READ,
    REMOVE,
    Int32s,
    Tape,
    allocate,
    bag,
    is_full,
    key_bag,
    merge,
    release,
    slot_bag,
)

# One for each slot. A pane is named by the sum of its first and last window; `windows` is how many it is in, and is 0
# unless the slot is a cell. A pane's header is a cell of key -1, whose `next` and `suffix` are its first and last cell.
# A suffix's `next` is the suffix that it was made from. A patch's `pane` is its last window.
CELL = np.dtype(
    [("pane", np.int64), *((name, np.int32) for name in ("key", "windows", "chain", "next", "suffix"))], align=True
)
KEY = np.dtype([(name, np.int32) for name in ("front", "back", "entered", "listed", "result")])
HEAD = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("due", "expired"),  # the last window that has fired, and the last that takes no more rows
            *("oldest", "current", "newest"),  # entered[oldest:current] stay only for late rows
            *("boundary", "stale"),  # the newest front pane, and whether the backs hold panes that have expired
            *("waiting", "listed", "cells", "open_cells", "patches", "patch_work", "skipped"),
            *("empty", "endless", "restoring"),  # emit a key's first empty window; and those after it
        )
    ]
)


class Panes(NamedTuple):
    cells: Records
    buckets: Int32s  # chains of cells, by pane and key
    keys: Records
    listed: Int32s  # the keys that have had a cell in the window since the last firing
    waiting: Ints  # a heap of (pane, header)
    entered: Int32s  # headers, in order
    patches: Int32s
    results: Ints  # (key, window, the late row that caused it or -1)
    at: Record


@step
def _first(cell: Record) -> int:
    return (cell.pane - cell.windows + 1) >> 1  # type: ignore[no-any-return]


@step
def _last(cell: Record) -> int:
    return (cell.pane + cell.windows - 1) >> 1  # type: ignore[no-any-return]


@step
def _bucket(buckets: Int32s, pane: int, key: int) -> np.uint64:
    return np.uint64((mix(pane) + key) & (len(buckets) - 1))  # a pane's buckets lie together, which suits the cache


@step
def _find(cells: Records, buckets: Int32s, pane: int, key: int) -> int:
    cell = buckets[_bucket(buckets, pane, key)]
    while cell and (cells[np.uint32(cell)].key != key or cells[np.uint32(cell)].pane != pane):
        cell = cells[np.uint32(cell)].chain
    return cell + 0  # type: ignore[no-any-return]


@step
def _create(cells: Records, buckets: Int32s, slot: int, first: int, last: int, key: int) -> None:
    cell, bucket = cells[slot], _bucket(buckets, first + last, key)
    cell.pane, cell.key, cell.windows, cell.next, cell.suffix = first + last, key, last - first + 1, 0, 0
    cell.chain, buckets[bucket] = buckets[bucket], slot


@step
def _enter(keys: Records, listed: Int32s, at: Record, key: int) -> None:
    keys[key].entered += 1
    at.open_cells += 1
    if not keys[key].listed:
        keys[key].listed, listed[at.listed] = 1, key
        at.listed += 1


@kernel
def run(
    panes: Panes, tape: Tape, keys: Ints, firsts: Ints, lasts: Ints, dues: Ints, expiries: Ints, start: int,
    ending: bool, skipped: Ints,
) -> int:  # fmt: skip
    """Take rows from `start` on, until the tape is full. Returns where to go on from: past `len(keys)` when done.

    `dues` and `expiries` give the watermark before each row, and after the last, as window numbers. Rows that no window
    takes are listed in `skipped`.
    """
    cells, buckets, at = panes.cells, panes.buckets, panes.at
    header = 0
    for row in range(start, len(keys) + 1):
        while dues[row] > at.due or expiries[row] > at.expired:
            if is_full(tape):
                return row
            _advance(panes, tape, dues[row], ending and row == len(keys))
            _drop(panes, tape, min(expiries[row], at.due))
            header = 0
        if row == len(keys):
            break
        if is_full(tape):
            return row
        key, first, last = keys[row], firsts[row], lasts[row]
        if row + AHEAD < len(keys):  # on the guess that those rows are in this pane too
            prefetch(buckets, np.int64(_bucket(buckets, first + last, keys[row + AHEAD])))
            prefetch(cells, buckets[_bucket(buckets, first + last, keys[row + AHEAD // 2])] + 0)
        if first > last or last <= at.expired:
            skipped[at.skipped] = row
            at.skipped += 1
            continue
        cell = held = _find(cells, buckets, first + last, key)
        if cell == 0:
            if header == 0 or cells[header].pane != first + last:
                header = _find(cells, buckets, first + last, -1) or _new_pane(panes, tape, first, last)
            cell = allocate(tape)
            _create(cells, buckets, cell, first, last, key)
            cells[cells[header].suffix].next = cell
            cells[header].suffix = cell
            at.cells += 1
        merge(tape, cell, held, ~row)
        bag(tape, ADD, slot_bag(cell), row)
        if first <= at.due:
            if last > at.due:
                if held == 0:
                    _enter(panes.keys, panes.listed, at, key)
                _straggle(panes, tape, row, cell)
            if at.expired < at.due and not at.restoring:
                _fire_again(panes, tape, row, cell)
    return len(keys) + 1


@step
def _place_of(panes: Panes, pane: int) -> int:
    """Where a pane is, or belongs, among the entered ones."""
    place = panes.at.newest
    while place > panes.at.oldest and panes.cells[panes.entered[place - 1]].pane >= pane:
        place -= 1
    return place  # type: ignore[no-any-return]


@step
def _new_pane(panes: Panes, tape: Tape, first: int, last: int) -> int:
    at, header = panes.at, allocate(tape)
    _create(panes.cells, panes.buckets, header, first, last, -1)
    panes.cells[header].suffix = header
    if first > at.due:
        heap.push(panes.waiting, at.waiting, first + last, header)
        at.waiting += 1
    else:
        place = _place_of(panes, first + last)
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
        panes.cells[patch].key, panes.cells[patch].pane = cell.key, _last(cell)
        merge(tape, patch, 0, ~row)


@step
def _advance(panes: Panes, tape: Tape, due: int, ending: bool) -> None:
    """Fire the next window up to `due` that has a result, passing over empty time."""
    at = panes.at
    window = at.due + 1
    if not (at.open_cells or (at.empty and at.listed)):
        window = _first(panes.cells[panes.waiting[0, 1]]) if at.waiting else due + 1
    if window > due:
        at.due = max(at.due, due)
        return
    at.due = window
    if not (at.open_cells or at.empty) and _last(panes.cells[panes.waiting[0, 1]]) == window and _is_alone(panes):
        _emit_pane(panes, tape)
        return
    has_front = at.current < at.newest and panes.cells[panes.entered[at.current]].pane <= at.boundary
    sweeping = at.stale or not has_front or at.patch_work > at.open_cells
    _take_in(panes, tape, sweeping)
    if sweeping:
        _sweep(panes, tape)
    _emit(panes, tape, at.endless != 0 and (at.waiting > 0 or not ending))
    _expire(panes, tape)


@step
def _is_alone(panes: Panes) -> bool:
    """Whether only the first of the waiting panes is in the window that is due."""
    for child in range(1, min(3, panes.at.waiting)):
        if _first(panes.cells[panes.waiting[child, 1]]) <= panes.at.due:
            return False
    return True


@step
def _next_pane(panes: Panes) -> Record:
    """Move the first waiting pane to the entered ones."""
    at = panes.at
    header = panes.entered[at.newest] = panes.waiting[0, 1]
    heap.pop(panes.waiting, at.waiting)
    at.waiting -= 1
    at.newest += 1
    return panes.cells[header]


@step
def _emit_pane(panes: Panes, tape: Tape) -> None:
    """A pane that is a whole window, and is in no other, needs no stacks: its cells are the results."""
    slot = _next_pane(panes).next + 0
    panes.at.current += 1
    while slot:
        result = _result(panes, tape, panes.cells[slot].key + 0, panes.at.due, -1)
        merge(tape, ~result, slot, 0)
        bag(tape, READ, slot_bag(slot), result)
        slot = panes.cells[slot].next + 0


@step
def _take_in(panes: Panes, tape: Tape, sweeping: bool) -> None:
    cells, at = panes.cells, panes.at
    while at.waiting and _first(cells[panes.waiting[0, 1]]) <= at.due:
        cell = _next_pane(panes).next + 0
        while cell:
            key = cells[cell].key + 0
            _enter(panes.keys, panes.listed, at, key)
            bag(tape, ABSORB, key_bag(key), slot_bag(cell))
            if not sweeping:
                back = panes.keys[key].back + 0
                panes.keys[key].back = back or allocate(tape)
                merge(tape, panes.keys[key].back + 0, back, cell)
            cell = cells[cell].next + 0


@step
def _sweep(panes: Panes, tape: Tape) -> None:
    cells, at = panes.cells, panes.at
    for index in range(at.listed):
        key = panes.keys[panes.listed[index]]
        if key.back:
            release(tape, key.back + 0)
        key.front = key.back = 0
    for index in range(at.patches):
        release(tape, panes.patches[index] + 0)
    at.patches = at.patch_work = at.stale = 0
    for place in range(at.newest - 1, at.current - 1, -1):
        header = cells[panes.entered[place]]
        at.boundary = max(at.boundary, header.pane)
        leaving, slot = _last(header) == at.due, header.next + 0
        while slot:
            cell = cells[slot]
            key = panes.keys[cell.key]
            if leaving and key.front == 0 and cell.suffix == 0:
                key.front = slot  # no row can reach it before it expires, so it can be its own suffix
            else:
                suffix = cell.suffix = cell.suffix + 0 or allocate(tape)
                merge(tape, suffix, slot, key.front + 0)
                cells[suffix].next, key.front = key.front, suffix
            slot = cell.next + 0


@step
def _result(panes: Panes, tape: Tape, key: int, window: int, row: int) -> int:
    result = tape.at.results
    panes.results[0, result], panes.results[1, result], panes.results[2, result] = key, window, row
    tape.at.results += 1
    return result  # type: ignore[no-any-return]


@step
def _emit(panes: Panes, tape: Tape, endless: bool) -> None:
    at, kept = panes.at, 0
    for index in range(at.listed):
        number = panes.listed[index] + 0
        key = panes.keys[number]
        if key.entered == 0 and key.back:
            release(tape, key.back + 0)
            key.back = 0
        if key.entered or at.empty:
            result = key.result = _result(panes, tape, number, at.due, -1)
            merge(tape, ~result, key.front + 0, key.back + 0)
            bag(tape, READ, key_bag(number), result)
        key.listed = key.entered != 0 or endless
        panes.listed[kept] = number
        kept += key.listed
    at.listed, kept = kept, 0
    for index in range(at.patches):
        patch = panes.patches[index] + 0
        result = ~panes.keys[panes.cells[patch].key].result + 0
        merge(tape, result, result, patch)
        if panes.cells[patch].pane > at.due:
            panes.patches[kept] = patch
            kept += 1
        else:
            release(tape, patch)
    at.patches = kept
    at.patch_work += kept


@step
def _expire(panes: Panes, tape: Tape) -> None:
    cells, at = panes.cells, panes.at
    while at.current < at.newest and _last(cells[panes.entered[at.current]]) <= at.due:
        header = cells[panes.entered[at.current]]
        at.current += 1
        at.stale |= header.pane > at.boundary
        slot = header.next + 0
        while slot:
            cell = cells[slot]
            key = panes.keys[cell.key]
            if cell.suffix:
                key.front = cells[cell.suffix].next
                release(tape, cell.suffix + 0)
            elif key.front == slot:
                key.front = 0
            key.entered -= 1
            at.open_cells -= 1
            bag(tape, REMOVE, key_bag(cell.key + 0), slot_bag(slot))
            slot = cell.next + 0


@step
def _drop(panes: Panes, tape: Tape, expired: int) -> None:
    """Free the panes whose windows take no more rows."""
    cells, buckets, at = panes.cells, panes.buckets, panes.at
    at.expired = max(at.expired, expired)
    while at.oldest < at.current and _last(cells[panes.entered[at.oldest]]) <= at.expired:
        slot = panes.entered[at.oldest] + 0
        at.oldest += 1
        while slot:
            cell = cells[slot]
            bucket = _bucket(buckets, cell.pane, cell.key + 0)
            before = buckets[bucket]
            if before == slot:
                buckets[bucket] = cell.chain
            else:
                while cells[before].chain != slot:
                    before = cells[before].chain
                cells[before].chain = cell.chain
            cell.windows = 0
            at.cells -= cell.key >= 0
            bag(tape, CLEAR, slot_bag(slot), 0)
            release(tape, slot)
            slot = cell.next + 0


@step
def _fire_again(panes: Panes, tape: Tape, row: int, slot: int) -> None:
    """Fire a late row's fired windows again, latest first.

    All of them hold the row's pane. So each is the panes after that one, which grow as the window moves on, merged with
    the rest, which grow as it moves back; and two passes serve every window.
    """
    cells, at, key = panes.cells, panes.at, panes.cells[slot].key + 0
    low, high = max(_first(cells[slot]), at.expired + 1), min(_last(cells[slot]), at.due)
    pivot, running, base = _place_of(panes, cells[slot].pane), allocate(tape), tape.at.results + high
    for window in range(high, low - 1, -1):
        _result(panes, tape, key, window, row)
    for onward in range(2):
        place, direction = pivot + onward, 2 * onward - 1
        merge(tape, running, 0, 0)
        for count in range(high - low + 1):
            window = low + count if onward else high - count
            while at.oldest <= place < at.newest:
                header = cells[panes.entered[place]]
                if not _first(header) <= window <= _last(header):
                    break
                cell = _find(cells, panes.buckets, header.pane, key)
                if cell:
                    merge(tape, running, running, cell)
                place += direction
            merge(tape, ~(base - window), ~(base - window) * onward, running)
    release(tape, running)


@kernel
def rehash(cells: Records, buckets: Int32s) -> None:
    """Chain every cell into `buckets`, which is new."""
    for slot in range(len(cells)):
        if cells[slot].windows:
            bucket = _bucket(buckets, cells[slot].pane, cells[slot].key + 0)
            cells[slot].chain, buckets[bucket] = buckets[bucket], slot
