-- Count each word typed in the last 30 seconds, every 10 seconds.
-- First run `nc -l 9999` in another terminal, and type there. A word is in three windows in a row.
CREATE TABLE lines (line STRING, arrived AS PROCTIME())
WITH ('connector' = 'socket', 'hostname' = 'localhost', 'port' = '9999', 'format' = 'raw');

CREATE VIEW words AS
SELECT word, arrived FROM lines CROSS JOIN UNNEST(SPLIT(line, ' ')) AS parts (word) WHERE word <> '';

SELECT window_start, window_end, word, COUNT(*) AS n
FROM TABLE(HOP(TABLE words, DESCRIPTOR(arrived), INTERVAL '10' SECOND, INTERVAL '30' SECOND))
GROUP BY window_start, window_end, word;
