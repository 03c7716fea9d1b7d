"""Splitting delimited text into records and fields.

Arrow's and Polars' readers do this too, but in two to three times the time, and without saying where a record lies.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from panewise.columns.arrays import Bytes, Ints
from panewise.kernels.scanning import BLOCK, SHORT, copy_short, lowest_bit, matches

# In place of a count of fields:
BLANK = 0  # nothing but separators, quotes and spaces
BAD_QUOTE = -1
OPEN_QUOTE = -2

Places = NDArray[np.int32]
_LF, _CR, _SPACE = 10, 13, 32


@njit(cache=True, nogil=True)
def split_records(
    data: Bytes, delimiter: int, quote: int, multiline: bool, slots: Ints, starts: Places, counts: Places, spans: Places
) -> tuple[int, int]:
    """Find where each record of `data`, which ends with a line feed, starts, and count its fields.

    A record with a field for each of `slots` is a row; where field f lies goes to `spans[slots[f], row]`, unless
    that slot is -1. A record with a misplaced quote ends with its first line. Returns the records and the rows.
    """
    size, width = len(data), len(slots)
    records = rows = start = begin = field = marks = 0
    closed, quoted, block = -1, False, -BLOCK
    while start < size:
        while marks == 0 and block + BLOCK < size:
            block += BLOCK
            if block + BLOCK <= size:
                marks = matches(data, block, delimiter) | matches(data, block, _LF) | matches(data, block, quote)
            else:
                for at in range(block, size):
                    marks |= np.int64(data[at] == delimiter or data[at] == _LF or data[at] == quote) << (at - block)
        fault, at = OPEN_QUOTE, size
        if marks:
            at = block + lowest_bit(marks)
            marks &= marks - 1
            byte, fault, end = data[np.uint64(at)], 0, at
            if byte == quote:
                if quoted:
                    quoted, closed = False, at
                elif closed == at - 1 and closed >= 0:  # the second of a doubled quote
                    quoted = True
                elif closed < 0:
                    first = begin
                    while data[first] == _SPACE:
                        first += 1
                    if first == at:
                        quoted, begin = True, at + 1
                continue
            if quoted:
                if multiline or byte != _LF:
                    continue
                fault = OPEN_QUOTE
            elif closed >= 0:
                for after in range(closed + 1, at):
                    fault = fault if data[after] == _SPACE or data[after] == _CR else BAD_QUOTE
                end, closed = closed, -1
            elif byte == _LF:
                while end > begin and data[np.uint64(end - 1)] == _CR:
                    end -= 1
            slot = slots[np.uint64(field)] if field < width else -1
            if slot >= 0:
                spans[np.uint64(slot), np.uint64(rows), 0], spans[np.uint64(slot), np.uint64(rows), 1] = begin, end
            field, begin = field + 1, at + 1
            if byte != _LF and not fault:
                continue
        first = start
        if fault:
            while data[first] != _LF:
                first += 1
            field, begin, block, marks, closed, quoted = fault, first + 1, first + 1 - BLOCK, 0, -1, False
        else:
            byte = data[np.uint64(first)]
            while first < at and (byte == delimiter or byte == quote or byte == _SPACE or byte == _CR or byte == 9):
                first += 1
                byte = data[np.uint64(first)]
            field = BLANK if first == at else field
        starts[np.uint64(records)], counts[np.uint64(records)] = start, field
        records, rows, start, field = records + 1, rows + (field == width), begin, 0
    starts[records] = size
    return records, rows


@njit(cache=True, nogil=True)
def gather(data: Bytes, spans: Places, quote: int, trim: bool, offsets: Ints, text: Bytes) -> None:
    """Copy fields out as a text column, undoubling quotes. `text` has `SHORT` bytes to spare."""
    put = offsets[0] = 0
    for row in range(len(offsets) - 1):
        at, end = np.int64(spans[row, 0]), np.int64(spans[row, 1])
        if quote >= 0 and at > 0 and data[np.uint64(at - 1)] == quote:
            while at < end:
                text[np.uint64(put)] = data[np.uint64(at)]
                put, at = put + 1, at + 1 + (data[np.uint64(at)] == quote)
        else:
            while trim and at < end and data[at] == _SPACE:
                at += 1
            while trim and at < end and data[end - 1] == _SPACE:
                end -= 1
            if end + SHORT <= len(data):
                copy_short(data, at, text, put)
                for step in range(SHORT, end - at, SHORT):
                    copy_short(data, at + step, text, put + step)
            else:
                for step in range(end - at):
                    text[put + step] = data[at + step]
            put += end - at
        offsets[row + 1] = put
