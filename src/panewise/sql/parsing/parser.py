"""Reading a script into statements. Flink's DDL is read here, and its queries by sqlglot."""

import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any, TypeVar

from sqlglot.errors import ParseError, TokenError
from sqlglot.tokenizer_core import Token, TokenType

from panewise.errors import did_you_mean
from panewise.sql.functions import Functions
from panewise.sql.modules import search_for_modules_in
from panewise.sql.parsing.grammar import Flink, FlinkParser
from panewise.sql.parsing.kinds import SPARK_WINDOWS
from panewise.sql.parsing.names import DATABASE, Databases, TableHints
from panewise.sql.parsing.syntax import (
    LIKE_PARTS,
    MAX_NESTING,
    Aliased,
    ColumnDefinition,
    Command,
    CreateTable,
    CreateView,
    Drop,
    Insert,
    Named,
    Place,
    Setting,
    Table,
    Term,
    column,
)
from panewise.sql.parsing.trees import Trees

_T = TypeVar("_T")
_FRAMES_PER_LEVEL = 50  # Python frames that sqlglot, or planning after it, may take for one level of nesting
_RAISING = threading.RLock()
_OPENING = (TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.CASE)
_CLOSING = (TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.END)
_LOOKALIKES = dict(zip("，；（）＝＊‘’“”", ",;()=*''''", strict=True))  # from Chinese keyboards and word processors
_LOOKALIKE = re.compile(f"[{''.join(_LOOKALIKES)}]")
_STATEMENTS = ("SELECT", "WITH", "VALUES", "INSERT", "CREATE", "DROP", "SET", "RESET", "USE")


