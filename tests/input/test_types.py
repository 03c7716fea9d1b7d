"""Types are not guessed wrong, wherever the input is cut."""

import json
import random
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import pyarrow as pa
import pytest
from support.inputs import T0, column, rows_of, summed, totals

from panewise import ManualClock, PanewiseError, Tumbling, agg, read, sql, triggers
from panewise.errors import InputError, UsageError

NINE = datetime(2026, 3, 14, 9, tzinfo=UTC)


def csv_of(values):
    return "ts,v\n" + "".join(f"{T0},{value}\n" for value in values)


def typed(values):
    return [(type(value), value) for value in values]


@pytest.mark.parametrize("size", [16, 1 << 20])
@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["7", "007"], ["7", "007"]),
        (["1", "2.5"], [1.0, 2.5]),
        (["", "1", "n/a", "-3"], [None, 1, None, -3]),
        (["NA", "null", "US", ""], ["NA", "null", "US", None]),
        (["1", "12E3"], ["1", "12E3"]),
        (["9223372036854775807", "-9223372036854775808"], [2**63 - 1, -(2**63)]),
        (["1", "9223372036854775808", "92233720368547758090"], ["1", "9223372036854775808", "92233720368547758090"]),
        (["9007199254740993", "0.5"], ["9007199254740993", "0.5"]),
        (["0.5", "9007199254740993"], ["0.5", "9007199254740993"]),
        (["true", "", "FALSE"], [True, None, False]),
        (["+4915112345678", "1"], ["+4915112345678", "1"]),
    ],
)
def test_a_value_that_is_passed_on_loses_nothing(saved, block, size, texts, values):
    block(size)
    assert typed(column(saved(csv_of(texts)))) == typed(values)


def test_keys_stay_apart_when_their_column_turns_to_text(saved, block):
    block(64)
    stream = read(saved(csv_of(["7"] * 50 + ["007", "7"])), time="ts").key_by("v").window(Tumbling("1h"))
    assert {row["v"]: row["n"] for row in rows_of(stream.aggregate(n=agg.count()))} == {"7": 51, "007": 1}


def test_a_late_fraction_is_not_rounded(saved, block):
    block(4096)
    stream = read(saved(csv_of([1] * 5000 + [2.5])), time="ts").window(Tumbling("1h"))
    assert [row["total"] for row in rows_of(stream.aggregate(total=agg.sum("v")))] == [5002.5]


def test_compared_numbers_stay_numbers(saved):
    def greatest(values):
        return rows_of(read(saved(csv_of(values)), time="ts").window(Tumbling("1h")).aggregate(m=agg.max("v")))[0]["m"]

    assert greatest(["9", "10", "08"]) == 10
    assert greatest(["apple", "pear", "7"]) == "pear"
    with pytest.raises(PanewiseError, match="line 2: 'oops'"):
        greatest(["oops", "9", "10"])


def test_numbers_are_read_as_python_reads_them(saved):
    chance = random.Random(1)
    spellings = ["{!r}", "{:.2f}", "{:.17g}", "{:e}", "{:+.4f}", "{:.25f}"]
    texts = [
        chance.choice(spellings).format(chance.uniform(-1, 1) * 10 ** chance.randint(-30, 15)) for _ in range(5000)
    ]
    texts += [".5", "5.", "1e5", "-0", "inf", " 7 ", "00012"]
    assert summed(saved(csv_of(texts))) == list(map(float, texts))


@pytest.mark.parametrize("text", ["1e", "1e+", "1.2.3", "0x10", "--1", "+", ".", "1 2", "1e999", "9" * 30, "1.5x"])
def test_a_near_number_is_no_number(saved, text):
    with pytest.raises(PanewiseError, match=r"line 3.*not a number"):
        summed(saved(csv_of(["1", text])))


def test_a_live_field_may_be_absent_then_null_then_whole_then_fractional():
    job = totals(read(time="ts", watermark="0s")).configure(notice=lambda text: None).start()
    for fields in [{}, {"v": None}, {"v": 1}, {"v": 2.5}, {"v": "4"}, {"v": 1}]:
        job.push({"ts": T0, "k": "a", **fields})
    assert [(row["n"], row["total"]) for row in job.close()] == [(6, 8.5)]


