"""Splitting the commonest delimited text: that with no quote, in which every line is a row.

No step here waits for the end of the line before, so it takes half the time of `delimited`, which reads anything.
"""

import numpy as np

from panewise.kernels.arrays import Bytes, Ints
from panewise.kernels.delimited import FILLER, Places
from panewise.kernels.jit import kernel
from panewise.kernels.scanning import BLOCK, SHORT, bit_count, copy_short, lowest_bit, matches

_LF, _CR = 10, 13
_AT_ONCE = 12
SPARE = BLOCK + _AT_ONCE


@kernel
def find_fields(data: Bytes, delimiter: int, quote: int, width: int, starts: Places, rows: Places) -> int:
    """Where each field starts, row after row, and then the end; and the same for `rows`, of which each line is one.

    `starts` has room for `SPARE` more. Returns how many bytes end each line, or 0 if the text is not of this kind.
    """
    fields, count, quotes = len(starts) - SPARE - 1, 1, 0
    whole, starts[0] = len(data) - len(data) % BLOCK, 0
    for block in range(0, whole + 1, BLOCK):
        marks = 0
        if block < whole:
            marks = matches(data, block, _LF) | matches(data, block, delimiter)
            quotes = matches(data, block, quote)
        else:
            for at in range(whole, len(data)):
                marks |= int(data[at] == _LF or data[at] == delimiter) << (at - whole)
                quotes |= data[at] == quote
        put, count = count, count + bit_count(marks)
        if quotes or count > fields + 1:
            return 0
        while marks:
            for ahead in range(_AT_ONCE):  # to write past the last costs less than to ask whether it has come
                starts[np.uint64(put + ahead)] = block + 1 + lowest_bit(marks)
                marks &= marks - 1
            put += _AT_ONCE
    if count != fields + 1 or starts[width] < 3:
        return 0
    ending = 1 + (data[starts[width] - 2] == _CR)
    rows[0] = 0
    for row in range(1, len(rows)):
        rows[row] = starts[np.uint64(row * width)]
        at, end = int(rows[row - 1]), int(rows[row]) - ending
        if end <= at or data[np.uint64(end + ending - 1)] != _LF or data[np.uint64(end - 1)] == _CR:
            return 0
        if ending == 2 and data[np.uint64(end)] != _CR:
            return 0
        while FILLER[data[np.uint64(at)]] or data[np.uint64(at)] == delimiter:
            at += 1
            if at == end:
                return 0
    return int(ending)


@kernel
def gather(data: Bytes, starts: Places, width: int, ending: int, offsets: Ints, text: Bytes) -> int:
    """Copy out every `width`th field, less the `ending` bytes that follow each.

    Returns the size that `text` needs. If it is shorter, the caller has to try again.
    """
    put = offsets[0] = 0
    last, room = len(data) - SHORT, len(text) - SHORT
    for row in range(len(offsets) - 1):
        at, end = int(starts[np.uint64(row * width)]), int(starts[np.uint64(row * width + 1)]) - ending
        if put + end - at <= room:
            if end <= last:
                copy_short(data, at, text, put)
                ahead = SHORT
                while ahead < end - at:
                    copy_short(data, at + ahead, text, put + ahead)
                    ahead += SHORT
            else:
                for ahead in range(end - at):
                    text[put + ahead] = data[at + ahead]
        put += end - at
        offsets[row + 1] = put
    return put + SHORT
