"""A LATERAL subquery, as a join with its results for every value of the columns that it is correlated by."""

from dataclasses import replace

from panewise.expr.expression import split_path
from panewise.sql.parsing.syntax import (
    Aliased,
    Joined,
    Select,
    Sorted,
    Term,
    Unnest,
    all_of,
    call,
    conjuncts,
    number,
)
from panewise.sql.queries.aggregates import has_aggregate, is_aggregate
from panewise.sql.queries.selecting import named_items, unaliased
from panewise.sql.queries.subqueries import aliases_of, of_no_rows

_TRUE = Term("BOOLEAN", value=True)


def decorrelated(clause: Joined, subquery: Aliased) -> tuple[list[Joined], tuple[str, ...]]:
    """The joins that stand for the clause, of which only the right sides count; and the columns that they add."""
    query, alias = subquery.table, subquery.alias
    select = query.query if isinstance(query, Sorted) else query
    if not isinstance(select, Select):
        return [replace(clause, right=subquery)], ()
    outer = tuple(name for name in aliases_of(clause.left) if name not in aliases_of(select.table))
    items, hidden = named_items(select), list[tuple[Term, str]]()

    def is_outer(term: Term) -> bool:
        return any(part.op == "COLUMN" and split_path(part, outer)[0] for part in term.walk())

    def exported(term: Term) -> Term | None:
        """A part that only the subquery can compute becomes one of its columns."""
        if is_outer(term) or not any(part.op == "COLUMN" or is_aggregate(part) for part in term.walk()):
            return None
        hidden.append((term, f"[{alias} {len(hidden)}]"))
        return Term("COLUMN", (), (inner_alias, hidden[-1][1]), term.place)

    def unnested(values: list[Term], on: Term | None, kind: str) -> Joined:
        names = subquery.columns or tuple(name for name, _ in items)
        if not all(names) or len(names) != len(values):
            raise subquery.place.error("List the columns of this LATERAL subquery, with one name for each.")
        row = Unnest(call("ARRAY", Term("ROW", tuple(values), names, subquery.place)))
        return replace(clause, kind=kind, right=Aliased(row, alias, names, subquery.place), on=on)

    if select.table is None:
        return [
            unnested(
                [term for _, term in items], all_of([*conjuncts(select.where), *conjuncts(clause.on)]), clause.kind
            )
        ], ()
    others = (*(term for _, term in items), *select.group, *filter(None, (select.having, select.qualify)))
    if misplaced := next(filter(is_outer, (*others, *(query.order if isinstance(query, Sorted) else ()))), None):
        raise misplaced.place.unsupported("An outer column outside the WHERE of a LATERAL subquery", "Use it outside.")
    correlations = list(filter(is_outer, conjuncts(select.where)))
    if not correlations:
        return [replace(clause, right=subquery)], ()
    if clause.kind not in ("INNER", "LEFT") or clause.using:
        raise clause.place.error("A LATERAL subquery takes a comma, CROSS JOIN, JOIN ... ON or LEFT JOIN ... ON.")
    grouped = bool(select.group or select.having) or any(has_aggregate(term) for _, term in items)
    limit = query.limit if isinstance(query, Sorted) else None
    if isinstance(query, Sorted) and query.offset and not limit:
        raise query.place.unsupported("OFFSET without LIMIT in a correlated subquery")
    one_row = grouped and not select.group  # which it gives even for no rows
    inner_alias = f"[{alias}]" if one_row else alias
    on = [condition.rewritten(exported) for condition in correlations]
    keys = tuple(term for term, _ in hidden)
    if any(part.op == "OVER" for term in others for part in term.walk()) or (select.having and one_row):
        raise select.place.unsupported("OVER, or HAVING without GROUP BY, in a correlated LATERAL subquery")
    for condition in correlations if grouped or limit or select.distinct else ():
        if condition.op != "=" or sum(side in keys for side in condition.args) != 1 or len(keys) != len(correlations):
            way_out = "With an aggregate, DISTINCT or LIMIT, compare its columns with the outer ones by = alone."
            raise condition.place.unsupported("This condition in a LATERAL subquery", way_out)
    where = all_of([condition for condition in conjuncts(select.where) if not is_outer(condition)])
    select = replace(select, where=where, group=(*select.group, *keys) if grouped else ())
    if one_row:
        values = [
            term.rewritten(
                lambda part: call("COALESCE", exported(part) or part, empty) if (empty := of_no_rows(part)) else None
            )
            for _, term in items
        ]
        totals = Aliased(replace(select, items=tuple(hidden)), inner_alias, (), subquery.place)
        joins = [replace(clause, kind="LEFT", right=totals, on=all_of(on)), unnested(values, clause.on, clause.kind)]
        return joins, tuple(name for _, name in hidden)
    if limit and isinstance(query, Sorted):
        if select.distinct:
            raise select.place.unsupported("DISTINCT with LIMIT in a LATERAL subquery", "Use GROUP BY.")
        order = (replace(key, args=(unaliased(key.args[0], items),)) for key in query.order)
        place = call(
            "OVER", Term("ROW_NUMBER", place=query.place), call("LIST", *keys), call("LIST", *order), call("LIST")
        )
        last = call("<=", place, number(query.offset + limit))
        select = replace(
            select, qualify=call("AND", last, call(">", place, number(query.offset))) if query.offset else last
        )
    added = tuple(name for _, name in hidden)
    named = tuple((term, name or None) for name, term in items)
    right = Aliased(
        replace(select, items=(*named, *hidden)),
        alias,
        subquery.columns and (*subquery.columns, *added),
        subquery.place,
    )
    return [
        replace(clause, right=right, on=all_of([*on, *(part for part in conjuncts(clause.on) if part != _TRUE)]))
    ], added
