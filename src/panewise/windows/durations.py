"""Durations, as users write them and as milliseconds."""

import re
from datetime import timedelta
from fractions import Fraction

from panewise.columns.zones import DAY_MS, HOUR_MS
from panewise.errors import UsageError, plural
from panewise.immutable import immutable

Duration = timedelta | str

LONGEST_MS = 10_000 * 366 * DAY_MS
_ELAPSED = {
    1: ("ms", "milli", "millisecond"),
    1000: ("s", "sec", "second"),
    60_000: ("m", "min", "minute"),
    HOUR_MS: ("h", "hr", "hour"),
    DAY_MS: ("d", "day"),
    7 * DAY_MS: ("w", "week"),
}
_MONTHLY = {1: ("mo", "month"), 3: ("quarter",), 12: ("y", "year")}
_UNIT_MS = {name + plural: ms for ms, names in _ELAPSED.items() for name in names for plural in ("s", "")} | {"ms": 1}
_UNIT_MONTHS = {name + plural: count for count, names in _MONTHLY.items() for name in names for plural in ("s", "")}
_TERM = r"(\d{1,20}(?:\.\d{1,9})?)\s*([a-z]+)\s*"


@immutable
class Span:
    """A length of time: milliseconds or months, never both."""

    ms: int = 0
    months: int = 0
    calendar: bool = False  # written in days, weeks or months, so it follows the calendar of a named zone

    @property
    def length(self) -> int:
        return self.months or self.ms

    def __str__(self) -> str:
        return f"{self.months} {plural('month', self.months)}" if self.months else spell(self.ms)


def span(value: Duration | Span, name: str) -> Span:
    """Read a duration of either sign. `name` is the argument's, for errors."""
    if isinstance(value, Span):
        return value
    if isinstance(value, timedelta):
        ms = Fraction(value // timedelta(microseconds=1), 1000)
        return _checked(ms, Fraction(0), ms % DAY_MS == 0, value, name)
    text = value.strip().lower() if isinstance(value, str) else ""
    terms = re.findall(_TERM, text) if re.fullmatch(rf"[-+]?\s*(?:{_TERM})+", text) else []
    if not terms or any(unit not in _UNIT_MS and unit not in _UNIT_MONTHS for _, unit in terms):
        raise UsageError(f"{name}={value!r} is not a duration. Give a number and a unit, such as '30s' or '5 minutes'.")
    sign = -1 if text.startswith("-") else 1
    ms, months = (
        sign * sum((Fraction(count) * units.get(unit, 0) for count, unit in terms), Fraction(0))
        for units in (_UNIT_MS, _UNIT_MONTHS)
    )
    calendar = all(_UNIT_MS.get(unit, DAY_MS) >= DAY_MS for _, unit in terms) and ms % DAY_MS == 0
    return _checked(ms, months, calendar, value, name)


def _checked(ms: Fraction, months: Fraction, calendar: bool, value: Duration, name: str) -> Span:
    if ms.denominator != 1 or months.denominator != 1 or (ms and months):
        raise UsageError(f"{name}={value!r} must be a whole number of milliseconds, or else of months.")
    if abs(ms + months * 30 * DAY_MS) > LONGEST_MS:
        raise UsageError(f"{name}={value!r} is longer than the limit of 10,000 years.")
    return Span(int(ms), int(months), calendar)


def positive(value: Duration | Span, name: str) -> Span:
    length = span(value, name)
    if length.length <= 0:
        raise UsageError(f"{name}={str(value)!r} must be longer than zero, such as '30s'.")
    return length


def millis(value: Duration | Span, name: str, *, allow_zero: bool = True) -> int:
    """Read a duration that is elapsed time and not negative."""
    length = span(value, name) if allow_zero else positive(value, name)
    if length.months:
        raise UsageError(f"{name}={str(value)!r} cannot be in months, whose length varies. Give it in days.")
    if length.ms < 0:
        raise UsageError(f"{name}={str(value)!r} cannot be negative.")
    return length.ms


def spell(ms: int) -> str:
    """Write milliseconds in the largest unit that divides them."""
    if ms > 1000 and ms % 1000 == 1:  # as DataStream's watermark delays are
        return f"{spell(ms - 1)} and 1 ms"
    unit = next(unit for unit in (DAY_MS, HOUR_MS, 60_000, 1000, 1) if ms % unit == 0) if ms else 1000
    return f"{ms // unit} {plural(_ELAPSED[unit][-1], ms // unit)}"
