"""What every format of records has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Bytes, bytes_of
from panewise.columns.required import RequiredColumns
from panewise.immutable import immutable
from panewise.plan.endpoints import Control, Parsed

LONGEST_RECORD = 16 << 20
TOO_LONG = f"The record is longer than the limit of {LONGEST_RECORD >> 20} MiB."
NOT_UTF8 = "The text is not UTF-8. Name its encoding, such as encoding=gbk, encoding=cp1252 or encoding=utf-16."
_SMALL = 1 << 20  # bytes that are not worth loading a kernel for


def count_lines(data: bytes, size: int) -> int:
    if size < _SMALL:
        return data.count(b"\n", 0, size)
    from panewise.kernels.delimited import count_line_feeds

    return count_line_feeds(np.frombuffer(data, np.uint8, size))


def legible(record: bytes) -> str:
    """A record as text for the rejects output, whatever its bytes."""
    return record.rstrip(b"\r\n").decode(errors="backslashreplace")


class Lines(NamedTuple):
    spans: Any  # where each starts, and where its line feed is
    are_ascii: bool
    has_lists: bool  # whether any starts with a bracket


@immutable
class Chunk:
    """Whole records in UTF-8: the first `size` bytes of `data`, the last of which is a line feed."""

    data: bytes
    size: int
    lines: int
    place: Callable[[int], str]  # the position of a line, by its index here

    @property
    def array(self) -> Bytes:
        return np.frombuffer(self.data, np.uint8, self.size)

    def is_utf8(self) -> bool:
        try:
            return bool(str(memoryview(self.data)[: self.size], "utf-8"))
        except UnicodeDecodeError:
            return False

    def find_lines(self) -> Lines:
        from panewise.kernels.delimited import find_lines

        spans = np.empty((self.lines, 2), np.int32)
        return Lines(spans, *find_lines(self.array, spans, ord("[")))


class Format(ABC):
    """It can be pickled, and several threads may parse with it at once."""

    open_ended = True  # whether a later record may bring a new column
    takes_lists = False  # whether the whole input may be one JSON list of records

    def begin(
        self, data: bytes, required: RequiredColumns, name: str, notice: Callable[[str], None]
    ) -> tuple["Format", int] | None:
        """The format of the records after the header, and where they start; or None if the header is yet to come."""
        return self, 0

    def connected(self, control: Control) -> "Format":
        """The format for one reading, having reached whatever server it needs."""
        return self

    def learnt(self) -> dict[str, Any]:
        """What `begin` found, as JSON."""
        return {}

    def resume(self, learnt: dict[str, Any]) -> "Format":
        return self

    def cut(self, data: bytes) -> int:
        """The length of the whole records at the start of `data`."""
        return data.rfind(b"\n") + 1

    @abstractmethod
    def parse(self, chunk: Chunk, required: RequiredColumns) -> Parsed:
        """Split records into the needed columns. Others may be listed, with the null type."""

    def parse_messages(self, values: pa.Array, position: Callable[[int], str], required: RequiredColumns) -> Parsed:
        """Parse a column of messages. `position` names one by its index, and so do the `lines` of the result."""
        return self.parse(chunk_of_messages(values, position, line_feeds=False), required)


class MessageFormat(Format):
    """One whose records have no end of their own, and so come only as messages."""

    def parse(self, chunk: Chunk, required: RequiredColumns) -> Parsed:
        raise TypeError("only messages are in this format")


def chunk_of_messages(values: pa.Array, position: Callable[[int], str], *, line_feeds: bool) -> Chunk:
    """A line feed after each message, or several lines if it has `line_feeds` of its own. A null is an empty line."""
    from panewise.kernels.delimited import join_lines

    offsets, data = bytes_of(values)
    joined = np.empty(offsets[-1] - offsets[0] + len(values), np.uint8)
    size, lines = join_lines(offsets, data, line_feeds, joined)
    return Chunk(joined[:size].tobytes(), size, lines, position)
