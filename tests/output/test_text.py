"""How values are spelled in JSON Lines, CSV and the table."""

import csv
import io
import json
import os
import pty
import random
import struct
import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from support.delivering import deliver

from panewise import PanewiseError, read

AWKWARD = ['"', ",", ";", "\n", "\r", "\t", "\\", "\0", "\x1b", " ", "a", "7", "中", "😀", "\u2028", "'"]


def spelled(capsys, column):
    deliver(None, {"v": column}, format="jsonl")
    return [line.removeprefix('{"v":').removesuffix("}") for line in capsys.readouterr().out.split("\n")[:-1]]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (
            pa.array([0, 1500, None, -1], pa.timestamp("ms")),
            '"1970-01-01T00:00:00" "1970-01-01T00:00:01.500" null "1969-12-31T23:59:59.999"',
        ),
        (
            pa.array([1, 1000], pa.timestamp("ns", "UTC")),
            '"1970-01-01T00:00:00.000000001+00:00" "1970-01-01T00:00:00.000001+00:00"',
        ),
        (pa.array([0], pa.timestamp("s", "-03:30")), '"1969-12-31T20:30:00-03:30"'),
        (pa.array([1.0, -0.0, 0.1, 1e12, 1e300, None]), "1.0 -0.0 0.1 1000000000000.0 1e+300 null"),
        (pa.array([float("nan"), float("inf"), float("-inf"), 2.5]), '"NaN" "Infinity" "-Infinity" 2.5'),
        (pa.array([0.1], pa.float32()), "0.1"),
        (pa.array([Decimal("12.50"), Decimal("-0.01")]), "12.50 -0.01"),
        (
            pa.array([Decimal(0), Decimal("-1e-8"), None, Decimal(10**20)], pa.decimal128(38, 8)),
            f"0.00000000 -0.00000001 null {10**20}.00000000",
        ),
        (pa.array([2**64 - 1], pa.uint64()), str(2**64 - 1)),
        (pa.array([True, None]), "true null"),
        (pa.array([date(2026, 3, 14)]), '"2026-03-14"'),
        (pa.array([time(9, 30)], pa.time32("s")), '"09:30:00"'),
        (pa.array([timedelta(seconds=90), timedelta(milliseconds=-500)]), '"PT90S" "PT-0.500S"'),
        (pa.array([b"\xff\0", None]), '"/wA=" null'),
        (pa.array(["a", None, "a"]).dictionary_encode(), '"a" null "a"'),
        (pa.array([[9], [1, None], None, []])[1:], "[1,null] null []"),
        (pa.array([{"a": ['"'], "b": 1.0}, None]), '{"a":["\\""],"b":1.0} null'),
        (
            pa.array([[(0, 0)], [(1, 2), (3, None)], None, []], pa.map_(pa.int8(), pa.int8()))[1:],
            '{"1":2,"3":null} null {}',
        ),
        (pa.array([[], []], pa.list_(pa.timestamp("ms"))), "[] []"),
        (pa.nulls(1), "null"),
    ],
)
def test_values_in_json(capsys, column, expected):
    assert spelled(capsys, column) == expected.split()


@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Kathmandu", "Australia/Lord_Howe", "UTC"])
def test_instants_are_written_in_their_zone_as_python_writes_them(capsys, zone):
    rng = random.Random(zone)
    seconds = [rng.randrange(-(3 * 10**9), 5 * 10**9) for _ in range(40)] + [*range(1730608200, 1730619000, 1800)]
    seconds = [second for second in seconds for _ in range(rng.randint(1, 3))]
    expected = [datetime.fromtimestamp(second, UTC).astimezone(ZoneInfo(zone)).isoformat() for second in seconds]
    assert list(map(json.loads, spelled(capsys, pa.array(seconds, pa.timestamp("s", zone))))) == expected


def test_floats_read_back_exactly(capsys):
    rng = random.Random(1)
    floats = [struct.unpack("d", rng.randbytes(8))[0] for _ in range(2000)] + [2.0**power for power in range(70)]
    floats = [value for value in floats if value == value]
    assert list(map(json.loads, spelled(capsys, pa.array(floats)))) == floats


