-- Each query is followed by its route. For a miss, the rest of the line is part of the explanation.

SELECT channel, sum(amount), avg(price), avg(waited) FROM sales GROUP BY 1 ORDER BY 1;
-- route: cube
SELECT note, sum(amount) FROM sales GROUP BY 1;
-- route: upstream; Add s.note to the DIMENSIONS
SELECT max(price) FROM sales;
-- route: upstream; Add max(s.price) to the MEASURES
SELECT amount FROM sales WHERE channel = 'web' AND id < 9;
-- route: upstream; single rows

-- A plan is kept by shape, and must not be reused where a literal decided it.
SELECT sum(amount * 2) FROM sales;
-- route: cube
SELECT sum(amount * 3) FROM sales;
-- route: cube
SELECT amount / 25, count(*) FROM sales GROUP BY 1;
-- route: cube
SELECT amount / 20, count(*) FROM sales GROUP BY 1;
-- route: upstream; s.amount is not a dimension
SELECT channel, grade, count(*) FROM sales GROUP BY 1, 2 ORDER BY 1, 2;
-- route: cube
SELECT channel, grade, count(*) FROM sales GROUP BY 1, 2 ORDER BY 2, 1;
-- route: cube

-- GROUP BY prefers an input column, and ORDER BY an output.
SELECT date_trunc('month', day) AS day, count(*) FROM sales GROUP BY day ORDER BY day, 2;
-- route: cube, finished upstream

-- Joins.
SELECT r.name, count(*) FROM regions r, sales s, stores t WHERE t.region = r.id AND s.store = t.id GROUP BY 1 ORDER BY 1;
-- route: cube
SELECT count(*), count(t.id), count(s.id) FROM sales s LEFT JOIN stores t ON t.id = s.store;
-- route: cube
SELECT store, count(*) FROM sales s LEFT JOIN stores t ON t.id = s.store WHERE t.id IS NULL GROUP BY 1;
-- route: cube
SELECT t.id, t.city, sum(amount) FROM sales s JOIN stores t ON t.id = s.store GROUP BY t.id;
-- route: cube
SELECT city, count(*) FROM stores t RIGHT JOIN sales s ON t.id = s.store GROUP BY 1;
-- route: cube
SELECT city, count(*) FROM sales s LEFT JOIN stores t ON t.id = s.store AND t.floors = 1 GROUP BY 1;
-- route: cube, finished upstream
SELECT floors, sum(amount), avg(tip), sum(floors), count(floors) FROM sales s JOIN stores t ON t.id = s.store GROUP BY 1;
-- route: cube, finished upstream
SELECT t.id, count(*), count(s.id), sum(amount), count(s.day) FROM stores t LEFT JOIN sales s ON t.id = s.store AND s.channel = 'web' GROUP BY 1;
-- route: cube, finished upstream
SELECT team, count(*), min(price * 0 + 1) FROM sales JOIN teams USING (channel) GROUP BY 1;
-- route: upstream; to the MEASURES
SELECT team, count(*), sum(price) FILTER (WHERE team = 'retail' AND grade = 'a') FROM sales JOIN teams USING (channel) GROUP BY 1;
-- route: cube, finished upstream
SELECT team, count(*) FROM sales, teams WHERE day = '1999-01-01' GROUP BY 1;
-- route: cube, finished upstream
SELECT team, count(DISTINCT buyer) FROM sales JOIN teams USING (channel) GROUP BY 1;
-- route: cube, finished upstream
SELECT s.channel, count(DISTINCT buyer) FROM sales s JOIN teams m ON m.channel = s.channel GROUP BY 1;
-- route: cube, finished upstream
SELECT upper(team) AS unit, share, sum(share), count(*) FROM sales NATURAL JOIN (SELECT * FROM teams) m, shares GROUP BY unit, share;
-- route: cube, finished upstream
SELECT upper(team) AS share, sum(amount) FROM sales JOIN teams USING (channel), shares GROUP BY share, team;
-- route: cube, finished upstream
SELECT count(*) FROM sales a JOIN sales b ON a.id = b.id;
-- route: upstream; s.id is not a dimension

