"""A manifest of format 1, as one of today."""

from collections.abc import Collection
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import pyarrow as pa

from panewise.columns.changes import OP_FIELD
from panewise.columns.required import RequiredColumns
from panewise.columns.schema import Field, Schema, schema_from
from panewise.plan.joins import IntervalJoin, Join, LookupJoin
from panewise.plan.node import Node, Scan, required_columns, scans, walk
from panewise.plan.watermarks import AssignWatermarks
from panewise.plan.window import Window
from panewise.planner.description import described
from panewise.planner.lookups import Recall
from panewise.planner.physical import PhysicalPlan
from panewise.runtime.format_1.recorded_plan import recorded_plan
from panewise.runtime.saved_job import Json, require_same_steps
from panewise.runtime.state_format import schema_json
from panewise.windows.grid import FOREVER, NEVER
from panewise.windows.kinds import Aligned


def _reworded(manifest: dict[str, Any], job: list[str], root: Node) -> list[str]:
    """The manifest's steps, with each window worded as in `job` if both number their windows alike.

    Windows with no zone lie as those in UTC do, and over zoneless times a zone moves nothing but the start of a week.
    A time column that was named through `SELECT *` or a join was worded in lower case.
    """
    layouts = [layout for runner in manifest.get("stages", ()) for layout in runner["layouts"] if layout]
    zoneless = bool(layouts) and not any(zone for _, zone in layouts)  # on Spark, the manifest does not tell
    alike = set()
    for node in walk(root):
        if isinstance(node, AssignWatermarks) and isinstance(node.time, str):
            alike.add((str(replace(node, time=node.time.casefold())), str(node)))
        if isinstance(node, Window) and isinstance(kind := node.windowing.kind, Aligned) and kind.tz:
            grid = kind.grid(zoneless=zoneless)
            if grid.zone is None:
                unzoned = kind.in_zone(None)
                unzoned.offset = grid.offset
                alike.add((str(node).replace(str(kind), str(unzoned), 1), str(node)))
    pairs = zip_longest(manifest["job"], job)
    return [step if (saved, step) in alike else saved for saved, step in pairs if saved is not None]


def schema_of_format_1(text: str, zone: str | None, node: Node, absent: Collection[str] = ()) -> Schema:
    """The schema of a node's rows. Format 1 kept a field's facts in Arrow's metadata."""

    def field(column: pa.Field) -> Field:
        facts = {name.decode(): value.decode() for name, value in (column.metadata or {}).items()}
        return Field(
            column.name,
            column.type,
            qualifier=facts.get("table"),
            name_in_table=facts.get("name"),
            declared="declared" in facts,
            bits=int(facts.get("bits", 64)),
            mostly_numbers="mostly numbers" in facts,
        )

    fields = tuple(field(column) for column in schema_from(text) if column.name not in absent)
    if node.properties.changelog:  # the rows that were saved are inserts
        fields += (OP_FIELD,)
    return Schema(fields, zone, node.open_ended, growing=any(scan.open_ended for scan in scans(node)))


def step_of_format_1(saved: dict[str, Any], node: Node) -> dict[str, Any]:
    """One step's state, as `state_format` has it now."""
    absent = [name for name, still in saved["absent"].items() if still]
    inputs = [
        layout and schema_json(schema_of_format_1(layout[0], layout[1], source, absent))
        for layout, source in zip(saved["layouts"], node.inputs, strict=True)
    ]
    step = {name: value for name, value in saved.items() if name not in ("layouts", "absent")} | {"inputs": inputs}
    if isinstance(node, Join) and (shared := saved["shared"]):
        watermarks = shared.get("watermarks") or [shared["watermark"], FOREVER if shared["complete"] else NEVER]
        step["shared"] = dict(zip(("right", "left") if node.streamed else ("left", "right"), watermarks, strict=True))
    return step


