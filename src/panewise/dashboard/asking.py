"""A key's open windows: as JSON for programs, and as a table for the page."""

import json
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import parse_qsl

import pyarrow as pa

from panewise.columns.values import batch_of, column_from, plain
from panewise.dashboard import tables
from panewise.dashboard.choice import Choice
from panewise.dashboard.keys import BETWEEN, NULL
from panewise.dashboard.layout import Layout
from panewise.errors import PanewiseError, UsageError
from panewise.plan.process import Process
from panewise.planner.physical import PhysicalPlan
from panewise.runtime.askable import askable_steps
from panewise.windows.aggregates import Row

Ask = Callable[[str | None, Mapping[str, Any]], list[Row]]
_WINDOWS = 200


class Asking:
    def __init__(self, plan: PhysicalPlan, ask: Ask) -> None:
        self._plan, self._ask = plan, ask
        self._keys = [{key.casefold() for key in step.keys} for step in askable_steps(plan)]

    def state(self, query: str) -> bytes:
        """`name` is the step's, unless it is wanted as a key. Given twice, it is first the one and then the other."""
        pairs, name = parse_qsl(query, keep_blank_values=True), None
        given = [key.casefold() for key, _ in pairs]
        if "name" in given and (given.count("name") > 1 or set(given) not in self._keys):
            _, name = pairs.pop(given.index("name"))
        if len(dict(pairs)) < len(pairs):
            raise UsageError("Give each key once, and ask again for another value.")
        return json.dumps(plain(self._ask(name, dict(pairs))), ensure_ascii=False, allow_nan=False).encode()

    def table(self, layout: Layout, label: str, choice: Choice) -> dict[str, Any]:
        """Those of the key with this label, or a note that says why there is no answer."""
        if not (step := layout.keyed_step):
            return {"note": "They cannot be looked up, as these results do not have the keys of a window as they were."}
        names = step.properties.keys or step.partition_keys or ()
        parts = label.split(BETWEEN, max(len(names) - 1, 0))
        if len(parts) != len(names):
            return {"note": f"Give a value for each of {', '.join(names)}, with ' · ' between them."}
        keys = {name: None if part == NULL else part for name, part in zip(names, parts, strict=True)}
        try:
            rows = self._ask(self._plan.ids[step], keys)
        except PanewiseError as error:
            return {"note": str(error)}
        shown = rows[: choice.limit(_WINDOWS)]
        if isinstance(step, Process):  # its state may hold any object
            shown = [{name: str(value) for name, value in row.items()} for row in shown]
        made = [column_from(name, [row[name] for row in shown]) for name in (shown[0] if shown else ())]
        table = pa.Table.from_batches([batch_of(made, len(shown))])
        return {"table": tables.as_text(table, choice) | {"count": len(rows)}}
