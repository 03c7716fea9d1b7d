"""Rows as users' functions take and make them: dicts."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from enum import Enum
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from types import NoneType
from typing import Any, NamedTuple

import pyarrow as pa

from panewise.columns.arrays import rows_of
from panewise.columns.frames import batch_of_frame, is_frame
from panewise.columns.objects import IMMUTABLE, MANY_OBJECTS, are_same, dicts_from, plain_column
from panewise.columns.record_types import ROW_KINDS, is_record, record_of
from panewise.columns.schema import Field, Role, Schema, schema_from, schema_text
from panewise.columns.types import TEXT, is_text
from panewise.columns.widening import cast, wider
from panewise.errors import FunctionError
from panewise.operators.process.values import isolated, typed_column, values_from
from panewise.windows.aggregates import Row

_PLAIN_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
_FLAT = frozenset(_PLAIN_TYPES.values())
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(\.[0-9]+)?")
_UNFIT = (pa.ArrowException, TypeError, ValueError, OverflowError)


class Shown(NamedTuple):
    """A column as users' functions get it."""

    column: pa.Array
    values: list[Any]


@lru_cache(maxsize=64)
def _dict_maker(width: int) -> Callable[..., Iterator[Row]]:
    """A dict display takes a third of the time of `dict(zip(names, values))`. No name becomes part of the code."""
    names, values = ("".join(f"{letter}{index}, " for index in range(width)) for letter in "nv")
    display = ", ".join(f"n{index}: v{index}" for index in range(width))
    return eval(f"lambda tuples, {names}: ({{{display}}} for [{values}] in tuples)")  # type: ignore[no-any-return]


def dicts_of(columns: Mapping[str, Shown], count: int) -> Iterator[Row]:
    """They are made as they are taken, so that they can reuse the memory of earlier ones."""
    if not columns:
        return ({} for _ in range(count))
    if count >= MANY_OBJECTS:
        return chain.from_iterable(dicts_from({name: shown.values for name, shown in columns.items()}, count))
    return _dict_maker(len(columns))(zip(*(shown.values for shown in columns.values()), strict=True), *columns)


def tuples_from(rows: pa.RecordBatch) -> Iterator[tuple[Any, ...]]:
    return zip(*map(values_from, rows.columns), strict=True)


def dicts_of_values(names: Sequence[str], values: list[Any]) -> list[Row]:
    """The values are those of one row after another."""
    return list(_dict_maker(len(names))(zip(*[iter(values)] * len(names), strict=True), *names))


def rows_from(rows: pa.RecordBatch) -> list[Row]:
    named = zip(rows.schema.names, rows.columns, strict=True)
    return list(dicts_of({name: Shown(column, values_from(column)) for name, column in named}, rows.num_rows))


def row_copier(schema: Schema) -> Callable[[Row], Row]:
    """The cheapest way to give a user's function its own copy of a row, without the columns that the plan derived."""
    copy: Callable[[Row], Row] = isolated if any(pa.types.is_nested(column.type) for column in schema) else dict.copy
    if not any(column.role == Role.HIDDEN or column.mostly_numbers for column in schema):
        return copy
    shown = {column.name: column.mostly_numbers for column in schema if column.role != Role.HIDDEN}
    return lambda row: copy({name: _number(row[name]) if mixed else row[name] for name, mixed in shown.items()})


def _number(text: str | None) -> Any:
    match = _NUMBER.fullmatch(text or "")
    return (float if match[1] else int)(match[0]) if match else text


def _shown(field: Field, column: pa.Array) -> list[Any]:
    values = values_from(column)
    return list(map(_number, values)) if field.mostly_numbers else values


def shown_columns(rows: pa.RecordBatch, schema: Schema) -> dict[str, Shown]:
    shown = {}
    for field, column in zip(schema, rows.columns, strict=False):  # a changelog's codes come last
        if field.role != Role.HIDDEN:
            shown[field.name] = Shown(column, _shown(field, column))
    return shown


def shown_rows(rows: pa.RecordBatch, schema: Schema) -> list[Row]:
    """Rows as users' functions get them."""
    return list(dicts_of(shown_columns(rows, schema), rows.num_rows))


