"""Hashes, encodings and formats."""

import codecs
import hashlib
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import AnyArray, binary_column, bytes_of
from panewise.columns.types import is_list
from panewise.expr.casts import cast
from panewise.expr.datatypes import BIGINT, BYTES, DOUBLE, INT, NULL, TEXT
from panewise.expr.duck import by_duckdb
from panewise.expr.functions.logic import first_present
from panewise.expr.functions.numbers import number_of, rounded
from panewise.expr.functions.registry import CallSite, function, template, whole_constant
from panewise.expr.terms import SqlType
from panewise.expr.texts import joined
from panewise.expr.tree import COSTLY, Expr, Frame, SpecialForm, called, constant, mapped
from panewise.expr.vectors import Vector, from_arrow, from_numpy

_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
_UUID = np.frombuffer(b"xxxxxxxx-xxxx-4xxx-axxx-xxxxxxxxxxxx", np.uint8)

template("MD5", "s", TEXT, "md5({0})")
template("SHA1", "s", TEXT, "sha1({0})")
template("FROM_BASE64", "s", TEXT, "decode(from_base64({0}))")
template(
    "URL_DECODE",
    "s",
    TEXT,
    "if(regexp_matches({0}, '%[[:xdigit:]]?([^[:xdigit:]]|$)'), NULL, TRY(url_decode(replace({0}, '+', ' '))))",
)
template("URL_ENCODE", "s", TEXT, "replace(replace(replace(url_encode({0}), '%20', '+'), '%2A', '*'), '~', '%7E')")
template("UNHEX", "s", BYTES, "TRY(unhex(if(length({0}) % 2 = 1, '00' || {0}[2:], {0})))")


def _each(kind: pa.DataType, convert: Callable[[Any], bytes], value: Expr) -> Expr:
    """For what only Python's library has."""

    def compute(vector: Vector) -> Vector:
        results = [b"" if item is None else convert(item) for item in vector.array.to_pylist()]
        offsets = np.cumsum([0, *map(len, results)])
        return from_arrow(binary_column(offsets, np.frombuffer(b"".join(results), np.uint8), kind, vector.valid), kind)

    return called(kind, compute, value)


@function("SHA224, SHA256, SHA384, SHA512", "s")
@function("SHA2", "si")
def _sha2(call: CallSite, text: Expr, size: Expr | None = None) -> Expr:
    bits = whole_constant(size) if size else int(call.term.op[3:])
    if bits not in (224, 256, 384, 512):
        raise call.term.place.error(f"SHA2 has 224, 256, 384 or 512 bits, but not {bits}.")
    if bits == 256:
        return by_duckdb(TEXT, "sha256({0})", text)
    return _each(TEXT, lambda data: hashlib.new(f"sha{bits}", data).hexdigest().encode(), cast(text, BYTES))


@function("HASH_CODE", "a")
def _hash_code(call: CallSite, value: Expr) -> Expr:
    """Java's. Flink takes the absolute value of a text's."""

    def of_texts(texts: Vector) -> Vector:
        from panewise.kernels.text import java_hashes

        hashes = np.empty(texts.length, np.int64)
        java_hashes(*bytes_of(texts.array), hashes)
        return from_numpy(abs(hashes.astype(np.int32)), INT, texts.valid)

    def of_numbers(numbers: AnyArray) -> AnyArray:
        words = numbers.view(f"i{numbers.itemsize}")
        return (words ^ words >> 32 if numbers.itemsize == 8 and value.bits == 64 else words).astype(np.int32)

    if value.type in (TEXT, NULL):
        return called(INT, of_texts, cast(value, TEXT))
    if pa.types.is_integer(value.type) or pa.types.is_floating(value.type):
        return mapped(INT, of_numbers, value)
    raise call.term.place.error("HASH_CODE takes text, an integer or a float. CAST other values to STRING.")


@function("HEX", "a")
def _hexadecimal(call: CallSite, value: Expr) -> Expr:
    kind = BIGINT if pa.types.is_integer(value.type) else BYTES if value.type == BYTES else TEXT
    return by_duckdb(TEXT, "hex({0})", cast(value, kind, call.zone))


@function("TO_BASE64", "a")
def _base64(call: CallSite, value: Expr) -> Expr:
    return by_duckdb(TEXT, "to_base64({0})", cast(value, BYTES))


