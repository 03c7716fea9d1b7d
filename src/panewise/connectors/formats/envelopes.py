"""Changes to a table as Debezium, Canal and Maxwell report them: each record is an envelope around some rows."""

import re
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import field, replace
from functools import reduce
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from panewise.columns.arrays import Bools, Ints, column_of, true_of, valid_of, values_of
from panewise.columns.changes import DELETE, INSERT, UPDATE_AFTER, UPDATE_BEFORE, Ops, repaired
from panewise.columns.nested import first_bytes, lists_of, objects_of
from panewise.columns.required import RequiredColumns, TypeHint
from panewise.columns.types import TEXT
from panewise.columns.values import MIXED, as_text, batch_of, items_in, mixed_field, with_nulls, written
from panewise.connectors.encoders.value_text import joined
from panewise.connectors.formats.base import Chunk, Format
from panewise.connectors.formats.lines import JsonLines
from panewise.immutable import immutable
from panewise.plan.endpoints import Control, Parsed

Column = tuple[pa.Field, pa.Array]
_UPDATE, _SKIP, _UNKNOWN = UPDATE_AFTER, 4, 5  # what an envelope does, besides INSERT and DELETE
_NO_OLD_ROW = (
    "The change lacks the row as it was. Give the source its primary_key, or in SQL a PRIMARY KEY and "
    "SET 'table.exec.source.cdc-events-duplicate' = 'true'; or give a PostgreSQL table REPLICA IDENTITY FULL."
)


class _Members:
    """The members of a column of objects, by dotted path."""

    def __init__(self, columns: Mapping[str, Column], count: int) -> None:
        self._columns, self.count = columns, count

    def inside(self, name: str) -> "_Members":
        objects = objects_of(*self[name])[0]
        return _Members(
            {each.name: (each, its) for each, its in zip(objects.type, objects.flatten(), strict=True)}, self.count
        )

    def __getitem__(self, path: str) -> Column:
        name, _, rest = path.partition(".")
        return (
            self.inside(name)[rest]
            if rest
            else self._columns.get(name, (pa.field(name, pa.null()), pa.nulls(self.count)))
        )

    def text(self, path: str) -> pa.Array:
        """Objects and arrays stay JSON."""
        field, column = self[path]
        if written(field) == MIXED and not (first_bytes(column) == ord('"')).any():
            return column
        return as_text(field, column)


class _Contents(NamedTuple):
    """The rows of some envelopes, as JSON objects or as structs."""

    owners: Ints  # the envelope of each
    before: pa.Array
    after: pa.Array


