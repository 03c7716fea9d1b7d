"""Looking at many bytes at once. LLVM turns these into the vector instructions of whichever machine runs them."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types

intrinsic: Callable[[Any], Callable[..., Any]] = extending.intrinsic

BLOCK = 64
HALF = 32
SHORT = 16
_BYTE, _WORD = ir.IntType(8), ir.IntType(64)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any, count: int) -> Any:
    first = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(first, [index]), ir.VectorType(_BYTE, count).as_pointer())


def _spread(builder: Any, byte: Any, count: int) -> Any:
    one = builder.insert_element(ir.VectorType(_BYTE, count)(None), builder.trunc(byte, _BYTE), _WORD(0))
    return builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), count)(None))


@intrinsic
def load_word(typing: Any, data: Any, at: Any) -> Any:
    """Eight bytes from any position."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(
            builder.load(_address(context, builder, data, arguments[0], arguments[1], 8), align=1), _WORD
        )

    return types.int64(data, types.int64), generate


@intrinsic
def store_word(typing: Any, data: Any, at: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, data, arguments[0], arguments[1], 8)
        builder.store(builder.bitcast(arguments[2], ir.VectorType(_BYTE, 8)), address, align=1)

    return types.void(data, types.int64, types.int64), generate


@intrinsic
def matches(typing: Any, data: Any, at: Any, wanted: Any) -> Any:
    """Bit i says whether `data[at + i]` is the wanted byte. `BLOCK` bytes must be there to read."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        block = builder.load(_address(context, builder, data, arguments[0], arguments[1], BLOCK), align=1)
        return builder.bitcast(builder.icmp_unsigned("==", block, _spread(builder, arguments[2], BLOCK)), _WORD)

    return types.int64(data, types.int64, types.int64), generate


@intrinsic
def differences(typing: Any, data: Any, one: Any, other: Any) -> Any:
    """Bit i says whether `data[one + i]` and `data[other + i]` differ, for `HALF` bytes. Higher bits are set."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        blocks = [
            builder.load(_address(context, builder, data, arguments[0], at, HALF), align=1) for at in arguments[1:]
        ]
        same = builder.bitcast(builder.icmp_unsigned("==", *blocks), ir.IntType(HALF))
        return builder.not_(builder.zext(same, _WORD))

    return types.int64(data, types.int64, types.int64), generate


@intrinsic
def either_matches(typing: Any, data: Any, at: Any, one: Any, other: Any) -> Any:
    """As `matches`, for two wanted bytes and `HALF` bytes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        block = builder.load(_address(context, builder, data, arguments[0], arguments[1], HALF), align=1)
        found = [builder.icmp_unsigned("==", block, _spread(builder, byte, HALF)) for byte in arguments[2:]]
        return builder.zext(builder.bitcast(builder.or_(*found), ir.IntType(HALF)), _WORD)

    return types.int64(data, types.int64, types.int64, types.int64), generate


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The index of the lowest bit that is set; 64 if none is."""
    return types.int64(types.int64), lambda context, builder, signature, given: builder.cttz(given[0], ir.IntType(1)(0))


@intrinsic
def bit_count(typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, given: builder.ctpop(given[0])


@intrinsic
def copy_short(typing: Any, data: Any, at: Any, into: Any, put: Any) -> Any:
    """Copy `SHORT` bytes, which must be there to read and to write."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        block = builder.load(_address(context, builder, data, arguments[0], arguments[1], SHORT), align=1)
        builder.store(block, _address(context, builder, into, arguments[2], arguments[3], SHORT), align=1)

    return types.void(data, types.int64, into, types.int64), generate


@intrinsic
def last_digits(typing: Any, data: Any, end: Any, count: Any) -> Any:
    """The last `count` of the `SHORT` bytes before `end` as a number, and a bit for each that is no digit.

    Such a byte counts as 0. Bit i stands for `data[end - SHORT + i]`.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, end, count = arguments
        block = builder.load(_address(context, builder, data, array, builder.sub(end, _WORD(SHORT)), SHORT), align=1)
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
        strays = builder.zext(builder.bitcast(strays, ir.IntType(SHORT)), _WORD)
        return context.make_tuple(
            builder, signature.return_type, [builder.add(builder.mul(high, _WORD(10**8)), low), strays]
        )

    return types.UniTuple(types.int64, 2)(data, types.int64, types.int64), generate


@intrinsic
def outside(typing: Any, data: Any, at: Any, low: Any, high: Any) -> Any:
    """Bit i says whether `data[at + i]` is below `low` or above `high`, for `HALF` bytes. Higher bits are set."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, at, low, high = arguments
        block = builder.load(_address(context, builder, data, array, at, HALF), align=1)
        above_low, most = (
            builder.sub(block, _spread(builder, low, HALF)),
            _spread(builder, builder.sub(high, low), HALF),
        )
        inside = builder.bitcast(builder.icmp_unsigned("<=", above_low, most), ir.IntType(HALF))
        return builder.not_(builder.zext(inside, _WORD))

    return types.int64(data, types.int64, types.int64, types.int64), generate
