"""Steps that filter rows, compute columns and rank the rows of a window."""

from dataclasses import replace

from panewise.columns.required import ColumnName, RequiredColumns, TypeHint
from panewise.errors import UsageError
from panewise.expr.expression import Expression
from panewise.immutable import immutable
from panewise.operators.projection import Column, Star
from panewise.operators.rank.sorting import TIES, RankFunction, SortKey
from panewise.plan.endpoints import PlanProperties
from panewise.plan.node import Changes, Node


@immutable(eq=False)
class Compute(Node):
    """Keeps the rows for which `where` is true, and gives them these columns. Both read the input's columns."""

    columns: tuple[Column, ...]
    where: Expression | None = None

    @property
    def named(self) -> list[tuple[str, Expression]]:
        return [column for column in self.columns if not isinstance(column, Star)]

    @property
    def stars(self) -> list[Star]:
        return [column for column in self.columns if isinstance(column, Star)]

    @property
    def changes(self) -> Changes:
        return Changes.PASSED

    def required(self, after: RequiredColumns, side: int) -> RequiredColumns:
        names = [name for name, _ in self.named]
        replaced = names if all(star.yields for star in self.stars) else []
        required = after.without(replaced) if self.stars else RequiredColumns()
        if self.stars and (table := self.stars[0].table):  # of two namesakes, the first keeps the name
            own = [(ColumnName(used.name, table), hint) for used, hint in required.hints.items()]
            required = (required if self.stars[1:] else replace(required, hints={})).using(own)
        for name, value in self.named:
            required = required.using(value.uses(after.hint_for(name, names) or TypeHint.VALUE))
            required = required.using(use for inner in after.within(name) for use in value.uses_within(*inner))
        # A flag that is also shown as text must still be read as true or false.
        return required.using(self.where.uses(TypeHint.FLAG)) if self.where else required

    def renamed(self, column: str | None) -> str | None:
        """What an input column is called in the output, if it is there."""
        if column is None:
            return None
        folded = column.casefold()
        copies = [name for name, value in self.named if (value.name or str(value)) == column]
        copies = copies or [name for name, value in self.named if (value.name or str(value)).casefold() == folded]
        replaced = any(name.casefold() == folded for name, _ in self.named)
        if any(column not in star.without and not (replaced and star.yields) for star in self.stars):
            return column
        return next((name for name in copies if name.casefold() == folded), copies[0] if copies else None)

    @property
    def properties(self) -> PlanProperties:
        before = self.inputs[0].properties
        start, end = self.renamed(before.start), self.renamed(before.end)
        keys = tuple(filter(None, map(self.renamed, before.keys)))
        bounded = bool(start or end) or not (before.start or before.end)
        complete = before.complete and bounded and len(keys) == len(before.keys)
        renamed_key = tuple(filter(None, map(self.renamed, before.upsert_key or ())))
        upsert_key = (
            renamed_key if before.upsert_key is not None and len(renamed_key) == len(before.upsert_key) else None
        )
        if upsert_key is None and before.changelog and complete:  # one bound tells a window
            upsert_key = (*filter(None, (start, end)), *keys)
        return PlanProperties(
            start=start,
            end=end,
            keys=keys,
            complete=complete,
            sessions=before.sessions,
            time=self.renamed(before.time),
            firing=self.renamed(before.firing),
            replaces=self.renamed(before.replaces),
            ranked_by=self.renamed(before.ranked_by),
            rank=self.renamed(before.rank),
            rank_within=tuple(filter(None, map(self.renamed, before.rank_within))),
            changelog=before.changelog,
            upsert_key=upsert_key,
        )

    @property
    def sure_names(self) -> tuple[str, ...]:
        whole = [star for star in self.stars if star.table is None]
        passed = [name for star in whole for name in self.inputs[0].sure_names if name not in star.without]
        return (*passed, *dict(self.named))

    @property
    def open_ended(self) -> bool:
        return bool(self.stars) and self.inputs[0].open_ended

    def __str__(self) -> str:
        spelled = [
            str(column) if isinstance(column, Star) else " as ".join(dict.fromkeys([str(column[1]), column[0]]))
            for column in self.columns
        ]
        steps = [f"keep rows where {self.where}"] if self.where else []
        if spelled != ["*"] or not steps:
            steps.append(f"select {', '.join(spelled)}")
        return ", then ".join(steps)


@immutable(eq=False)
class Top(Node):
    """The first `n` rows of each window, or of each `per` in it. `order` has (column, descending, nulls first)."""

    n: int | None
    order: tuple[tuple[str, bool, bool], ...]
    per: tuple[str, ...] = ()
    rank: str | None = None
    latest_first: bool = False  # whether the later of two rows that tie comes first
    whole: bool = False  # whether rows with one time are ranked as one, whatever windows they came from
    function: RankFunction = "ROW_NUMBER"

    def __post_init__(self) -> None:
        if self.n is not None and (not isinstance(self.n, int) or self.n < 1):
            raise UsageError(f"n={self.n!r} must be a whole number of rows, 1 or more.")

    @property
    def is_revised(self) -> bool:
        """Whether it ranks a window again as its results are revised, rather than once they are final."""
        return bool(self.inputs[0].properties.firing) and self.inputs[0].has_time and not self.whole

    @property
    def changes(self) -> Changes:
        return Changes.TAKEN if self.is_revised else Changes.REFUSED

    @property
    def reads_time(self) -> bool:
        return True

    @property
    def reads_order(self) -> bool:
        """Ties among a window's results go by their keys."""
        before = self.inputs[0].properties
        return self.function == "ROW_NUMBER" and not (before.complete or before.keys)

    @property
    def rank_column(self) -> str | None:
        return self.rank or ("rank" if self.is_revised else None)

    def required(self, after: RequiredColumns, side: int) -> RequiredColumns:
        before = self.inputs[0].properties
        grouping = filter(None, (before.start, before.end, *before.keys, *self.per))
        required = after.without([self.rank_column or ""]).using((name, TypeHint.KEY) for name in grouping)
        return required.using((key[0], TypeHint.ORDER) for key in self.order)

    @property
    def properties(self) -> PlanProperties:
        before = super().properties
        if self.whole:
            return before
        within = tuple(name for name in self.per if name not in (before.start, before.end))
        return replace(
            before, ranked_by=self.order[0][0] if self.order else None, rank=self.rank_column, rank_within=within
        )

    @property
    def partition_keys(self) -> tuple[str, ...]:
        return self.per

    def __str__(self) -> str:
        what = "sort the rows" if self.n is None else f"keep the top {self.n}{TIES[self.function]}"
        order = ", ".join([str(SortKey(*key)) for key in self.order] + (["latest first"] if self.latest_first else []))
        before = self.inputs[0].properties
        within = [name for name in self.per if self.whole or name not in (before.start, before.end)]
        per = f" for each {', '.join(within)}" if within else ""
        rank = f", numbered as {self.rank_column}" if self.rank_column else ""
        return f"{what}{'' if self.whole else ' of each window'}{per} by {order or 'arrival'}{rank}"
