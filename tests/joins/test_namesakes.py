"""What a job does with a column of one side says nothing of its namesake on the other."""

import pandas as pd
import pytest
from support.interleaving import Interleaved, timed

from panewise import ManualClock, PanewiseError, agg, read, sql

TS = "2026-03-14 09:00:00"
LEFT = [{"ts": TS, "id": 1, "size": 3}, {"ts": TS, "id": 2, "size": 4}]


@pytest.fixture
def saved(tmp_path):
    def save(name, lines):
        (tmp_path / name).write_text("\n".join(lines) + "\n")
        return tmp_path / name

    return save


@pytest.fixture
def left(saved):
    return saved("left.csv", ["ts,id,size", f"{TS},1,3", f"{TS},2,4"])


@pytest.fixture(params=["008", "XL"])
def second(request):
    return request.param


@pytest.fixture
def right(saved, second):
    return saved("right.csv", ["ts,id,size,price", f'{TS},1,007,"1,234.5"', f"{TS},2,{second},n/a"])


def doubled(stream):
    return stream.select("*", twice="size * 2", cost="price * 2")


def shown(rows):
    return sorted((row["twice"], row["size_right"], row["cost"]) for row in rows)


@pytest.mark.parametrize("step", ["join", "join_asof", "lookup"])
@pytest.mark.parametrize("form", ["csv", "json", "dicts", "frame"])
def test_a_use_of_the_left_column_leaves_the_right_alone(saved, left, right, second, step, form):
    lines = saved("left.jsonl", [str(row).replace("'", '"') for row in LEFT])
    source = {"csv": left, "json": lines, "dicts": LEFT, "frame": pd.DataFrame(LEFT)}[form]
    joined = getattr(read(source, time="ts"), step)(read(right, time="ts"), on="id")
    assert shown(doubled(joined)) == [(6, "007", 2469), (8, second, None)]
    assert sorted(row["twice"] for row in joined.select(twice="size * 2")) == [6, 8]


def test_a_left_column_may_have_been_computed_or_dropped(left, right, second):
    summed = read(left).key_by("id").aggregate(size=agg.sum("size"))
    assert shown(doubled(summed.join(read(right), on="id"))) == [(6, "007", 2469), (8, second, None)]
    priced = read(left).select("id", price="size").select("id").join(read(right), on="id")
    assert {row["cost"] for row in priced.select(cost="price * 2")} == {2469, None}


def test_a_lookup_learns_the_columns_of_live_rows(right, second):
    job = doubled(read(time="ts", watermark="1s").lookup(read(right), on="id")).start(ManualClock())
    assert shown([result for row in LEFT for result in job.push(row)]) == [(6, "007", 2469), (8, second, None)]


@pytest.mark.parametrize(
    "query",
    [
        "SELECT size * 2, size0 FROM (SELECT * FROM a JOIN b ON a.id = b.id)",
        "SELECT size * 2, size0 FROM (SELECT a.*, b.* FROM a JOIN b ON a.id = b.id)",
        "SELECT size * 2, other FROM (SELECT a.*, b.size AS other FROM a JOIN b ON a.id = b.id)",
        "SELECT size * 2, other FROM (SELECT a.*, b.size AS other FROM b JOIN a ON a.id = b.id)",
    ],
)
def test_a_bare_name_in_sql_leaves_its_namesake_alone(left, right, second, query):
    assert sorted(tuple(row.values()) for row in sql(query, a=left, b=right)) == [(6, "007"), (8, second)]


def pushed_join(make, lefts, rights, order, *, restores=False):
    """The results and the rejects of a join of two live inputs, whose rows come in the order of `order`'s letters."""
    job, results, rows = Interleaved(make(timed("l"), timed("r"))), [], {"l": iter(lefts), "r": iter(rights)}
    for name in order:
        results += job.push(name, {"ts": TS, **next(rows[name])})
        job.check_counts()
        if restores:
            job.restart()
    return results + job.end("l") + job.end("r"), job.rejects


@pytest.mark.parametrize("restores", [False, True])
@pytest.mark.parametrize("order", ["llrrr", "rrrll", "rlrrl"])
@pytest.mark.parametrize("between", [None, ("0s", "1s")])
def test_a_live_left_shows_by_its_rows_whose_column_a_name_means(order, between, restores):
    rights = [
        {"id": 1, "size": "007", "price": "free"},
        {"id": 1, "size": "007", "price": "1,234.5"},
        {"id": 2, "size": "XL", "price": "n/a"},
    ]
    results, rejects = pushed_join(
        lambda left, right: doubled(left.join(right, on="id", between=between)), LEFT, rights, order, restores=restores
    )
    assert shown(results) == [(6, "007", 2469), (8, "XL", None)]
    assert [(reject.row["price"], reject.reason) for reject in rejects] == [("free", "unreadable")]


@pytest.mark.parametrize("order", ["lrr", "rrl"])
def test_a_live_right_still_has_its_own_columns_read_by_their_use(order):
    rights = [{"id": 1, "sent": "14.03.2026 09:05", "paid": "yes", "n": n} for n in (9, "many")]

    def make(left, right):
        return left.join(right, on="id").filter("paid AND n > size").select(minute="MINUTE(sent)", n="n")

    results, rejects = pushed_join(make, LEFT, rights, order)
    assert (results, len(rejects)) == ([{"minute": 5, "n": 9}], 1)


@pytest.mark.parametrize("step", ["join", "join_asof"])
def test_an_iterator_or_a_function_on_the_left(right, second, step):
    for left in (read(iter(LEFT), time="ts"), read(LEFT, time="ts").map(dict)):
        joined = getattr(left, step)(read(right, time="ts"), on="id")
        assert shown(doubled(joined)) == [(6, "007", 2469), (8, second, None)]


def test_the_right_keeps_its_decimal_mark_and_its_bad_rows_stop_a_finite_job(saved):
    prices = saved("prices.csv", ["id;price", "1;1,250", "2;free"])
    with pytest.raises(PanewiseError, match="line 3: 'free' in column 'price' is not a number"):
        list(read(iter(LEFT)).join(read(prices, decimal=","), on="id").select(cost="price * 2"))
    joined = read(iter(LEFT)).join(read(prices, decimal=",", skip_bad=True), on="id")
    assert list(joined.select(cost="price * 2").configure(rejects=[].append)) == [{"cost": 2.5}]
