"""Text that spells booleans, as a column with no declared type may."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from panewise.columns.arrays import Bools, column_of, valid_of, values_of
from panewise.columns.values import text_column

_TRUE = ["true", "True", "TRUE"]
_FLAGS = text_column([*_TRUE, "false", "False", "FALSE", ""])


def flags_of(texts: pa.Array) -> pa.Array | None:
    """The column as booleans, if that is all that it holds."""
    if not len(texts) or not pc.is_in(texts.slice(0, 1), value_set=_FLAGS)[0].as_py():
        return None
    flags, others = flags_in(texts)
    return None if others.any() or flags.null_count == len(flags) else flags


def flags_in(texts: pa.Array) -> tuple[pa.Array, Bools]:
    """The booleans in a column of text, and which rows hold something else."""
    found = pc.index_in(texts, value_set=_FLAGS)
    indices, known = values_of(found, np.int32), valid_of(found)
    return column_of(indices < len(_TRUE), valid=known & (indices < len(_FLAGS) - 1)), valid_of(texts) & ~known
