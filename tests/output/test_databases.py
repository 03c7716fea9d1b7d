"""SQLite and PostgreSQL."""

import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from urllib.parse import quote

import pyarrow as pa
import pytest
from support.delivering import deliver, opened
from support.servers import PASSWORD, free_port, fresh_name, wait_for

from panewise import PanewiseError, Session, Tumbling, agg, read, triggers
from panewise.plan.endpoints import Control, Shape
from panewise.sql.ddl.jdbc import sink_from_ddl


class Database:
    def __init__(self, url, query, jdbc):
        self.url, self.query, self.jdbc, self.table = url, query, jdbc, fresh_name()

    @property
    def target(self):
        return f"{self.url}?table={quote(self.table)}"

    def rows(self, columns="*"):
        table = self.table.replace('"', '""')
        return sorted(self.query(f'SELECT {columns} FROM "{table}"'), key=repr)


@pytest.fixture
def sqlite(tmp_path):
    def query(statement):
        with closing(sqlite3.connect(tmp_path / "out.db", isolation_level=None)) as connection:
            return connection.execute(statement).fetchall()

    return Database(f"sqlite:///{tmp_path}/out.db", query, {"url": f"jdbc:sqlite:{tmp_path}/out.db"})


@pytest.fixture
def postgres(postgresql):
    jdbc = {"url": f"jdbc:postgresql://{postgresql.address}/postgres", "username": "panewise", "password": PASSWORD}
    return Database(postgresql.url, postgresql.query, jdbc)


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    return request.getfixturevalue(request.param)


MOMENT = datetime(2026, 3, 14, 9, 30, 0, 250_000, UTC)
TYPED = {
    "at": pa.array([MOMENT], pa.timestamp("ms", "Asia/Shanghai")),
    "day": [date(2026, 3, 14)],
    "money": [Decimal("12345678901234567890.10")],
    "ratio": [0.1 + 0.2],
    "far": [float("-inf")],
    "flag": [True],
    "bytes": [b"\\\0\xff"],
    "wait": [timedelta(seconds=-1.5)],
    "list": [[{"a": "\\"}]],
    "nothing": [None],
}


def test_postgresql_keeps_types(postgres):
    deliver(postgres.target, TYPED)
    assert postgres.rows() == [tuple(pa.table(TYPED).to_pylist()[0].values())]


def test_sqlite_keeps_decimals_and_times_as_exact_text(sqlite):
    deliver(sqlite.target, TYPED | {"nan": [float("nan")]})
    times = ("2026-03-14T17:30:00.250+08:00", "2026-03-14")
    numbers = ("12345678901234567890.10", 0.1 + 0.2, float("-inf"), 1)
    assert sqlite.rows() == [(*times, *numbers, b"\\\0\xff", "PT-1.500S", '[{"a":"\\\\"}]', None, "NaN")]


def test_names_and_values_stay_text(database):
    database.table = f'{database.table}"; DROP TABLE x; -- %s $1 ?.表'
    name, values = (
        "a\"); --%(x)s $1 ? '",
        ["\\.", "\\N", "a\tb\r\n", "'); --", "", "007", "".join(map(chr, range(1, 9000)))],
    )
    shape = Shape(keys=(name,), complete=True, firing="select")
    deliver(database.target, *[{name: values, "select": [n] * 7, "x" * 80: [0] * 7} for n in (1, 2)], shape=shape)
    assert database.rows() == sorted(((value, 2, 0) for value in values), key=repr)


def test_an_epoch_is_written_once_for_each_job_and_wholly_or_not_at_all(database):
    class Failing:
        passes = 0

        def __iter__(self):
            yield pa.record_batch({"n": [99]})
            self.passes += 1
            if self.passes == 2:
                raise ZeroDivisionError

    deliver(database.target, {"n": [1]}, {"n": [2]})
    with opened(database.target) as writer, pytest.raises(ZeroDivisionError):
        assert writer.published() == 2
        writer.publish(3, Failing())
    deliver(database.target, {"n": [1]}, {"n": [2]}, {"n": [3]})
    deliver(database.target, {"n": [4]}, job="other")
    assert database.rows() == [(1,), (2,), (3,), (4,)]


def test_several_jobs_create_and_fill_one_table_at_once(database):
    def job(number):
        deliver(
            database.target, *[{"job": [number], "n": [n if n < 3 else n + 0.5]} for n in range(6)], job=str(number)
        )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(job, range(4)))
    assert database.rows("count(*), sum(n)") == [(24, 4 * 16.5)]


def test_columns_appear_and_widen_across_restarts(database):
    first = {"key": [7, 8], "late": [None] * 2, "n": [1, 1], "huge": [2**60 + 1] * 2, "word": [0.1 + 0.2] * 2}
    second = {
        "key": ["007", "8"],
        "late": [5] * 2,
        "n": [2.5] * 2,
        "huge": [0.5] * 2,
        "word": ["x"] * 2,
        "new": [1] * 2,
    }
    shape = Shape(keys=("key",), complete=True, firing="n")
    deliver(database.target, first, shape=shape)
    deliver(database.target, first, second, shape=shape)
    assert database.rows() == [
        ("007", 5, 2.5, 0.5, "x", 1),
        ("7", None, 1, 2**60 + 1, "0.30000000000000004", None),
        ("8", 5, 2.5, 0.5, "x", 1),
    ]


