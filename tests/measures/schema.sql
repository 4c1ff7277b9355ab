CREATE EXTENSION citext;
CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
CREATE TYPE spot AS (x numeric, label text);
CREATE DOMAIN serial_number AS bigint;

CREATE TABLE stores (id int PRIMARY KEY, city text, manager text);
INSERT INTO stores SELECT n, 'city ' || n % 3, 'manager ' || n % 4 FROM generate_series(0, 5) n;

CREATE TABLE teams (channel text, team text);
INSERT INTO teams VALUES ('web', 'online'), ('web', 'retail'), ('shop', 'retail'), ('fax', 'none');

-- The rows for any numbers, so that tests can write more. Equal values are spelled in several ways where they can be.
CREATE FUNCTION some_sales(low int, high int) RETURNS TABLE (
    day date, at timestamptz, store int, channel varchar(8), size smallint, rate real,
    amount int, big serial_number, price numeric(8, 2), loose numeric, odd numeric, weight float8, light real, epoch float8,
    buyer int, name text, email citext, nick text, doc jsonb, address inet, tags numeric[], flags varbit, place spot, raw json
) LANGUAGE sql AS $$
    SELECT CASE WHEN n % 101 > 0 THEN date '2024-03-01' + n % 20 END, timestamptz '2024-03-01Z' + nullif(n % 50, 7) * interval '1 hour',
        nullif(n % 7, 3), (ARRAY['web', 'shop', NULL])[1 + n % 3], nullif(n % 5, 0), n % 4 * 0.25,
        nullif(n * 37 % 1009, 5) - 200, (n % 900 - 450)::int8 * 9007199254740993, n * 13 % 997 * 1.25,
        (ARRAY[1, 1.00, 0.5, -2.125, 1e30, 0.0000001, NULL])[1 + n % 11], CASE n WHEN 5 THEN 'NaN' WHEN 6 THEN 'Infinity' ELSE n % 9 * 1.0 END,
        nullif(n % 89, 0) * 0.37 - 9, n % 17 * 0.1, 1.7e9 + n % 13 * 0.001,
        nullif(abs(hashint4(n)) % 700, 0), 'name ' || n * n % 1201, (ARRAY['Ann', 'ANN', 'ann'])[1 + n % 3] || n % 40,
        (ARRAY['Bö', 'BÖ', 'bo', NULL])[1 + n % 4] || n % 9, format('{"a": %s%s}', n % 30, (ARRAY['', '.0', '.00', '.5'])[1 + n / 30 % 4])::jsonb,
        inet '10.0.0.0' + nullif(n % 300, 0), ARRAY[round(n % 5, n % 3), nullif(n % 2, 0)], (n % 23)::bit(6),
        CASE WHEN n % 10 > 0 THEN ROW(round(nullif(n % 4, 0), n % 3), (ARRAY['a,"b', '', NULL])[1 + n / 7 % 3])::spot END, '{}'::json
    FROM generate_series(low, high) n
$$;
CREATE TABLE sales AS SELECT * FROM some_sales(1, 6000);
ALTER TABLE sales ALTER nick TYPE text COLLATE caseless;
ANALYZE;
