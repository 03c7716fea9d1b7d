"""Finding the members of JSON objects. Values are checked and located, and not converted."""

import numpy as np

from panewise.kernels.arrays import Bools, Bytes
from panewise.kernels.delimited import Places
from panewise.kernels.jit import kernel, step
from panewise.kernels.scanning import HALF, differences, either_matches, lowest_bit, outside

NULL = 0  # or absent
STRING = 1  # with no escape in it
NUMBER = 2
OBJECT = 3
OTHER = 4

_QUOTE, _BACKSLASH = 34, 92
_KEY, _COLON, _VALUE, _AFTER = range(4)  # what comes next
_LEAD, _LEAD_SIZE = 2, 3  # of a key: it with its colon and spaces, if those follow at once
_WORDS = np.frombuffer(b"null true false ", np.uint8)
_ESCAPES = np.isin(np.arange(256), list(b'"\\/bfnrtu'))
_HEX = np.isin(np.arange(256), list(b"0123456789abcdefABCDEF"))


@step
def _string_end(data: Bytes, at: int, end: int) -> int:
    """The index after the string that opens at `at`: negated if it has escapes, and 0 if it is not valid."""
    at, sign = at + 1, 1
    while at < end:
        if at + HALF <= len(data):
            marks = either_matches(data, at, _QUOTE, _BACKSLASH)
            at += lowest_bit(marks) if marks else HALF - 1
        if at < end and data[np.uint64(at)] == _QUOTE:
            return sign * (at + 1)
        if at + 1 < end and data[at] == _BACKSLASH:
            at, sign = at + 1, -1
            if not _ESCAPES[data[at]]:
                return 0
            for digit in range(at + 1, at + 5 if data[at] == 117 else at):
                if digit >= end or not _HEX[data[digit]]:
                    return 0
        at += 1
    return 0


@step
def _number_end(data: Bytes, at: int) -> int:
    """The index after the number at `at`, or 0 if it is not valid. Something other than a digit must follow."""
    at += int(data[np.uint64(at)] == 45)
    for part in range(3):  # whole, fraction, exponent
        if part == 1 and data[np.uint64(at)] == 46:
            at += 1
        elif part == 2 and (data[np.uint64(at)] | 32) == 101:
            at += 1 + int(data[at + 1] == 43 or data[at + 1] == 45)
        elif part:
            continue
        first = at
        while 48 <= data[np.uint64(at)] <= 57:
            at += 1
        if at == first or (part == 0 and at > first + 1 and data[np.uint64(first)] == 48):
            return 0
    return at


@step
def _usual_members(
    data: Bytes, at: int, end: int, key: int, keys: Places, kinds: Bytes, spans: Places, row: int
) -> tuple[int, int, int]:
    """Most members have the key that came next before, and a short string or a plain number. Take a run of those.

    Returns the last key taken, how far it has got, and what comes next.
    """
    while key < len(keys) and at + 3 * HALF <= len(data):
        index = np.uint64(key)
        size = keys[index, _LEAD_SIZE]
        value = at + size
        if lowest_bit(differences(data, int(keys[index, _LEAD]), at)) < size or value >= end:
            break
        if data[np.uint64(value)] == _QUOTE:
            kind, after = (
                STRING,
                value + 2 + lowest_bit(either_matches(data, value + 1, _QUOTE, _BACKSLASH) | 1 << HALF),
            )
            usual = data[np.uint64(after - 1)] == _QUOTE
        else:
            first = value + int(data[np.uint64(value)] == 45)
            others = outside(data, first, 48, 57)
            whole, fraction = lowest_bit(others), lowest_bit(others & (others - 1))
            has_point = data[np.uint64(first + whole)] == 46
            kind, after = NUMBER, first + (fraction if has_point else whole)
            usual = (whole > 0) & ((whole == 1) | (data[np.uint64(first)] != 48)) & (after < first + HALF)
            usual &= (data[np.uint64(after - 1)] != 46) & ((data[np.uint64(after)] | 32) != 101)
        if not usual or after >= end:
            return key, value, _VALUE
        kinds[index, np.uint64(row)] = kind
        spans[index, np.uint64(row), 0], spans[index, np.uint64(row), 1] = value, after
        if data[np.uint64(after)] != 44:
            return key, after, _AFTER
        key, at = key + 1, after + 1
    return key - 1, at, _KEY


