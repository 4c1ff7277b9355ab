CREATE TYPE size AS ENUM ('small', 'medium', 'large');
CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
CREATE TABLE shops (code char(4), floor int2, label text);
INSERT INTO shops VALUES ('c0', 0, 'first'), ('c1', 1, NULL), ('c1', 0, 'it''s ${x} \'), (NULL, 1, 'lost');
CREATE TABLE rates (n numeric, band text);
INSERT INTO rates VALUES (0.50, 'half'), (1, 'whole');
CREATE TABLE f (at timestamptz, day date, clock time, k int2, big int8, n numeric, r float4, x float8, span interval, size size,
                id uuid, word text COLLATE "und-x-icu", raw text COLLATE "C", name text COLLATE blind, code varchar, doc jsonb);
INSERT INTO f SELECT timestamptz '2024-03-09 00:00Z' + i % 60 * interval '1 h', date '1999-12-28' + i % 8, time '23:00' + i * interval '7 min',
    nullif(i % 5, 0), 9e18::int8 - i % 40 * 2e17::int8,
    CASE WHEN i % 97 = 0 THEN 10::numeric ^ 40 / 7 ELSE round(i % 9 / 4.0 - 1, 2 + i % 3) END, i % 8 / 2.0, nullif(i % 50, 1) / -4.0,
    make_interval(months => i % 3 - 1, days => i % 4, mins => -(i % 2)), (enum_range(NULL::size))[i % 4], md5((i % 30)::text)::uuid,
    (ARRAY['a', 'B', 'é', 'Z', ''])[i % 6], (ARRAY['a', 'B', 'é', '😀', ''])[i % 7], (ARRAY['ann', 'Ann', 'BOB'])[i % 4],
    rpad('c' || i % 3, 2 + i % 2), CASE WHEN i % 3 = 0 THEN '{"a": 1}' ELSE '{}' END::jsonb
FROM generate_series(1, 600) AS i, generate_series(1, 1 + i % 3);
INSERT INTO f (at, day, k, n, x, r) SELECT at::timestamptz, day::date, k, n::numeric, x::float8, x::float4 FROM (VALUES
    ('infinity', 'infinity', 7, 'NaN', 'NaN'), (NULL, NULL, 8, 'Infinity', '-Infinity'), ('-infinity', '-infinity', 9, NULL, '-0'),
    ('0044-03-15 BC', '0044-03-15 BC', 10, '1e-60', '1e20'), ('294276-12-31 00:00Z', '5874897-12-31', 11, '-99999999999999999999999.9', '0.1')
) AS v (at, day, k, n, x), generate_series(1, 3);
ANALYZE;
