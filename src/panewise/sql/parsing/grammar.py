"""Flink's expressions, types and table functions, as a dialect of sqlglot.

Every call stays anonymous, so that sqlglot never reads a function as another dialect's.
"""

import re
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any, ClassVar, NoReturn

import pyarrow as pa
from sqlglot import exp, parser, tokens
from sqlglot.dialects.dialect import Dialect
from sqlglot.tokenizer_core import Token, TokenType

from panewise.errors import did_you_mean
from panewise.expr.terms import PYTHON, PYTHON_AGGREGATE
from panewise.operators.process.sql_functions import PythonAggregate
from panewise.sql.functions import Functions
from panewise.sql.parsing.match import matched
from panewise.sql.parsing.names import Databases, TableHints
from panewise.sql.parsing.syntax import Place, SqlType
from panewise.windows.durations import Span, span

WINDOW_FUNCTIONS = ("TUMBLE", "HOP", "CUMULATE", "SESSION")
_PLAIN_TYPES = {
    **dict.fromkeys(("STRING", "VARCHAR", "CHAR", "CHARACTER"), pa.large_string()),
    **dict.fromkeys(("BYTES", "VARBINARY", "BINARY"), pa.large_binary()),
    **dict.fromkeys(("INT", "INTEGER"), pa.int32()),
    **dict.fromkeys(("DOUBLE", "DOUBLE PRECISION"), pa.float64()),
    **dict.fromkeys(("FLOAT", "REAL"), pa.float32()),
    "BOOLEAN": pa.bool_(),
    "TINYINT": pa.int8(),
    "SMALLINT": pa.int16(),
    **dict.fromkeys(("BIGINT", "LONG"), pa.int64()),
    "DATE": pa.date32(),
    "TIME": pa.time32("ms"),
}
_FIELD_MS = {"DAY": 86_400_000, "HOUR": 3_600_000, "MINUTE": 60_000, "SECOND": 1000}
_UNITS = {"YEAR", "QUARTER", "MONTH", "WEEK", *_FIELD_MS, "MILLISECOND"}
_NAMES = ("SESSION", "GLOB", "XOR", "LOCK", "COPY", "CACHE", "LOAD", "KEEP", "DIV", "NOTNULL", "ISNULL", "STREAM")
_OVER_A_MATCH = [[name, "("] for name in ("FIRST", "LAST", "COUNT", "SUM", "AVG", "MIN", "MAX")]
_JSON_WORDS = {"KEY", "VALUE", "DEFAULT", "ON", "EMPTY", "ERROR", "ABSENT", "WITH", "WITHOUT", "WRAPPER", "ARRAY"}
_JSON_WORDS |= {"OBJECT", "CONDITIONAL", "UNCONDITIONAL", "UNKNOWN", "FORMAT", "JSON"}


