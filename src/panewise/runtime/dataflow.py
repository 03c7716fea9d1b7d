"""A plan at run time. It has no thread, file or clock of its own: whoever runs it hands it input and the time."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from panewise.columns.schema import Schema
from panewise.columns.zones import first_instant, iso_time
from panewise.connectors.decoding import Prepared
from panewise.notices import Notices
from panewise.operators.contract import NO_INTS, Batch, Operator, earliest
from panewise.operators.watermarks import Watermarks
from panewise.plan.endpoints import Control, RawChunk
from panewise.plan.joins import IntervalJoin, Join, TemporalJoin
from panewise.plan.node import Node, Scan, scans
from panewise.plan.outputs import Output
from panewise.plan.watermarks import AssignWatermarks, ProcessingTime
from panewise.planner.lookups import Lookup
from panewise.planner.physical import Exchange, PhysicalPlan
from panewise.planner.standing import standing_path
from panewise.runtime.endpoints import Branch, OutputState, Result, SourceState
from panewise.runtime.meter import Meter
from panewise.runtime.metered_runner import MeteredRunner
from panewise.runtime.rejects import Reject, Rejects
from panewise.runtime.resources import chunk_scale
from panewise.runtime.row_counts import RowCounts, of_streams
from panewise.runtime.runner import NO_COLUMNS, OperatorRunner, Restated
from panewise.runtime.saved_job import SavedJob
from panewise.runtime.settings import Settings
from panewise.runtime.shards import builder, unsplit_budget
from panewise.runtime.status import StepStatus, Summary
from panewise.runtime.unusable import UnusableInputCheck
from panewise.windows.aggregates import Row
from panewise.windows.grid import FOREVER, NEVER

if TYPE_CHECKING:
    from panewise.runtime.asking import Inquiries
    from panewise.runtime.edits.verdict import Verdict
    from panewise.runtime.lookup_tables import LookupTable

Consumer = Callable[[Batch, Schema], Iterable[Result]]  # gives the job's results that follow from a batch
Backfill = Callable[[SavedJob, "Verdict"], SavedJob | None]  # makes migrated state whole, where it can
_OPENING_ROWS = 1000


class Dataflow:
    """With `whole`, it sees its inputs from their start, and is alone in giving out results."""

    def __init__(self, plan: PhysicalPlan, settings: Settings, *, whole: bool = True, metered: bool = False) -> None:
        self.plan, self.meter = plan, Meter()
        self._runner = partial(MeteredRunner, self.meter) if metered else OperatorRunner
        self.notices = Notices(settings.notice)
        self.control = Control(notice=self.notices, scale=chunk_scale(settings.threads, settings.memory))
        self.rejects = Rejects(settings.rejects, self.notices, settings.checkpoint, settings.rejects_size)
        self._counts = RowCounts(plan, self.rejects, self.notices, rejects_errors=settings.on_error == "reject")
        self.sources = [SourceState(step, plan, self._counts.metrics_for) for step in plan.sources]
        self._nodes = [node for node in plan.steps if not isinstance(node, Scan | Output)]
        self._tables: dict[Node, LookupTable] = {
            node: self._table(node, settings) for node in self._nodes if isinstance(node, Lookup)
        }
        self._build = builder(plan, settings, self.control, self._tables)
        self.outputs = {
            output: OutputState(index, keeps_changes=whole and output.properties.changelog)
            for index, output in enumerate(plan.outputs)
        }
        changing = [output for output in plan.outputs if whole and output.properties.changelog]
        self._standing_paths = [path for output in changing if (path := standing_path(output))]
        self._connect()
        self._opening: list[tuple[Branch, Batch]] | None = [] if whole else None
        self._moved = False  # whether the state has come from another plan, and no batch has passed since
        self._newcomers: list[str] = []  # the outputs that are still to get the rows that stand
        self._opening_size = 0  # its rows, and one for each batch
        assigners = [node for node in self._nodes if isinstance(node, AssignWatermarks)]
        self._follows_clock = any(isinstance(node.time, ProcessingTime) for node in assigners)
        self._assigners = {
            source: [node for node in assigners if not set(source.step.scans).isdisjoint(scans(node))]
            for source in self.sources
        }
        self.replayable = all(source.source.replayable for source in self.sources)
        self._unusable = UnusableInputCheck(plan.root)

    def _table(self, node: Lookup, settings: Settings) -> "LookupTable":
        """Its rows are in no row count, so those that its `skip_bad` sets aside are only mentioned."""
        from panewise.runtime.lookup_tables import LookupTable

        def skipped(reject: Reject) -> None:
            self.notices(f"a row of a lookup's table is left out: {reject.position}: {reject.detail}", "table")

        own = Settings(rejects=skipped, memory=settings.memory, threads=1, notice=lambda text: None)
        required = partial(node.join.required_beside, after=self.plan.required[node], side=node.join.table)
        start = partial(Dataflow, settings=own, whole=False)
        return LookupTable(node.table, required, self.control, start, unsplit_budget(settings))

    def check_tables(self) -> None:
        for table in self._tables.values():
            table.check()

    def close(self) -> None:
        self.rejects.close()
        for table in self._tables.values():
            table.close()

    def _connect(self) -> None:
        self.runners = {
            node: self._runner(
                node, self.plan.ids[node], self._counts.metrics_for(node), self._build, self.plan.required[node]
            )
            for node in self._nodes
        }
        for holder, *_ in self._standing_paths:
            self.runners[holder].restates = True
        self._consumers: dict[Node, dict[tuple[Node, int], Consumer]] = {node: {} for node in self.plan.steps}
        for node in self.plan.steps:
            for side, source in enumerate(node.inputs):
                consumer = self.outputs[node].take if isinstance(node, Output) else partial(self.enter, node, side)
                self._consumers[source][node, side] = consumer
        self._counts.copied = 0
        joined = {scan for node in self._nodes if isinstance(node, Join) for scan in scans(node)}
        self._unannounced = {
            source
            for source in self.sources
            if any(scan in joined and scan.reading.declared for scan in source.step.scans)
        }

    def divert(self, exchange: Exchange, consumer: Consumer) -> None:
        """Have something else take what would go to one input of a step."""
        self._consumers[exchange.source][exchange] = consumer

    @property
    def results(self) -> int:
        return sum(output.results for output in self.outputs.values())

    def feed(self, source: SourceState, prepared: Sequence[Prepared], now: int) -> Iterator[Result]:
        yield from self._bind_moved(now)
        self.next_chunk()
        for branch, own in zip(source.branches, prepared, strict=True):
            before = branch.decoder.read
            for batch in branch.decoder.admit_in_steps(own, branch.metrics, now, tentative=self.is_opening()):
                if branch is not source.branches[0]:
                    branch.metrics.added += branch.decoder.read - before
                    before = branch.decoder.read
                source.progress, source.latest_rows = batch.progress, len(batch) or source.latest_rows
                yield from self._open(branch, batch)

    def advance(self, source: SourceState, now: int, watermark: int = NEVER) -> Iterator[Result]:
        """Pass time without rows. The watermark FOREVER ends the input."""
        yield from self._bind_moved(now)
        if source in self._unannounced:  # a join need not wait for a quiet table's first row to learn its columns
            self._unannounced.remove(source)
            yield from self.feed(source, source.prepare(RawChunk(None, progress=source.progress)), now)
        source.ended |= watermark >= FOREVER
        for branch in source.branches:
            if source.ended:
                branch.decoder.end()
            yield from self._open(branch, Batch(NO_COLUMNS, NO_INTS, NO_INTS, watermark, now, progress=source.progress))

    def is_opening(self) -> bool:
        """Whether the job has had so little input, and given out so little, that it could start again.

        The results of a changelog do not prevent that, since they can be retracted.
        """
        if self._opening is not None:
            rejected = any(runner.metrics.rejected for runner in self.runners.values())
            final = any(output.results and output.given is None for output in self.outputs.values())
            if final or rejected or self._opening_size > _OPENING_ROWS:
                self.end_opening()
        return self._opening is not None

    def end_opening(self) -> None:
        """No column's type is in doubt, so the first rows need not be kept."""
        self._opening = None
        for output in self.outputs.values():
            output.given = None

    def _open(self, branch: Branch, batch: Batch) -> Iterator[Result]:
        """Rows that come one at a time can mislead about a column's type, as a stray word before its numbers does."""
        if self._opening is not None and (len(batch) or batch.watermark > NEVER) and self.is_opening():
            self._opening.append((branch, batch))
            self._opening_size += len(batch) + 1
            anew = branch.decoder.reconsider([kept for own, kept in self._opening if own is branch], branch.metrics)
            if anew is not None:
                return self._start_again([(own, anew.pop(0) if own is branch else kept) for own, kept in self._opening])
        return self.flow(branch.scan, batch, branch.decoder.schema_of(batch))

    def _start_again(self, opening: list[tuple[Branch, Batch]]) -> Iterator[Result]:
        self._opening, self._opening_size = opening, sum(len(batch) + 1 for _, batch in opening)
        for output in self.outputs.values():
            yield from output.take_back()
        self._connect()
        for branch, batch in opening:
            yield from self.flow(branch.scan, batch, branch.decoder.schema_of(batch))

    def enter(self, node: Node, side: int, batch: Batch, schema: Schema) -> Iterator[Result]:
        """Give a batch to one input of a step, and follow what comes of it."""
        runner = self.runners[node]
        for result in runner.process(batch, schema, side):
            if isinstance(result, Restated):
                for path in (path for path in self._standing_paths if path[0] is node):
                    yield from self._along(path[1:], result, runner.schema)
            else:
                yield from self.flow(node, result, runner.schema)

    def flow(self, node: Node, batch: Batch, schema: Schema) -> Iterator[Result]:
        """Follow a batch that has come out of a step."""
        self.count_copies(node, len(batch))
        for consume in self._consumers[node].values():
            yield from consume(batch, schema)

    def consumers_of(self, node: Node) -> Mapping[tuple[Node, int], Consumer]:
        return self._consumers[node]

    def count_copies(self, node: Node, rows: int) -> None:
        if len(self._consumers[node]) > 1 and node in self._counts.counted:
            self._counts.copied += rows * (len(self._consumers[node]) - 1)

    def carries_input_rows(self, node: Node) -> bool:
        return node in self._counts.counted

    def next_chunk(self) -> None:
        self._counts.next_chunk()

    def _operators(self) -> list[Operator]:
        return [runner.operator for runner in self.runners.values() if runner.operator]

    @property
    def settled(self) -> bool:
        return all(operator.settled for operator in self._operators())

    def settle(self) -> Iterator[Result]:
        """Do the work that operators with state on disk have put off."""
        for node, runner in self.runners.items():
            if runner.operator and not runner.operator.settled:
                for result in runner.settle():
                    yield from self.flow(node, result, runner.schema)

    def watermark_of(self, source: SourceState) -> int:
        return min((self.runners[node].watermark for node in self._assigners[source]), default=NEVER)

    def has_instants(self, source: SourceState) -> bool | None:
        """Whether an input's times are instants, rather than readings of the job's clock. None until a row tells."""
        runners = (self.runners[node] for node in self._assigners[source])
        return next((runner.schema.zone is not None for runner in runners if runner.step), None)

    def watermark_instant(self, source: SourceState) -> int:
        """An input's watermark in a form that can be compared with the wall clock."""
        watermark = self.watermark_of(source)
        return first_instant(source.zone, watermark) if self.has_instants(source) is False else watermark

    def catch_up(self) -> None:
        for runner in self.runners.values():
            runner.catch_up()

    def next_due(self) -> int | None:
        self.catch_up()
        return earliest(operator.next_due() for operator in self._operators())

    def next_wakeup(self) -> int | None:
        """The wall-clock time at which `advance` should be called even if no row comes."""
        wakeups = [operator.next_wakeup() for operator in self._operators()]
        if self._follows_clock and (due := self.next_due()) is not None:
            wakeups.append(due + 1)
        return earliest(wakeups)

    @property
    def state_bytes(self) -> int:
        self.catch_up()
        return sum(operator.state_bytes for operator in self._operators())

    def waiting_for(self) -> str | None:
        """What the next result waits for."""
        unfinished = [source for source in self.sources if not source.ended]
        for node in (node for runner in self.runners.values() for node in runner.awaited):
            if silent := [own for own in unfinished if not own.read and set(own.step.scans) & set(scans(node))]:
                return f"waiting for {silent[0].source}, whose columns are not known until its first row"
        if not unfinished or (due := self.next_due()) is None or due >= FOREVER - 1:
            return None
        source = min(unfinished, key=self.watermark_of)
        operators = [self.runners[node].operator for node in self._assigners[source]]
        partitions = [operator.waiting_for() for operator in operators if isinstance(operator, Watermarks)]
        name = ", ".join(filter(None, dict.fromkeys([str(source.source), *partitions])))
        watermark, zone = self.watermark_of(source), None if self.has_instants(source) is False else source.zone
        stands = "has no watermark yet" if watermark <= NEVER else f"has its watermark at {iso_time(watermark, zone)}"
        if any(isinstance(node, IntervalJoin | TemporalJoin) for node in self._nodes):
            way_out = "For an input that is often quiet, give idle= or SET 'table.exec.source.idle-timeout'."
            return f"waiting for {name}, which {stands}; the next result needs it at {iso_time(due, zone)}. {way_out}"
        return f"waiting for {name}, which {stands}; the next window ends at {iso_time(due + 1, zone)}"

    def steps(self) -> dict[str, StepStatus]:
        found = {}
        for node, runner in self.runners.items():
            watermark = runner.watermark
            if runner.schema.zone is None:
                watermark = first_instant(scans(node)[0].reading.zone, watermark)
            state_bytes = runner.operator.state_bytes if runner.operator else 0
            found[runner.id] = StepStatus(watermark if NEVER < watermark < FOREVER else None, state_bytes)
        return found

    def summary(self) -> Summary:
        self.catch_up()
        return self._counts.summary(self.sources, self.runners, self.outputs.values())

    def check_usable(self, now: int) -> None:
        """Fail if the job can use none of its rows."""
        if not self.rejects.counts:
            return
        streams = [source for source in self.sources if source.source.live] or self.sources
        if self.rejects.counts.total() >= sum(source.read for source in streams):
            ended = all(source.ended for source in self.sources)
            self._unusable.check(of_streams(self.summary(), self.sources), self.rejects.samples, now, ended=ended)

    def ask(self, name: str | None, keys: Mapping[str, Any], now: int) -> list[Row]:
        """A key's open windows, oldest first, with their aggregates so far. Nothing changes."""
        return self._inquiries.ask(name, keys, now)

    @cached_property
    def _inquiries(self) -> "Inquiries":
        from panewise.runtime.askable import askable_steps
        from panewise.runtime.asking import Inquiries

        return Inquiries(askable_steps(self.plan), lambda step: self.runners[step.node])

    @cached_property
    def description(self) -> list[dict[str, Any]]:
        from panewise.planner.description import described

        return described(self.plan)

    def save(self, *, whole: bool) -> SavedJob:
        steps = {runner.id: runner.save(whole=whole) for runner in self.runners.values()}
        results = {self.plan.ids[node]: output.results for node, output in self.outputs.items()}
        counts = {"results": results, "copied": self._counts.copied, "dropped": self._counts.dropped}
        totals = {"rejects": self.rejects.state(), "moved": self._moved, "newcomers": self._newcomers, **counts}
        return SavedJob(self.description, {source.step.id: source.save() for source in self.sources}, steps, totals)

    def restore(self, saved: SavedJob) -> None:
        """Take over a state whose ids are those of this plan."""
        self.end_opening()
        for source in self.sources:
            if source.step.id in saved.sources:
                source.restore(saved.sources[source.step.id])
        for runner in self.runners.values():
            if runner.id in saved.steps:
                runner.restore(saved.steps[runner.id])
        for node, output in self.outputs.items():
            output.results = saved.totals["results"].get(self.plan.ids[node], 0)
        self._counts.copied, self._counts.dropped = saved.totals["copied"], saved.totals["dropped"]
        self.rejects.restore(saved.totals["rejects"], replaying=self.replayable)
        if saved.totals.get("moved"):
            self._counts.rebalance(self.summary())
            self._moved, self._newcomers = True, saved.totals.get("newcomers", [])

    def resume(
        self, saved: SavedJob, what: str, *, accepted: bool, owed: Sequence[str] = (), backfill: Backfill | None = None
    ) -> "Verdict | None":
        """Take over the state of this job, or of one that it is an edit of. In that case, gives what has changed."""
        if saved.plan == self.description:
            self.restore(saved)
            return None
        from panewise.runtime.edits.migration import migrated, verdict_for
        from panewise.runtime.edits.verdict import cannot_take_over

        verdict = verdict_for(self.plan, saved, owed)
        verdict.require_resumable(what, accepted=accepted)
        moved = migrated(saved, verdict)
        filled = backfill(moved, verdict) if backfill else None
        if verdict.unless_filled and not filled:
            raise cannot_take_over(what, verdict.unless_filled)
        for change in verdict.changes:
            self.notices(f"accepted: {change}", change)
        if filled:
            self.notices("what is new has been filled from the earlier rows, and is whole in the open windows too")
        self.restore(filled or moved)
        return verdict

    def _bind_moved(self, now: int) -> Iterator[Result]:
        """Bind the steps that are new, so that time can pass through them before any row does.

        Windows may fire, if the watermark's delay has been shortened.
        """
        if not self._moved:
            return
        self._moved, newcomers, self._newcomers = False, self._newcomers, []
        for path in (standing_path(output) for output in self.outputs if self.plan.ids[output] in newcomers):
            for batch in self.runners[path[0]].standing(now) if path else ():
                yield from self._along(path[1:], batch, self.runners[path[0]].schema)
        for source in self.sources:
            for branch, nothing in zip(source.branches, source.prepare(RawChunk(None)), strict=True):
                batch = branch.decoder.admit(nothing, branch.metrics, now)
                yield from self.flow(branch.scan, batch, replace(branch.decoder.schema, blank=True))

    def _along(self, path: list[Node], batch: Batch, schema: Schema) -> Iterator[Result]:
        """Give a batch to these steps in turn, and to none of their other consumers."""
        if isinstance(node := path[0], Output):
            yield from self.outputs[node].take(batch, schema)
            return
        for result in self.runners[node].process(batch, schema):
            yield from self._along(path[1:], result, self.runners[node].schema)
