-- Cut vehicles' reports into trips, with a gap that follows speed and ignition. (Flink takes only a constant gap.)
-- A trip ends after 1 minute of silence while driving, 10 while idling, or 30 while parked. All three vehicles fall
-- silent for 5 minutes at 10:10 and for 20 at 10:30. What each was doing decides whether that ends its trip.
CREATE TABLE ticks (
  i INT,
  m AS i / 3,
  ts AS TIMESTAMPADD(MINUTE, i / 3, TIMESTAMP '2026-01-05 10:00:00'),
  vehicle AS ARRAY['driving', 'idling', 'parked'][1 + MOD(i, 3)],
  WATERMARK FOR ts AS ts - INTERVAL '1' SECOND
) WITH ('connector' = 'datagen', 'rows-per-second' = '1000000',
      'fields.i.kind' = 'sequence', 'fields.i.start' = '0', 'fields.i.end' = '179');

CREATE VIEW reports AS
SELECT ts, vehicle, m NOT IN (10, 30) OR vehicle <> 'parked' AS ignition,
  IF(m IN (10, 30) AND vehicle <> 'driving', 0, 50) AS speed
FROM ticks WHERE m <= 10 OR m BETWEEN 15 AND 30 OR m >= 50;

SELECT window_start, window_end, vehicle, COUNT(*) AS reports
FROM TABLE(SESSION(TABLE reports PARTITION BY vehicle, DESCRIPTOR(ts),
  CASE WHEN speed > 0 THEN INTERVAL '1' MINUTE WHEN ignition THEN INTERVAL '10' MINUTE ELSE INTERVAL '30' MINUTE END))
GROUP BY window_start, window_end, vehicle;
