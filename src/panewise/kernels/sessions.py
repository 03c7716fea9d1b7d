"""Session windows, as merges on a tape.

A key's sessions never touch, and lie in a tree ordered by start, so rows in any order cost O(log sessions). A heap of
deadlines is corrected lazily: a row that extends a session does not touch it. Where sessions can fire again, a second
tree for each key holds the bounds that have been published, to say what a firing replaces.
"""

from typing import NamedTuple

import numpy as np

from panewise.kernels import heap, treap
from panewise.kernels.arrays import Ints
from panewise.kernels.jit import Record, Records, kernel, step
from panewise.kernels.memory import AHEAD, prefetch
from panewise.kernels.tape import (
    ABSORB,
    ADD,
    CLEAR,
    READ,
    Int32s,
    Tape,
    allocate,
    bag,
    is_full,
    merge,
    release,
    slot_bag,
)

_ROWS_AT_ONCE = 1024
_BEFORE_ALL = -(2**63)
OPEN, PUBLISHED = 1, 2  # a node's role, which is 0 once it is free; with its key, the role names its tree

# One for each slot. `value` is the start, and `deadline` the priority of its one valid entry in the heap.
NODE = np.dtype(
    [
        ("value", np.int64),
        *treap.FIELDS,
        ("key", np.int32),
        ("end", np.int64),
        ("deadline", np.int64),
        ("role", np.int32),
        ("fired", np.int32),
    ]
)
# With `withdraws`, results that a row has outdated go at once, even if their session has yet to fire again.
HEAD = np.dtype(
    [
        (name, np.int64)
        for name in ("watermark", "lateness", "withdraws", "deadlines", "replaced", "skipped", "restoring")
    ]
)


class Sessions(NamedTuple):
    nodes: Records
    roots: Int32s
    deadlines: Ints
    results: Ints  # (key, start, end, the watermark then, whether it only withdraws those that it replaces)
    replaced: Ints  # (result, start, end)
    at: Record


@step
def _tree(key: int, role: int) -> int:
    return 2 * key + role - 1


@step
def _search(nodes: Records, node: int, start: int, end: int) -> int:
    """The topmost node that touches the span; or else the complement of the one to hang a new node from."""
    parent = 0
    while node:
        parent = node
        held = nodes[np.uint64(node)]
        if held.end < start:
            node = held.right + 0
        elif held.value > end:
            node = held.left + 0
        else:
            return node
    return ~parent


@step
def _add(sessions: Sessions, tape: Tape, parent: int, key: int, role: int, start: int, end: int) -> int:
    slot = allocate(tape)
    node = sessions.nodes[slot]
    node.key, node.role, node.value, node.end, node.deadline = key, role, start, end, 1 << 62
    treap.attach(sessions.nodes, sessions.roots, _tree(key, role), parent, slot, start < sessions.nodes[parent].value)
    return slot


@step
def _remove(sessions: Sessions, tape: Tape, slot: int) -> None:
    node = sessions.nodes[slot]
    treap.detach(sessions.nodes, sessions.roots, _tree(node.key + 0, node.role + 0), slot)
    node.role = 0
    bag(tape, CLEAR, slot_bag(slot), 0)
    release(tape, slot)


@step
def _deadline(at: Record, node: Record) -> int:
    return node.end - 1 + (at.lateness if node.fired else 0)  # type: ignore[no-any-return]


@step
def _schedule(sessions: Sessions, slot: int, deadline: int) -> None:
    sessions.nodes[slot].deadline = deadline
    heap.push(sessions.deadlines, sessions.at.deadlines, deadline, slot)
    sessions.at.deadlines += 1


@kernel
def run(
    sessions: Sessions,
    tape: Tape,
    keys: Ints,
    starts: Ints,
    ends: Ints,
    row_watermarks: Ints,
    start: int,
    skipped: Ints,
) -> int:
    """Take rows from `start` on, until the tape is full. Returns where to go on from: past `len(keys)` when done.

    `row_watermarks` has the watermark before each row, and after the last. Late rows are listed in `skipped`.
    When `restoring`, the rows are saved nodes of that role.
    """
    nodes, at = sessions.nodes, sessions.at
    row = start - 1
    while row < len(keys):
        row = _extend_lone_sessions(sessions, tape, keys, starts, ends, row_watermarks, row + 1)
        if is_full(tape):
            return row
        if (row_watermarks[row] > at.watermark or row == len(keys)) and not _advance(
            sessions, tape, max(row_watermarks[row], at.watermark)
        ):
            return row
        if row == len(keys):
            break
        key, role = keys[row], max(at.restoring, OPEN)
        slot = held = _search(nodes, sessions.roots[np.uint64(_tree(key, role))] + 0, starts[row], ends[row])
        if slot < 0:
            if ends[row] - 1 + at.lateness <= at.watermark and not at.restoring:
                skipped[at.skipped] = row
                at.skipped += 1
                continue
            slot, held = _add(sessions, tape, ~slot, key, role, starts[row], ends[row]), 0
            if role == PUBLISHED:
                continue
        node = nodes[np.uint64(slot)]
        node.value, node.end = min(node.value, starts[row]), max(node.end, ends[row])
        if node.left or node.right:
            _bridge(sessions, tape, slot)
        merge(tape, slot, held, ~row)
        bag(tape, ADD, slot_bag(slot), row)
        node.fired = node.end - 1 <= at.watermark
        outdates = at.withdraws and _search(nodes, _published(sessions, node), node.value, node.end) >= 0
        if (node.fired or outdates) and not at.restoring:
            _fire(sessions, tape, slot, at.watermark, not node.fired)
        deadline = _deadline(at, node)
        if deadline < node.deadline:
            _schedule(sessions, slot, deadline)
    return len(keys) + 1


