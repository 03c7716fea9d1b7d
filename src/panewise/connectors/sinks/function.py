"""A function of the user's as a target."""

import inspect
import os
import struct
from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa

from panewise.errors import FunctionError
from panewise.immutable import immutable
from panewise.operators.process.awaiting import wait_for
from panewise.operators.process.rows import rows_from
from panewise.plan.endpoints import Delivery, PlanProperties, Sink, Writer
from panewise.windows.aggregates import Row
from panewise.windows.state import name_of

_PROGRESS = struct.Struct("<qq")  # an epoch, and how many of its results the function has returned from


@immutable
class FunctionSink(Sink):
    function: Callable[[Row], object]

    def __str__(self) -> str:
        return f"the Python function {name_of(self.function)}"

    @property
    def identity(self) -> str:
        return "a function"

    def __reduce__(self) -> tuple[Any, ...]:
        """On Spark the driver calls the function. Executors need only its name, and it may hold what cannot travel."""
        return _Named, (str(self),)

    def check(self, properties: PlanProperties) -> None:
        """It takes any."""

    def open(self, delivery: Delivery) -> Writer:
        return _Caller(self.function, delivery)


@immutable
class _Named(Sink):
    name: str

    def __str__(self) -> str:
        return self.name

    def check(self, properties: PlanProperties) -> None:
        """The function takes any."""

    def open(self, delivery: Delivery) -> Writer:
        raise TypeError(f"{self} stayed on the driver")


class _Caller(Writer):
    """With checkpoints it notes each call that has returned, so a kill repeats only the call that it interrupted."""

    def __init__(self, function: Callable[[Row], object], delivery: Delivery) -> None:
        self._function, self._file = function, None
        self._progress = (0, 0)
        if delivery.folder:
            delivery.folder.mkdir(parents=True, exist_ok=True)
            self._file = os.open(delivery.folder / "calls", os.O_RDWR | os.O_CREAT, 0o600)
            self._progress = _PROGRESS.unpack(os.read(self._file, _PROGRESS.size).ljust(_PROGRESS.size, b"\0"))

    def publish(self, epoch: int, results: Iterable[pa.RecordBatch]) -> None:
        rows = (row for batch in results for row in rows_from(batch))
        for number, row in enumerate(rows, 1):
            if (epoch, number) > self._progress:
                self._call(row)
                if self._file is not None:
                    os.pwrite(self._file, _PROGRESS.pack(epoch, number), 0)

    def _call(self, row: Row) -> None:
        try:
            made = self._function(row)
            if inspect.isawaitable(made):
                wait_for(made)
        except Exception as error:
            raise FunctionError(
                f"The function {name_of(self._function)} failed on the result {row!r:.200}. "
                f"{type(error).__name__}: {error}"
            ) from error

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None
