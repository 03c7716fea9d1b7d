"""Comparing a job with the one that a checkpoint is of: which state each step takes, and what needs the user's word."""

import json
from collections.abc import Iterable, Mapping

from panewise.columns.required import TypeHint
from panewise.plan.changes import Revise, Settle, Withdraw
from panewise.plan.joins import Join, TemporalJoin
from panewise.plan.node import Node, walk
from panewise.plan.outputs import Output
from panewise.plan.relational import Compute
from panewise.plan.watermarks import AssignWatermarks
from panewise.plan.window import Window
from panewise.planner.description import PYTHON, Json, described
from panewise.planner.lineage import USERS_CODE, is_passed_on, without_code, without_widths
from panewise.planner.physical import PhysicalPlan
from panewise.planner.standing import has_every_row, standing_path
from panewise.runtime.cutoff import Cutoff
from panewise.runtime.edits.cutoffs import Cutoffs
from panewise.runtime.edits.filling import can_fill
from panewise.runtime.edits.verdict import Verdict

_MIXED = "What it holds so far stays as it was, and later rows are treated in the new way."
_UNMATCHED = "Retractions would no longer match the rows that it has taken. Run it as a job of its own."


def verdict_on(plan: PhysicalPlan, then: list[Json], states: Mapping[str, Json], owed: Iterable[str] = ()) -> Verdict:
    """`states` has each saved step's `shared`, `inputs` and `watermarks`, and `whole` unless an earlier edit may still
    cost it results or aggregates. `owed` outputs have unpublished results."""
    now = described(plan)
    if any(step.get("python", PYTHON) != PYTHON for step in then):
        then, now = (json.loads(without_code(json.dumps(steps, ensure_ascii=False))) for steps in (then, now))
    verdict = Verdict({step["id"]: step for step in then}, {step["id"]: step for step in now})
    return _Comparison(plan, verdict, states).verdict(owed)


