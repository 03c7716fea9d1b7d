"""`panewise state`: what a checkpoint holds. Nothing in it is changed."""

import json
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from panewise.errors import UsageError

if TYPE_CHECKING:
    from panewise.runtime.askable import Askable


def state(options: dict[str, Any]) -> None:
    from panewise.columns.values import plain
    from panewise.engines.local.stopped import StoppedJob
    from panewise.notices import printable
    from panewise.state.pickles import untrusted

    keys = {}
    for given in options["key"] or ():
        name, equals, value = given.partition("=")
        if not equals:
            raise UsageError(f"--key {given!r} must be KEY=VALUE, as in --key card=c1.")
        keys[name] = value
    job = StoppedJob(options["folder"], _plan_of(options["job"], options) if options["job"] else None)
    if not (keys or options["name"]):
        print(printable("\n".join(_listing(job.manifest, job.askable))))
        return
    with nullcontext() if options["job"] else untrusted():
        for row in job.ask(options["name"], keys):
            print(json.dumps(plain(row), ensure_ascii=False))


def _plan_of(file: Path, options: dict[str, Any]) -> Any:
    from panewise.cli.explain import jobs_in
    from panewise.planner.physical import PhysicalPlan, logical_plan

    return PhysicalPlan(logical_plan(jobs_in(None, file, options)[-1]))


def _listing(manifest: dict[str, Any], askable: list["Askable"]) -> Iterator[str]:
    from panewise.errors import readable

    asked = {step.id: step for step in askable}
    yield f"Checkpoint {manifest['epoch']:,}"
    for step in manifest["plan"]:
        id, facts = step["id"], []
        if source := manifest.get("sources", {}).get(id):
            read = next(iter(source["branches"].values()))["decoder"]["read"]
            facts = [f"{read:,} rows read", "ended" if source["ended"] else f"position {_position(source['position'])}"]
        elif output := manifest["outputs"].get(id):
            waiting = sum(file["size"] for each in output["pending"] for file in each["files"])
            facts = [f"{manifest['totals'].get('results', {}).get(id, 0):,} results"]
            facts += [f"{_size(waiting)} of them yet to be published"] if waiting else []
        elif "anchors" in step and (saved := manifest["steps"].get(id)):
            size = sum(entry["size"] for entry in (*saved["tables"].values(), *saved["journal"]))
            facts = [
                *([_size(size)] if size else []),
                _watermark(saved["watermarks"][-1], (saved["inputs"][0] or {}).get("zone")),
            ]
        text = step["text"]
        if own := asked.get(id):
            text = text.rpartition(": ")[0] or text
            facts += [f"keys: {', '.join(own.keys) or 'none'}", f"columns: {', '.join(own.columns) or 'none'}"]
            facts += [f"name: {name}" for name in own.names]
        if facts:
            yield f"\n{readable(text)}"
            yield from (f"  {readable(fact)}" for fact in facts)


def _position(position: Any) -> str:
    if isinstance(position, dict):
        position = {name: part for name, part in position.items() if name not in ("identity", "ids", "leading")}
    return f"{json.dumps(position, ensure_ascii=False):.300}"


def _size(size: int) -> str:
    return f"{size / 2**20:,.1f} MB" if size >= 2**20 else f"{size:,} bytes"


def _watermark(time_ms: int, zone: str | None) -> str:
    from panewise.columns.zones import iso_time
    from panewise.windows.grid import FOREVER, NEVER

    if NEVER < time_ms < FOREVER - 1:
        return f"watermark {iso_time(time_ms, zone)}"
    return "no watermark yet" if time_ms <= NEVER else "watermark at the end of input"
