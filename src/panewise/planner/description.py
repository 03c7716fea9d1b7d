"""What a checkpoint records of each step, so that an edited job can tell whose state is whose.

Every step has `id`, `text` and `inputs`. One that has state, and an output, also has:

- `kind`, `name`, `identity` and `keys`: a step with another kind, identity or keys cannot use the state.
- `clock`: that of its time to live, if it has one. State cannot go from one clock to the other.
- `anchors`: the ids of the nearest earlier steps that have state and are not mere filters, or of the sources.
- `influences`: what else its state depends on, such as filters and functions. Each meaning has its text beside it.
- `retracted`: those of the influences that retractions pass through.
- `aliases`: those of the tables of earlier joins, which its input's columns may have.
- `columns`: for each input, what the columns that it reads mean. `holds_rows` says that its state has them.
- `keyed_by_rows`: whether every column is a key.
- `found_by`: the names of the columns by which an output's table finds a row again.
- `measures`: its aggregates.
"""

import json
import re
import sys
from dataclasses import asdict, fields, replace
from datetime import timedelta
from functools import cache, partial
from typing import Any, cast

from panewise.columns.required import RequiredColumns
from panewise.columns.schema import is_derived
from panewise.expr.terms import conjuncts
from panewise.plan.apply import Apply
from panewise.plan.joins import ARRAY, Join, RegularJoin, Unnest
from panewise.plan.match import Match
from panewise.plan.node import Node, Scan, scans, walk
from panewise.plan.outputs import Output
from panewise.plan.process import Process
from panewise.plan.relational import Compute
from panewise.plan.updating import Deduplicate, GroupAggregate, Keyed
from panewise.plan.watermarks import AssignWatermarks
from panewise.plan.window import Window, choose
from panewise.planner.bind.conditions import comparisons, turned
from panewise.planner.lineage import Lineage, code_of, functions_in, is_passed_on, measures_of, with_stable_code
from panewise.planner.lookups import Lookup
from panewise.planner.physical import PhysicalPlan, exchanges
from panewise.windows.aggregates import Measure
from panewise.windows.kinds import Session, Trailing
from panewise.windows.state import Ttl, name_of
from panewise.windows.windowing import END, FIRING, REPLACES, START, TIME

Json = dict[str, Any]
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def has_state(node: Node) -> bool:
    """Whether what it gives depends on earlier rows."""
    if isinstance(node, AssignWatermarks):
        return node.time is not None
    return bool(exchanges(node)) or node.windows_rows


def described(plan: PhysicalPlan) -> list[Json]:
    describer = _Describer(plan)
    steps = json.dumps([describer.step(node) for node in plan.steps], ensure_ascii=False)
    return list(json.loads(with_stable_code(steps)))


