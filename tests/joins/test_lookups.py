"""Lookups in real databases and in files, while those change, go away and come back."""

import threading
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from support.changelogs import Table
from support.querying import plain
from support.servers import fresh_name, wait_for

from panewise import ManualClock, agg, read, run, sql
from panewise.api import joining
from panewise.connectors.tables.base import Session
from panewise.errors import InputError, UsageError
from panewise.operators.join.caching import Caching


class Cards:
    """The table (card, tier), in any kind of database."""

    def __init__(self, request, kind):
        if kind == "redis":
            self.server, self.name = request.getfixturevalue("redis_server"), fresh_name()
            self.url = f"{self.server.url}?table={self.name}"
            self.options = {"connector": "redis", "url": self.server.url}
        else:
            self.database = request.getfixturevalue(kind)
            self.server = kind != "sqlite" and request.getfixturevalue({"postgres": "postgresql"}.get(kind, "mariadb"))
            self.name, self.url, self.options = self.database.table, self.database.target, self.database.jdbc
            self.options = {"connector": "jdbc", **self.options}
            self.database.query(f"CREATE TABLE {self.name} (card VARCHAR(20) PRIMARY KEY, tier INT)")
        self.kind = kind

    def set(self, card, tier):
        if self.kind == "redis":
            with self.server.client() as client:
                client.hset(f"{self.name}:{card}", "tier", tier)
        else:
            self.database.query(f"DELETE FROM {self.name} WHERE card = '{card}'")
            self.database.query(f"INSERT INTO {self.name} VALUES ('{card}', {tier})")

    def in_sql(self, **more):
        options = ", ".join(f"'{name}' = '{value}'" for name, value in (self.options | more).items())
        return sql(
            f"""CREATE TABLE cards (card STRING, tier INT, double_tier AS 2 * tier, PRIMARY KEY (card) NOT ENFORCED)
            WITH ('table-name' = '{self.name}', {options});
            SELECT c.double_tier / 2 AS tier FROM t
            LEFT JOIN cards FOR SYSTEM_TIME AS OF PROCTIME() c ON t.card = c.card""",
            t=read(),
        )


@pytest.fixture(params=["sqlite", "postgres", "mysql", "redis"])
def cards(request):
    cards = Cards(request, request.param)
    cards.set("a", 1)
    cards.set("b", 2)
    return cards


@pytest.fixture
def asked(monkeypatch):
    """The keys of each request to a database."""
    requests, fetch = [], Session.fetch

    def noting(self, required, names, keys):
        requests.extend([sorted(key for (key, *_) in keys)] if keys else [])
        return fetch(self, required, names, keys)

    monkeypatch.setattr(Session, "fetch", noting)
    return requests


def tiers(job, *cards):
    return [result.get("tier") for result in job.push([{"card": card} for card in cards])]


def test_with_no_cache_each_batch_sees_the_table_as_it_is(cards, asked):
    for stream in (cards.in_sql(), read().lookup(read(cards.url), "card", "left")):
        cards.set("a", 1)
        with stream.start(ManualClock()) as job:
            assert tiers(job, "nobody") == [None]
            assert tiers(job, "a", "b", "a", None, "A") == [1, 2, 1, None, None]
            assert asked[-1] == ["A", "a", "b"]
            cards.set("a", 3)
            assert tiers(job, "a", "' OR 1 = 1 --", "\\", "%", "\0", "😀", "") == [3, *[None] * 6]


def test_a_partial_cache_expires_and_is_bounded(cards, asked):
    options = {"lookup.cache": "PARTIAL", "lookup.partial-cache.max-rows": 2}
    with cards.in_sql(**options, **{"lookup.partial-cache.expire-after-write": "10s"}).start(ManualClock()) as job:
        assert tiers(job, "a", "c") == [1, None]
        cards.set("a", 3)
        cards.set("c", 4)
        job.advance(by="9s")
        assert tiers(job, "a", "c") == [1, None]
        job.advance(by="1s")
        assert tiers(job, "c") + tiers(job, "a") + tiers(job, "b") + tiers(job, "a", "c") == [4, 3, 2, 3, 4]
    assert asked == [["a", "c"], ["c"], ["a"], ["b"], ["c"]]


