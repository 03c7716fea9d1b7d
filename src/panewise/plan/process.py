"""The steps in which a user's code has the keys: a keyed process, and a lookup that asks a function."""

from collections.abc import Callable
from typing import Any

from panewise.columns.required import EVERYTHING, RequiredColumns, TypeHint
from panewise.errors import UsageError
from panewise.immutable import immutable
from panewise.operators.process.lookup import Calling
from panewise.plan.endpoints import PlanProperties
from panewise.plan.node import Changes, Node
from panewise.plan.updating import Keyed, for_each
from panewise.windows.process import KeyedProcess
from panewise.windows.state import name_of


@immutable(eq=False)
class Process(Keyed):
    process: KeyedProcess
    ordered: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ordered and not self.inputs[0].has_time:
            raise UsageError("ordered=True needs times, and the rows have none. Name one with read(..., time='ts').")

    def required(self, after: RequiredColumns, side: int) -> RequiredColumns:
        return EVERYTHING.using((key, TypeHint.KEY) for key in self.keys)

    @property
    def properties(self) -> PlanProperties:
        return PlanProperties()

    @property
    def changes(self) -> Changes:
        return Changes.REFUSED

    @property
    def reads_order(self) -> bool:
        return True

    @property
    def reads_time(self) -> bool:
        return True

    @property
    def sure_names(self) -> tuple[str, ...]:
        return ()

    @property
    def open_ended(self) -> bool:
        return True

    @property
    def is_built_in(self) -> bool:
        return False

    def __str__(self) -> str:
        order = " in order of time" if self.ordered else ""
        return f"process the rows{for_each(self.keys)}{order} with {name_of(self.process)}{self._lasting}"


@immutable(eq=False)
class CallLookup(Node):
    function: Callable[..., Any]
    on: tuple[str, ...]
    calling: Calling

    def required(self, after: RequiredColumns, side: int) -> RequiredColumns:
        return (EVERYTHING | after).using((key, TypeHint.KEY) for key in self.on)

    @property
    def properties(self) -> PlanProperties:
        return PlanProperties()

    @property
    def open_ended(self) -> bool:
        return True

    def __str__(self) -> str:
        unmatched = ", and keep the rows that have no match" if self.calling.left else ""
        return f"look up {', '.join(self.on)} with the Python function {name_of(self.function)}{unmatched}"
