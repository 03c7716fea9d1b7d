"""A plan in plain words: its steps, its windows drawn, what they cost, and advice. Nothing is read or run."""

import math
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, time

from panewise.columns.zones import epoch_ms, tzinfo_of
from panewise.errors import UsageError, plural, readable
from panewise.notices import printable
from panewise.plan.assign import Assign, Regroup
from panewise.plan.joins import LookupJoin
from panewise.plan.node import Node, walk
from panewise.plan.outputs import Output
from panewise.plan.watermarks import AssignWatermarks, job_zone
from panewise.plan.window import Window, choose
from panewise.planner.advice import advice, unbounded_state
from panewise.planner.drawing import drawing, zone_of
from panewise.planner.physical import logical_plan
from panewise.planner.sharing import shared
from panewise.windows.durations import spell
from panewise.windows.kinds import Aligned, Count, Kind, Session, Trailing
from panewise.windows.windowing import Windowing

_EXAMPLE = datetime(2026, 1, 5, 10, 4, 17)
_COLUMNS = 100
_KEEP_VALUES = ("count_distinct", "percentile", "collect")
_OPERATORS = {
    "panes": "compiled panes",
    "sessions": "compiled sessions",
    "frames": "compiled frames",
    "triggered": "compiled triggers",
    "general": "the general one, in Python",
}


def explain(outputs: Sequence[Output], at: datetime | str | int | None = None) -> str:
    """`at` is the instant whose windows are drawn. If it has no offset, it is in the windows' zone."""
    logical = logical_plan(outputs)
    root = shared(logical)[logical]
    steps = list(walk(root))[: -1 if len(outputs) > 1 else -2]
    sections = [["Plan", *_paragraphs((f"{n}. ", _step(step, steps)) for n, step in enumerate(steps, 1))]]
    tips: list[str] = []
    for number, step in enumerate(steps, 1):
        if not isinstance(step, Window | Assign) or isinstance(step, Regroup):
            continue
        kind = step.kind if isinstance(step, Assign) else step.windowing.kind
        zone = zone_of(kind, job_zone(step))
        try:
            picture = drawing(kind, _read_instant(_EXAMPLE if at is None else at, zone), zone)
        except OverflowError:
            raise UsageError(
                f"The windows around at={at!r} reach beyond the years 1 to 9999, and cannot be drawn."
            ) from None
        said = [line for text in picture for line in (_paragraphs([("", text)]) if text[:1].strip() else [text])]
        sections += [[f"Step {number}: {kind}", *said], list(_paragraphs(_costs(step, kind)))]
        tips += advice(root, step, kind)
    lookups = [(number, step) for number, step in enumerate(steps, 1) if isinstance(step, LookupJoin)]
    if lookups:
        said = [f"Step {number} reads its table as it is needed. {step.caching}" for number, step in lookups]
        sections.append(["Lookups", *_paragraphs(("- ", text) for text in said)])
    if unbounded := unbounded_state(root):
        sections.append(["State", *_paragraphs(("- ", text) for text in dict.fromkeys(unbounded))])
    if tips:
        sections.append(["Advice", *_paragraphs(("- ", tip) for tip in dict.fromkeys(tips))])
    return printable("\n\n".join("\n".join(lines) for lines in sections))


def _read_instant(at: datetime | str | int, zone: str) -> int:
    if isinstance(at, int):
        return at
    try:
        if isinstance(at, str) and re.match(r"\d\d?:", at):
            at = datetime.combine(datetime.now(tzinfo_of(zone)), time.fromisoformat(f"0{at}" if at[1] == ":" else at))
        return epoch_ms(datetime.fromisoformat(at) if isinstance(at, str) else at, tzinfo_of(zone))
    except (ValueError, AttributeError):
        raise UsageError(
            f"at={at!r} is not a time. Write it as '2026-01-05 10:04:17', or as '10:04' for today."
        ) from None


def _paragraphs(items: Iterable[tuple[str, str]]) -> Iterator[str]:
    for label, text in items:
        yield textwrap.fill(
            readable(text),
            _COLUMNS,
            initial_indent="  " + label,
            subsequent_indent=" " * (2 + len(label)),
            break_long_words=False,
            break_on_hyphens=False,
        )


