"""A script's statements, in order: each changes the catalog or the settings, or becomes a plan."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from panewise.immutable import immutable
from panewise.plan.endpoints import Reading, Sink
from panewise.plan.node import Node, Scan, is_live
from panewise.planner.binder import declared_result
from panewise.sql.ddl.tables import Declared
from panewise.sql.parsing import syntax
from panewise.sql.parsing.parser import parse_script, room_to_nest
from panewise.sql.planner import Catalog, Planner, View, look_up
from panewise.sql.queries.relation import Context
from panewise.sql.queries.timing import Timing, Watermark
from panewise.sql.settings import Settings

_AS_WRITTEN = Reading()


@immutable
class Statement:
    root: Node
    sink: Sink | None  # None for a query, whose rows go wherever the caller wants


@room_to_nest()
def compile_script(
    text: str,
    tables: Mapping[str, Node],
    *,
    watermark_ms: int | None = None,
    zone: str = "UTC",
    reading: Reading = _AS_WRITTEN,
    idle_ms: int | None = None,
    functions: Mapping[str, Any] | None = None,
) -> list[Statement]:
    """A statement for each query and INSERT. `watermark_ms` is the delay for tables that declare none."""
    catalog: Catalog = {name.casefold(): node for name, node in tables.items()}
    settings, statements = Settings(zone), []
    for command in parse_script(text, functions):
        if isinstance(command, syntax.Setting):
            settings = settings.changed(command)
            continue
        if isinstance(command, syntax.CreateTable | syntax.CreateView | syntax.Drop):
            catalog = _changed(catalog, command)
            if not (isinstance(command, syntax.CreateTable) and command.query):
                continue
            command = syntax.Insert(syntax.Named(command.name, command.place), (), command.query)
        local = replace(reading, zone=settings.zone)
        planner = Planner(Context(settings, Timing(Watermark(None, watermark_ms), local, idle_ms)), local)
        if isinstance(command, syntax.Insert):
            target = look_up(catalog, command.target)
            if not isinstance(target, Declared):
                raise command.target.place.error(
                    f"INSERT needs a table from CREATE TABLE, and {command.target.name!r} is not one."
                )
            statements.append(
                Statement(*target.filled(command, planner.relation(command.query, catalog).node, local.zone))
            )
        else:
            statements.append(Statement(planner.relation(command, catalog).node, None))
        if is_live(statements[-1].root):  # so that a mistake need not wait for the first row
            declared_result(statements[-1].root)
    return statements


def _changed(catalog: Catalog, command: syntax.CreateTable | syntax.CreateView | syntax.Drop) -> Catalog:
    if isinstance(command, syntax.Drop):
        if not command.if_exists:
            look_up(catalog, command.table)
        return {name: entry for name, entry in catalog.items() if name != command.table.name.casefold()}
    name, place = (
        (command.name, command.place)
        if isinstance(command, syntax.CreateTable)
        else (command.view.alias, command.view.place)
    )
    existing = catalog.get(name.casefold())
    given = existing.source if isinstance(existing, Scan) and isinstance(command, syntax.CreateTable) else None
    if existing and not given:
        if command.if_absent:
            return catalog
        raise place.error(f"There is a table or view {name!r} already. Use another name, or DROP it first.")
    if isinstance(command, syntax.CreateView):
        return {**catalog, name.casefold(): View(command.view, catalog)}
    return {**catalog, name.casefold(): Declared(_inherited(command, catalog), given)}


def _inherited(table: syntax.CreateTable, catalog: Catalog) -> syntax.CreateTable:
    if not table.like:
        return table
    if not isinstance(model := look_up(catalog, table.like), Declared):
        raise table.like.place.error(f"LIKE needs a table from CREATE TABLE, and {table.like.name!r} is not one.")
    base, excluded = model.table, table.excluded
    dropped = {own.name for own in table.columns}
    dropped |= {own.name for own in base.columns if own.computed and "GENERATED" in excluded}
    dropped |= {own.name for own in base.columns if own.metadata and "METADATA" in excluded}
    inherited = [own for own in base.columns if own.name not in dropped or not (own.computed or own.metadata)]
    return replace(
        table,
        columns=(*inherited, *table.columns),
        watermark=table.watermark or (None if "WATERMARKS" in excluded else base.watermark),
        primary_key=table.primary_key or (() if "CONSTRAINTS" in excluded else base.primary_key),
        partitioned_by=table.partitioned_by or (() if "PARTITIONS" in excluded else base.partitioned_by),
        options=table.options if "OPTIONS" in excluded else base.options | table.options,
    )
