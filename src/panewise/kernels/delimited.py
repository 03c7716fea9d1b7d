"""Splitting delimited text into records and fields.

Arrow's and Polars' readers do this too, but in two to three times the time, and without saying where a record lies.
"""

import numpy as np
from numpy.typing import NDArray

from panewise.kernels.arrays import Bytes, Ints
from panewise.kernels.jit import kernel
from panewise.kernels.scanning import BLOCK, HALF, SHORT, bit_count, copy_short, copy_text, lowest_bit, matches, outside

# In place of a count of fields:
BLANK = 0  # nothing but separators, quotes and spaces
BAD_QUOTE = -1
OPEN_QUOTE = -2

Places = NDArray[np.int32]
_LF, _CR, _SPACE = 10, 13, 32
FILLER = np.isin(np.arange(256), list(b" \t\r\x1a"))  # the last is the end-of-file mark of DOS


@kernel
def split_records(
    data: Bytes, delimiter: int, quote: int, multiline: bool, slots: Ints, starts: Places, counts: Places, spans: Places
) -> tuple[int, int]:
    """Find where each record of `data`, which ends with a line feed, starts, and count its fields.

    A record with a field for each of `slots` is a row; where field f lies goes to `spans[slots[f], row]`, unless
    that slot is -1. A record with a misplaced quote ends with its first line. Returns the records and the rows.
    """
    size, width = len(data), len(slots)
    records = rows = start = 0
    while start < size:
        # Most records have no quote or stray carriage return, and their separators are found a block at a time.
        block, begin, field, at = start, start, 0, -1
        while at < 0 and block + BLOCK <= size:
            ends = matches(data, block, _LF)
            within = (ends & -ends) - 1
            if (matches(data, block, quote) | matches(data, block, _CR) & ~(ends >> 1)) & within:
                break
            marks = matches(data, block, delimiter) & within
            while marks:
                end = block + lowest_bit(marks)
                slot = slots[np.uint64(min(field, width - 1))]
                if slot >= 0:
                    spans[np.uint64(slot), np.uint64(rows), 0], spans[np.uint64(slot), np.uint64(rows), 1] = begin, end
                marks, begin, field = marks & (marks - 1), end + 1, field + 1
            at = block + lowest_bit(ends) if ends else -1
            block += BLOCK
        # The last field, or all the rest if there is a quote.
        while field >= 0:
            if at < begin:
                at = begin
                while data[np.uint64(at)] == _SPACE and delimiter != _SPACE:
                    at += 1
            if data[np.uint64(at)] == quote:
                begin = end = at + 1
                while end < size and (multiline or data[np.uint64(end)] != _LF):
                    if data[np.uint64(end)] == quote:
                        if data[np.uint64(end + 1)] != quote:
                            break
                        end += 1
                    end += 1
                if end == size or data[np.uint64(end)] == _LF:
                    field = OPEN_QUOTE
                    break
                at = end + 1
                while data[np.uint64(at)] != delimiter and data[np.uint64(at)] != _LF:
                    field = field if data[at] == _SPACE or data[at] == _CR else BAD_QUOTE
                    at += 1
                if field < 0:
                    break
            else:
                while data[np.uint64(at)] != delimiter and data[np.uint64(at)] != _LF:
                    at += 1
                end = at
                while end > begin and data[np.uint64(end - 1)] == _CR:
                    end -= 1
            slot = slots[np.uint64(min(field, width - 1))]
            if slot >= 0:
                spans[np.uint64(slot), np.uint64(rows), 0], spans[np.uint64(slot), np.uint64(rows), 1] = begin, end
            begin, field = at + 1, field + 1
            if data[np.uint64(at)] == _LF:
                break
        first = start
        if field < 0:
            while data[first] != _LF:
                first += 1
            begin = first + 1
        else:
            while first < at and (FILLER[data[np.uint64(first)]] or data[first] == delimiter or data[first] == quote):
                first += 1
            field = BLANK if first == at else field
        starts[np.uint64(records)], counts[np.uint64(records)] = start, field
        records, rows, start = records + 1, rows + (field == width), begin
    starts[records] = size
    return records, rows


