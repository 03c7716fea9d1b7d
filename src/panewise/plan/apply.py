"""The steps that call a user's function on each row, or on each batch."""

from collections.abc import Callable
from dataclasses import field
from typing import Any

from panewise.columns.required import EVERYTHING, RequiredColumns
from panewise.immutable import immutable
from panewise.operators.process.apply import How
from panewise.operators.process.awaiting import Limits
from panewise.operators.process.batches import FrameFormat
from panewise.plan.endpoints import PlanProperties
from panewise.plan.node import Changes, Node
from panewise.windows.state import name_of


@immutable(eq=False)
class Apply(Node):
    """Map, flat-map or filter rows, which are dicts; or add `function(row)` as the column `name`."""

    how: How
    function: Callable[[Any], Any]
    name: str = ""
    limits: Limits = field(default_factory=Limits)  # if the function is async
    is_key: bool = False  # whether its column is a key

    @property
    def _keeps_columns(self) -> bool:
        return self.how in ("filter", "column")

    def required(self, after: RequiredColumns, side: int) -> RequiredColumns:
        return EVERYTHING | after if self.how == "filter" else EVERYTHING

    @property
    def properties(self) -> PlanProperties:
        before = self.inputs[0].properties
        return before if self._keeps_columns else PlanProperties(changelog=before.changelog)

    @property
    def changes(self) -> Changes:
        return Changes.PASSED

    @property
    def sure_names(self) -> tuple[str, ...]:
        return (*super().sure_names, *filter(None, [self.name])) if self._keeps_columns else ()

    @property
    def open_ended(self) -> bool:
        return super().open_ended or not self._keeps_columns

    def __str__(self) -> str:
        action = f"compute {self.name}" if self.how == "column" else self.how.replace("_", "-")
        return f"{action} with the Python function {name_of(self.function)}"


@immutable(eq=False)
class ApplyToBatches(Apply):
    """A map whose function takes and gives frames."""

    format: FrameFormat = "arrow"

    def __str__(self) -> str:
        return f"map batches with the Python function {name_of(self.function)}"
