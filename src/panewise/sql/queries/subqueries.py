"""Subqueries that stand for a value, as joins with their results."""

from collections.abc import Sequence
from dataclasses import replace

from panewise.expr.expression import split_path
from panewise.sql.parsing.syntax import (
    NOTHING,
    NOWHERE,
    Aliased,
    Joined,
    Lateral,
    Named,
    Select,
    Table,
    Term,
    Windowed,
    all_of,
    call,
    column,
    conjuncts,
    number,
)
from panewise.sql.queries.aggregates import has_aggregate, is_aggregate
from panewise.sql.queries.selecting import named_items

SUBQUERIES = ("SUBQUERY", "EXISTS", "IN QUERY", "ANY QUERY")
_COMPARISONS = ("=", "<>", "<", "<=", ">", ">=")
_COUNT = call("COUNT", Term("STAR"))


def is_test(condition: Term) -> bool:
    """Whether it is [NOT] EXISTS or [NOT] IN, which as a whole condition of WHERE is a semi or anti join."""
    return (condition.args[0] if condition.op == "NOT" else condition).op in ("EXISTS", "IN QUERY")


def has_subquery(term: Term | None) -> bool:
    return term is not None and any(part.op in SUBQUERIES for part in term.walk())


def correlatable(test: Term) -> Select:
    """A subquery as a SELECT with only FROM and WHERE, which may name the outer query's columns."""
    query = test.value
    if _is_row_test(test):
        way_out = "Write [NOT] EXISTS, with a condition for each column."
        raise test.place.unsupported("IN with several columns, other than as a whole condition of WHERE,", way_out)
    if isinstance(query, Select) and query.table and not (query.group or query.having or query.qualify):
        parts = [part for term, _ in query.items for part in term.walk()]
        distinct = query.distinct and test.op == "SUBQUERY"
        unnamed = query.items[0][0].op == "STAR" and test.op != "EXISTS"
        if not (distinct or unnamed or any(part.op == "OVER" or is_aggregate(part) for part in parts)):
            return query
    names = () if test.op == "EXISTS" else ("[value]",)
    return Select(((column("[value]"), None),), Aliased(query, "[subquery]", names, test.place), test.place)


def _is_row_test(test: Term) -> bool:
    return test.op == "IN QUERY" and test.args[0].op == "ROW"


def as_exists(condition: Term) -> Term:
    """`(a, b) [NOT] IN (SELECT ...)` as the [NOT] EXISTS that keeps the same rows. Any other stays as it is."""
    test = condition.args[0] if condition.op == "NOT" else condition
    if not _is_row_test(test):
        return condition
    values, place = test.args[0].args, test.place
    names = tuple(f"[value {index}]" for index in range(len(values)))
    equal = [call("=", value, column(name, place)) for value, name in zip(values, names, strict=True)]
    if test is not condition:  # a null also keeps a row out
        equal = [call("NOT", call("IS FALSE", part)) for part in equal]
    rows = Select(((number(0), None),), Aliased(test.value, "[subquery]", names, place), place, where=all_of(equal))
    exists = Term("EXISTS", (), rows, place)
    return exists if test is condition else call("NOT", exists)


def only_item(query: Select, test: Term) -> Term:
    if len(query.items) != 1 or query.items[0][0].op == "STAR":
        raise test.place.error(f"The subquery {'of IN ' if test.args else ''}must select one column.")
    return query.items[0][0]


def aliases_of(table: Table | None) -> tuple[str, ...]:
    match table:
        case Named():
            return (table.name.casefold(),)
        case Aliased():
            return (table.alias.casefold(),)
        case Joined():
            return (*aliases_of(table.left), *aliases_of(table.right))
        case Lateral():
            return aliases_of(table.subquery)
        case Windowed():
            return aliases_of(table.table)
    return ()


