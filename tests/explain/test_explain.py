import random
import re
from datetime import UTC, datetime, timedelta

import pytest
from support.command import panewise

from panewise import (
    PROCESSING_TIME,
    Aggregate,
    Count,
    Cumulating,
    Global,
    PanewiseError,
    Session,
    Sliding,
    Trailing,
    Tumbling,
    agg,
    compiled,
    read,
    sql,
    triggers,
)

HOP = """SELECT window_end, k, SUM(v) AS total
FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '5' MINUTE, INTERVAL '1' HOUR)) GROUP BY window_start, window_end, k"""
DAILY = "SELECT k, COUNT(*) FROM t GROUP BY k, TUMBLE(ts, INTERVAL '1' DAY)"
TIPS = {"adding": "must not be added up", "blind": "blind spot", "midnight": "midnight UTC", "unkeyed": "have no key"}
TIPS |= {"holes": "is in no window. Are", "never": "never fires", "replay": "a replay gives"}


class Total(Aggregate):
    def create(self):
        return 0

    def add(self, total, value):
        return total + value


class Shared(Total):
    commutative = True

    def merge(self, first, second):
        return first + second


@compiled
class Fast(Shared):
    pass


def job(kind, measure=None, keys=("k",), source=(), time="ts", **options):
    return read(source, time=time).key_by(*keys).window(kind, **options).aggregate(total=measure or agg.sum("v"))


def said(stream, at=None):
    return " ".join(stream.explain(at).split())


def holding(text):
    return re.findall(r"^  (\S.*?) to (.*?)  .*holds it$", text, re.MULTILINE)


def test_the_windows_that_hold_an_instant_are_those_that_count_a_row_there():
    chance = random.Random(7)
    for _ in range(25):
        step, steps, offset = chance.randint(2, 9), chance.randint(1, 5), f"{chance.randint(-9, 9)}m"
        kind = chance.choice(
            [
                Sliding(f"{chance.randint(1, 5 * step)}m", f"{step}m", offset=offset, allow_gaps=True),
                Cumulating(f"{step * steps}m", f"{step}m", offset=offset),
            ]
        )
        at = datetime(2026, 1, 5, 12, tzinfo=UTC) + timedelta(minutes=chance.randrange(60))
        stream = job(kind, source=[{"ts": at, "k": 1, "v": 1}])
        counted = [(f"{row['window_start']:%H:%M}", f"{row['window_end']:%H:%M}") for row in stream]
        assert holding(stream.explain(at)) == counted
        assert f"is in {len(counted) or 'no'} window" in said(stream, at)


def test_an_hour_every_second_is_drawn_in_a_few_lines():
    text = job(Sliding("1h", every="1s")).explain("2026-01-05 10:00:00")
    assert len(holding(text)) == 6
    for fact in ("is in 3,600 windows", "3,594 more", "size / step = 3,600\n", "86,400 a day", "3,600 panes"):
        assert fact in re.sub(r"\n {4,}", " ", text)


def test_instants_are_read_and_shown_in_the_zone_of_the_windows():
    stream = job(Tumbling("1d", tz="Asia/Shanghai"))
    assert holding(stream.explain("2026-01-05 20:00")) == [("2026-01-05 00:00", "2026-01-06 00:00")]
    assert holding(stream.explain("2026-01-05T20:00Z")) == [("2026-01-06 00:00", "2026-01-07 00:00")]
    in_sql = sql(DAILY, t=[], tz="Asia/Shanghai")
    assert holding(in_sql.explain("2026-01-05T20:00Z")) == [("2026-01-06 00:00", "2026-01-07 00:00")]
    assert holding(job(Tumbling("1h")).explain("9:30")) == [("09:00", "10:00")]


@pytest.mark.parametrize("at", ["noon", "25:00", 1.5, "9999-12-31 23:59", 10**30])
def test_a_bad_instant_is_refused(at):
    with pytest.raises(PanewiseError, match="at="):
        job(Tumbling("1h")).explain(at)


