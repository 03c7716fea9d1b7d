"""Taking a join's condition apart: equal keys, what concerns one side alone, and the rest."""

from collections.abc import Iterable, Sequence

from panewise.columns.scope import Scope
from panewise.expr.coercion import comparable, unified
from panewise.expr.datatypes import DOUBLE, TEXT
from panewise.expr.expression import Dialect, Formula, bind_condition, split_path
from panewise.expr.terms import Term, call
from panewise.expr.tree import Expr
from panewise.operators.join.matching import Comparison, Condition

_TURNED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "=": "="}
VOLATILE = ("RAND", "RAND_INTEGER", "UUID")


def comparisons(part: Term) -> list[tuple[str, Term, Term]]:
    """The comparisons of two values that a condition amounts to, if any."""
    if part.op == "BETWEEN":
        return [(">=", part.args[0], part.args[1]), ("<=", part.args[0], part.args[2])]
    return [(part.op, part.args[0], part.args[1])] if part.op in _TURNED else []


def turned(comparison: tuple[str, Term, Term]) -> tuple[str, Term, Term]:
    operator, first, second = comparison
    return _TURNED[operator], second, first


def equal_or_unknown(part: Term) -> Term | None:
    """The equality of NOT IN, for which a null on either side counts as a match."""
    inner = part.args[0].args[0] if part.op == "NOT" and part.args[0].op == "IS FALSE" else None
    return inner if inner and inner.op == "=" else None


class Splitter:
    """It goes by the names that a part has, so the parts stay the same when a column widens."""

    def __init__(self, scope: Scope, left_columns: int, dialect: Dialect | None) -> None:
        self._scope, self._left_columns, self._dialect = scope, left_columns, dialect or Dialect()

    def _read(self, terms: Iterable[Term]) -> set[int]:
        columns = (part for term in terms for part in term.walk() if part.op == "COLUMN")
        paths = ((split_path(column, self._dialect.tables), str(column.place)) for column in columns)
        fields = [self._scope.table_field(table, path[0], place) for (table, path), place in paths]
        return set(map(self._scope.schema.index, fields))

    def _sides(self, term: Term) -> set[int]:
        if any(part.op in VOLATILE for part in term.walk()):
            return {0, 1}
        return {int(index >= self._left_columns) for index in self._read([term])}

    def _across(self, part: Term) -> list[tuple[str, Term, Term]]:
        """Its comparisons of a left value with a right one."""
        both_ways = [each for comparison in comparisons(part) for each in (comparison, turned(comparison))]
        return [
            (op, left, right) for op, left, right in both_ways if (self._sides(left), self._sides(right)) == ({0}, {1})
        ]

    def _test(self, part: Term) -> Expr:
        return bind_condition(Formula(part, self._dialect), self._scope, "A join's condition")

    def _compared(self, operator: str, left: Term, right: Term) -> Comparison:
        values = [Formula(term, self._dialect).bind(self._scope) for term in (left, right)]
        spelled = all(value.declared is False and value.term.op == "COLUMN" for value in values)
        if operator == "=" and spelled and {value.type for value in values} == {TEXT, DOUBLE}:
            return Comparison(*unified(values, self._dialect.zone))  # fractions that print back as they were written
        operands = Formula(call(operator, left, right), self._dialect).bind(self._scope).args
        # There are none if both values are null so far, and so are constants.
        return Comparison(*(operands or comparable(values, self._dialect.zone)))

    def _name(self, term: Term) -> str | None:
        return Formula(term, self._dialect).name

    def _is_among(self, term: Term, names: Sequence[str]) -> bool:
        return (self._name(term) or "").casefold() in map(str.casefold, names)

    def condition(self, parts: Sequence[Term], only_keys: Sequence[str] | None = None) -> Condition:
        """`only_keys` names the right columns that may be keys, if not all may."""
        keys: list[Comparison] = []
        key_columns: list[tuple[str | None, str | None]] = []
        null_safe: set[int] = set()
        filters: tuple[list[Expr], list[Expr]] = ([], [])
        others: list[tuple[Term, Expr]] = []
        for part in parts:
            test, sides = self._test(part), self._sides(part)
            safe = part.op == "NOT" and part.args[0].op == "IS DISTINCT FROM"
            across = self._across(call("=", *part.args[0].args) if safe else part)
            if across and across[0][0] == "=" and (only_keys is None or self._is_among(across[0][2], only_keys)):
                null_safe |= {len(keys)} if safe else set()
                keys.append(self._compared(*across[0]))
                key_columns.append((self._name(across[0][1]), self._name(across[0][2])))
            elif len(sides) < 2:
                filters[max(sides, default=0)].append(test)
            else:
                others.append((part, test))
        bounds = [bound for part, _ in others for bound in self._across(part)]
        return Condition(
            tuple(keys),
            tuple(key_columns),
            frozenset(null_safe),
            (tuple(filters[0]), tuple(filters[1])),
            tuple(test for _, test in others),
            frozenset(self._read(part for part, _ in others)),
            tuple(self._compared(*bound) for bound in bounds if bound[0][0] == "<"),
            tuple(self._compared(*bound) for bound in bounds if bound[0][0] == ">"),
        )

    def alternatives(self, parts: Sequence[Term]) -> tuple[Condition, ...]:
        """For NOT IN, conditions of which any one makes a match, and none of which has to try every pair."""
        for index, part in enumerate(parts):
            if equal := equal_or_unknown(part):
                choices = [equal, *(call("IS NULL", value) for value in equal.args)]
                return tuple(self.condition([*parts[:index], choice, *parts[index + 1 :]]) for choice in choices)
        return ()
