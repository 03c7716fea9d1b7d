"""Playing a tape of steps on bags of which only the number of distinct values is read.

Each bag is a hash table of its own, with open addressing, in a stretch of one pool. So the panes that are being filled
stay in the cache, and a pane is gone through in order.
"""

from typing import NamedTuple

import numpy as np

from panewise.kernels.arrays import Ints
from panewise.kernels.interning import mix
from panewise.kernels.jit import Record, Records, kernel, step
from panewise.kernels.memory import AHEAD, prefetch
from panewise.kernels.tape import ABSORB, ADD, CLEAR, READ, Int32s

ENTRY = np.dtype([("value", np.int64), ("count", np.int64)])  # an empty one has the count 0
SET = np.dtype([("start", np.int64), ("size", np.int32), ("bits", np.int32)])  # 2**bits entries, unless `start` is 0
HEAD = np.dtype([("end", np.int64), ("values", np.int64)])


class Sets(NamedTuple):
    sets: Records
    entries: Records
    free: Ints  # by `bits`, the start of an empty stretch, whose first value is the start of the next
    at: Record


@kernel
def play(
    sets: Sets, steps: Int32s, start: int, offsets: Ints, values: Ints, counts: Ints, results: Ints
) -> tuple[int, int]:
    """Play from `start` until room runs out. Returns the line reached, and how many more entries the pool needs.

    Input row r is `values` and `counts` from `offsets[r]` to `offsets[r + 1]`.
    """
    entries = sets.entries
    for line in range(start, len(steps)):
        what, which, argument = steps[line, 0] + 0, steps[line, 1] + 0, steps[line, 2] + 0
        own = sets.sets[which]
        if line + AHEAD < len(steps):
            _look_ahead(sets, steps, line + AHEAD, offsets, values)
        if what == READ:
            results[argument] = own.size
            continue
        if what == CLEAR:
            _clear(sets, own)
            continue
        if what <= ABSORB:
            coming = offsets[argument + 1] - offsets[argument] if what == ADD else sets.sets[argument].size
            if coming and (own.start == 0 or 4 * (own.size + coming) > 3 << own.bits):
                bits = own.bits + 2 if 0 < own.bits < 6 else own.bits + 0
                while 4 * (own.size + coming) > 3 << bits:
                    bits += 1
                if sets.free[bits] == 0 and sets.at.end + (1 << bits) > len(entries):
                    return line, 1 << bits
                _resize(sets, which, bits)
        if what == ADD:
            for item in range(offsets[argument], offsets[argument + 1]):
                _change(sets, which, values[item], counts[item])
            continue
        other = sets.sets[argument]
        for place in range(other.start, other.start + (1 << other.bits if other.size else 0)):
            if entries[place].count:
                count = entries[place].count
                _change(sets, which, entries[place].value, count if what == ABSORB else -count)
        if own.size == 0:
            _clear(sets, own)
    return len(steps), 0


@kernel
def drop_empty(steps: Int32s, offsets: Ints, kept: Int32s) -> int:
    """Copy the steps, without those that add a row with no values. It has no branch that the rows could mislead."""
    count = 0
    for line in range(len(steps)):
        what, argument = steps[line, 0], steps[line, 2]
        kept[count, 0], kept[count, 1], kept[count, 2] = what, steps[line, 1], argument
        count += offsets[argument] < offsets[argument + 1] if what == ADD else 1
    return count


@step
def _home(which: int, value: int, bits: int) -> int:
    """It differs from bag to bag, so that going through one does not crowd a part of another."""
    return mix(value + which * -0x61C8864680B583EB) & ((1 << bits) - 1)


@step
def _look_ahead(sets: Sets, steps: Int32s, line: int, offsets: Ints, values: Ints) -> None:
    """Prefetch for later steps: a bag that will be gone through and, for a nearer step, the places of its values."""
    what, which, argument = steps[line, 0] + 0, steps[line, 1] + 0, steps[line, 2] + 0
    if what == ADD:
        if offsets[argument] < len(values):
            own = sets.sets[which]
            prefetch(sets.entries, own.start + _home(which, values[offsets[argument]], own.bits))
    elif what < CLEAR:
        prefetch(sets.entries, sets.sets[argument].start)
    line -= AHEAD - 2
    what, which, argument = steps[line, 0] + 0, steps[line, 1] + 0, steps[line, 2] + 0
    if ADD < what < CLEAR and sets.sets[argument].size:
        own, other = sets.sets[which], sets.sets[argument]
        for place in range(other.start, other.start + min(1 << other.bits, 64)):
            if sets.entries[place].count:
                prefetch(sets.entries, own.start + _home(which, sets.entries[place].value, own.bits))


@step
def _change(sets: Sets, which: int, value: int, count: int) -> None:
    entries, own = sets.entries, sets.sets[which]
    start, mask, place = own.start, (1 << own.bits) - 1, _home(which, value, own.bits)
    while entries[start + place].count and entries[start + place].value != value:
        place = (place + 1) & mask
    entry = entries[start + place]
    if entry.count == 0:
        entry.value, entry.count = value, count
        own.size += 1
        sets.at.values += 1
        return
    entry.count += count
    if entry.count:
        return
    own.size -= 1
    sets.at.values -= 1
    later = (place + 1) & mask
    while entries[start + later].count:  # close the hole, with each entry that a search would then fail to reach
        moved = entries[start + later]
        if (later - _home(which, moved.value, own.bits)) & mask >= (later - place) & mask:
            entries[start + place].value, entries[start + place].count = moved.value, moved.count
            place = later
        later = (later + 1) & mask
    entries[start + place].count = 0


@step
def _release(sets: Sets, start: int, bits: int) -> None:
    for place in range(start, start + (1 << bits)):
        sets.entries[place].count = 0
    sets.entries[start].value, sets.free[bits] = sets.free[bits], start


@step
def _clear(sets: Sets, own: Record) -> None:
    if own.start:
        _release(sets, own.start, own.bits + 0)
        sets.at.values -= own.size
        own.start = own.size = own.bits = 0


@step
def _resize(sets: Sets, which: int, bits: int) -> None:
    entries, own = sets.entries, sets.sets[which]
    start, old_bits = own.start, own.bits + 0
    if sets.free[bits]:
        own.start, sets.free[bits] = sets.free[bits], entries[sets.free[bits]].value
    else:
        own.start, sets.at.end = sets.at.end, sets.at.end + (1 << bits)
    sets.at.values -= own.size
    own.size, own.bits = 0, bits
    if start:
        for place in range(start, start + (1 << old_bits)):
            if entries[place].count:
                _change(sets, which, entries[place].value, entries[place].count)
        _release(sets, start, old_bits)


@kernel
def list_entries(sets: Sets, which: Ints, values: Ints, counts: Ints) -> None:
    """Fill `values` and `counts` with what these bags hold, bag by bag."""
    put = 0
    for one in which:
        own = sets.sets[one]
        for place in range(own.start, own.start + (1 << own.bits if own.size else 0)):
            if sets.entries[place].count:
                values[put], counts[put] = sets.entries[place].value, sets.entries[place].count
                put += 1