@immutable
class Envelopes(Format):
    """With a `key` the changes are upserts, which need no old row. `database` and `table` are regular expressions."""

    inner: Format = field(default_factory=JsonLines)
    key: tuple[str, ...] = ()
    database: str | None = None
    table: str | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)  # Flink's name for it, by column

    TOOL: ClassVar[str]
    VERB: ClassVar[str]  # the member that says what the change is
    MEANINGS: ClassVar[Mapping[str, int]]
    METADATA: ClassVar[Mapping[str, tuple[str, str]]]  # its path, and "text", "json" or the unit of a time
    FILTERS: ClassVar[tuple[str, str]] = ("database", "table")
    ROWS: ClassVar[tuple[str, str]] = ("data", "old")

    @abstractmethod
    def contents(self, members: _Members) -> _Contents: ...

    def connected(self, control: Control) -> Format:
        return replace(self, inner=self.inner.connected(control))

    def parse(self, chunk: Chunk, required: RequiredColumns) -> Parsed:
        return self._opened(self.inner.parse(chunk, self._needed()), required)

    def parse_messages(self, values: pa.Array, position: Callable[[int], str], required: RequiredColumns) -> Parsed:
        return self._opened(self.inner.parse_messages(values, position, self._needed()), required)

    def _needed(self) -> RequiredColumns:
        paths = [self.METADATA[kind][0] for kind in self.metadata.values()]
        paths += [self.VERB, *self.ROWS, "payload", *(self.FILTERS if self.database or self.table else ())]
        return RequiredColumns().using((path.partition(".")[0], TypeHint.VALUE) for path in paths)

    def _opened(self, outer: Parsed, required: RequiredColumns) -> Parsed:
        members = self._members(outer.rows)
        verbs = members.text(self.VERB)
        meanings = self._meanings(verbs, members)
        owners, before, after = self.contents(members)
        causes = self._faults(verbs, meanings, owners, before, after)
        meanings[list(causes)] = _SKIP
        meant = meanings[owners]
        # Each change has two places, for its old row and its new one.
        given = np.stack([np.isin(meant, (_UPDATE, DELETE)) & valid_of(before), np.isin(meant, (_UPDATE, INSERT))], 1)
        changes, sides = np.nonzero(given)
        ops = np.where((meant[changes] == _UPDATE) & (sides == 0), UPDATE_BEFORE, meant[changes]).astype(np.int8)
        owners = owners[changes]
        inner = self._rows(before, after, changes + sides * len(before), required)
        assert inner.lines is not None and outer.lines is not None
        for place in np.setdiff1d(np.arange(len(owners)), inner.lines) if inner.broken else ():
            causes[int(owners[place])] = inner.broken[0][1]
        rows, owners = inner.rows, owners[inner.lines]
        ops = repaired(ops, np.unique(inner.lines)) if inner.broken else ops
        if self.key:
            kept = ~_restated(rows, self.key, ops)
            ops = np.where(ops & 1, DELETE, UPDATE_AFTER).astype(np.int8)[kept]
            rows, owners = rows.filter(column_of(kept)), owners[kept]
        added = [self._described(name, members, owners) for name in self.metadata]
        own = [pair for pair in zip(rows.schema, rows.columns, strict=True) if pair[0].name not in self.metadata]
        faulty = outer.origin(np.array(list(causes), np.int64)) if causes else []
        broken = [*outer.broken, *zip(faulty, causes.values(), strict=True)]
        rows = batch_of(own + added, len(owners))
        return Parsed(rows, lambda indices: outer.origin(owners[indices]), broken, lines=outer.lines[owners], ops=ops)

    def _members(self, rows: pa.RecordBatch) -> _Members:
        """Kafka Connect may put the envelope in a `payload`, beside its schema."""
        top = _Members(
            {each.name: (each, column) for each, column in zip(rows.schema, rows.columns, strict=True)}, len(rows)
        )
        if top["payload"][1].null_count == len(rows):
            return top
        payload = top.inside("payload")
        if top[self.VERB][1].null_count == len(rows):
            return payload
        names = [name for name in self._needed().uses if name != "payload"]
        texts = {name: pc.coalesce(payload.text(name), top.text(name)) for name in names}
        is_json = {name: written(payload[name][0]) == MIXED or written(top[name][0]) == MIXED for name in names}
        fields = {name: mixed_field(name) if is_json[name] else pa.field(name, TEXT) for name in names}
        return _Members({name: (fields[name], texts[name]) for name in names}, len(rows))

    def _meanings(self, verbs: pa.Array, members: _Members) -> Ints:
        meanings = _by_text(verbs, lambda verb: self.MEANINGS.get(verb, _UNKNOWN), _UNKNOWN)
        for path, pattern in zip(self.FILTERS, (self.database, self.table), strict=True):
            if pattern:
                matches = re.compile(pattern).fullmatch
                meanings[_by_text(members.text(path), lambda name, test=matches: not test(name), 1) == 1] = _SKIP  # type: ignore[misc]
        return meanings

    def _faults(
        self, verbs: pa.Array, meanings: Ints, owners: Ints, before: pa.Array, after: pa.Array
    ) -> dict[int, str]:
        meant = meanings[owners]
        no_new = owners[np.isin(meant, (INSERT, _UPDATE)) & ~valid_of(after)]
        no_old = owners[((meant == DELETE) | ((meant == _UPDATE) & (not self.key))) & ~valid_of(before)]
        causes = dict.fromkeys(no_old.tolist(), _NO_OLD_ROW) | dict.fromkeys(no_new.tolist(), "The change has no row.")
        for at in np.flatnonzero(meanings == _UNKNOWN).tolist():
            verb = verbs[at].as_py()
            causes[at] = (
                f"The record has no {self.VERB!r}, so it is not a change from {self.TOOL}. Check the format."
                if verb is None
                else f"The change {verb!r:.40} is not an insert, an update or a delete, so it cannot be followed."
            )
        return causes

    @staticmethod
    def _rows(before: pa.Array, after: pa.Array, which: Ints, required: RequiredColumns) -> Parsed:
        """The rows at these places among the old ones and then the new."""
        if TEXT in (before.type, after.type):
            texts = pa.concat_arrays([before.cast(TEXT), after.cast(TEXT)]).take(column_of(which))
            return JsonLines().parse_messages(texts, str, required)
        from panewise.connectors.avro.decoding import interleaved
        from panewise.connectors.formats.avro import rows_of

        count = len(before)
        both = interleaved([before, after], [np.arange(count), np.arange(count, 2 * count)], 2 * count)
        return Parsed(rows_of(both.take(column_of(which))), lambda indices: [], lines=np.arange(len(which)))

    def _described(self, name: str, members: _Members, owners: Ints) -> Column:
        path, kind = self.METADATA[self.metadata[name]]
        if kind == "json":
            field, column = members[path]
            return field.with_name(name), column.take(column_of(owners))
        column = members.text(path).take(column_of(owners))
        if kind != "text":
            numbers = with_nulls(column, true_of(pc.match_substring_regex(column, r"^-?\d{1,15}$"))).cast(pa.int64())
            column = numbers.view(pa.timestamp(kind, "UTC")).cast(pa.timestamp("ms", "UTC"))
        return pa.field(name, column.type), column


