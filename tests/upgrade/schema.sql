CREATE TABLE stores (id int PRIMARY KEY, city text);
INSERT INTO stores SELECT n, 'city ' || n % 3 FROM generate_series(0, 4) n;

CREATE TABLE sales AS
SELECT date '2024-03-01' + nullif(n % 4, 3) AS day, n % 6 AS store, (ARRAY['web', 'shop', NULL])[1 + n % 3] AS channel,
    nullif(n * 37 % 101, 5) - 20 AS amount, (n * 13 % 97 * 1.25)::numeric(8, 2) AS price,
    (ARRAY[1, 1.00, -2.125, 1e30, 'NaN', NULL]::numeric[])[1 + n % 7] AS loose, (n % 89 * 0.25)::float8 AS weight,
    n % 11 * interval '1 day 90 min' AS span, n * n % 23 AS buyer, 'name ' || n % 17 AS name,
    format('{"a": %s}', n % 5)::jsonb AS document
FROM generate_series(1, 120) n;

CREATE TABLE visits (day date, store int, seconds int, secret text) PARTITION BY RANGE (day);
CREATE TABLE early_visits PARTITION OF visits FOR VALUES FROM ('2024-01-01') TO ('2024-02-01');
CREATE TABLE other_visits PARTITION OF visits DEFAULT;
INSERT INTO visits SELECT date '2024-01-25' + n % 10, n % 6, n, 's' || n FROM generate_series(1, 60) n;

CREATE ROLE analyst LOGIN;
GRANT SELECT ON stores, sales, visits TO analyst;
