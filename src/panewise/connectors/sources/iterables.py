"""Lists, generators and async generators, of rows or of frames."""

import sys
import threading
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, groupby, islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from panewise.columns.frames import FRAME_ROWS, batch_of_frame, gathered, is_frame
from panewise.columns.json_text import encode
from panewise.columns.objects import MANY_OBJECTS, are_dicts, take_dicts
from panewise.columns.record_types import record_of
from panewise.columns.required import RequiredColumns
from panewise.columns.values import plain, text_column
from panewise.connectors.sources.arrivals import Arrivals
from panewise.connectors.sources.memory import parse_dicts, parse_frame
from panewise.connectors.sources.options import Options
from panewise.errors import FunctionError, PanewiseError
from panewise.plan.endpoints import Control, Parsed, RawChunk, Source

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_DICT_ROWS = 1 << 15
_LIVE_ROWS = 1 << 16  # at most. For each chunk the job takes the GIL from the generator some dozens of times


class IterableSource(Source):
    has_objects = True

    open_ended = True

    def __init__(self, items: Iterable[Any] | AsyncIterable[Any], options: Options) -> None:
        self._items, self._options, self.skip_bad = items, options, options.skip_bad
        self.changes, self.primary_key = options.changes, options.primary_key
        self._envelopes = options.records("jsonl", live=True) if options.changes else None
        self.replayable = isinstance(items, Sequence)
        self.live = options.watermarked and not hasattr(items, "__len__")
        self._loop: tuple[AbstractEventLoop, int] | None = None  # and its thread
        self.note_loop()

    def __str__(self) -> str:
        return "a list of rows" if self.replayable else "an iterator of rows"

    def watermarked(self) -> Source:
        return IterableSource(self._items, replace(self._options, watermarked=True))

    def first_names(self) -> list[str]:
        first = _runs(list(self._items[:1])) if isinstance(self._items, Sequence) else iter(())
        return [name for rows in first for name in self._parse(rows, RequiredColumns(), 0).rows.schema.names]

    def note_loop(self) -> None:
        """An async iterator belongs on the event loop that is running now, if any: it may use that loop's queues."""
        if isinstance(self._items, AsyncIterable) and (asyncio := sys.modules.get("asyncio")):
            with suppress(RuntimeError):
                self._loop = asyncio.get_running_loop(), threading.get_ident()

    def read(self, required: RequiredColumns, position: Any, control: Control) -> Iterator[RawChunk]:
        skip, done = (position or 0) if self.replayable else 0, 0
        total = len(self._items) if isinstance(self._items, Sequence) and not any(map(is_frame, self._items[:1])) else 0
        with _blamed(), ExitStack() as cleanup:
            for rows in (rows for group in self._groups(control, cleanup) for rows in _runs(group)):
                first, done = max(done, skip), done + len(rows)
                if done > first:
                    rest = rows if done - first == len(rows) else rows[first - done :]
                    parse = partial(self._parse, rest, required, first)
                    yield RawChunk(parse, done, fraction=min(done / total, 1) if total else None)

    def _parse(self, rows: list[Any] | pa.RecordBatch, required: RequiredColumns, first: int) -> Parsed:
        if not isinstance(rows, list):
            return parse_frame(rows, first)
        if self._envelopes is None:
            return parse_dicts(rows, required, first)
        texts = text_column([encode(plain(row)) for row in rows])
        return self._envelopes.parse_messages(texts, lambda index: f"row {first + index + 1}", required)

    def _groups(self, control: Control, cleanup: ExitStack) -> Iterator[list[Any]]:
        if isinstance(self._items, Iterable) and not self.live:
            return _in_turn(self._items, copies=not self.replayable)
        arrivals: Arrivals[Any] = Arrivals(_LIVE_ROWS)
        if isinstance(self._items, AsyncIterable):
            loop, thread = self._loop or (None, None)
            if thread == control.thread or not (loop and loop.is_running()):  # the job must not wait for itself
                loop = None
            cleanup.callback(arrivals.pull_async(_async_copies(self._items, arrivals), loop))
        else:
            arrivals.pull(self._items, partial(_taken, arrivals=arrivals))
        return arrivals.groups(control.stop)


def _runs(items: list[Any]) -> Iterator[list[Any] | pa.RecordBatch]:
    """The rows in lists, and the frames in batches."""
    frames = set() if are_dicts(items) else {kind for kind in set(map(type, items)) if is_frame(kind)}
    if not frames:
        yield items
        return
    for are_frames, run in groupby(items, lambda item: type(item) in frames):
        if are_frames:
            for batch in gathered(map(batch_of_frame, run)):
                yield from (batch.slice(start, FRAME_ROWS) for start in range(0, len(batch), FRAME_ROWS))
        else:
            yield list(run)


def _taken(item: Any, arrivals: Arrivals[Any] | None = None) -> Any:
    """An item as it is now: a generator may change one and yield it again."""
    if not is_frame(item):
        record = record_of(item)
        return item if record is None else record
    if arrivals:
        arrivals.weigh_by(lambda each: len(each) if isinstance(each, pa.RecordBatch) else 1)
    return batch_of_frame(item)


def _in_turn(source: Iterable[Any], *, copies: bool) -> Iterator[list[Any]]:
    """Many rows at a time, or one frame."""
    items = iter(source)
    for first in items:
        group = chain([first], () if is_frame(first) else islice(items, _DICT_ROWS - 1))
        yield _copies(group) if copies else list(group)


def _copies(items: Iterator[Any]) -> list[Any]:
    copies = list(map(_copy, islice(items, MANY_OBJECTS)))
    if len(copies) == MANY_OBJECTS:
        other = take_dicts(items, copies, np.array([_DICT_ROWS]))
        copies += map(_copy, chain(other[:1], items))
    return copies


def _copy(item: Any) -> Any:
    return item.copy() if type(item) is dict else _taken(item)


async def _async_copies(items: AsyncIterable[Any], arrivals: Arrivals[Any]) -> AsyncIterator[Any]:
    async for item in items:
        yield _taken(item, arrivals)


@contextmanager
def _blamed() -> Iterator[None]:
    try:
        yield
    except PanewiseError:
        raise
    except Exception as error:
        raise FunctionError(f"The iterator of rows raised {error!r}.") from error
