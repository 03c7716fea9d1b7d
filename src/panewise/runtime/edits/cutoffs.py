"""Which windows a step can give whole, if it starts with no state in the middle of a stream."""

from collections.abc import Callable, Collection

import numpy as np

from panewise.columns.zones import wall_times
from panewise.plan.assign import Assign
from panewise.plan.joins import IntervalJoin, RegularJoin, TemporalJoin, WindowJoin
from panewise.plan.node import Node, Scan
from panewise.plan.relational import Top
from panewise.plan.union import SortByTime, Union
from panewise.plan.updating import Deduplicate
from panewise.plan.watermarks import AssignWatermarks
from panewise.plan.window import Window
from panewise.planner.description import Json, has_state
from panewise.runtime.cutoff import Cutoff
from panewise.windows.grid import NEVER
from panewise.windows.kinds import Aligned, Count, Kind, Session, Trailing


def _kind_of(node: Node) -> Kind | None:
    return node.windowing.kind if isinstance(node, Window) else node.kind if isinstance(node, Assign) else None


class Cutoffs:
    """`saved` gives the saved state of a step that keeps it. `incomplete` steps lack an aggregate or a column, and
    `unread` scans are of sources that are new."""

    def __init__(
        self, saved: Callable[[Node], Json | None], incomplete: Collection[Node], unread: Collection[Node]
    ) -> None:
        self._saved, self._incomplete, self._unread = saved, incomplete, unread

    def lacks_nothing(self, node: Node) -> bool:
        """Whether a new step after this one will get every row that it has ever given."""
        return self._reach(node) == NEVER

    def of(self, node: Node) -> Cutoff | None:
        """What to leave out of a new step's results; or None if none of them could be known to be whole."""
        kind = _kind_of(node)
        if all(map(self.lacks_nothing, node.inputs)) or self._starts_anywhere(node):
            return Cutoff()
        if (missed := self._missed(node)) is None:
            return None
        if isinstance(kind, Session) and not kind.gap_from:
            start = np.array([missed + kind.gap_ms])
            on_the_wall = kind.sql_zone and not self._is_zoneless(node)
            return Cutoff(start=int((wall_times(str(kind.sql_zone), start) if on_the_wall else start)[0]))
        last = self._last_result(node, missed)
        return None if last is None else Cutoff(time=last)

    def _starts_anywhere(self, node: Node) -> bool:
        """Whether what it makes of a row is right without the rows that came before the edit."""
        if isinstance(kind := _kind_of(node), Count):
            return kind.n == kind.every
        if isinstance(node, TemporalJoin | RegularJoin):  # a stream that meets the whole of a new table
            return any(
                self.lacks_nothing(node.inputs[table])
                and not (node.joining.keeps_unmatched(table) or node.inputs[1 - table].properties.changelog)
                for table in ((0, 1) if isinstance(node, RegularJoin) and node.joining.kind != "SEMI" else (1,))
            )
        if isinstance(node, Deduplicate):
            return not node.inputs[0].properties.changelog
        return isinstance(node, SortByTime | Union)

    def _missed(self, node: Node) -> int | None:
        known = [reach for source in node.inputs if (reach := self._reach(source)) is not None]
        return max(known) if len(known) == len(node.inputs) else None

    def _reach(self, node: Node) -> int | None:
        """The greatest time among the node's rows that a new step after it will lack, if that is known."""
        if isinstance(node, Scan):
            return NEVER if node in self._unread else None
        saved = self._saved(node) if has_state(node) else None
        if saved and isinstance(node, AssignWatermarks):
            if saved["inputs"] == [None]:  # it has had no row
                return NEVER
            shared = saved["shared"]
            return max(shared["greatest"].values(), default=None) if "greatest" in shared else shared.get("now")
        if (missed := self._missed(node)) is None or missed == NEVER or not has_state(node):
            return missed
        if isinstance(node, AssignWatermarks) or not node.has_time:  # its times are not those of its input
            return None
        is_whole = saved and saved["whole"] and node not in self._incomplete
        if isinstance(node, Window) and isinstance(node.windowing.kind, Aligned | Session):
            is_final = is_whole and not node.windowing.revisable
            return int(saved["watermarks"][-1]) if saved and is_final else self._last_result(node, missed)
        if node.properties.changelog:
            return None
        if saved and is_whole and not isinstance(node, Assign):
            return max(missed, int(saved["watermarks"][-1]))  # a timer may have given a row
        return missed if not saved and self._starts_anywhere(node) else self._last_result(node, missed)

    def _last_result(self, node: Node, time_ms: int) -> int | None:
        """The time of the last result that a row of this time is part of."""
        kind = _kind_of(node)
        if isinstance(node, Top | WindowJoin):  # a window's rows share one time
            return time_ms
        if isinstance(node, IntervalJoin):
            return time_ms + max(map(abs, node.between))
        if isinstance(kind, Aligned):
            grid = kind.grid(zoneless=self._is_zoneless(node))
            return int(grid.closing_times(grid.windows(np.array([time_ms]))[1])[0])
        if isinstance(kind, Trailing) and kind.size_ms is not None:
            return time_ms + kind.size_ms
        return None

    def _is_zoneless(self, node: Node) -> bool:
        while not (isinstance(node, AssignWatermarks) and node.time):
            node = node.inputs[0]
        shared = (self._saved(node) or {}).get("shared", {})
        return not shared.get("zoned", True)
