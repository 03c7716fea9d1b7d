"""The plan that a checkpoint's wording stands for, when the job has been edited since.

It is only described, to be compared with the edited job, and never runs. Whatever the wording cannot give, such as
functions and declared types, is taken from the edited job.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from panewise.columns.required import ColumnName, TypeHint
from panewise.columns.scope import Scope
from panewise.errors import UsageError
from panewise.expr.expression import Expression
from panewise.expr.terms import Term, column
from panewise.expr.tree import Expr
from panewise.immutable import immutable
from panewise.operators.projection import Column, Star
from panewise.plan.node import Node, Scan
from panewise.plan.outputs import Output
from panewise.plan.relational import Compute
from panewise.plan.watermarks import AssignWatermarks
from panewise.plan.window import Window
from panewise.planner.physical import PhysicalPlan, logical_plan
from panewise.windows.aggregates import PERCENTILES, Measure

_QUOTED = r"'[^']*'"
_STATELESS = ("select ", "keep rows where ", "compute ", "filter with ", "map with ", "flat-map with ", "make a row ")


@immutable
class _Recorded(Expression):
    """An expression that the edited job no longer has."""

    text: str

    def uses(self, use: TypeHint) -> Iterator[tuple[ColumnName, TypeHint]]:
        for name in (self.text, *re.findall(r"\w+", re.sub(_QUOTED, "", self.text))):
            yield ColumnName(name), use

    @property
    def name(self) -> str | None:
        return self.text if self.text.isidentifier() else None

    @property
    def tree(self) -> Term:
        return column(self.text)

    def bind(self, scope: Scope) -> Expr:
        raise TypeError("a recorded plan never runs")

    def __str__(self) -> str:
        return self.text


def recorded_plan(texts: Sequence[str], edited: PhysicalPlan) -> PhysicalPlan | None:
    """It has a step for each of the first texts. None if the job is not a single chain, or a step cannot be told."""
    *steps, target = texts
    outputs = [output for output in edited.logical.inputs if _unaddressed(str(output)) == _unaddressed(target)]
    if not outputs or any(re.match(r"read |\w+ join |take the rows", text) for text in steps[1:]):
        return None
    known = [node for output in edited.logical.inputs for node in output.written if len(node.inputs) < 2]
    chain: list[Node] = []
    for index, text in enumerate(steps):
        if node := _step(text, known):
            chain.append(replace(node, inputs=tuple(chain[-1:])))
        elif _is_gone(text, known) or all(later.startswith(_STATELESS) for later in steps[index:]):
            break  # no step of the edited job could take the state of the rest
        else:
            return None
    try:
        return PhysicalPlan(logical_plan([Output((chain[-1],), outputs[0].sink)]))
    except UsageError:
        return None


def _unaddressed(text: str) -> str:
    return re.sub("://[^/ ]*", "://", text)


def _untimed(text: str) -> str:
    return re.sub(", with a watermark .*", "", text)


def _step(text: str, known: list[Node]) -> Node | None:
    for node in known:
        plain = _unaddressed if isinstance(node, Scan) else _untimed if isinstance(node, AssignWatermarks) else str
        if plain(str(node)) == plain(text):
            return node
    if text.startswith(("select ", "keep rows where ")):
        return _compute(text, [node for node in known if isinstance(node, Compute)])
    for window, keys, written in _windows_like(text, known):
        measures = [_measure(each, window.windowing.measures) for each in written]
        if None not in measures:
            return replace(window, windowing=replace(window.windowing, keys=keys, measures=(*filter(None, measures),)))
    return None


def _is_gone(text: str, known: list[Node]) -> bool:
    if any(text == f"{node}, numbered as rank" for node in known):  # it ranked a purge's firings as revisions
        return True
    return text.startswith("in ") and " with " not in text.partition(": ")[2] and not any(_windows_like(text, known))


def _compute(text: str, known: list[Compute]) -> Compute:
    values = [value for node in known for value in (node.where, *dict(node.named).values()) if value]
    spelled = {_unspaced(str(value)): value for value in values if value.name is None}

    def expression(text: str) -> Expression:
        return spelled.get(_unspaced(text)) or _Recorded(text)

    def selected(text: str) -> Column:
        if star := re.fullmatch(r"\*(?: except \((.*)\))?", text):
            return Star(without=tuple(_split(star[1] or "", ", ")))
        parts = _split(text, " as ")
        return parts[-1], expression(" as ".join(parts[:-1]) or text)

    condition, columns = None, text.removeprefix("select ")
    if text.startswith("keep rows where "):
        condition, columns, *_ = *_split(text.removeprefix("keep rows where "), ", then select "), "*"
    return Compute((), tuple(map(selected, _split(columns, ", "))), expression(condition) if condition else None)


def _windows_like(text: str, known: list[Node]) -> Iterator[tuple[Window, tuple[str, ...], list[str]]]:
    """The known windows that differ from the text in nothing else, each with the text's keys and aggregates."""
    for node in known:
        if isinstance(node, Window) and (own := node.windowing).measures:
            marked = replace(own, keys=("\0",) if own.keys else (), measures=(("\1", Measure("count")),))
            pattern = re.escape(str(marked)).replace(re.escape("\1 = count()"), "(?P<measures>.*)")
            if parts := re.fullmatch(pattern.replace("\0", "(?P<keys>.*?)"), text):
                keys = tuple(_split(parts.groupdict().get("keys", ""), ", "))
                if len(keys) == len(own.keys):
                    yield node, keys, _split(parts["measures"], ", ")


def _measure(text: str, known: Sequence[tuple[str, Measure]]) -> tuple[str, Measure] | None:
    *named, computed = _split(text, " = ") if not re.fullmatch(r"\w+\(.*", text) else [text]
    name = " = ".join(named) or text
    if same := next((measure for _, measure in known if str(measure) == computed), None):
        return name, same
    head, *condition = _split(computed, " where ")
    if not (call := re.fullmatch(r"([a-z_]+)\((distinct )?(.*)\)", head)):
        return None
    operands = _split(call[3], ", ")
    measure = Measure(call[1], next(iter(operands), None), distinct=bool(call[2]), flink_types=known[0][1].flink_types)
    if call[1] in PERCENTILES:
        numbers = [float(operand.removeprefix("error ")) for operand in operands[1:]]
        measure = replace(measure, fraction=numbers[0], error=numbers[-1] if numbers[1:] else measure.error)
    elif operands[1:]:
        measure = replace(measure, by=operands[1])
    measure = replace(measure, where=condition[0] if condition else None)
    return (name, measure) if str(measure) == computed else None


def _unspaced(text: str) -> str:
    """The text without the spaces and letter case that SQL ignores."""
    return re.sub(rf"({_QUOTED})|[^']+", lambda part: part[1] or "".join(part[0].split()).casefold(), text)


def _split(text: str, separator: str) -> list[str]:
    """The parts between separators that are outside brackets and quotes."""
    parts, depth, start = [], 0, 0
    for token in re.finditer(rf"{_QUOTED}|[(\[⟨]|[)\]⟩]|{re.escape(separator)}", text):
        if token[0] in "([⟨":
            depth += 1
        elif token[0] in ")]⟩":
            depth -= 1
        elif token[0] == separator and not depth:
            parts.append(text[start : token.start()])
            start = token.end()
    return [*parts, text[start:]] if text else []
