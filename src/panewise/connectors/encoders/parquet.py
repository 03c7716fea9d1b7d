"""Writing Parquet, in a way that survives a crash and follows columns that widen.

A Parquet file is unreadable until its footer is written, and has one schema. So the output is a run of *sections*,
each closed by a footer of its own, whose offsets count from the start of the whole output. A checkpoint or a change of
columns closes a section. At the end one footer lists the row groups of them all, and nothing is encoded twice unless
the sections' columns differ or the sections are tiny.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from panewise.columns.types import TEXT, is_number
from panewise.columns.widening import conform, widest
from panewise.connectors.encoders.base import Encoder, Format, Notice
from panewise.errors import OutputError

_MAGIC = b"PAR1"
_GROUP_ROWS, _GROUP_BYTES = 1 << 18, 32 << 20
_MOST_BATCHES = 1024
_TINY_SECTION_BYTES = 1 << 16
_SLIM_BYTES = 15  # for each value in memory: a float, or text of under 8 bytes with its offset


class Parquet(Format):
    extension = "parquet"
    streams = False

    def encoder(self, out: IO[bytes], memory: dict[str, Any]) -> Encoder:
        return _ParquetEncoder(out, memory)


class _ParquetEncoder(Encoder):
    def __init__(self, out: IO[bytes], memory: dict[str, Any]) -> None:
        super().__init__(out, memory)
        self._schema = pa.schema([])
        self._held: list[pa.RecordBatch] = []
        self._held_rows = self.held_bytes = 0
        self._file: Any = None
        self._writer: Any = None
        memory.setdefault("sections", 0)

    def write(self, batches: Iterable[pa.RecordBatch]) -> None:
        for batch in batches:
            if not batch.num_columns:
                continue
            if batch.schema != self._schema:
                if self._held_rows or self._writer:
                    self.flush()
                self._schema = batch.schema
            if len(batch):
                self._held.append(batch)
                self._held_rows += len(batch)
                self.held_bytes += batch.nbytes
            if len(self._held) > _MOST_BATCHES:  # a live job's batches may have a row each, and kilobytes of overhead
                self._held = [pa.concat_batches(self._held)]
            if self._held_rows >= _GROUP_ROWS or self.held_bytes >= _GROUP_BYTES:
                self._write_group()

    def flush(self) -> None:
        if self._held_rows or (self._schema.names and not self._writer and not self.memory["sections"]):
            self._write_group()
        if self._writer:
            self._close_section()
            self.out.seek(0, os.SEEK_END)
            self.memory["sections"] += 1

    def end(self, notice: Notice) -> Callable[[Path, IO[bytes]], None] | None:
        if not self._schema.names and not self.memory["sections"]:
            self._schema = pa.schema([("empty", pa.null())])  # most readers refuse a file without columns
        self.flush()
        count = self.memory["sections"]
        if count == 1:
            return None
        if self.out.tell() < count * _TINY_SECTION_BYTES:
            return _rewrite
        whole, *others = [_footer(self.out, *place) for place in _footer_places(self.out)]
        if any(other.schema.to_arrow_schema() != whole.schema.to_arrow_schema() for other in others):
            return _rewrite
        for other in others:
            whole.append_row_groups(other)
        footer = pa.BufferOutputStream()
        whole.write_metadata_file(footer)
        self.out.write(footer.getvalue())
        return None

    def close(self) -> None:
        if self._writer:
            with suppress(OSError, pa.ArrowException):
                self._close_section()

    def _open_section(self, sample: pa.Table) -> None:
        import pyarrow.parquet as pq

        # Arrow's writer insists on starting at position 0, where it writes the same four bytes each time. After that
        # it goes by the file's position, which the two descriptors share.
        os.lseek(self.out.fileno(), 0, os.SEEK_SET)
        self._file = pa.OSFile(os.dup(self.out.fileno()), "wb")
        self._writer = pq.ParquetWriter(self._file, self._schema, **_settings(sample))
        os.lseek(self.out.fileno(), 0, os.SEEK_END)

    def _close_section(self) -> None:
        writer, self._writer = self._writer, None
        with self._file:
            writer.close()

    def _write_group(self) -> None:
        group = pa.Table.from_batches(self._held, self._schema)
        self._held, self._held_rows, self.held_bytes = [], 0, 0
        try:
            if not self._writer:
                self._open_section(group)
            if len(group):
                self._writer.write_table(group, row_group_size=4 * _GROUP_ROWS)
        except pa.ArrowNotImplementedError as error:
            raise OutputError(f"Parquet cannot hold these results: {error}. Cast that column to text.") from None


def _settings(sample: pa.Table) -> dict[str, Any]:
    """Spend time only where it buys much space. For window results, that halves the time of Arrow's defaults."""
    if any(map(pa.types.is_nested, sample.schema.types)):
        return {}
    kinds = dict(zip(sample.schema.names, sample.schema.types, strict=True))
    times = [name for name, kind in kinds.items() if pa.types.is_temporal(kind)]
    integers = [name for name, kind in kinds.items() if pa.types.is_integer(kind)]
    bulky = [
        name
        for name, column in zip(sample.schema.names, sample.columns, strict=True)
        if name not in times + integers
        and (pa.types.is_dictionary(column.type) or column.nbytes > _SLIM_BYTES * len(column))
    ]
    return {
        "max_rows_per_page": _GROUP_ROWS,  # Arrow still ends a page at a megabyte
        "write_batch_size": 1 << 13,
        "use_dictionary": bulky,
        "column_encoding": dict.fromkeys(integers, "DELTA_BINARY_PACKED"),
        "compression": {name: "snappy" if name in times + bulky else "none" for name in kinds},
        "write_statistics": times + integers,  # readers skip row groups by these; for text they cost most of all
    }


