\set origin JFK
SELECT carrier, count(*), avg(delay) FROM trips WHERE origin = :'origin' GROUP BY 1 ORDER BY 1;

-- Several statements in one message.
SET TIME ZONE 'Asia/Tokyo' \; SELECT max(departed) FROM trips \; SELECT 1 \; SELECT sum(distance) FROM trips;

SELECT carrier, origin, sum(distance) FROM trips GROUP BY 1, 2 \gdesc

-- A cursor.
\set FETCH_COUNT 10
SELECT day, sum(hours) FROM trips GROUP BY 1 ORDER BY 1;
