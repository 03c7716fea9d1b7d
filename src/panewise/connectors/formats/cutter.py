"""Cutting a stream of bytes into chunks of whole records."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from panewise.columns.required import RequiredColumns
from panewise.columns.values import batch_of
from panewise.connectors.formats.base import LONGEST_RECORD, NOT_UTF8, TOO_LONG, Chunk, Format, count_lines, legible
from panewise.errors import InputError
from panewise.operators.contract import Original
from panewise.plan.endpoints import Parsed

BLOCK = 4 << 20
_MOST_LINES = 1 << 17  # in a chunk, since a line that is rejected takes far more memory than its bytes
Parse = Callable[[], Parsed]
# A list of objects, unless it ends with its first line: then the other lines may hold a list each.
_LIST = re.compile(rb"(?:\xef\xbb\xbf)?\s*+(?![^\n]*\]\r?\n)\[\s*(?:[]{]|\Z)")
_NOT_TEXT = {
    codecs.BOM_UTF16_LE: NOT_UTF8,
    codecs.BOM_UTF16_BE: NOT_UTF8,
    b"PK\x03\x04": "This is a zip archive or a workbook. Unpack it, or save the sheet as CSV.",
    b"\x1f\x8b": "This is compressed with gzip. Give the file a name that ends in .gz, or unpack it.",
    b"Obj\x01": "This is Avro, which is read from a file. Give its path, and format=avro.",
    b"PAR1\x15": "This is Parquet, which is read from a file. Give its path, and format=parquet.",
}


def transcoder(encoding: str | None) -> Callable[[bytes], bytes]:
    """Turns one block after another into UTF-8. Bytes that cannot be decoded stay invalid, and spoil only a record."""
    if encoding is None:
        return bytes
    decode = codecs.getincrementaldecoder(encoding)("panewise.invalid").decode
    return lambda block: decode(block).encode(errors="surrogatepass")


def in_utf8(blocks: Iterable[bytes], encoding: str | None) -> Iterable[bytes]:
    return map(transcoder(encoding), blocks)


codecs.register_error("panewise.invalid", lambda error: ("\udcff", getattr(error, "end", 0)))


class Cutter:
    """Takes blocks of at most a few times `BLOCK` bytes. `place()` says how far its chunks have got."""

    def __init__(
        self,
        format: Format,
        name: str,
        required: RequiredColumns,
        notice: Callable[[str], None],
        place: Any = None,
        scale: int = 1,
    ) -> None:
        self._most_lines = _MOST_LINES * scale
        self._name, self._required, self._notice = name, required, notice
        self.offset: int = place[0] if place else 0
        self._line: int = place[1] if place else 0
        self._learnt: dict[str, Any] | None = place[2] if place else None
        self._returns = bool(place and place[3])  # whether lines end with a carriage return alone
        self._is_list = bool(place and any(place[4:]))  # whether the input is one list, whose items are made lines
        self._list_is_open = False  # as far as this reading has seen
        self._list_state = np.zeros(3, np.int64)
        self._format = format if self._learnt is None else format.resume(self._learnt)
        self._waiting: list[bytes] = []  # the start of a record
        self._held = 0
        self._skipped: int | None = None  # the length so far of a record that is too long

    def place(self) -> list[Any]:
        return [self.offset, self._line, self._learnt, self._returns, self._is_list]

    @property
    def past_header(self) -> bool:
        return self._line > bool(self._learnt)

    def feed_all(self, blocks: list[bytes]) -> Iterator[Parse]:
        """As `feed` with the blocks joined, but in the middle of plain lines it copies them only once."""
        is_plain = self.offset and not (self._is_list or self._returns) and self._skipped is None
        if is_plain and 0 <= blocks[0].find(b"\n") <= LONGEST_RECORD - self._held:
            return self._cut(b"".join([*self._waiting, *blocks]), last=False)
        return self.feed(b"".join(blocks))

    def feed(self, block: bytes) -> Iterator[Parse]:
        if not (self.offset or self._held):
            self._returns = b"\n" not in block and b"\r" in block.rstrip(b"\r\0")
            self._is_list = self._format.takes_lists and bool(_LIST.match(block))
        if self._is_list:
            block = self._as_lines(block)
        elif self._returns:
            block = block.replace(b"\r", b"\n")
        end = block.find(b"\n")
        if self._skipped is None and self._held + (len(block) if end < 0 else end) > LONGEST_RECORD:
            data = b"".join([*self._waiting, block])
            self._waiting, self._held = [], 0
            while len(data) > LONGEST_RECORD and (size := data.rfind(b"\n", 0, LONGEST_RECORD) + 1) > 0:
                yield from self._chunks(data, size)  # a quote that is still open will not be closed
                data = data[size:]
            block, end = data, data.find(b"\n")
            if (len(block) if end < 0 else end) >= LONGEST_RECORD:
                self._skipped, start = 0, Original(f"{self._unit} {self._line + 1}", legible(block[:1000]))
                yield partial(Parsed, batch_of([], 0), lambda indices: [], [(start, TOO_LONG)])
        if self._skipped is not None:
            if end < 0:
                self._skipped += len(block)
                return
            self.offset, self._line, self._skipped = self.offset + self._skipped + end + 1, self._line + 1, None
            block = block[end + 1 :]
        self._waiting.append(block)
        self._held += len(block)
        if end >= 0:
            yield from self._cut(b"".join(self._waiting), last=False)

    @property
    def _unit(self) -> str:
        return f"{self._name}, {'item' if self._is_list else 'line'}"

    def _as_lines(self, block: bytes) -> bytes:
        """Every byte keeps its offset, so a list can be resumed and split like any other file."""
        from panewise.kernels.json_lists import items_to_lines

        if filled := block.rstrip(b" \t\r\n\0\x1a"):
            self._list_is_open = not filled.endswith(b"]")
        data = np.frombuffer(block, np.uint8).copy()
        items_to_lines(data, self._list_state)
        return data.tobytes()

    def finish(self, *, is_part: bool = False) -> Iterator[Parse]:
        """The input, or a part of it, has ended. So its last line is whole even without a line feed."""
        if self._held:
            data = b"".join(self._waiting)
            yield from self._cut(data if data.endswith(b"\n") else data + b"\n", last=True)
        if self._list_is_open and not is_part:
            end = Original(f"{self._name}, after its last item", "")
            yield partial(
                Parsed, batch_of([], 0), lambda indices: [], [(end, "The list has no end: it was cut short.")]
            )

    def _cut(self, data: bytes, *, last: bool) -> Iterator[Parse]:
        starting = self._learnt is None
        if starting:
            data = self._begin(data)
        size = 0 if self._learnt is None else len(data) if last else self._format.cut(data)
        self._waiting, self._held = [data[size:]] if size < len(data) else [], len(data) - size
        if size or (starting and self._learnt is not None):
            yield from self._chunks(data, size)

    def _begin(self, data: bytes) -> bytes:
        for magic, cause in _NOT_TEXT.items():
            if data.startswith(magic):
                raise InputError(f"{self._name}: {cause}")
        start = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
        begun = self._format.begin(data[start:], self._required, self._name, self._notice)
        if begun is None:
            start = data.rfind(b"\n") + 1
        else:
            self._format, self._learnt, start = begun[0], begun[0].learnt(), start + begun[1]
        self.offset, self._line = self.offset + start, self._line + count_lines(data, start)
        return data[start:]

    def _chunks(self, data: bytes, size: int) -> Iterator[Parse]:
        lines = count_lines(data, size)
        if lines > self._most_lines and (half := self._format.cut(data[: size // 2])):
            yield from self._chunks(data[:half], half)
            yield from self._chunks(data[half:size], size - half)
            return
        unit, first = self._unit, self._line + 1
        self.offset, self._line = self.offset + size, self._line + lines
        yield partial(
            self._format.parse, Chunk(data, size, lines, lambda line: f"{unit} {first + line}"), self._required
        )
