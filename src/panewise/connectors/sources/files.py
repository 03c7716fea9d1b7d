"""Files, globs and folders that are read to their end."""

import copy
import glob
import hashlib
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from panewise.columns.required import RequiredColumns
from panewise.connectors.formats import cutter as cutting
from panewise.connectors.formats.cutter import Cutter, Parse, in_utf8
from panewise.connectors.sources.file_partitions import in_turn
from panewise.connectors.sources.folder_columns import root_of, with_folders
from panewise.connectors.sources.options import WHOLE_FILES, Options, format_named
from panewise.errors import CheckpointError, InputError, did_you_mean
from panewise.immutable import immutable
from panewise.operators.contract import Progress
from panewise.plan.endpoints import Control, FirstTime, RawChunk, Source
from panewise.windows.grid import FOREVER

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_HEAD = 16 << 10  # how much is read at a time to find a file's first rows
_HASHED = 16 << 20  # a file up to this size is known by all of its content; a larger one by a part and its date


def codec_of(path: str) -> str | None:
    return _CODECS.get(Path(path).suffix.lower())


def format_of(path: str) -> str:
    """The format that a file's name shows."""
    name = Path(path).stem if codec_of(path) else Path(path).name
    return format_named(Path(name).suffix[1:]) or "unnamed"