def joining_values(select: Select) -> tuple[Select, tuple[str, ...]]:
    """The SELECT with a joined table for each subquery that stands for a value, and the columns that those add."""
    terms = [term for term, _ in select.items]
    grouped = select.group or select.having or any(map(has_aggregate, terms))
    if grouped and any(_outside_aggregates(term) for term in filter(None, (*terms, select.having))):
        select = _after_grouping(select)
    conditions = conjuncts(select.where)
    others = [*(term for term, _ in select.items), select.having, *select.group]
    tested = [condition for condition in conditions if not is_test(condition)]
    if not any(map(has_subquery, (*others, *tested))):
        return select, ()
    plain = all_of([condition for condition in conditions if not has_subquery(condition)])
    joins = _Joins(select.table or Select(((number(0), "[nothing]"),), None, select.place), plain)
    where = all_of([condition if is_test(condition) else joins.condition(condition) for condition in conditions])
    items = tuple((term.rewritten(joins.value), name or None) for name, term in named_items(select))
    group = tuple(key.rewritten(joins.value) for key in select.group)
    having = select.having and select.having.rewritten(joins.value)
    return replace(select, items=items, table=joins.table, where=where, group=group, having=having), tuple(joins.hidden)


def _outside_aggregates(term: Term) -> bool:
    return term.op in SUBQUERIES or (not is_aggregate(term) and any(map(_outside_aggregates, term.args)))


def _after_grouping(select: Select) -> Select:
    """The grouping as a query of its own, so that its results can be joined with the subqueries."""
    items = named_items(select)
    inner = [(NOTHING if _outside_aggregates(term) else term, name) for name, term in items]

    def computed(part: Term) -> Term | None:
        if _outside_aggregates(part):
            return None
        named = any(part.op == "COLUMN" and part.value == (name,) for name, _ in items)
        if named or not any(each.op == "COLUMN" or is_aggregate(each) for each in part.walk()):
            return part
        inner.append((part, f"[grouped {len(inner)}]"))
        return column(inner[-1][1], part.place)

    outer = [
        (term.rewritten(computed) if _outside_aggregates(term) else column(name, term.place), name)
        for name, term in items
    ]
    where = select.having and select.having.rewritten(computed)
    grouped = replace(select, items=tuple(inner), having=None, distinct=False, qualify=None)
    table = Aliased(grouped, next(iter(aliases_of(select.table)), "[grouped]"), (), select.place)
    return replace(select, items=tuple(outer), table=table, where=where, group=(), having=None)


