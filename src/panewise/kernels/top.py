"""The best rows of each key, as they change. Rows are taken in steps, and each step's net changes are written out."""

from typing import NamedTuple

import numpy as np

from panewise.kernels import treap
from panewise.kernels.arrays import AnyArray, Bools, Ints
from panewise.kernels.jit import Record, Records, kernel, step
from panewise.kernels.memory import AHEAD, prefetch
from panewise.kernels.ordered import Trees, compare, drop, find, insert, remove

ROW_NUMBER, RANK, DENSE_RANK = range(3)
_INSERT, _UPDATE_BEFORE, _UPDATE_AFTER, _DELETE = range(4)

# By row. `rank` is the one that was given out, or 0, and `next` is the row that was given out after it. `was` is the
# given row that this one updates, as long as `step` is the present step.
PLACE = np.dtype([("step", np.int64), *((name, np.int32) for name in ("rank", "next", "coming", "was", "stays"))], True)
SHOWN = np.dtype([(name, np.int32) for name in ("first", "count", "touched")])  # by key
HEAD = np.dtype(
    [
        (name, np.int64)
        for name in (
            *("n", "function", "sort_columns"),
            "keeps_all",  # whether rows may be retracted, so that any may yet be among the best
            "by_place",  # whether an update pairs the rows that have one place, rather than a row with its new self
            *("numbered", "whole"),  # whether a row is given again when its rank changes; or when any row has
            *("row", "step", "touched", "given", "giving", "retracted", "changes"),
        )
    ]
)


class Top(NamedTuple):
    places: Records
    shown: Records
    touched: Ints  # the keys of this step
    changes: Ints  # lines of rows, ranks, codes, and the input rows that ended their steps
    at: Record


@kernel
def run(trees: Trees, top: Top, keys: Ints, rows: Ints, ops: AnyArray, ends: Bools) -> int:
    """Go on from `at.row`. A step ends after each row in `ends`. Returns the room that it lacks, or 0 when done."""
    at = top.at
    while True:
        while at.giving and at.given < at.touched:
            key = top.touched[at.given]
            total = trees.nodes[trees.roots[key]].total
            needed: int = top.shown[key].count + (min(total, at.n) if at.function == ROW_NUMBER else total)
            if at.changes + needed > top.changes.shape[1]:
                return needed
            _give(trees, top, key)
            at.given += 1
        if at.giving:
            at.giving = at.given = at.touched = at.retracted = 0
            at.step += 1
        if at.row == len(keys):
            return 0
        if at.row + AHEAD < len(keys):
            prefetch(trees.roots, keys[at.row + AHEAD])
            prefetch(trees.nodes, trees.roots[keys[at.row + AHEAD // 2]] + 0)
        key = keys[at.row]
        if _take(trees, top, key, rows[at.row], ops[at.row]) and not top.shown[key].touched:
            top.shown[key].touched, top.touched[at.touched] = 1, key
            at.touched += 1
        if at.row + 1 < len(keys) and keys[at.row + 1] != key:
            at.retracted = 0
        at.giving = ends[at.row]
        at.row += 1


@step
def _take(trees: Trees, top: Top, key: int, row: int, op: int) -> bool:
    """Says whether the key's rows have changed."""
    at, nodes = top.at, trees.nodes
    was, at.retracted = at.retracted, 0
    if op & 1:
        node = find(trees, key, row)
        drop(trees, row)
        if node == 0:
            return False
        remove(trees, key, node)
        if op == _UPDATE_BEFORE:
            at.retracted = _given_as(top, node)
        return True
    if not at.keeps_all and at.function == ROW_NUMBER and nodes[trees.roots[key]].total >= at.n:
        worst = treap.last(nodes, trees.roots[key] + 0)
        lead = compare(trees, row, worst, len(trees.order))
        if lead > 0 or (lead == 0 and not trees.at.latest_first):
            drop(trees, row)
            return False
        remove(trees, key, worst)
    insert(trees, key, row, 1)
    if op == _UPDATE_AFTER:
        top.places[row].was, top.places[row].step = was, at.step
    return True


@step
def _given_as(top: Top, row: int) -> int:
    place = top.places[row]
    if place.rank:
        return row
    return place.was + 0 if place.step == top.at.step else 0


@step
def _write(top: Top, row: int, rank: int, op: int) -> None:
    line = top.at.changes
    top.changes[0, line], top.changes[1, line], top.changes[2, line] = row, rank, op
    top.changes[3, line] = top.at.row - 1
    top.at.changes += 1


@step
def _replace(top: Top, old: int, new: int) -> None:
    if old:
        _write(top, old, top.places[old].rank + 0, _UPDATE_BEFORE if new else _DELETE)
    if new:
        _write(top, new, top.places[new].coming + 0, _UPDATE_AFTER if old else _INSERT)


@step
def _rank(trees: Trees, top: Top, best: int) -> int:
    """Note the coming rank of each of the best rows. Returns the first row that is not among them."""
    at, row, previous, rank, position = top.at, best, 0, 0, 0
    while row:
        position += 1
        if at.function == ROW_NUMBER or previous == 0 or compare(trees, previous, row, at.sort_columns):
            rank = rank + 1 if at.function == DENSE_RANK else position
        if rank > at.n:
            break
        top.places[row].coming = rank
        top.places[_given_as(top, row)].stays = 1
        previous, row = row, treap.following(trees.nodes, row)
    return row


@step
def _give(trees: Trees, top: Top, key: int) -> None:
    """Write how a key's best rows differ from those that were given out."""
    at, nodes, places, shown = top.at, trees.nodes, top.places, top.shown[key]
    best = treap.first(nodes, trees.roots[key] + 0)
    end = _rank(trees, top, best)
    old, new = shown.first + 0, best
    while old and not at.by_place:
        if not places[old].stays:
            _replace(top, old, 0)
        old = places[old].next + 0
    while new != end:
        was = old if at.by_place else _given_as(top, new)
        if was != new or at.whole or (at.numbered and places[new].rank != places[new].coming):
            _replace(top, was, new)
        old, new = places[old].next + 0, treap.following(nodes, new)
    while old:
        _replace(top, old, 0)
        old = places[old].next + 0

    old, new = shown.first + 0, best
    while old:
        places[old].rank = places[old].stays = 0
        old = places[old].next + 0
    shown.first, shown.count, shown.touched = 0 if best == end else best, 0, 0
    while new != end:
        after = treap.following(nodes, new)
        places[new].rank, places[new].next = places[new].coming, 0 if after == end else after
        shown.count, new = shown.count + 1, after
    while end and not at.keeps_all:
        after = treap.following(nodes, end)
        remove(trees, key, end)
        end = after
