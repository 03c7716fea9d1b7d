"""What an expression does with its columns, which decides how untyped text is read."""

import re

import pyarrow as pa

from panewise.columns.required import TypeHint
from panewise.columns.types import is_number, is_text
from panewise.expr.functions.registry import function_of
from panewise.expr.terms import Term

_USES = {"s": TypeHint.TEXT, "x": TypeHint.TEXT, "i": TypeHint.NUMBER, "d": TypeHint.NUMBER, "n": TypeHint.NUMBER}
_USES |= dict.fromkeys("tu", TypeHint.TIME) | {"b": TypeHint.FLAG, "l": TypeHint.ARRAY}
_DATE_AND_TIME = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]\d\d:\d\d)?")


def _kind(term: Term) -> TypeHint:
    """What a term's value plainly is, whatever its columns hold. A column that meets it is read likewise."""
    if term.op in ("CAST", "TRY_CAST"):
        kind = term.value.arrow
        if is_number(kind):
            return TypeHint.EXACT if pa.types.is_decimal(kind) else TypeHint.NUMBER
        return TypeHint.TIME if pa.types.is_timestamp(kind) else TypeHint.TEXT if is_text(kind) else TypeHint.VALUE
    if term.op == "TEXT" and _DATE_AND_TIME.fullmatch(term.value):
        return TypeHint.TIME
    if term.op == "NUMBER" and term.value.isdigit() and len(term.value) > 19:
        return TypeHint.EXACT
    if term.op in ("+", "-", "*", "/", "%", "MOD", "NEGATIVE", "ABS"):
        return TypeHint.TIME if any(part.op == "INTERVAL" for part in term.walk()) else TypeHint.NUMBER
    if term.op == "BOOLEAN":
        return TypeHint.FLAG
    return {"NUMBER": TypeHint.NUMBER, "TEXT": TypeHint.TEXT, "INTERVAL": TypeHint.TIME}.get(term.op, TypeHint.VALUE)


def argument_uses(term: Term, use: TypeHint) -> list[TypeHint]:
    if (own := function_of(term).hints(term)) is not None:
        return own
    letters, kinds = function_of(term).letters(term), list(map(_kind, term.args))
    if term.op == "CAST":  # integers are left alone, since true and false can be cast to them
        return [TypeHint.VALUE if pa.types.is_integer(term.value.arrow) else _kind(term)]
    if term.op == "TRY_CAST" and pa.types.is_decimal(term.value.arrow):
        return [TypeHint.DIGITS]
    if term.op in ("FLOOR", "CEIL", "CEILING"):
        return [TypeHint.TIME if len(letters) > 1 else TypeHint.NUMBER] * len(letters)
    if term.op == "TO_TIMESTAMP_LTZ":
        return [max(kinds)] * len(letters)
    if term.op in ("+", "-"):
        return [TypeHint.TIME if kinds[1 - side] == TypeHint.TIME else TypeHint.NUMBER for side in (0, 1)]
    if term.op in ("*", "/", "%", "MOD", "NEGATIVE", "ABS"):
        return [TypeHint.NUMBER] * len(letters)
    if term.op == "SPLIT_INDEX":
        letters = "ssi"
    if term.op == "CASE":
        letters = "br" * (len(letters) // 2) + "r"
    if term.op in ("CARDINALITY", "SIZE") or (term.op == "ITEM" and term.args[1].op == "NUMBER"):
        letters = "la"[: len(letters)]
    if use == TypeHint.KEY and term.op in ("AND", "OR"):  # the condition of a join
        return [TypeHint.FLAG if part.op == "COLUMN" else use for part in term.args]
    if use == TypeHint.ARRAY and term.op == "ARRAY":
        return [TypeHint.VALUE] * len(letters)
    if use == TypeHint.KEY and term.op == "ROW":
        return [use] * len(letters)
    matched = TypeHint.KEY if use == TypeHint.KEY else TypeHint.VALUE
    ordered = matched if term.op in ("=", "<>", "IN", "IS DISTINCT FROM", "IS NOT DISTINCT FROM") else TypeHint.ORDER
    others = {"r": use, "o": max(ordered, *kinds)}
    return [(_USES | others).get(letter, TypeHint.VALUE) for letter in letters]
