"""State on disk, key groups on threads, and state that is freed: none of them changes a result."""

import random
import threading

import numpy as np
import pyarrow as pa
import pytest

import panewise
from panewise import Aggregate, Count, ManualClock, Session, Sliding, Trailing, Tumbling, agg, evictors, read, sql

START_MS = 1_700_000_000_000


class Joined(Aggregate):
    def create(self):
        return ""

    def add(self, text, value):
        return f"{text} {value}"


def remember(window, rows):
    window.key_state["seen"] = window.key_state.get("seen", 0) + len(rows)
    return {"seen": window.key_state["seen"] / 2 if window.key == "key 3" else window.key_state["seen"]}


MEASURES = {"n": agg.count(), "total": agg.sum("v"), "last": agg.last("v"), "kinds": agg.count_distinct("v")}
JOBS = {
    "panes": lambda keyed: keyed.window(Sliding("2s", every="500ms")).aggregate(**MEASURES),
    "late panes": lambda keyed: keyed.window(Tumbling("1s"), allowed_lateness="200ms").aggregate(n=agg.count()),
    "ranking": lambda keyed: keyed.window(Sliding("2s", every="1s")).aggregate(total=agg.sum("v")).top(3, by="total"),
    "sessions": lambda keyed: keyed.window(Session("700ms")).aggregate(**MEASURES),
    "trailing": lambda keyed: keyed.window(Trailing("1s")).aggregate(**MEASURES),
    "count": lambda keyed: keyed.window(Count(4, every=2)).aggregate(**MEASURES),
    "own aggregate": lambda keyed: keyed.window(Tumbling("2s")).aggregate(text=Joined().of("v")),
    "buffered rows": lambda keyed: keyed.window(Tumbling("2s"), evictor=evictors.Count(2)).aggregate(**MEASURES),
    "key state": lambda keyed: keyed.window(Tumbling("1s")).process(remember),
}


def events(count, keys, per_ms=1):
    rng = np.random.default_rng(1)
    times = START_MS + np.arange(count) // per_ms - rng.integers(0, 2500, count) * (rng.random(count) < 0.01)
    names = pa.array([f"key {number}" for number in range(keys)]).take(rng.integers(0, keys, count))
    return pa.table({"i": np.arange(count), "ts": times, "k": names, "v": rng.integers(0, 100, count)})


def run(job, table, batch_rows, **options):
    rejects = []
    stream = JOBS[job](read(time="ts", watermark="100ms").key_by("k")).configure(rejects=rejects.append, **options)
    running, results = stream.start(ManualClock()), []
    for index, rows in enumerate(table.to_batches(batch_rows)):
        results += running.push(rows)
        if index % 3 == 2:
            running = stream.start(ManualClock(), restore=running.snapshot())
    results += running.close()
    summary = running.summary
    assert summary.read == summary.counted + summary.rejected + summary.open
    return (
        sorted(results, key=lambda row: str({**row, "seen": 0})),
        sorted(reject.row["i"] for reject in rejects),
        summary.open,
    )


@pytest.mark.parametrize("job", JOBS)
def test_state_on_disk_gives_the_same_results(job, tmp_path, monkeypatch):
    table = events(2500, 500)
    expected = run(job, table, 800)

    assert run(job, table, 800, memory="400kB") == expected

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    with pytest.raises(Exception, match="Cannot move state"):  # so the disk was really used
        run(job, table, 800, memory="400kB")


def test_a_whole_job_spills_with_rows_queued(tmp_path):
    table = events(600_000, 100_000, per_ms=100)
    stream = JOBS["sessions"](read(table.to_reader(20_000), time="ts", watermark="100ms").key_by("k"))
    spilled = stream.configure(memory="10MB", rejects=tmp_path / "rejects").to_arrow()
    whole = (
        JOBS["sessions"](read(table, time="ts", watermark="100ms").key_by("k"))
        .configure(rejects=tmp_path / "more")
        .to_arrow()
    )

    order = [("k", "ascending"), ("window_start", "ascending")]
    assert spilled.sort_by(order).equals(whole.sort_by(order))


