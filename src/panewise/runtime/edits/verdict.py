"""What follows from an edit for each step, and how that is put to the user."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from panewise.errors import CheckpointError
from panewise.planner.description import Json
from panewise.runtime.cutoff import Cutoff


@dataclass
class Verdict:
    """Ids of the new plan lead to ids of the old one."""

    then: dict[str, Json]
    now: dict[str, Json]
    changes: list[str] = field(default_factory=list)  # each with what would follow; the user must accept them
    refusals: list[str] = field(default_factory=list)  # changes that would make results wrong for good
    unless_filled: list[str] = field(default_factory=list)  # refusals that reading the source again would lift
    can_fill: bool = False  # whether the plan allows that
    notes: list[str] = field(default_factory=list)
    sources: dict[str, str] = field(default_factory=dict)
    replaced: set[str] = field(default_factory=set)  # sources that take over from another, and start afresh
    kept: dict[str, str] = field(default_factory=dict)  # steps and outputs
    measures: dict[str, list[int | None]] = field(default_factory=dict)  # where each aggregate was, if anywhere
    cutoffs: dict[str, Cutoff] = field(default_factory=dict)  # of the steps that start with no state
    partial: set[str] = field(default_factory=set)  # steps whose state lacks an aggregate or a column
    newcomers: list[str] = field(default_factory=list)  # new outputs that begin with the rows that stand

    @property
    def incomplete(self) -> set[str]:
        """The steps that lack earlier rows, for some of their results' columns or for all."""
        return {*self.cutoffs, *self.partial}

    def __str__(self) -> str:
        if self.refusals:
            return _listed("The job cannot resume from it, even with --accept-changes:", self.refusals)
        if self.unless_filled:
            heading = "The job has changed, and resumes only with --accept-changes, if its source still has every row:"
            return _listed(heading, self.changes + self.notes)
        if self.changes:
            return _listed("The job has changed, and resumes only with --accept-changes:", self.changes + self.notes)
        return _listed("The job resumes from it, and every open window stays right.", self.notes)

    def require_resumable(self, what: str, *, accepted: bool, in_place: bool = False) -> None:
        """`in_place` says that the state can be neither moved nor dropped."""
        if refusals := self.refusals or (self.changes if in_place and self.incomplete else []):
            raise cannot_take_over(what, refusals)
        if self.changes and not accepted:
            listed = _listed(f"{what} is of a different job:", self.changes + self.notes)
            raise CheckpointError(
                f"{listed}\nTo go on like that, give --accept-changes (in Python, accept_changes=True). Otherwise "
                "restore the old query, or start afresh."
            )


def cannot_take_over(what: str, refusals: Iterable[str]) -> CheckpointError:
    listed = _listed(f"{what} is of a different job, which this one cannot take over from:", refusals)
    return CheckpointError(f"{listed}\nRestore the old query, or start afresh.")


def _listed(heading: str, items: Iterable[str]) -> str:
    return "\n".join([heading, *(f"  - {item}" for item in dict.fromkeys(items))])
