"""Finding the interval in a join's condition: a lower and an upper bound on one side's time less the other's."""

from collections.abc import Sequence
from typing import NamedTuple

from panewise.plan.joins import Join
from panewise.planner.bind.conditions import comparisons, turned
from panewise.sql.parsing.kinds import length_of
from panewise.sql.parsing.syntax import Term
from panewise.sql.queries.lineage import Reference, earlier
from panewise.sql.queries.relation import Relation


class _Shifted(NamedTuple):
    side: int
    column: Reference  # as that input knows it
    by_ms: int
    has_interval: bool


class Interval(NamedTuple):
    columns: tuple[Reference, Reference]
    between: tuple[int, int]  # bounds the right time less the left, ends included even where the condition is strict
    written: bool  # whether INTERVAL or TIMESTAMPADD shows that the columns are times


def _length_ms(term: Term) -> int | None:
    if term.op == "NEGATIVE" and (length := _length_ms(term.args[0])) is not None:
        return -length
    for interval, factor in (term.args, term.args[::-1]) if term.op == "*" else ():
        if factor.op == "NUMBER" and factor.value.isdigit() and (length := _length_ms(interval)) is not None:
            return length * int(factor.value)
    return term.value.ms if term.op == "INTERVAL" and not term.value.months else None


def _shifted(join: Join, scope: Relation, term: Term) -> _Shifted | None:
    """A column with constant intervals added or taken away."""
    if (column := scope.reference(term)) and (step := earlier(join, column)):
        return _Shifted(*step, 0, has_interval=False)
    base, length = None, None
    if term.op in ("+", "-") and (length := _length_ms(term.args[1])) is not None:
        base, length = term.args[0], length if term.op == "+" else -length
    elif term.op == "+" and (length := _length_ms(term.args[0])) is not None:
        base = term.args[1]
    elif term.op == "TIMESTAMPADD" and str(term.args[1]).lstrip("-").isdigit():
        unit = length_of(Term("TEXT", (), f"1 {term.args[0]}", term.place))
        base, length = term.args[2], unit.ms * int(str(term.args[1])) if unit and not unit.months else None
    inner = _shifted(join, scope, base) if base and length is not None else None
    return inner._replace(by_ms=inner.by_ms + length, has_interval=True) if inner and length is not None else None


def intervals(join: Join, scope: Relation, conditions: Sequence[Term]) -> list[Interval]:
    """One for each pair of columns whose difference the conditions bound on both sides."""
    found: dict[tuple[Reference, Reference], tuple[list[int], list[int], list[bool]]] = {}
    for comparison in (each for condition in conditions for each in comparisons(condition)):
        for operator, *terms in (comparison, turned(comparison)):
            right, left = (_shifted(join, scope, term) for term in terms)
            if left and right and (left.side, right.side) == (0, 1):
                lows, highs, written = found.setdefault((left.column, right.column), ([], [], []))
                written.append(left.has_interval or right.has_interval)
                if operator[0] != "<":
                    lows.append(left.by_ms - right.by_ms)
                if operator[0] != ">":
                    highs.append(left.by_ms - right.by_ms)
    return [
        Interval(columns, (max(lows), min(highs)), any(written))
        for columns, (lows, highs, written) in found.items()
        if lows and highs
    ]
