"""The sink for one file. Nothing is ever seen half-written under its final name."""

import copy
import hashlib
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from panewise import disk
from panewise.connectors.encoders.base import Format, Notice
from panewise.connectors.sinks.journal import Journal
from panewise.errors import OutputError
from panewise.immutable import immutable
from panewise.plan.endpoints import Delivery, PlanProperties, Sink, StagingWriter, Writer


@contextmanager
def explained(target: object) -> Iterator[None]:
    """Turn the system's errors into a message."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutputError(f"Cannot write to {target}: {error.strerror or error}.") from error


def tag_of(job_id: str) -> str:
    """A job's id as part of a file name."""
    return job_id if re.fullmatch(r"[\w-]{1,64}", job_id) else hashlib.sha256(job_id.encode()).hexdigest()[:32]


class Draft:
    """A file being written under a hidden name."""

    def __init__(self, path: Path, format: Format, length: int, memory: dict[str, Any]) -> None:
        self._path = path
        self.file = path.open("r+b" if length else "w+b")
        self.file.truncate(length)
        self.file.seek(length)
        self.encoder = format.encoder(self.file, memory)

    @property
    def size(self) -> int:
        return self.file.tell() + self.encoder.held_bytes

    def complete(self, notice: Notice) -> Path:
        """Where the complete output is."""
        path = self._path
        rewrite = self.encoder.end(notice)
        self.file.flush()
        if rewrite:
            with (path := _rewritten(path)).open("w+b") as out:
                shutil.copymode(self._path, path)
                rewrite(self._path, out)
        return path

    def close(self) -> None:
        self.encoder.close()
        with suppress(OSError):  # what a full disk refused has been reported already
            self.file.close()


def _rewritten(draft: Path) -> Path:
    return draft.with_suffix(".whole")


def discard(draft: Path) -> None:
    for path in (draft, _rewritten(draft)):
        path.unlink(missing_ok=True)


@immutable
class FileSink(Sink):
    shares_place = False

    path: Path
    format: Format

    def __str__(self) -> str:
        return str(self.path)

    def wants_changelog(self, properties: PlanProperties) -> bool:
        return self.format.takes_changes

    def check(self, properties: PlanProperties) -> None:
        """It takes any."""

    def open(self, delivery: Delivery) -> Writer:
        with explained(self):
            target = self.path.resolve()  # a link is written through, not replaced
            target.parent.mkdir(parents=True, exist_ok=True)
            return FileWriter(target, self.format, delivery)


class FileWriter(StagingWriter):
    """With checkpoints, the journal holds the draft's length after each epoch; a restart cuts off what follows."""

    def __init__(self, target: Path, format: Format, delivery: Delivery) -> None:
        self._target, self._notice = target, delivery.control.notice
        self._journal = journal = Journal(delivery.folder)
        journal.catch_up(delivery.sealed)
        self._path = target.with_name(f".{target.name[:40]}.{tag_of(delivery.job_id)}.tmp")
        self._draft: Draft | None = None
        self._begun = bool(journal.entries)  # whether the journal may speak of the draft
        if "complete" in journal.entries:
            return
        length, begun_as = journal.entries.get("length", 0), journal.entries.setdefault("format", format.extension)
        if begun_as != format.extension:
            raise OutputError(f"{target} was begun as {begun_as}. Keep that format, or use a new checkpoint folder.")
        if length and (not self._path.exists() or self._path.stat().st_size < length):
            raise OutputError(
                f"The results so far were in {self._path}, which is now missing or cut short. "
                "Put it back, or start afresh with a new checkpoint folder."
            )
        self._draft = Draft(self._path, format, length, journal.entries.get("memory", {}))
        if target.exists():
            shutil.copymode(target, self._path)
        journal.sync(target.parent)

    def published(self) -> int | None:
        return self._journal.epoch if self._journal.durable else None

    def stage(self, epoch: int, results: Iterable[pa.RecordBatch]) -> None:
        self._begun = True
        with explained(self._target):
            if self._draft:
                self._draft.encoder.write(results)

    def seal(self, epoch: int) -> dict[str, Any]:
        if self._draft is None:
            return {"epoch": epoch}
        with explained(self._target):
            encoder, file = self._draft.encoder, self._draft.file
            if self._journal.durable:
                encoder.flush()
                file.flush()
                disk.sync(self._path)
            return {"epoch": epoch, "length": file.tell(), "memory": copy.deepcopy(encoder.memory)}

    def reveal(self, sealed: dict[str, Any]) -> None:
        with explained(self._target):
            self._journal.catch_up(sealed)

    def finish(self) -> None:
        self._begun = True
        with explained(self._target):
            if self._draft:
                self._journal.sync(complete := self._draft.complete(self._notice))
                self._journal.sync(complete.parent)
                self._journal.save(complete=complete.name)
                self._draft.close()
                self._draft = None
            complete = self._path.with_name(self._journal.entries["complete"])
            if complete.exists():
                disk.rename(complete, self._target)
                self._journal.sync(self._target.parent)
            discard(self._path)

    def close(self) -> None:
        if self._draft:
            self._draft.close()
        if not (self._journal.durable and self._begun):
            discard(self._path)
