"""Choosing how to run a join, and joins with the items of an array."""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace

from panewise.columns.schema import Schema, unused
from panewise.expr.expression import split_path
from panewise.immutable import immutable
from panewise.operators.join.caching import Caching
from panewise.operators.projection import Star
from panewise.plan.joins import (
    ARRAY,
    IntervalJoin,
    Join,
    Joining,
    LookupJoin,
    RegularJoin,
    Unnest,
    WindowJoin,
    untimed_join,
)
from panewise.plan.node import Node, is_live, scans
from panewise.planner.bind.conditions import VOLATILE
from panewise.sql.ddl.lookups import caching_of
from panewise.sql.parsing.syntax import Joined, Place, Select, Term, all_of, call, conjuncts
from panewise.sql.queries.aggregates import has_aggregate
from panewise.sql.queries.intervals import intervals
from panewise.sql.queries.lineage import (
    Role,
    arrow_name,
    closing,
    earlier,
    has_column,
    identifies_window,
    kind_of,
    known_fields,
    known_side,
    role,
    side_of,
)
from panewise.sql.queries.over import with_rank_limits
from panewise.sql.queries.positional import column_names
from panewise.sql.queries.relation import Relation
from panewise.sql.queries.subqueries import only_item
from panewise.sql.queries.versions import temporal_join


@immutable
class Surroundings:
    """What a SELECT says that bears on the joins in its FROM."""

    where: Sequence[Term] = ()  # conditions that their rows will have to meet
    state_ttls: Mapping[str, int] = field(default_factory=dict)


def _named(relation: Relation, unnamed: str) -> tuple[tuple[str, ...], str | None]:
    """A side's aliases, and the one to mark its columns with, unless an earlier join has marked them."""
    tables = relation.tables or (unnamed,)
    return tables, None if relation.joined else tables[0]


def _equal_columns(join: Join, scope: Relation, conditions: Sequence[Term]) -> list[list[tuple[str | None, str]]]:
    """Each left column that must equal a right one, and that one."""
    pairs = [list(filter(None, map(scope.reference, part.args))) for part in conditions if part.op == "="]
    across = [pair for pair in pairs if {side_of(join, column) for column in pair} == {0, 1}]
    return [sorted(pair, key=lambda column: side_of(join, column)) for pair in across]


def _share_windows(join: Join, scope: Relation, conditions: Sequence[Term]) -> bool:
    pairs = _equal_columns(join, scope, conditions)
    roles = {role(join, left) for left, right in pairs if role(join, left) == role(join, right)}
    alike = str(kind_of(join.inputs[0])) == str(kind_of(join.inputs[1]))
    return all(identifies_window(side, roles if alike else roles & {Role.END, Role.TIME}) for side in join.inputs)


def _key_columns(join: Join, scope: Relation, conditions: Sequence[Term]) -> tuple[tuple[str, str], ...]:
    known = [
        pair for pair in _equal_columns(join, scope, conditions) if None not in (known_side(join, c) for c in pair)
    ]
    steps = ([earlier(join, column) for column in pair] for pair in known)
    names = [[step and arrow_name(join.inputs[step[0]], step[1]) for step in pair] for pair in steps]
    return tuple((left, right) for left, right in names if left and right)


def _is_about(join: Join, scope: Relation, condition: Term) -> bool:
    """Whether a condition of WHERE can already be judged by the join."""
    parts = list(condition.walk())
    if has_aggregate(condition) or any(part.op in (*VOLATILE, "OVER") for part in parts):
        return False
    paths = [split_path(part, scope.tables) for part in parts if part.op == "COLUMN"]
    return all(table or known_side(join, (None, path[0])) is not None for table, path in paths)


def _interval_join(join: Join, scope: Relation, conditions: Sequence[Term], place: Place) -> Node | None:
    timing = scope.context.timing
    for columns, between, written in intervals(join, scope, conditions):
        sides = list(zip(join.inputs, columns, strict=True))
        if all(timing.is_time(*side) or (written and timing.takes_default(*side)) for side in sides):
            inputs = tuple(timing.stamped(*side, place) for side in sides)
            return IntervalJoin(inputs, join.joining, between, idle_ms=scope.context.settings.idle_ms)
    return None


def _caching(table: Node, zone: str) -> Caching:
    options = (getattr(scan.source, "lookup_options", ()) for scan in scans(table))
    return caching_of(dict(next(filter(None, options), ())), zone)


