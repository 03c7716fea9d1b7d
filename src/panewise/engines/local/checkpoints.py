"""Checkpoints: the state of a dataflow, saved together with the results that its outputs have yet to publish."""

import itertools
import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
import pyarrow as pa

from panewise.columns.changes import INSERT, OP, spelled, with_ops
from panewise.engines.local.backfill import backfilled
from panewise.engines.local.committer import SinkCommitter
from panewise.engines.local.driver import wall_clock_ms
from panewise.engines.local.stopped import owed_outputs, saved_job
from panewise.engines.local.worker import Worker
from panewise.errors import CheckpointError, OutputError
from panewise.immutable import immutable
from panewise.plan.endpoints import Acknowledger, Delivery, StagingWriter, Writer
from panewise.plan.outputs import Output
from panewise.runtime.askable import askable_steps
from panewise.runtime.dataflow import Dataflow
from panewise.runtime.endpoints import Result
from panewise.runtime.format_1.manifest import manifest_of_format_1
from panewise.runtime.saved_job import Json, SavedJob, different_job
from panewise.runtime.settings import Settings
from panewise.runtime.skeleton import skeleton_of
from panewise.runtime.state_format import runner_json
from panewise.runtime.store import ArrowFile, FileEntry, Store

_MOST_JOURNALS = 256  # checkpoints between whole snapshots, which bounds the manifest and the time to restore
_EPOCH_BYTES = 64 << 20  # results that wait for an output are published together, up to about this size
# With so much waiting for one output, the whole job waits.
_MOST_PENDING_BYTES, _MOST_PENDING_FILES = 1 << 30, 3600


class Saver(Protocol):
    """What drives the dataflow whose checkpoints these are."""

    flow: Dataflow
    steps: int  # how many times the state may have changed

    def save(self, *, whole: bool) -> SavedJob: ...

    def checkpointed(self, saved: SavedJob, at_ms: int) -> None: ...


@immutable
class _Staged:
    store: Store
    entries: list[FileEntry]
    changelog: bool

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for rows in itertools.chain.from_iterable(map(self.store.batches, self.entries)):
            is_firings = self.changelog and OP not in rows.schema.names  # as format 1 staged them
            yield spelled(with_ops(rows, np.full(len(rows), INSERT, np.int8))) if is_firings else rows


