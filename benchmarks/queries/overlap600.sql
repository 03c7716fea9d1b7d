-- The last 600 seconds per page, every second.
SELECT window_start, window_end, page,
       COUNT(*) AS cnt, SUM(amount) AS sum_amount, MAX(amount) AS max_amount
FROM TABLE(HOP(TABLE events, DESCRIPTOR(ts), INTERVAL '1' SECOND, INTERVAL '10' MINUTE))
GROUP BY window_start, window_end, page
