"""Where a database keeps the last epoch of each job, which changes in the same transaction as the results."""

import hashlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from panewise.immutable import immutable

EPOCHS = "panewise_epochs"
Execute = Callable[..., Any]  # runs a statement with parameters, and gives the cursor
_FIRST_OID = 2**31  # far above those that a server has given out itself, as a rule


class Epochs(ABC):
    """Its methods are called within a transaction."""

    @abstractmethod
    def last(self) -> int: ...

    @abstractmethod
    def claim(self, epoch: int) -> bool:
        """Record the epoch, unless it is there. A commit still under way from a killed run is waited for."""

    def forget(self) -> None:  # noqa: B027
        """The job will never be resumed."""


@immutable
class EpochTable(Epochs):
    """A row for each job and target, in SQLite or PostgreSQL."""

    execute: Execute
    relation: str
    job_id: str
    target: str
    mark: str  # what comes before the number of a parameter

    def create(self) -> None:
        columns = "job_id text, target text, epoch bigint NOT NULL, PRIMARY KEY (job_id, target)"
        self.execute(f"CREATE TABLE IF NOT EXISTS {self.relation} ({columns})")

    def last(self) -> int:
        where = f"job_id = {self.mark}1 AND target = {self.mark}2"
        query = f"SELECT coalesce(max(epoch), 0) FROM {self.relation} WHERE {where}"
        return int(self.execute(query, (self.job_id, self.target)).fetchone()[0])

    def claim(self, epoch: int) -> bool:
        claim = self.execute(
            f"INSERT INTO {self.relation} AS known VALUES ({self.mark}1, {self.mark}2, {self.mark}3) "
            "ON CONFLICT (job_id, target) DO UPDATE SET epoch = excluded.epoch WHERE known.epoch < excluded.epoch",
            (self.job_id, self.target, epoch),
        )
        return bool(claim.rowcount)


@immutable
class EpochObject(Epochs):
    """A large object of PostgreSQL. Any role may make one, it is transactional, and no publication carries it."""

    execute: Execute
    job_id: str
    target: str

    @property
    def _heading(self) -> bytes:
        return f"{EPOCHS} {self.job_id} {self.target} ".encode()

    def _value(self, query: str, *parameters: object) -> Any:
        return self.execute(query, parameters).fetchone()[0]

    def find(self) -> tuple[int, int | None]:
        """The object's number, which follows from the job, and its epoch; or a free number and None."""
        owner = "SELECT (SELECT pg_has_role(lomowner, 'USAGE') FROM pg_largeobject_metadata WHERE oid = $1::oid)"
        for attempt in itertools.count():
            digest = hashlib.sha256(self._heading + str(attempt).encode()).digest()
            oid = _FIRST_OID | int.from_bytes(digest[:4])
            if (owned := self._value(owner, oid)) is None:
                break
            if owned and (text := self._value("SELECT lo_get($1::oid, 0, 1000)", oid)).startswith(self._heading):
                return oid, int(text.removeprefix(self._heading))
        return oid, None

    def last(self) -> int:
        return self.find()[1] or 0

    def claim(self, epoch: int) -> bool:
        lock = int.from_bytes(hashlib.sha256(self._heading).digest()[:8], signed=True)
        self._value("SELECT pg_advisory_xact_lock($1::bigint)", lock)
        (oid, last), text = self.find(), self._heading + str(epoch).encode()
        if last is None:
            self._value("SELECT lo_from_bytea($1::oid, $2)", oid, text)
        elif last < epoch:
            self._value("SELECT lo_put($1::oid, 0, $2)", oid, text)
        return last is None or last < epoch

    def forget(self) -> None:
        oid, last = self.find()
        if last is not None:
            self._value("SELECT lo_unlink($1::oid)", oid)


@immutable
class MysqlEpochTable(Epochs):
    execute: Execute
    job_id: str
    target: str

    COLUMNS = "job_id VARBINARY(128), target VARBINARY(256), epoch BIGINT NOT NULL, PRIMARY KEY (job_id, target)"

    def last(self) -> int:
        query = f"SELECT coalesce(max(epoch), 0) FROM {EPOCHS} WHERE job_id = %s AND target = %s"
        return int(self.execute(query, (self.job_id, self.target)).fetchone()[0])

    def claim(self, epoch: int) -> bool:
        claim = f"INSERT INTO {EPOCHS} VALUES (%s, %s, %s) ON DUPLICATE KEY UPDATE epoch = greatest(epoch, %s)"
        return bool(self.execute(claim, (self.job_id, self.target, epoch, epoch)).rowcount)  # which counts changes


class NoEpochs(Epochs):
    """For results that replace rows by key. Only the last epoch is ever repeated, and that leaves the same table."""

    def last(self) -> int:
        return 0

    def claim(self, epoch: int) -> bool:
        return True
