"""SELECT and ORDER BY, once the relation that they read is known."""

from collections.abc import Sequence
from dataclasses import replace

from panewise.columns.schema import spelled_among, unused
from panewise.errors import did_you_mean
from panewise.expr.terms import Place
from panewise.operators.projection import Star
from panewise.operators.rank.sorting import SortKey
from panewise.plan.assign import Whole
from panewise.plan.node import is_live
from panewise.plan.relational import Top
from panewise.plan.updating import Deduplicate, Rank
from panewise.sql.parsing.kinds import SPARK_WINDOWS
from panewise.sql.parsing.syntax import Select, Sorted, Term, call, column, conjuncts, hidden_name, number
from panewise.sql.queries.aggregates import has_aggregate
from panewise.sql.queries.grouping import Grouping
from panewise.sql.queries.lineage import SPARK_BOUNDS, Role, closing, identifies_window
from panewise.sql.queries.over import filtered, with_overs
from panewise.sql.queries.positional import column_names, without_flags
from panewise.sql.queries.relation import Relation
from panewise.sql.queries.timing import never_emits

Item = tuple[str, Term]


def _spread(item: tuple[Term, str | None], select: Select) -> list[tuple[Term, str | None]]:
    """Spark's window.* is both bounds."""
    term = item[0]
    if term.op == "STAR" and any(key.op == str(term.value).upper() and key.op in SPARK_WINDOWS for key in select.group):
        return [(Term("COLUMN", (), (term.value, bound), term.place), None) for bound in SPARK_BOUNDS]
    return [item]


def named_items(select: Select) -> list[Item]:
    """The items under the names that Flink gives them. A star has none."""
    items: list[Item] = []
    wanted: set[str] = set()
    for term, alias in (part for item in select.items for part in _spread(item, select)):
        field = term.args[1].value if term.op == "ITEM" and term.args[0].op.endswith("WINDOW") else None
        own = alias or term.name or field or (term.op.lower() if term.op.endswith("WINDOW") else f"EXPR${len(wanted)}")
        wanted.add(own)
        taken = [name for name, _ in items]
        items.append(("" if term.op == "STAR" else unused(own, taken) if own in taken else own, term))
    return items


def _item_for(term: Term, items: Sequence[Item]) -> Item | None:
    """The item that a number or a name in GROUP BY or ORDER BY stands for."""
    if term.op == "NUMBER":
        if (
            not term.value.isdigit()
            or not 1 <= int(term.value) <= len(items)
            or not all(name for name, _ in items[: int(term.value)])
        ):
            raise term.place.error(f"{term.value} is not the position of a column listed after SELECT.")
        return items[int(term.value) - 1]
    if not term.name or term.value[0].casefold() != term.name.casefold():
        return None
    name = spelled_among([name for name, _ in items], term.name)
    return next((item for item in items if item[0] == name), None)


def _unaliased(term: Term, items: Sequence[Item], columns: Sequence[Term]) -> Term:
    """The term with expressions for the items' aliases, except in aggregates and where `columns` has the name."""

    def rule(part: Term) -> Term | None:
        if part.op != "COLUMN":
            return part if has_aggregate(part) and not any(map(has_aggregate, part.args)) else None
        item = None if any(map(part.means, columns)) else _item_for(part, items)
        return item[1] if item else part

    return term.rewritten(rule)


def unaliased(key: Term, items: Sequence[Item]) -> Term:
    """What a key of ORDER BY stands for."""
    item = _item_for(key, items)
    return item[1] if item else _unaliased(key, items, [part for _, term in items for part in term.walk()])


def _keys(select: Select, items: Sequence[Item], relation: Relation) -> list[Term]:
    known = column_names(relation.node)
    columns = [part for _, term in items for part in term.walk() if part.name] + list(map(column, known or []))
    keys = []
    for key in map(relation.bound, select.group):
        item = _item_for(key, items) if key.op == "NUMBER" or not any(map(key.means, columns)) else None
        keys.append(item[1] if item and (key.op == "NUMBER" or not has_aggregate(item[1])) else key)
        if key.op == "TEXT" and key.place.text.startswith('"', key.place.offset):
            raise key.place.error("Beside Spark's windows, double quotes hold text. Put a column's name in backticks.")
        if has_aggregate(keys[-1]):
            raise key.place.error("GROUP BY cannot hold an aggregate. To filter by one, use HAVING.")
    return [key for key in keys if key.op != "ROW" or key.args]


def _star(term: Term, relation: Relation) -> list[Item | Star]:
    if term.value and term.value.casefold() not in relation.tables:
        raise term.place.error(f"No table here is called {term.value!r}.{did_you_mean(term.value, relation.tables)}")
    if term.value and relation.joined:  # the columns that USING hides are its own
        return [Star(term.value.casefold(), tuple(name for name in relation.hidden if name[0] == "["), yields=False)]
    merged = [
        (name, relation.shared[name.casefold()]) for name in relation.hidden if name.casefold() in relation.shared
    ]
    return [*dict(merged).items(), Star(None, relation.hidden, yields=False)]


