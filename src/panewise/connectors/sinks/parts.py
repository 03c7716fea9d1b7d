"""The sink for a folder of part files.

A part is written under a hidden name. The journal lists the parts that are open, each with its length, and those that
are complete. It is written before these are renamed, so readers may take parts away.
"""

import copy
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from panewise import disk
from panewise.columns.zones import zone_name
from panewise.connectors.encoders.base import Format
from panewise.connectors.encoders.choice import file_format
from panewise.connectors.server import names_in
from panewise.connectors.sinks.changes import check_declared
from panewise.connectors.sinks.files import Draft, discard, explained, tag_of
from panewise.connectors.sinks.journal import Journal
from panewise.connectors.sinks.partitions import Partitioning
from panewise.connectors.sources.folder_columns import SHORTENED, VALUE_FILE
from panewise.errors import OutputError
from panewise.immutable import immutable
from panewise.plan.endpoints import Delivery, PlanProperties, Sink, StagingWriter, Writer
from panewise.windows.durations import millis
from panewise.windows.grid import NEVER

_MOST_DRAFTS = 64  # files that are kept open
_HALF_AN_HOUR_MS = 30 * 60_000


@immutable
class Rolling:
    """A part is complete at this size, at this age, or after this long without a row. The defaults are Flink's."""

    size: int = 128 << 20
    every_ms: int = _HALF_AN_HOUR_MS
    idle_ms: int = _HALF_AN_HOUR_MS


@immutable
class PartsSink(Sink):
    folder: Path
    format: Format
    rolling: Rolling | None = None  # without one, a part is complete at the end of each epoch
    partitioning: Partitioning = field(default_factory=Partitioning)
    declared: bool = False  # whether it is a table of DDL

    @staticmethod
    def of(folder: Path, format: str, given: Mapping[str, Any]) -> "PartsSink":
        options = dict(given)
        policy = {"size": disk.size_in_bytes(options.pop("roll_size"), "roll_size")} if "roll_size" in given else {}
        for name in ("roll_every", "roll_idle"):
            if name in options:
                policy[f"{name[5:]}_ms"] = millis(options.pop(name), name)
        success_file = options.pop("success_file", "partition_time" in options)
        partitioning = Partitioning(
            names_in(options.pop("partition_by", ())),
            "_SUCCESS" if success_file is True else success_file or None,
            options.pop("partition_time", None),
            options.pop("partition_time_format", None),
            zone_name(options.pop("partition_tz", "UTC")),
            millis(options.pop("partition_delay", "0s"), "partition_delay"),
        )
        return PartsSink(folder, file_format(format, options), Rolling(**policy) if policy else None, partitioning)

    def __str__(self) -> str:
        columns = self.partitioning.columns
        return f"{self.folder}/" + (f", partitioned by {', '.join(columns)}" if columns else "")

    def place(self) -> Path:
        return self.folder

    def wants_changelog(self, properties: PlanProperties) -> bool:
        return self.format.takes_changes

    def check(self, properties: PlanProperties) -> None:
        if self.declared:
            check_declared(self, self.format, properties)

    def open(self, delivery: Delivery) -> Writer:
        with explained(self):
            self.folder.mkdir(parents=True, exist_ok=True)
            return _PartsWriter(self, delivery)


@dataclass
class _Part:
    name: str  # its final one, below the sink's folder
    begun_ms: int
    written_ms: int
    length: int = 0
    memory: dict[str, Any] = field(default_factory=dict)

    @property
    def hidden(self) -> str:
        return str(Path(self.name).with_name(f".{Path(self.name).stem}.tmp"))


def _now_ms() -> int:
    return time.time_ns() // 1_000_000


