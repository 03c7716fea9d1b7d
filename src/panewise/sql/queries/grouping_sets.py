"""GROUPING SETS, ROLLUP and CUBE, as the union of one SELECT for each set of keys."""

from dataclasses import replace
from itertools import combinations, product
from math import prod

from panewise.sql.parsing.syntax import NOTHING, Select, Term, call, number
from panewise.sql.queries.aggregates import is_aggregate
from panewise.sql.queries.selecting import named_items

MAX_SETS = 64
Keys = tuple[Term, ...]


def _keys(term: Term) -> Keys:
    return term.args if term.op == "ROW" else (term,)


def _limit(count: int, term: Term) -> None:
    if count > MAX_SETS:
        raise term.place.error(f"GROUP BY has {count:,} sets of keys; the limit is {MAX_SETS}. List those you need.")


def _sets(term: Term) -> list[Keys]:
    if term.op == "GROUPING SETS":
        return [keys for part in term.args for keys in _sets(part)]
    if term.op not in ("ROLLUP", "CUBE"):
        return [_keys(term)]
    sizes = range(len(term.args), -1, -1)
    _limit(2 ** len(term.args) if term.op == "CUBE" else len(sizes), term)
    chosen = [c for n in sizes for c in (combinations(term.args, n) if term.op == "CUBE" else [term.args[:n]])]
    return [tuple(key for part in parts for key in _keys(part)) for parts in chosen]


def plain_selects(select: Select) -> list[Select]:
    """SELECTs with a plain GROUP BY, whose rows together are this one's."""
    if not any(key.op in ("GROUPING SETS", "ROLLUP", "CUBE") for key in select.group):
        return [select]
    terms = [term for term, _ in select.items]
    if select.distinct or select.qualify or any(part.op == "OVER" for term in terms for part in term.walk()):
        raise select.place.unsupported("DISTINCT or OVER with several sets of keys", "Put the grouping in a subquery.")
    choices = list(map(_sets, select.group))
    _limit(prod(map(len, choices)), select.group[0])
    sets = [sum(parts, ()) for parts in product(*choices)]
    return [_for_set(select, keys, sum(sets, ())) for keys in sets]


def _for_set(select: Select, keys: Keys, every: Keys) -> Select:
    def is_left_out(term: Term) -> bool:
        return any(map(term.means, every)) and not any(map(term.means, keys))

    def rule(part: Term) -> Term | None:
        if part.op in ("GROUPING", "GROUPING_ID"):
            return number(sum(is_left_out(key) << bit for bit, key in enumerate(reversed(part.args))))
        return part if is_aggregate(part) or any(map(part.means, keys)) else NOTHING if is_left_out(part) else None

    items = tuple((term.rewritten(rule), name or None) for name, term in named_items(select))
    having = select.having and select.having.rewritten(rule)
    return replace(select, items=items, group=keys or (call("ROW"),), having=having)
