"""`panewise demo`."""

import ast
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from panewise.cli import options as o
from panewise.errors import UsageError, did_you_mean
from panewise.runtime.notices import to_standard_error

if TYPE_CHECKING:
    from panewise.plan.node import Node

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the examples. An editable install runs from the repository, where they lie beside src/.
_EXAMPLES = next(filter(Path.is_dir, [_PACKAGE / "examples"]), _PACKAGE.parents[1] / "examples")
_DEMOS = (
    *("top_searches", "page_views", "cpu_average", "vehicle_trips"),
    *("rate_limit", "any_hour", "ratings", "api_billing"),
)
_MINUTES_WITH_UI = "100000"  # about a day of ours: a dashboard is there to be watched


def demo(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="The example to run.")] = _DEMOS[0],
    listed: Annotated[bool, typer.Option("--list", help="List the examples.")] = False,
    source: Annotated[bool, typer.Option("--source", help="Print the example's code instead of running it.")] = False,
    ui: o.Ui = None,
) -> None:
    """Run an example on generated data. By default, a live ranking of searches."""
    if listed:
        for known in _DEMOS:
            about = ast.get_docstring(ast.parse((_EXAMPLES / f"{known}.py").read_bytes())) or ""
            print(f"{known:15}{about.splitlines()[0]}")
        print(f"\nRun one with: panewise demo NAME [--ui PORT]\nThese and more, in SQL too, are in {_EXAMPLES}")
        return
    if name not in _DEMOS:
        raise UsageError(f"There is no demo {name!r}.{did_you_mean(name, _DEMOS)} See: panewise demo --list")
    file = _EXAMPLES / f"{name}.py"
    if source:
        print(file.read_text(encoding="utf-8"), end="")
        return
    if name == _DEMOS[0]:
        _rank_searches(file, context.params)
    else:
        o.lay_over(context.params)
        o.run_file(file, [])


def _rank_searches(file: Path, options: dict[str, Any]) -> None:
    """Run the example's plan, with bars in place of its table."""
    from rich.live import Live

    from panewise.api.results import Results

    plans: list[Node] = []
    o.lay_over({}, divert=plans.append)
    o.run_file(file, [_MINUTES_WITH_UI] if options["ui"] else [])
    o.lay_over(options, progress=False)
    ranking = Results(plans[0])
    with Live(auto_refresh=False) as screen:
        show = (
            partial(screen.update, refresh=True)
            if screen.console.is_terminal
            else partial(screen.console.print, highlight=False)
        )
        show("Starting. The very first run takes a few seconds to compile.")
        for batch in ranking.batches():
            for _, rows in groupby(batch.to_pylist(), itemgetter("window_end")):
                show(_bars(list(rows)))
    to_standard_error(f"{ranking.summary}. Next: panewise demo --source, or panewise demo --list")


def _bars(rows: list[dict[str, Any]]) -> str:
    start, end, most = rows[0]["window_start"], rows[0]["window_end"], rows[0]["searches"]
    lines = [f"[bold]Top searches from {start:%H:%M:%S} to {end:%H:%M:%S}[/] (generated, and sped up)"]
    for place, row in enumerate(rows, 1):
        bar = "#" * round(40 * row["searches"] / most)
        lines.append(
            f"{place:3}  {row['keyword']:16}{row['searches']:6,}  [{'yellow' if place == 1 else 'cyan'}]{bar}[/]"
        )
    return "\n".join(lines) + "\n"
