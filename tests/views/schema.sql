-- Every value that the views in the schema `marts` hide contains `secret`.

CREATE TYPE tier AS ENUM ('gold', 'silver');
CREATE SCHEMA raw;
CREATE TABLE raw.regions (id int PRIMARY KEY, name text);
INSERT INTO raw.regions VALUES (0, 'east'), (1, 'west'), (2, NULL), (7, 'secret region');
CREATE TABLE raw.stores (id int PRIMARY KEY, region_id int, city varchar(20), phone text);
INSERT INTO raw.stores SELECT n, n % 4, nullif('city ' || n, 'city 5'), 'secret phone' FROM generate_series(0, 6) n;
INSERT INTO raw.stores VALUES (70, 7, 'secret city');
CREATE TABLE raw.sales AS
SELECT n % 4 AS tenant, date '2024-01-01' + n % 90 AS day, n % 8 AS store_id,
    (ARRAY['web', 'shop', 'secret channel'])[1 + n % 3]::varchar(20) AS channel, 'secret agent ' || n % 2 AS agent,
    (enum_range(NULL::tier))[1 + n % 2] AS tier, n % 7 AS quantity, (n % 37)::numeric(8, 2) AS price,
    (n % 11)::numeric(8, 2) AS cost, 'n' || n % 2 AS note
FROM generate_series(1, 600) n;
CREATE TABLE raw.targets (channel varchar(20), team text);
INSERT INTO raw.targets VALUES ('web', 'online'), ('web', 'retail'), ('shop', 'retail');
CREATE TABLE entitlements (who name, tenant int);

CREATE SCHEMA marts;
SET search_path = marts, public;

CREATE VIEW stg_sales AS
WITH source AS (SELECT * FROM raw.sales), renamed AS (
    SELECT tenant::bigint AS tenant_id, day AS sold_on, store_id, cast(channel AS text) AS channel, tier, quantity, price,
        price * quantity AS revenue, price - cost AS margin, upper(agent) LIKE '%1' AS is_odd, note,
        CASE WHEN channel IN ('web', 'app') THEN 'online' WHEN tenant > -1 THEN 'offline' END AS kind,
        date_trunc('month', day::timestamp) AS month, right(agent, 1) AS agent_number
    FROM source WHERE channel IN ('web', 'shop'))
SELECT * FROM renamed;

CREATE VIEW stg_stores AS
SELECT id AS store_id, region_id, city::text AS city, coalesce(city, 'unknown') AS city_label, 'store' AS entity FROM raw.stores;

CREATE VIEW stg_regions AS SELECT id AS region_id, name AS region FROM raw.regions;

CREATE VIEW orders AS
WITH s AS (SELECT * FROM stg_sales), t AS (SELECT * FROM stg_stores)
SELECT s.*, t.city, r.region FROM s LEFT JOIN t USING (store_id) LEFT JOIN stg_regions r ON r.region_id = t.region_id;

CREATE VIEW web_orders AS SELECT * FROM orders WHERE channel = 'web' AND sold_on >= '2024-01-15' AND tier <> 'silver';

CREATE VIEW city_revenue AS
SELECT city, sum(revenue) AS revenue, count(*) AS order_count, avg(price) AS average_price, max(note) AS last_note
FROM orders GROUP BY city HAVING count(*) > 1;

CREATE VIEW top_cities AS SELECT city, revenue FROM city_revenue WHERE revenue > 10 ORDER BY revenue DESC, city LIMIT 3;

CREATE VIEW agent_totals AS SELECT sum(price) AS total, count(*) FILTER (WHERE channel = 'web') AS web_count FROM raw.sales GROUP BY agent;

CREATE VIEW channel_totals AS
SELECT 'web' AS source, tenant, sum(price) AS total FROM raw.sales WHERE channel = 'web' GROUP BY tenant
UNION ALL SELECT 'shop', tenant, sum(price) FROM raw.sales WHERE channel = 'shop' GROUP BY tenant;

CREATE VIEW ledger AS
SELECT 'web' AS source, tenant, day, price, quantity FROM raw.sales WHERE channel = 'web'
UNION ALL SELECT 'shop', tenant, day, price, quantity FROM raw.sales WHERE channel = 'shop'
UNION ALL SELECT 'all', tenant, day, price, quantity FROM raw.sales WHERE tenant < 2;

CREATE VIEW team_sales AS SELECT team, price FROM raw.sales JOIN raw.targets USING (channel);
CREATE VIEW open_stores AS SELECT id, length(phone) AS digits FROM raw.stores WHERE phone LIKE 's%' AND id <> 2;
CREATE VIEW noted_sales AS SELECT tenant, price FROM raw.sales WHERE note = 'n1';
CREATE VIEW w_sales AS SELECT channel, price FROM raw.sales WHERE channel LIKE 'w%';
CREATE VIEW sampled_sales AS SELECT tenant, price FROM raw.sales WHERE random() < 2;
CREATE VIEW barrier_sales WITH (security_barrier) AS SELECT channel, price FROM raw.sales WHERE channel <> 'secret ' || 'channel';
CREATE VIEW invoker_sales WITH (security_invoker) AS SELECT tenant, channel, price FROM raw.sales;
CREATE VIEW wrapped_invoker_sales AS SELECT * FROM invoker_sales;
CREATE VIEW all_sales AS SELECT tenant, price FROM raw.sales;
CREATE VIEW own_sales AS SELECT tenant, price FROM raw.sales WHERE tenant IN (SELECT tenant FROM entitlements WHERE who = current_user);
CREATE VIEW tenant_sales AS SELECT tenant, price FROM raw.sales WHERE tenant = current_setting('app.tenant')::int;
CREATE VIEW past_sales AS SELECT tenant, price FROM raw.sales WHERE day < now() - interval '1 day';

CREATE FUNCTION public.print_argument(value text) RETURNS text IMMUTABLE LANGUAGE plpgsql COST 1000
AS $$ BEGIN RAISE LOG 'printed %', value; RETURN value; END $$;
