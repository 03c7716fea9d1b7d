"""What a column means, whatever it is called: how it is computed from the columns of the sources."""

import hashlib
import re
from dataclasses import replace
from functools import cache

import pyarrow as pa

from panewise.columns.types import is_text
from panewise.expr.expression import Expression, split_path
from panewise.expr.terms import PYTHON, Term, column
from panewise.plan.apply import Apply
from panewise.plan.joins import Join, Unnest
from panewise.plan.node import Node, Scan
from panewise.plan.relational import Compute
from panewise.plan.union import Union
from panewise.plan.window import Window
from panewise.planner.fingerprints import fingerprint, variant
from panewise.planner.lookups import Lookup
from panewise.windows.aggregates import Measure

SIDES = ("left", "right")
USERS_CODE = "⟪"  # begins the fingerprint of a function
_CODE = re.compile(r"⟪(\w+) (\w+) (\d+)⟫")
_LONGEST = 4000  # characters, beyond which a meaning is replaced by its digest


def code_of(function: object) -> str:
    return f"⟪{fingerprint(function)} {variant(function)}⟫"


def functions_in(term: Term) -> list[object]:
    return [part.value.function for part in term.walk() if part.op == PYTHON]


def with_stable_code(text: str) -> str:
    """What a function holds may differ from run to run, so it counts only where one body is used in several ways."""
    found = list(dict.fromkeys(_CODE.findall(text)))

    def stable(match: re.Match[str]) -> str:
        body, constants, _ = own = match.groups()
        alike = [other for other in found if other[:2] == (body, constants)]
        is_alone = sum(other[0] == body for other in found) == 1
        return f"⟪{body}⟫" if is_alone else f"⟪{body} {constants} {alike.index(own)}⟫"

    return _CODE.sub(stable, text)


def without_code(text: str) -> str:
    return re.sub("⟪[^⟫]*⟫", "⟪⟫", text)


def without_widths(text: str) -> str:
    """A meaning in which INT and BIGINT are alike, as state can go from the one to the other."""
    return re.sub("⟦[^⟧]*⟧", "", text)


def is_passed_on(name: str, meaning: str) -> bool:
    """Whether a column has come under this name from a source, a function or a join, and was not computed since."""
    own = rf"(joined\.)?`{re.escape(name.casefold())}`(:[^|` ]+)?"
    return re.fullmatch(rf"{own}(\|{own})*", without_widths(meaning)) is not None


def measures_of(node: Node) -> tuple[tuple[str, Measure], ...]:
    return node.windowing.measures if isinstance(node, Window) else getattr(node, "measures", ())


class Lineage:
    def __init__(self) -> None:
        self.column = cache(self._column)

    def _column(self, node: Node, name: str) -> str:
        """The meaning of one of a node's columns. A function is taken to leave a meaning with its name."""
        meaning = self._defined(node, name)
        return meaning if len(meaning) <= _LONGEST else hashlib.sha256(with_stable_code(meaning).encode()).hexdigest()

    def _defined(self, node: Node, name: str) -> str:
        folded = name.casefold()
        match node:
            case Scan():
                declared = {field.name.casefold(): field.type for field in node.reading.declared or ()}
                return f"`{folded}`" + (_type_of(declared[folded]) if folded in declared else "")
            case Compute():
                named = dict(node.named)
                if value := named.get(name) or {own.casefold(): value for own, value in node.named}.get(folded):
                    return self.expression(node.inputs[0], value)
            case Apply(how="column") if node.name.casefold() == folded:
                return code_of(node.function)
            case Union():
                paired = {first.casefold(): second for first, second in node.paired}
                return f"{self.column(node.inputs[0], name)}|{self.column(node.inputs[1], paired.get(folded, name))}"
        for own, measure in measures_of(node):
            if own.casefold() == folded:
                return self.measure(node.inputs[0], measure)
        if folded == (getattr(node, "rank", None) or "").casefold():
            return "rank"
        return self.column(node.inputs[0], name) if len(node.inputs) == 1 else f"joined.`{folded}`"

    def expression(self, rows: Node, value: Expression) -> str:
        return self.term(rows, value.tree, value)

    def of_table(self, node: Node, table: str | None, name: str) -> str:
        """The meaning of a column of one of a join's tables, whatever that table's alias is."""
        join = node.join if isinstance(node, Lookup) else node
        if table is None or not node.inputs:
            return self.column(node, name)
        if isinstance(join, Join):
            side = join.joining.side_of(table) or 0
            own = self.of_table(join.inputs[side], None if join.joining.aliases[side] else table, name)
            return own if side == join.streamed else f"{SIDES[side]}.{own}"
        if isinstance(node, Unnest) and table in node.aliases:
            return self.column(node.inputs[0], name) if table == node.aliases[0] else f"item.`{name.casefold()}`"
        return self.of_table(node.inputs[0], table, name)

    def term(self, rows: Node, term: Term, whole: Expression) -> str:
        """The meaning of a part of an expression."""

        def resolved(part: Term) -> Term | None:
            if part.op != "COLUMN":
                return None
            table, (name, *members) = split_path(part, whole.formula.dialect.tables if whole.formula else ())
            return column(".".join([self.of_table(rows, table, name), *map(str.casefold, members)]))

        return f"{term.rewritten(resolved)}{''.join(map(code_of, functions_in(term)))}"

    def measure(self, rows: Node, measure: Measure) -> str:
        value, by, where = (name and self.column(rows, name) for name in (measure.column, measure.by, measure.where))
        resolved = replace(measure, column=value, by=by, where=where)
        if isinstance(measure.function, str):
            return str(resolved)
        return str(replace(resolved, function=code_of(measure.function)))


def _type_of(kind: pa.DataType) -> str:
    families = {"integer": pa.types.is_integer, "float": pa.types.is_floating, "decimal": pa.types.is_decimal}
    family = next((name for name, holds in (*families.items(), ("text", is_text)) if holds(kind)), None)
    if pa.types.is_timestamp(kind):
        family = "instant" if kind.tz else "time"
    return f":{family or ('nested' if pa.types.is_nested(kind) else kind)}⟦{kind}⟧"
