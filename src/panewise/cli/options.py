"""The options that the commands share, and what they lay over a job."""

import runpy
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from panewise.api.lingering import lingering
from panewise.errors import UsageError
from panewise.runtime.notices import to_standard_error


def _option(name: str, metavar: str, panel: str, text: str, *aliases: str) -> Any:
    return typer.Option(name, *aliases, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


Query = Annotated[str | None, typer.Argument(help="A Flink SQL query or script.", show_default=False)]
File = Annotated[Path | None, _option("--file", "FILE", "Input", "Read the SQL from this file.", "-f")]
Tables = Annotated[
    list[str] | None,
    _option("--table", "NAME=SOURCE", "Input", "A path, glob, -, tcp://HOST:PORT or kafka://HOST:PORT/TOPIC.", "-t"),
]
Watermark = Annotated[
    str | None,
    _option("--watermark", "DURATION", "Input", "How long to wait for stragglers, in tables that do not say."),
]
Idle = Annotated[
    str | None, _option("--idle", "DURATION", "Input", "Close windows when the input is silent this long.")
]
Zone = Annotated[str | None, _option("--tz", "ZONE", "Input", "The job's time zone. By default, UTC.")]
TimeUnit = Annotated[str | None, _option("--time-unit", "s|ms|us|ns", "Input", "The unit of numeric times.")]
TimeFormat = Annotated[
    str | None, _option("--time-format", "PATTERN", "Input", "How dates are written, as in %d/%m/%Y.")
]
Format = Annotated[str | None, _option("--format", "table|jsonl|csv|parquet", "Output", "How to write the results.")]
Output = Annotated[
    str | None,
    _option("--output", "TARGET", "Output", "FILE, DIR/, sqlite://, postgresql://, redis:// or kafka://.", "-o"),
]
Rejects = Annotated[Path | None, _option("--rejects", "FILE", "Output", "Where to keep late and unreadable rows.")]
Ui = Annotated[str | None, _option("--ui", "PORT", "Output", "Serve a live dashboard and /metrics on this port.")]
Checkpoint = Annotated[Path | None, _option("--checkpoint", "DIR", "Running", "Save state here, and resume from it.")]
CheckpointEvery = Annotated[
    str | None, _option("--checkpoint-every", "DURATION", "Running", "By default, every second.")
]
Memory = Annotated[
    str | None, _option("--memory", "SIZE", "Running", "Move state to disk to stay within this, as in 1GB.")
]
Threads = Annotated[int | None, _option("--threads", "N", "Running", "By default, one for each core.")]
Engine = Annotated[str | None, _option("--engine", "local|spark", "Running", "Where to run.")]
Master = Annotated[str | None, _option("--master", "URL", "Running", "The Spark master.")]

_READING = ("watermark", "idle", "tz", "time_unit", "time_format")
_SETTINGS = ("rejects", "ui", "checkpoint", "checkpoint_every", "memory", "threads", "engine", "master")


def lay_over(options: dict[str, Any], **more: Any) -> None:
    """Make a command's options win over what the jobs that it runs say."""
    from panewise.api.launch import OVERRIDES, Overrides
    from panewise.cli.progress import ProgressBar

    tables = {}
    for table in options.get("table") or ():
        name, equals, source = table.partition("=")
        if not (name and equals and source):
            raise UsageError(f"--table {table!r} must be NAME=SOURCE, as in --table events=events.csv.")
        tables[name] = source
    if options.get("checkpoint_every") and not options.get("checkpoint"):
        raise UsageError("--checkpoint-every needs --checkpoint DIR, the folder to save in.")
    settings, reading = (
        {name: options[name] for name in names if options.get(name) is not None} for names in (_SETTINGS, _READING)
    )
    if sys.stderr.isatty():
        more.setdefault("watcher", partial(ProgressBar, prints_results=not options.get("output")))
    OVERRIDES.set(Overrides(settings, tables, reading, options.get("output"), options.get("format"), **more))


def run_file(job: Path, arguments: list[str]) -> None:
    if not job.is_file():
        raise UsageError(f"There is no file {str(job)!r}. Give the path of a Python job.")
    sys.argv = [str(job), *arguments]
    sys.path.insert(0, str(job.resolve().parent))
    runpy.run_path(str(job), run_name="__main__")
    with lingering(to_standard_error):  # for a job that took its results instead of writing them
        pass


def script_of(query: str | None, file: Path | None) -> str:
    if (query is None) == (file is None):
        raise UsageError("Give a query, or -f FILE, but not both.")
    try:
        return file.read_text(encoding="utf-8-sig") if file else query or ""
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}. Check the path after -f.") from None