@pytest.mark.parametrize("job", ["panes", "sessions", "late panes", "ranking"])
def test_results_do_not_depend_on_threads(job):
    table = events(600_000, 3000, per_ms=50)

    def results(threads):
        rejects = []
        stream = JOBS[job](read(table, time="ts", watermark="2s").key_by("k")).configure(
            threads=threads, rejects=rejects.append
        )
        rows = stream.to_arrow()
        if job != "late panes":
            assert rows["window_end"].equals(rows.sort_by("window_end")["window_end"])
        return rows.sort_by([(name, "ascending") for name in rows.column_names]), len(rejects), stream.summary.counted

    assert results(6) == results(1)


@pytest.mark.parametrize("where", ["TRUE", "100 / CAST(i % 7001 AS INT) <> 7", "i % 40000 < 3"])
def test_expressions_on_threads_keep_and_reject_the_same_rows(where, monkeypatch):
    monkeypatch.setattr("panewise.expr.parallel._LEAST_NS", 1)
    value = "CAST(REGEXP_EXTRACT(k, '([0-9]*[1-9])$', 1) AS INT) / CAST(i % 5003 AS INT)"
    query = f"SELECT i, {value} AS n FROM t WHERE {where}"

    def results(threads):
        rejects = []
        stream = sql(query, t=read(time="ts", watermark="1h")).configure(threads=threads, rejects=rejects.append)
        running = stream.start(ManualClock())
        given = [row for rows in events(120_000, 3000).to_batches(40_000) for row in running.push(rows)]
        return given + running.close(), rejects, running.summary.filtered

    assert results(3) == results(1)
    assert results(3)[1]


def test_a_users_function_in_sql_is_called_on_one_thread(monkeypatch):
    monkeypatch.setattr("panewise.expr.parallel._LEAST_NS", 1)

    def thread_of(value: int) -> int:
        return threading.get_ident()

    stream = sql("SELECT thread_of(v) AS thread FROM t", t=read(), functions={"thread_of": thread_of})
    running = stream.configure(threads=4).start(ManualClock())
    given = [row for rows in events(60_000, 3).to_batches(20_000) for row in running.push(rows)]
    assert {row["thread"] for row in given} == {threading.get_ident()}


def test_filtered_distinct_counts_of_many_rows():
    table = events(50_000, 5)
    query = "SELECT k, COUNT(DISTINCT i % 977) FILTER (WHERE v < 2) AS n FROM t GROUP BY k"
    kept = [row for row in table.to_pylist() if row["v"] < 2]
    wanted = {key: len({row["i"] % 977 for row in kept if row["k"] == key}) for key in set(table["k"].to_pylist())}
    assert {row["k"]: row["n"] for row in sql(query, t=table)} == wanted


@pytest.mark.parametrize("job", ["panes", "late panes", "sessions", "trailing"])
def test_a_million_closed_keys_leave_nothing(job):
    keys = np.arange(1_000_000)
    table = pa.table({"ts": START_MS + keys // 10, "k": keys, "v": keys})
    stream = JOBS[job](read(table, time="ts", watermark="0s").key_by("k")).filter("k = 7")
    running = stream.start(ManualClock())

    assert running.advance(watermark=START_MS + 200_000)

    assert running.state_bytes == 0
    assert not any(len(table) for step in running.snapshot().steps.values() for table in step.snapshot.tables.values())


@pytest.fixture
def no_least_budget(monkeypatch):
    monkeypatch.setattr("panewise.runtime.shards._LEAST_BUDGET", 0)


@pytest.mark.parametrize("window", [Tumbling("1h"), Sliding("2s", every="500ms"), Trailing("1s")])
def test_distinct_values_with_no_key_go_to_disk(window, no_least_budget, tmp_path, monkeypatch):
    measures = {"names": agg.count_distinct("k"), "odd": agg.count_distinct("i", where="v > 50"), "n": agg.count()}
    monkeypatch.setitem(
        JOBS, "unkeyed", lambda _: read(time="ts", watermark="100ms").window(window).aggregate(**measures)
    )
    table = events(2500, 1500)
    assert run("unkeyed", table, 600, memory="100kB") == run("unkeyed", table, 600)

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    with pytest.raises(Exception, match="Cannot move state"):
        run("unkeyed", table, 600, memory="100kB")


def test_sorting_goes_to_disk_and_keeps_ties_in_order(no_least_budget, tmp_path, monkeypatch):
    table = events(20_000, 30)

    def ordered():
        stream = sql("SELECT * FROM t ORDER BY k DESC, v", t=table.to_reader(1500))
        return stream.configure(memory="3MB").to_arrow()["i"]

    assert ordered().equals(table.sort_by([("k", "descending"), ("v", "ascending")])["i"])

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))
    with pytest.raises(Exception, match="Cannot move state"):
        ordered()


