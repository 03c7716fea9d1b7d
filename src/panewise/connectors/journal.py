"""What a sink remembers across a crash, when its target cannot."""

import json
import os
from pathlib import Path
from typing import IO, Any


def sync(file: IO[Any]) -> None:
    file.flush()
    os.fsync(file.fileno())


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Journal:
    """A small JSON object, replaced whole. Without a folder, as in a job without checkpoints, it is only in memory."""

    def __init__(self, folder: Path | None) -> None:
        self._path = folder and folder / "sink.json"
        self.durable = folder is not None
        self.entries: dict[str, Any] = {}
        if self._path and self._path.exists():
            self.entries = json.loads(self._path.read_bytes())

    @property
    def epoch(self) -> int:
        return int(self.entries.get("epoch", 0))

    def save(self, **entries: Any) -> None:
        entries = self.entries | entries
        if self._path:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with (draft := self._path.with_suffix(".tmp")).open("wb") as file:
                file.write(json.dumps(entries).encode())
                sync(file)
            draft.replace(self._path)
            sync_folder(self._path.parent)
        self.entries = entries
