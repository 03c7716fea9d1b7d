"""Compare panewise with the values in expressions.jsonl or formats.jsonl, and list those that differ from Flink's."""

import argparse
import json
import math
import sys
import tempfile
from collections.abc import Iterator
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

import panewise
from panewise.errors import InputError

sys.path.insert(0, str(Path(__file__).resolve().parent))
from format_cases import line

FAILS = {"fails": True}
REFUSED = {"refused": True}
PER_QUERY = 40


class Difference(NamedTuple):
    case: str  # an expression, or a format and a type
    at: int | str  # the id of the row, or the field as it is written
    flink: Any
    ours: Any


def recording(path: Path) -> list[Any]:
    return [json.loads(text) for text in path.read_text(encoding="utf-8").splitlines()]


def as_recorded(value: Any, kind: pa.DataType) -> Any:
    if value is None:
        return None
    if pa.types.is_map(kind):
        return {"map": {str(key): as_recorded(item, kind.item_type) for key, item in dict(value).items()}}
    if pa.types.is_struct(kind):
        return [as_recorded(value[member.name], member.type) for member in kind]
    if isinstance(value, list):
        return [as_recorded(item, kind.value_type) for item in value]
    if isinstance(value, datetime):
        text = (value.astimezone(UTC) if value.tzinfo else value).isoformat("T", "microseconds")
        return text.replace("+00:00", "Z")
    if isinstance(value, time):
        return value.isoformat("milliseconds")
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, Decimal):
        return format(value, "f")
    return value.isoformat() if isinstance(value, date) else value.hex() if isinstance(value, bytes) else value


def same(flink: Any, ours: Any) -> bool:
    if type(flink) is float and type(ours) is float:
        return math.isclose(flink, ours, rel_tol=1e-12)
    return json.dumps(flink, sort_keys=True) == json.dumps(ours, sort_keys=True)


def columns(table: str, lines: list[str], form: str, items: list[str], zone: str = "UTC") -> list[list[Any]]:
    """The value of each item for each line."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"t.{form}")
        path.write_text("".join(text + "\n" for text in lines), encoding="utf-8")
        script = f"""SET 'table.local-time-zone' = '{zone}';
            CREATE TABLE t ({table}) WITH ('connector' = 'filesystem', 'format' = '{form}', 'path' = '{path}');
            SELECT id, {", ".join(f"{item} AS c{index}" for index, item in enumerate(items))} FROM t"""
        results = panewise.sql(script).configure(rejects=lambda reject: None).to_arrow()
    return [[as_recorded(value, column.type) for value in column.to_pylist()] for column in results.columns[1:]]


def evaluated(table: dict, cases: list[dict]) -> list[list[Any]]:
    """Each expression's value for each row. What fails is split, first by expression and then by row."""
    rows, items = table["rows"], [case["sql"] for case in cases]
    try:
        return columns(table["columns"], list(map(json.dumps, rows)), "json", items, table["zone"])
    except panewise.PanewiseError as error:
        if len(cases) > 1:
            return evaluated(table, cases[: len(cases) // 2]) + evaluated(table, cases[len(cases) // 2 :])
        if not isinstance(error, InputError):
            return [[REFUSED] * len(rows)]
    if len(rows) == 1:
        return [[FAILS]]
    return [[evaluated(table | {"rows": [row]}, cases)[0][0] for row in rows]]


def expression_differences(table: dict, cases: list[dict]) -> Iterator[Difference]:
    cases = sorted((case for case in cases if "values" in case), key=lambda case: FAILS in case["values"])
    for first in range(0, len(cases), PER_QUERY):
        some = cases[first : first + PER_QUERY]
        for case, values in zip(some, evaluated(table, some), strict=True):
            for row, (flink, ours) in enumerate(zip(case["values"], values, strict=True)):
                if not same(flink, ours):
                    yield Difference(case["sql"], row, flink, ours)


def decoded(case: dict, fields: list[str]) -> list[Any]:
    """The value of each field."""
    lines = [line(case["format"], number, field) for number, field in enumerate(fields)]
    try:
        return columns(f"id INT, v {case['type']}", lines, case["format"], ["v"])[0]
    except InputError:
        return [FAILS] * len(fields)


def format_differences(case: dict) -> Iterator[Difference]:
    for field, flink in zip(case["fields"], case["values"], strict=True):
        if not same(flink, ours := decoded(case, [field])[0]):
            yield Difference(f"{case['format']} {case['type']}", field, flink, ours)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    cases = recording(parser.parse_args().file)
    if "rows" in cases[0]:
        table, *cases = cases
        differences = list(expression_differences(table, cases))
        total, unrun = len(cases), sum("values" not in case for case in cases)
        differing = len({difference.case for difference in differences})
    else:
        differences = [difference for case in cases for difference in format_differences(case)]
        total, unrun, differing = sum(len(case["fields"]) for case in cases), 0, len(differences)
    for difference in differences:
        print(json.dumps(difference, ensure_ascii=False))
    print(f"{total - unrun - differing} equal, {differing} differ, {unrun} refused by Flink")
    return 1 if differences else 0


if __name__ == "__main__":
    sys.exit(main())