@pytest.mark.parametrize(("count", "size"), [(3, 8), (3, 1 << 20), (300, 1 << 20)])
def test_nested_fields_can_be_used(saved, block, count, size):
    block(size)
    inner = [None, {"price": 1, "tags": []}, {"price": 2.5, "tags": ["a"], "by": {"id": "007"}}]
    path = saved("".join(json.dumps({"ts": T0, "o": inner[i % 3]}) + "\n" for i in range(count)), "in.jsonl")
    stream = read(path, time="ts").window(Tumbling("1h")).aggregate(total=agg.sum("o.price"), by=agg.max("o.by.id"))
    assert [(row["total"], row["by"]) for row in rows_of(stream)] == [(3.5 * count / 3, "007")]


@pytest.mark.parametrize(
    "written",
    [
        T0 // 1000, T0, T0 * 1000, T0 * 10**6, T0 / 1000, str(T0), f"{T0 // 1000}.000", "2026-03-14T09:00:00Z",
        "2026-03-14T17:00+08:00", "2026-03-14 03:30:00.000000000 -0530", "2026-03-14T04:00:00-05", "20260314T090000Z",
        "14/Mar/2026:10:00:00 +0100", "Sat, 14 Mar 2026 09:00:00 GMT", "2026-03-14 09:00:00 UTC", NINE,
        NINE.astimezone(timezone(timedelta(hours=8))), Decimal(T0),
    ],
)  # fmt: skip
def test_every_way_to_write_an_instant(written):
    assert column([{"v": written}], time="v") == [NINE]
    assert column([{"v": T0}, {"v": "2026-03-14T09:00:00Z"}, {"v": written}], time="v") == [NINE] * 3


def test_times_are_read_as_python_reads_them(saved):
    chance = random.Random(2)
    moments = [
        datetime(2, 1, 1, tzinfo=timezone(timedelta(minutes=chance.randint(-900, 900))))
        + timedelta(milliseconds=chance.randrange(9990 * 365 * 86_400_000))
        for _ in range(3000)
    ]
    assert column(saved(csv_of(moment.isoformat(chance.choice("T ")) for moment in moments)), time="v") == moments


@pytest.mark.parametrize(
    "text",
    ["2026-13-01", "2025-02-29", "2026-03-14T24:01", "2026-03-14T09:60", "2026-03-14T", "2026-03-14Z", "26-03-14",
     "2026-03-14T09:00:00+8", "2026-03-14 09:00 CST", "2026-03-14T09:00:00+01:00Z", "09:00:00", "true"],
)  # fmt: skip
def test_a_near_time_is_no_time(text):
    with pytest.raises(PanewiseError, match=r"row 1.*time_format"):
        column([{"v": text}], time="v")


def test_the_first_time_decides_between_instants_and_zoneless_times():
    both = [{"v": "2026-03-14T09:00:00Z"}, {"v": "2026-03-14 17:00:00"}]
    assert column(both, time="v", tz="Asia/Shanghai") == [NINE] * 2
    assert column(both[::-1], time="v", tz="Asia/Shanghai") == [datetime(2026, 3, 14, 17)] * 2
    assert column([{"v": date(2026, 3, 14)}], time="v") == [datetime(2026, 3, 14)]


def test_a_unit_is_inferred_only_when_one_is_plausible():
    with pytest.raises(PanewiseError, match=r"25 in column 'v'.*time_unit"):
        column([{"v": 25}], time="v")
    assert column([{"v": -1.5}], time="v", time_unit="s") == [datetime(1969, 12, 31, 23, 59, 58, 500_000, UTC)]
    with pytest.raises(PanewiseError, match="outside the years"):
        column([{"v": T0}], time="v", time_unit="s")