class _Comparison:
    def __init__(self, plan: PhysicalPlan, verdict: Verdict, states: Mapping[str, Json]) -> None:
        self._plan, self._verdict, self._states = plan, verdict, states
        self._formulas = _formulas_in(plan)
        self._incomplete: dict[Node, list[str]] = {}  # parts of the meanings of columns that are null for a while
        self._match_sources()
        unread = [scan for source in plan.sources if source.id not in verdict.sources for scan in source.scans]
        self._cutoffs = Cutoffs(lambda node: states.get(verdict.kept.get(plan.ids[node], "")), self._incomplete, unread)

    def verdict(self, owed: Iterable[str]) -> Verdict:
        verdict = self._verdict
        for node in self._plan.steps:
            step = verdict.now[self._plan.ids[node]]
            if isinstance(node, Output):
                self._match_output(node, step)
            elif "anchors" in step:
                self._match_step(node, step)
        for id, step in verdict.then.items():
            if id in owed and id not in verdict.kept.values():
                verdict.changes.append(f"{_said(step)} is gone, and the results that still wait for it are dropped.")
            elif "anchors" in step and id not in verdict.kept.values() and step["kind"] != "AssignWatermarks":
                held = "" if step["kind"] == "Output" else ", with what it holds"
                verdict.notes.append(f"{_said(step)} is gone{held}.")
        verdict.can_fill = not verdict.replaced and can_fill(self._plan, verdict.incomplete, verdict.kept)
        if not verdict.can_fill:
            verdict.refusals += verdict.unless_filled
        else:
            verdict.partial |= self._left_partial()
        if verdict.can_fill and not verdict.unless_filled:
            verdict.notes.append("If the source can give the same rows again, what is new is filled from them instead.")
        return verdict

    def _left_partial(self) -> set[str]:
        """What an earlier edit left incomplete must be filled along with the steps that it feeds."""
        ids, kept = self._plan.ids, self._verdict.kept
        feeding = {
            ids[step] for node in self._plan.steps if ids[node] in self._verdict.incomplete for step in walk(node)
        }
        return {id for id in feeding if not self._states.get(kept.get(id, ""), {}).get("whole", True)}

    def _match_sources(self) -> None:
        verdict = self._verdict
        old, new = ([s for s in steps.values() if s.get("source") == s["id"]] for steps in (verdict.then, verdict.now))
        for step in list(new):
            if earlier := next((each for each in old if each["identity"] == step["identity"]), None):
                old.remove(earlier)
                new.remove(step)
                verdict.sources[step["id"]] = earlier["id"]
                if earlier["options"] != step["options"]:
                    verdict.changes.append(f"{_said(earlier)} is now {_said(step)}. It goes on from where it was.")
        if len(old) == len(new) == 1:
            verdict.sources[new[0]["id"]] = old[0]["id"]
            verdict.replaced.add(new[0]["id"])
            verdict.changes.append(
                f"{_said(old[0])} is now {_said(new[0])}. That is read from its start, into the windows that are open."
            )
        else:
            verdict.changes += [f"{_said(step)} is new. It is read from its start." for step in new]

    def _match_output(self, node: Output, step: Json) -> None:
        verdict = self._verdict
        alike = [old for old in self._unclaimed(step) if old["identity"] == step["identity"]]
        if not alike:
            gets = "the results from now on"
            if standing_path(node):
                verdict.newcomers.append(step["id"])
                rows = "stand" if has_every_row(node) else "may yet change"
                gets = f"the rows that {rows}, and their changes from now on"
            elif node.inputs[0].properties.changelog:
                gets = "the changes from now on, which may retract rows that it never had"
            verdict.changes.append(f"{_said(step)} is new. It gets {gets}.")
            return
        old = max(alike, key=lambda old: (self._follows(old, step), old["text"] == step["text"]))
        verdict.kept[step["id"]] = old["id"]
        columns = [[_loosely(side.values()) for side in each["columns"]] for each in (old, step)]
        if step["holds_rows"] and (columns[0] != columns[1] or old["influences"].keys() != step["influences"].keys()):
            verdict.changes.append(
                f"{_said(step)} gets other rows or columns. A row that it has already stays, unless a later change "
                "names its key."
            )
        if old["found_by"] and old["found_by"] != step["found_by"]:
            verdict.changes.append(
                f"{_said(step)} found its rows by {', '.join(old['found_by'])}, and those that it has will no longer "
                "be replaced or deleted. If you have renamed a column, rename it in the table first."
            )

    def _unclaimed(self, step: Json) -> list[Json]:
        claimed = self._verdict.kept.values()
        return [
            old for old in self._verdict.then.values() if old.get("kind") == step["kind"] and old["id"] not in claimed
        ]

    def _follows(self, old: Json, step: Json) -> bool:
        """Whether the two take their rows from steps that have the same state."""
        earlier = [self._verdict.kept.get(id) or self._verdict.sources.get(id) for id in step["anchors"]]
        return len(earlier) == len(old["anchors"]) and all(map(self._is_twin, earlier, old["anchors"]))

    def _is_twin(self, one: str | None, other: str) -> bool:
        """A step runs twice if two branches read its input in two ways. The copies are each other's twins."""
        if one is None or one == other:
            return one == other
        first, second = (self._verdict.then[id] for id in (one, other))
        if first["kind"] != second["kind"] or first["kind"] == "Scan" or first["identity"] != second["identity"]:
            return False
        alike = first["kind"] == "AssignWatermarks" or (_is_unedited(first, second) and first["text"] == second["text"])
        return alike and all(map(self._is_twin, first["anchors"], second["anchors"]))

    def _fits(self, old: Json, step: Json) -> bool:
        return (
            old.get("kind") == step["kind"]
            and without_widths(old["identity"]) == without_widths(step["identity"])
            and _loosely(old["keys"]) == _loosely(step["keys"])
            and self._follows(old, step)
            and len({old["clock"], step["clock"]} - {None}) < 2
        )

    def _predecessors(self, node: Node, step: Json) -> list[Json]:
        """The old steps whose state this one could take. There are several if nothing says which."""
        verdict = self._verdict
        olds = [old for old in verdict.then.values() if old.get("kind") == step["kind"]]
        for old in olds:
            if step["name"] and old["name"] == step["name"] and len(old["keys"]) == len(step["keys"]):
                is_alike = (old["identity"], old["clock"]) == (step["identity"], step["clock"])
                if (is_alike and None not in map(self._predecessor, step["anchors"])) or self._fits(old, step):
                    return [old]
        fitting = [old for old in olds if self._fits(old, step)]
        meanings = set(_loosely(each["meaning"] for each in step["measures"]))
        fitting.sort(key=lambda old: (len(self._lacking(old, step)), old["id"] != step["id"]))
        fitting.sort(key=lambda old: -len(meanings.intersection(_loosely(m["meaning"] for m in old["measures"]))))
        same = [old for old in fitting if _loosely(old["influences"]) == _loosely(step["influences"])]
        if same or isinstance(node, AssignWatermarks):
            return (same or fitting)[:1]
        # An old step that some new one continues exactly has not been edited into this one.
        rivals = [other for other in verdict.now.values() if other.get("kind") == step["kind"] and other is not step]
        return [
            old
            for old in fitting
            if old in self._unclaimed(step) and not any(_is_unedited(old, rival) for rival in rivals)
        ]

    def _lacking(self, old: Json, step: Json) -> list[str]:
        """The columns that a step reads, and the old one did not."""
        return [
            name
            for before, after in zip(old["columns"], step["columns"], strict=True)
            for name, meaning in after.items()
            if name not in self._formulas and not _was_held(before, name, meaning)
        ]

    def _predecessor(self, id: str) -> str | None:
        return self._verdict.kept.get(id) or self._verdict.sources.get(id)

    def _match_step(self, node: Node, step: Json) -> None:
        verdict, olds = self._verdict, self._predecessors(node, step)
        # What is computed from a column that is null for a while would be partial.
        depends = "\n".join([*step["influences"], *(each["meaning"] for each in step["measures"])])
        if any(part in depends for earlier in walk(node) for part in self._incomplete.get(earlier, ())):
            olds = []
        if len(olds) > 1:
            verdict.refusals.append(
                f"{_said(step)} could follow on from {len(olds)} steps. Give it and its forerunner one name=, first "
                "in the old job."
            )
        elif olds:
            verdict.kept[step["id"]] = olds[0]["id"]
            if not isinstance(node, AssignWatermarks):
                self._compare_rows(node, olds[0], step)
                self._compare_measures(node, olds[0], step)
                self._compare_numbering(node, step)
        elif not isinstance(node, AssignWatermarks):
            self._start(node, step)

    def _lacks(self, node: Node, meanings: Iterable[str]) -> None:
        self._incomplete.setdefault(node, []).extend(meanings)
        self._verdict.partial.add(self._plan.ids[node])

    def _start(self, node: Node, step: Json) -> None:
        verdict = self._verdict
        if isinstance(node, Revise) and self._plan.ids[node.inputs[0]] in verdict.kept:
            verdict.changes.append(
                "A new step follows a window with allowed lateness. A result that was given before the edit is not "
                "withdrawn when a late row revises it."
            )
            return
        cutoff, said = self._cutoffs.of(node), f"{_said(step)} is new, or its size, keys or input are."
        verdict.cutoffs[step["id"]] = cutoff or Cutoff()
        if cutoff is None:
            verdict.changes.append(f"{said} It is filled from the source's earlier rows.")
            verdict.unless_filled.append(
                f"{said} Without the earlier rows, which cannot be read again for it, none of its results could be "
                "known to be whole. Run it as a job of its own."
            )
        elif all(map(self._cutoffs.lacks_nothing, node.inputs)):
            verdict.changes.append(f"{said} It gets every row of its input.")
        elif cutoff == Cutoff():
            verdict.changes.append(f"{said} It starts empty, and knows only the rows that come from now on.")
        else:
            verdict.changes.append(f"{said} It starts empty, and gives results from its first complete window.")

    def _compare_rows(self, node: Node, old: Json, step: Json) -> None:
        changes, lacking = self._verdict.changes, self._lacking(old, step)
        had, has = ({without_widths(key): text for key, text in each["influences"].items()} for each in (old, step))
        gone, new = ([text for key, text in one.items() if key not in other] for one, other in ((had, has), (has, had)))
        retracted = {each["influences"][key] for each in (old, step) for key in each.get("retracted", ())}
        for text in dict.fromkeys([*gone, *new]):
            how = "has changed" if text in gone and text in new else "is gone" if text in gone else "is new"
            if text in retracted and _awaits_retractions(node):
                self._verdict.refusals.append(f"For {_said(step)}, {text} {how}. {_UNMATCHED}")
            changes.append(f"For {_said(step)}, {text} {how}. {_MIXED}")
        if _loosely(old["keys"]) != _loosely(step["keys"]) or not self._follows(old, step):
            changes.append(f"{_said(step)} has other keys or rows, and its name ties it to its state. {_MIXED}")
        for rows, before, after in zip(node.inputs, old["columns"], step["columns"], strict=True):
            known = {without_widths(meaning): meaning for meaning in before.values()}
            for name, meaning in after.items():
                if known.get(without_widths(meaning), meaning) != meaning:
                    changes.append(f"For {_said(step)}, the type of {name!r} has changed. {_MIXED}")
                elif step["holds_rows"] and name in lacking:
                    if isinstance(node, Window) and node.windowing.evictor and node.windowing.measures:
                        self._verdict.refusals.append(f"The rows that {_said(step)} holds lack {name!r}.")
                    if rows.properties.changelog and _awaits_retractions(node):
                        self._verdict.refusals.append(f"The rows that {_said(step)} holds lack {name!r}. {_UNMATCHED}")
                    changes.append(f"{_said(step)} needs {name!r}, which is null in the rows that it holds.")
                    self._lacks(node, [meaning, f"joined.`{name.casefold()}"])

    def _compare_numbering(self, node: Node, step: Json) -> None:
        """Rows that come straight from a join are held under names such as `price0`, which must keep their meaning."""
        verdict, saved = self._verdict, self._states.get(self._verdict.kept[step["id"]], {})
        if not any(field.qualifier for schema in saved.get("inputs", ()) for field in schema or ()):
            return
        for id in (self._plan.ids[join] for join in walk(node) if isinstance(join, Join) and join is not node):
            for name in _renumbered(verdict.then[verdict.kept[id]], verdict.now[id]) if id in verdict.kept else ():
                verdict.refusals.append(
                    f"{_said(step)} holds the column {name!r} of other tables than it now reads. Go on reading just "
                    "those, or run it as a job of its own."
                )

    def _compare_measures(self, node: Node, old: Json, step: Json) -> None:
        places = {without_widths(each["meaning"]): index for index, each in enumerate(old["measures"])}
        if step["name"] and _loosely(old["keys"]) != _loosely(step["keys"]):  # then its columns may be others too
            by_name = {(each["name"], each["measure"]["function"]): i for i, each in enumerate(old["measures"])}
        else:
            by_name = {}
        moved = [
            places.get(without_widths(each["meaning"]), by_name.get((each["name"], each["measure"]["function"])))
            for each in step["measures"]
        ]
        self._verdict.measures[step["id"]] = moved
        if not (gained := [each for each, place in zip(step["measures"], moved, strict=True) if place is None]):
            return
        self._lacks(node, (each["meaning"] for each in gained))
        if {each["name"] for each in gained} & {each["name"] for each in old["measures"]}:
            self._lacks(node, [USERS_CODE])  # which may have been reading it
        names = ", ".join(repr(each["name"]) for each in gained)
        if isinstance(node, Window) and not node.windowing.process:
            self._verdict.changes.append(
                f"{_said(step)} has gained or changed {names}. That is null in the windows that are open already."
            )
        elif isinstance(node, Window) or _subtracts(node, gained):
            self._verdict.refusals.append(f"{_said(step)} has gained or changed {names}, which would be partial.")
        else:
            self._verdict.changes.append(
                f"{_said(step)} has gained or changed {names}. That is null for the keys that it has already."
            )


