-- Variances of integers and numerics have PostgreSQL's digits, wherever they are finished.
SELECT var_samp(amount), var_pop(amount), variance(amount), stddev(amount), stddev_samp(amount), stddev_pop(amount) FROM sales;
-- route: cube
SELECT day, channel, size, rate, stddev(amount), stddev(big), stddev_pop(price), stddev(loose), var_pop(loose) FROM sales GROUP BY 1, 2, 3, 4;
-- route: cube
SELECT day, size, rate, channel, stddev(amount), stddev(big), stddev_pop(price), stddev(loose), stddev(odd), stddev(weight), count(*) OVER ()
FROM sales GROUP BY 1, 2, 3, 4;
-- route: cube, finished upstream
SELECT day, stddev(odd), var_pop(odd) FROM sales GROUP BY ROLLUP (1);
-- route: cube
SELECT stddev(amount), var_pop(price), stddev_pop(weight) FROM sales WHERE channel = 'none';
-- route: cube
SELECT size, stddev(size), var_pop(size), stddev(rate) FROM sales GROUP BY 1 HAVING stddev(amount) > 1;
-- route: cube
SELECT stddev(size), var_pop(rate), stddev(amount) FILTER (WHERE size > 2), stddev(amount::numeric), stddev(amount::float8),
    variance(CASE WHEN size = 1 THEN price ELSE 0.5 END), stddev(CASE WHEN size = 1 THEN weight END) FROM sales;
-- route: cube
SELECT stddev(amount) FROM sales WHERE amount IS NOT NULL;
-- route: cube
SELECT team, stddev(amount), var_pop(price), stddev(size) FROM sales JOIN teams USING (channel) GROUP BY 1;
-- route: cube, finished upstream
SELECT team, stddev(amount) FROM teams LEFT JOIN sales USING (channel) GROUP BY 1;
-- route: cube, finished upstream
SELECT stddev(buyer) FROM sales;
-- route: upstream; Add variance(s.buyer) to the MEASURES
SELECT stddev(DISTINCT amount) FROM sales;
-- route: upstream; cannot be computed

-- Those of floats are answered unless the values are too alike, or groups must be put together again.
SELECT channel, stddev(weight), var_pop(weight), variance(light), stddev(light::float8) FROM sales GROUP BY 1;
-- route: cube
SELECT stddev(epoch) FROM sales;
-- route: upstream; loss of digits
SELECT s.channel, stddev(weight) FROM sales s JOIN teams m ON m.channel = s.channel GROUP BY 1;
-- route: cube, finished upstream
SELECT team, stddev(weight) FROM sales JOIN teams USING (channel) GROUP BY 1;
-- route: upstream; across this join

