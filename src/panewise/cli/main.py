"""The commands. Heavy modules are imported inside them, so that `--help` is instant."""

import gc
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from panewise.cli import options as o
from panewise.cli.demo import demo
from panewise.cli.explain import explain
from panewise.errors import PanewiseError, UsageError
from panewise.runtime.notices import to_standard_error

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"panewise {version('panewise')}")
        raise typer.Exit


@app.callback()
def panewise(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, is_eager=True)] = False,
) -> None:
    """Flink's windows and Flink SQL, with no cluster."""


@app.command()
def sql(
    context: typer.Context,
    query: o.Query = None,
    file: o.File = None,
    table: o.Tables = None,
    watermark: o.Watermark = None,
    idle: o.Idle = None,
    tz: o.Zone = None,
    time_unit: o.TimeUnit = None,
    time_format: o.TimeFormat = None,
    format: o.Format = None,
    output: o.Output = None,
    rejects: o.Rejects = None,
    ui: o.Ui = None,
    checkpoint: o.Checkpoint = None,
    checkpoint_every: o.CheckpointEvery = None,
    memory: o.Memory = None,
    threads: o.Threads = None,
    engine: o.Engine = None,
    master: o.Master = None,
) -> None:
    """Run a Flink SQL query or script."""
    from panewise.api.entry import statements
    from panewise.plan.node import scans

    o.lay_over(context.params)
    streams = statements(o.script_of(query, file), {})
    if not streams:
        raise UsageError("The script has no query and no INSERT, so there is nothing to run.")
    live = any(scan.source.live for stream in streams for scan in scans(stream.plan))
    if len(streams) > 1 and (live or output or checkpoint or ui):
        raise UsageError(
            f"The script has {len(streams)} queries. They run one after another, so they cannot share a live input, "
            "--output, --checkpoint or --ui. Run each as its own job."
        )
    for stream in streams:
        stream.write()


@app.command(context_settings={"allow_extra_args": True})
def run(
    context: typer.Context,
    job: Annotated[Path, typer.Argument(help="A Python file. Its own arguments go after --.", show_default=False)],
    table: o.Tables = None,
    watermark: o.Watermark = None,
    idle: o.Idle = None,
    tz: o.Zone = None,
    time_unit: o.TimeUnit = None,
    time_format: o.TimeFormat = None,
    format: o.Format = None,
    output: o.Output = None,
    rejects: o.Rejects = None,
    ui: o.Ui = None,
    checkpoint: o.Checkpoint = None,
    checkpoint_every: o.CheckpointEvery = None,
    memory: o.Memory = None,
    threads: o.Threads = None,
    engine: o.Engine = None,
    master: o.Master = None,
) -> None:
    """Run a Python job. The options win over what the job says; --table NAME=SOURCE redirects read("NAME")."""
    o.lay_over(context.params)
    o.run_file(job, context.args)


app.command(context_settings={"allow_extra_args": True})(explain)
app.command()(demo)


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start a busy thread per core, and none is used
    gc.set_threshold(50_000)  # importing makes many objects and no garbage
    sys.setswitchinterval(0.001)  # a result passes through four threads on its way out
    try:
        app()
    except PanewiseError as error:
        to_standard_error(str(error))
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except SystemExit as leaving:
        # Typer ends quietly when a reader such as `head` has had enough, but calls it a failure.
        sys.exit(0 if isinstance(leaving.__context__, BrokenPipeError) else leaving.code)
    finally:
        gc.freeze()  # spares the interpreter a last, useless collection
