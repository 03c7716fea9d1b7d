-- Bill each customer 0.0007 for each API call that succeeds, by the hour.
-- Tumbling windows hold each call exactly once, so the bills add up to the true total. Sliding ones would not.
CREATE TABLE requests (
  i INT,
  ts AS TIMESTAMPADD(SECOND, i, TIMESTAMP '2026-01-05 10:00:00'),
  customer AS IF(MOD(i, 3) = 0, 'small', 'large'),
  status AS IF(MOD(i, 10) = 0, 500, 200),
  WATERMARK FOR ts AS ts
) WITH ('connector' = 'datagen', 'rows-per-second' = '1000000',
      'fields.i.kind' = 'sequence', 'fields.i.start' = '0', 'fields.i.end' = '10799');

SELECT window_start, window_end, customer, COUNT(*) AS calls, SUM(0.0007) FILTER (WHERE status = 200) AS due
FROM TABLE(TUMBLE(TABLE requests, DESCRIPTOR(ts), INTERVAL '1' HOUR))
GROUP BY window_start, window_end, customer;
