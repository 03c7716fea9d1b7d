"""Steps with no window, whose results are changelogs: aggregates, rankings and one row for each key."""

from dataclasses import replace

from panewise.columns.required import DISTINCT_ROWS, EVERYTHING, RequiredColumns, TypeHint
from panewise.errors import UsageError
from panewise.immutable import immutable
from panewise.operators.rank.sorting import TIES, Keep, RankFunction, SortKey
from panewise.plan.endpoints import PlanProperties
from panewise.plan.node import Changes, Node, is_live
from panewise.plan.relational import Compute
from panewise.windows.aggregates import Measure
from panewise.windows.state import Ttl


def for_each(keys: tuple[str, ...]) -> str:
    return f" for each {', '.join(keys)}" if keys else ""


def every_change(timed: bool) -> str:
    return ", with every change" if timed else ""


def keyed(required: RequiredColumns, keys: tuple[str, ...], after: RequiredColumns) -> RequiredColumns:
    return required.using((key, use) for key in keys for use in (TypeHint.KEY, after.hint_for(key) or TypeHint.KEY))


@immutable(eq=False)
class Keyed(Node):
    """A step that keeps something for each key until its time to live ends, or else for ever."""

    keys: tuple[str, ...]
    ttl: Ttl | None

    @property
    def changes(self) -> Changes:
        return Changes.TAKEN

    def __post_init__(self) -> None:
        if self.ttl and self.ttl.time == "event" and not self.inputs[0].has_time:
            raise UsageError(
                "The rows have no time for the ttl to follow. Name one, or use Ttl(..., time='processing')."
            )

    @property
    def reads_time(self) -> bool:
        return self.ttl is not None and self.ttl.time == "event"

    @property
    def windows_rows(self) -> bool:
        return True

    @property
    def is_built_in(self) -> bool:
        return True

    @property
    def partition_keys(self) -> tuple[str, ...]:
        return self.keys

    @property
    def _lasting(self) -> str:
        return f", forgetting a key {self.ttl}" if self.ttl else ""


@immutable(eq=False)
class GroupAggregate(Keyed):
    measures: tuple[tuple[str, Measure], ...]
    timed: bool = False  # as for `Rank`: a result is then given again even if it is the same

    @property
    def reads_time(self) -> bool:
        return super().reads_time or self.reads_order

    @property
    def reads_order(self) -> bool:
        return any(measure.depends_on_order for _, measure in self.measures)

    @property
    def is_final(self) -> bool:
        """Whether it gives each result once, at the end of input."""
        return not (is_live(self) or self.ttl)

    def __post_init__(self) -> None:
        super().__post_init__()
        names = [*self.keys, *(name for name, _ in self.measures)]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise UsageError(f"The results would have two columns named {repeated[0]!r}. Rename one.")

    @property
    def is_built_in(self) -> bool:
        return all(isinstance(measure.function, str) for _, measure in self.measures)

    def required(self, after: RequiredColumns, side: int) -> RequiredColumns:
        measures = [measure for _, measure in self.measures]
        sees_rows = any(measure.column is None and not isinstance(measure.function, str) for measure in measures)
        required = keyed(EVERYTHING if sees_rows else RequiredColumns(), self.keys, after)
        return required.using(use for measure in measures for use in measure.uses())

    @property
    def properties(self) -> PlanProperties:
        if self.is_final:
            return PlanProperties(keys=self.keys)
        return PlanProperties(keys=self.keys, changelog=True, upsert_key=self.keys)

    @property
    def sure_names(self) -> tuple[str, ...]:
        return (*self.keys, *dict(self.measures))

    @property
    def open_ended(self) -> bool:
        return False

    @property
    def has_time(self) -> bool:
        return False

    @property
    def kept_for_ever(self) -> str | None:
        changing = self.inputs[0].properties.changelog
        values = [str(measure) for _, measure in self.measures if measure.keeps_values(retractions=changing)]
        kept = [f"a result{for_each(self.keys)}"] if self.keys else []
        kept += [f"the values of {', '.join(values)}"] if values else []
        return " and ".join(kept) if kept and not self.ttl else None

    def __str__(self) -> str:
        steps = [name if name == str(measure) else f"{name} = {measure}" for name, measure in self.measures]
        how = f"{for_each(self.keys)}{self._lasting}{every_change(self.timed)}"
        return f"aggregate with no window{how}: {', '.join(steps) or 'one row'}"