def _lookup_of_format_1(step: Json, node: LookupJoin) -> Json:
    """Its table was an input then. That is now read afresh, so only the rows that waited for it are left."""
    side, tables = node.streamed, {}
    if step["watermarks"][node.table] < FOREVER:
        tables = {name: entry for name, entry in step["tables"].items() if name == "waiting"}
        tables |= {f"batches {at}": entry for at, entry in enumerate(step["journal"]) if entry["side"] == side}
    watermark, counts = step["watermarks"][side], step["counts"] | {"accepted": 0}
    shared = {"watermark": watermark} if step["watermarks"][node.table] < FOREVER else {}
    inputs, watermarks = [step["inputs"][side]], [watermark, step["watermarks"][-1]]
    return {
        "shared": shared,
        "tables": tables,
        "journal": [],
        "inputs": inputs,
        "watermarks": watermarks,
        "counts": counts,
    }


def require_same_job(manifest: Json, root: Node, steps: list[str], what: str) -> None:
    way_out = "resume it once as it was and then edit it"
    if any(isinstance(node, IntervalJoin) for node in walk(root)):
        way_out = "take the watermark off the joined table, which release 0.1.0 read whole"
    require_same_steps(_reworded(manifest, steps, root), steps, what, way_out)


def _written(plan: PhysicalPlan) -> dict[Node, Node | None]:
    return {node: step for output in plan.logical.inputs for node, step in output.written.items()}


def manifest_of_format_1(manifest: Json, plan: PhysicalPlan, what: str) -> Json:
    """An embedded job's manifest, with its state under the ids of this plan's steps, or of those before an edit."""
    texts = list(map(str, (*_written(plan), *plan.logical.inputs)))
    if (saved_texts := _reworded(manifest, texts, plan.logical)) != texts:
        if (recorded := recorded_plan(saved_texts, plan)) is None:
            require_same_job(manifest, plan.logical, texts, what)
        plan = recorded or plan
    written = _written(plan)
    output_id = plan.ids[plan.outputs[0]]
    pending = [{"epoch": manifest["epoch"], "files": manifest["results"]}] if manifest["results"] else []
    output = {"job_id": manifest["id"], "folder": "output", "place": manifest.get("place"), "pending": pending}
    made = {"epoch": manifest["epoch"], "outputs": {output_id: output | {"sealed": manifest["sealed"]}}}
    if not manifest["epoch"]:
        return made | {"plan": described(plan), "steps": {}, "totals": {"rejects": manifest["rejects"]}}
    shared, nodes = manifest["shared"], [step for node, step in written.items() if not isinstance(node, Scan)]
    steps = {}
    for node, saved in zip(nodes, manifest["stages"], strict=False):
        for step in plan.made_from[node] if node else ():
            if isinstance(node, LookupJoin):
                lookup = step.inputs[0] if isinstance(step, Recall) else step
                steps[plan.ids[lookup]] = _lookup_of_format_1(step_of_format_1(saved, node), node)
            elif node:
                steps[plan.ids[step]] = step_of_format_1(saved, node)
    inlets = [pair for pair in zip(scans(plan.logical), shared["inlets"], strict=True) if plan.made_from[pair[0]]]
    merged = required_columns(plan.logical)
    sources = {
        source.id: {
            "position": saved["position"],
            "ended": saved["ended"],
            "branches": {
                plan.ids[scan]: {
                    "decoder": decoder_for(saved["intake"], merged[origin], plan.required[scan]),
                    "rejected": 0 if index else saved["rejected"],
                    "added": 0,
                }
                for index, scan in enumerate(source.scans)
            },
        }
        for source, (origin, saved) in zip(plan.sources, inlets, strict=True)
    }
    totals = {"rejects": shared["rejects"], "results": {output_id: shared["results"]}, "copied": shared["copied"]}
    # Steps may have been shared or copied since, so the row counts have to be balanced again.
    state = {"sources": sources, "steps": steps, "totals": totals | {"dropped": 0, "moved": True}}
    return made | state | {"plan": described(plan)}


def decoder_for(saved: Json, then: RequiredColumns, now: RequiredColumns) -> Json:
    """A decoder's state, less what it had learnt of the columns that are now read in another way."""
    readers = {name: state for name, state in saved["readers"].items() if then.hint_for(name) == now.hint_for(name)}
    return saved | {"readers": readers}