@kernel
def gather(data: Bytes, spans: Places, quote: int, trim: bool, margin: int, offsets: Ints, text: Bytes) -> int:
    """Copy fields out as a text column, undoubling quotes. With no room in `text`, only say how much is needed."""
    put = offsets[0] = 0
    if not len(text):
        for row in range(len(spans)):
            put += spans[row, 1] - spans[row, 0]
        return put + SHORT
    for row in range(len(offsets) - 1):
        at, end = int(spans[row, 0]), int(spans[row, 1])
        if at < end:
            at, end = at + margin, end - margin
        if quote >= 0 and at > 0 and data[np.uint64(at - 1)] == quote:
            while at < end:
                text[np.uint64(put)] = data[np.uint64(at)]
                put, at = put + 1, at + 1 + (data[np.uint64(at)] == quote)
        else:
            while trim and at < end and data[at] == _SPACE:
                at += 1
            while trim and at < end and data[end - 1] == _SPACE:
                end -= 1
            copy_text(data, at, end - at, text, put)
            put += end - at
        offsets[row + 1] = put
    return put


@kernel
def join_lines(offsets: Ints, data: Bytes, line_feeds: bool, text: Bytes) -> tuple[int, int]:
    """Copy each value, with one line feed at its end. Those within it become spaces, unless `line_feeds`.

    Returns the size and the number of lines.
    """
    put, lines = 0, len(offsets) - 1
    for row in range(len(offsets) - 1):
        at, end = offsets[row], offsets[row + 1]
        while end > at and (data[np.uint64(end - 1)] == _LF or data[np.uint64(end - 1)] == _CR):
            end -= 1
        while at < end:
            count = 0  # of the bytes before the next line feed, if a whole block can be copied
            if at + BLOCK <= len(data) and put + BLOCK <= len(text):
                marks = matches(data, at, _LF)
                count = min(lowest_bit(marks) if marks else BLOCK, end - at)
                for step in range(0, BLOCK, SHORT):
                    copy_short(data, at + step, text, put + step)
            if not count:
                count, text[put] = 1, data[at]
                if data[at] == _LF and line_feeds:
                    lines += 1
                elif data[at] == _LF:
                    text[put] = _SPACE
            at, put = at + count, put + count
        text[np.uint64(put)] = _LF
        put += 1
    return put, lines


@kernel
def find_lines(data: Bytes, lines: Places, opening: int) -> tuple[bool, bool]:
    """Where each line starts, and where its line feed is. `lines` has room for exactly those.

    Returns whether all is ASCII, and whether any line starts with the byte `opening`.
    """
    count, start, whole = 0, 0, len(data) - len(data) % BLOCK
    high, opened = 0, False
    for block in range(0, whole + 1, BLOCK):
        marks = 0
        if block < whole:
            marks = matches(data, block, _LF)
            high |= (outside(data, block, 0, 127) | outside(data, block + HALF, 0, 127)) << HALF
        else:
            for at in range(block, len(data)):
                marks |= int(data[at] == _LF) << (at - block)
                high |= data[at] > 127
        while marks:
            end = block + lowest_bit(marks)
            lines[np.uint64(count), 0], lines[np.uint64(count), 1] = start, end
            opened |= data[np.uint64(start)] == opening
            count, start, marks = count + 1, end + 1, marks & (marks - 1)
    return high == 0, opened


@kernel
def count_line_feeds(data: Bytes) -> int:
    count, whole = 0, len(data) - len(data) % BLOCK
    for block in range(0, whole, BLOCK):
        count += bit_count(matches(data, block, _LF))
    for at in range(whole, len(data)):
        count += data[at] == _LF
    return count
