"""Arithmetic on dates, times and intervals. Fields of an instant are read on the clock of the job's zone."""

from collections.abc import Callable, Collection
from functools import partial

import numpy as np
import pyarrow as pa
from pyarrow import types

from panewise.columns.arrays import Ints
from panewise.columns.types import is_number
from panewise.columns.zones import DAY_MS
from panewise.errors import did_you_mean
from panewise.expr import clock, exact
from panewise.expr.casts import cast
from panewise.expr.coercion import comparable, unified
from panewise.expr.datatypes import (
    BIGINT,
    DATE,
    DOUBLE,
    ELAPSED,
    MONTHS,
    TEXT,
    TIME,
    TIMESTAMP,
    is_instant,
    is_interval,
    is_moment,
    type_name,
)
from panewise.expr.functions.logic import all_of, compared, conditional
from panewise.expr.functions.registry import CallSite, function
from panewise.expr.patterns import DAY_NANOS
from panewise.expr.tree import Expr, Frame, Literal, SpecialForm, called, constant, like, mapped
from panewise.expr.vectors import Vector, all_valid, from_numpy

_UNIT_MS = {"MILLISECOND": 1, "SECOND": 1000, "MINUTE": 60_000, "HOUR": 3_600_000, "DAY": DAY_MS, "WEEK": 7 * DAY_MS}
_UNIT_MONTHS = {"MONTH": 1, "QUARTER": 3, "YEAR": 12}
_MOST_MONTHS = 120_000
_OF_DAYS: dict[str, Callable[[Ints], Ints]] = {
    "YEAR": clock.year,
    "QUARTER": lambda days: (clock.month(days) + 2) // 3,
    "MONTH": clock.month,
    "WEEK": lambda days: clock.week_number(clock.thursday(days)),
    **dict.fromkeys(("DAY", "DAYOFMONTH"), clock.day_of_month),
    **dict.fromkeys(("DOY", "DAYOFYEAR"), clock.day_of_year),
    **dict.fromkeys(("DOW", "DAYOFWEEK"), lambda days: clock.days_since_sunday(days) + 1),
    "ISODOW": lambda days: clock.days_since_monday(days) + 1,
    "ISOYEAR": lambda days: clock.year(clock.thursday(days)),
    "DECADE": lambda days: clock.year(days) // 10,
    "CENTURY": lambda days: (clock.year(days) + 99) // 100,
    "MILLENNIUM": lambda days: (clock.year(days) + 999) // 1000,
}
# How many of each make a day, and how many make the next larger field.
_OF_CLOCK = {
    "HOUR": (24, 24),
    "MINUTE": (1440, 60),
    "SECOND": (clock.DAY_SECONDS, 60),
    "MILLISECOND": (DAY_MS, 10**3),
    "MICROSECOND": (DAY_MS * 1000, 10**6),
    "NANOSECOND": (DAY_NANOS, 10**9),
}


def time_of(value: Expr) -> Expr:
    if value.type == TEXT:
        return cast(value, pa.timestamp("us"))
    if not (is_moment(value.type) or types.is_time(value.type)):
        hint = " Use TO_TIMESTAMP_LTZ(number, 3) for epoch milliseconds." if is_number(value.type) else ""
        raise value.term.place.error(f"A time is needed here, but {value.term} is {type_name(value.type)}.{hint}")
    return value


def wall(value: Expr, zone: str) -> Expr:
    """What the zone's clock shows, if the value is an instant."""
    return cast(value, pa.timestamp(value.type.unit), zone) if is_instant(value.type) else value


def of_ticks(kind: pa.DataType, change: Callable[..., Ints], *times: Expr) -> Expr:
    """A function of the counts of some times' units."""

    def compute(*vectors: Vector) -> Vector:
        ticks = [vector.filled.astype(np.int64, copy=False) for vector in vectors]
        return from_numpy(change(*ticks), kind, all_valid(*vectors))

    return called(kind, compute, *times)


def counted(moment: Expr, units_per_day: int, kind: pa.DataType = BIGINT) -> Expr:
    """A time as a count of other units, rounded down."""
    own = clock.per_day(moment.type)
    return of_ticks(kind, lambda ticks: clock.converted(ticks, own, units_per_day), moment)


def _unit(call: CallSite, unit: str, known: Collection[str] = (*_UNIT_MS, *_UNIT_MONTHS)) -> str:
    unit = unit.removeprefix("SQL_TSI_")
    if unit not in known:
        raise call.term.place.unsupported(f"The unit {unit} in {call.term.op}", did_you_mean(unit, known).strip())
    return unit


def _checked(operator: str, kind: pa.DataType, left: Expr, right: Expr) -> Expr:
    return called(kind, partial(exact.integer_arithmetic, operator, kind), left, right)


