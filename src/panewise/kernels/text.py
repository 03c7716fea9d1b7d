"""Finding and cutting UTF-8 text. An input with one value stands for that value in every row."""

import numpy as np

from panewise.kernels.arrays import Bytes, Ints
from panewise.kernels.jit import kernel, step
from panewise.kernels.scanning import SHORT as SHORT
from panewise.kernels.scanning import copy_text

NUMBER, NOT_A_NUMBER, TOO_LONG = range(3)


@step
def bounds(offsets: Ints, row: int) -> tuple[int, int]:
    row = min(row, len(offsets) - 2)
    return offsets[row], offsets[row + 1]


@step
def _skip(data: Bytes, at: int, end: int, count: int) -> int:
    """The index so many characters on, or `end`."""
    if count >= end - at:
        return end
    while count > 0 and at < end:
        at, count = at + 1, count - 1
        while at < end and data[np.uint64(at)] & 0xC0 == 0x80:
            at += 1
    return at


@step
def _find(data: Bytes, at: int, end: int, needles: Bytes, first: int, last: int) -> int:
    """The index of the next occurrence of `needles[first:last]`, or -1."""
    size = last - first
    if size == 0:
        return at
    lead = needles[first]
    while at + size <= end:
        if data[np.uint64(at)] == lead:
            same = 1
            while same < size and data[np.uint64(at + same)] == needles[np.uint64(first + same)]:
                same += 1
            if same == size:
                return at
        at += 1
    return -1


@kernel
def gather(data: Bytes, starts: Ints, offsets: Ints, into: Bytes) -> None:
    """Copy stretches of `data` one after another."""
    for row in range(len(starts)):
        copy_text(data, starts[row], offsets[row + 1] - offsets[row], into, offsets[row])


@kernel
def pick(offsets: Ints, data: Bytes, rows: Ints, new_offsets: Ints, into: Bytes) -> None:
    """Copy the values of some rows to `into`, from `new_offsets[0]` on, as far as they fit with `SHORT` bytes to spare.

    The offsets go on regardless.
    """
    put = new_offsets[0]
    for index in range(len(rows)):
        at, end = offsets[np.uint64(rows[index])], offsets[np.uint64(rows[index] + 1)]
        if put + end - at + SHORT <= len(into):
            copy_text(data, at, end - at, into, put)
        put += end - at
        new_offsets[index + 1] = put


@kernel
def slice_characters(offsets: Ints, data: Bytes, skipped: Ints, counts: Ints, starts: Ints, stops: Ints) -> None:
    for row in range(len(starts)):
        at, end = bounds(offsets, row)
        starts[row] = _skip(data, at, end, skipped[min(row, len(skipped) - 1)])
        stops[row] = _skip(data, starts[row], end, counts[min(row, len(counts) - 1)])


@kernel
def locate(offsets: Ints, data: Bytes, needle_offsets: Ints, needles: Bytes, skipped: Ints, places: Ints) -> None:
    """Where each needle first occurs after so many characters, counting from 1; or 0."""
    for row in range(len(places)):
        at, end = bounds(offsets, row)
        first, last = bounds(needle_offsets, row)
        found = _find(data, _skip(data, at, end, skipped[min(row, len(skipped) - 1)]), end, needles, first, last)
        place = 0 if found < 0 else 1
        for index in range(at, found):
            if data[np.uint64(index)] & 0xC0 != 0x80:
                place += 1
        places[row] = place


@kernel
def find_piece(
    offsets: Ints, data: Bytes, separator_offsets: Ints, separators: Bytes, wanted: Ints, starts: Ints, stops: Ints
) -> None:
    """The piece with this index, from 0; its start is -1 if there is none. With no separator, white space is one."""
    for row in range(len(starts)):
        at, end = bounds(offsets, row)
        first, last = bounds(separator_offsets, row)
        left = wanted[min(row, len(wanted) - 1)] if at < end else -1
        starts[row] = stops[row] = -1
        while left >= 0:
            found = _find(data, at, end, separators, first, last)
            while first == last and found >= 0 and not (found < end and (data[found] == 32 or 9 <= data[found] <= 13)):
                found = found + 1 if found < end else -1
            if left == 0:
                starts[row], stops[row] = at, end if found < 0 else found
            at, left = found + max(last - first, 1), -1 if found < 0 else left - 1