@immutable(eq=False)
class Rank(Keyed):
    """The rows of each key whose rank is `n` at most."""

    n: int | None  # None until a later filter gives it
    order: tuple[SortKey, ...]
    rank: str | None = None
    function: RankFunction = "ROW_NUMBER"
    latest_first: bool = False  # whether the later of two rows that tie comes first
    numbered: bool = True  # False if nothing reads `rank`, which is then null, so that a row is not given again for it
    timed: bool = False  # whether a later step reads the changes' times or order, so that none can be netted out

    @property
    def reads_time(self) -> bool:
        return super().reads_time or not self.order

    @property
    def reads_order(self) -> bool:
        """Ties in a changelog go by the other columns."""
        return self.function == "ROW_NUMBER" and not (self.order and self.inputs[0].properties.changelog)

    def required(self, after: RequiredColumns, side: int) -> RequiredColumns:
        required = keyed(after.without([self.rank or ""]), self.keys, after)
        return required.using((key.column, TypeHint.ORDER) for key in self.order)

    @property
    def properties(self) -> PlanProperties:
        before, rank = self.inputs[0].properties, self.rank if self.numbered else None
        upsert_key = before.upsert_key if set(self.keys) <= set(before.upsert_key or ()) else None
        if self.function == "ROW_NUMBER" and self.n == 1:
            upsert_key = self.keys
        elif self.function == "ROW_NUMBER" and rank:
            upsert_key = (*self.keys, rank)
        changing = PlanProperties(keys=before.keys, time=before.time, changelog=True, upsert_key=upsert_key)
        if not self.order or (self.n == 1 and self.function == "ROW_NUMBER"):  # one row for each key is no ranking
            return changing
        return replace(changing, ranked_by=self.order[0].column, rank=rank, rank_within=self.keys)

    @property
    def kept_for_ever(self) -> str | None:
        if self.ttl:
            return None
        if self.inputs[0].properties.changelog:
            return "every row that stands, as any may come to be among the best"
        ties = "" if self.function == "ROW_NUMBER" else ", with their ties"
        return f"the best rows{for_each(self.keys)}{ties}" if self.keys or ties else None

    def __str__(self) -> str:
        order = [*map(str, self.order), *(["latest first"] if self.latest_first else [])]
        rank = f", numbered as {self.rank}" if self.rank and self.numbered else ""
        what = f"the top {self.n}{TIES[self.function]}{for_each(self.keys)} by {', '.join(order) or 'arrival'}{rank}"
        return f"keep {what}{self._lasting}{every_change(self.timed)}"


@immutable(eq=False)
class Deduplicate(Keyed):
    """Of each key's rows, the first or the last to arrive. With `whole`, every column is a key."""

    keep: Keep
    whole: bool = False
    timed: bool = False  # as for `Rank`
    until_watermark: bool = False  # whether a row is final once the watermark passes it, so that its key can be freed

    @property
    def is_filter(self) -> bool:
        return (self.keep == "first" or self.whole) and not self.inputs[0].properties.changelog

    @property
    def reads_time(self) -> bool:
        return super().reads_time or not self.whole

    @property
    def reads_order(self) -> bool:
        before = self.inputs[0]
        only_keys = isinstance(before, Compute) and not before.stars and set(dict(before.named)) <= set(self.keys)
        return not (self.whole or only_keys)

    def required(self, after: RequiredColumns, side: int) -> RequiredColumns:
        return keyed(after | DISTINCT_ROWS if self.whole else after, self.keys, after)

    @property
    def properties(self) -> PlanProperties:
        before = self.inputs[0].properties
        if self.is_filter:
            return before
        kept = PlanProperties(start=before.start, end=before.end, keys=before.keys, time=before.time)
        return replace(kept, changelog=True, upsert_key=None if self.whole else self.keys)

    @property
    def is_built_in(self) -> bool:
        """Threads would lose the order of the rows that a filter passes, and where each came from."""
        return not self.is_filter

    @property
    def windows_rows(self) -> bool:
        return not self.is_filter

    @property
    def kept_for_ever(self) -> str | None:
        if self.ttl or self.until_watermark:
            return None
        if self.inputs[0].properties.changelog:
            return "every row that stands"
        if self.whole:
            return "every distinct row"
        return f"{'a mark' if self.is_filter else 'a row'}{for_each(self.keys)}" if self.keys else None

    def __str__(self) -> str:
        what = "each distinct row once" if self.whole else f"the {self.keep} row{for_each(self.keys)}"
        return f"keep {what}{self._lasting}{every_change(self.timed)}"
