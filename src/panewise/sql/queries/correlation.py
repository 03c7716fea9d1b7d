"""Putting the subqueries of a SELECT into the forms that become joins.

These are in its WHERE, items or HAVING, and name an outer column only in their own WHERE, with its table's alias.
"""

from collections.abc import Callable
from dataclasses import replace

from panewise.expr.expression import split_path
from panewise.sql.parsing.syntax import (
    NOTHING,
    Aliased,
    Joined,
    Select,
    Sorted,
    Table,
    Term,
    all_of,
    call,
    column,
    conjuncts,
)
from panewise.sql.queries.aggregates import has_aggregate
from panewise.sql.queries.lateral import decorrelated
from panewise.sql.queries.subqueries import SUBQUERIES, aliases_of, has_subquery, only_item

# The case-folded names of each table's columns, by its alias. None if only its rows will tell.
Columns = Callable[[Table], dict[str, list[str] | None]]


def normalized(select: Select, columns: Columns) -> Select:
    if select.table is None:
        return select
    table, moved = _without_subqueries(select.table)
    where = all_of([*conjuncts(select.where), *moved]) if moved else select.where

    def rule(part: Term) -> Term | None:
        if part.op not in SUBQUERIES:
            return None
        tested = tuple(argument.rewritten(rule) for argument in part.args)
        return _ungrouped(replace(part, args=tested, value=_qualified(part.value, table, columns)), table)

    items = tuple((term.rewritten(rule), name) for term, name in select.items)
    where, having = (term and term.rewritten(rule) for term in (where, select.having))
    return replace(select, items=items, table=table, where=where, having=having)


def _without_subqueries(table: Table) -> tuple[Table, list[Term]]:
    """The joins, and those of their conditions that have subqueries and say the same in WHERE."""
    if not isinstance(table, Joined) or table.kind not in ("INNER", "LEFT"):
        return table, []
    left, moved = _without_subqueries(table.left)
    if table.kind == "LEFT" or not has_subquery(table.on):
        return replace(table, left=left), moved
    on = all_of([part for part in conjuncts(table.on) if not has_subquery(part)])
    return replace(table, left=left, on=on), [*moved, *filter(has_subquery, conjuncts(table.on))]


def _qualified(query: Table, outer: Table, columns: Columns) -> Table:
    """A name that the subquery's tables are known not to have is an outer table's."""
    if isinstance(query, Sorted):
        return replace(query, query=_qualified(query.query, outer, columns))
    if not (isinstance(query, Select) and query.table and query.where):
        return query
    own = columns(query.table)

    def rule(part: Term) -> Term | None:
        if part.op != "COLUMN" or len(part.value) > 1:
            return None
        name = part.value[0].casefold()
        if any(names is None or name in names for names in own.values()):
            return None
        owners = [alias for alias, names in columns(outer).items() if names is None or name in names]
        return replace(part, value=(*owners, *part.value)) if len(owners) == 1 and owners[0] else None

    return replace(query, where=query.where.rewritten(rule))


def _ungrouped(term: Term, outer: Table) -> Term:
    """A correlated subquery with GROUP BY or LIMIT as a plain one, over its results for all outer rows."""
    query, place = term.value, term.place
    select = query.query if isinstance(query, Sorted) else query
    if not (isinstance(select, Select) and select.where):
        return term
    aliases = tuple(alias for alias in aliases_of(outer) if alias not in aliases_of(select.table))
    if not any(part.op == "COLUMN" and split_path(part, aliases)[0] for part in select.where.walk()):
        return term
    if select.having and not select.group and term.op in ("EXISTS", "SUBQUERY"):  # it has one row, or none
        shown = Term("BOOLEAN", value=True) if term.op == "EXISTS" else only_item(select, term)
        item = call("CASE", select.having, shown, NOTHING)
        value = Term("SUBQUERY", (), replace(select, items=((item, None),), having=None), place)
        return call("IS TRUE", value) if term.op == "EXISTS" else value
    if not select.group and not select.having and any(has_aggregate(item) for item, _ in select.items):  # it has one
        return call("=", term.args[0], Term("SUBQUERY", (), query, place)) if term.op == "IN QUERY" else term
    if select is query and not select.group:
        return term
    subquery = Aliased(query, "[groups]", () if term.op == "EXISTS" else ("[value]",), place)
    [join], _ = decorrelated(Joined("INNER", outer, subquery, None, (), None, place), subquery)
    return replace(term, value=Select(((column("[value]"), None),), join.right, place, where=join.on))