def test_a_computed_time_is_read_like_any_other():
    rows = [{"day": "14.03.2026", "at": "09:00Z"}, {"day": None, "at": "x"}]
    rejects = []
    stream = read(rows, time="day || ' ' || \"at\"".replace('"', "`")).window(Tumbling("1h")).aggregate(n=agg.count())
    assert [row["window_start"] for row in rows_of(stream, rejects=rejects.append)] == [NINE]
    assert [(reject.reason, reject.row) for reject in rejects] == [("no time", rows[1])]


def test_a_frame_may_hold_any_kind_of_column():
    frame = pa.table(
        {
            "ts": pa.array([T0 * 10**6 + 1] * 2, pa.timestamp("ns", "Asia/Tokyo")),
            "k": pa.array(["a", "a"]).dictionary_encode(),
            "v": pa.array([200, 100], pa.uint8()),
        }
    )
    assert [list(row.values())[::2] for row in rows_of(totals(read(frame, time="ts")))] == [[NINE, "a", 300]]


def declared(path, kind, rejects=None):
    form = path.suffix[1:].removesuffix("l")
    options = f"'connector' = 'filesystem', 'path' = '{path}', 'format' = '{form}'"
    tables = {} if rejects is None else {"t": f"{path}?skip_bad=true" + ("&names=n,v" if form == "csv" else "")}
    stream = sql(f"CREATE TABLE t (n INT, v {kind}) WITH ({options}); SELECT v FROM t", **tables)
    return [row["v"] for row in rows_of(stream, rejects=None if rejects is None else rejects.append)]


@pytest.mark.parametrize(
    ("kind", "texts", "values", "bad"),
    [
        ("STRING", ["007", "1.50"], ["007", "1.50"], []),
        ("INT", ["007", ""], [7, None], ["2.5", "2147483648", "x"]),
        ("BIGINT", ["9007199254740993"], [2**53 + 1], ["0.5"]),
        ("DOUBLE", ["1", "n/a"], [1.0, None], ["x"]),
        ("DECIMAL(4, 2)", ["1.005", "-3", ""], [Decimal("1.01"), Decimal("-3.00"), None], ["100", "x"]),
        ("BOOLEAN", ["TRUE", "false"], [True, False], ["maybe"]),
        ("DATE", ["2026-03-14"], [date(2026, 3, 14)], ["2026-03-32"]),
        ("TIMESTAMP(3)", ["2026-03-14 09:00:00.5"], [datetime(2026, 3, 14, 9, 0, 0, 500_000)], ["soon"]),
    ],
)
def test_a_declared_type_is_strict(saved, kind, texts, values, bad):
    rejects = []
    path = saved("".join(f"1,{text}\n" for text in texts + bad))
    assert typed(declared(path, kind, rejects)) == typed(values)
    assert [reject.row["v"] for reject in rejects] == bad


@pytest.mark.parametrize("count", [1, 200])
def test_a_declared_decimal_keeps_every_digit_of_a_json_number(saved, count):
    path = saved('{"v": 12345678901234567.89}\n{"v": 0.1}\n' * count, "in.jsonl")
    assert declared(path, "DECIMAL(20, 2)") == [Decimal("12345678901234567.89"), Decimal("0.10")] * count


def test_a_number_is_no_time_of_day(saved):
    rejects = []
    assert declared(saved('{"v": 99999999}\n', "in.jsonl"), "TIME", rejects) == []
    assert len(rejects) == 1


def test_declared_nested_types(saved):
    rejects = []
    path = saved('{"v": {"a": 1, "b": ["x", 2]}}\n{"v": {"a": "x"}}\n{"v": 3}\n{}\n', "in.jsonl")
    assert declared(path, "ROW<a INT, b ARRAY<STRING>>", rejects) == [{"a": 1, "b": ["x", "2"]}, None]
    assert len(rejects) == 2
    assert declared(saved('{"v": {"a": 1}}\n{"v": {"b": 2}}\n', "in.jsonl"), "MAP<STRING, INT>") == [
        [("a", 1)],
        [("b", 2)],
    ]


