"""From a query to a plan: finding its tables, and handing each clause to the module that knows it."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import pyarrow as pa

from panewise.connectors.sources.choice import source_for
from panewise.errors import UnknownTable, did_you_mean
from panewise.immutable import immutable
from panewise.operators.projection import Star
from panewise.plan.assign import Assign
from panewise.plan.endpoints import Reading
from panewise.plan.node import Node, Scan, labelled
from panewise.sql.ddl.tables import Declared
from panewise.sql.parsing import syntax
from panewise.sql.parsing.kinds import SPARK_WINDOWS, kind_for, varying_gap
from panewise.sql.parsing.syntax import MAX_NESTING, Place, Table, Term, all_of, conjuncts
from panewise.sql.queries.correlation import normalized
from panewise.sql.queries.grouping_sets import plain_selects
from panewise.sql.queries.joining import Surroundings, join_clause, matching, unnested
from panewise.sql.queries.lateral import decorrelated
from panewise.sql.queries.match import matches
from panewise.sql.queries.positional import column_names, renamed, union_all, without_flags
from panewise.sql.queries.relation import Context, Relation, hinted_ttls
from panewise.sql.queries.selecting import selected, sortable, sorted_by
from panewise.sql.queries.sets import set_operation
from panewise.sql.queries.subqueries import aliases_of, as_exists, correlatable, is_test, joining_values


@immutable(eq=False)
class View:
    definition: syntax.Aliased
    catalog: "Catalog"  # as it was then, so that a view can never reach itself


Catalog = Mapping[str, Node | Declared | View]  # by case-folded name


def look_up(catalog: Catalog, table: syntax.Named) -> Node | Declared | View:
    if table.name.casefold() not in catalog:
        way_out = did_you_mean(table.name, catalog) or f" Use CREATE TABLE, or give --table {table.name}=SOURCE."
        known = f" The tables are: {', '.join(map(repr, catalog))}." if catalog else ""
        raise UnknownTable(table.name, table.place.error(f"There is no table {table.name!r}.{way_out}{known}"))
    entry = catalog[table.name.casefold()]
    if not table.options:
        return entry
    if not isinstance(entry, Declared):
        raise table.place.error(f"The OPTIONS hint needs a table from CREATE TABLE, and {table.name!r} is not one.")
    return replace(
        entry, table=replace(entry.table, options=entry.table.options | dict(table.options), place=table.place)
    )


class Planner:
    """Plans one statement. A table or view that it names twice is read once."""

    def __init__(self, context: Context, reading: Reading) -> None:
        self._context, self._reading = context, reading
        self._planned: dict[Node | Declared | View, Node] = {}
        self._names: dict[Table, list[str] | None] = {}
        self._depth = 0

    def relation(self, table: Table, catalog: Catalog) -> Relation:
        match table:
            case syntax.Named():
                return Relation(self._named(look_up(catalog, table)), self._context, (table.name.casefold(),))
            case syntax.Aliased():
                inner = self.relation(table.table, catalog)
                node = inner.computed([Star(without=inner.hidden)])
                if table.columns:
                    node = renamed(node, [(name, None) for name in table.columns], self._reading.zone, table.place)
                return Relation(node, self._context, (table.alias.casefold(),))
            case syntax.With():
                for view in table.views:
                    catalog = {**catalog, view.alias.casefold(): View(view, catalog)}
                return self.relation(table.query, catalog)
            case syntax.Lateral():
                return self.relation(table.subquery, catalog)
            case syntax.Unnest():
                raise table.array.place.error(
                    "UNNEST needs a table before it: FROM t CROSS JOIN UNNEST(...) AS u (item)."
                )
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise table.place.too_deep()
        relation = self._step(table, catalog)
        self._depth -= 1
        return relation

    def _named(self, entry: Node | Declared | View) -> Node:
        if entry not in self._planned:
            if isinstance(entry, View):
                node = labelled(self.relation(entry.definition, entry.catalog).node, entry.definition.alias)
            elif isinstance(entry, Declared):
                node = entry.node(self._context, self._reading)
            else:
                node = (
                    replace(entry, reading=replace(entry.reading, zone=self._reading.zone))
                    if isinstance(entry, Scan)
                    else entry
                )
            self._planned[entry] = node
        return self._planned[entry]

    def _step(self, table: Table, catalog: Catalog) -> Relation:
        match table:
            case syntax.Select():
                return self._select(table, catalog)
            case syntax.Matched():
                return matches(table, self.relation(table.table, catalog))
            case syntax.Windowed():
                return self._windowed(table, self.relation(table.table, catalog))
            case syntax.Joined():
                return self._joined(table, catalog, Surroundings())
            case syntax.UnionAll():
                return Relation(
                    self._union([self.relation(part, catalog).node for part in table.parts], table.place), self._context
                )
            case syntax.SetOperation():
                left, right = self.relation(table.left, catalog), self.relation(table.right, catalog)
                return set_operation(table, left, right, self._reading.zone)
        assert isinstance(table, syntax.Sorted)
        whole = syntax.Select(((Term("STAR"), None),), table.query, table.place)
        select, keys, added = sortable(table, table.query if isinstance(table.query, syntax.Select) else whole)
        return sorted_by(table, self._select(select, catalog), keys, added)

    def _union(self, parts: list[Node], place: Place) -> Node:
        if len(parts) == 1:
            return parts[0]
        parts = list(map(without_flags, parts))
        halves = (parts[: len(parts) // 2], parts[len(parts) // 2 :])
        return union_all(self._union(halves[0], place), self._union(halves[1], place), self._reading.zone, place)

    def _windowed(self, table: syntax.Windowed, rows: Relation) -> Relation:
        rows, gap_column = rows.timed_by(rows.bound(table.time)), None
        if gap := varying_gap(table.kind, table.lengths):
            rows, gap_column = rows.with_column(rows.bound(gap))
        keys = [rows.bound(key) for key in table.partition]
        if computed := next((key for key in keys if not rows.reference(key)), None):
            raise computed.place.error("PARTITION BY takes columns here. Compute this one in a view.")
        kind = kind_for(table.kind, table.lengths, gap_column, self._reading.zone, table.place)
        return rows.at(Assign((rows.node,), kind, tuple(str(key.name) for key in keys)))

    def _select(self, select: syntax.Select, catalog: Catalog) -> Relation:
        self._context.spark |= any(
            term.op in SPARK_WINDOWS for term in (*select.group, *(item for item, _ in select.items))
        )
        select, added = joining_values(normalized(select, partial(self._columns, catalog=catalog)))
        table, conditions = select.table, conjuncts(select.where)
        subqueries, others = list(filter(is_test, conditions)), [part for part in conditions if not is_test(part)]
        where, state_ttls = all_of(others), hinted_ttls(select, aliases_of(table))
        if isinstance(table, syntax.Joined) and table.kind == "INNER" and not (table.on or table.using):
            table, where = replace(table, on=where), None
        if table is None:
            reading = Reading(pa.schema([("$", pa.int64())]), self._reading.zone)
            relation = Relation(Scan((), source_for([{"$": 0}]), reading), self._context, hidden=("$",))
        else:
            relation = self._joined(table, catalog, Surroundings(others, state_ttls))
        relation = replace(relation, state_ttls=state_ttls, hidden=(*relation.hidden, *added))
        relation = self._tested(relation, subqueries, others, catalog)
        parts = [selected(part, relation, where).node for part in plain_selects(select)]
        return relation.anew(self._union(parts, select.place))

    def _columns(self, table: Table, catalog: Catalog) -> dict[str, list[str] | None]:
        if isinstance(table, syntax.Joined):
            return self._columns(table.left, catalog) | self._columns(table.right, catalog)
        if table not in self._names:
            alone = not isinstance(getattr(table, "table", table), syntax.Unnest | syntax.Lateral)
            names = column_names(self.relation(table, catalog).node) if alone else None
            self._names[table] = names and [name.casefold() for name in names]
        return {"".join(aliases_of(table)): self._names[table]}

    def _tested(self, relation: Relation, conditions: list[Term], others: list[Term], catalog: Catalog) -> Relation:
        """The rows that meet conditions of [NOT] EXISTS and [NOT] IN, whose subqueries may have others in them."""
        for condition in map(as_exists, conditions):
            test = condition.args[0] if condition.op == "NOT" else condition
            query, _ = joining_values(normalized(correlatable(test), partial(self._columns, catalog=catalog)))
            assert query.table
            nested = list(filter(is_test, conjuncts(query.where)))
            inner = self._tested(self.relation(query.table, catalog), nested, [], catalog)
            query = replace(query, where=all_of([part for part in conjuncts(query.where) if not is_test(part)]))
            relation = matching(relation, inner, query, test, others, negated=test is not condition)
        return relation

    def _joined(self, table: Table, catalog: Catalog, around: Surroundings) -> Relation:
        """A FROM clause, from left to right. Rows that an outer join pads with nulls cannot be filtered before it."""
        clauses: list[tuple[syntax.Joined, Surroundings]] = []
        hidden: tuple[str, ...] = ()
        while isinstance(table, syntax.Joined):
            joins, added = (
                decorrelated(table, table.right.subquery) if isinstance(table.right, syntax.Lateral) else ([table], ())
            )
            clauses, hidden = [*clauses, *((join, around) for join in reversed(joins))], (*hidden, *added)
            if table.kind in ("RIGHT", "FULL"):
                around = replace(around, where=())
            table = table.left
        if clauses and self._depth + len(clauses) > MAX_NESTING:
            raise clauses[0][0].place.too_deep()
        left = self.relation(table, catalog)
        for clause, surroundings in reversed(clauses):
            match clause.right:
                case syntax.Unnest(array):
                    left = unnested(clause, left, array, "[items]", ())
                case syntax.Aliased(syntax.Unnest(array), alias, names):
                    left = unnested(clause, left, array, alias, names)
                case _:
                    left = join_clause(clause, left, self.relation(clause.right, catalog), surroundings)
        return replace(left, hidden=(*left.hidden, *hidden))
