-- Page views of the last hour, refreshed every second.
-- Each view is in 3,600 windows, yet is counted only once. At 11:00 a sale begins, and draws every other visitor.
CREATE TABLE visits (
  i INT,
  ts AS TIMESTAMPADD(SECOND, i / 4, TIMESTAMP '2026-01-05 10:00:00'),
  page AS IF(i >= 4 * 3600 AND MOD(i, 2) = 1, '/sale', '/home'),
  WATERMARK FOR ts AS ts
) WITH ('connector' = 'datagen', 'rows-per-second' = '1000000',
      'fields.i.kind' = 'sequence', 'fields.i.start' = '0', 'fields.i.end' = '28799');

SELECT window_start, window_end, page, COUNT(*) AS `views`
FROM TABLE(HOP(TABLE visits, DESCRIPTOR(ts), INTERVAL '1' SECOND, INTERVAL '1' HOUR))
GROUP BY window_start, window_end, page;
