"""What the driver keeps beside Spark's checkpoint: the job's identity, its row counts and its rejects."""

import itertools
import json
import time
import uuid
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from panewise.engines.spark.fragments import ROW_COUNTS
from panewise.engines.spark.group_state import steps_of_format_1
from panewise.engines.spark.inputs.base import Input, Site
from panewise.engines.spark.inputs.files import RECEIPT, FolderInput, SplitInput
from panewise.errors import UnknownColumn
from panewise.notices import Notices
from panewise.operators.contract import Original
from panewise.plan.outputs import Outputs
from panewise.planner.description import described
from panewise.planner.physical import PhysicalPlan
from panewise.runtime.edits.comparison import verdict_on
from panewise.runtime.format_1.manifest import require_same_job
from panewise.runtime.rejects import Reject, Rejects
from panewise.runtime.saved_job import different_job, require_same_outline
from panewise.runtime.status import Status, Summary
from panewise.runtime.store import Store
from panewise.windows.grid import FOREVER, NEVER


def began_in_format_1(folder: Path | None) -> bool:
    if folder is None or not folder.is_dir():
        return False
    with closing(Store(folder)) as store:
        format, manifest = store.load()
    return format == 1 or bool(manifest and manifest.get("began") == 1)


class Manifest:
    """It is saved before Spark commits a micro-batch. If it then runs that again, the reports are passed over."""

    def __init__(self, folder: Path, plan: PhysicalPlan, rejects: Rejects, notices: Notices) -> None:
        self._store, self._plan, self._rejects, self._notices = Store(folder), plan, rejects, notices
        self._groups: dict[tuple[Any, ...], dict[str, Any]] = {}  # the latest report of each
        self._output_ids = [plan.ids[output] for output in plan.outputs]
        self._started = time.monotonic()
        self.manifest: dict[str, Any] = {
            "engine": "spark",
            "plan": described(plan),
            "id": uuid.uuid4().hex,
            "files": [],
            "batch": -1,
        }
        self.manifest |= {"books": dict.fromkeys(ROW_COUNTS, 0), "absent": {}, "results": {}}

    def load(self, logical: Outputs, *, accepted: bool) -> None:
        self._store.lock()
        format, manifest = self._store.load()
        if manifest is None:
            return
        what, otherwise = f"The checkpoint in {self._store.folder}", "use a new checkpoint folder"
        if format == 1:
            require_same_job(manifest, logical, ["run on Spark", *map(str, steps_of_format_1(logical)[:-1])], what)
            results = {self._plan.ids[self._plan.outputs[0]]: manifest["books"]["results"]}
            manifest = self.manifest | {name: manifest[name] for name in manifest.keys() - {"job"}}
            manifest |= {"results": results, "began": 1}
        if manifest.get("engine") != "spark":
            raise different_job("run embedded", "run on Spark", what, otherwise)
        # Spark's state cannot be moved to other steps, so only the user's code may have changed.
        require_same_outline(manifest["plan"], self.manifest["plan"], what, otherwise)
        verdict_on(self._plan, manifest["plan"], {}).require_resumable(what, accepted=accepted, in_place=True)
        self.manifest = manifest | {"plan": self.manifest["plan"]}
        self._rejects.restore(manifest["rejects"], replaying=True)

    def save(self, **entries: Any) -> None:
        self.manifest |= entries | {"rejects": self._rejects.state()}
        self._store.commit(self.manifest)

    def saved_at_ms(self) -> int | None:
        """When it was last saved after a micro-batch."""
        return self.manifest.get("saved_at_ms")

    def close(self) -> None:
        self._store.close()

    def is_new(self, batch_id: int) -> bool:
        return bool(batch_id > self.manifest["batch"])

    def enter(self, batch_id: int, reports: Sequence[dict[str, Any]], inputs: Sequence[Input], site: Site) -> None:
        reports = list({repr(report["sender"]): report for report in reports}.values())  # as inboxes do with repeats
        books = {
            name: count + sum(each["books"][name] for each in reports) for name, count in self.manifest["books"].items()
        }
        self._groups |= {tuple(report["sender"]): report for report in reports if "input" not in report}
        for notice in itertools.chain.from_iterable(report["notices"] for report in reports):
            self._notices(notice)
        for report in filter(lambda report: "input" in report and report["books"]["read"], reports):
            absent, _ = self.manifest["absent"].get(index := str(report["input"]), (report["absent"], ()))
            self.manifest["absent"][index] = [name for name in absent if name in report["absent"]], report["columns"]
        rejects = rejects_in(reports, inputs, site)
        if self._plan.has_branches:  # a row that several of them set aside is kept once, as it is embedded
            once = {reject[:3] if reject.position else index: reject for index, reject in enumerate(rejects)}
            repeats, rejects = len(rejects) - len(once), list(once.values())
            books |= {name: books[name] - repeats for name in ("added", "rejected")}
        keep(rejects, self._rejects)
        results = {
            id: self.manifest["results"].get(id, 0) + sum(report["outputs"][index] for report in reports)
            for index, id in enumerate(self._output_ids)
        }
        self.save(saved_at_ms=time.time_ns() // 1_000_000, batch=batch_id, books=books, results=results)
        for report in reports:
            if report.get("file") and isinstance(source := inputs[report["input"]], FolderInput):
                source.was_read(*report["file"])

    def check_columns(self) -> None:
        """A reader takes a column that its split lacks for null. One that every split has lacked is a mistake."""
        for absent, columns in self.manifest["absent"].values():
            for name in absent:
                raise UnknownColumn(name, columns)

    def summary(self) -> Summary:
        rejects = self._rejects
        return Summary(
            **self.manifest["books"],
            outputs={
                name: self.manifest["results"].get(id, 0)
                for name, id in zip(self._plan.output_names, self._output_ids, strict=True)
            },
            seconds=time.monotonic() - self._started,
            reasons=dict(rejects.counts),
            rejects_file=rejects.path if rejects.counts else None,
        )

    def status(self) -> Status:
        watermark = self._groups.get((1, None, 0), {}).get("watermark", NEVER)
        state_bytes = sum(report["state_bytes"] for report in self._groups.values())
        shown = watermark if NEVER < watermark < FOREVER else None
        return Status(self.summary(), shown, state_bytes, None, tuple(self._rejects.samples))


def rejects_in(
    reports: Sequence[dict[str, Any]], inputs: Sequence[Input] = (), site: Site | None = None
) -> list[Reject]:
    """The rejects in the order of their positions, with receipts turned into rows."""
    rejects = [Reject(**json.loads(text)) for report in reports for text in report["rejects"]]
    for index, source in enumerate(inputs):
        if site and isinstance(source, SplitInput):
            receipts = {
                at: reject.row[RECEIPT][1:]
                for at, reject in enumerate(rejects)
                if isinstance(reject.row, dict) and reject.row.get(RECEIPT, [None])[0] == index
            }
            for at, original in zip(receipts, source.redeem(site, list(receipts.values())), strict=True):
                rejects[at] = Reject(*rejects[at][:2], *original[:2])
    return sorted(
        rejects, key=lambda reject: (reject.position.rstrip("0123456789"), len(reject.position), reject.position)
    )


def keep(rejects: Sequence[Reject], target: Rejects) -> None:
    for cause, alike in itertools.groupby(rejects, lambda reject: reject[:2]):
        target.add([Original(reject.position, reject.row) for reject in alike], *cause)