@pytest.mark.parametrize("batch_rows", [1, 4])
def test_a_word_among_numbers_does_not_change_what_a_function_gets(batch_rows):
    rows, seen = [{"v": 5}, {"v": "oops"}, {"v": 2.5}, {"v": 7}], []
    job = read().filter(lambda row: seen.append(row["v"])).start()
    for start in range(0, len(rows), batch_rows):
        job.push(rows[start : start + batch_rows])
    assert seen == [5, "oops", 2.5, 7]


def test_a_rejected_row_has_no_say_in_a_type(tmp_path):
    (tmp_path / "in.csv").write_text(f"ts,k,v\n{T0},7,1\nts,k,v\n{T0},7,2\n")
    [result] = rows_of(totals(read(tmp_path / "in.csv", time="ts", skip_bad=True)))
    assert (result["k"], result["total"]) == (7, 3)


def test_an_object_as_the_first_key_does_not_stop_a_live_job():
    job = totals(read(time="ts", watermark="1s")).start()
    for key in ({"odd": 1}, "a"):
        job.push(ts=T0, k=key, v=1)
    assert [row["k"] for row in job.close()] == ['{"odd":1}', "a"]


def one_at_a_time(windowed, values, **measures):
    """The results and rejects of a live job that is given one row after another."""
    rejects = []
    job = windowed.aggregate(**measures).configure(rejects=rejects.append).start()
    for value in values:
        job.push(ts=1_700_000_000, v=value)
    (result,) = job.close()
    summary = job.summary
    assert (summary.read, summary.counted + summary.rejected) == (len(values), len(values))
    return [result[name] for name in measures], [reject.row["v"] for reject in rejects]


LIVE = read(time="ts", watermark="0s")
BOTH_OPERATORS = pytest.mark.parametrize(
    "windowed", [LIVE.window(Tumbling("1m")), LIVE.window(Tumbling("1m"), trigger=triggers.EventTime())]
)


@BOTH_OPERATORS
@pytest.mark.parametrize("first", [["oops"], ["oops", None], [None, "oops", "again", None]])
def test_stray_words_before_compared_numbers_are_rejected(windowed, first):
    found = one_at_a_time(windowed, [*first, 9, 10, 2.5], low=agg.min("v"), high=agg.max("v"), n=agg.count("v"))
    assert found == ([2.5, 10, 3], list(filter(None, first)))


@BOTH_OPERATORS
def test_compared_text_stays_text(windowed):
    assert one_at_a_time(windowed, ["b", "9", "10", "7"], low=agg.min("v")) == (["7"], [])
    assert one_at_a_time(windowed, ["b", "c", 9, "d"], high=agg.max("v")) == (["d"], [])


def test_a_stray_word_in_a_chunk_of_its_own_stops_a_finite_job(tmp_path):
    (tmp_path / "1.csv").write_text("ts,v\n1700000000,oops\n")
    (tmp_path / "2.csv").write_text("ts,v\n1700000000,9\n1700000000,10\n")
    with pytest.raises(InputError, match=r"1\.csv, line 2: 'oops' in column 'v' is not a number"):
        read(tmp_path, time="ts").window(Tumbling("1m")).aggregate(high=agg.max("v")).to_arrow()


def test_a_key_keeps_one_spelling_when_its_column_turns_to_text(tmp_path):
    (tmp_path / "1.csv").write_text("ts,v\n1700000000,1.50\n1700000000,n/a\n")
    (tmp_path / "2.csv").write_text("ts,v\n1700000000,free\n1700000000,1.50\n")
    (tmp_path / "3.csv").write_text("ts,v\n1700000000,1.50\n1700000000,n/a\n1700000000,007\n")
    counts = read(tmp_path, time="ts").key_by("v").window(Tumbling("1m")).aggregate(n=agg.count())
    assert {row["v"]: row["n"] for row in counts} == {"1.50": 3, "n/a": 2, "free": 1, "007": 1}


TINY, HUGE = Decimal("1e-30"), Decimal(10**20)


