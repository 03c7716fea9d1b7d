"""Stored jobs that combine steps, in Python and in SQL. They read the sales that `stored_jobs.append` writes."""

from support import stored_functions as own

from panewise import Cumulating, Session, Sliding, Ttl, Tumbling, agg, read, sql

MINUTE = "TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' MINUTE)"
HOPS = "HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '1' MINUTE, INTERVAL '2' MINUTE)"
BOUNDS = "window_start, window_end"
DDL = """
    CREATE TABLE t (
        ts TIMESTAMP(3), shop STRING, qty SMALLINT, price DECIMAL(8, 2), weight FLOAT, paid BOOLEAN, due DATE,
        tags ARRAY<STRING>, buyer ROW<id BIGINT, town STRING>, cost AS qty * price,
        WATERMARK FOR ts AS ts - INTERVAL '3' SECOND
    ) WITH ('connector' = 'filesystem', 'path' = 'sales.jsonl', 'format' = 'json', 'source.monitor-interval' = '1s');
"""
SHOPS = [{"shop": "north", "region": "hills", "rate": 2}, {"shop": "south", "region": "coast", "rate": 3}]


def sales(file="sales.csv", **options):
    return read(file, time="ts", watermark="3s", follow=True, **options)


def minutes(rows, **options):
    return rows.window(Tumbling("1m"), **options)


def totals(rows):
    return minutes(rows).aggregate(n=agg.count(), total=agg.sum("qty"))


def sliding():
    windows = sales().key_by("shop").window(Sliding("2m", every="1m"))
    return windows.aggregate(total=agg.sum("qty"), high=agg.max("price"), words=agg.count_distinct("word"))


def query(text, **tables):
    return sql(text, t=read("sales.csv", follow=True), watermark="3s", **tables)


def per_shop(condition, measure="SUM(qty)"):
    return f"(SELECT {BOUNDS}, shop, {measure} AS total FROM {MINUTE} WHERE {condition} GROUP BY {BOUNDS}, shop)"


