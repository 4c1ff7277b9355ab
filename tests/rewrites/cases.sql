-- Correlated subqueries.
SELECT d.id, (SELECT count(*) + sum(amount) FROM f WHERE f.k = d.id), (SELECT count(*) FROM r WHERE d.id + 4 = r.k) FROM d
-- route: cube, finished upstream
SELECT region, count(*), (SELECT max(qty) FROM f JOIN d e ON e.id = f.k WHERE e.region = d.region) FROM d GROUP BY region
-- route: cube, finished upstream
SELECT big FROM rates t WHERE 2500 < (SELECT sum(amount) FROM f WHERE f.channel = t.channel AND f.grade = t.grade) OR big = 0
-- route: cube, finished upstream
SELECT id FROM d WHERE EXISTS (SELECT FROM f WHERE f.k = d.id AND f.grade > d.id)
-- route: cube, finished upstream
SELECT id, s.* FROM d LEFT JOIN LATERAL (SELECT count(*) AS n, avg(amount) FROM f WHERE k = d.id + 5) s ON true
-- route: cube, finished upstream
SELECT id, s.* FROM d, LATERAL (SELECT channel, sum(qty) AS total FROM f WHERE k = d.id GROUP BY 1 ORDER BY 2, 1 LIMIT 1) s
-- route: cube, finished upstream
SELECT id, s.* FROM d, LATERAL (SELECT amount FROM f WHERE k = d.id ORDER BY f.id LIMIT 1) s
-- route: upstream; single rows
-- Several fact tables.
SELECT channel, min(x) FROM (SELECT channel, weight AS x FROM f UNION ALL SELECT channel, items FROM r) u GROUP BY 1
-- route: upstream
SELECT channel, count(*), avg(x), sum(y) FROM (SELECT channel, amount AS x, NULL::int AS y FROM f UNION ALL SELECT channel, items, 1 FROM r) u GROUP BY 1
-- route: cube, finished upstream
SELECT d.area, sum(x) FROM (SELECT k, amount AS x FROM f UNION ALL SELECT k, -refund FROM r) u JOIN d ON d.id = u.k GROUP BY 1
-- route: cube, finished upstream; upstream tables: "d"
SELECT count(DISTINCT x) FROM (SELECT customer AS x FROM f UNION ALL SELECT items FROM r) u
-- route: upstream
SELECT f.channel, count(*), sum(amount), avg(qty), count(amount), sum(refund), max(refund) FROM f JOIN r USING (k) GROUP BY 1
-- route: cube, finished upstream; cube: refunds
SELECT sum(amount * refund) FROM f JOIN r ON r.id = f.id
-- route: upstream
SELECT k, count(*), sum(amount), sum(coalesce(refund, 1)), count(r.id) FROM f FULL JOIN r USING (k) GROUP BY 1
-- route: cube, finished upstream
SELECT count(*), sum(refund) FROM f, r WHERE r.grade > 100
-- route: cube, finished upstream
-- Less work upstream.
SELECT channel, count(DISTINCT customer) FROM f JOIN d ON d.id = f.k WHERE d.area > 30 GROUP BY 1
-- route: cube; upstream tables: "d"
SELECT sum(amount) FROM f, d WHERE (d.id = f.k AND region = 'north' AND grade = 1) OR (f.k = d.id AND city = 'city2')
-- route: cube
SELECT sum(amount) FROM f, d WHERE (d.id = f.k AND region = 'north') OR city = 'city2'
-- route: cube, finished upstream
SELECT * FROM (SELECT grade, sum(qty) AS total FROM f GROUP BY 1 HAVING count(*) > 60 ORDER BY 2 DESC, 1 LIMIT 2 OFFSET 1) t JOIN rates USING (grade)
-- route: cube, finished upstream
WITH t AS (SELECT grade, flag, 'sale' AS kind, sum(qty) AS total FROM f GROUP BY 1, 2 UNION ALL SELECT grade, k > 3, 'refund', sum(items) FROM r GROUP BY 1, 2)
SELECT a.grade, a.total, b.total FROM t a JOIN t b USING (grade) WHERE a.kind = 'sale' AND b.kind <> 'sale' AND a.grade < 4 AND a.total > 70 AND b.flag
-- route: cube, finished upstream
SELECT * FROM (SELECT 1 AS one, count(*) FROM f) t, d WHERE one = 2
-- route: cube, finished upstream
SELECT total FROM (SELECT grade, sum(qty) AS total FROM f GROUP BY 1) t WHERE total > 300
-- route: cube
SELECT 10 / (grade % 3), count(*) FROM f WHERE grade % 3 <> 0 GROUP BY 1
-- route: cube
-- Algebra.
SELECT sum(items * refund) FROM r WHERE 2 < grade
-- route: cube
SELECT sum(CASE WHEN flag THEN amount ELSE -amount END), min(-qty), max(-amount), avg(-weight) FROM f
-- route: cube
SELECT sum(-items) FROM r
-- route: upstream
SELECT channel, sum(qty * grade), avg(amount * d.area), sum(amount * grade * area) FROM f JOIN d ON d.id = f.k GROUP BY 1
-- route: cube, finished upstream
SELECT sum(amount * rate), sum(qty * factor) FROM f JOIN rates USING (grade)
-- route: cube, finished upstream
SELECT sum(amount / (grade + 1)) FROM f
-- route: upstream
SELECT avg(amount::decimal(20, 4)), min(qty::numeric(12, 2)), count(amount::numeric(8, 2)) FROM f
-- route: cube
SELECT sum(amount::decimal(20, 1)) FROM f
-- route: upstream
SELECT doc #>> '{a,b}', jsonb_extract_path_text(doc, 'a', 'b'), (doc #>> ARRAY['a', 'b']::text[])::text, count(*) FROM r GROUP BY 1, 2, 3
-- route: cube
SELECT doc #>> '{0}', count(*) FROM r GROUP BY 1
-- route: upstream
SELECT doc ->> 'c', count(*) FROM r GROUP BY 1
-- route: upstream; fix: ALTER CUBE refunds ADD DIMENSION r.doc ->> 'c'
SELECT channel, count(*), avg(amount) FROM f WHERE amount >= 0 AND 1000 > amount GROUP BY 1
-- route: cube
SELECT channel, count(*) FROM f WHERE amount >= 5 GROUP BY 1
-- route: upstream; fix: ALTER CUBE c ADD DIMENSION f.amount
-- Keys.
SELECT channel, count(DISTINCT r.id), count(r) FROM r GROUP BY 1
-- route: cube
SELECT channel, count(DISTINCT d.id), count(d.*) FROM r LEFT JOIN d ON d.id = r.k GROUP BY 1
-- route: cube
SELECT count(DISTINCT f.id) FROM f JOIN rates USING (grade)
-- route: upstream
SELECT region, sum(qty) FROM f JOIN d ON d.id IS NOT DISTINCT FROM f.k GROUP BY 1
-- route: cube
SELECT t.channel, count(DISTINCT customer), count(DISTINCT customer) FILTER (WHERE factor > 0 AND flag) FROM f JOIN rates t ON t.grade >= f.grade
GROUP BY ROLLUP (1) HAVING count(DISTINCT customer) > 0
-- route: cube, finished upstream
SELECT channel, count(*) FROM (SELECT channel, note FROM r GROUP BY 1, 2) s GROUP BY 1
-- route: upstream; count(r.note)
SELECT count(*) FROM (SELECT DISTINCT channel, customer FROM f) s
-- route: upstream
-- Gap filling.
SELECT g, d.region, avg(coalesce(qty, 3)), max(CASE WHEN flag THEN amount ELSE -1 END), count(CASE WHEN f.id IS NULL THEN 1 END)
FROM unnest(ARRAY[1, 5, 9, NULL]) g LEFT JOIN f ON f.grade = g LEFT JOIN d ON d.id = f.k GROUP BY 1, 2
-- route: cube, finished upstream
SELECT g, count(*), sum(x.amount) FROM generate_series(3, 7) g LEFT JOIN (SELECT * FROM f WHERE flag) x ON x.grade = g GROUP BY 1
-- route: cube, finished upstream
SELECT generate_series(min(day), max(day), interval '30 days')::date FROM f
-- route: cube, finished upstream
SELECT generate_series(1, grade), count(*) FROM f GROUP BY 1
-- route: cube, finished upstream
SELECT generate_series(1, grade), generate_series(1, k), count(*) FROM f GROUP BY 1, 2
-- route: upstream; set-returning functions in GROUP BY
-- More aggregates.
SELECT channel, percentile_cont(0.37) WITHIN GROUP (ORDER BY grade DESC), percentile_disc(0) WITHIN GROUP (ORDER BY day),
    mode() WITHIN GROUP (ORDER BY flag) FILTER (WHERE grade > 1) FROM f GROUP BY ROLLUP (1)
