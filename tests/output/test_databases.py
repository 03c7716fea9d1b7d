"""SQLite, PostgreSQL and MySQL."""

import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import psycopg
import pyarrow as pa
import pytest
from support.command import launch
from support.delivering import deliver, opened
from support.servers import free_port, fresh_name, wait_for

from panewise import PanewiseError, Session, Tumbling, agg, read, triggers
from panewise.plan.endpoints import Control, PlanProperties
from panewise.sql.ddl.jdbc import sink_from_ddl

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
    database.table = f'{database.table}"; DROP TABLE x; -- %s $1 ?表'
    name, values = (
        "a\"); --%(x)s $1 ? '",
        ["\\.", "\\N", "a\tb\r\n", "'); --", "", "007", "".join(map(chr, range(1, 9000)))],
    )
    long = "x" * (64 if database.url.startswith("mysql") else 80)
    shape = PlanProperties(keys=(name,), complete=True, firing="select")
    deliver(database.target, *[{name: values, "select": [n] * 7, long: [0] * 7} for n in (1, 2)], shape=shape)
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
    shape = PlanProperties(keys=("key",), complete=True, firing="n")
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
        shape = PlanProperties("window_start", "window_end", ("k", "j"), True, firing="firing", replaces=replaces)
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
    database.query(
        f"CREATE TABLE {database.table} (userid integer PRIMARY KEY, n integer, note varchar(9) DEFAULT 'kept')"
    )
    options = database.jdbc | {"table-name": database.table, "sink.buffer-flush.max-rows": "1"}
    sink = sink_from_ddl(options, ["userId"])
    deliver(sink, {"userId": [1, 2, 1], "n": [1, 1, 2]}, {"userId": [2], "n": [5]})
    assert database.rows() == [(1, 2, "kept"), (2, 5, "kept")]
    with pytest.raises(PanewiseError, match="extra"):
        deliver(sink, {"userId": [3], "extra": [1]}, job="other")
    with pytest.raises(PanewiseError, match="Did you mean 'table-name'"):
        sink_from_ddl(options | {"tablename": "x"})


def jdbc(database, key, name=None, **options):
    return sink_from_ddl(database.jdbc | {"table-name": name or database.table} | options, key)


@pytest.mark.parametrize("constraint", ["", ", UNIQUE (a, b)"])
def test_an_upsert_changes_only_the_columns_that_it_writes(database, constraint):
    database.query(f"CREATE TABLE {database.table} (a varchar(9), b integer, n integer, note text{constraint})")
    keys = [(a, b) for a in (None, "", "NULL", 'x",\\{') for b in (None, 1)]
    rng, expected = random.Random(0), dict.fromkeys(keys[::3], (0, "mine"))
    deliver(database.target, dict(zip("ab", zip(*expected, strict=True), strict=True), n=[0] * 3, note=["mine"] * 3))
    for job in range(5):
        rows = [(*rng.choice(keys), rng.choice([None, job])) for _ in range(6)]
        deliver(jdbc(database, ["a", "b"]), dict(zip("abn", zip(*rows, strict=True), strict=True)), job=f"job{job}")
        for a, b, n in rows:
            expected[a, b] = (n, expected.get((a, b), (None, None))[1])
        assert database.rows() == sorted((key + rest for key, rest in expected.items()), key=repr)


@pytest.mark.parametrize("constraint", ["", ", UNIQUE (k)"])
@pytest.mark.parametrize("key", ["b", "c", None])
def test_an_upsert_never_takes_the_row_of_another_key(database, constraint, key):
    database.query(
        f"CREATE TABLE {database.table} (k varchar(9), mail varchar(9), n integer, UNIQUE (mail){constraint})"
    )
    sink = jdbc(database, ["k"])
    deliver(sink, *({"k": ["a", "b"], "mail": ["x", "y"], "n": [n, n]} for n in (0, 1)))
    with pytest.raises(PanewiseError, match=r"(?i)(unique|duplicate).*mail"):
        deliver(sink, {"k": ["d", key], "mail": ["z", "x"], "n": [2, 2]}, job="other")
    assert database.rows() == [("a", "x", 1), ("b", "y", 1)]


def test_an_upsert_of_keys_alone_adds_the_missing_ones(database):
    database.query(f"CREATE TABLE {database.table} (k varchar(9) PRIMARY KEY, note text)")
    database.query(f"INSERT INTO {database.table} VALUES ('a', 'mine')")
    deliver(jdbc(database, ["k"]), {"k": ["a", "b", "b"]})
    assert database.rows() == [("a", "mine"), ("b", None)]