PYTHON = {
    "expressions": lambda: (
        minutes(sales().filter("qty > 0 AND word <> 'z'").select("*", cost="qty * price").key_by(place="UPPER(shop)"))
        .aggregate(spent=agg.sum("cost + 1"), large=agg.count(where="qty > 2"), best=agg.max_by("word", "price"))
        .filter("large > 0")
        .select("window_end", "place", "best", each="spent / large")
    ),
    "functions": lambda: (
        minutes(sales().filter(own.is_large).map(own.priced).key_by(letter=own.initial))
        .aggregate(n=agg.count(), cost=agg.sum("cost"), note=agg.first("note"))
        .map(own.with_share)
    ),
    "lambdas": lambda: (
        minutes(sales().filter(lambda row: row["qty"] != 2).key_by(odd=lambda row: row["qty"] % 2 == 1))
        .aggregate(doubled=agg.sum(lambda row: 2 * row["qty"]))
        .filter(lambda result: result["doubled"] > 0)
    ),
    "flat-map": lambda: minutes(sales().flat_map(own.one_for_each).key_by("shop", "item")).aggregate(n=agg.count()),
    "reduce": lambda: minutes(sales().select("shop", "qty").key_by("shop")).reduce(own.added_up),
    "own-aggregate": lambda: (
        sales().key_by("shop").window(Sliding("2m", every="1m")).aggregate(mean=own.Mean().of("qty"))
    ),
    "compiled-aggregate": lambda: (
        sales().key_by("shop").window(Sliding("2m", every="1m")).aggregate(square=own.MeanSquare().of("qty"))
    ),
    "own-trigger": lambda: minutes(sales().key_by("shop"), trigger=own.EverySeventh()).aggregate(n=agg.count()),
    "key-state": lambda: minutes(sales().key_by("shop"), ttl=Ttl("1h")).aggregate(n=agg.count()).process(own.change),
    "cascade": lambda: (
        sales()
        .key_by("shop")
        .window(Tumbling("10s"))
        .aggregate(n=agg.count())
        .key_by("shop")
        .window(Cumulating("2m", every="1m"))
        .aggregate(busiest=agg.max("n"), n=agg.sum("n"))
    ),
    "ranking": lambda: (
        minutes(sales().key_by("shop", "word"), allowed_lateness="40s")
        .aggregate(total=agg.sum("qty"))
        .top(1, by="total", per="shop", rank="place")
    ),
    "varying-gaps": lambda: (
        sales()
        .key_by("shop")
        .window(Session("CASE WHEN qty > 0 THEN '7s' ELSE '2s' END"))
        .aggregate(words=agg.count_distinct("word"))
    ),
    "number-keys": lambda: totals(sales().key_by("qty")),
    "decimal-keys": lambda: totals(sales().key_by("rate")),
    "spelt-keys": lambda: totals(sales().key_by("code")),
    "json-keys": lambda: totals(sales("sales.jsonl").key_by("rate", "paid")),
    "empty-windows": lambda: (
        sales().filter("qty = 0 AND word = 'w'").window(Tumbling("15s"), empty=True).aggregate(n=agg.count())
    ),
    "window-zone": lambda: (
        read("sales.csv", time="day", watermark="3h", follow=True)
        .window(Tumbling("1d", tz="America/New_York"))
        .aggregate(n=agg.count())
    ),
    "input-zone": lambda: totals(sales(tz="Asia/Kolkata").key_by("shop", hour="HOUR(ts)")),
    "journal": sliding,
    "threads": sliding,
    "spilled": sliding,
    "sqlite": sliding,
    "sqlite-unpublished": lambda: minutes(sales().key_by("shop"), allowed_lateness="40s").aggregate(n=agg.count()),
}
SQL = {
    "sql-expressions": lambda: query(
        f"""SELECT window_end, UPPER(shop) || '!' AS place, SUM(qty * 2 + 1) / COUNT(*) AS mean,
            COUNT(*) FILTER (WHERE word LIKE 'w%') AS few, MAX(CAST(price AS DECIMAL(8, 2))) AS high
        FROM {MINUTE} WHERE qty BETWEEN 1 AND 4 GROUP BY {BOUNDS}, UPPER(shop) || '!' HAVING COUNT(*) > 1"""
    ),
    "sql-statistics": lambda: query(
        f"""SELECT window_end, shop, COUNT(DISTINCT code) AS codes, SUM(DISTINCT qty) AS once, MEDIAN(price) AS middle,
            PERCENTILE(qty, 0.9) AS most, APPROX_PERCENTILE(price, 0.5) AS near, VAR_POP(qty) AS spread
        FROM {HOPS} GROUP BY {BOUNDS}, shop"""
    ),
    "sql-keys": lambda: query(f"SELECT window_end, rate, COUNT(*) AS n FROM {MINUTE} GROUP BY {BOUNDS}, rate"),
    "sql-rollup": lambda: query(
        f"SELECT window_end, shop, SUM(qty) AS total FROM {MINUTE} GROUP BY {BOUNDS}, ROLLUP (shop)"
    ),
    "sql-group-windows": lambda: query(
        """SELECT HOP_END(ts, INTERVAL '1' MINUTE, INTERVAL '2' MINUTE) AS until, shop, LISTAGG(word) AS words
        FROM t GROUP BY HOP(ts, INTERVAL '1' MINUTE, INTERVAL '2' MINUTE), shop"""
    ),
    "sql-spark-window": lambda: query(
        "SELECT window.end, shop, avg(qty) AS mean FROM t GROUP BY window(ts, '1 minute'), shop"
    ),
    "sql-lookup": lambda: query(
        f"""WITH placed AS (SELECT ts, region, qty * s.rate AS due FROM t LEFT JOIN shops s ON t.shop = s.shop)
        SELECT window_end, region, COUNT(*) AS n, SUM(due) AS due
        FROM TUMBLE(TABLE placed, DESCRIPTOR(ts), INTERVAL '1' MINUTE) GROUP BY {BOUNDS}, region""",
        shops=SHOPS,
    ),
    "sql-window-join": lambda: query(
        f"""SELECT a.window_end, a.shop, a.total - b.total AS lead_by
        FROM {per_shop("word = 'w'")} a FULL JOIN {per_shop("qty = 4 AND word = 'x'", "COUNT(*)")} b
        ON a.window_start = b.window_start AND a.window_end = b.window_end AND a.shop = b.shop"""
    ),
    "sql-two-inputs": lambda: query(
        f"""SELECT a.price, b.price AS other FROM (SELECT * FROM {MINUTE} WHERE qty = 1 AND word = 'w') a
        JOIN (SELECT * FROM TUMBLE(TABLE u, DESCRIPTOR(ts), INTERVAL '1' MINUTE) WHERE qty = 2 AND word = 'x') b
        ON a.window_start = b.window_start AND a.window_end = b.window_end AND a.shop = b.shop""",
        u=read("sales.jsonl", follow=True),
    ),
    "sql-capital-time": lambda: query(
        f"""CREATE VIEW v AS SELECT *, qty * 2 AS twice FROM t WHERE qty > 0;
        SELECT window_end, shop, SUM(twice) AS total FROM TUMBLE(TABLE v, DESCRIPTOR(TS), INTERVAL '1' MINUTE)
        GROUP BY {BOUNDS}, shop"""
    ),
    "sql-union": lambda: query(
        f"""WITH moves AS (
            SELECT ts, shop, qty FROM t WHERE word = 'w' UNION ALL SELECT ts, 'all' AS shop, -qty AS qty FROM t
        )
        SELECT window_end, shop, SUM(qty) AS total
        FROM TUMBLE(TABLE moves, DESCRIPTOR(ts), INTERVAL '1' MINUTE) GROUP BY {BOUNDS}, shop"""
    ),
    "sql-cascade": lambda: query(
        f"""WITH tens AS (
            SELECT window_time AS rt, shop, COUNT(*) AS n FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '10' SECOND)
            GROUP BY {BOUNDS}, window_time, shop
        )
        SELECT window_end, shop, MAX(n) AS busiest
        FROM TUMBLE(TABLE tens, DESCRIPTOR(rt), INTERVAL '1' MINUTE) GROUP BY {BOUNDS}, shop"""
    ),
    "sql-over-range": lambda: query(
        """SELECT price, SUM(qty) OVER w AS total, COUNT(DISTINCT code) OVER w AS codes FROM t WHERE word = 'w'
        WINDOW w AS (PARTITION BY shop ORDER BY ts RANGE BETWEEN INTERVAL '30' SECOND PRECEDING AND CURRENT ROW)"""
    ),
    "sql-over-rows": lambda: query(
        """SELECT price, MAX(qty) OVER (PARTITION BY shop ORDER BY ts ROWS BETWEEN 2 PRECEDING AND CURRENT ROW) AS high
        FROM t WHERE word = 'w'"""
    ),
    "sql-lag": lambda: query(
        """SELECT price - LAG(price, 2) OVER w AS rise, SUM(qty) OVER w AS so_far FROM t WHERE word = 'w'
        WINDOW w AS (PARTITION BY shop ORDER BY ts)"""
    ),
    "sql-first-rows": lambda: query(
        """SELECT code, word, price
        FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY code, word ORDER BY ts) AS r FROM t) WHERE r = 1"""
    ),
    "sql-last-rows": lambda: query(
        f"""SELECT window_end, shop, price FROM (
            SELECT *, ROW_NUMBER() OVER (PARTITION BY {BOUNDS}, shop ORDER BY ts DESC) AS r FROM {MINUTE}
        ) WHERE r = 1"""
    ),
    "sql-top": lambda: query(
        f"""SELECT window_end, shop, total, r FROM (
            SELECT *, ROW_NUMBER() OVER (PARTITION BY {BOUNDS} ORDER BY total DESC) AS r
            FROM (SELECT {BOUNDS}, shop, SUM(qty) AS total FROM {HOPS} GROUP BY {BOUNDS}, shop)
        ) WHERE r <= 2"""
    ),
    "sql-declared": lambda: sql(
        f"""{DDL} SELECT window_end, buyer.town, paid, SUM(cost) AS cost, AVG(qty) AS mean, MAX(weight) AS heaviest,
            MIN(due) AS due, COUNT(DISTINCT buyer.id) AS buyers, LAST_VALUE(price) AS latest
        FROM {MINUTE} GROUP BY {BOUNDS}, buyer.town, paid"""
    ),
    "sql-unnest": lambda: sql(
        f"""{DDL} CREATE VIEW tagged AS SELECT ts, tag, price FROM t CROSS JOIN UNNEST(tags) AS u (tag);
        SELECT window_end, tag, SUM(price) AS total
        FROM TUMBLE(TABLE tagged, DESCRIPTOR(ts), INTERVAL '1' MINUTE) GROUP BY {BOUNDS}, tag"""
    ),
    "sql-zone": lambda: sql(
        f"""SET 'table.local-time-zone' = 'America/New_York';
        CREATE TABLE t (`day` BIGINT, ts AS TO_TIMESTAMP_LTZ(`day`, 0), WATERMARK FOR ts AS ts - INTERVAL '3' HOUR)
        WITH ('connector' = 'filesystem', 'path' = 'sales.jsonl', 'format' = 'json', 'source.monitor-interval' = '1s');
        SELECT window_start, COUNT(*) AS n FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' DAY) GROUP BY {BOUNDS}"""
    ),
    "sql-sqlite": lambda: sql(
        f"""{DDL} CREATE TABLE results (shop STRING, until TIMESTAMP(3), n BIGINT,
        PRIMARY KEY (shop, until) NOT ENFORCED)
        WITH ('connector' = 'jdbc', 'url' = 'jdbc:sqlite:out.db', 'table-name' = 'results');
        INSERT INTO results SELECT shop, window_end, COUNT(*) FROM {MINUTE} GROUP BY {BOUNDS}, shop"""
    ),
}


def finite_interval(table_watermark=", WATERMARK FOR ts AS ts"):
    """Two finite tables, of which the second is in no order. The first release joined each row with the whole of it."""
    columns, options = "ts TIMESTAMP(3), shop STRING, qty INT", "'connector' = 'filesystem', 'format' = 'json'"
    return sql(
        f"""CREATE TABLE t ({columns}, WATERMARK FOR ts AS ts - INTERVAL '3' SECOND)
        WITH ({options}, 'path' = 't.jsonl');
        CREATE TABLE u ({columns} {table_watermark}) WITH ({options}, 'path' = 'u.jsonl');
        WITH pairs AS (
            SELECT t.ts, u.qty FROM t JOIN u ON t.shop = u.shop AND t.ts BETWEEN u.ts AND u.ts + INTERVAL '30' SECOND
        )
        SELECT window_end, COUNT(*) AS n, SUM(qty) AS total
        FROM TUMBLE(TABLE pairs, DESCRIPTOR(ts), INTERVAL '10' SECOND) GROUP BY {BOUNDS}"""
    )
