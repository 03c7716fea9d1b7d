"""Text without quotes takes a short cut. One quoted field sends the same rows the long way."""

import csv
import random

import pytest

from panewise import read

CELLS = ["a", "北京", "b c", " d", "e ", "x" * 15, "y" * 16, "z" * 17, "w" * 70, "v" * 300, ""]


def outcome(path):
    rejects = []
    rows = list(read(path, skip_bad=True).configure(rejects=rejects.append))
    return rows, [(reject.position.rpartition(", ")[2], reject.detail) for reject in rejects]


@pytest.mark.parametrize("seed", range(40))
def test_rows_and_rejects_are_those_of_quoted_text(seed, saved, block):
    rng = random.Random(seed)
    width, ending = rng.choice([1, 2, 3, 7, 13, 80]), rng.choice(["\n", "\r\n"])
    cells = rng.sample(CELLS, rng.randint(2, len(CELLS)))
    rows = [["first"] * width, *([rng.choice(cells) for _ in range(width)] for _ in range(rng.choice([3, 200])))]
    lines = [",".join(row) + ending for row in rows]
    flaws = ["\n", "\r\n", "," * (width - 1) + ending, " ," * (width - 1) + "\t" + ending, "a," * width + "b" + ending]
    flaws += [",".join("a" * width) + end for end in ("\n", "\r\n", "\r\r\n")]
    if width > 1:  # one field too many and one too few make the right total
        flaws.append("a," * width + "b" + ending + ",".join("a" * (width - 1)) + ending)
    for _ in range(seed % 3):
        lines.insert(rng.randint(1, len(lines)), rng.choice(flaws))
    text = ",".join(f"c{index}" for index in range(width)) + ending + "".join(lines)

    expected = outcome(saved(text.replace("first", '"first"', 1), "quoted.csv"))
    whole = [row for row in csv.reader(text.splitlines()) if len(row) == width and any(map(str.strip, row))]
    assert [[value or "" for value in row.values()] for row in expected[0]] == whole[1:]
    assert outcome(saved(text)) == expected
    block(rng.choice([100, 1000, 5000]))
    assert outcome(saved(text)) == expected


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_columns_that_were_pasted_together_from_windows_files(ending, saved):
    path = saved("name,n" + ending + "".join(f"ann\r,{n}{ending}" for n in range(30)))

    assert list(read(path)) == [{"name": "ann", "n": n} for n in range(30)]


def test_a_few_long_values_among_short_ones_are_whole(saved):
    values = ["long" * 5000 if index % 1000 == 999 else "s" for index in range(5000)]
    path = saved("n,text\n" + "".join(f"{index},{value}\n" for index, value in enumerate(values)))

    assert [row["text"] for row in read(path)] == values
    assert [row["text"] for row in read(path).filter("n > 100")] == values[101:]
