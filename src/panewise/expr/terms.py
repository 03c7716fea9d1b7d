"""Expressions as they are written, before their columns are known. They are immutable and can be pickled."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import field, replace
from typing import Any, NamedTuple

import pyarrow as pa

from panewise.errors import SECRET, UsageError
from panewise.expr.datatypes import DIGITS, type_name
from panewise.immutable import immutable

MAX_NESTING = 100
PYTHON, PYTHON_AGGREGATE = "PYTHON FUNCTION", "PYTHON AGGREGATE"  # calls whose value is a user's function
GROUP_WINDOWS = ("TUMBLE", "HOP", "SESSION")
SPARK_WINDOWS = ("WINDOW", "SESSION_WINDOW")
_SHOWN = 60  # characters on each side of the caret
_SECRET = re.compile(rf"""((?:{SECRET}|url)[\w.-]{{0,40}}'\s*=\s*')((?:[^']|'')*)""", re.IGNORECASE)
_INFIX = {"+", "-", "*", "/", "%", "||", "=", "<>", "<", "<=", ">", ">=", "AND", "OR", "IS DISTINCT FROM"}


class Place(NamedTuple):
    """A spot in a script. `str()` ends a message with the line, the column and a caret."""

    text: str = ""
    offset: int = 0

    def __str__(self) -> str:
        if not self.text:
            return ""
        text = _SECRET.sub(lambda option: option[1] + re.sub(".", "*", option[2]), self.text)
        lines, after = text[: self.offset].split("\n"), text[self.offset :].split("\n")[0].rstrip()
        before, after = (
            "".join(c if c.isprintable() else " " for c in s) for s in (lines[-1][-_SHOWN:], after[:_SHOWN])
        )
        width = sum(2 if unicodedata.east_asian_width(c) in "WF" else not unicodedata.combining(c) for c in before)
        return f"\nLine {len(lines)}, column {len(lines[-1]) + 1}:\n  {before}{after}\n  {' ' * width}^"

    def error(self, message: str) -> UsageError:
        return UsageError(message + str(self))

    def unsupported(self, what: str, way_out: str = "") -> UsageError:
        return self.error(f"{what} is not supported. {way_out}".strip())

    def too_deep(self) -> UsageError:
        return self.error(f"The SQL is nested more than {MAX_NESTING} levels deep, which is the limit. Simplify it.")


NOWHERE = Place()


class SqlType(NamedTuple):
    arrow: pa.DataType
    length: int | None = None  # of text
    padded: bool = False  # CHAR rather than VARCHAR
    strict: pa.Field | None = None  # the type with its NOT NULLs, if it has any

    def field(self, name: str) -> pa.Field:
        return self.strict.with_name(name) if self.strict else pa.field(name, self.arrow)

    def __str__(self) -> str:
        if self.length:
            return f"{'CHAR' if self.padded else 'VARCHAR'}({self.length})"
        return type_name(self.arrow) + (f"({DIGITS[self.arrow.unit]})" if pa.types.is_timestamp(self.arrow) else "")


@immutable
class Term:
    """An expression: an operator or function, in capitals, over arguments.

    The leaves have a value: COLUMN (a path of names), STAR (a table's alias or None), NUMBER (its digits), TEXT,
    BOOLEAN, INTERVAL (a Span), and WORD (a keyword among arguments). So do CAST and TRY_CAST (a SqlType), EXISTS and
    IN QUERY (a query), and ORDER (descending, nulls first).
    OVER holds a call and three LISTs: partition, order and frame.
    """

    op: str
    args: tuple["Term", ...] = ()
    value: Any = None
    place: Place = field(default=NOWHERE, compare=False, repr=False)

    @property
    def name(self) -> str | None:
        """The last name of a column's path."""
        return self.value[-1] if self.op == "COLUMN" else None

    @property
    def spelling(self) -> str:
        """The name of the function that it calls."""
        return str(self.value) if self.op in (PYTHON, PYTHON_AGGREGATE) else self.op.lstrip("$")

    def walk(self) -> Iterator["Term"]:
        pending = [self]
        while pending:
            yield (term := pending.pop())
            pending += reversed(term.args)

    def rewritten(self, rule: Callable[["Term"], "Term | None"]) -> "Term":
        """Replace each outermost part for which the rule gives a term."""
        return rule(self) or replace(self, args=tuple(argument.rewritten(rule) for argument in self.args))

    def means(self, other: "Term") -> bool:
        """Whether the two are the same but for the case of names, and a table's name that only one of them gives."""
        if self.op == other.op == "COLUMN":
            paths = zip(reversed(self.value), reversed(other.value), strict=False)
            return all(mine.casefold() == theirs.casefold() for mine, theirs in paths)
        alike = (self.op, self.value, len(self.args)) == (other.op, other.value, len(other.args))
        return alike and all(map(Term.means, self.args, other.args))

    def shown(self) -> str:
        """For messages. `str` is stored in checkpoints, and has these operators as calls."""

        def worded(term: Term) -> Term | None:
            if term.op not in ("BETWEEN", "LIKE", "IN", "ITEM"):
                return None
            first, *rest = (part.shown() for part in term.args)
            first = f"({first})" if term.args[0].op in _INFIX else first
            texts = {
                "BETWEEN": f"{first} BETWEEN {' AND '.join(rest)}",
                "LIKE": f"{first} LIKE {' ESCAPE '.join(rest)}",
                "IN": f"{first} IN ({', '.join(rest)})",
                "ITEM": f"{first}[{rest[0]}]",
            }
            return Term("WORD", value=texts[term.op])

        return str(self.rewritten(worded))

    def __str__(self) -> str:
        parts = [
            f"({argument})" if argument.op in _INFIX and self.op in _INFIX else str(argument) for argument in self.args
        ]
        match self.op:
            case "COLUMN":
                return ".".join(self.value)
            case "STAR":
                return "*"
            case "TEXT":
                return quoted(self.value)
            case "NUMBER" | "WORD":
                return str(self.value)
            case "BOOLEAN" | "NULL":
                return "NULL" if self.value is None else str(self.value).upper()
            case "INTERVAL":
                return f"INTERVAL '{self.value}'"
            case "CAST" | "TRY_CAST":
                return f"{self.op}({parts[0]} AS {self.value})"
            case "NEGATIVE":
                return f"-{parts[0]}" if not self.args[0].args else f"-({parts[0]})"
            case "IS NULL" | "IS TRUE" | "IS FALSE":
                return f"({parts[0]}) {self.op}" if self.args[0].args else f"{parts[0]} {self.op}"
            case "CASE":
                branches = (f"WHEN {test} THEN {then}" for test, then in zip(parts[:-1:2], parts[1::2], strict=True))
                return f"CASE {' '.join(branches)} ELSE {parts[-1]} END"
        return f" {self.op} ".join(parts) if self.op in _INFIX else f"{self.spelling}({', '.join(parts)})"


NOTHING = Term("NULL")


def quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def column(name: str, place: Place = NOWHERE) -> Term:
    return Term("COLUMN", value=(name,), place=place)


def hidden_name(meaning: object, taken: Sequence[str] = ()) -> str:
    """A name for a column that the plan adds for its own use. It is shown when the plan is explained."""
    names = (f"[{meaning} #{count}]" if count > 1 else f"[{meaning}]" for count in range(1, len(taken) + 2))
    return next(name for name in names if name.casefold() not in map(str.casefold, taken))


def number(value: object) -> Term:
    return Term("NUMBER", value=str(value))


def call(op: str, *args: Term) -> Term:
    return Term(op, args, place=args[0].place if args else NOWHERE)


def conjuncts(condition: Term | None) -> list[Term]:
    if condition is None:
        return []
    return [part for side in condition.args for part in conjuncts(side)] if condition.op == "AND" else [condition]


def all_of(conditions: list[Term]) -> Term | None:
    return call("AND", *conditions) if len(conditions) > 1 else next(iter(conditions), None)
