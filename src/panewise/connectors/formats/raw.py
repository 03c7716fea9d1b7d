"""Messages of one value each, as in Flink's `raw` format: text, bytes, or a number with its highest byte first."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Ints, bytes_of, column_of, valid_of
from panewise.columns.required import RequiredColumns
from panewise.columns.types import TEXT, is_binary
from panewise.columns.values import bare_field, batch_of, verbatim_field
from panewise.connectors.formats.base import NOT_UTF8, MessageFormat, legible
from panewise.immutable import immutable
from panewise.operators.contract import Original
from panewise.plan.endpoints import Parsed


@immutable
class Raw(MessageFormat):
    name: str
    kind: pa.DataType | None = None  # None for text that may stand for anything
    open_ended = False

    def parse_messages(self, values: pa.Array, position: Callable[[int], str], required: RequiredColumns) -> Parsed:
        kind, values, sound, cause = self.kind or TEXT, values.cast(pa.large_binary()), valid_of(values), NOT_UTF8
        is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)
        if is_number:
            width = max(kind.bit_width // 8, 1)
            sound, cause = sound & (np.diff(bytes_of(values)[0]) == width), f"A raw {kind} has {width} bytes."
        elif not is_binary(kind) and not _is_text(values):
            sound = sound & np.array([_is_text(values.slice(at, 1)) for at in range(len(values))])
        lines = np.flatnonzero(sound)
        column = values if sound.all() else values.take(column_of(lines))
        if is_number:
            offsets, data = bytes_of(column)
            numbers = data[offsets[0] : offsets[-1]].view(f"u{width}").byteswap()
            column = column_of(numbers != 0 if pa.types.is_boolean(kind) else numbers, kind)
        field = pa.field(self.name, column.type)
        if not (is_number or is_binary(kind)):
            field, column = verbatim_field(self.name) if self.kind else bare_field(self.name, "."), column.cast(TEXT)

        def originals(which: Ints, wrap: Callable[[str], object]) -> list[Original]:
            return [Original(position(at), wrap(legible(values[at].as_py()))) for at in which.tolist()]

        return Parsed(
            batch_of([(field, column)], len(column)),
            lambda indices: originals(lines[indices], lambda text: {self.name: text}),
            [(original, cause) for original in originals(np.flatnonzero(valid_of(values) & ~sound), str)],
            lines=lines,
        )


def _is_text(values: pa.Array) -> bool:
    try:
        values.cast(TEXT)
    except pa.ArrowInvalid:
        return False
    return True
