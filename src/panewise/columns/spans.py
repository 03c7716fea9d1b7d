"""Text columns from stretches of a chunk."""

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Bytes, binary_column, frozen
from panewise.columns.types import TEXT
from panewise.kernels import unquoted
from panewise.kernels.delimited import Places, gather

_SAMPLED_ROWS = 64


def text_at(data: Bytes, spans: Places, quote: str = "", *, trim: bool = False, margin: int = 0) -> pa.Array:
    """`margin` bytes are left out at both ends of each stretch that is not empty."""
    offsets, mark = np.empty(len(spans) + 1, np.int64), ord(quote) if quote else -1
    arguments = frozen(data), spans, mark, trim, margin, offsets
    text = np.empty(gather(*arguments, np.empty(0, np.uint8)), np.uint8)
    return binary_column(offsets, text[: gather(*arguments, text)], TEXT)


def every_field(data: Bytes, starts: Places, width: int, ending: int) -> pa.Array:
    """A column of unquoted text, from where its first field starts and all the fields after that."""
    rows = (len(starts) - 2) // width + 1
    stride = width * max(rows // _SAMPLED_ROWS, 1)
    lengths = starts[1::stride] - starts[:-1:stride]  # each with its separator, which leaves some room
    offsets, size = np.empty(rows + 1, np.int64), min(int(lengths.sum()) * rows // len(lengths) * 9 // 8, len(data))
    while True:  # a second round only if the guess at the size was too low
        text = np.empty(size, np.uint8)
        size = unquoted.gather(data, starts, width, ending, offsets, text)
        if size <= len(text):
            return binary_column(offsets, text[: offsets[-1]], TEXT)
