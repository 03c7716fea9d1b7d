"""Writing Avro: as messages, with or without a schema registry's id in front, and as files."""

import io
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import field
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import numpy as np
import pyarrow as pa

from panewise.columns.required import EVERYTHING
from panewise.columns.values import struct_of
from panewise.columns.widening import conform, widest
from panewise.connectors.avro.registry import Refused, Registry
from panewise.connectors.avro.schema import AvroType, parse_schema, schema_for
from panewise.connectors.encoders.base import Encoder, Notice, RecordFormat, slices
from panewise.connectors.encoders.value_text import content
from panewise.connectors.server import Unavailable
from panewise.errors import OutputError, UsageError, import_extra
from panewise.immutable import immutable

CODECS = ("snappy", "deflate", "null", "bzip2", "xz")


@immutable
class Avro(RecordFormat):
    schema: str | None = None  # otherwise it follows from the columns
    registry: Registry | None = None
    subject: str = ""
    codec: str = "snappy"  # of a file
    _known: dict[str, tuple[AvroType, bytes]] = field(default_factory=dict, compare=False, repr=False)
    extension = "avro"
    streams = False

    def __post_init__(self) -> None:
        if self.schema:
            parse_schema(self.schema)
        if self.codec not in CODECS:
            raise UsageError(f"codec={self.codec!r} must be one of {', '.join(CODECS)}.")

    def connect(self) -> None:
        try:
            if self.registry and not self._known:
                with self._reaching():
                    self.registry.greet()
        except Refused as refusal:
            raise OutputError(f"Cannot use {self.registry}: {refusal}. Check its address and the login.") from None

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except Unavailable as cause:
            raise Unavailable(f"{self.registry} does not answer: {cause}") from None

    def records(self, batch: pa.RecordBatch, end: str = "") -> pa.Array:
        from panewise.connectors.avro.encoding import constant, encode, side_by_side

        text = self.schema or schema_for(column.with_nullable(True) for column in batch.schema)
        if text not in self._known:
            self._known[text] = parse_schema(text), self._heading(text)
        root, heading = self._known[text]
        rows = struct_of(list(zip(batch.schema, batch.columns, strict=True)), np.ones(len(batch), np.bool_))
        return side_by_side(constant(heading), encode(root, rows))

    def _heading(self, text: str) -> bytes:
        try:
            with self._reaching():
                return b"\0" + self.registry.register(self.subject, text).to_bytes(4) if self.registry else b""
        except Refused as refusal:
            raise OutputError(
                f"Cannot register the results' schema under {self.subject!r} with {self.registry}: {refusal}. "
                "Give the subject's own schema, or another subject."
            ) from None

    def encoder(self, out: IO[bytes], memory: dict[str, Any]) -> Encoder:
        return _FileEncoder(self, out, memory)


class _FileEncoder(Encoder):
    """A file has one schema. When the columns change a new file begins behind it, and at the end they are made one."""

    def __init__(self, format: Avro, out: IO[bytes], memory: dict[str, Any]) -> None:
        super().__init__(out, memory)
        self._format, self._fastavro = format, import_extra("fastavro", "avro")
        self._starts: list[int] = memory.setdefault("starts", [])

    def write(self, batches: Iterable[pa.RecordBatch]) -> None:
        for batch in filter(lambda batch: batch.num_columns, batches):
            text = self._format.schema or schema_for(column.with_nullable(True) for column in batch.schema)
            marker = bytes.fromhex(self.memory.get("marker", ""))
            written = io.BytesIO()
            writer = self._fastavro.write.Writer(written, json.loads(text), self._format.codec, sync_marker=marker)
            heading = written.getvalue()
            if text != self.memory.get("schema"):
                self._starts.append(self.out.tell())
                self.memory |= {"schema": text, "marker": heading[-16:].hex()}
                self.out.write(heading)
            for rows in slices([batch], 4096):
                records = io.BytesIO(content(self._format.records(rows)))
                writer.write_block(SimpleNamespace(num_records=len(rows), bytes_=records))
            self.out.write(written.getbuffer()[len(heading) :])

    def end(self, notice: Notice) -> Callable[[Path, IO[bytes]], None] | None:
        if not self._starts:
            self._fastavro.writer(self.out, json.loads(self._format.schema or schema_for([])), [])
        return self._join if len(self._starts) > 1 else None

    def _join(self, draft: Path, out: IO[bytes]) -> None:
        from panewise.connectors.sources.avro import read_container

        with pa.memory_map(str(draft)) as mapped:
            whole = mapped.read_buffer()
            files = [whole[start:end] for start, end in zip(self._starts, [*self._starts[1:], len(whole)], strict=True)]

            def batches(file: pa.Buffer) -> Iterable[pa.RecordBatch]:
                return (parse().rows for parse, _ in read_container(pa.BufferReader(file), str(draft), EVERYTHING))

            schema = widest(next(iter(batches(file))).schema for file in files)
            self._format.encoder(out, {}).write(conform(rows, schema) for file in files for rows in batches(file))
