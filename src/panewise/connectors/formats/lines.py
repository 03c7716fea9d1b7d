"""Formats with one record a line: JSON Lines, the rejects output, and plain text."""

import json
import re
from dataclasses import dataclass
from typing import Any

from panewise.columns.arrays import Ints
from panewise.columns.records import DEEPEST, TOO_DEEP, batch_from
from panewise.columns.schema import Needs
from panewise.columns.values import plain
from panewise.connectors.formats.base import NOT_UTF8, Chunk, Format, legible
from panewise.errors import InputError
from panewise.operators.contract import Original
from panewise.runtime.endpoints import Parsed

_decode = json.JSONDecoder().decode


class _LineFormat(Format):
    bare = False  # whether its text may stand for anything

    def record(self, line: str) -> dict[str, Any]:
        """The fields of a line. Raises `InputError` with the cause."""
        raise NotImplementedError

    def parse(self, chunk: Chunk, needs: Needs) -> Parsed:
        records, numbers, broken = [], [], []
        for number, line in enumerate(chunk.data[: chunk.size].split(b"\n")):
            if line and not line.isspace():
                try:
                    records.append(self.record(line.decode()))
                    numbers.append(number)
                except (InputError, UnicodeDecodeError) as error:
                    cause = str(error) if isinstance(error, InputError) else NOT_UTF8
                    broken.append((Original(chunk.place(number), legible(line)), cause))

        def origin(indices: Ints) -> list[Original]:
            return [Original(chunk.place(numbers[index]), plain(records[index])) for index in indices.tolist()]

        return Parsed(batch_from(records, needs, bare=self.bare), origin, broken)


@dataclass(frozen=True)
class JsonLines(_LineFormat):
    def record(self, line: str) -> dict[str, Any]:
        if len(line) > 2 * DEEPEST and line.count("[") + line.count("{") > DEEPEST and _depth(line) > DEEPEST:
            raise InputError(TOO_DEEP)
        try:
            record = _decode(line)
        except json.JSONDecodeError as error:
            hint = "Write one object a line, or give format=csv or format=text."
            raise InputError(
                f"The line is not JSON: {error.msg.removesuffix(' at')} at character {error.colno}. {hint}"
            ) from None
        except ValueError:
            raise InputError("A number has too many digits.") from None
        if type(record) is not dict:
            raise InputError("The line is not a JSON object. Write one object a line, with no array around them.")
        return record


def _depth(line: str) -> int:
    depth = deepest = 0
    for bracket in re.sub(r'"(?:[^"\\]++|\\.)*+"?|[^][{}"]++', "", line):
        depth += 1 if bracket in "[{" else -1
        deepest = max(deepest, depth)
        if deepest > DEEPEST:
            break
    return deepest


@dataclass(frozen=True)
class Rejects(JsonLines):
    """The rows in a rejects output. Those that came from CSV hold their numbers as text."""

    bare = True

    def record(self, line: str) -> dict[str, Any]:
        row = super().record(line).get("row")
        if not isinstance(row, dict | str):
            raise InputError("The line is not a reject: it has no object named 'row'.")
        return row if isinstance(row, dict) else super().record(row)


@dataclass(frozen=True)
class Text(_LineFormat):
    open_ended = False

    names: tuple[str, ...] = ("line",)

    def record(self, line: str) -> dict[str, Any]:
        return {self.names[0]: line.removesuffix("\r")}