@pytest.mark.parametrize("odd", [HUGE, "many", Decimal("Infinity"), Decimal("1e999999999")])
def test_decimals_stay_exact_beside_a_value_that_does_not_fit(odd):
    rows = [{"ts": 1_700_000_000, "v": value} for value in (TINY, odd, "n/a", Decimal("NaN"), Decimal("0.1"), 2)]
    rejects = []
    total = read(rows, time="ts", skip_bad=True).window(Tumbling("1m")).aggregate(v=agg.sum("v"))
    assert [row["v"] for row in total.configure(rejects=rejects.append)] == [Decimal("2.1" + "0" * 28 + "1")]
    assert [reject.position for reject in rejects] == ["row 2"]


@BOTH_OPERATORS
def test_a_decimal_with_no_room_beside_earlier_ones_is_rejected(windowed):
    assert one_at_a_time(windowed, [TINY, HUGE, TINY], total=agg.sum("v")) == ([2 * TINY], [str(HUGE)])


@BOTH_OPERATORS
def test_places_that_leave_no_room_for_an_earlier_total_are_an_overflow(windowed):
    rejects = []
    job = windowed.aggregate(total=agg.sum("v")).configure(rejects=rejects.append).start()
    assert job.push(ts=1_700_000_000, v=HUGE) + job.push(ts=1_700_000_000, v=TINY) + job.close() == []
    assert [(reject.reason, "38 digits" in reject.detail) for reject in rejects] == [("overflow", True)]


@BOTH_OPERATORS
def test_decimals_may_turn_to_floats(windowed):
    found = one_at_a_time(windowed, [Decimal("1.25"), 0.5], total=agg.sum("v"), high=agg.max("v"), low=agg.min("v"))
    assert found == ([1.75, 1.25, 0.5], [])


@pytest.mark.parametrize(("other", "value"), [("1.5", Decimal("1.5")), ("many", None)])
def test_try_cast_keeps_every_digit(saved, other, value):
    table = saved(f"v\n123456789012345678.91\n{other}\n")
    found = [row["v"] for row in sql("SELECT TRY_CAST(v AS DECIMAL(30, 2)) AS v FROM t", t=table)]
    assert found == [Decimal("123456789012345678.91"), value]


def test_ignore_parse_errors_nulls_the_field_as_flink_does(saved):
    lines = ['{"id": 1, "n": "abc", "r": {"a": "x", "b": 2}, "l": [1, "x"]}', "junk", '{"id": 2, "n": 1e11, "r": 5}']
    options = (
        f"'path' = '{saved(chr(10).join(lines), 'a.json')}', 'format' = 'json', 'json.ignore-parse-errors' = 'true'"
    )
    script = f"""CREATE TABLE t (id INT, n INT, r ROW<a INT, b INT>, l ARRAY<INT>)
        WITH ('connector' = 'filesystem', {options}); SELECT * FROM t"""
    rejects, notices = [], []
    rows = rows_of(sql(script), rejects=rejects.append, notice=notices.append)
    assert [tuple(row.values()) for row in rows] == [(1, None, {"a": None, "b": 2}, [1, None]), (2, None, None, None)]
    assert [reject.row for reject in rejects] == ["junk"]
    assert any("line 1: 'abc' in column 'n'" in notice for notice in notices)


def pushed(query, values, size):
    """The first column of the results, and the values that were rejected."""
    rejects, rows = [], [{"ts": T0, "v": value} for value in values]
    job = sql(query, t=LIVE).configure(rejects=rejects.append).start(ManualClock())
    results = [row for start in range(0, len(rows), size) for row in job.push(rows[start : start + size])] + job.close()
    return [next(iter(row.values())) for row in results], [reject.row["v"] for reject in rejects]


HOURS = "TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' HOUR)"
BY_HOUR = "GROUP BY window_start, window_end"