def _chosen(join: Join, scope: Relation, on: Term | None, place: Place, around: Surroundings) -> Node:
    """An inner join may apply conditions of WHERE itself: they can hold its keys or its interval, and keep rows out
    of its state. The joins of complete sets of rows take only the keys."""
    kind, inputs, own = join.joining.kind, join.inputs, conjuncts(on)
    later = [part for part in map(scope.bound, around.where) if kind == "INNER" and _is_about(join, scope, part)]
    later = [part for part in later if part not in own]
    equal = [part for part in later if _equal_columns(join, scope, [part])]
    keyed = replace(
        join.joining, on=scope.formula(on) if on else None, key_columns=_key_columns(join, scope, own + later)
    )
    written = replace(keyed, implied=scope.formula(implied) if (implied := all_of(equal)) else None)
    whole = replace(keyed, on=scope.formula(both) if (both := all_of(own + later)) else None)
    appending = not any(side.properties.changelog for side in inputs)
    if appending and _share_windows(join, scope, own + later if all(map(is_live, inputs)) else own):
        return WindowJoin(tuple(map(closing, inputs)), written)
    left_tables, hinted = join.joining.left_tables, replace(scope, state_ttls=dict(around.state_ttls))
    ttls = [hinted.ttl_of(*left_tables), hinted.ttl_of(*scope.tables[len(left_tables) :])]
    node: Node = untimed_join(inputs, written, *(ttl.duration_ms if ttl else None for ttl in ttls))
    if isinstance(node, LookupJoin):
        return replace(node, caching=_caching(inputs[node.table], scope.context.settings.zone))
    if appending and kind not in ("SEMI", "ANTI"):
        node = _interval_join(replace(join, joining=whole), scope, own + later, place) or node
    return replace(node, joining=whole) if isinstance(node, RegularJoin) else node


def joined(
    kind: str,
    left: Relation,
    right: Relation,
    on: Term | None,
    place: Place,
    around: Surroundings,
    as_of: Term | None = None,
) -> Relation:
    first, first_alias = _named(left, "[left]")
    second, second_alias = _named(right, f"[table {len(left.tables) + 1}]")
    if twice := set(first) & set(second):
        raise place.error(f"Two tables are called {twice.pop()!r}. Give each its own alias with AS.")
    join = Join((left.node, right.node), Joining(kind, None, (first_alias, second_alias), first))
    scope = Relation(join, left.context, (*first, *second), left.shared | right.shared, (*left.hidden, *right.hidden))
    on = on and scope.bound(on)
    join = with_rank_limits(join, scope, conjuncts(on), list(map(scope.bound, around.where)))
    node = (
        _chosen(join, scope, on, place, around) if as_of is None else _as_of(join, scope, on, left, left.bound(as_of))
    )
    return left.at(node) if kind in ("SEMI", "ANTI") else scope.at(node)


def _as_of(join: Join, scope: Relation, on: Term | None, left: Relation, time: Term) -> Node:
    if join.joining.kind not in ("INNER", "LEFT"):
        raise time.place.error("FOR SYSTEM_TIME AS OF goes with JOIN or LEFT JOIN.")
    keys = _key_columns(join, scope, conjuncts(on))
    joining = replace(join.joining, on=scope.formula(on) if on else None, key_columns=keys)
    column = scope.reference(time)
    holder = scope if column and known_side(join, column) == 1 else left  # processing time is the same for both
    if holder.role(time) != Role.CLOCK and time.op != "PROCTIME":
        equal = [right[1] for _, right in _equal_columns(join, scope, conjuncts(on))]
        return temporal_join(left.timed_by(time).node, join.inputs[1], joining, equal, scope.context, time.place)
    if is_live(join.inputs[1]):
        way_out = (
            "For its versions by event time, name the left table's time column; for its latest rows, leave it out."
        )
        raise time.place.unsupported("FOR SYSTEM_TIME AS OF processing time with a live table", way_out)
    return LookupJoin(join.inputs, joining, 1, _caching(join.inputs[1], scope.context.settings.zone))


def _common_names(left: Relation, right: Relation, place: Place) -> tuple[str, ...]:
    first, second = known_fields(left.node), known_fields(right.node)
    if first is None or second is None:
        raise place.unsupported("NATURAL JOIN of a table whose columns are not known", "List them with USING.")
    others = {(own.name_in_table or own.name).casefold() for own in second}
    return tuple(own.name for own in first if own.name.casefold() in others and own.name[0] != "[")


