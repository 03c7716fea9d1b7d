"""How a function is described.

A signature has a letter for each argument. Those after "|" are optional, and "*" repeats the last.

    s text    i integer    d double    b boolean      converted to that type
    x text, or an array of it                         likewise
    n number    t date or time    l array             checked; if one is always null, so is the result
    u a time, or text that the function reads as one
    c constant text    w keyword    a anything
    r anything, that may become the result    o anything, that is compared or added
"""

from collections.abc import Callable
from typing import TypeVar

import pyarrow as pa

from panewise.columns.required import TypeHint
from panewise.expr.datatypes import TEXT
from panewise.expr.duck import by_duckdb
from panewise.expr.terms import PYTHON, Term
from panewise.expr.tree import Expr, constant
from panewise.immutable import immutable


@immutable
class CallSite:
    term: Term
    zone: str
    declared: bool  # whether the arguments' types are declared, so that Flink's integer arithmetic applies


Maker = Callable[..., Expr]
_Maker = TypeVar("_Maker", bound=Maker)


class Function:
    def __init__(self, signature: str, make: Maker) -> None:
        """`make` takes the CallSite, then the arguments: text for "c" and "w", and an Expr for the others."""
        self.signature, self.make = signature, make

    def hints(self, term: Term) -> list[TypeHint] | None:
        """How it uses each argument, unless the signature tells."""
        return None

    def letters(self, term: Term) -> str:
        """A letter for each argument of a call."""
        needed, _, optional = self.signature.rstrip("*").partition("|")
        letters, count = needed + optional, len(term.args)
        repeats = self.signature.endswith("*")
        if count < len(needed) or (count > len(letters) and not repeats):
            wanted = f"{len(needed)} to {len(letters)}" if optional else str(len(needed))
            wanted = f"{len(needed)} or more" if repeats else wanted
            noun = "argument" if wanted == "1" else "arguments"
            raise term.place.error(f"{term.spelling} takes {wanted} {noun}, but has {count}.")
        return (letters + letters[-1:] * count)[:count]


FUNCTIONS: dict[str, Function] = {}


def function_of(term: Term) -> Function:
    """A user's function travels in its term."""
    return term.value if term.op == PYTHON else FUNCTIONS[term.op]


def function(names: str, signature: str) -> Callable[[_Maker], _Maker]:
    """Register a maker under names that commas separate."""

    def register(make: _Maker) -> _Maker:
        FUNCTIONS.update(dict.fromkeys(names.split(", "), Function(signature, make)))
        return make

    return register


def template(names: str, signature: str, kind: pa.DataType, sql: str, *defaults: str) -> None:
    """Register a function that is always the same SQL of DuckDB's. `defaults` are texts for the optional arguments."""
    needed = len(signature.partition("|")[0])

    @function(names, signature)
    def make(call: CallSite, *given: Expr) -> Expr:
        return by_duckdb(kind, sql, *given, *(constant(text, TEXT) for text in defaults[len(given) - needed :]))


def whole_constant(value: Expr | None, default: int = 0) -> int:
    if value is None:
        return default
    term = value.term.args[0] if value.term.op == "NEGATIVE" else value.term
    if term.op != "NUMBER" or not term.value.isdigit() or len(term.value) > 9:
        raise value.term.place.error(f"{value.term} must be a constant whole number here.")
    return int(term.value) if term is value.term else -int(term.value)