def _loosely(meanings: Iterable[str]) -> list[str]:
    return sorted(map(without_widths, meanings))


def _formulas_in(plan: PhysicalPlan) -> set[str]:
    """Names that are asked of an input only in case it has such a column: `a + 1`, or b in `SELECT *, a AS b`."""
    steps = [node for node in plan.steps if isinstance(node, Compute)]
    values = [value for node in steps for value in (node.where, *dict(node.named).values())]
    beside = [named for node in steps if not all(star.yields for star in node.stars) for named in node.named]
    made = {name for name, value in beside if all(used.name != name for used, _ in value.uses(TypeHint.VALUE))}
    return made | {str(value) for value in values if value and value.name is None}


def _renumbered(old: Json, join: Json) -> list[str]:
    """The columns of a join's right table that have gained or lost a namesake on the left."""
    (left, right), (new_left, new_right) = (
        [{name.rpartition(".")[2].casefold() for name in side} for side in each["columns"]] for each in (old, join)
    )
    return sorted((left ^ new_left) & right & new_right)


def _subtracts(node: Node, measures: list[Json]) -> bool:
    return node.inputs[0].properties.changelog or any(each["measure"].get("distinct") for each in measures)


def _awaits_retractions(node: Node) -> bool:
    """Whether a retraction that it misses, or that is of a row it never had, would leave its results wrong."""
    if isinstance(node, Settle):
        return node.at_end
    return not isinstance(node, AssignWatermarks | TemporalJoin | Withdraw)


def _is_unedited(old: Json, step: Json) -> bool:
    parts = [(each["identity"], sorted(each["keys"]), sorted(each["influences"])) for each in (old, step)]
    return parts[0] == parts[1]


def _was_held(before: Mapping[str, str], name: str, meaning: str) -> bool:
    if without_widths(meaning) in _loosely(before.values()):
        return True
    return "*" in before and name not in before and is_passed_on(name, meaning)


def _said(step: Json) -> str:
    return f'"{step["text"]}"'
