"""Text columns from stretches of a chunk."""

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Bytes, binary_column
from panewise.columns.types import TEXT
from panewise.kernels.delimited import Places, gather


def text_at(data: Bytes, spans: Places, quote: str = "", *, trim: bool = False) -> pa.Array:
    offsets, mark = np.empty(len(spans) + 1, np.int64), ord(quote) if quote else -1
    text = np.empty(gather(data, spans, mark, trim, offsets, np.empty(0, np.uint8)), np.uint8)
    return binary_column(offsets, text[: gather(data, spans, mark, trim, offsets, text)], TEXT)
