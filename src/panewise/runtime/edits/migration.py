"""Moving saved state to the steps of an edited job, as a verdict says."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from panewise.columns.changes import OP, without_op
from panewise.columns.schema import Field, Role, Schema, is_derived
from panewise.columns.values import batch_of
from panewise.operators.accumulators.accumulator_set import ROWS, earlier_rows, part_names
from panewise.operators.contract import Snapshot
from panewise.operators.join.marks import FIRST, copied_name, copies_in, copy_name
from panewise.operators.stored import with_keys
from panewise.planner.description import Json
from panewise.planner.lineage import is_passed_on, without_widths
from panewise.planner.physical import PhysicalPlan
from panewise.runtime.cutoff import Cutoff
from panewise.runtime.edits.comparison import verdict_on
from panewise.runtime.edits.verdict import Verdict
from panewise.runtime.runner import RunnerState
from panewise.runtime.saved_job import SavedJob
from panewise.windows.aggregates import Measure
from panewise.windows.grid import NEVER

_ROW = "row."  # before the names of the columns of rows that are held
_WINDOWS = "windows"  # the table of the operator that keeps its accumulators by position
Picks = list[tuple[str, str]]  # each column's new name and its old one


def verdict_for(plan: PhysicalPlan, saved: SavedJob, owed: Sequence[str] = ()) -> Verdict:
    measures = {step["id"]: step.get("measures", ()) for step in saved.plan}
    states = {id: _outline(state, measures.get(id, ())) for id, state in saved.steps.items()}
    return verdict_on(plan, saved.plan, states, owed)


def _outline(state: RunnerState, measures: Sequence[Json]) -> Json:
    flags = {_flag(each["name"]) for each in measures}
    return {
        "shared": (state.snapshot or Snapshot()).shared,
        "inputs": state.inputs,
        "watermarks": state.watermarks,
        "whole": not state.cutoff and flags.isdisjoint((state.inputs[0] or Schema()).names),
    }


def migrated(saved: SavedJob, verdict: Verdict) -> SavedJob:
    sources = {
        new: _source(saved.sources[old], verdict, new, afresh=new in verdict.replaced)
        for new, old in verdict.sources.items()
    }
    steps = {new: _step(saved.steps[old], verdict, new) for new, old in verdict.kept.items() if old in saved.steps}
    for id, cutoff in verdict.cutoffs.items():
        count = len(verdict.now[id]["inputs"])
        steps[id] = RunnerState(
            [None] * count, [NEVER] * (count + 1), {}, Snapshot(), [], None if cutoff == Cutoff() else cutoff
        )
    results = {new: saved.totals["results"].get(old, 0) for new, old in verdict.kept.items()}
    waiting = [new for new, old in verdict.kept.items() if old in saved.totals.get("newcomers", ())]
    totals = {"results": results, "moved": True, "newcomers": verdict.newcomers + waiting}
    return SavedJob(saved.plan, sources, steps, saved.totals | totals)


def _source(saved: Json, verdict: Verdict, id: str, *, afresh: bool) -> Json:
    """Each branch goes on with what an old one has learnt of the columns that both read alike."""
    branches = {}
    for index, scan in enumerate(step for step in verdict.now.values() if step.get("source") == id):
        alike = {
            old: [
                name for name in own["decoder"]["readers"] if _reading(verdict.then[old], name) == _reading(scan, name)
            ]
            for old, own in saved["branches"].items()
        }
        readers = {name: saved["branches"][old]["decoder"]["readers"][name] for old in alike for name in alike[old]}
        decoders = [own["decoder"] for own in saved["branches"].values()]
        known = scan["declared"] or dict.fromkeys(name for decoder in decoders for name in decoder["columns"])
        columns = [name for name in known if _reading(scan, name)[0]]
        rejected = 0 if index else sum(own["rejected"] for own in saved["branches"].values())
        decoder = decoders[0] | {"columns": columns, "readers": readers}
        branches[scan["id"]] = {"decoder": decoder, "rejected": rejected, "added": 0}
    return saved | {"branches": branches} | ({"position": None, "ended": False, "extents": None} if afresh else {})


def _reading(scan: Json, name: str) -> tuple[str | None, str | None]:
    hint = scan["hints"].get(name.casefold(), "VALUE" if scan["rest"] else None)
    return hint, (scan["declared"] or {}).get(name)


def _step(state: RunnerState, verdict: Verdict, id: str) -> RunnerState:
    old, new, moved = verdict.then[verdict.kept[id]], verdict.now[id], verdict.measures.get(id, [])
    picks = [
        _field_picks(schema or Schema(), before, after, _paired_columns(old, new, moved))
        for schema, before, after in zip(state.inputs, old["columns"], new["columns"], strict=True)
    ]
    key_order, key_count = _key_order(old["keys"], new["keys"]), len(old["keys"])
    if copied := [copied_name(field) for field in copies_in(state.inputs[0] or Schema())]:  # the keys after a lookup
        kept = _picks(copied, old["columns"][0], new["columns"][0], {})
        picks[0] += [(copy_name(now), copy_name(then)) for now, then in kept]
        key_order, key_count = [copied.index(then) for _, then in kept], len(copied)
    elif old.get("keyed_by_rows") and state.inputs[0] is not None:
        whole = without_op(state.inputs[0]).names
        key_order, key_count = [whole.index(then) for _, then in picks[0] if then != OP], len(whole)
    gained = {index: new["measures"][index]["name"] for index, place in enumerate(moved) if place is None}
    for each, place in zip(new["measures"], moved, strict=False):
        if place is not None and (flag := _flag(old["measures"][place]["name"])) in (state.inputs[0] or Schema()).names:
            picks[0].append((_flag(each["name"]), flag))
    # Until rows show the new columns, any that the step names is null.
    aliases = dict(zip(old["aliases"], new["aliases"], strict=False))
    inputs = [
        schema if schema is None else _schema(schema, own, aliases)
        for schema, own in zip(state.inputs, picks, strict=True)
    ]
    journal = [(side, replace(batch, rows=_picked(batch.rows, picks[side]))) for side, batch in state.journal]
    snapshot = state.snapshot or Snapshot()
    names, arriving = _accumulator_names(old, new, moved), (state.inputs[0] or Schema()).names
    tables = {_renamed(name, names): _table(table, picks, names, arriving) for name, table in snapshot.tables.items()}
    if key_order is not None:
        tables = {name: with_keys(table, key_count, key_order) for name, table in tables.items()}
    if moved and moved != list(range(len(old["measures"]))) and _WINDOWS in tables:
        tables[_WINDOWS] = _with_constant(tables[_WINDOWS], "moved", [len(old["measures"]), *moved])
    shared = snapshot.shared | ({"made": None} if "made" in snapshot.shared else {})
    if gained and inputs[0] is not None:
        flags = (Field(_flag(name), pa.bool_(), role=Role.HIDDEN) for name in gained.values())
        inputs[0] = inputs[0].with_fields([*inputs[0], *flags])
    marking = partial(_marked, gained) if gained else None
    return replace(state, inputs=inputs, journal=journal, snapshot=Snapshot(shared, tables), after_journal=marking)


def _flag(measure: str) -> str:
    return str(earlier_rows(measure).where)


def _paired_columns(old: Json, new: Json, moved: Sequence[int | None]) -> dict[str, str]:
    """For a step that only its name ties to its state: the old meanings of its keys and operands, by the new ones."""
    if _key_order(old["keys"], new["keys"]) is not None:
        return {}
    pairs = dict(zip(new["keys"], old["keys"], strict=True))
    for measure, place in zip(new["measures"], moved, strict=False):
        for role in ("column", "by", "where") if place is not None else ():
            now, then = measure["measure"][role], old["measures"][place]["measure"][role]
            if now and then:
                pairs[new["columns"][0][now]] = old["columns"][0][then]
    return pairs


def _field_picks(
    schema: Schema, before: Mapping[str, str], after: Mapping[str, str], paired: Mapping[str, str]
) -> Picks:
    """A column of a join's table keeps its name."""
    own = _picks([field.name for field in schema if not field.qualifier], before, after, paired)
    joined = [(field.name, field.name) for field in schema if field.qualifier]
    return sorted([*own, *joined], key=lambda pick: schema.names.index(pick[1]))


