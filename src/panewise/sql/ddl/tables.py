"""Tables that CREATE TABLE declares. One is opened only by a statement that reads or writes it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa

from panewise.columns.schema import spelled_among
from panewise.columns.types import TEXT, is_text
from panewise.errors import UnknownColumn, UsageError
from panewise.expr.coercion import common_type
from panewise.expr.expression import Dialect, Formula
from panewise.immutable import immutable
from panewise.operators.projection import Star
from panewise.plan.endpoints import PlanProperties, Reading, Sink, Source
from panewise.plan.node import Node, Scan, is_live
from panewise.plan.relational import Compute
from panewise.planner.binder import declared_result
from panewise.sql.ddl.connectors import checked, sink_of, source_of
from panewise.sql.ddl.options import Columns, is_true
from panewise.sql.parsing.kinds import length_of
from panewise.sql.parsing.syntax import CreateTable, Insert, SqlType, Term, column
from panewise.sql.queries.positional import renamed
from panewise.sql.queries.relation import Context
from panewise.sql.queries.timing import Watermark

_WRITABLE = ("timestamp", "headers", "topic")


def _zoned(kind: pa.DataType, zone: str) -> pa.DataType:
    return pa.timestamp(kind.unit, zone) if pa.types.is_timestamp(kind) and kind.tz else kind


@immutable(eq=False)
class _Stored(Compute):
    """Casts columns to a table's types. They keep their names, and so their meaning."""

    merges_keys: bool = False  # whether the casts may give two results one key

    def renamed(self, column: str | None) -> str | None:
        return column if any(name == column for name, _ in self.named) else None

    @property
    def properties(self) -> PlanProperties:
        return replace(super().properties, upsert_key=None) if self.merges_keys else super().properties


def _may_merge_keys(node: Node, kinds: dict[str, pa.DataType]) -> bool:
    """Whether two of the changing results could have one key in these types, as 1.2 and 1.4 have as integers."""
    properties = node.properties
    keys = [key for key in properties.upsert_key or () if key != properties.rank and not is_text(kinds.get(key, TEXT))]
    if not (keys and properties.changelog and is_live(node)) or properties.firing:
        return False
    schema = declared_result(node)
    return not (schema and all(_holds(kinds[key], schema.find(key).type) for key in keys))


def _holds(kind: pa.DataType, source: pa.DataType) -> bool:
    return bool(kind == source or (not pa.types.is_floating(kind) and common_type(kind, source) == kind))


