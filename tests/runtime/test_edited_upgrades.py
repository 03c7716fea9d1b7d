"""Upgrading and editing at once: checkpoints of format 1, opened by jobs that have changed."""

import contextlib
import json
import shutil
from pathlib import Path

import pytest
from support import stored_functions as own
from support.stored_jobs import (
    CUT,
    FIXTURES,
    MEASURES,
    ROWS,
    append,
    append_as_recorded,
    keyed,
    output,
    run,
    write_finite_tables,
)
from support.stored_queries import BOUNDS, HOPS, MINUTE, finite_interval, minutes, query, sales

from panewise import Session, Sliding, Trailing, Tumbling, agg, read, triggers
from panewise.errors import CheckpointError


def expressions(where="qty > 0 AND word <> 'z'", **more):
    rows = sales().filter(where).select("*", cost="qty * price").key_by(place="UPPER(shop)")
    return minutes(rows).aggregate(paid=agg.sum("cost + 1"), large=agg.count(where="qty > 2"), **more)


def sliding(rows=None, **more):
    return (rows or sales()).key_by("shop").window(Sliding("2m", every="1m")).aggregate(t=agg.sum("qty"), **more)


def ranked(total):
    return query(
        f"""SELECT window_end, shop, {total}, r AS place FROM (
            SELECT *, ROW_NUMBER() OVER (PARTITION BY {BOUNDS} ORDER BY total DESC) AS r
            FROM (SELECT {BOUNDS}, shop, SUM(qty) AS total FROM {HOPS} GROUP BY {BOUNDS}, shop)) WHERE r <= 2"""
    )


def in_sql(more=""):
    return query(
        f"""SELECT window_end, UPPER(shop) || '!' AS shop, sum(QTY*2+1) AS total {more}
        FROM {MINUTE} WHERE qty BETWEEN 1 AND 4 GROUP BY {BOUNDS}, UPPER(shop) || '!'"""
    )


REPLANNED = FIXTURES.parent / "replanned-checkpoints"  # of format 1, whose jobs now have other steps
FEWER = {"rows": MEASURES["n"], "most": MEASURES["high"], "kinds": MEASURES["kinds"], "middle": MEASURES["middle"]}
EARLY = {"trigger": triggers.Continuous("15s")}
HARMLESS = [
    ("expressions", lambda: expressions("QTY>0 and word<>'z'")),
    ("panes", lambda: keyed().window(Sliding("50s", every="20s"), empty=True).aggregate(**FEWER)),
    ("sessions", lambda: keyed().window(Session("4s"), allowed_lateness="40s").aggregate(**FEWER)),
    ("trailing", lambda: keyed().window(Trailing("30s")).aggregate(**FEWER)),
    ("triggers", lambda: keyed().window(Tumbling("50s"), **EARLY).aggregate(**FEWER)),
    ("journal", lambda: sliding(read("sales.csv", time="ts", watermark="3001ms", follow=True)).filter("t > 0")),
    (
        "own-aggregate",
        lambda: sales().key_by("shop").window(Sliding("2m", every="1m")).aggregate(m=own.Mean().of("qty")),
    ),
    ("sql-expressions", in_sql),
    ("sql-top", lambda: ranked("total * 2 AS twice")),
]
GAINS = [
    ("expressions", lambda: expressions(extra=agg.min("price"))),
    ("journal", lambda: sliding(extra=agg.sum("rate"))),
    ("triggers", lambda: keyed().window(Tumbling("50s"), **EARLY).aggregate(**FEWER, extra=agg.min("v"))),
    ("sql-expressions", lambda: in_sql(", MIN(rate) AS extra")),
]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def resumed(name, edited, fixtures=FIXTURES / "format-1", **options):
    """The edited job's results after the checkpoint, and those that it gives there when it was always so."""
    for folder in ("always", "upgraded"):
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(fixtures / name, folder)
    both = []
    for folder in ("upgraded", "always"):
        with contextlib.chdir(folder):
            append_as_recorded(name)
            if folder == "always":
                shutil.rmtree("checkpoint")
                run(name, CUT, edited)
            for part in Path("out").iterdir():
                part.unlink()
            append(CUT, ROWS)
            run(name, ROWS, edited, **options)
            both.append(list(map(json.loads, output())))
    return both


@pytest.mark.parametrize(("name", "edited"), HARMLESS, ids=[name for name, _ in HARMLESS])
def test_a_harmless_edit_just_resumes(name, edited):
    found, expected = resumed(name, edited)
    assert found == expected != []


@pytest.mark.parametrize(("name", "edited"), GAINS, ids=[name for name, _ in GAINS])
def test_a_new_aggregate_is_null_in_the_windows_that_were_open(name, edited):
    with pytest.raises(CheckpointError, match="null in the windows that are open"):
        resumed(name, edited)
    found, expected = resumed(name, edited, accept_changes=True)
    assert {result["extra"] is None for result in found} == {True, False} and len(found) == len(expected)
    assert all(result in expected or result in [each | {"extra": None} for each in expected] for result in found)


def test_another_size_starts_from_its_first_complete_window():
    def edited():
        return sales().key_by("shop").window(Tumbling("20s")).aggregate(total=agg.sum("qty"))

    with pytest.raises(CheckpointError, match="first complete window"):
        resumed("journal", edited)
    found, expected = resumed("journal", edited, accept_changes=True)
    assert 0 < len(found) < len(expected) and all(result in expected for result in found)


def test_a_changed_filter_needs_a_word():
    with pytest.raises(CheckpointError, match="the filter qty > 1 is new"):
        resumed("expressions", lambda: expressions("qty > 1 AND word <> 'z'"))


def test_state_that_the_wording_cannot_place_is_not_given_up():
    with pytest.raises(CheckpointError, match="resume it once as it was"):
        resumed("own-aggregate", sliding, accept_changes=True)


def test_a_finite_join_on_times_resumes_once_its_table_has_no_watermark():
    shutil.copytree(REPLANNED / "finite-interval", ".", dirs_exist_ok=True)
    write_finite_tables()
    before = output()
    with pytest.raises(CheckpointError, match="take the watermark off"):
        finite_interval().configure(checkpoint="checkpoint").write("out/", "jsonl")
    finite_interval("").configure(checkpoint="checkpoint", rejects=print).write("out/", "jsonl")
    found = output()
    shutil.rmtree("out")
    finite_interval("").configure(rejects=print).write("out/", "jsonl")
    assert found == output() and 0 < len(before) < len(found)


def purged_top():
    """As it was recorded. Its ranking then took each firing for a revision of the last."""
    windows = keyed().window(Tumbling("50s"), trigger=triggers.Purging(triggers.Count(4)))
    return windows.aggregate(t=agg.sum("v")).top(1, by="t")


def test_a_ranking_of_purged_firings_starts_afresh_and_its_windows_go_on():
    with pytest.raises(CheckpointError, match=r"keep the top 1.*first complete window"):
        resumed("purged-top", purged_top, REPLANNED)
    found, expected = resumed("purged-top", purged_top, REPLANNED, accept_changes=True)
    assert found == expected[1:] != []
