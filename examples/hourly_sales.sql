-- Each shop's takings by the hour, to the cent.
-- An hour's 1,800 sales at 0.10 make exactly 180.00, which adding floats one by one would miss.
CREATE TABLE sales (
  i INT,
  ts AS TIMESTAMPADD(SECOND, i, TIMESTAMP '2026-01-05 10:00:00'),
  shop AS IF(MOD(i, 2) = 0, 'kiosk', 'cafe'),
  price AS CAST(IF(MOD(i, 2) = 0, 0.10, 3.35) AS DECIMAL(10, 2)),
  WATERMARK FOR ts AS ts
) WITH ('connector' = 'datagen', 'rows-per-second' = '1000000',
      'fields.i.kind' = 'sequence', 'fields.i.start' = '0', 'fields.i.end' = '10799');

SELECT window_start, window_end, shop, SUM(price) AS takings
FROM TABLE(TUMBLE(TABLE sales, DESCRIPTOR(ts), INTERVAL '1' HOUR))
GROUP BY window_start, window_end, shop;