@step
def _extend_lone_sessions(
    sessions: Sessions, tape: Tape, keys: Ints, starts: Ints, ends: Ints, row_watermarks: Ints, start: int
) -> int:
    """The commonest case: nothing is due, and a row touches its key's only session. Returns the first other row.

    It prefetches for every row, also for those that it leaves.
    """
    nodes, roots, at = sessions.nodes, sessions.roots, sessions.at
    takes_none = at.restoring != 0 or at.withdraws != 0 or at.deadlines == 0 or is_full(tape)
    due = _BEFORE_ALL if takes_none else sessions.deadlines[0, 0]
    row, stop = start, min(start + _ROWS_AT_ONCE, len(keys))
    while row < stop:
        index = np.uint64(row)
        if row + AHEAD < len(keys):
            prefetch(roots, _tree(keys[np.uint64(row + AHEAD)], OPEN))
            prefetch(nodes, roots[np.uint64(_tree(keys[np.uint64(row + AHEAD // 2)], OPEN))] + 0)
        slot = roots[np.uint64(_tree(keys[index], OPEN))] + 0
        node, first, end = nodes[np.uint64(slot)], starts[index], ends[index]
        is_lone = (slot != 0) & ((node.left | node.right | node.fired) == 0)
        if not (is_lone & (first <= node.end) & (end >= node.value) & (row_watermarks[index] < due)):
            break
        node.value, node.end = min(node.value, first), max(node.end, end)
        merge(tape, slot, slot, ~row)
        bag(tape, ADD, slot_bag(slot), row)
        row += 1
    if row > start:
        at.watermark = max(at.watermark, row_watermarks[row - 1])
    return row


@step
def _bridge(sessions: Sessions, tape: Tape, slot: int) -> None:
    """Merge into a session that has grown the ones that it now touches. All of them are below it in the tree."""
    nodes, node = sessions.nodes, sessions.nodes[slot]
    for later in range(2):
        while True:
            other = _search(nodes, (node.right if later else node.left) + 0, node.value, node.end)
            if other < 0:
                break
            merge(tape, slot, slot if later else other, other if later else slot)
            bag(tape, ABSORB, slot_bag(slot), slot_bag(other))
            _remove(sessions, tape, other)
            node.value, node.end = min(node.value, nodes[other].value), max(node.end, nodes[other].end)


@step
def _advance(sessions: Sessions, tape: Tape, watermark: int) -> bool:
    """Fire and free what is due, and leave a true deadline on top of the heap. False if the tape fills first."""
    at = sessions.at
    while at.deadlines:
        deadline, slot = sessions.deadlines[0, 0], sessions.deadlines[0, 1]
        node = sessions.nodes[slot]
        valid = node.role == OPEN and node.deadline == deadline
        actual = _deadline(at, node)
        if valid and actual == deadline and deadline > watermark:
            break
        if is_full(tape):
            return False
        heap.pop(sessions.deadlines, at.deadlines)
        at.deadlines -= 1
        if not valid:
            continue
        if actual != deadline:
            _schedule(sessions, slot, actual)
            continue
        if not node.fired:
            _fire(sessions, tape, slot, node.end - 2, False)
        if at.lateness and not node.fired:
            node.fired = 1
            _schedule(sessions, slot, deadline + at.lateness)
            continue
        if at.lateness:
            _remove(sessions, tape, _search(sessions.nodes, _published(sessions, node), node.value, node.end))
        _remove(sessions, tape, slot)
    at.watermark = watermark
    return True


@step
def _published(sessions: Sessions, node: Record) -> int:
    return sessions.roots[_tree(node.key + 0, PUBLISHED)] + 0  # type: ignore[no-any-return]


@step
def _fire(sessions: Sessions, tape: Tape, slot: int, watermark: int, withdrawing: bool) -> None:
    nodes, node, results, result = sessions.nodes, sessions.nodes[slot], sessions.results, tape.at.results
    results[0, result], results[1, result], results[2, result], results[3, result] = (
        node.key,
        node.value,
        node.end,
        watermark,
    )
    results[4, result] = withdrawing
    tape.at.results += 1
    merge(tape, ~result, slot, 0)
    bag(tape, READ, slot_bag(slot), result)
    if sessions.at.lateness:
        while True:
            old = _search(nodes, _published(sessions, node), node.value, node.end)
            if old < 0:
                break
            line = sessions.replaced[sessions.at.replaced]
            line[0], line[1], line[2] = result, nodes[old].value, nodes[old].end
            if line[1] != node.value or line[2] != node.end:
                sessions.at.replaced += 1
            _remove(sessions, tape, old)
        if not withdrawing:
            _add(sessions, tape, ~old, node.key + 0, PUBLISHED, node.value, node.end)