def passing_rows(rows: pa.RecordBatch, schema: Schema) -> Iterator[Row]:
    """Like `shown_rows`, for rows that are dropped at once. Each text is then made only with its row."""
    columns = {}
    if rows.num_rows >= MANY_OBJECTS:
        for field, column in zip(schema, rows.columns, strict=False):
            if field.role != Role.HIDDEN:
                is_plain_text = column.type == TEXT and not (column.null_count or field.mostly_numbers)
                columns[field.name] = column if is_plain_text else _shown(field, column)
    if not columns:
        return dicts_of(shown_columns(rows, schema), rows.num_rows)
    return chain.from_iterable(dicts_from(columns, rows.num_rows))


def one_row(made: Any) -> Row:
    """Take over a row from a user's function, which may go on to change its own."""
    if type(made) is dict:
        return made.copy() if IMMUTABLE.issuperset(map(type, made.values())) else isolated(made)
    if (record := record_of(made)) is not None:
        return isolated(record)
    if is_frame(made) and len(rows := batch_of_frame(made)) == 1:
        return rows_from(rows)[0]
    raise TypeError(f"a row must be {ROW_KINDS}, not {made!r:.80}")


def any_rows(made: Any) -> Iterator[Row]:
    """Take over what a function returned: nothing, a row, a frame, or any number of rows and frames."""
    if made is None:
        return
    several = isinstance(made, Iterable) and not (isinstance(made, str) or is_record(made) or is_frame(made))
    for each in made if several else (made,):
        if type(each) is not dict and is_frame(each):
            yield from rows_from(batch_of_frame(each))
        else:
            yield one_row(each)


def _unwrapped(value: Any) -> Any:
    """A value in which records have become dicts, and the members of enums their values."""
    if type(value) in IMMUTABLE:
        return value
    if (record := record_of(value)) is not None:
        return {name: _unwrapped(inner) for name, inner in record.items()}
    if isinstance(value, list | tuple):
        return list(map(_unwrapped, value))
    return _unwrapped(value.value) if isinstance(value, Enum) else value


