"""Giving a column its type, one piece of input after another.

`draft` does the heavy work on any thread and decides nothing. `settle` sees the pieces in order, and only ever widens
the column's type. Each kind of column has a reader of its own; this is what they share.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from panewise.columns import times as time
from panewise.columns.arrays import Bools, column_of, valid_of, values_of
from panewise.columns.types import TEXT
from panewise.columns.values import (
    MOST_DIGITS,
    MOST_FIELDS,
    SURPLUS,
    as_text,
    decimal_of,
    items_in,
    plain,
    values_in,
    with_items,
)

if TYPE_CHECKING:
    from panewise.columns.numbers import Numbers

_NATURAL = (pa.int64(), pa.float64(), TEXT)


@dataclass
class Draft:
    field: pa.Field
    column: pa.Array
    numbers: "Numbers | None" = None
    times: time.Times | None = None
    split: tuple[pa.Array, Bools] | None = None  # as objects or arrays, and the rows that hold something else
    filled: Bools | None = None  # which texts are not empty, if that has been worked out
    numerals: Bools | None = None  # which values were numbers in JSON, rather than strings


@dataclass
class Findings:
    """What settling a piece has to report."""

    notice: Callable[[str], None]
    faults: dict[int, str] = field(default_factory=dict)  # the first cause for each unreadable row
    tentative: bool = False  # whether the job can still start again, should `Reader.reconsider` change a type
    earlier: int = 0  # how many rows the input gave before this piece


def within_limit(known: list[str], columns: Mapping[str, pa.Array], findings: Findings) -> list[str]:
    """The known names and as many new ones as there is room for. Rows that need any other are unreadable."""
    old = set(known)
    new = [name for name in columns if name not in old and name != SURPLUS]
    room = max(MOST_FIELDS - len(known), 0)
    for name in columns.keys() & {SURPLUS, *new[room:]}:
        for row in np.flatnonzero(valid_of(columns[name])).tolist():
            findings.faults.setdefault(
                row, f"Its fields take the input past the limit of {MOST_FIELDS:,} different names."
            )
    return known + new[:room]


class Spellings:
    """Which of the known names each of an input's names stands for.

    One that differs only in letter case stands in for a name until the input has spelled that exactly. After that, it
    is another field.
    """

    def __init__(self, known: list[str]) -> None:
        self._known = known
        self._exact: set[str] = set()

    def of(self, given: Sequence[str]) -> dict[str, str]:
        spelled = {name: name for name in given if name in self._known}
        self._exact.update(spelled)
        for name in self._known:
            if name not in self._exact and (alike := self._alike(name, given)):
                spelled.setdefault(alike, name)
        return spelled

    def _alike(self, name: str, given: Sequence[str]) -> str | None:
        alike = [own for own in given if own.casefold() == name.casefold() and own not in self._known]
        rivals = [other for other in self._known if other.casefold() == name.casefold()]
        return alike[0] if len(alike) == len(rivals) == 1 else None

    def state(self) -> list[str]:
        return sorted(self._exact)

    def restore(self, state: list[str]) -> None:
        self._exact = set(state)


class Reader(ABC):
    def __init__(self, name: str) -> None:
        self.name = name
        self.learnt: dict[str, Any] = {}  # JSON: what earlier pieces have shown of the column
        self._members: dict[str, Reader] = {}  # of objects by name, or of arrays under ""

    @abstractmethod
    def draft(self, field: pa.Field, column: pa.Array) -> Draft: ...

    @abstractmethod
    def settle(self, draft: Draft, findings: Findings) -> pa.Array:
        """The column in its type so far, with nulls for the values that it reports as unreadable."""

    @property
    def has_respelled(self) -> bool:
        """Whether it has given values that would be spelled otherwise, should a word turn their column to text."""
        return any(reader.has_respelled for reader in self._members.values())

    def reconsider(self, columns: Iterable[pa.Array]) -> pa.Field | None:
        """Look at all that it has settled so far. If that misled it, returns the field under which to read it again."""
        return None

    def state(self) -> dict[str, Any]:
        return dict(self.learnt)

    def restore(self, state: dict[str, Any]) -> None:
        self.learnt = dict(state)

    def mark(self) -> Callable[[], None]:
        """Returns what undoes the pieces that are settled from now on. It may be called again and again."""
        saved, learnt, members = dict(vars(self)), dict(self.learnt), dict(self._members)
        inner = [reader.mark() for reader in members.values()]

        def undo() -> None:
            vars(self).update(saved, learnt=dict(learnt), _members=dict(members))
            for each in inner:
                each()

        return undo

    def _refuse(self, draft: Draft, bad: Bools, cause: str, findings: Findings) -> None:
        rows = np.flatnonzero(bad)
        if len(rows):
            for row, value in zip(
                rows.tolist(), values_in(draft.field, draft.column.take(column_of(rows))), strict=True
            ):
                shown = repr(plain(value))
                shown = shown if len(shown) <= 60 else f"{shown[:57]}..."
                findings.faults.setdefault(row, f"{shown} in column {self.name!r} {cause}.")

    def _numbers(self, draft: Draft, findings: Findings, *, widen: bool) -> pa.Array:
        """Text as int64 or float64. A column's first unmistakable decimal mark decides what 1,234 and 1.234 mean."""
        from panewise.columns.numbers import bits, read_numbers
        from panewise.kernels import numbers as form

        numbers = draft.numbers or read_numbers(draft.column)
        seen, good = numbers.seen, ~bits(form.EMPTY, form.WORD) & 0xFFFF
        if seen == bits(form.WHOLE) and not widen:
            return column_of(numbers.wholes)
        likely = decimal_of(draft.field)
        if "mark" not in self.learnt and (likely.endswith("!") or seen & bits(form.POINT, form.COMMA)):
            first = numbers.forms[numbers.among(bits(form.POINT, form.COMMA)).argmax()] if len(numbers.forms) else None
            self.learnt["mark"] = likely[0] if likely.endswith("!") else "," if first == form.COMMA else "."
        known = self.learnt.get("mark")
        for mark, sure, doubtful in ((".", form.POINT, form.POINT_OR_GROUP), (",", form.COMMA, form.COMMA_OR_GROUP)):
            # Only where points are unlikely can a stray comma be held against them.
            usual = known == mark or mark == likely == "."
            if seen & bits(sure) and not usual and likely != ",":
                good &= ~bits(sure)
                self._refuse(draft, numbers.forms == sure, "has the wrong decimal mark", findings)
            if seen & bits(doubtful) and not usual:
                rows = numbers.forms == doubtful
                if known:
                    numbers.floats[rows], numbers.forms[rows] = numbers.wholes[rows], form.PADDED
                    seen = seen & ~bits(doubtful) | bits(form.PADDED)
                else:
                    good &= ~bits(doubtful)
                    cause = "could be thousands or a fraction. Give the source the option decimal='.' or decimal=','"
                    self._refuse(draft, rows, cause, findings)
        if seen & bits(form.WORD):
            self._refuse(draft, numbers.forms == form.WORD, "is not a number, or is too large for 64 bits", findings)
        valid = numbers.among(good) if seen & ~good else None
        fractions = seen & good & ~bits(form.WHOLE, form.PADDED)
        if valid is not None and not valid.any():
            return pa.nulls(len(valid))
        return column_of(numbers.floats if fractions or widen else numbers.wholes, valid=valid)

    def _times(self, draft: Draft, instants: bool, zone: str, findings: Findings) -> pa.Array:
        assert draft.times is not None
        times = draft.times
        if times.seen & 1 << time.DATE_OR_EPOCH:
            # Once a column has held an instant that is no date in digits, a number that spells one does so by chance.
            settled = np.logical_or.accumulate(times.forms == time.INSTANT) | self.learnt.get("epochs", False)
            times = times.with_forms(np.where(settled & (times.forms == time.DATE_OR_EPOCH), time.INSTANT, times.forms))
        if times.seen & 1 << time.INSTANT:
            self.learnt["epochs"] = True
        for form, cause in time.CAUSES.items():
            if times.seen & 1 << form:
                self._refuse(draft, times.forms == form, cause, findings)
        return time.time_column(times, instants, zone)


