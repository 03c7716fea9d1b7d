-- Each sensor's mean temperature over 10 seconds, every 5 seconds.
-- The boiler jumps from 60 to 80 degrees at 10:00:20. The window that straddles the jump reads 70.
CREATE TABLE readings (
  i INT,
  ts AS TIMESTAMPADD(SECOND, i / 2, TIMESTAMP '2026-01-05 10:00:00'),
  sensor AS IF(MOD(i, 2) = 0, 'boiler', 'cellar'),
  degrees AS CAST(CASE WHEN MOD(i, 2) = 1 THEN 12 WHEN i < 40 THEN 60 ELSE 80 END AS DOUBLE),
  WATERMARK FOR ts AS ts
) WITH ('connector' = 'datagen', 'rows-per-second' = '1000000',
      'fields.i.kind' = 'sequence', 'fields.i.start' = '0', 'fields.i.end' = '79');

SELECT window_start, window_end, sensor, AVG(degrees) AS mean
FROM TABLE(HOP(TABLE readings, DESCRIPTOR(ts), INTERVAL '5' SECOND, INTERVAL '10' SECOND))
GROUP BY window_start, window_end, sensor;
