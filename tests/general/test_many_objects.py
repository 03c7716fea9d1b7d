"""Many of Python's objects at once go through kernels. The results are those of a few at a time."""

import random
import subprocess
import sys
import weakref
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import IntEnum
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

from panewise import PanewiseError, Tumbling, read
from panewise.columns import objects

T0, COUNT = 1_700_000_000_000, 3000
NIGHT = datetime(2026, 11, 1, 1, 30, tzinfo=ZoneInfo("America/New_York"))


class Level(IntEnum):
    HIGH = 7


@dataclass
class Point:
    ts: int
    v: int


COLUMNS = {
    "integers": [0, -1, 5, 2**63 - 1, -(2**63)],
    "too large": [1, 2**63],
    "floats": [0.5, -0.0, float("inf"), 1e300],
    "both": [1, 2.5, -(2**53)],
    "both, but inexact": [2**53 + 1, 2.5],
    "text": ["", "a", "北京", "\0", "x" * 200],
    "half a pair": ["a", "\udc80"],
    "flags": [True, False],
    "flags and numbers": [True, 3],
    "text and numbers": ["a", 3],
    "others": [Decimal("1.5"), 2, Level.HIGH],
    "nested": [{"a": 1}, {"a": None, "b": "x"}],
    "nothing": [None],
    "times": [datetime(2026, 3, 14, 9, 30, 1, 5), datetime(1969, 12, 31, 23, 59, 59, 999_999), datetime.min],
    "instants": [datetime(1950, 1, 1, tzinfo=UTC), *(NIGHT.replace(fold=fold) for fold in (0, 1))],
    "times and instants": [datetime(2026, 3, 14), NIGHT],
}


def both_ways(job, monkeypatch):
    quick = job()
    with monkeypatch.context() as patch:
        for module in list(sys.modules.values()):
            if getattr(module, "__name__", "").startswith("panewise.") and "MANY_OBJECTS" in vars(module):
                patch.setattr(module, "MANY_OBJECTS", 10**9)
        return quick, job()


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("name", COLUMNS)
def test_dicts_make_the_same_columns(name, gaps, monkeypatch):
    rng = random.Random(name)
    shapes = [{"v": value} for value in COLUMNS[name]] + ([{"v": None}, {}] if gaps else [])
    rows = [{"n": index, **rng.choice(shapes)} for index in range(COUNT)]

    quick, slow = both_ways(lambda: read(iter(rows)).to_arrow(), monkeypatch)
    assert objects.MANY_OBJECTS < len(quick) == COUNT
    assert quick.equals(slow)


@pytest.mark.parametrize("watermark", [None, "1s"])
def test_a_generator_may_reuse_its_dict_and_mix_in_other_rows(watermark):
    def rows():
        row = {}
        for index in range(50_000):
            row.update(ts=T0 + index, v=index)
            if index % 7001 == 7000:
                yield Point(**row) if index % 2 else pa.table({name: [value] for name, value in row.items()})
            else:
                yield row if index % 3 else dict(row)

    assert read(rows(), time="ts", watermark=watermark).to_arrow()["v"].to_pylist() == list(range(50_000))


@pytest.mark.parametrize("watermark", [None, "1s"])
def test_a_generator_that_fails_late_is_blamed(watermark):
    def rows():
        yield from ({"ts": T0 + index} for index in range(20_000))
        raise KeyError("gone")

    with pytest.raises(PanewiseError, match=r"The iterator of rows raised KeyError\('gone'\)"):
        read(rows(), time="ts", watermark=watermark).to_arrow()