def selected(select: Select, relation: Relation, where: Term | None) -> Relation:
    """`where` is what is left of the WHERE clause for this step."""
    if misplaced := next(filter(has_aggregate, conjuncts(where)), None):
        raise misplaced.place.error("WHERE cannot hold an aggregate. Put this condition in HAVING.")
    for part in (part for term in (*conjuncts(where), *(term for term, _ in select.items)) for part in term.walk()):
        if part.op == "CURRENT_WATERMARK" and len(part.args) == 1 and part.args[0].op == "COLUMN":
            relation = relation.timed_by(relation.bound(part.args[0]))
    relation = filtered(relation, where and relation.bound(where))
    items = [(name, relation.bound(term)) for name, term in named_items(select)]
    having, qualify = (term and relation.bound(term) for term in (select.having, select.qualify))
    qualify = qualify and _unaliased(qualify, [item for item in items if item[1].op == "OVER"], [])
    if select.group or having or any(has_aggregate(term) for _, term in items):
        keys = _keys(select, items, relation)
        having = having and _unaliased(having, items, keys)
        terms = [term for _, term in items] + list(filter(None, [having, qualify]))
        grouping = Grouping(relation, keys, terms, select.group[0].place if select.group else select.place)
        parts = [
            [(name, term)] if name else [(str(k.name), k) for k in grouping.everything(term, keys)]
            for name, term in items
        ]
        items = [(name, grouping.grouped(term)) for part in parts for name, term in part]
        having, qualify = (term and grouping.grouped(term) for term in (having, qualify))
        relation = grouping.result().filtered(having)
    relation, terms = with_overs(relation, [*(term for _, term in items), qualify or Term("NULL")])
    relation = filtered(relation, qualify and terms[-1])
    columns: list[Item | Star] = []
    for (name, _), term in zip(items, terms, strict=False):
        columns += [(name, term)] if name else _star(term, relation)
    # A result that may be revised is of no use without the columns that say so.
    properties, taken = relation.node.properties, [name for name, _ in items]
    for flag in filter(None, (properties.firing, properties.replaces, properties.firing and properties.rank)):
        if not any(term.name == flag for term in terms) and (all(taken) or flag in relation.hidden):
            columns.append(
                (unused("rank" if flag == properties.rank and flag[0] == "[" else flag, taken), column(flag))
            )
    result = relation.anew(relation.computed(columns or [Star()]))
    return distinct(result, select.place) if select.distinct else result


def distinct(relation: Relation, place: Place) -> Relation:
    relation = relation.at(without_flags(relation.node))
    names = column_names(relation.node)
    if names is None:
        return relation.at(Deduplicate((relation.node,), (), relation.ttl, "first", whole=True))
    keys = tuple(column(name, place) for name in names)
    return selected(Select(tuple((key, None) for key in keys), None, place, group=keys), relation, None)


def sortable(query: Sorted, select: Select) -> tuple[Select, list[str], tuple[str, ...]]:
    """The SELECT with an item for each key of ORDER BY; the keys' names; and those of them that were added."""
    items, names = named_items(select), []
    added: list[Item] = []
    for key in (key.args[0] for key in query.order):
        item = _item_for(key, items) or next((item for item in items if item[0] and item[1].means(key)), None)
        if item is None:
            if select.distinct:
                raise key.place.error("With SELECT DISTINCT, ORDER BY can only use the selected columns.")
            name = hidden_name(key, [*dict(items), *dict(added)])
            item = (name, _unaliased(key, items, [part for _, term in items for part in term.walk()]))
            added.append(item)
        names.append(item[0])
    extended = replace(select, items=(*select.items, *((term, name) for name, term in added)))
    return extended, names, tuple(name for name, _ in added)


def sorted_by(query: Sorted, relation: Relation, names: list[str], added: tuple[str, ...]) -> Relation:
    order = tuple(SortKey(name, *key.value) for name, key in zip(names, query.order, strict=True))
    node, first = relation.node, column(names[0], query.order[0].place) if order and not order[0][1] else Term("NULL")
    streams = query.limit is None and not node.properties.firing
    most, rank = query.limit and query.offset + query.limit, hidden_name("rank") if query.offset else None
    if streams and query.offset and is_live(node):
        raise query.place.unsupported("OFFSET without LIMIT on a live input")
    if (
        streams
        and not rank
        and (relation.role(first) in (Role.END, Role.TIME) or identifies_window(node, [relation.role(first)]))
    ):
        node = closing(node)
    elif not is_live(node):
        node = Whole((node,))
    elif streams and first.name and relation.context.timing.is_time(node, (None, first.name)):
        node = relation.timed_by(first).node
    elif most:
        return _after_offset(relation.at(Rank((node,), (), relation.ttl, most, order, rank)), query, added)
    else:
        way_out = "Add a LIMIT; or order by window_end or the time first, ascending."
        raise never_emits("This ORDER BY", way_out, query.place)
    return _after_offset(relation.at(Top((node,), most, order, rank=rank, whole=True)), query, added)


def _after_offset(top: Relation, query: Sorted, added: tuple[str, ...]) -> Relation:
    if query.offset:
        top = top.filtered(call(">", column(hidden_name("rank")), number(query.offset)))
        added = (*added, hidden_name("rank"))
    return top.at(top.computed([Star(without=added)]))
