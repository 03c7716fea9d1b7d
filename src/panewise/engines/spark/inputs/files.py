"""Files. Spark streams their names, and executors read them with the parsers of an embedded job.

A row's receipt is its number in its split. Making an original of it means reading the split again, so that is put off
until the driver has the receipts of all key groups.
"""

import glob
import json
import math
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import column_of, values_of
from panewise.columns.required import RequiredColumns
from panewise.connectors.sources.files import FileSource, Split, by_name, files_in, first_times, missing
from panewise.connectors.sources.followed import FollowedSource
from panewise.engines.spark.inputs.base import Input, Site, Stretch
from panewise.engines.spark.inputs.watermarks import Partitions
from panewise.engines.spark.session import on_executors
from panewise.errors import CheckpointError, InputError, UsageError
from panewise.operators.contract import Original
from panewise.plan.endpoints import Control, Parsed, RawChunk
from panewise.plan.joins import FiniteJoin
from panewise.plan.node import is_live, scans
from panewise.planner.physical import PhysicalPlan
from panewise.windows.grid import FOREVER

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

RECEIPT = "⟨receipt⟩"  # the one field of an original that is still to be read: an input, a split and a row's number
_LEAST_SPLIT, _MOST_SPLIT = 1 << 20, 64 << 20
_WATCHED = 1000


class SplitInput(Input):
    """A split is a path, the place at which to start, and where to end."""

    _source: Any

    def _chunks(self, split: Sequence[Any]) -> Iterator[RawChunk]:
        return Split(split[0], self._source.options, *split[1:]).read(self._required)

    def _numbered(self, split: Sequence[Any]) -> Iterator[tuple[Parsed, int]]:
        first = 0
        for raw_chunk in self._chunks(split):
            if raw_chunk.parse:
                yield (parsed := raw_chunk.parse()), first
                first += len(parsed.rows)

    def _stretch(self, split: Sequence[Any], **header: Any) -> Stretch:
        raw_chunks = (
            (parsed, pa.record_batch([column_of(np.arange(first, first + len(parsed.rows)))], [RECEIPT]))
            for parsed, first in self._numbered(split)
        )
        return Stretch({"partition": "", "from": split, **header}, raw_chunks)

    def originals(self, whence: Any, receipts: pa.RecordBatch) -> list[Original]:
        return [
            Original(whence[0], {RECEIPT: [self.index, whence, row]})
            for row in values_of(receipts[0], np.int64).tolist()
        ]

    def redeem(self, site: Site, receipts: Sequence[Any]) -> list[Original]:
        """On the driver: have executors find the rows that `originals` left to be read."""
        wanted = defaultdict(list)
        for split, row in receipts:
            wanted[json.dumps(split)].append(row)
        found = dict(zip(wanted, on_executors(site.spark, self._find, list(wanted.items())), strict=True))
        return [found[json.dumps(split)][row] for split, row in receipts]

    def _find(self, wanted: tuple[str, list[int]]) -> dict[int, Original]:
        rows, found = np.unique(wanted[1]), dict[int, Original]()
        for parsed, first in self._numbered(json.loads(wanted[0])):
            here, rows = np.split(rows, [np.searchsorted(rows, first + len(parsed.rows))])
            found.update(zip(here.tolist(), parsed.origin(here - first) if len(here) else (), strict=True))
            if not len(rows):
                break
        return found


