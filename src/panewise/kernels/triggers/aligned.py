"""The loop over the rows of aligned and global windows."""

from panewise.kernels.arrays import Ints
from panewise.kernels.jit import kernel, step
from panewise.kernels.panes.cells import find
from panewise.kernels.tape import Tape
from panewise.kernels.triggers.cells import ENDLESS, NO_TIMER, RUN, Triggers, has_room, new_cell
from panewise.kernels.triggers.contents import add, has_rows
from panewise.kernels.triggers.firing import catch_up, has_expired, on_bounds, on_row, quiet_rows, refresh
from panewise.kernels.triggers.windows import close, end_run, open_aligned


@kernel
def run(
    triggers: Triggers, tape: Tape, start: int, keys: Ints, times: Ints, firsts: Ints, lasts: Ints, places: Ints,
    closings: Ints, watermarks: Ints, skipped: Ints,
) -> int:  # fmt: skip
    """Take rows from `start` on, while there is room. Returns where to go on from: past `len(keys)` when done.

    A row's last window closes at `closings[places[row]]`, and its others at the items before that. `watermarks` has one
    before each row, and one after the last. Rows that no window takes are listed in `skipped`.
    """
    cells, at = triggers.cells, triggers.at
    for row in range(start, len(keys) + 1):
        if not catch_up(triggers, tape, watermarks[row], row == 0):
            return row
        if row == len(keys):
            break
        if not has_room(triggers, tape):
            return row
        key = triggers.keys[keys[row]]
        at.newest = max(at.newest, times[row])
        if key.slack and key.first == firsts[row] and key.last == lasts[row]:
            if key.run == 0:
                key.run = key.top if key.spread == 1 else new_cell(cells, tape, RUN)
            add(triggers, tape, key.run, ~row, times[row])
            if key.spread > 1:
                at.longest_run = max(at.longest_run, cells[key.run].size)
            key.rows += 1
            key.slack -= 1
        else:
            end_run(triggers, tape, keys[row])
            key.first, key.last = firsts[row], lasts[row]
            if not _begin_run(triggers, tape, keys[row], row, times[row], closings, places[row]):
                skipped[at.skipped] = row
                at.skipped += 1
    return len(keys) + 1


@step
def _begin_run(triggers: Triggers, tape: Tape, number: int, row: int, time: int, closings: Ints, place: int) -> bool:
    """Give a row to each of its windows, latest first. Says whether there was one."""
    cells, at, key = triggers.cells, triggers.at, triggers.keys[number]
    spread = 0
    while spread <= key.last - key.first and closings[place - spread] + at.lateness > at.watermark:
        spread += 1
    key.spread, key.slack, later = spread, ENDLESS if spread else 0, 0
    for back in range(spread):
        slot = cells[later].before + 0 if later else 0
        if slot == 0:
            slot = find(cells, triggers.buckets, key.last - back, number)
        if slot and has_expired(triggers, slot, time):
            close(triggers, tape, slot)
            slot = 0
        if slot == 0:
            slot = open_aligned(triggers, tape, number, key.last - back, closings[place - back])
            on_bounds(triggers, tape, slot, time)
        if at.ttl:
            refresh(triggers, tape, slot, time)
        if later:
            cells[later].before = slot
        else:
            key.top = slot
        later, window = slot, cells[slot]
        add(triggers, tape, slot, ~row, time)
        if back == spread - 1:
            window.open += 1
        on_row(triggers, tape, slot, time)
        key.slack = min(key.slack, quiet_rows(at, window))
        if window.due == NO_TIMER and not has_rows(window):  # nothing else would close it, and a new one is like it
            close(triggers, tape, slot)
            key.slack = 0
    return spread > 0


@kernel
def end_runs(triggers: Triggers, tape: Tape, start: int, keys: Ints) -> int:
    """End the runs of these keys. Returns as `run` does."""
    for index in range(start, len(keys)):
        if not has_room(triggers, tape):
            return index
        end_run(triggers, tape, keys[index])
    return len(keys) + 1
