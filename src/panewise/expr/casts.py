"""Flink's casts. A value that the new type cannot hold fails its row."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from panewise.columns.arrays import bytes_of, true_of
from panewise.columns.times import INSTANT, read_times
from panewise.columns.types import is_list, is_number
from panewise.columns.values import FALSE_WORDS, TRUE_WORDS
from panewise.columns.zones import DAY_MS
from panewise.expr import clock, exact
from panewise.expr.datatypes import (
    BIGINT,
    BOOLEAN,
    BYTES,
    DATE,
    DOUBLE,
    NULL,
    TEXT,
    TIMESTAMP,
    is_exact,
    is_instant,
    is_moment,
    sql_type,
    type_name,
)
from panewise.expr.nested import items_of, list_of, member_of, row_of
from panewise.expr.patterns import DAY_NANOS, reader
from panewise.expr.printing import Converter, printer
from panewise.expr.terms import quoted
from panewise.expr.texts import matching
from panewise.expr.tree import Cast, Expr, UnlessNull, called, like
from panewise.expr.vectors import Vector, dtype_of, from_arrow, from_numpy, nulls, patched

JAVA_NUMBER = r"^\s*[-+]?(?:NaN|Infinity|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?[dDfF]?)\s*$"
_SPACE = " \t\n\r\f"


def cast(value: Expr, kind: pa.DataType, zone: str = "UTC", *, saturating: bool = False) -> Expr:
    """If `saturating`, a time that the type cannot hold becomes the nearest that it can."""
    if value.type == kind:
        return value
    convert = converter(value.type, kind, zone, inferred=value.declared is False)
    if convert is None:
        problem = f"{value.term} is {type_name(value.type)}, which cannot be cast to {type_name(kind)}."
        if is_number(value.type) and is_moment(kind):
            problem += " Use TO_TIMESTAMP_LTZ(number, 3) for epoch milliseconds."
        raise value.term.place.error(problem)
    if saturating and is_moment(value.type) and is_moment(kind):
        convert = partial(_between_times, kind, zone, saturating=True)
    widens = types.is_signed_integer(value.type) and kind in (BIGINT, DOUBLE)
    plain = UnlessNull(float if kind == DOUBLE else int) if widens else None
    return like(called(kind, convert, value, form=Cast, plain=plain), value)


def converter(source: pa.DataType, kind: pa.DataType, zone: str, *, inferred: bool = False) -> Converter | None:
    """None if Flink has no such cast."""
    source, kind = sql_type(source), sql_type(kind)
    if source == kind:
        return lambda values: values
    if source == NULL:
        return lambda values: nulls(kind, values.length)
    if kind == TEXT:
        return printer(source, zone, inferred=inferred)
    if source == TEXT:
        return _from_text(kind, zone)
    if all(is_number(one) or one == BOOLEAN for one in (source, kind)):
        return partial(_between_numbers, kind)
    if all(is_moment(one) or types.is_time(one) for one in (source, kind)):
        return None if types.is_time(source) and kind == DATE else partial(_between_times, kind, zone)
    if types.is_duration(source) and types.is_duration(kind):
        return partial(_between_times, kind, zone)
    if types.is_struct(source) and types.is_struct(kind) and len(source) == len(kind):
        found = [converter(old.type, new.type, zone, inferred=inferred) for old, new in zip(source, kind, strict=True)]
        members = [convert for convert in found if convert]
        return partial(_between_rows, kind, members) if len(members) == len(found) else None
    if (is_list(source) and is_list(kind)) or (types.is_map(source) and types.is_map(kind)):
        items = converter(source.field(0).type, kind.field(0).type, zone, inferred=inferred)
        return partial(_between_lists, kind, items) if items else None
    return None


def _between_rows(kind: pa.DataType, members: list[Converter], rows: Vector) -> Vector:
    return row_of([convert(member_of(rows, index)) for index, convert in enumerate(members)], kind, rows.valid)


def _between_lists(kind: pa.DataType, convert: Converter, lists: Vector) -> Vector:
    offsets, items = items_of(lists)
    return list_of(offsets, convert(items) if items.length else nulls(kind.field(0).type, 0), kind, lists.valid)


def _between_numbers(kind: pa.DataType, numbers: Vector) -> Vector:
    source, valid = numbers.type, numbers.valid
    if types.is_decimal(source) and not is_exact(kind):
        return from_numpy(exact.as_floats(numbers), kind, valid)
    if types.is_floating(source) and types.is_decimal(kind):  # by the digits that it prints with
        return _exact_from_text(kind, from_arrow(numbers.array, TEXT))
    if types.is_decimal(source) or types.is_decimal(kind):
        rounding = "half up" if types.is_decimal(kind) else "down"
        digits = exact.rescaled(exact.digits_in(numbers), exact.scale_of(source), exact.scale_of(kind), rounding)
        return exact.from_digits(digits, kind, valid)
    values, result = numbers.values, from_numpy(numbers.values, kind, valid)
    if kind in (BOOLEAN, DOUBLE) or np.can_cast(values.dtype, result.values.dtype):
        return result
    if types.is_floating(kind):
        return result.failing(np.isinf(result.values) & np.isfinite(values), exact.overflow(kind))
    limits, whole = np.iinfo(result.values.dtype), np.trunc(values) if types.is_floating(source) else values
    fits = (whole >= limits.min) & (whole < limits.max + 1)
    return result.failing(~fits, lambda row: f"{numbers.item(row)} overflows {type_name(kind)}")


def _between_times(kind: pa.DataType, zone: str, times: Vector, *, saturating: bool = False) -> Vector:
    ticks, old, new = times.filled.astype(np.int64, copy=False), clock.per_day(times.type), clock.per_day(kind)
    if is_instant(times.type) and not is_instant(kind):
        ticks = clock.walls_of(ticks, old, zone)
    if types.is_time(kind):
        ticks = ticks % old
    most = (2**63 - 1) // max(new // old, 1) - old  # a day is left for the zone
    fitting = np.clip(ticks, -most, most) if new > old else ticks
    result = clock.converted(fitting, old, new)
    if is_instant(kind) and not is_instant(times.type):
        result = clock.instants_of(result, new, zone)
    vector = from_numpy(result, kind, times.valid)
    return vector if saturating else vector.failing(fitting != ticks, exact.overflow(kind))


def _not(texts: Vector, what: str) -> Callable[[int], str]:
    return lambda row: f"{quoted(texts.item(row)[:100])} is not {what}"


def _from_text(kind: pa.DataType, zone: str) -> Converter | None:
    if is_exact(kind):
        return partial(_exact_from_text, kind)
    if types.is_floating(kind):
        return partial(_floats_from_text, kind)
    if is_moment(kind):
        return _dates_from_text if kind == DATE else partial(_timestamps_from_text, kind, zone)
    if types.is_time(kind):
        return partial(_times_from_text, kind)
    if kind == BYTES:
        return lambda texts: from_arrow(texts.array, BYTES)
    return _truths_from_text if kind == BOOLEAN else None


def _exact_from_text(kind: pa.DataType, texts: Vector) -> Vector:
    from panewise.kernels.text import NOT_A_NUMBER, TOO_LONG, read_digits

    whole, scale = dtype_of(kind) is not None, exact.scale_of(kind)
    words, verdicts = np.empty((texts.length, 2), np.int64), np.empty(texts.length, np.uint8)
    read_digits(*bytes_of(texts.held), scale, whole, words, verdicts)
    read = exact.from_words(words, pa.decimal128(38, scale), texts.valid)
    read = read.failing(verdicts == NOT_A_NUMBER, _not(texts, "a whole number" if whole else "a number"))
    read = read.failing(verdicts == TOO_LONG, exact.overflow(kind))
    return exact.from_digits(exact.digits_in(read), kind, read.valid).after(read)


def _floats_from_text(kind: pa.DataType, texts: Vector) -> Vector:
    texts = texts.failing(~matching(texts, JAVA_NUMBER), _not(texts, "a number"))
    return from_arrow(pc.ascii_trim(texts.array, _SPACE + "dDfF"), kind).after(texts)


def _truths_from_text(texts: Vector) -> Vector:
    words = pc.ascii_lower(texts.array)
    true, false = (true_of(pc.is_in(words, value_set=spellings)) for spellings in (TRUE_WORDS, FALSE_WORDS))
    return from_numpy(true, BOOLEAN, texts.valid).failing(~(true | false), _not(texts, "true or false"))


def _timestamps_from_text(kind: pa.DataType, zone: str, texts: Vector) -> Vector:
    """Every form that a time column may have."""
    times = read_times(texts.array, None, None)
    readable, has_offset = times.readable(), times.forms == INSTANT
    millis = np.where(readable, times.millis, 0)
    if is_instant(kind) and zone != "UTC":
        millis = np.where(has_offset, millis, clock.instants_of(millis, DAY_MS, zone))
    elif zone != "UTC" and np.count_nonzero(has_offset):
        millis = np.where(has_offset, clock.walls_of(millis, DAY_MS, zone), millis)
    read = from_numpy(millis, pa.timestamp("ms", getattr(kind, "tz", None)), texts.valid)
    read = read.failing(~readable, _not(texts, "a time, such as '2026-03-14 09:30:00'"))
    result = _between_times(kind, zone, read)
    if times.nanos is not None and clock.per_day(kind) > DAY_MS:
        finer = result.values + clock.converted(times.nanos, DAY_NANOS, clock.per_day(kind))
        result = from_numpy(finer, kind, result.valid).with_failures(result.failures)
    return result.after(read)


def _dates_from_text(texts: Vector) -> Vector:
    """A date is the one that is written, whatever follows it."""
    millis, good = reader("y-M-d", whole=False).read(texts)
    good = good & (millis >= clock.FIRST_MS + 36_525 * DAY_MS)  # 14-03-20 is not in the year 14
    dates = from_numpy(np.broadcast_to(millis // DAY_MS, texts.length), DATE, texts.valid)
    return patched(dates, ~good & texts.present, texts, partial(_timestamps_from_text, DATE, "UTC"))


def _times_from_text(kind: pa.DataType, texts: Vector) -> Vector:
    millis, good = reader("H:m[:s[.S").read(from_arrow(pc.replace_substring(texts.array, ",", "."), TEXT))
    times = from_numpy(np.broadcast_to(clock.converted(millis, DAY_MS, clock.per_day(kind)), texts.length), kind)

    def of_timestamps(others: Vector) -> Vector:
        stamps = _timestamps_from_text(TIMESTAMP, "UTC", others)
        return _between_times(kind, "UTC", stamps).after(stamps)

    dated = ~good & matching(texts, r"\d[ T]\d\d?:")
    times = patched(times.only(texts.valid), dated, texts, of_timestamps)
    return times.failing(~(good | dated), _not(texts, "a time of day, such as '09:30:00'"))
