"""A plan is an immutable graph of nodes. It holds names, not types: the binder gives those."""

from collections.abc import Iterator
from dataclasses import field, replace
from enum import Enum, auto
from functools import cached_property

from panewise.columns.required import EVERYTHING, RequiredColumns
from panewise.immutable import immutable
from panewise.plan.endpoints import PlanProperties, Reading, Source


class Changes(Enum):
    """What a step does with an input that is a changelog."""

    REFUSED = auto()  # it is given only the rows that are final
    PASSED = auto()  # it makes rows of each row alone, and these get that row's code
    MERGED = auto()  # it treats the codes as a column, which all of its inputs are then given
    TAKEN = auto()  # it reads the codes


@immutable(eq=False)
class Node:
    """One step of a plan. `str()` says what it does in plain words, in full.

    Checkpoints of format 1 know their job by that text, so a change to its wording needs a migration.
    """

    inputs: tuple["Node", ...]
    label: str | None = field(default=None, kw_only=True, compare=False)  # the user's name for the step

    def required(self, after: RequiredColumns, side: int) -> RequiredColumns:
        """What this step needs of input number `side`, given what is needed of its output."""
        return after

    @property
    def properties(self) -> PlanProperties:
        before = self.inputs[0].properties
        if before.changelog and self.changes == Changes.REFUSED:
            return replace(before, changelog=False, upsert_key=None, firing=None, replaces=None)
        return before

    @property
    def changes(self) -> Changes:
        return Changes.REFUSED

    def changes_of(self, side: int) -> Changes:
        """The `changes` of one input."""
        return self.changes

    @property
    def has_time(self) -> bool:
        """Whether its rows have times, which its watermark passes."""
        return all(before.has_time for before in self.inputs)

    @property
    def reads_time(self) -> bool:
        """Whether its results depend on the times or the order of changes, so that none may be netted out."""
        return self.changes == Changes.REFUSED

    @property
    def reads_order(self) -> bool:
        """Whether its results depend on the order in which a key's rows come, be it only that of equal times."""
        return False

    @property
    def kept_for_ever(self) -> str | None:
        """What its state holds that nothing frees, so that on a live input it can grow without bound."""
        return None

    @property
    def open_ended(self) -> bool:
        """Whether a column that its output lacks at first may still appear."""
        return self.inputs[0].open_ended

    @property
    def sure_names(self) -> tuple[str, ...]:
        """Columns that its output is known to have before the job runs. It may have others."""
        return self.inputs[0].sure_names

    @property
    def windows_rows(self) -> bool:
        """Whether it puts rows in windows. The row counts follow a row as far as the first such step."""
        return False

    @property
    def is_built_in(self) -> bool:
        """Whether its keys' work is compiled and calls no user's code, so that several threads can share it."""
        return False

    def keys_of(self, side: int) -> tuple[str, ...] | None:
        """The `partition_keys` of one input."""
        return self.partition_keys

    @property
    def partition_keys(self) -> tuple[str, ...] | None:
        """Rows that differ in these columns never meet in its state. None if it treats each row on its own."""
        return None


@immutable(eq=False)
class Scan(Node):
    """Where rows enter. It has no inputs: the driver feeds it."""

    source: Source
    reading: Reading = field(default_factory=Reading)

    @property
    def properties(self) -> PlanProperties:
        if self.source.changes is None:
            return PlanProperties()
        return PlanProperties(changelog=True, upsert_key=self.source.primary_key or None)

    @property
    def has_time(self) -> bool:
        return False

    @property
    def open_ended(self) -> bool:
        return self.source.open_ended and self.reading.declared is None

    @cached_property
    def sure_names(self) -> tuple[str, ...]:
        return tuple(self.source.first_names() if self.reading.declared is None else self.reading.declared.names)

    def __str__(self) -> str:
        return f"read {self.source}"


def walk(root: Node) -> Iterator[Node]:
    """Every node once, each after its inputs."""
    seen: set[Node] = set()

    def visit(node: Node) -> Iterator[Node]:
        if node not in seen:
            seen.add(node)
            for earlier in node.inputs:
                yield from visit(earlier)
            yield node

    return visit(root)


def scans(root: Node) -> list[Scan]:
    return [node for node in walk(root) if isinstance(node, Scan)]


def is_live(node: Node) -> bool:
    return any(scan.source.live for scan in scans(node))


def has_windows(node: Node) -> bool:
    """Whether rows have been put in windows by the time that they leave this step."""
    return any(step.windows_rows for step in walk(node))


def required_columns(root: Node) -> dict[Node, RequiredColumns]:
    """What is needed of each node's output."""
    required = {root: EVERYTHING}
    for node in reversed(list(walk(root))):
        for side, earlier in enumerate(node.inputs):
            required[earlier] = required.get(earlier, RequiredColumns()) | node.required(required[node], side)
    return required


def labelled(node: Node, name: str) -> Node:
    """The plan with this name on its last aggregation, unless that has one or is not the only way to its rows."""
    if len(node.inputs) != 1 or node.label:
        return node
    if hasattr(node, "windowing") or hasattr(node, "measures"):
        return replace(node, label=name)
    before = labelled(node.inputs[0], name)
    return node if before is node.inputs[0] else replace(node, inputs=(before,))
