"""Steps that put the columns of two tables side by side."""

from collections.abc import Sequence
from dataclasses import field, replace

from panewise.columns.required import ITEMS, MEMBERS, ColumnName, RequiredColumns, TypeHint
from panewise.expr.expression import Formula
from panewise.immutable import immutable
from panewise.operators.join.caching import Caching
from panewise.plan.assign import Whole
from panewise.plan.changes import retracts_late, ttl_before
from panewise.plan.endpoints import PlanProperties
from panewise.plan.node import Changes, Node, is_live, walk
from panewise.windows.durations import spell

ARRAY = "[array]"
RIGHT = "_right"  # in the Python API, it ends the name of a right column that clashes
# Hints that change or refuse values, each with one that keeps what it needs.
_PUT_OFF = dict.fromkeys((TypeHint.ORDER, TypeHint.FLAG, TypeHint.NUMBER, TypeHint.TIME), TypeHint.VALUE)
_PUT_OFF |= {TypeHint.EXACT: TypeHint.DIGITS}


@immutable
class Joining:
    kind: str  # INNER, LEFT, RIGHT, FULL, SEMI or ANTI
    on: Formula | None
    aliases: tuple[str | None, str | None]  # None for a side whose columns are marked by an earlier join
    left_tables: tuple[str, ...]  # the aliases that stand for the first input
    implied: Formula | None = None  # what a later filter asks anyway, and so need not be part of the job's wording
    key_columns: tuple[tuple[str, str], ...] = ()  # left and right columns that are known to have to be equal
    shared: tuple[str, ...] | None = None  # in the Python API, the keys: they come once, and columns have no table

    def side_of(self, qualifier: str | None) -> int | None:
        return None if qualifier is None else int(qualifier not in self.left_tables)

    def before_renaming(self, name: str) -> str | None:
        """The right column that has this name in the results if the left has its own."""
        if self.shared is not None:
            return name.removesuffix(RIGHT) if name.endswith(RIGHT) else None
        numbered = name[-1:].isdecimal() and int(name[-1]) < len(self.left_tables)
        return name[:-1] if numbered else None

    def keeps_unmatched(self, side: int) -> bool:
        return self.kind in (("LEFT", "FULL", "ANTI"), ("RIGHT", "FULL"))[side]