def _by_text(texts: pa.Array, judge: Callable[[str], int], for_null: int) -> Ints:
    coded = texts.dictionary_encode("encode")
    answers = [for_null if text is None else judge(text) for text in coded.dictionary.to_pylist()]
    return np.array(answers, np.int64)[values_of(coded.indices, np.int32)]


def _restated(rows: pa.RecordBatch, key: tuple[str, ...], ops: Ops) -> Bools:
    """The old rows of updates that leave the key as it is."""
    olds, restated = np.flatnonzero(ops == UPDATE_BEFORE), np.zeros(len(rows), np.bool_)
    names = {name.casefold() for name in key}
    texts = [as_text(*pair) for pair in zip(rows.schema, rows.columns, strict=True) if pair[0].name.casefold() in names]
    same = (true_of(pc.equal(text.take(column_of(olds)), text.take(column_of(olds + 1)))) for text in texts)
    restated[olds] = reduce(np.logical_and, same, np.ones(len(olds), np.bool_))
    return restated


def _objects(field: pa.Field, column: pa.Array) -> pa.Array:
    """Structs, or JSON objects; any other value is null."""
    if pa.types.is_struct(column.type):
        return column
    if column.type != TEXT:
        return pa.nulls(len(column))
    return with_nulls(column, true_of(pc.starts_with(column, "{")))


def _overlaid(rows: pa.Array, old: pa.Array) -> pa.Array:
    """The rows as they were, given the old values of the members that changed. Of two equal keys the last stands."""
    rows, old = rows.cast(TEXT), old.cast(TEXT)
    empty = pc.or_kleene(*(pc.match_substring_regex(side, r"^\{\s*\}$") for side in (rows, old)))
    both = joined(pc.binary_replace_slice(rows, -1, 1 << 31, ","), pc.binary_replace_slice(old, 0, 1, ""))
    return with_nulls(pc.if_else(empty, rows, both), valid_of(old))


