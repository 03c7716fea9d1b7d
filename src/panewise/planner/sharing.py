"""Running equal steps once, and running a step twice where its consumers need its input read in two ways."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from datetime import timedelta
from enum import Enum
from pathlib import Path
from typing import Any

import pyarrow as pa

from panewise.columns.required import EVERYTHING, RequiredColumns, TypeHint
from panewise.plan.apply import Apply
from panewise.plan.node import Node, Scan, walk
from panewise.plan.outputs import Output, Outputs

_VALUES = (str, bytes, int, float, Enum, Path, timedelta, frozenset, pa.Schema, pa.DataType)
_NEVER_REJECTED = (None, TypeHint.VALUE, TypeHint.SPELLED, TypeHint.KEY, TypeHint.TEXT, TypeHint.LABEL, TypeHint.FLAG)
Demands = dict[Scan, RequiredColumns]


def with_inputs(node: Node, inputs: tuple[Node, ...]) -> Node:
    return node if inputs == node.inputs else replace(node, inputs=inputs)


def shared(root: Outputs) -> dict[Node, Node]:
    """Each node's place in a plan in which no two steps are equal.

    An output that names a source twice reads it twice, as a join may want one reading whole before the other.
    """
    made: dict[Node, Node] = {}
    known: dict[tuple[Any, ...], list[Node]] = {}
    for output in root.inputs:
        taken = {made[node] for node in walk(output) if isinstance(node, Scan) and node in made}
        for node in walk(output):
            if node in made:
                continue
            own = with_inputs(node, tuple(made[source] for source in node.inputs))
            alike = known.setdefault((type(own), own.inputs, str(own)), [])
            candidates = [] if isinstance(own, Output) else [other for other in alike if other not in taken]
            made[node] = next((other for other in candidates if _same(own, other)), own)
            if made[node] is own:
                alike.append(own)
            if isinstance(node, Scan):
                taken.add(made[node])
    made[root] = with_inputs(root, tuple(made[output] for output in root.inputs))
    return made


def _same(one: Any, other: Any) -> bool:
    """Whether two parts of a plan mean the same. A user's function, object or data equals only itself."""
    if one is other or type(one) is not type(other):
        return one is other
    if isinstance(one, _VALUES):
        return bool(one == other)
    if isinstance(one, tuple):
        return len(one) == len(other) and all(map(_same, one, other))
    if isinstance(one, Mapping):
        return one.keys() == other.keys() and all(_same(one[name], other[name]) for name in one)
    if isinstance(one, list):  # of rows, which may be many, or of names
        return all(isinstance(item, str) for item in one) and bool(one == other)
    if not type(one).__module__.startswith("panewise."):
        return False
    if is_dataclass(one):
        return all(_same(getattr(one, part.name), getattr(other, part.name)) for part in fields(one) if part.compare)
    return _same(vars(one), vars(other))


def branched(root: Node) -> dict[Node, list[Node]]:
    """Each node's copies in a plan in which no branch's use of a column changes what another branch gets."""
    order, demands = list(walk(root)), _Demands()
    # What each copy is required for, and which copy of each input it reads.
    wanted: dict[Node, list[RequiredColumns]] = {node: [] for node in order} | {root: [EVERYTHING]}
    reads: dict[tuple[Node, int], list[int]] = {}
    for node in reversed(order):
        for copy, after in enumerate(wanted[node]):
            reads[node, copy] = [
                _place(source, node.required(after, side), wanted[source], demands)
                for side, source in enumerate(node.inputs)
            ]
    copies: dict[Node, list[Node]] = {}
    for node in order:
        copies[node] = []
        for copy in range(len(wanted[node])):
            inputs = tuple(copies[source][at] for source, at in zip(node.inputs, reads[node, copy], strict=True))
            copies[node].append(replace(node, inputs=inputs) if copy else with_inputs(node, inputs))
    return copies


def _place(node: Node, required: RequiredColumns, copies: list[RequiredColumns], demands: "_Demands") -> int:
    """The copy of a node that can also give what is required. It is added if need be."""
    for index, others in enumerate(copies):
        if demands.agree(node, required, others):
            copies[index] = others | required
            return index
    copies.append(required)
    return len(copies) - 1


class _Demands:
    """What comes to be required of the scans, if so much is required of a later step."""

    def __init__(self) -> None:
        self._known: dict[tuple[Any, ...], Demands] = {}

    def agree(self, node: Node, one: RequiredColumns, other: RequiredColumns) -> bool:
        first, second = self._of(node, one), self._of(node, other)
        return all(_agree(scan, first[scan], second[scan]) for scan in first)

    def _of(self, node: Node, after: RequiredColumns) -> Demands:
        if isinstance(node, Scan):
            return {node: after}
        if isinstance(node, Apply):  # a user's function is called once for a row, however many outputs follow
            return {}
        key = (node, frozenset(after.hints.items()), after.rest, after.least)
        if key not in self._known:
            demands: Demands = {}
            for side, source in enumerate(node.inputs):
                for scan, required in self._of(source, node.required(after, side)).items():
                    demands[scan] = demands.get(scan, RequiredColumns()) | required
            self._known[key] = demands
        return self._known[key]


def _agree(scan: Scan, one: RequiredColumns, other: RequiredColumns) -> bool:
    """Whether both get from one decoder just the rows and values that each would get from its own."""
    rejects, declared = scan.source.live or scan.source.skip_bad, scan.reading.declared
    if declared is not None:
        checked = [column.name for column in declared if not pa.types.is_large_string(column.type)]
        return not rejects or all((one.hint_for(name) is None) == (other.hint_for(name) is None) for name in checked)
    if one.rest and other.rest and one.least != other.least:
        return False
    for name in one.uses.keys() | other.uses.keys():
        hints = one.hint_for(name), other.hint_for(name)
        if None not in hints and hints[0] != hints[1]:
            return False
        if None in hints and rejects and not all(hint in _NEVER_REJECTED for hint in hints):
            return False
    return True
