"""The clauses of MATCH_RECOGNIZE."""

import re
from typing import TYPE_CHECKING

from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from panewise.sql.parsing.syntax import Matched, Named, Quantified, Term
from panewise.sql.parsing.trees import Trees

if TYPE_CHECKING:
    from panewise.sql.parsing.grammar import FlinkParser

_QUANTIFIER = re.compile(r"(?:([*+?]?)|\{(\d{0,9})(,?)(\d{0,9})\})(\??)")
_SHORT = {"": (1, 1), "?": (0, 1), "*": (0, None), "+": (1, None)}


def matched(parser: "FlinkParser", table: exp.Expr) -> Matched:
    """Read what follows the word MATCH_RECOGNIZE."""
    trees, place = Trees(parser.sql), parser.place()

    def term() -> Term:
        return trees.term(parser.value())

    def named() -> Named:
        return Named(place=parser.place(), name=parser.name())

    def measure() -> tuple[Term, str]:
        value = term()
        parser.expect("AS")
        return value, parser.name()

    def definition() -> tuple[Named, Term]:
        variable = named()
        parser.expect("AS")
        return variable, term()

    parser.expect("(")
    partition = parser._parse_csv(term) if parser._match(TokenType.PARTITION_BY) else []
    if not (order := parser._parse_order()):
        raise parser.place().error("MATCH_RECOGNIZE needs ORDER BY, with the time column first.")
    measures = parser._parse_csv(measure) if parser.words("MEASURES") else []
    if parser._curr.text.upper() == "ALL":
        raise parser.place().unsupported("ALL ROWS PER MATCH", "As in Flink, there is ONE ROW PER MATCH.")
    parser.words("ONE ROW PER MATCH")
    skip, target = "TO NEXT ROW", None
    if parser.words("AFTER MATCH SKIP"):
        if parser.words("PAST LAST ROW"):
            skip = "PAST LAST ROW"
        elif not parser.words("TO NEXT ROW"):
            parser.expect("TO")
            skip = "TO FIRST" if parser.words("FIRST") else "TO LAST"
            parser.words("LAST")
            target = named()
    parser.expect("PATTERN (")
    pattern = _sequence(parser)
    within = trees.term(parser._parse_type() or parser.value()) if parser.words("WITHIN") else None
    if parser._curr.text.upper() == "SUBSET":
        raise parser.place().unsupported("SUBSET")
    parser.expect("DEFINE")
    defined = parser._parse_csv(definition)
    parser.expect(")")
    keys = tuple(map(trees.term, order.expressions))
    rows = trees.table(table)
    return Matched(
        rows, tuple(partition), keys, tuple(measures), skip, target, tuple(pattern), within, tuple(defined), place
    )


def _sequence(parser: "FlinkParser") -> list[Quantified]:
    """The variables up to the closing bracket. Brackets within change nothing, as they take no quantifier."""
    pattern, depth = list[Quantified](), 1
    while depth:
        if parser.words("("):
            depth += 1
        elif pattern and parser.words(")"):
            depth -= 1
            if depth and parser._curr.text in ("*", "+", "?", "{"):
                raise parser.place().unsupported("As in Flink, a quantifier for a group", "Give one to each variable.")
        else:
            pattern.append(_quantified(parser))
    return pattern


def _quantified(parser: "FlinkParser") -> Quantified:
    place = parser.place()
    if parser._curr.text.upper() in ("|", "^", "$", "{", "PERMUTE"):
        raise place.unsupported(
            f"{parser._curr.text} in a pattern", "As in Flink, it is a list of quantified variables."
        )
    name, written = parser.name(), ""
    while parser._curr.token_type != TokenType.IDENTIFIER and re.fullmatch(r"[*+?{},\d]+", parser._curr.text):
        written += parser.word()
    if not (parts := _QUANTIFIER.fullmatch(written)):
        raise place.error(
            f"{written} is not a quantifier. Write *, +, ?, {{2}}, {{2,}} or {{2,5}}, and then ? or nothing."
        )
    short, low, comma, high, reluctant = parts.groups()
    least, most = _SHORT[short] if short is not None else (int(low or 0), int(high or 0) if high or not comma else None)
    most = least if short is None and not comma else most
    if most is not None and most < max(least, 1):
        raise place.error(f"{name}{written} can take no row.")
    return Quantified(name, least, most, bool(reluctant), place)
