"""A way through a dataflow for one row at a time, as a list of values.

It is a chain of functions, one for each step. A step that cannot deal with a row in this form declines it, having
changed nothing, and the row goes on from there as a batch.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import frozen
from panewise.columns.required import TypeHint
from panewise.columns.schema import Role, Schema
from panewise.columns.single_rows import Values, batch_of_values, datetime_maker
from panewise.columns.values import plain
from panewise.connectors.single_rows import SingleRowDecoder
from panewise.operators.contract import NO_INTS, Batch, Original, Progress, RowTaker
from panewise.operators.process.rows import rows_from
from panewise.plan.node import Node
from panewise.plan.outputs import Output
from panewise.runtime.dataflow import Dataflow
from panewise.runtime.endpoints import Result, SourceState
from panewise.runtime.runner import NO_COLUMNS
from panewise.windows.aggregates import Row
from panewise.windows.grid import NEVER


class SingleRows:
    """With `trusted`, every row's time moves the watermark."""

    def __init__(self, flow: Dataflow, source: SourceState, *, trusted: bool) -> None:
        self._flow, self._source, self._progress = flow, source, Progress(trusted=trusted)
        source.progress = self._progress
        self._branch = source.branches[0]
        self._built_for: list[object] = []
        self._reader: SingleRowDecoder | None = None
        self._row: dict[Any, Any] = {}
        self._results: list[Row] = []
        self._declined = False
        self.used = False  # set whenever a row has come this way

    def take(self, row: dict[Any, Any], now: int) -> list[Row] | None:
        """The results that a row causes; or None if it must go the usual way, after which `review` is due."""
        if self._reader is None or (values := self._reader.read(row)) is None:
            return None
        self._branch.decoder.read += 1
        self._row, self._results, self.used = row, [], True
        self._first(values, 0, 0, NEVER, now)
        results = self._results
        if self._declined:
            self._declined = False
            self._gather(list(self._flow.settle()))
            self._flow.check_usable(now)
            self.review()
        return results

    def review(self) -> None:
        """Make the chain anew if a step has been bound again. Call it after batches have gone through the dataflow."""
        flow, decoder = self._flow, self._branch.decoder
        parts: list[object] = [decoder.schema, *(output.schema for output in flow.outputs.values())]
        parts += [part for runner in flow.runners.values() for part in (runner.step, runner.schema)]
        if len(parts) == len(self._built_for) and all(map(_is_same, parts, self._built_for)):
            return
        self._reader = None
        scan, required = self._branch.scan, flow.plan.required[self._branch.scan]
        simple = len(self._source.branches) == 1 and scan.reading.declared is None and not self._source.source.changes
        if not simple or not decoder.read or not all(runner.operator for runner in flow.runners.values()):
            return
        # A compared column may have begun as text by mistake, and then the first rows are needed to start again.
        numeric = {field.name.casefold() for field in decoder.schema if field.type in (pa.int64(), pa.float64())}
        compared = {name for name, hint in required.uses.items() if hint == TypeHint.ORDER}
        computed = {name.partition(".")[0] for name, hint in required.uses.items() if hint == TypeHint.NUMBER}
        if compared | computed <= numeric:  # and booleans may be strays among numbers
            flow.end_opening()
        if not flow.is_opening() and not decoder.has_lone_value:
            self._built_for, self._first = parts, self._after(scan, decoder.schema)
            self._reader = SingleRowDecoder(decoder.schema, required, scan.reading)

    def _after(self, node: Node, schema: Schema) -> RowTaker:
        """What takes the rows that come out of a step."""
        takers = [self._taker(consumer, side, schema) for consumer, side in self._flow.consumers_of(node)]
        if len(takers) == 1:
            return takers[0]

        def take(values: Values | None, time: int, row_watermark: int, watermark: int, now: int) -> None:
            if values is not None:
                self._flow.count_copies(node, 1)
            for each in takers:
                each(values, time, row_watermark, watermark, now)

        return take

    def _taker(self, node: Node, side: int, schema: Schema) -> RowTaker:
        def decline(values: Values | None, time: int, row_watermark: int, watermark: int, now: int) -> None:
            if values is None:
                batch = Batch(NO_COLUMNS, NO_INTS, NO_INTS, watermark, now, schema.zone, progress=self._progress)
            else:
                times, row_watermarks = frozen(np.array([time])), frozen(np.array([row_watermark]))
                rows, origin = batch_of_values([values], schema.arrow), self._originals if from_input else None
                batch = Batch(rows, times, row_watermarks, watermark, now, schema.zone, origin, None, self._progress)
            if not self._declined:
                self._declined = True
                self._flow.next_chunk()
            self._gather(list(self._flow.consumers_of(node.inputs[side])[node, side](batch, schema)))

        from_input = self._flow.carries_input_rows(node.inputs[side])
        if isinstance(node, Output):
            return self._output(node, schema) or decline
        runner = self._flow.runners[node]
        return runner.row_taker(schema, lambda: self._after(node, runner.schema), decline)

    def _output(self, node: Output, schema: Schema) -> RowTaker | None:
        output = self._flow.outputs[node]
        shown = [(index, field) for index, field in enumerate(schema) if field.role != Role.HIDDEN]
        names = [field.name for _, field in shown]
        unchanged = [field.arrow for _, field in shown] == list(output.schema.arrow)
        if not unchanged or any(field.role == Role.CHANGE for field in schema):
            return None
        indices = None if len(shown) == len(schema) else [index for index, _ in shown]
        times = [
            (field.name, datetime_maker(field.type))
            for _, field in shown
            if pa.types.is_timestamp(field.type) and field.type.unit != "ns"
        ]

        def take(values: Values | None, time: int, row_watermark: int, watermark: int, now: int) -> None:
            if values is not None:
                row = dict(zip(names, values if indices is None else map(values.__getitem__, indices)))  # noqa: B905
                for name, as_datetime in times:
                    if row[name] is not None:
                        row[name] = as_datetime(row[name])
                output.results += 1
                self._results.append(row)

        return take

    def _originals(self, indices: Sequence[int] | Any) -> list[Original]:
        return [Original("row 1", plain(self._row)) for _ in indices]

    def _gather(self, results: list[Result]) -> None:
        for _, rows in results:
            if len(rows):
                self._results += rows_from(rows)


def _is_same(one: object, other: object) -> bool:
    return one is other or (isinstance(one, Schema) and one == other)
