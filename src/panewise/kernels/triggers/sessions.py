"""The loop over the rows of sessions. A key's sessions never touch, and lie in a tree ordered by start."""

from panewise.kernels import treap
from panewise.kernels.arrays import Ints
from panewise.kernels.jit import kernel, step
from panewise.kernels.memory import AHEAD, prefetch
from panewise.kernels.tape import Tape
from panewise.kernels.triggers.cells import Triggers, has_room
from panewise.kernels.triggers.contents import add, take_over
from panewise.kernels.triggers.firing import catch_up, on_bounds, on_row
from panewise.kernels.triggers.results import DELETE, chained, retract
from panewise.kernels.triggers.timers import cancel, leave_timer
from panewise.kernels.triggers.windows import close, find_session, open_session


@kernel
def run(
    triggers: Triggers, tape: Tape, start: int, keys: Ints, times: Ints, gaps: Ints, watermarks: Ints, skipped: Ints
) -> int:
    """Like `aligned.run`."""
    cells, roots, at = triggers.cells, triggers.roots, triggers.at
    for row in range(start, len(keys) + 1):
        if not catch_up(triggers, tape, watermarks[row], row == 0):
            return row
        if row == len(keys):
            break
        if not has_room(triggers, tape):
            return row
        if row + AHEAD < len(keys):
            prefetch(roots, keys[row + AHEAD])
            prefetch(cells, roots[keys[row + AHEAD // 2]] + 0)
        time, closing = times[row], times[row] + gaps[row] - 1
        at.newest = max(at.newest, time)
        slot = find_session(cells, roots[keys[row]] + 0, time, closing)
        if slot < 0 and closing + at.lateness <= at.watermark:
            skipped[at.skipped] = row
            at.skipped += 1
            continue
        if slot < 0 or time < cells[slot].pane or closing > cells[slot].closing:
            if slot < 0:
                slot = open_session(triggers, tape, keys[row], time, closing, ~slot)
            else:
                _extend(triggers, tape, slot, time, closing)
            on_bounds(triggers, tape, slot, time)
        add(triggers, tape, slot, ~row, time)
        cells[slot].open += 1
        on_row(triggers, tape, slot, time)
    return len(keys) + 1


@step
def _extend(triggers: Triggers, tape: Tape, slot: int, start: int, closing: int) -> None:
    """Grow a session to these bounds, and take in the others that they touch. All of those are below it in the tree."""
    cells, window = triggers.cells, triggers.cells[slot]
    while True:
        other = treap.last(cells, window.left + 0) if window.left and start < window.pane else 0
        if other == 0 or cells[other].closing + 1 < start:
            other = treap.first(cells, window.right + 0) if window.right and closing > window.closing else 0
            if other == 0 or cells[other].pane > closing + 1:
                break
        _join(triggers, tape, slot, other)
    window.pane, window.closing = min(window.pane, start), max(window.closing, closing)
    if triggers.at.withdraws:
        retract(triggers, tape, window, DELETE)


@step
def _join(triggers: Triggers, tape: Tape, slot: int, source: int) -> None:
    """Take in the session just before or after this one. The two count as having opened when the earlier one did."""
    cells, window, other = triggers.cells, triggers.cells[slot], triggers.cells[source]
    first, second = (other, window) if other.pane < window.pane else (window, other)
    leave_timer(cells, slot)
    window.alarm = cancel(cells, tape, window.alarm + 0)
    take_over(triggers, tape, slot, source)
    window.given, other.given = chained(cells, first.given + 0, second.given + 0), 0
    window.pane, window.closing, window.order = first.pane, second.closing, first.order
    window.early = min(window.early, other.early)
    window.count += other.count
    window.open += other.open
    close(triggers, tape, source)