def disorderly(seed):
    rng = random.Random(seed)
    return [
        {"ts": 1_700_000_000_000 + 1000 * (n + rng.randrange(40)), "k": rng.choice("abcd"), "j": rng.choice([1, None])}
        for n in range(0, 600, 3)
    ]


@pytest.mark.parametrize("kind", [Tumbling("30s"), Session("12s")], ids=["tumbling", "sessions"])
@pytest.mark.parametrize("one_by_one", [False, True])
def test_refirings_leave_what_an_exact_run_gives(database, kind, one_by_one):
    rows = disorderly(1)
    exact = read(rows, time="ts").key_by("k", "j").window(kind).aggregate(n=agg.count())
    revised = read(rows, time="ts", watermark="0s").key_by("k", "j").window(kind, allowed_lateness="1h")
    results = revised.aggregate(n=agg.count()).to_arrow()
    assert len(results) > len(exact.to_arrow())
    if one_by_one:
        replaces = "replaces" if "replaces" in results.schema.names else None
        shape = Shape("window_start", "window_end", ("k", "j"), True, firing="firing", replaces=replaces)
        deliver(database.target, *results.to_batches(1), shape=shape)
    else:
        revised.aggregate(n=agg.count()).write(database.target)
    found = database.rows("window_start, window_end, k, j, n")
    database.table = fresh_name()
    exact.write(database.target)
    assert found == database.rows()


def test_a_revised_ranking_replaces_the_whole_of_the_last(database):
    def top(watermark, **window):
        stream = read(disorderly(2), time="ts", watermark=watermark).key_by("k", "j").window(Tumbling("1m"), **window)
        return stream.aggregate(n=agg.count()).top(2, by="n", per="j")

    top("0s", allowed_lateness="1h", trigger=triggers.Continuous("10s")).write(database.target)
    found = database.rows("window_start, k, j, n")
    database.table = fresh_name()
    top(None).write(database.target)
    assert found == database.rows("window_start, k, j, n")


def test_results_that_fire_once_are_appended(database):
    counts = read(disorderly(3), time="ts").window(Tumbling("1h")).aggregate(n=agg.count())
    counts.write(database.target)
    counts.write(database.target)
    assert database.rows("n") == [(200,), (200,)]


def test_jdbc_upserts_by_primary_key_into_a_users_table_and_never_alters_it(database):
    database.query(f"CREATE TABLE {database.table} (userid integer PRIMARY KEY, n integer, note text DEFAULT 'kept')")
    options = database.jdbc | {"table-name": database.table, "sink.buffer-flush.max-rows": "1"}
    sink = sink_from_ddl(options, ["userId"])
    deliver(sink, {"userId": [1, 2, 1], "n": [1, 1, 2]}, {"userId": [2], "n": [5]})
    assert database.rows() == [(1, 2, "kept"), (2, 5, "kept")]
    with pytest.raises(PanewiseError, match="extra"):
        deliver(sink, {"userId": [3], "extra": [1]}, job="other")
    with pytest.raises(PanewiseError, match="Did you mean 'table-name'"):
        sink_from_ddl(options | {"tablename": "x"})


def test_a_locked_sqlite_file_is_waited_for_until_the_job_is_stopped(sqlite, tmp_path):
    notices = []
    control = Control(notice=notices.append)
    with opened(sqlite.target, control=control) as writer, closing(sqlite3.connect(tmp_path / "out.db")) as other:
        other.execute("BEGIN EXCLUSIVE")
        with ThreadPoolExecutor() as pool:
            publishing = pool.submit(writer.publish, 1, [pa.record_batch({"n": [1]})])
            wait_for(lambda: notices, "a notice")
            control.stop.set()
            with pytest.raises(PanewiseError, match=r"stopped before.*locked"):
                publishing.result()


def test_sqlite_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for url in ("sqlite://a.db", "sqlite:///b.db", f"sqlite://{tmp_path}/c.db", f"sqlite:///{tmp_path}/d.db"):
        read([{"n": 1}]).write(url)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.db", "b.db", "c.db", "d.db"]
    with pytest.raises(PanewiseError, match="no folder"):
        read([{"n": 1}]).write("sqlite:///absent/e.db")


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://panewise:hunter2@{server}/postgres",
        "postgresql://panewise:12/hunter2#?@{server}/postgres",
        "postgresql://{server}/postgres?user=panewise&password=hunter2",
        "postgresql://panewise:hunter2@{closed}/postgres",
        "postgresql://panewise:hunter2@{server}/postgres?tabel=x",
        "postgresql://panewise:hunter2?a=b@{server}/postgres",
        "postgresql://panewise:hunter2",
        "redis://:hunter2@{closed}",
        "kafka://me:hunter2@{closed}/topic?security.protocol=SASL_PLAINTEXT",
        "kafka://{closed}/topic?ssl.key.password=hunter2&no.such.setting=1",
    ],
)
def test_a_failed_connection_is_named_at_once_without_its_password(postgresql, url):
    with pytest.raises(PanewiseError) as caught:
        read([{"n": 1}]).write(url.format(server=postgresql.address, closed=f"127.0.0.1:{free_port()}"))
    assert "hunter2" not in str(caught.value) and caught.value.__cause__ is None
