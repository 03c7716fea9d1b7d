"""Release 0.1 ran every trigger and evictor on the general operator. This gives its state to the compiled one."""

import math
import pickle
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import column_of
from panewise.columns.schema import Schema
from panewise.kernels.triggers.cells import ENTRY, GIVEN, NO_TIMER, WINDOW
from panewise.kernels.triggers.saving import CONTENT_FIELDS
from panewise.operators.accumulators.accumulator_set import BAGGED, ROWS, AccumulatorSet
from panewise.operators.accumulators.base import Recording
from panewise.operators.contract import Snapshot
from panewise.operators.process.interpreted import Builtin, interpreted
from panewise.operators.process.values import typed_column
from panewise.operators.stored import restored
from panewise.state import key_names, pickles
from panewise.windows.aggregates import SPREADS
from panewise.windows.kinds import Session
from panewise.windows.windowing import Windowing

_INT, _FLOAT = pa.int64(), pa.float64()
_Contents = tuple[list[tuple[int, int, int]], dict[str, pa.Array]]  # each (window, role, time), and their accumulators


def as_triggered(snapshot: Snapshot, windowing: Windowing, input: Schema) -> Snapshot:
    windows, shared = snapshot.tables["windows"].combine_chunks(), snapshot.shared
    panes = windows["start_ms" if isinstance(windowing.kind, Session) else "number"]
    accumulators = AccumulatorSet(windowing.measures, input)
    if "rows" in snapshot.tables:
        held, saved = _entries(windows, snapshot.tables["rows"], accumulators, input)
    else:
        held, saved = _running(windows, accumulators, windowing, input)
    # A result that was published is known by its bounds alone, so it takes any row of the accumulators.
    cells = [(owner, role, 1, time_ms, 0, 0, 0) for owner, role, time_ms in held] + [
        (owner, GIVEN, 0, start_ms, end_ms - 1, 0, 0)
        for owner, emitted in enumerate(windows["emitted"].to_pylist())
        for start_ms, end_ms in emitted
    ]
    owners, *fields = map(column_of, np.array(cells, np.int64).reshape(-1, len(CONTENT_FIELDS)).T.copy())
    places = column_of(np.minimum(np.arange(len(cells)), len(saved[ROWS]) - 1))
    contents = dict(zip(CONTENT_FIELDS, [panes.take(owners), *fields], strict=True))
    contents |= {name: column.take(places) for name, column in saved.items()}
    keys = {name: windows[name] for name in key_names(len(windowing.keys))}
    clocks = {"watermark": shared["watermark_ms"], "newest": shared["newest_ms"], "now": shared["now_ms"]}
    return Snapshot(
        clocks | {"arrivals": max(shared["arrivals"] + 1, accumulators.arrivals), "made": None},
        {
            "triggers": pa.table(keys | {"pane": panes} | _trigger_state(windows)),
            "contents": pa.table({name: column.take(owners) for name, column in keys.items()} | contents),
        },
    )


def _trigger_state(windows: pa.Table) -> dict[str, pa.Array]:
    states: list[dict[str, int]] = [pickles.loads(state) if state else {} for state in windows["state"].to_pylist()]
    timers = zip(windows["timers"].to_pylist(), windows["cleanup_ms"].to_pylist(), strict=True)
    return {
        "closing": windows["last_ms"],
        "due": typed_column([min([*own, cleanup_ms]) for own, cleanup_ms in timers], _INT),
        "early": typed_column([state.get("next", NO_TIMER) for state in states], _INT),
        "count": typed_column([state.get("count", 0) for state in states], _INT),
        "open": windows["open_rows"],
        "alarm": typed_column([min(own, default=NO_TIMER) for own in windows["clock_timers"].to_pylist()], _INT),
        "expiry": windows["expires_ms"].fill_null(NO_TIMER),
        "order": column_of(np.arange(len(windows))),
    }


def _entries(windows: pa.Table, rows: pa.Table, accumulators: AccumulatorSet, input: Schema) -> _Contents:
    times_ms = dict(zip(rows["arrival"].to_pylist(), rows["time_ms"].to_pylist(), strict=True))
    held = sorted((arrival, owner) for owner, own in enumerate(windows["held"].to_pylist()) for arrival in own or ())
    saved = _from_rows(rows, [arrival for arrival, _ in held], accumulators, input)
    return [(owner, ENTRY, times_ms[arrival]) for arrival, owner in held], saved


