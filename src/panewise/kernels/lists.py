"""A doubly linked list of rows for each key. Id 0 is no row."""

import numpy as np

from panewise.kernels.arrays import Ints
from panewise.kernels.jit import Records, kernel, step
from panewise.kernels.memory import AHEAD, prefetch

LIST = np.dtype([(name, np.int32) for name in ("first", "last", "count")])  # by key
LINK = np.dtype([(name, np.int32) for name in ("key", "before", "after")])  # by row; `key` is 0 outside any list


@step
def link(lists: Records, links: Records, key: int, row: int, before: int) -> None:
    """Put a row in its key's list after `before`, or first if that is 0."""
    own = lists[key]
    after = links[before].after if before else own.first
    links[row].key, links[row].before, links[row].after = key, before, after
    if before:
        links[before].after = row
    else:
        own.first = row
    if after:
        links[after].before = row
    else:
        own.last = row
    own.count += 1


@step
def unlink(lists: Records, links: Records, row: int) -> None:
    own, before, after = lists[links[row].key], links[row].before, links[row].after
    if before:
        links[before].after = after
    else:
        own.first = after
    if after:
        links[after].before = before
    else:
        own.last = before
    own.count -= 1
    links[row].key = 0


@kernel
def append(lists: Records, links: Records, keys: Ints, rows: Ints) -> None:
    """Put each row last in its key's list, unless it is there already."""
    for index, key in enumerate(keys):
        if index + AHEAD < len(keys):
            prefetch(lists, keys[index + AHEAD])
        if links[rows[index]].key == 0:
            link(lists, links, key, rows[index], lists[key].last + 0)


@kernel
def remove(lists: Records, links: Records, rows: Ints) -> None:
    for row in rows:
        if links[row].key:
            unlink(lists, links, row)


@kernel
def members(lists: Records, links: Records, keys: Ints, rows: Ints) -> None:
    """The rows of these keys, one list after another."""
    count = 0
    for key in keys:
        row = lists[key].first
        while row:
            rows[count], count, row = row, count + 1, links[row].after


@kernel
def replace(lists: Records, links: Records, keys: Ints, rows: Ints, replaced: Ints) -> None:
    """For lists of one row at most: each row takes the place of its key's, and row 0 leaves the key with none."""
    for index, key in enumerate(keys):
        if index + AHEAD < len(keys):
            prefetch(lists, keys[index + AHEAD])
        replaced[index] = lists[key].last
        if replaced[index]:
            unlink(lists, links, replaced[index])
        if rows[index]:
            link(lists, links, key, rows[index], 0)
