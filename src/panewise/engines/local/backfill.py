"""Filling an edited job's new windows and aggregates from the rows that its source can give again.

A second dataflow takes the same rows as the job had taken, and gives out nothing. Its state is used only if it has come
to the very watermarks of the checkpoint, so that no result is given twice or left out.
"""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial

from panewise.connectors.widening_rows import part_of
from panewise.engines.local.driver import wall_clock_ms
from panewise.engines.local.read_ahead import ReadAhead
from panewise.errors import CheckpointError, FunctionError, InputError
from panewise.plan.watermarks import AssignWatermarks
from panewise.plan.window import Window
from panewise.runtime.dataflow import Dataflow
from panewise.runtime.edits.verdict import Verdict
from panewise.runtime.endpoints import Extent, Result, digest_of_first
from panewise.runtime.runner import RunnerState
from panewise.runtime.saved_job import SavedJob
from panewise.runtime.settings import Settings
from panewise.windows.grid import NEVER
from panewise.windows.kinds import Aligned

MOST_ROWS = 100_000_000  # the job gives no results while it reads them again
_POLL_S = 0.1
_PATIENCE_S = 15  # after so long without one of the rows, the source is taken to have lost the rest


def backfilled(job: Dataflow, settings: Settings, saved: SavedJob, verdict: Verdict) -> SavedJob | None:
    """The migrated state with its incomplete steps whole, if the source still has all their rows."""
    plan = job.plan
    if not verdict.can_fill or not (extents := _extents(job, saved, verdict)):
        return None
    (source,) = job.sources
    job.notices(f"reading {sum(rows for rows, _ in extents.values()):,} rows of {source.source} again")
    quiet = Settings(lambda reject: None, memory=settings.memory, threads=settings.threads, notice=lambda text: None)
    kept = {id: state for id, state in saved.steps.items() if id not in verdict.incomplete}
    timers = [plan.ids[node] for node in plan.steps if isinstance(node, AssignWatermarks) and plan.ids[node] in kept]
    watermark = min((kept[id].watermarks[-1] for id in timers), default=NEVER)
    with closing(Dataflow(plan, replace(quiet, on_error=settings.on_error))) as replay:
        try:
            for _ in _replayed(replay, job, extents, settings.threads, watermark):
                pass
        except (InputError, FunctionError) as error:
            job.notices(f"the earlier rows cannot be had: {error}")
            return None
        again = replay.save(whole=True)
    if replay.sources[0].extents != extents or any(_reached(kept[id]) != _reached(again.steps[id]) for id in timers):
        job.notices(f"the earlier rows cannot be had: {source.source} no longer gives them as it did")
        return None
    rejected = {id: state.counts.get("rejected", 0) for id, state in saved.steps.items()}
    steps = {
        id: replace(state, counts=state.counts | {"rejected": rejected.get(id, 0)})
        for id, state in again.steps.items()
        if id in verdict.incomplete or ("anchors" in verdict.now[id] and id not in kept)
    }
    return replace(saved, steps=kept | steps)


def _extents(job: Dataflow, saved: SavedJob, verdict: Verdict) -> dict[str, Extent] | None:
    """What the job had read of each partition, if reading that again would give the same state."""
    own = saved.sources.get(job.sources[0].step.id, {})
    extents = {name: Extent(*extent) for name, extent in (own.get("extents") or {}).items()}
    if own.get("ended") or sum(extent.rows for extent in extents.values()) > MOST_ROWS:
        return None
    timers = [node for node in job.plan.steps if isinstance(node, AssignWatermarks)]
    incomplete = [node for node in job.plan.steps if job.plan.ids[node] in verdict.incomplete]
    # Which rows were late may differ. That matters only where a late row could still have joined an open window.
    in_order = len(extents) == 1 and all(node.idle_ms is None for node in timers)
    windows = [node.windowing.kind for node in incomplete if isinstance(node, Window)]
    return extents if in_order or all(isinstance(kind, Aligned) for kind in windows) else None


def _reached(timer: RunnerState) -> tuple[int, object]:
    return timer.watermarks[-1], timer.snapshot and timer.snapshot.shared.get("greatest")


def _replayed(
    replay: Dataflow, job: Dataflow, extents: dict[str, Extent], threads: int, watermark: int
) -> Iterator[Result]:
    (source,), deadline = replay.sources, time.monotonic() + _PATIENCE_S
    wanted = {name: extent.rows for name, extent in extents.items()}
    with closing(ReadAhead(replay, threads, replay.control)) as reading:
        while any(wanted.values()) and time.monotonic() < deadline:
            if job.control.stop.is_set():
                raise CheckpointError(
                    "The job was stopped while it read its source again. Its checkpoint is unchanged."
                )
            if (arrival := reading.take([source], _POLL_S)) is None:
                continue
            prepared = arrival.prepared.result()
            if arrival.raw_chunk is None:
                return
            name, parsed = arrival.raw_chunk.progress.partition, prepared[0].parsed
            if (count := min(wanted.get(name, 0), len(parsed.rows))) < len(parsed.rows):
                prepared = source.prepare(replace(arrival.raw_chunk, parse=partial(part_of, parsed, slice(0, count))))
            if count:
                if wanted[name] == extents[name].rows and digest_of_first(parsed) != extents[name].first:
                    return
                wanted[name] -= count
                source.note(prepared[0])
                yield from replay.feed(source, prepared, wall_clock_ms())
                deadline = time.monotonic() + _PATIENCE_S
    if watermark > NEVER:
        yield from replay.advance(source, wall_clock_ms(), watermark)
    yield from replay.settle()
