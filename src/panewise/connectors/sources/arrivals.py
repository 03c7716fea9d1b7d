"""Taking whatever has arrived from an iterator that blocks."""

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

_Item = TypeVar("_Item")
_POLL_S = 0.1


def arrivals(
    items: Iterable[_Item], weigh: Callable[[_Item], int], most: int, stop: threading.Event, linger_s: float = 0.0
) -> Iterator[list[_Item]]:
    """Yield the items in groups of about `most` weight, or smaller ones after `linger_s`, until they end or `stop`.

    A thread of its own waits on the iterator, since nothing can interrupt a user's generator or a read of a pipe.
    """
    changed = threading.Condition()
    waiting: list[_Item] = []
    weight, ended = 0, False
    failure: BaseException | None = None

    def full() -> bool:
        return weight >= most or ended

    def pull() -> None:
        nonlocal weight, ended, failure
        try:
            for item in items:
                with changed:
                    waiting.append(item)
                    weight += weigh(item)
                    if len(waiting) == 1 or weight >= most:
                        changed.notify()
                    while weight >= most and not ended:
                        changed.wait()
                    if ended:
                        return
        except BaseException as error:
            failure = error
        with changed:
            ended = True
            changed.notify()

    threading.Thread(target=pull, name="panewise-arrivals", daemon=True).start()
    try:
        while not stop.is_set():
            with changed:
                if changed.wait_for(lambda: waiting or ended, _POLL_S) and linger_s:
                    changed.wait_for(full, linger_s)
                group, last, weight = waiting.copy(), ended, 0
                waiting.clear()
                changed.notify()
            if group:
                yield group
            if last:
                if failure is not None:
                    raise failure
                return
    finally:
        with changed:
            ended = True
            changed.notify()
