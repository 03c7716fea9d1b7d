"""The kernels take every result of a session to have been published. One that then overflows was not."""

from collections.abc import Collection, Sequence

import numpy as np

from panewise.columns.arrays import Ints
from panewise.columns.changes import DELETE, UPDATE_AFTER, UPDATE_BEFORE

_Bounds = tuple[int, int]
_ENTRY_BYTES = 400


class Unpublished:
    """For a result that was lost, it keeps those that stand in its stead. For the next, it keeps what that replaced."""

    FIELDS = ("start", "end", "lost", "old_start", "old_end")

    def __init__(self) -> None:
        self._results: dict[tuple[int, int, int], tuple[bool, list[_Bounds]]] = {}  # by key, start and end

    @property
    def nbytes(self) -> int:
        return len(self._results) * _ENTRY_BYTES

    def mended(self, replaced: Ints, sessions: Sequence[Ints], changes: Ints, lost: Collection[int]) -> Ints:
        """Sorted rows of (result, start, end), which name only what was published. `lost` are results that are not."""
        if not (lost or self._results):
            return replaced
        keys, starts, ends = sessions
        touched = np.flatnonzero(np.isin(keys, [*(key for key, _, _ in self._results), *keys[list(lost)]]))
        rows = []
        for result in touched.tolist():
            key, own = int(keys[result]), (int(starts[result]), int(ends[result]))
            first, last = replaced[:, 0].searchsorted([result, result + 1])
            named = [(start, end) for _, start, end in replaced[first:last].tolist()]
            if changes[result] in (UPDATE_BEFORE, DELETE):  # it is taken back as it was given
                standing = self._results.get((key, *own), (False, named))[1]
            else:
                earlier = named or ([own] if changes[result] == UPDATE_AFTER else [])
                standing = [bounds for each in earlier for bounds in self._take(key, each)]
                if result in lost or standing != earlier:
                    self._results[key, *own] = result in lost, standing
            rows += [(result, *bounds) for bounds in standing if bounds != own]
        others = replaced[~np.isin(replaced[:, 0], touched)]
        replaced = np.concatenate([others, np.array(rows, np.int64).reshape(-1, 3)])
        return replaced[np.argsort(replaced[:, 0], kind="stable")]

    def _take(self, key: int, bounds: _Bounds) -> list[_Bounds]:
        """What stands for a result that is being superseded."""
        lost, standing = self._results.pop((key, *bounds), (False, []))
        return standing if lost else [bounds]

    def saved(self, keys: Ints, starts: Ints) -> tuple[Ints, dict[str, Ints]]:
        """The keys and FIELDS of what these open sessions may need. Each result has a row with empty old bounds."""
        earliest: dict[int, int] = {}
        for key, start in zip(keys.tolist(), starts.tolist(), strict=True):
            earliest[key] = min(start, earliest.get(key, start))
        rows = [
            (key, start, end, lost, *bounds)
            for (key, start, end), (lost, standing) in self._results.items()
            if start >= earliest.get(key, end)
            for bounds in [(0, 0), *standing]
        ]
        own, *fields = np.array(rows, np.int64).reshape(-1, 1 + len(self.FIELDS)).T
        return own, dict(zip(self.FIELDS, fields, strict=True))

    def load(self, keys: Ints, fields: Sequence[Ints]) -> None:
        for key, start, end, lost, old_start, old_end in np.stack([keys, *fields], 1).tolist():
            _, standing = self._results.setdefault((key, start, end), (bool(lost), []))
            if old_start < old_end:
                standing.append((old_start, old_end))