class _PartsWriter(StagingWriter):
    linger_s = 1.0

    def __init__(self, sink: PartsSink, delivery: Delivery) -> None:
        self._sink, self._folder, self._partitioning = sink, sink.folder.absolute(), sink.partitioning
        self._tag, self._notice, self._live = tag_of(delivery.job_id), delivery.control.notice, delivery.live
        self._journal = journal = Journal(delivery.folder)
        self._drafts: dict[str, Draft] = {}  # by partition, the last used last
        self._complete: list[tuple[str, str]] = []  # the hidden and final names of those that the next seal lists
        self._begun: dict[str, int] = {}  # how many parts each partition has begun in this epoch
        self._staging = False  # whether there are results that no checkpoint has yet
        if (sealed := delivery.sealed) and sealed["epoch"] > journal.epoch:
            self._expect((hidden, 1) for hidden, _ in self._renames(sealed))
        self.reveal(delivery.sealed or {"epoch": 0})
        self._open = {partition: _Part(**part) for partition, part in journal.entries.get("open", {}).items()}
        self._waiting: dict[str, int] = dict(journal.entries.get("waiting", {}))  # for a success file, and since when
        self._expect((part.hidden, part.length) for part in self._open.values())
        kept = {self._folder / part.hidden for part in self._open.values()}
        for stale in set(self._own(".")) - kept:
            stale.unlink()
        self._newest = max((epoch for epoch in map(self._epoch_of, self._own(""))), default=0)

    def _own(self, start: str) -> list[Path]:
        pattern = "*/" * len(self._partitioning.columns) + f"{start}part-{self._tag}-{'[0-9]' * 12}[._]*"
        return list(self._folder.glob(pattern))

    @staticmethod
    def _epoch_of(part: Path) -> int:
        return int(re.findall(r"-(\d{12})[._]", part.name)[-1])

    def _expect(self, files: Iterable[tuple[str, int]]) -> None:
        for name, length in files:
            if not (path := self._folder / name).exists() or path.stat().st_size < length:
                raise OutputError(f"{path} held results, and is missing or cut short. Put it back.")

    def _name(self, epoch: int, number: int = 0) -> str:
        return f"part-{self._tag}-{epoch:012}{f'_{number:05}' if number else ''}.{self._sink.format.extension}"

    def _renames(self, entries: dict[str, Any]) -> list[tuple[str, str]]:
        complete = entries.get("complete") or []
        return [(complete, self._name(entries["epoch"]))] if isinstance(complete, str) else complete  # as of 0.1.0

    def published(self) -> int | None:
        """Parts outlive an old copy of the journal."""
        return max(self._journal.epoch, self._newest) if self._journal.durable else None

    def stage(self, epoch: int, results: Iterable[pa.RecordBatch]) -> None:
        with explained(self._sink):
            for batch in filter(len, results):
                self._staging = True
                for partition, values, rows in self._partitioning.split(batch):
                    if SHORTENED in partition:
                        self._keep_long_values(partition, values)
                    self._write(epoch, partition, rows)

    def _keep_long_values(self, partition: str, values: list[str]) -> None:
        folder = self._folder
        for name, value in zip(partition.split("/"), values, strict=True):
            folder /= name
            if SHORTENED in name and not (whole := folder / VALUE_FILE).exists():
                folder.mkdir(parents=True, exist_ok=True)
                (draft := folder / f".value-{self._tag}.tmp").write_bytes(value.encode())
                self._journal.sync(draft)
                disk.rename(draft, whole)
                self._notice(
                    f"A partition's value is too long for a folder's name, which is cut. It is whole in {whole}."
                )

    def _write(self, epoch: int, partition: str, rows: pa.RecordBatch) -> None:
        rolling, now_ms = self._sink.rolling, _now_ms()
        if self._partitioning.success_file and partition not in self._waiting:
            if self._partitioning.time:
                self._check_time(partition)
            self._waiting[partition] = now_ms
        row_bytes = max(rows.nbytes // len(rows), 1)
        while len(rows):
            if partition not in self._open:
                number = self._begun[partition] = self._begun.get(partition, -1) + 1
                (self._folder / partition).mkdir(parents=True, exist_ok=True)
                self._open[partition] = _Part(str(Path(partition, self._name(epoch, number))), now_ms, now_ms)
            draft, self._open[partition].written_ms = self._draft(partition), now_ms
            # Text takes a few times the room that columns do, so the limit is neared in steps.
            count = max((rolling.size - draft.size) // (4 * row_bytes), 1) if rolling else len(rows)
            draft.encoder.write([rows.slice(0, count)])
            rows = rows.slice(min(count, len(rows)))
            if rolling and draft.size >= rolling.size:
                self._roll(partition)

    def _check_time(self, partition: str) -> None:
        """So that a mistake shows before any file is written. One odd value must not stop a live job, though."""
        try:
            self._partitioning.time_of(partition)
        except OutputError as error:
            if not self._live:
                raise
            self._notice(f"A partition is written, but the watermark cannot complete it. {error}")

    def _draft(self, partition: str) -> Draft:
        draft, part = self._drafts.pop(partition, None), self._open[partition]
        if draft is None:
            if len(self._drafts) >= _MOST_DRAFTS:
                self._put_down(next(iter(self._drafts)))
            draft = Draft(self._folder / part.hidden, self._sink.format, part.length, part.memory)
        self._drafts[partition] = draft
        return draft

    def _put_down(self, partition: str) -> None:
        draft, part = self._drafts.pop(partition), self._open[partition]
        draft.encoder.flush()
        draft.file.flush()
        part.length = draft.file.tell()
        draft.close()
        self._sync(part.hidden)

    def _sync(self, name: str) -> None:
        for path in (Path(name), *Path(name).parents):
            self._journal.sync(self._folder / path)

    def _roll(self, partition: str) -> None:
        complete = str(self._draft(partition).complete(self._notice).relative_to(self._folder))
        self._drafts.pop(partition).close()
        self._sync(complete)
        self._complete.append((complete, self._open.pop(partition).name))

    def seal(self, epoch: int) -> dict[str, Any]:
        with explained(self._sink):
            for partition in list(self._open if self._sink.rolling is None else ()):
                self._roll(partition)
            for partition in list(self._drafts if self._journal.durable else ()):
                self._put_down(partition)
        self._begun.clear()
        return {"epoch": epoch, **self._entries()}

    def _entries(self) -> dict[str, Any]:
        complete, self._complete = self._complete, []
        parts = {partition: asdict(part) for partition, part in self._open.items()}
        return {"complete": complete, "open": copy.deepcopy(parts), "waiting": dict(self._waiting)}

    def reveal(self, sealed: dict[str, Any]) -> None:
        with explained(self._sink):
            self._journal.catch_up(sealed)
            self._rename()
        self._staging = False

    def _rename(self) -> None:
        for hidden, name in self._renames(self._journal.entries):
            if (complete := self._folder / hidden).exists():
                disk.rename(complete, self._folder / name)
                self._journal.sync(complete.parent)
                discard(complete.with_suffix(".tmp"))

    def tend(self, watermark_ms: int) -> None:
        rolling, now_ms = self._sink.rolling or Rolling(), _now_ms()
        due = [name for name, since_ms in self._waiting.items() if self._is_due(name, since_ms, now_ms, watermark_ms)]
        old = [
            partition
            for partition, part in self._open.items()
            if now_ms >= min(part.begun_ms + rolling.every_ms, part.written_ms + rolling.idle_ms)
        ]
        self._conclude(old, due)

    def _is_due(self, partition: str, since_ms: int, now_ms: int, watermark_ms: int) -> bool:
        if not self._partitioning.time:
            return now_ms >= since_ms + self._partitioning.delay_ms
        with suppress(OutputError):  # it was reported at the partition's first row
            start_ms = self._partitioning.time_of(partition)
            return start_ms is not None and watermark_ms > start_ms + self._partitioning.delay_ms
        return False

    def _conclude(self, rolled: Iterable[str], committed: Iterable[str]) -> None:
        """Between two epochs, publish the open parts of some partitions, and mark others as complete as well."""
        if self._staging:
            return
        with explained(self._sink):
            if partitions := self._open.keys() & {*rolled, *committed}:
                for partition in partitions:
                    self._roll(partition)
                self._journal.save(**self._entries())
                self._rename()
            for partition in committed:
                self._mark(self._folder / partition)
                self._waiting.pop(partition)
            if committed:
                self._journal.save(waiting=dict(self._waiting))

    def _mark(self, folder: Path) -> None:
        with suppress(FileNotFoundError):  # a reader has taken the partition away
            (folder / str(self._partitioning.success_file)).touch()
            self._journal.sync(folder)

    def finish(self) -> None:
        self._conclude(list(self._open), list(self._waiting))

    def close(self) -> None:
        """A job that stops publishes its open parts, unless they have rows that it will make again."""
        try:
            with suppress(OutputError):  # the job has failed already, or else its next run does this
                self._conclude(list(self._open), [])
                self.tend(NEVER)
        finally:
            for draft in self._drafts.values():
                draft.close()
            if self._staging:
                kept = {part["name"] for part in self._journal.entries.get("open", {}).values()}
                for partition in self._drafts:
                    if self._open[partition].name not in kept:
                        discard(self._folder / self._open[partition].hidden)
