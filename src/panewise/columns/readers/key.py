"""The reader for a key, or a column whose distinct values are told apart."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import column_of, valid_of
from panewise.columns.flags import flags_of
from panewise.columns.readers.base import Draft, Findings
from panewise.columns.readers.value import ValueReader
from panewise.columns.required import TypeHint
from panewise.columns.types import TEXT
from panewise.columns.values import (
    BARE,
    class_at_address,
    decimal_of,
    has_objects,
    with_nulls,
    written,
)

if TYPE_CHECKING:
    from panewise.columns.readers.inferred import Inference


class KeyReader(ValueReader):
    """Text is identified by its spelling. It is read as numbers or booleans only while they print back as written."""

    _members_use = TypeHint.SPELLED

    def __init__(self, name: str, inference: "Inference", *, nests: bool, shape: type | None = None) -> None:
        super().__init__(name, TypeHint.VALUE, inference, nests=nests, shape=shape)
        self.learnt["by spelling"] = True

    def restore(self, state: dict[str, Any]) -> None:
        """Keys that were saved as numbers which may have lost their spelling go on being read by value."""
        super().restore(state)
        self.learnt.setdefault("by spelling", self._kind in (pa.null(), TEXT))

    def draft(self, field: pa.Field, column: pa.Array) -> Draft:
        if written(field) != BARE or self._kind == TEXT or not self.learnt["by spelling"]:
            return super().draft(field, column)
        from panewise.columns.numbers import plain_numbers

        return Draft(field, column, plain_numbers(column))

    def settle(self, draft: Draft, findings: Findings) -> pa.Array:
        if has_objects(draft.field):
            classes = [text and class_at_address(text) for text in draft.column.to_pylist()]
            for row, name in enumerate(classes):
                if name:
                    findings.faults.setdefault(
                        row,
                        f"Column {self.name!r} is a key, and holds a {name}, whose text is only its address. "
                        "Give one of its fields instead, or give its class a __str__.",
                    )
            draft = Draft(draft.field, with_nulls(draft.column, np.array([not name for name in classes])))
        return super().settle(draft, findings)

    def _from_text(self, draft: Draft, mark: bytes | None, findings: Findings) -> pa.Array:
        if not self.learnt["by spelling"]:
            return super()._from_text(draft, mark, findings)
        if mark == BARE and self._kind != TEXT and (values := self._printing_back(draft)) is not None:
            return values
        return self._as_text(draft, mark)

    def _printing_back(self, draft: Draft) -> pa.Array | None:
        from panewise.columns.numbers import bits, plain_numbers
        from panewise.kernels import numbers as form

        numbers = draft.numbers or plain_numbers(draft.column)
        seen = numbers.seen & ~bits(form.EMPTY)
        valid = numbers.forms != form.EMPTY if seen != numbers.seen else None
        if not seen:
            return pa.nulls(len(draft.column))
        if seen == bits(form.WHOLE):
            return column_of(numbers.wholes, valid=valid) if self._kind in (pa.null(), pa.int64()) else None
        if seen == bits(form.WORD):
            values = flags_of(draft.column)
        elif not seen & ~bits(form.POINT, form.POINT_OR_GROUP) and "," not in decimal_of(draft.field):
            values = column_of(numbers.floats, valid=valid)
        else:
            return None
        if values is None or self._kind not in (pa.null(), values.type):
            return None
        return values if values.cast(TEXT).equals(with_nulls(draft.column, valid_of(values))) else None