class _Joins:
    """Adds to a query's tables. A subquery is aggregated for each value of the columns that it is correlated by."""

    def __init__(self, table: Table, where: Term | None) -> None:
        self.table, self.hidden, self._outer = table, list[str](), aliases_of(table)
        self._outer_rows = Select((), table, NOWHERE, distinct=True, where=where)
        self._joined: dict[Term, Term] = {}

    def condition(self, condition: Term) -> Term:
        """A row that a comparison with no value would drop anyway need not be kept by the join."""
        if condition.op not in _COMPARISONS:
            return condition.rewritten(self.value)
        sides = (self._scalar(side, needed=True) if side.op == "SUBQUERY" else side for side in condition.args)
        return replace(condition, args=tuple(side.rewritten(self.value) for side in sides))

    def value(self, term: Term) -> Term | None:
        if term.op in SUBQUERIES and term not in self._joined:
            make = {"SUBQUERY": self._scalar, "EXISTS": self._exists}.get(term.op, self._among)
            self._joined[term] = make(term)
        return self._joined[term] if term.op in SUBQUERIES else None

    def _scalar(self, term: Term, *, needed: bool = False) -> Term:
        query = term.value
        plain = isinstance(query, Select) and query.table and not (query.group or query.having or query.qualify)
        if not (plain and has_aggregate(only_item(query, term))):
            query = correlatable(term)
            count, value = self._join(query, [_COUNT, call("MAX", only_item(query, term))], needed=needed)
            return call("$SINGLE_VALUE", count, value)
        item = only_item(query, term)
        if is_aggregate(item) and of_no_rows(item) == NOTHING:
            return self._join(query, [item], needed=needed)[0]
        count, value = self._join(query, [_COUNT, item])
        return call("CASE", call("IS NULL", count), item.rewritten(of_no_rows), value)

    def _exists(self, term: Term) -> Term:
        return self._has_rows(correlatable(term))

    def _among(self, term: Term) -> Term:
        """IN; or ANY with another comparison than =, which holds if it does for the least or the greatest value."""
        query, tested = correlatable(term), term.args[0].rewritten(self.value)
        item, ends = only_item(query, term), ["MIN", "MAX"] if term.op == "ANY QUERY" else []
        rows, known, *extremes = self._join(query, [_COUNT, *(call(name, item) for name in ["COUNT", *ends])])
        if extremes:
            found = call("OR", *(call(term.args[1].value, tested, extreme) for extreme in extremes))
        else:
            found = self._has_rows(query, (item, tested))
        unknown = call("AND", call(">", rows, number(0)), call("OR", call("IS NULL", tested), call("<", known, rows)))
        true, false = (Term("BOOLEAN", value=value) for value in (True, False))
        return call("CASE", found, true, unknown, NOTHING, false)

    def _has_rows(self, query: Select, *equal: tuple[Term, Term]) -> Term:
        return call(">", call("COALESCE", self._join(query, [_COUNT], equal)[0], number(0)), number(0))

    def _join(
        self, query: Select, measures: Sequence[Term], equal: Sequence[tuple[Term, Term]] = (), *, needed: bool = False
    ) -> list[Term]:
        """Join the aggregates of a query's rows, and give their columns. `equal` pairs its values with outer ones."""
        pairs, own, others = list(equal), [], []
        for condition in conjuncts(query.where):
            if not self._outer_columns(condition, query):
                own.append(condition)
            elif pair := self._equality(condition, query):
                pairs.append(pair)
            else:
                others.append(condition)
        alias, equalities = f"[subquery {len(self.hidden)}]", len(pairs)
        if others:
            query, copies = self._with_outer_values(query, others)
            pairs += [(copy, outer) for outer, copy in copies.items()]
        terms = [*measures, *(inner for inner, _ in pairs)]
        names = [f"[value {len(self.hidden) + index}]" for index in range(len(terms))]
        self.hidden += names
        group = tuple(inner for inner, _ in pairs)
        grouped = Select(
            tuple(zip(terms, names, strict=True)), query.table, query.place, where=all_of(own), group=group
        )
        columns = [Term("COLUMN", (), (alias, name), query.place) for name in names]
        on = [call("=", outer, key) for (_, outer), key in zip(pairs, columns[len(measures) :], strict=True)]
        on[equalities:] = [call("NOT", call("IS DISTINCT FROM", *part.args)) for part in on[equalities:]]
        right, kind = Aliased(grouped, alias, (), query.place), "INNER" if needed else "LEFT"
        self.table = Joined(kind, self.table, right, all_of(on) or Term("BOOLEAN", value=True), (), None, query.place)
        return columns[: len(measures)]

    def _with_outer_values(self, query: Select, conditions: list[Term]) -> tuple[Select, dict[Term, Term]]:
        """Join a subquery's rows to the distinct values of the outer columns in these conditions, by them."""
        outer = dict.fromkeys(part for condition in conditions for part in self._outer_columns(condition, query))
        copies = {part: column(f"[outer {part}]", part.place) for part in outer}
        values = replace(self._outer_rows, items=tuple((part, copy.name) for part, copy in copies.items()))
        on, right = all_of([part.rewritten(copies.get) for part in conditions]), Aliased(values, "[outer]", (), NOWHERE)
        assert query.table
        return replace(query, table=Joined("INNER", query.table, right, on, (), None, query.place)), copies

    def _outer_columns(self, term: Term, query: Select) -> list[Term]:
        outer = tuple(alias for alias in self._outer if alias not in aliases_of(query.table))
        return [part for part in term.walk() if part.op == "COLUMN" and split_path(part, outer)[0]]

    def _equality(self, condition: Term, query: Select) -> tuple[Term, Term] | None:
        for inner, outer in (condition.args, condition.args[::-1]) if condition.op == "=" else ():
            columns = [part for part in outer.walk() if part.op == "COLUMN"]
            if not self._outer_columns(inner, query) and self._outer_columns(outer, query) == columns:
                return inner, outer
        return None


def of_no_rows(term: Term) -> Term | None:
    """An aggregate's value for no rows."""
    if not is_aggregate(term):
        return None
    counts = next(part for part in term.walk() if part.op not in ("FILTER", "IGNORE NULLS")).op
    return number(0) if "COUNT" in counts else NOTHING
