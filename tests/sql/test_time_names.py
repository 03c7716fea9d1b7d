"""Times whose names differ only in letter case."""

import json

import pytest

from panewise import sql

ROWS = [{"t": "2026-03-14 09:10:00", "T": "2026-03-14 15:10:00"}]


def hours(table, time):
    windows = f"TUMBLE(TABLE {table}, DESCRIPTOR(`{time}`), INTERVAL '1' HOUR)"
    return f"SELECT HOUR(window_start) AS h, COUNT(*) AS n FROM {windows} GROUP BY window_start, window_end"


@pytest.fixture(params=["csv", "json", "dicts", "iterator"])
def source(request, tmp_path):
    (tmp_path / "a.csv").write_text("t,T\n" + ",".join(ROWS[0].values()) + "\n")
    (tmp_path / "a.jsonl").write_text(json.dumps(ROWS[0]) + "\n")
    forms = {"csv": tmp_path / "a.csv", "json": tmp_path / "a.jsonl", "dicts": ROWS, "iterator": iter(ROWS)}
    return forms[request.param]


@pytest.mark.parametrize("watermark", [None, "1s"])
def test_one_statement_windows_on_both(source, watermark):
    query = f"{hours('a', 't')} UNION ALL {hours('a', 'T')}"
    assert sorted(row["h"] for row in sql(query, a=source, watermark=watermark)) == [9, 15]


@pytest.mark.parametrize("watermark", [None, "1s"])
def test_a_star_keeps_the_letter_case_of_a_time(source, watermark):
    query = f"CREATE VIEW v AS SELECT *, 1 AS one FROM a WHERE t IS NOT NULL; {hours('v', 'T')}"
    assert [row["h"] for row in sql(query, a=source, watermark=watermark)] == [15]


def test_a_header_of_both_is_no_title(source):
    assert list(sql("SELECT * FROM a", a=source)) == ROWS


@pytest.mark.parametrize("declared", ["t", "T"])
def test_a_declared_watermark_follows_one_of_them(tmp_path, declared):
    (tmp_path / "a.jsonl").write_text(json.dumps(ROWS[0]) + "\n")
    script = f"""CREATE TABLE a (t TIMESTAMP(3), `T` TIMESTAMP(3), WATERMARK FOR `{declared}` AS `{declared}`)
        WITH ('connector' = 'filesystem', 'path' = '{tmp_path}/a.jsonl', 'format' = 'json');
        CREATE VIEW v AS SELECT *, 1 AS one FROM a;
        {hours("v", "t")} UNION ALL {hours("v", "T")}"""
    assert sorted(row["h"] for row in sql(script)) == [9, 15]
