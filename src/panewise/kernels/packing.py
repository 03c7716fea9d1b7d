"""Rows packed as runs of 64-bit words, so that equal rows have equal words. They are written a column at a time.

A row begins with its length in words, in 32 bits, and a bit for each column that is null. Then comes one word for each
column: its value, or up to seven bytes with their count on top, or else, with the top bit set, where in the row its
bytes begin and how many there are. Such bytes follow, padded with zeros.
"""

from panewise.kernels.arrays import Bools, Bytes, Ints
from panewise.kernels.interning import word_at
from panewise.kernels.jit import kernel, step
from panewise.kernels.memory import AHEAD, prefetch
from panewise.kernels.scanning import store_word

LENGTH_BITS = 32
LENGTH = (1 << LENGTH_BITS) - 1


@step
def is_null(words: Ints, start: int, column: int) -> bool:
    bit = LENGTH_BITS + column
    return bool(words[start + (bit >> 6)] >> (bit & 63) & 1)


@step
def _set_null(words: Ints, start: int, column: int, place: int) -> None:
    bit = LENGTH_BITS + column
    words[start + (bit >> 6)] |= 1 << (bit & 63)
    words[start + place] = 0


@step
def same_rows(words: Ints, start: int, others: Ints, other: int) -> bool:
    at, length = 0, words[start] & LENGTH
    while at < length and words[start + at] == others[other + at]:
        at += 1
    return bool(at == length)


@step
def copy_row(words: Ints, start: int, target: Ints, at: int) -> int:
    """Returns where the copy ends."""
    length: int = words[start] & LENGTH
    for word in range(length):
        target[at + word] = words[start + word]
    return at + length


@kernel
def equal(words: Ints, starts: Ints, others: Ints, same: Bools) -> None:
    for row, start in enumerate(starts):
        same[row] = same_rows(words, start, words, others[row])


@kernel
def measure(offsets: Ints, valid: Bools, lengths: Ints) -> None:
    """Add the words that a column's bytes take beyond its own word."""
    for row in range(len(valid)):
        size = offsets[row + 1] - offsets[row]
        if size > 7 and valid[row]:
            lengths[row] += (size + 7) >> 3


@kernel
def begin(starts: Ints, words: Ints, head: int, width: int) -> None:
    """Start rows that have `head` words before their columns, and `width` words before their bytes."""
    for start in starts:
        words[start] = width
        for word in range(1, head):
            words[start + word] = 0


@kernel
def put_words(values: Ints, valid: Bools, starts: Ints, words: Ints, column: int, place: int) -> None:
    for row in range(len(valid)):
        if valid[row]:
            words[starts[row] + place] = values[row]
        else:
            _set_null(words, starts[row], column, place)


@kernel
def put_bytes(offsets: Ints, data: Bytes, valid: Bools, starts: Ints, words: Ints, column: int, place: int) -> None:
    for row in range(len(valid)):
        start, at, end = starts[row], offsets[row], offsets[row + 1]
        if not valid[row]:
            _set_null(words, start, column, place)
        elif end - at < 8:
            words[start + place] = word_at(data, at, end) | (end - at) << 56
        else:
            length = words[start] & LENGTH
            words[start + place] = -1 << 63 | length << LENGTH_BITS | (end - at)
            words[start] += (end - at + 7) >> 3
            while at < end:
                words[start + length] = word_at(data, at, end)
                at, length = at + 8, length + 1


@kernel
def get_words(words: Ints, starts: Ints, column: int, place: int, values: Ints, valid: Bools) -> None:
    for row in range(len(starts)):
        if row + AHEAD < len(starts):
            prefetch(words, starts[row + AHEAD] + place)
        values[row], valid[row] = words[starts[row] + place], not is_null(words, starts[row], column)


@kernel
def count_bytes(values: Ints, offsets: Ints) -> None:
    """From a column's words, the offsets of its bytes."""
    offsets[0] = 0
    for row, value in enumerate(values):
        offsets[row + 1] = offsets[row] + (value >> 56 if value >= 0 else value & LENGTH)


@kernel
def get_bytes(words: Ints, starts: Ints, values: Ints, offsets: Ints, data: Bytes) -> None:
    """`data` has eight bytes to spare."""
    for row, value in enumerate(values):
        if row + AHEAD < len(starts):
            prefetch(words, starts[row + AHEAD] + (values[row + AHEAD] >> LENGTH_BITS & 0xFF))
        if value >= 0:
            store_word(data, offsets[row], value)
        else:
            first = starts[row] + (value >> LENGTH_BITS & 0x7FFFFFFF)
            for word in range(((value & LENGTH) + 7) >> 3):
                store_word(data, offsets[row] + 8 * word, words[first + word])


@kernel
def find_starts(words: Ints, starts: Ints) -> int:
    """Where each of the rows that lie one after another begins. Returns how many there are."""
    count = at = 0
    while at < len(words):
        starts[count] = at
        count, at = count + 1, at + (words[at] & LENGTH)
    return count


@kernel
def move_rows(words: Ints, starts: Ints, target: Ints, at: int, ids: Ints, target_starts: Ints) -> int:
    """Copy rows to `target` from `at` on, noting where each begins under its id. Returns where they end."""
    for row, start in enumerate(starts):
        if row + AHEAD < len(starts):
            prefetch(words, starts[row + AHEAD])
        target_starts[ids[row]] = at
        at = copy_row(words, start, target, at)
    return at
