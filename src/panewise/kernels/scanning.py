"""Looking at many bytes at once. LLVM turns these into the vector instructions of whichever machine runs them."""

from typing import Any

from llvmlite import ir

from panewise.kernels.arrays import Bytes
from panewise.kernels.jit import intrinsic, step

BLOCK = 64
HALF = 32
SHORT = 16
_BYTE, _WORD = ir.IntType(8), ir.IntType(64)


def _address(builder: Any, array: Any, index: Any, count: int) -> Any:
    return builder.bitcast(builder.gep(array.data, [index]), ir.VectorType(_BYTE, count).as_pointer())


def _load(builder: Any, array: Any, index: Any, count: int) -> Any:
    return builder.load(_address(builder, array, index, count), align=1)


def _spread(builder: Any, byte: Any, count: int) -> Any:
    one = builder.insert_element(ir.VectorType(_BYTE, count)(None), builder.trunc(byte, _BYTE), _WORD(0))
    return builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), count)(None))


@intrinsic(returns=int)
def load_word(builder: Any, data: Any, at: Any) -> Any:
    """Eight bytes from any position."""
    return builder.bitcast(_load(builder, data, at, 8), _WORD)


@intrinsic(returns=None)
def store_word(builder: Any, data: Any, at: Any, word: Any) -> None:
    builder.store(builder.bitcast(word, ir.VectorType(_BYTE, 8)), _address(builder, data, at, 8), align=1)


@intrinsic(returns=int)
def matches(builder: Any, data: Any, at: Any, wanted: Any) -> Any:
    """Bit i says whether `data[at + i]` is the wanted byte. `BLOCK` bytes must be there to read."""
    found = builder.icmp_unsigned("==", _load(builder, data, at, BLOCK), _spread(builder, wanted, BLOCK))
    return builder.bitcast(found, _WORD)


@intrinsic(returns=int)
def differences(builder: Any, data: Any, one: Any, other: Any) -> Any:
    """Bit i says whether `data[one + i]` and `data[other + i]` differ, for `HALF` bytes. Higher bits are set."""
    same = builder.icmp_unsigned("==", _load(builder, data, one, HALF), _load(builder, data, other, HALF))
    return builder.not_(builder.zext(builder.bitcast(same, ir.IntType(HALF)), _WORD))


@intrinsic(returns=int)
def either_matches(builder: Any, data: Any, at: Any, one: Any, other: Any) -> Any:
    """As `matches`, for two wanted bytes and `HALF` bytes."""
    block = _load(builder, data, at, HALF)
    found = [builder.icmp_unsigned("==", block, _spread(builder, byte, HALF)) for byte in (one, other)]
    return builder.zext(builder.bitcast(builder.or_(*found), ir.IntType(HALF)), _WORD)


@intrinsic(returns=int)
def lowest_bit(builder: Any, bits: Any) -> Any:
    """The index of the lowest bit that is set; 64 if none is."""
    return builder.cttz(bits, ir.IntType(1)(0))


@intrinsic(returns=int)
def bit_count(builder: Any, bits: Any) -> Any:
    return builder.ctpop(bits)


@intrinsic(returns=None)
def copy_short(builder: Any, data: Any, at: Any, into: Any, put: Any) -> None:
    """Copy `SHORT` bytes, which must be there to read and to write."""
    builder.store(_load(builder, data, at, SHORT), _address(builder, into, put, SHORT), align=1)


@step
def copy_text(data: Bytes, at: int, size: int, into: Bytes, put: int) -> None:
    """`into` has `SHORT` bytes to spare."""
    if at + size + SHORT <= len(data):
        copy_short(data, at, into, put)
        done = SHORT
        while done < size:
            copy_short(data, at + done, into, put + done)
            done += SHORT
    else:
        for done in range(size):
            into[put + done] = data[at + done]


@intrinsic(returns=(int, int))
def last_digits(builder: Any, data: Any, end: Any, count: Any) -> Any:
    """The last `count` of the `SHORT` bytes before `end` as a number, and a bit for each that is no digit.

    Such a byte counts as 0. Bit i stands for `data[end - SHORT + i]`.
    """
    block = _load(builder, data, builder.sub(end, _WORD(SHORT)), SHORT)
    value = builder.sub(block, block.type([ord("0")] * SHORT))
    inside = builder.icmp_unsigned("<", block.type([*range(SHORT)][::-1]), _spread(builder, count, SHORT))
    strays = builder.and_(inside, builder.icmp_unsigned(">", value, block.type([9] * SHORT)))
    value = builder.select(builder.xor(inside, strays), value, block.type(None))
    for bits in (8, 16, 32):  # neighbours pair up into lanes twice as wide
        lanes = ir.VectorType(ir.IntType(2 * bits), SHORT * 4 // bits)
        value = builder.bitcast(value, lanes)
        high = builder.mul(builder.and_(value, lanes(2**bits - 1)), lanes(10 ** (bits // 8)))
        value = builder.add(high, builder.lshr(value, lanes(bits)))
    high, low = (builder.extract_element(value, _WORD(lane)) for lane in (0, 1))
    number = builder.add(builder.mul(high, _WORD(10**8)), low)
    return number, builder.zext(builder.bitcast(strays, ir.IntType(SHORT)), _WORD)


@intrinsic(returns=int)
def outside(builder: Any, data: Any, at: Any, low: Any, high: Any) -> Any:
    """Bit i says whether `data[at + i]` is below `low` or above `high`, for `HALF` bytes. Higher bits are set."""
    above_low = builder.sub(_load(builder, data, at, HALF), _spread(builder, low, HALF))
    inside = builder.icmp_unsigned("<=", above_low, _spread(builder, builder.sub(high, low), HALF))
    return builder.not_(builder.zext(builder.bitcast(inside, ir.IntType(HALF)), _WORD))