@immutable(eq=False)
class Declared:
    table: CreateTable
    source: Source | None = None  # given for the same name from outside the script, in place of the connector's

    def __post_init__(self) -> None:
        table, names = self.table, [definition.name for definition in self.table.columns]
        for index, definition in enumerate(table.columns):
            if definition.name in names[:index]:
                raise definition.place.error(f"{table.name!r} has two columns named {definition.name!r}.")
        if not (table.query or any(definition.type for definition in table.columns)):
            raise table.place.error(f"{table.name!r} needs at least one column with a type.")
        timed = [table.watermark[0]] if table.watermark else []
        for term in (*timed, *(column(name, table.place) for name in (*table.primary_key, *table.partitioned_by))):
            if not table.query and str(term.name).casefold() not in map(str.casefold, names):
                raise UnknownColumn(str(term.name), names, str(term.place))
        self._watermark()
        if table.options or not self.source:
            with self._placed():
                checked(table.options)

    @contextmanager
    def _placed(self) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            raise self.table.place.error(str(error)) from None

    def _watermark(self) -> Watermark | None:
        if not self.table.watermark:
            return None
        time, rest = self.table.watermark
        delay_ms = 0
        while rest.op == "-" and rest.args[1].op == "INTERVAL" and not rest.args[1].value.months:
            delay_ms, rest = delay_ms + rest.args[1].value.ms, rest.args[0]
        if rest.op == "TIMESTAMPADD" and len(rest.args) == 3 and rest.args[1].op == "NEGATIVE":
            length = length_of(Term("TEXT", (), f"{rest.args[1].args[0]} {rest.args[0]}", rest.place))
            delay_ms, rest = (delay_ms + length.ms, rest.args[2]) if length and length.ms else (delay_ms, rest)
        if not rest.means(time) or delay_ms < 0:
            raise rest.place.unsupported("This watermark", f"Write {time}, or {time} - INTERVAL '5' SECOND.")
        return Watermark(time.name, delay_ms)

    def _stored(self, zone: str) -> list[tuple[str, pa.DataType]]:
        return [(own.name, _zoned(own.type.arrow, zone)) for own in self.table.columns if own.type]

    def _spelled(self, name: str) -> str:
        return spelled_among([own.name for own in self.table.columns], name)

    def _columns(self, zone: str, *, written: bool = False, upserts: bool = False) -> Columns:
        table = self.table
        key, partitioned_by = (tuple(map(self._spelled, names)) for names in (table.primary_key, table.partitioned_by))
        strict = [own.type.field(own.name) for own in table.columns if own.type and not own.metadata]
        return Columns(
            pa.schema(self._stored(zone)),
            pa.schema([own.with_nullable(own.nullable and own.name not in key) for own in strict]),
            {
                own.name: own.metadata
                for own in table.columns
                if own.metadata and not (written and (own.virtual or own.metadata not in _WRITABLE))
            },
            key,
            partitioned_by,
            upserts,
            {own.name: own.type.length for own in table.columns if own.type and own.type.length},
        )

    def node(self, context: Context, reading: Reading) -> Node:
        columns = self.table.columns
        schema = pa.schema([pa.field(*stored) for stored in self._stored(reading.zone)])
        with self._placed():
            upserts = context.settings.given.get("table.exec.source.cdc-events-duplicate") == "true"
            source = self.source or source_of(self.table.options, self._columns(reading.zone, upserts=upserts))
        clocked = any(own.computed and own.computed.op == "PROCTIME" for own in columns)
        if (self.table.watermark or clocked or context.timing.has_default) and not context.settings.batch:
            source = source.watermarked()
        options = {} if self.source else self.table.options
        nulls_bad = any(is_true(options, name) for name in options if name.endswith(".ignore-parse-errors"))
        node: Node = Scan((), source, replace(reading, declared=schema, nulls_bad=nulls_bad))
        if len(schema) < len(columns):
            # A star for the stored columns that come first lets those that nothing uses go unread.
            first = next(index for index, own in enumerate(columns) if own.computed)
            alike = len({own.name.casefold() for own in columns}) < len(columns)  # `T` would replace a star's `t`
            dialect, rest = Dialect(reading.zone, "all"), columns if alike else columns[first:]
            star = [] if alike else [Star(without=tuple(own.name for own in rest))]
            node = Compute(
                (node,), (*star, *((own.name, Formula(own.computed or column(own.name), dialect)) for own in rest))
            )
        context.primary_keys[node] = self.table.primary_key
        context.timing.tables[node] = None if context.settings.batch and not source.live else self._watermark()
        return node

    def filled(self, insert: Insert, node: Node, zone: str) -> tuple[Node, Sink]:
        """The rows of a query as this table's, and where they go."""
        with self._placed():
            sink = sink_of(self.table.options, columns := self._columns(zone, written=True))
        if self.table.query and not self.table.columns:
            return node, sink
        virtual = {own.name for own in self.table.columns if own.metadata} - columns.metadata.keys()
        stored = {name: kind for name, kind in self._stored(zone) if name not in virtual}
        listed = list(map(self._spelled, insert.columns))
        for name in listed:
            if name not in stored:
                raise UnknownColumn(name, list(stored), str(insert.target.place))
        fixed = {self._spelled(name): value for name, value in insert.partition}
        for name, value in fixed.items():
            if name not in columns.partitioned_by:
                raise value.place.error(f"{self.table.name!r} is not PARTITIONED BY {name!r}.")
            if name in listed:
                raise value.place.error(f"{name!r} has a value in PARTITION, so leave it out of the list of columns.")
        given = listed or [name for name in stored if name not in fixed]
        node = renamed(node, [(name, None) for name in given], zone, insert.target.place)
        values = [
            (name, column(name, insert.target.place) if name in given else fixed.get(name, Term("NULL")), kind)
            for name, kind in stored.items()
        ]
        flags = [] if self.table.primary_key else filter(None, (node.properties.firing, node.properties.replaces))
        casts = [(name, Formula(Term("CAST", (value,), SqlType(kind)), Dialect(zone))) for name, value, kind in values]
        merges = bool(self.table.primary_key) and _may_merge_keys(node, stored)
        return _Stored((node,), (*casts, *((flag, Formula(column(flag))) for flag in flags)), merges_keys=merges), sink