def time_arithmetic(call: CallSite, left: Expr, right: Expr) -> Expr:
    operator = call.term.op
    if operator in "+*" and not is_moment(left.type) and not types.is_time(left.type) and not is_number(right.type):
        left, right = (right, left) if left.type != TEXT else (left, right)
    if is_interval(left.type):
        if operator == "*" and types.is_integer(right.type):
            return _checked("*", left.type, left, cast(right, BIGINT))
        if operator in "*/" and is_number(right.type):
            scaled = mapped(DOUBLE, np.multiply if operator == "*" else np.divide, left, cast(right, DOUBLE))
            return mapped(left.type, np.asarray, cast(like(scaled, right), BIGINT))
        if operator in "+-" and left.type.id == right.type.id:
            left, right = unified([left, right], call.zone)
            return _checked(operator, left.type, left, right)
    elif operator in "+-" and is_interval(right.type):
        return _shifted(time_of(left), operator, right)
    elif operator == "-" and is_moment(left.type) and is_moment(right.type):
        moments = unified([left, right], call.zone)
        kind = pa.duration(moments[0].type.unit) if clock.per_day(moments[0].type) > DAY_MS else ELAPSED
        return _checked("-", kind, *(counted(moment, clock.per_day(kind)) for moment in moments))
    kinds = f"{type_name(left.type)} {operator} {type_name(right.type)}"
    raise call.term.place.error(f"{kinds} has no meaning. Add an INTERVAL to a time, or use TIMESTAMPDIFF.")


