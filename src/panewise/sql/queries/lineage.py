"""What a column means, found by following it back through the plan: a window's bound, or a time."""

from collections.abc import Iterable
from dataclasses import replace
from enum import Enum, auto

import pyarrow as pa

from panewise.columns.schema import Field, Schema, joined_fields, spelled_among
from panewise.expr.expression import Expression, Formula, split_path
from panewise.operators.match.pattern import MATCH_TIME
from panewise.plan.apply import Apply
from panewise.plan.assign import Assign, ByPeriod, Regroup
from panewise.plan.joins import FiniteJoin, IntervalJoin, Join, RegularJoin, TemporalJoin, Unnest
from panewise.plan.match import Match
from panewise.plan.node import Node
from panewise.plan.relational import Compute, Top
from panewise.plan.union import Union
from panewise.plan.updating import Deduplicate, GroupAggregate, Rank
from panewise.plan.watermarks import AssignWatermarks, Retime
from panewise.plan.window import Window
from panewise.sql.parsing.syntax import NOTHING
from panewise.sql.queries.positional import column_names
from panewise.windows import windowing
from panewise.windows.kinds import Aligned, Kind, Session, Trailing

Reference = tuple[str | None, str]  # the alias of a joined table, if given, and a column's name


class Role(Enum):
    START = auto()
    END = auto()
    TIME = auto()  # what the rows are timed by
    CLOCK = auto()  # PROCTIME(), by which they could be
    WINDOW = auto()  # Spark's row of both bounds
    ROW_TIME = auto()  # what they were timed by before they were put in windows


BOUNDS = {windowing.START: Role.START, windowing.END: Role.END, windowing.TIME: Role.TIME}
SPARK_BOUNDS = {"start": Role.START, "end": Role.END}


def reference(value: Expression) -> Reference | None:
    """The column that an expression merely names."""
    if value.name is None:
        return None
    return split_path(value.term, value.dialect.tables)[0] if isinstance(value, Formula) else None, value.name


def definition(node: Compute, name: str) -> Expression | None:
    named = dict(reversed(node.named))
    return named.get(spelled_among(list(named), name))


def may_be_one(node: Node, name: str, other: str) -> bool:
    """Whether two names may find one column: they differ in letter case at most, and are not known to be two fields."""
    return name == other or (name.casefold() == other.casefold() and not {name, other} <= set(node.sure_names))


def known_fields(node: Node) -> list[Field] | None:
    """A node's columns without their types, if they are known before any row is read."""
    if isinstance(node, Join) and node.joining.shared is None:
        sides = list(map(known_fields, node.inputs[: 1 if node.joining.kind in ("SEMI", "ANTI") else 2]))
        known = [side for side in sides if side is not None]
        return joined_fields(known, node.joining.aliases[: len(sides)]) if len(known) == len(sides) else None
    names = column_names(node)
    return None if names is None else [Field(name, pa.null()) for name in names]


def arrow_name(node: Node, column: Reference) -> str | None:
    """What a column is called among the rows, where a join numbers the names that clash."""
    if column[0] is None:
        return column[1]
    field = Schema(tuple(known_fields(node) or ())).lookup(column[1], column[0])
    return field.name if field else None


def has_column(node: Node, name: str) -> bool | None:
    fields = known_fields(node)
    return (
        None if fields is None else any((own.name_in_table or own.name).casefold() == name.casefold() for own in fields)
    )


def known_side(node: Join, column: Reference) -> int | None:
    """The only input that has a column, if that is known before any row is read."""
    if column[0]:
        return node.joining.side_of(column[0])
    has = [has_column(side, column[1]) for side in node.inputs]
    return has.index(True) if None not in has and has.count(True) == 1 else None


def side_of(node: Join, column: Reference) -> int:
    """Which input a joined column comes from. Where that cannot be known yet, the one that streams."""
    if column[0]:
        return int(column[0] not in node.joining.left_tables)
    for side in (0, 1):
        if (has := has_column(node.inputs[side], column[1])) is not None:
            return side if has else 1 - side
    return node.streamed or 0


def timed_side(node: Node) -> int | None:
    """The input whose times and windows a step's rows keep."""
    if isinstance(node, RegularJoin):
        return None
    return node.timed_by if isinstance(node, IntervalJoin) else getattr(node, "streamed", None) or 0


def earlier(node: Node, column: Reference) -> tuple[int, Reference] | None:
    """The input and the column there of which a column is a copy."""
    name = column[1].casefold()
    match node:
        case Compute():
            value = definition(node, column[1])
            starred = (node.stars[0].table or column[0], column[1]) if len(node.stars) == 1 else column
            source = (starred if node.stars else None) if value is None else reference(value)
            return source and (0, source)
        case Join():
            side = side_of(node, column)
            return side, column if node.joining.aliases[side] is None else (None, column[1])
        case Unnest():
            own = column[0] == node.aliases[1] or (not column[0] and name in map(str.casefold, node.names))
            return None if own else (0, column if node.aliases[0] is None else (None, column[1]))
        case Top() | Rank():
            return None if name == (node.rank or "").casefold() else (0, column)
        case Window() if isinstance(node.windowing.kind, Trailing):
            return None if any(name == own.casefold() for own, _ in node.windowing.measures) else (0, column)
        case Regroup():
            return (0, column) if name in map(str.casefold, node.windowing.keys) else None
    return (0, column) if isinstance(node, Apply | Deduplicate) else None


