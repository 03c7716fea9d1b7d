"""The contract of the output formats, and JSON Lines."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from panewise.connectors.encoders.value_text import content, json_objects
from panewise.immutable import immutable

SLICE_ROWS = 16_384  # small enough for the text of a slice to stay in the processor's cache
Notice = Callable[[str], None]


class Encoder(ABC):
    """Appends batches to one output.

    After `flush`, a new encoder that is given the output so far and the same `memory` (JSON) carries on.
    """

    held_bytes = 0  # what it has taken and not yet written

    def __init__(self, out: IO[bytes], memory: dict[str, Any]) -> None:
        self.out, self.memory = out, memory

    @abstractmethod
    def write(self, batches: Iterable[pa.RecordBatch]) -> None: ...

    def flush(self) -> None:  # noqa: B027
        """Write out whatever is held back."""

    def end(self, notice: Notice) -> Callable[[Path, IO[bytes]], None] | None:
        """Complete the output. If its columns changed on the way, return what copies it into its proper form."""
        return None

    def close(self) -> None:  # noqa: B027
        """Let go of the output, complete or not."""


class Format(ABC):
    """An output format with its options."""

    extension: str
    streams = True  # whether the output is of use before its end
    takes_changes = False  # whether it has a way of its own to write a retraction

    @abstractmethod
    def encoder(self, out: IO[bytes], memory: dict[str, Any]) -> Encoder: ...


def slices(batches: Iterable[pa.RecordBatch], rows: int = SLICE_ROWS) -> Iterable[pa.RecordBatch]:
    """The rows of some batches, in batches that are neither empty nor large."""
    return (batch.slice(start, rows) for batch in batches for start in range(0, len(batch), rows))


class RecordFormat(Format):
    """One in which each row stands alone, as a message or as a line."""

    @abstractmethod
    def records(self, batch: pa.RecordBatch, end: str = "") -> pa.Array:
        """A column of large text or bytes."""

    def connect(self) -> None:
        """Reach whatever server it needs."""

    def encoder(self, out: IO[bytes], memory: dict[str, Any]) -> Encoder:
        return _LinesEncoder(self, out, memory)


class _LinesEncoder(Encoder):
    def __init__(self, format: RecordFormat, out: IO[bytes], memory: dict[str, Any]) -> None:
        super().__init__(out, memory)
        self._format = format

    def write(self, batches: Iterable[pa.RecordBatch]) -> None:
        for rows in slices(batches):
            self.out.write(content(self._format.records(rows, "\n")))


@immutable
class JsonLines(RecordFormat):
    standard: str | None = None  # of times; see `text_of`
    sparse: bool = False  # whether null fields are left out
    extension = "jsonl"

    def records(self, batch: pa.RecordBatch, end: str = "") -> pa.Array:
        return json_objects(batch.schema.names, batch.columns, len(batch), end, self.standard, sparse=self.sparse)
