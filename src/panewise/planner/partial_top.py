"""Windows whose results are only ranked. Each shard of one can drop those that its own others already beat."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from panewise.columns.arrays import values_of
from panewise.operators.contract import Batch
from panewise.operators.rank.sorting import SortKey, contenders
from panewise.plan.node import Node
from panewise.plan.relational import Compute, Top
from panewise.plan.window import Window
from panewise.windows.kinds import Aligned
from panewise.windows.windowing import END


class PartialTop(NamedTuple):
    n: int
    key: SortKey  # the first of the order, by the window's name for it

    def pruned(self, results: Batch) -> Batch:
        """Several windows close at one time where clocks go forward, so they are told apart by their ends."""
        if not len(results):
            return results
        kept = contenders([values_of(results.rows[END], np.int64)], results.rows[self.key.column], self.key, self.n)
        return results if kept is None else results.take(kept)


def partial_tops(steps: Sequence[Node]) -> dict[Node, PartialTop]:
    readers, found = Counter(source for node in steps for source in node.inputs), dict[Node, PartialTop]()
    for top in steps:
        if not (isinstance(top, Top) and top.n and top.order) or top.function == "DENSE_RANK":
            continue
        before = top.inputs[0].properties
        if not set(top.per) <= {before.start, before.end}:
            continue
        node, key = top.inputs[0], SortKey(*top.order[0])
        while readers[node] == 1 and isinstance(node, Compute) and (name := _copied_from(node, key.column)):
            node, key = node.inputs[0], key._replace(column=name)
        if readers[node] == 1 and _fires_once_on_a_grid(node, key.column):
            found[node] = PartialTop(top.n, key)
    return found


def _fires_once_on_a_grid(node: Node, measure: str) -> bool:
    if not isinstance(node, Window) or node.windowing.revisable:
        return False
    return isinstance(node.windowing.kind, Aligned) and measure in dict(node.windowing.measures)


def _copied_from(node: Compute, column: str) -> str | None:
    """The name that a column had before a step, if all that the step does is choose and rename columns."""
    if node.where or node.stars or not all(value.name for _, value in node.named):
        return None
    return next((value.name for name, value in node.named if name == column), None)
