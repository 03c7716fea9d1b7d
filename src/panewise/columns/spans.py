"""Text columns from stretches of a chunk."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Bytes, Ints, binary_column, frozen
from panewise.columns.types import TEXT
from panewise.kernels import unquoted
from panewise.kernels.delimited import Places, gather
from panewise.kernels.scanning import SHORT

_SAMPLE_BYTES = 1 << 14


def text_at(data: Bytes, spans: Places, quote: str = "", *, trim: bool = False, margin: int = 0) -> pa.Array:
    """`margin` bytes are left out at both ends of each stretch that is not empty."""
    offsets, mark = np.empty(len(spans) + 1, np.int64), ord(quote) if quote else -1
    arguments = frozen(data), spans, mark, trim, margin, offsets
    text = np.empty(gather(*arguments, np.empty(0, np.uint8)), np.uint8)
    return binary_column(offsets, text[: gather(*arguments, text)], TEXT)


class Unquoted(NamedTuple):
    """Lines that all have `width` fields, none of them quoted."""

    delimiter: int
    quote: int
    width: int
    wanted: list[int]

    def columns(self, data: Bytes, lines: int) -> tuple[Places, list[pa.Array]] | None:
        """Where each line starts, and the wanted fields; or None if the lines are not all such."""
        ends = np.flatnonzero(data[:_SAMPLE_BYTES] == ord("\n"))
        sizes = np.zeros(len(self.wanted), np.int64)
        if len(ends) and len(data) > _SAMPLE_BYTES:
            if not (sample := self._split(data[: ends[-1] + 1], len(ends), sizes)):
                return None
            sizes = np.minimum((sample[1][:, -1] + len(ends)) * 5 // 4 * len(data) // ends[-1].clip(1), len(data))
        while found := self._split(data, lines, sizes):  # a second round only if a guess was too low
            rows, offsets, texts = found
            if (offsets[:, -1] <= sizes).all():
                return rows, [
                    binary_column(own, text[: own[-1]], TEXT) for own, text in zip(offsets, texts, strict=True)
                ]
            sizes = offsets[:, -1].copy()
        return None

    def _split(self, data: Bytes, lines: int, sizes: Ints) -> tuple[Places, Ints, list[Bytes]] | None:
        rows, offsets = np.empty(lines + 1, np.int32), np.empty((len(sizes), lines + 1), np.int64)
        stretches, offsets[:, 0] = np.append(0, np.cumsum(sizes + SHORT)), 0
        text, starts = np.empty(stretches[-1], np.uint8), np.empty(self.width + unquoted.ROOM, np.int32)
        layout = self.delimiter, self.quote, self.width, np.array(self.wanted, np.int64)
        if not unquoted.split(data, *layout, starts, rows, offsets, stretches, text):
            return None
        return rows, offsets, [text[start:end] for start, end in pairwise(stretches.tolist())]
