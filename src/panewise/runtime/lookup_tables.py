"""Reading a lookup's table: its plan runs in a dataflow of its own, whose results stay in memory."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from panewise.columns.arrays import empty_rows
from panewise.columns.required import RequiredColumns
from panewise.columns.schema import Schema
from panewise.columns.widening import conform, widened
from panewise.connectors.tables.base import Changed, Session, Table
from panewise.immutable import immutable
from panewise.operators.contract import Batch
from panewise.operators.join.lookup import TableReader, TableRows
from panewise.plan.endpoints import Control, RawChunk
from panewise.plan.node import Node, Scan, walk
from panewise.plan.outputs import Output
from panewise.plan.relational import Compute
from panewise.plan.watermarks import AssignWatermarks
from panewise.planner.physical import Exchange, PhysicalPlan, logical_plan
from panewise.runtime.endpoints import SourceState
from panewise.windows.grid import FOREVER
from panewise.windows.limits import check_fits

if TYPE_CHECKING:
    from panewise.runtime.dataflow import Dataflow


@immutable(eq=False, kw_only=True)
class _TableOutput(Output):
    columns: RequiredColumns

    def required(self, after: RequiredColumns, side: int) -> RequiredColumns:
        return self.columns


class _Run:
    """A dataflow, and the rows that have come out of it."""

    def __init__(self, flow: "Dataflow", budget: int) -> None:
        self.flow, self._schema, self._parts = flow, Schema(), list[pa.RecordBatch]()
        self._budget, self._bytes = budget, 0
        flow.divert(Exchange(flow.plan.outputs[0], 0), self._take)

    def _take(self, batch: Batch, schema: Schema) -> tuple[()]:
        if batch.rows.num_columns or len(batch) or not len(self._schema):
            self._schema = widened(self._schema, schema)
            self._parts.append(batch.rows)
            self._bytes += batch.rows.nbytes
            way_out = "Put it in a database such as SQLite, which is asked by key"
            check_fits("A table that a lookup holds whole", self._bytes, self._budget, way_out)
        return ()

    def feed(self, source: SourceState, chunks: Iterable[RawChunk]) -> None:
        for chunk in chunks:
            list(self.flow.feed(source, source.prepare(chunk), 0))

    def end(self, source: SourceState) -> None:
        list(self.flow.advance(source, 0, FOREVER))
        list(self.flow.settle())

    def rows(self) -> TableRows:
        arrow, parts, self._parts, self._bytes = self._schema.arrow, self._parts, [], 0
        return TableRows(
            self._schema, pa.concat_batches([empty_rows(arrow), *(conform(part, arrow) for part in parts)])
        )


class LookupTable(TableReader):
    def __init__(
        self,
        table: Node,
        required: Callable[[Sequence[str]], RequiredColumns],
        control: Control,
        start: Callable[[PhysicalPlan], "Dataflow"],
        budget: int,
    ) -> None:
        self._root, self._control, self._start, self._budget = table, control, start, budget
        self._required_beside = required
        self._read_for(required(()))
        sources = [step.source for step in self._plan.sources]
        self._sessions = {source: Session(source, control) for source in sources if isinstance(source, Table)}
        self.is_database = bool(self._sessions)
        self.can_be_asked = self.is_database and all(map(_is_row_by_row, walk(table)))
        self._repeatable = all(source.replayable for source in sources)

    def _read_for(self, required: RequiredColumns) -> None:
        self._required, self.latest = required, None
        self._plan = PhysicalPlan(logical_plan([_TableOutput((self._root,), columns=required)]))
        self._by_key: _Run | None = None

    def meet(self, names: Sequence[str]) -> None:
        if (required := self._required_beside(names)) != self._required:
            self._read_for(required)

    def __str__(self) -> str:
        return ", ".join(str(step.source) for step in self._plan.sources)

    def check(self) -> None:
        """A database that cannot be reached when the job starts is a mistake."""
        for session in self._sessions.values():
            session.opened()

    def close(self) -> None:
        for session in self._sessions.values():
            session.close()

    def whole(self) -> TableRows:
        while True:
            with suppress(Changed):  # while the connection was lost
                run = _Run(self._start(self._plan), self._budget)
                for state in run.flow.sources:
                    run.feed(state, self._chunks(state))
                    run.end(state)
                return run.rows()

    def _chunks(self, state: SourceState) -> Iterable[RawChunk]:
        if isinstance(state.source, Table):
            return self._sessions[state.source].scan(state.step.required)
        return state.source.read(state.step.required, None, self._control)

    def version(self) -> object:
        found = []
        for path in (path for step in self._plan.sources if self._repeatable for path in step.source.files()):
            with suppress(OSError):
                stat = os.stat(path)
                found.append((path, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
        return found

    def is_larger(self, rows: int) -> bool:
        return any(session.is_larger(rows) for session in self._sessions.values())

    def asked_by(self, names: Sequence[str]) -> Sequence[str]:
        [source, *_] = self._sessions
        stored = {own: name for name in names if (own := _stored_as(self._root, name))}
        return [stored[own] for own in source.asked_by(list(stored))]

    def fetch(self, names: Sequence[str], keys: Sequence[tuple[Any, ...]]) -> TableRows:
        self._by_key = self._by_key or _Run(self._start(self._plan), self._budget)
        [state], [session] = self._by_key.flow.sources, self._sessions.values()
        stored = [_stored_as(self._root, name) or name for name in names]
        self._by_key.feed(state, [session.fetch(state.step.required, stored, keys)])
        return self._by_key.rows()


def _is_row_by_row(node: Node) -> bool:
    return isinstance(node, Scan | Compute) or (isinstance(node, AssignWatermarks) and node.time is None)


def _stored_as(node: Node, name: str) -> str | None:
    """The column of the database's table of which a column is a copy."""
    if isinstance(node, Compute):
        made = [value.name for own, value in node.named if own.casefold() == name.casefold()]
        if made and (made[0] is None or made[0].casefold() != name.casefold()):
            return made[0] and _stored_as(node.inputs[0], made[0])
    return _stored_as(node.inputs[0], name) if node.inputs else name
