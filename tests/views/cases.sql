-- Each query has the same route for a role that may read the tables and for one that may read only the views.

SELECT channel, count(*), sum(revenue), avg(price) FROM stg_sales GROUP BY 1
-- route: cube
SELECT kind, month, tenant_id, sum(quantity) FROM stg_sales WHERE tenant_id IN (1, 2) GROUP BY 1, 2, 3
-- route: cube
SELECT upper(channel), to_char(month, 'Mon'), sum(margin) FROM stg_sales GROUP BY 1, 2
-- route: cube
SELECT region, city, sum(revenue) FROM web_orders GROUP BY 1, 2
-- route: cube
SELECT lower(region), upper(city), count(*) FROM orders GROUP BY 1, 2
-- route: cube
SELECT t.city, sum(price) FROM stg_sales s JOIN stg_stores t USING (store_id) GROUP BY 1
-- route: cube
SELECT city_label, entity, count(*) FROM stg_sales s LEFT JOIN stg_stores t ON t.store_id = s.store_id GROUP BY 1, 2
-- route: cube
SELECT tier, sum(price), rank() OVER (ORDER BY sum(price)) FROM orders GROUP BY 1
-- route: cube, finished upstream
SELECT city, revenue, average_price FROM city_revenue WHERE order_count > 3 ORDER BY revenue, city
-- route: cube
SELECT * FROM top_cities
-- route: cube
(SELECT * FROM top_cities) ORDER BY revenue LIMIT 2
-- route: cube, finished upstream
SELECT max(revenue), count(*) FROM city_revenue WHERE city LIKE 'c%'
-- route: cube, finished upstream
SELECT * FROM agent_totals
-- route: cube
SELECT sum(total), max(web_count) FROM agent_totals
-- route: cube, finished upstream
SELECT * FROM channel_totals WHERE tenant < 3
-- route: cube, finished upstream
SELECT source, sum(price), count(*), avg(quantity), sum(quantity), min(day) FROM ledger WHERE tenant > 0 GROUP BY 1 ORDER BY 2
-- route: cube, finished upstream
SELECT count(*), sum(price) FROM ledger WHERE source = 'none'
-- route: cube, finished upstream
SELECT digits, sum(price) FROM stg_sales JOIN open_stores ON id = store_id GROUP BY 1
-- route: cube, finished upstream
SELECT upper(channel), sum(price) FROM barrier_sales GROUP BY 1
-- route: cube
SELECT tenant, sum(price) FROM past_sales GROUP BY 1
-- route: cube
SELECT last_note FROM city_revenue
-- route: upstream; is not a measure
SELECT sum(price) FROM noted_sales
-- route: upstream; sales.note is not a dimension
SELECT sum(price) FROM sampled_sales
-- route: upstream; function random
SELECT * FROM stg_sales
-- route: upstream; single rows
SELECT count(DISTINCT tenant) FROM ledger
-- route: upstream; single rows
