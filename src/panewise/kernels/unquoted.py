"""Splitting the commonest delimited text: that with no quote, in which every line is a row.

No step here waits for the end of the line before, so it takes half the time of `delimited`, which reads anything.
"""

import numpy as np

from panewise.kernels.arrays import Bytes, Ints
from panewise.kernels.delimited import FILLER, Places
from panewise.kernels.jit import kernel, step
from panewise.kernels.scanning import BLOCK, SHORT, bit_count, copy_text, lowest_bit, matches

_LF, _CR = 10, 13
_AT_ONCE = 12
_FIELDS = 4096  # that are found before any is copied: their text is then still in the nearest cache
ROOM = _FIELDS + 2 * BLOCK + _AT_ONCE


@kernel
def split(
    data: Bytes, delimiter: int, quote: int, width: int, wanted: Ints, starts: Places, rows: Places, offsets: Ints,
    stretches: Ints, text: Bytes,
) -> bool:  # fmt: skip
    """Copy out the `wanted` fields as columns, and say in `rows` where each line starts; or else return False.

    Column c has the stretch of `text` from `stretches[c]` to the next. Its offsets, which start as 0, go on even if
    it does not fit there with `SHORT` bytes to spare. `starts` is `ROOM` more than a row's fields.
    """
    whole, count, row, ending, returns = len(data) - len(data) % BLOCK, 1, 0, 0, 0
    starts[0] = rows[0] = 0
    for block in range(0, whole + 1, BLOCK):
        marks = quotes = 0
        if block < whole:
            marks, quotes = matches(data, block, _LF) | matches(data, block, delimiter), matches(data, block, quote)
            returns += bit_count(matches(data, block, _CR))
        else:
            for at in range(whole, len(data)):
                marks |= int(data[at] == _LF or data[at] == delimiter) << (at - whole)
                quotes |= data[at] == quote
                returns += int(data[at] == _CR)
        if quotes:
            return False
        put, count = count, count + bit_count(marks)
        while marks:
            for ahead in range(_AT_ONCE):  # to write past the last costs less than to ask whether it has come
                starts[np.uint64(put + ahead)] = block + 1 + lowest_bit(marks)
                marks &= marks - 1
            put += _AT_ONCE
        if count > _FIELDS + width or (block == whole and count > width):
            found = (count - 1) // width
            ending = ending or 1 + int(data[max(starts[width] - 2, 0)] == _CR)
            if row + found >= len(rows) or not _are_rows(data, delimiter, starts, width, ending, rows[row:], found):
                return False
            for column, field in enumerate(wanted):
                own, after = text[stretches[column] : stretches[column + 1]], ending if field == width - 1 else 1
                _gather(data, starts[field:], width, after, offsets[column, row : row + found + 1], own)
            row, count = row + found, count - found * width
            for left in range(count):
                starts[left] = starts[found * width + left]
    if returns != (row if ending == 2 else 0):  # `delimited` drops one that ends any field
        return False
    return row == len(rows) - 1 and count == 1


@step
def _are_rows(data: Bytes, delimiter: int, starts: Places, width: int, ending: int, rows: Places, count: int) -> bool:
    """Whether each `width` fields end a line that is not blank, with the same `ending` bytes."""
    for row in range(1, count + 1):
        rows[row] = starts[np.uint64(row * width)]
        at, end = int(rows[row - 1]), int(rows[row]) - ending
        if end <= at or data[np.uint64(end + ending - 1)] != _LF or data[np.uint64(end - 1)] == _CR:
            return False
        if ending == 2 and data[np.uint64(end)] != _CR:
            return False
        while FILLER[data[np.uint64(at)]] or data[np.uint64(at)] == delimiter:
            at += 1
            if at == end:
                return False
    return True


@step
def _gather(data: Bytes, starts: Places, width: int, after: int, offsets: Ints, text: Bytes) -> None:
    """Copy every `width`th field, less the bytes `after` it."""
    put, room = offsets[0], len(text) - SHORT
    for row in range(len(offsets) - 1):
        at, end = int(starts[np.uint64(row * width)]), int(starts[np.uint64(row * width + 1)]) - after
        if put + end - at <= room:
            copy_text(data, at, end - at, text, put)
        put += end - at
        offsets[row + 1] = put
