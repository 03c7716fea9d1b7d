-- The top ten searches of the last 5 minutes, every 30 seconds.
-- "weather" leads until 10:07, when a third of all searches turn to "eclipse".
CREATE TABLE searches (
  i INT,
  ts AS TIMESTAMPADD(SECOND, i / 40, TIMESTAMP '2026-01-05 10:00:00'),
  keyword AS IF(i >= 40 * 420 AND MOD(i, 3) = 0, 'eclipse',
    ARRAY['chess', 'banks', 'trains', 'music', 'jobs', 'maps', 'films', 'news', 'flights', 'recipes', 'weather']
      [1 + CAST(FLOOR(SQRT(MOD(i * 37, 121))) AS INT)]),
  WATERMARK FOR ts AS ts
) WITH ('connector' = 'datagen', 'rows-per-second' = '10000',
      'fields.i.kind' = 'sequence', 'fields.i.start' = '0', 'fields.i.end' = '33599');

SELECT * FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY searches DESC) AS place
  FROM (
    SELECT window_start, window_end, keyword, COUNT(*) AS searches
    FROM TABLE(HOP(TABLE searches, DESCRIPTOR(ts), INTERVAL '30' SECOND, INTERVAL '5' MINUTE))
    GROUP BY window_start, window_end, keyword))
WHERE place <= 10;