def _shifted(moment: Expr, operator: str, interval: Expr) -> Expr:
    kind = moment.type
    if interval.type == MONTHS:
        return called(kind, partial(_months_later, 1 if operator == "+" else -1), moment, interval)
    unit, own_per_day = interval.type.unit, clock.per_day(interval.type)
    whole_seconds = isinstance(interval, Literal) and not interval.vector.values[0] % (own_per_day // clock.DAY_SECONDS)
    if types.is_timestamp(kind) and clock.per_day(kind) < own_per_day and not whole_seconds:
        moment = cast(moment, kind := pa.timestamp(unit, kind.tz))
    units_per_day = clock.per_day(kind)
    if units_per_day > own_per_day:
        interval = _checked("*", BIGINT, interval, constant(units_per_day // own_per_day, BIGINT))
    elif units_per_day < own_per_day:
        interval = _checked("/", BIGINT, interval, constant(own_per_day // units_per_day, BIGINT))
    if types.is_time(kind):
        return of_ticks(kind, lambda ticks: ticks % units_per_day, _checked(operator, BIGINT, moment, interval))
    return _checked(operator, kind, moment, interval)


def _months_later(sign: int, moments: Vector, counts: Vector) -> Vector:
    units_per_day = clock.per_day(moments.type)
    days, rest = np.divmod(moments.filled.astype(np.int64), units_per_day)
    days = clock.add_months(days, sign * np.clip(counts.filled, -_MOST_MONTHS, _MOST_MONTHS))
    beyond = (abs(counts.filled) >= _MOST_MONTHS) | (abs(days) >= (2**63 - 1) // units_per_day)
    result = from_numpy(days * units_per_day + rest, moments.type, all_valid(moments, counts))
    return result.failing(beyond, exact.overflow(moments.type))


@function("TIMESTAMPADD", "wit")
def _add(call: CallSite, unit: str, count: Expr, moment: Expr) -> Expr:
    unit = _unit(call, unit)
    if moment.type == DATE and _UNIT_MS.get(unit, DAY_MS) < DAY_MS:
        moment = cast(moment, TIMESTAMP)
    size = constant((_UNIT_MS | _UNIT_MONTHS)[unit], BIGINT)
    interval = _checked("*", MONTHS if unit in _UNIT_MONTHS else ELAPSED, count, size)
    result = _shifted(moment, "+", interval)
    return result if unit == "MILLISECOND" else cast(result, moment.type)


@function("TIMESTAMPDIFF", "wtt")
def _difference(call: CallSite, unit: str, *moments: Expr) -> Expr:
    unit = _unit(call, unit)
    start, end = (counted(moment, DAY_MS) for moment in unified(moments, call.zone))
    length = _checked("-", BIGINT, end, start) if unit in _UNIT_MS else of_ticks(BIGINT, _whole_months, start, end)
    return _checked("/", BIGINT, length, constant((_UNIT_MS | _UNIT_MONTHS)[unit], BIGINT))


def _whole_months(starts_ms: Ints, ends_ms: Ints) -> Ints:
    (days, rest), later_ms = np.divmod(np.minimum(starts_ms, ends_ms), DAY_MS), np.maximum(starts_ms, ends_ms)
    months = clock.months_of(later_ms // DAY_MS) - clock.months_of(days)
    months = np.where(clock.add_months(days, months) * DAY_MS + rest > later_ms, months - 1, months)
    return np.where(starts_ms <= ends_ms, months, -months)


@function("EXTRACT", "wt")
def _extract(call: CallSite, part: str, moment: Expr) -> Expr:
    part, moment = _unit(call, part, (*_OF_DAYS, *_OF_CLOCK, "EPOCH")), wall(moment, call.zone)
    if part == "EPOCH":
        return _checked("/", BIGINT, counted(moment, DAY_MS), constant(1000, BIGINT))
    if part in _OF_DAYS:
        return of_ticks(BIGINT, _OF_DAYS[part], counted(moment, 1))
    own, (units_per_day, cycle) = clock.per_day(moment.type), _OF_CLOCK[part]
    return of_ticks(BIGINT, lambda ticks: clock.converted(ticks % own, own, units_per_day) % cycle, moment)


@function("YEAR, QUARTER, MONTH, WEEK, DAY, DAYOFYEAR, DAYOFMONTH, DAYOFWEEK, HOUR, MINUTE, SECOND", "t")
def _part(call: CallSite, moment: Expr) -> Expr:
    return _extract(call, call.term.op, moment)


def rounded_time(call: CallSite, moment: Expr, unit: str, *, up: bool) -> Expr:
    moment, unit = time_of(moment), _unit(call, unit)
    units_per_day, reading = clock.per_day(moment.type), wall(moment, call.zone)

    def round_(ticks: Ints) -> Ints:
        ticks, steps = (ticks - 1, 1) if up else (ticks, 0)
        if size := _UNIT_MONTHS.get(unit):
            return clock.first_days((clock.months_of(ticks // units_per_day) // size + steps) * size) * units_per_day
        size = max(_UNIT_MS[unit] * units_per_day // DAY_MS, 1)
        sunday = 3 * units_per_day  # with which Flink's weeks start here
        ticks = ((ticks - sunday) // size + steps) * size + sunday
        return ticks % units_per_day if types.is_time(moment.type) else ticks

    rounded = of_ticks(reading.type, round_, reading)
    if is_instant(moment.type) and _UNIT_MS.get(unit, DAY_MS) < DAY_MS:
        # The clock shows some hours twice, so the instant is moved by as much as the reading.
        return of_ticks(moment.type, lambda instants, new, old: instants + new - old, moment, rounded, reading)
    return cast(rounded, moment.type, call.zone)


@function("OVERLAPS", "tutu")
def _overlaps(call: CallSite, *parts: Expr) -> Expr:
    """Two periods, each a start and an end or a length. Their ends count."""
    ends = [
        _shifted(start, "+", end) if is_interval(end.type) else time_of(end) for start, end in (parts[:2], parts[2:])
    ]
    first, first_end, second, second_end = comparable([parts[0], ends[0], parts[2], ends[1]], call.zone)

    def ordered(one: Expr, other: Expr) -> tuple[Expr, Expr]:
        rising = compared("<=", one, other)
        return conditional(rising, one, other), conditional(rising, other, one)

    (first, first_end), (second, second_end) = ordered(first, first_end), ordered(second, second_end)
    return all_of(compared(">=", first_end, second), compared(">=", second_end, first))


def millisecond_before(moment: Expr) -> Expr:
    return _shifted(time_of(moment), "-", constant(1, ELAPSED))


def now(zone: str) -> Expr:
    kind = pa.timestamp("ms", zone)
    return called(kind, lambda frame: from_numpy(np.full(frame.length, frame.now), kind), form=SpecialForm)


@function("NOW, PROCTIME, CURRENT_ROW_TIMESTAMP, CURRENT_TIMESTAMP, LOCALTIMESTAMP", "|a")
@function("CURRENT_DATE, CURRENT_TIME, LOCALTIME", "")
def _now(call: CallSite, precision: Expr | None = None) -> Expr:
    kinds = {"LOCALTIMESTAMP": TIMESTAMP, "CURRENT_DATE": DATE, "CURRENT_TIME": TIME, "LOCALTIME": TIME}
    return cast(now(call.zone), kinds.get(call.term.op, pa.timestamp("ms", call.zone)), call.zone)


@function("CURRENT_WATERMARK", "t")
def _current_watermark(call: CallSite, time: Expr) -> Expr:
    """The watermark when the row arrived; null while there is none."""
    if time.term.op != "COLUMN" or not types.is_timestamp(time.type):
        raise time.term.place.error(f"CURRENT_WATERMARK needs the time column, but has {time.term}.")
    kind = pa.timestamp("ms", time.type.tz)

    def compute(frame: Frame) -> Vector:
        if frame.watermarks is None:
            raise call.term.place.unsupported("CURRENT_WATERMARK outside SELECT and WHERE", "Compute it in a subquery.")
        known = (frame.watermarks >= clock.FIRST_MS) & (frame.watermarks <= clock.LAST_MS)
        return from_numpy(frame.watermarks, kind, known)

    return called(kind, compute, form=SpecialForm)
