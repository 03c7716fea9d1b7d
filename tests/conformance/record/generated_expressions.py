"""Random Flink SQL expressions over the table of generated_cases.py.

A hole names the type that fills it: {i} integer, {d} double, {m} decimal, {s} text, {b} boolean, {t} timestamp.
"""

# ruff: noqa: E501

import random
import re

LEAVES = {
    "i": ["i", "j", "big"],
    "d": ["d"],
    "m": ["m", "rate"],
    "s": ["s", "k"],
    "b": ["flag"],
    "t": ["other", "CAST(ts AS TIMESTAMP(3))"],
}

FORMS = {
    "i": """
        {i} + {i} ; {i} - 7 ; {i} * 3 ; {i} / 4 ; {i} / -3 ; {i} % 5 ; MOD({i}, -4) ; -({i}) ; ABS({i}) ; SIGN({i})
        ROUND({i}, -1) ; FLOOR({i}) ; CAST({d} AS BIGINT) ; CAST({m} AS BIGINT) ; CAST({b} AS INT) ; TRY_CAST(num AS INT)
        CHAR_LENGTH({s}) ; POSITION('a' IN {s}) ; POSITION('a' IN {s} FROM 3) ; LOCATE('a', {s}) ; LOCATE('a', {s}, 3)
        INSTR({s}, 'b') ; ASCII(k) ; YEAR({t}) ; QUARTER({t}) ; MONTH({t}) ; WEEK({t}) ; DAYOFYEAR({t}) ; DAYOFMONTH({t})
        DAYOFWEEK({t}) ; HOUR({t}) ; MINUTE({t}) ; SECOND({t}) ; EXTRACT(DOW FROM {t}) ; EXTRACT(ISODOW FROM {t})
        EXTRACT(EPOCH FROM {t}) ; EXTRACT(MILLISECOND FROM {t}) ; EXTRACT(DAY FROM {t}) ; EXTRACT(DOY FROM {t})
        TIMESTAMPDIFF(SECOND, {t}, {t}) ; TIMESTAMPDIFF(MINUTE, other, ts) ; TIMESTAMPDIFF(DAY, ts, other)
        TIMESTAMPDIFF(MONTH, other, ts) ; TIMESTAMPDIFF(YEAR, other, ts) ; TIMESTAMPDIFF(WEEK, other, ts)
        UNIX_TIMESTAMP(DATE_FORMAT(other, 'yyyy-MM-dd HH:mm:ss')) ; UNIX_TIMESTAMP(DATE_FORMAT(ts, 'yyyyMMdd'), 'yyyyMMdd')
        COALESCE({i}, {i}, 0) ; NULLIF({i}, 3) ; IFNULL({i}, -1) ; IF({b}, {i}, {i}) ; GREATEST({i}, {i}) ; LEAST({i}, 4)
        CASE WHEN {b} THEN {i} WHEN {b} THEN 2 END ; CASE k WHEN 'a' THEN 1 WHEN 'b' THEN {i} ELSE 0 END
        JSON_VALUE(doc, '$.n' RETURNING INTEGER) ; CARDINALITY(SPLIT({s}, ' ')) ; ARRAY[i, j, 5][2]
        HOUR(TO_TIMESTAMP_LTZ(epoch, 3)) ; ARRAY_POSITION(ARRAY[1, 2, 3], j) ; REGEXP_COUNT({s}, '[ab]')
    """,
    "d": """
        {d} + {i} ; {d} * {m} ; {d} / 8 ; {i} / 2.5e0 ; ABS({d}) ; FLOOR({d}) ; CEIL({d}) ; ROUND(d) ; ROUND(d, 1) ; SIGN({d})
        SQRT(ABS({d})) ; POWER(j, 2) ; EXP(j / 1e1) ; LN(ABS({d}) + 1) ; LOG10(ABS({i}) + 1) ; LOG2(ABS({i}) + 1)
        LOG(ABS({d}) + 1) ; LOG(3, ABS({d}) + 1) ; SIN(d) ; COS(j) ; ATAN({d}) ; ATAN2(d, 2) ; TANH(d) ; DEGREES({d})
        RADIANS({i}) ; PI() * {d} ; E() ; CAST({i} AS DOUBLE) / 3 ; CAST({m} AS DOUBLE) ; TRY_CAST(num AS DOUBLE)
        TRUNCATE(d, 1) ; COALESCE({d}, {i}) ; IF({b}, {d}, 0) ; GREATEST({d}, {d}) ; CASE WHEN {b} THEN {d} ELSE {m} END
    """,
    "m": """
        {m} + {m} ; {m} - {i} ; m * rate ; {m} * 2 ; m * j ; {m} * 1.5 ; m / 3 ; m / 7.0 ; j / 3.0 ; big / 7.00 ; rate / 0.3
        m / (ABS(rate) + 1) ; j * 100.0 / 7 ; big * 1.0 / (ABS(big) + 3) ; m % 3 ; ROUND({m}, 1) ; ROUND({m}) ; ROUND(m, -1)
        FLOOR({m}) ; CEIL({m}) ; ABS({m}) ; -({m}) ; TRUNCATE({m}, 1) ; SIGN(m) ; CAST(d AS DECIMAL(12, 1))
        CAST({m} AS DECIMAL(20, 1)) ; CAST({i} AS DECIMAL(22, 2)) ; TRY_CAST(num AS DECIMAL(8, 1)) ; COALESCE({m}, 0)
        CASE WHEN {b} THEN {m} ELSE {i} END ; LEAST(m, rate) ; CAST(m AS DECIMAL(38, 18)) * CAST(rate AS DECIMAL(38, 18))
    """,
    "s": """
        {s} || {s} ; CONCAT({s}, '-', {s}) ; CONCAT_WS('/', {s}, {s}) ; UPPER({s}) ; LOWER({s}) ; INITCAP({s}) ; TRIM({s})
        LTRIM({s}) ; RTRIM({s}) ; TRIM(BOTH 'a' FROM {s}) ; TRIM(LEADING 'a' FROM {s}) ; BTRIM({s}, 'ab') ; REVERSE({s})
        SUBSTRING({s} FROM 2 FOR 3) ; SUBSTRING({s}, 0, 2) ; SUBSTR({s}, -3) ; SUBSTR({s}, j, 2) ; SUBSTRING({s}, 2, j)
        LEFT({s}, j) ; RIGHT({s}, j) ; LPAD({s}, 6, '*-') ; RPAD({s}, j, '.') ; REPEAT(k, 2) ; REPLACE({s}, 'a', 'xy')
        OVERLAY({s} PLACING 'zz' FROM 2 FOR 1) ; OVERLAY({s} PLACING 'zz' FROM 3) ; SPLIT_INDEX({s}, ' ', 1)
        SPLIT_INDEX({s}, 'a', 0) ; REGEXP_REPLACE({s}, '[ab]+', '#') ; REGEXP_REPLACE({s}, '(a)(.)', '$2$1')
        REGEXP_EXTRACT({s}, '([a-c]+) ?(\\w*)', 2) ; REGEXP_EXTRACT({s}, '[0-9]+') ; MD5({s}) ; SHA1({s}) ; SHA256({s})
        SHA2({s}, 256) ; TO_BASE64({s}) ; FROM_BASE64(TO_BASE64({s})) ; HEX({i}) ; HEX({s}) ; BIN({i}) ; CHR(65 + ABS(j))
        CAST({i} AS STRING) ; CAST(d AS STRING) ; CAST(d * 1e8 AS STRING) ; CAST(d / 65536 AS STRING) ; CAST({m} AS STRING)
        CAST({b} AS STRING) ; CAST({t} AS STRING) ; CAST(CAST({t} AS DATE) AS STRING) ; CAST(CAST({t} AS TIME) AS STRING)
        CAST(CAST({t} AS TIMESTAMP(0)) AS STRING) ; CAST(TO_TIMESTAMP_LTZ(epoch, 3) AS STRING) ; CAST({s} AS VARCHAR(3))
        DATE_FORMAT({t}, 'yyyy/MM/dd HH:mm:ss.SSS') ; DATE_FORMAT({t}, 'yy-M-d h:m a') ; DATE_FORMAT({t}, 'EEE, dd MMM ''at'' H')
        DATE_FORMAT(TO_TIMESTAMP_LTZ(epoch, 3), 'yyyy-MM-dd HH') ; FROM_UNIXTIME(epoch / 1000) ; FROM_UNIXTIME(big, 'yyyyMMddHHmm')
        CONVERT_TZ(DATE_FORMAT(other, 'yyyy-MM-dd HH:mm:ss'), 'UTC', 'Asia/Tokyo') ; JSON_VALUE(doc, '$.a') ; JSON_VALUE(doc, '$.n')
        JSON_VALUE(doc, '$.o.x[1]') ; JSON_VALUE(doc, '$.o') ; JSON_VALUE(doc, 'lax $.zz' DEFAULT 'none' ON EMPTY)
        JSON_QUERY(doc, '$.o') ; JSON_QUERY(doc, '$.a') ; JSON_OBJECT('z' VALUE {s}, 'n' VALUE j) ; JSON_ARRAY(j, {s})
        JSON_STRING({s}) ; PARSE_URL(url, 'HOST') ; PARSE_URL(url, 'PATH') ; PARSE_URL(url, 'QUERY') ; PARSE_URL(url, 'QUERY', 'q')
        PARSE_URL(url, 'PROTOCOL') ; STR_TO_MAP('a=1,b=2')[k] ; MAP['a', 'x', 'b', s][k] ; ARRAY_JOIN(SPLIT({s}, ' '), '+')
        COALESCE({s}, 'none') ; NULLIF({s}, 'a') ; IF({b}, {s}, 'no') ; CASE WHEN {b} THEN 'yes' ELSE 'never' END
        TRANSLATE({s}, 'abc', 'AB') ; URL_ENCODE({s}) ; k || CAST(j AS STRING) ; GREATEST({s}, {s})
    """,
    "b": """
        {i} > {i} ; {i} = 3 ; {d} <= {m} ; {m} <> {i} ; {s} < {s} ; {t} > {t} ; other >= '2024-02-01 00:00:00' ; {b} AND {b}
        {b} OR {b} ; NOT {b} ; {i} IS NULL ; {s} IS NOT NULL ; {b} IS TRUE ; {b} IS NOT FALSE ; {i} IS DISTINCT FROM {i}
        {s} IS NOT DISTINCT FROM {s} ; {i} BETWEEN -2 AND 5 ; {d} NOT BETWEEN 0 AND {i} ; j BETWEEN SYMMETRIC 4 AND -1
        {i} IN (1, 2, 3) ; {s} NOT IN ('a', 'b') ; {s} LIKE 'a%' ; {s} NOT LIKE '%b_' ; {s} LIKE '%!%%' ESCAPE '!'
        {s} SIMILAR TO '(a|b)%' ; REGEXP({s}, '[0-9]') ; IS_DIGIT(num) ; IS_DECIMAL(num) ; IS_ALPHA(k) ; STARTSWITH({s}, 'a')
        ENDSWITH({s}, 'c') ; JSON_EXISTS(doc, '$.o.x') ; doc IS JSON ; ARRAY_CONTAINS(ARRAY[1, 2], j) ; CAST({i} AS BOOLEAN)
        TRY_CAST(num AS BOOLEAN) ; CAST({t} AS DATE) = DATE '2024-02-29' ; TO_TIMESTAMP_LTZ(epoch, 3) > TIMESTAMP '2024-03-10 08:00:00'
    """,
    "t": """
        {t} + INTERVAL '90' MINUTE ; {t} - INTERVAL '1' MONTH ; {t} + INTERVAL '1 02:03:04.5' DAY TO SECOND
        {t} + j * INTERVAL '1' HOUR ; {t} + INTERVAL '1-2' YEAR TO MONTH ; TIMESTAMPADD(DAY, j, {t}) ; TIMESTAMPADD(MONTH, 13, {t})
        TIMESTAMPADD(WEEK, -1, {t}) ; FLOOR({t} TO HOUR) ; FLOOR({t} TO MONTH) ; FLOOR({t} TO WEEK) ; CEIL({t} TO MINUTE)
        CEIL({t} TO DAY) ; CAST(CAST({t} AS DATE) AS TIMESTAMP(3)) ; TO_TIMESTAMP(CAST({t} AS STRING))
        TO_TIMESTAMP(DATE_FORMAT({t}, 'dd.MM.yyyy HH:mm'), 'dd.MM.yyyy HH:mm') ; TO_TIMESTAMP(COALESCE(num, ''))
        CAST(TO_DATE(DATE_FORMAT({t}, 'yyyy-MM-dd')) AS TIMESTAMP(3)) ; CAST(TO_TIMESTAMP_LTZ(epoch, 3) AS TIMESTAMP(3))
        CAST(TO_TIMESTAMP_LTZ(big, 0) AS TIMESTAMP(3)) ; CAST(CAST({t} AS TIMESTAMP_LTZ(3)) AS TIMESTAMP(3))
        CAST(FLOOR(TO_TIMESTAMP_LTZ(epoch, 3) TO DAY) AS TIMESTAMP(3)) ; COALESCE({t}, TIMESTAMP '2000-01-01 00:00:00.000')
        CAST(DATE_FORMAT({t}, 'yyyy-MM-dd') AS TIMESTAMP(3)) ; GREATEST({t}, {t})
    """,
}
FORMS_BY_TYPE = {kind: re.split(r" ; |\n\s*", forms.strip()) for kind, forms in FORMS.items()}


def filled(rng: random.Random, form: str, depth: int) -> str:
    return re.sub(r"\{(\w)\}", lambda hole: expression(rng, hole[1], depth), form)


def expression(rng: random.Random, kind: str, depth: int) -> str:
    if depth == 0 or rng.random() < 0.3:
        return rng.choice(LEAVES[kind])
    return f"({filled(rng, rng.choice(FORMS_BY_TYPE[kind]), depth - 1)})"
