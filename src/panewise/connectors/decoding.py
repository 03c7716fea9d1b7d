"""The one place where rows enter: columns get their types, and rows that cannot be read are set aside."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import column_of, zeros
from panewise.columns.changes import OP_FIELD, UPDATE_BEFORE, ops_of, repaired, with_ops, without_ops
from panewise.columns.readers.base import Draft, Findings, Reader, Spellings, within_limit
from panewise.columns.readers.declared import DeclaredReader
from panewise.columns.readers.inferred import Inference
from panewise.columns.required import RequiredColumns
from panewise.columns.schema import Field, Schema
from panewise.columns.types import TEXT
from panewise.columns.values import SURPLUS, batch_of
from panewise.connectors.widening_rows import first_widening, part_of
from panewise.errors import InputError, UnknownColumn
from panewise.immutable import immutable
from panewise.operators.contract import Batch, OperatorMetrics, Original
from panewise.plan.endpoints import Broken, Control, Parsed, RawChunk
from panewise.plan.node import Scan
from panewise.windows.grid import NEVER

LOOK_AHEAD_ROWS = 1_000_000
_NO_ROWS = Parsed(batch_of([], 0), lambda indices: [])


@immutable
class Prepared:
    raw_chunk: RawChunk
    parsed: Parsed
    drafts: dict[str, Draft]  # of the needed columns
    undecided: Sequence[str] = ()  # fields that stand in for one in another letter case, unless that has come already


class _Layout(NamedTuple):
    schema: pa.Schema
    needed: list[tuple[int, pa.Field, Reader]]
    undecided: list[str]


class Decoder:
    def __init__(self, scan: Scan, required: RequiredColumns, *, scouting: bool = False) -> None:
        self._scan, reading = scan, scan.reading
        self._source, self._required, self._declared = scan.source, required, reading.declared
        self._inference = Inference(
            required,
            reading.zone,
            reading.time_unit,
            reading.time_format,
            loose=scan.source.open_ended,
            live=scan.source.live,
            scouting=scouting,
        )
        self._may_look_ahead = self._source.in_files and self._declared is None
        self._passed_over: set[str] = set()
        self._nulls_bad = reading.nulls_bad
        self._with_nulled = set[str]()  # the columns of which that has been said
        self._readers: dict[str, Reader] = {}
        self._names: list[str] = []  # of the batches' columns
        self._order: list[str] = []
        self._types: list[pa.DataType] = []
        self._long: list[bool] = []
        self.schema = Schema(open_ended=scan.open_ended, growing=scan.open_ended)
        self._layout: _Layout | None = None  # of the last chunk
        self.read = 0
        self._spellings = Spellings(self._declared.names if self._declared is not None else [])
        if self._declared is not None:
            self._take_names(self._declared.names)

    def end(self) -> None:
        self.schema = replace(self.schema, blank=not (self._names or self.read))

    @property
    def has_lone_value(self) -> bool:
        """Whether a column's type rests on a single value, so that its reader must see the next."""
        return any("one value" in reader.learnt for reader in self._readers.values())

    def schema_of(self, batch: Batch) -> Schema:
        """That of a batch that it gave earlier, or of one that only passes time."""
        if self.schema.arrow.equals(batch.rows.schema) or not batch.rows.num_columns:
            return self.schema
        return self.schema.as_found(batch.rows.schema, None)

    def prepare(self, raw_chunk: RawChunk) -> Prepared:
        """Parse a chunk and do what can be done without knowing earlier chunks. Safe on several threads at once."""
        parsed = _NO_ROWS if raw_chunk.parse is None else raw_chunk.parse()
        layout = self._layout
        if layout is None or not layout.schema.equals(parsed.rows.schema, check_metadata=True):
            layout = self._layout = self._layout_of(parsed.rows.schema)
        drafts = {field.name: reader.draft(field, parsed.rows.column(index)) for index, field, reader in layout.needed}
        return Prepared(raw_chunk, parsed, drafts, layout.undecided)

    def _layout_of(self, schema: pa.Schema) -> _Layout:
        names, undecided = schema.names, []
        if self._source.open_ended and self._declared is None:
            exact = {column.name for column in self._required.hints} | self._readers.keys()
            undecided = [name for name in names if name.casefold() in self._required.uses and name not in exact]
        needed = [
            (index, field, reader)
            for index, field in enumerate(schema)
            if field.name not in undecided and (reader := self._reader(self._spelling(field.name, schema), names))
        ]
        return _Layout(schema, needed, undecided)

    def _decided(self, prepared: Prepared) -> Prepared:
        rows, drafts = prepared.parsed.rows, prepared.drafts
        for name in prepared.undecided:
            if reader := self._reader(name, [*rows.schema.names, *self._names]):
                drafts, self._layout = drafts | {name: reader.draft(rows.field(name), rows[name])}, None
        return Prepared(prepared.raw_chunk, prepared.parsed, drafts) if prepared.undecided else prepared

    def admit(self, prepared: Prepared, metrics: OperatorMetrics, now: int, *, tentative: bool = False) -> Batch:
        """Finish a chunk. Called in the order of the chunks. `tentative` says that `reconsider` will follow."""
        return self._batch(prepared, *self._settled(prepared, metrics.notice, tentative), metrics, now)

    def admit_in_steps(
        self, prepared: Prepared, metrics: OperatorMetrics, now: int, *, tentative: bool = False
    ) -> Iterator[Batch]:
        """As `admit`, but the values do not depend on how the rows were gathered.

        On a live input, and past the first rows of files, a column widens at the very row that needs it. Within those
        rows it looks ahead, where that could matter. Each batch must be dealt with before the next is asked for.
        """
        while (self._source.live or self._source.in_files) and self._declared is None:
            prepared, names, notices = self._decided(prepared), self._names, list[str]()
            marks = [reader.mark() for reader in map(self._reader, prepared.drafts) if reader]
            columns, faults = self._settled(prepared, notices.append, tentative)
            count, looks_ahead = len(prepared.parsed.rows), self._must_look_ahead()
            by_row = count > 1 and (self._source.live or self.read + count > LOOK_AHEAD_ROWS)
            if not looks_ahead and (not by_row or [column.type for column in columns] == self._types):
                for notice in notices:
                    metrics.notice(notice)
                yield self._batch(prepared, columns, faults, metrics, now)
                return
            texts = {name for name, column in zip(self._names, columns, strict=True) if self._stays_text(name, column)}
            for undo in marks:
                undo()
            self._names, self._order = names, []
            if looks_ahead:
                self._look_ahead(texts)
                prepared = self.prepare(replace(prepared.raw_chunk, parse=partial(replace, prepared.parsed)))
                continue
            readers = {name: reader for name in prepared.drafts if (reader := self._reader(name))}
            row = first_widening(readers, prepared.parsed, self._required)
            ops = prepared.parsed.ops
            if row is not None and ops is not None and ops[row - 1] == UPDATE_BEFORE:  # an update stays whole
                row = row - 1 if row > 1 else row + 1
            if row is None or row >= len(prepared.parsed.rows):
                break
            first, prepared = (
                self.prepare(replace(prepared.raw_chunk, parse=partial(part_of, prepared.parsed, part)))
                for part in (slice(0, row), slice(row, None))
            )
            yield self.admit(first, metrics, now, tentative=tentative)
        yield self.admit(prepared, metrics, now, tentative=tentative)

    def _must_look_ahead(self) -> bool:
        """Whether a later word could show that values such as 1.50 and n/a were text, and should have stayed so."""
        if not self._may_look_ahead or self.read >= LOOK_AHEAD_ROWS:
            return False
        return any(reader.has_respelled for reader in list(self._readers.values()))

    def _stays_text(self, name: str, column: pa.Array) -> bool:
        """Words for null alone may yet be followed by numbers."""
        return column.type == TEXT and not (name in self._readers and self._readers[name].has_respelled)

    def _look_ahead(self, texts: set[str]) -> None:
        """Give the columns that are passed on the types that they have after the input's first rows.

        `texts` are known to be text already.
        """
        self._may_look_ahead = False
        scout = Decoder(self._scan, self._required, scouting=True)
        scout._passed_over = texts
        with suppress(InputError):  # reading it in earnest will say so
            for raw_chunk in self._source.read(self._required, None, Control()):
                parsed = raw_chunk.parse() if raw_chunk.parse else _NO_ROWS
                if scout.read + len(parsed.rows) > LOOK_AHEAD_ROWS:
                    parsed = part_of(parsed, slice(0, LOOK_AHEAD_ROWS - scout.read))
                scout._settled(scout.prepare(RawChunk(partial(replace, parsed))), lambda notice: None, False)
                scout.read += len(parsed.rows)
                if scout.read >= LOOK_AHEAD_ROWS:
                    break
        for name, own in scout._readers.items():
            if (reader := self._reader(name, scout._names)) and (own.has_respelled or reader.has_respelled):
                reader.restore(own.state())

    def _settled(
        self, prepared: Prepared, notice: Callable[[str], None], tentative: bool
    ) -> tuple[list[pa.Array], dict[int, str]]:
        """The columns, and why rows are unreadable."""
        parsed, drafts = prepared.parsed, self._decided(prepared).drafts
        findings = Findings(notice, {}, tentative, self.read)
        if self._declared is not None and self._source.open_ended:
            spelled = self._spellings.of(parsed.rows.schema.names)
            drafts = {spelled[name]: draft for name, draft in drafts.items() if name in spelled}
        if not self._names:
            self._take_names([name for name in parsed.rows.schema.names if name != SURPLUS])
        if not drafts.keys() <= set(self._names):
            drafts = {self._spelling(name, parsed.rows.schema): draft for name, draft in drafts.items()}
            self._names = within_limit(self._names, {name: draft.column for name, draft in drafts.items()}, findings)
        # The strictest columns go first, so that a row that they refuse has no say in the others' types.
        if len(self._order) != len(self._names):
            self._order = sorted(self._names, key=lambda name: -(self._required.hint_for(name, self._names) or 0))
        settled = {name: self._column(name, drafts.get(name), parsed, findings) for name in self._order}
        return [settled[name] for name in self._names], findings.faults

    def _batch(
        self, prepared: Prepared, columns: list[pa.Array], faults: dict[int, str], metrics: OperatorMetrics, now: int
    ) -> Batch:
        parsed, count = prepared.parsed, prepared.parsed.rows.num_rows
        types, long = [column.type for column in columns], list(map(self._is_long, self._names))
        if types != self._types or long != self._long or (self._source.changes and not types):
            fields = [*map(self._field, self._names, types), *([OP_FIELD] if self._source.changes else [])]
            self._types, self._long, self.schema = types, long, self.schema.with_fields(fields)
        if self._source.changes:
            columns = [*columns, column_of(np.zeros(count, np.int8) if parsed.ops is None else parsed.ops)]
        rows = pa.RecordBatch.from_arrays(columns, schema=self.schema.arrow) if columns else batch_of([], count)
        untimed = zeros(count)
        batch = Batch(rows, untimed, untimed, NEVER, now, None, parsed.origin, None, prepared.raw_chunk.progress)
        self.read += count + len(parsed.broken)
        if faults or parsed.broken:
            return self._set_aside(batch, parsed.broken, faults, metrics)
        return batch

    def reconsider(self, batches: Sequence[Batch], metrics: OperatorMetrics) -> list[Batch] | None:
        """All the batches so far, read again if the first values of a column were not like the later ones."""
        for name in self._names:
            columns = (batch.rows[name] for batch in batches if name in batch.rows.schema.names)
            if (reader := self._reader(name)) and (field := reader.reconsider(columns)):
                return [self._read_again(batch, reader, field, metrics) for batch in batches]
        return None

    def _read_again(self, batch: Batch, reader: Reader, field: pa.Field, metrics: OperatorMetrics) -> Batch:
        if (index := batch.rows.schema.get_field_index(reader.name)) < 0:
            return batch
        findings = Findings(metrics.notice)
        column = reader.settle(reader.draft(field, batch.rows.column(index)), findings)
        batch = replace(batch, rows=batch.rows.set_column(index, reader.name, column))
        return self._set_aside(batch, (), findings.faults, metrics) if findings.faults else batch

    def state(self) -> dict[str, Any]:
        readers = {name: reader.state() for name in self._names if (reader := self._reader(name))}
        return {
            "read": self.read,
            "columns": list(self._names),
            "readers": readers,
            "spelled": self._spellings.state(),
            "may look ahead": self._may_look_ahead,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.read, self._names = state["read"], list(state["columns"])
        self._order = []
        self._may_look_ahead &= state.get("may look ahead", False)
        self._spellings.restore(state.get("spelled", []))
        for name, saved in state["readers"].items():
            if reader := self._reader(name):
                reader.restore(saved)

    def _spelling(self, name: str, beside: pa.Schema) -> str:
        """The name of the known column that this one is. Headers and declarations may differ in letter case."""
        if name in self._names or (self._source.open_ended and self._declared is None):
            return name
        alike = [known for known in self._names if known.casefold() == name.casefold() and known not in beside.names]
        return alike[0] if len(alike) == 1 else name

    def _reader(self, name: str, beside: Sequence[str] = ()) -> Reader | None:
        if name in self._readers:
            return self._readers[name]
        use = self._required.hint_for(name, beside or self._names)
        if (
            use is None
            or name in self._passed_over
            or (self._declared is not None and name not in self._declared.names)
        ):
            return None
        if self._declared is not None:
            return self._readers.setdefault(
                name, DeclaredReader(name, self._declared.field(name).type, self._inference)
            )
        return self._readers.setdefault(name, self._inference.reader(name, use, beside or self._names))

    def _take_names(self, names: list[str]) -> None:
        """If a needed name is not among these, all are kept, so that an error can list them."""
        lacking = not self._required.uses.keys() <= {name.casefold() for name in names}
        self._names = [name for name in names if lacking or self._required.hint_for(name, names) is not None]

    def _field(self, name: str, kind: pa.DataType) -> Field:
        if self._declared is not None:
            return Field(name, self._declared.field(name).type, name, declared=True)
        learnt = reader.learnt if (reader := self._reader(name)) else {}
        mixed, decimal = bool(learnt.get("mostly numbers")), learnt.get("decimal", ".")
        return Field(name, kind, name, mostly_numbers=mixed, decimal=decimal, long=self._is_long(name))

    def _is_long(self, name: str) -> bool:
        return name in self._readers and bool(self._readers[name].learnt.get("long"))

    def _column(self, name: str, draft: Draft | None, parsed: Parsed, findings: Findings) -> pa.Array:
        reader, count = self._reader(name), parsed.rows.num_rows
        if reader is None:
            return pa.nulls(count, self._field(name, pa.null()).type)
        if draft is None:
            if not self._source.open_ended and name.casefold() in self._required.uses:
                cause = str(UnknownColumn(name, parsed.rows.schema.names))
                findings.faults.update(dict.fromkeys(range(count), cause))
            draft = reader.draft(pa.field(name, pa.null()), pa.nulls(count))
        elif findings.faults and self._declared is None:
            sound = np.ones(count, np.bool_)
            sound[list(findings.faults)] = False
            draft = reader.draft(draft.field, draft.column.take(column_of(np.arange(count), valid=sound)))
        return self._with_nulls(reader, draft, parsed, findings) if self._nulls_bad else reader.settle(draft, findings)

    def _with_nulls(self, reader: Reader, draft: Draft, parsed: Parsed, findings: Findings) -> pa.Array:
        own = Findings(findings.notice)
        column = reader.settle(draft, own)
        if own.faults and reader.name not in self._with_nulled:
            self._with_nulled.add(reader.name)
            row = min(own.faults)
            findings.notice(
                f"{parsed.origin(np.array([row]))[0].position}: {own.faults[row]} It and all like it are null, as "
                "ignore-parse-errors asks."
            )
        return column

    def _set_aside(self, batch: Batch, broken: Broken, faults: dict[int, str], metrics: OperatorMetrics) -> Batch:
        stops = not (self._source.live or self._source.skip_bad)
        bad = sorted(faults)[: 1 if stops else None]
        originals = batch.originals(np.array(bad, np.int64)) if bad else []
        rejects = [*zip(originals, (faults[row] for row in bad), strict=True), *broken]
        rejects.sort(key=lambda reject: _order(reject[0]))
        if stops:
            original, cause = rejects[0]
            raise InputError(
                f"{original.position}: {cause} To set such rows aside, give the source the option skip_bad=true "
                "(on the command line, SOURCE?skip_bad=true)."
            )
        metrics.rejected += len(rejects)
        for original, cause in rejects:
            metrics.on_reject([original], "unreadable", cause)
        kept = np.ones(len(batch), bool)
        kept[bad] = False
        rows = np.flatnonzero(kept)
        if bad and self._source.changes == "full":
            ops = repaired(ops_of(batch.rows), np.flatnonzero(kept))
            return batch.take(rows, with_ops(without_ops(batch.rows).take(column_of(rows)), ops))
        return batch.take(rows, None if batch.rows.num_columns else batch_of([], len(rows))) if bad else batch


def _order(original: Original) -> tuple[int, str]:
    """Positions within a chunk differ only in a number."""
    return len(original.position), original.position
