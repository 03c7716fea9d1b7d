"""Calling an async function on many rows at once. No call outlasts its batch, so a checkpoint has none to save."""

import inspect
import threading
from collections.abc import Awaitable, Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from panewise.errors import FunctionError, UsageError
from panewise.immutable import immutable
from panewise.operators.process.values import isolated
from panewise.windows.durations import Duration, millis, spell
from panewise.windows.state import shown_name

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

_ROUNDS = 20  # of calls in a step. Fewer are in flight while the last round ends
_GRACE_S = 5.0
_caller = threading.local()


@immutable
class Limits:
    concurrency: int = 100
    timeout_ms: int = 30_000

    @staticmethod
    def of(concurrency: int, timeout: Duration) -> "Limits":
        if not isinstance(concurrency, int) or concurrency < 1:
            raise UsageError(f"concurrency={concurrency!r} must be a whole number, 1 or more.")
        return Limits(concurrency, millis(timeout, "timeout", allow_zero=False))

    @property
    def step_rows(self) -> int:
        return _ROUNDS * self.concurrency


class Raised(NamedTuple):
    error: Exception


def is_async(function: Callable[..., Any]) -> bool:
    forms = function, type(function).__call__
    return any(map(inspect.iscoroutinefunction, forms)) or any(map(inspect.isasyncgenfunction, forms))


def use_loop(loop: "AbstractEventLoop") -> None:
    """Have the job that this thread drives await on a loop of the caller's, to which its clients may be bound."""
    _caller.loop = loop


@cache
def _own_loop() -> "AbstractEventLoop":
    """One for the process, so that a client that a function has made stays usable."""
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="panewise-async", daemon=True).start()
    return loop


def wait_for(call: Awaitable[Any]) -> None:
    """Finish one call, however long it takes."""
    import asyncio

    asyncio.run_coroutine_threadsafe(asyncio.wait_for(call, None), _own_loop()).result()


def awaited(
    function: Callable[[Any], Any],
    items: Sequence[Any],
    take_over: Callable[[Any], Any],
    limits: Limits,
    *,
    go_on: bool,
) -> list[Any]:
    """For each item in order, what the function gave, or `Raised`. Unless `go_on`, none starts after a failure."""
    if not items:
        return []
    import asyncio
    from concurrent.futures import wait

    results: dict[int, Any] = {}
    waiting, timeout_s = list(enumerate(items))[::-1], limits.timeout_ms / 1000

    async def call(item: Any) -> Any:
        made = function(item)
        if inspect.isasyncgen(made):
            return take_over([isolated(each) async for each in made])
        return take_over(await made if inspect.isawaitable(made) else made)

    async def work() -> None:
        while waiting:
            index, item = waiting.pop()
            deadline = asyncio.timeout(timeout_s)
            try:
                async with deadline:
                    results[index] = await call(item)
            except Exception as error:
                late = TimeoutError(f"no answer within the timeout of {spell(limits.timeout_ms)}")
                results[index] = Raised(late if deadline.expired() else error)
                if not go_on:
                    waiting.clear()

    async def work_together() -> None:
        await asyncio.gather(*(work() for _ in range(min(limits.concurrency, len(items)))))

    future = asyncio.run_coroutine_threadsafe(work_together(), getattr(_caller, "loop", None) or _own_loop())
    try:
        answered = 0
        while not wait([future], timeout_s + _GRACE_S).done:
            if len(results) == answered:
                raise FunctionError(
                    f"The event loop on which {shown_name(function)} runs has been blocked for longer than its timeout "
                    f"of {spell(limits.timeout_ms)}. Await whatever waits, or move it to asyncio.to_thread()."
                )
            answered = len(results)
        future.result()
    finally:
        future.cancel()
    return [results[index] for index in range(len(results))]
