"""A job as executors are told of it."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any

import pyarrow as pa

from panewise.connectors.kafka.source import KafkaSource
from panewise.connectors.sources.files import FileSource
from panewise.connectors.sources.followed import FollowedSource
from panewise.engines.spark.inputs.base import FrameInput, Input, SparkFrame
from panewise.engines.spark.inputs.files import FilesInput, FolderInput, MemoryInput
from panewise.engines.spark.inputs.kafka import KafkaInput
from panewise.engines.spark.levels import Levels
from panewise.engines.spark.output import SparkOutput
from panewise.errors import UsageError
from panewise.immutable import immutable
from panewise.operators.contract import NO_INTS
from panewise.plan.endpoints import Control
from panewise.planner.physical import PhysicalPlan
from panewise.runtime.dataflow import Dataflow
from panewise.runtime.settings import Settings

_INPUTS: dict[type, type[Input]] = {
    FileSource: FilesInput,
    FollowedSource: FolderInput,
    KafkaSource: KafkaInput,
    SparkFrame: FrameInput,
}


@immutable
class Job:
    plan: PhysicalPlan
    levels: Levels
    inputs: Sequence[Input]  # one for each source
    seeds: Sequence[Any]  # what the start of each has shown of its columns, so that all readers begin alike
    slots: Sequence[int]  # the key by which Spark knows each key group
    wakes: bool  # whether time passes while no rows come
    outputs: Mapping[int, SparkOutput] = field(default_factory=dict)  # those that executors write, by number
    on_error: str = "stop"

    @property
    def outline(self) -> list[tuple[str, list[str]]]:
        """Each step's id, which follows from its wording, and those of its inputs."""
        ids = self.plan.ids
        return [(ids[node], [ids[source] for source in node.inputs]) for node in self.plan.steps]


def inputs_of(plan: PhysicalPlan) -> list[Input]:
    inputs = [_input(plan, index) for index in range(len(plan.sources))]
    lives = [step.source.live for step in plan.sources]
    if any(lives) and not all(live or each.ends_itself for live, each in zip(lives, inputs, strict=True)):
        raise UsageError("On Spark, a Kafka input with an end cannot be read beside a live input. Leave the end out.")
    return inputs


def _input(plan: PhysicalPlan, index: int) -> Input:
    source = plan.sources[index].source
    if type(source) in _INPUTS:
        return _INPUTS[type(source)](plan, index)
    if source.replayable and not source.live:
        return MemoryInput(plan, index)
    raise UsageError(
        f"Spark cannot read {source}: executors cannot reach it, or read it again after a failure. Give files, a "
        "folder to follow, Kafka or a streaming DataFrame; or run the job embedded."
    )


class Rehearsal(Dataflow):
    """Takes each input's first columns through the plan, without rows, to find mistakes before Spark starts."""

    def __init__(self, plan: PhysicalPlan, inputs: Sequence[Input], control: Control) -> None:
        super().__init__(plan, Settings(rejects=lambda reject: None, threads=1, notice=control.notice), whole=False)
        self.seeds: list[Any] = []
        self.schema = pa.schema([])  # of the results, as far as it shows
        for source, own in zip(self.sources, inputs, strict=True):
            if (raw_chunk := own.sample(control)) is None:
                self.seeds.append(None)
                continue
            for (_, scan, decoder, metrics), prepared in zip(source.branches, source.prepare(raw_chunk), strict=True):
                *_, batch = decoder.admit_in_steps(prepared, metrics, 0)
                for result in self.flow(scan, batch.take(NO_INTS), decoder.schema):
                    self.schema = result.rows.schema
            self.seeds.append([branch.decoder.state() | {"read": 0} for branch in source.branches])
