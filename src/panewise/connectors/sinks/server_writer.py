"""The life of a connection to a server that stores each job's last epoch beside the results."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Self, TypeVar

import pyarrow as pa

from panewise.connectors.server import Unavailable, persist
from panewise.errors import OutputError
from panewise.plan.endpoints import Delivery, Sink, Writer

_Outcome = TypeVar("_Outcome")


class ServerWriter(Writer):
    """A server that is absent at the start is a mistake; one that goes away later is waited for."""

    linger_s = 0.05

    def __init__(self, sink: Sink, delivery: Delivery) -> None:
        self.sink, self.delivery = sink, delivery
        self._connected = False

    @abstractmethod
    def connect(self) -> None: ...

    @abstractmethod
    def disconnect(self) -> None:
        """Drop the connection, if there is one, and any open transaction. Never raises."""

    @abstractmethod
    def translated(self) -> AbstractContextManager[None]:
        """Turn the client's errors into `Unavailable` or `OutputError`."""

    @abstractmethod
    def last_epoch(self) -> int: ...

    @abstractmethod
    def commit(self, epoch: int, results: Iterable[pa.RecordBatch]) -> None:
        """Write the results and the epoch in one transaction, unless the server holds that epoch."""

    def opened(self) -> Self:
        try:
            self._attempt(lambda: None)
        except Unavailable as cause:
            raise OutputError(
                f"Cannot connect to {self.sink}: {cause}. Check the address and login, and that the server is running."
            ) from None
        return self

    def published(self) -> int | None:
        return persist(lambda: self._attempt(self.last_epoch), self.sink, self.delivery.control)

    def publish(self, epoch: int, results: Iterable[pa.RecordBatch]) -> None:
        persist(lambda: self._attempt(lambda: self.commit(epoch, results)), self.sink, self.delivery.control)

    def close(self) -> None:
        self._connected = False
        self.disconnect()

    def _attempt(self, work: Callable[[], _Outcome]) -> _Outcome:
        try:
            with self.translated():
                if not self._connected:
                    self.connect()
                    self._connected = True
                return work()
        except BaseException:
            self.close()
            raise
