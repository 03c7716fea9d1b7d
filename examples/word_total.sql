-- Count all words typed in the last 10 seconds, every 5 seconds.
-- First run `nc -l 9999` in another terminal, and type there. With no key, each window gives one result.
CREATE TABLE lines (line STRING, arrived AS PROCTIME())
WITH ('connector' = 'socket', 'hostname' = 'localhost', 'port' = '9999', 'format' = 'raw');

CREATE VIEW words AS
SELECT word, arrived FROM lines CROSS JOIN UNNEST(SPLIT(line, ' ')) AS parts (word) WHERE word <> '';

SELECT window_start, window_end, COUNT(*) AS words
FROM TABLE(HOP(TABLE words, DESCRIPTOR(arrived), INTERVAL '5' SECOND, INTERVAL '10' SECOND))
GROUP BY window_start, window_end;
