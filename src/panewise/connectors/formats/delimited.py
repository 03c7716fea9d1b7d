"""CSV and its relatives."""

import csv
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Ints, bytes_of, column_of, in_order, true_of
from panewise.columns.required import RequiredColumns
from panewise.columns.values import bare_field, batch_of, text_column, unread
from panewise.connectors.formats.base import NOT_UTF8, Chunk, Format, chunk_of_messages, count_lines, legible
from panewise.errors import InputError
from panewise.immutable import immutable
from panewise.operators.contract import Original
from panewise.plan.endpoints import Parsed

MOST_COLUMNS = 10_000
_TITLE_LINES = 50  # how far down the header may be
_SAMPLE = 1 << 16


class _Record(NamedTuple):
    start: int
    end: int
    cells: list[str]

    @property
    def names(self) -> set[str]:
        return {cell.strip().casefold() for cell in self.cells} - {""}

    @property
    def name_count(self) -> int:
        """Names that differ only in letter case are two."""
        return len({cell.strip() for cell in self.cells} - {""})


@immutable
class Delimited(Format):
    """An option that is None follows from the top of the input."""

    open_ended = False

    header: bool | None = None
    names: tuple[str, ...] | None = None
    delimiter: str | None = None
    quote: str = '"'
    null: str | None = None
    decimal: str | None = None
    trim: bool | None = None
    multiline: bool = True
    decimal_commas: bool = False  # whether they are likely
    comments: bool = False  # whether a record that starts with # is passed over

    def learnt(self) -> dict[str, Any]:
        return asdict(self)

    def resume(self, learnt: dict[str, Any]) -> Format:
        return Delimited(**{**learnt, "names": tuple(learnt["names"])})

    def begin(
        self, data: bytes, required: RequiredColumns, name: str, notice: Callable[[str], None]
    ) -> tuple[Format, int] | None:
        sought = set(required.uses) if self.names is None else {column.casefold() for column in self.names}
        dialect, top = self._top(data, sought)
        if not top:
            return None
        if self.header is False:
            return replace(dialect, names=self.names or _distinct([""] * len(top[0].cells), set(), name)), 0
        usual = Counter(len(record.cells) for record in top).most_common(1)[0][0]
        header = max(
            top, key=lambda r: (len(r.names & sought), len(r.cells) == usual and r.name_count >= min(usual, 2))
        )
        if self.names is not None and not (sought <= header.names or header.names <= sought):
            return dialect, top[0].end if self.header else 0
        line = count_lines(data, header.start) + 1
        if re.search("[\udc80-\udcff\0]", "".join(header.cells)):
            raise InputError(f"{name}, line {line}: {NOT_UTF8}")
        if header is not top[0]:
            notice(f"{name}: taking line {line} as the header, and what is above it as a title.")
        text = legible(data[header.start : header.end])
        spaced = f"{dialect.delimiter} " in text or f" {dialect.delimiter}" in text
        names = _distinct([cell.strip() for cell in header.cells], sought, name)
        return replace(dialect, names=names, trim=spaced if self.trim is None else self.trim), header.end

    def _top(self, data: bytes, sought: set[str]) -> tuple["Delimited", list[_Record]]:
        """The dialect, and the records that may be the header. DuckDB is asked only if commas do not plainly do."""
        dialect = replace(self, delimiter=self.delimiter or ",")
        top = list(islice(dialect._records(data), 1))
        if top and not (self.names and (self.header is False or len(top[0].cells) == len(self.names))):
            named, several = top[0].names & sought, top[0].name_count > 1
            if not (named == sought and (named or several)) and not (named and several):
                dialect = replace(self, delimiter=self.delimiter or _delimiter_of(data))
                top = list(islice(dialect._records(data), _TITLE_LINES)) or top
        commas = dialect.delimiter == ";" or (dialect.delimiter != "," and re.search(rb"\d,\d", data[:_SAMPLE]))
        return replace(dialect, decimal_commas=bool(commas)), top

    def _records(self, data: bytes) -> Iterator[_Record]:
        """The records that are not blank."""
        start = end = 0

        def lines() -> Iterator[str]:
            nonlocal end
            while (found := data.find(b"\n", end)) >= 0:
                line, end = data[end : found + 1], found + 1
                yield line.decode(errors="surrogateescape").replace("\r", "")

        try:
            for cells in self._reader(lines(), trim=True):
                if any(map(str.strip, cells)):
                    yield _Record(start, end, cells)
                start = end
        except csv.Error:  # a field too long to be a name
            yield _Record(start, end, [""])

    def _reader(self, lines: Iterator[str], trim: bool) -> Iterator[list[str]]:
        delimiter = self.delimiter or ","
        return csv.reader(
            lines, delimiter=delimiter, quotechar=self.quote or None, skipinitialspace=trim and delimiter != " "
        )

    def cut(self, data: bytes) -> int:
        size = data.rfind(b"\n") + 1
        if not (self.multiline and self.quote and data.find(self.quote.encode(), 0, size) >= 0):
            return size
        from panewise.kernels.delimited import OPEN_QUOTE

        starts, counts, _ = self._split(Chunk(data, size, count_lines(data, size), str), [])
        return int(starts[np.append(counts == OPEN_QUOTE, True).argmax()])

    def _split(self, chunk: Chunk, wanted: list[int]) -> tuple[Any, Any, Any]:
        from panewise.kernels.delimited import split_records

        slots = np.full(len(self.names or ()), -1, np.int64)
        slots[wanted] = range(len(wanted))
        starts, counts = np.empty(chunk.lines + 1, np.int32), np.empty(chunk.lines, np.int32)
        spans = np.empty((len(wanted), min(chunk.lines, chunk.size // len(slots)) + 1, 2), np.int32)
        records, rows = split_records(chunk.array, *self._marks, self.multiline, slots, starts, counts, spans)
        return starts[: records + 1], counts[:records], spans[:, :rows]

    @property
    def _marks(self) -> tuple[int, int]:
        """The delimiter and the quote. No text has the byte 255."""
        return ord(self.delimiter or ","), ord(self.quote) if self.quote else 255

    def _columns(self, chunk: Chunk, wanted: list[int]) -> tuple[Any, Any, Ints, dict[int, pa.Array]]:
        """Where each record starts, its count of fields, which records are rows, and the wanted columns of those."""
        from panewise.columns.spans import Unquoted, text_at

        data, width = chunk.array, len(self.names or ())
        may_be_plain = 0 < chunk.lines * width <= chunk.size and not self.trim
        if may_be_plain and (plain := Unquoted(*self._marks, width, wanted).columns(data, chunk.lines)):
            counts, columns = np.broadcast_to(width, chunk.lines), dict(zip(wanted, plain[1], strict=True))
            return plain[0], counts, in_order(chunk.lines), columns
        starts, counts, spans = self._split(chunk, wanted)
        columns = {at: text_at(data, spans[slot], self.quote, trim=bool(self.trim)) for slot, at in enumerate(wanted)}
        return starts, counts, np.flatnonzero(counts == width), columns

    def parse(self, chunk: Chunk, required: RequiredColumns) -> Parsed:
        from panewise.kernels.delimited import BAD_QUOTE, BLANK, OPEN_QUOTE

        names = self.names or ()
        wanted = [index for index, name in enumerate(names) if required.hint_for(name) is not None]
        starts, counts, records, columns = self._columns(chunk, wanted)
        if self.comments:
            counts = np.where(chunk.array[starts[:-1]] == ord("#"), BLANK, counts)
            records, columns = _without(np.flatnonzero(counts[records] == BLANK).tolist(), records, columns)
        causes = {OPEN_QUOTE: "A quote is not closed.", BAD_QUOTE: "A quoted field has text after its closing quote."}
        faults = {
            record: causes.get(
                count := int(counts[record]), f"The line should have {len(names)} fields, but has {count}."
            )
            for record in (
                np.flatnonzero((counts != len(names)) & (counts != BLANK)).tolist()
                if len(records) < len(counts)
                else ()
            )
        }
        if garbled := _garbled(columns.values()):
            faults |= dict.fromkeys(records[garbled].tolist(), NOT_UTF8)
            records, columns = _without(garbled, records, columns)
        line_ends = cache(lambda: chunk.find_lines().spans[:, 1])

        def lines_of(which: Ints) -> Ints:
            return which if len(counts) == chunk.lines else np.searchsorted(line_ends(), starts[which])

        def originals(which: Ints, contents: Callable[[bytes], Any]) -> list[Original]:
            found = zip(lines_of(which).tolist(), starts[which].tolist(), starts[which + 1].tolist(), strict=True)
            return [Original(chunk.place(line), contents(chunk.data[start:end])) for line, start, end in found]

        decimal = f"{self.decimal}!" if self.decimal else "," if self.decimal_commas else "."
        rows = [
            (bare_field(name, decimal), self._nulled(columns[index]))
            if index in columns
            else unread(name, len(records))
            for index, name in enumerate(names)
        ]
        broken = originals(np.array(list(faults), np.int64), legible) if faults else []
        return Parsed(
            batch_of(rows, len(records)),
            lambda indices: originals(records[indices], self._fields),
            list(zip(broken, faults.values(), strict=True)),
            lines=lines_of(records),
        )

    def _nulled(self, column: pa.Array) -> pa.Array:
        if self.null is None:
            return column
        import pyarrow.compute as pc

        nulls = true_of(pc.equal(column, text_column([self.null])[0]))
        return column.take(column_of(np.arange(len(column)), valid=~nulls)) if nulls.any() else column

    def _fields(self, record: bytes) -> dict[str, str | None] | str:
        text = legible(record)
        try:
            cells = next(self._reader(iter([text]), bool(self.trim)))
            return {
                name: None if cell == self.null else cell for name, cell in zip(self.names or (), cells, strict=True)
            }
        except (csv.Error, ValueError):
            return text

    def parse_messages(self, values: pa.Array, position: Callable[[int], str], required: RequiredColumns) -> Parsed:
        chunk = chunk_of_messages(values, position, line_feeds=True)
        if chunk.lines == len(values):
            return replace(self, multiline=False).parse(chunk, required)
        ends = np.cumsum([(value or b"").rstrip(b"\r\n").count(b"\n") + 1 for value in values.to_pylist()])
        chunk = replace(chunk, place=lambda line: position(int(np.searchsorted(ends, line, "right"))))
        parsed = replace(self, multiline=True).parse(chunk, required)
        assert parsed.lines is not None
        return replace(parsed, lines=np.searchsorted(ends, parsed.lines, "right"))


def _without(rows: list[int], records: Ints, columns: dict[int, pa.Array]) -> tuple[Ints, dict[int, pa.Array]]:
    kept = np.delete(np.arange(len(records)), rows)
    return records[kept], {index: column.take(column_of(kept)) for index, column in columns.items()}


def _distinct(names: list[str], sought: set[str], source: str) -> tuple[str, ...]:
    if len(names) > MOST_COLUMNS:
        raise InputError(f"{source} has {len(names):,} columns. The limit is {MOST_COLUMNS:,}.")
    seen: Counter[str] = Counter()
    for index, name in enumerate(names):
        name = name or f"column{index}"
        seen[name] += 1
        if seen[name] > 1 and name.casefold() in sought:
            raise InputError(f"{source} has two columns named {name!r}. Rename one, or give names and header=true.")
        names[index] = name if seen[name] == 1 else f"{name} ({seen[name]})"
    return tuple(names)


def _delimiter_of(data: bytes) -> str:
    import duckdb

    sample = data[: data.rfind(b"\n", 0, _SAMPLE) + 1].decode(errors="replace")
    settings: dict[str, Any] = {"threads": 1, "autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config=settings) as database:
        path = Path(folder, "top.csv")
        path.write_text("\n".join(line for line in sample.splitlines() if line.strip()) + "\n", encoding="utf-8")
        try:
            quoted = str(path).replace("'", "''")  # DuckDB imports pandas to bind a parameter
            query = (
                f"SELECT Delimiter FROM sniff_csv('{quoted}', all_varchar=true, null_padding=true, strict_mode=false)"
            )
            return str(database.execute(query).fetchall()[0][0])
        except duckdb.Error:
            return ","


def _garbled(columns: Iterable[pa.Array]) -> list[int]:
    """The rows that are not UTF-8."""
    rows: set[int] = set()
    for column in columns:
        try:
            if bytes_of(column)[1].max(initial=0) > 127:
                column.validate(full=True)
        except pa.ArrowInvalid:
            values = column.view(pa.large_binary()).to_pylist()
            rows.update(row for row, value in enumerate(values) if value.decode(errors="ignore").encode() != value)
    return sorted(rows)
