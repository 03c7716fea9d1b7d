"""Outputs that have not run yet, and running several as one job."""

import logging
import signal
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import TYPE_CHECKING, Literal, Unpack, overload

from panewise.api import launch
from panewise.api.options import JobOptions, configured
from panewise.api.running import RunningJob
from panewise.errors import UsageError
from panewise.notices import notify
from panewise.plan import outputs as nodes
from panewise.plan.node import is_live
from panewise.runtime.open_dashboards import keep_dashboard_open
from panewise.runtime.settings import Settings
from panewise.runtime.status import Summary

if TYPE_CHECKING:
    from panewise.engines.execution import Execution


@dataclass(frozen=True)
class Output:
    """What `stream.to(target)` gives: results and where they go, for `run`."""

    nodes: tuple[nodes.Output, ...]  # several for a script with several INSERTs
    settings: Settings
    runs: list["Execution"]  # where the stream keeps its latest run


@overload
def run(*outputs: Output, wait: Literal[True] = True, **options: Unpack[JobOptions]) -> Summary: ...


@overload
def run(*outputs: Output, wait: Literal[False], **options: Unpack[JobOptions]) -> RunningJob: ...


def run(*outputs: Output, wait: bool = True, **options: Unpack[JobOptions]) -> Summary | RunningJob:
    """Run outputs as one job, which reads each source once. The options are those of `configure`.

    Gives the job's summary at its end or, with `wait=False`, the running job at once.
    """
    if not outputs or not all(isinstance(output, Output) for output in outputs):
        raise UsageError("run() takes outputs, as in run(report.to('report.csv'), alerts.to(print)).")
    planned = [node for output in outputs for node in output.nodes]
    if divert := launch.OVERRIDES.get().divert:
        divert(planned)
        if not wait:
            raise SystemExit  # what follows would use the job, and may serve for ever
        return Summary()
    settings = _agreed([output.settings for output in outputs], options)
    execution = launch.execution(planned, settings)
    for output in outputs:
        output.runs[:] = [execution]
    if not wait:
        return RunningJob(execution)
    summary, notice = execution.write(), settings.notice or partial(notify, level=logging.INFO)
    with keep_dashboard_open(notice, wanted=launch.in_force(settings).ui is not None and not summary.stopped_by):
        notice(str(summary))
    if summary.stopped_by == signal.SIGINT:
        raise KeyboardInterrupt
    if summary.stopped_by:  # a live job has no other way to end, but a finite one has not done its work
        raise SystemExit(0 if any(map(is_live, planned)) else 128 + summary.stopped_by)
    return summary


def _agreed(each: list[Settings], options: JobOptions) -> Settings:
    """What any of the streams was configured with holds for the job, unless `options` say otherwise."""
    usual = agreed = Settings()
    for name in (setting.name for setting in fields(Settings)):
        values = [getattr(configured(settings, options), name) for settings in each]
        chosen = [value for value in values if value != getattr(usual, name)]
        if other := [value for value in chosen if value != chosen[0]]:
            option = name.removesuffix("_ms")
            raise UsageError(
                f"The outputs are configured with {option}={chosen[0]} and {option}={other[0]}, but a job has one. "
                "Give it to run()."
            )
        if chosen:
            agreed = replace(agreed, **{name: chosen[0]})
    return agreed
