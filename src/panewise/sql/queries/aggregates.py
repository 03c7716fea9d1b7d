"""Aggregate calls, as measures for a window operator and a term that finishes the job.

One with no kernel, such as LISTAGG, collects the window's values and leaves the rest to a function.
"""

from dataclasses import replace
from functools import reduce

from panewise.columns.schema import unused
from panewise.errors import plural
from panewise.expr.expression import Dialect
from panewise.expr.terms import PYTHON_AGGREGATE, SqlType
from panewise.sql.parsing.syntax import Term, all_of, call, column, hidden_name, number
from panewise.windows.aggregates import SPREADS, Aggregate, Measure
from panewise.windows.windowing import END, FIRING, REPLACES, START, TIME

_KERNELS = {
    **{name.upper(): name for name in ("sum", "avg", "min", "max", "first", "last", *SPREADS)},
    "STDDEV": "stddev_samp",
    "VARIANCE": "var_samp",
    "MEAN": "avg",
    "FIRST_VALUE": "first",
    "LAST_VALUE": "last",
    "ANY_VALUE": "first",
    "BOOL_AND": "min",
    "EVERY": "min",
    "BOOL_OR": "max",
    "MEDIAN": "percentile",
    "COLLECT_LIST": "collect",
    "APPROX_COUNT_DISTINCT": "count_distinct",
}
_PERCENTILES = {
    "PERCENTILE": "percentile",
    **dict.fromkeys(("APPROX_PERCENTILE", "PERCENTILE_APPROX"), "approx_percentile"),
}
_ARITY = {
    **dict.fromkeys((*_KERNELS, "COUNT_IF", "ARRAY_AGG", "COLLECT", "COLLECT_SET"), (1, 1)),
    **dict.fromkeys((*_PERCENTILES, "MIN_BY", "MAX_BY"), (2, 2)),
    "LISTAGG": (1, 2),
    "JSON_OBJECTAGG": (2, 5),
    "JSON_ARRAYAGG": (1, 4),
    "COUNT": (0, 16),
}
AGGREGATES = frozenset(_ARITY)
_TAKE_DISTINCT = ("COUNT", "SUM", "AVG", "MIN", "MAX", "LISTAGG", "ARRAY_AGG", "COLLECT", "COLLECT_LIST")
_WRAPPERS = ("FILTER", "IGNORE NULLS")


def is_aggregate(term: Term) -> bool:
    return is_aggregate(term.args[0]) if term.op in _WRAPPERS else term.op in AGGREGATES or term.op == PYTHON_AGGREGATE


def has_aggregate(term: Term) -> bool:
    """Whether it aggregates a group's rows, as a call with OVER does not."""
    if term.op == "OVER":
        return any(map(has_aggregate, (*term.args[0].args, *term.args[1:]))) and term.args[0].op not in _WRAPPERS
    return is_aggregate(term) or any(map(has_aggregate, term.args))