class _Describer:
    def __init__(self, plan: PhysicalPlan) -> None:
        self._plan, self._lineage = plan, Lineage()
        self._source_ids = {scan: source.id for source in plan.sources for scan in source.scans}
        self._anchors, self._influences = cache(self._anchors_of), cache(self._influences_of)
        self._given_by = cache(self._columns_given_by)

    def step(self, node: Node) -> Json:
        ids = self._plan.ids
        step: Json = {"id": ids[node], "text": str(node), "inputs": [ids[source] for source in node.inputs]}
        if isinstance(node, Scan):
            return step | self._scan(node)
        if not (has_state(node) or isinstance(node, Output)):
            return step
        rows, keys = node.inputs[0], node.partition_keys if measures_of(node) or isinstance(node, Window) else ()
        sides = [
            {f"{side}: {key}": text for key, text in self._influences(source).items()}
            for side, source in enumerate(node.inputs)
        ]
        if isinstance(node, Process):
            sides[0] |= self._computed_for(node)
        return step | {
            "kind": type(node).__name__,
            "name": node.label,
            "python": PYTHON,
            "identity": self._identity(_for_ever(node)),
            "clock": next((ttl.time for ttl in _ttls(node) if ttl), None),
            "keys": [self._lineage.column(rows, key) for key in keys or ()],
            "anchors": [anchor for source in node.inputs for anchor in self._anchors(source)],
            "influences": {key: text for side in sides for key, text in side.items()}
            | _own_code(node)
            | _lasting(node),
            "retracted": [
                key for rows, side in zip(node.inputs, sides, strict=True) if rows.properties.changelog for key in side
            ],
            "aliases": [alias for rows in node.inputs for step in walk(rows) for alias in _aliases(step)],
            "columns": [self._columns(node, side) for side in range(len(node.inputs))],
            "holds_rows": _holds_rows(node),
            "keyed_by_rows": isinstance(node, Deduplicate) and node.whole,
            "found_by": self._found_by(node),
            "measures": [self._measure(rows, *named) for named in measures_of(node)],
        }

    def _found_by(self, node: Node) -> list[str]:
        names = node.sink.finds_rows_by(node.properties) if isinstance(node, Output) and node.sink else ()
        return sorted(self._columns(node, 0) if names is None else names)

    def _scan(self, scan: Scan) -> Json:
        required = self._plan.required[scan]
        return {
            "kind": "Scan",
            "source": self._source_ids[scan],
            "identity": scan.source.identity,
            "options": scan.source.reading_options,
            "hints": {name: hint.name for name, hint in required.uses.items()},
            "rest": required.rest,
            "declared": scan.reading.declared and {field.name: str(field.type) for field in scan.reading.declared},
        }

    def _anchors_of(self, node: Node) -> list[str]:
        if isinstance(node, Scan) or (has_state(node) and not _is_filter(node)):
            return [self._source_ids[node] if isinstance(node, Scan) else self._plan.ids[node]]
        return [anchor for source in node.inputs for anchor in self._anchors(source)]

    def _influences_of(self, node: Node) -> dict[str, str]:
        """What decides which rows come out of a node, back to the last step that keeps rows."""
        if isinstance(node, Scan) or (has_state(node) and not (isinstance(node, AssignWatermarks) or _is_filter(node))):
            return {}
        found = dict(self._influences(node.inputs[0]))
        if isinstance(node, Compute) and node.where:
            for part in conjuncts(node.where.tree):
                found[self._lineage.term(node.inputs[0], part, node.where)] = f"the filter {part}"
        elif isinstance(node, Apply):
            if node.how != "column":
                found[f"{node.how} {code_of(node.function)}"] = f"the function {name_of(node.function)} in {node.how}()"
            found |= self._computed_for(node)
        elif isinstance(node, Unnest):
            found[f"{node.outer} {self._lineage.column(node.inputs[0], ARRAY)}"] = f"the step {str(node)!r}"
        elif isinstance(node, Lookup):
            # Its table may have moved.
            sources = [re.sub("://[^/ ]*", "://", str(scan.source)) for scan in scans(node.table)]
            found[f"{self._joined(node.join)} with {sources}"] = f"the step {str(node)!r}"
            found |= {f"table: {key}": text for key, text in self._influences(node.table).items()}
        elif not isinstance(node, Compute | Apply | AssignWatermarks):
            found[self._reworded(node) + "".join(_own_code(node))] = f"the step {str(node)!r}"
        return found

    def _computed_for(self, node: Node) -> dict[str, str]:
        """The columns that the steps just before a user's function compute, any of which it may read."""
        rows, found = node.inputs[0], {}
        step = rows
        while isinstance(step, Compute | AssignWatermarks):
            for name in _made_by(step):
                if not (is_derived(name) or is_passed_on(name, meaning := self._lineage.column(rows, name))):
                    found[f"{name} = {meaning}"] = f"the column {name!r} that a function gets"
            step = step.inputs[0]
        return found

    def _identity(self, node: Node) -> str:
        if isinstance(node, Output):
            return node.sink.identity if node.sink else node.target
        if isinstance(node, AssignWatermarks):
            time = self._lineage.column(node.inputs[0], node.time) if isinstance(node.time, str) else node.time
            return f"{time} in {node.reading.zone}"
        if isinstance(node, Window):
            own = node.windowing
            gap = isinstance(own.kind, Session) and own.kind.gap_from
            parts = [
                own.kind,
                own.trigger,
                own.evictor,
                own.lateness_ms,
                own.empty,
                own.ttl,
                own.sql,
                choose(own).operator,
            ]
            contents = "reduced" if own.reduce else "rows" if own.process and not own.measures else "aggregates"
            return ", ".join(map(str, [*parts, contents, gap and self._lineage.column(node.inputs[0], str(gap))]))
        if measures_of(node):
            return "no window"
        if isinstance(node, Process):  # its class may be renamed
            return f"{node.ordered}, {[self._lineage.column(node.inputs[0], key) for key in node.keys]}"
        return self._joined(node) if isinstance(node, Join) else self._reworded(node)

    def _joined(self, node: Join) -> str:
        """A join's text, whatever its tables are called and whichever way round its comparisons are written."""
        words = [str(replace(node, joining=replace(node.joining, on=None)))]
        for whole in filter(None, (node.joining.on, node.joining.implied)):
            meaning = partial(self._lineage.term, node, whole=whole)
            for part in conjuncts(whole.tree):
                ways = [(each, turned(each)) for each in comparisons(part)]
                words += [min(f"{meaning(a)} {op} {meaning(b)}" for op, a, b in way) for way in ways] or [meaning(part)]
        return ", ".join(words)

    def _reworded(self, node: Node) -> str:
        """A step's text, with the meanings of its input's columns in place of their names."""
        if len(node.inputs) > 1:
            return str(node)
        meanings = {used.name: self._lineage.column(node.inputs[0], used.name) for used in _named_by(node).hints}
        if rank := getattr(node, "rank", None):
            meanings[rank] = "rank"
        names = "|".join(map(re.escape, sorted(meanings, key=len, reverse=True)))
        return re.sub(rf"(?<!\w)({names})(?!\w)", lambda name: meanings.get(name[0], ""), str(node))

    def _columns(self, node: Node, side: int) -> dict[str, str]:
        rows, required = node.inputs[side], node.required(self._plan.required[node], side)
        names = [used.name for used in required.hints if used.qualifier is None]
        if listed := _listed_by(rows):
            names = [name for name in listed if required.hint_for(name) is not None]
        elif required.rest:  # the other columns are the sources' own
            names += ["*", *(name for step in walk(rows) for name in _made_by(step))]
        if has_state(node) and (rows.properties.changelog or (node.properties.changelog and _holds_rows(node))):
            names += self._given_by(rows)  # a retraction repeats its row, also in the columns that nothing reads
        return {name: self._lineage.column(rows, name) for name in names} | {
            f"{table}.{name}": f"{self._lineage.of_table(rows, table, name)} as {name.casefold()}"
            for name, table in required.hints
            if table is not None
        }

    def _columns_given_by(self, node: Node) -> list[str]:
        """The columns in which a step's rows have values, as far as the plan tells."""
        if isinstance(node, Compute) and not node.stars:
            return _made_by(node)
        if isinstance(node, Window) and not isinstance(node.windowing.kind, Trailing):
            return [START, END, TIME, FIRING, REPLACES, *node.partition_keys, *_made_by(node)]
        if isinstance(node, GroupAggregate):
            return [*node.keys, *_made_by(node)]
        required = self._plan.required[node]
        names = [used.name for used in required.hints] + (["*"] if required.rest else [])
        passed = [] if isinstance(node, Join) else [name for rows in node.inputs for name in self._given_by(rows)]
        return list(dict.fromkeys([*names, *passed, *_made_by(node)]))

    def _measure(self, rows: Node, name: str, measure: Measure) -> Json:
        own = not isinstance(measure.function, str)
        plain = replace(measure, function=type(measure.function).__name__) if own else measure
        return {"name": name, "meaning": self._lineage.measure(rows, measure), "own": own, "measure": asdict(plain)}


