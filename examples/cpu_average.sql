-- Each host's CPU load over 10 minutes, every minute.
-- Both hosts reach 100%. The mean shrugs off web's spike at 10:20, and shows that db stays busy from 10:40.
CREATE TABLE samples (
  i INT,
  ts AS TIMESTAMPADD(SECOND, i / 2 * 10, TIMESTAMP '2026-01-05 10:00:00'),
  host AS IF(MOD(i, 2) = 0, 'web', 'db'),
  cpu AS CAST(IF(i = 240 OR (MOD(i, 2) = 1 AND i > 480), 100, 20 + MOD(i / 2, 7) * 2) AS DOUBLE),
  WATERMARK FOR ts AS ts
) WITH ('connector' = 'datagen', 'rows-per-second' = '1000000',
      'fields.i.kind' = 'sequence', 'fields.i.start' = '0', 'fields.i.end' = '719');

SELECT window_start, window_end, host, AVG(cpu) AS mean, MAX(cpu) AS peak
FROM TABLE(HOP(TABLE samples, DESCRIPTOR(ts), INTERVAL '1' MINUTE, INTERVAL '10' MINUTE))
GROUP BY window_start, window_end, host;
