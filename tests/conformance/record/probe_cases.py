"""Written queries for the differential run: clauses and corners that the generated ones do not reach."""

# ruff: noqa: E501

import random

from generated_cases import events
from sql_tables import Case

TUMBLED = "TABLE(TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '15' SECOND))"
HOPPED = "TABLE(HOP(TABLE events, DESCRIPTOR(ts), INTERVAL '5' SECOND, INTERVAL '15' SECOND))"
SESSIONS = "TABLE(SESSION(TABLE events PARTITION BY k, DESCRIPTOR(ts), INTERVAL '8' SECOND))"
BOUNDS = "window_start, window_end"
SAME = "l.window_start = r.window_start AND l.window_end = r.window_end"
COUNTS = f"SELECT {BOUNDS}, window_time, k, COUNT(*) AS n FROM {TUMBLED} GROUP BY {BOUNDS}, window_time, k"

QUERIES = {
    "session-where": f"SELECT {BOUNDS}, k, COUNT(*) AS n FROM {SESSIONS} WHERE j > 0 GROUP BY {BOUNDS}, k",
    "session-other-keys": f"SELECT {BOUNDS}, k, flag, COUNT(*) AS n FROM {SESSIONS} GROUP BY {BOUNDS}, k, flag",
    "session-no-keys": f"SELECT {BOUNDS}, COUNT(*) AS n FROM {SESSIONS} GROUP BY {BOUNDS}",
    "where-on-bounds": f"SELECT {BOUNDS}, COUNT(*) AS n FROM {HOPPED} WHERE SECOND(window_end) > 20 GROUP BY {BOUNDS}",
    "measure-of-bounds": f"""SELECT {BOUNDS}, MAX(TIMESTAMPDIFF(SECOND, window_start, ts)) AS n FROM {HOPPED}
        GROUP BY {BOUNDS}""",
    "subquery-then-group": f"""SELECT ws, we, g, SUM(x) AS n FROM (
        SELECT window_start AS ws, window_end AS we, UPPER(k) AS g, j * 2 AS x FROM {HOPPED} WHERE i > 0) GROUP BY ws, we, g""",
    "unnamed-columns": f"SELECT k, k, COUNT(*), SUM(j) + 1, window_end FROM {TUMBLED} GROUP BY {BOUNDS}, k",
    "cube": f"SELECT {BOUNDS}, k, flag, GROUPING(k) AS g, SUM(j) AS n FROM {HOPPED} GROUP BY {BOUNDS}, CUBE (k, flag)",
    "grouping-sets": f"""SELECT {BOUNDS}, COALESCE(k, 'all') AS g, COUNT(DISTINCT k) AS n FROM {TUMBLED}
        GROUP BY {BOUNDS}, GROUPING SETS ((k), ()) HAVING COUNT(*) > 1""",
    "distinct": f"SELECT DISTINCT {BOUNDS}, k FROM {HOPPED}",
    "count-pairs": f"SELECT {BOUNDS}, COUNT(DISTINCT k) FILTER (WHERE flag) AS n, COUNT(1) AS m FROM {TUMBLED} GROUP BY {BOUNDS}",
    "listagg": f"""SELECT {BOUNDS}, k, LISTAGG(s) AS a, LISTAGG(CAST(j AS STRING), '|') AS b, ARRAY_AGG(j) AS c,
        CARDINALITY(ARRAY_AGG(DISTINCT flag IGNORE NULLS)) AS d FROM {TUMBLED} GROUP BY {BOUNDS}, k""",
    "spreads": f"""SELECT {BOUNDS}, STDDEV_POP(i) AS a, VAR_SAMP(i) AS b, VARIANCE(d) AS c, VAR_POP(m) AS e
        FROM {TUMBLED} GROUP BY {BOUNDS}""",
    "percentile": f"SELECT {BOUNDS}, PERCENTILE(d, 0.3) AS a, PERCENTILE(j, 0.5) AS b FROM {TUMBLED} GROUP BY {BOUNDS}",
    "floats": f"""SELECT {BOUNDS}, SUM(CAST(d AS FLOAT)) AS a, MAX(CAST(d AS FLOAT) / 4) AS b,
        AVG(CAST(j AS TINYINT)) AS c FROM {TUMBLED} GROUP BY {BOUNDS}""",
    "qualify": f"""SELECT id, {BOUNDS} FROM {TUMBLED}
        QUALIFY ROW_NUMBER() OVER (PARTITION BY {BOUNDS} ORDER BY big DESC, id) <= 2""",
    "second-place": f"""SELECT id, rn FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY {BOUNDS} ORDER BY d, id) AS rn
        FROM {HOPPED}) WHERE rn = 2 AND j > 0""",
    "top-then-group": f"""SELECT {BOUNDS}, SUM(j) AS n FROM (SELECT * FROM (
        SELECT *, ROW_NUMBER() OVER (PARTITION BY {BOUNDS}, k ORDER BY ts) AS rn FROM {TUMBLED}) WHERE rn <= 1)
        GROUP BY {BOUNDS}""",
    "keep-first": """SELECT id, k FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k, flag ORDER BY ts) AS rn FROM events)
        WHERE rn = 1""",
    "lag": """SELECT id, LAG(j) OVER w AS a, LAG(s, 2) OVER w AS b, LAG(j, 1, 99) OVER w AS c FROM events
        WINDOW w AS (PARTITION BY k ORDER BY ts)""",
    "row-number": "SELECT id, ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts) AS rn FROM events",
    "over-windows": f"""SELECT k, window_end, SUM(n) OVER (PARTITION BY k ORDER BY window_time
        ROWS BETWEEN 1 PRECEDING AND CURRENT ROW) AS n FROM ({COUNTS})""",
    "over-listagg": """SELECT id, LISTAGG(k) OVER (ORDER BY ts ROWS BETWEEN 2 PRECEDING AND CURRENT ROW) AS a
        FROM events""",
    "order-by-time": "SELECT id, ts FROM events ORDER BY ts",
    "union": f"""CREATE VIEW both_ways AS SELECT ts, k, j FROM events WHERE flag UNION ALL SELECT ts, s, big FROM events;
        SELECT {BOUNDS}, k, SUM(j) AS n FROM {TUMBLED.replace("events", "both_ways")} GROUP BY {BOUNDS}, k""",
    "unnest": "SELECT id, word FROM events CROSS JOIN UNNEST(SPLIT(s, ' ')) AS t (word)",
    "unnest-window": f"""CREATE VIEW words AS SELECT ts, word FROM events, UNNEST(SPLIT(s, ' ')) AS t (word);
        SELECT {BOUNDS}, word, COUNT(*) AS n FROM {TUMBLED.replace("events", "words")} GROUP BY {BOUNDS}, word""",
    "values": "SELECT id, label FROM events JOIN (VALUES ('a', 1.5), ('b', 20)) AS t (k, label) ON events.k = t.k",
    "join-star": f"SELECT * FROM ({COUNTS}) l JOIN ({COUNTS}) r ON {SAME} AND l.k < r.k",
    "join-then-group": f"""SELECT l.window_start, l.window_end, COUNT(*) AS n FROM (SELECT * FROM {TUMBLED}) l
        JOIN (SELECT * FROM {TUMBLED}) r ON {SAME} AND l.k = r.k GROUP BY l.window_start, l.window_end""",
    "in": f"""SELECT id FROM (SELECT * FROM {TUMBLED}) l WHERE l.j IN (
        SELECT j FROM (SELECT * FROM {TUMBLED} WHERE flag) r WHERE {SAME})""",
    "not-in": f"""SELECT id FROM (SELECT * FROM {TUMBLED}) l WHERE l.j NOT IN (
        SELECT j FROM (SELECT * FROM {TUMBLED} WHERE flag) r WHERE {SAME})""",
    "interval-join": """SELECT l.id, r.id AS other_id FROM events l, events r
        WHERE l.k = r.k AND l.ts BETWEEN r.ts - INTERVAL '4' SECOND AND r.ts""",
}
EXPRESSIONS = """
    CAST(m AS DECIMAL(38, 18)) * CAST(COALESCE(rate, 1) AS DECIMAL(38, 18)) ; CAST(m AS DECIMAL(38, 18)) / 7 ; m / 0.07
    CAST(ARRAY[j, 1] AS STRING) ; CAST(ROW(j, s) AS STRING) ; CAST(MAP['a', d] AS STRING) ; CAST(k AS CHAR(3)) ; 7 / 2
    ROUND(1.005e0 * j, 2) ; ROUND(d * 100, -2) ; d % 3 ; CAST(d AS FLOAT) * 2 ; CAST(CAST(d / 3 AS FLOAT) AS STRING)
    DATE_FORMAT(other, 'YYYY-MM-dd D EEEE MMMM S') ; TO_TIMESTAMP('2024-01-02T03:04:05') ; TO_TIMESTAMP('2024-01-02')
    TO_TIMESTAMP('2024-01-02 03:04:05.678', 'yyyy-MM-dd HH:mm:ss') ; TO_TIMESTAMP('2024-02-30 00:00:00')
    TO_TIMESTAMP('2024-01-02T03:04:05Z', 'yyyy-MM-dd''T''HH:mm:ss''Z''') ; TO_DATE('2024-01-02 03:04:05') ; TO_DATE(num)
    TO_DATE('20240102', 'yyyyMMdd') ; UNIX_TIMESTAMP('2024-01-02 03:04:05.678') ; UNIX_TIMESTAMP('nonsense')
    UNIX_TIMESTAMP('2024-01-02 03:04:05 +0800', 'yyyy-MM-dd HH:mm:ss X') ; TO_TIMESTAMP_LTZ(d, 0) ; TO_TIMESTAMP_LTZ(epoch)
    TO_TIMESTAMP_LTZ('2024-11-03 01:30:00') ; CAST(TIMESTAMP '2024-03-10 02:30:00' AS TIMESTAMP_LTZ(3))
    EXTRACT(EPOCH FROM TO_TIMESTAMP_LTZ(epoch, 3)) ; TO_TIMESTAMP_LTZ(epoch, 3) + INTERVAL '1' DAY
    TIMESTAMPDIFF(HOUR, TO_TIMESTAMP_LTZ(epoch, 3), TO_TIMESTAMP_LTZ(1710200000, 0)) ; CAST(other AS DATE) + INTERVAL '3' DAY
    TIMESTAMPDIFF(MONTH, DATE '2024-01-31', CAST(other AS DATE)) ; CEIL(other TO MONTH) ; FLOOR(other TO QUARTER)
    TIMESTAMPADD(HOUR, 5, CAST(other AS DATE)) ; CAST(CAST(other AS TIMESTAMP(6)) AS STRING) ; TIME '01:02:03' + INTERVAL '1' HOUR
    DATE_FORMAT('2024-01-02 03:04:05', 'MM/dd') ; DATE_FORMAT(TIMESTAMP '2024-12-30 00:00:00', 'YYYY') ; s LIKE 'b\\_c%'
    REPLACE(s, '', '-') ; SUBSTRING(s, -20, 15) ; SPLIT_INDEX(s, 'an', 1) ; SPLIT_INDEX('a,,b', ',', 1) ; TRIM('ab' FROM s)
    REGEXP_EXTRACT(s, '(z)?a', 1) ; REGEXP_REPLACE(s, '\\s+', '\\\\') ; CONCAT(k, CAST(NULL AS STRING)) ; CONCAT_WS(k, 'x', s)
    POSITION('' IN s) ; ASCII(s) ; UPPER('straße') ; j = CAST(num = '12' AS INT) ; IFNULL(m, 1.234) ; IF(flag, 1, 2.5)
    JSON_VALUE(doc, '$.a' RETURNING BOOLEAN) ; JSON_VALUE(doc, 'strict $.zz' DEFAULT 'e' ON EMPTY DEFAULT 'r' ON ERROR)
    JSON_VALUE(doc, '$.a' DEFAULT 'e' ON EMPTY DEFAULT 'r' ON ERROR) ; JSON_VALUE(doc, '$.o.x[1]' RETURNING DOUBLE)
    JSON_QUERY(doc, '$.o.x' WITH UNCONDITIONAL ARRAY WRAPPER) ; JSON_QUERY(doc, 'lax $.n' EMPTY OBJECT ON EMPTY)
    JSON_EXISTS(doc, 'lax $.a') ; JSON_EXISTS(doc, 'strict $.zz' TRUE ON ERROR) ; doc IS JSON OBJECT
    JSON_OBJECT(KEY 'm' VALUE m, 'd' VALUE d, 't' VALUE other, 'o' VALUE JSON_ARRAY(flag) ABSENT ON NULL)
    JSON_STRING(ARRAY[j, 2]) ; PARSE_URL(url, 'REF') ; PARSE_URL(url, 'AUTHORITY') ; PARSE_URL(url, 'FILE')
    ARRAY_DISTINCT(ARRAY[j, 1, j]) ; ARRAY_SORT(ARRAY[j, 1, i]) ; ARRAY_MAX(ARRAY[j, i]) ; STR_TO_MAP('a:1;b;a:2', ';', ':')[k]
"""


def cases(rng: random.Random) -> list[Case]:
    forms = [form for line in EXPRESSIONS.strip().split("\n") for form in line.strip().split(" ; ")]
    single = {f"form-{number:02}": f"SELECT id, {form} AS e FROM events" for number, form in enumerate(forms)}
    return [
        Case(f"probe-{name}", events(rng, False), query, "America/New_York")
        for name, query in (QUERIES | single).items()
    ]