-- Distinct counts of any type, and of rows.
SELECT channel, count(DISTINCT email), count(DISTINCT nick), count(DISTINCT doc), count(DISTINCT address) FROM sales GROUP BY ROLLUP (1);
-- route: cube
SELECT size, count(DISTINCT tags), count(DISTINCT flags), count(DISTINCT place) FROM sales GROUP BY ROLLUP (1);
-- route: cube
SELECT channel, count(DISTINCT (buyer, loose)), count(DISTINCT ROW(loose, buyer)), count(DISTINCT (nick, doc, flags, size))
FROM sales GROUP BY ROLLUP (1);
-- route: cube
SELECT count(DISTINCT (store, manager)) FROM sales s LEFT JOIN stores t ON t.id = s.store;
-- route: cube
SELECT count(DISTINCT (buyer, name)) FROM sales;
-- route: upstream; Add count(DISTINCT ROW(s.buyer, s.name)) to the MEASURES
SELECT count(DISTINCT email::text) FROM sales;
-- route: upstream; Add count(DISTINCT

-- The sketches give what the installed aggregates give.
SELECT size, approx_count_distinct(name), approx_count_distinct(big), approx_count_distinct(loose), approx_count_distinct(email),
    public.approx_count_distinct((buyer, name)) FROM sales GROUP BY ROLLUP (1);
-- route: cube
SELECT approx_count_distinct(name) FILTER (WHERE size > 9), approx_count_distinct(doc), approx_count_distinct(channel) FROM sales;
-- route: cube
SELECT approx_count_distinct(price) FROM sales;
-- route: upstream; Add approx_count_distinct(s.price) to the MEASURES
SELECT team, approx_count_distinct(name) FROM sales JOIN teams USING (channel) GROUP BY 1;
-- route: upstream; across this join
SELECT channel, approx_percentile(amount, 0), approx_percentile(amount::float8, 0.37), count(*), approx_percentile(odd, 1),
    approx_percentile(weight, '0.99') FILTER (WHERE size = 2) FROM sales GROUP BY ROLLUP (1);
-- route: cube
SELECT approx_percentile(amount, 0.5) FROM sales WHERE size > 9;
-- route: cube
SELECT s.channel, approx_percentile(amount, 0.5), sum_last(amount, day), approx_count_distinct(name), intersect_count(buyer, size, ARRAY[1, 2])
FROM sales s JOIN teams m ON m.channel = s.channel GROUP BY 1;
-- route: cube, finished upstream
SELECT team, approx_percentile(amount, 0.5) FROM sales JOIN teams USING (channel) GROUP BY 1;
-- route: upstream; across this join
SELECT approx_percentile(amount, NULL) FROM sales;
-- route: upstream; fraction
SELECT approx_percentile(price, 0.5) FROM sales;
-- route: upstream; Add approx_percentile(s.price) to the MEASURES

-- Retention.
SELECT channel, intersect_count(buyer, day, ARRAY['2024-03-02']), intersect_count(buyer, day, ARRAY['2024-03-02', '2024-03-03']),
    count(DISTINCT buyer), intersect_count(buyer, day, ARRAY['2024-03-02', '2024-03-05', '2024-03-02']::date[]) FROM sales GROUP BY ROLLUP (1);
-- route: cube
SELECT intersect_count(buyer, channel, ARRAY['web', 'shop']) FILTER (WHERE size < 3), intersect_count(email, size, ARRAY[1, 2, 4]),
    intersect_count(buyer, size, ARRAY[1, NULL]), intersect_count(doc, size, ARRAY[1, 7]),
    intersect_count(buyer, date_trunc('week', day), ARRAY['2024-03-04', '2024-03-11']) FROM sales;
-- route: cube
SELECT intersect_count(buyer, amount, ARRAY[1, 2]) FROM sales;
-- route: upstream; Add s.amount to the DIMENSIONS
SELECT intersect_count(name, size, ARRAY[1, 2]) FROM sales;
-- route: upstream; Add intersect_count(s.name) to the MEASURES
SELECT intersect_count(buyer, size, '{}'), intersect_count(buyer, size, (SELECT array_agg(id) FROM stores WHERE id IN (1, 2))) FROM sales;
-- route: upstream; cannot be computed

-- Balances.
SELECT city, sum_last(amount, day), sum_last(big, at), sum_last(price, buyer), sum_last(light, at), sum_last(size, day)
FROM sales s JOIN stores t ON t.id = s.store GROUP BY ROLLUP (1);
-- route: cube
SELECT date_trunc('week', day), sum_last(amount, day) FILTER (WHERE channel = 'web'), sum_last(size, day) FROM sales GROUP BY 1;
-- route: cube
SELECT sum_last(amount, at) FROM sales;
-- route: upstream; Add sum_last(s.amount, s.at) to the MEASURES
SELECT sum_last(amount, day) FROM sales WHERE amount IS NOT NULL;
-- route: upstream; s.amount is not a dimension
SELECT team, sum_last(amount, day) FROM sales JOIN teams USING (channel) GROUP BY 1;
-- route: upstream; across this join
