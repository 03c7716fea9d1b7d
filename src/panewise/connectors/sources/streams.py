"""Standard input, pipes and TCP sockets: bytes that can be read only once."""

import socket
import sys
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from panewise.columns.required import RequiredColumns
from panewise.connectors.formats.cutter import BLOCK, Cutter, transcoder
from panewise.connectors.sources.arrivals import Arrivals
from panewise.connectors.sources.options import Options
from panewise.errors import InputError, UsageError
from panewise.plan.endpoints import Control, RawChunk, Source

_READ = 1 << 20
_CONNECT_S = 10
_LINGER_S = 0.2  # how long a finite input may take to fill a block


class StreamSource(Source):
    replayable = False

    def __init__(self, name: str, options: Options, *, live: bool, default: str = "jsonl") -> None:
        self._name, self._options, self._format = name, options, options.records(default, live=live)
        self.live, self.skip_bad, self.open_ended = live, options.skip_bad, self._format.open_ended
        self.changes, self.primary_key = options.changes, options.primary_key

    def __str__(self) -> str:
        return f"{self._name}{self._options}"

    @property
    def identity(self) -> str:
        return "a stream of bytes"  # which has no position, wherever it comes from

    @property
    def reading_options(self) -> str:
        return str(self._options)

    @abstractmethod
    def _open(self) -> AbstractContextManager[Iterator[bytes]]:
        """Blocks of bytes, each as soon as it is there."""

    def read(self, required: RequiredColumns, position: Any, control: Control) -> Iterator[RawChunk]:
        scale = control.scale if self.live else 1  # a finite one's first chunk decides how its values are spelled
        cutter = Cutter(self._format, self._name, required, control.notice, scale=scale)
        try:
            with self._open() as blocks:
                arrivals: Arrivals[bytes] = Arrivals(BLOCK * scale)
                arrivals.weigh_by(len)
                arrivals.pull(blocks, transcoder(self._options.encoding))
                for group in arrivals.groups(control.stop, 0 if self.live else _LINGER_S):
                    yield from map(RawChunk, cutter.feed_all(group))
        except ConnectionResetError:  # nothing more can come, so the windows close as they do after a farewell
            control.notice(f"{self._name} broke off the connection; the last rows that it sent may be missing.")
        except (OSError, UnicodeError) as error:
            raise InputError(f"Cannot read {self._name}: {getattr(error, 'strerror', None) or error}.") from None
        if not control.stop.is_set():
            yield from map(RawChunk, cutter.finish())


class StandardInput(StreamSource):
    def __init__(self, options: Options) -> None:
        super().__init__("standard input", options, live=options.watermarked or options.follow)

    def watermarked(self) -> Source:
        return StandardInput(replace(self._options, watermarked=True))

    @contextmanager
    def _open(self) -> Iterator[Iterator[bytes]]:
        # Unbuffered, because Python aborts at exit if a thread is left holding the buffer's lock.
        stream = getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)
        yield iter(partial(stream.read, _READ), b"")


class PipeSource(StreamSource):
    def __init__(self, path: str, options: Options, default: str) -> None:
        super().__init__(path, options, live=options.watermarked or options.follow, default=default)
        self._default = default

    def watermarked(self) -> Source:
        return PipeSource(self._name, replace(self._options, watermarked=True), self._default)

    @contextmanager
    def _open(self) -> Iterator[Iterator[bytes]]:
        def blocks() -> Iterator[bytes]:
            with open(self._name, "rb", buffering=0) as pipe:  # waits for a writer
                yield from iter(partial(pipe.read, _READ), b"")

        yield blocks()


class SocketSource(StreamSource):
    def __init__(self, url: str, options: Options) -> None:
        try:
            parts = urlsplit(url)
            host, port = parts.hostname, parts.port
        except ValueError:
            host = port = None
        if not host or not port:
            raise UsageError(f"{url.rpartition('@')[2]!r} needs a host and a port, as in tcp://localhost:9999.")
        self._address = host, port
        super().__init__(f"tcp://{parts.netloc.rpartition('@')[2]}", options, live=True)

    @contextmanager
    def _open(self) -> Iterator[Iterator[bytes]]:
        try:
            connection = socket.create_connection(self._address, _CONNECT_S)
        except OSError as error:
            raise InputError(
                f"Cannot connect to {self._name}: {error.strerror or error}. "
                f"Start what listens there first, such as: nc -l {self._address[1]}"
            ) from None
        with connection:
            connection.settimeout(None)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            try:
                yield iter(partial(connection.recv, _READ), b"")
            finally:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)  # wakes the thread that reads
