"""From sqlglot's tree to ours. sqlglot reads the SQL of many engines, so all that is not listed here is refused."""

from dataclasses import replace

from sqlglot import exp

from panewise.errors import UsageError, did_you_mean
from panewise.notices import notify
from panewise.sql.parsing.names import TUNING_HINTS
from panewise.sql.parsing.syntax import (
    MAX_NESTING,
    Aliased,
    Joined,
    Lateral,
    Matched,
    Named,
    Place,
    Select,
    SetOperation,
    Sorted,
    Table,
    Term,
    UnionAll,
    Unnest,
    Windowed,
    With,
    call,
    column,
)

_OPERATORS: dict[type, str] = {
    exp.Add: "+",
    exp.Sub: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.Mod: "%",
    exp.NullSafeNEQ: "IS DISTINCT FROM",
    exp.EQ: "=",
    exp.NEQ: "<>",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.Neg: "NEGATIVE",
    exp.Not: "NOT",
    exp.Like: "LIKE",
    exp.ILike: "ILIKE",
    exp.SimilarTo: "SIMILAR",
    exp.RegexpLike: "REGEXP",
}
_OPPOSITE = {"=": "<>", "<>": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_CHAINS: dict[type, str] = {exp.And: "AND", exp.Or: "OR", exp.DPipe: "||"}
_NILADIC = {"CURRENT_DATE", "CURRENT_TIME", "CURRENT_TIMESTAMP", "LOCALTIME", "LOCALTIMESTAMP"}
_MODIFIERS = ("with_", "order", "limit", "offset")
_PARAMETERS = {"TUMBLE": ("SIZE",), "HOP": ("SLIDE", "SIZE"), "CUMULATE": ("STEP", "SIZE"), "SESSION": ("GAP",)}
_SPELLED = {
    "laterals": "LATERAL",
    "pivots": "PIVOT",
    "sample": "TABLESAMPLE",
    "db": "A name with a catalog or database",
    "version": "FOR SYSTEM_TIME outside a join",
    "Cast": "The cast ::",
    "WithinGroup": "WITHIN GROUP",
    "AtTimeZone": "AT TIME ZONE",
    "Concat": "Text after text without ||",
    "Order": "ORDER BY within a call",
}


class Trees:
    def __init__(self, text: str) -> None:
        self._text = text
        self._windows: dict[str, exp.Expr] = {}  # those named by the WINDOW clause of the SELECT being read

    def _place(self, node: exp.Expr | None) -> Place:
        while node is not None:
            if start := next((part.meta for part in node.dfs() if "start" in part.meta), None):
                return Place(self._text, start["start"])
            node = node.parent
        return Place(self._text)

    def _refusal(self, node: exp.Expr, name: str | None = None) -> UsageError:
        name = name or type(node).__name__
        return self._place(node).unsupported(_SPELLED.get(name, name.strip("_").upper()))

    def _only(self, node: exp.Expr, *known: str) -> None:
        for name, value in node.args.items():
            if value and name not in known:
                raise self._refusal(value if isinstance(value, exp.Expr) else node, name)

    def term(self, node: exp.Expr, depth: int = 0) -> Term:
        if depth > MAX_NESTING * 2:  # a chain such as a + b + c nests without brackets
            raise self._place(node).too_deep()
        while isinstance(node, exp.Paren):
            node = node.this
        op, parts, value = self._parts(node)
        arguments = tuple(part if isinstance(part, Term) else self.term(part, depth + 1) for part in parts)
        placed = next((argument.place for argument in arguments if "start" not in node.meta), None)
        term = Term(op, arguments, value, placed or self._place(node))
        return call("NOT", term) if node.args.get("negate") or isinstance(node, exp.NullSafeEQ) else term

    def _parts(self, node: exp.Expr) -> tuple[str, list[exp.Expr | Term], object]:
        kind = type(node)
        if kind in _CHAINS:
            chain = node.dfs(prune=lambda part: type(part) is not kind)
            return _CHAINS[kind], [part for part in chain if type(part) is not kind], None
        if _OPERATORS.get(kind) in _OPPOSITE and isinstance(node.expression, exp.Any | exp.All):
            if isinstance(node.expression, exp.All):
                return "NOT", [self._any(node, _OPPOSITE[_OPERATORS[kind]])], None
            some = self._any(node, _OPERATORS[kind])
            return some.op, list(some.args), some.value
        if kind in _OPERATORS:
            return _OPERATORS[kind], list(node.iter_expressions()), None
        match node:
            case exp.Anonymous():
                return node.name.upper(), node.expressions, node.meta.get("value")
            case exp.Literal():
                return "TEXT" if node.is_string else "NUMBER", [], node.this
            case exp.Boolean():
                return "BOOLEAN", [], node.this
            case exp.Null():
                return "NULL", [], None
            case exp.Star():
                self._only(node)
                return "STAR", [], None
            case exp.Column() if node.is_star:
                self._only(node.this)
                return "STAR", [], node.table
            case exp.Column():
                niladic = len(node.parts) == 1 and node.name.upper() in _NILADIC and not node.this.args.get("quoted")
                return (node.name.upper(), [], None) if niladic else ("COLUMN", [], tuple(p.name for p in node.parts))
            case exp.Dot() if isinstance(node.expression, exp.Identifier):
                return "ITEM", [node.this, Term("TEXT", value=node.name)], None
            case exp.Bracket():
                return "ITEM", [node.this, *node.expressions], None
            case exp.Tuple():
                return "ROW", node.expressions, None
            case exp.NullSafeEQ():
                return "IS DISTINCT FROM", [node.this, node.expression], None
            case exp.Is() if isinstance(node.expression, exp.JSON):
                self._only(node.expression, "this")
                return "IS JSON", [node.this, Term("WORD", value=node.expression.this or "VALUE")], None
            case exp.Is() if isinstance(node.expression, exp.Null | exp.Boolean):
                return f"IS {self.term(node.expression)}", [node.this], None
            case exp.Between():
                parts = [node.this, node.args["low"], node.args["high"]]
                return "BETWEEN SYMMETRIC" if node.args.get("symmetric") else "BETWEEN", parts, None
            case exp.In() if node.args.get("query"):
                return "IN QUERY", [node.this], self.table(node.args["query"])
            case exp.In():
                self._only(node, "this", "expressions")
                return "IN", [node.this, *node.expressions], None
            case exp.Overlaps() if all(len(period.expressions) == 2 for period in node.iter_expressions()):
                return "OVERLAPS", [*node.this.expressions, *node.expression.expressions], None
            case exp.Subquery() | exp.Select():
                return "SUBQUERY", [], self.table(node)
            case exp.Exists():
                return "EXISTS", [], self.table(node.this)
            case exp.Escape():
                like = self.term(node.this)
                inner = like.args[0] if like.op == "NOT" else like
                escaped = replace(inner, args=(*inner.args, self.term(node.expression)))
                return ("NOT", [escaped], None) if like.op == "NOT" else (escaped.op, list(escaped.args), None)
            case exp.Case():
                tested = node.this and self.term(node.this)
                parts = []
                for branch in node.args["ifs"]:
                    parts += [call("=", tested, self.term(branch.this)) if tested else branch.this, branch.args["true"]]
                return "CASE", [*parts, node.args.get("default") or Term("NULL")], None
            case exp.Rollup() | exp.Cube() | exp.GroupingSets() if node.expressions:
                return "GROUPING SETS" if kind is exp.GroupingSets else kind.__name__.upper(), node.expressions, None
            case exp.Distinct():
                return "DISTINCT", node.expressions, None
            case exp.Filter():
                return "FILTER", [node.this, node.expression.this], None
            case exp.IgnoreNulls():
                return "IGNORE NULLS", [node.this], None
            case exp.Ordered():
                self._only(node, "this", "desc", "nulls_first")
                return "ORDER", [node.this], (bool(node.args.get("desc")), bool(node.args.get("nulls_first")))
            case exp.Window():
                return "OVER", [node.this, *self._over(node)], None
        raise self._refusal(node)

    def _any(self, node: exp.Expr, comparison: str) -> Term:
        tested, query = self.term(node.this), self.table(node.expression.this)
        if comparison == "=":
            return Term("IN QUERY", (tested,), query, tested.place)
        return Term("ANY QUERY", (tested, Term("WORD", value=comparison)), query, tested.place)

    def _over(self, node: exp.Expr) -> list[Term]:
        self._only(node, "this", "partition_by", "order", "spec", "alias", "over")
        given = {name: value for name, value in node.args.items() if value}
        if node.alias:
            if node.alias.casefold() not in self._windows:
                raise self._place(node.args["alias"]).error(f"No WINDOW clause defines {node.alias!r}.")
            self._only(base := self._windows[node.alias.casefold()], "this", "partition_by", "order", "spec")
            given = base.args | given
        frame = []
        if spec := given.get("spec"):
            self._only(spec, "kind", "start", "start_side", "end", "end_side")
            sides = {spec.text("start_side").upper(), spec.text("end_side").upper()}
            if "FOLLOWING" in sides or spec.args.get("end") not in (None, "CURRENT ROW"):
                raise self._place(node).unsupported("A frame that does not end at CURRENT ROW")
            bounds = (spec.text("kind").upper(), spec.args["start"])
            frame = [Term("WORD", value=bound) if isinstance(bound, str) else self.term(bound) for bound in bounds]
        lists = (given.get("partition_by") or [], given["order"].expressions if given.get("order") else [])
        return [*(call("LIST", *map(self.term, parts)) for parts in lists), call("LIST", *frame)]

    def table(self, node: exp.Expr) -> Table:
        if isinstance(node, exp.Lateral):
            self._only(node, "this", "alias")
            query, named = self.table(node.this), node.args.get("alias")
            if named:
                return Lateral(self._aliased(query, node))
            return Lateral(query if isinstance(query, Aliased) else Aliased(query, "[lateral]", (), self._place(node)))
        table = self._bare_table(node)
        if node.args.get("order") or node.args.get("limit") or node.args.get("offset"):
            order = tuple(map(self.term, node.args["order"].expressions)) if node.args.get("order") else ()
            limit, offset = (
                self._count(node.args.get("limit"), "LIMIT", 1),
                self._count(node.args.get("offset"), "OFFSET", 0),
            )
            table = Sorted(table, order, limit, self._place(node.args.get("order") or node), offset or 0)
        if views := node.args.get("with_"):
            self._only(views, "expressions")
            table = With(tuple(self._aliased(self.table(view.this), view) for view in views.expressions), table)
        if node.args.get("alias"):
            table = self._aliased(table, node)
        for join in [] if isinstance(node, exp.Select) else node.args.get("joins") or []:
            table = self._joined(table, join)
        return table

    def _count(self, node: exp.Expr | None, clause: str, least: int) -> int | None:
        if node is None:
            return None
        self._only(node, "expression", "count", "direction", "limit_options")
        if options := node.args.get("limit_options"):
            self._only(options, "rows")
        count = node.args.get("expression") or node.args.get("count")
        if not (count and count.is_int and int(count.name) >= least):
            raise self._place(node).error(f"{clause} needs a whole number, {least} or more.")
        return int(count.name)

    def _aliased(self, table: Table, node: exp.Expr) -> Aliased:
        return Aliased(table, node.alias, tuple(node.alias_column_names), self._place(node.args["alias"]))

    def _bare_table(self, node: exp.Expr) -> Table:
        place = self._place(node)
        match node:
            case exp.Select():
                return self._select(node)
            case exp.Subquery() | exp.Paren():
                self._only(node, "this", "alias", "joins", *_MODIFIERS)
                return self.table(node.this)
            case exp.Intersect() if (regrouped := _intersected_first(node)) is not node:
                return self._bare_table(regrouped)
            case exp.Union() if not node.args.get("distinct"):
                self._only(node, "this", "expression", *_MODIFIERS)
                parts: list[exp.Expr] = []
                while type(node.this) is exp.Union and not node.this.args.get("distinct"):
                    parts, node = [node.expression, *parts], node.this
                return UnionAll(tuple(map(self.table, [node.this, node.expression, *parts])), place)
            case exp.SetOperation():
                self._only(node, "this", "expression", "distinct", *_MODIFIERS)
                kind, distinct = type(node).__name__.upper(), bool(node.args.get("distinct"))
                return SetOperation(kind, distinct, self.table(node.this), self.table(node.expression), place)
            case exp.Values():
                self._only(node, "expressions", "alias", "joins")
                rows = [row.args if row.op == "ROW" else (row,) for row in map(self.term, node.expressions)]
                rows = [row[0].args if len(row) == 1 and row[0].op == "ROW" else row for row in rows]
                if len(set(map(len, rows))) > 1:
                    raise place.error("The rows of VALUES differ in length.")
                names = [f"EXPR${index}" for index in range(len(rows[0]))]
                array = call("ARRAY", *(Term("ROW", row, tuple(names), place) for row in rows))
                rowed = Joined(
                    "INNER", Select(((Term("NULL"), "$"),), None, place), Unnest(array), None, (), None, place
                )
                return Select(tuple((column(name), None) for name in names), rowed, place)
            case exp.Unnest() if len(node.expressions) == 1:
                self._only(node, "expressions", "alias", "joins")
                return Unnest(self.term(node.expressions[0]))
            case exp.Table():
                self._only(node, "this", "alias", "joins")
                if isinstance(node.this, exp.Anonymous) and node.this.name in _PARAMETERS:
                    return self._windowed(node.this)
                if isinstance(clause := node.this.meta.get("value"), Matched):
                    return clause
                if isinstance(node.this, exp.Identifier):
                    return Named(node.name, place, node.meta.get("options", ()))
                raise place.unsupported(f"The table function {node.this.name.upper()}")
            case exp.Column():
                return Named(node.name, place)
        raise self._refusal(node)

    def _windowed(self, node: exp.Expr) -> Windowed:
        kind, place = node.name, self._place(node)
        needed = ("DATA", "TIMECOL", *_PARAMETERS[kind])
        names = needed if kind == "SESSION" else (*needed, "OFFSET")
        given = {part.meta["value"] or name: part for name, part in zip(names, node.expressions, strict=False)}
        usage = f"{kind}(TABLE t, DESCRIPTOR(time), {', '.join(names[2:]).lower().replace(', offset', ' [, offset]')})"
        if len(given) != len(node.expressions) or not set(needed) <= set(given) <= set(names):
            raise place.error(f"Write {usage}. By name, the arguments are {', '.join(names)}.")
        table, *partition = given["DATA"].expressions
        time = self.term(given["TIMECOL"].expressions[0])
        if time.op != "DESCRIPTOR" or [part.op for part in time.args] != ["COLUMN"]:
            raise time.place.error(f"DESCRIPTOR must name the time column: {usage}.")
        if partition and kind != "SESSION":
            raise self._place(partition[0]).error(f"{kind} takes no PARTITION BY. Put the keys in GROUP BY.")
        lengths = tuple(self.term(given[name].expressions[0]) for name in names[2:] if name in given)
        return Windowed(kind, self.table(table), tuple(map(self.term, partition)), time.args[0], lengths, place)

    def _joined(self, left: Table, join: exp.Expr) -> Joined:
        self._only(join, "this", "on", "side", "kind", "using", "method")
        for part, known in (("kind", ("INNER", "OUTER", "CROSS")), ("method", ("NATURAL",))):
            if join.text(part).upper() not in ("", *known):
                raise self._refusal(join, f"{join.text(part)} JOIN")
        version = join.this.args.pop("version", None)
        as_of = version and self.term(version.expression)
        on, using = join.args.get("on"), tuple(name.name for name in join.args.get("using") or ())
        kind, right, place = join.text("side").upper() or "INNER", self.table(join.this), self._place(join.this)
        return Joined(kind, left, right, on and self.term(on), using, as_of, place, natural=bool(join.text("method")))

    def _select(self, node: exp.Select) -> Select:
        clauses = ("expressions", "from_", "joins", "distinct", "where", "group", "having", "qualify", "windows")
        self._only(node, *clauses, "hint", *_MODIFIERS)
        for name, *known in (("distinct",), ("group", "expressions")):
            if node.args.get(name):
                self._only(node.args[name], *known)
        if not node.expressions:
            raise self._place(node).error("SELECT needs at least one column.")
        table = self.table(node.args["from_"].this) if node.args.get("from_") else None
        for join in node.args.get("joins") or []:
            table = table and self._joined(table, join)
        outer, self._windows = (
            self._windows,
            {window.name.casefold(): window for window in node.args.get("windows") or []},
        )
        items = tuple(
            (self.term(item.unalias()), item.alias if type(item) is exp.Alias else None) for item in node.expressions
        )
        where, having, qualify = (
            self.term(node.args[name].this) if node.args.get(name) else None for name in ("where", "having", "qualify")
        )
        group = tuple(map(self.term, node.args["group"].expressions)) if node.args.get("group") else ()
        self._windows = outer
        place, distinct = items[0][0].place, bool(node.args.get("distinct"))
        ttls = self._state_ttls(node.args["hint"].expressions, place) if node.args.get("hint") else ()
        return Select(items, table, place, distinct, where, group, having, qualify, ttls)

    def _state_ttls(self, hints: list[exp.Expr], place: Place) -> tuple[tuple[str, str], ...]:
        pairs = []
        for hint in hints:
            name = (hint if isinstance(hint, str) else hint.name).upper()
            if name == "STATE_TTL":
                pairs += hint.expressions
            elif name not in TUNING_HINTS:
                way_out = did_you_mean(name, ["STATE_TTL", *TUNING_HINTS]).strip() or "Remove it."
                raise place.unsupported(f"The hint {name.strip()}", way_out)
            elif any(text.name == "retry-predicate" for text in hint.find_all(exp.Literal)):
                notify("The retries of the LOOKUP hint have no effect here: a row is looked up once.")
        if not all(isinstance(pair, exp.EQ) and pair.this.is_string and pair.expression.is_string for pair in pairs):
            raise place.error("Write the hint as /*+ STATE_TTL('table' = '1d') */.")
        return tuple((pair.this.name, pair.expression.name) for pair in pairs)


def _intersected_first(node: exp.Expr) -> exp.Expr:
    """The parser reads set operations from left to right, but INTERSECT binds more tightly than UNION and EXCEPT."""
    if not isinstance(node, exp.Intersect) or not isinstance(
        outer := _intersected_first(node.this), exp.Union | exp.Except
    ):
        return node
    inner = exp.Intersect(this=outer.expression, expression=node.expression, distinct=node.args.get("distinct"))
    return type(outer)(this=outer.this, expression=inner, distinct=outer.args.get("distinct"))