def _picks(names: list[str], before: Mapping[str, str], after: Mapping[str, str], paired: Mapping[str, str]) -> Picks:
    meanings = {name.casefold(): without_widths(meaning) for name, meaning in before.items()}
    wanted = {name.casefold(): (name, without_widths(paired.get(own, own))) for name, own in after.items()}
    picks: Picks = []
    for name in names:
        folded = name.casefold()
        if name in (OP, FIRST):
            picks.append((name, name))
            continue
        if folded not in meanings:  # it passes from the source, or nothing read it
            still_read = is_passed_on(*wanted[folded]) if folded in wanted else "*" in after
            if "*" in before and still_read and not is_derived(name):
                picks.append((name, name))
            continue
        for other, (spelled, meaning) in wanted.items():
            if meaning == meanings[folded]:
                picks.append((name if other == folded else spelled, name))
        if folded not in wanted and "*" in after and is_passed_on(name, meanings[folded]):  # no longer by its name
            picks.append((name, name))
    return list(dict(picks).items())


def _schema(schema: Schema, picks: Picks, aliases: Mapping[str | None, str | None]) -> Schema:
    renamed = (replace(schema.find(old), name=new) for new, old in picks)
    fields = (replace(field, qualifier=field.qualifier and aliases.get(field.qualifier)) for field in renamed)
    return replace(schema, fields=tuple(fields), blank=True)