@kernel
def split(
    offsets: Ints, data: Bytes, separator_offsets: Ints, separators: Bytes, ends: Ints, starts: Ints, stops: Ints
) -> None:
    """Find every piece, as far as there is room; `ends[row + 1]` counts them. With no separator, each character is one.

    Empty text has no piece.
    """
    count = 0
    for row in range(len(ends) - 1):
        at, end = bounds(offsets, row)
        first, last = bounds(separator_offsets, row)
        more = at < end
        while more:
            found = _find(data, at, end, separators, first, last) if last > first else _skip(data, at, end, 1)
            more = 0 <= found < end
            if count < len(starts):
                starts[count], stops[count] = at, found if more else end
            at, count = found + last - first, count + 1
        ends[row + 1] = count


@step
def _times_ten_plus(low: np.uint64, high: np.uint64, digit: int) -> tuple[np.uint64, np.uint64]:
    ten, half, mask = np.uint64(10), np.uint64(32), np.uint64(0xFFFFFFFF)
    lower = (low & mask) * ten + np.uint64(digit)
    upper = (low >> half) * ten + (lower >> half)
    return (upper << half) | (lower & mask), high * ten + (upper >> half)


@kernel
def read_digits(offsets: Ints, data: Bytes, scale: int, whole: bool, words: Ints, verdicts: Bytes) -> None:
    """Read numbers as 128-bit integers with `scale` digits of the fraction, rounded half up.

    If `whole`, the fraction is cut off instead, and there can be no exponent.
    """
    for row in range(len(verdicts)):
        at, end = bounds(offsets, row)
        while at < end and data[at] <= 32:
            at += 1
        while at < end and data[end - 1] <= 32:
            end -= 1
        negative = at < end and data[at] == 45
        if negative or (at < end and data[at] == 43):
            at += 1
        stop, point, exponent = at, -1, 0
        while stop < end and (48 <= data[stop] <= 57 or (data[stop] == 46 and point < 0)):
            point = stop if data[stop] == 46 else point
            stop += 1
        good, read = stop - at > (0 if point < 0 else 1), stop
        if not whole and read + 1 < end and data[read] | 32 == 101:
            read += 2 if read + 2 < end and (data[read + 1] == 43 or data[read + 1] == 45) else 1
            while read < end and 48 <= data[read] <= 57:
                exponent, read = min(exponent * 10 + data[read] - 48, 9999), read + 1
            exponent = -exponent if data[stop + 1] == 45 else exponent
        low = high = np.uint64(0)
        wanted, significant = (stop if point < 0 else point) - at + exponent + scale, 0
        while wanted > 0 and significant <= 38:
            at += 1 if at == point else 0
            digit = data[at] - 48 if at < stop else 0
            low, high = _times_ten_plus(low, high, digit)
            at, wanted, significant = at + 1, wanted - 1, significant + 1 if significant or digit else 0
        at += 1 if at == point else 0
        if not whole and wanted == 0 and at < stop and data[at] >= 53:
            low += np.uint64(1)
            high += np.uint64(1 if low == 0 else 0)
        if negative:
            low, high = ~low + np.uint64(1), ~high + np.uint64(1 if low == 0 else 0)
        words[row, 0], words[row, 1] = low, high
        verdicts[row] = NOT_A_NUMBER if not good or read < end else TOO_LONG if significant > 38 else NUMBER


@kernel
def java_hashes(offsets: Ints, data: Bytes, hashes: Ints) -> None:
    """Java's hash of each text, in the low 32 bits. It is taken of UTF-16, where some characters are two units."""
    for row in range(len(hashes)):
        at, end = bounds(offsets, row)
        digest = 0
        while at < end:
            lead = int(data[at])
            size = 1 if lead < 0x80 else 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
            point = lead if size == 1 else lead & 0x7F >> size
            for following in range(at + 1, min(at + size, end)):
                point = point << 6 | data[following] & 0x3F
            if size == 4:
                digest, point = 31 * digest + 0xD7C0 + (point >> 10), 0xDC00 + (point & 0x3FF)
            digest, at = 31 * digest + point, at + size
        hashes[row] = digest
