"""Taking whatever has arrived from an iterator that blocks."""

import threading
from array import array
from collections.abc import AsyncIterable, Callable, Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from panewise.columns.objects import MANY_OBJECTS, take_dicts, untracked

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_Item = TypeVar("_Item")
_POLL_S = 0.1
_ASYNC_POLL_S = 0.002
_BUSY_LINGER_S = 0.025  # how long a group may take to fill while items pour in, since each group has a fixed cost


class Arrivals(Generic[_Item]):
    """A queue from one thread to another that holds about `most` weight. Each item weighs 1, until `weigh_by`.

    Adding an item takes no lock, unless the taker is waiting for it or the queue is full.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._weigh: Callable[[_Item], int] | None = None
        self._weight = self._weighed = 0  # of the first items that wait, and how many those are
        self._changed = threading.Condition()
        self._waiting: list[_Item] = []
        self._wake_at = array("q", [1])  # at how many items the giver is to tell of them; a kernel reads it too
        self._ended = False
        self._failure: BaseException | None = None

    def weigh_by(self, weigh: Callable[[_Item], int]) -> None:
        self._weigh, self._wake_at[0] = weigh, 1

    def _weight_waiting(self) -> int:
        with self._changed:
            if not self._weigh:
                return len(self._waiting)
            added = self._waiting[self._weighed :]
            self._weight, self._weighed = self._weight + sum(map(self._weigh, added)), self._weighed + len(added)
            return self._weight

    def _is_full(self) -> bool:
        return self._weight_waiting() >= self._most and not self._ended

    def _tell(self) -> None:
        with self._changed:
            self._wake_at[0] = 1 if self._weigh or self._ended else self._most
            self._changed.notify_all()

    def _end(self, failure: BaseException | None = None) -> None:
        with self._changed:
            self._ended, self._failure, self._wake_at[0] = True, self._failure or failure, 0
            self._changed.notify_all()

    def pull(self, items: Iterable[Any], take: Callable[[Any], _Item]) -> None:
        """Queue a copy of each dict, and what `take` makes of any other item.

        A thread of its own waits on the iterator, since nothing can interrupt a generator or a read of a pipe.
        """
        threading.Thread(target=self._pull, args=(items, take), name="panewise-arrivals", daemon=True).start()

    def _pull(self, items: Iterable[Any], take: Callable[[Any], _Item]) -> None:
        waiting: list[Any] = self._waiting
        wake_at = np.frombuffer(self._wake_at, np.int64)
        try:
            for item in (rest := chain(items)):  # which stays ended, whatever the iterator would do
                waiting.append(item.copy() if type(item) is dict else take(item))
                if len(waiting) >= MANY_OBJECTS and type(item) is dict:
                    waiting += map(take, take_dicts(rest, waiting, wake_at)[:1])
                if len(waiting) >= self._wake_at[0]:
                    self._tell()
                    with self._changed:
                        self._changed.wait_for(lambda: not self._is_full())
                    if self._ended:
                        return
        except BaseException as error:
            self._end(error)
        self._end()

    def pull_async(self, items: AsyncIterable[_Item], loop: "AbstractEventLoop | None") -> Callable[[], Any]:
        """Iterate in a task of this loop, or of one on a thread of its own. Returns what cancels the task."""
        import asyncio

        if loop is not None:
            return asyncio.run_coroutine_threadsafe(self._pull_async(items), loop).cancel
        ended = threading.Event()

        async def until_ended() -> None:
            task = asyncio.ensure_future(self._pull_async(items))
            while not (ended.is_set() or task.done()):
                await asyncio.wait([task], timeout=_POLL_S)

        threading.Thread(target=asyncio.run, args=(until_ended(),), name="panewise-arrivals", daemon=True).start()
        return ended.set

    async def _pull_async(self, items: AsyncIterable[_Item]) -> None:
        import asyncio

        try:
            async for item in items:
                self._waiting.append(item)
                if len(self._waiting) >= self._wake_at[0]:
                    self._tell()
                    await asyncio.sleep(0)
                    while self._is_full():
                        await asyncio.sleep(_ASYNC_POLL_S)
                    if self._ended:
                        return
        except BaseException as error:
            self._end(error)
        self._end()

    def groups(self, stop: threading.Event, linger_s: float = 0.0) -> Iterator[list[_Item]]:
        """The items as they have come, after `linger_s` more for a group to fill, until they end or `stop`."""
        is_busy = False
        try:
            while not stop.is_set():
                wait_s = max(linger_s, _BUSY_LINGER_S) if is_busy else linger_s
                with self._changed:
                    self._wake_at[0] = 1
                    if self._changed.wait_for(lambda: self._waiting or self._ended, _POLL_S) and wait_s:
                        self._changed.wait_for(lambda: self._is_full() or self._ended, wait_s)
                    is_busy = self._weight_waiting() >= self._most // 4
                    last, group = self._ended, untracked(self._waiting.copy())
                    del self._waiting[: len(group)]
                    self._weight = self._weighed = 0
                    self._changed.notify_all()
                if group:
                    yield group
                if last:
                    if self._failure is not None:
                        raise self._failure
                    return
        finally:
            self._end()