def _picked(rows: pa.RecordBatch, picks: Picks) -> pa.RecordBatch:
    present = [(new, old) for new, old in picks if old in rows.schema.names]
    return batch_of([(pa.field(new, rows[old].type), rows[old]) for new, old in present], len(rows))


def _key_order(old: list[str], new: list[str]) -> list[int] | None:
    """Where each key was; or None if they are not the same keys."""
    then, now = list(map(without_widths, old)), list(map(without_widths, new))
    return [then.index(key) for key in now] if sorted(then) == sorted(now) else None


def _accumulator_names(old: Json, new: Json, moved: Sequence[int | None]) -> dict[str, list[str]]:
    """What each saved accumulator is called now. One that no aggregate needs any more has no name."""

    def of(each: Json) -> list[str]:
        return [*part_names(each["name"], Measure(**each["measure"]), own=each["own"]), str(earlier_rows(each["name"]))]

    names: dict[str, list[str]] = {name: [] for each in old["measures"] for name in of(each)}
    for each, place in zip(new["measures"], moved, strict=False):
        for then, now in zip(of(old["measures"][place]), of(each), strict=True) if place is not None else ():
            names[then] = list(dict.fromkeys([*names[then], now]))
    return names | {ROWS: [ROWS]}


def _renamed(name: str, names: Mapping[str, list[str]]) -> str:
    """The name of a table, or of a column that is only a part of an accumulator."""
    pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    return re.sub(pattern, lambda found: (names[found[0]] or ["(dropped)"])[0], name)


def _table(table: pa.Table, picks: list[Picks], names: Mapping[str, list[str]], arriving: list[str]) -> pa.Table:
    columns: dict[str, pa.ChunkedArray] = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name.startswith(_ROW):
            columns |= {_ROW + new: column for own in picks for new, old in own if _ROW + old == name}
            if name.removeprefix(_ROW) not in arriving or len(picks) > 1:  # the operator's own, or either input's
                columns.setdefault(name, column)
        else:
            columns |= dict.fromkeys(names.get(name, [_renamed(name, names)]), column)
    return pa.Table.from_arrays(list(columns.values()), list(columns))


def _with_constant(table: pa.Table, name: str, numbers: Sequence[int | None]) -> pa.Table:
    return table.append_column(name, pa.repeat(pa.scalar(list(numbers), pa.list_(pa.int64())), len(table)))


def _marked(gained: Mapping[int, str], snapshot: Snapshot) -> Snapshot:
    """Note that every row so far came before these aggregates did. A result that has any such row lacks them."""
    tables = dict(snapshot.tables)
    for name, table in snapshot.tables.items():
        marks = {str(earlier_rows(measure)): table[ROWS] for measure in gained.values() if ROWS in table.column_names}
        marks |= {_ROW + _flag(measure): pa.repeat(True, len(table)) for measure in gained.values()}
        for column in marks.keys() & set(table.column_names):
            tables[name] = tables[name].set_column(table.column_names.index(column), column, marks[column])
        if name == _WINDOWS:
            tables[name] = _with_constant(table, "partial", list(gained))
    return replace(snapshot, tables=tables)