def origin(node: Node, column: Reference) -> tuple[Node, Reference]:
    while step := earlier(node, column):
        node, column = node.inputs[step[0]], step[1]
    return node, column


def role(node: Node, column: Reference) -> Role | None:
    while step := earlier(node, column):
        if isinstance(node, IntervalJoin | TemporalJoin | RegularJoin) and step[0] != timed_side(node):
            return Role.CLOCK if role(node.inputs[step[0]], step[1]) == Role.CLOCK else None
        node, column = node.inputs[step[0]], step[1]
    name = column[1].casefold()
    match node:
        case Compute():
            term = value.term if isinstance(value := definition(node, column[1]), Formula) else NOTHING
            if term.op == "ROW" and term.value == tuple(SPARK_BOUNDS):
                return Role.WINDOW
            return {"PROCTIME": Role.CLOCK, "WINDOW_TIME": Role.TIME}.get(term.op)
        case AssignWatermarks() | Retime() if isinstance(node.time, str):
            if may_be_one(node, column[1], node.time):
                return Role.TIME
            return Role.CLOCK if role(node.inputs[0], column) == Role.CLOCK else None
        case AssignWatermarks():
            return Role.TIME if node.time and role(node.inputs[0], column) == Role.CLOCK else None
        case Match():
            return Role.TIME if name == MATCH_TIME.casefold() else None
        case Assign() if name not in BOUNDS:
            before = role(node.inputs[0], column)
            return Role.ROW_TIME if before == Role.TIME else before if before == Role.CLOCK else None
        case Assign() | Window() if not isinstance(node, Regroup):
            return BOUNDS.get(name)
        case Union():
            sides = zip(node.inputs, across(node, column[1]), strict=True)
            roles = {role(side, own) if own else None for side, own in sides}
            return roles.pop() if len(roles) == 1 else None
    return None


def behind_ms(node: Node, column: Reference) -> int | None:
    """How far a column may be behind its row's time, if it is the time of a row that was joined or matched."""
    if role(node, column) == Role.TIME:
        return 0
    if isinstance(node, Match):
        pattern = node.pattern
        values = [own.value for own in pattern.references if own.name == column[1] and isinstance(own.function, str)]
        is_time = any(value and (value.name or "").casefold() == pattern.time.casefold() for value in values)
        return (pattern.within_ms or 0) if is_time else None
    step = earlier(node, column)
    if not step or (before := behind_ms(node.inputs[step[0]], step[1])) is None:
        return None
    if isinstance(node, IntervalJoin) and step[0] != node.timed_by:
        return before + max(-node.between[0] if step[0] else node.between[1], 0)
    return before if step[0] == timed_side(node) else None


def across(node: Union, name: str) -> list[Reference | None]:
    """What each side of a union calls a column. If neither lists its columns, they are taken to be named alike."""
    first, second = map(column_names, node.inputs)
    if first is None or second is None:
        return [(None, name), (None, name) if first is second else None]
    pairs = [(mine, theirs) for mine, theirs in zip(first, second, strict=False) if mine == spelled_among(first, name)]
    return [(None, own) for own in pairs[0]] if pairs else [None, None]


def kind_of(node: Node) -> Kind | None:
    """The kind of window that the rows were last put in."""
    while node.inputs:
        if isinstance(node, Rank | Deduplicate) and node.properties.changelog:  # which may retract a row of any window
            return None
        if isinstance(node, ByPeriod | GroupAggregate):
            return None
        if isinstance(node, Assign):
            return node.kind
        if isinstance(node, Window) and node.windowing.bounded and not isinstance(node, Regroup):
            return node.windowing.kind
        if isinstance(node, IntervalJoin | RegularJoin):
            return None
        node = node.inputs[timed_side(node) or 0]
    return None


def identifies_window(node: Node, roles: Iterable[Role | None]) -> bool:
    """Whether rows that agree in columns with these roles are in one window."""
    kind, given = kind_of(node), set(roles)
    ends = bool(given & {Role.END, Role.TIME})
    if isinstance(kind, Session):
        return ends and Role.START in given
    return isinstance(kind, Aligned) and (ends or (Role.START in given and not kind.cumulative))


def with_input(node: Node, side: int, new: Node) -> Node:
    return replace(node, inputs=(*node.inputs[:side], new, *node.inputs[side + 1 :]))


def closing(node: Node) -> Node:
    """The same rows, for a step that waits until their window is complete: it can take none that come later."""
    if isinstance(node, Assign):
        return replace(node, keep_late=False)
    if isinstance(node, Compute | Unnest | FiniteJoin):
        side = timed_side(node) or 0
        before = closing(node.inputs[side])
        return node if before is node.inputs[side] else with_input(node, side, before)
    return node