def natural(column: pa.Array) -> pa.Array:
    """The column in the one type that stands for its kind."""
    kind, types = column.type, pa.types
    if kind in _NATURAL:
        return column
    if types.is_dictionary(kind):
        return natural(natural(column.dictionary).take(column.indices))
    if types.is_integer(kind):
        fits = kind != pa.uint64() or values_of(column, np.int64).min(initial=0) >= 0
        return column.cast(pa.int64() if fits else TEXT)
    if types.is_floating(kind):
        return column.cast(pa.float64())
    if types.is_string(kind) or types.is_string_view(kind):
        return column.cast(TEXT)
    if types.is_decimal(kind) and kind.bit_width != 128:
        return _narrow_decimals(column)
    if types.is_binary_view(kind):
        return column.cast(pa.large_binary())
    if kind == pa.uuid():
        return as_text(pa.field("", kind), column)
    return column


def _narrow_decimals(column: pa.Array) -> pa.Array:
    """Decimals of 32, 64 or 256 bits in 128. Those that need more than its 38 digits keep them all, as text."""
    try:
        return column.cast(pa.decimal128(min(column.type.precision, MOST_DIGITS), column.type.scale))
    except ValueError:
        return column.cast(TEXT)


def settle_items(reader: Reader, column: pa.Array, findings: Findings) -> pa.Array:
    """A column of arrays with their items read by `reader`."""
    offsets, items = items_in(column)
    inner = Findings(findings.notice)
    items = reader.settle(reader.draft(column.type.value_field, items), inner)
    for item, cause in inner.faults.items():
        findings.faults.setdefault(int(np.searchsorted(offsets, item, "right")) - 1, cause)
    return with_items(column, items)
