"""The Kafka source. It assigns itself every partition, and keeps its offsets in the job's checkpoints."""

import re
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from panewise.columns.required import EVERYTHING, RequiredColumns
from panewise.columns.zones import epoch_ms
from panewise.connectors.formats.base import Format
from panewise.connectors.formats.choice import REGISTRY_OPTIONS, metadata_columns
from panewise.connectors.formats.raw import Raw
from panewise.connectors.kafka.client import CONNECT_S, Client, checked_metadata, kafka, kafka_address, topic_name
from panewise.connectors.kafka.commits import GroupCommits
from panewise.connectors.kafka.fetching import Event, fetcher_for
from panewise.connectors.kafka.messages import METADATA, KeyColumns, MessageParser, Messages
from panewise.connectors.kafka.partitions import (
    Cluster,
    Offsets,
    Partition,
    Silence,
    offsets_as_json,
    offsets_from,
)
from panewise.connectors.kafka.topic_ids import TopicIds
from panewise.connectors.server import Outage, Unavailable, check_options, names_in
from panewise.connectors.sources.options import Options
from panewise.errors import InputError, UsageError
from panewise.operators.contract import Progress
from panewise.plan.endpoints import Acknowledger, Control, RawChunk, Source
from panewise.windows.durations import millis

Place = str | int | dict[int, int]  # "earliest", "latest" or "committed"; epoch milliseconds; offsets by partition
_KEY = ("key", "key_format", "key_prefix", "key_options")
_OWN = ("start", "end", "pattern", "partition_idle", "discover_every", "metadata", "commit_offsets", "settings", *_KEY)
_RECORDS = (
    *("format", "names", "delimiter", "quote", "null", "decimal", "trim", "encoding", "skip_bad", "comments"),
    *("primary_key", "upserts", "database", "table", "schema", "declared", *REGISTRY_OPTIONS),
)
_DEFAULTS = {
    "group.id": "panewise",  # the client demands one, though nothing is committed to it
    "isolation.level": "read_committed",
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 10,  # the default pauses for a second whenever the job has fallen behind
    "queued.max.messages.kbytes": 16_384,
    "max.partition.fetch.bytes": 4 << 20,  # a backlog then comes in long runs of one partition
}
# No group is joined, and the survey tells of topics that go.
_HARMLESS = (
    "GROUP_AUTHORIZATION_FAILED",
    "UNKNOWN_TOPIC_OR_PART",
    "UNKNOWN_TOPIC_ID",
    "_UNKNOWN_PARTITION",
    "_UNKNOWN_TOPIC",
)
_TRUSTED_S = 0.1  # less than it takes to delete a topic, make it again, and have the consumer find it
_STARTING_S = 5  # how long a topic that was only just created may take to get its leaders


def _place(value: Any, name: str) -> Place:
    if value in ("earliest", "latest", "committed"):
        return str(value)
    with suppress(ValueError, TypeError):
        if isinstance(value, Mapping):
            return {int(number): int(offset) for number, offset in value.items()}
        if re.fullmatch(r"\d{1,9}:\d{1,18}(,\d{1,9}:\d{1,18})*", str(value)):
            return _place(dict(pair.split(":") for pair in value.split(",")), name)
        if re.fullmatch(r"0|\d{12,14}", str(value)):
            return int(value)
        return max(0, epoch_ms(value if isinstance(value, datetime) else datetime.fromisoformat(value)))
    raise UsageError(
        f"{name}={value!r} must be earliest, latest, committed, a time such as 2026-03-14T09:00Z or in epoch "
        "milliseconds, or offsets by partition such as 0:42,1:300."
    )


