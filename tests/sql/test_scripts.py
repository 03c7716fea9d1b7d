"""DDL, connectors and INSERT."""

import json
import socket
import threading
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow.parquet as pq
import pytest
from support.command import panewise, rows_in
from support.querying import BOUNDS, plain, rows, tumble

from panewise import agg, read, run, sql
from panewise.errors import UsageError

TIMED = "ts TIMESTAMP(3), k STRING, v INT, WATERMARK FOR ts AS ts - INTERVAL '1' SECOND"
LINES = "2024-01-01 00:00:01,a,1\n2024-01-01 00:00:12,a,2\n2024-01-01 00:00:02,b,4\n"
SUMS = f"SELECT window_end, SUM(v) AS n FROM {tumble()} GROUP BY {BOUNDS}"


def table(name, columns, **options):
    listed = ", ".join(f"'{key.replace('__', '.').replace('_', '-')}' = '{value}'" for key, value in options.items())
    return f"CREATE TABLE {name} ({columns}) WITH ({listed});\n"


@pytest.fixture
def source(tmp_path):
    (tmp_path / "t.csv").write_text(LINES)
    return table("t", TIMED, connector="filesystem", path=tmp_path / "t.csv", format="csv")


def test_the_declared_watermark_holds_except_in_batch_mode(source):
    rejects = []
    assert plain(sql(source + SUMS, watermark="1h").configure(rejects=rejects.append)) == [(10, 1), (20, 2)]
    assert [reject.reason for reject in rejects] == ["late"]
    assert rows(source + "SET 'execution.runtime-mode' = 'batch';" + SUMS) == [(10, 5), (20, 2)]


def test_names_comments_and_the_rest_of_ddl(tmp_path):
    (tmp_path / "订单.csv").write_text("上海|1.50|-\nx|oops|-\n", encoding="utf-8")
    script = f"""\ufeff-- a comment; with a semicolon
        SET 'table.sql-dialect' = 'DEFAULT'; SET 'table.exec.sink.upsert-materialize' = 'NONE'; SET yarn.tags=a;
        SET 'parallelism.default' = '4'; SET table.local-time-zone=Asia/Shanghai; RESET 'parallelism.default';
        CREATE TEMPORARY TABLE IF NOT EXISTS 订单 ( /* another */
          城市 VARCHAR(20) NOT NULL COMMENT 'where', `双 倍` AS 金额 * 2, 金额 DECIMAL(5, 2), `select` STRING,
          PRIMARY KEY (城市) NOT ENFORCED
        ) COMMENT 'orders' WITH ('connector' = 'filesystem', 'path' = '{tmp_path}/订单.csv', 'format' = 'csv',
          'csv.field-delimiter' = '|', 'csv.null-literal' = '-');
        CREATE TABLE lenient WITH ('csv.ignore-parse-errors' = 'true') LIKE 订单;
        CREATE VIEW v AS SELECT 1; DROP VIEW v; DROP TABLE IF EXISTS v;
        CREATE VIEW v AS SELECT * FROM lenient;;
        SELECT * FROM v; -- the end"""
    row, nulled = sql(script)
    assert nulled["金额"] is None
    assert list(row.items()) == [("城市", "上海"), ("双 倍", Decimal(3)), ("金额", Decimal("1.5")), ("select", None)]


def test_nested_json(tmp_path):
    record = {"who": {"name": "a", "age": 7}, "tags": ["x", "y"], "extra": {"p": 1}, "at": "2024-01-01T00:00:00Z"}
    (tmp_path / "t.json").write_text(json.dumps(record) + "\n")
    columns = (
        "who ROW<name STRING, age INT>, tags ARRAY<STRING>, extra MAP<STRING, INT>, `at` TIMESTAMP_LTZ(3), gone INT"
    )
    script = table("t", columns, connector="filesystem", path=tmp_path / "t.json", format="json")
    [row] = sql(script + "SELECT who.age / 2 AS half, tags[2] AS tag, extra['p'] AS p, `at`, gone FROM t")
    assert row == {"half": 3, "tag": "y", "p": 1, "at": datetime(2024, 1, 1, tzinfo=UTC), "gone": None}


