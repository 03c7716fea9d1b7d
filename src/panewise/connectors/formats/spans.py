"""Text columns from stretches of a chunk."""

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Bytes, binary_column
from panewise.columns.values import TEXT
from panewise.kernels.delimited import Places, gather
from panewise.kernels.scanning import SHORT


def text_at(data: Bytes, spans: Places, quote: str = "", *, trim: bool = False) -> pa.Array:
    length = int((spans[:, 1] - spans[:, 0]).sum())
    offsets, text = np.empty(len(spans) + 1, np.int64), np.empty(length + SHORT, np.uint8)
    gather(data, spans, ord(quote) if quote else -1, trim, offsets, text)
    return binary_column(offsets, text[: offsets[-1]], TEXT)