def _running(windows: pa.Table, accumulators: AccumulatorSet, windowing: Windowing, input: Schema) -> _Contents:
    held = {owner: pickles.loads(own) for owner, own in enumerate(windows["held"].to_pylist()) if own}
    running = list(held.values())
    if "moved" in windows.column_names and running:  # the job has been edited too
        _, *places = windows["moved"][0].as_py()
        new = [interpreted(measure, input) for _, measure in windowing.measures]
        running = [[new[at].create() if was is None else own[was] for at, was in enumerate(places)] for own in running]
    return [(owner, WINDOW, 0) for owner in held], _from_accumulators(running, accumulators, windowing, input)


def _from_rows(
    table: pa.Table, arrivals: list[int], accumulators: AccumulatorSet, input: Schema
) -> dict[str, pa.Array]:
    """The saved accumulator of each of these rows alone, and then an empty one."""
    rows, numbers = restored(table, input.arrow, "arrival")
    places = {number: place for place, number in enumerate(numbers.tolist())}
    lifted = accumulators.lift(rows.take(typed_column([places[arrival] for arrival in arrivals], _INT)))
    indices = np.arange(len(arrivals), dtype=np.int32)
    merges, steps = np.zeros((2, len(indices), 3), np.int32)
    merges[:, 0], merges[:, 2] = indices + 1, ~indices
    steps[:, 1], steps[:, 2] = 2 * (indices + 1), indices
    accumulators.play(Recording(merges, steps, len(indices) + 1, 1, 0), lifted)
    return accumulators.save(np.append(indices.astype(np.int64) + 1, 0))


def _from_accumulators(
    held: Sequence[list[Any]], accumulators: AccumulatorSet, windowing: Windowing, input: Schema
) -> dict[str, pa.Array]:
    # Where no aggregate counts rows or values, it matters only whether there were any.
    saved, some = {}, {ROWS: column_of(np.ones(len(held), np.int64))}
    for index, (_, measure) in enumerate(windowing.measures):
        own, aggregate = [each[index] for each in held], interpreted(measure, input)
        counts = str(replace(measure, function="count"))
        if f"python {measure}" in accumulators.names or measure.function in BAGGED:
            fields = [
                typed_column(list(map(pickle.dumps, own)), pa.large_binary()),
                pa.nulls(len(own), aggregate.value_type),
            ]
            saved[f"python {measure}"] = pa.StructArray.from_arrays(fields, ["pickle", "type"])
        elif measure.function in ("sum", "avg"):
            kind = aggregate.value_type
            kind = _FLOAT if pa.types.is_floating(kind) else pa.decimal128(38, getattr(kind, "scale", 0))
            saved[counts] = typed_column([count for count, _ in own], _INT)
            saved[str(replace(measure, function="sum"))] = typed_column([total for _, total in own], kind)
        elif measure.function in SPREADS:
            moments = [list(each or (0, 0, 0, 0)) for each in own]
            saved[str(replace(measure, function="var_pop"))] = typed_column(moments, pa.list_(_FLOAT, 4))
        else:
            saved[str(measure)] = _column(aggregate, own)
            if measure.function in ("min", "max"):
                some[counts] = typed_column([int(each is not None) for each in own], _INT)
    return some | saved


def _column(aggregate: Builtin, held: list[Any]) -> pa.Array:
    function, kind = aggregate.measure.function, aggregate.value_type
    if function == "count":
        return typed_column(held, _INT)
    if function in ("min", "max"):
        return typed_column(list(map(aggregate.result, held)), kind)
    arrivals = typed_column([own[0] + 1 if own else 0 for own in held], _INT)
    ranks = arrivals
    if function in ("min_by", "max_by"):
        ranks = typed_column([own and (own[2][1] if len(own[2]) > 1 else math.nan) for own in held], aggregate.by_type)
    values = typed_column([own and own[1] for own in held], kind)
    return pa.StructArray.from_arrays([arrivals, ranks, values], ["arrival", "rank", "value"])
