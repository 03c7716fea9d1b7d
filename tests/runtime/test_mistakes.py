"""What people naturally write either works, or is refused before it does harm."""

import shutil
import signal
import sqlite3
from datetime import UTC
from pathlib import Path
from uuid import UUID
from zoneinfo import ZoneInfo

import duckdb
import pandas as pd
import pytest

from panewise import PanewiseError, Tumbling, agg, read, triggers

ROWS = [{"ts": 1_700_000_000 + second, "n": n} for second, n in [(1, 2), (22, 3), (2, 4)]]
CSV = "ts,n\n" + "".join(f"{row['ts']},{row['n']}\n" for row in ROWS)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def totals(source=ROWS, **options):
    return read(source, time="ts", **options).window(Tumbling("10s")).aggregate(total=agg.sum("n"))


@pytest.mark.parametrize(
    ("source", "output", "rejects", "message"),
    [
        ("in.csv", "./in.csv", None, "output in.csv is also read"),
        ("*.csv", "in.csv", None, r"also read, as \*.csv"),
        ("in.csv?follow=true", "in.csv", None, "also read"),
        ("in.csv", "out.csv", "in.csv", "rejects file in.csv is also read"),
        ("in.csv", "out.jsonl", "out.jsonl", "both the output and the rejects"),
    ],
)
def test_a_job_does_not_write_over_its_own_files(source, output, rejects, message):
    Path("in.csv").write_text(CSV)
    with pytest.raises(PanewiseError, match=message):
        totals(source, watermark="0s").configure(rejects=rejects).write(output)
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"in.csv": CSV}


def test_results_and_rejects_can_share_a_device():
    assert totals(watermark="0s").configure(rejects="/dev/null").write("/dev/null").rejected == 1


def run_until_stopped(target, checkpoint):
    def rows():
        yield from ROWS

    def stop(reject):
        signal.raise_signal(signal.SIGTERM)

    with pytest.raises(SystemExit):
        totals(rows(), watermark="0s").configure(checkpoint=checkpoint, rejects=stop).write(target)


@pytest.mark.parametrize("target", ["out/", "out.csv", "sqlite:///out.db"])
def test_a_job_resumed_from_another_folder_does_not_split_its_output(target, tmp_path, monkeypatch):
    run_until_stopped(target, "saved")
    Path("other").mkdir()
    monkeypatch.chdir("other")
    with pytest.raises(PanewiseError, match="same working directory"):
        totals(iter([]), watermark="0s").configure(checkpoint=tmp_path / "saved").write(target)
    assert not list(Path().iterdir())


def test_a_job_can_be_moved_with_its_output(tmp_path, monkeypatch):
    Path("old").mkdir()
    monkeypatch.chdir("old")
    run_until_stopped("sqlite:///out.db", "saved")
    monkeypatch.chdir(shutil.move(tmp_path / "old", tmp_path / "new"))
    totals(iter([]), watermark="0s").configure(checkpoint="saved").write("sqlite:///out.db")
    assert sqlite3.connect("out.db").execute("SELECT total FROM results").fetchall() == [(2,), (3,)]


@pytest.mark.parametrize(("zone", "name"), [(ZoneInfo("Asia/Tokyo"), "Asia/Tokyo"), (UTC, "UTC")])
def test_a_zone_can_be_an_object(zone, name):
    def days(tz):
        return read(ROWS, time="ts", tz=tz).window(Tumbling("1d", tz=tz)).aggregate(n=agg.count()).to_arrow()

    assert days(zone) == days(name)


def test_a_duckdb_relation_is_a_frame():
    relation = duckdb.connect().sql("SELECT 1700000001 + 10 * range AS ts, range AS n FROM range(3)")
    assert [row["total"] for row in totals(relation)] == [0, 1, 2]


@pytest.mark.parametrize("frame", [list, pd.DataFrame])
def test_a_uuid_can_be_a_key(frame):
    rows = frame([{**row, "id": id} for row, id in zip(ROWS, [UUID(int=1), None, UUID(int=1)], strict=True)])
    counts = read(rows, time="ts").key_by("id").window(Tumbling("1h")).aggregate(n=agg.count())
    assert {row["id"]: row["n"] for row in counts} == {str(UUID(int=1)): 2, None: 1}


def test_the_nulls_of_pandas_are_null_in_dicts():
    assert [row["total"] for row in totals([*ROWS, {"ts": ROWS[0]["ts"], "n": pd.NA}])] == [6, 3]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda rows: rows.select(["ts", "n"]), "separate arguments"),
        (lambda rows: rows.select(), "needs columns"),
        (lambda rows: rows.select(len), "a name for each function"),
        (lambda rows: rows.filter(None), "None is not a column"),
        (lambda rows: rows.map("n + 1"), r"map\(\) takes a function"),
        (lambda rows: rows.configure(checkpoint=True), "checkpoint=True must be a path"),
        (lambda rows: rows.configure(rejects=[]), "a path or a function"),
        (lambda rows: rows.window(Tumbling("1s"), trigger=triggers.Count), "not a trigger until it is called"),
        (lambda rows: rows.window(Tumbling("1s"), evictor=3), "evictor=3 is not an evictor"),
        (lambda rows: rows.window(Tumbling("1s")).aggregate(agg.count()), "each with a name"),
        (lambda rows: rows.window(Tumbling("1s")).aggregate(n=agg.count), "n=count is not an aggregate until"),
        (lambda rows: rows.window(Tumbling("1s")).aggregate(n=object()), "inherits from panewise.Aggregate"),
    ],
)
def test_a_wrong_argument_is_named_at_once(mistake, message):
    with pytest.raises(PanewiseError, match=message):
        mistake(read(ROWS, time="ts"))
