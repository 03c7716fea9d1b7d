"""The step that finds runs of rows that fit a pattern."""

from panewise.columns.required import RequiredColumns, TypeHint
from panewise.immutable import immutable
from panewise.operators.match.pattern import MATCH_TIME, Pattern
from panewise.plan.endpoints import PlanProperties
from panewise.plan.node import Node
from panewise.windows.aggregates import Measure
from panewise.windows.durations import Span


@immutable(eq=False)
class Match(Node):
    """A row for each match: its keys, the references that are shown, and its time."""

    pattern: Pattern

    def required(self, after: RequiredColumns, side: int) -> RequiredColumns:
        pattern = self.pattern
        for variable in pattern.variables:
            after = after.using(variable.condition.uses(TypeHint.VALUE)) if variable.condition else after
        required = RequiredColumns().using([(pattern.time, TypeHint.VALUE)])
        required = required.using(
            (key, hint) for key in pattern.keys for hint in (TypeHint.KEY, after.hint_for(key)) if hint
        )
        required = required.using((key.column, TypeHint.ORDER) for key in pattern.order)
        for reference in pattern.references:
            hint = after.hint_for(reference.name) or TypeHint.VALUE
            if isinstance(reference.function, Measure) and reference.value:
                hint = next(reference.function.uses())[1]
            required = required.using(reference.value.uses(hint)) if reference.value else required
        return required

    @property
    def properties(self) -> PlanProperties:
        return PlanProperties(keys=self.pattern.keys, time=MATCH_TIME)

    @property
    def sure_names(self) -> tuple[str, ...]:
        return self.pattern.keys

    @property
    def open_ended(self) -> bool:
        return False

    @property
    def reads_order(self) -> bool:
        return True

    @property
    def windows_rows(self) -> bool:
        return True

    @property
    def partition_keys(self) -> tuple[str, ...]:
        return self.pattern.keys

    def __str__(self) -> str:
        pattern = self.pattern
        words = [f"find the pattern ({' '.join(map(str, pattern.variables))})"]
        if pattern.keys:
            words.append(f"for each {', '.join(pattern.keys)}")
        words.append(f"in order of {', '.join([pattern.time, *map(str, pattern.order)])}")
        if pattern.within_ms:
            words.append(f"within {Span(pattern.within_ms)}")
        target = f" {pattern.variables[pattern.skip_target].name}" if pattern.skip in ("TO FIRST", "TO LAST") else ""
        conditions = [f"; {one.name} is a row where {one.condition}" for one in pattern.variables if one.condition]
        shown = f"; give {', '.join(pattern.shown)}" if pattern.shown else ""
        return f"{' '.join(words)}, then skip {pattern.skip.lower()}{target}{''.join(conditions)}{shown}"
