-- Model-written queries of the kinds that users of similar systems reported. cube.sql holds enough to answer
-- each one.

-- name: distinct_as_subquery
SELECT count(customer) FROM (SELECT DISTINCT customer FROM f) s;

-- name: cast_sum_to_wide_decimal
SELECT t.channel, t.a0 FROM (SELECT r.channel, sum(CAST(r.amount AS decimal(38, 10))) AS a0 FROM (SELECT channel, amount FROM f) r GROUP BY r.channel) t WHERE NOT t.a0 IS NULL LIMIT 1000001;

-- name: cast_sum_negated
SELECT channel, sum(-amount), sum(qty * -1) FROM f GROUP BY 1;

-- name: cast_sum_times_dimension
SELECT channel, sum(amount * grade) FROM f GROUP BY 1;

-- name: filter_division_in_filtered_key
SELECT 10 / grade, count(*) FROM f WHERE grade <> 0 GROUP BY 1;

-- name: view_projection
SELECT channel, sum(amount) FROM f_plain GROUP BY 1;

-- name: view_aggregate_of_aggregate_view
SELECT channel, sum(grade), sum(total) FROM f_totals GROUP BY 1;

-- name: outer_lookup_preserved_sum_of_one
SELECT d.id, sum(1), sum(coalesce(qty, 0)), sum(CASE WHEN f.flag THEN amount ELSE 0 END), count(DISTINCT customer) FROM d LEFT JOIN f ON d.id = f.k AND f.channel = 'web' GROUP BY 1;

-- name: gapfill_series_range_join
SELECT g, count(DISTINCT customer) FROM generate_series(date '2024-01-10', date '2024-01-15', interval '1 day') g LEFT JOIN f ON f.day > g - interval '7 days' AND f.day <= g GROUP BY 1;

-- name: gapfill_lateral
SELECT g, s.total FROM generate_series(-1, 3) g, LATERAL (SELECT sum(amount) AS total FROM f WHERE grade = g) s;

-- name: bins_count_whole_row
SELECT channel, count(f.*) FROM f GROUP BY 1;

-- name: bins_median_of_dimension
SELECT channel, percentile_cont(0.5) WITHIN GROUP (ORDER BY grade) FROM f GROUP BY 1;

-- name: fanout_distinct_by_lookup_column
SELECT d.area > 30, count(DISTINCT customer) FROM f JOIN d ON d.id = f.k GROUP BY 1;

-- name: fanout_distinct_primary_key
SELECT channel, count(DISTINCT f.id) FROM f GROUP BY 1;

-- name: series_virtual_table_with_order_by
SELECT channel, sum(amount) FROM (SELECT * FROM f ORDER BY day DESC) AS v GROUP BY 1;

-- name: union_aggregate_over_union_all
SELECT source, sum(amount) FROM (SELECT 'a' AS source, amount FROM f WHERE flag UNION ALL SELECT 'b', amount FROM f WHERE grade = 1) u GROUP BY 1;

-- name: gapfill_sum_of_coalesce
SELECT g, sum(coalesce(amount, 0)) FROM generate_series(4, 8) g LEFT JOIN f ON g = f.grade GROUP BY 1;

-- name: gapfill_series_in_select_list
WITH s AS (SELECT generate_series(0, 7) AS g) SELECT g, total FROM s LEFT JOIN (SELECT grade, sum(amount) AS total FROM f GROUP BY 1) t ON grade = g;

-- name: fanout_sum_of_values_column
SELECT sum(v.rate) FROM f JOIN (VALUES (1, 2)) v (grade, rate) ON v.grade = f.grade;

-- name: result_type_json_result
SELECT json_agg(s ORDER BY channel) FROM (SELECT channel, sum(amount), count(*) FROM f GROUP BY 1) s;