-- route: cube, finished upstream
SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY amount) FROM f
-- route: upstream; f.amount is not a dimension
SELECT flag, corr(amount, qty), covar_samp(qty, amount), covar_pop(amount, qty), regr_slope(amount, qty), regr_intercept(amount, qty),
    regr_r2(amount, qty), regr_count(amount, qty), regr_avgx(amount, qty), regr_avgy(amount, qty), regr_sxx(amount, qty),
    regr_syy(amount, qty), regr_sxy(amount, qty) FROM f GROUP BY 1
-- route: cube
SELECT corr(amount, qty), regr_count(amount, qty), covar_pop(grade, k) FROM f WHERE grade > 100
-- route: cube
SELECT corr(amount, weight) FROM f
-- route: upstream; ADD MEASURE corr(f.amount, f.weight)
SELECT channel, count(*) FILTER (WHERE customer < 30 AND 4 < qty), avg(amount) FILTER (WHERE qty > 4 AND customer < 30 AND flag),
    sum(CASE WHEN qty > 4 AND customer < 30 THEN amount ELSE 0 END) FROM f GROUP BY 1
-- route: cube
SELECT sum(amount) FILTER (WHERE qty > 5 AND customer < 30) FROM f
-- route: upstream
SELECT tags, sum(refund), count(DISTINCT note) FROM r WHERE 'a' <> ALL (tags) OR tags IS NULL GROUP BY 1
-- route: cube, finished upstream
SELECT unnest(tags), count(*) FROM r GROUP BY 1
-- route: cube, finished upstream
SELECT tag, avg(refund), count(DISTINCT note) FROM r LEFT JOIN LATERAL unnest(r.tags) AS tag ON true GROUP BY 1
-- route: cube, finished upstream
SELECT count(*) FROM r WHERE tags @> '{a}'
-- route: cube
SELECT doc, doc -> 'ms', sum(qty) FROM f WHERE doc @> '{"page": "p1"}' GROUP BY 1
-- route: upstream; fix: ALTER CUBE c ADD DIMENSION f.doc
SELECT mode() WITHIN GROUP (ORDER BY tags) FROM r
-- route: upstream
SELECT day FROM f WHERE day IS NOT NULL ORDER BY day DESC LIMIT 1
-- route: cube
SELECT grade FROM f ORDER BY grade LIMIT 2
-- route: upstream; single rows
-- Derived tables and whole rows.
SELECT CASE WHEN channel IN (SELECT channel FROM f GROUP BY 1 ORDER BY sum(amount) DESC LIMIT 2) THEN channel ELSE 'other' END, sum(amount)
FROM f GROUP BY 1
-- route: cube
SELECT m, sum(qty) FROM (SELECT date_trunc('month', day) AS m, qty FROM f ORDER BY ts) v GROUP BY 1
-- route: cube
SELECT sum(qty) FROM (SELECT qty FROM f ORDER BY id LIMIT 5) v
-- route: upstream
SELECT coalesce(jsonb_agg(whole), '[]') FROM (SELECT grade AS whole_1, count(*) AS "A b" FROM f GROUP BY 1 ORDER BY 1) whole
-- route: cube, finished upstream
SELECT row_to_json(t.*) FROM d LEFT JOIN (SELECT k, count(*) FROM f WHERE k < 3 GROUP BY 1) t ON t.k = d.id ORDER BY d.id
-- route: upstream; a whole row
