"""Folders named `region=eu`, as Hive, Spark and Flink write them, are columns of the files within.

So are a file's own path and name, where a table declares them.
"""

import glob
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from panewise.columns.arrays import Ints, column_of
from panewise.columns.required import RequiredColumns
from panewise.columns.values import bare_field, batch_of, text_column, unread
from panewise.connectors.formats.cutter import Parse
from panewise.connectors.sources.options import Options
from panewise.operators.contract import Original
from panewise.plan.endpoints import Parsed

FILE_METADATA: dict[str, Callable[[str], str]] = {"file.path": os.path.abspath, "file.name": os.path.basename}
_NULLS = ("__HIVE_DEFAULT_PARTITION__", "__DEFAULT_PARTITION__")
SHORTENED = "%7E"  # marks a folder whose value is too long for its name. No other value is escaped so
VALUE_FILE = "_VALUE"  # holds that value


def root_of(pattern: str) -> str:
    """What a path, glob or folder names outright. Only the folders below it are columns."""
    if not os.path.exists(pattern):
        pattern = str(Path(*takewhile(lambda part: not glob.has_magic(part), Path(pattern).parts)))
    return os.path.abspath(pattern)


def with_folders(parse: Parse, path: str, options: Options, required: RequiredColumns) -> Parse:
    if options.file_columns:
        facts = {name: FILE_METADATA[key](path) for name, key in options.file_columns}
        parse = partial(_parse, partial(_without, parse, set(facts)), facts, required)
    if (root := options.root) is None or "=" not in path:
        return parse
    values: dict[str, str | None] = {}
    for folder in reversed(Path(os.path.relpath(path, root)).parents):
        name, is_, value = folder.name.partition("=")
        if SHORTENED in value and (whole := root / folder / VALUE_FILE).exists():
            values[unquote(name)] = whole.read_bytes().decode()
        elif name and is_:
            values[unquote(name)] = None if value in _NULLS else unquote(value)
    return partial(_parse, parse, values, required) if values else parse


def _without(parse: Parse, names: set[str]) -> Parsed:
    parsed, folded = parse(), set(map(str.casefold, names))
    columns = zip(parsed.rows.schema, parsed.rows.columns, strict=True)
    return replace(
        parsed, rows=batch_of([own for own in columns if own[0].name.casefold() not in folded], len(parsed.rows))
    )


def _repeated(value: str | None, count: int) -> pa.Array:
    return text_column([value or ""], np.array([value is not None])).take(column_of(np.zeros(count, np.int32)))


def _parse(parse: Parse, values: Mapping[str, str | None], required: RequiredColumns) -> Parsed:
    parsed = parse()
    rows, count = parsed.rows, len(parsed.rows)
    own = {name.casefold() for name in rows.schema.names}
    values = {name: value for name, value in values.items() if name.casefold() not in own}
    added = [
        unread(name, count) if required.hint_for(name) is None else (bare_field(name, "."), _repeated(value, count))
        for name, value in values.items()
    ]

    def origin(indices: Ints) -> list[Original]:
        return [
            Original(each.position, each.content | values) if isinstance(each.content, dict) else each
            for each in parsed.origin(indices)
        ]

    return replace(parsed, rows=batch_of([*zip(rows.schema, rows.columns, strict=True), *added], count), origin=origin)