class _Statements(FlinkParser):
    def _parse_batch_statements(
        self, parse_method: Callable[[Any], Any], sep_first_statement: bool = True
    ) -> list[Any]:
        statements = []
        while self._chunk_index < len(self._chunks):
            self._advance_chunk()
            if self._curr and not self._match(TokenType.SEMICOLON):
                statements.append(parse_method(self))
                if self._curr:
                    self.raise_error("")
        return statements

    def term(self) -> Term:
        return Trees(self.sql).term(self.value())

    def _query(self) -> Table:
        place = self.place()
        query = (
            self._parse_table()
            if self._curr.token_type == TokenType.VALUES
            else self._parse_select(nested=True, table=True)
        )
        if query is None:
            raise place.error("Expected a query, starting with SELECT or WITH.")
        return Trees(self.sql).table(self._parse_set_operations(self._parse_query_modifiers(query)) or query)

    def _path(self) -> list[str]:
        path = [self.name()]
        while self.words("."):
            path.append(self.name())
        return path

    def _named(self, *, created: bool = False) -> Named:
        place = self.place()
        return Named(
            self.databases.table(self._path(), place, created=created), place, self.hints.after(self._prev.end + 1)
        )

    def _use(self) -> None:
        catalog, place = self.words("CATALOG"), self.place()
        path = self._path()
        self.databases.current = self.databases.database([*path, DATABASE] if catalog else path, place)

    def _names(self) -> tuple[str, ...]:
        listed = self._curr.text == "(" and self._next.text.upper() not in ("SELECT", "WITH", "VALUES", "(")
        return tuple(self.listed(self.name)) if listed else ()

    def statement(self) -> Command | None:
        """A statement; or None for one that only parsing heeds, such as the lines that open and close a set."""
        self.words("EXECUTE")
        if self.words("BEGIN STATEMENT SET") or self.words("END"):
            return None
        self.words("STATEMENT SET BEGIN")
        place, first = self.place(), self._curr.text.upper()
        if self._match_texts(("SET", "RESET")):
            setting = self._setting(first == "SET", place)
            for name in setting.value.split(",") if setting.key == "python.files" and setting.value else ():
                file = Path(name.strip().removeprefix("file://"))
                search_for_modules_in(file.parent if file.suffix == ".py" else file)
            return setting
        if self.words("USE"):
            self._use()
            return None
        if self.words("CREATE DATABASE"):
            self.words("IF NOT EXISTS")
            self.databases.create(self._path(), place)
            self._comment()
            _ = self.words("WITH") and self.listed(self._option)
            return None
        if self.words("INSERT INTO"):
            return self._insert()
        if self.words("ADD JAR") or self.words("REMOVE JAR"):  # connectors and formats are built in
            self.text()
            return None
        if self._match_texts(("CREATE", "DROP")):
            self.words("TEMPORARY")
            if self.words("FUNCTION") or self.words("SYSTEM FUNCTION"):
                self._function(created=first == "CREATE")
                return None
            if self._match_texts(("TABLE", "VIEW")):
                table = self._prev.text.upper() == "TABLE"
                if first == "DROP":
                    return Drop(if_exists=self.words("IF EXISTS"), table=self._named())
                return self._create(table, self.words("IF NOT EXISTS"), self._named(created=True))
        elif first in ("SELECT", "WITH", "VALUES", "("):
            return self._query()
        elif first != "INSERT":
            raise place.unsupported(f"The statement {first}", did_you_mean(first, _STATEMENTS).strip())
        following = self._next if first == "INSERT" else self._curr
        raise place.unsupported(
            f"{first} {following.text.upper()}", "Use INSERT INTO, and CREATE TABLE, VIEW or FUNCTION."
        )

    def _function(self, *, created: bool) -> None:
        """It takes effect at once, since a call is known by its name as it is read."""
        lenient = self.words("IF NOT EXISTS" if created else "IF EXISTS")
        named = Named(place=self.place(), name=self._path()[-1])
        if not created:
            self.functions.drop(named.name, named.place, if_exists=lenient)
            return
        self.expect("AS")
        path, language = self.text(), self.word() if self.words("LANGUAGE") else "JAVA"
        if self.words("USING"):
            self._retreat(len(self._tokens))
        self.functions.create(named.name, path, language, named.place, if_absent=lenient)

    def _setting(self, given: bool, place: Place) -> Setting:
        if self._curr.token_type == TokenType.STRING:
            key = self.text()
            if given:
                self.expect("=")
            return Setting(key, self.text() if given else None, place)
        key, equals, value = self.sql[self.place().offset : self._tokens[-1].end + 1].partition("=")
        if not key or given != bool(equals):
            raise place.error("Write SET 'key' = 'value', or RESET 'key'.")
        self._retreat(len(self._tokens))
        return Setting(key.strip(), value.strip().strip("'") if given else None, place)

    def _insert(self) -> Insert:
        target = self._named()
        partition = tuple(self.listed(self._fixed_value)) if self.words("PARTITION") else ()
        insert, place = Insert(target, self._names(), self._query(), partition), self.place()
        if self.words("ON CONFLICT") and not self.words("DO DEDUPLICATE"):
            raise place.unsupported("This kind of ON CONFLICT", "DO DEDUPLICATE is, and is the default.")
        return insert

    def _fixed_value(self) -> tuple[str, Term]:
        name = self.name()
        self.expect("=")
        return name, self.term()

    def _excluded(self) -> frozenset[str]:
        """What the options of LIKE leave out. A part that is named goes before ALL."""
        kept: dict[str, bool] = {}
        if self.words("("):
            while not self.words(")"):
                place, verb, part = self.place(), self.word(), self.word()
                if verb not in ("INCLUDING", "EXCLUDING", "OVERWRITING") or part not in ("ALL", *LIKE_PARTS):
                    way_out = f"Write INCLUDING, EXCLUDING or OVERWRITING, then ALL or one of {', '.join(LIKE_PARTS)}."
                    raise place.error(f"{verb} {part} is not an option of LIKE. {way_out}")
                kept[part] = verb != "EXCLUDING"
        return frozenset(part for part in LIKE_PARTS if not kept.get(part, kept.get("ALL", True)))

    def _comment(self) -> None:
        if self.words("COMMENT"):
            self.text()

    def _option(self) -> tuple[str, str]:
        key = self.text()
        self.expect("=")
        return key, self.text()

    def _create(self, table: bool, if_absent: bool, named: Named) -> Command:
        if not table:
            names = self._names()
            self._comment()
            self.expect("AS")
            return CreateView(Aliased(self._query(), named.name, names, named.place), if_absent)
        columns: list[ColumnDefinition] = []
        watermarks: list[tuple[Term, Term]] = []
        key: list[str] = []
        if self._curr.text == "(":
            self.listed(lambda: self._element(columns, watermarks, key))
        if len(watermarks) > 1:
            raise watermarks[1][0].place.error("A table can have only one WATERMARK.")
        self._comment()
        if self._curr.text.upper() == "DISTRIBUTED":
            raise self.place().unsupported("DISTRIBUTED")
        partitioned_by = tuple(self.listed(self.name)) if self._match(TokenType.PARTITION_BY) else ()
        options = dict(self.listed(self._option)) if self.words("WITH") else {}
        like = self._named() if self.words("LIKE") else None
        excluded = self._excluded() if like else frozenset()
        query = self._query() if self.words("AS") else None
        watermark = watermarks[0] if watermarks else None
        return CreateTable(
            named.name,
            tuple(columns),
            watermark,
            tuple(key),
            options,
            like,
            query,
            if_absent,
            named.place,
            partitioned_by,
            excluded,
        )

    def _element(self, columns: list[ColumnDefinition], watermarks: list[tuple[Term, Term]], key: list[str]) -> None:
        if self.words("CONSTRAINT"):
            self.name()
        if self._match(TokenType.PRIMARY_KEY):
            key += self.listed(self.name)
            self.words("NOT ENFORCED")
            return
        watermark, place, name = self.words("WATERMARK FOR"), self.place(), self.name()
        if watermark:
            self.expect("AS")
            watermarks.append((column(name, place), self.term()))
        elif self.words("AS"):
            columns.append(ColumnDefinition(name, None, self.term(), None, place))
        else:
            kind, metadata, virtual = self.flink_type(), None, False
            if self.words("METADATA"):
                metadata = self.text() if self.words("FROM") else name
                virtual = self.words("VIRTUAL")
            if self._match(TokenType.PRIMARY_KEY):
                key.append(name)
                self.words("NOT ENFORCED")
            columns.append(ColumnDefinition(name, kind, None, metadata, place, virtual))
        self._comment()


