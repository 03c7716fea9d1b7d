"""Run each recorded script in FOLDER through panewise, and list those whose rows differ from Flink's."""

import argparse
import contextlib
import sys
from datetime import date, time
from decimal import Decimal
from pathlib import Path

import panewise

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
from check import diff_rows, parse


def as_recorded(value: object) -> object:
    if isinstance(value, Decimal):
        return format(value, "f")
    if isinstance(value, time):
        return value.isoformat("seconds")
    return value.isoformat() if isinstance(value, date) else value


def difference(folder: Path) -> str | None:
    expected = parse((folder / "expected.jsonl").read_text(encoding="utf-8"))
    try:
        with contextlib.chdir(folder):
            rows = list(panewise.sql(Path("job.sql").read_text(encoding="utf-8")))
    except panewise.PanewiseError as error:
        return str(error)
    return diff_rows(expected, [{name: as_recorded(value) for name, value in row.items()} for row in rows])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="*", metavar="GLOB")
    args = parser.parse_args()
    scripts = sorted(args.folder.resolve().glob(f"{args.only}/job.sql"))
    recorded = [script.parent for script in scripts if script.with_name("expected.jsonl").exists()]
    differing = 0
    for folder in recorded:
        if problem := difference(folder):
            differing += 1
            print(f"{folder.name}: {problem[:800]}")
    print(f"{len(recorded) - differing} equal, {differing} differ, {len(scripts) - len(recorded)} failed in Flink")
    return 1 if differing or not recorded else 0


if __name__ == "__main__":
    sys.exit(main())
