"""Steps that put the columns of two tables side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from panewise.columns.schema import Needs, Use
from panewise.operators.contract import Layout, Ledger, Operator
from panewise.operators.relational.joins import Joining, LookupJoin, WindowJoin
from panewise.operators.relational.unnest import UnnestOperator
from panewise.plan.endpoints import Shape
from panewise.plan.node import Node, has_windows, is_live

ARRAY = "[array]"


@dataclass(frozen=True, eq=False)
class Join(Node):
    """A window join or, if `static` numbers a finite input, a lookup in that input."""

    joining: Joining
    left_tables: tuple[str, ...]  # the aliases that stand for the first input
    static: int | None = None

    def build(self, layouts: Sequence[Layout], ledger: Ledger) -> Operator:
        if self.static is None:
            return WindowJoin(layouts, self.joining, ledger, live=is_live(self))
        booked = [not has_windows(side) for side in self.inputs]
        return LookupJoin(layouts, self.joining, ledger, self.static, booked, live=is_live(self))

    def needs(self, after: Needs, side: int) -> Needs:
        """Which side has a column is not known yet, so each is asked for it, and for what `name0` may stand for."""
        if side and self.joining.kind in ("SEMI", "ANTI"):
            after = Needs()
        needs = after.using((name[:-1], use) for name, use in after.uses.items() if name[-1:].isdigit())
        return needs.using(self.joining.on.uses(Use.VALUE)) if self.joining.on else needs

    @property
    def shape(self) -> Shape:
        if self.joining.kind in ("SEMI", "ANTI"):
            return self.inputs[0].shape
        # A row may match several, and then its keys no longer identify a result.
        return replace(self.inputs[0].shape, complete=False) if self.static == 1 else Shape()

    @property
    def open_ended(self) -> bool:
        return self.inputs[0 if self.static is None else 1 - self.static].open_ended

    @property
    def partition_keys(self) -> tuple[str, ...]:
        return ()

    def __str__(self) -> str:
        how = "within each window" if self.static is None else f"with the whole of input {self.static + 1}"
        return f"{self.joining.kind.lower()} join {how}" + (f" on {self.joining.on}" if self.joining.on else "")


@dataclass(frozen=True, eq=False)
class Unnest(Node):
    """A row for each item of the input's last column, ARRAY."""

    names: tuple[str, ...]
    aliases: tuple[str | None, str]
    outer: bool

    def build(self, layouts: Sequence[Layout], ledger: Ledger) -> Operator:
        return UnnestOperator(layouts[0], self.names, self.aliases, ledger, outer=self.outer)

    def needs(self, after: Needs, side: int) -> Needs:
        return after.using([(ARRAY, Use.VALUE)])

    @property
    def shape(self) -> Shape:
        return replace(self.inputs[0].shape, complete=False)

    def __str__(self) -> str:
        names = f" as {', '.join(self.names)}" if self.names else ""
        return f"make a row of each item{names}" + (", or of none" if self.outer else "")