def test_a_whole_table_is_read_again_on_a_timer(cards, asked):
    streams = [cards.in_sql(**{"lookup.cache": "FULL", "lookup.full-cache.periodic-reload.interval": "1 min"})]
    streams += [] if cards.kind == "redis" else [read().lookup(read(cards.url), "card", "left", refresh="1m")]
    for stream in streams:
        cards.set("a", 1)
        with stream.start(ManualClock()) as job:
            assert tiers(job, "a") == [1]
            cards.set("a", 3)
            job.advance(by="59s")
            assert tiers(job, "a", "b") == [1, 2]
            job.advance(by="1s")
            assert tiers(job, "a") == [3]
    assert not asked


@pytest.mark.parametrize("cards", ["sqlite"], indirect=True)
def test_a_key_stays_in_the_cache_for_as_long_as_it_is_asked_for(cards):
    options = {"lookup.cache": "PARTIAL", "lookup.partial-cache.expire-after-access": "10s"}
    with cards.in_sql(**options).start(ManualClock()) as job:
        assert tiers(job, "a", "b") == [1, 2]
        cards.set("a", 3)
        cards.set("b", 4)
        job.advance(by="9s")
        assert tiers(job, "a") == [1]
        job.advance(by="9s")
        assert tiers(job, "a", "b") == [1, 4]


@pytest.mark.parametrize("cards", ["sqlite"], indirect=True)
def test_a_whole_table_is_read_again_at_a_time_of_day(cards):
    full = {"reload-strategy": "TIMED", "timed-reload.iso-time": "10:30+08:00"}
    options = {"lookup.cache": "FULL"} | {f"lookup.full-cache.{name}": value for name, value in full.items()}
    with cards.in_sql(**options).start(ManualClock(datetime(2024, 1, 1, 2, tzinfo=UTC))) as job:
        assert tiers(job, "a") == [1]
        for tier, wait in ((3, "29m"), (4, "1439m")):
            before = tiers(job, "a")
            cards.set("a", tier)
            job.advance(by=wait)
            assert tiers(job, "a") == before
            job.advance(by="1m")
            assert tiers(job, "a") == [tier]


@pytest.mark.parametrize("cards", ["sqlite"], indirect=True)
def test_a_large_table_is_asked_by_key(cards, asked, monkeypatch):
    monkeypatch.setattr(joining, "Caching", lambda **given: replace(Caching(**given), rows=1))
    with read().lookup(read(cards.url), "card", refresh="1m").start(ManualClock()) as job:
        assert tiers(job, "a") + tiers(job, "a", "c") == [1, 1]
    assert asked[-2:] == [["a"], ["c"]]


@pytest.mark.parametrize("cards", ["postgres", "mysql", "redis"], indirect=True)
def test_rows_wait_for_a_database_that_is_restarted(cards):
    notices = []

    def notice(text):
        notices.append(text)
        if len(notices) == 1:
            starting.start()

    starting = threading.Thread(target=cards.server.start)
    with cards.in_sql().configure(notice=notice).start() as job:
        assert tiers(job, "a") == [1]
        cards.server.stop()
        assert tiers(job, "b", "a") == [2, 1]
    starting.join()
    assert "is not available" in notices[0] and "available again" in notices[-1]


def test_keys_of_other_types_and_of_several_columns(database):
    database.query(f"CREATE TABLE {database.table} (id INT, sold DATE, price DECIMAL(6, 2), name VARCHAR(9))")
    database.query(f"INSERT INTO {database.table} VALUES (7, '2026-03-14', 2.5, 'x'), (7, '2026-03-15', 3, 'y')")
    table = read(database.target)
    rows = [{"id": key, "price": 2.5} for key in ("7", "007", "seven", str(2**70))]
    assert [row["name"] for row in read(rows).lookup(table, "id")] == ["x", "y"]
    assert [row["name"] for row in read([{"id": 7, "price": 3.0}, {"id": 2**40}]).lookup(table, ["id", "price"])] == [
        "y"
    ]


