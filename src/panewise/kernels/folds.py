"""Playing a tape of merges, for each kind of accumulator. In all of them, zero bits mean empty.

`rows` holds each input row as the accumulator of that row alone; so saved accumulators can be fed in as rows too.
"""

import numpy as np

from panewise.kernels.arrays import AnyArray, Bytes, Floats, Ints
from panewise.kernels.jit import kernel, step
from panewise.kernels.memory import prefetch
from panewise.kernels.tape import Int32s

OVERFLOWED = -(2**63)  # no value of 38 digits has this high word
_LINES_AHEAD, _CACHED_SLOTS = 64, 1 << 20


@kernel
def add(merges: Int32s, slots: AnyArray, rows: AnyArray) -> None:
    far = len(merges) - _LINES_AHEAD if len(slots) > _CACHED_SLOTS else 0
    for line in range(len(merges)):
        if line < far:
            prefetch(slots, merges[line + _LINES_AHEAD, 1] + 0)
        second = merges[line, 2]
        other = rows[np.uint32(~second)] if second < 0 else slots[np.uint32(second)]
        slots[merges[line, 0]] = slots[merges[line, 1]] + other


@kernel
def greatest(merges: Int32s, slots: AnyArray, rows: AnyArray) -> None:
    for line in range(len(merges)):
        second = merges[line, 2]
        other = rows[np.uint32(~second)] if second < 0 else slots[np.uint32(second)]
        slots[merges[line, 0]] = max(slots[merges[line, 1]], other)


@kernel
def add_wide(merges: Int32s, slots: Ints, rows: Ints) -> None:
    """Sums of 128 bits, as (low, high). One that overflows has the high word OVERFLOWED, as has all made from it."""
    for line in range(len(merges)):
        target, first, second = merges[line, 0], merges[line, 1], merges[line, 2]
        low, high = (rows[~second, 0], rows[~second, 1]) if second < 0 else (slots[second, 0], slots[second, 1])
        low_sum = slots[first, 0] + low
        high_sum = np.int64(
            np.uint64(slots[first, 1]) + np.uint64(high) + np.uint64(np.uint64(low_sum) < np.uint64(low))
        )
        held = slots[first, 1]
        if (held ^ high_sum) & (high ^ high_sum) < 0 or min(held, high) == OVERFLOWED:
            high_sum = np.int64(OVERFLOWED)
        slots[target, 0], slots[target, 1] = low_sum, high_sum


@kernel
def spread(merges: Int32s, slots: Floats, rows: Floats) -> None:
    """(count, origin, mean less origin, sum of squared deviations), by Chan's rule.

    The origin is one of the values, so that close values far from zero keep their precision.
    """
    for line in range(len(merges)):
        target, first, second = slots[merges[line, 0]], slots[merges[line, 1]], merges[line, 2]
        count, origin, mean, squares = (
            (rows[~second, 0], rows[~second, 1], rows[~second, 2], rows[~second, 3])
            if second < 0
            else (slots[second, 0], slots[second, 1], slots[second, 2], slots[second, 3])
        )
        if count == 0:
            count, origin, mean, squares = first[0], first[1], first[2], first[3]
        elif first[0]:
            gap, share = (origin - first[1]) + (mean - first[2]), count / (count + first[0])
            squares += first[3] + gap * gap * first[0] * share
            count, origin, mean = count + first[0], first[1], first[2] + gap * share
        target[0], target[1], target[2], target[3] = count, origin, mean, squares


@kernel
def pick(merges: Int32s, slots: Ints, rows: Ints, sign: int, offsets: Ints, data: Bytes) -> None:
    """(arrival, rank, value, whether that is valid) of the row with the greatest `sign` * rank, the earliest on a tie.

    If `offsets` is not empty, a rank is the number of a string of bytes.
    """
    for line in range(len(merges)):
        target, first, second = slots[merges[line, 0]], slots[merges[line, 1]], merges[line, 2]
        arrival, rank, value, valid = (
            (rows[~second, 0], rows[~second, 1], rows[~second, 2], rows[~second, 3])
            if second < 0
            else (slots[second, 0], slots[second, 1], slots[second, 2], slots[second, 3])
        )
        if first[0]:
            lead = _compare(offsets, data, first[1], rank) if len(offsets) else (first[1] > rank) - (first[1] < rank)
            if arrival == 0 or sign * lead > 0 or (lead == 0 and first[0] < arrival):
                arrival, rank, value, valid = first[0], first[1], first[2], first[3]
        target[0], target[1], target[2], target[3] = arrival, rank, value, valid


@step
def _compare(offsets: Ints, data: Bytes, one: int, other: int) -> int:
    at, other_at = offsets[one], offsets[other]
    length, other_length = offsets[one + 1] - at, offsets[other + 1] - other_at
    for index in range(min(length, other_length)):
        if data[at + index] != data[other_at + index]:
            return 1 if data[at + index] > data[other_at + index] else -1
    return length - other_length  # type: ignore[no-any-return]
