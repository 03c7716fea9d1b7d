"""GROUP BY: which window it means, and the steps that aggregate in it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from panewise.columns.required import EVERYTHING, RequiredColumns, TypeHint
from panewise.columns.scope import Scope
from panewise.errors import did_you_mean
from panewise.expr.binding import check_call
from panewise.immutable import immutable
from panewise.operators.projection import Star
from panewise.plan.assign import Assign, Regroup, Whole
from panewise.plan.node import Node, is_live
from panewise.plan.relational import Compute
from panewise.plan.updating import Deduplicate, GroupAggregate
from panewise.plan.window import Window
from panewise.planner.bind.base import Binding, binds
from panewise.planner.bind.rows import bind_compute
from panewise.sql.parsing.kinds import GROUP_WINDOWS, SPARK_WINDOWS, kind_for, varying_gap
from panewise.sql.parsing.syntax import NOWHERE, Place, Term, call, column
from panewise.sql.queries.aggregates import AGGREGATES, Measures, is_aggregate
from panewise.sql.queries.lineage import BOUNDS, SPARK_BOUNDS, Role, closing, identifies_window, origin, role
from panewise.sql.queries.periods import by_period
from panewise.sql.queries.relation import Relation
from panewise.windows.kinds import Kind, Session, Tumbling
from panewise.windows.windowing import END, START, TIME, Windowing

_COLUMNS = {bound: name for name, bound in BOUNDS.items()}
_PROPERTIES = {"START": START, "END": END, "ROWTIME": TIME, "PROCTIME": TIME}


@immutable(eq=False)
class AllGrouped(Compute):
    """For SELECT * with GROUP BY: the columns are checked once they are known."""

    grouped: tuple[str, ...] = ()
    place: Place = NOWHERE

    def required(self, after: RequiredColumns, side: int) -> RequiredColumns:
        return super().required(after, side) | EVERYTHING


@binds(AllGrouped)
def _bind_all_grouped(node: AllGrouped, scopes: Sequence[Scope]) -> Binding:
    if loose := [name for name in scopes[0].schema.names if name.casefold() not in node.grouped]:
        raise node.place.error(
            f"SELECT * includes {', '.join(map(repr, loose))}, which GROUP BY does not. "
            "List the grouped columns, and aggregates such as COUNT(*), in place of *."
        )
    return bind_compute(node, scopes)


def _window_role(node: Node, name: str, table: str | None = None) -> bool:
    return role(node, (table, name)) in _COLUMNS


def lifted(node: Node) -> tuple[Assign, Node] | None:
    """The table function beneath a node, and the node's rows as they are without it, if no step reads the bounds.

    Aggregating those rows shares work between windows, where the table function would copy each row for each.
    """
    if isinstance(node, Assign):
        return node, node.inputs[0]
    if type(node) is not Compute or not (beneath := lifted(node.inputs[0])):
        return None
    before = node.inputs[0]
    columns = [part for part in node.columns if isinstance(part, Star) or not _window_role(node, part[0])]
    values = [*(part[1] for part in columns if not isinstance(part, Star)), *filter(None, [node.where])]
    if any(_window_role(before, used.name) for value in values for used, _ in value.uses(TypeHint.VALUE)):
        return None
    return beneath[0], Compute((beneath[1],), tuple(columns) or (Star(),), node.where)


class Grouping:
    """Turns terms over a relation's rows into terms over its groups, and then gives the groups' relation."""

    def __init__(self, relation: Relation, keys: Sequence[Term], terms: Sequence[Term], place: Place) -> None:
        self._relation, self._place = relation, place
        self._measures = Measures(relation.dialect)
        self._bound: Callable[[Term], Term | None] = lambda term: None  # the result that gives a window's property
        self._kind: Kind | None = None  # None if the rows are in windows already
        self._sql = True
        self._star: Term | None = None
        calls = [key for key in keys if key.op in (*GROUP_WINDOWS, *SPARK_WINDOWS)]
        if len(calls) > 1:
            raise calls[1].place.error("GROUP BY can have only one window.")
        if calls:
            keys = self._by_call(calls[0], [key for key in keys if key is not calls[0]])
        elif identifies_window(relation.node, map(relation.role, keys)):
            keys = self._by_bounds(list(keys), terms)
        elif is_live(relation.node) and (periods := by_period(relation.node, keys, relation.joined)):
            self._relation = relation.at(periods)
        elif is_live(relation.node) or relation.node.properties.changelog:
            self._measures.running = True
        else:
            self._relation = relation.at(Whole((relation.node,)))
        self._keys = [(key, self._measures.operand(key)) for key in keys]

    def _by_call(self, window: Term, keys: list[Term]) -> list[Term]:
        self._sql = window.op in GROUP_WINDOWS
        gap = varying_gap(window.op, window.args[1:])
        zone = self._relation.context.settings.zone if self._sql else None
        self._kind = kind_for(
            window.op, window.args[1:], self._measures.operand(gap) if gap else None, zone, window.place
        )
        time = window.args[0]
        chained = self._relation.role(time) == Role.WINDOW
        self._relation = self._relation.timed_by(call("WINDOW_TIME", time) if chained else time)

        def flink_property(term: Term) -> Term | None:
            name, _, part = term.op.partition("_")
            if name in GROUP_WINDOWS and part in _PROPERTIES:
                if not replace(term, op=name).means(window):
                    raise term.place.error(f"{term.op} must have the kind and the arguments of {window} in GROUP BY.")
                return column(_PROPERTIES[part], term.place)
            return column(term.name.casefold(), term.place) if term.name and term.name.casefold() in BOUNDS else None

        def spark_property(term: Term) -> Term | None:
            path = tuple(map(str.casefold, term.value)) if term.op == "COLUMN" else ()
            if term.op == "WINDOW_TIME":
                return call(term.op, column(END, term.place))
            if term.means(window) or path == (window.op.lower(),):
                return Term("ROW", (column(START), column(END)), tuple(SPARK_BOUNDS), term.place)
            if term.op == "ITEM" and term.args[0].means(window):
                path = (window.op.lower(), str(term.args[1].value).casefold())
            named = {(window.op.lower(), "start"): START, (window.op.lower(), "end"): END, (START,): START, (END,): END}
            return column(named[path], term.place) if path in named else None

        self._bound = flink_property if self._sql else spark_property
        return keys

    def _by_bounds(self, keys: list[Term], terms: Sequence[Term]) -> list[Term]:
        relation = self._relation
        others = [key for key in keys if relation.role(key) not in _COLUMNS]
        read = [*others, *(part for term in terms for part in term.walk() if is_aggregate(part))]
        reads_bounds = any(relation.role(part) in _COLUMNS for term in read for part in term.walk())
        reads_bounds |= any(term.op == "STAR" for term in terms)
        beneath = None if reads_bounds else lifted(relation.node)
        if beneath and self._shares_work(beneath[0], others):
            self._relation, self._kind = relation.at(beneath[1]), beneath[0].kind
            self._bound = lambda term: (
                column(_COLUMNS[part], term.place) if (part := relation.role(term)) in _COLUMNS else None
            )
            return others
        self._relation = relation.at(closing(relation.node))
        return keys

    def _shares_work(self, assign: Assign, keys: list[Term]) -> bool:
        """Sessions do only if they are grouped by just the keys that they are partitioned by."""
        if not isinstance(assign.kind, Session):
            return True
        columns = list(map(self._relation.reference, keys))
        sources = [origin(self._relation.node, own) if own else (None, (None, "")) for own in columns]
        names = {name.casefold() if node is assign else None for node, (_, name) in sources}
        return not assign.kind.gap_from and names == set(map(str.casefold, assign.keys))

    def grouped(self, term: Term) -> Term:
        """The term, over the groups."""

        def rule(part: Term) -> Term | None:
            if alike := [(str(key) != str(part), name) for key, name in self._keys if key.means(part)]:
                return column(min(alike, key=lambda key: key[0])[1], part.place)  # the same letter case comes first
            if bound := self._bound(part):
                return bound
            if part.op == "OVER":
                inner = replace(part.args[0], args=tuple(map(self.grouped, part.args[0].args)))
                return replace(part, args=(inner, *map(self.grouped, part.args[1:])))
            if is_aggregate(part):
                return self._measures.result(part)
            if part.op == "COLUMN":
                hint = did_you_mean(str(part), [*(str(key) for key, _ in self._keys), START, END])
                way_out = hint or " Add it to GROUP BY, or use it in an aggregate such as MAX."
                raise part.place.error(f"{str(part)!r} is neither in GROUP BY nor aggregated.{way_out}")
            if part.args and part.op not in ("LIST", "ORDER"):
                check_call(part, AGGREGATES)  # or an aggregate that we lack would be blamed on its column
            return None

        return term.rewritten(rule)

    def everything(self, star: Term, keys: Sequence[Term]) -> list[Term]:
        """What * stands for, provided that every column is grouped."""
        self._star = replace(star, args=tuple(key for key in keys if key.name))
        return list(self._star.args)

    def result(self) -> Relation:
        relation, measures, settings = self._relation, self._measures, self._relation.context.settings
        if self._star:
            names = tuple(str(key.name).casefold() for key in self._star.args)
            relation = relation.at(AllGrouped((relation.node,), (Star(),), None, names, self._star.place))
        rows = relation.computed(measures.operands or [Star()])
        keys = tuple(dict.fromkeys(name for _, name in self._keys))
        if measures.running and keys and not measures.measures and not rows.properties.changelog:
            return relation.anew(Deduplicate((rows,), keys, relation.ttl, "first"))
        if measures.running:
            return relation.anew(GroupAggregate((rows,), keys, relation.ttl, tuple(measures.measures)))
        windowing = Windowing(self._kind or Tumbling("1ms"), keys, tuple(measures.measures), sql=self._sql)
        if self._kind:
            early = replace(windowing, trigger=settings.trigger, lateness_ms=settings.lateness_ms)
            return relation.anew(Window((rows,), early))
        bounds = {relation.role(key): name for key, name in self._keys}
        return relation.anew(Regroup((rows,), windowing, bounds.get(Role.START), bounds.get(Role.END)))