def _step(step: Node, steps: list[Node]) -> str:
    numbers = [steps.index(earlier) + 1 for earlier in step.inputs]
    if numbers in ([], [steps.index(step)]):
        return str(step)
    return f"from {plural('step', len(numbers))} {' and '.join(map(str, numbers))}: {step}"


def _costs(step: Window | Assign, kind: Kind) -> Iterator[tuple[str, str]]:
    facts = {}
    if isinstance(kind, Aligned):
        facts["Overlap"] = f"size / step = {kind.overlap:,.2f}".rstrip("0").rstrip(".")
    if isinstance(step, Assign):
        facts["Results"] = "a copy of each row for each of its windows"
        if isinstance(kind, Aligned) and kind.overlap > 1:
            facts["Faster"] = "GROUP BY window_start, window_end straight after the window, so that no row is copied"
    else:
        windowing, choice = step.windowing, choose(step.windowing)
        facts |= {
            "Results": _results(windowing),
            "State": _state(step),
            "Operator": f"{_OPERATORS[choice.operator]}: {choice.why}",
            "Faster": "; ".join(_faster(windowing)),
        }
    return ((f"{label:10}", text) for label, text in facts.items() if text)


def _results(windowing: Windowing) -> str:
    kind, each = windowing.kind, " for each key" if windowing.keys else ""
    if windowing.trigger:
        return f"one for each firing of the trigger {windowing.trigger}"
    stragglers = ", and one more for each window that a straggler joins" if windowing.revisable else ""
    if isinstance(kind, Aligned):
        daily = f", up to {86_400_000 // kind.every.ms:,} a day" if 0 < kind.every.ms < 43_200_000 else ""
        return f"one every {kind.every}{each and ' for each key that has rows in the window'}{daily}{stragglers}"
    if isinstance(kind, Count):
        return f"one every {kind.every:,} rows{each}"
    if isinstance(kind, Session):
        return f"one for each session{stragglers}"
    return "one for each row" if isinstance(kind, Trailing) else "none"


def _state(step: Window) -> str:
    windowing, each = step.windowing, " for each key" if step.windowing.keys else ""
    kind, panes = windowing.kind, choose(windowing).operator == "panes"
    keeps_rows = windowing.evictor or not (windowing.measures or windowing.reduce or windowing.sql)
    held = "every row" if keeps_rows else "one accumulator"
    if policy := windowing.built_in_policy:
        if policy.keeps_rows is not None:
            held = f"the last {policy.keeps_rows:,} rows"
        elif policy.keeps_ms:
            held = f"the rows of the last {spell(policy.keeps_ms)}"
    if isinstance(kind, Trailing | Count) and choose(windowing).operator == "frames":
        text = f"at most one accumulator for each row in the window{each and ', for each key'}"
    elif not isinstance(kind, Aligned):
        text = f"{held} for each open {'session' if isinstance(kind, Session) else 'window'}"
    elif panes:
        # A size that is no multiple of the step cuts each step in two.
        count = 2 * math.floor(kind.overlap) + 1 if kind.overlap % 1 else int(kind.overlap)
        text = f"one accumulator for each pane that has rows; a window has {count:,} {plural('pane', count)}{each}"
    elif windowing.built_in_policy:
        text = f"{held} for each open window; a row is in up to {math.ceil(kind.overlap):,}"
    else:
        text = f"{held} for each open window; a row joins up to {math.ceil(kind.overlap):,}, one by one"
    if keeping := [str(measure) for _, measure in windowing.measures if measure.function in _KEEP_VALUES]:
        text += f". Values are kept too, for {', '.join(keeping)}"
    if kind.needs_time and any(
        isinstance(node, AssignWatermarks) and isinstance(node.time, str) and node.delay_ms is None
        for node in walk(step)
    ):
        text += ". With no watermark, all windows stay open until the input ends"
    return text


def _faster(windowing: Windowing) -> Iterator[str]:
    choice = choose(windowing)
    if choice.faster:
        yield choice.faster
    functions = [measure.function for _, measure in windowing.measures]
    interpreted = {type(own).__name__: None for own in functions if not isinstance(own, str) and not own.compiles}
    if interpreted:
        when = "then put" if choice.operator == "general" else "put"
        yield f"{when} @compiled on {', '.join(interpreted)}, now interpreted, if its accumulator is only numbers"
    if "percentile" in functions:
        yield "use approx_percentile in place of an exact median or percentile"
