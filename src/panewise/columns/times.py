"""The one strict step from text, numbers and dates to times."""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import AnyArray, Bools, Bytes, Ints, bytes_of, column_of, frozen, valid_of, values_of
from panewise.columns.types import TEXT, is_number, is_text
from panewise.columns.zones import DAY_MS, EPOCH, first_instants, wall_times

# The first five are the kernel's.
EMPTY, ZONELESS, INSTANT, TWO_WAYS, OTHER, NO_UNIT, OUT_OF_RANGE, DATE_OR_EPOCH = range(8)
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
CAUSES = {
    TWO_WAYS: "could have the day or the month first. Say which with time_format (--time-format), "
    "such as '%d/%m/%Y %H:%M:%S' or '%m/%d/%Y %H:%M:%S'",
    OTHER: "is not a time. Write it as 2026-03-14T09:30:00Z, or give its pattern as time_format (--time-format)",
    NO_UNIT: "is a date from 1980 to 2199 in no unit. Give time_unit (--time-unit): 's', 'ms', 'us' or 'ns'",
    OUT_OF_RANGE: "is outside the years 1 to 9999. Check time_unit (--time-unit)",
    DATE_OR_EPOCH: "could be a date and an hour, or count from 1970. For a date give time_format (--time-format), "
    "such as '%Y%m%d%H'; for a count give time_unit (--time-unit)",
}
# From 1980 to 2200 is less than a factor of 1,000, so that no number is plausible in two units.
_PLAUSIBLE_S = (315_532_800, 7_258_118_400)
_POSSIBLE_S = (-62_135_596_800, 253_402_300_800)
_NANOS_RANGE_MS = 2**63 // 10**6 - DAY_MS  # on either side of 1970, for a column of nanoseconds
_DATE_DIGITS = (8, 12, 14, 17)  # to the day, minute, second and millisecond; no plausible count has so many
_DATE_YEARS = (1900, 2100)
# Patterns that add nothing to what the kernel knows but whether the day or the month comes first.
_USUAL_PATTERN = r"(%d[-/.]%m[-/.]%Y|%m[-/.]%d[-/.]%Y|%Y[-/.]%m[-/.]%d)([ T]%H:%M(:%S([.,]%f)?)?( ?%z)?)?"
_INT = pa.int64()
_timestamp = cache(pa.timestamp)
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_DATES = (
    rf"(?P<day>\d\d?)[-/ ]{_MONTH}[-/ ](?P<year>\d{{4}})",
    rf"{_MONTH} (?P<day>\d\d?),? (?P<year>\d{{4}})",
    r"(?P<year>\d{4})[-/.年](?P<month>\d\d?)[-/.月](?P<day>\d\d?)日?",
    r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)(?=[t ])",
)
_CLOCK = r"(?P<hour>\d\d?)(?P<rest>:?\d\d(?::?\d\d(?:[.,](?P<fraction>\d+))?)?) ?(?P<half>[ap]m)? ?"
_ZONE = r"(?P<utc>z|utc|gmt)? ?(?P<offset>[-+]\d\d(?::?\d\d)?)?"
_SPELLINGS = (
    *(rf"{_WEEKDAY}{date}(?:(?:[t:]|,? ?){_CLOCK}{_ZONE}(?:(?<=[-+]\d{{4}}) \(.*\))?)?" for date in _DATES),
    # The year comes last in C's ctime, and so in the logs of many servers.
    rf"{_WEEKDAY}{_MONTH} (?P<day>\d\d?) {_CLOCK}{_ZONE} (?P<year>\d{{4}})",
    rf"{_WEEKDAY}(?P<day>\d\d?) {_MONTH} {_CLOCK}{_ZONE} (?P<year>\d{{4}})",
)