@pytest.mark.parametrize("size", [1, 9])
def test_an_odd_value_in_a_condition_costs_only_its_row(size):
    values, odd = [True, "unknown", 1, "No", {"a": 1}, None, "n/a", 2, "TRUE"], ["unknown", {"a": 1}, 2]
    assert pushed("SELECT v FROM t WHERE v", values, size) == ([True] * 3, odd)
    assert pushed(f"SELECT COUNT_IF(v) FROM {HOURS} {BY_HOUR}", values, size) == ([3], odd)


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize(
    ("query", "wrap"),
    [
        (f"SELECT SUM(v[1]) FROM {HOURS}", lambda price: [price]),
        (f"SELECT SUM(v['price']) FROM {HOURS}", lambda price: {"price": price}),
        (f"SELECT SUM(p) FROM {HOURS} CROSS JOIN UNNEST(v) AS u (p)", lambda price: [price]),
        (f"SELECT SUM(u.price) FROM {HOURS} CROSS JOIN UNNEST(v) AS u", lambda price: [{"price": price, "n": 1}]),
        (f"SELECT SUM(price) FROM {HOURS} CROSS JOIN UNNEST(v.all) AS u", lambda price: {"all": [{"price": price}]}),
        (f"SELECT SUM(w.price) FROM (SELECT window_start, window_end, v AS w FROM {HOURS})", lambda p: {"price": p}),
    ],
)
def test_what_is_within_a_column_is_read_by_its_use(query, wrap, size):
    values = list(map(wrap, [1, "2.5", "free", "n/a"]))
    assert pushed(f"{query} {BY_HOUR}", values, size) == ([3.5], [wrap("free")])


def arriving(query, values, way):
    """As `pushed`, for rows that come in any way."""
    if isinstance(way, int):
        return pushed(query, values, way)
    rejects, rows = [], [{"ts": T0, "v": value} for value in values]
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:

        def send():
            with server.accept()[0] as connection:
                connection.sendall("".join(json.dumps(row) + "\n" for row in rows).encode())

        source = iter(rows)
        if way == "socket":
            source = f"tcp://127.0.0.1:{server.getsockname()[1]}?format=jsonl"
            pool.submit(send)
        results = rows_of(sql(query, t=read(source, time="ts", watermark="0s")), rejects=rejects.append)
    return [next(iter(row.values())) for row in results], [reject.row["v"] for reject in rejects]


WAYS = pytest.mark.parametrize("way", [1, 9, "generator", "socket"])


@WAYS
@pytest.mark.parametrize(
    ("query", "good", "odd", "result"),
    [
        ("SELECT v.b FROM t", {"b": 1}, "", 1),
        ("SELECT w.b FROM (SELECT v AS w FROM t)", {"b": 1}, 7, 1),
        ("SELECT v.b.c FROM t", {"b": {"c": 1}}, {"b": "x"}, 1),
        ("SELECT v['b'] FROM t", {"b": 1}, ["x"], 1),
        ("SELECT v[1] FROM t", [1], "", 1),
        ("SELECT v[1].b FROM t", [{"b": 1}], ["x"], 1),
        ("SELECT x FROM t CROSS JOIN UNNEST(v) AS u (x)", [1], True, 1),
        ("SELECT v * 2 FROM t", 3, True, 6),
        ("SELECT v.b * 2 FROM t", {"b": 3}, {"b": False}, 6),
        ("SELECT v FROM t WHERE v > 2", 3, True, 3),
    ],
)
def test_a_value_of_the_wrong_kind_costs_only_its_row_wherever_it_comes(query, good, odd, result, way):
    for values in ([odd, good, good], [good, odd, good]):
        assert arriving(query, values, way) == ([result] * 2, [odd])
    with pytest.raises(InputError, match=r"can use none of its rows.*(not an? (object|array|number))"):
        arriving(query, [odd, odd], way)


@WAYS
def test_the_first_rows_decide_between_booleans_and_numbers(way):
    flags = [False, True, 7, False, "x"]
    assert arriving(f"SELECT MAX(v) FROM {HOURS} {BY_HOUR}", flags, way) == ([True], [7, "x"])
    assert arriving("SELECT v > (v IS NULL) FROM t", flags, way)[1] == [7, "x"]
    assert arriving(f"SELECT MIN(v) FROM {HOURS} {BY_HOUR}", [True, 3, 4], way) == ([3], [True])
    assert arriving(f"SELECT SUM(v) FROM {HOURS} {BY_HOUR}", [True, 3, 4], way) == ([7], [True])
    assert arriving(f"SELECT SUM(v) FROM {HOURS} {BY_HOUR}", [True, False, True], way) == ([2], [])


