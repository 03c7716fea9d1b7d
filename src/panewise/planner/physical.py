"""The plan that runs: each source read once, equal steps shared, and an id for every step."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple, cast

import pyarrow as pa

from panewise.columns.required import RequiredColumns, TypeHint
from panewise.immutable import immutable
from panewise.plan.endpoints import Source
from panewise.plan.node import Node, Scan, required_columns, scans, walk
from panewise.plan.outputs import Output, Outputs
from panewise.planner.lookups import with_lookups
from panewise.planner.ordering import with_sorts
from panewise.planner.outputs import planned_output
from panewise.planner.sharing import branched, shared


@immutable
class SourceStep:
    """A source that is read and split into columns once. Each of its scans gives the columns types of its own."""

    id: str
    source: Source
    scans: tuple[Scan, ...]
    required: RequiredColumns


class Exchange(NamedTuple):
    """An input of a step whose state is divided by key group, among threads, spill files or Spark's tasks."""

    node: Node
    side: int

    @property
    def source(self) -> Node:
        return self.node.inputs[self.side]

    @property
    def keys(self) -> tuple[str, ...]:
        """With none, one key group gets every row."""
        return self.node.keys_of(self.side) or ()


class PhysicalPlan:
    def __init__(self, logical: Outputs, *, sorts_windows: bool = True) -> None:
        self.logical = logical
        lowered = with_lookups(logical)
        ordered = with_sorts(lowered[logical], of_windows=sorts_windows)
        lowered = {node: ordered[step] for node, step in lowered.items()}
        equal = shared(cast(Outputs, lowered[logical]))
        merged = {node: equal[step] for node, step in lowered.items()}
        copies = branched(merged[logical])
        self.root = cast(Outputs, copies[merged[logical]][0])
        self.outputs = self.root.inputs
        self.steps = list(walk(self.root))[:-1]
        # The steps that do the work of each logical one.
        self.made_from = {node: copies[merged[node]] if node in merged else [] for node in walk(logical)}
        self.required = required_columns(self.root)
        self.ids = _ids(self.steps)
        self.sources = [
            self._source_step(cast(list[Scan], copies[scan]))
            for scan in dict.fromkeys(merged[scan] for scan in scans(logical) if scan in merged)
        ]

    def _source_step(self, own: list[Scan]) -> SourceStep:
        own = sorted(own, key=self.steps.index)
        required = reduce(lambda one, other: one | other, (self.required[scan] for scan in own))
        # Python's dicts stay whole only as keys do. As objects, a null entry could not be told from an absent one.
        maps = [field.name for scan in own for field in scan.reading.declared or () if pa.types.is_map(field.type)]
        if own[0].source.has_objects:
            required = required.using((name, TypeHint.KEY) for name in maps if required.hint_for(name) is not None)
        return SourceStep(self.ids[own[0]], own[0].source, tuple(own), required)

    @property
    def has_branches(self) -> bool:
        return len(self.outputs) > 1 or any(len(source.scans) > 1 for source in self.sources)

    @property
    def output_names(self) -> list[str]:
        """The outputs' targets, numbered where several have the same one."""
        return _numbered([output.target for output in self.outputs], " #")


def logical_plan(outputs: Sequence[Output]) -> Outputs:
    return Outputs(tuple(map(planned_output, outputs)))


def exchanges(node: Node) -> list[Exchange]:
    return [Exchange(node, side) for side in range(len(node.inputs)) if node.keys_of(side) is not None]


def _ids(steps: Sequence[Node]) -> dict[Node, str]:
    """An id follows from the step and from the sources and keyed steps before it, so other branches leave it alone."""
    digests: dict[Node, str] = {}
    anchors: dict[Node, list[str]] = {}
    for node in steps:
        before = [anchor for source in node.inputs for anchor in anchors[source]]
        digest = hashlib.sha256(repr([str(node), before]).encode()).hexdigest()[:8]
        digests[node] = f"{type(node).__name__.strip('_').lower()}-{digest}"
        anchors[node] = [digest] if exchanges(node) or not node.inputs else before
    return dict(zip(steps, _numbered(list(digests.values()), "-"), strict=True))


def _numbered(names: Sequence[str], separator: str) -> list[str]:
    seen, numbered = Counter[str](), []
    for name in names:
        seen[name] += 1
        numbered.append(name if seen[name] == 1 else f"{name}{separator}{seen[name]}")
    return numbered