class Measures:
    """Gathers what one window step needs: columns to compute before it, and its measures."""

    def __init__(self, dialect: Dialect, beside: tuple[str, ...] | None = None) -> None:
        """If the step keeps its rows' own columns, `beside` has the hidden ones among them."""
        self._declared, self._beside = dialect.declared, beside
        self.running = False  # whether the step has no window, and so can count equal values once by itself
        self.operands: list[tuple[str, Term]] = []
        self.measures: list[tuple[str, Measure]] = []

    def _name(self, wanted: str) -> str:
        taken = [START, END, TIME, FIRING, REPLACES, *(name for name, _ in (*self.operands, *self.measures))]
        return unused(wanted, taken) if self._beside is None else hidden_name(wanted, [*self._beside, *taken])

    def operand(self, term: Term) -> str:
        """The name of a column that holds the term's value."""
        known = next((name for name, other in self.operands if str(other) == str(term)), None)
        if known is None:
            self.operands.append((known := self._name(str(term)), term))
        return known

    def measure(self, function: str | Aggregate, value: Term | None, where: Term | None, **options: object) -> Term:
        operands = [self.operand(term) if term else None for term in (value, where)]
        measure = Measure(function, operands[0], where=operands[1], flink_types=self._declared != "none")
        measure = replace(measure, **options)  # type: ignore[arg-type]
        known = next((name for name, other in self.measures if other == measure), None)
        if known is None:
            self.measures.append((known := self._name(str(measure)), measure))
        return column(known, (value or where or Term("NULL")).place)

    def result(self, term: Term) -> Term:
        """An aggregate call's value, in terms of the window step's results."""
        where, skip_nulls = None, False
        while term.op in _WRAPPERS:
            where, skip_nulls = term.args[1] if term.op == "FILTER" else where, skip_nulls or term.op != "FILTER"
            term = term.args[0]
        name, values = term.op, list(term.args)
        if values and values[0].op == "IGNORE NULLS":
            values[0], skip_nulls = values[0].args[0], True
        if distinct := bool(values) and values[0].op == "DISTINCT":
            values[:1] = values[0].args
        self._check(term, values, distinct)
        if name == PYTHON_AGGREGATE:
            return self._own(term, values, where)
        if name == "COUNT":
            return self._count(
                [value for value in values if value.op not in ("STAR", "NUMBER") or distinct], where, distinct
            )
        if name in ("JSON_OBJECTAGG", "JSON_ARRAYAGG"):
            return self._json(term, values, where)
        if name == "COUNT_IF":
            return self.measure("count", None, all_of([values[0], *filter(None, [where])]))
        once = {"distinct": True} if distinct and self.running else {}
        if name in ("SUM", "AVG") and once:
            return self.measure(_KERNELS[name], values[0], where, **once)
        if name in ("SUM", "AVG") and distinct:
            return call(f"${name} DISTINCT", self.measure("collect", values[0], where))
        if name in ("MIN_BY", "MAX_BY"):
            return self.measure(name.lower(), values[0], where, by=self.operand(values[1]))
        if name in _PERCENTILES:
            if values[1].op != "NUMBER" or float(values[1].value) > 1:
                raise values[1].place.error(f"{name} needs a constant fraction from 0 to 1, but has {values[1]}.")
            return self.measure(_PERCENTILES[name], values[0], where, fraction=float(values[1].value))
        if _KERNELS.get(name) in SPREADS and self._declared == "all":
            parts = _KERNELS[name], "avg" if self.running else "first"  # the second only tells the type
            return call("$SPREAD", *(self.measure(part, values[0], where) for part in parts))
        if name in _KERNELS and not (distinct and name == "COLLECT_LIST"):
            return self.measure(_KERNELS[name], values[0], where)
        keeps_nulls = name == "ARRAY_AGG" and not skip_nulls
        if keeps_nulls:
            collected = self.with_nulls(values[0], where, None, **once)
        else:
            collected = self.measure("collect", values[0], where, **once)
        collected = call("ARRAY_DISTINCT", collected) if distinct or name == "COLLECT_SET" else collected
        if name == "LISTAGG":
            return call("ARRAY_JOIN", call("$SOME", collected), values[1] if values[1:] else Term("TEXT", value=","))
        finish = {"ARRAY_AGG": "$SOME", "COLLECT": "$COLLECT"}
        return call(finish[name], collected) if name in finish else collected

    def _json(self, term: Term, parts: list[Term], where: Term | None) -> Term:
        count, default = (2, "NULL ON NULL") if term.op == "JSON_OBJECTAGG" else (1, "ABSENT ON NULL")
        values, words = parts[:count], " ".join(map(str, parts[count:])) or default
        if words not in ("NULL ON NULL", "ABSENT ON NULL"):
            raise term.place.unsupported(f"{words} in {term.op}")
        if count == 1 and words == default:
            return call("JSON_STRING", self.measure("collect", values[0], where))
        if words == "ABSENT ON NULL":
            where = all_of([call("NOT", call("IS NULL", values[-1])), *filter(None, [where])])
        if count == 1:
            return call("JSON_STRING", self.with_nulls(values[0], where))
        # Each goes with the other, so that a retraction takes both from the same place.
        partners = values[::-1] if self.running else [None, None]
        arrays = (self.with_nulls(value, where, partner) for value, partner in zip(values, partners, strict=True))
        return call("JSON_STRING", call("MAP_FROM_ARRAYS", *arrays))

    def _own(self, term: Term, values: list[Term], where: Term | None) -> Term:
        """A user's aggregate gets one argument's values, or of several a row with their names."""
        names = reduce(
            lambda taken, value: [*taken, unused(value.name or f"EXPR${len(taken)}", taken)], values, list[str]()
        )
        given = values[0] if len(values) == 1 else Term("ROW", tuple(values), tuple(names), term.place)
        result = self.measure(term.value.aggregate, given, where)
        return result if term.value.type is None else Term("CAST", (result,), SqlType(term.value.type), term.place)

    def with_nulls(self, value: Term, where: Term | None = None, beside: Term | None = None, **options: object) -> Term:
        """An array of the values, nulls included."""
        return call("$UNBOXED", self.measure("collect", call("ROW", value, beside or number(0)), where, **options))

    def _check(self, term: Term, values: list[Term], distinct: bool) -> None:
        least, most = _ARITY.get(term.op, (1, 16))
        if not least <= len(values) <= most:
            wanted = " or ".join(dict.fromkeys(map(str, (least, most))))
            raise term.place.error(f"{term.spelling} takes {wanted} {plural('argument', most)}, but has {len(values)}.")
        if distinct and term.op not in _TAKE_DISTINCT:
            raise term.place.unsupported(f"{term.spelling}(DISTINCT ...)")
        if term.op == "LISTAGG" and any(value.op != "TEXT" for value in values[1:]):
            raise values[1].place.error("The separator of LISTAGG must be constant text.")
        if nested := next((value for value in values if has_aggregate(value)), None):
            raise nested.place.error("An aggregate cannot be inside another. Compute the inner one in a subquery.")

    def _count(self, values: list[Term], where: Term | None, distinct: bool) -> Term:
        if len(values) > 1:
            present = [call("NOT", call("IS NULL", value)) for value in values]
            where, values = all_of([*present, *filter(None, [where])]), [call("JSON_ARRAY", *values)]
        return self.measure("count_distinct" if distinct else "count", values[0] if values else None, where)
