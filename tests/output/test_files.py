"""Files, part files and pipes."""

import json
import os
import random
import resource
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from support.delivering import deliver, opened

from panewise import PanewiseError, read

FORMATS = ["jsonl", "csv", "parquet"]
ROWS = [{"k": "a", "n": 1}, {"k": "b", "n": 2}]


def rows_in(path):
    if path.suffix == ".jsonl":
        return list(map(json.loads, path.read_bytes().splitlines()))
    return (pq.read_table if path.suffix == ".parquet" else pyarrow.csv.read_csv)(path).to_pylist()


@pytest.mark.parametrize("format", FORMATS)
def test_a_failed_job_leaves_the_old_file_and_nothing_else(tmp_path, format):
    def failing():
        yield from ROWS * 50_000
        raise ZeroDivisionError

    target = tmp_path / f"out.{format}"
    read(ROWS).write(target)
    with pytest.raises((ZeroDivisionError, PanewiseError)):
        read(failing()).write(target)
    assert rows_in(target) == ROWS
    assert list(tmp_path.iterdir()) == [target]


@pytest.mark.parametrize("format", FORMATS)
def test_a_file_that_cannot_grow_is_an_error_and_spares_the_old_one(tmp_path, format):
    target = tmp_path / f"out.{format}"
    read(ROWS).write(target)
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, usual[1]))
    try:
        with pytest.raises(PanewiseError, match=r"Cannot write to .*out\..*too large"):
            deliver(target, {"x": [n / 7 for n in range(10_000)]})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert rows_in(target) == ROWS
    assert list(tmp_path.iterdir()) == [target]


def test_a_link_is_written_through_and_permissions_stay(tmp_path):
    real, link = tmp_path / "real.jsonl", tmp_path / "link.jsonl"
    real.touch(0o600)
    link.symlink_to(real)
    read(ROWS).write(link)
    assert link.is_symlink() and rows_in(real) == ROWS
    assert stat.S_IMODE(real.stat().st_mode) == 0o600


@pytest.mark.parametrize("format", FORMATS)
def test_a_fifo_is_written_to_and_not_replaced(tmp_path, format):
    os.mkfifo(fifo := tmp_path / f"pipe.{format}")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(fifo.read_bytes)
        read(ROWS).write(fifo)
    (copy := tmp_path / f"copy.{format}").write_bytes(received.result())
    assert rows_in(copy) == ROWS and fifo.is_fifo()


def test_dev_stdout_appends_to_a_redirected_file_without_importing_pandas(tmp_path):
    (log := tmp_path / "log.jsonl").write_text('{"k":"before"}\n')
    job = f"import panewise, sys; panewise.read({ROWS}).write('/dev/stdout'); assert 'pandas' not in sys.modules"
    with log.open("a") as out:
        subprocess.run([sys.executable, "-c", job], stdout=out, check=True)
    assert rows_in(log) == [{"k": "before"}, *ROWS]


def test_a_closed_pipe_is_not_turned_into_a_message(monkeypatch):
    reading, writing = os.pipe()
    os.close(reading)
    with suppress(BrokenPipeError), open(writing, "w") as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        with pytest.raises(BrokenPipeError):
            deliver(None, {"a": [1]})


@pytest.mark.parametrize("format", FORMATS)
def test_no_results_make_a_readable_empty_file(tmp_path, format):
    deliver(target := tmp_path / f"out.{format}", {"k": pa.array([], pa.string()), "n": pa.array([], pa.int64())})
    assert rows_in(target) == []
    assert format == "jsonl" or duckdb.sql(f"FROM '{target}'").columns == ["k", "n"]


def test_parquet_follows_columns_that_appear_and_widen(tmp_path):
    first = {"late": [None], "float": [1], "text": [7], "huge": [2**60 + 1], "nested": [{"a": 1}]}
    second = {"late": [True], "float": [2.5], "text": ["007"], "huge": [0.5], "nested": [{"a": 1.5}], "new": ["x"]}
    deliver(tmp_path / "out.parquet", first, second)
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == {
        "late": [None, True],
        "float": [1.0, 2.5],
        "text": ["7", "007"],
        "huge": [str(2**60 + 1), "0.5"],
        "nested": [{"a": 1.0}, {"a": 1.5}],
        "new": [None, "x"],
    }
    assert len(list(tmp_path.iterdir())) == 1


def test_a_csv_file_gets_one_header_for_columns_that_appear(tmp_path):
    deliver(tmp_path / "out.csv", {"a": ['x\n"y']}, {"a": ["z"], "b": [1]}, {"c": [2], "a": ["w"]})
    assert (tmp_path / "out.csv").read_text() == 'a,b,c\n"x\n""y",,\nz,1,\nw,,2\n'


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("size", [3, 12_000])
def test_a_checkpointed_file_takes_each_epoch_once(tmp_path, format, size):
    rng, target, folder = random.Random(size), tmp_path / f"out.{format}", tmp_path / "state"
    epochs = {
        epoch: [{"k": f"key number {epoch}", "x": rng.random()} for _ in range(size * (epoch != 1))]
        for epoch in (1, 2, 5, 6)
    }
    schema = pa.schema({"k": pa.string(), "x": pa.float64()})
    for last in epochs:
        with opened(target, folder=folder) as writer:
            for epoch in filter(lambda epoch: epoch <= last, epochs):
                writer.publish(epoch, [pa.RecordBatch.from_pylist(epochs[epoch], schema)])
            assert writer.published() == last
        (draft,) = tmp_path.glob(".out*")
        with draft.open("ab") as file:
            file.write(b"the torn start of an epoch")
        assert not target.exists()
    for _ in range(2):
        with opened(target, folder=folder) as writer:
            writer.finish()
    expected = [row for rows in epochs.values() for row in rows]
    assert rows_in(target) == expected
    assert not list(tmp_path.glob(".out*"))
    if format == "parquet":
        assert pl.read_parquet(target).to_dicts() == expected
        assert duckdb.sql(f"FROM '{target}'").fetchall() == [tuple(row.values()) for row in expected]


def test_a_lost_draft_is_noticed(tmp_path):
    with opened(tmp_path / "out.csv", folder=tmp_path / "state") as writer:
        writer.publish(1, [pa.RecordBatch.from_pylist(ROWS)])
    next(tmp_path.glob(".out*")).unlink()
    with pytest.raises(PanewiseError, match="missing or cut short"):
        opened(tmp_path / "out.csv", folder=tmp_path / "state")


@pytest.mark.parametrize("format", FORMATS)
def test_jobs_share_a_folder_of_parts(tmp_path, format):
    for _ in range(2):
        read(ROWS).write(f"{tmp_path}/", format=format)
    assert [rows_in(part) for part in tmp_path.iterdir()] == [ROWS, ROWS]
    assert {part.suffix for part in tmp_path.iterdir()} == {f".{format}"}


def test_a_part_that_a_reader_took_away_is_not_published_again(tmp_path):
    parts = tmp_path / "parts"
    deliver(f"{parts}/", {"n": [1]}, folder=tmp_path / "state")
    next(parts.iterdir()).unlink()
    deliver(f"{parts}/", {"n": [1]}, {"n": [2]}, folder=tmp_path / "state")
    assert [rows_in(part) for part in parts.iterdir()] == [[{"n": 2}]]
