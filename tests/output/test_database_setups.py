"""PostgreSQL and MySQL as administrators set them up: roles with few rights, publications, and tables of their own."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

import psycopg
import pyarrow as pa
import pytest
from support.delivering import deliver, opened
from support.servers import fresh_name

from panewise import PanewiseError, read, sql
from panewise.plan.endpoints import Control, PlanProperties
from panewise.sql.ddl.jdbc import sink_from_ddl

REFIRING = PlanProperties(keys=("k",), complete=True, firing="f")


class Site:
    """A new database of PostgreSQL, in whose public schema no ordinary role may create anything."""

    def __init__(self, server):
        self.server, self.name = server, fresh_name()
        self.run("postgres", f"CREATE DATABASE {self.name}")
        self.url = server.url.removesuffix("postgres") + self.name
        self.query("REVOKE CREATE ON SCHEMA public FROM PUBLIC")

    def run(self, database, statement):
        with psycopg.connect(self.server.url, dbname=database, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return sorted(cursor.fetchall()) if cursor.description else None

    def query(self, statement):
        return self.run(self.name, statement)

    def role(self):
        role = fresh_name()
        self.query(f"CREATE ROLE {role} LOGIN PASSWORD 'pw'")
        return role, f"postgresql://{role}:pw@{self.server.address}/{self.name}?table={role}"


@pytest.fixture
def site(postgresql):
    return Site(postgresql)


@pytest.mark.parametrize("grant", ["ALTER TABLE {0} OWNER TO {0}", "GRANT INSERT ON {0} TO {0}"])
def test_a_role_with_only_its_table_writes_each_epoch_once(site, grant, tmp_path):
    role, target = site.role()
    site.query(f"CREATE TABLE {role} (n integer); {grant.format(role)}")
    deliver(target, *({"n": [n]} for n in range(1, 11)), folder=tmp_path)
    with opened(target, folder=tmp_path) as writer:
        assert writer.published() == 10
    site.query(f"GRANT CREATE ON SCHEMA public TO {role}")  # the job keeps its epoch where it began
    deliver(target, *({"n": [n]} for n in range(1, 12)), folder=tmp_path)
    assert site.query(f"TABLE {role}") == [(n,) for n in range(1, 12)]


def test_a_job_that_cannot_be_resumed_leaves_nothing_behind(site):
    role, target = site.role()
    site.query(f"CREATE TABLE {role} (n integer); ALTER TABLE {role} OWNER TO {role}")
    read([{"n": 1}]).write(target)
    assert site.query(f"TABLE {role}") == [(1,)]
    assert site.query("SELECT count(*) FROM pg_largeobject_metadata") == [(0,)]


def test_two_roles_share_a_schema(site, tmp_path):
    for role, target in (site.role(), site.role()):
        site.query(f"GRANT CREATE ON SCHEMA public TO {role}")
        deliver(target, {"n": [1]}, folder=tmp_path)
        deliver(target, {"n": [1]}, {"n": [2]}, folder=tmp_path)
        assert site.query(f"TABLE {role}") == [(1,), (2,)]


def test_a_publication_of_all_tables_gets_the_results_and_no_bookkeeping(site):
    site.query("CREATE PUBLICATION everything FOR ALL TABLES")
    deliver(site.url, {"k": ["a"], "n": [1]}, {"k": ["a"], "n": [2]}, shape=REFIRING)
    assert site.query("TABLE results") == [("a", 2)]
    assert site.query("SELECT tablename::text FROM pg_publication_tables") == [("results",)]


def test_lists_go_into_array_columns(postgres):
    columns = "k integer[], words text[], grid numeric[][], times timestamptz[], same jsonb"
    postgres.query(f"CREATE TABLE {postgres.table} ({columns})")
    words, moment = ['a"\\,{', "NULL", None, "", "\t"], datetime(2026, 3, 14, tzinfo=UTC)
    first = {"k": [[1], []], "words": [[], []], "grid": [None] * 2, "times": [None] * 2, "same": [None] * 2}
    second = {"k": [[1], None], "words": [words, None], "grid": [[[1, 2], [3, None]], []]}
    deliver(postgres.target, first, second | {"times": [[moment], []], "same": [[1], []]}, shape=REFIRING)
    assert postgres.rows() == [
        (None, None, [], [], []),
        ([1], words, [[1, 2], [3, None]], [moment], [1]),
        ([], [], None, None, None),
    ]


def test_mysql_keeps_types_and_tells_keys_apart(mysql):
    notices, keys = [], ["a", "A", "a ", "á", "😀", "😁"]
    row = {
        "at": pa.array([datetime(2026, 3, 14, 9, 30, 0, 250_000, UTC)] * 6, pa.timestamp("ms", "Asia/Shanghai")),
        "day": [date(2026, 3, 14)] * 6,
        "clock": [time(9, 30)] * 6,
        "money": [Decimal("12345678901234567890.10")] * 6,
        "ratio": [0.1 + 0.2] * 6,
        "far": [float("inf")] * 6,
        "flag": [True] * 6,
        "bytes": [b"\\\0\xff"] * 6,
    }
    deliver(mysql.target, *[{"k": keys, **row}] * 2, shape=REFIRING, control=Control(notice=notices.append))
    assert sorted(mysql.rows("k")) == sorted(zip(keys))
    times = (datetime(2026, 3, 14, 9, 30, 0, 250_000), date(2026, 3, 14), "09:30:00")
    found = mysql.rows("DISTINCT at, day, time_format(clock, '%T'), money, ratio, far, flag, bytes")
    assert found == [(*times, Decimal("12345678901234567890.10"), 0.1 + 0.2, None, 1, b"\\\0\xff")]
    assert len(notices) == 1 and "NULL" in notices[0]


def test_mysql_takes_more_rows_than_one_statement_holds(mysql):
    rows = {"k": list(range(1200)), "text": ["x" * 2000] * 1199 + ["y" * 2_000_000]}
    deliver(mysql.target, rows, rows, shape=REFIRING)
    assert mysql.rows("count(*), sum(length(text))") == [(1200, 2000 * 1199 + 2_000_000)]


def test_a_flink_job_writes_to_its_mysql_table(mysql, mariadb):
    columns = "name varchar(9) CHARACTER SET gbk, at timestamp(3) NULL, seen datetime, ok bit(1), PRIMARY KEY (name)"
    mysql.query(f"CREATE TABLE {mysql.table} ({columns})")
    mysql.query("SET GLOBAL time_zone = '+08:00'")
    try:
        sql(f"""
            CREATE TABLE s (name STRING, `at` TIMESTAMP_LTZ(3), seen TIMESTAMP(0), ok BOOLEAN,
              PRIMARY KEY (name) NOT ENFORCED) WITH (
              'connector' = 'jdbc', 'driver' = 'com.mysql.cj.jdbc.Driver', 'table-name' = 'shop.{mysql.table}',
              'url' = 'jdbc:mysql://{mariadb.address}/mysql?useUnicode=true&serverTimezone=Asia/Shanghai',
              'username' = 'panewise', 'password' = '{mysql.jdbc["password"]}');
            INSERT INTO s SELECT name, TO_TIMESTAMP_LTZ(1700000000000, 3), TIMESTAMP '2026-03-14 09:00:00', ok
            FROM (VALUES ('成都', false), ('成都', true)) AS t (name, ok)""").write()
    finally:
        mysql.query("SET GLOBAL time_zone = DEFAULT")
    assert mysql.rows("name, unix_timestamp(at), seen, ok + 0") == [("成都", 1700000000, datetime(2026, 3, 14, 9), 1)]


def test_a_mysql_user_with_only_its_table(mysql, mariadb):
    user = table = mysql.table
    mysql.query(f"CREATE TABLE {table} (k integer PRIMARY KEY, n integer)")
    mysql.query(f"CREATE USER {user}@'127.0.0.1' IDENTIFIED BY 'pw'")
    mysql.query(f"GRANT SELECT, INSERT, UPDATE, DELETE ON {table} TO {user}@'127.0.0.1'")
    options = mysql.jdbc | {"table-name": table, "username": user, "password": "pw"}
    deliver(sink_from_ddl(options, ["k"]), {"k": [1], "n": [1]}, {"k": [1], "n": [2]})
    with pytest.raises(PanewiseError, match=r"Run (GRANT .*panewise_epochs) TO") as refusal:
        deliver(sink_from_ddl(options), {"k": [2], "n": [2]})
    mysql.query(f"{str(refusal.value).partition('Run ')[2].partition(' TO ')[0]} TO {user}@'127.0.0.1'")
    for _ in range(2):
        deliver(sink_from_ddl(options), {"k": [2], "n": [2]})
    assert mysql.rows() == [(1, 2), (2, 2)]


def test_mysql_refuses_what_would_lose_or_repeat_results(mysql):
    mysql.query(f"CREATE TABLE {mysql.table} (k varchar(2)) ENGINE = MyISAM")
    with pytest.raises(PanewiseError, match="no transactions"):
        deliver(mysql.target, {"k": ["a"]})
    mysql.query(f"ALTER TABLE {mysql.table} ENGINE = InnoDB")
    with pytest.raises(PanewiseError, match="too long for column 'k'"):
        deliver(mysql.target, {"k": ["a", "abc"]})
    with pytest.raises(PanewiseError, match="SSL"):
        deliver(mysql.target + "&ssl_mode=required", {"k": ["a"]})
    assert mysql.rows() == []


@pytest.mark.parametrize(
    "setup",
    [
        "CREATE VIEW {0} AS TABLE kept",
        "CREATE TABLE {0} () INHERITS (kept); ALTER TABLE {0} ENABLE ROW LEVEL SECURITY; "
        "CREATE POLICY everything ON {0} USING (true)",
    ],
)
def test_a_view_and_a_table_with_row_security_take_results(site, setup):
    role, target = site.role()
    site.query(f"CREATE TABLE kept (k text, tags text[]); {setup.format(role)}; GRANT INSERT ON {role} TO {role}")
    read([{"k": 'a"b', "tags": ["x,y", None]}, {"k": "b", "tags": None}]).write(target)
    assert site.query("TABLE kept") == [('a"b', ["x,y", None]), ("b", None)]


def test_an_integer_column_takes_whole_floats_and_decimals(site):
    site.query("CREATE TABLE results (a integer, b bigint)")
    read([{"a": 2.0, "b": Decimal("3.00")}]).write(site.url)
    with pytest.raises(PanewiseError, match=r'"2\.5"'):
        read([{"a": 2.5, "b": 1}]).write(site.url)
    assert site.query("TABLE results") == [(2, 3)]