def join_clause(clause: Joined, left: Relation, right: Relation, around: Surroundings) -> Relation:
    if clause.natural:
        clause = replace(clause, using=_common_names(left, right, clause.place))
    if not clause.using:
        return joined(clause.kind, left, right, clause.on, clause.place, around, clause.as_of)
    left, right = replace(left, tables=left.tables or ("[left]",)), replace(right, tables=right.tables or ("[right]",))
    shared, equal = {}, []
    for name in clause.using:
        pair = [
            side.shared.get(name.casefold()) or Term("COLUMN", (), (side.tables[0], name), clause.place)
            for side in (left, right)
        ]
        equal.append(call("=", *pair))
        shared[name.casefold()] = call("COALESCE", *pair) if clause.kind == "FULL" else pair[clause.kind == "RIGHT"]
    relation = joined(clause.kind, left, right, all_of(equal), clause.place, around, clause.as_of)
    hidden = [*relation.hidden, *(unused(name, [name, *relation.hidden]) for name in clause.using)]
    if clause.kind in ("RIGHT", "FULL"):  # the left column may be null, so * gives what the name stands for
        hidden += clause.using
    return replace(relation, shared=relation.shared | shared, hidden=tuple(hidden))


def unnested(clause: Joined, left: Relation, array: Term, alias: str, names: tuple[str, ...]) -> Relation:
    always = clause.on is None or clause.on == Term("BOOLEAN", value=True)
    if clause.kind not in ("INNER", "LEFT") or clause.using or (clause.kind == "LEFT" and not always):
        raise clause.place.error("Write CROSS JOIN UNNEST(array) AS t (item), or LEFT JOIN UNNEST(...) ... ON TRUE.")
    tables, left_alias = _named(left, "[left]")
    rows = left.computed([Star(), (ARRAY, left.bound(array))])
    node = Unnest((rows,), names, (left_alias, alias.casefold()), outer=clause.kind == "LEFT")
    relation = replace(left, node=node, tables=(*tables, alias.casefold()))
    return relation if always or not clause.on else relation.filtered(relation.bound(clause.on))


def _with_table(joined: Relation, column: Term) -> Term:
    """A bare name with the alias of the table that has it, if that can be told."""
    written = [table for table in joined.tables if not table.startswith("[subquery ")]  # the others are values
    if (fields := known_fields(joined.node)) is not None:
        found = Schema(tuple(fields)).lookup(column.value[0], where=str(column.place))
        written = [found.qualifier] if found and found.qualifier else []
    return replace(column, value=(*written, *column.value)) if len(written) == 1 else column


def matching(
    outer: Relation, inner: Relation, query: Select, test: Term, where: Sequence[Term], *, negated: bool
) -> Relation:
    """The rows for which [NOT] EXISTS or [NOT] IN holds. In the subquery, a name without a table is its own.

    `where` has the other conditions that the rows will have to meet.
    """
    outer = replace(outer, tables=outer.tables or ("[query]",))
    renamed = inner if inner.joined else replace(inner, tables=("[subquery]",))
    own_names = column_names(inner.node)

    def qualified(term: Term, side: Relation, alias: str, others: tuple[str, ...]) -> Term:
        def rule(part: Term) -> Term | None:
            if part.op != "COLUMN" or (split_path(part, others)[0] and not split_path(part, side.tables)[0]):
                return None
            path = side.bound(part).value
            if others and own_names and path == part.value and path[0].casefold() not in map(str.casefold, own_names):
                return None  # the subquery's table is known to have no such column
            return replace(part, value=(alias, *path))

        def among_joined(part: Term) -> Term | None:
            other = inner if side is outer else outer
            if part.op != "COLUMN" or part.value[1:] or has_column(other.node, part.value[0]) is False:
                return None
            return side.shared.get(part.value[0].casefold()) or _with_table(side, part)

        return term.rewritten(among_joined if side.joined else rule)

    def meeting(rows: Relation, *more: Term) -> Relation:
        around = Surroundings(where, outer.state_ttls)
        return joined("ANTI" if negated else "SEMI", rows, renamed, all_of([*on, *more]), test.place, around)

    on = [qualified(part, inner, "[subquery]", outer.tables) for part in conjuncts(query.where)]
    if not test.args:
        return meeting(outer)
    tested = qualified(test.args[0], outer, outer.tables[0], ())
    equal = call("=", tested, qualified(only_item(query, test), inner, "[subquery]", outer.tables))
    relation = meeting(outer, call("NOT", call("IS FALSE", equal)) if negated else equal)
    if not (negated and isinstance(relation.node, RegularJoin)):
        return relation
    # A null on either side also keeps a row out. As three joins, none has to try every pair.
    return meeting(meeting(meeting(outer, equal), call("IS NULL", equal.args[1])), call("IS NULL", equal.args[0]))
