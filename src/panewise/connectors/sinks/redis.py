"""The Redis sink: a hash with the latest result of each key, or a sorted set with the latest ranking.

The latest is that of the window which ends last, so a straggler that re-fires an old window does not turn a
dashboard back. A changelog with no windows is held whole: a hash for each row, or a sorted set for each ranking.

An epoch goes in short calls, so that the server serves others between them, and the last call records it. Updates
assign and never add up, so an epoch that was cut short is simply sent again from its start.
"""

import json
import math
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from panewise.columns.arrays import Ints, column_of, valid_of, values_of
from panewise.columns.changes import OP
from panewise.columns.types import is_number
from panewise.connectors.databases import redis
from panewise.connectors.encoders.base import JsonLines, slices
from panewise.connectors.encoders.value_text import decoded, filled, joined, literal, present, text_of
from panewise.connectors.server import Address, Unavailable
from panewise.connectors.sinks.changes import as_one, netted, retracted, signs
from panewise.connectors.sinks.server_writer import ServerWriter
from panewise.errors import OutputError, UsageError
from panewise.immutable import immutable
from panewise.plan.endpoints import Delivery, PlanProperties, Sink, Writer

_CALL_ITEMS, _CALL_CHARACTERS = 4000, 1 << 18  # a few milliseconds of the server's time; Lua unpacks under 8000 values
# A script is atomic. KEYS: the epoch of each job; the window end that each name shows. It returns 0 if a later attempt
# at the epoch has begun. Redis checks `maxmemory` only at a script's first write, and only if that can take memory.
_SCRIPT = """
local job, epoch, attempt, command = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local first, last, writing = ARGV[5] == '1', ARGV[6] == '1', job .. ':writing'
if tonumber(redis.call('HGET', KEYS[1], job) or 0) >= tonumber(epoch) then return 1 end
if not first and redis.call('HGET', KEYS[1], writing) ~= attempt then return 0 end
redis.call('HSET', KEYS[1], writing, attempt)
for _, update in ipairs(cjson.decode(ARGV[7])) do
  local name, time, whole, items, gone = unpack(update)
  local shown = tonumber(redis.call('HGET', KEYS[2], name) or '')
  if not shown or shown <= tonumber(time) then
    if whole or shown ~= tonumber(time) then redis.call('UNLINK', name) end
    if #gone > 0 then redis.call('ZREM', name, unpack(gone)) end
    if #items > 0 then redis.call(command, name, unpack(items)) end
    if time == '0' and redis.call('EXISTS', name) == 0 then
      redis.call('HDEL', KEYS[2], name)
    else
      redis.call('HSET', KEYS[2], name, time)
    end
  end
end
if last then
  redis.call('HSET', KEYS[1], job, epoch)
  redis.call('HDEL', KEYS[1], writing)
end
return 1
"""


@immutable
class RedisSink(Sink):
    address: Address
    prefix: str = "results"

    @staticmethod
    def parse(url: str, options: Mapping[str, Any]) -> "RedisSink":
        address = redis.address_of(url, options)
        return RedisSink(address, str(address.options.get("table") or "results"))

    def __str__(self) -> str:
        return f"{self.address}?table={self.prefix}"

    def check(self, properties: PlanProperties) -> None:
        if properties.changelog and properties.upsert_key is None and not _is_ranking(properties):
            raise UsageError(
                f"These results change after they are given, and {self} needs a key by which to replace them. "
                "Select the columns that they are grouped by, or write them to a database or a file."
            )

    def open(self, delivery: Delivery) -> Writer:
        return _RedisWriter(self, delivery).opened()


@dataclass
class _Update:
    time: int
    whole: bool = False  # whether it replaces what the name holds for the same window, rather than adding to it
    items: list[str] = field(default_factory=list)  # fields and values, or scores and members, in turn
    gone: list[str] = field(default_factory=list)  # members to remove first


