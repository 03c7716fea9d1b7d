"""Generated queries for a differential run: every expression form once, then random mixes with windows."""

# ruff: noqa: E501

import random

from generated_expressions import FORMS_BY_TYPE, expression, filled
from sql_tables import SECOND, Case, Table, millis, stamp, times

MIXES = 220
ZONES = [None, None, "Asia/Shanghai", "America/New_York"]
TEXTS = ["a", "ab c", " padded ", "banana 42", "Abc dEF", "50%", "李雷 ab", "it's", "b_c-d", "x,y"]
NUMBERS = ["12", "-3", " 7 ", "2.5", "1e3", "abc", "007", "true", "0", "-1.95"]
DOCUMENTS = ['{"a":"x","n":3,"o":{"x":[1,2.5]}}', '{"a":null,"n":-1}', '{"a":true,"o":{}}', "[1]", "{broken"]
URLS = ["http://example.com/a/b?q=1&r=2#top", "https://user@example.org:8080/", "http://example.com?r=", "no url"]
AGGREGATES = [
    *("COUNT(*)", "COUNT({s})", "COUNT(DISTINCT {i})", "COUNT(DISTINCT {s})", "COUNT(*) FILTER (WHERE {b})"),
    *("SUM({i})", "SUM({d})", "SUM({m})", "AVG({i})", "AVG({d})", "AVG({m})", "SUM({i}) FILTER (WHERE {b})"),
    *("MIN({i})", "MAX({d})", "MIN({m})", "MAX({s})", "MIN({t})", "MAX({b})", "SUM(DISTINCT j)", "AVG(DISTINCT m)"),
    *("STDDEV_POP(d)", "VAR_SAMP(d)", "VAR_POP(j)", "STDDEV_SAMP(j)", "SUM(j) / COUNT(*)", "ROUND(AVG(d), 2)"),
    *("SUM(m) / COUNT(*)", "SUM(j) * 1.0 / COUNT(*)", "COUNT(i) * 100.0 / COUNT(*)", "MAX({i}) - MIN({i})"),
    *("CHAR_LENGTH(LISTAGG(s))", "CHAR_LENGTH(LISTAGG(DISTINCT k, '--'))", "CARDINALITY(ARRAY_AGG(j))"),
    *("COALESCE(SUM({m}), 0)", "CAST(AVG(m) AS STRING)", "AVG(CASE WHEN {b} THEN 1 ELSE 0 END)"),
]
RUNNING = ["COUNT(*)", "COUNT({s})", "SUM({i})", "SUM({m})", "AVG({i})", "AVG({m})", "MIN({d})", "MAX({s})"]
RUNNING += ["FIRST_VALUE({i})", "LAST_VALUE({s})", "COUNT(DISTINCT j)"]


def events(rng: random.Random, instants: bool) -> Table:
    def maybe(value: object) -> object:
        return None if rng.random() < 0.15 else value

    time = ["local_ts TIMESTAMP(3)", "ts AS CAST(local_ts AS TIMESTAMP_LTZ(3))"] if instants else ["ts TIMESTAMP(3)"]
    columns = [
        *("id INT", *time, "k STRING", "i INT", "j INT", "big BIGINT", "d DOUBLE", "m DECIMAL(10, 2)"),
        *("rate DECIMAL(6, 4)", "s STRING", "flag BOOLEAN", "other TIMESTAMP(3)", "epoch BIGINT", "num STRING"),
        *("doc STRING", "url STRING", "WATERMARK FOR ts AS ts - INTERVAL '5' SECOND"),
    ]
    rows = []
    for index, ms in enumerate(times(rng, "2024-02-29 23:59:20", 40, 2 * SECOND, 5 * SECOND)):
        other = millis("2023-12-31") + rng.randrange(400) * 86_400_000 + rng.choice([0, rng.randrange(86_400_000)])
        values = [
            *(rng.choice("abc"), rng.randint(-60, 60), rng.randint(-4, 6), rng.randint(0, 10**6)),
            *(
                rng.randint(-400, 400) / 8,
                f"{rng.randint(-9999, 9999) / 100:.2f}",
                f"{rng.randint(0, 30000) / 1e4:.4f}",
            ),
            *(rng.choice(TEXTS), rng.choice(["true", "false"]), stamp(other)),
            *(millis("2024-03-09") + rng.randrange(3 * 86_400_000), rng.choice(NUMBERS), rng.choice(DOCUMENTS)),
            rng.choice(URLS),
        ]
        rows.append([index, stamp(ms), *map(maybe, values)])
    return Table("events", columns, rows, null_literal="n/a")


def seconds(count: int) -> str:
    return f"INTERVAL '{count}' SECOND"


def window_function(rng: random.Random, table: str = "events", time: str = "ts", sessions: bool = True) -> str:
    step, steps = rng.choice([4, 5, 7, 10, 15]), rng.randint(2, 4)
    offset = rng.choice(["", "", f", {seconds(rng.randint(-3, 3))}"])
    kind = rng.choice(["TUMBLE", "HOP", "CUMULATE", "SESSION"][: 4 if sessions else 3])
    if kind == "SESSION":
        return f"TABLE(SESSION(TABLE {table} PARTITION BY k, DESCRIPTOR({time}), {seconds(step)}))"
    lengths = seconds(step) if kind == "TUMBLE" else f"{seconds(step)}, {seconds(step * steps)}"
    return f"TABLE({kind}(TABLE {table}, DESCRIPTOR({time}), {lengths}{offset}))"


