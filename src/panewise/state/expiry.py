"""Keys that live only so long after their last row, by the wall clock or in event time."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from weakref import WeakMethod

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Ints, frozen
from panewise.kernels import keyed
from panewise.state.keyed import KeyedState
from panewise.windows.state import Ttl


class Expiry:
    """Gives rows their keys' ids, and has each key forgotten before a row that finds it expired.

    In event time that is judged row by row, so it cannot matter how rows are cut into batches, or when keys are swept.
    """

    def __init__(self, state: KeyedState, ttl: Ttl | None, forget: Callable[[Ints], None]) -> None:
        """`forget` is a method of the owner. It is held weakly, so that state is freed as soon as its operator is."""
        self._keys, self._ttl, self._owner = state.keys, ttl, WeakMethod(forget)
        if ttl:
            self._timers = state.timers("ttl", state.keys)
            self._due, self._seen = state.keys.column(np.int64), state.keys.column(np.int64)

    def _forget(self, keys: Ints) -> None:
        if forget := self._owner():
            forget(keys)

    def parts(
        self, columns: Sequence[pa.Array], times: Ints, row_watermarks: Ints, now: int
    ) -> Iterator[tuple[int, int, Ints]]:
        """Stretches of the rows, as (start, stop, keys), in none of which a key expires. There is at least one."""
        ttl, length = self._ttl, len(times)
        if ttl and ttl.time == "processing":
            self._forget(self._timers.pop(now)[0])
        keys = self._keys.intern(columns, length)
        if ttl and ttl.time == "event" and length:
            yield from self._in_event_time(columns, keys, np.maximum(times, row_watermarks), ttl.duration_ms)
            return
        if ttl:
            self._timers.set(keys, now + ttl.duration_ms)
        yield 0, length, keys

    def _in_event_time(
        self, columns: Sequence[pa.Array], keys: Ints, clocks: Ints, ttl_ms: int
    ) -> Iterator[tuple[int, int, Ints]]:
        self._due.values[keys], is_set = self._timers.dues(keys)
        self._seen.values[keys] = np.where(is_set, -1, 0)
        dues, (expired, cuts) = np.empty(len(keys), np.int64), np.empty((2, len(keys)), np.bool_)
        keyed.outlive(keys, frozen(clocks), ttl_ms, self._due.values, self._seen.values, dues, expired, cuts)
        for start, stop in pairwise([0, *np.flatnonzero(cuts).tolist(), len(keys)]):
            own = [column[start:stop] for column in columns]
            if expired[start:stop].any():
                gone = self._keys.find(own, stop - start)[expired[start:stop]]
                self._forget(gone[gone != 0])
                keys = self._keys.intern(own, stop - start)
            else:
                keys = keys[:stop]  # only the first stretch can begin with no expiry
            self._timers.set(keys, dues[start:stop])
            yield start, stop, keys

    def sweep(self, watermark: int) -> None:
        if self._ttl and self._ttl.time == "event":
            self._forget(self._timers.pop(watermark)[0])

    def has_expired(self, key: Ints, now: int) -> bool:
        """Whether the wall clock has ended the life of this one key, which no batch has come to sweep."""
        if self._ttl is None or self._ttl.time != "processing":
            return False
        dues, is_set = self._timers.dues(key)  # it has none if it is older than the time to live
        return bool(is_set[0] and dues[0] <= now)

    def next_wakeup(self) -> int | None:
        return self._timers.earliest() if self._ttl and self._ttl.time == "processing" else None
