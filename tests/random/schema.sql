-- Every dimension type, with NULLs, orphan keys, a snowflake, a composite key, a table joined twice and ICU order.
-- Floats are multiples of 1/4, so that their sums do not depend on the order of addition.

CREATE TYPE mood AS ENUM ('sad', 'fine', 'glad', 'unused');

CREATE FUNCTION pg_temp.pick(key int, salt int, choices anyarray) RETURNS anyelement LANGUAGE sql AS
$$ SELECT choices[1 + (hashint4extended(key, salt) & 1048575) % cardinality(choices)] $$;

CREATE TABLE regions (region_id smallint PRIMARY KEY, region text COLLATE "de-x-icu");
INSERT INTO regions VALUES (1, 'Öst'), (2, 'nord'), (3, 'Nord'), (4, NULL), (5, 'West'), (6, 'unused');

CREATE TABLE stores (store_id int PRIMARY KEY, region_id smallint, city varchar(12), floors int);
INSERT INTO stores
SELECT n, pg_temp.pick(n, 1, ARRAY[1, 2, 3, 4, 5, 99, NULL]), pg_temp.pick(n, 2, ARRAY['Åre', 'bern', 'Bonn', NULL]), n % 4
FROM generate_series(1, 20) n;

CREATE TABLE products (maker char(3), code bigint, label text COLLATE "en-x-icu", price numeric(8, 2), UNIQUE (maker, code));
INSERT INTO products
SELECT maker, code, pg_temp.pick(code + ascii(maker), 3, ARRAY['a b', 'A-b', 'ab', 'Éclair', 'zeta', NULL]), code * 1.25
FROM unnest(ARRAY['x', 'yy', 'zzz']) maker, generate_series(1, 4) code;

CREATE TABLE calendar (date date PRIMARY KEY, quarter int NOT NULL, weekend bool);
INSERT INTO calendar
SELECT d, extract(quarter FROM d), extract(isodow FROM d) > 5
FROM generate_series(timestamp '2023-01-10', '2023-12-31', '1 day') d;

CREATE TABLE sales AS
SELECT pg_temp.pick(n, 10, ARRAY[-32768, -1, 0, 1, 2, 7, 300, NULL]::smallint[]) AS small,
       pg_temp.pick(n, 11, ARRAY[-5, 0, 3, 10, 11, 1000000, NULL]) AS medium,
       pg_temp.pick(n, 12, ARRAY[-9007199254740993, 0, 4, 9007199254740993, 9223372036854775807, NULL]) AS large,
       pg_temp.pick(n, 13, ARRAY[-1.5, 0, 0.01, 2, 2.5, 999.99, NULL])::numeric(6, 2) AS rate,
       pg_temp.pick(n, 14, '{-2.5, 0, 0.1, 3, 1e20, Infinity, NaN, NULL}'::float4[]) AS single,
       pg_temp.pick(n, 15, '{-Infinity, -0.25, 0, 0.1, 3, 1e23, NaN, NULL}'::float8[]) AS twice,
       pg_temp.pick(n, 16, ARRAY[true, false, NULL]) AS paid,
       pg_temp.pick(n, 17, ARRAY['', 'a', 'a ', 'B', 'it''s', 'a\b', '100%', 'é', NULL]) AS note,
       pg_temp.pick(n, 18, ARRAY['web', 'Web', 'phone', 'Ärende', NULL])::varchar(8) COLLATE "sv-x-icu" AS channel,
       pg_temp.pick(n, 19, '{sad, fine, glad, NULL}'::mood[]) AS mood,
       md5(pg_temp.pick(n, 20, ARRAY['1', '2', '3', '4', NULL]))::uuid AS token,
       CASE WHEN n % 50 > 0 THEN date '2023-01-01' + n / 40 * 5 END AS day,
       pg_temp.pick(n, 21, '{2023-02-28, 2023-07-01, 2023-12-31, 2024-02-29, 0044-03-15 BC, NULL}'::date[]) AS shipped,
       pg_temp.pick(n, 22, '{2023-03-12 02:30, 2023-03-31 23:59:59.12, 2023-11-05 01:30, 1969-12-31, NULL}'::timestamp[]) AS seen,
       timestamptz '2023-11-04 20:00Z' + pg_temp.pick(n, 23, ARRAY[-5000, 0, 4, 9, 10, 27, 1400, NULL]) * interval '1 hour' AS sold,
       pg_temp.pick(n, 24, ARRAY[1, 2, 3, 5, 8, 11, 13, 14, 17, 19, 404, NULL]) AS store_id,
       pg_temp.pick(n, 25, ARRAY['x', 'yy', 'zzz', 'who', NULL])::char(3) AS maker,
       pg_temp.pick(n, 26, ARRAY[1, 2, 3, 9, NULL]) AS code,
       pg_temp.pick(n, 27, ARRAY[-3, 0, 1, 2, 50, 100000, NULL]) AS quantity,
       pg_temp.pick(n, 28, ARRAY[0, 1, 5]) AS returned,
       pg_temp.pick(n, 29, ARRAY[-7, 9223372036854775807, 4000000000000000000, NULL]) AS bytes,
       pg_temp.pick(n, 30, ARRAY[-10, 0, 0.05, 19.99, 12345678.9, NULL])::numeric(12, 2) AS amount,
       pg_temp.pick(n, 31, ARRAY[1, 0.5, -2.125, 1e30, 0.0000001, NULL]) AS loose,
       pg_temp.pick(n, 32, '{-1.25, 0, 0.5, 7, 1024.75, NULL}'::float8[]) AS weight,
       nullif(hashint4(n) % 300, 0) AS buyer
FROM generate_series(1, 3000) n;

CREATE TABLE targets (channel varchar(8) COLLATE "sv-x-icu", team text);
INSERT INTO targets VALUES ('web', 'online'), ('web', 'retail'), ('phone', 'retail'), ('fax', 'none'), (NULL, 'none');

ANALYZE;
