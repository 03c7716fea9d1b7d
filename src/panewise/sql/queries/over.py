"""Calls with OVER: rankings within a window, and aggregates over each row's frame."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from panewise.errors import did_you_mean
from panewise.operators.projection import Star
from panewise.operators.rank.sorting import RankFunction, SortKey
from panewise.plan.assign import Whole
from panewise.plan.joins import Join
from panewise.plan.node import Node, is_live, walk
from panewise.plan.relational import Compute, Top
from panewise.plan.updating import Rank
from panewise.plan.window import Window
from panewise.sql.parsing.kinds import length_of
from panewise.sql.parsing.syntax import Term, all_of, call, column, conjuncts, hidden_name, number
from panewise.sql.queries.aggregates import AGGREGATES, Measures, is_aggregate
from panewise.sql.queries.lineage import SPARK_BOUNDS, Role, closing, earlier, identifies_window, with_input
from panewise.sql.queries.positional import column_names
from panewise.sql.queries.relation import Relation
from panewise.windows.kinds import Trailing
from panewise.windows.windowing import Windowing

_RANKINGS = ("ROW_NUMBER", "RANK", "DENSE_RANK")
_ONLY_OVER = (*_RANKINGS, "LAG")


def with_overs(relation: Relation, terms: Sequence[Term]) -> tuple[Relation, list[Term]]:
    """The relation with a hidden column for each call with OVER, and the terms with those columns for the calls."""
    steps: dict[str, list[Term]] = {}
    for part in (part for term in terms for part in term.walk() if part.op == "OVER"):
        function = part.args[0]
        if function.op not in _ONLY_OVER and not is_aggregate(function):
            hint = (
                did_you_mean(function.op, [*_ONLY_OVER, *AGGREGATES])
                or f" {', '.join(_ONLY_OVER)} and the aggregates are."
            )
            raise function.place.unsupported(f"{function.op} with OVER", hint.strip())
        if function.op in _RANKINGS and (function.args or part.args[3].args):
            raise function.place.error(f"{function.op}() takes no argument and no frame.")
        steps.setdefault(str(part if function.op in _ONLY_OVER else replace(part, args=part.args[1:])), []).append(part)
    results: dict[str, Term] = {}
    for calls in steps.values():
        ranking = calls[0].args[0].op in _RANKINGS and not _counts_arrivals(relation, calls[0])
        relation, values = _ranked(relation, calls) if ranking else _framed(relation, calls)
        results |= dict(zip(map(str, calls), values, strict=True))
    return relation, [term.rewritten(lambda part: results[str(part)] if part.op == "OVER" else None) for term in terms]


def _partition(relation: Relation, over: Term) -> list[Term]:
    """Spark's `window` is a row of both bounds."""

    def parts(key: Term) -> Sequence[Term]:
        if relation.role(key) == Role.WINDOW:
            return [replace(key, value=(*key.value, bound)) for bound in SPARK_BOUNDS]
        return key.args if key.op == "ROW" else [key]

    return [part for key in over.args[1].args for part in parts(key)]


def _in_window(relation: Relation, over: Term) -> bool:
    return identifies_window(relation.node, map(relation.role, _partition(relation, over)))


def _counts_arrivals(relation: Relation, over: Term) -> bool:
    """Whether a row's number is final once the watermark passes it, as in keeping each key's first row."""
    order = over.args[2].args
    if over.args[0].op != "ROW_NUMBER" or _in_window(relation, over) or len(order) != 1 or order[0].value[0]:
        return False
    if relation.node.properties.changelog:
        return False
    time, timing = relation.reference(order[0].args[0]), relation.context.timing
    return order[0].args[0].op == "PROCTIME" or bool(
        time
        and (
            timing.is_time(relation.node, time)
            or (is_live(relation.node) and timing.takes_default(relation.node, time))
        )
    )


def _columns(relation: Relation, terms: Sequence[Term]) -> tuple[Relation, list[str]]:
    """Names for the terms' values. A plain column keeps its own; a hidden copy places the error if it is wrong."""
    known, names, made = column_names(relation.node) or [], [], list[tuple[str, Term]]()
    for term in terms:
        plain = term.name if term.name and len(term.value) == 1 and not relation.joined else None
        if plain not in known:
            made.append((hidden_name(term, [*relation.hidden, *dict(made)]), term))
        names.append(plain or made[-1][0])
    hidden = (*relation.hidden, *(name for name, _ in made))
    return replace(relation, node=relation.computed([Star(), *made]), hidden=hidden), names


def _ranked(relation: Relation, calls: list[Term]) -> tuple[Relation, list[Term]]:
    function, _, order, _ = calls[0].args
    windowed, keys = _in_window(relation, calls[0]), [key.args[0] for key in order.args]
    running = not windowed and is_live(relation.node)
    time = relation.reference(keys[0]) if len(keys) == 1 else None
    by_time = time and (relation.role(keys[0]) == Role.ROW_TIME or relation.context.timing.is_time(relation.node, time))
    by_arrival = running and len(keys) == 1 and (keys[0].op == "PROCTIME" or relation.role(keys[0]) == Role.CLOCK)
    latest_first = (
        bool(by_time or by_arrival) and order.args[0].value[0]
    )  # Flink keeps the last of rows with equal times
    if by_arrival and function.op == "ROW_NUMBER":
        keys = []
    if not running:
        relation = relation.at(closing(relation.node) if windowed else Whole((relation.node,)))
    relation, names = _columns(relation, [*keys, *_partition(relation, calls[0])])
    rank, per = hidden_name("rank", relation.hidden), tuple(names[len(keys) :])
    directions = tuple(SortKey(name, *key.value) for name, key in zip(names[: len(keys)], order.args, strict=False))
    kind = cast(RankFunction, function.op)
    top: Node = (
        Rank((relation.node,), per, relation.ttl, None, directions, rank, kind, latest_first)
        if running
        else Top((relation.node,), None, directions, per, rank, latest_first, not windowed, kind)
    )
    return replace(relation, node=top, hidden=(*relation.hidden, rank)), [column(rank, calls[0].place)] * len(calls)