@kernel
def find_members(data: Bytes, objects: Places, keys: Places, kinds: Bytes, spans: Places, good: Bools) -> int:
    """Locate each member of each object, by the number of its key, in `kinds[key, row]` and `spans[key, row]`.

    `data` ends with a line feed. `keys` gets where each key first occurs. An object is `good` if it is valid and at
    most 64 deep. Returns the number of keys, or -1 if there are more than `keys` can hold.
    """
    known = 0
    for row in range(len(objects)):
        at, end = int(objects[row, 0]), int(objects[row, 1])
        depth = arrays = start = kind = 0  # `arrays` has a bit for each level that is open: set for an array
        key, wanted, fresh, closed = -1, _VALUE, False, False
        if at < end and data[np.uint64(at)] == 123:
            at, depth, wanted, fresh = at + 1, 1, _KEY, True
        while at < end:
            if wanted == _KEY and depth == 1:
                last, at, wanted = _usual_members(data, at, end, key + 1, keys[:known], kinds, spans, row)
                fresh, key = fresh and last == key, last
                if wanted == _AFTER and at + 1 == end and data[np.uint64(at)] == 125:
                    at, closed = end, True
            if at >= end:
                break
            byte, after = data[np.uint64(at)], at + 1
            if byte == 32 or byte == 9 or byte == 13:
                at = after
                continue
            ended, opened = False, False
            if wanted == _COLON:
                after, wanted = after if byte == 58 else 0, _VALUE
            elif byte == 125 - 32 * (arrays & 1) and depth > 0 and (fresh or wanted == _AFTER):
                depth, arrays, ended, closed = depth - 1, arrays >> 1, True, depth == 1
            elif wanted == _AFTER:
                after, wanted = after if byte == 44 and depth > 0 else 0, _VALUE if arrays & 1 else _KEY
            elif wanted == _KEY:
                after, wanted = abs(_string_end(data, at, end)) if byte == _QUOTE else 0, _COLON
                if depth == 1 and after:
                    same = False
                    for _ in range(known):  # keys tend to come in the same order
                        key = key + 1 if key + 1 < known else 0
                        first, index = int(keys[np.uint64(key), 0]), 1
                        if keys[np.uint64(key), 1] - first == after - at:
                            while index < after - at and data[np.uint64(first + index)] == data[np.uint64(at + index)]:
                                index += 1
                        same = index == after - at
                        if same:
                            break
                    if not same:
                        if known == len(keys):
                            return -1
                        key, known = known, known + 1
                        lead = at - int(data[at - 1] == 32)  # the spaces around a key tend to be the same too
                        size = (
                            after + 1 + int(data[min(after + 1, end)] == 32) - lead if data[after] == 58 else 2 * HALF
                        )
                        keys[key, 0], keys[key, 1], keys[key, _LEAD], keys[key, _LEAD_SIZE] = at, after, lead, size
                        for other in range(len(objects)):
                            kinds[key, other] = NULL
            else:
                found, ended = OTHER, True
                if byte == 123 or (byte == 91 and depth > 0):
                    found, wanted = (OBJECT, _KEY) if byte == 123 else (OTHER, _VALUE)
                    after, arrays, ended, opened = after if depth < 64 else 0, arrays << 1 | (byte == 91), False, True
                elif depth == 0:
                    after = 0
                elif byte == _QUOTE:
                    after = _string_end(data, at, end)
                    found, after = STRING if after > 0 else OTHER, abs(after)
                elif byte < 97:
                    found, after = NUMBER, _number_end(data, at)
                else:
                    found, after = NULL if byte == 110 else OTHER, at
                    letter = 5 if byte == 116 else 10 if byte == 102 else 0
                    while _WORDS[letter] != 32 and data[after] == _WORDS[letter]:
                        letter, after = letter + 1, after + 1
                    after = after if _WORDS[letter] == 32 else 0
                if depth == 1:
                    start, kind = at, found
                depth += opened
            if not after:
                break
            if ended:
                wanted = _AFTER
                if depth == 1:
                    kinds[np.uint64(key), row] = kind
                    spans[np.uint64(key), row, 0], spans[np.uint64(key), row, 1] = start, after
            at, fresh = after, opened
        good[row] = closed and at == end
    return known
