"""The runner of a job that has a dashboard. Other jobs do not pay for the measuring."""

from collections.abc import Iterator

from panewise.columns.required import RequiredColumns
from panewise.columns.schema import Schema
from panewise.operators.contract import Batch, OperatorMetrics
from panewise.plan.node import Node
from panewise.runtime.meter import Meter
from panewise.runtime.runner import Builder, OperatorRunner


class MeteredRunner(OperatorRunner):
    def __init__(
        self, meter: Meter, node: Node, id: str, metrics: OperatorMetrics, build: Builder, after: RequiredColumns
    ) -> None:
        super().__init__(node, id, metrics, build, after)
        self._meter = meter

    def process(self, batch: Batch, schema: Schema, side: int = 0) -> Iterator[Batch]:
        return self._timed(super().process(batch, schema, side))

    def settle(self) -> Iterator[Batch]:
        return self._timed(super().settle())

    def catch_up(self) -> None:
        caller = self._meter.switch(self.id)
        super().catch_up()
        self._meter.switch(caller)

    def _timed(self, results: Iterator[Batch]) -> Iterator[Batch]:
        meter = self._meter
        while True:
            caller = meter.switch(self.id)
            result = next(results, None)
            meter.switch(caller)
            if result is None:
                return
            if caller != self.id:  # `process` may settle
                meter.rows[self.id] += len(result)
            yield result
