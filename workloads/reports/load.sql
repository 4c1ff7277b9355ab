-- A small star with NULLs and orphan keys.
CREATE TABLE d (id int PRIMARY KEY, region text, city text, area int);
INSERT INTO d SELECT i, (ARRAY['north', 'south', NULL])[i % 3 + 1], 'city' || i % 5, i * 10 FROM generate_series(1, 8) i;
CREATE TABLE f (id int PRIMARY KEY, day date, ts timestamp, tz timestamptz, k int, channel text, flag boolean, grade int,
  customer int, qty int, amount numeric(8, 2), weight float8, doc jsonb);
INSERT INTO f SELECT i, CASE WHEN i % 97 > 0 THEN date '2024-01-01' + i % 120 END,
  timestamp '2024-01-01' + i * interval '5 hours 7 minutes', timestamptz '2024-10-26 20:00+00' + i % 48 * interval '15 minutes',
  CASE WHEN i % 31 > 0 THEN i % 7 + i % 2 * 3 END, (ARRAY['web', 'shop', 'phone', NULL])[i % 4 + 1],
  CASE WHEN i % 5 > 0 THEN i % 3 = 0 END, CASE WHEN i % 11 > 0 THEN i % 6 END, CASE WHEN i % 13 > 0 THEN i % 41 END,
  CASE WHEN i % 17 > 0 THEN i % 9 END, CASE WHEN i % 19 > 0 THEN i * 37 % 1000 / 7.0 END, i % 23 / 4.0,
  jsonb_build_object('page', 'p' || i % 3, 'ms', i % 50) FROM generate_series(1, 600) i;
CREATE VIEW f_plain AS SELECT * FROM f;
CREATE VIEW f_joined AS SELECT f.day, f.channel, f.amount, d.region FROM f LEFT JOIN d ON d.id = f.k;
CREATE VIEW f_totals AS SELECT channel, grade, sum(amount) AS total FROM f GROUP BY 1, 2;
ANALYZE;
