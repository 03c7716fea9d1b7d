"""Times keep every digit, and are read alike by the input and by CAST."""

import itertools
import random
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.inputs import T0, rows_of

from panewise import Count, ManualClock, PanewiseError, Session, Sliding, Trailing, Tumbling, agg, read, sql, triggers
from panewise.columns.times import read_times

NS = T0 * 10**6


def nanoseconds(stream, name="ts"):
    return stream.to_arrow()[name].cast(pa.timestamp("ns")).cast(pa.int64()).to_pylist()


def times_of(values, **options):
    return [row["ts"] for row in rows_of(read([{"ts": value} for value in values], time="ts", **options))]


@pytest.mark.parametrize(
    ("value", "beyond_ns"),
    [
        ("2026-03-14T09:00:00.000123Z", 123_000),
        ("2026-03-14 09:00:00,123456789", 123_456_789),
        ("14 Mar 2026 09:00:00.123456789", 123_456_789),
        (T0 * 1000 + 1, 1000),
        (NS + 1, 1),
        (str(NS + 1), 1),
        (T0 / 1000 + 0.000123, 123_000),
        ("1773478800.123456789", 123_456_789),
        (datetime(2026, 3, 14, 9, 0, 0, 7, UTC), 7000),
        (pd.Timestamp(NS + 5), 5),
    ],
)
def test_a_time_keeps_every_digit(value, beyond_ns):
    rows = read([{"ts": value}], time="ts")
    assert nanoseconds(rows) == nanoseconds(rows.map(dict)) == [NS + beyond_ns]


def test_only_the_choice_of_window_cuts_to_milliseconds():
    rows = read([{"ts": "1969-12-31 23:59:59.9999"}], time="ts").window(Tumbling("1s")).aggregate(at=agg.max("ts"))
    assert [(row["window_end"], row["at"]) for row in rows] == [
        (datetime(1970, 1, 1), datetime(1969, 12, 31, 23, 59, 59, 999900))
    ]


