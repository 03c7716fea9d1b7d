"""A hash index over packed rows, from which rows can be removed.

`table` has a power of two of entries (digest, id), probed in order; id 0 is an empty one. A row of one column that is
not null and fits its word is known by its digest alone: its entry has the id negated, and its words are never read.
"""

from typing import NamedTuple

import numpy as np

from panewise.kernels.arrays import Ints
from panewise.kernels.interning import mix
from panewise.kernels.jit import Record, kernel, step
from panewise.kernels.memory import AHEAD, prefetch
from panewise.kernels.packing import LENGTH, copy_row, same_rows
from panewise.kernels.tape import Int32s

# `size` is one more than the highest id so far, `free` how many ids wait to be used again, and `end` the words in use.
HEAD = np.dtype([(name, np.int64) for name in ("size", "free", "end")])
_ONE_WORD = 2  # the first word of such a row
_CACHED_ENTRIES = 1 << 13


class Heap(NamedTuple):
    words: Ints
    starts: Ints  # by id; 0 for one that is not in use, where a row of nulls lies
    free: Ints
    at: Record


@kernel
def digest(words: Ints, starts: Ints, seed: int, digests: Ints) -> None:
    for row, start in enumerate(starts):
        value = seed if words[start] == _ONE_WORD else mix(seed ^ words[start])
        for word in range(1, words[start] & LENGTH):
            value = mix(value ^ words[start + word])
        digests[row] = value


@step
def _place(table: Ints, heap: Heap, words: Ints, start: int, wanted: int) -> int:
    """The entry of a row, or the empty one where it would go."""
    mask = len(table) - 1
    place = wanted & mask
    while table[place, 1]:
        if table[place, 0] == wanted:
            found = table[place, 1]
            if found < 0 and words[start] == _ONE_WORD:
                break
            if found > 0 and same_rows(words, start, heap.words, heap.starts[found]):
                break
        place = (place + 1) & mask
    return place


@step
def _fetch_ahead(table: Ints, heap: Heap, digests: Ints, row: int) -> None:
    mask = len(table) - 1
    if mask > _CACHED_ENTRIES and row + 3 * AHEAD < len(digests):
        prefetch(table, digests[row + 3 * AHEAD] & mask)
        prefetch(heap.starts, max(table[digests[row + 2 * AHEAD] & mask, 1], 0))
        prefetch(heap.words, heap.starts[max(table[digests[row + AHEAD] & mask, 1], 0)])


@kernel
def find(table: Ints, heap: Heap, words: Ints, starts: Ints, digests: Ints, ids: Ints) -> None:
    for row, start in enumerate(starts):
        _fetch_ahead(table, heap, digests, row)
        ids[row] = abs(table[_place(table, heap, words, start, digests[row]), 1])


@kernel
def intern(table: Ints, heap: Heap, words: Ints, starts: Ints, digests: Ints, ids: Ints, first: int, room: int) -> int:
    """Fill `ids` from row `first` on, adding up to `room` new rows. Returns the first row that is left to do."""
    at = heap.at
    for row in range(first, len(starts)):
        _fetch_ahead(table, heap, digests, row)
        place = _place(table, heap, words, starts[row], digests[row])
        if table[place, 1] == 0:
            if room == 0:
                return row
            room -= 1
            if at.free:
                at.free -= 1
                new = heap.free[at.free]
            else:
                new = at.size
                at.size += 1
            heap.starts[new] = at.end
            at.end = copy_row(words, starts[row], heap.words, at.end)
            table[place, 0], table[place, 1] = digests[row], -new if words[starts[row]] == _ONE_WORD else new
        ids[row] = abs(table[place, 1])
    return len(starts)


@kernel
def remove(table: Ints, digests: Ints, ids: Ints) -> None:
    """Later entries move up into each gap, so that no marks of removed rows are left to slow a probe."""
    mask = len(table) - 1
    for row in range(len(ids)):
        if row + AHEAD < len(ids):
            prefetch(table, digests[row + AHEAD] & mask)
        gap = digests[row] & mask
        while abs(table[gap, 1]) != ids[row]:
            gap = (gap + 1) & mask
        place = (gap + 1) & mask
        while table[place, 1]:
            if (place - table[place, 0]) & mask >= (place - gap) & mask:
                table[gap, 0], table[gap, 1], gap = table[place, 0], table[place, 1], place
            place = (place + 1) & mask
        table[gap, 1] = 0


@kernel
def rehash(old: Ints, table: Ints) -> None:
    mask = len(table) - 1
    for entry in range(len(old)):
        if old[entry, 1]:
            place = old[entry, 0] & mask
            while table[place, 1]:
                place = (place + 1) & mask
            table[place, 0], table[place, 1] = old[entry, 0], old[entry, 1]


@kernel
def release(heap: Heap, ids: Ints) -> int:
    """Put ids among those to use again. Returns how many words their rows took."""
    garbage = 0
    for row, freed in enumerate(ids):
        if row + AHEAD < len(ids):
            prefetch(heap.words, heap.starts[ids[row + AHEAD]])
        garbage += heap.words[heap.starts[freed]] & LENGTH
        heap.starts[freed], heap.free[heap.at.free] = 0, freed
        heap.at.free += 1
    return garbage


@kernel
def clear(column: Int32s, ids: Ints) -> None:
    for freed in ids:
        for part in range(column.shape[1]):
            column[freed, part] = 0
