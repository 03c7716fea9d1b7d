"""The built-in aggregates.

Each takes a column, a SQL expression or a function of the row, and skips nulls. With `where=`, given in the same
ways, it sees only the rows for which that is true. Over no values a count is 0, a list is empty, and the rest
are null.
"""

from panewise.errors import UsageError
from panewise.windows.aggregates import Measure, Operand


def count(column: Operand | None = None, *, where: Operand | None = None) -> Measure:
    """How many rows there are or, given a column, how many values."""
    return Measure("count", None if column == "*" else column, where=where)


def count_distinct(column: Operand, *, where: Operand | None = None) -> Measure:
    """How many different values there are, exactly."""
    return Measure("count_distinct", column, where=where)


def sum(column: Operand, *, where: Operand | None = None) -> Measure:
    """The total. It is exact for decimals and integers, and an error if it overflows."""
    return Measure("sum", column, where=where)


def avg(column: Operand, *, where: Operand | None = None) -> Measure:
    """The mean: a decimal with at least six places for decimals, and otherwise a float."""
    return Measure("avg", column, where=where)


def min(column: Operand, *, where: Operand | None = None) -> Measure:
    """The least value."""
    return Measure("min", column, where=where)


def max(column: Operand, *, where: Operand | None = None) -> Measure:
    """The greatest value."""
    return Measure("max", column, where=where)


def variance(column: Operand, *, population: bool = False, where: Operand | None = None) -> Measure:
    """The sample variance (null for one value), or that of the population."""
    return Measure("var_pop" if population else "var_samp", column, where=where)


def stddev(column: Operand, *, population: bool = False, where: Operand | None = None) -> Measure:
    """The sample standard deviation (null for one value), or that of the population."""
    return Measure("stddev_pop" if population else "stddev_samp", column, where=where)


def first(column: Operand, *, where: Operand | None = None) -> Measure:
    """The value that arrived first. For the earliest in time, use `min_by` with the time column."""
    return Measure("first", column, where=where)


def last(column: Operand, *, where: Operand | None = None) -> Measure:
    """The value that arrived last. For the latest in time, use `max_by` with the time column."""
    return Measure("last", column, where=where)


def min_by(column: Operand, by: Operand, *, where: Operand | None = None) -> Measure:
    """The value in the row where `by` is least. The row that arrived first wins a tie."""
    return Measure("min_by", column, by, where)


def max_by(column: Operand, by: Operand, *, where: Operand | None = None) -> Measure:
    """The value in the row where `by` is greatest. The row that arrived first wins a tie."""
    return Measure("max_by", column, by, where)


def percentile(column: Operand, fraction: float, *, where: Operand | None = None) -> Measure:
    """The exact value below which `fraction` of the values lie, interpolating between neighbours."""
    return Measure("percentile", column, where=where, fraction=_fraction(fraction))


def median(column: Operand, *, where: Operand | None = None) -> Measure:
    """The exact middle value."""
    return percentile(column, 0.5, where=where)


def approx_percentile(
    column: Operand, fraction: float, *, error: float = 0.01, where: Operand | None = None
) -> Measure:
    """A percentile within a relative `error` of the true one, in memory that does not grow with the rows."""
    if not 1e-6 <= error < 1:
        raise UsageError(f"error={error!r} must be at least 0.000001 and below 1; 0.01 means within 1%.")
    return Measure("approx_percentile", column, where=where, fraction=_fraction(fraction), error=error)


def collect(column: Operand, *, where: Operand | None = None) -> Measure:
    """The values as a list, in order of arrival."""
    return Measure("collect", column, where=where)


def _fraction(fraction: float) -> float:
    if not 0 <= fraction <= 1:
        raise UsageError(f"fraction={fraction!r} must be from 0 to 1; 0.99 gives the 99th percentile.")
    return fraction