@dataclass
class Times:
    """A column as times, before it is decided whether the column holds instants, and in which unit."""

    forms: Bytes
    millis: Ints  # since 1970
    nanos: Ints | None  # beyond each millisecond; None if there are none
    seen: int  # the forms that occur, as bits
    unit: str = "ms"  # of the column to be made

    def put(self, rows: Ints | Bools, others: "Times") -> None:
        self.forms[rows], self.millis[rows] = others.forms, others.millis
        if others.nanos is not None:
            self.nanos = np.zeros(len(self.forms), np.int64) if self.nanos is None else self.nanos
            self.nanos[rows] = others.nanos

    def with_forms(self, forms: Bytes) -> "Times":
        seen = sum(1 << form for form in np.flatnonzero(np.bincount(forms)).tolist())
        return Times(forms, self.millis, self.nanos, seen, self.unit)

    def readable(self) -> Bools:
        readable: Bools = (self.forms == INSTANT) | (self.forms == ZONELESS)
        return readable

    @cached_property
    def fits_nanoseconds(self) -> bool:
        low, high = extremes(self.millis) if len(self.millis) else (0, 0)
        return bool(max(-low, high) <= _NANOS_RANGE_MS)

    def beyond_nanoseconds(self) -> Bools:
        """Which times are outside the years 1678 to 2261, to which a column of nanoseconds is limited."""
        return self.readable() & (np.abs(self.millis) > _NANOS_RANGE_MS)


def _blank(count: int, form: int) -> Times:
    return Times(np.full(count, form, np.uint8), np.zeros(count, np.int64), None, 1 << form)


def _unless_zeros(nanos: Ints) -> Ints | None:
    return nanos if np.count_nonzero(nanos) else None


def time_column(times: Times, instants: bool, zone: str) -> pa.Array:
    """The readable times, all as instants or all as zoneless ones. The others are null."""
    wanted, other = (INSTANT, ZONELESS) if instants else (ZONELESS, INSTANT)
    millis = times.millis
    if times.seen & 1 << other:
        millis, unlike = millis.copy(), times.forms == other
        millis[unlike] = (first_instants if instants else wall_times)(zone, millis[unlike])
    ticks = _rescaled(millis, "ms", times.unit)
    if times.nanos is not None and times.unit != "ms":
        ticks = ticks + _rescaled(times.nanos, "ns", times.unit)
    kind = _timestamp(times.unit, zone if instants else None)
    return column_of(ticks, kind, None if times.seen == 1 << wanted else times.readable())


def extremes(numbers: AnyArray) -> tuple[Any, Any]:
    """The least and the greatest of one number or more. NumPy's reductions are slow to start."""
    return (numbers.min().item(), numbers.max().item()) if len(numbers) > 1 else (numbers.item(),) * 2


def millis_of(column: pa.Array) -> Ints:
    """A column of timestamps cut to the milliseconds by which windows are chosen, read-only."""
    return frozen(_rescaled(values_of(column, np.int64), column.type.unit, "ms"))


def is_possible(times_ms: Ints) -> bool:
    if len(times_ms) > 1 and times_ms.view(np.uint64).max() < _POSSIBLE_S[1] * 1000:  # one pass, unless before 1970
        return True
    low, high = extremes(times_ms) if len(times_ms) else (0, 0)
    return bool(_POSSIBLE_S[0] * 1000 <= low and high < _POSSIBLE_S[1] * 1000)


def plausible_unit(number: float) -> str | None:
    low, high = _PLAUSIBLE_S
    return next((unit for unit, scale in PER_SECOND.items() if low * scale <= number < high * scale), None)


