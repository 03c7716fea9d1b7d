"""Avro messages: bare records of a known schema, or records behind a schema registry's id."""

from collections.abc import Callable
from dataclasses import field, replace

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Bools, Bytes, Ints, bytes_of, column_of, valid_of
from panewise.columns.required import EVERYTHING, RequiredColumns
from panewise.columns.values import batch_of, column_from, plain, struct_of, values_in
from panewise.connectors.avro.decoding import AvroDecoder, interleaved
from panewise.connectors.avro.registry import Refused, Registry
from panewise.connectors.avro.schema import AvroType, parse_schema
from panewise.connectors.formats.base import Format, MessageFormat, legible
from panewise.connectors.server import Unavailable, persist
from panewise.errors import InputError, UsageError
from panewise.immutable import immutable
from panewise.kernels.avro import SHORT
from panewise.operators.contract import Original
from panewise.plan.endpoints import Control, Parsed

_HEADING = 5  # a zero, and the schema's id in four bytes
_NO_ID = "The message does not begin with a schema's id. For Avro with no registry, use the format avro."
_HAS_ID = "The message begins with a schema registry's id. Use the format avro-confluent."


def record_type(root: AvroType) -> AvroType:
    if [branch.kind for branch in root.branches] != ["record"]:
        raise UsageError(f"The Avro schema is of a {root.kind}, but rows need a record.")
    return root


def rows_of(records: pa.Array) -> pa.RecordBatch:
    members = zip(records.type, records.flatten(), strict=True) if pa.types.is_struct(records.type) else ()
    return batch_of(list(members), len(records))


def contents_of(rows: pa.RecordBatch) -> list[object]:
    """The rows as the rejects output shows them."""
    records = struct_of(list(zip(rows.schema, rows.columns, strict=True)), np.ones(len(rows), np.bool_))
    return list(map(plain, values_in(pa.field("", records.type), records)))


def cause_of(fault: int) -> str:
    if fault >= 0:
        return "The Avro record ends before its bytes do, so it is not of this schema."
    damage = "is cut short" if fault == SHORT else "has a value that cannot be"
    return f"The Avro record {damage}, or is of another schema."