def _tokens(text: str) -> list[Token]:
    tokenizer = Flink().tokenizer()
    try:
        tokens = tokenizer.tokenize(text)
    except TokenError:
        read = tokenizer.tokens[-1].end + 1 if tokenizer.tokens else 0
        place = Place(text, len(text) - len(text[read:].lstrip()))
        raise place.error("Syntax error: a quote or a comment is opened here and never closed.") from None
    depth = 0
    for index, token in enumerate(tokens):
        place = Place(text, token.start)
        depth += (token.token_type in _OPENING) - (token.token_type in _CLOSING and depth > 0)
        if depth > MAX_NESTING:
            raise place.too_deep()
        if token.token_type == TokenType.WINDOW and [t.text.upper() for t in tokens[index + 2 : index + 4]] != [
            "AS",
            "(",
        ]:
            token.token_type = TokenType.VAR  # Spark's function and column, not the clause
        if text[token.start] not in "'`\"" and (odd := _LOOKALIKE.search(text, token.start, token.end + 1)):
            plain = _LOOKALIKES[odd[0]]
            raise Place(text, odd.start()).error(
                f"Syntax error: {odd[0]} is not the {plain} of SQL. Type {plain} instead."
            )
    for _, statement in groupby(tokens, lambda token: token.token_type == TokenType.SEMICOLON):
        _quote_as_spark(list(statement), text)
    return tokens


def _quote_as_spark(tokens: list[Token], text: str) -> None:
    """In a statement with one of Spark's windows, double quotes hold text rather than a name."""
    calls = (name for name, after in pairwise(tokens) if after.token_type == TokenType.L_PAREN)
    if any(name.token_type == TokenType.VAR and name.text.upper() in SPARK_WINDOWS for name in calls):
        for token in tokens:
            if text[token.start] == '"':
                token.token_type = TokenType.STRING


@contextmanager
def room_to_nest() -> Iterator[None]:
    """Raise Python's recursion limit for a while. All threads share it, so they take turns."""
    with _RAISING:
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + MAX_NESTING * _FRAMES_PER_LEVEL)
        try:
            yield
        finally:
            sys.setrecursionlimit(limit)


@room_to_nest()
def _parsed(text: str, part: Callable[[_Statements], _T], functions: Mapping[str, Any] | None = None) -> list[_T]:
    text = text.removeprefix("\ufeff")
    parser = _Statements(dialect=Flink())
    tokens = _tokens(text)
    gaps = zip([0, *(token.end + 1 for token in tokens)], [*(token.start for token in tokens), len(text)], strict=True)
    parser.functions, parser.databases, parser.hints = Functions(functions), Databases(), TableHints(text, list(gaps))
    try:
        parts: list[Any] = parser._parse(part, tokens, text)  # type: ignore[arg-type]
    except ParseError as error:  # such as for a long run of NOT, which nests without brackets
        if isinstance(error.__cause__, RecursionError):
            raise parser.place().too_deep() from None
        raise parser.place().error("Syntax error.") from None
    parser.hints.check_all_used()
    return parts


def parse_script(text: str, functions: Mapping[str, Any] | None = None) -> list[Command]:
    return [command for command in _parsed(text, _Statements.statement, functions) if command]


def parse_expression(text: str) -> Term:
    terms = _parsed(text, _Statements.term)
    if len(terms) != 1:
        raise Place(text).error(f"{text!r} is neither a column nor one SQL expression.")
    return terms[0]