class KafkaSource(Source):
    def __init__(self, url: str, **options: Any) -> None:
        self.address, own = kafka_address(url, options)
        own = {name: value for name, value in own.items() if value is not None and name != "watermarked"}
        check_options(own, _OWN + _RECORDS, "a Kafka source")
        self._describe_messages(own)
        self.pattern = own.get("pattern")
        try:
            re.compile(self.pattern or "")
        except re.error as error:
            raise UsageError(f"pattern={self.pattern!r} is not a regular expression: {error}.") from None
        names = () if self.pattern else self.address.path.split(",")
        self.topics = tuple(dict.fromkeys(topic_name(name, self.address) for name in names))
        self.start = _place(own.get("start", "earliest"), "start")
        self.end = _place(own["end"], "end") if "end" in own else None
        if "committed" in (self.start, self.end) and "group.id" not in self.address.options:
            raise UsageError("Committed offsets are those of a consumer group. Name it with group.id=NAME.")
        idle = own.get("partition_idle", "10s")
        self.patience_s = None if idle == "never" else millis(idle, "partition_idle") / 1000
        self.discover_s = millis(own.get("discover_every", "10s" if self.pattern else "1s"), "discover_every") / 1000
        self._commits = str(own.get("commit_offsets", True)).lower() != "false"
        self.live, self.open_ended, self.skip_bad = self.end is None, self.format.open_ended, self.options.skip_bad

    def _describe_messages(self, own: dict[str, Any]) -> None:
        metadata, upserts = metadata_columns(own.get("metadata", {})), self.address.scheme == "upsert-kafka"
        key = names_in(own.get("key") or (own.pop("primary_key", ()) if upserts else ()))
        given = {name: value for name, value in own.items() if name in _RECORDS}
        if inner := {name: kind[6:] for name, kind in metadata.items() if kind.startswith("value.")}:
            given["metadata"] = inner
        self.metadata = checked_metadata({n: kind for n, kind in metadata.items() if n not in inner}, METADATA, "read")
        self.options = Options.of(given)
        self.format = self._format(self.options, own.get("format"))
        self.changes, self.primary_key, self.key = self.options.changes, self.options.primary_key, None
        if upserts:
            if self.changes or not key:
                raise UsageError(f"{self.address} needs a format of plain rows, and its key's columns, as in key=id.")
            self.changes, self.primary_key = "upsert", key
        if key:
            prefix, name = own.get("key_prefix", ""), own.get("key_format", "json" if upserts or key[1:] else "raw")
            registry = {option: own[option] for option in REGISTRY_OPTIONS if option in own}
            fields = [column.removeprefix(prefix) for column in key]
            options = Options.of({"format": name, "names": fields, **own.get("key_options", registry)})
            self.key = KeyColumns(self._format(options, name, is_key=True), key, prefix)

    def _format(self, options: Options, written: str | None, *, is_key: bool = False) -> Format:
        if options.format in ("csv", "tsv") and not options.names:
            raise UsageError(f"CSV messages have no header. Name the columns: {self.address}?format=csv&names=ts,page")
        declared = options.of_format.get("declared")
        if written == "raw" and (is_key or declared):
            if len(names := options.names or ()) != 1:
                raise UsageError(f"The raw format holds one column, and these are {list(names)}. Use json or csv.")
            return Raw(names[0], declared and declared.field(names[0]).type)
        return replace(options, header=False).records("jsonl", live=True, messages=True)

    def __str__(self) -> str:
        key = f", with {', '.join(self.key.names)} from the key" if self.key else ""
        return f"{self.address}{self.pattern or ''}{'' if self.live else f' up to {self.end}'}{self.options}{key}"

    def acknowledger(self, control: Control) -> Acknowledger | None:
        return GroupCommits(self.address, control) if self._commits and "group.id" in self.address.options else None

    @property
    def identity(self) -> str:
        return f"Kafka {self.pattern or sorted(self.topics)}"

    @property
    def reading_options(self) -> str:
        return f"{self.end} {self.options} {self.key and self.key.names}"

    def parser(self, required: RequiredColumns, control: Control) -> MessageParser:
        def begun(format: Format, needed: RequiredColumns) -> Format:
            format = format.connected(control)
            found = format.begin(b"", needed, str(self), control.notice)
            return found[0] if found else format

        key = self.key and replace(self.key, format=begun(self.key.format, EVERYTHING))
        of_value = required.without([*self.metadata, *(key.names if key else ())])
        return MessageParser(
            begun(self.format, of_value),
            required,
            self.options.encoding,
            self.metadata,
            key,
            self.address.scheme == "upsert-kafka",
            self.options.of_format.get("declared"),
        )

    def read(self, required: RequiredColumns, position: Any, control: Control) -> Iterator[RawChunk]:
        parser = self.parser(required, control)
        with ExitStack() as cleanup:
            yield from _Reader(self, parser, control, cleanup).raw_chunks(position)


