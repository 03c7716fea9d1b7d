"""Sinks that cannot take anything back: standard output, a pipe or a device, and nowhere."""

import io
import os
import shutil
import stat
import sys
import tempfile
import threading
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

import pyarrow as pa

from panewise.connectors.encoders.base import Format, JsonLines
from panewise.connectors.encoders.table import Table, visible
from panewise.connectors.sinks.files import FileWriter, explained
from panewise.connectors.sinks.journal import Journal
from panewise.connectors.sinks.pipes import Pipe, open_for_reader
from panewise.connectors.sinks.terminal import TerminalTable
from panewise.errors import UsageError
from panewise.immutable import immutable
from panewise.plan.endpoints import Delivery, PlanProperties, Sink, Writer


@immutable
class StreamSink(Sink):
    path: Path | None = None  # None for standard output
    format: Format | None = None  # None for a table on a terminal, and otherwise JSON Lines

    def __str__(self) -> str:
        return str(self.path or "standard output")

    def wants_changelog(self, properties: PlanProperties) -> bool:
        return bool(self.format and self.format.takes_changes)

    def check(self, properties: PlanProperties) -> None:
        """It takes any."""

    def open(self, delivery: Delivery) -> Writer:
        with explained(self):
            opener = partial(open_for_reader, delivery.control.stop)
            stream = open(self.path, "a", encoding="utf-8", opener=opener) if self.path else sys.stdout  # noqa: SIM115
            out = _TextStream(stream, delivery.control.stop, owned=bool(self.path))
            format = self.format or (Table() if out.terminal else JsonLines())
            if delivery.properties.changelog and isinstance(format, Table) and out.terminal and not self.path:
                return TerminalTable(stream, delivery.properties)
            if format.streams:
                return _StreamWriter(self, out, format, delivery)
            if out.shown:
                kind = format.extension
                raise UsageError(f"{self} cannot show {kind.title()}. Write to a file instead, such as results.{kind}.")
            return _SpoolWriter(self, out, format, delivery)


class _TextStream:
    """Bytes into a text stream. Where people read it, control characters are spelled out."""

    def __init__(self, stream: IO[str], stop: threading.Event, *, owned: bool) -> None:
        self._stream, self._owned = stream, owned
        self.terminal = stream.isatty()
        self.shown = self.terminal or not isinstance(stream, io.TextIOWrapper)  # such as a notebook's
        self._pipe: Pipe | None = None
        with suppress(io.UnsupportedOperation):  # a stream in memory has no descriptor
            if isinstance(stream, io.TextIOWrapper) and not stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
                self._pipe = Pipe(stream.fileno(), stop)

    def write(self, data: bytes) -> int:
        if self._pipe:
            self._stream.flush()
            text = cast(io.TextIOWrapper, self._stream)
            self._pipe.write(visible(data.decode()).encode(text.encoding, "replace") if self.terminal else data)
        elif self.shown:
            self._stream.write(visible(data.decode()) if self.terminal else data.decode())
        else:
            self._stream.flush()
            left = memoryview(data)
            while left:  # an unbuffered stream may take only a part
                left = left[cast(Any, self._stream).buffer.write(left) :]
        return len(data)

    def flush(self) -> None:
        self._stream.flush()

    def close(self) -> None:
        if self._owned:
            with suppress(OSError):
                self._stream.close()


class _StreamWriter(Writer):
    """A crash between writing an epoch and noting it repeats that epoch."""

    def __init__(self, sink: Sink, out: _TextStream, format: Format, delivery: Delivery) -> None:
        self._sink, self._out, self._notice = sink, out, delivery.control.notice
        self._journal = Journal(delivery.folder)
        self._encoder = format.encoder(cast(IO[bytes], out), self._journal.entries.get("memory", {}))
        if isinstance(format, Table) and not delivery.live:
            self.linger_s = 0.2  # so that the widths fit more than the first few rows

    def publish(self, epoch: int, results: Iterable[pa.RecordBatch]) -> None:
        if epoch > self._journal.epoch:
            with explained(self._sink):
                self._encoder.write(results)
                self._out.flush()
                self._journal.save(epoch=epoch, memory=self._encoder.memory)

    def finish(self) -> None:
        with explained(self._sink):
            if self._encoder.end(self._notice):
                self._notice("Columns appeared while the job ran, so the CSV has a new header at each such point.")
            self._out.flush()

    def close(self) -> None:
        self._out.close()


class _SpoolWriter(FileWriter):
    """Gathers a file, and sends it down the stream when it is complete."""

    def __init__(self, sink: Sink, out: _TextStream, format: Format, delivery: Delivery) -> None:
        self._sink, self._out, self._cleanup = sink, out, ExitStack()
        folder = delivery.folder or Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(parents=True, exist_ok=True)
        super().__init__(folder / "output", format, delivery)

    def finish(self) -> None:
        super().finish()
        if self._target.exists():
            with explained(self._sink), self._target.open("rb") as file:
                shutil.copyfileobj(file, cast(Any, self._out))
                self._out.flush()
            self._target.unlink()

    def close(self) -> None:
        super().close()
        self._out.close()
        self._cleanup.close()


@immutable
class BlackholeSink(Sink):
    """Discards the results, as Flink's `blackhole` connector does."""

    def __str__(self) -> str:
        return "blackhole"

    def check(self, properties: PlanProperties) -> None:
        """It takes any."""

    def open(self, delivery: Delivery) -> Writer:
        return _Discarder()


class _Discarder(Writer):
    def publish(self, epoch: int, results: Iterable[pa.RecordBatch]) -> None:
        pass
