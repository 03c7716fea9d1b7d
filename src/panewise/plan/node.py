"""A plan is an immutable graph of nodes. It holds names, not types: those are known only once rows flow."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from panewise.columns.schema import EVERYTHING, Needs
from panewise.operators.contract import Layout, Ledger, Operator
from panewise.plan.endpoints import Reading, Shape, Source


@dataclass(frozen=True, eq=False)
class Node(ABC):
    """One step of a plan. `str()` says what it does in plain words, in full.

    That text also identifies a checkpoint's job, so a change to its wording needs a migration of stored manifests.
    """

    inputs: tuple["Node", ...]

    @abstractmethod
    def build(self, layouts: Sequence[Layout], ledger: Ledger) -> Operator:
        """The operator for inputs with these layouts."""

    def needs(self, after: Needs, side: int) -> Needs:
        """What this step needs of input number `side`, given what is needed of its output."""
        return after

    @property
    def shape(self) -> Shape:
        return self.inputs[0].shape

    @property
    def open_ended(self) -> bool:
        """Whether a column that its output lacks at first may still appear."""
        return self.inputs[0].open_ended

    @property
    def windows_rows(self) -> bool:
        """Whether it puts rows in windows. The books follow a row as far as the first such step."""
        return False

    @property
    def partition_keys(self) -> tuple[str, ...] | None:
        """Rows that differ in these columns never meet in its state. None if it treats each row on its own."""
        return None


@dataclass(frozen=True, eq=False)
class Scan(Node):
    """Where rows enter. It has no inputs: the driver feeds it."""

    source: Source
    reading: Reading = field(default_factory=Reading)

    def build(self, layouts: Sequence[Layout], ledger: Ledger) -> Operator:
        raise TypeError("a scan has no operator")

    @property
    def shape(self) -> Shape:
        return Shape()

    @property
    def open_ended(self) -> bool:
        return self.source.open_ended and self.reading.declared is None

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


def needs_of(root: Node) -> dict[Node, Needs]:
    """What is needed of each node's output."""
    needs = {root: EVERYTHING}
    for node in reversed(list(walk(root))):
        for side, earlier in enumerate(node.inputs):
            needs[earlier] = needs.get(earlier, Needs()) | node.needs(needs[node], side)
    return needs