def _of_deletes(verbs: pa.Array, word: str, rows: pa.Array, old: pa.Array) -> pa.Array:
    """The old rows, for tools that give a deleted row where they give a new one."""
    is_delete = column_of(_by_text(verbs, word.__eq__, 0).astype(np.bool_))
    return pc.if_else(is_delete, rows.cast(TEXT), _overlaid(rows, old))


class Debezium(Envelopes):
    TOOL, VERB, ROWS, FILTERS = "Debezium", "op", ("after", "before"), ("source.db", "source.table")
    MEANINGS: ClassVar = {"c": INSERT, "r": INSERT, "u": _UPDATE, "d": DELETE, "m": _SKIP}
    METADATA: ClassVar = {
        "schema": ("schema", "text"),
        "ingestion-timestamp": ("ts_ms", "ms"),
        "source.timestamp": ("source.ts_ms", "ms"),
        "source.database": ("source.db", "text"),
        "source.schema": ("source.schema", "text"),
        "source.table": ("source.table", "text"),
        "source.properties": ("source", "json"),
    }

    def contents(self, members: _Members) -> _Contents:
        return _Contents(np.arange(members.count), _objects(*members["before"]), _objects(*members["after"]))


class Maxwell(Envelopes):
    TOOL, VERB = "Maxwell", "type"
    MEANINGS: ClassVar = {
        "insert": INSERT,
        "bootstrap-insert": INSERT,
        "update": _UPDATE,
        "delete": DELETE,
        **dict.fromkeys(("bootstrap-start", "bootstrap-complete"), _SKIP),
        **{f"{what}-{verb}": _SKIP for what in ("table", "database") for verb in ("create", "alter", "drop")},
    }
    METADATA: ClassVar = {
        "database": ("database", "text"),
        "table": ("table", "text"),
        "primary-key-columns": ("primary_key_columns", "json"),
        "ingestion-timestamp": ("ts", "s"),
    }

    def contents(self, members: _Members) -> _Contents:
        rows, old = _objects(*members["data"]), _objects(*members["old"])
        return _Contents(np.arange(members.count), _of_deletes(members.text("type"), "delete", rows, old), rows)


class Canal(Envelopes):
    """An envelope has a list of rows, and one of their old values."""

    TOOL, VERB = "Canal", "type"
    MEANINGS: ClassVar = {
        "INSERT": INSERT,
        "INIT": INSERT,
        "UPDATE": _UPDATE,
        "DELETE": DELETE,
        **dict.fromkeys(("CREATE", "ALTER", "ERASE", "RENAME", "CINDEX", "DINDEX", "QUERY", "GTID"), _SKIP),
    }
    METADATA: ClassVar = {
        "database": ("database", "text"),
        "table": ("table", "text"),
        "sql-type": ("sqlType", "json"),
        "pk-names": ("pkNames", "json"),
        "ingestion-timestamp": ("ts", "ms"),
        "event-timestamp": ("es", "ms"),
    }

    def contents(self, members: _Members) -> _Contents:
        lists = [lists_of(*members[name])[0] for name in ("data", "old")]
        (starts, rows), (old_starts, old) = map(items_in, lists)
        rows, old = _objects(lists[0].type.value_field, rows), _objects(lists[1].type.value_field, old)
        counts = np.where(valid_of(lists[0]), np.diff(starts), 1)  # one that has no list still shows its fault
        owners = np.repeat(np.arange(members.count), counts)
        places = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
        rows = rows.take(column_of(starts[owners] + places, valid=places < np.diff(starts)[owners]))
        old = old.take(column_of(old_starts[owners] + places, valid=places < np.diff(old_starts)[owners]))
        return _Contents(owners, _of_deletes(members.text("type").take(column_of(owners)), "DELETE", rows, old), rows)
