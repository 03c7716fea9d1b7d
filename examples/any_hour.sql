-- Accounts that transfer over 500,000 in any hour.
-- Account A sends 300,000 at 10:04 and 250,000 at 11:01. No hour that starts on a multiple of five minutes holds both,
-- so HOP misses it. Account B sends as much, but 61 minutes apart.
CREATE TABLE transfers (
  i INT,
  ts AS TIMESTAMPADD(MINUTE, ARRAY[4, 10, 61, 71][i + 1], TIMESTAMP '2026-01-05 10:00:00'),
  account AS IF(MOD(i, 2) = 0, 'A', 'B'),
  amount AS IF(i < 2, 300000, 250000),
  WATERMARK FOR ts AS ts
) WITH ('connector' = 'datagen', 'rows-per-second' = '1000000',
      'fields.i.kind' = 'sequence', 'fields.i.start' = '0', 'fields.i.end' = '3');

SELECT * FROM (
  SELECT ts, account, amount, SUM(amount) OVER (
    PARTITION BY account ORDER BY ts RANGE BETWEEN INTERVAL '1' HOUR PRECEDING AND CURRENT ROW) AS last_hour
  FROM transfers)
WHERE last_hour > 500000;
