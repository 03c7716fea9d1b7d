"""A checkpoint folder: immutable, checksummed Arrow files, and one manifest that names those in force.

A checkpoint takes effect when its manifest is renamed into place, after every file that it names is durable.
"""

import fcntl
import json
import re
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from panewise import disk
from panewise.errors import CheckpointError

FORMAT = 2
_BLOCK_BYTES = 1 << 22
_OURS = re.compile(r"[0-9a-f]{32}\.arrow")

FileEntry = dict[str, Any]  # name, size and checksum


class ArrowFile:
    """A file being written. Arrow's writer sees it as a stream."""

    closed = False

    def __init__(self, folder: Path, schema: pa.Schema) -> None:
        self.schema = schema
        self._path = folder / f"{uuid.uuid4().hex}.arrow"
        self._size = self._checksum = 0
        self._small = bytearray()
        self._writer = pa.ipc.new_stream(pa.PythonFile(self, "w"), schema)

    def write(self, data: bytes | pa.Buffer) -> None:
        view = memoryview(data)
        self._size += view.nbytes
        self._checksum = zlib.crc32(view, self._checksum)
        if len(self._small) + view.nbytes < 1 << 16:
            self._small += view
        else:
            self._flush()
            disk.append(self._path, view)

    def _flush(self) -> None:
        if self._small:
            disk.append(self._path, bytes(self._small))
            self._small.clear()

    def add(self, rows: pa.RecordBatch | pa.Table) -> None:
        self._writer.write(rows)

    def seal(self) -> FileEntry:
        self._writer.close()
        self._flush()
        disk.sync(self._path)
        return {"file": self._path.name, "size": self._size, "checksum": self._checksum}


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder, self._root = folder, folder.absolute()  # the program may change its working directory
        self._files, self._manifest = self._root / "state", self._root / "manifest.json"
        self._listed: set[str] = set()
        self._lock: BinaryIO | None = None

    def lock(self) -> None:
        """Make the folder, and keep other jobs out of it until `close`. Reading it needs no lock."""
        folder = self.folder
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = (folder / "lock").open("ab")
        except OSError as error:
            raise CheckpointError(
                f"Cannot use {folder} for checkpoints: {error.strerror}. Name another folder."
            ) from error
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise CheckpointError(
                f"The checkpoint folder {folder} is in use by another process. Stop it, or name another folder."
            ) from None

    def close(self) -> None:
        if self._lock:
            self._lock.close()

    def committed_at_ms(self) -> int:
        return self._manifest.stat().st_mtime_ns // 1_000_000

    def load(
        self,
    ) -> tuple[int, dict[str, Any] | None]:
        """The manifest's format, and the manifest with every file that it names verified; None in a new folder."""
        if not self._manifest.exists():
            if self._files.exists():  # made only after the first manifest
                raise self._damaged("manifest.json is missing")
            return FORMAT, None
        try:
            stored = json.loads(self._manifest.read_bytes())
            if stored["format"] not in range(1, FORMAT + 1):
                raise CheckpointError(
                    f"The checkpoint in {self.folder} has format {stored['format']!r}, and this release reads "
                    f"formats up to {FORMAT}. Upgrade panewise."
                )
            manifest: dict[str, Any] = stored["checkpoint"]
            intact = stored["checksum"] == zlib.crc32(json.dumps(manifest).encode())
        except (ValueError, KeyError, TypeError):
            intact = False
        if not intact:
            raise self._damaged("manifest.json fails its checksum")
        for entry in manifest["files"]:
            self._verify(entry)
        self._listed = {entry["file"] for entry in manifest["files"]}
        return stored["format"], manifest

    def sweep(self) -> None:
        """Delete the files that a killed job was still writing."""
        for path in self._files.glob("*.arrow"):
            if path.name not in self._listed and _OURS.fullmatch(path.name):
                path.unlink()

    def _verify(self, entry: FileEntry) -> None:
        path, checksum = self._files / entry["file"], 0
        if not path.is_file():
            raise self._damaged(f"state/{path.name} is missing")
        with path.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                checksum = zlib.crc32(block, checksum)
        if (path.stat().st_size, checksum) != (entry["size"], entry["checksum"]):
            raise self._damaged(f"state/{path.name} fails its checksum")

    def _damaged(self, cause: str) -> CheckpointError:
        return CheckpointError(
            f"The checkpoint in {self.folder} is damaged: {cause}. Nothing was changed. "
            "Restore the folder from a copy, or start again with a new folder and a new output."
        )

    def create(self, schema: pa.Schema) -> ArrowFile:
        self._files.mkdir(exist_ok=True)
        return ArrowFile(self._files, schema)

    def write(self, rows: pa.Table) -> FileEntry:
        file = self.create(rows.schema)
        file.add(rows)
        return file.seal()

    def batches(self, entry: FileEntry) -> Iterator[pa.RecordBatch]:
        with pa.OSFile(str(self._files / entry["file"])) as file:
            yield from pa.ipc.open_stream(file)

    def table(self, entry: FileEntry) -> pa.Table:
        """Mapped rather than read, since the state may be larger than memory."""
        return pa.ipc.open_stream(pa.memory_map(str(self._files / entry["file"]))).read_all()

    def commit(self, manifest: dict[str, Any]) -> None:
        """Put a manifest in force, and delete the files that only the last one listed under "files"."""
        body = json.dumps(manifest)
        draft = self._root / "manifest.draft"
        draft.unlink(missing_ok=True)
        disk.append(
            draft, f'{{"format": {FORMAT}, "checksum": {zlib.crc32(body.encode())}, "checkpoint": {body}}}'.encode()
        )
        disk.sync(draft)
        if self._files.exists():
            disk.sync(self._files)
        disk.rename(draft, self._manifest)
        disk.sync(self._root)
        kept = {entry["file"] for entry in manifest["files"]}
        for name in self._listed - kept:
            (self._files / name).unlink(missing_ok=True)
        self._listed = kept
