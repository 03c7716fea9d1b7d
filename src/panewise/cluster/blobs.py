"""What Spark shuffles and stores for us: JSON and Arrow tables, as one binary value."""

import base64
import json
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import pyarrow as pa

from panewise.columns.arrays import empty_rows
from panewise.operators.contract import Layout, Snapshot
from panewise.operators.portable import pack, unpack
from panewise.runtime.stage import StageState


def blob_of(header: Any, tables: Sequence[pa.Table | pa.RecordBatch] = ()) -> bytes:
    text = json.dumps(header, default=str).encode()
    text += b" " * (-len(text) % 8)  # keeps the columns aligned
    parts = [len(text).to_bytes(8), text]
    out = pa.PythonFile(SimpleNamespace(write=parts.append, closed=False), "w")  # so that columns are copied once
    for table in tables:
        with pa.ipc.new_stream(out, table.schema) as writer:
            writer.write(table)
    return b"".join(parts)


def opened(blob: bytes) -> tuple[Any, list[pa.Table]]:
    """The tables share the blob's memory."""
    reader = pa.BufferReader(blob)
    header, tables = json.loads(reader.read(int.from_bytes(reader.read(8)))), []
    while reader.tell() < len(blob):
        tables.append(pa.ipc.open_stream(reader).read_all())
    return header, tables


def rows_in(table: pa.Table) -> pa.RecordBatch:
    """Of a table that was written as one batch."""
    return (table.to_batches() or [empty_rows(table.schema)])[0]


def schema_text(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def schema_from(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))


def stage_json(state: StageState, tables: list[pa.Table]) -> dict[str, Any]:
    """A whole state without its counts. Its tables are added to `tables`, and named by their index there."""

    def kept(table: pa.Table) -> int:
        tables.append(table)
        return len(tables) - 1

    assert state.snapshot
    return {
        "layouts": [layout and [schema_text(layout.schema), layout.zone] for layout in state.layouts],
        "absent": state.absent,
        "watermarks": state.watermarks,
        "shared": state.snapshot.shared,
        "tables": {name: kept(table) for name, table in state.snapshot.tables.items()},
        "journal": [[side, batch.zone, kept(pack([batch]))] for side, batch in state.journal],
    }


def stage_from(saved: dict[str, Any], tables: list[pa.Table]) -> StageState:
    layouts = [layout and Layout(schema_from(layout[0]), layout[1]) for layout in saved["layouts"]]
    snapshot = Snapshot(saved["shared"], {name: tables[index] for name, index in saved["tables"].items()})
    journal = [(side, batch) for side, zone, index in saved["journal"] for batch in unpack(tables[index], zone)]
    return StageState(layouts, saved["absent"], saved["watermarks"], {}, snapshot, journal)