@pytest.mark.parametrize("format", ["csv", "json", "parquet"])
def test_what_is_inserted_can_be_read_back(source, tmp_path, format):
    sink = table(
        "out",
        "`at` TIMESTAMP(3), note STRING, total DECIMAL(6, 1)",
        connector="filesystem",
        path=tmp_path / "out",
        format=format,
    )
    insert = f"EXECUTE STATEMENT SET BEGIN INSERT INTO out (`at`, total) {SUMS}; END;"
    sql(source + sink + insert).configure(rejects=lambda reject: None).write()
    assert [(at, total) for at, _, total in rows(sink + "SELECT * FROM out")] == [(10, Decimal(1)), (20, Decimal(2))]
    if format == "parquet":
        assert str(pq.read_table(tmp_path / "out").schema.field("total").type) == "decimal128(6, 1)"


def test_print_and_blackhole(source, capsys):
    sql(
        source + "CREATE TABLE p WITH ('connector' = 'print') LIKE t (EXCLUDING ALL); INSERT INTO p SELECT * FROM t"
    ).write()
    assert [json.loads(line)["v"] for line in capsys.readouterr().out.splitlines()] == [1, 2, 4]
    assert (
        sql(table("b", "a STRING", connector="blackhole") + "INSERT INTO b SELECT * FROM t", t=[{"x": 1}])
        .write()
        .results
        == 1
    )
    assert capsys.readouterr().out == ""


def test_datagen():
    options = {
        "fields__id__kind": "sequence",
        "fields__id__start": 5,
        "fields__id__end": 1004,
        "rows_per_second": 10**6,
    }
    options |= {"fields__n__min": -2, "fields__n__max": 2, "fields__s__length": 3, "fields__s__null_rate": 0.5}
    columns = "id INT, n INT, s STRING, big BIGINT, d DOUBLE, m DECIMAL(6, 2), b BOOLEAN, ts TIMESTAMP(3), day_ DATE"
    made = sql(table("g", columns, connector="datagen", **options) + "SELECT * FROM g").to_arrow().to_pydict()
    assert made["id"] == list(range(5, 1005))
    assert set(made["n"]) == {-2, -1, 0, 1, 2}
    assert {text and len(text) for text in made["s"]} == {None, 3}
    assert 400 < made["s"].count(None) < 600
    assert len(set(made["big"])) == 1000


def test_endless_datagen_in_processing_time():
    script = table("t", "v INT, pt AS PROCTIME()", connector="datagen", fields__v__min=1, fields__v__max=1)
    first = next(
        iter(sql(script + "SELECT COUNT(*) AS n, SUM(v) AS total FROM t GROUP BY TUMBLE(pt, INTERVAL '0.05' SECOND)"))
    )
    assert first["n"] == first["total"] > 0


def test_socket():
    with socket.create_server(("127.0.0.1", 0)) as server:

        def serve():
            with server.accept()[0] as client:
                client.sendall(LINES.encode())

        threading.Thread(target=serve, daemon=True).start()
        script = table("t", TIMED, connector="socket", hostname="127.0.0.1", port=server.getsockname()[1], format="csv")
        assert plain(sql(script + SUMS).configure(rejects=lambda reject: None)) == [(10, 1), (20, 2)]


def test_a_named_frame_is_no_alias():
    text = "SELECT SUM(v) OVER w FROM t WINDOW w AS (ORDER BY ts)"
    assert list(sql(text, t=[{"ts": "2024-01-01 00:00:01", "v": 1}])) == [{"EXPR$0": 1}]


def test_rows_in_event_time_windows_are_looked_up_as_of_processing_time():
    text = """WITH o AS (SELECT *, PROCTIME() AS pt FROM t)
    SELECT name FROM TABLE(TUMBLE(TABLE o, DESCRIPTOR(ts), INTERVAL '1' DAY)) w
    JOIN names FOR SYSTEM_TIME AS OF w.pt AS n ON w.k = n.k GROUP BY window_start, window_end, name"""
    tables = {"t": [{"ts": "2024-01-01 00:00:01", "k": 1}], "names": [{"k": 1, "name": "tea"}]}
    assert list(sql(text, **tables)) == [{"name": "tea"}]