def _frame(over: Term) -> Trailing:
    function, frame = over.args[0], over.args[3].args
    if function.op == "LAG":
        offset = function.args[1] if function.args[1:] else number(1)
        if not 1 <= len(function.args) <= 3 or offset.op != "NUMBER" or not offset.value.isdigit():
            raise function.place.error("Write LAG(value [, offset [, default]]), with a constant offset.")
        return Trailing.frame(rows=int(offset.value) + 1)
    by_rows = function.op == "ROW_NUMBER" or bool(frame and frame[0].value != "RANGE")
    if frame and frame[0].value == "GROUPS":
        raise over.place.unsupported("A frame of GROUPS")
    if not frame or frame[1].value == "UNBOUNDED":
        return Trailing.frame(by_rows=by_rows)
    if frame[1].op == "WORD":
        return Trailing.frame(rows=1) if by_rows else Trailing.frame(size_ms=0)
    if by_rows and frame[1].op == "NUMBER" and frame[1].value.isdigit():
        return Trailing.frame(rows=int(frame[1].value) + 1)
    if by_rows or not (length := length_of(frame[1])) or length.months or length.ms < 0:
        raise frame[1].place.error("ROWS needs a whole number, and RANGE an interval in days or smaller units.")
    return Trailing.frame(size_ms=length.ms)


def _framed(relation: Relation, calls: list[Term]) -> tuple[Relation, list[Term]]:
    first = calls[0]
    order, kind = first.args[2].args, _frame(first)
    if not order and not first.args[3].args and is_aggregate(first.args[0]) and _in_window(relation, first):
        relation, kind = relation.at(closing(relation.node)), Trailing.frame(size_ms=0)  # a window's rows share a time
    elif len(order) != 1 or order[0].value[0]:
        raise first.place.error("OVER needs ORDER BY with one time column, ascending.")
    elif relation.role(order[0].args[0]) == Role.END:
        relation = relation.at(closing(relation.node))
    else:
        relation = relation.timed_by(order[0].args[0])
    measures = Measures(relation.dialect, beside=relation.hidden)
    keys = tuple(dict.fromkeys(map(measures.operand, _partition(relation, first))))
    values = [_value(measures, over.args[0]) for over in calls]
    windowing = Windowing(
        kind, keys, tuple(measures.measures), ttl=None if kind.size_ms is not None else relation.ttl, sql=True
    )
    hidden = (*relation.hidden, *(name for name, _ in (*measures.operands, *measures.measures)))
    return replace(
        relation, node=Window((relation.computed([Star(), *measures.operands]),), windowing), hidden=hidden
    ), values


def _value(measures: Measures, function: Term) -> Term:
    if function.op == "ROW_NUMBER":
        return measures.measure("count", None, None)
    if function.op != "LAG":
        return measures.result(function)
    value, offset, default = (*function.args, *(number(1), Term("NULL"))[len(function.args) - 1 :])
    return call("$LAG", measures.with_nulls(value), offset, default)


def _most(condition: Term) -> tuple[Term, int, bool] | None:
    """The column that a condition bounds, its highest value, and whether the condition says no more of a rank."""
    op, parts = condition.op, condition.args
    if op in (">", ">=", "=") and parts[0].op == "NUMBER":
        op, parts = op.replace(">", "<"), parts[::-1]
    if op not in ("<", "<=", "=", "BETWEEN") or parts[-1].op != "NUMBER" or not parts[-1].value.isdigit():
        return None
    most = int(parts[-1].value) - (op == "<")
    return (parts[0], most, op[0] == "<" or (op == "=" and most == 1)) if most else None


def _limited(node: Node, name: str, most: int) -> Node | None:
    if isinstance(node, Top | Rank) and (node.rank or "").casefold() == name.casefold():
        return replace(node, n=min(most, node.n or most))
    step = earlier(node, (None, name)) if isinstance(node, Compute) else None
    before = step and _limited(node.inputs[0], step[1][1], most)
    return with_input(node, 0, before) if before else None


def with_rank_limits(join: Join, scope: Relation, on: Sequence[Term], where: Sequence[Term]) -> Join:
    """A live ranking on one side takes its limit from a condition that is tested in the join, or after it."""
    for part in (*on, *where):
        bound = _most(part)
        rank = bound and scope.reference(bound[0])
        if bound and rank and (step := earlier(join, rank)):
            side, before = step[0], join.inputs[step[0]]
            unlimited = any(isinstance(node, Rank) and node.n is None for node in walk(before))
            drops = part in where or not join.joining.keeps_unmatched(side)
            if unlimited and drops and (top := _limited(before, step[1][1], bound[1])):
                join = cast(Join, with_input(join, side, top))
    return join


def filtered(relation: Relation, condition: Term | None) -> Relation:
    """The rows that meet a condition. A bound on a row number becomes the ranking's own, which bounds its state."""
    rest = []
    for part in conjuncts(condition):
        bound = _most(part)
        rank = bound and relation.reference(bound[0])
        top = bound and rank and _limited(relation.node, rank[1], bound[1])
        relation = relation.at(top) if top else relation
        rest += [] if top and bound and bound[2] else [part]
    return relation.filtered(all_of(rest))