def _footer(file: IO[bytes], start: int, end: int) -> Any:
    import pyarrow.parquet as pq

    return pq.read_metadata(pa.BufferReader(_MAGIC + os.pread(file.fileno(), end - start, start)))


def _footer_places(file: IO[bytes]) -> list[tuple[int, int]]:
    """Where the footer of each section starts and ends. They are found from the last one backwards."""
    places = []
    end = os.fstat(file.fileno()).st_size
    while end > len(_MAGIC):
        start = end - 8 - int.from_bytes(os.pread(file.fileno(), 4, end - 8), "little")
        places.append((start, end))
        footer = _footer(file, start, end)
        if footer.num_row_groups:
            first = footer.row_group(0).column(0)
            start = first.dictionary_page_offset or first.data_page_offset
        end = start
    return places[::-1]


def _batches(file: IO[bytes], places: list[tuple[int, int]]) -> Iterator[pa.RecordBatch]:
    import pyarrow.parquet as pq

    with pa.OSFile(file.name) as source:
        for place in places:
            yield from pq.ParquetFile(source, metadata=_footer(file, *place), pre_buffer=False).iter_batches()


def _rewrite(draft: Path, out: IO[bytes]) -> None:
    with draft.open("rb") as file:
        places = _footer_places(file)
        schemas = {_footer(file, *place).schema.to_arrow_schema().remove_metadata(): None for place in places}
        schema = widest(schemas)
        if len(schemas) > 1:
            schema = _lossless(schema, _batches(file, places))
        encoder = _ParquetEncoder(out, {})
        try:
            encoder.write([pa.RecordBatch.from_arrays([pa.nulls(0, kind) for kind in schema.types], schema=schema)])
            encoder.write(conform(batch, schema) for batch in _batches(file, places))
            encoder.flush()
        finally:
            encoder.close()


def _lossless(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> pa.Schema:
    """Fall back on text for a column whose earlier values do not fit, as a huge integer does not fit a float."""
    for batch in batches:
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            try:
                if is_number(kind := schema.field(name).type):
                    column.cast(kind)
            except pa.ArrowInvalid:
                schema = schema.set(schema.get_field_index(name), pa.field(name, TEXT))
    return schema
