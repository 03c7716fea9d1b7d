"""Scripts recorded from Flink SQL: over the file, one row at a time across restores, and through the command."""

import csv
import random
import re
import shlex
import sys
from pathlib import Path

import pytest
from conformance import check
from conformance.record.compare import as_recorded, difference

from panewise import ManualClock, read, sql

FOLDERS = sorted(Path(__file__).with_name("sql").iterdir())
every_script = pytest.mark.parametrize("folder", FOLDERS, ids=[folder.name for folder in FOLDERS])


@every_script
def test_agrees_with_flink(folder):
    assert difference(folder) is None


def pushed(folder):
    """The script with its table's rows left to be pushed in, and those rows."""
    script = (folder / "job.sql").read_text(encoding="utf-8")
    table, body = re.search(r"CREATE TABLE (\w+) \((.*?)\) WITH", script, re.DOTALL).groups()
    names = re.findall(r"^  (\w+) (?!AS|FOR)", body, re.MULTILINE)
    null = re.search(r"'csv.null-literal' = '(.*?)'", script)
    with (folder / "input.csv").open(encoding="utf-8", newline="") as file:
        records = [[None if null and text == null[1] else text for text in record] for record in csv.reader(file)]
    return sql(script, **{table: read()}), [dict(zip(names, record, strict=True)) for record in records]


@every_script
def test_one_row_at_a_time_gives_the_same_rows_as_the_watermark_passes(folder):
    (stream, rows), rng = pushed(folder), random.Random(folder.name)
    job, steps = stream.start(ManualClock()), []
    for row in rows:
        steps.append(job.push(row))
        if rng.random() < 0.1:
            job = stream.start(ManualClock(), restore=job.snapshot())
    early = [result for step in steps for result in step]
    results = [{name: as_recorded(value) for name, value in result.items()} for result in early + job.close()]
    assert check.diff_rows(check.parse((folder / "expected.jsonl").read_text(encoding="utf-8")), results) is None

    # One script waits 30 days on purpose; in the others the watermark passes a window before the input ends.
    assert early or folder.name == "zone-shanghai-day"
    together = stream.start(ManualClock()).push(rows)
    assert len(together) == len(early)
    assert job.summary.rejected == 0


@pytest.mark.parametrize("name", ["top-n-after-aggregate", "zone-shanghai-group-tumble"])
def test_the_command_prints_flinks_rows(name):
    command = f"{shlex.quote(str(Path(sys.executable).with_name('panewise')))} sql -f job.sql --format jsonl"
    assert check.check_sql(command, FOLDERS[0].with_name(name)) is None
