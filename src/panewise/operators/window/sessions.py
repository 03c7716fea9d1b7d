"""The operator for session windows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Ints, frozen, grown
from panewise.columns.changes import DELETE, INSERT, UPDATE_AFTER
from panewise.columns.schema import Schema
from panewise.kernels import sessions, tape
from panewise.operators.accumulators.objects import Failure
from panewise.operators.accumulators.rehearsal import Held, Placing
from panewise.operators.contract import Answer, Batch, OperatorMetrics
from panewise.operators.gaps import gaps_ms
from panewise.operators.window.taped import Columns, TapedOperator, record, scratch
from panewise.windows.grid import FOREVER, NEVER
from panewise.windows.kinds import Session
from panewise.windows.windowing import Windowing


class SessionWindows(TapedOperator):
    cell_bytes = sessions.NODE.itemsize + 24

    def __init__(
        self, windowing: Windowing, input: Schema, metrics: OperatorMetrics, *, live: bool, withdraws: bool = False
    ) -> None:
        self._withdraws = withdraws
        super().__init__(windowing, input, metrics, live=live)

    def _clear(self) -> None:
        super()._clear()
        at = record(sessions.HEAD, watermark=NEVER, lateness=self._windowing.lateness_ms, withdraws=self._withdraws)
        self._sessions = sessions.Sessions(
            np.zeros(1, sessions.NODE),
            np.zeros(0, np.int32),
            np.zeros((0, 2), np.int64),
            np.zeros((5, 0), np.int64),
            np.zeros((0, 3), np.int64),
            at,
        )

    def _bytes(self) -> tuple[int, int]:
        needed, held = super()._bytes()
        return needed, held + 16 * int(self._sessions.at["deadlines"])  # merged sessions leave entries behind

    def _make_room(self, rows: int) -> None:
        nodes, roots, deadlines, results, replaced, at = self._sessions
        count, used = self._live_slots + rows, self._tape.at["slots"]
        nodes = grown(nodes, self._reserve(count + rows, tape.SLACK + 3 * count), used)
        self._sessions = sessions.Sessions(
            nodes,
            grown(roots, 2 * len(self._keys)),
            grown(deadlines, at["deadlines"] + rows, at["deadlines"]),
            scratch(results, tape.SLACK),
            grown(replaced, 2 * count if at["lateness"] else 0, 0),
            at,
        )

    def _run(
        self, keys: Ints, starts: Ints, ends: Ints, row_watermarks: Ints, lifted: list[Any] | None
    ) -> Iterator[tuple[Columns | None, Ints, bool]]:
        """Run the kernel over rows, with `row_watermarks` before each and after the last.

        Yields aggregates with their sessions, and whether those are the last.
        """
        at, self._skipped = self._sessions.at, np.empty(len(keys), np.int64)
        at["skipped"] = row = 0

        def blame(failure: Failure) -> str:
            if failure.row is not None:
                return self._describe(keys[failure.row], starts[failure.row], ends[failure.row])
            return "while merging sessions" if failure.result is None else self._describe(*results[:3, failure.result])

        while row <= len(keys):
            self._make_room(len(keys) - row)
            at["replaced"] = 0
            row = sessions.run(
                self._sessions,
                self._tape,
                keys,
                frozen(starts),
                frozen(ends),
                frozen(row_watermarks),
                row,
                self._skipped,
            )
            results = self._sessions.results[:, : self._tape.at["results"]].copy()
            yield None if lifted is None else self._play(lifted, blame), results, row > len(keys)

    def _process(self, batch: Batch) -> Iterator[Batch]:
        kind = self._windowing.kind
        assert isinstance(kind, Session)
        batch, gaps = gaps_ms(kind, batch, self._metrics)
        row_watermarks, at = np.append(batch.row_watermarks, batch.watermark), self._sessions.at
        rounds = self._run(
            self._numbers(batch.rows),
            batch.times,
            batch.times + gaps,
            row_watermarks,
            self._accumulator_set.lift(batch.rows),
        )
        for measures, (keys, starts, ends, result_watermarks, withdrawing), done in rounds:
            self._watermark = int(at["watermark"])
            if measures is not None:
                bounds = [self._session_bounds(bound) for bound in (starts, ends)]
                firings = np.where(withdrawing, 2, result_watermarks >= ends - 1)
                columns = self._window_columns(keys, bounds, ends - 1, measures, firings)
                if self._windowing.revisable:
                    replaced = self._sessions.replaced[: at["replaced"]]
                    replaced = replaced[np.lexsort((replaced[:, 1], replaced[:, 0]))]
                    changes = _CHANGES[firings]
                    columns.append(self._replaces(replaced, (keys, starts, ends), changes))
                reached = int(result_watermarks.max(initial=self._watermark))
                yield self._results(columns, keys, ends - 1, result_watermarks, reached, batch.now)
            elif done:
                yield self._nothing(self._watermark, batch.now)
        self._metrics.accepted += len(batch) - int(at["skipped"])
        self._metrics.reject(batch, self._skipped[: at["skipped"]], "late")

    def _nodes(self, role: int) -> tuple[Ints, Any]:
        nodes = self._sessions.nodes
        slots = np.flatnonzero(nodes["role"][: self._tape.at["slots"]] == role)
        return slots, nodes

    def _open_sessions(self) -> tuple[Ints, Ints]:
        slots, nodes = self._nodes(sessions.OPEN)
        return nodes["key"][slots], nodes["value"][slots]

    def _tables(self) -> dict[str, pa.Table]:
        tables = {}
        for name, role in _ROLES.items():
            slots, nodes = self._nodes(role)
            accumulators = slots if role == sessions.OPEN else None
            tables[name] = self._table(
                nodes["key"][slots], accumulators, start=nodes["value"][slots], end=nodes["end"][slots]
            )
        return tables

    def _load(self, tables: dict[str, pa.Table]) -> None:
        at = self._sessions.at
        at["watermark"] = self._watermark
        for name, role in _ROLES.items():
            at["restoring"] = role
            for saved, keys, (starts, ends) in self._parts(tables[name], "start", "end"):
                lifted = self._accumulator_set.load(saved) if role == sessions.OPEN else None
                for _ in self._run(keys, starts, ends, np.full(len(keys) + 1, self._watermark), lifted):
                    pass
        at["restoring"] = 0

    def _slots_of(self, key: int) -> Ints:
        """A key's open sessions, in order."""
        nodes, roots = self._sessions.nodes, self._sessions.roots
        found = [int(root) for root in roots[2 * key : 2 * key + 1] if root]
        for slot in found:  # which grows
            found += filter(None, (int(nodes["left"][slot]), int(nodes["right"][slot])))
        return np.array(sorted(found, key=nodes["value"].__getitem__), np.int64)

    def _placing(self, batch: Batch) -> Placing:
        def held(key: int) -> list[Held]:
            nodes = self._sessions.nodes
            return [Held(int(nodes["value"][at]), int(nodes["end"][at]), at) for at in self._slots_of(key).tolist()]

        assert isinstance(self._windowing.kind, Session)
        usable, gaps = gaps_ms(self._windowing.kind, replace(batch, origin=None, ids=None), OperatorMetrics())
        ends = batch.times.copy()
        ends[slice(None) if usable.ids is None else usable.ids] += gaps
        return Placing(self._numbers(batch.rows), batch.times, ends, held, self._accumulator_set)

    def ask(self, keys: Sequence[pa.Array], now: int) -> Answer | None:
        if (key := self._keys.find(keys)) is None or not len(slots := self._slots_of(key)):
            return None
        nodes = self._sessions.nodes
        numbers = np.arange(len(slots))
        _, measures = self._peek(np.array([slots, numbers, numbers]).T.copy(), -1, len(slots))
        bounds = nodes["value"][slots], nodes["end"][slots]
        shown = [self._session_bounds(bound) for bound in bounds]
        return Answer(self._bounds(*shown) | measures, bounds[1] - 1, shown[0])

    def open_rows(self) -> int:
        slots, nodes = self._nodes(sessions.OPEN)
        return int(self._accumulator_set.rows.at(slots[nodes["fired"][slots] == 0]).sum())

    def quiet_until(self) -> int:
        kind, due = self._windowing.kind, self.next_due()
        assert isinstance(kind, Session)
        if kind.gap_from or self._windowing.has_own_aggregates:
            return NEVER
        return min(self._watermark + kind.gap_ms, FOREVER if due is None else due)

    def next_due(self) -> int | None:
        return int(self._sessions.deadlines[0, 0]) if self._sessions.at["deadlines"] else None


_CHANGES = np.array([INSERT, UPDATE_AFTER, DELETE])  # by firing; a late result may follow one with the same bounds
_ROLES = {"sessions": sessions.OPEN, "published": sessions.PUBLISHED}