class _Reader:
    def __init__(self, source: KafkaSource, parser: MessageParser, control: Control, cleanup: ExitStack) -> None:
        self._source, self._parser, self._control = source, parser, control
        self._cluster = Cluster(source.address, source.topics, source.pattern)
        # A start from committed offsets uses this setting; otherwise it says whether deleted messages may be skipped.
        self._reset = str(source.address.options.get("auto.offset.reset", "error"))
        fixed = {
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "enable.partition.eof": True,
            "auto.offset.reset": "error",
        }
        self._client = Client(kafka().Consumer, source.address, _DEFAULTS, fixed)
        self._consumer, self._done = self._client.raw, threading.Event()
        cleanup.callback(self._consumer.close)
        client_id = str(source.address.options.get("client.id", "panewise"))
        self._fetcher = fetcher_for(self._consumer, client_id, parser.wanted)
        cleanup.callback(self._fetcher.close)
        cleanup.callback(self._done.set)
        self._silence, self._outage = Silence(source.patience_s), Outage(source.address, control)
        self._next: Offsets = {}
        self._ends: Offsets | None = None  # of a bounded read
        self._assigned: set[Partition] = set()
        self._ids = TopicIds({})
        self._confirmed_at: dict[str, float] = {}

    def raw_chunks(self, position: Any) -> Iterator[RawChunk]:
        source, (partitions, ids) = self._source, self._begin(position)
        survey = self._cluster.survey
        watching = (partitions, ids, source.discover_s if source.live else 0, self._done)
        threading.Thread(target=self._cluster.watch, args=watching, name="panewise-kafka", daemon=True).start()
        self._follow(partitions, ids)
        total, news = self._remaining(self._ends or {}), None
        while not self._control.stop.is_set() and (source.live or self._unfinished()):
            if survey is not self._cluster.survey:
                survey = self._cluster.survey
                if survey.failure:
                    self._outage.report(survey.failure)
                else:
                    self._outage.end()
                    self._follow(survey.ends, survey.ids)
                if source.live:
                    self._silence.consider(survey, self._next, time.monotonic())
            if (state := self._chunk(None, None, total)) != news:
                yield (news := state)
            fetched, reached = self._fetch()
            self._silence.hear(fetched, time.monotonic())
            for partition, runs in fetched.items():
                messages = Messages.joined(runs)
                self._next[partition] = int(messages.offsets[-1]) + 1
                if self._ends is not None and self._next[partition] >= (end := self._ends[partition]):
                    self._next[partition] = end
                    messages = messages.before(end)
                    self._consumer.pause([kafka().TopicPartition(*partition)])
                if len(messages):
                    raw_chunk = self._chunk(partition, partial(self._parser.parse, partition, messages), total)
                    yield raw_chunk
                    news = replace(raw_chunk, parse=None, progress=Progress("", raw_chunk.progress.holding))
            for partition, offset in reached.items():  # past the markers of transactions, which are not messages
                self._next[partition] = max(self._next[partition], min(offset, (self._ends or reached)[partition]))
        yield self._chunk(None, None, total)

    def _begin(self, position: Any) -> tuple[list[Partition], dict[str, str]]:
        """Pin down where to start and end, so that a restart means the same by "latest"."""
        source, deadline = self._source, None
        while True:
            try:
                partitions = self._cluster.partitions()
                deadline = deadline or time.monotonic() + _STARTING_S
                ids = self._cluster.ids(partitions)
                if position:
                    self._ids = TopicIds(position.get("ids", {}))
                    self._next = offsets_from(position["next"])
                    self._ends = offsets_from(position["ends"]) if "ends" in position else None
                else:
                    self._next = self._resolve(
                        source.start, partitions, "latest" if self._reset == "latest" else "earliest"
                    )
                    self._ends = None if source.end is None else self._resolve(source.end, partitions, "earliest")
                return partitions, ids
            except Unavailable as cause:
                if deadline is None or time.monotonic() > deadline:
                    raise InputError(
                        f"Cannot read {source.address}. Check the address, login and topic: {cause}"
                        + ("" if str(cause).endswith("?") else ".")
                    ) from None
                time.sleep(0.1)

    def _resolve(self, place: Place, partitions: list[Partition], otherwise: str) -> Offsets:
        ask = partial(self._cluster.offsets, partitions, committed=True)
        if isinstance(place, dict):
            if unknown := place.keys() - {partition.number for partition in partitions}:
                raise InputError(f"{self._source.address} has no partition {min(unknown)}.")
            found = {partition: place.get(partition.number, -1) for partition in partitions}
        elif place == "committed":
            try:
                answers = self._consumer.committed([kafka().TopicPartition(*each) for each in partitions], CONNECT_S)
            except kafka().KafkaException as error:
                raise Unavailable(self._client.told(error)) from None
            found = {Partition(answer.topic, answer.partition): answer.offset for answer in answers}
        elif isinstance(place, int):
            latest = ask("latest")  # first, so that a message which comes meanwhile is not passed over
            return latest | {partition: offset for partition, offset in ask(place).items() if offset >= 0}
        else:
            return ask(place)
        return ask(otherwise) | {partition: offset for partition, offset in found.items() if offset >= 0}

    def _follow(self, partitions: Iterable[Partition], ids: dict[str, str]) -> None:
        """Read the partitions that exist now, and no others."""
        now = time.monotonic()
        for topic in self._ids.replaced(ids):
            self._lose(topic, f"A new topic has taken the name {topic}", "The job reads it from its start.")
            self._forget(topic)
        for topic in self._ids.missed({partition.topic for partition in self._next} - ids.keys(), now):
            self._lose(topic, f"The topic {topic} has been deleted", "The job goes on without it.")
        for topic in self._ids.expired(now):
            self._forget(topic)
        wanted = partitions if self._ends is None else self._unfinished()
        self._assign([partition for partition in wanted if partition.topic in ids and partition not in self._assigned])

    def _lose(self, topic: str, event: str, outcome: str) -> None:
        self._release(topic)
        self._silence.forget(topic)
        if self._ends is None:
            self._control.notice(f"{event}. {outcome}")
        elif any(partition.topic == topic for partition in self._unfinished()):
            self._pass_over(f"{event}, and messages that the job had yet to read are gone.", "without them")
            self._forget(topic)

    def _pass_over(self, loss: str, how: str) -> None:
        if self._reset not in ("earliest", "latest"):
            raise InputError(f"{loss} To go on without them, add auto.offset.reset=earliest.")
        self._control.notice(f"{loss} Going on {how}.")

    def _forget(self, topic: str) -> None:
        self._confirmed_at.pop(topic, None)
        self._next = {partition: offset for partition, offset in self._next.items() if partition.topic != topic}
        if self._ends:
            self._ends = {partition: end for partition, end in self._ends.items() if partition.topic != topic}

    def _assign(self, partitions: list[Partition]) -> None:
        if partitions:
            starts = {partition: self._next.setdefault(partition, kafka().OFFSET_BEGINNING) for partition in partitions}
            self._fetcher.prepare(partitions)
            self._consumer.incremental_assign([kafka().TopicPartition(*each, at) for each, at in starts.items()])
            self._assigned.update(partitions)
            self._silence.hear(partitions, time.monotonic())

    def _release(self, topic: str) -> None:
        if partitions := [partition for partition in self._assigned if partition.topic == topic]:
            self._consumer.incremental_unassign([kafka().TopicPartition(*partition) for partition in partitions])
            self._assigned.difference_update(partitions)

    def _confirm(self, partitions: list[Partition]) -> None:
        """Release those whose topic is no longer the same, for the next survey to deal with.

        The client would go on in a new topic at the old one's offsets, without a word.
        """
        now = time.monotonic()
        with suppress(Unavailable):  # then nothing is fetched from a new topic either
            found = self._cluster.ids(partitions)
            for topic in {partition.topic for partition in partitions}:
                if self._ids.differs(topic, found.get(topic)):
                    self._release(topic)
                else:
                    self._confirmed_at[topic] = now

    def _unfinished(self) -> list[Partition]:
        return [each for each, offset in self._next.items() if self._ends is None or offset < self._ends[each]]

    def _remaining(self, ends: Offsets) -> int:
        return sum(max(0, end - max(0, self._next.get(partition, 0))) for partition, end in ends.items())

    def _chunk(self, partition: Partition | None, parse: Any, total: int) -> RawChunk:
        position: dict[str, Any] = {"next": offsets_as_json(self._next), "ids": dict(self._ids.known)}
        if self._ends is None:
            progress = Progress(str(partition or ""), frozenset(map(str, self._silence.holding)))
            ends = self._cluster.survey.ends  # none before the first survey, which is no sign of an empty topic
            return RawChunk(parse, position, progress, lag=self._remaining(ends) if ends else None)
        holding = frozenset(map(str, filter(None, [*self._unfinished(), partition])))
        position["ends"], lag = offsets_as_json(self._ends), self._remaining(self._ends)
        return RawChunk(parse, position, Progress(str(partition or ""), holding), 1 - lag / (total or 1), lag)

    def _fetch(self) -> tuple[dict[Partition, list[Messages]], Offsets]:
        """The messages that have arrived, and the offsets at which partitions were found to end."""
        fetched: dict[Partition, list[Messages]] = defaultdict(list)
        reached: Offsets = {}
        for each in self._fetcher.fetch():
            if not isinstance(each, Event):
                fetched[each[0]].append(each[1])
            elif each.error.name() == "_PARTITION_EOF":
                reached[each.partition] = each.offset
            else:
                self._handle(each.partition, each.error)
        stale = time.monotonic() - _TRUSTED_S
        self._confirm([partition for partition in fetched if self._confirmed_at.get(partition.topic, stale) <= stale])
        return (
            {partition: messages for partition, messages in fetched.items() if partition in self._assigned},
            {partition: offset for partition, offset in reached.items() if partition in self._assigned},
        )

    def _handle(self, partition: Partition, error: Any) -> None:
        address, name = self._source.address, error.name()
        if name == "_AUTO_OFFSET_RESET":
            self._confirm([partition])
            if self._next.get(partition, -1) < 0:  # a new partition has no leader yet to say where it starts
                self._release(partition.topic)
            if partition not in self._assigned:
                return
            gone = f"{partition} does not have offset {self._next[partition]}: its messages may have been deleted."
            self._pass_over(gone, f"from the {self._reset} one")
            self._consumer.incremental_unassign([kafka().TopicPartition(*partition)])
            self._next[partition] = kafka().OFFSET_BEGINNING if self._reset == "earliest" else kafka().OFFSET_END
            self._assign([partition])
        elif error.fatal() or name in (
            "TOPIC_AUTHORIZATION_FAILED",
            "_BAD_COMPRESSION",
            "_BAD_MSG",
            "_NOT_IMPLEMENTED",
        ):
            raise InputError(f"Cannot read {address}: {address.scrubbed(error.str())}.")
        elif name not in _HARMLESS:
            self._outage.report(address.scrubbed(error.str()))