@immutable
class Avro(MessageFormat):
    """With a registry, `schema` is the reader's: its fields' aliases and defaults apply to what writers wrote."""

    schema: str | None = None
    registry: Registry | None = None
    declared: pa.Schema | None = None
    control: Control | None = field(default=None, compare=False)
    _schemas: dict[int, AvroType] = field(default_factory=dict, compare=False, repr=False)
    _decoders: dict[tuple[int, frozenset[str]], AvroDecoder] = field(default_factory=dict, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.schema:
            self._schemas[-1] = record_type(parse_schema(self.schema))
        elif not self.registry:
            raise UsageError("Avro messages do not hold their schema. Give it as schema=, or use avro-confluent.")

    @property
    def open_ended(self) -> bool:  # type: ignore[override]
        return self.registry is not None

    def connected(self, control: Control) -> Format:
        try:
            if self.registry:
                self.registry.greet()
        except (Refused, Unavailable) as cause:
            raise InputError(f"Cannot use {self.registry}: {cause}. Check its address and the login.") from None
        return replace(self, control=control, _schemas={}, _decoders={})

    def parse_messages(self, values: pa.Array, position: Callable[[int], str], required: RequiredColumns) -> Parsed:
        offsets, data = bytes_of(values)
        lines = np.flatnonzero(valid_of(values))
        starts, ends = offsets[lines], offsets[lines + 1]
        causes: dict[int, str] = {}
        ids = np.full(len(lines), -1)
        if self.registry:
            ids = _ids(data, starts, ends)
            causes = dict.fromkeys(lines[(ids < 0) & (ends > starts)].tolist(), _NO_ID)
            lines, starts, ends, ids = (part[ids >= 0] for part in (lines, starts + _HEADING, ends, ids))
        parts, kept = [], []
        for id in ids[:1].tolist() if (ids == ids[:1]).all() else np.unique(ids).tolist():
            mine = np.flatnonzero(ids == id)
            try:
                records, sound, faults = self._decode(id, data, starts[mine], ends[mine], required)
            except UsageError as error:
                causes |= dict.fromkeys(lines[mine].tolist(), str(error))
                continue
            causes |= zip(lines[mine][~sound].tolist(), faults, strict=True)
            parts.append(records)
            kept.append(lines[mine][sound])
        lines = np.sort(np.concatenate([lines[:0], *kept]), kind="stable")
        places = [np.searchsorted(lines, some) for some in kept] if len(parts) != 1 else []
        records = parts[0] if len(parts) == 1 else interleaved(parts, places, len(lines))
        if records.null_count:  # a schema may allow a null in place of the record
            lines, records = lines[valid_of(records)], records.drop_null()

        def origin(indices: Ints) -> list[Original]:
            whole = self.parse_messages(values.take(column_of(lines[indices])), str, EVERYTHING).rows
            return list(map(Original, map(position, lines[indices].tolist()), contents_of(whole)))

        broken = [(Original(position(at), legible(values[at].as_py())), cause) for at, cause in sorted(causes.items())]
        return Parsed(rows_of(records), origin, broken, lines=lines)

    def _decode(
        self, id: int, data: Bytes, starts: Ints, ends: Ints, required: RequiredColumns
    ) -> tuple[pa.Array, Bools, list[str]]:
        """The sound records, which messages those are, and what is wrong with each of the others."""
        root = self._writers_schema(id)
        names = {name: self._readers_name(name) for name in root.branches[0].names}
        wanted = frozenset(name for name, ours in names.items() if required.hint_for(ours) is not None)
        if (id, wanted) not in self._decoders:
            declared = None if self.declared is None else pa.struct(self.declared)
            self._decoders[id, wanted] = AvroDecoder(root, wanted.__contains__, declared)

        def accept(reached: Ints) -> Bools:
            """Bare records may have gained fields at their end, as Flink allows."""
            whole: Bools = reached == ends
            return whole if self.registry or whole.all() else whole | ~_look_framed(data, starts, ends)

        runs = np.stack([starts, ends, np.ones(len(starts), np.int64)], 1)
        records, reached, sound = self._decoders[id, wanted].decode(data, runs, accept)
        faults = list(map(cause_of, reached[~sound].tolist()))
        if faults and not self.registry:
            framed = _look_framed(data, starts[~sound], ends[~sound]).tolist()
            faults = [_HAS_ID if is_framed else fault for is_framed, fault in zip(framed, faults, strict=True)]
        return self._as_read(records) if self.registry and self.schema else records, sound, faults

    def _writers_schema(self, id: int) -> AvroType:
        if id not in self._schemas and (registry := self.registry):
            try:
                found = persist(lambda: registry.schema(id), registry, self.control or Control(), reading=True)
            except Refused as refusal:
                if refusal.status in (401, 403):
                    raise InputError(f"Cannot read schema {id} from {registry}: {refusal}. Check the login.") from None
                raise UsageError(f"Schema {id} is not in {registry}: {refusal}.") from None
            self._schemas[id] = record_type(found)
        return self._schemas[id]

    def _readers_name(self, name: str) -> str:
        fields = self._schemas[-1].branches[0].fields if self.schema else ()
        known = [each["name"] for each in fields if name == each["name"]]
        return next(iter(known + [each["name"] for each in fields if name in each.get("aliases", ())]), name)

    def _as_read(self, records: pa.Array) -> pa.Array:
        given = dict(zip(map(self._readers_name, records.type.names), records.flatten(), strict=True))
        members, first = [], column_of(np.zeros(len(records), np.int64))
        for each in self._schemas[-1].branches[0].fields:
            name = each["name"]
            column = given[name] if name in given else column_from(name, [each.get("default")])[1].take(first)
            members.append((pa.field(name, column.type), column))
        return struct_of(members, valid_of(records))


def _ids(data: Bytes, starts: Ints, ends: Ints) -> Ints:
    """The schema's id that each message begins with, or -1."""
    ids, long_enough = np.full(len(starts), -1), ends - starts >= _HEADING
    at = starts[long_enough]
    headings = np.zeros(len(at), np.int64)
    for byte in range(_HEADING):
        headings = headings << 8 | data[at + byte]
    ids[long_enough] = np.where(headings >> 32 == 0, headings, -1)
    return ids


def _look_framed(data: Bytes, starts: Ints, ends: Ints) -> Bools:
    ids = _ids(data, starts, ends)
    return np.asarray((ids > 0) & (ids < 1 << 24))