def mix(rng: random.Random) -> tuple[str, str]:
    def listed(forms: list[str], count: int, suffix: str = "") -> str:
        return ",\n  ".join(f"{filled(rng, rng.choice(forms), 1)}{suffix} AS a{n}" for n in range(count))

    where = rng.choice(["", f"WHERE {expression(rng, 'b', 2)}"])
    having = rng.choice(["", "", "HAVING COUNT(*) > 1", "HAVING SUM(j) >= 0"])
    bounds, measures, source = "window_start, window_end", listed(AGGREGATES, 4), window_function(rng)
    aligned = window_function(rng, sessions=False)
    key = "k" if "SESSION" in source else rng.choice(["k", "flag", "m", expression(rng, rng.choice("isb"), 1)])
    step, size = seconds(rng.randint(3, 9)), seconds(rng.randint(9, 30))
    kind, lengths = rng.choice([("TUMBLE", size), ("HOP", f"{step}, {size}"), ("SESSION", step)])
    frame = rng.choice([f"RANGE BETWEEN {size}", f"ROWS BETWEEN {rng.randint(1, 4)}", "ROWS BETWEEN UNBOUNDED"])
    ranked = f"{expression(rng, rng.choice('imst'), 1)} {rng.choice(['ASC', 'DESC', 'DESC NULLS FIRST'])}, id"
    join = rng.choice(["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"])
    same = "l.window_start = r.window_start AND l.window_end = r.window_end"
    queries = {
        "tvf": f"SELECT {bounds}, {key} AS g, {measures}\nFROM {source} {where}\nGROUP BY {bounds}, {key} {having}",
        "group": f"""SELECT {kind}_START(ts, {lengths}) AS s0, {kind}_END(ts, {lengths}) AS e0, {key} AS g, {measures}
            FROM events {where} GROUP BY {kind}(ts, {lengths}), {key} {having}""",
        "bare": f"SELECT id, {bounds}, window_time, {listed(['{i}', '{s}', '{m}', '{t}'], 3)} FROM {source} {where}",
        "over": f"""SELECT id, {listed(RUNNING, 3, " OVER w")} FROM events {where}
            WINDOW w AS ({rng.choice(["", "PARTITION BY k"])} ORDER BY ts {frame} PRECEDING AND CURRENT ROW)""",
        "top": f"""SELECT id, {bounds}, place FROM (
            SELECT *, ROW_NUMBER() OVER (PARTITION BY {bounds}{rng.choice(["", ", k"])} ORDER BY {ranked}) AS place
            FROM {aligned} {where}) WHERE place <= {rng.randint(1, 3)}""",
        "join": f"""SELECT l.id AS l_id, r.id AS r_id, COALESCE(l.window_end, r.window_end) AS e0
            FROM (SELECT * FROM {aligned} {where}) l {join} (SELECT * FROM {aligned} WHERE j > 0) r
            ON {same} AND l.k = r.k{rng.choice(["", " AND l.i < r.i"])}""",
        "semi": f"""SELECT id, {bounds} FROM (SELECT * FROM {aligned} {where}) l WHERE {rng.choice(["", "NOT "])}EXISTS (
            SELECT * FROM (SELECT * FROM {aligned} WHERE j > 2) r WHERE l.k = r.k AND {same})""",
        "cascade": f"""CREATE VIEW fine AS SELECT k, window_time AS rt, COUNT(*) AS n, SUM(m) AS total
            FROM {aligned} {where} GROUP BY k, {bounds}, window_time;
            SELECT {bounds}, AVG(n) AS n, MAX(total) AS high, AVG(total) AS mean
            FROM {window_function(rng, "fine", "rt", sessions=False)} GROUP BY {bounds}""",
        "regroup": f"""SELECT {bounds}, SUM(n) AS n, COUNT(*) AS parts FROM (
            SELECT {bounds}, k, COUNT(DISTINCT j) AS n FROM {aligned} {where} GROUP BY {bounds}, k) GROUP BY {bounds}""",
    }
    name = rng.choices(list(queries), [10, 5, 2, 3, 2, 2, 1, 1, 1])[0]
    return name, queries[name]


def cases(rng: random.Random) -> list[Case]:
    made = []
    forms = [form for forms in FORMS_BY_TYPE.values() for form in forms]
    for start in range(0, len(forms), 5):
        columns = ",\n  ".join(f"{filled(rng, form, 0)} AS e{n}" for n, form in enumerate(forms[start : start + 5]))
        made.append(
            Case(f"forms-{start:03}", events(rng, False), f"SELECT id,\n  {columns}\nFROM events", rng.choice(ZONES))
        )
    for number in range(MIXES):
        name, query = mix(rng)
        made.append(Case(f"mix-{number:03}-{name}", events(rng, rng.random() < 0.2), query, rng.choice(ZONES)))
    return made
