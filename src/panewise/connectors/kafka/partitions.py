"""What the brokers say about a source's partitions, and which of those hold the watermark back."""

import re
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import field
from typing import Any, NamedTuple

from panewise.connectors.kafka.client import CONNECT_S, Client, kafka
from panewise.connectors.server import Address, Unavailable
from panewise.errors import did_you_mean, import_extra
from panewise.immutable import immutable

INTERNAL = ("__consumer_offsets", "__transaction_state", "__share_group_state")  # the brokers' own topics
_SURVEY_EVERY_S = 0.5


class Partition(NamedTuple):
    topic: str
    number: int

    def __str__(self) -> str:
        return f"{self.topic} partition {self.number}"


Offsets = dict[Partition, int]


@immutable
class Survey:
    """Every message that was written before `at` lies before its partition's end."""

    at: float
    ends: Offsets
    failure: str | None = None
    ids: dict[str, str] = field(default_factory=dict)  # of the topics that exist


class Cluster:
    """Asks the brokers, on a connection of its own so that no question waits behind a fetch."""

    def __init__(self, address: Address, topics: tuple[str, ...], pattern: str | None) -> None:
        self._admin = import_extra("confluent_kafka.admin", "kafka")
        self._client = Client(self._admin.AdminClient, address, {"allow.auto.create.topics": False}, {})
        self._topics, self._pattern = topics, pattern
        self.survey = Survey(0.0, {})

    def partitions(self) -> list[Partition]:
        if self._pattern:
            everything = self._client.metadata(None).topics
            names = [name for name in everything if re.fullmatch(self._pattern, name) and name not in INTERNAL]
            found = [everything[name] for name in names]
        else:
            found = [self._client.metadata(name).topics[name] for name in self._topics]
        for topic in found:
            if topic.error and topic.error.name() == "UNKNOWN_TOPIC_OR_PART":
                hint = did_you_mean(topic.topic, self._client.metadata(None).topics)
                raise Unavailable(f"there is no topic {topic.topic!r}.{hint}".rstrip("."))
            if topic.error:
                raise Unavailable(topic.error.str())
        return sorted(Partition(topic.topic, number) for topic in found for number in topic.partitions)

    def ids(self, partitions: Iterable[Partition]) -> dict[str, str]:
        """The id of each of their topics that exists, or "" if the brokers are too old to have ids."""
        if not (topics := sorted({partition.topic for partition in partitions})):
            return {}
        found = {}
        with self._answering():
            answers = self._client.raw.describe_topics(kafka().TopicCollection(topics), request_timeout=CONNECT_S / 3)
            for topic, answer in answers.items():
                failure = answer.exception(CONNECT_S)
                if failure is None or failure.args[0].name() != "UNKNOWN_TOPIC_OR_PART":
                    id = answer.result().topic_id
                    found[topic] = str(id) if id.get_most_significant_bits() else ""
        return found

    def offsets(self, partitions: Iterable[Partition], where: str | int, *, committed: bool = False) -> Offsets:
        """The "earliest" or "latest" offsets, or the first ones at or after a time. -1 means that there is none."""
        spec = self._admin.OffsetSpec
        question = spec.for_timestamp(where) if isinstance(where, int) else getattr(spec, where)()
        questions = {kafka().TopicPartition(*partition): question for partition in partitions}
        if not questions:
            return {}
        levels = kafka().IsolationLevel
        level = levels.READ_COMMITTED if committed else levels.READ_UNCOMMITTED
        with self._answering():
            answers = self._client.raw.list_offsets(questions, isolation_level=level, request_timeout=CONNECT_S / 3)
            return {
                Partition(at.topic, at.partition): answer.result(CONNECT_S).offset for at, answer in answers.items()
            }

    @contextmanager
    def _answering(self) -> Iterator[None]:
        try:
            yield
        except kafka().KafkaException as error:
            raise Unavailable(self._client.told(error)) from None
        except TimeoutError:
            raise Unavailable("the brokers do not answer") from None

    def watch(self, partitions: list[Partition], ids: dict[str, str], discover_s: float, done: threading.Event) -> None:
        """Keep `survey` fresh. With `discover_s` above zero, look for new partitions that often."""
        listed_at = time.monotonic()
        while not done.is_set():
            at = time.monotonic()
            try:
                if (discover_s and at - listed_at >= discover_s) or self.ids(partitions) != ids:
                    listed = self.partitions()
                    ids, listed_at = self.ids(listed), at
                    partitions = listed
                existing = [partition for partition in partitions if partition.topic in ids]
                self.survey = Survey(at, self.offsets(existing, "latest"), ids=ids)
            except Unavailable as cause:
                self.survey = Survey(at, self.survey.ends, str(cause))
            done.wait(_SURVEY_EVERY_S)


class Silence:
    """Decides which partitions hold the watermark back.

    One lets go only when the brokers confirm that it has been read to its end, `patience_s` after its last message. So
    a backlog, an open transaction, an outage or a slow job never passes for silence.
    """

    def __init__(self, patience_s: float | None) -> None:
        self._patience_s = patience_s
        self._heard_at: dict[Partition, float] = {}
        self._silent: set[Partition] = set()

    @property
    def holding(self) -> set[Partition]:
        return self._heard_at.keys() - self._silent

    def hear(self, partitions: Iterable[Partition], now: float) -> None:
        if (partitions := list(partitions)) and not self.holding:
            # When a whole stream resumes, its first message must not make the other partitions' first ones late.
            partitions += self._heard_at
        self._heard_at |= dict.fromkeys(partitions, now)
        self._silent.difference_update(partitions)

    def forget(self, topic: str) -> None:
        self._heard_at = {partition: at for partition, at in self._heard_at.items() if partition.topic != topic}
        self._silent.intersection_update(self._heard_at)

    def consider(self, survey: Survey, positions: Mapping[Partition, int], now: float) -> None:
        unread = [partition for partition, end in survey.ends.items() if end > positions.get(partition, end)]
        self.hear(self._heard_at if survey.failure else self._silent.intersection(unread), now)
        if self._patience_s is not None and not survey.failure:
            quiet = {partition for partition, at in self._heard_at.items() if survey.at - at >= self._patience_s}
            self._silent |= quiet.intersection(survey.ends).difference(unread)


def offsets_from(stored: Mapping[str, Mapping[str, Any]]) -> Offsets:
    return {Partition(topic, int(number)): at for topic, offsets in stored.items() for number, at in offsets.items()}


def offsets_as_json(offsets: Offsets) -> dict[str, dict[str, int]]:
    stored: dict[str, dict[str, int]] = {}
    for partition, offset in offsets.items():
        stored.setdefault(partition.topic, {})[str(partition.number)] = offset
    return stored
