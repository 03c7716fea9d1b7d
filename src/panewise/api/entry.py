"""The two ways to begin a stream: `read` and `sql`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Unpack

from panewise.api.endpoint_options import SourceOptions
from panewise.api.launch import OVERRIDES
from panewise.api.stream import Stream, as_column
from panewise.columns.zones import zone_name
from panewise.connectors.sources.choice import source_for
from panewise.connectors.sources.memory import FrameSource
from panewise.engines.push import Pushed
from panewise.errors import UsageError
from panewise.plan.endpoints import Reading
from panewise.plan.node import Node, Scan, scans, walk
from panewise.plan.outputs import Output
from panewise.plan.watermarks import AssignWatermarks, ProcessingTime
from panewise.runtime.settings import Settings
from panewise.windows.aggregates import Operand
from panewise.windows.durations import Duration, millis


def read(
    source: Any = None,
    *,
    time: Operand | ProcessingTime | None = None,
    watermark: Duration | None = None,
    tz: str | None = None,
    time_unit: str | None = None,
    time_format: str | None = None,
    idle: Duration | None = None,
    **options: Unpack[SourceOptions],
) -> Stream:
    """Read a path, glob, URL, frame, or iterable of rows or frames. With no source, rows are pushed after `start()`.

    `time` is a column, an expression or `PROCESSING_TIME`. `watermark` is how long to wait for stragglers; without
    one, a finite input is exact in any order. `idle` closes windows when the whole input has been silent that long.
    `tz` is the job's zone: by default that of a frame's time column, or else UTC.
    """
    overrides = OVERRIDES.get()
    given = {"watermark": watermark, "tz": tz, "time_unit": time_unit, "time_format": time_format, "idle": idle}
    inputs = _Inputs(**{**given, **overrides.reading})
    if isinstance(source, str) and source in overrides.tables:
        source, options = overrides.tables[source], {}
    scan = inputs.scan(source, streaming=isinstance(time, ProcessingTime), **options)
    if not inputs.names_zone:
        scan = replace(scan, reading=replace(scan.reading, zone=_frames_zone([scan], [time])))
    if time is None and watermark is not None:
        raise UsageError(f"watermark={watermark!r} needs a time to follow. Name its column with time=.")
    node, column = (scan, time) if time is None or isinstance(time, ProcessingTime) else as_column(scan, time)
    # DataStream's watermark trails the greatest time by one millisecond more than the delay.
    delay_ms = None if inputs.watermark_ms is None or not isinstance(column, str) else inputs.watermark_ms + 1
    live = scan.source.live and (source is not None or delay_ms is not None)  # `advance` can stand in for a watermark
    return Stream(AssignWatermarks((node,), column, delay_ms, live, scan.reading, inputs.idle_ms))


def sql(
    text: str,
    /,
    *,
    watermark: Duration | None = None,
    tz: str | None = None,
    functions: Mapping[str, Any] | None = None,
    **tables: Any,
) -> Stream:
    """The results of a Flink SQL query or script. Each table is a stream, or anything that `read` takes.

    `watermark` is for the tables that declare none. `tz` is the job's zone: by default that of a table that is a
    stream, or of a frame's time column, or else UTC. `functions` are annotated functions and `Aggregate`s, by the
    names that the text calls them.
    """
    streams = statements(text, tables, functions, watermark=watermark, tz=tz)
    if not streams or (len(streams) > 1 and not all(stream.sink for stream in streams)):
        raise UsageError(
            f"sql() needs exactly one query, or any number of INSERTs, and this text has {len(streams)} statements "
            "that give rows. Give each query its own call."
        )
    return together(streams)


def together(inserts: list[Stream]) -> Stream:
    """A stream whose `write()` runs all of a script's INSERTs as one job."""
    return replace(inserts[0], beside=tuple(Output((stream.plan,), stream.sink) for stream in inserts[1:]))


