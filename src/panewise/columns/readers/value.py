"""The reader for a column whose type follows from its use and its values."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from panewise.columns import times as time
from panewise.columns.arrays import Bools, bytes_of, column_of, valid_of, values_of
from panewise.columns.decimals import fitted
from panewise.columns.flags import flags_in, flags_of
from panewise.columns.readers.base import Draft, Findings, Reader, natural, settle_items, within_limit
from panewise.columns.required import ITEMS, TypeHint
from panewise.columns.schema import schema_from, schema_text
from panewise.columns.types import EMPTY_LISTS, TEXT, is_list, is_number
from panewise.columns.values import (
    BARE,
    MIXED,
    VERBATIM,
    are_numerals,
    as_text,
    bare_field,
    decimal_of,
    has_decimals,
    with_nulls,
    written,
)
from panewise.columns.widening import cast, wider

if TYPE_CHECKING:
    from panewise.columns.readers.inferred import Inference

_INT, _FLOAT, _NULL, _BOOL = pa.int64(), pa.float64(), pa.null(), pa.bool_()
_VOTERS = 1000  # how many values decide whether a column that is only compared holds numbers
_STRAY_ROWS = 100  # booleans that a number follows within so many rows were strays, in a column that is computed with


def _shape(kind: pa.DataType) -> type | None:
    return dict if pa.types.is_struct(kind) else list if is_list(kind) else None


def _split(draft: Draft, shape: type) -> tuple[pa.Array, Bools]:
    if _shape(draft.column.type) is shape:
        return draft.column, np.zeros(len(draft.column), np.bool_)
    from panewise.columns.nested import lists_of, objects_of

    return (objects_of if shape is dict else lists_of)(draft.field, draft.column)


class ValueReader(Reader):
    _members_use = TypeHint.VALUE  # of those that the job does nothing else with

    def __init__(
        self, name: str, use: TypeHint, inference: "Inference", *, nests: bool = True, shape: type | None = None
    ) -> None:
        super().__init__(name)
        self._wanted_shape = shape  # list or dict, if the job takes its values apart
        self._use, self._inference, self._nests = use, inference, nests and use == TypeHint.VALUE
        self._kind = _NULL
        self._steady: pa.Field | None = None  # a field whose columns are known to need nothing done
        self._doubtful: pa.Field | None = None  # under which to read again first values that may have misled it
        self._had_stray_flags = False
        self._respelled = False

    @property
    def has_respelled(self) -> bool:
        return self._respelled or super().has_respelled

    def state(self) -> dict[str, Any]:
        kind = schema_text(pa.schema([("", self._kind)]))
        return {**self.learnt, "type": kind, "members": [[n, reader.state()] for n, reader in self._members.items()]}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._kind, self._steady = schema_from(self.learnt.pop("type")).field(0).type, None
        members = dict(self.learnt.pop("members"))
        for name, inner in members.items():
            self._member(name, members).restore(inner)

    def _member(self, name: str, beside: Iterable[str] = ()) -> Reader:
        if name not in self._members:
            path = f"{self.name}.{name or ITEMS}"
            use = self._inference.required.hint_for(path, [f"{self.name}.{own}" for own in beside]) or self._members_use
            self._members[name] = self._inference.reader(path, use) if name else self._item_reader(use)
        return self._members[name]

    def _item_reader(self, use: TypeHint) -> Reader:
        """Items may be objects whatever their use, since UNNEST takes an object with one field for that field."""
        kept = use in (TypeHint.NUMBER, TypeHint.SPELLED, TypeHint.KEY)
        reader = self._inference.reader(self.name, use if kept else TypeHint.VALUE)
        assert isinstance(reader, ValueReader)
        of_objects = self._inference.required.has_members(f"{self.name}.{ITEMS}")
        reader._nests, reader._wanted_shape = True, dict if of_objects else None
        return reader

    def draft(self, field: pa.Field, column: pa.Array) -> Draft:
        if field is self._steady:
            return Draft(field, column)
        draft = Draft(field, natural(column))
        if written(field) == MIXED and self._nests and _shape(self._kind) is dict:
            draft.split = _split(draft, dict)
        if self._kind == TEXT and written(field) == BARE and draft.column.type == TEXT:
            draft.filled = _filled(draft.column)
        if draft.column.type != TEXT or written(field) == MIXED or self._use == TypeHint.TEXT or self._kind == TEXT:
            return draft
        if self._use == TypeHint.NUMBER or written(field) == BARE:
            from panewise.columns.numbers import read_numbers

            # Most text shows itself at once, and reading all of it for numbers would be wasted.
            if self._use == TypeHint.NUMBER or len(column) <= _VOTERS or self._are_numbers(self._head(draft)):
                draft.numbers = read_numbers(draft.column)
        return draft

    def settle(self, draft: Draft, findings: Findings) -> pa.Array:
        if draft.field is self._steady and "one value" not in self.learnt:
            return self._noting_length(draft.column) if self._kind.id == _INT.id else draft.column
        column = self._settled(draft, findings)
        self._steady = (
            draft.field
            if column is draft.column and draft.field.type == self._kind and not written(draft.field)
            else None
        )
        return column

    def reconsider(self, columns: Iterable[pa.Array]) -> pa.Field | None:
        if self._forget_stray_flags():
            return pa.field(self.name, self._kind)
        if self._doubtful is None or self._kind != TEXT:
            return None
        if not self._are_numbers(Draft(self._doubtful, pa.concat_arrays([cast(column, TEXT) for column in columns]))):
            return None
        self._kind, self._steady = _INT, None
        return self._doubtful

    def _forget_stray_flags(self) -> bool:
        """Whether booleans have given way to numbers since it was last asked, here or within the values."""
        inner = [reader._forget_stray_flags() for reader in self._members.values() if isinstance(reader, ValueReader)]
        own, self._had_stray_flags = self._had_stray_flags, False
        return own or any(inner)

    def _values_so_far(self) -> int:
        """Up to two. It is kept only for booleans, objects and arrays, of which a single one may be a stray."""
        return 0 if self._kind == _NULL else 1 if "one value" in self.learnt else 2

    def _count_values(self, column: pa.Array) -> None:
        if self._values_so_far() + len(column) - column.null_count == 1:
            self.learnt["one value"] = True
        else:
            self.learnt.pop("one value", None)

    def _noting_length(self, wholes: pa.Array) -> pa.Array:
        """A column that has had an integer too long for a float turns to text rather than to floats."""
        if self._use == TypeHint.VALUE and wholes.null_count < len(wholes) and not self.learnt.get("long"):
            low, high = time.extremes(values_of(wholes.drop_null() if wholes.null_count else wholes, np.int64))
            self.learnt["long"] = max(high, -low) > 2**53
        return wholes

    def _settled(self, draft: Draft, findings: Findings) -> pa.Array:
        kind, mark = draft.column.type, written(draft.field)
        if mark == VERBATIM:
            mark = None
        if _shape(self._kind) or (self._kind == _NULL and self._nests and self._starts_nested(draft)):
            return self._nested(draft, findings)
        if (
            self._use in (TypeHint.NUMBER, TypeHint.ORDER)
            and self._kind not in (TEXT, _FLOAT)
            and self._is_crowded(draft)
        ):
            return self._widened(draft, self._decimals(draft, findings), findings)
        if self._use == TypeHint.ORDER and self._kind == TEXT and (mark or is_number(kind)):
            self._doubtful = bare_field(self.name, decimal_of(draft.field) if mark == BARE else ".")
        if mark == MIXED or _shape(kind):
            draft, mark = Draft(pa.field("", TEXT), as_text(draft.field, draft.column)), MIXED
        column = self._from_text(draft, mark, findings) if draft.column.type == TEXT else draft.column
        if getattr(column.type, "tz", None) not in (None, self._inference.zone):
            column = column.view(pa.timestamp(column.type.unit, self._inference.zone))
        if self._use == TypeHint.TEXT and self._inference.loose and column.type in (_INT, _FLOAT):
            column = column.cast(TEXT)
        return self._widened(draft, column, findings)

    def _is_crowded(self, draft: Draft) -> bool:
        """Whether the piece has decimals that do not all fit one type, with the column's places so far."""
        column = draft.column
        if not (pa.types.is_decimal(column.type) and column.type.scale < getattr(self._kind, "scale", 0)):
            return has_decimals(draft.field)
        try:
            column.cast(wider(self._kind, column.type))
        except pa.ArrowInvalid:
            return True
        return False

    def _decimals(self, draft: Draft, findings: Findings) -> pa.Array:
        from panewise.columns.numbers import is_missing

        texts = as_text(draft.field, draft.column)
        column, unfit = fitted(with_nulls(texts, ~is_missing(texts)).to_pylist(), getattr(self._kind, "scale", 0))
        cause = "is not a number that fits in 38 digits beside the others. Round them, or give floats"
        self._refuse(draft, unfit, cause, findings)
        return column

    def _head(self, draft: Draft) -> Draft:
        return Draft(draft.field, draft.column.slice(0, _VOTERS))

    def _are_numbers(self, draft: Draft) -> bool:
        """Whether nothing in the piece speaks against numbers, given what the column is used for."""
        from panewise.columns.numbers import bits, read_numbers
        from panewise.kernels import numbers as form

        numbers = draft.numbers = draft.numbers or read_numbers(draft.column)
        if self._use == TypeHint.ORDER:
            votes = numbers.forms[numbers.forms != form.EMPTY][:_VOTERS]
            lengths = np.diff(bytes_of(draft.column)[0])[numbers.forms != form.EMPTY][:_VOTERS]
            codes = (votes == form.PADDED).any() and lengths.min() == lengths.max()  # these sort alike as text
            return is_number(self._kind) or bool(not codes and 2 * np.count_nonzero(votes == form.WORD) <= len(votes))
        lossy = bits(form.WORD) if are_numerals(draft.field) else bits(form.WORD, form.PADDED, form.CODE)
        if "," not in decimal_of(draft.field):
            lossy |= bits(form.COMMA, form.COMMA_OR_GROUP)
        if numbers.seen & lossy or (numbers.tidied and numbers.seen & ~bits(form.EMPTY, form.WHOLE) == 0):
            return False
        fractions = numbers.seen & ~bits(form.EMPTY, form.WHOLE) or self._kind == _FLOAT
        return not (fractions and (np.abs(numbers.wholes[numbers.forms == form.WHOLE]) > 2**53).any())

    def _are_mostly_numbers(self, texts: pa.Array) -> bool:
        """Whether words are the exception among the first values, and none is a code such as 007."""
        from panewise.columns.numbers import bits, read_numbers
        from panewise.kernels import numbers as form

        numbers = read_numbers(texts.slice(0, _VOTERS))
        votes = numbers.forms[numbers.forms != form.EMPTY]
        codes = numbers.seen & bits(form.PADDED, form.CODE)
        return not codes and 2 * int(np.count_nonzero(votes == form.WORD)) < len(votes)

    def _from_text(self, draft: Draft, mark: bytes | None, findings: Findings) -> pa.Array:
        column, use = draft.column, self._use
        if use != TypeHint.TEXT and self._kind != TEXT:
            if mark == BARE and "," in decimal_of(draft.field):
                self.learnt["decimal"] = decimal_of(draft.field)
            if mark == BARE and self._kind in (_NULL, _BOOL) and (flags := flags_of(column)) is not None:
                self._respelled |= use == TypeHint.VALUE
                return flags
            if use == TypeHint.ORDER and self._kind == _BOOL and self._values_so_far() > 1:
                flags, others = flags_in(column)
                self._refuse(draft, others, "is not true or false, as earlier values are", findings)
                return flags
            if use == TypeHint.NUMBER or (use == TypeHint.ORDER and is_number(self._kind)):
                return self._numbers(draft, findings, widen=self._kind == _FLOAT)
            may_be = mark == BARE or (mark == MIXED and use == TypeHint.ORDER)
            if (
                may_be
                and self._are_numbers(self._head(draft) if draft.numbers is None else draft)
                and self._are_numbers(draft)
            ):
                numbers = self._numbers(draft, findings, widen=self._kind == _FLOAT)
                if use == TypeHint.VALUE and not self._respelled:
                    self._respelled = numbers.type not in (_INT, _NULL) or _has_words_for_null(column, numbers)
                # Until a number has been seen, NA may be Namibia.
                if numbers.type != _NULL or self._kind != _NULL or use == TypeHint.ORDER or self._inference.scouting:
                    return numbers
        return self._as_text(draft, mark)

    def _as_text(self, draft: Draft, mark: bytes | None) -> pa.Array:
        column, use = draft.column, self._use
        if use == TypeHint.VALUE and mark and self._kind == _NULL and column.null_count < len(column):
            self.learnt["mostly numbers"] = self._are_mostly_numbers(column)
        if mark != BARE:
            return column
        filled = _filled(column) if draft.filled is None else draft.filled
        return with_nulls(column, filled) if filled.any() or use == TypeHint.TEXT else pa.nulls(len(column))

    def _widened(self, draft: Draft, column: pa.Array, findings: Findings) -> pa.Array:
        kind, known = column.type, self._kind
        if kind == _INT:
            self._noting_length(column)
        if kind == known or known == _NULL:
            if kind == _BOOL and self._use == TypeHint.ORDER:
                self._count_values(column)
            self._kind = kind
            return column
        if column.null_count == len(column):
            return pa.nulls(len(column), known)
        both = None if TEXT in (known, kind) else wider(known, kind)
        if known == _BOOL and is_number(kind) and self._gives_way(findings):
            both, self._had_stray_flags = kind, self._use == TypeHint.ORDER or findings.earlier <= _STRAY_ROWS
        elif known == TEXT or (
            self._use in (TypeHint.VALUE, TypeHint.TEXT) and (not both or (both == _FLOAT and self.learnt.get("long")))
        ):
            if self._use == TypeHint.ORDER and is_number(kind) and not findings.tentative:
                findings.notice(
                    f"Column {self.name!r} began as text, so its numbers are compared as text. CAST it if need be."
                )
            if is_number(known):
                self.learnt.setdefault("mostly numbers", True)
                findings.notice(
                    f"Column {self.name!r} held numbers, and is text from here on. "
                    "To prevent that, declare its type or compute with it."
                )
            self._kind = TEXT
            return column if kind == TEXT else as_text(pa.field("", kind), column)
        if both is None:
            self._refuse(draft, valid_of(column), f"is not like the earlier values, which are {known}", findings)
            return pa.nulls(len(column), known)
        self._kind = both
        self.learnt.pop("one value", None)
        return cast(column, both)

    def _gives_way(self, findings: Findings) -> bool:
        """Whether the booleans so far were strays among numbers. In a compared column, only a single one can be."""
        if self._use == TypeHint.VALUE or (self._use == TypeHint.ORDER and self._values_so_far() > 1):
            return False
        return self._inference.live or (findings.tentative and findings.earlier <= _STRAY_ROWS)

    def _starts_nested(self, draft: Draft) -> bool:
        if self._wanted_shape and self._inference.loose and not pa.types.is_map(draft.column.type):
            return True
        if written(draft.field) != MIXED or draft.column.null_count == len(draft.column):
            return _shape(draft.column.type) is not None
        return bool(draft.column[int(valid_of(draft.column).argmax())].as_py()[0] in "[{")

    def _shape_of(self, draft: Draft) -> type | None:
        """That of the first object or array that is not empty; an empty one may stand for either."""
        if self._kind not in (_NULL, EMPTY_LISTS):
            return _shape(self._kind)
        if self._wanted_shape:
            return self._wanted_shape
        if written(draft.field) != MIXED:
            return _shape(draft.column.type) if draft.column.type != pa.struct([]) else _shape(self._kind)
        from panewise.columns.nested import are_empty, first_bytes

        first = first_bytes(draft.column)
        telling = first[np.isin(first, list(b"[{")) & ~are_empty(draft.field, draft.column)]
        if len(telling):
            return dict if telling[0] == ord("{") else list
        return list if ord("[") in first else _shape(self._kind)

    def _began_with_stray(self, draft: Draft, unlike: Bools) -> bool:
        """Whether the second value is unlike the first. The column is then text, as in the other order."""
        if self._wanted_shape or self._use != TypeHint.VALUE or (earlier := self._values_so_far()) > 1:
            return False
        self._count_values(draft.column)
        return bool(unlike[valid_of(draft.column)][: 2 - earlier].any())

    def _nested(self, draft: Draft, findings: Findings) -> pa.Array:
        if draft.column.null_count == len(draft.column) and not _shape(draft.column.type):
            return pa.nulls(len(draft.column), self._kind)
        shape = self._shape_of(draft) or _shape(self._kind) or dict
        if shape is dict and self._kind == EMPTY_LISTS:
            self._kind, self._members = _NULL, {}
        column, unlike = (shape is dict and draft.split) or _split(draft, shape)
        if self._began_with_stray(draft, unlike):
            self._kind, self._members = TEXT, {}
            return self._settled(draft, findings)
        why = "the job needs" if self._wanted_shape else "earlier values are"
        cause = f"is not an {'object' if shape is dict else 'array'}, as {why}"
        self._refuse(draft, unlike, cause, findings)
        if shape is list:
            column = settle_items(self._member(""), column, findings)
        else:
            given = {field.name: (field, inner) for field, inner in zip(column.type, column.flatten(), strict=True)}
            names = within_limit(list(self._members), {name: inner for name, (_, inner) in given.items()}, findings)
            readers = {name: self._member(name, names) for name in names}
            absent = pa.field("", _NULL), pa.nulls(len(column))
            members = [
                reader.settle(reader.draft(*given.get(name, absent)), findings) for name, reader in readers.items()
            ]
            if not members:
                return pa.nulls(len(column))
            column = pa.StructArray.from_arrays(members, list(readers), mask=column_of(~valid_of(column)))
        self._kind = column.type
        return column


def _has_words_for_null(texts: pa.Array, numbers: pa.Array) -> bool:
    return bool(numbers.null_count and (_filled(texts) & valid_of(texts) & ~valid_of(numbers)).any())


def _filled(texts: pa.Array) -> Bools:
    offsets, _ = bytes_of(texts)
    filled: Bools = offsets[1:] != offsets[:-1]
    return filled