def test_an_upsert_leaves_child_rows(postgres):
    table = postgres.table
    postgres.query(f"""
        CREATE TABLE {table} (k text PRIMARY KEY, n integer, owner text NOT NULL);
        CREATE TABLE {table}_child (k text REFERENCES {table} ON DELETE CASCADE);
        INSERT INTO {table} VALUES ('a', 1, 'me'); INSERT INTO {table}_child VALUES ('a')""")
    deliver(jdbc(postgres, ["k"]), {"k": ["a"], "n": [2]})
    assert postgres.query(f"SELECT * FROM {table} JOIN {table}_child USING (k)") == [("a", 2, "me")]


def test_an_update_reads_values_as_an_insert_does(postgres):
    postgres.query(f"CREATE TABLE {postgres.table} (k varchar(3), price numeric(5, 1), code char(3))")
    sink = jdbc(postgres, ["k", "price"])
    deliver(sink, *[{"k": ["abc"], "price": [1.26], "code": [code]} for code in ("old", "new")])
    for k, code in [("abcd", "bad"), ("abc", "long")]:
        with pytest.raises(PanewiseError, match="too long"):
            deliver(sink, {"k": [k], "price": [1.26], "code": [code]}, job="other")
    assert postgres.rows() == [("abc", Decimal("1.3"), "new")]


def test_a_key_that_another_session_is_inserting_is_updated(postgres):
    postgres.query(f"CREATE TABLE {postgres.table} (k text PRIMARY KEY, n integer, note text)")
    with ThreadPoolExecutor() as pool, psycopg.connect(postgres.url) as other:
        other.execute(f"INSERT INTO {postgres.table} VALUES ('a', 1, 'theirs')")
        writing = pool.submit(deliver, jdbc(postgres, ["k"]), {"k": ["a"], "n": [2]})
        wait_for(lambda: postgres.query("SELECT 1 FROM pg_locks WHERE NOT granted"), "the job to wait")
    writing.result()
    assert postgres.rows() == [("a", 2, "theirs")]


def test_a_refiring_keeps_its_row(database):
    shape = PlanProperties(end="stop", keys=("k",), complete=True, firing="n")
    first, second = ({"stop": [10, 10], "k": ["a", None], "n": [n, n]} for n in (1, 2))
    deliver(database.target, first, shape=shape)
    database.query(f"ALTER TABLE {database.table} ADD COLUMN note text")
    database.query(f"UPDATE {database.table} SET note = 'seen'")
    deliver(database.target, first, second, shape=shape)
    assert database.rows() == [(10, "a", 2, "seen"), (10, None, 2, "seen")]


@pytest.mark.parametrize(
    ("constraints", "notes"),
    [
        ("", ["was b", "was a", "was c"]),
        (", PRIMARY KEY (stop, k)", ["was b", "was a", "was c"]),
        (", PRIMARY KEY (stop, place)", ["was a", "was b", "was c"]),
        (", UNIQUE (stop, k), UNIQUE (stop, place)", [None, None, "was c"]),
    ],
)
def test_a_revised_ranking_keeps_the_rows_that_stay_in_it(database, constraints, notes):
    database.query(f"CREATE TABLE {database.table} (stop integer, place integer, k varchar(9), note text{constraints})")
    shape = PlanProperties(end="stop", keys=("k",), complete=True, firing="f", rank="place")
    first = pa.record_batch({"stop": [10] * 4 + [20], "place": [1, 2, 3, 4, 1], "k": list("abcda")})
    second = pa.record_batch({"stop": [10] * 3, "place": [1, 2, 3], "k": list("bac")})
    with opened(database.target, shape) as writer:
        writer.publish(1, [first])
        database.query(f"UPDATE {database.table} SET note = 'was ' || k")
        writer.publish(2, [second[:1], second[1:]])
    assert database.rows() == [*zip([10] * 3, [1, 2, 3], "bac", notes, strict=True), (20, 1, "a", "was a")]


@pytest.mark.parametrize(
    ("name", "query", "meant"),
    [
        ("{s}.PageViews", "", "{s}.pageviews"),
        ('{S}."Page.""Views"', "", '{s}."Page.""Views"'),
        ("postgres.{S}.ÄViews", "", '{s}."Äviews"'),
        ("PageViews{S}", "", "public.pageviews{s}"),
        ("PageViews", "?currentSchema={S}", "{s}.pageviews"),
        ("PageViews", "?currentSchema=absent, {S}", "{s}.pageviews"),
        ("{s}.Page-Views", "", '{s}."Page-Views"'),
    ],
)
def test_a_jdbc_table_name_is_read_as_sql(postgres, name, query, meant):
    name, query, meant = (text.format(s=postgres.table, S=postgres.table.upper()) for text in (name, query, meant))
    postgres.query(f"CREATE SCHEMA {postgres.table}")
    sink = jdbc(postgres, ["k"], name, url=postgres.jdbc["url"] + query)
    deliver(sink, {"k": [1], "n": [1]})
    deliver(sink, {"k": [1], "n": [9]}, {"k": ["two"], "n": [2]})
    assert sorted(postgres.query(f"TABLE {meant}")) == [("1", 1), ("two", 2)]