def statements(
    text: str, tables: dict[str, Any], functions: Mapping[str, Any] | None = None, **reading: Any
) -> list[Stream]:
    """A stream for each query and INSERT of a script."""
    from panewise.sql.script import Statement, compile_script

    overrides = OVERRIDES.get()
    inputs = _Inputs(**{**reading, **overrides.reading})
    tables = {**tables, **overrides.tables}
    streams = [table for table in tables.values() if isinstance(table, Stream)]
    streaming = "proctime" in text.casefold()
    nodes = {
        name: _unstamped(table.plan) if isinstance(table, Stream) else inputs.scan(table, streaming=streaming)
        for name, table in tables.items()
    }

    def compiled_in(zone: str) -> list[Statement]:
        reading = replace(inputs.reading, zone=zone)
        return compile_script(
            text,
            nodes,
            watermark_ms=inputs.watermark_ms,
            zone=zone,
            reading=reading,
            idle_ms=inputs.idle_ms,
            functions=functions,
        )

    named = [scan.reading.zone for stream in streams for scan in scans(stream.plan) if scan.reading.zone != "UTC"]
    compiled = compiled_in(named[0] if named and not inputs.names_zone else inputs.reading.zone)
    if not (inputs.names_zone or named):  # only the plan tells which of a frame's columns is its time
        steps = [step for statement in compiled for step in walk(statement.root)]
        frames = [node for name, node in nodes.items() if not isinstance(tables[name], Stream)]
        zone = _frames_zone(frames, [step.time for step in steps if isinstance(step, AssignWatermarks)])
        compiled = compiled if zone == "UTC" else compiled_in(zone)
    settings = streams[0].settings if streams else Settings()
    return [Stream(statement.root, settings, statement.sink) for statement in compiled]


def _frames_zone(nodes: Iterable[Node], times: Iterable[object]) -> str:
    """The zone of the first of `times` that is a frame's column; or else the frames' only zone; or else UTC."""
    zones: dict[str, str | None] = {}
    for scan in (scan for node in nodes for scan in scans(node)):
        if isinstance(scan.source, FrameSource):
            zones = scan.source.zones() | zones
    of_times = [zones[time.casefold()] for time in times if isinstance(time, str) and time.casefold() in zones]
    found = set(filter(None, of_times[:1] or zones.values()))
    return zone_name(found.pop()) if len(found) == 1 else "UTC"


def _unstamped(node: Node) -> Node:
    """A stream that was read with no time leaves the choice of one to the query."""
    return node.inputs[0] if isinstance(node, AssignWatermarks) and node.time is None else node


class _Inputs:
    """The arguments that say how every input of a job is read, checked."""

    def __init__(self, watermark: Any = None, tz: Any = None, idle: Any = None, **spelling: Any) -> None:
        self.watermark_ms = None if watermark is None else millis(watermark, "watermark")
        self.idle_ms = None if idle is None else millis(idle, "idle", allow_zero=False)
        self.names_zone = tz is not None
        self.reading = replace(Reading(zone="UTC" if tz is None else zone_name(tz)), **spelling)
        if self.reading.time_unit not in (None, "s", "ms", "us", "ns"):
            raise UsageError(f"time_unit={self.reading.time_unit!r} is not known. Use 's', 'ms', 'us' or 'ns'.")

    def scan(self, source: Any, *, streaming: bool, **options: Any) -> Scan:
        if source is None and options.get("format"):
            raise UsageError(
                f"Pushed rows are taken as they are, so format={options['format']!r} needs a source, such as a "
                "generator of its messages."
            )
        watermarked = streaming or self.watermark_ms is not None
        if type(source).__module__.startswith("pyspark.") and getattr(source, "isStreaming", False):
            from panewise.engines.spark.inputs.base import SparkFrame

            source = SparkFrame(source)
        return Scan(
            (), Pushed() if source is None else source_for(source, watermarked=watermarked, **options), self.reading
        )
