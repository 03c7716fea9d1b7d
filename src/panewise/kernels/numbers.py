"""Reading text as numbers. The kernel reports how each value is written; what that means is decided elsewhere."""

import numpy as np

from panewise.kernels.arrays import Bytes, Floats, Ints
from panewise.kernels.jit import kernel
from panewise.kernels.scanning import SHORT, last_digits, lowest_bit

EMPTY = 0
WHOLE = 1  # written as Python would write it
PADDED = 2  # whole, but its spelling may matter: 007, +7
POINT = 3  # 2.5
COMMA = 4  # 2,5
POINT_OR_GROUP = 5  # 1.234
COMMA_OR_GROUP = 6  # 1,234
CODE = 7  # a fraction whose spelling may matter: 01.5, 12E3
WORD = 8

_POWERS = 10.0 ** np.arange(23)
_TENS = 10 ** np.arange(SHORT + 1)
_MOST = 2**63 - 1


@kernel
def read_numbers(offsets: Ints, data: Bytes, forms: Bytes, wholes: Ints, floats: Floats) -> tuple[int, int]:
    """Fill in each value's form, its digits as an integer, and its value.

    A float is exact when both its digits and its power of ten are; any other is left as NaN for the caller.
    Returns the set of forms seen, as bits, and the number so left.
    """
    seen = unfinished = 0
    for row in range(len(forms)):
        at, end = offsets[row], offsets[row + 1]
        if 0 < end - at < SHORT <= end:  # a short cut for the commonest forms, 123 and 1.23
            digits, strays = last_digits(data, end, end - at)
            after = SHORT - 1 - lowest_bit(strays | 1 << SHORT)
            before, zero_led = end - at - after - 1, data[np.uint64(at)] == 48
            if not (strays & (strays - 1)) | (zero_led & (before > 1)) | (after == 3):
                if not strays:
                    forms[row], wholes[row], floats[row], seen = WHOLE, digits, digits, seen | 1 << WHOLE
                    continue
                if data[np.uint64(at + before)] == 46 and before:
                    digits -= (
                        9
                        * _TENS[np.uint64(after)]
                        * np.intp(np.uint64(digits) // np.uint64(_TENS[np.uint64(after + 1)]))
                    )
                    forms[row], wholes[row], floats[row], seen = (
                        POINT,
                        digits,
                        digits / _POWERS[np.uint64(after)],
                        seen | 1 << POINT,
                    )
                    continue
        form, digits, value = EMPTY, 0, 0.0
        if at < end:
            sign = data[np.uint64(at)]
            at += (sign == 45) | (sign == 43)
            first, mark, marked_at, spilled = at, 0, 0, False
            while at < end:
                byte = int(data[np.uint64(at)])
                if np.uint64(byte - 48) < np.uint64(10):
                    if at - first >= 18 and not 0 <= digits <= (_MOST - max(byte - 48 - (sign == 45), 0)) // 10:
                        spilled = True
                    digits = digits * 10 + (byte - 48)
                elif mark == 0 and (byte | 2) == 46:
                    mark, marked_at = byte, at
                else:
                    break
                at += 1
            before = (marked_at if mark else at) - first
            after = at - marked_at - 1 if mark else 0
            zero_led = before > 0 and data[np.uint64(first)] == 48
            odd = sign == 43 or (zero_led and before > 1)
            power, scaled = 0, False
            if at + 1 < end and (data[at] | 32) == 101:
                power_sign = data[at + 1]
                signed = power_sign == 45 or power_sign == 43
                at += 1 + signed
                while at < end and 48 <= data[at] <= 57 and power < 1000:
                    power, scaled = power * 10 + (int(data[at]) - 48), True
                    at += 1
                power = -power if power_sign == 45 else power
                odd = odd or not (signed or mark)
                at -= not scaled
            if at < end or before + after == 0 or (spilled and not (mark or scaled)):
                form = WORD
            elif not (mark or scaled):
                form = PADDED if odd or (zero_led and sign == 45) else WHOLE
                value = abs(float(digits))
            else:
                form = COMMA if mark == 44 else CODE if odd else POINT
                if after == 3 and 1 <= before <= 3 and not (zero_led or scaled):
                    form = COMMA_OR_GROUP if mark == 44 else POINT_OR_GROUP
                power -= after
                if spilled or not 0 <= digits <= 2**53 or abs(power) > 22:
                    value = np.nan
                    unfinished += 1
                else:
                    value = digits / _POWERS[np.uint64(-power)] if power < 0 else digits * _POWERS[np.uint64(power)]
            if sign == 45:
                digits, value = -digits, -value
        forms[row], wholes[row], floats[row] = form, digits, value
        seen |= 1 << form
    return seen, unfinished
