"""A stage's state as JSON, with its tables kept elsewhere. Checkpoints and Spark's state store both hold this."""

import itertools
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from panewise.columns.schema import schema_from, schema_text
from panewise.operators.contract import Layout, Snapshot
from panewise.operators.portable import pack, unpack
from panewise.runtime.stage import StageState

Json = dict[str, Any]


def stage_json(state: StageState, keep: Callable[[pa.Table], Json], earlier: Json) -> Json:
    """`keep` stores a table and says where. A state without a snapshot continues the `earlier` one."""
    stage = dict(earlier)
    if state.snapshot is not None:
        tables = {name: keep(table) for name, table in state.snapshot.tables.items()}
        stage = {"shared": state.snapshot.shared, "tables": tables, "journal": []}
    for (side, layout), entries in itertools.groupby(state.journal, lambda entry: (entry[0], entry[1].layout)):
        kept = keep(pack([batch for _, batch in entries]))
        stage["journal"] = [*stage["journal"], {**kept, "side": side, "zone": layout.zone}]
    layouts = [layout and [schema_text(layout.schema), layout.zone] for layout in state.layouts]
    return {**stage, "layouts": layouts, "absent": state.absent, "watermarks": state.watermarks, "counts": state.counts}


def stage_from(stage: Json, fetch: Callable[[Json], pa.Table]) -> StageState:
    layouts = [layout and Layout(schema_from(layout[0]), layout[1]) for layout in stage["layouts"]]
    snapshot = Snapshot(stage["shared"], {name: fetch(entry) for name, entry in stage["tables"].items()})
    journal = [(entry["side"], batch) for entry in stage["journal"] for batch in unpack(fetch(entry), entry["zone"])]
    return StageState(layouts, stage["absent"], stage["watermarks"], stage["counts"], snapshot, journal)