@pytest.mark.parametrize("seed", range(5))
def test_any_text_reads_back_from_json_and_exact_csv(tmp_path, seed):
    rng = random.Random(seed)
    names = ['a"b', "c,\nd"]
    rows = [{name: "".join(rng.choices(AWKWARD, k=rng.randrange(4))) for name in names} for _ in range(300)]
    read(pa.Table.from_pylist(rows)).write(tmp_path / "out.jsonl")
    read(pa.Table.from_pylist(rows)).write(tmp_path / "out.csv", exact=True, delimiter=",;\t|a"[seed])
    assert list(map(json.loads, (tmp_path / "out.jsonl").read_bytes().splitlines())) == rows
    text = io.StringIO((tmp_path / "out.csv").read_bytes().decode(), newline="")
    assert list(csv.DictReader(text, delimiter=",;\t|a"[seed])) == rows


def test_csv_tells_null_from_text(capsys):
    table = pa.table({"k": ["", None, "NA"], "n": [1, 2, None]})
    read(table).print(format="csv")
    read(table).write(None, format="csv", null="NA", header=False)
    assert capsys.readouterr().out == 'k,n\n"",1\n,2\nNA,\n' + ',1\nNA,2\n"NA",NA\n'


def test_only_a_csv_file_neutralises_formulas(tmp_path, capsys):
    risky, harmless = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t1", "＝1"], ["-5", "+1.5e3", "a=b", "-", "x;=1"]
    stream = read(pa.table({"=name": risky + harmless, "n": [-1] * 12}))
    stream.write(tmp_path / "people.csv")
    assert "8 CSV values" in capsys.readouterr().err
    written = (tmp_path / "people.csv").read_text()
    assert list(csv.reader(io.StringIO(written))) == [
        ["'=name", "n"],
        *[["'" + text, "-1"] for text in risky],
        *[[text, "-1"] for text in harmless],
    ]
    assert '"x;=1"' in written

    stream.write(f"{tmp_path}/parts/", format="csv")
    stream.print(format="csv")
    (part,) = (tmp_path / "parts").iterdir()
    exact = "=name,n\n" + "".join(f"{text},-1\n" for text in risky + harmless)
    assert part.read_text() == capsys.readouterr().out == exact


def test_table_lines_up_wide_characters_and_shows_controls(capsys):
    read(pa.table({"key": ["中文", "\x1b[2J\n", "[b]x[/b]", None], "n": [1, 20, 300, 4]})).print(format="table")
    assert capsys.readouterr().out.splitlines() == [
        "key            n",
        "-----------  ---",
        "中文           1",
        "\\u001b[2J\\n   20",
        "[b]x[/b]     300",
        "NULL           4",
    ]


@pytest.mark.parametrize(("format", "expected"), [(None, "k\r\n----------"), ("csv", "k\r\n\\u001b")])
def test_a_terminal_gets_a_table_and_never_an_escape_code(format, expected):
    screen, terminal = pty.openpty()
    job = f"import panewise; panewise.read([{{'k': '\\x1b[2J\\x9b'}}]).print(format={format!r})"
    subprocess.run([sys.executable, "-c", job], stdout=terminal, check=True)
    shown = os.read(screen, 1000).decode()
    os.close(screen), os.close(terminal)
    assert shown.startswith(expected)
    assert "\\u001b[2J\\u009b" in shown


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("out.xlsx", {}, "does not tell the format"),
        ("out", {"format": "parqet"}, "Did you mean 'parquet'"),
        ("out.csv", {"delimeter": ";"}, "Did you mean 'delimiter'"),
        ("out.csv", {"delimiter": "||"}, "one ASCII character"),
        ("out.jsonl", {"header": False}, "not an option"),
        ("s3://key:hunter2@bucket/x", {}, r"cannot be written to s3://\. "),
        ("sqlite:///x.db", {"format": "csv"}, "Leave the format out"),
    ],
)
def test_mistakes_are_named(tmp_path, monkeypatch, target, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(PanewiseError, match=message):
        read([{"a": 1}]).write(target, **options)
    assert not list(tmp_path.iterdir())