@pytest.mark.parametrize("sizes", [(40, 3), (3000, 3000)])
def test_keys_of_several_columns_that_keep_coming(sizes):
    rng = random.Random(1)
    count = 60_000
    reach = [[1 + size * index // count for index in range(count)] for size in (*sizes, 2)]
    columns = {name: [rng.randrange(most + 1) or None for most in own] for name, own in zip("abc", reach, strict=True)}
    table = pa.table({"ts": [START_MS] * count, **columns})

    stream = read(table.to_reader(5000), time="ts", watermark="1s").key_by("a", "b", "c").window(Tumbling("1h"))
    found = {(row["a"], row["b"], row["c"]): row["n"] for row in stream.aggregate(n=agg.count())}
    expected = table.group_by(list("abc")).aggregate([([], "count_all")]).to_pylist()
    assert found == {(row["a"], row["b"], row["c"]): row["count_all"] for row in expected}


RANKED = """
SELECT * FROM (
  SELECT *, {function}() OVER (PARTITION BY window_start, window_end{per} ORDER BY {order}) AS place FROM (
    SELECT window_start, window_end, k, MOD(i, 2) AS parity, COUNT(*) AS n, {total} AS total
    FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '1' SECOND, INTERVAL '2' SECOND))
    GROUP BY window_start, window_end, k, MOD(i, 2) {having}))
WHERE place <= 4
"""


@pytest.mark.parametrize(
    "differences",
    [
        {},
        {"order": "n, k DESC"},
        {"function": "RANK", "order": "n DESC"},
        {"function": "DENSE_RANK", "order": "n DESC"},
        {"per": ", parity"},
        {"having": "HAVING COUNT(*) < 15"},
        {"total": "-SUM(v)", "order": "total DESC, k"},
        {"total": "SUM(v) FILTER (WHERE MOD(i, 7) = 0)", "order": "total, k"},
    ],
    ids=str,
)
def test_shards_keep_every_result_that_a_ranking_needs(differences):
    usual = {"function": "ROW_NUMBER", "per": "", "order": "n DESC, k", "total": "SUM(v)", "having": ""}
    query, table = RANKED.format(**usual | differences), events(400_000, 3000, per_ms=50)

    def results(threads):
        stream = sql(query, t=read(table, time="ts", watermark="2s")).configure(threads=threads, rejects=[].append)
        return stream.to_arrow().sort_by([(name, "ascending") for name in ("window_end", "place", "k", "parity")])

    assert results(6).equals(results(1))


def test_shards_rank_apart_the_windows_that_close_together_when_clocks_go_forward():
    rng, change_ms = np.random.default_rng(0), 1_711_846_800_000  # 02:00 becomes 03:00 in Berlin
    times = pa.array(np.sort(rng.integers(change_ms - 3_000_000, change_ms + 1_800_000, 400_000)))
    table = pa.table({"ts": times.cast(pa.timestamp("ms", "UTC")), "k": rng.integers(0, 20_000, 400_000)})
    query = """SET 'table.local-time-zone' = 'Europe/Berlin';
        SELECT * FROM (
          SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY n DESC, k) AS place FROM (
            SELECT window_start, window_end, k, COUNT(*) AS n
            FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '10' MINUTE, INTERVAL '40' MINUTE))
            GROUP BY window_start, window_end, k))
        WHERE place <= 2"""

    def results(threads):
        stream = sql(query, t=read(table, time="ts", watermark="0s")).configure(threads=threads)
        return stream.to_arrow().sort_by([("window_end", "ascending"), ("place", "ascending")])

    assert results(6).equals(results(1))


def test_a_window_that_is_ranked_gives_its_other_output_every_result():
    table, every = events(400_000, 3000, per_ms=50), []
    windows = read(table, time="ts", watermark="2s").key_by("k").window(Tumbling("1s")).aggregate(n=agg.count())

    outputs = windows.top(3, by="n").to(lambda row: None), windows.to(every.append)
    summary = panewise.run(*outputs, threads=6, rejects=[].append)
    assert sum(row["n"] for row in every) == summary.counted > 300_000