@pytest.mark.parametrize(
    ("stream", "tips"),
    [
        (job(Tumbling("1h")), set()),
        (job(Session("1m")).filter("total > 5"), set()),
        (job(Sliding("1h", "5m"), agg.max("v")), set()),
        (job(Sliding("1h", "5m")), {"adding"}),
        (job(Count(10, every=2)), {"adding"}),
        (job(Sliding("1h", "5m")).filter("total > 5"), {"adding", "blind"}),
        (job(Sliding("1h", "5m")).filter("k = 'a'").top(3, by="total"), {"adding"}),
        (job(Tumbling("1h")).filter("total > 5"), {"blind"}),
        (job(Trailing("1h")).filter("total > 5"), {"adding"}),
        (job(Tumbling("1d")), {"midnight"}),
        (job(Tumbling("1mo")), {"midnight"}),
        (job(Tumbling("1d", tz="UTC")), set()),
        (job(Tumbling("1d", offset="-8h")), set()),
        (job(Tumbling("1h"), keys=()), {"unkeyed"}),
        (job(Sliding("1m", "5m", allow_gaps=True)), {"holes"}),
        (job(Global()), {"never"}),
        (job(Tumbling("1h"), time=PROCESSING_TIME), {"replay"}),
        (sql(HOP, t=[]), {"adding"}),
        (sql(HOP + " HAVING SUM(v) > 5", t=[]), {"adding", "blind"}),
        (sql(DAILY, t=[]), {"midnight"}),
        (sql(DAILY, t=[], tz="Asia/Shanghai"), set()),
    ],
)
def test_advice_is_given_only_where_it_applies(stream, tips):
    text = said(stream)
    assert {name for name, words in TIPS.items() if words in text} == tips


@pytest.mark.parametrize(
    ("stream", "operator", "faster"),
    [
        (job(Sliding("1h", "5m")), "compiled panes", None),
        (job(Session("5m")), "compiled sessions", None),
        (job(Trailing("5m")), "compiled frames", None),
        (job(Session("5m"), trigger=triggers.Continuous("1m")), "compiled triggers", None),
        (job(Tumbling("1h"), trigger=triggers.Delta(1, max)), "the general one", "drop the trigger"),
        (job(Sliding("1h", "5m"), Total().of("v")), "the general one", "set commutative = True on Total"),
        (job(Sliding("1h", "5m"), Shared().of("v")), "compiled panes", "put @compiled on Shared"),
        (job(Sliding("1h", "5m"), Fast().of("v")), "compiled panes", None),
    ],
)
def test_the_operator_is_named_with_what_would_be_faster(stream, operator, faster):
    text = said(stream)
    assert f"Operator {operator}" in text
    assert f"Faster {faster}" in text if faster else "Faster" not in text


def test_names_cannot_command_the_terminal():
    assert "\x1b" not in job(Tumbling("1h"), keys=["`\x1b[2J`"]).explain()


def test_the_command_reads_no_input(tmp_path):
    (tmp_path / "job.sql").write_text(HOP)
    options = ["--table", "t=-", "--watermark", "5s", "--at", "2026-01-05 10:04"]
    outputs = {
        panewise("explain", *job, *options, cwd=tmp_path).stdout for job in ([HOP], ["-f", "job.sql"], ["job.sql"])
    }
    [text] = outputs
    assert "a watermark 5 seconds behind" in text
    assert holding(text)[0] == ("09:05", "10:05")


def test_a_query_needs_no_table():
    assert "is in 12 windows" in panewise("explain", HOP).stdout


def test_a_python_job_is_explained_instead_of_run(tmp_path):
    (tmp_path / "job.py").write_text(
        "from panewise import *\n"
        "rows = read('-', time='ts', watermark='1s')\n"
        "def counts(size): return rows.window(Tumbling(size)).aggregate(n=agg.count())\n"
        "counts('1m').write('out.csv')\n"
        "print('noise', list(counts('2m')))\n"
        "counts('3m').start()\n"
        "open('served', 'w')\n"
    )
    done = panewise("explain", "job.py", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert re.findall(r"Step 3: tumbling windows of (\d)", done.stdout) == ["1", "2", "3"]
    assert "noise" not in done.stdout
    assert [file.name for file in tmp_path.iterdir()] == ["job.py"]


def test_a_job_with_no_stream_is_refused(tmp_path):
    (tmp_path / "job.py").write_text("x = 1\n")
    done = panewise("explain", "job.py", cwd=tmp_path)
    assert done.returncode == 2
    assert "nothing to explain" in done.stderr