def _is_filter(node: Node) -> bool:
    """Whether it has state only to drop rows, so that later steps keep theirs if it comes or goes."""
    return isinstance(node, Deduplicate) and node.is_filter


def _ttls(node: Node) -> list[Ttl | None]:
    """Those that an edit may change."""
    if isinstance(node, RegularJoin):
        return [Ttl(timedelta(milliseconds=ms), "processing") if ms else None for ms in node.ttls_ms]
    if isinstance(node, Window) and isinstance(node.windowing.kind, Trailing):
        return [node.windowing.ttl]
    return [node.ttl] if isinstance(node, Keyed) else []


def _for_ever(node: Node) -> Node:
    if not any(_ttls(node)):
        return node
    if isinstance(node, Window):
        return replace(node, windowing=replace(node.windowing, ttl=None))
    return (
        replace(node, ttls_ms=(None, None)) if isinstance(node, RegularJoin) else replace(cast(Keyed, node), ttl=None)
    )


def _lasting(node: Node) -> dict[str, str]:
    return {f"ttl {side} {ttl}": "the time to live" for side, ttl in enumerate(_ttls(node)) if ttl}


def _aliases(node: Node) -> tuple[str | None, ...]:
    step = node.join if isinstance(node, Lookup) else node
    return step.joining.aliases if isinstance(step, Join) else step.aliases if isinstance(step, Unnest) else ()


def _named_by(node: Node) -> RequiredColumns:
    return node.required(RequiredColumns(), 0)


def _made_by(node: Node) -> list[str]:
    if isinstance(node, Compute):
        return [name for name, _ in node.named]
    made = [node.name] if isinstance(node, Apply) else [getattr(node, "rank", None)]
    return [*filter(None, made), *(name for name, _ in measures_of(node))]


def _listed_by(node: Node) -> list[str]:
    """All of a step's columns if a select has named them, and otherwise none."""
    if isinstance(node, Compute) and not node.stars:
        return _made_by(node)
    passing = isinstance(node, Compute | AssignWatermarks | Deduplicate)
    return [*listed, *_made_by(node)] if passing and (listed := _listed_by(node.inputs[0])) else []


def _holds_rows(node: Node) -> bool:
    if isinstance(node, Output):  # a retraction must repeat the row that was written
        return node.properties.changelog
    if isinstance(node, Window):
        return isinstance(node.windowing.kind, Trailing) or bool(node.windowing.evictor or not node.windowing.measures)
    return not (measures_of(node) or isinstance(node, AssignWatermarks))


def _own_code(node: Node) -> dict[str, str]:
    """The user's functions and objects that a step calls, other than aggregates."""
    if isinstance(node, Output):
        return {}
    if isinstance(node, Match):
        terms = [variable.condition.tree for variable in node.pattern.variables if variable.condition]
        return {code_of(own): f"the code of {name_of(own)}" for term in terms for own in functions_in(term)}
    holder: Any = node.windowing if isinstance(node, Window) else node
    found = {}
    for part in fields(holder):
        value = getattr(holder, part.name)
        if callable(value) or not type(value).__module__.startswith(("panewise.", "builtins", "pyarrow")):
            found[f"{part.name} {code_of(value)}"] = f"the code of {name_of(value)}"
    return found