def test_a_column_need_not_be_an_object_for_the_sake_of_its_namesake():
    rows = [{"k": 1, "v": "x"}, {"k": 1, "v": "y", "v.b": 2}]
    assert rows_of(sql("SELECT v, `v.b` AS b FROM t", t=rows)) == [{"v": "x", "b": None}, {"v": "y", "b": 2}]
    assert rows_of(read(rows).select("v", b="v.b")) == [{"v": "x", "b": None}, {"v": "y", "b": 2}]
    for value, taken in [({"b": 5}, "v.b"), ([5], "v[1]")]:
        assert rows_of(read([{"k": 1, "v": value}]).join(read(rows[:1]), on="k").select(b=taken)) == [{"b": 5}]


def test_a_word_before_compared_json_numbers_is_named(saved, block):
    block(8)
    path = saved("".join(f'{{"v": {value}}}\n' for value in ('"x"', 2, 3)), "a.jsonl")
    with pytest.raises(InputError, match="line 1: 'x' in column 'v' is not a number"):
        rows_of(sql("SELECT MAX(v) FROM t", t=path))


@WAYS
@pytest.mark.parametrize("odd", [{"a": 1}, [1]])
@pytest.mark.parametrize(
    ("value", "results"),
    [
        ("v = w", [True, False]),
        ("v IN (w, w + 2)", [True, True]),
        ("COALESCE(v, w)", ["5", "7"]),
        ("CASE WHEN w > 0 THEN v ELSE 0 END", ["5", "7"]),
        ("CAST(v AS INT)", [5, 7]),
        ("CAST(COALESCE(v, v) AS INT)", [5, 7]),
    ],
)
def test_a_first_object_among_numbers_costs_only_its_row(value, results, odd, way):
    query = f"SELECT {value} FROM (SELECT v, CHAR_LENGTH(CAST(ts AS STRING)) * 0 + 5 AS w FROM t)"
    assert arriving(query, [odd, 5, 7], way) == (results, [odd])


@WAYS
def test_a_first_object_fails_no_row_that_does_not_need_it(way):
    values = [{"a": 1}, 5]
    assert arriving("SELECT TRY_CAST(v AS INT) FROM t", values, way) == ([None, 5], [])
    assert arriving("SELECT CASE WHEN ts IS NULL THEN v ELSE 0 END FROM t", values, way)[1] == []
    assert arriving("SELECT v FROM t", [*values, {"a": 2}], way)[0][1:] == ["5", '{"a":2}']
    assert arriving("SELECT v FROM t", [{"a": 0}, *values], way) == ([{"a": 0}, {"a": 1}], [5])


def test_a_type_that_suits_no_row_is_still_a_mistake():
    with pytest.raises(InputError, match=r"(?s)can use none of its rows.*cannot be cast to INT"):
        arriving("SELECT CAST(v AS INT) FROM t", [{"a": 1}] * 2, "generator")
    with pytest.raises(UsageError, match="cannot be cast to INT"):
        rows_of(sql("SELECT CAST(v AS INT) FROM t", t=[{"v": {"a": 1}}]))


@pytest.mark.parametrize("size", [1, 9])
def test_a_stray_on_one_side_of_a_union_is_no_number_and_stops_nothing(size):
    query = "SELECT v FROM t UNION ALL SELECT 0 FROM t"
    assert {str(value) for value in pushed(query, [True, 5], size)[0]} == {"true", "5", "0"}
    assert {str(value) for value in pushed(query, [{"a": 1}, 5], size)[0]} == {"5", "0"}


