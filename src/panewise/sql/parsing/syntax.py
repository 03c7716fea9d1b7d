"""What a script says, in the few forms that we run. Unlike sqlglot's tree, these are immutable and can be pickled."""

from typing import NamedTuple

from panewise.expr.terms import MAX_NESTING as MAX_NESTING
from panewise.expr.terms import NOTHING as NOTHING
from panewise.expr.terms import NOWHERE as NOWHERE
from panewise.expr.terms import Place as Place
from panewise.expr.terms import SqlType as SqlType
from panewise.expr.terms import Term as Term
from panewise.expr.terms import all_of as all_of
from panewise.expr.terms import call as call
from panewise.expr.terms import column as column
from panewise.expr.terms import conjuncts as conjuncts
from panewise.expr.terms import hidden_name as hidden_name
from panewise.expr.terms import number as number
from panewise.expr.terms import quoted as quoted
from panewise.immutable import immutable


@immutable
class Named:
    name: str
    place: Place
    options: tuple[tuple[str, str], ...] = ()  # from a hint


@immutable
class Aliased:
    table: "Table"
    alias: str
    columns: tuple[str, ...]
    place: Place


@immutable
class Windowed:
    """TUMBLE, HOP, CUMULATE or SESSION as a table function."""

    kind: str
    table: "Table"
    partition: tuple[Term, ...]
    time: Term
    lengths: tuple[Term, ...]  # in positional order
    place: Place


class Quantified(NamedTuple):
    name: str
    least: int
    most: int | None
    reluctant: bool
    place: Place


@immutable
class Matched:
    """MATCH_RECOGNIZE."""

    table: "Table"
    partition: tuple[Term, ...]
    order: tuple[Term, ...]
    measures: tuple[tuple[Term, str], ...]
    skip: str
    skip_target: Named | None
    pattern: tuple[Quantified, ...]
    within: Term | None
    defined: tuple[tuple[Named, Term], ...]
    place: Place


@immutable
class Lateral:
    subquery: Aliased


@immutable
class Unnest:
    array: Term


@immutable
class Joined:
    kind: str  # INNER, LEFT, RIGHT or FULL
    left: "Table"
    right: "Table"
    on: Term | None
    using: tuple[str, ...]
    as_of: Term | None
    place: Place
    natural: bool = False


@immutable
class Select:
    items: tuple[tuple[Term, str | None], ...]
    table: "Table | None"
    place: Place
    distinct: bool = False
    where: Term | None = None
    group: tuple[Term, ...] = ()
    having: Term | None = None
    qualify: Term | None = None
    state_ttls: tuple[tuple[str, str], ...] = ()  # from the hint STATE_TTL: a table's alias and a duration


@immutable
class UnionAll:
    parts: tuple["Table", ...]
    place: Place


@immutable
class SetOperation:
    kind: str  # UNION, INTERSECT or EXCEPT
    distinct: bool  # always, for UNION
    left: "Table"
    right: "Table"
    place: Place


@immutable
class Sorted:
    query: "Table"
    order: tuple[Term, ...]
    limit: int | None
    place: Place
    offset: int = 0


@immutable
class With:
    views: tuple[Aliased, ...]
    query: "Table"


Table = (
    Named | Aliased | Windowed | Matched | Lateral | Unnest | Joined | Select | UnionAll | SetOperation | Sorted | With
)


class ColumnDefinition(NamedTuple):
    name: str
    type: SqlType | None
    computed: Term | None
    metadata: str | None
    place: Place
    virtual: bool = False  # of metadata: whether it is only read


LIKE_PARTS = ("CONSTRAINTS", "DISTRIBUTION", "GENERATED", "METADATA", "OPTIONS", "PARTITIONS", "WATERMARKS")


@immutable
class CreateTable:
    name: str
    columns: tuple[ColumnDefinition, ...]
    watermark: tuple[Term, Term] | None  # the column and the expression
    primary_key: tuple[str, ...]
    options: dict[str, str]
    like: Named | None
    query: Table | None
    if_absent: bool
    place: Place
    partitioned_by: tuple[str, ...] = ()
    excluded: frozenset[str] = frozenset()  # the `LIKE_PARTS` that it does not take from `like`


@immutable
class CreateView:
    view: Aliased
    if_absent: bool


@immutable
class Drop:
    table: Named
    if_exists: bool


@immutable
class Setting:
    key: str
    value: str | None  # None resets it
    place: Place


@immutable
class Insert:
    target: Named
    columns: tuple[str, ...]
    query: Table
    partition: tuple[tuple[str, Term], ...] = ()  # columns that have one value in every row


Command = CreateTable | CreateView | Drop | Setting | Insert | Table