def test_a_file_is_read_again_once_it_has_changed_and_is_whole(tmp_path):
    file, notices = tmp_path / "cards.csv", []
    file.write_text("card,tier\na,1\n")
    stream = sql("SELECT tier FROM t LEFT JOIN cards c ON t.card = c.card", t=read(), cards=file)
    job = stream.configure(notice=notices.append).start(ManualClock())
    assert tiers(job, "a", "b") == [1, None]
    for damage in (lambda: file.write_text(""), lambda: file.write_text("card,ti"), file.unlink):
        damage()
        job.advance(by="1s")
        assert tiers(job, "a") == [1]
    assert "its rows stay as they were" in notices[-1]
    file.write_text("card,tier\na,gold\nb,2\n")
    job.advance(by="1s")
    assert tiers(job, "a", "b") == ["gold", "2"]


def test_a_changed_table_does_not_stop_a_restart(tmp_path):
    (tmp_path / "in.csv").write_text("card\na\n")
    results = []
    for number, tier in enumerate(["1", "gold"]):
        (tmp_path / "cards.csv").write_text(f"card,tier\na,{tier}\n")
        stream = read(tmp_path / "in.csv", follow=True).lookup(read(tmp_path / "cards.csv"), "card")
        job = run(stream.to(results.append), checkpoint=tmp_path / "saved", wait=False)
        wait_for(lambda: len(results) > number, "the row")  # noqa: B023
        job.stop()
        job.wait()
        with (tmp_path / "in.csv").open("a") as file:
            file.write("a\n")
    assert [row["tier"] for row in results] == [1, "gold"]


def test_a_retraction_takes_back_what_its_row_met(tmp_path):
    file = tmp_path / "cards.csv"
    file.write_text("card,tier\na,1\na,2\n")
    stream = read().key_by("card").aggregate(n=agg.count()).lookup(read(file), "card")
    job, table = stream.configure(notice=lambda text: None).start(ManualClock()), Table()
    assert table.apply(job.push([{"card": "a"}, {"card": "b"}])).sorted() == [("a", 1, 1), ("a", 1, 2)]
    file.write_text("card,tier\nb,3\n")
    job = stream.configure(notice=lambda text: None).start(ManualClock(), restore=job.snapshot())
    assert table.apply(job.push([{"card": "a"}, {"card": "b"}])).sorted() == [("b", 2, 3)]
    assert plain(job.push(card="b")) == [("-U", "b", 2, 3), ("+U", "b", 3, 3)]


def test_a_table_of_which_no_column_is_read_still_has_its_rows():
    assert len(sql("SELECT 1 FROM t JOIN b ON TRUE", t=read(), b=[{"k": 1}, {"k": 2}]).start().push(v=1)) == 2


def test_a_table_may_be_on_the_left_be_aggregated_and_be_met_by_ranges():
    bands = [{"low": 0, "high": 9, "name": "x"}, {"low": 10, "high": 99, "name": "y"}] * 2
    text = """SELECT name, n, v FROM (SELECT name, low, high, COUNT(*) AS n FROM bands GROUP BY name, low, high) b
        RIGHT JOIN t ON t.v BETWEEN b.low AND b.high"""
    job = sql(text, t=read(), bands=bands).start()
    assert plain(job.push([{"v": 10}, {"v": 100}, {"v": 9}])) == [("y", 2, 10), (None, None, 100), ("x", 2, 9)]


@pytest.mark.parametrize("cards", ["sqlite"], indirect=True)
def test_mistakes_show_at_the_start(cards):
    with pytest.raises(InputError, match="no such table"):
        read().lookup(read(cards.url + "x"), "card").start()
    with pytest.raises(UsageError, match=r"Did you mean 'lookup\.cache\.ttl'"):
        cards.in_sql(**{"lookup.cache.tll": "1s"})
    with pytest.raises(UsageError, match="Did you mean 'card'"):
        read().lookup(read(cards.url), "cards").start().push(cards="a")
