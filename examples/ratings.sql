-- Count and mean rating for each user and behaviour, every 30 seconds.
-- The watermark waits a minute. A row that comes 50 seconds late still counts; one that is 3 minutes late is rejected.
CREATE TABLE events (
  i INT,
  ts AS TIMESTAMPADD(SECOND, 5 * i - CASE i WHEN 15 THEN 50 WHEN 40 THEN 180 ELSE 0 END, TIMESTAMP '2026-01-05 10:00:00'),
  user_id AS 'u' || CAST(MOD(i, 2) AS STRING),
  behaviour AS IF(MOD(i, 3) = 0, 'buy', 'view'),
  rating AS CAST(1 + MOD(i, 5) AS DOUBLE),  -- as in Flink, the AVG of an INT would lose its fraction
  WATERMARK FOR ts AS ts - INTERVAL '1' MINUTE
) WITH ('connector' = 'datagen', 'rows-per-second' = '1000000',
      'fields.i.kind' = 'sequence', 'fields.i.start' = '0', 'fields.i.end' = '47');

SELECT window_start, window_end, user_id, behaviour, COUNT(*) AS n, AVG(rating) AS mean_rating
FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '30' SECOND))
GROUP BY window_start, window_end, user_id, behaviour;