class FilesInput(SplitInput):
    """Files that are read to their end. Spark follows a folder of lists of splits, one list for each task."""

    partitions = Partitions(in_turn=True)

    def sample(self, control: Control) -> RawChunk | None:
        raw_chunks = [
            raw_chunk for raw_chunk in islice(self._source.read(self._required, None, control), 2) if raw_chunk.parse
        ]
        return next((raw_chunk for raw_chunk in raw_chunks if raw_chunk.parse and len(raw_chunk.parse().rows)), None)

    def _files(self) -> list[list[Any]]:
        statuses = {os.path.abspath(path): os.stat(path) for path in files_in(self._source.pattern)}
        return [[path, status.st_size, status.st_mtime_ns] for path, status in statuses.items()]

    def _turns(self, paths: list[str]) -> dict[str, int]:
        source: FileSource = self._source
        return source.turns(paths, self._required, self._first_time())

    def _splits(self, site: Site, files: list[list[Any]]) -> list[tuple[Any, float]]:
        """The splits in order, with their sizes. A large file gives each task an equal number."""
        total, most = sum(length for _, length, _ in files), min(_MOST_SPLIT, site.share_bytes)
        size = max(total // (site.groups * math.ceil((total + 1) / site.groups / most)), min(_LEAST_SPLIT, most))
        large = [path for path, length, _ in files if length > size]
        scan = partial(_splits_of, self._source.options, self._required, size)
        parts = {path: [[path]] for path, _, _ in files} | dict(
            zip(large, on_executors(site.spark, scan, large), strict=True)
        )
        return [(split, length / len(parts[path])) for path, length, _ in files for split in parts[path]]

    def survey(self, site: Site) -> Any:
        files = self._files()
        ceilings = self._turns([path for path, _, _ in files])
        turns = {path: turn for turn, path in enumerate(ceilings)}
        files.sort(key=lambda file: turns[file[0]])
        waves: list[list[Any]] = [[]]
        splits, filled = self._splits(site, files), 0.0
        for order, (split, size) in enumerate(splits):
            if filled + size > site.groups * site.share_bytes and len(waves[-1]) >= site.groups:
                waves.append([])
                filled = 0
            file = {"partition": split[0], "ceiling": ceilings[split[0]]}
            waves[-1].append({"split": split, "order": order, "last": order == len(splits) - 1, **file})
            filled += size
        folder = self._folder(site)
        for stale in folder.iterdir():
            stale.unlink()
        for number, tasks in enumerate(wave[task :: site.groups] for wave in waves for task in range(site.groups)):
            (path := folder / f"{number:08}.json").write_text(json.dumps(tasks))
            os.utime(path, (number + 1, number + 1))  # Spark takes the oldest files first
        return files

    def _is_held_table(self, site: Site) -> bool:
        """Whether a live job has read all of it into a join's state, as one that began in format 1 does a lookup's."""
        waves = math.ceil(len(list(self._folder(site).glob("*.json"))) / site.groups)
        commits = [int(path.name) for path in (site.folder / "spark" / "commits").glob("[0-9]*") if path.name.isdigit()]
        joins = (node for node in self._plan.steps if isinstance(node, FiniteJoin) and is_live(node))
        tables = {scan.source for node in joins for scan in scans(node.inputs[node.table])}
        return self._source in tables and max(commits, default=-1) + 1 >= waves

    def stream(self, site: Site, surveyed: Any) -> "DataFrame":
        now = surveyed if self._is_held_table(site) else self._files()
        for path, _, _ in sorted(set(map(tuple, surveyed)) ^ set(map(tuple, now))):
            raise CheckpointError(
                f"The input {path} has changed since the checkpoint. Put it back as it was, or use a new checkpoint "
                "folder. For a folder that keeps growing, give follow=true."
            )
        return site.spark.readStream.options(maxFilesPerTrigger=site.groups, maxFileAge=AGELESS).text(
            literally(self._folder(site))
        )

    def stretches(self, batches: Iterator[pa.RecordBatch], task: int) -> Iterator[Stretch]:
        for line in chain.from_iterable(rows[0].to_pylist() for rows in batches):
            yield from (self._stretch(**listed) for listed in json.loads(line))


def _splits_of(options: Any, required: RequiredColumns, size: int, path: str) -> list[list[Any]]:
    return [[path, split.place, split.end] for split in FileSource(path, options).splits(required, size)]


class MemoryInput(FilesInput):
    """A frame or a list, which travels with the job and is read by one task."""

    def _chunks(self, split: Sequence[Any]) -> Iterator[RawChunk]:
        yield from self._source.read(self._required, None, Control())

    def _files(self) -> list[list[Any]]:
        return []

    def _turns(self, paths: list[str]) -> dict[str, int]:
        return {"": FOREVER}

    def _splits(self, site: Site, files: list[list[Any]]) -> list[tuple[Any, float]]:
        return [([""], 0)]


class FolderInput(SplitInput):
    """A folder that gains files. Spark finds them, and reads each once."""

    _source: FollowedSource

    def __init__(self, plan: PhysicalPlan, index: int) -> None:
        super().__init__(plan, index)
        source = self._source
        pattern = source.pattern
        if os.path.isfile(pattern) or "**" in pattern:
            raise UsageError(
                f"Spark cannot follow {pattern!r}: it reads each new file of a folder once. Name the folder, and move "
                "whole files into it; or run the job embedded."
            )
        if not os.path.isdir(pattern) and not glob.has_magic(pattern):
            raise missing(pattern)
        self._sizes: dict[str, int] = {}
        self._watched_at = 0.0

    def survey(self, site: Site) -> Any:
        """A backlog may take several micro-batches, and Spark goes through it by the files' dates."""
        paths = [os.path.abspath(path) for path in self._source.files()]
        firsts = first_times(paths, self._source.options, self._required, self._first_time())
        return {path: first for path, first in firsts.items() if first < FOREVER}

    def stream(self, site: Site, surveyed: Any) -> "DataFrame":
        self.partitions = Partitions(patience_ms=self._source.options.partition_idle, files=True, unread=surveyed or {})
        pattern = os.path.abspath(self._source.pattern)
        reader = site.spark.readStream.format("binaryFile").options(
            recursiveFileLookup=True, maxBytesPerTrigger=site.groups * site.share_bytes, maxFileAge=AGELESS
        )
        reader = reader.schema("path string, modificationTime timestamp, length long, content binary")
        return reader.load(literally(pattern) if os.path.isdir(pattern) else f"file://{pattern}").select("path")

    def stretches(self, batches: Iterator[pa.RecordBatch], task: int) -> Iterator[Stretch]:
        for address in chain.from_iterable(rows[0].to_pylist() for rows in batches):
            path = address.removeprefix("file:")
            yield self._stretch([path], order=by_name(path), partition=path, file=[path, os.path.getsize(path)])

    def was_read(self, path: str, size: int) -> None:
        self._sizes[path] = size

    def watch(self) -> None:
        """Stop the job if one of the latest files has grown, rather than pass over its new rows."""
        if time.monotonic() < self._watched_at + 1:
            return
        self._sizes, self._watched_at = dict([*self._sizes.items()][-_WATCHED:]), time.monotonic()
        for path, size in self._sizes.items():
            if os.path.isfile(path) and os.path.getsize(path) > size:
                raise InputError(
                    f"{path} grew after its first {size:,} bytes were read, and Spark reads a file once. Put the rest "
                    "in a new file. Write files under names that begin with a dot, and rename them when they are whole."
                )


AGELESS = "36500d"  # by default, Spark passes over files that are a week older than the newest


def literally(path: str | Path) -> str:
    """A path as Spark wants it: on this file system, whatever the default one is, and not taken for a pattern."""
    return "file://" + re.sub(r"[*?\[\]{}\\]", r"\\\g<0>", os.path.abspath(path))