-- Subqueries.
SELECT count(DISTINCT buyer) FROM sales WHERE channel IN (SELECT channel FROM teams WHERE team = 'retail');
-- route: cube
SELECT count(*) FROM sales WHERE channel NOT IN (SELECT channel FROM teams WHERE false);
-- route: cube
SELECT count(*) FROM sales s WHERE NOT EXISTS (SELECT * FROM teams m WHERE m.channel = s.channel);
-- route: cube
SELECT sum(amount) FROM sales WHERE day > (SELECT max(day) - 7 FROM sales);
-- route: cube
SELECT id FROM stores t WHERE EXISTS (SELECT 1 FROM sales s WHERE s.store = t.id AND grade = 'a');
-- route: cube, finished upstream
SELECT id, (SELECT sum(amount) FROM sales s WHERE s.store = t.id) FROM stores t;
-- route: cube, finished upstream
WITH daily AS (SELECT day, sum(amount) AS total FROM sales GROUP BY 1)
SELECT a.day, a.total - b.total FROM daily a JOIN daily b ON b.day = a.day - 1;
-- route: cube, finished upstream
WITH sales AS (SELECT 1 AS amount) SELECT sum(amount) FROM sales;
-- route: upstream; no cube
SELECT kind, sum(one), sum(net) FROM (SELECT 'x' AS kind, 1 AS one, amount AS net FROM sales WHERE grade = 'a') v GROUP BY 1;
-- route: cube
SELECT channel, (SELECT count(channel)) FROM sales GROUP BY 1;
-- route: upstream; outer query

-- Derived aggregates.
SELECT sum(amount - cost), avg(amount + cost), sum(price * 1.5), sum(coalesce(tip, 0)), avg(coalesce(tip, 2)) FROM sales;
-- route: cube
SELECT sum(amount::bigint - tip::bigint) FROM sales;
-- route: upstream; NULLs
SELECT grade, sum(CASE WHEN channel = 'web' THEN price WHEN store = 1 THEN amount ELSE 0 END),
    max(CASE channel WHEN 'web' THEN amount WHEN 'shop' THEN 50 END), count(DISTINCT CASE WHEN store < 3 THEN buyer END)
FROM sales GROUP BY 1;
-- route: cube
SELECT min(day), sum(store), count(DISTINCT channel), bool_or(store > 9), every(grade = 'a'), max(channel) FROM sales;
-- route: cube
SELECT channel, grade, grouping(channel, grade), count(DISTINCT buyer) FROM sales GROUP BY ROLLUP (1, 2);
-- route: cube
SELECT string_agg(DISTINCT channel, ',' ORDER BY channel) FROM sales;
-- route: cube, finished upstream
SELECT string_agg(channel, '') IS NULL FROM sales;
-- route: upstream; cannot be computed
SELECT channel, rank() OVER (ORDER BY sum(amount)), sum(sum(tip)) OVER w FROM sales GROUP BY 1 WINDOW w AS (ORDER BY channel ROWS 1 PRECEDING);
-- route: cube, finished upstream
SELECT channel FROM sales WHERE store = 1 UNION SELECT team FROM teams ORDER BY 1;
-- route: cube, finished upstream
SELECT DISTINCT ON (channel) channel, store, sum(amount) FROM sales GROUP BY 1, 2 ORDER BY 1, 3 DESC, 2;
-- route: cube, finished upstream
SELECT channel, count(*), avg(tip) FROM sales WHERE tip IS NOT NULL GROUP BY 1;
-- route: cube
SELECT day, store, count(*) FROM sales WHERE tip IS NULL GROUP BY 1, 2;
-- route: cube
SELECT sum(CASE WHEN tip IS NULL THEN 1 ELSE 0 END), max(CASE WHEN tip IS NULL THEN 1 ELSE 0 END),
    count(*) FILTER (WHERE tip IS NOT NULL AND store = 1) FROM sales;
