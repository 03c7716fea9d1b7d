"""Text from the Python API: a column's name if there is such a column, and otherwise a SQL expression."""

import re
from collections.abc import Iterable
from functools import cached_property

from panewise.columns.required import ColumnName, TypeHint
from panewise.columns.scope import Scope
from panewise.errors import UsageError
from panewise.expr.expression import Dialect, Expression, Formula, reference
from panewise.expr.terms import Term, column
from panewise.expr.tree import Expr
from panewise.immutable import immutable

_VALUE_WORDS = {"true", "false", "null", "current_date", "current_time", "current_timestamp", "localtimestamp"}


def expression(text: str, zone: str = "UTC") -> Expression:
    return _Text(text, zone)


@immutable
class _Text(Expression):
    text: str
    zone: str

    @cached_property
    def _parsed(self) -> Expression | UsageError | None:
        """The text as SQL, or why it is not SQL; None if it can only be meant as a name."""
        if self.text.isidentifier() and self.text.lower() not in _VALUE_WORDS:
            return None
        from panewise.sql.parsing.parser import parse_expression

        try:
            return Formula(parse_expression(self.text), Dialect(self.zone, python=True))
        except UsageError as error:
            return None if re.fullmatch(r"[\w ]*", self.text) else error

    def uses(self, use: TypeHint) -> Iterable[tuple[ColumnName, TypeHint]]:
        yield ColumnName(self.text), use
        if isinstance(self._parsed, Expression):
            yield from self._parsed.uses(use)

    @property
    def name(self) -> str | None:
        return self._parsed.name if isinstance(self._parsed, Expression) else self.text

    @property
    def tree(self) -> Term:
        return self._parsed.tree if isinstance(self._parsed, Expression) else column(self.text)

    @property
    def formula(self) -> Formula | None:
        return self._parsed.formula if isinstance(self._parsed, Expression) else None

    def bind(self, scope: Scope) -> Expr:
        if self._parsed is None or scope.schema.get(self.text):
            return reference(scope, scope.field(self.text), column(self.text))
        if isinstance(self._parsed, UsageError):
            raise self._parsed
        return self._parsed.bind(scope)

    def __str__(self) -> str:
        return self.text
