"""The reader for a column that is a condition."""

from typing import TYPE_CHECKING

import pyarrow as pa

from panewise.columns.arrays import column_of, true_of, valid_of
from panewise.columns.readers.base import Draft, Findings, natural
from panewise.columns.readers.value import ValueReader
from panewise.columns.required import TypeHint
from panewise.columns.values import FALSE_WORDS, TRUE_WORDS, as_text

if TYPE_CHECKING:
    from panewise.columns.readers.inferred import Inference


class FlagReader(ValueReader):
    """It takes the words that CAST takes. Any other value is unreadable, and does not turn the column to text."""

    def __init__(self, name: str, inference: "Inference") -> None:
        super().__init__(name, TypeHint.VALUE, inference, nests=False)

    def draft(self, field: pa.Field, column: pa.Array) -> Draft:
        return Draft(field, natural(column))

    def settle(self, draft: Draft, findings: Findings) -> pa.Array:
        if self._kind in (pa.null(), pa.bool_()) and draft.column.type not in (pa.null(), pa.bool_()):
            draft = Draft(pa.field("", pa.bool_()), self._flags(draft, findings))
        return super().settle(draft, findings)

    def _flags(self, draft: Draft, findings: Findings) -> pa.Array:
        import pyarrow.compute as pc

        from panewise.columns.numbers import is_missing

        words = pc.ascii_lower(pc.ascii_trim_whitespace(as_text(draft.field, draft.column)))
        true, false = (true_of(pc.is_in(words, value_set=each)) for each in (TRUE_WORDS, FALSE_WORDS))
        if not (known := true | false).all():
            self._refuse(draft, valid_of(words) & ~known & ~is_missing(words), "is not true or false", findings)
        return column_of(true, valid=known)