def _rescaled(ticks: Ints, unit: str, to: str) -> Ints:
    have, want = PER_SECOND[unit], PER_SECOND[to]
    return ticks if have == want else ticks * (want // have) if have < want else ticks // (have // want)


def _counted(numbers: AnyArray, unit: str, form: int) -> Times:
    """Times from numbers that are known to count `unit` since 1970."""
    if numbers.dtype.kind == "f":  # 0.123 s is stored as a little less, and must not become 122 ms
        numbers, unit = np.rint(numbers * (1e6 / PER_SECOND[unit])).astype(np.int64), "us"
    millis, nanos = _rescaled(numbers, unit, "ms"), None
    if unit in ("us", "ns") and (rest := _unless_zeros(numbers - _rescaled(millis, "ms", unit))) is not None:
        nanos = _rescaled(rest, unit, "ns")
    return Times(np.frombuffer(bytes([form]) * len(numbers), np.uint8), millis, nanos, 1 << form)


def _epochs(numbers: AnyArray, unit: str | None, form: int = INSTANT) -> Times:
    """Without a unit, each number has the one that makes it a plausible date, unless its digits spell a date."""
    first_s, last_s = _POSSIBLE_S if unit else _PLAUSIBLE_S
    units = [unit] if unit else list(PER_SECOND)
    if len(numbers):
        low, high = extremes(numbers)
        for each in units:
            scale = PER_SECOND[each]
            may_be_dates = not unit and each in ("s", "us") and high >= _DATE_YEARS[0] * 10**6 * scale
            if first_s * scale <= low and high < last_s * scale and not may_be_dates:
                return _counted(numbers, each, form)
    times = _blank(len(numbers), OUT_OF_RANGE if unit else NO_UNIT)
    for each in units:
        fits = (numbers >= first_s * PER_SECOND[each]) & (numbers < last_s * PER_SECOND[each])
        times.put(fits, _counted(numbers[fits], each, form))
    if not unit:
        _spot_dates(numbers, times)
    return times.with_forms(times.forms)


def _spot_dates(numbers: AnyArray, times: Times) -> None:
    """Read numbers such as 20260314093000 as dates, and mark those, such as 2026031409, that may be counts too."""
    for digits in (*_DATE_DIGITS, 10, 16):
        first, last = (year * 10 ** (digits - 4) for year in _DATE_YEARS)
        rows = np.flatnonzero((numbers >= first) & (numbers < last))
        if numbers.dtype.kind == "f":
            rows = rows[(numbers[rows] % 1 == 0) & (numbers[rows] <= 2**53)]
        if not len(rows):
            continue
        padded = numbers[rows].astype(np.int64) * 10 ** (17 - digits)
        month, day, hour, minute, second = (padded // 10**place % 100 for place in (11, 9, 7, 5, 3))
        spelled = (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31) & (hour <= 24)
        if digits not in _DATE_DIGITS:
            times.forms[rows[spelled]] = DATE_OR_EPOCH
            continue
        months = ((padded // 10**13 - 1970) * 12 + month - 1).view("datetime64[M]")
        days = months.astype("datetime64[D]") + (day - 1)
        spelled &= (days.astype("datetime64[M]") == months) & (hour < 24) & (minute < 60) & (second < 60)
        millis = days.view(np.int64) * DAY_MS + ((hour * 60 + minute) * 60 + second) * 1000 + padded % 1000
        times.forms[rows[spelled]], times.millis[rows[spelled]] = ZONELESS, millis[spelled]


def read_times(column: pa.Array, unit: str | None, pattern: str | None, to: str = "ms") -> Times:
    """Read any column as times, for a column in `to`. `unit` is that of numbers; `pattern` is for `strptime`."""
    times = _from_column(column, unit, pattern)
    times.unit = to
    return times


def _from_column(column: pa.Array, unit: str | None, pattern: str | None) -> Times:
    kind = column.type
    if kind == _INT and not (pattern or column.null_count):
        return _epochs(values_of(column, np.int64), unit)
    if pa.types.is_date(kind):
        return _from_column(column.cast(pa.timestamp("ms")), unit, pattern)
    if pa.types.is_timestamp(kind):
        times = _epochs(values_of(column, np.int64), kind.unit, INSTANT if kind.tz else ZONELESS)
    elif is_text(kind):
        return _from_text(column, unit, pattern)
    elif pa.types.is_decimal(kind) or (pattern and is_number(kind)):
        return _from_text(column.cast(TEXT), unit, pattern)
    elif pa.types.is_integer(kind):
        times = _epochs(values_of(column.cast(_INT, safe=False), np.int64), unit)
    elif pa.types.is_floating(kind):
        floats = values_of(column.cast(pa.float64()), np.float64)
        times = _epochs(floats, unit)
        times = times.with_forms(np.where(np.isnan(floats), EMPTY, times.forms))
    else:
        times = _blank(len(column), OTHER)
    return times.with_forms(times.forms * valid_of(column)) if column.null_count else times


def _from_text(texts: pa.Array, unit: str | None, pattern: str | None) -> Times:
    from panewise.columns.numbers import bits, is_missing, plain_numbers
    from panewise.kernels import numbers as number

    if pattern and not re.fullmatch(_USUAL_PATTERN, pattern):
        times = _each_distinct(texts, pattern)
        return times.with_forms(np.where(is_missing(texts) | ~valid_of(texts), EMPTY, times.forms))
    offsets, data = bytes_of(texts)
    # A column that begins like 2026-03 is tried for dates before it is tried for numbers.
    numbers = None if data[offsets[0] + 4 : offsets[0] + 5].tobytes() == b"-" else plain_numbers(texts)
    if numbers is not None and numbers.seen == bits(number.WHOLE):
        return _epochs(numbers.wholes, unit)
    times = _blank(len(texts), OTHER)
    if numbers is None or numbers.seen & bits(number.WORD):
        from panewise.kernels.times import DAY, MONTH, MOST_RUNS, UNKNOWN, read_times

        leads = {"%d": DAY, "%m": MONTH}.get((pattern or "")[:2], UNKNOWN)
        nanos, room = np.zeros(len(texts), np.int64), np.zeros((3, MOST_RUNS), np.int64)
        times.seen = read_times(offsets, data, leads, times.forms, times.millis, nanos, *room)
        times.nanos = _unless_zeros(nanos)
        if not times.seen & bits(OTHER):
            return times
    numbers = numbers or plain_numbers(texts)
    times.forms[numbers.forms == number.EMPTY] = EMPTY
    whole = numbers.are_whole()
    fraction = numbers.among(bits(number.POINT, number.COMMA, number.POINT_OR_GROUP, number.CODE))
    for rows, values in ((whole, numbers.wholes), (fraction, numbers.floats)):
        times.put(rows, _epochs(values[rows], unit))
    _mend_long_fractions(texts, fraction & (times.forms == INSTANT), unit, times)
    others = np.flatnonzero(times.forms == OTHER)
    if len(others):
        rest = texts.take(column_of(others))
        times.put(others, _each_distinct(rest, pattern))
        times.forms[others[is_missing(rest)]] = EMPTY
    return times.with_forms(times.forms)


def _mend_long_fractions(texts: pa.Array, fractions: Bools, unit: str | None, times: Times) -> None:
    """Read seconds such as 1773478800.123456789 again, digit by digit: a float holds only their microseconds."""
    rows = np.flatnonzero(fractions & (np.diff(bytes_of(texts)[0]) > len("1773478800.123456")))
    if len(rows) and unit in (None, "s"):
        import pyarrow.compute as pc

        parts = pc.extract_regex(texts.take(column_of(rows)), r"^(?P<whole>[1-6]\d{9})[.,](?P<fraction>\d{1,9})\d*$")
        whole, fraction = parts.drop_null().flatten()
        seconds, nanos = (values_of(part.cast(_INT), np.int64) for part in (whole, pc.ascii_rpad(fraction, 9, "0")))
        rows = rows[valid_of(parts)]
        times.put(rows, replace(_counted(seconds * 10**9 + nanos, "ns", INSTANT), nanos=nanos % 10**6))


def _each_distinct(texts: pa.Array, pattern: str | None) -> Times:
    encoded = texts.dictionary_encode(null_encoding="encode")
    found = np.array([_one(text or "", pattern) for text in encoded.dictionary.to_pylist()], np.int64).reshape(-1, 3)
    forms, millis, nanos = found[values_of(encoded.indices, np.int32)].T
    return Times(forms.astype(np.uint8), np.ascontiguousarray(millis), _unless_zeros(nanos), 0)


def _one(text: str, pattern: str | None) -> tuple[int, int, int]:
    """A text's form, its milliseconds, and the nanoseconds beyond them."""
    try:
        moment, nanos = (datetime.strptime(text.strip(), pattern), 0) if pattern else _spelled(text)
    except (ValueError, re.error):
        return OTHER if pattern or not re.match(r"\s*\d\d?[-/]\d\d?[-/]\d\d", text) else TWO_WAYS, 0, 0
    millis, micros = divmod((moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1), 1000)
    return INSTANT if moment.tzinfo else ZONELESS, millis, micros * 1000 + nanos


def _spelled(text: str) -> tuple[datetime, int]:
    """The rarer ways to write a time that can be read in only one way: month names, AM and PM, 年月日.

    Also gives the nanoseconds, for which a datetime has no room.
    """
    words = " ".join(text.lower().split()).removeprefix("[").removesuffix("]")
    found = next(filter(None, (re.fullmatch(spelling, words) for spelling in _SPELLINGS)), None)
    if found is None:
        raise ValueError(text)
    month = int(found["month"]) if found["month"].isdigit() else _MONTHS.index(found["month"]) + 1
    hour = int(found["hour"] or 0)
    if found["half"] and hour <= 12:
        hour = hour % 12 + (12 if found["half"] == "pm" else 0)
    zone = found["offset"] or ("Z" if found["utc"] else "")
    iso = f"{found['year']}-{month:02}-{found['day']:0>2}T{hour:02}{found['rest'] or ''}{zone}"
    return datetime.fromisoformat(iso), int((found["fraction"] or "").ljust(9, "0")[6:9])
