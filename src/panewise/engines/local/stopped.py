"""Looking into a checkpoint without running its job."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from panewise.errors import CheckpointError, UsageError
from panewise.operators.contract import OperatorMetrics
from panewise.planner.physical import PhysicalPlan
from panewise.runtime.askable import Askable, askable_steps
from panewise.runtime.asking import Inquiries
from panewise.runtime.edits.migration import migrated, verdict_for
from panewise.runtime.format_1.manifest import manifest_of_format_1
from panewise.runtime.runner import OperatorRunner
from panewise.runtime.saved_job import Json, SavedJob
from panewise.runtime.shards import unsplit
from panewise.runtime.skeleton import calls_user_code, steps_in
from panewise.runtime.state_format import runner_from
from panewise.runtime.store import Store
from panewise.state.pickles import NEEDS_JOB
from panewise.windows.aggregates import Row


def saved_job(manifest: Json, store: Store) -> SavedJob:
    steps = {id: runner_from(saved, store.table) for id, saved in manifest["steps"].items()}
    return SavedJob(manifest["plan"], manifest.get("sources", {}), steps, manifest["totals"])


def owed_outputs(manifest: Json) -> list[str]:
    return [id for id, output in manifest["outputs"].items() if output["pending"]]


class StoppedJob:
    """With no plan, the checkpoint's own skeleton of one stands in."""

    def __init__(self, folder: Path, plan: PhysicalPlan | None) -> None:
        self._store, self._plan, self._what = Store(folder), plan, f"The checkpoint in {folder}"
        format, manifest = self._store.load()
        if manifest is None:
            raise CheckpointError(f"There is no checkpoint in {folder}. Give the folder that --checkpoint named.")
        if manifest.get("engine") == "spark" or manifest.get("job", [])[:1] == ["run on Spark"]:
            raise UsageError(f"{self._what} is of a job on Spark, which keeps the state in its own form.")
        if format == 1 and plan is None:
            raise UsageError(f"{self._what} is of an earlier release. Give --job with its job's file, or resume it.")
        self.manifest = manifest_of_format_1(manifest, plan, self._what) if format == 1 and plan else manifest
        self.askable = askable_steps(plan) if plan else steps_in(self.manifest["skeleton"])

    def verdict(self) -> str:
        assert self._plan
        return str(verdict_for(self._plan, saved_job(self.manifest, self._store), owed_outputs(self.manifest)))

    def ask(self, name: str | None, keys: Mapping[str, Any]) -> list[Row]:
        saved = saved_job(self.manifest, self._store)
        if self._plan:
            verdict = verdict_for(self._plan, saved)
            verdict.require_resumable(self._what, accepted=False)
            saved = migrated(saved, verdict)

        @cache
        def runner_of(step: Askable) -> OperatorRunner:
            if self._plan is None and calls_user_code(step):
                raise UsageError(f"That step {NEEDS_JOB}")
            runner = OperatorRunner(step.node, step.id, OperatorMetrics(), unsplit)
            if step.id in saved.steps:
                runner.restore(saved.steps[step.id])
            return runner

        return Inquiries(self.askable, runner_of).ask(name, keys, 0)
