CREATE TYPE kind AS ENUM ('retail', 'web', 'it''s');
CREATE TABLE regions (id int PRIMARY KEY, name text);
CREATE TABLE stores (id int PRIMARY KEY, region int, city text COLLATE "C", rate numeric(4, 2), phone text);
CREATE TABLE sales (
    id int, day date, store int, kind kind, quantity int, price numeric(12, 2), loose numeric, big bigint, weight float8,
    span interval, buyer text, note text
) PARTITION BY RANGE (day);
CREATE TABLE january PARTITION OF sales FOR VALUES FROM ('2024-01-01') TO ('2024-02-01');
CREATE TABLE february PARTITION OF sales FOR VALUES FROM ('2024-02-01') TO ('2024-03-01');
CREATE TABLE other_days PARTITION OF sales DEFAULT;
CREATE TABLE refunds (id int, store int, amount int);

-- One of `choices`, and rarely one of `rare_choices`.
CREATE FUNCTION pick(choices anyarray, rare_choices anyarray) RETURNS anyelement LANGUAGE sql AS $$
    SELECT list[1 + floor(random() * cardinality(list))]
    FROM (SELECT CASE WHEN random() < 0.03 THEN rare_choices ELSE choices END AS list OFFSET 0) AS chosen
$$;
CREATE FUNCTION random_int(bound int) RETURNS int LANGUAGE sql AS 'SELECT floor(random() * bound)';
CREATE FUNCTION random_sale(id int) RETURNS sales LANGUAGE sql AS $$
    SELECT id,
        pick(ARRAY[date '2024-01-01' + random_int(80)], ARRAY[NULL, 'infinity', '1999-12-31', date '2030-01-01' + random_int(9)]),
        pick(ARRAY[random_int(12)], ARRAY[NULL, random_int(20)]),
        pick(enum_range(NULL::kind), '{NULL}'),
        pick(ARRAY[random_int(50)], '{NULL, -2147483648, 2147483647}'),
        pick(ARRAY[random_int(100000) / 100.0], '{NULL, 0, -9999999999.99}'),
        pick(ARRAY[round(random()::numeric, random_int(3))], '{NULL, NaN, Infinity, -Infinity, 1.500000, 1e30}'),
        pick(ARRAY[random_int(1000)::bigint], '{NULL, 9223372036854775807, -9223372036854775808}'),
        pick(ARRAY[random()], '{NULL, 1e20, -0}'),
        pick(ARRAY[make_interval(days => random_int(40), secs => random_int(9999))], '{NULL, -1 month, 24 hours}'),
        pick(ARRAY['b' || random_int(60)], ARRAY[NULL, '', 'é\''"', 'new ' || random_int(1000)]),
        NULL
$$;

SELECT setseed(0.5);
INSERT INTO regions SELECT n, 'region ' || n FROM generate_series(0, 3) n;
INSERT INTO stores SELECT n, n % 4, 'city ' || n % 5, n / 10.0 FROM generate_series(0, 13) n;
INSERT INTO sales SELECT sale.* FROM generate_series(0, 899) n, random_sale(n) sale;
INSERT INTO refunds SELECT n, n % 12, n FROM generate_series(0, 89) n;
