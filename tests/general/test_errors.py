"""A user's function that raises: the job stops with the row, or the row is rejected."""

import json
import random

import pytest
from support.command import panewise

from panewise import Aggregate, Count, Global, KeyedProcess, Session, Sliding, Trailing, Tumbling, agg, compiled, read
from panewise import triggers as when
from panewise.errors import FunctionError, PanewiseError

ROWS = [{"ts": ts, "k": ts % 2, "v": 0 if ts in (5, 130) else 1 + ts % 3} for ts in range(200)]


class Shares(Aggregate):
    def create(self):
        return 0

    def add(self, total, v):
        return total + 6 // v

    def merge(self, first, second):
        return first + second


class AnyOrder(Shares):
    commutative = True


@compiled
class Compiled(AnyOrder):
    pass


class Dividing(KeyedProcess):
    def on_row(self, row, context):
        yield {"before": 1}
        yield {"share": 6 // row["v"]}


async def divide(row):
    return {"share": 6 // row["v"]}


async def share_of(v):
    return {"share": 6 // v}


def windowed(kind, own=Shares, **options):
    return lambda rows: rows.key_by("k").window(kind, **options).aggregate(n=agg.count(), s=own().of("v"))


def reduced(kind, **options):
    return lambda rows: rows.window(kind, **options).reduce(lambda a, b: {"v": a["v"] + 6 // b["v"]})


JOBS = {
    "map": lambda rows: rows.map(lambda row: {"share": 6 // row["v"]}),
    "unfit value": lambda rows: rows.map(lambda row: {"v": row["v"] or ["ZeroDivisionError"]}),
    "flat_map": lambda rows: rows.flat_map(lambda row: ({"share": 6 // v} for v in (1, row["v"]))),
    "filter": lambda rows: rows.filter(lambda row: 6 // row["v"] > 2),
    "key": lambda rows: rows.key_by(lambda row: 6 // row["v"]).window(Tumbling("50s")).aggregate(n=agg.count()),
    "operand": lambda rows: rows.window(Tumbling("50s")).aggregate(s=agg.sum(lambda row: 6 // row["v"])),
    "async": lambda rows: rows.map(divide),
    "lookup": lambda rows: rows.lookup(share_of, on="v"),
    "batches": lambda rows: rows.map_batches(lambda rows: {"share": [6 // v for v in rows["v"].to_pylist()]}),
    "keyed process": lambda rows: rows.key_by("k").process(Dividing()),
    "panes": windowed(Tumbling("50s")),
    "shared panes": windowed(Sliding("50s", every="25s"), AnyOrder),
    "compiled": windowed(Tumbling("50s"), Compiled),
    "windows apart": windowed(Sliding("50s", every="25s")),
    "sessions": windowed(Session("3s")),
    "trailing": windowed(Trailing("5s"), AnyOrder),
    "count": windowed(Count(7)),
    "trigger": windowed(Global(), trigger=when.Count(7)),
    "no window": lambda rows: rows.key_by("k").aggregate(n=agg.count(), s=Shares().of("v")),
    "reduce": reduced(Tumbling("50s")),
    "reduce by rows": reduced(Tumbling("50s"), trigger=when.Count(9)),
}


def source(rows):
    return read(rows, time="ts", time_unit="s")


@pytest.mark.parametrize("job", JOBS)
def test_the_job_stops_with_the_row(job):
    with pytest.raises(FunctionError) as raised:
        list(JOBS[job](source(ROWS)))
    assert all(part in str(raised.value) for part in ("'k': 1, 'v': 0}", "ZeroDivisionError", "--on-error reject"))
    assert ("(row 6)" in str(raised.value)) == (job != "trailing")  # a row that has waited has no position
    assert "⟨" not in str(raised.value)


@pytest.mark.parametrize("job", JOBS)
def test_rejected_rows_leave_no_trace(job):
    rejects = []
    stream = JOBS[job](source(ROWS)).configure(on_error="reject", rejects=rejects.append)
    clean = JOBS[job](source([row for row in ROWS if row["v"]]))
    assert list(stream) == list(clean)
    assert [(reject.reason, reject.row) for reject in rejects] == [("error", ROWS[5]), ("error", ROWS[130])]
    assert all("ZeroDivisionError" in reject.detail and "⟨" not in reject.detail for reject in rejects)
    assert (stream.summary.rejected, stream.summary.counted) == (2, clean.summary.counted)


class Balance(Aggregate):
    """It raises because of what came before, and only after it has changed the accumulator."""

    def create(self):
        return []

    def add(self, moves, v):
        moves.append(v)
        if not 0 <= sum(moves) <= 9:
            raise ValueError("out of bounds")
        return moves

    def merge(self, first, second):
        return first + second

    def result(self, moves):
        return sum(moves)


def balances(rows, kind):
    keyed = rows.key_by("k")
    return (keyed.window(kind) if kind else keyed).aggregate(n=agg.count(), left=Balance().of("v"))


@pytest.mark.parametrize("size", [1, 7, 200])
@pytest.mark.parametrize("kind", [Tumbling("20s"), Session("4s"), Count(5), None], ids=str)
def test_an_aggregate_that_raises_on_its_state_rejects_just_those_rows(kind, size):
    rng, kept, refused = random.Random(3), [], []
    given = [{"ts": n + 9 * (n // 25), "k": rng.randrange(2), "v": rng.randint(-4, 6)} for n in range(60)]
    for row in given:
        try:
            list(balances(source([*kept, row]), kind))
            kept.append(row)
        except FunctionError as error:
            assert f"'v': {row['v']}}}" in str(error)
            refused.append(row)
    rejects = []
    live = balances(read(time="ts", time_unit="s", watermark="1h"), kind)
    job, clean = live.start(on_error="reject", rejects=rejects.append), live.start()
    found = [result for start in range(0, 60, size) for result in job.push(given[start : start + size])] + job.close()
    expected = clean.push(kept) + clean.close()
    if kind is None:  # of changes, each key's last
        found, expected = ({each["k"]: (each["n"], each["left"]) for each in own} for own in (found, expected))
    assert found == expected
    assert [reject.row for reject in rejects] == refused != []


class NoResult(AnyOrder):
    def add(self, total, v):
        return total + (v == 0)

    def result(self, zeros):
        return 1 // (1 - zeros)


class NoMerge(NoResult):
    def merge(self, first, second):
        return 0 // (1 - first - second)

    def result(self, zeros):
        return 1


def inverse(window, rows):
    return {"n": len([1 // row["v"] for row in rows])}


@pytest.mark.parametrize(
    ("compute", "results"),
    [
        (lambda rows: rows.window(Tumbling("50s")).aggregate(n=NoResult().of("v")), 2),
        (lambda rows: rows.window(Tumbling("50s"), trigger=when.EventTime()).aggregate(n=NoResult().of("v")), 2),
        (lambda rows: rows.window(Sliding("50s", every="25s")).aggregate(n=NoMerge().of("v")), 6),
        (lambda rows: rows.window(Tumbling("50s")).process(inverse), 2),
    ],
)
def test_a_window_whose_result_fails_is_rejected(compute, results):
    rejects = []
    stream = compute(source(ROWS)).configure(on_error="reject", rejects=rejects.append)
    assert len(list(stream)) == results
    assert {reject.reason for reject in rejects} == {"error"}
    assert all("ZeroDivisionError" in reject.detail and "window_start" in reject.row for reject in rejects)
    assert stream.summary.counted == len(ROWS)


def test_a_timer_that_raises_is_rejected_with_its_state():
    class Failing(KeyedProcess):
        def on_row(self, row, context):
            context.state["v"] = row["v"]
            context.set_timer(context.time_ms)

        def on_timer(self, context):
            return {"share": 6 // context.state["v"]}

    rejects, stream = [], source(ROWS[4:7]).key_by(id="v").process(Failing())
    with pytest.raises(FunctionError, match=r"on_timer raised ZeroDivisionError.*key 0, timer at 1970-01-01T00:00:05"):
        list(stream)
    assert len(list(stream.configure(on_error="reject", rejects=rejects.append))) == 2
    assert [reject.row["state"] for reject in rejects] == [{"v": 0}]


def test_nothing_shows_a_derived_name():
    def label(row):
        return "a"

    stream = (
        source(ROWS).window(Tumbling("5s")).aggregate(a=agg.max(lambda row: 1), b=agg.sum(label), c=agg.sum("v + 1"))
    )
    assert "⟨" not in stream.explain() and "sum(v + 1)" in stream.explain()
    with pytest.raises(PanewiseError, match=r"'label\(row\)' is"):
        list(stream)


JOB = """
from panewise import Tumbling, agg, read
rows = read("parts/*.jsonl", time="ts", time_unit="s", watermark="0s").map(lambda row: {"share": 6 // row["v"]})
rows.window(Tumbling("10s")).aggregate(n=agg.count()).write("out.jsonl")
"""


@pytest.mark.parametrize(
    ("mended", "options", "counted"),
    [(JOB, ["--on-error", "reject"], 99), (JOB.replace('row["v"]', '(row["v"] or 1)'), ["--accept-changes"], 100)],
    ids=["rejecting", "mended"],
)
def test_the_command_resumes_as_its_message_says(tmp_path, mended, options, counted):
    (tmp_path / "parts").mkdir()
    for row in ROWS[50:150]:
        (tmp_path / f"parts/{row['ts']:03}.jsonl").write_text(json.dumps(row) + "\n")
    (tmp_path / "job.py").write_text(JOB)
    command = ["run", "job.py", "--checkpoint", "saved", "--checkpoint-every", "1ms"]
    failed = panewise(*command, cwd=tmp_path)
    assert failed.returncode == 1
    assert all(part in failed.stderr for part in ("130.jsonl, line 1", "job.py, line 3", "checkpoint in saved"))
    (tmp_path / "job.py").write_text(mended)
    assert panewise(*command, *options, cwd=tmp_path).returncode == 0
    assert sum(json.loads(line)["n"] for line in (tmp_path / "out.jsonl").read_text().splitlines()) == counted
