"""Formats with one record a line: JSON Lines, the rejects output, and plain text."""

import json
import re
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Bytes, Ints, in_order
from panewise.columns.json_text import decode
from panewise.columns.records import DEEPEST, TOO_DEEP, batch_from
from panewise.columns.required import RequiredColumns
from panewise.columns.types import TEXT
from panewise.columns.values import (
    bare_field,
    batch_of,
    json_column,
    plain,
    text_column,
    unread,
    verbatim_field,
    written,
)
from panewise.connectors.formats.base import NOT_UTF8, Chunk, Format, legible
from panewise.errors import InputError
from panewise.immutable import immutable
from panewise.operators.contract import Original
from panewise.plan.endpoints import Parsed

FEW_LINES = 100  # below this, Python's parser is quicker than calling kernels
_FEW_BYTES = 1 << 15


class _LineFormat(Format):
    @abstractmethod
    def records(self, line: str) -> list[dict[str, Any]]:
        """The fields of each record on a line. Raises `InputError` with the cause."""

    def column(self, name: str, values: Sequence[Any]) -> tuple[pa.Field, pa.Array]:
        return json_column(name, values)

    def parse(self, chunk: Chunk, required: RequiredColumns) -> Parsed:
        records, numbers, broken = self._read(chunk, enumerate(chunk.data[: chunk.size].split(b"\n")))

        def origin(indices: Ints) -> list[Original]:
            return [Original(chunk.place(numbers[index]), plain(records[index])) for index in indices.tolist()]

        return Parsed(batch_from(records, required, self.column), origin, broken, lines=np.array(numbers, np.int64))

    def _read(
        self, chunk: Chunk, lines: Iterable[tuple[int, bytes]]
    ) -> tuple[list[dict[str, Any]], list[int], list[tuple[Original, str]]]:
        """The records, their line numbers, and the lines that hold none."""
        records, numbers, broken = [], [], []
        for number, line in lines:
            if line and not line.isspace():
                try:
                    found = self.records(line.decode())
                    records += found
                    numbers += [number] * len(found)
                except (InputError, UnicodeDecodeError) as error:
                    cause = str(error) if isinstance(error, InputError) else NOT_UTF8
                    broken.append((Original(chunk.place(number), legible(line)), cause))
        return records, numbers, broken


def _objects(line: str) -> list[dict[str, Any]]:
    """The object on a line, or those of the list on it."""
    if len(line) > DEEPEST and line.count("[") + line.count("{") > DEEPEST and _too_deep(line):
        raise InputError(TOO_DEEP)
    try:
        value = decode(line.removeprefix("\ufeff"))
    except json.JSONDecodeError as error:
        raise InputError(
            f"The line is not JSON: {error.msg.removesuffix(' at')} at character {error.colno}. "
            "Write one object a line, or give the source the option format=csv or format=text (SOURCE?format=csv)."
        ) from None
    except ValueError:
        raise InputError("A number has too many digits.") from None
    records = value if type(value) is list else [value]
    if any(type(record) is not dict for record in records):
        raise InputError("The line is not a JSON object, or a list of them.")
    return records


def _too_deep(line: str) -> bool:
    brackets = re.sub(r'"(?:[^"\\]++|\\.)*+"?|[^][{}"]++', "", line).encode()
    steps = np.where(np.isin(np.frombuffer(brackets, np.uint8), list(b"[{")), np.int8(1), np.int8(-1))
    return bool(steps.cumsum(dtype=np.int32).max(initial=0) > DEEPEST)


@immutable
class JsonLines(_LineFormat):
    takes_lists = True

    def records(self, line: str) -> list[dict[str, Any]]:
        return _objects(line)

    def parse(self, chunk: Chunk, required: RequiredColumns) -> Parsed:
        is_large = chunk.lines >= FEW_LINES or (chunk.size >= _FEW_BYTES and chunk.data.startswith(b"["))
        return (is_large and self._by_kernel(chunk, required)) or super().parse(chunk, required)

    def _by_kernel(self, chunk: Chunk, required: RequiredColumns) -> Parsed | None:
        from panewise.columns.json_columns import column_at, members_of

        lines, are_ascii, has_lists = chunk.find_lines()
        objects, numbers = _with_items(chunk.array, lines) if has_lists else (lines, in_order(len(lines)))
        found = members_of(chunk.array, objects) if are_ascii or chunk.is_utf8() else None
        if found is None:
            return None
        members, good = found
        broken: list[tuple[Original, str]] = []
        if not good.all():
            doubtful = numbers[~good].tolist()
            lenient, _, broken = self._read(chunk, ((n, chunk.data[lines[n, 0] : lines[n, 1]]) for n in doubtful))
            # Python also reads NaN and Infinity, and a list is set aside whole.
            if lenient or (objects[~good] != lines[doubtful]).any():
                return None
            objects, numbers = objects[good], numbers[good]
        columns = [
            unread(name, len(numbers)) if required.hint_for(name) is None else column_at(name, chunk.array, *member)
            for name, member in members.items()
        ]

        def origin(indices: Ints) -> list[Original]:
            return [
                Original(chunk.place(number), plain(_objects(chunk.data[start:end].decode())[0]))
                for number, (start, end) in zip(numbers[indices].tolist(), objects[indices].tolist(), strict=True)
            ]

        return Parsed(batch_of(columns, len(numbers)), origin, broken, lines=numbers)


def _with_items(data: Bytes, lines: Any) -> tuple[Any, Ints]:
    """The spans of the lines, with those of a list's items in place of its own; and the line of each."""
    from panewise.columns.nested import parts_of

    are_lists = data[lines[:, 0]] == ord("[")
    lists = lines[are_lists]
    lists[:, 1] -= data[lists[:, 1] - 1] == ord("\r")
    offsets, items = parts_of(data, lists)
    # In a list that is well formed, the last item is followed only by its bracket.
    has_items = np.diff(offsets) > 0
    last_ends = items[offsets[1:][has_items] - 1, 1]
    are_closed = (data[last_ends] == ord("]")) & (last_ends + 1 == lists[has_items, 1])
    if not (has_items.all() and are_closed.all() and np.isin(data[items[:, 1]], list(b",]")).all()):
        return lines, in_order(len(lines))
    counts = np.ones(len(lines), np.int64)
    counts[are_lists] = np.diff(offsets)
    numbers = np.repeat(np.arange(len(lines)), counts)
    spans = lines[numbers]
    spans[are_lists[numbers]] = items
    return spans, numbers


@immutable
class Rejects(_LineFormat):
    """The rows in a rejects output. Those that came from CSV hold their numbers as text."""

    def records(self, line: str) -> list[dict[str, Any]]:
        rows = [reject.get("row") for reject in _objects(line)]
        if not all(isinstance(row, dict | str) for row in rows):
            raise InputError("The line is not a reject: it has no object named 'row'.")
        return [record for row in rows for record in (_objects(row) if isinstance(row, str) else [dict(row or {})])]

    def column(self, name: str, values: Sequence[Any]) -> tuple[pa.Field, pa.Array]:
        field, column = json_column(name, values)
        return bare_field(name, ".") if field.type == TEXT and not written(field) else field, column


@immutable
class Text(_LineFormat):
    open_ended = False

    names: tuple[str, ...] = ("line",)

    def records(self, line: str) -> list[dict[str, Any]]:
        return [{self.names[0]: line.removesuffix("\r")}]

    def column(self, name: str, values: Sequence[Any]) -> tuple[pa.Field, pa.Array]:
        return verbatim_field(name), text_column(values)