class ResultColumns:
    """Makes columns of users' values. From call to call, columns only appear and their types only widen.

    Instants are shown in `zone`, unless they have a zone with a name.
    """

    def __init__(self, zone: str | None = None) -> None:
        self._zone = zone or "UTC"
        self.types: dict[str, pa.DataType] = {}

    def column(self, name: str, values: Sequence[Any]) -> pa.Array:
        known = self.types.get(name, pa.null())
        if known != pa.null() and (plain := plain_column(values)) is not None and _alike(known, plain.type):
            return plain.cast(known)
        classes = set(map(type, values)) - {NoneType}
        if not classes <= IMMUTABLE:
            values = list(map(_unwrapped, values))
            classes = set(map(type, values)) - {NoneType}
        try:
            kind = self.types.get(name, pa.null())
            for held in sorted(classes, key=str):
                own = _PLAIN_TYPES.get(held) or _type_of([value for value in values if type(value) is held], self._zone)
                if kind != pa.null() and pa.types.is_nested(kind) != pa.types.is_nested(own):
                    raise TypeError(f"{kind} and {own} do not mix")
                kind = wider(kind, own) or pa.string()
            if kind == pa.string() and classes - {str}:
                values = [value if value is None or isinstance(value, str) else _text(value) for value in values]
            column = typed_column(values, kind)
        except _UNFIT as error:
            samples = ", ".join(f"{value!r:.60}" for value in {type(value): value for value in values}.values())
            raise FunctionError(
                f"A function gave values for {name!r} that no one column can hold, such as {samples} ({error}). Give "
                "numbers, text, times, or lists or dicts of them, of the same type each time."
            ) from error
        self.types[name] = kind
        return column

    def _kept(self, name: str, shown: Shown) -> pa.Array | None:
        """A column whose values a function has passed on as they were, if there is no need to look at them."""
        column, kind = shown.column, self.types.get(name)
        if kind is None or kind == pa.null():
            return None
        return column.cast(kind) if _alike(kind, column.type) else None

    def taker(self) -> Callable[[Any], Row]:
        """Like `one_row`, but it does not search columns for lists and dicts that they could not hold anyway."""
        flat = frozenset(name for name, kind in self.types.items() if kind in _FLAT or pa.types.is_timestamp(kind))
        are_flat = flat.issuperset
        return lambda made: made.copy() if type(made) is dict and are_flat(made) else one_row(made)

    def _values(self, rows: Sequence[Row]) -> dict[Any, list[Any]]:
        if sum(map(len, rows)) == len(rows) * len(self.types):
            with suppress(KeyError):
                return {name: list(map(itemgetter(name), rows)) for name in self.types}
        names = dict.fromkeys(chain(self.types, chain.from_iterable(rows)))
        return {name: [row.get(name) for row in rows] for name in names}

    def rows(self, rows: Sequence[Row], given: Mapping[str, Shown] | None = None) -> pa.RecordBatch:
        """A batch with every field seen so far, in order of first appearance. `given` is what they were made from."""
        return self.of_values(self._values(rows), len(rows), given)

    def of_values(
        self, fields: Mapping[Any, list[Any]], count: int, given: Mapping[str, Shown] | None
    ) -> pa.RecordBatch:
        """Like `rows`, from the values of each field."""
        columns = {}
        for name, values in fields.items():
            if not isinstance(name, str):
                raise FunctionError(f"A function gave a row with the field {name!r}. Column names must be text.")
            shown, column = given and given.get(name), None
            if shown and are_same(values, shown.values):
                column = self._kept(name, shown)
            columns[name] = self.column(name, values) if column is None else column
        return self._batch(columns, count)

    def fitting(
        self, rows: Sequence[Row], given: Mapping[str, Shown] | None = None
    ) -> tuple[pa.RecordBatch, dict[int, FunctionError]]:
        """A batch of the rows that columns can hold, and by their indices what is wrong with the others."""
        before = dict(self.types)
        try:
            return self.rows(rows, given), {}
        except FunctionError as error:
            self.types = before
            if len(rows) == 1:
                return self.rows([]), {0: error}
        half = len(rows) // 2
        unfit = self.fitting(rows[:half])[1]
        unfit |= {half + index: error for index, error in self.fitting(rows[half:])[1].items()}
        return self.rows([row for index, row in enumerate(rows) if index not in unfit]), unfit

    def frame(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Like `rows`, for a function that gave columns."""
        made = dict(zip(rows.schema.names, rows.columns, strict=True))
        for name, column in made.items():
            known = self.types.get(name, pa.null())
            if (kind := wider(known, column.type)) is None:
                raise FunctionError(
                    f"A function gave the column {name!r} as {column.type}, and earlier as {known}. Give it the same "
                    "type each time."
                )
            self.types[name] = kind
        absent = pa.nulls(len(rows))
        return self._batch({name: cast(made.get(name, absent), kind) for name, kind in self.types.items()}, len(rows))

    def _batch(self, columns: Mapping[str, pa.Array], count: int) -> pa.RecordBatch:
        return rows_of(list(columns.values()), pa.schema([(name, self.types[name]) for name in columns]), count)

    def state(self) -> str:
        """The types so far, as text for a snapshot."""
        return schema_text(pa.schema(self.types))

    def restore(self, state: str) -> None:
        schema = schema_from(state)
        self.types = {column.name: column.type for column in schema}


def _alike(kind: pa.DataType, other: pa.DataType) -> bool:
    """Whether a column of `other` gives the very values that its Python values would, when cast to `kind`."""
    if pa.types.is_timestamp(kind) and pa.types.is_timestamp(other):
        return bool(kind.unit == "us" and other.unit != "ns" and bool(kind.tz) == bool(other.tz))
    return kind in _FLAT and (kind == other or (is_text(kind) and is_text(other)))


def _type_of(values: list[Any], zone: str) -> pa.DataType:
    """The type for values of one class."""
    first = values[0]
    if isinstance(first, datetime):
        unit = "ns" if any(getattr(value, "nanosecond", 0) for value in values) else "us"
        return pa.timestamp(unit, getattr(first.tzinfo, "key", zone) if first.tzinfo else None)
    return _roomy(pa.array(values).type)


def _roomy(kind: pa.DataType) -> pa.DataType:
    """The widest of a family, so that a type does not depend on how large the values of one batch happen to be."""
    if pa.types.is_integer(kind):
        return pa.int64()
    if pa.types.is_floating(kind):
        return pa.float64()
    return pa.decimal128(38, kind.scale) if pa.types.is_decimal(kind) else kind


def _text(value: Any) -> str:
    """A value in a column of text: as Arrow casts it, like those of earlier batches, but a duration has its unit."""
    if isinstance(value, timedelta):
        return f"{value // timedelta(milliseconds=1)}ms"
    return str(pa.scalar(value).cast(pa.string()))
