"""Windows that end at a row, as merges on a tape: trailing time, the last n rows, or everything so far.

Each key has a queue of cells, one for each row, kept as two stacks. Rows join the back, whose total is one slot. They
leave from the front, where each cell has a suffix: itself merged with the newer front cells. When the front runs out,
the back is turned over to make a new one. So a row costs a constant number of merges, amortised.

With a span, all keys' fronts run out together, and are made anew in one sweep that goes through memory in order.
"""

from typing import NamedTuple

import numpy as np

from panewise.kernels.arrays import Ints
from panewise.kernels.jit import Record, Records, kernel, step
from panewise.kernels.memory import AHEAD, prefetch
from panewise.kernels.tape import (
    ADD,
    CLEAR,
    READ,
    REMOVE,
    Int32s,
    Tape,
    allocate,
    bag,
    key_bag,
    merge,
    release,
    slot_bag,
)

# One for each slot. `below` is the next cell in its stack.
CELL = np.dtype([("time", np.int64), *((name, np.int32) for name in ("key", "live", "below", "suffix"))], align=True)
KEY = np.dtype(
    [(name, np.int64) for name in ("front", "suffix", "back", "total", "size", "since")]
)  # `suffix` is the front's, and `since` counts rows since a result
HEAD = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("span", "rows"),  # how far back a frame reaches, in time or in rows; -1 for no limit
            *("every", "resets"),  # rows from one result to the next, and whether a result empties the frame
            *("ties", "restoring"),  # whether rows with equal times see each other
            *("oldest", "newest"),  # the part of the queue that is in use
        )
    ]
)


class Frames(NamedTuple):
    cells: Records
    keys: Records
    queue: Int32s  # if frames have a span, all keys' cells in order of time
    results: Ints  # the row that each result is for
    at: Record


@kernel
def run(frames: Frames, tape: Tape, keys: Ints, times: Ints) -> None:
    """Take rows, in order. `times` has one more item: a time that no later row precedes."""
    cells, queue, at, answered = frames.cells, frames.queue, frames.at, 0
    for row in range(len(keys) + 1):
        while at.oldest < at.newest and cells[queue[at.oldest]].time < times[row] - at.span:
            if frames.keys[cells[queue[at.oldest]].key].front == 0:
                _sweep(frames, tape)
            if at.oldest + 2 * AHEAD < at.newest:
                _look_ahead(frames)
            _leave(frames, tape, cells[queue[at.oldest]].key + 0)
            at.oldest += 1
        if row == len(keys):
            break
        if row + AHEAD < len(keys):
            prefetch(frames.keys, keys[row + AHEAD])
        _join(frames, tape, keys[row], times[row], row)
        if at.rows >= 0 and frames.keys[keys[row]].size > at.rows:
            _leave(frames, tape, keys[row])
        if not (at.restoring or (at.ties and row + 1 < len(keys) and times[row + 1] == times[row])):
            for waiting in range(answered, row + 1):
                _answer(frames, tape, keys[waiting], waiting)
            answered = row + 1


@kernel
def forget(frames: Frames, tape: Tape, keys: Ints) -> None:
    """Empty these keys' frames, which have no span."""
    for number in keys:
        key = frames.keys[number]
        while key.size:
            _leave(frames, tape, number)
        if key.total:
            _free(frames, tape, key.total)
        key.total = key.since = 0


@step
def _look_ahead(frames: Frames) -> None:
    """Prefetch a cell that is soon to leave, and then what its leaving reads."""
    prefetch(frames.cells, frames.queue[frames.at.oldest + 2 * AHEAD] + 0)
    sooner = frames.cells[frames.queue[frames.at.oldest + AHEAD]]
    prefetch(frames.keys, sooner.key + 0)
    prefetch(frames.cells, sooner.below + 0)


@step
def _join(frames: Frames, tape: Tape, number: int, time: int, row: int) -> None:
    at, key = frames.at, frames.keys[number]
    total = key.total
    key.total = slot = total or allocate(tape)
    merge(tape, slot, total, ~row)
    if at.span >= 0 or at.rows >= 0:  # otherwise no row ever leaves alone, and the total is the only cell
        slot = allocate(tape)
        merge(tape, slot, 0, ~row)
        bag(tape, ADD, key_bag(number), row)
        frames.cells[slot].below, key.back = key.back, slot
        key.size += 1
    bag(tape, ADD, slot_bag(slot), row)
    cell = frames.cells[slot]
    cell.time, cell.key, cell.live = time, number, 1
    if at.span >= 0:
        frames.queue[at.newest] = slot
        at.newest += 1


@step
def _free(frames: Frames, tape: Tape, slot: int) -> None:
    frames.cells[slot].live = 0
    bag(tape, CLEAR, slot_bag(slot), 0)
    release(tape, slot)


@step
def _turn_over(frames: Frames, tape: Tape, slot: int) -> None:
    """Move the cell on top of its key's back to the front."""
    cell = frames.cells[slot]
    key = frames.keys[cell.key]
    suffix = cell.suffix = allocate(tape)
    merge(tape, suffix, slot, key.suffix)
    key.back, cell.below, key.front, key.suffix = cell.below, key.front, slot, suffix
    if key.back == 0:
        release(tape, key.total)
        key.total = 0


@step
def _sweep(frames: Frames, tape: Tape) -> None:
    for place in range(frames.at.newest - 1, frames.at.oldest - 1, -1):
        if place - AHEAD > frames.at.oldest:
            prefetch(frames.keys, frames.cells[frames.queue[place - AHEAD]].key + 0)
        _turn_over(frames, tape, frames.queue[place] + 0)


@step
def _leave(frames: Frames, tape: Tape, number: int) -> None:
    """Take a key's oldest row out."""
    cells, key = frames.cells, frames.keys[number]
    if key.front == 0:
        while key.back:
            _turn_over(frames, tape, key.back)
    slot, key.front = key.front, cells[key.front].below
    key.suffix = cells[key.front].suffix
    key.size -= 1
    release(tape, cells[slot].suffix + 0)
    bag(tape, REMOVE, key_bag(number), slot_bag(slot))
    _free(frames, tape, slot)


@step
def _answer(frames: Frames, tape: Tape, number: int, row: int) -> None:
    key, result = frames.keys[number], tape.at.results
    key.since += 1
    if key.since < frames.at.every:
        return
    key.since, frames.results[result] = 0, row
    tape.at.results += 1
    merge(tape, ~result, key.suffix, key.total)
    bag(tape, READ, key_bag(number) if key.size else slot_bag(key.total), result)
    if frames.at.resets:
        _free(frames, tape, key.total)
        key.total = 0
