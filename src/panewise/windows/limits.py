"""Bounds on what one row, or one step of the watermark, may cause."""

from panewise.errors import UsageError
from panewise.windows.kinds import Aligned, Kind

MAX_RESULTS_AT_ONCE = 1_000_000  # copies of a row, firings by a late row, or empty windows in a row
MAX_WINDOWS_KEPT_APART = 100_000  # of one row, where each window has contents of its own


def check_overlap(kind: Kind, limit: int, why: str, way_out: str) -> None:
    if isinstance(kind, Aligned) and kind.overlap > limit:
        raise UsageError(
            f"With {kind}, a row is in {kind.overlap:,.0f} windows. The limit is {limit:,}, because {why}. "
            f"Use a longer step, or {way_out}."
        )


def check_fits(what: str, nbytes: int, budget: int, way_out: str) -> None:
    """For what cannot go to disk. It may take half the budget, since it is copied as it grows or is saved."""
    if nbytes > budget // 2:
        raise UsageError(
            f"{what} cannot go to disk, and would take more than the {budget >> 21:,} MB that the memory budget "
            f"leaves. {way_out}, or raise --memory."
        )


def too_many_open(count: int, kind: Kind, budget: int) -> UsageError:
    return UsageError(
        f"{count:,} {kind} are open for one key, or for none, each with contents of its own. They take more than the "
        f"{budget >> 20:,} MB that the memory budget leaves them. Give a watermark so that they close, use a longer "
        "step or a plain aggregate(), or raise --memory."
    )
