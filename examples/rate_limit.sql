-- Over 100 requests in a minute: which kinds of window see a burst?
-- A client makes 101 requests in the 58 seconds from 10:00:35. Only the trailing window holds them all.
CREATE TABLE requests (
  i INT,
  ts AS TIMESTAMPADD(SECOND, 35 + i * 58 / 100, TIMESTAMP '2026-01-05 10:00:00'),
  client AS '10.0.0.7',
  WATERMARK FOR ts AS ts - INTERVAL '1' SECOND
) WITH ('connector' = 'datagen', 'rows-per-second' = '1000000',
      'fields.i.kind' = 'sequence', 'fields.i.start' = '0', 'fields.i.end' = '100');

SELECT 'tumbling' AS kind, MAX(n) AS most, MAX(n) > 100 AS caught FROM (
  SELECT COUNT(*) AS n FROM TABLE(TUMBLE(TABLE requests, DESCRIPTOR(ts), INTERVAL '1' MINUTE))
  GROUP BY window_start, window_end, client);

SELECT 'sliding' AS kind, MAX(n) AS most, MAX(n) > 100 AS caught FROM (
  SELECT COUNT(*) AS n FROM TABLE(HOP(TABLE requests, DESCRIPTOR(ts), INTERVAL '10' SECOND, INTERVAL '1' MINUTE))
  GROUP BY window_start, window_end, client);

SELECT 'trailing' AS kind, MAX(n) AS most, MAX(n) > 100 AS caught FROM (
  SELECT COUNT(*) OVER (PARTITION BY client ORDER BY ts RANGE BETWEEN INTERVAL '1' MINUTE PRECEDING AND CURRENT ROW) AS n
  FROM requests);
