"""Arrays, maps and rows; and, under names that start with $, the last steps of aggregates that have no kernel."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from panewise.columns.arrays import true_of
from panewise.columns.types import is_list
from panewise.expr.casts import cast
from panewise.expr.coercion import unified
from panewise.expr.datatypes import BIGINT, BOOLEAN, DOUBLE, INT, NULL, TEXT, sql_type, type_name
from panewise.expr.duck import by_duckdb
from panewise.expr.functions.logic import compared, conditional
from panewise.expr.functions.numbers import arithmetic, decimal_call, number_of
from panewise.expr.functions.registry import CallSite, function
from panewise.expr.functions.times import millisecond_before
from panewise.expr.nested import items_of, join_items, list_of, member_of, row_of
from panewise.expr.tree import CHEAP, Expr, called, constant, like, mapped, null
from panewise.expr.vectors import Vector, all_valid, chosen, from_arrow, from_numpy, taken

_FIRST_OF_EACH = "list_filter({0}, lambda item, place: list_position({0}, item) = place)"
_LAST_OF_EACH_KEY = """map_from_entries(list_filter(list_zip({0}, {1}),
    lambda entry, place: NOT list_contains({0}[place + 1 :], entry[1])))"""


def _array_of(items: Sequence[Expr]) -> Expr:
    kind, count = pa.list_(items[0].type), len(items)

    def compute(*vectors: Vector) -> Vector:
        length = vectors[0].length
        by_row = np.arange(count * length).reshape(count, length).T.ravel()
        flat = from_arrow(pa.concat_arrays([vector.array for vector in vectors]), kind.value_type).take(by_row)
        return list_of(np.arange(length + 1) * count, flat, kind, None)

    return called(kind, compute, *items)


@function("ARRAY", "r*")
def _array(call: CallSite, *items: Expr) -> Expr:
    return _array_of(unified(items, call.zone))


@function("MAP", "aa*")
def _map(call: CallSite, *parts: Expr) -> Expr:
    if len(parts) % 2:
        raise call.term.place.error("MAP needs a value for each key: MAP['a', 1, 'b', 2].")
    return _map_from(call, _array_of(unified(parts[::2], call.zone)), _array_of(unified(parts[1::2], call.zone)))


@function("MAP_FROM_ARRAYS", "ll")
def _map_from(call: CallSite, keys: Expr, items: Expr) -> Expr:
    def alike(lists: Vector, others: Vector) -> Vector:
        unlike = (_sizes(lists).values != _sizes(others).values) & others.present
        return lists.only(others.valid).failing(unlike, lambda _: "the arrays differ in length")

    if keys.type.value_type == NULL:  # as it is until an untyped column has a value
        return null()
    kind = pa.map_(keys.type.value_type, items.type.value_type)
    sql = f"if({{0}} IS NULL, NULL, {_LAST_OF_EACH_KEY})"
    return by_duckdb(kind, sql, called(keys.type, alike, keys, items), items)


@function("ROW", "a*")
def _row(call: CallSite, *members: Expr) -> Expr:
    names = call.term.value or [f"EXPR${index}" for index in range(len(members))]
    kind = pa.struct([(name, member.type) for name, member in zip(names, members, strict=True)])
    return called(kind, lambda *vectors: row_of([vector.with_failures(()) for vector in vectors], kind), *members)


def member(whole: Expr, name: str) -> Expr | None:
    """A field of a row; None if it has no such field."""
    if whole.type in (NULL, pa.list_(NULL)):  # so far there was only [], which may stand for an empty object
        return like(null(), whole)
    if not types.is_struct(whole.type):
        kind = type_name(whole.type)
        raise whole.term.place.error(f"{whole.term} has no field {name!r}: what comes before it is {kind}.")
    names = whole.type.names
    found = [name] if name in names else [other for other in names if other.casefold() == name.casefold()]
    if len(found) != 1:
        return None
    index = names.index(found[0])
    value = called(sql_type(whole.type[index].type), partial(member_of, index=index), whole, cost=CHEAP)
    return replace(value, declared=whole.declared, term=whole.term)


def _sizes(lists: Vector) -> Vector:
    return from_numpy(np.diff(items_of(lists)[0]), INT, lists.valid)


def _nth(lists: Vector, places: Vector) -> Vector:
    offsets, items = items_of(lists)
    wanted = places.filled
    return from_arrow(
        taken(items.array, offsets[:-1] + wanted - 1, (wanted > 0) & (wanted <= np.diff(offsets))), items.type
    )


def _looked_up(maps: Vector, keys: Vector) -> Vector:
    offsets, entries = items_of(maps)
    owners, places = np.repeat(np.arange(maps.length), np.diff(offsets)), np.full(maps.length, -1)
    if entries.length:
        (same,) = true_of(pc.equal(member_of(entries, 0).array, keys.take(owners).operand)).nonzero()
        places[owners[same]] = same
    items = member_of(entries, 1)
    return from_arrow(taken(items.array, places, places >= 0), items.type)


@function("ITEM", "aa")
def _item(call: CallSite, whole: Expr, key: Expr) -> Expr:
    if is_list(whole.type) and not (whole.type.value_type == NULL and key.term.op == "TEXT"):
        return called(sql_type(whole.type.value_type), _nth, whole, cast(key, BIGINT))
    if types.is_map(whole.type):
        if types.is_nested(whole.type.key_type):
            raise call.term.place.unsupported(f"A key of type {type_name(whole.type.key_type)} in []")
        return called(sql_type(whole.type.item_type), _looked_up, whole, cast(key, sql_type(whole.type.key_type)))
    if key.term.op != "TEXT" and whole.type != NULL:
        raise call.term.place.error(f"[] needs an array or a map, but {whole.term} is {type_name(whole.type)}.")
    found = member(whole, key.term.value)
    if found is None and whole.declared:
        raise call.term.place.error(
            f"{whole.term} has no field {key.term.value!r}. It has {', '.join(whole.type.names)}."
        )
    return found or null()  # as in a map, a key may be absent


@function("CARDINALITY, SIZE", "a")
def _cardinality(call: CallSite, whole: Expr) -> Expr:
    if whole.type == NULL:
        return null(INT)
    if not (types.is_map(whole.type) or is_list(whole.type)):
        kind = type_name(whole.type)
        raise call.term.place.error(f"{call.term.op} needs an array or a map, but {whole.term} is {kind}.")
    return called(INT, _sizes, whole)


@function("ELEMENT", "l")
def _element(call: CallSite, array: Expr) -> Expr:
    def compute(lists: Vector) -> Vector:
        sizes = _sizes(lists)
        single = sizes.failing(sizes.values > 1, lambda row: f"the array has {sizes.item(row)} items")
        return _nth(lists, from_numpy(np.ones(1), BIGINT)).after(single)

    return called(sql_type(array.type.value_type), compute, array)


def _a_map(call: CallSite, value: Expr) -> Expr:
    if value.type == NULL:
        return cast(value, pa.map_(TEXT, NULL))
    if not types.is_map(value.type):
        raise call.term.place.error(f"{call.term.op} needs a map, but {value.term} is {type_name(value.type)}.")
    return value


@function("MAP_KEYS, MAP_VALUES, MAP_ENTRIES", "a")
def _map_part(call: CallSite, whole: Expr) -> Expr:
    return _part_of_map(_a_map(call, whole), {"MAP_KEYS": 0, "MAP_VALUES": 1}.get(call.term.op))


def _part_of_map(whole: Expr, index: int | None) -> Expr:
    entry = pa.struct([("key", sql_type(whole.type.key_type)), ("value", sql_type(whole.type.item_type))])
    kind = pa.list_(entry if index is None else entry[index].type)

    def compute(maps: Vector) -> Vector:
        offsets, entries = items_of(maps)
        parts = [member_of(entries, 0), member_of(entries, 1)]
        return list_of(offsets, row_of(parts, entry) if index is None else parts[index], kind, maps.valid)

    return called(kind, compute, whole)


@function("MAP_UNION", "a*")
def _map_union(call: CallSite, *maps: Expr) -> Expr:
    alike = unified([_a_map(call, one) for one in maps], call.zone)
    return _map_from(call, *(_concatenate(call, *(_part_of_map(one, index) for one in alike)) for index in (0, 1)))


def _with_item(call: CallSite, array: Expr, item: Expr) -> tuple[Expr, Expr]:
    """An array and a value, cast so that the array could hold it."""
    kind = unified([like(null(sql_type(array.type.value_type)), array), item], call.zone)[0].type
    return cast(array, pa.list_(kind), call.zone), cast(item, kind, call.zone)


@function("ARRAY_CONTAINS", "la")
def _contains(call: CallSite, array: Expr, item: Expr) -> Expr:
    sql = "if({0} IS NULL, NULL, list_position({0}, {1}) IS NOT NULL)"
    return by_duckdb(BOOLEAN, sql, *_with_item(call, array, item))


@function("ARRAY_POSITION", "la")
def _position(call: CallSite, array: Expr, item: Expr) -> Expr:
    sql = "if({0} IS NULL OR {1} IS NULL, NULL, coalesce(list_position({0}, {1}), 0))"
    return by_duckdb(INT, sql, *_with_item(call, array, item))


@function("ARRAY_APPEND, ARRAY_PREPEND, ARRAY_REMOVE", "la")
def _changed(call: CallSite, array: Expr, item: Expr) -> Expr:
    sql = {"ARRAY_APPEND": "{0} || [{1}]", "ARRAY_PREPEND": "[{1}] || {0}"}
    sql |= {"ARRAY_REMOVE": "list_filter({0}, lambda item: item IS DISTINCT FROM {1})"}
    array, item = _with_item(call, array, item)
    return by_duckdb(array.type, sql[call.term.op], array, item)


@function("ARRAY_DISTINCT, ARRAY_REVERSE, $SOME", "l")
def _rearranged(call: CallSite, array: Expr) -> Expr:
    if call.term.op == "$SOME":
        return called(array.type, lambda lists: lists.only(_sizes(lists).values > 0), array)
    sql = "list_reverse({0})" if call.term.op == "ARRAY_REVERSE" else _FIRST_OF_EACH
    return by_duckdb(array.type, sql, array)


@function("ARRAY_SORT", "l|bb")
def _sort(call: CallSite, array: Expr, rising: Expr | None = None, nulls_first: Expr | None = None) -> Expr:
    sorts = (
        f"WHEN {{1}} = {up} AND {{2}} = {first} THEN list_sort({{0}}, '{way}', 'NULLS {end}')"
        for up, way in ((True, "ASC"), (False, "DESC"))
        for first, end in ((True, "FIRST"), (False, "LAST"))
    )
    sql = f"CASE {' '.join(sorts)} END"
    rising = rising or constant(True, BOOLEAN)
    return by_duckdb(array.type, sql, array, rising, nulls_first or rising)


@function("ARRAY_SLICE", "li|i")
def _slice(call: CallSite, array: Expr, start: Expr, end: Expr | None = None) -> Expr:
    return by_duckdb(array.type, "{0}[{1} : if({2} = 0, 1, {2})]", array, start, end or constant(-1, BIGINT))


@function("ARRAY_MAX, ARRAY_MIN", "l")
def _extreme(call: CallSite, array: Expr) -> Expr:
    return by_duckdb(sql_type(array.type.value_type), call.term.op.replace("ARRAY", "list") + "({0})", array)


@function("ARRAY_CONCAT", "l*")
def _concatenate(call: CallSite, *arrays: Expr) -> Expr:
    alike = unified(arrays, call.zone)
    return by_duckdb(alike[0].type, " || ".join(f"{{{index}}}" for index in range(len(alike))), *alike)


@function("ARRAY_UNION, ARRAY_EXCEPT, ARRAY_INTERSECT", "ll")
def _combined(call: CallSite, *arrays: Expr) -> Expr:
    first, second = unified(arrays, call.zone)
    if call.term.op == "ARRAY_UNION":
        items = _concatenate(call, first, second)
    else:
        kept = f"list_position({{1}}, item) IS {'NULL' if call.term.op == 'ARRAY_EXCEPT' else 'NOT NULL'}"
        items = by_duckdb(
            first.type, f"if({{1}} IS NULL, NULL, list_filter({{0}}, lambda item: {kept}))", first, second
        )
    return by_duckdb(first.type, _FIRST_OF_EACH, items)


@function("ARRAY_JOIN", "ls|s")
def _join(call: CallSite, array: Expr, separator: Expr, *for_null: Expr) -> Expr:
    def compute(lists: Vector, separators: Vector, *defaults: Vector) -> Vector:
        offsets, texts = items_of(lists)
        for default in defaults if texts.valid is not None else ():
            spread = default.take(np.repeat(np.arange(lists.length), np.diff(offsets)))
            texts = chosen([(texts.present, texts), (~texts.present, spread)], TEXT, texts.length)
        return join_items(offsets, texts, separators, all_valid(lists, separators, *defaults))

    return called(TEXT, compute, cast(array, pa.list_(TEXT), call.zone), separator, *for_null)


@function("WINDOW_TIME", "a")
def _window_time(call: CallSite, window: Expr) -> Expr:
    """Spark's window_time(window). Beside the GROUP BY, the planner puts the window's end for its argument."""
    bounds = types.is_struct(window.type) and window.type.names == ["start", "end"]
    return millisecond_before((member(window, "end") if bounds else None) or window)


@function("$UNBOXED", "l")
def _unboxed(call: CallSite, rows: Expr) -> Expr:
    """Collecting skips nulls, so values whose nulls count are collected as rows of one field."""
    kind = pa.list_(sql_type(rows.type.value_type[0].type))

    def compute(lists: Vector) -> Vector:
        offsets, items = items_of(lists)
        return list_of(offsets, member_of(items, 0), kind, lists.valid)

    return called(kind, compute, rows)


@function("$LAG", "lia")
def _lag(call: CallSite, recent: Expr, offset: Expr, default: Expr) -> Expr:
    oldest = like(called(sql_type(recent.type.value_type), _nth, recent, constant(1, BIGINT)), recent)
    enough = compared(">", cast(called(INT, _sizes, recent), BIGINT), offset)
    return conditional(enough, *unified([oldest, default], call.zone))


@function("$COLLECT", "l")
def _multiset(call: CallSite, array: Expr) -> Expr:
    return by_duckdb(pa.map_(array.type.value_type, INT), "coalesce(list_histogram({0}), map())", array)


@function("$SUM DISTINCT, $AVG DISTINCT", "l")
def _distinct(call: CallSite, array: Expr) -> Expr:
    if array.type.value_type == NULL:
        return null()
    item = number_of(like(null(sql_type(array.type.value_type)), array)).type
    kind = pa.decimal128(38, item.scale) if types.is_decimal(item) else BIGINT if types.is_integer(item) else DOUBLE
    total = "list_sum(list_sort(list_distinct({0})))"
    total_value = by_duckdb(kind, f"CAST({total} AS {type_name(kind)})", cast(array, pa.list_(item)))
    if call.term.op == "$SUM DISTINCT":
        return total_value
    count = by_duckdb(BIGINT, "nullif(list_unique({0}), 0)", array)
    if types.is_decimal(kind):
        return decimal_call("/", pa.decimal128(38, max(6, kind.scale)), total_value, count)
    return arithmetic("/", total_value, count, declared=call.declared)


@function("$SPREAD", "nn")
def _spread(call: CallSite, spread: Expr, sample: Expr) -> Expr:
    """Flink gives a variance or deviation the type of its column, of which `sample` is a value."""
    if types.is_integer(sample.type):  # raised a little, so that rounding does not turn 5 into 4
        return cast(mapped(DOUBLE, lambda values: values * (1 + 1e-12), cast(spread, DOUBLE)), BIGINT)
    return cast(spread, pa.decimal128(38, max(6, sample.type.scale))) if types.is_decimal(sample.type) else spread