@immutable(eq=False)
class Join(Node):
    joining: Joining
    shuffled: bool = field(default=False, kw_only=True)  # whether Spark shares its rows out by `key_columns`

    @property
    def streamed(self) -> int | None:
        """The input whose rows pass through with their times, if one does."""
        return None

    def required(self, after: RequiredColumns, side: int) -> RequiredColumns:
        put_off = self.hints_put_off(after) if side else {}
        hints = dict(after.hints) | {ColumnName(name): _PUT_OFF[hint] for name, hint in put_off.items()}
        return self.required_beside((), replace(after, hints=hints), side)

    def hints_put_off(self, after: RequiredColumns) -> dict[str, TypeHint]:
        """Those that hold for the right's columns only if the left, once its rows show it, has no such names."""
        shared = self.joining.shared
        if shared is None or all(step.sure_names for step in walk(self.inputs[0])):
            return {}
        wanted, keys = self.required_beside((), after, 1).hints, {name.casefold() for name in shared}
        return {
            used.name: hint
            for used, hint in after.hints.items()
            if hint in _PUT_OFF and wanted.get(used) == hint and used.name.casefold() not in keys
            if "." not in used.name and not self.joining.before_renaming(used.name)
            if ColumnName(used.name + RIGHT) not in after.hints
        }

    def required_beside(self, left_names: Sequence[str], after: RequiredColumns, side: int) -> RequiredColumns:
        """Each side is asked for what its aliases qualify, for bare names, and for what `name0` may stand for.

        A bare name gives the right no hint if the left has it. `left_names` are those that the left's rows have shown.
        """
        joining = self.joining
        if side and joining.kind in ("SEMI", "ANTI"):
            after = RequiredColumns()
        bare = [(used.name, hint) for used, hint in after.hints.items() if used.qualifier is None]
        clashing = {plain: hint for name, hint in bare if (plain := joining.before_renaming(name))}
        renamed = [(name, hint if side else TypeHint.VALUE) for name, hint in clashing.items()]
        seen = (*left_names, *(clashing if joining.shared is not None else ()))
        uses = [
            (used, TypeHint.VALUE if side and hint and self._is_left(used, seen) else hint)
            for used, hint in after.hints.items()
        ]
        if side and joining.shared is not None:  # what is taken apart may be a left column of the same name
            uses = [(used, TypeHint.VALUE if hint == TypeHint.ARRAY else hint) for used, hint in uses]
            uses = [(used, hint) for used, hint in uses if not used.name.endswith(MEMBERS)]
        conditions = filter(None, (joining.on, joining.implied))
        uses += [use for condition in conditions for use in condition.uses(TypeHint.KEY)]
        own = [(used, hint) for used, hint in uses if joining.side_of(used.qualifier) in (side, None)]
        if joining.aliases[side] is not None:
            own = [(ColumnName(used.name), hint) for used, hint in own]
        return replace(after, hints={}).using([*own, *renamed])

    def _is_left(self, used: ColumnName, seen: Sequence[str]) -> bool:
        """Whether a bare name is known to mean a left column. In SQL, one in another letter case may be the right's."""
        if used.qualifier is not None:
            return False
        spelled = str if self.joining.shared is None else str.casefold
        lefts = set(map(spelled, (*seen, *self.inputs[0].sure_names))) - set(map(spelled, self.joining.shared or ()))
        return spelled(used.name) in lefts or spelled(used.name.partition(".")[0]) in lefts

    @property
    def sure_names(self) -> tuple[str, ...]:
        sides = self.inputs[: 1 if self.joining.kind in ("SEMI", "ANTI") else 2]
        return tuple(name for side in sides for name in side.sure_names)

    @property
    def properties(self) -> PlanProperties:
        if self.joining.kind in ("SEMI", "ANTI"):
            return self.inputs[0].properties
        if self.streamed == 0:  # a row may match several, and then its keys no longer identify a result
            return replace(self.inputs[0].properties, complete=False, upsert_key=None)
        return PlanProperties(changelog=self.streamed == 1 and self.inputs[1].properties.changelog)

    @property
    def open_ended(self) -> bool:
        return any(side.open_ended for side in self.inputs)

    @property
    def changes(self) -> Changes:
        return Changes.TAKEN

    @property
    def is_built_in(self) -> bool:
        return True

    def keys_of(self, side: int) -> tuple[str, ...]:
        return tuple(pair[side] for pair in self.joining.key_columns) if self.shuffled else ()

    @property
    def partition_keys(self) -> tuple[str, ...]:
        return self.keys_of(0)

    def worded(self, how: str) -> str:
        return f"{self.joining.kind.lower()} join {how}" + (f" on {self.joining.on}" if self.joining.on else "")


@immutable(eq=False)
class WindowJoin(Join):
    @property
    def changes(self) -> Changes:
        return Changes.REFUSED

    def __str__(self) -> str:
        return self.worded("within each window")


@immutable(eq=False)
class FiniteJoin(Join):
    """Each row of one input meets the whole of the other, which is finite."""

    table: int = 1

    @property
    def streamed(self) -> int:
        return 1 - self.table

    @property
    def open_ended(self) -> bool:
        return self.inputs[self.streamed].open_ended

    @property
    def has_time(self) -> bool:
        return self.inputs[self.streamed].has_time

    @property
    def is_built_in(self) -> bool:
        """Threads would lose the order of its rows."""
        return False

    def __str__(self) -> str:
        return self.worded(f"with the whole of input {self.table + 1}")


@immutable(eq=False)
class LookupJoin(FiniteJoin):
    """The table is not read as an input but as it is needed, so it can change while the job runs or rests."""

    caching: Caching = field(default_factory=Caching)

    def hints_put_off(self, after: RequiredColumns) -> dict[str, TypeHint]:
        """The table is read only once the rows have shown their names."""
        return {}

    @property
    def kept_for_ever(self) -> str | None:
        rows = self.inputs[self.streamed]
        lasting = rows.properties.changelog and retracts_late(rows) and not ttl_before(rows)
        return "what each row that stands has met in a lookup" if lasting else None


