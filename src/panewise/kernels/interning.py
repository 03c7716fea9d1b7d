"""Numbering distinct values, and reading them back.

A value has a 64-bit fingerprint. For a number, or up to seven bytes, that is the value itself; for longer bytes it is
a hash with its top bit set, and only then are bytes compared.
"""

import numpy as np

from panewise.kernels.arrays import Bools, Bytes, Ints
from panewise.kernels.jit import kernel, step
from panewise.kernels.memory import AHEAD, prefetch
from panewise.kernels.scanning import load_word

_CACHED_ROWS = 1 << 13


@step
def mix(word: int) -> int:
    """Spread a word's bits, so that any of them can serve as an index."""
    word = (word ^ ((word >> 32) & 0xFFFFFFFF)) * -0x61C8864680B583EB
    word = (word ^ ((word >> 29) & 0x7FFFFFFFF)) * -0x40A7B892E31B1A47
    return word ^ ((word >> 32) & 0xFFFFFFFF)


@step
def word_at(data: Bytes, at: int, end: int) -> int:
    """Up to eight bytes from `at`, with zeros from `end` on."""
    start = min(at, len(data) - 8)  # every array of bytes here has eight at least
    word: int = load_word(data, start) >> (8 * (at - start) & 63)
    return word if end - at >= 8 else word & ((1 << (8 * (end - at))) - 1)


@kernel
def fingerprint(offsets: Ints, data: Bytes, prints: Ints) -> None:
    for row in range(len(prints)):
        at, end = offsets[row], offsets[row + 1]
        if end - at < 8:
            prints[row] = word_at(data, at, end) | (end - at) << 56
        else:
            digest = end - at
            while at < end:
                digest = mix(digest ^ word_at(data, at, end))
                at += 8
            prints[row] = digest | -1 << 63


@kernel
def stir(prints: Ints, valid: Bools, digests: Ints, groups: int) -> None:
    """Take a column into each row's digest. With `groups`, it is the last, and digests become numbers below that."""
    for row in range(len(digests)):
        digest = np.uint64(digests[row] ^ prints[row] * valid[row]) * np.uint64(0x9E3779B97F4A7C15)
        digest ^= digest >> np.uint64(32)
        if groups:
            digest = (digest * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(32)) * np.uint64(groups) >> np.uint64(32)
        digests[row] = digest


@kernel
def intern(
    prints: Ints, valid: Bools, offsets: Ints, data: Bytes, table: Ints, seed: int, count: int,
    kept_offsets: Ints, kept: Bytes, ids: Ints, firsts: Ints,
) -> tuple[int, int]:  # fmt: skip
    """Fill `ids` with each value's number: 0 for null, and from `count` up for new ones, while `firsts` has room.

    `table` has a power of two of rows (fingerprint, number). `firsts` gets the row of each new value. `offsets` is
    empty if fingerprints are the values; otherwise the bytes of known values are in `kept`. Returns how many rows were
    numbered, and how many values were new.
    """
    mask, new = len(table) - 1, 0
    for index in range(len(prints)):
        row, found = np.uint64(index), 0
        if mask > _CACHED_ROWS and index + AHEAD < len(prints):
            prefetch(table, mix(prints[row + np.uint64(AHEAD)] ^ seed) & mask)
        if valid[row]:
            wanted = prints[row]
            place = mix(wanted ^ seed) & mask
            while True:
                found = table[np.uint64(place), 1]
                if found == 0:
                    if new == len(firsts):
                        return index, new
                    found = count + new
                    table[place, 0], table[place, 1], firsts[new] = wanted, found, index
                    new += 1
                    break
                if table[np.uint64(place), 0] == wanted:
                    if wanted >= 0 or len(offsets) == 0:
                        break
                    first = found if found < count else firsts[found - count]
                    starts, other = (kept_offsets, kept) if found < count else (offsets, data)
                    if _same(data, offsets[index], offsets[index + 1], other, starts[first], starts[first + 1]):
                        break
                place = (place + 1) & mask
        ids[row] = found
    return len(prints), new


@step
def _same(data: Bytes, at: int, end: int, other: Bytes, other_at: int, other_end: int) -> bool:
    same = end - at == other_end - other_at
    while same and at < end:
        same = word_at(data, at, end) == word_at(other, other_at, other_end)
        at, other_at = at + 8, other_at + 8
    return same


@kernel
def rehash(old: Ints, table: Ints, seed: int) -> None:
    mask = len(table) - 1
    for entry in range(len(old)):
        if old[entry, 1]:
            place = mix(old[entry, 0] ^ seed) & mask
            while table[place, 1]:
                place = (place + 1) & mask
            table[place, 0], table[place, 1] = old[entry, 0], old[entry, 1]