class CheckpointCommitter(SinkCommitter):
    """Stages results on disk, unless a writer can, and has them published only once a checkpoint records them.

    Each output publishes on a thread of its own, so one that is down delays no other. A restart publishes what the
    manifest still lists, which writers take as a no-op if they have it.
    """

    def __init__(self, folder: Path, settings: Settings, driver: Saver) -> None:
        super().__init__(driver.flow)
        self._store, self._every_s, self._driver = Store(folder), settings.checkpoint_every_ms / 1000, driver
        self._accepted, self.resumed = settings.accept_changes, False
        self._backfill = partial(backfilled, driver.flow, settings)
        self._ids = [self._flow.plan.ids[output] for output in self._flow.plan.outputs]
        self._manifest: Json = {}
        self._outputs: list[Json] = []
        # What the manifest calls each output. After an edit, that is the old job's until the first checkpoint.
        self._listed_as: list[str | None] = list(self._ids)
        self._staging: list[list[ArrowFile]] = [[] for _ in self._ids]
        self._begun = [0] * len(self._ids)  # the last epoch that each writer may have seen
        self._publishers: dict[int, Worker] = {}
        self._saved_steps = self._taken = 0
        self._due = time.monotonic() + self._every_s
        self._busy = False
        self._acknowledgers: dict[str, Acknowledger] = {}  # by source
        self._changing = threading.Condition()  # the manifest
        self._workers.append(Worker())

    def open(self) -> None:
        flow, what = self._flow, f"The checkpoint in {self._store.folder}"
        self._store.lock()
        self._about = {"plan": flow.description, "skeleton": skeleton_of(askable_steps(flow.plan))}
        format, stored = self._store.load()
        if stored is None:
            self._manifest = {"epoch": 0, "outputs": {}, "steps": {}, "totals": {"rejects": flow.rejects.state()}}
        elif stored.get("engine") == "spark":
            raise different_job("run on Spark", "run embedded", what, "use a new checkpoint folder")
        else:
            self._manifest = manifest_of_format_1(stored, flow.plan, what) if format == 1 else stored
        edited = self._resume(what)
        known = self._manifest["outputs"]
        self._outputs = [
            self._placed(known.get(id) or _new_output(first=not (index or known)), output)
            for index, (id, output) in enumerate(zip(self._listed_as, flow.plan.outputs, strict=True))
        ]
        self._store.sweep()
        if edited:
            self._saved_steps = -1  # so that the edit is saved even if no row comes
        elif format == 1 or not self.resumed:  # an output's id must be durable before any of its results carries it
            self._commit(self._manifest | self._about | {"outputs": {}})
        super().open()
        for source in flow.sources:
            if acknowledger := source.source.acknowledger(flow.control):
                self._acknowledgers[source.step.id] = acknowledger

    def _resume(self, what: str) -> bool:
        """Give the dataflow the manifest's state, if it has any. Says whether the job has been edited since."""
        flow, manifest = self._flow, self._manifest
        if not manifest["epoch"]:
            flow.rejects.restore(manifest["totals"]["rejects"], replaying=flow.replayable)
            return False
        saved, self.resumed = saved_job(manifest, self._store), True
        self._driver.checkpointed(saved, self._store.committed_at_ms())
        owed = owed_outputs(manifest)
        if verdict := flow.resume(saved, what, accepted=self._accepted, owed=owed, backfill=self._backfill):
            self._listed_as = [verdict.kept.get(id) for id in self._ids]
        if all(source.ended for source in flow.sources):
            flow.notices(f"this job has finished. To run it afresh, remove {self._store.folder} and the output")
        return verdict is not None

    def _placed(self, saved: Json, output: Output) -> Json:
        """A relative path reads the same from any folder. Moving the output along with the checkpoint is harmless."""
        place, then = output.sink and output.sink.place(), saved.get("place")
        now = place and [os.path.abspath(place), os.path.relpath(place, self._store.folder)]
        if then and now and set(then).isdisjoint(now):
            raise CheckpointError(
                f"The job in {self._store.folder} has been writing to {then[0]}, and would now go on in {now[0]}. "
                "Run it from the same working directory as before, or use a new checkpoint folder."
            )
        return {**saved, "place": now}

    def _delivery(self, output: int, fresh: Delivery) -> Delivery:
        saved = self._outputs[output]
        return replace(
            fresh, job_id=saved["job_id"], folder=self._store.folder / saved["folder"], sealed=saved["sealed"]
        )

    def _attach(self, output: int, writer: Writer) -> None:
        if (writer.published() or 0) > self._manifest["epoch"]:
            raise CheckpointError(
                f"The output holds results newer than the checkpoint in {self._store.folder}, which must be an old "
                "copy. Going on would write them twice. Restore the latest copy, or start again with a new output."
            )
        self._begun[output], self._publishers[output] = self._manifest["epoch"], Worker(queued=0)
        self._workers.append(self._publishers[output])
        self._reveal(output)

    def send(self, result: Result) -> None:
        self._workers[0].submit(partial(self._stage, *result))

    def at_rest(self) -> None:
        super().at_rest()
        if not self._busy and time.monotonic() >= self._due and self._flow.settled:
            self._take_checkpoint()

    def end(self, *, complete: bool) -> None:
        self._take_checkpoint()
        super().end(complete=complete)

    def close(self) -> None:
        try:
            super().close()
            for acknowledger in self._acknowledgers.values():
                acknowledger.close()
        finally:
            self._store.close()

    def _take_checkpoint(self) -> None:
        self._due = time.monotonic() + self._every_s
        if self._driver.steps != self._saved_steps:
            self._saved_steps, self._busy = self._driver.steps, True
            with self._writing():
                saved = self._driver.save(whole=self._taken % _MOST_JOURNALS == 0)
            self._taken += 1
            self._workers[0].submit(partial(self._write, saved))
        self._workers[0].submit(partial(self._tend, self._watermarks()))

    def _tend(self, watermarks: list[int]) -> None:
        """Tell the connectors what the last checkpoint covers."""
        for id, acknowledger in self._acknowledgers.items():
            acknowledger.acknowledge(self._manifest.get("sources", {}).get(id, {}).get("position"))
        for output, writer in self._writers.items():
            if isinstance(writer, StagingWriter):
                writer.tend(watermarks[output])
            else:
                self._publishers[output].submit(partial(writer.tend, watermarks[output]))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OutputError(
                f"Cannot write a checkpoint in {self._store.folder}: {error}. "
                "The last one stands: mend the disk, then run the same command again."
            ) from error

    def _stage(self, output: int, rows: pa.RecordBatch) -> None:
        writer, files = self._writers[output], self._staging[output]
        if isinstance(writer, StagingWriter):
            with self._timed(output):
                writer.stage(self._manifest["epoch"] + 1, [rows])
            return
        with self._writing():
            if not files or files[-1].schema != rows.schema:
                files.append(self._store.create(rows.schema))
            files[-1].add(rows)

    def _write(self, saved: SavedJob) -> None:
        epoch, before = self._manifest["epoch"] + 1, self._manifest["steps"]
        with self._writing():
            steps = {id: runner_json(state, self._store.write, before.get(id, {})) for id, state in saved.steps.items()}
            staged, self._staging = (
                [[file.seal() for file in files] for files in self._staging],
                [[] for _ in self._ids],
            )
            sealed = {i: writer.seal(epoch) for i, writer in self._writers.items() if isinstance(writer, StagingWriter)}
        with self._changing:
            self._outputs = [
                self._outputs[index] | {"sealed": sealed.get(index), "pending": self._pending(index, epoch, files)}
                for index, files in enumerate(staged)
            ]
            self._listed_as = list(self._ids)
            state = {"sources": saved.sources, "steps": steps, "totals": saved.totals}
            self._commit({**self._about, **state, "epoch": epoch, "outputs": {}})
        self._driver.checkpointed(saved, wall_clock_ms())
        for output in self._writers:
            self._reveal(output)
        self._wait_for_room()
        self._busy = False

    def _pending(self, output: int, epoch: int, files: list[FileEntry]) -> list[Json]:
        """New results join the last epoch that waits, unless the writer may have seen that."""
        pending = list(self._outputs[output]["pending"])
        if not files:
            return pending
        if pending and pending[-1]["epoch"] > self._begun[output] and _size(pending[-1]["files"]) < _EPOCH_BYTES:
            files = pending.pop()["files"] + files
        return [*pending, {"epoch": epoch, "files": files}]

    def _wait_for_room(self) -> None:
        with self._changing:
            for output, publisher in self._publishers.items():
                while not self._flow.control.stop.is_set():
                    files = [file for pending in self._outputs[output]["pending"] for file in pending["files"]]
                    if len(files) < _MOST_PENDING_FILES and _size(files) < _MOST_PENDING_BYTES:
                        break
                    publisher.check()
                    self._changing.wait(0.1)

    def _reveal(self, output: int) -> None:
        saved, writer = self._outputs[output], self._writers[output]
        if saved["sealed"] and isinstance(writer, StagingWriter):
            writer.reveal(saved["sealed"])
        if saved["pending"]:
            self._publishers[output].submit(partial(self._publish, output))

    def _publish(self, output: int) -> None:
        while True:
            with self._changing:
                if not (pending := self._outputs[output]["pending"]):
                    return
                self._begun[output] = max(self._begun[output], pending[0]["epoch"])
            results = _Staged(self._store, pending[0]["files"], self._flow.plan.outputs[output].properties.changelog)
            with self._timed(output):
                self._writers[output].publish(pending[0]["epoch"], results)
            with self._changing:
                saved = self._outputs[output]
                self._outputs[output] = saved | {"pending": saved["pending"][1:]}
                self._commit(self._manifest)
                self._changing.notify_all()

    def _commit(self, manifest: Json) -> None:
        """Put a manifest in force, with the outputs as they stand."""
        outputs = {id: saved for id, saved in zip(self._listed_as, self._outputs, strict=True) if id}
        manifest = manifest | {"outputs": manifest["outputs"] | outputs}
        files = [entry for step in manifest["steps"].values() for entry in (*step["tables"].values(), *step["journal"])]
        files += [file for saved in manifest["outputs"].values() for each in saved["pending"] for file in each["files"]]
        manifest["files"] = [{name: entry[name] for name in ("file", "size", "checksum")} for entry in files]
        with self._writing():
            self._store.commit(manifest)
        self._manifest = manifest


def _new_output(*, first: bool) -> Json:
    job_id = uuid.uuid4().hex
    return {"job_id": job_id, "folder": "output" if first else f"output-{job_id[:8]}", "sealed": None, "pending": []}


def _size(files: list[FileEntry]) -> int:
    return sum(file["size"] for file in files)
