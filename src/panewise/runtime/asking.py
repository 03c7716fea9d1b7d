"""Asking a job what it holds for one key."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from panewise.columns.schema import Field, Schema
from panewise.columns.scope import Scope
from panewise.columns.values import column_from
from panewise.columns.widening import conform
from panewise.errors import UsageError, did_you_mean
from panewise.expr.expression import Expression
from panewise.operators.contract import Answer, Batch, Operator, OperatorContext, OperatorMetrics
from panewise.operators.process.values import typed_column, values_from
from panewise.operators.projection import ComputeOperator, Projection
from panewise.plan.relational import Compute
from panewise.planner.binder import BoundStep, bind
from panewise.planner.lineage import measures_of
from panewise.runtime.askable import Askable
from panewise.runtime.runner import OperatorRunner
from panewise.windows.aggregates import Row
from panewise.windows.grid import NEVER
from panewise.windows.windowing import END, START

if TYPE_CHECKING:
    from panewise.operators.window.frames import Unanswered

_COUNTS = ("count", "count_distinct")


class Inquiries:
    def __init__(self, steps: Sequence[Askable], runner_of: Callable[[Askable], OperatorRunner]) -> None:
        self._steps, self._runner_of = steps, runner_of
        self._step_for = lru_cache(maxsize=64)(self._choose)
        self._fields_of: tuple[BoundStep | None, list[Field]] = None, []
        self._projection, self._computing = lru_cache(maxsize=64)(_projection), lru_cache(maxsize=64)(_computing)

    def ask(self, name: str | None, keys: Mapping[str, Any], now: int) -> list[Row]:
        index, order = self._step_for(name, tuple(keys))
        step, runner = self._steps[index], self._runner_of(self._steps[index])
        if runner.step is None:
            return []
        given, fields = list(keys.values()), self._key_fields(step, runner.step)
        typed = [_typed(given[at], field.type) for at, field in zip(order, fields, strict=True)]
        if None in typed:
            return []
        columns = [own[1] for own in typed if own]
        if step.bounds:
            answer: Answer | None = _in_each_window(step, runner, columns, now)
        else:
            answer = self._in_turn(step, columns, now) if step.behind else runner.ask(columns, now)
        if answer is None or not len(answer.times):
            return []
        values = {name: own[0] for name, own in zip(step.keys.values(), typed, strict=True) if own}
        return self._rows(step, runner.step.schema, values, answer, now)

    def _key_fields(self, step: Askable, bound: BoundStep) -> list[Field]:
        if self._fields_of[0] is not bound:
            self._fields_of = bound, [bound.inputs[0].find(key) for key in step.own_keys]
        return self._fields_of[1]

    def _in_turn(self, step: Askable, keys: list[pa.Array], now: int) -> Answer | None:
        """One answer for several OVER clauses, of which the shorter may have no rows left."""
        answers = self._trailing(step, keys, now)[0][-len(step.beside) - 1 :]
        columns: dict[str, list[Any]] = {}
        for own, answer in zip((*step.beside, step), answers, strict=True):
            nothing = 0 if answer is None else None  # one with no row is not yet whole, after an edit
            empty = {name: [nothing if each.function in _COUNTS else None] for name, each in measures_of(own.node)}
            columns |= answer.columns if answer and len(answer.times) else empty
        return Answer(columns, [now]) if any(answer and len(answer.times) for answer in answers) else None

    def _trailing(
        self, step: Askable, keys: list[pa.Array], now: int
    ) -> tuple[list[Answer | None], "Unanswered | None"]:
        """The answers of a chain of trailing windows, each with the rows that still wait in those before it."""
        from panewise.operators.window.frames import TrailingWindows, Unanswered

        answers, coming = self._trailing(step.behind, keys, now) if step.behind else ([], None)
        if step.behind and coming and coming.parts:
            schema = self._runner_of(step.behind).schema
            batches = [Batch(conform(rows, schema.arrow), at, at - 1, NEVER, now) for rows, at in coming.parts]
            for node in step.between:
                schema, operator = self._computing(node, schema)
                batches = [made for batch in batches for made in operator.process(batch)]
            coming = Unanswered([(batch.rows, batch.times) for batch in batches], coming.present)
        runner = self._runner_of(step)
        if not isinstance(holder := runner.holder_of(keys), TrailingWindows):
            return [*answers, runner.ask(keys, now)], None
        waiting = holder.unanswered(keys, now, coming)
        return [*answers, runner.if_whole(holder.ask_with(keys, waiting))], waiting

    def _choose(self, name: str | None, given: tuple[str, ...]) -> tuple[int, list[int]]:
        """The step that is meant, and for each of its keys the place among those given."""
        steps = [step for step in self._steps if name is None or step.is_called(name)]
        if not self._steps:
            raise UsageError("This job has no windows or aggregates to ask about.")
        if not steps:
            known = [each for step in self._steps for each in step.names]
            listed = f" The names are: {', '.join(map(repr, known))}." if known else " Name one with name=."
            raise UsageError(f"No step is called {name!r}.{did_you_mean(str(name), known)}{listed}")
        folded = [key.casefold() for key in given]
        orders = {self._steps.index(step): order for step in steps if (order := _places(step, folded)) is not None}
        if len(orders) > 1:
            listed = ", ".join(str(self._steps[index]) for index in orders)
            raise UsageError(
                f"Several steps have these keys: {listed}. Say which by its name, which is given with name= in Python, "
                "and is that of its view in SQL."
            )
        if not orders:
            wanted = "; or ".join(dict.fromkeys(", ".join(step.keys) or "no key" for step in steps))
            raise UsageError(f"Give a value for each key, which is {wanted}. This has {', '.join(given) or 'none'}.")
        return next(iter(orders.items()))

    def _rows(self, step: Askable, schema: Schema, keys: Row, answer: Answer, now: int) -> list[Row]:
        count = len(answer.times)
        identity = {name: answer.columns.pop(name) for name in (START, END) if name in answer.columns}
        identity |= {name: [value] * count for name, value in keys.items()}
        columns = identity | answer.columns
        if step.selected:
            unused = {name: values for name, values in identity.items() if name not in step.selected_from}
            columns = unused | self._selected(step, schema, columns, now)
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _selected(self, step: Askable, schema: Schema, columns: dict[str, list[Any]], now: int) -> dict[str, list[Any]]:
        if all(value.name in columns for _, value in step.selected):
            return {name: columns[str(value.name)] for name, value in step.selected}
        kinds = {name: schema.find(name).type for name in columns}
        rows = pa.record_batch(
            {
                name: column_from(name, values)[1] if kinds[name] == pa.null() else typed_column(values, kinds[name])
                for name, values in columns.items()
            }
        )
        zeros, operator = np.zeros(len(rows), np.int64), self._projection(step.selected, schema, rows.schema)
        (made,) = operator.process(Batch(rows, zeros, zeros, NEVER, now))
        return dict(zip(made.rows.schema.names, map(values_from, made.rows.columns), strict=True))


def _in_each_window(step: Askable, runner: OperatorRunner, keys: list[pa.Array], now: int) -> Answer:
    """Finding the bounds takes a pass over the step's state."""
    runner.catch_up()
    assert runner.operator
    names = list(step.node.partition_keys or ())
    cells = runner.operator.snapshot().tables["cells"]
    held = cells.select(range(len(names))).rename_columns(names).group_by(step.bounds).aggregate([])
    held = held.sort_by([(name, "ascending") for name in reversed(step.bounds)])
    columns, times = defaultdict[str, list[Any]](list), list[int]()
    for index in range(len(held)):
        bounds, others = {name: held[name].slice(index, 1).combine_chunks() for name in step.bounds}, iter(keys)
        answer = runner.ask([bounds[name] if name in bounds else next(others) for name in names], now)
        if answer and len(answer.times):
            measures = {name: answer.columns[name] for name, _ in measures_of(step.node)}
            for name, values in ({name: values_from(bound) for name, bound in bounds.items()} | measures).items():
                columns[name] += values
            times += list(answer.times)
    return Answer(dict(columns), times)


def _places(step: Askable, given: list[str]) -> list[int] | None:
    names = zip(step.keys, step.keys.values(), step.own_keys, strict=True)
    spellings = [set(map(str.casefold, own)) for own in names]
    places = [index for own in spellings for index, name in enumerate(given) if name in own]
    return places if len(places) == len(spellings) == len(given) else None


def _computing(node: Compute, rows: Schema) -> tuple[Schema, Operator]:
    """A copy of a step, whose rows count nowhere."""
    step = bind(node, [rows])
    return step.schema, step.make(OperatorContext(OperatorMetrics(rejects_errors=True), live=True))


def _projection(selected: tuple[tuple[str, Expression], ...], planned: Schema, found: pa.Schema) -> ComputeOperator:
    return ComputeOperator(Projection(Scope(planned.as_found(found, planned.zone)), selected), OperatorContext())


def _typed(value: Any, kind: pa.DataType) -> tuple[Any, pa.Array] | None:
    """A value as a key of this type, and as a column; or None if no such key could equal it. Text may spell any."""
    column = column_from("", [value])[1]
    if column.type == kind:
        return value, column
    try:
        column = column.cast(kind)
    except pa.ArrowException:
        return None
    return values_from(column)[0], column