def test_a_program_can_end_while_its_generator_runs():
    program = """
from itertools import count
from panewise import read
def rows():
    for index in count():
        yield {"ts": 1_700_000_000_000 + index}
        while index > 20_000:
            pass
for number, _ in enumerate(read(rows(), time="ts", watermark="1s")):
    if number == 20_000:
        break
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=100).returncode == 0


SHARED = {}


def reusing(row):
    SHARED.update(row)
    return SHARED


def with_shared_list(row):
    SHARED.setdefault("seen", [0])[0] = row["n"]
    return {"n": row["n"], "seen": SHARED["seen"] if row["n"] > 40_000 else None}


def failing(row):
    if row["n"] % 9001 == 9000:
        raise (StopIteration if row["n"] % 2 else ValueError)("no")
    return row


MAPS = {
    "same": lambda row: row,
    "reused": reusing,
    "a list that changes": with_shared_list,
    "reordered": lambda row: dict(reversed(row.items())) if row["n"] > 35_000 else row,
    "widened": lambda row: {**row, "n": float(row["n"]) if row["n"] > 40_000 else row["n"]},
    "new field": lambda row: {**row, "w": 1} if row["n"] == 40_000 else row,
    "other field": lambda row: {"n": row["n"], "w" if row["n"] == 40_000 else "k": row["k"]},
    "nulls": lambda row: {**row, "k": row["k"].upper() if row["n"] % 5 else None},
    "times": lambda row: {"at": NIGHT + timedelta(seconds=row["n"]), "day": datetime(1960, 1, 1 + row["n"] % 9)},
    "too large": lambda row: {**row, "n": 2**70 if row["n"] == 40_000 else row["n"]},
    "no dict": lambda row: 5 if row["n"] == 40_000 else row,
    "failing": failing,
}


@pytest.mark.parametrize("name", MAPS)
def test_map_gives_the_same_rows_and_calls_once_for_each(name, monkeypatch):
    table = pa.table({"n": range(45_000), "k": [f"k{index % 900}" for index in range(45_000)]})

    def job():
        SHARED.clear()
        calls, rejects = [], []
        stream = read(table).map(lambda row: calls.append(row["n"]) or MAPS[name](row))
        rows = list(stream.configure(on_error="reject", rejects=rejects.append))
        assert calls == list(range(45_000))
        assert len(rows) + len(rejects) == 45_000
        return rows, [(reject.position, reject.detail) for reject in rejects]

    quick, slow = both_ways(job, monkeypatch)
    assert quick == slow


def test_a_lambda_may_begin_to_give_coroutines_late():
    async def doubled(row):
        return {"n": 2 * row["n"]}

    def at_first(row):
        return doubled(row) if row["n"] > 39_900 else {"n": 2 * row["n"]}

    stream = read(pa.table({"n": range(40_000)})).map(at_first)
    assert [row["n"] for row in stream] == list(range(0, 80_000, 2))


def test_no_object_is_kept_or_freed_too_soon():
    class Text(str):
        pass

    text, made = "".join(["un", "interned"]), []

    def tagged(row):
        made.append(weakref.ref(own := Text("x")))
        return {"n": row["n"], "text": own if row["n"] % 20_000 == 19_999 else text}

    def job():
        return len(read({"n": index, "text": text} for index in range(70_000)).map(tagged).to_arrow())

    job()
    before = sys.getrefcount(text)
    assert job() == 70_000
    assert abs(sys.getrefcount(text) - before) < 100
    assert sum(ref() is not None for ref in made) < 3


@pytest.mark.parametrize("zone", ["UTC", "America/New_York", "+05:30"])
@pytest.mark.parametrize("start", ["2026-10-31", "1969-12-30", "2024-02-27"])
def test_functions_get_the_times_as_they_are(zone, start):
    first = datetime.fromisoformat(start).replace(tzinfo=UTC)
    times = [first + timedelta(microseconds=123_456_789 * index) for index in range(COUNT)]
    own = datetime.strptime(zone, "%z").tzinfo if zone[0] == "+" else ZoneInfo(zone)
    stream = read(pa.table({"ts": pa.array(times, pa.timestamp("us", zone))}))

    shown = [row["text"] for row in stream.map(lambda row: {"text": row["ts"].isoformat()})]
    assert shown == [time.astimezone(own).isoformat() for time in times]


@pytest.mark.parametrize("texts", [["", "é", "窗口", "a\0b", "x" * 100], [""], ["a", None]])
@pytest.mark.parametrize("step", ["reduce", "process"])
def test_a_window_function_gets_each_row_whole_and_in_order(texts, step):
    rows = [{"ts": T0 + n, "k": n % 3, "n": n, "text": texts[n % len(texts)], "tags": [n]} for n in range(COUNT)]
    seen = {}

    def fold(first, second):
        seen.update({row["n"]: dict(row) for row in (first, second)})
        assert first["n"] + 3 == second["n"]
        return second

    def look(window, held):
        seen.update({row["n"]: row for row in held})
        assert [row["n"] for row in held] == list(range(held[0]["n"], held[-1]["n"] + 1, 3))

    windows = read(pa.Table.from_pylist(rows), time="ts").key_by("k").window(Tumbling("1s"))
    list(windows.reduce(fold) if step == "reduce" else windows.process(look))
    assert [seen[n] for n in range(COUNT)] == [
        row | {"ts": datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=row["ts"])} for row in rows
    ]
