"""The tape, which keeps window logic and aggregates apart.

A window kernel computes nothing. It hands out numbered slots, and writes down what is to be done with them. Each
accumulator then plays the tape over its own array in one tight loop. So every kind of window works with every
aggregate, a user's included, and neither is compiled for the other.

A merge (target, first, second) sets slot `target` to `first` combined with `second`. Slot 0 is always empty. A negative
`second` stands for input row `~second`. A negative `target` is result number `~target`, kept at the array's far end.

Distinct counts and percentiles cannot merge in constant time, but they can subtract. They play a second tape, of
steps on bags: one bag for each slot, and one for each key's current window.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from panewise.kernels.jit import Record, step

Int32s = NDArray[np.int32]

# Steps (step, bag, argument). ADD takes a row, ABSORB and REMOVE a slot's bag, and READ the number of a result.
ADD, ABSORB, REMOVE, CLEAR, READ = range(5)

HEAD = np.dtype([(name, np.int64) for name in ("merges", "steps", "results", "slots", "free", "with_bags")])
_ENOUGH_MERGES = 1 << 18
_ENOUGH_RESULTS = 1 << 16
SLACK = _ENOUGH_MERGES + 16  # how far `is_full` lets the tapes run


class Tape(NamedTuple):
    merges: Int32s
    steps: Int32s
    free: Int32s  # a stack of slots to use again
    at: Record  # how much of each array is in use


@step
def merge(tape: Tape, target: int, first: int, second: int) -> None:
    line = np.uint64(tape.at.merges)
    tape.merges[line, 0], tape.merges[line, 1], tape.merges[line, 2] = target, first, second
    tape.at.merges += 1


@step
def bag(tape: Tape, what: int, which: int, argument: int) -> None:
    if tape.at.with_bags:
        line = tape.at.steps
        tape.steps[line, 0], tape.steps[line, 1], tape.steps[line, 2] = what, which, argument
        tape.at.steps += 1


@step
def slot_bag(slot: int) -> int:
    return 2 * slot


@step
def key_bag(key: int) -> int:
    return 2 * key + 1


@step
def allocate(tape: Tape) -> int:
    """A slot whose contents are stale: its first merge must not read it."""
    if tape.at.free:
        tape.at.free -= 1
        return np.int64(tape.free[np.uint64(tape.at.free)])  # type: ignore[return-value]
    tape.at.slots += 1
    return tape.at.slots - 1  # type: ignore[no-any-return]


@step
def release(tape: Tape, slot: int) -> None:
    tape.free[np.uint64(tape.at.free)] = slot
    tape.at.free += 1


@step
def is_full(tape: Tape) -> bool:
    """Whether to stop and have the tape played, which keeps it and the batches of results small."""
    return tape.at.merges + tape.at.steps >= _ENOUGH_MERGES or tape.at.results >= _ENOUGH_RESULTS  # type: ignore[no-any-return]
