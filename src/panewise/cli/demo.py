"""`panewise demo`."""

import ast
from pathlib import Path
from typing import Annotated

import typer

from panewise.cli import options as o
from panewise.errors import UsageError, did_you_mean

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the examples. An editable install runs from the repository, where they lie beside src/.
_EXAMPLES = next(filter(Path.is_dir, [_PACKAGE / "examples"]), _PACKAGE.parents[1] / "examples")
_DEMOS = (
    *("top_searches", "page_views", "cpu_average", "vehicle_trips"),
    *("rate_limit", "any_hour", "ratings", "billing"),
)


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
    o.lay_over(context.params, progress=False)
    o.run_file(file, [])