-- route: cube
SELECT sum(amount) FROM sales WHERE tip IS NOT NULL;
-- route: upstream; s.tip is not a dimension
SELECT channel, grade::char(3), channel::varchar, count(*) FROM sales GROUP BY GROUPING SETS ((1, 2), (3));
-- route: upstream; two names
SELECT count(*) FROM sales WHERE (channel, store) IN (('web', 1), ('shop', 2)) OR (grade, store) IS NOT NULL;
-- route: cube
SELECT count(DISTINCT (channel, store)) FROM sales;
-- route: cube, finished upstream

-- Comparisons whose types matter.
SELECT count(*) FILTER (WHERE rate = 0.1), count(*) FILTER (WHERE rate IN (0.1, 0.2)), count(*) FILTER (WHERE rate = '0.1') FROM sales;
-- route: cube
SELECT count(*) FILTER (WHERE grade = 'a '), count(*) FILTER (WHERE grade = 'a '::text), count(*) FILTER (WHERE grade = 'a '::varchar),
    count(*) FILTER (WHERE grade IN ('a '::text, 'q'::text)), count(*) FILTER (WHERE store::text = '01') FROM sales;
-- route: cube
SELECT count(*) FROM sales s JOIN stores t ON t.id = s.store JOIN regions r ON r.id = t.region WHERE r.name < 'p';
-- route: cube
SELECT count(*) FILTER (WHERE at < timestamptz '2024-03-10 07:15Z'), count(*) FILTER (WHERE day < to_timestamp('2024-04-01', 'YYYY-MM-DD')) FROM sales;
-- route: cube
SELECT count(*) FROM sales WHERE day > now() - interval '100 years' AND store <> ALL (ARRAY[1, 2]) AND NOT store = ANY (NULL::int[]);
-- route: cube
SELECT count(*) FILTER (WHERE store = ANY ('{1, 3, NULL}')), count(*) FILTER (WHERE store <> ALL ('{1, NULL}')), count(*) FILTER (WHERE store <> ALL ('{}')), count(*) FILTER (WHERE rate = ANY ('{0.1}')), count(*) FILTER (WHERE grade = ANY ('{"a ", b}')), count(*) FILTER (WHERE channel = ANY ('{{web}, {"shop "}}')), count(*) FILTER (WHERE day = ANY ('{2024-03-02, "March 5, 2024"}')) FROM sales;
-- route: cube
SELECT count(*) FROM sales WHERE size = 1;
-- route: cube
SELECT size, count(*) FROM sales WHERE grade = 'bb' GROUP BY 1;
-- route: upstream; print differently
SELECT size::text, count(*) FROM sales GROUP BY 1;
-- route: upstream; print differently
SELECT count(*) FROM sales WHERE store < random() * 0;
-- route: upstream; volatile
SELECT count(*) FROM ONLY sales;
-- route: upstream; ONLY

-- An expression that PostgreSQL takes for a key must not be computed from another key.
SELECT coalesce(channel, 'n/a'::varchar), channel, count(*) FROM sales GROUP BY ROLLUP (coalesce(channel, 'n/a'), channel);
-- route: upstream; part of another
SELECT CASE WHEN channel IN (SELECT channel FROM teams) THEN channel ELSE 'other' END, channel, count(*) FROM sales GROUP BY ROLLUP (1, 2);
-- route: upstream; with a subquery
SELECT upper(channel), channel, grouping(channel), count(*) FROM sales GROUP BY ROLLUP (1, 2);
-- route: cube

-- Unquoted, user is the role and not an output.
SELECT channel AS "user", day, count(*) FROM sales GROUP BY 1, 2 ORDER BY user, day, 1 LIMIT 5;
-- route: cube, finished upstream

-- A join blanks an outer query's column too, once a subquery has selected it.
SELECT a.channel, (SELECT count(*) FROM shares h LEFT JOIN (SELECT a.channel AS c, share FROM shares) s ON s.share = h.share + 1 WHERE s.c IS NULL)
FROM (SELECT channel FROM sales GROUP BY 1) a;
-- route: cube, finished upstream

SELECT sum(abs(rate)) FROM sales;
-- route: upstream; sum of reals
