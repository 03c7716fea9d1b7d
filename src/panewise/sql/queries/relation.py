"""A plan with the names by which a query knows its columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from panewise.errors import UsageError, did_you_mean
from panewise.expr.expression import Dialect, Formula, split_path
from panewise.immutable import immutable
from panewise.operators.projection import Column, Star
from panewise.plan.joins import IntervalJoin, TemporalJoin
from panewise.plan.node import Node, is_live, scans, walk
from panewise.plan.relational import Compute
from panewise.sql.parsing.syntax import Select, Term, hidden_name
from panewise.sql.queries.lineage import SPARK_BOUNDS, Reference, Role, role
from panewise.sql.queries.timing import Timing
from panewise.sql.settings import Settings, duration_ms
from panewise.windows.state import Ttl

_ALL = ((Star(),), (Star(yields=False),))


@dataclass
class Context:
    """What the parts of one statement share."""

    settings: Settings
    timing: Timing
    primary_keys: dict[Node, tuple[str, ...]] = field(default_factory=dict)  # by the last step of each DDL table
    spark: bool = False  # whether Spark's spelling has been seen


@immutable
class Relation:
    node: Node
    context: Context
    tables: tuple[str, ...] = ()  # case-folded aliases; several after a join
    shared: dict[str, Term] = field(default_factory=dict)  # what the names in USING stand for
    hidden: tuple[str, ...] = ()  # columns that * leaves out
    state_ttls: dict[str, int] = field(default_factory=dict)  # by case-folded alias, from this SELECT's hint

    def ttl_of(self, *tables: str) -> Ttl | None:
        """For state about these tables' rows. As in Flink it is by the wall clock, so only a live job has one."""
        hinted = [self.state_ttls[table] for table in tables if table in self.state_ttls]
        ttl_ms = (0 if 0 in hinted else max(hinted)) if hinted else self.context.settings.state_ttl_ms
        return Ttl(f"{ttl_ms}ms", "processing") if ttl_ms and is_live(self.node) else None

    @property
    def ttl(self) -> Ttl | None:
        return self.ttl_of(*self.state_ttls)

    @property
    def joined(self) -> tuple[str, ...]:
        return self.tables if len(self.tables) > 1 else ()

    def bound(self, term: Term) -> Term:
        """The term without the alias of the only table, which says nothing."""

        def plain(part: Term) -> Term | None:
            if part.op != "COLUMN":
                return None
            if self.joined:
                return self.shared.get(".".join(part.value).casefold(), part)
            return replace(part, value=split_path(part, self.tables)[1])

        return term.rewritten(plain)

    @property
    def dialect(self) -> Dialect:
        zone = self.context.settings.zone
        if self.context.spark:
            return Dialect(zone, "none", self.joined)
        from_ddl = all(scan.reading.declared is not None for scan in scans(self.node))
        return Dialect(zone, "all" if from_ddl else "marked", self.joined)

    def formula(self, term: Term) -> Formula:
        return Formula(term, self.dialect)

    def reference(self, term: Term) -> Reference | None:
        table, path = split_path(term, self.joined) if term.op == "COLUMN" else (None, ())
        return (table, path[0]) if len(path) == 1 else None

    def role(self, term: Term) -> Role | None:
        if term.op == "COLUMN" and term.value[1:] and self.role(replace(term, value=term.value[:-1])) == Role.WINDOW:
            return SPARK_BOUNDS.get(term.value[-1].casefold())
        column = self.reference(term)
        return role(self.node, column) if column else None

    def at(self, node: Node) -> "Relation":
        return replace(self, node=node)

    def anew(self, node: Node) -> "Relation":
        """A later step of the same SELECT, whose columns belong to no table."""
        return Relation(node, self.context, state_ttls=self.state_ttls)

    def filtered(self, condition: Term | None) -> "Relation":
        return self.at(Compute((self.node,), (Star(),), self.formula(condition))) if condition else self

    def computed(self, columns: Sequence[tuple[str, Term] | Star]) -> Node:
        """These columns. They share a step with a filter that comes just before."""
        made: list[Column] = [part if isinstance(part, Star) else (part[0], self.formula(part[1])) for part in columns]
        if type(self.node) is Compute and self.node.columns in _ALL:
            return replace(self.node, columns=tuple(made))
        return self.node if tuple(made) in _ALL else Compute((self.node,), tuple(made))

    def with_column(self, term: Term) -> tuple["Relation", str]:
        """The relation with a hidden column that holds the term's value, and that column's name."""
        name = hidden_name(term, self.hidden)
        return replace(self, node=self.computed([Star(), (name, term)]), hidden=(*self.hidden, name)), name

    def timed_by(self, time: Term) -> "Relation":
        column, timing = self.reference(time), self.context.timing
        by_time = any(isinstance(step, IntervalJoin | TemporalJoin) for step in walk(self.node))
        if not column or (self.joined and not (by_time and timing.is_time(self.node, column))):  # it may be renamed
            relation, name = self.with_column(time)
            return relation.at(self.context.timing.stamped(relation.node, (None, name), time.place))
        return self.at(self.context.timing.stamped(self.node, column, time.place))


def hinted_ttls(select: Select, tables: Sequence[str]) -> dict[str, int]:
    ttls = {}
    for table, duration in select.state_ttls:
        if table.casefold() not in tables:
            raise select.place.error(
                f"STATE_TTL names {table!r}, but no table here is called that.{did_you_mean(table, tables)}"
            )
        try:
            ttls[table.casefold()] = duration_ms(duration, f"STATE_TTL for {table!r}")
        except UsageError as error:
            raise select.place.error(str(error)) from None
    return ttls
