"""UNION, INTERSECT and EXCEPT: the rows of both sides together, grouped by all their columns."""

from dataclasses import replace

from panewise.expr.terms import Term, call, column, number
from panewise.operators.projection import Star
from panewise.plan.changes import Repeat
from panewise.plan.node import Node
from panewise.sql.parsing.syntax import Select, SetOperation
from panewise.sql.queries.positional import column_names, union_all, without_flags
from panewise.sql.queries.relation import Relation
from panewise.sql.queries.selecting import distinct, selected

_SIDE, _COPIES = "[side]", "[copies]"


def set_operation(operation: SetOperation, left: Relation, right: Relation, zone: str) -> Relation:
    place, context = operation.place, left.context

    def union(nodes: list[Node]) -> Node:
        return replace(union_all(nodes[0], nodes[1], zone, place), as_set=True)

    sides = [Relation(without_flags(side.computed([Star(without=side.hidden)])), context) for side in (left, right)]
    if operation.kind == "UNION":
        return distinct(Relation(union([side.node for side in sides]), context), place)
    names, others = (column_names(side.node) for side in sides)
    if names is None:
        raise place.unsupported(f"{operation.kind} of SELECT * over a table without DDL", "List the columns.")
    if others is not None and len(others) != len(names):
        raise place.error(
            f"The sides of {operation.kind} have {len(names)} and {len(others)} columns. Select as many on each."
        )
    both = union([side.computed([Star(yields=False), (_SIDE, number(index))]) for index, side in enumerate(sides)])
    keys, side = tuple(column(name, place) for name in names), column(_SIDE, place)
    items: tuple[tuple[Term, str | None], ...] = tuple((key, None) for key in keys)
    if operation.distinct:  # the least and greatest side change far less often than counts do
        wanted = call("<", call("MIN", side), call("MAX", side))
        if operation.kind == "EXCEPT":
            wanted = call("=", call("MAX", side), number(0))
        return selected(Select(items, None, place, group=keys, having=wanted), Relation(both, context), None)
    counts = [call("COUNT_IF", call("=", side, number(index))) for index in range(2)]
    items += ((call("LEAST" if operation.kind == "INTERSECT" else "-", *counts), _COPIES),)
    counted = selected(Select(items, None, place, group=keys), Relation(both, context), None)
    repeated = counted.at(Repeat((counted.node,), _COPIES))
    return repeated.at(repeated.computed([(name, key) for name, key in zip(names, keys, strict=True)]))