class _RedisWriter(ServerWriter):
    def __init__(self, sink: RedisSink, delivery: Delivery) -> None:
        super().__init__(sink, delivery)
        self._address, self._prefix = sink.address, sink.prefix
        self._manifest = [f"panewise:epochs:{sink.prefix}", f"panewise:times:{sink.prefix}"]
        self._client: Any = None

    def connect(self) -> None:
        self._client = redis.connect(self._address)

    def disconnect(self) -> None:
        if self._client is not None:
            self._client.close()
            self._client = None

    def translated(self) -> AbstractContextManager[None]:
        return redis.translated(self._address, OutputError, f"write to {self.sink}")

    def last_epoch(self) -> int:
        return int(self._client.hget(self._manifest[0], self.delivery.job_id) or 0)

    def commit(self, epoch: int, results: Iterable[pa.RecordBatch]) -> None:
        properties = self.delivery.properties
        ranking = _is_ranking(properties)
        if ranking and properties.changelog:
            updates = self._changed_rankings([batch for batch in results if len(batch)])
        else:
            updates = self._updates(results, ranking)
        calls = _calls(updates)
        common = (*self._manifest, self.delivery.job_id, epoch, uuid.uuid4().hex, "ZADD" if ranking else "HSET")
        for number, call in enumerate(calls, 1):
            payload = json.dumps(call, ensure_ascii=False)
            if not self._client.eval(_SCRIPT, 2, *common, int(number == 1), int(number == len(calls)), payload):
                raise Unavailable("another run of this job is writing the same results")

    def _updates(self, results: Iterable[pa.RecordBatch], ranking: bool) -> dict[str, _Update]:
        properties = self.delivery.properties
        keys = properties.rank_within if ranking else properties.keys
        if properties.changelog or (properties.upsert_key is not None and not (keys or ranking)):
            keys = tuple(name for name in properties.upsert_key or () if name not in (properties.start, properties.end))
        updates: dict[str, _Update] = {}
        for rows in slices(results):
            names, times = _labels(rows, keys, self._prefix), _times(rows, properties)
            latest = _latest(names, times, every=ranking)
            rows, names = rows.take(column_of(latest)), names.take(column_of(latest))
            shown = rows.drop_columns(OP) if properties.changelog else rows
            changes = _standings(shown, properties) if ranking else _fields(shown)
            for name, time, (whole, items), gone in zip(
                names.to_pylist(), times[latest].tolist(), changes, retracted(rows, properties).tolist(), strict=True
            ):
                known, items = updates.get(name), [] if gone else items
                if known is None or known.time < time or (whole and known.time == time):
                    updates[name] = _Update(time, whole, items)
                elif known.time == time:
                    known.items += items
        return updates

    def _changed_rankings(self, results: list[pa.RecordBatch]) -> dict[str, _Update]:
        """A member that moves is retracted at one place and added at another, in either order."""
        if not results:
            return {}
        properties, changes = self.delivery.properties, as_one(results)
        names, times = _labels(changes, properties.rank_within, self._prefix), _times(changes, properties)
        latest = column_of(_latest(names, times, every=True))
        updates = {
            name: _Update(time)
            for name, time in zip(
                names.take(latest).to_pylist(), column_of(times).take(latest).to_pylist(), strict=True
            )
        }
        changes = changes.take(latest)
        rows, counts = netted(changes.drop_columns(OP), signs(retracted(changes, properties)))
        names = _labels(rows, properties.rank_within, self._prefix).to_pylist()
        for name, count, (_, items) in zip(names, counts.tolist(), _standings(rows, properties), strict=True):
            if count > 0:
                updates[name].items += items
            else:
                updates[name].gone.append(items[1])
        return updates


def _is_ranking(properties: PlanProperties) -> bool:
    return bool(properties.ranked_by or properties.rank)


def _calls(updates: Mapping[str, _Update]) -> list[list[tuple[str, str, bool, list[str], list[str]]]]:
    """The updates in portions of bounded size. Only a long ranking is cut, and its best rows go first."""
    calls: list[list[tuple[str, str, bool, list[str], list[str]]]] = [[]]
    count = characters = 0
    for name, update in updates.items():
        first_item = max(len(update.gone) - 1, 0) // _CALL_ITEMS * _CALL_ITEMS  # items go with the last of the gone
        for start in range(0, first_item + (len(update.items) or 1), _CALL_ITEMS):
            if count >= _CALL_ITEMS or characters >= _CALL_CHARACTERS:
                calls.append([])
                count = characters = 0
            gone = update.gone[start : start + _CALL_ITEMS]
            items = update.items[start - first_item :][:_CALL_ITEMS] if start >= first_item else []
            calls[-1].append((name, str(update.time), update.whole and start == 0, items, gone))
            count += 2 + len(items) + len(gone)
            characters += len("".join(items + gone))
    return calls


def _labels(rows: pa.RecordBatch, keys: Iterable[str], *prefix: str) -> pa.Array:
    """Keys joined by colons, escaped so that different keys never get one label."""
    parts = [pa.repeat(literal(text), len(rows)) for text in prefix]
    columns = [text_of(rows[name]) for name in keys]
    for text in columns:
        for special in present(text, b"\\:" if len(columns) > 1 else b"\\"):
            text = pc.replace_substring(text, special, "\\" + special)
        parts.append(filled(text, "\\N"))
    return joined(*parts, between=":")


def _times(rows: pa.RecordBatch, properties: PlanProperties) -> Ints:
    """What orders results, in milliseconds. Without it, the order of arrival does."""
    name = properties.end or properties.start or (None if properties.changelog else properties.time)
    if name is None or not pa.types.is_timestamp(rows[name].type):
        return np.zeros(len(rows), np.int64)
    column = rows[name].cast(pa.timestamp("ms", rows[name].type.tz), safe=False)
    return values_of(column, np.int64) * valid_of(column)


def _latest(names: pa.Array, times: Ints, every: bool) -> Ints:
    """The rows of each name's latest window: all of them, or the last."""
    coded = names.dictionary_encode()
    codes = values_of(coded.indices, np.int32)
    newest = np.full(len(coded.dictionary), np.iinfo(np.int64).min)
    np.maximum.at(newest, codes, times)
    rows = np.flatnonzero(times == newest[codes])
    return rows if every else rows[::-1][np.unique(codes[rows][::-1], return_index=True)[1]]


def _fields(rows: pa.RecordBatch) -> Iterator[tuple[bool, list[str]]]:
    names = rows.schema.names
    for values in zip(*(text_of(column).to_pylist() for column in rows.columns), strict=True):
        yield True, [item for pair in zip(names, values, strict=True) if pair[1] is not None for item in pair]


def _standings(rows: pa.RecordBatch, properties: PlanProperties) -> Iterator[tuple[bool, list[str]]]:
    keys = [name for name in properties.keys if name not in properties.rank_within]
    members = _labels(rows, keys) if keys else JsonLines().records(rows)
    measure = next(
        (name for name in (properties.ranked_by, properties.rank) if name and is_number(decoded(rows[name]).type)), None
    )
    scores = decoded(rows[measure]).cast(pa.float64(), safe=False).to_pylist() if measure else [0.0] * len(rows)
    ranks = rows[properties.rank].to_pylist() if properties.rank else [None] * len(rows)
    for member, score, rank in zip(members.to_pylist(), scores, ranks, strict=True):
        yield rank == 1, ["-inf" if score is None or math.isnan(score) else repr(score), member]
