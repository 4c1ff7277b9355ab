-- Added to the reports workload: a second fact table, a table without a cube, and more measures.
CREATE TABLE r (id int PRIMARY KEY, k int, channel text, grade smallint, refund numeric(8, 2), items int, note text, doc jsonb,
    tags text[], address inet);
INSERT INTO r SELECT i, CASE WHEN i % 23 > 0 THEN i % 12 END, (ARRAY['web', 'mail', NULL])[i % 3 + 1], i % 8,
    CASE WHEN i % 7 > 0 THEN i * 53 % 900 / 11.0 END, i % 5 - 2, 'n' || i % 4,
    jsonb_build_object('a', jsonb_build_object('b', 'v' || i % 3), 'c', i % 2, '0', 'zero'),
    CASE WHEN i % 9 > 0 THEN (ARRAY['a', 'b "c', NULL, 'NULL'])[1 + i % 3 : i % 5]::text::text[] END FROM generate_series(1, 200) i;
CREATE TABLE rates (grade int, big bigint, rate numeric, factor int, channel text, ratio float8);
INSERT INTO rates SELECT i % 7, i, CASE WHEN i <> 3 THEN round(i / 4.0 - 1, i % 3) END, i - 2, (ARRAY['web', 'shop', 'post'])[i % 3 + 1], i / 8.0
FROM generate_series(0, 8) i;
ANALYZE;