@function("ENCODE", "sc")
@function("DECODE", "ac")
def _recode(call: CallSite, value: Expr, charset: str) -> Expr:
    try:
        codec = codecs.lookup(charset).name
        "".encode(codec)
    except (LookupError, ValueError):
        raise call.term.place.error(f"{charset!r} is not a character set, such as 'UTF-8' or 'GBK'.") from None
    if call.term.op == "DECODE":
        return _each(TEXT, lambda data: data.decode(codec, "replace").encode(errors="replace"), cast(value, BYTES))
    if codec == "utf-16":  # Java's is big-endian
        return _each(BYTES, lambda text: ("\ufeff" + text).encode("utf-16-be") if text else b"", value)
    return cast(value, BYTES) if codec == "utf-8" else _each(BYTES, lambda text: text.encode(codec, "replace"), value)


@function("UUID", "")
def _uuid(call: CallSite) -> Expr:
    def draw(frame: Frame) -> Vector:
        digits = _HEX[np.random.default_rng().integers(16, size=(frame.length, len(_UUID)), dtype=np.uint8)]
        data = np.where(ord("x") == _UUID, digits, _UUID).ravel()
        return from_arrow(binary_column(np.arange(frame.length + 1) * len(_UUID), data, TEXT), TEXT)

    return called(TEXT, draw, cost=COSTLY, form=SpecialForm)


@function("PRINTF", "c|a*")
def _printf(call: CallSite, form: str, *values: Expr) -> Expr:
    pieces: list[Expr] = [constant("", TEXT)]
    following = iter(values)
    for found in re.finditer(r"[^%]+|%%|%n|%(?:(\d+)\$)?([-+0, ]*)(\d{0,4})(?:\.(\d\d?))?(.?)", form):
        place, flags, width, digits, letter = found.groups()
        if letter is None:
            pieces.append(constant({"%%": "%", "%n": "\n"}.get(found[0], found[0]), TEXT))
            continue
        value = next(iter(values[int(place) - 1 :]) if place else following, None)
        if value is None or letter not in tuple("sdfexX"):
            way_out = "Use %s, %d, %f, %e or %x, and give a value for each."
            raise call.term.place.unsupported(f"{found[0]} in PRINTF", way_out)
        kind = {"s": TEXT, "f": DOUBLE, "e": DOUBLE}.get(letter, BIGINT)
        value = cast(value if kind == TEXT or value.type == NULL else number_of(value), kind, call.zone)
        value = rounded(value, int(digits or 6), "half up") if letter == "f" else value
        spelled = constant(f"%{flags}{width}{'.' + digits if digits else ''}{letter}", TEXT)
        written = by_duckdb(TEXT, "printf({0}, {1})", spelled, value)
        for_null = f"%{'-' if '-' in flags else ''}{width}s" % "null"[: int(digits or 4)]
        pieces.append(first_present(written, constant(for_null, TEXT)))
    return called(TEXT, joined, *pieces)


_OCTETS = r"list_transform(string_split({0}, '.'), lambda part: TRY_CAST(part AS UTINYINT))"
template(
    "INET_ATON",
    "s",
    BIGINT,
    # Of fewer than four numbers, the last is the last byte, as in MySQL.
    rf"""if(regexp_full_match({{0}}, '\d+(\.\d+){{0,3}}') AND list_count({_OCTETS}) = len({_OCTETS}), {_OCTETS}[-1]
    + coalesce(list_sum(list_transform({_OCTETS}[:-2], lambda part, place: part * (1::BIGINT << 32 - 8 * place))), 0),
    NULL)::BIGINT""",
)
template(
    "INET_NTOA",
    "i",
    TEXT,
    "if({0} >> 32 = 0, concat_ws('.', {0} >> 24, {0} >> 16 & 255, {0} >> 8 & 255, {0} & 255), NULL)",
)


@function("TYPEOF", "a")
def _type_of(call: CallSite, value: Expr) -> Expr:
    return constant(_flink_type(value.type), TEXT)


def _flink_type(kind: pa.DataType) -> str:
    if pa.types.is_struct(kind):
        return f"ROW<{', '.join(f'`{member.name}` {_flink_type(member.type)}' for member in kind)}>"
    if pa.types.is_map(kind):
        return f"MAP<{_flink_type(kind.key_type)}, {_flink_type(kind.item_type)}>"
    if is_list(kind):
        return f"ARRAY<{_flink_type(kind.value_type)}>"
    return "BYTES" if kind == BYTES else str(SqlType(kind))
