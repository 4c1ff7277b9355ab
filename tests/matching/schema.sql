CREATE TABLE regions (id int PRIMARY KEY, name text COLLATE "en-x-icu");
INSERT INTO regions VALUES (1, 'east'), (2, 'West'), (3, 'north');

CREATE TABLE stores (id int PRIMARY KEY, region int, city text, floors int);
INSERT INTO stores SELECT n, nullif(n % 5, 0), 'city ' || n % 4, n % 3 FROM generate_series(1, 9) n;

CREATE TABLE sales (
    id int NOT NULL, day date, at timestamp, store int, channel varchar(8), grade char(3), size numeric, rate real,
    amount int, cost int, tip int, price numeric(8, 2), waited interval, buyer text, note text
);
INSERT INTO sales
SELECT n, date '2024-03-01' + n % 40, timestamp '2024-03-09' + n % 60 * interval '1 hour', nullif(n % 11, 8),
    (ARRAY['web', 'shop', 'phone', NULL])[1 + n % 4], (ARRAY['a', 'bb', NULL])[1 + n % 3],
    (ARRAY[1.0, 1.00, 2])[1 + n % 3], (ARRAY[0.1, 0.5])[1 + n % 2],
    n % 97, n % 13, nullif(n % 7, 0), n % 31 * 1.25, n % 9 * interval '7 hours', 'b' || n % 50, 'note'
FROM generate_series(1, 2000) n;

CREATE TABLE teams (channel text, team text);
INSERT INTO teams VALUES ('web', 'online'), ('web', 'retail'), ('shop', 'retail'), ('fax', 'none');

CREATE TABLE shares AS SELECT generate_series(1, 2) AS share;
