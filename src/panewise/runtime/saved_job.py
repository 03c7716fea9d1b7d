"""A job's state, and the check that it is being given to the job that it came from."""

from itertools import zip_longest
from typing import Any

from panewise.errors import CheckpointError
from panewise.immutable import immutable
from panewise.runtime.runner import RunnerState

Json = dict[str, Any]


@immutable
class SavedJob:
    plan: list[Json]  # as `planner.description` gives it
    sources: dict[str, Json]  # by id
    steps: dict[str, RunnerState]  # by id
    totals: Json


def outline(steps: list[Json]) -> list[Json]:
    """The steps' ids, wording and inputs."""
    return [{name: step[name] for name in ("id", "text", "inputs")} for step in steps]


def require_same_outline(saved: list[Json], steps: list[Json], what: str, otherwise: str) -> None:
    then, now = outline(saved), outline(steps)
    gone, new = [step for step in then if step not in now], [step for step in now if step not in then]
    if gone or new:
        then_text, now_text = (own[0]["text"] if own else "(nothing)" for own in (gone, new))
        raise different_job(then_text, now_text, what, otherwise)


def require_same_steps(saved: list[str], steps: list[str], what: str, otherwise: str) -> None:
    for then, now in zip_longest(saved, steps, fillvalue="(nothing)"):
        if then != now:
            raise different_job(then, now, what, otherwise)


def different_job(then: str, now: str, what: str, otherwise: str) -> CheckpointError:
    return CheckpointError(
        f"{what} is of a different job.\n  It had:  {then}\n  This has: {now}\nRestore the old query, or {otherwise}."
    )