class FlinkParser(parser.Parser):
    functions: Functions
    databases: Databases
    hints: TableHints
    FUNCTIONS: ClassVar[dict[str, Callable[..., Any]]] = {}
    ARRAY_CONSTRUCTORS: ClassVar[dict[str, Any]] = {}
    NO_PAREN_FUNCTIONS: ClassVar[dict[TokenType, Any]] = {}
    NO_PAREN_FUNCTION_PARSERS: ClassVar = {"CASE": parser.Parser.NO_PAREN_FUNCTION_PARSERS["CASE"]}
    FUNCTION_PARSERS: ClassVar[dict[str, Callable[..., Any]]] = {
        **dict.fromkeys(("CAST", "TRY_CAST"), lambda self: self._cast()),
        **dict.fromkeys(("EXTRACT", "TIMESTAMPADD", "TIMESTAMPDIFF"), lambda self: self._unit_first()),
        **dict.fromkeys(("SUBSTRING", "POSITION", "OVERLAY", "FLOOR", "CEIL", "CEILING"), lambda self: self._worded()),
        **dict.fromkeys(("JSON_VALUE", "JSON_QUERY", "JSON_EXISTS", "JSON_ARRAY"), lambda self: self._json()),
        **dict.fromkeys(("JSON_OBJECT", "JSON_OBJECTAGG", "JSON_ARRAYAGG"), lambda self: self._json()),
        "TRIM": lambda self: self._trim(),
    }

    def place(self, token: Token | None = None) -> Place:
        token = token or self._curr
        return Place(self.sql, token.start if token else self._prev.end + 1)

    def raise_error(self, message: str, token: Token | None = None) -> NoReturn:
        found = repr(self._curr.text) if self._curr else "the end of the statement"
        expected = re.match(r"Expect(?:ed|ing) (.*?)(?: but got.*|\.)?$", message)
        problem = f"expected {expected[1]}, but found {found}" if expected else f"did not expect {found}"
        raise self.place().error(f"Syntax error: {problem}.")

    def words(self, text: str) -> bool:
        return self._match_text_seq(*text.split())

    def expect(self, text: str) -> None:
        if not self.words(text):
            self.raise_error(f"Expected {text}")

    def word(self) -> str:
        if not self._curr:
            self.raise_error("Expected more")
        self._advance()
        return self._prev.text.upper()

    def name(self) -> str:
        if self._curr.token_type != TokenType.IDENTIFIER and not self._curr.text.isidentifier():
            self.raise_error("Expected a name")
        self._advance()
        return self._prev.text

    def text(self) -> str:
        if not self._match(TokenType.STRING):
            self.raise_error("Expected text in single quotes")
        return self._prev.text

    def value(self) -> exp.Expr:
        return self._parse_disjunction() or self._missing()

    def _missing(self) -> NoReturn:
        self.raise_error("Expected an expression")

    def listed(self, item: Callable[[], Any], brackets: str = "()") -> list[Any]:
        self.expect(brackets[0])
        items = [item()]
        while self.words(","):
            items.append(item())
        self.expect(brackets[1])
        return items

    def _parse_csv(self, parse_method: Callable[[], Any], sep: TokenType = TokenType.COMMA) -> list[Any]:
        """Unlike sqlglot's, it refuses a stray comma."""
        items = [] if (first := parse_method()) is None else [first]
        while items and self._match(sep):
            items.append(parse_method() or self._missing())
        return items

    def _node(self, op: str, token: Token, arguments: list[Any], value: object = None) -> exp.Expr:
        node = exp.Anonymous(this=op, expressions=arguments).update_positions(token)
        node.meta["value"] = value
        return node

    def _keyword(self, word: str | None = None) -> exp.Expr:
        return self._node("WORD", self._curr or self._prev, [], word or self.word())

    def _whole(self) -> int:
        if not re.fullmatch(r"\d{1,10}", self._curr.text):
            self.raise_error("Expected a whole number")
        return int(self.word())

    def flink_type(self) -> SqlType:
        place, name = self.place(), self.word()
        if name in ("ROW", "ARRAY", "MAP", "MULTISET"):
            kind = self._nested_type(name)
        else:
            kind = self._simple_type(name, self.listed(self._whole) if self._curr.text == "(" else [], place)
        while self.words("ARRAY"):
            kind = SqlType(pa.list_(kind.arrow))
        if self.words("NOT NULL"):
            return kind._replace(strict=kind.field("").with_nullable(False))
        self.words("NULL")
        return kind

    def _member(self) -> tuple[str, SqlType]:
        member = self.name(), self.flink_type()
        if self._curr.token_type == TokenType.STRING:  # its description
            self.text()
        return member

    def _nested_type(self, name: str) -> SqlType:
        if name == "ROW":
            members = self.listed(self._member, "()" if self._curr.text == "(" else "<>")
            plain = pa.struct([(own, kind.arrow) for own, kind in members])
            strict = pa.struct([kind.field(own) for own, kind in members])
        else:
            place, parts = self.place(), self.listed(self.flink_type, "<>")
            if name == "MULTISET":  # each value and its count, as COLLECT gives them
                name, parts = "MAP", [*parts, SqlType(pa.int32())]
            if len(parts) != (2 if name == "MAP" else 1):
                raise place.error("Write ARRAY<type>, MULTISET<type> or MAP<key type, value type>.")
            whole, last = partial(pa.map_, parts[0].arrow) if name == "MAP" else pa.list_, parts[-1]
            plain, strict = whole(last.arrow), whole(last.field("value" if name == "MAP" else "item"))
        return SqlType(plain, strict=None if strict == plain else pa.field("", strict))

    def _simple_type(self, name: str, sizes: list[int], place: Place) -> SqlType:
        if name in ("DECIMAL", "DEC", "NUMERIC"):
            precision, scale = [*sizes, 0][:2] if sizes else (10, 0)
            if not scale <= precision <= 38 or not precision:
                raise place.error(f"DECIMAL({precision}, {scale}) needs 1 to 38 digits, and no more after the point.")
            return SqlType(pa.decimal128(precision, scale))
        if name in ("TIMESTAMP", "TIMESTAMP_LTZ"):
            instant = name == "TIMESTAMP_LTZ" or self.words("WITH LOCAL TIME ZONE")
            self.words("WITHOUT TIME ZONE")
            unit = ("s", "ms", "us", "ns")[min(3, (sizes[0] + 2) // 3 if sizes else 2)]
            return SqlType(pa.timestamp(unit, "UTC" if instant else None))
        if name not in _PLAIN_TYPES:
            hint = did_you_mean(name, [*_PLAIN_TYPES, "DECIMAL", "TIMESTAMP", "TIMESTAMP_LTZ", "ARRAY", "MAP", "ROW"])
            raise place.unsupported(f"The type {name}", hint.strip())
        if name in ("CHAR", "CHARACTER"):
            return SqlType(_PLAIN_TYPES[name], sizes[0] if sizes else 1, padded=True)
        return SqlType(_PLAIN_TYPES[name], sizes[0] if sizes and name == "VARCHAR" else None)

    def _parse_type(self, parse_interval: bool = True, fallback_to_identifier: bool = False) -> exp.Expr | None:
        if [token.text.upper() for token in self._tokens[self._index + 1 : self._index + 3]] in _OVER_A_MATCH:
            self._match_texts(("RUNNING", "FINAL"))  # with one row for each match, they mean the same
        token, quoted_next = self._curr, self._next.token_type == TokenType.STRING
        if (quoted_next or self._next.token_type == TokenType.NUMBER or self._next.text == "-") and self.words(
            "INTERVAL"
        ):
            return self._node("INTERVAL", token, [], self._interval())
        if quoted_next and self._next.start == token.end + 1 and self.words("X"):
            if not re.fullmatch(r"([0-9A-Fa-f]{2})*", digits := self.text()):
                raise self.place(token).error(f"X'{digits}' needs two hexadecimal digits for each byte.")
            return self._node("UNHEX", token, [exp.Literal.string(digits)])
        if quoted_next and self._match_texts(("DATE", "TIME", "TIMESTAMP")):
            text = self.text()
            kind = self._simple_type(token.text.upper(), [len(text.partition(".")[2])], self.place(token))
            return self._node("CAST", token, [exp.Literal.string(text)], kind)
        if self._next.token_type == TokenType.L_BRACKET and self._match_texts(("ARRAY", "MAP")):
            return self._parse_column_ops(self._node(token.text.upper(), token, self.listed(self.value, "[]")))
        return self._parse_atom() or self._parse_column()

    def _parse_column(self) -> exp.Expr | None:
        """Without the catalog and the database of its table."""
        first = value = super()._parse_column()
        while isinstance(first, exp.Dot | exp.Bracket):
            first = first.this
        if isinstance(first, exp.Column):
            for part in first.parts[: self.databases.qualifiers([part.name for part in first.parts])]:
                part.pop()
        return value

    def _unit(self) -> str | None:
        if not self._match_texts({unit + plural for unit in _UNITS for plural in ("", "S")}):
            return None
        unit = self._prev.text.upper().removesuffix("S")
        if self._curr.text == "(":
            self.listed(self._whole)
        return unit

    def _interval(self) -> Span:
        place, negated = self.place(), self.words("-")
        text = self.word()
        unit = self._unit() or ""
        last = (self.words("TO") and self._unit()) or unit
        sign, digits = "-" if negated != text.startswith("-") else "", text.strip().lstrip("+-")
        numbers = re.split(r"[ :-]", digits)
        fields = list(_FIELD_MS)
        fields = fields[fields.index(unit) : fields.index(last) + 1] if {unit, last} <= {*fields} else [unit, last]
        if last != unit and len(numbers) == len(fields) and all(re.fullmatch(r"\d{1,9}(\.\d+)?", n) for n in numbers):
            digits, unit = (
                "".join(f"{Fraction(n) if n.isdigit() else n}{f}" for n, f in zip(numbers, fields, strict=True)),
                "",
            )
        try:
            return span(f"{sign}{digits} {unit}", "INTERVAL")
        except ValueError:
            raise place.error(
                f"{text!r} is not an interval of whole milliseconds, such as INTERVAL '5' MINUTE."
            ) from None

    def _called(self) -> Token:
        return self._tokens[self._index - 2]

    def _closed(self, token: Token, arguments: list[Any], value: object = None) -> exp.Expr:
        if self._curr.token_type != TokenType.R_PAREN:
            self.raise_error("Expected )")
        return self._node(token.text.upper(), token, arguments, value)

    def _cast(self) -> exp.Expr:
        token, value = self._called(), self.value()
        self.expect("AS")
        return self._closed(token, [value], self.flink_type())

    def _unit_first(self) -> exp.Expr:
        token, arguments = self._called(), [self._keyword()]
        while self._match_texts((",", "FROM")):
            arguments.append(self.value())
        return self._closed(token, arguments)

    def _worded(self) -> exp.Expr:
        token, arguments = self._called(), [self._parse_bitwise() or self._missing()]
        while self._match_texts((",", "FROM", "FOR", "IN", "PLACING", "TO")):
            arguments.append(self._keyword() if self._prev.text.upper() == "TO" else self.value())
        return self._closed(token, arguments)

    def _trim(self) -> exp.Expr:
        token = self._called()
        side = self._prev.text.upper() if self._match_texts(("BOTH", "LEADING", "TRAILING")) else "BOTH"
        arguments = [] if self._curr.token_type == TokenType.FROM else [self.value()]
        if self.words("FROM"):
            arguments.insert(0, self.value())
        node = self._closed(token, arguments)
        node.set("this", {"BOTH": "BTRIM", "LEADING": "LTRIM", "TRAILING": "RTRIM"}[side])
        return node

    def _json(self) -> exp.Expr:
        """Values and keywords in the order written. Where a value is due, a keyword is a name."""
        token, arguments, due, returning = self._called(), [], True, None
        while self._curr and self._curr.token_type != TokenType.R_PAREN:
            if self.words("RETURNING"):
                returning = self.flink_type()
            elif self._match_texts((",", ":", "VALUE") if not due else ()):
                due = True
            elif due and self._next.text.upper() not in (",", ")", "VALUE") and self.words("KEY"):
                continue
            elif due:
                arguments.append(self.value())
                due = False
            elif self._curr.text.upper() in _JSON_WORDS | {"NULL", "TRUE", "FALSE"}:
                due = self._curr.text.upper() == "DEFAULT"
                arguments.append(self._keyword())
            else:
                break
        return self._closed(token, arguments, returning)

    def _parse_function_call(self, *arguments: Any, **options: Any) -> exp.Expr | None:
        call = super()._parse_function_call(*arguments, **options)
        named = call and call.find(exp.Anonymous, bfs=False)  # OVER or FILTER may wrap it
        if named and "value" not in named.meta and (own := self.functions.get(named.name)):
            named.set("this", PYTHON_AGGREGATE if isinstance(own, PythonAggregate) else PYTHON)
            named.meta["value"] = own
        elif named is call and named and named.name.upper() == "CURRENT_DATABASE" and not named.expressions:
            return exp.Literal.string(self.databases.current)
        return call

    def _parse_table(self, *arguments: Any, **options: Any) -> exp.Expr | None:
        if self.words("LATERAL TABLE (") or self.words("LATERAL UNNEST ("):
            rows = self.value()
            self.expect(")")
            return exp.Unnest(expressions=[rows], alias=self._parse_table_alias())
        wrapped = self._next.token_type == TokenType.L_PAREN and self.words("TABLE (")
        if not wrapped and not (self._next.text == "(" and self._match_texts(WINDOW_FUNCTIONS, advance=False)):
            table = super()._parse_table(*arguments, **options)
            if isinstance(table, exp.Table) and not table.alias and table.meta.get("own", table.name) != table.name:
                table.set("alias", exp.TableAlias(this=exp.to_identifier(table.meta["own"])))
            return table
        token, kind = self._curr, self.word()
        if kind not in WINDOW_FUNCTIONS:
            raise self.place(token).unsupported(
                f"The table function {kind}", did_you_mean(kind, WINDOW_FUNCTIONS).strip()
            )
        function = self._node(kind, token, self.listed(self._window_argument))
        if wrapped:
            self.expect(")")
        return exp.Table(this=function, alias=self._parse_table_alias())

    def _parse_table_parts(self, *arguments: Any, **options: Any) -> Any:
        place, table = self.place(), super()._parse_table_parts(*arguments, **options)
        if isinstance(table, exp.Table) and isinstance(table.this, exp.Identifier):
            table.meta.update(own=table.name, options=self.hints.after(self._prev.end + 1))
            table.this.set("this", self.databases.table([part.name for part in table.parts], place))
            for part in ("db", "catalog"):
                table.set(part, None)
        return table

    def _parse_cte(self) -> Any:
        view = super()._parse_cte()
        if view:  # it hides a table of the current database
            name = view.args["alias"].this
            name.set("this", self.databases.table([name.name], self.place()))
        return view

    def _parse_match_recognize(self, this: exp.Expr) -> exp.Expr:
        if not self._match(TokenType.MATCH_RECOGNIZE):
            return this
        token = self._prev
        clause = self._node("MATCH_RECOGNIZE", token, [], matched(self, this))
        return exp.Table(this=clause, alias=self._parse_table_alias())

    def _parse_cube_or_rollup(self, with_prefix: bool = False) -> Any:
        """Their keys may be conditions."""
        kind = {TokenType.CUBE: exp.Cube, TokenType.ROLLUP: exp.Rollup}.get(self._curr.token_type)
        if kind is None or with_prefix:
            return super()._parse_cube_or_rollup(with_prefix)
        self._advance()
        return kind(expressions=self.listed(self.value))

    def _window_argument(self) -> exp.Expr:
        token, name = self._curr, None
        partition: list[exp.Expr] = []
        if self._next.token_type == TokenType.FARROW:
            name = self.name().upper()
            self._advance()
        if self.words("TABLE"):
            value = self._parse_select(table=True) if self._curr.text == "(" else self._parse_table_parts()
        else:
            value = self.value()
        if self._match(TokenType.PARTITION_BY):
            partition = self.listed(self.value) if self._curr.text == "(" else [self.value()]
        return self._node("ARGUMENT", token, [value, *partition], name)


class Flink(Dialect):
    NULL_ORDERING = "nulls_are_small"

    class Tokenizer(tokens.Tokenizer):
        IDENTIFIERS: ClassVar = ["`", '"']
        IDENTIFIER_ESCAPES: ClassVar = ["`", '"']
        COMMANDS: ClassVar[set[TokenType]] = set()
        NESTED_COMMENTS = False
        KEYWORDS: ClassVar = {word: kind for word, kind in tokens.Tokenizer.KEYWORDS.items() if word not in _NAMES} | {
            "MATCH_RECOGNIZE": TokenType.MATCH_RECOGNIZE
        }
