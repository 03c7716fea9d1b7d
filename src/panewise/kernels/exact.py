"""Sums that lose nothing, so that a value which is taken out again leaves no residue.

A sum is a row of digits in base 2**32, lowest first, each from -2**31 to 2**31 - 1. So a sum has one spelling,
whatever the order of its terms, and a carry seldom goes far. A float's unit is the smallest float, 2**-1074.
"""

from panewise.kernels.arrays import Floats, Ints
from panewise.kernels.jit import kernel, step
from panewise.kernels.memory import ldexp
from panewise.kernels.tape import Int32s

UNIT_BITS = 1074
INTEGER_DIGITS, FLOAT_DIGITS, SQUARE_DIGITS = 6, 69, 138
_HALF, _DIGIT = 1 << 31, (1 << 32) - 1


@step
def _add(digits: Int32s, line: int, value: int, bit: int) -> None:
    """Add `value << bit`, where the value has 62 bits at most."""
    place, shift = bit >> 5, bit & 31
    carry, above = (value & (_DIGIT >> shift)) << shift, value >> (32 - shift)
    while carry or above:
        carry += digits[line, place]
        digit = ((carry + _HALF) & _DIGIT) - _HALF
        digits[line, place] = digit
        carry, above, place = ((carry - digit) >> 32) + above, 0, place + 1


@step
def _as_float(digits: Int32s, line: int, unit_bits: int, divisor: float) -> float:
    top = digits.shape[1] - 1
    while top > 3 and digits[line, top] == 0:
        top -= 1
    high = float(digits[line, top]) * 2.0**32 + float(digits[line, top - 1])
    low = float(digits[line, top - 2]) * 2.0**32 + float(digits[line, top - 3])
    rounded: float = ldexp((high * 2.0**64 + low) / divisor, 32 * (top - 3) - unit_bits)
    return rounded


@kernel
def add_integers(digits: Int32s, keys: Ints, signs: Ints, values: Ints) -> None:
    """The values are rows of (low, high) words."""
    for row, key in enumerate(keys):
        for part in range(4):
            value = values[row, part >> 1] >> (32 * (part & 1))
            _add(digits, key, signs[row] * (value if part == 3 else value & _DIGIT), 32 * part)


@kernel
def add_floats(digits: Int32s, keys: Ints, signs: Ints, bits: Ints, squared: bool) -> None:
    """The values are the bits of finite floats."""
    for row, key in enumerate(keys):
        exponent, size = bits[row] >> 52 & 0x7FF, bits[row] & ((1 << 52) - 1)
        if exponent:
            exponent, size = exponent - 1, size | 1 << 52
        if squared:
            high, low = size >> 27, size & ((1 << 27) - 1)
            _add(digits, key, signs[row] * low * low, 2 * exponent)
            _add(digits, key, signs[row] * high * low, 2 * exponent + 28)
            _add(digits, key, signs[row] * high * high, 2 * exponent + 54)
        else:
            _add(digits, key, signs[row] * (-size if bits[row] < 0 else size), exponent)


@kernel
def read_floats(digits: Int32s, keys: Ints, divisors: Floats, results: Floats) -> None:
    for row, key in enumerate(keys):
        results[row] = _as_float(digits, key, UNIT_BITS, divisors[row])


@kernel
def read_variances(
    sums: Int32s, squares: Int32s, keys: Ints, counts: Ints, divisors: Floats, scratch: Int32s, results: Floats
) -> None:
    """(count * squares - sum * sum) / divisor, rounded only at the end. `scratch` is one row like `squares`."""
    for row, key in enumerate(keys):
        for place in range(SQUARE_DIGITS):
            scratch[0, place] = 0
        for place in range(SQUARE_DIGITS):
            if squares[key, place]:
                _add(scratch, 0, counts[row] * squares[key, place], 32 * place)
        for place in range(FLOAT_DIGITS):
            for other in range(FLOAT_DIGITS if sums[key, place] else 0):
                if sums[key, other]:
                    _add(scratch, 0, -(sums[key, place] + 0) * sums[key, other], 32 * (place + other))
        results[row] = _as_float(scratch, 0, 2 * UNIT_BITS, divisors[row])
