"""Reading numbers with every digit."""

from decimal import Decimal, InvalidOperation

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Bools
from panewise.columns.values import MOST_DIGITS, digits_of, text_column


def fitted(texts: list[str | None], places: int) -> tuple[pa.Array, Bools]:
    """Decimals with at least so many places, and which texts are no number or have no room beside the earlier ones."""
    kept, wholes = list[str](), 0
    for text in texts:
        try:
            number = Decimal(text or "NaN")
        except InvalidOperation:
            number = Decimal("NaN")
        needed = tuple(map(max, (wholes, places), digits_of(number)))
        fits = sum(needed) <= MOST_DIGITS
        wholes, places = needed if fits else (wholes, places)
        kept.append(format(number, "f") if fits else "")
    valid = np.array(list(map(bool, kept)), np.bool_)
    column = text_column(kept, valid).cast(pa.decimal128(MOST_DIGITS, places))
    return column, np.array([text is not None for text in texts], np.bool_) & ~valid