def test_a_ranking_is_explained_in_plain_words():
    text = """SELECT k FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' DAY)
    QUALIFY ROW_NUMBER() OVER (PARTITION BY window_start, window_end, k ORDER BY v DESC) <= 3"""
    said = sql(text, t=[]).explain()
    assert "keep the top 3 of each window for each k by v descending, numbered as [rank]" in said
    assert "$" not in said


@pytest.mark.parametrize(
    ("own", "options", "first"),
    [
        ("", "", {"k": "a", "v": 1, "twice": 2}),
        ("", "(EXCLUDING GENERATED)", {"k": "a", "v": 1}),
        ("", "(INCLUDING OPTIONS EXCLUDING ALL)", {"k": "a", "v": 1}),
        ("(twice AS v + 10)", "(OVERWRITING GENERATED)", {"k": "a", "v": 1, "twice": 11}),
    ],
)
def test_like_takes_the_parts_that_its_options_leave(tmp_path, own, options, first):
    (tmp_path / "t.csv").write_text("a,1\n")
    model = table("t", "k STRING, v INT, twice AS v * 2", connector="filesystem", path=tmp_path / "t.csv", format="csv")
    assert sql(f"{model} CREATE TABLE u {own} LIKE t {options}; SELECT * FROM u").to_arrow().to_pylist() == [first]


def test_like_can_leave_the_watermark_behind(source):
    script = source + "CREATE TABLE u LIKE t (EXCLUDING WATERMARKS);" + SUMS.replace("TABLE t", "TABLE u")
    assert [row["n"] for row in sql(script).to_arrow().to_pylist()] == [5, 2]  # the last line is not late
    with pytest.raises(UsageError, match="EXCLUDING KEYS is not an option of LIKE"):
        sql(script.replace("WATERMARKS", "KEYS"))


def test_an_insert_can_fix_a_partition(source, tmp_path):
    parts = table("p", "dt STRING, v INT, k STRING", connector="filesystem", path=tmp_path / "p", format="csv")
    script = "ADD JAR 'lib/connector.jar';" + source + parts.replace(") WITH", ") PARTITIONED BY (dt, k) WITH")
    sql(script + "INSERT INTO p PARTITION (dt = '2024-01-01') SELECT v, k FROM t").write()
    written = {str(path.parent.relative_to(tmp_path)): path.read_text().split() for path in tmp_path.rglob("part-*")}
    assert written == {"p/dt=2024-01-01/k=a": ["1", "2"], "p/dt=2024-01-01/k=b": ["4"]}
    with pytest.raises(UsageError, match="'p' is not PARTITIONED BY 'v'"):
        sql(script + "INSERT INTO p PARTITION (v = 1) SELECT k, k FROM t")


def test_a_lookup_may_be_as_of_the_tables_own_processing_time(source, tmp_path):
    (tmp_path / "names.csv").write_text("a,Ann\n")
    columns = "id STRING, name STRING, now AS PROCTIME()"
    names = table("names", columns, connector="filesystem", path=tmp_path / "names.csv", format="csv")
    query = "SELECT v, name FROM t LEFT JOIN names FOR SYSTEM_TIME AS OF now AS n ON k = id"
    assert rows(source + names + query) == [(1, "Ann"), (2, "Ann"), (4, None)]


CHAINED = """
    CREATE TABLE a (k STRING, v INT) PARTITIONED BY (k)
      WITH ('connector' = 'filesystem', 'path' = 'a', 'format' = 'json');
    CREATE TABLE b (k STRING, v INT) WITH ('connector' = 'print');
    INSERT INTO a VALUES ('x', 1), (NULL, 2);
    INSERT INTO b SELECT * FROM a ORDER BY v;
"""


def test_an_insert_reads_the_new_folder_of_an_earlier_one_with_its_null_partition(tmp_path):
    assert rows_in(panewise("sql", CHAINED, cwd=tmp_path).stdout) == [{"k": "x", "v": 1}, {"k": None, "v": 2}]


def test_inserts_that_must_take_turns_cannot_share_a_checkpoint(tmp_path):
    refused = panewise("sql", CHAINED, "--checkpoint", "saved", cwd=tmp_path)
    assert refused.returncode == 2 and "reads a table that it has just written" in refused.stderr