@pytest.mark.parametrize("size", [1, 2, 9])
@pytest.mark.parametrize("first", [[True], [None, True], [True, False, True]])
@pytest.mark.parametrize("within", [False, True])
def test_first_booleans_among_numbers_are_not_summed(first, within, size):
    name, wrap = ("v.b", lambda value: {"b": value}) if within else ("v", lambda value: value)
    values, strays = list(map(wrap, [*first, 5, 7])), [wrap(value) for value in first if value is not None]
    assert pushed(f"SELECT SUM({name}) FROM {HOURS} {BY_HOUR}", values, size) == ([12], strays)

    rejects, rows = [], [{"ts": T0, "v": value} for value in values]
    job = sql(f"SELECT SUM({name}) AS n FROM t", t=LIVE).configure(rejects=rejects.append).start(ManualClock())
    table = Counter()
    for start in range(0, len(rows), size):
        for change in job.push(rows[start : start + size] if size > 1 else rows[start]):
            table[change["n"]] += 1 if change["_op"][0] == "+" else -1
            assert min(table.values()) >= 0
    assert (+table, [reject.row["v"] for reject in rejects]) == ({12: 1}, strays)


@WAYS
def test_nulls_do_not_make_one_boolean_two(way):
    assert arriving(f"SELECT MAX(v) FROM {HOURS} {BY_HOUR}", [None, True, None, 5, 7], way) == ([7], [True])


def test_an_array_of_columns_does_not_need_them_to_be_arrays():
    assert rows_of(sql("SELECT ARRAY_CONTAINS(ARRAY[a, b], 2) AS r FROM t", t=[{"a": 1, "b": 2}])) == [{"r": True}]


@pytest.mark.parametrize("size", [8, 40, 1 << 20])
@pytest.mark.parametrize("values", [["1.50", "n/a", "2", "word"], ["n/a", "1", "NA", "word"], ["TRUE", "False", "so"]])
def test_a_later_word_keeps_the_spelling_of_what_is_passed_on(saved, block, size, values):
    block(size)
    assert [row["v"] for row in read(saved(csv_of(values).rstrip(), "a.csv"))] == values
    assert rows_of(sql("SELECT COUNT(v) AS n FROM t", t=saved(csv_of(values), "b.csv"))) == [{"n": len(values)}]


@pytest.mark.parametrize("size", [8, 1 << 20])
def test_looking_ahead_crosses_files_and_enters_objects(saved, block, size):
    block(size)
    saved('{"v": {"n": 1.50}}\n', "day1.jsonl")
    last = saved('{"v": {"n": "word"}}\n', "day2.jsonl")
    assert list(read(str(last).replace("day2", "day*"))) == [{"v": {"n": "1.50"}}, {"v": {"n": "word"}}]
    assert [row["v"] for row in read(saved(csv_of(["n/a", "1.50"]), "a.csv"))] == [None, 1.5]


@pytest.mark.parametrize("size", [8, 40, 1 << 20])
def test_past_the_rows_that_are_looked_at_a_column_widens_at_its_row(saved, block, size, monkeypatch):
    block(size)
    monkeypatch.setattr("panewise.connectors.decoding.LOOK_AHEAD_ROWS", 2)
    path = saved(csv_of(["1.50", "n/a", "2.50", "word", "3.50"]), "a.csv")
    assert [row["v"] for row in read(path)] == [1.5, None, 2.5, "word", "3.50"]


def test_a_row_that_is_set_aside_has_no_say_in_looking_ahead(saved, block):
    block(8)
    rows = read(saved(csv_of(["1.50"]) + "total,word\n", "a.csv"), time="ts", skip_bad=True).configure(
        rejects=[].append
    )
    assert [row["v"] for row in rows] == [1.5]


@pytest.mark.parametrize("size", [8, 1 << 20])
def test_booleans_before_numbers_stop_a_finite_sum_in_any_block(saved, block, size):
    block(size)
    path = saved('{"v": true}\n' * 150 + '{"v": 5}\n', "a.jsonl")
    with pytest.raises(InputError, match="in column 'v' is not"):
        rows_of(sql("SELECT SUM(v) FROM t", t=path))


@pytest.mark.parametrize("size", [64, 1 << 20])
def test_a_function_gets_numbers_wherever_the_first_word_comes(saved, block, size):
    block(size)
    path = saved(csv_of([*map(str, range(3000)), "unknown", "7"]))

    kinds = [row["kind"] for row in read(path).map(lambda row: {"kind": type(row["v"]).__name__})]
    assert kinds == [*["int"] * 3000, "str", "int"]