def by_name(path: str) -> tuple[str, str]:
    """Puts part-2 before part-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path), path


def files_in(pattern: str) -> list[str]:
    """The files that a path, glob or folder stands for. Hidden ones, and markers such as _SUCCESS, are left out."""
    if os.path.isfile(pattern):
        return [pattern]
    if not os.path.isdir(pattern):
        return sorted(filter(os.path.isfile, glob.glob(pattern, recursive=True)), key=by_name)
    found = glob.glob("**", root_dir=pattern, recursive=True)
    shown = [os.path.join(pattern, path) for path in found if not any(part[0] == "_" for part in Path(path).parts)]
    return sorted(filter(os.path.isfile, shown), key=by_name)


def missing(pattern: str) -> InputError:
    if os.path.isdir(pattern):
        return InputError(f"The folder {pattern!r} holds no file. To wait for some, give follow=true.")
    if glob.has_magic(pattern):
        return InputError(f"No file matches {pattern!r}.")
    beside = glob.glob(os.path.join(glob.escape(os.path.dirname(pattern)), "*"))
    return InputError(f"There is no file {pattern!r}.{did_you_mean(pattern, beside[:1000])}")


def _lines_of(file: BinaryIO, end: int | None, size: int) -> bytes:
    """The next block. It ends with a line if one ends near there, since it then need not be joined to another."""
    start = file.tell()
    file.seek(start + size)
    size += file.read(4096).find(b"\n") + 1
    file.seek(start)
    return file.read(size if end is None else min(size, end - start))


def read_file(
    path: str,
    options: Options,
    required: RequiredColumns,
    place: Any,
    control: Control,
    end: int | None = None,
    *,
    head: bool = False,
) -> Iterator[tuple[Parse, Any, float]]:
    """The chunks of one file from `place` on, each with the place after it and the share of the file read.

    `end` is where a split ends: a row of a Parquet file, or a byte of a plain one. With `head`, chunks are small.
    """
    scale = 1 if options.encoding else control.scale  # in UTF-8 a block may be three times as long
    most = _HEAD if head else cutting.BLOCK * scale
    for parse, after, share in _pieces(path, options, required, place, control, end, most):
        yield with_folders(parse, path, options, required), after, share


def _pieces(
    path: str, options: Options, required: RequiredColumns, place: Any, control: Control, end: int | None, most: int
) -> Iterator[tuple[Parse, Any, float]]:
    try:
        if (options.format or format_of(path)) == "parquet":
            from panewise.connectors.sources.parquet import read_parquet

            yield from read_parquet(path, required, place or 0, end, zoneless_int96=options.zoneless_int96)
            return
        if (options.format or format_of(path)) == "avro":
            from panewise.connectors.sources.avro import read_avro

            yield from read_avro(path, required, options.of_format.get("declared"), place or 0)
            return
        cutter = Cutter(
            options.records(format_of(path), live=False), path, required, control.notice, place, control.scale
        )
        with open(path, "rb", buffering=0) as file:
            size, codec = max(os.fstat(file.fileno()).st_size, 1), codec_of(path)
            skip = cutter.offset if codec or options.encoding else cutter.offset - file.seek(cutter.offset)
            read = (
                partial(pa.CompressedInputStream(path, codec).read, most)
                if codec
                else partial(_lines_of, file, end, most)
            )
            for block in in_utf8(iter(read, b""), options.encoding):
                block, skip = block[skip:], max(skip - len(block), 0)
                for parse in cutter.feed(block):
                    yield parse, cutter.place(), 0.0 if codec else min(file.tell() / size, 1.0)
        for parse in cutter.finish(is_part=end is not None):
            yield parse, cutter.place(), 1.0
    except (OSError, pa.ArrowException, UnicodeError) as error:
        raise InputError(f"Cannot read {path}: {str(getattr(error, 'strerror', None) or error).rstrip('.')}.") from None


def first_times(
    paths: list[str], options: Options, required: RequiredColumns, first_time: FirstTime | None
) -> dict[str, int]:
    """The time at which each file begins. With no watermark to wait for them, they all begin at the end of time."""
    if first_time is None:
        return dict.fromkeys(paths, FOREVER)
    now = time.time_ns() // 1_000_000
    heads = ((path, read_file(path, options, required, None, Control(), head=True)) for path in paths)
    return {path: first_time((parse() for parse, _, _ in head), now) for path, head in heads}


def _identity(path: str, earlier: str) -> str:
    """A digest of a file and of those before it."""
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            small = status.st_size <= _HASHED
            facts = f"{earlier} {os.path.basename(path)} {status.st_size} {0 if small else status.st_mtime_ns}"
            return hashlib.sha256(os.fsencode(facts) + file.read(_HASHED if small else 1 << 20)).hexdigest()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


@immutable
class Split:
    """A part of a finite input that can be read on its own, wherever its file can be seen."""

    path: str
    options: Options
    place: Any = None
    end: int | None = None

    def read(self, required: RequiredColumns) -> Iterator[RawChunk]:
        return (
            RawChunk(parse)
            for parse, _, _ in read_file(self.path, self.options, required, self.place, Control(), self.end)
        )


class FileSource(Source):
    in_files = True

    def __init__(self, pattern: str, options: Options) -> None:
        self.pattern, self.options, self.skip_bad = pattern, replace(options, root=root_of(pattern)), options.skip_bad
        # A declared table's files need not be there until they are read: an earlier INSERT may write them.
        paths = [pattern] if "declared" in options.of_format else self._paths()
        formats = {options.format or format_of(path) for path in paths}
        self.open_ended = any(options.open_ended(name) for name in formats)
        self.changes, self.primary_key = options.changes, options.primary_key

    def __str__(self) -> str:
        return f"{self.pattern}{self.options}"

    def anchored(self) -> Source:
        anchored, here = copy.copy(self), os.getcwd()
        anchored.pattern = os.path.join(here if os.path.exists(self.pattern) else glob.escape(here), self.pattern)
        return anchored

    @property
    def identity(self) -> str:
        return f"files {os.path.normpath(self.pattern)}"

    @property
    def reading_options(self) -> str:
        return str(self.options)

    def files(self) -> list[str]:
        return files_in(self.pattern)

    def first_names(self) -> list[str]:
        with suppress(InputError):  # reading it will say so
            for parse, _, _ in read_file(self._paths()[0], self.options, RequiredColumns(), None, Control(), head=True):
                if names := parse().rows.schema.names:
                    return list(names)
        return []

    def _paths(self) -> list[str]:
        paths = self.files()
        if not paths:
            raise missing(self.pattern)
        return paths

    def read(self, required: RequiredColumns, position: Any, control: Control) -> Iterator[RawChunk]:
        paths, identity = self._paths(), ""
        # A position that does not say how many files lead in order of name was reached in that order.
        leading = position.get("leading", position["file"] + 1) if position else 0
        ceilings = self.turns(paths, required, control.first_time, leading)
        paths = list(ceilings)
        sizes = [os.path.getsize(path) for path in paths]
        done, total = 0, max(sum(sizes), 1)
        if position and position["file"] >= len(paths):
            raise self._changed(position)
        for index, (path, size) in enumerate(zip(paths, sizes, strict=True)):
            identity, place = _identity(path, identity), None
            if position and index == position["file"]:
                if identity != position["identity"]:
                    raise self._changed(position)
                place = position["place"]
            if not position or index >= position["file"]:
                partition = path if len(paths) > 1 else ""
                progress = Progress(partition, frozenset([partition]), ceiling=ceilings[path])
                for parse, after, share in read_file(path, self.options, required, place, control):
                    reached = {"file": index, "path": path, "identity": identity, "place": after, "leading": leading}
                    yield RawChunk(parse, reached, progress, (done + share * size) / total)
            done += size

    def turns(
        self, paths: list[str], required: RequiredColumns, first_time: FirstTime | None, leading: int = 0
    ) -> dict[str, int]:
        """These files in the order in which they are read, each with the ceiling of those after it."""
        return in_turn(first_times(paths, self.options, required, first_time if len(paths) > 1 else None), leading)

    def splits(self, required: RequiredColumns, size: int = 64 << 20) -> Iterator[Split]:
        """The input in parts of about `size` bytes, in order. Large text files are scanned for where records start."""
        for path in map(os.path.abspath, self._paths()):
            place: Any = None
            parts = os.path.getsize(path) / size
            if (name := self.options.format or format_of(path)) == "parquet" and parts > 1:
                from panewise.connectors.sources.parquet import split_rows

                for row in split_rows(path, parts):
                    yield Split(path, self.options, place, row)
                    place = row
            elif parts > 1 and not (codec_of(path) or self.options.encoding or name in WHOLE_FILES):
                for _, after, share in read_file(path, self.options, required, None, Control()):
                    if share < 1 and after[0] - (place[0] if place else 0) >= size:
                        yield Split(path, self.options, place, after[0])
                        place = after
            yield Split(path, self.options, place)

    def _changed(self, position: Any) -> CheckpointError:
        which = position["path"] + (", or a file before it," if position["file"] else "")
        return CheckpointError(
            f"The input {which} has changed since the checkpoint. Put it back as it was, or use a new checkpoint "
            "folder. For a file that keeps growing, give follow=true."
        )