@immutable(eq=False)
class IntervalJoin(Join):
    between: tuple[int, int] = (0, 0)  # bounds the right time less the left, in milliseconds, ends included
    timed_by: int = 0  # the side whose time a pair has
    idle_ms: int | None = None  # how long a live input may stand still before the other's watermark goes for both

    @property
    def changes(self) -> Changes:
        return Changes.REFUSED

    @property
    def windows_rows(self) -> bool:
        return True

    def __str__(self) -> str:
        low, high = (("-" if bound < 0 else "") + spell(abs(bound)) for bound in self.between)
        return self.worded(f"of rows from {low} to {high} apart, timed by input {self.timed_by + 1},").rstrip(",")


@immutable(eq=False)
class TemporalJoin(Join):
    key: tuple[str, ...] = ()  # the right columns of which each value has its own versions
    in_order: bool = False  # whether a version is dropped if a newer one of its key came before it
    idle_ms: int | None = None  # as for `IntervalJoin`

    @property
    def windows_rows(self) -> bool:
        return True

    @property
    def changes(self) -> Changes:
        return Changes.REFUSED

    def changes_of(self, side: int) -> Changes:
        return Changes.TAKEN if side else Changes.REFUSED

    @property
    def properties(self) -> PlanProperties:
        return super(Join, self).properties

    def __str__(self) -> str:
        return self.worded(f"with each {', '.join(self.key) or 'table'}'s version as of the row's time")


@immutable(eq=False)
class RegularJoin(Join):
    ttls_ms: tuple[int | None, int | None] = (None, None)  # how long each side's rows are kept, by the wall clock

    @property
    def windows_rows(self) -> bool:
        return True

    @property
    def properties(self) -> PlanProperties:
        changing = any(side.properties.changelog for side in self.inputs)
        return PlanProperties(changelog=changing or self.joining.kind not in ("INNER", "SEMI"))

    @property
    def has_time(self) -> bool:
        return False

    @property
    def kept_for_ever(self) -> str | None:
        return None if all(self.ttls_ms) else "every row that stands on a side of a join"

    def __str__(self) -> str:
        left, right = ("ever" if ttl_ms is None else spell(ttl_ms) for ttl_ms in self.ttls_ms)
        lasting = f"of rows that are kept for {left}" + ("" if left == right else f" and for {right}")
        return self.worded(lasting if any(self.ttls_ms) else "of all rows so far")


def untimed_join(inputs: tuple[Node, ...], joining: Joining, left_ttl_ms: int | None, right_ttl_ms: int | None) -> Join:
    """The join of two inputs whose times play no part in it."""
    live, changing = list(map(is_live, inputs)), [side.properties.changelog for side in inputs]
    for table in {"INNER": [1, 0], "RIGHT": [0], "FULL": []}.get(joining.kind, [1]):
        if live[1 - table] and not live[table]:
            return LookupJoin(inputs, joining, table)
        if not (any(live) or changing[table] or (table == 0 and changing[1])):
            return FiniteJoin(inputs, joining, table)
    if any(live) or any(changing):
        return RegularJoin(inputs, joining, (left_ttl_ms, right_ttl_ms) if any(live) else (None, None))
    return WindowJoin(tuple(Whole((side,)) for side in inputs), joining)


@immutable(eq=False)
class Unnest(Node):
    """A row for each item of the input's last column, ARRAY."""

    names: tuple[str, ...]
    aliases: tuple[str | None, str]
    outer: bool

    def required(self, after: RequiredColumns, side: int) -> RequiredColumns:
        uses = [(used, hint) for used, hint in after.hints.items() if used.qualifier != self.aliases[1]]
        if self.aliases[0] is not None:
            uses = [(ColumnName(used.name), hint) for used, hint in uses]
        own = [(used.name, hint) for used, hint in after.hints.items() if used.qualifier in (None, self.aliases[1])]
        if len(self.names) == 1:
            own += [(ITEMS, hint) for name, hint in own if name.casefold() == self.names[0].casefold()]
        within = [(f"{ARRAY}.{name}", hint) for name, hint in own if hint != TypeHint.VALUE]
        return replace(after, hints={}).using([*uses, *within, (ARRAY, TypeHint.ARRAY)])

    @property
    def properties(self) -> PlanProperties:
        return replace(self.inputs[0].properties, complete=False, upsert_key=None)

    @property
    def changes(self) -> Changes:
        return Changes.PASSED

    def __str__(self) -> str:
        names = f" as {', '.join(self.names)}" if self.names else ""
        return f"make a row of each item{names}" + (", or of none" if self.outer else "")
