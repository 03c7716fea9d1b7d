"""Steps that take columns by position, and so may have to wait for rows to learn their names."""

from collections.abc import Sequence
from functools import reduce

import pyarrow as pa

from panewise.columns.required import DISTINCT_ROWS, EVERYTHING, RequiredColumns, TypeHint
from panewise.columns.schema import unused
from panewise.columns.scope import Scope
from panewise.expr.expression import Formula
from panewise.immutable import immutable
from panewise.operators.projection import Star
from panewise.plan.assign import Assign, Whole
from panewise.plan.endpoints import PlanProperties
from panewise.plan.node import Changes, Node, Scan
from panewise.plan.relational import Compute, Top
from panewise.plan.union import Union
from panewise.plan.updating import Deduplicate, GroupAggregate, Rank
from panewise.plan.watermarks import AssignWatermarks, Retime
from panewise.planner.bind.base import Binding, binds
from panewise.planner.bind.rows import bind_compute
from panewise.planner.bind.union import copied
from panewise.sql.parsing.syntax import Place, column
from panewise.windows.windowing import END, START, TIME

Target = tuple[str, pa.DataType | None]  # a column's name, and the type to cast it to


def column_names(node: Node) -> list[str] | None:
    """The names of a node's columns, if they are known before any row is read."""
    if isinstance(node, Scan):
        return None if node.reading.declared is None else list(node.reading.declared.names)
    if isinstance(node, Renamed):
        return [name for name, _ in node.targets]
    if isinstance(node, GroupAggregate):
        return [*node.keys, *(name for name, _ in node.measures)]
    if isinstance(node, Compute) and not node.stars:
        return [name for name, _ in node.named]
    before = (
        column_names(node.inputs[0])
        if isinstance(node, Compute | AssignWatermarks | Retime | Whole | Union | Top | Rank | Deduplicate | Assign)
        else None
    )
    if before is None or (isinstance(node, Compute) and any(star.table for star in node.stars)):
        return None
    if isinstance(node, Compute):
        parts = [[n for n in before if n not in c.without] if isinstance(c, Star) else [c[0]] for c in node.columns]
        names = [name for part in parts for name in part]
        if all(star.yields for star in node.stars):
            return list(dict.fromkeys(names))
        return reduce(lambda taken, name: [*taken, unused(name, taken)], names, list[str]())
    if isinstance(node, Assign):
        return [name for name in before if name.casefold() not in (START, END, TIME)] + [START, END, TIME]
    return [*before, node.rank] if isinstance(node, Top | Rank) and node.rank else before


def without_flags(node: Node) -> Node:
    """The rows without the columns that tell one firing from another, as a changelog has no need of them."""
    flags = tuple(filter(None, (node.properties.firing, node.properties.replaces)))
    return Compute((node,), (Star(without=flags),)) if flags else node


@immutable(eq=False)
class Renamed(Node):
    """The input's columns under other names, as a column list or an INSERT gives them."""

    targets: tuple[Target, ...]
    zone: str
    place: Place

    @property
    def changes(self) -> Changes:
        return Changes.PASSED

    def compute(self, names: Sequence[str]) -> Compute:
        if len(names) != len(self.targets):
            wanted = ", ".join(name for name, _ in self.targets)
            problem = f"The query has {len(names)} columns ({', '.join(names)}), but {len(self.targets)} are needed"
            raise self.place.error(f"{problem} ({wanted}). They are matched by position.")
        pairs = zip(names, self.targets, strict=True)
        return Compute(
            self.inputs, tuple((new, copied(old, kind, self.zone, self.place)) for old, (new, kind) in pairs)
        )

    def required(self, after: RequiredColumns, side: int) -> RequiredColumns:
        told_apart = all(after.hint_for(name) in (TypeHint.SPELLED, TypeHint.KEY) for name, _ in self.targets)
        return DISTINCT_ROWS if told_apart else EVERYTHING

    @property
    def properties(self) -> PlanProperties:
        """What was known of the input's columns by name is lost."""
        return PlanProperties(changelog=self.inputs[0].properties.changelog)

    @property
    def sure_names(self) -> tuple[str, ...]:
        return tuple(dict(self.targets))

    @property
    def open_ended(self) -> bool:
        return False

    def __str__(self) -> str:
        return f"name the columns {', '.join(name for name, _ in self.targets)}"


def renamed(node: Node, targets: Sequence[Target], zone: str, place: Place) -> Node:
    """As a plain step if the names are known, so that window bounds and times are still recognised after it."""
    late = Renamed((node,), tuple(targets), zone, place)
    names = column_names(node)
    if names is None:
        return late
    properties = node.properties
    flags = [name for name in (properties.firing, properties.replaces) if name and len(names) > len(targets)]
    named = late.compute([name for name in names if name not in flags])
    taken = [name for name, _ in targets]
    return Compute((node,), (*named.columns, *((unused(flag, taken), Formula(column(flag))) for flag in flags)))


@binds(Renamed)
def _bind_renamed(node: Renamed, scopes: Sequence[Scope]) -> Binding:
    return bind_compute(node.compute(scopes[0].schema.names or [name for name, _ in node.targets]), scopes)


def union_all(first: Node, second: Node, zone: str, place: Place) -> Union:
    names = [column_names(side) or [] for side in (first, second)]
    return Union((first, second), zone, place, paired=tuple(zip(*names, strict=False)))
