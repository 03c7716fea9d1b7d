"""Expressions as plans hold them, and the one place where their names are resolved."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import field, replace
from functools import partial

from panewise.columns.required import ITEMS, MEMBERS, ColumnName, TypeHint
from panewise.columns.schema import Field
from panewise.columns.scope import Scope
from panewise.errors import UnknownColumn, UsageError
from panewise.expr.binding import Binder, check_call
from panewise.expr.binding import Dialect as Dialect
from panewise.expr.casts import cast
from panewise.expr.datatypes import BOOLEAN, MONTHS, NULL, sql_type, type_name
from panewise.expr.functions.collections import member
from panewise.expr.hints import argument_uses
from panewise.expr.terms import Term
from panewise.expr.tree import ColumnRef, Expr, null
from panewise.immutable import immutable


class Expression(ABC):
    """A value computed from one row. It can be pickled, and `str()` gives it as the user wrote it."""

    @abstractmethod
    def uses(self, use: TypeHint) -> Iterable[tuple[ColumnName, TypeHint]]:
        """The columns that it may read and how, when its own value is put to `use`."""

    def uses_within(self, member: str, use: TypeHint) -> list[tuple[ColumnName, TypeHint]]:
        """What it means for its column, if it is a copy of one, that a field within its value is put to `use`."""
        if self.tree.op != "COLUMN":
            return []
        *_, (column, _) = self.uses(use)
        return [(column._replace(name=f"{column.name}.{member}"), use)]

    @property
    @abstractmethod
    def name(self) -> str | None:
        """The column that it names, if it is nothing more than a name."""

    @property
    @abstractmethod
    def tree(self) -> Term:
        """It as a term, in which spelling no longer shows."""

    @property
    def formula(self) -> "Formula | None":
        """It as a formula, unless it can only be a column's name."""
        return None

    @abstractmethod
    def bind(self, scope: Scope) -> Expr:
        """The typed tree, for `evaluator.evaluate`. Columns that may still appear are added to the scope."""


def bind_condition(condition: Expression, scope: Scope, what: str) -> Expr:
    bound = condition.bind(scope)
    if bound.type not in (BOOLEAN, NULL):
        raise UsageError(f"{what} must be true or false, but {str(condition)!r} is {type_name(bound.type)}.")
    return cast(bound, BOOLEAN)


def reference(scope: Scope, column: Field, term: Term) -> Expr:
    index = scope.schema.index(column)
    return ColumnRef(
        type=sql_type(column.type), declared=column.declared, bits=column.flink_bits, term=term, index=index
    )


@immutable
class Formula(Expression):
    """A term. Its types, and so its meaning, are settled when the columns are known."""

    term: Term
    dialect: Dialect = field(default_factory=Dialect)

    def __post_init__(self) -> None:
        for term in self.term.walk():
            check_call(term)

    def uses(self, use: TypeHint) -> Iterator[tuple[ColumnName, TypeHint]]:
        pending = [(self.term, use)]
        while pending:
            term, use = pending.pop()
            if term.op == "COLUMN":
                table, path = split_path(term, self.dialect.tables)
                yield ColumnName(path[0], table), use if len(path) == 1 else TypeHint.VALUE
                for depth in range(1, len(path)):
                    yield ColumnName(".".join([*path[:depth], MEMBERS]), table), TypeHint.VALUE
                if len(path) > 1:
                    yield ColumnName(".".join(path), table), use
            elif term.args:
                if term.op == "ITEM" and term.args[1].op == "TEXT":
                    yield from replace(self, term=term.args[0]).uses_within(MEMBERS, TypeHint.VALUE)
                if term.op == "ITEM" and use != TypeHint.VALUE:
                    whole, key = term.args
                    yield from replace(self, term=whole).uses_within(key.value if key.op == "TEXT" else ITEMS, use)
                pending += zip(term.args, argument_uses(term, use), strict=True)

    def uses_within(self, member: str, use: TypeHint) -> list[tuple[ColumnName, TypeHint]]:
        if self.term.op != "ITEM":
            return super().uses_within(member, use)
        whole, key = self.term.args
        step = key.value if key.op == "TEXT" else ITEMS
        return replace(self, term=whole).uses_within(f"{step}.{member}", use)

    @property
    def name(self) -> str | None:
        path = split_path(self.term, self.dialect.tables)[1] if self.term.op == "COLUMN" else ()
        return path[0] if len(path) == 1 else None

    @property
    def tree(self) -> Term:
        return self.term

    @property
    def formula(self) -> "Formula":
        return self

    def bind(self, scope: Scope) -> Expr:
        bound = Binder(self.dialect, partial(self._resolve, scope), live=scope.live).bind(self.term)
        if bound.type == MONTHS and not self.name:
            raise self.term.place.unsupported("An interval of months as a column", "Add it to a time.")
        # As a column, a constant is as declared as its table.
        return replace(bound, declared=True) if self.dialect.declared == "all" else bound

    def _resolve(self, scope: Scope, term: Term) -> Expr:
        table, (name, *members) = split_path(term, self.dialect.tables)
        where = str(term.place)
        if term.place.text.startswith('"', term.place.offset):
            where = " If text is meant, put it in single quotes." + where
        column = scope.table_field(table, name, where) if self.dialect.tables else scope.field(name, where)
        value = reference(scope, column, term)
        for name in members:
            if (found := member(value, name)) is None:
                scope.absent_member(UnknownColumn(name, value.type.names, str(term.place)))
            value = found or replace(null(), declared=False, term=term)
        return value

    def __str__(self) -> str:
        return str(self.term)


def split_path(term: Term, tables: tuple[str, ...]) -> tuple[str | None, tuple[str, ...]]:
    """The table that a column's path names, if any, and the rest of it."""
    first = term.value[0].casefold()
    return (first, term.value[1:]) if len(term.value) > 1 and first in tables else (None, term.value)