def test_a_job_stays_in_the_table_in_which_it_began(postgres):
    postgres.table = postgres.table.upper()
    deliver(postgres.target, {"n": [1]})  # a URL's name is exact
    deliver(jdbc(postgres, []), {"n": [1]}, {"n": [2]})
    postgres.query(f"CREATE TABLE {postgres.table} (n integer)")
    deliver(jdbc(postgres, []), {"n": [1]}, {"n": [2]}, {"n": [3]})
    deliver(jdbc(postgres, []), {"n": [4]}, job="new")
    assert postgres.rows() == [(1,), (2,), (3,)]
    assert postgres.query(f"TABLE {postgres.table}") == [(4,)]


def test_a_misspelt_schema_is_refused(postgres):
    name = postgres.table
    postgres.query(f"CREATE SCHEMA {name}")
    postgres.table = f"{name}x.daily"
    for target in (postgres.target, jdbc(postgres, [])):
        with pytest.raises(PanewiseError, match=f"no schema '{name}x'. Did you mean '{name}'"):
            deliver(target, {"n": [1]})
    postgres.query(f'CREATE TABLE "{name}x.daily" (n integer)')  # which fails if a job has made it
    deliver(postgres.target, {"n": [1]})
    assert postgres.rows() == [(1,)]


def test_a_locked_table_is_waited_for_aloud_and_holds_up_no_other(postgres):
    notices, others = [], []
    deliver(postgres.target, {"n": [1]})
    with ThreadPoolExecutor() as pool, psycopg.connect(postgres.url) as holder:
        holder.execute(f"TABLE {postgres.table}")  # until it commits, no column can be added
        wider = {"n": [2], "more": [2]}
        waiting = pool.submit(deliver, postgres.target, {"n": [1]}, wider, control=Control(notice=notices.append))
        wait_for(lambda: postgres.query("SELECT 1 FROM pg_locks WHERE NOT granted"), "the job to wait")
        deliver(postgres.target + "_other", {"n": [1]}, control=Control(notice=others.append))
        assert not others
        wait_for(lambda: notices, "a notice")
    waiting.result()
    assert "holds a lock" in notices[0] and "available again" in notices[-1]
    assert postgres.rows() == [(1, None), (2, 2)]


@pytest.mark.parametrize("lock", ["LOCK {}", "UPDATE {} SET n = 5", "LOCK panewise_epochs"])
def test_sigterm_stops_a_job_that_waits_for_a_lock(postgres, lock):
    deliver(postgres.target, {"k": ["a"], "n": [1]})
    options = ", ".join(f"'{name}' = '{value}'" for name, value in postgres.jdbc.items())
    script = f"""CREATE TABLE s (k STRING, n INT, PRIMARY KEY (k) NOT ENFORCED)
        WITH ('connector' = 'jdbc', 'table-name' = '{postgres.table}', {options}); INSERT INTO s VALUES ('a', 2)"""
    with psycopg.connect(postgres.url) as holder:
        holder.execute(lock.format(postgres.table))
        job = launch("sql", script)
        wait_for(lambda: postgres.query("SELECT 1 FROM pg_locks WHERE NOT granted"), "the job to wait")
        job.terminate()
        errors = job.communicate(timeout=60)[1]
        holder.rollback()
    assert job.returncode and "stopped before" in errors and "holds a lock" in errors
    assert postgres.rows() == [("a", 1)]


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
        "mysql://panewise:hunter2@{closed}/shop",
        "redis://:hunter2@{closed}",
        "kafka://me:hunter2@{closed}/topic?security.protocol=SASL_PLAINTEXT",
        "kafka://{closed}/topic?ssl.key.password=hunter2&no.such.setting=1",
    ],
)
def test_a_failed_connection_is_named_at_once_without_its_password(postgresql, url):
    with pytest.raises(PanewiseError) as caught:
        read([{"n": 1}]).write(url.format(server=postgresql.address, closed=f"127.0.0.1:{free_port()}"))
    assert "hunter2" not in str(caught.value) and caught.value.__cause__ is None
