"""Writing CSV: exact for programs, or with formulas neutralised for spreadsheets."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from panewise.columns.arrays import valid_of
from panewise.columns.types import is_binary, is_list, is_text
from panewise.columns.values import SEPARATOR, text_column, with_nulls
from panewise.connectors.encoders.base import Encoder, Notice, RecordFormat, slices
from panewise.connectors.encoders.value_text import content, decoded, filled, joined, listed, literal, present, text_of
from panewise.errors import UsageError, plural
from panewise.immutable import immutable

_FORMULA = r"^(?:[\t\r]|\s*[-=+@＝＋－＠])"
_HARMLESS = r"^ *[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?$|^-$|^(?:\+[IU]|-[UD])$"
_FORMULA_BYTES = b"-=+@\t\r\xef"  # the last begins each full-width sign in UTF-8
_COPY_BYTES = 1 << 20


@immutable
class Csv(RecordFormat):
    header: bool = True
    delimiter: str = ","
    null: str = ""
    exact: bool = True
    standard: str | None = None  # of times; see `text_of`
    flat: bool = False  # whether the parts of an array or a row are written as Flink does, rather than as JSON
    extension = "csv"

    def __post_init__(self) -> None:
        if len(self.delimiter.encode()) != 1 or self.delimiter in '"\r\n':
            raise UsageError(f"delimiter={self.delimiter!r} must be one ASCII character, such as ';'.")
        if set(self.null) & set(self.delimiter + '"\r\n'):
            raise UsageError(f"null={self.null!r} cannot hold the delimiter, a quote or a line break.")

    def encoder(self, out: IO[bytes], memory: dict[str, Any]) -> Encoder:
        return _CsvEncoder(self, out, memory)

    def records(self, batch: pa.RecordBatch, end: str = "") -> pa.Array:
        return self.lines(batch.columns, end)

    def lines(self, columns: Iterable[pa.Array], end: str) -> pa.Array:
        parts = [part for column in columns for part in (self.delimiter, self._fields(decoded(column)))]
        return joined(*parts[1:], end)

    def _text(self, column: pa.Array) -> pa.Array:
        kind = column.type
        if not (self.flat and (is_list(kind) or pa.types.is_struct(kind))):
            return text_of(column, self.standard)
        parts = [column.flatten()] if is_list(kind) else column.flatten()
        texts = [filled(text_of(part, self.standard), self.null) for part in parts]
        text = listed(column, texts[0], SEPARATOR) if is_list(kind) else joined(*texts, between=SEPARATOR)
        return with_nulls(text, valid_of(column))

    def _fields(self, column: pa.Array) -> pa.Array:
        text = self._text(column)
        # A spreadsheet set to another language splits at these too.
        specials = present(text, (self.delimiter + '"\r\n' + ("" if self.exact else ";,\t")).encode())
        quoting = pc.equal(text, literal(self.null)) if self.null or _may_be_empty(column.type) else None
        if specials:
            found = pc.match_substring_regex(text, f"[{re.escape(''.join(specials))}]")
            quoting = found if quoting is None else pc.or_(found, quoting)
        if quoting is not None and quoting.true_count:
            text = pc.if_else(quoting, joined('"', pc.replace_substring(text, '"', '""'), '"'), text)
        return filled(text, self.null)


def _may_be_empty(kind: pa.DataType) -> bool:
    return is_text(kind) or is_binary(kind)


class _CsvEncoder(Encoder):
    """When a column appears, a new header starts a new section; a file's sections are joined at its end."""

    def __init__(self, csv: Csv, out: IO[bytes], memory: dict[str, Any]) -> None:
        super().__init__(out, memory)
        self._csv = csv
        self._names: list[str] = memory.setdefault("names", [])
        self._sections: list[list[int]] = memory.setdefault("sections", [])  # bytes of header, of rows; columns
        memory.setdefault("neutralised", 0)

    def write(self, batches: Iterable[pa.RecordBatch]) -> None:
        for batch in batches:
            names = batch.schema.names
            if names != self._names and (new := [name for name in names if name not in self._names]):
                self._names += new
                self._sections.append([self.out.write(self._header()), 0, len(self._names)])
            for rows in slices([batch] if names else []):
                columns = rows.columns
                if names != self._names:
                    columns = [rows[name] if name in names else pa.nulls(len(rows)) for name in self._names]
                self._sections[-1][1] += self.out.write(self._lines(columns))

    def end(self, notice: Notice) -> Callable[[Path, IO[bytes]], None] | None:
        if count := self.memory["neutralised"]:
            notice(
                f"{count:,} CSV {plural('value', count)} that a spreadsheet would run as a formula "
                f"{'was' if count == 1 else 'were'} neutralised with a leading apostrophe. "
                "For the exact text, write to standard output, a folder or another format."
            )
        return self._join_sections if len(self._sections) > 1 else None

    def _header(self) -> bytes:
        return self._lines([text_column([name]) for name in self._names]) if self._csv.header else b""

    def _lines(self, columns: list[pa.Array]) -> bytes:
        return content(self._csv.lines(columns if self._csv.exact else map(self._neutral, columns), "\n"))

    def _neutral(self, column: pa.Array) -> pa.Array:
        column = decoded(column)
        if not _may_be_empty(column.type):
            return column
        text = text_of(column)
        if present(text, _FORMULA_BYTES):
            risky = pc.match_substring_regex(text, _FORMULA)
            if risky.true_count:
                risky = pc.and_not(risky, pc.match_substring_regex(text, _HARMLESS))
                self.memory["neutralised"] += risky.true_count
                text = pc.if_else(risky, joined("'", text), text)
        return text

    def _join_sections(self, draft: Path, out: IO[bytes]) -> None:
        out.write(self._header())
        with draft.open("rb") as sections:
            for header_bytes, left, width in self._sections:
                sections.read(header_bytes)
                line_end = ((self._csv.delimiter + self._csv.null) * (len(self._names) - width) + "\n").encode()
                in_quotes = 0
                while chunk := sections.read(min(left, _COPY_BYTES)):
                    left -= len(chunk)
                    parts = chunk.split(b'"')
                    parts[in_quotes::2] = [part.replace(b"\n", line_end) for part in parts[in_quotes::2]]
                    in_quotes = (in_quotes + len(parts) - 1) % 2
                    out.write(b'"'.join(parts))