@pytest.mark.parametrize(
    "window",
    [
        {"kind": Tumbling("4ms")},
        {"kind": Sliding("6ms", every="2ms")},
        {"kind": Session("1s")},
        {"kind": Trailing("5ms")},
        {"kind": Count(7, every=2)},
        {"kind": Tumbling("1h"), "trigger": triggers.Count(25)},
    ],
    ids=lambda window: str(window["kind"]),
)
@pytest.mark.parametrize("key", ["k", "ts"])
def test_finer_times_may_come_at_any_point(window, key):
    rng = random.Random(1)
    ticks = [NS + row // 5 * 10**6 + rng.randrange(0, 10**6, 1000 ** (2 - row // 18)) for row in range(54)]
    rows = [{"ts": f"{np.datetime64(tick, 'ns')}Z", "k": 0, "v": tick} for tick in ticks]
    stream = read(time="ts", watermark="2ms").key_by(key).window(**window)
    stream = stream.aggregate(
        chosen=agg.min_by("v", "ts"),
        least=agg.min("v"),
        earliest=agg.min("ts"),
        times=agg.count_distinct("ts"),
        ticks=agg.count_distinct("v"),
        text=agg.max("CAST(ts AS STRING)"),
    )

    def results(size):
        job, given = stream.start(), []
        for start in range(0, len(rows), size):
            given += job.push(rows[start : start + size])
            job = stream.start(restore=job.snapshot())
        return sorted(given + job.close(), key=lambda row: (row["least"], row["times"], str(row.get("window_end"))))

    expected = results(len(rows))
    assert results(5) == expected
    for row in expected:
        assert row["chosen"] == row["least"] == pd.Timestamp(row["earliest"]).value
        assert row["times"] == row["ticks"]


@pytest.mark.parametrize("target", ["out.parquet", "out.csv", "out.jsonl"])
def test_a_file_holds_times_that_become_finer(saved, block, tmp_path, target):
    block(64)
    ticks = [NS + beyond for beyond in (0, 1000, 1) for _ in range(8)]
    source = saved("ts\n" + "".join(f"{np.datetime64(tick, 'ns')}Z\n" for tick in ticks))
    read(source, time="ts").write(tmp_path / target)
    assert nanoseconds(read(tmp_path / target, time="ts")) == ticks


@pytest.mark.parametrize("size", [1, 2])
def test_nanoseconds_and_far_years_do_not_wrap_round(size):
    def pushed(*values):
        rejects = []
        job = read(time="ts").configure(rejects=rejects.append, notice=lambda text: None).start()
        rows = [{"ts": value} for value in values]
        given = [row["ts"] for start in range(0, 2, size) for row in job.push(rows[start : start + size])]
        return given, len(rejects)

    far, fine = "9999-12-31 00:00", "2026-03-14 09:00:00.123456789"
    assert pushed(fine, far) == ([pd.Timestamp(fine)], 1)
    assert pushed(far, fine) == ([datetime(9999, 12, 31), datetime(2026, 3, 14, 9, 0, 0, 123456)], 0)


@pytest.mark.parametrize("spell", [int, str])
def test_digits_that_can_only_be_a_date_are_one(spell):
    assert times_of(map(spell, [20240229, 202402290830, 20240229083059, 20240229083059123])) == [
        datetime(2024, 2, 29),
        datetime(2024, 2, 29, 8, 30),
        datetime(2024, 2, 29, 8, 30, 59),
        datetime(2024, 2, 29, 8, 30, 59, 123000),
    ]
    with pytest.raises(PanewiseError, match="20250229"):
        times_of([spell(20250229)])


@pytest.mark.parametrize("spell", [int, str, float])
def test_digits_that_could_be_a_date_or_seconds_must_be_explained(spell):
    values = [spell(2025110308)]
    with pytest.raises(PanewiseError, match=r"time_format.*time_unit"):
        times_of(values)
    assert times_of(values, time_format="%Y%m%d%H") == [datetime(2025, 11, 3, 8)]
    assert times_of(values, time_unit="s") == [datetime.fromtimestamp(2025110308, UTC)]


def test_seconds_that_spell_a_date_by_chance_are_seconds(saved, block):
    block(64)
    seconds = range(2025110090, 2025110130)
    rows = rows_of(read(saved("ts\n" + "".join(f"{second}\n" for second in seconds)), time="ts"))
    assert [row["ts"].timestamp() for row in rows] == list(seconds)


FORMS = {
    "2026-03-14 17:41:44,747": "2026-03-14 17:41:44.747",
    "2026-03-14T09:41:44Z": "2026-03-14 17:41:44+08:00",
    "2026-03-14 09:41:44 UTC": "2026-03-14 17:41:44+08:00",
    "2026-03-14 5:41 PM": "2026-03-14 17:41",
    "14/Mar/2026:10:41:44 +0100": "2026-03-14 17:41:44+08:00",
    "14.03.2026 17:41": "2026-03-14 17:41",
    "2026年3月14日": "2026-03-14",
    "20260314174144": "2026-03-14 17:41:44",
    "1773481304": "2026-03-14 17:41:44+08:00",
    "Sat Mar 14 17:41:44 2026": "2026-03-14 17:41:44",
    "Wed Mar  4 17:41:44.123456 2026": "2026-03-04 17:41:44.123456",
    "[Sat Mar 14 17:41:44 2026]": "2026-03-14 17:41:44",
    "Sat Mar 14 09:41:44 +0000 2026": "2026-03-14 17:41:44+08:00",
    "Sat Mar 14 09:41:44 AM UTC 2026": "2026-03-14 17:41:44+08:00",
    "Sat, 14 Mar 2026 09:41:44 GMT": "2026-03-14 17:41:44+08:00",
    "Sat 2026-03-14 09:41:44 UTC": "2026-03-14 17:41:44+08:00",
    "Sat Mar 14 2026 10:41:44 GMT+0100 (Central European Standard Time)": "2026-03-14 17:41:44+08:00",
}


@pytest.mark.parametrize(("text", "meant"), FORMS.items())
def test_cast_reads_what_the_input_reads(text, meant):
    moment = datetime.fromisoformat(meant)
    assert times_of([text], tz="Asia/Shanghai") == [moment]
    casts = ", ".join(f"CAST(SUBSTRING(s, 2) AS {kind})" for kind in ("TIMESTAMP", "TIMESTAMP_LTZ", "DATE"))
    (row,) = sql(f"SELECT {casts} FROM t", t=[{"s": f"#{text}"}], tz="Asia/Shanghai")
    zoneless, instant, date = row.values()
    assert zoneless == instant.replace(tzinfo=None) == moment.replace(tzinfo=None)
    assert date == moment.date()


def test_cast_reads_a_time_of_day_with_a_comma():
    assert [str(row["v"]) for row in sql("SELECT CAST(v AS TIME(3)) AS v FROM t", t=[{"v": "17:41:44,747"}])] == [
        "17:41:44.747000"
    ]


@pytest.mark.parametrize("ending", ["", "Z", ".5", ",123+08:00", ".123456Z", ".123456789", " +0100"])
def test_a_time_is_read_alike_whatever_comes_before_it(ending):
    chance, texts = random.Random(ending), []
    for _ in range(300):
        text = f"2026-03-14T09:{chance.randrange(2):02}:{chance.randrange(60):02}{ending}"
        at = chance.randrange(len(text))
        texts += [text, text[:at] + chance.choice("0159:.,Z -x") + text[at + 1 :]]

    def outcome(values):
        times = read_times(pa.array(values), None, None)
        nanos = [0] * len(values) if times.nanos is None else times.nanos.tolist()
        found = zip(times.forms.tolist(), times.millis.tolist(), nanos, times.readable(), strict=True)
        return [(form, millis, rest) if readable else form for form, millis, rest, readable in found]

    assert outcome(texts) == [outcome([text])[0] for text in texts]


def test_cast_still_refuses_what_is_no_time():
    rows = [{"s": text} for text in ("#soon", "#03/04/2026", None, "#14 Mar 2026")]
    tried = sql("SELECT TRY_CAST(SUBSTRING(s, 2) AS TIMESTAMP) AS x FROM t", t=rows)
    assert [row["x"] for row in tried] == [None, None, None, datetime(2026, 3, 14)]
    with pytest.raises(PanewiseError, match="soon"):
        list(sql("SELECT CAST(SUBSTRING(s, 2) AS TIMESTAMP) FROM t", t=rows))


@pytest.mark.parametrize("value", ["2026-03-14 09:00", datetime(2026, 3, 14, 9)])
def test_a_dictionary_can_hold_times(tmp_path, value):
    table = pa.table({"ts": pa.array([value] * 2).dictionary_encode()})
    pq.write_table(table, tmp_path / "in.parquet")
    for source in (table, tmp_path / "in.parquet"):
        assert [row["ts"] for row in read(source, time="ts")] == [datetime(2026, 3, 14, 9)] * 2


def within_a_millisecond(*micros):
    return [{"ts": f"2026-03-14 09:00:00.{micro:06}", "k": 1, "v": micro} for micro in micros]


@pytest.mark.parametrize("order", list(itertools.permutations([100, 400, 900])))
def test_joins_tell_the_times_of_one_millisecond_apart(order):
    trade = read(within_a_millisecond(500), time="ts").select("k", at="ts")
    quotes = read(within_a_millisecond(*order), time="ts")
    assert [row["v"] for row in trade.join_asof(quotes, on="k")] == [400]
    assert [row["v"] for row in trade.join(quotes, on="k", between=("0s", "1s"))] == [900]
    assert sorted(row["v"] for row in trade.join(quotes, on="k", between=("-1s", "0s"))) == [100, 400]


@pytest.mark.parametrize("size", [1, 3, 300])
def test_frames_take_the_rows_of_one_millisecond_in_order_of_time(size):
    micros = random.Random(size).sample(range(3000), 300)
    rows, ordered = within_a_millisecond(*micros), sorted(micros)
    query = "SELECT v, LAG(v) OVER (PARTITION BY k ORDER BY ts) AS before FROM t"
    job = sql(query, t=read(time="ts", watermark="1s")).start(ManualClock())
    pushed = [row for start in range(0, len(rows), size) for row in job.push(rows[start : start + size])] + job.close()
    for results in (pushed, sql(query, t=rows)):
        assert [(row["before"], row["v"]) for row in results] == list(itertools.pairwise([None, *ordered]))


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("ended - began", timedelta(microseconds=800)),
        ("ended - began > INTERVAL '0' SECOND", True),
        ("ended - began < took", True),
        ("took * 2", timedelta(microseconds=3000)),
        ("took + INTERVAL '1' SECOND", timedelta(microseconds=1_001_500)),
        ("took > INTERVAL '0.001' SECOND", True),
        ("TIMESTAMP '2026-03-14 09:00:00' + took", datetime(2026, 3, 14, 9, 0, 0, 1500)),
        ("HOUR(opens)", 9),
    ],
)
def test_intervals_keep_their_microseconds(expression, value):
    began, ended = (datetime(2026, 3, 14, 9, 0, 0, micro) for micro in (100, 900))
    rows = [{"began": began, "ended": ended, "took": timedelta(microseconds=1500), "opens": began.time()}]
    for source in (rows, pd.DataFrame(rows)):
        assert list(read(source).select(x=expression)) == [{"x": value}]


def test_an_interval_is_no_time_for_a_row():
    with pytest.raises(PanewiseError, match="is not a time"):
        list(read([{"took": timedelta(1)}], time="took").window(Tumbling("1h")).aggregate(n=agg.count()))
