"""Values whose type was inferred from a live input's first rows, and does not suit what is done with them."""

from collections.abc import Sequence

from pyarrow import types

from panewise.expr.datatypes import BOOLEAN, NULL, TEXT
from panewise.expr.tree import Expr, called, like
from panewise.expr.vectors import Vector, nulls


def suspects(values: Sequence[Expr]) -> list[int]:
    """Which of the values may yet widen to another kind, the likeliest stray first."""
    found = [index for index, value in enumerate(values) if value.declared is False and value.type not in (NULL, TEXT)]
    return sorted(found, key=lambda index: (not types.is_nested(values[index].type), values[index].type != BOOLEAN))


def unfit(value: Expr, cause: str) -> Expr:
    """A null of no type, which fails the rows in which the value is present."""

    def compute(vector: Vector) -> Vector:
        return nulls(NULL, vector.length).after(vector.failing(vector.present, lambda row: cause))

    return like(called(NULL, compute, value), value)


def failing_with(result: Expr, causes: Sequence[Expr]) -> Expr:
    """A call that is given a null of no type may not compute it, and so not see its failures."""
    return like(called(result.type, lambda vector, *_: vector, result, *causes), result)