def test_an_output_may_not_replace_the_rows_of_another(tmp_path):
    sales, table = read(iter([{"k": "a", "ts": 0}]), time="ts", watermark="0s"), f"sqlite:///{tmp_path}/out.db"
    with pytest.raises(UsageError, match="would replace the other's rows"):
        run(sales.select("k", n="0").to(table), sales.key_by("k").aggregate(n=agg.count()).to(table))


@pytest.mark.parametrize(("form", "content"), [("csv", "1\n"), ("json", '{"v": 1, "name": "own"}\n')])
def test_a_files_path_and_name_are_metadata(tmp_path, form, content):
    (path := tmp_path / "day.txt").write_text(content)
    text = f"""CREATE TABLE t (`file.path` STRING METADATA, v INT, name STRING METADATA FROM 'file.name')
        WITH ('connector' = 'filesystem', 'path' = '{tmp_path}', 'format' = '{form}'); SELECT * FROM t"""
    assert list(sql(text)) == [{"file.path": str(path), "v": 1, "name": "day.txt"}]


def test_null_fields_may_be_left_out_of_json(tmp_path):
    lines = '{"k": null, "r": {"a": null, "b": ",x"}, "m": {"n": null, "o": 1}}\n{"k": "a"}\n{"k": null}\n'
    (path := tmp_path / "in.json").write_text(lines)
    sql(
        f"""CREATE TABLE t (k STRING, r ROW<a INT, b STRING>, m MAP<STRING, INT>) WITH (
          'connector' = 'filesystem', 'path' = '{tmp_path}', 'format' = 'json',
          'json.encode.ignore-null-fields' = 'true');
        CREATE TABLE s (k STRING, r ROW<a INT, b STRING>, m MAP<STRING, INT>);
        INSERT INTO t SELECT * FROM s""",
        s=path,
    ).write()
    (part,) = tmp_path.glob("part-*")
    assert part.read_text().splitlines() == ['{"r":{"b":",x"},"m":{"n":null,"o":1}}', '{"k":"a"}', "{}"]


def test_a_table_of_csv_has_arrays_and_rows_as_flink_writes_them(tmp_path):
    table = f"""CREATE TABLE t (a ARRAY<INT>, r ROW<n INT, s STRING>, b BYTES)
        WITH ('connector' = 'filesystem', 'path' = '{tmp_path}', 'format' = 'csv');"""
    sql(table + "INSERT INTO t VALUES (ARRAY[1, NULL, 3], ROW(1, 'x,y'), x'00Ff'), (NULL, NULL, NULL)").write()
    assert [path.read_text() for path in tmp_path.glob("part*")] == ['1;;3,"1;x,y",AP8=\n,,\n']
    assert next(iter(sql(table + "SELECT * FROM t"))) == {"a": [1, None, 3], "r": {"n": 1, "s": "x,y"}, "b": b"\0\xff"}


def test_csv_may_have_comments(tmp_path):
    (tmp_path / "a.csv").write_text('# made today\n1,"a\n#b"\n#2,c\n3,#d\n')
    script = f"""CREATE TABLE t (n INT, s STRING) WITH ('connector' = 'filesystem', 'path' = '{tmp_path}',
        'format' = 'csv', 'csv.allow-comments' = 'true'); SELECT * FROM t"""
    assert list(sql(script)) == [{"n": 1, "s": "a\n#b"}, {"n": 3, "s": "#d"}]


def test_a_multiset_holds_what_collect_gives(tmp_path):
    table = f"""CREATE TABLE t (m MULTISET<STRING>)
        WITH ('connector' = 'filesystem', 'path' = '{tmp_path}', 'format' = 'json');"""
    sql(table + "INSERT INTO t SELECT COLLECT(x) FROM (VALUES ('a'), ('b'), ('a')) AS v (x)").write()
    assert list(sql(table + "SELECT * FROM t")) == [{"m": {"a": 2, "b": 1}}]


def test_generated_text_fits_its_declared_length():
    script = """CREATE TABLE t (a CHAR(2), b VARCHAR(9), c VARCHAR(9), d STRING)
        WITH ('connector' = 'datagen', 'number-of-rows' = '1', 'fields.c.length' = '4'); SELECT * FROM t"""
    assert [list(map(len, row.values())) for row in sql(script)] == [[2, 9, 4, 100]]
