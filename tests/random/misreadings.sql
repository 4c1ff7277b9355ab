-- Statements that sqlparser accepts with another meaning than PostgreSQL's, or whose odd clause is easy to overlook.
-- One to a line. Some are errors in PostgreSQL, and must be the same errors through the gateway.
SELECT count(*) end FROM sales WHERE paid
SELECT medium ISNULL, count(*) FROM sales GROUP BY 1
SELECT sum(quantity) NOTNULL FROM sales
SELECT count(*) FROM sales semi JOIN stores USING (store_id)
SELECT count(*) FROM sales anti JOIN stores USING (store_id)
SELECT U&"m\006Fod", count(*) FROM sales GROUP BY 1
SELECT count(*) FROM sales WHERE note = U&'\00E9' OR note = E'a\\b' OR note = $q$it's$q$
SELECT current_schema, current_role, user, count(*) FROM sales
SELECT mood, count(*) FROM sales GROUP BY DISTINCT (mood)
SELECT mood, paid, count(*) FROM sales GROUP BY DISTINCT ROLLUP (mood, paid), ROLLUP (mood)
SELECT mood, paid, grouping(mood, paid), count(*) FROM sales GROUP BY GROUPING SETS (ROLLUP (mood, paid), (paid))
SELECT seen + interval(1) '1.26 seconds', count(*) FROM sales GROUP BY 1
SELECT seen + interval '1' year, seen + interval '1.26' second(1), count(*) FROM sales GROUP BY 1, 2
SELECT -2^2 * count(*), 2^-1 FROM sales
SELECT -2^2 * count(*) FROM sales
SELECT -medium^2, count(*) FROM sales GROUP BY 1
SELECT -small::int, count(*) FROM sales WHERE small = -32768::int2 GROUP BY 1
SELECT ~ medium + 1, @ medium - 20, |/ 16 + 9, count(*) FROM sales GROUP BY 1, 2
SELECT note ~ 'a' || '$', note ~~ 'a' || '%', count(*) FROM sales GROUP BY 1, 2
SELECT medium OPERATOR(pg_catalog.+) 1 * 2, medium OPERATOR(pg_catalog.*) 2 + 1, count(*) FROM sales GROUP BY 1, 2
SELECT count(*) FROM sales WHERE medium !=-5
SELECT count(*) FROM sales WHERE medium <>-5 AND medium>-1
SELECT count(*) FROM sales WHERE medium == 3
SELECT count(*) FROM sales WHERE medium =~ 4
SELECT count(*) FROM sales WHERE note ||-- 'x' = 'a'
SELECT count(*) FROM sales WHERE medium < 5 = paid
SELECT count(*) FROM sales WHERE NOT paid IS NULL AND medium = 3 IS NOT TRUE
SELECT count(*) FROM sales WHERE paid IS DISTINCT FROM false AND medium = 3
SELECT count(*) FROM sales WHERE medium BETWEEN SYMMETRIC 10 AND 0
SELECT count(*) FROM sales WHERE channel < 'a' COLLATE "C"
SELECT channel COLLATE "C", count(*) FROM sales GROUP BY 1 ORDER BY 1
SELECT note || 'a''''b', count(*) FROM sales GROUP BY 1
SELECT count(*) FROM ONLY sales
SELECT count(*) FROM ONLY (sales)
SELECT count(*) FROM sales TABLESAMPLE BERNOULLI (10) REPEATABLE (1)
SELECT count(*) FROM sales AS s (medium, small) WHERE medium = 7
SELECT count(*) FROM sales NATURAL JOIN products
SELECT count(*), count(s.day) FROM sales s RIGHT JOIN stores USING (store_id)
SELECT store_id, count(*) FROM sales FULL JOIN stores USING (store_id) GROUP BY 1
SELECT city, count(*) FROM sales s LEFT JOIN stores st ON st.store_id = s.store_id AND s.paid GROUP BY 1
SELECT paid FROM sales GROUP BY paid, mood ORDER BY paid FETCH FIRST 1 ROW WITH TIES
SELECT medium, count(*) FROM sales GROUP BY 1 ORDER BY medium USING >
SELECT DISTINCT ON (paid) paid, mood, count(*) FROM sales GROUP BY 1, 2 ORDER BY 1, 2 DESC
SELECT mood, count(*) FROM sales GROUP BY 1 FOR UPDATE
SELECT medium AS small, count(*) FROM sales GROUP BY small
SELECT -medium AS medium, count(*) FROM sales GROUP BY medium ORDER BY medium
SELECT mood, count(*) FROM sales GROUP BY 1 ORDER BY 1 LIMIT 1.5 OFFSET NULL
SELECT mood, count(*) FROM sales GROUP BY 1 LIMIT -1
SELECT count(*) FROM sales LIMIT 1, 2
SELECT sum(DISTINCT quantity), count(ALL quantity), count(s.*) FROM sales s
SELECT sum(quantity) / sum(returned - returned) FROM sales
SELECT 1 / medium, count(*) FROM sales WHERE medium <> 0 GROUP BY 1
SELECT 1 / medium, count(*) FROM sales GROUP BY 1
SELECT sum(bytes)::bigint FROM sales
SELECT count(*) FROM sales WHERE mood = 'missing'
SELECT count(*) FROM sales WHERE day = '2023-02-30'
SELECT count(*) FROM sales WHERE medium = 1e1 OR medium = 0x3
SELECT count(*) /* outer /* inner */ FROM stores */ FROM sales
