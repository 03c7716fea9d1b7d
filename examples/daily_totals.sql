-- Sales for each day in Shanghai, written to a database exactly once.
--     panewise sql -f examples/daily_totals.sql --checkpoint sales.checkpoint
-- Kill this at any moment, even with `kill -9`, and run it again: the table `daily` in sales.db ends up with 60 days of
-- 1,440 sales each. To begin afresh, delete sales.db and sales.checkpoint.
SET 'table.local-time-zone' = 'Asia/Shanghai';

CREATE TABLE sales (
  i BIGINT,
  ts AS TO_TIMESTAMP_LTZ(1767542400 + 60 * i, 0),  -- from midnight in Shanghai on 5 January 2026
  price AS 19.99,
  WATERMARK FOR ts AS ts - INTERVAL '1' MINUTE
) WITH ('connector' = 'datagen', 'rows-per-second' = '25000',
      'fields.i.kind' = 'sequence', 'fields.i.start' = '0', 'fields.i.end' = '86399');

CREATE TABLE daily (window_start TIMESTAMP(3), window_end TIMESTAMP(3), sales BIGINT, total DECIMAL(12, 2))
WITH ('connector' = 'jdbc', 'url' = 'jdbc:sqlite:sales.db', 'table-name' = 'daily');

INSERT INTO daily
SELECT window_start, window_end, COUNT(*), SUM(price)
FROM TABLE(TUMBLE(TABLE sales, DESCRIPTOR(ts), INTERVAL '1' DAY))
GROUP BY window_start, window_end;
