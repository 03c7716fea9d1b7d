"""Running a plan on the engine that its settings name, and the options that the command line lays over a job."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import field
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import Any

from panewise.api.options import configured
from panewise.engines.execution import Embedded, Execution
from panewise.errors import UsageError
from panewise.immutable import immutable
from panewise.notices import notify
from panewise.plan.node import scans
from panewise.plan.outputs import Output, Outputs
from panewise.planner.advice import unbounded_state
from panewise.planner.physical import PhysicalPlan, logical_plan
from panewise.runtime.settings import Settings
from panewise.runtime.status import Watcher


@immutable
class Overrides:
    """What `panewise run` was told. It wins over what the job says."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    tables: Mapping[str, str] = field(default_factory=dict)
    reading: Mapping[str, Any] = field(default_factory=dict)  # arguments of `read`
    output: str | None = None
    format: str | None = None
    watcher: Callable[[], Watcher] | None = None
    divert: Callable[[Sequence[Output]], None] | None = None  # takes each job instead of running it


OVERRIDES: ContextVar[Overrides] = ContextVar("overrides", default=Overrides())  # noqa: B039


def in_force(settings: Settings) -> Settings:
    return configured(settings, OVERRIDES.get().settings)


def watchers_for(plan: PhysicalPlan, settings: Settings) -> list[Watcher]:
    make = OVERRIDES.get().watcher
    watchers = [make()] if make else []
    if settings.ui is not None:
        from panewise.dashboard.watcher import Dashboard

        watchers.append(Dashboard(plan, settings))
    return watchers


def execution(outputs: Sequence[Output], settings: Settings) -> Execution:
    settings, logical = in_force(settings), logical_plan(outputs)
    if len(outputs) > 1 and OVERRIDES.get().output:
        raise UsageError(f"The job has {len(outputs)} outputs, and --output can replace only one. Leave it out.")
    _check_places(logical, settings.rejects)
    _check_tables(logical)
    announce_state(logical, settings)
    if settings.engine == "spark" or any(scan.source.on_spark for scan in scans(logical)):
        from panewise.engines.spark.run import SparkExecution

        return SparkExecution(logical, settings, partial(watchers_for, settings=settings))
    plan = PhysicalPlan(logical)
    return Embedded(plan, settings, watchers_for(plan, settings))


def announce_state(logical: Outputs, settings: Settings) -> None:
    for text in dict.fromkeys(unbounded_state(logical)):
        (settings.notice or notify)(text)


def _check_tables(root: Outputs) -> None:
    """The columns that identify one output's results say nothing of another's, whose rows it would replace."""
    for output, other in permutations(root.inputs, 2):
        if output.sink and output.target == other.target and output.sink.guesses_key(output.properties):
            raise UsageError(
                f"Two outputs write to {output.target}, and one's results change, so it would replace the other's "
                "rows too. Make them one with UNION ALL, or declare the table's PRIMARY KEY."
            )


def _check_places(root: Outputs, rejects: object) -> None:
    """A file has one writer. Writing to an input would destroy it, or feed the job what it wrote itself."""
    sinks = [output.sink for output in root.inputs if output.sink]
    shared = {sink.place() for sink in sinks if sink.shares_place}
    written = [(place, "output") for place in (*shared, *(sink.place() for sink in sinks if not sink.shares_place))]
    files: dict[str, str] = {}
    for place, role in [*written, (rejects, "rejects file")]:
        if not isinstance(place, Path) or (os.path.exists(place) and not os.path.isfile(place)):
            continue
        if earlier := files.get(real := os.path.realpath(place)):
            roles = f"both the {earlier} and the {role}" if role != earlier else "the file of two outputs"
            raise UsageError(f"{place} is {roles}. Give each a file of its own.")
        files[real] = role
        for scan in scans(root) if os.path.isfile(place) else ():
            if real in map(os.path.realpath, scan.source.files()):
                raise UsageError(f"The {role} {place} is also read, as {scan.source}. Write somewhere else.")
