"""Writing and reading times by Java's date patterns."""

import re
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Bools, Ints, bytes_of, frozen
from panewise.columns.values import text_column
from panewise.expr import clock
from panewise.expr.terms import NOWHERE, Place
from panewise.expr.texts import joined, named, padded
from panewise.expr.vectors import Vector, text_constant
from panewise.immutable import immutable

DEFAULT_PATTERN = "yyyy-MM-dd HH:mm:ss"
PLAIN_PATTERN = "y-M-d[ H:m:s[.S"  # from a bracket on, the rest may be missing
DAY_NANOS = clock.DAY_SECONDS * 10**9
_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_DAYS = "Sunday Monday Tuesday Wednesday Thursday Friday Saturday".split()  # noqa: SIM905
_OF_DAYS: dict[str, Callable[[Ints], Ints]] = {
    **dict.fromkeys("yu", clock.year),
    **dict.fromkeys("ML", clock.month),
    **dict.fromkeys("Qq", lambda days: (clock.month(days) + 2) // 3),
    **dict.fromkeys("ec", lambda days: clock.days_since_sunday(days) + 1),
    "d": clock.day_of_month,
    "D": clock.day_of_year,
    "Y": lambda days: clock.year(clock.saturday(days)),
    "w": lambda days: clock.week_number(clock.saturday(days)),
    "W": lambda days: (clock.day_of_month(days) + 12 - clock.days_since_sunday(days)) // 7,
}
_OF_SECONDS: dict[str, Callable[[Ints], Ints]] = {
    "H": lambda seconds: seconds // 3600,
    "k": lambda seconds: (seconds // 3600 + 23) % 24 + 1,
    "K": lambda seconds: seconds // 3600 % 12,
    "h": lambda seconds: (seconds // 3600 + 11) % 12 + 1,
    "m": lambda seconds: seconds // 60 % 60,
    "s": lambda seconds: seconds % 60,
}
_Piece = Callable[[Ints, Ints], Vector]  # takes the days since 1970, and the nanoseconds of each


def _pieces(pattern: str) -> list[tuple[str, bool]]:
    """Runs of one letter, and literal text; each with whether it is a run."""
    pieces = re.finditer(r"(([A-Za-z])\2*)|''|'((?:[^']|'')*)'|(.)", pattern, re.DOTALL)
    return [(piece[1] or piece[4] or (piece[3] or "'").replace("''", "'"), bool(piece[1])) for piece in pieces]


def _unknown(letters: str, pattern: str, place: Place) -> Exception:
    return place.unsupported(f"{letters!r} in the pattern {pattern!r}", f"The letters are as in {DEFAULT_PATTERN}.SSS.")


@cache
def _small_numbers(width: int) -> pa.Array:
    return padded(np.arange(400), width).held


def _piece(letters: str) -> _Piece | None:
    letter, count = letters[0], len(letters)
    if letter in "ML" and count in (3, 4):
        months = text_column([name if count == 4 else name[:3] for name in _MONTHS])
        return lambda days, _: named(clock.month(days) - 1, months)
    if letter == "E" and count <= 4:
        weekdays = text_column([name if count == 4 else name[:3] for name in _DAYS])
        return lambda days, _: named(clock.days_since_sunday(days), weekdays)
    if letters == "a":
        return lambda _, nanos: named(nanos >= DAY_NANOS // 2, text_column(["AM", "PM"]))
    if letter == "S" and count <= 9:
        return lambda _, nanos: padded(nanos % 10**9 // 10 ** (9 - count), count)
    if letter in "yuY":
        return lambda days, _: padded(_OF_DAYS[letter](days) % 100 if count == 2 else _OF_DAYS[letter](days), count)
    if letter in _OF_DAYS and count <= (3 if letter == "D" else 2):
        return lambda days, _: named(_OF_DAYS[letter](days), _small_numbers(count))
    if letter in _OF_SECONDS and count <= 2:
        return lambda _, nanos: named(_OF_SECONDS[letter](nanos // 10**9), _small_numbers(count))
    return None


def writer(pattern: str, place: Place = NOWHERE) -> Callable[[Vector], Vector]:
    """A function that writes zoneless timestamps, dates or times."""
    pieces: list[_Piece | str] = []
    for text, is_field in _pieces(pattern):
        if (piece := _piece(text) if is_field else text) is None:
            raise _unknown(text, pattern, place)
        pieces.append(piece)
    letters = {text[0] for text, is_field in _pieces(pattern) if is_field}
    return partial(_write, pieces, DAY_NANOS if "S" in letters else clock.DAY_SECONDS if "s" in letters else 1440)


def _write(pieces: list[_Piece | str], finest_per_day: int, walls: Vector) -> Vector:
    """Neighbouring rows often have the same text, which is then written once."""
    own = clock.per_day(walls.type)
    units_per_day = min(own, finest_per_day)
    ticks = clock.converted(walls.filled.astype(np.int64, copy=False), own, units_per_day)
    changes = np.append(True, ticks[1:] != ticks[:-1])[: len(ticks)]
    days, rest = np.divmod(ticks[changes], units_per_day)
    nanos = clock.converted(rest, units_per_day, DAY_NANOS)
    parts = [piece if isinstance(piece, str) else piece(days, nanos) for piece in pieces]
    texts = joined(text_constant("", len(days)), *parts)
    return (texts if len(days) == len(ticks) else texts.take(np.cumsum(changes) - 1)).only(walls.valid)


@immutable
class Reader:
    steps: Ints
    letters: frozenset[str]
    short_year: bool
    whole: bool

    @property
    def has_offset(self) -> bool:
        return bool(self.letters & {"X", "x", "Z"})

    def read(self, texts: Vector) -> tuple[Ints, Bools]:
        """Milliseconds since 1970, on the UTC clock if the text has an offset; and which texts are times."""
        from panewise.kernels import date_patterns as kernel

        fields, good = np.zeros((kernel.FIELDS, len(texts.held)), np.int64), np.empty(len(texts.held), np.bool_)
        fields[kernel.YEAR], fields[kernel.MONTH], fields[kernel.DAY] = 1970, 1, 1
        kernel.read_fields(*bytes_of(texts.held), self.steps, self.whole, fields, good)
        years, months, days, hours, minutes, seconds, nanos, offsets, afternoon, day_of_year = fields
        if self.short_year:
            years = np.where(years >= 100, years, np.where(self.whole | (years < 69), years + 2000, years + 1900))
        if "h" in self.letters:
            good &= hours <= 12
            hours = hours % 12 + 12 * afternoon
        month, span = (years - 1970) * 12 + months - 1, 1
        if "D" in self.letters:
            month, span, days = month // 12 * 12, 12, day_of_year
        first = clock.first_days(month)
        good &= (years <= 9999) & (months >= 1) & (months <= 12) & (hours < 24) & (minutes < 60) & (seconds < 60)
        good &= (days >= 1) & (days <= clock.first_days(month + span) - first)
        seconds = (first + days - 1) * clock.DAY_SECONDS + hours * 3600 + (minutes - offsets) * 60 + seconds
        return seconds * 1000 + nanos // 10**6, good if texts.valid is None else good & texts.valid


@cache
def reader(pattern: str, place: Place = NOWHERE, *, whole: bool = True) -> Reader:
    """Unless `whole`, it ignores what follows the pattern, as Java's SimpleDateFormat does."""
    from panewise.kernels import date_patterns as kernel

    numbers = {"y": kernel.YEAR, "u": kernel.YEAR, "Y": kernel.YEAR, "M": kernel.MONTH, "d": kernel.DAY}
    numbers |= {"D": kernel.DAY_OF_YEAR, "H": kernel.HOUR, "h": kernel.HOUR, "m": kernel.MINUTE, "s": kernel.SECOND}
    numbers |= {"S": kernel.NANOS}
    others = {"E": kernel.DAY_NAME, "a": kernel.AFTERNOON, **dict.fromkeys("XxZ", kernel.OFFSET)}
    pieces, steps = _pieces(pattern), []
    numeric = [is_field and text[0] in numbers and not text.startswith("MMM") for text, is_field in pieces] + [False]
    for index, (text, is_field) in enumerate(pieces):
        if numeric[index]:
            steps.append((numbers[text[0]], min(len(text), 9) if numeric[index + 1] else 9))
        elif is_field and (text[0] in others or text[0] == "M"):
            steps.append((others.get(text[0], kernel.MONTH_NAME), 2 if text == "a" else 9))
        elif is_field:
            raise _unknown(text, pattern, place)
        elif text == "[":
            steps.append((kernel.MAY_END, 0))
        elif text != "]":
            steps += [(kernel.BYTE, byte) for byte in text.encode(errors="replace")]
    letters = frozenset(text[0] for text, is_field in pieces if is_field)
    return Reader(frozen(np.array(steps, np.int64).reshape(-1, 2)), letters, ("yy", True) in pieces, whole)
