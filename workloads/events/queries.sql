-- Model-written in the style of each named tool; the tools were not run.

-- name: rolling_30_days_by_day
SELECT date_trunc('day', created_at), count(*), sum(amount) FROM events WHERE created_at >= now() - interval '30 days' GROUP BY 1 ORDER BY 1;

-- name: by_kind_midnight_literal_filter
SELECT kind, count(*) FROM events WHERE created_at >= date_trunc('day', now()) - interval '38 days' AND created_at < date_trunc('day', now()) - interval '7 days' GROUP BY 1 ORDER BY 1;

-- name: metabase_previous_30_days
SELECT CAST("public"."events"."created_at" AS date) AS "created_at", COUNT(*) AS "count" FROM "public"."events" WHERE ("public"."events"."created_at" >= CAST((NOW() + INTERVAL '-30 day') AS date)) AND ("public"."events"."created_at" < CAST(NOW() AS date)) GROUP BY CAST("public"."events"."created_at" AS date) ORDER BY CAST("public"."events"."created_at" AS date) ASC;

-- name: grafana_time_group_hour
SELECT floor(extract(epoch from created_at)/3600)*3600 AS "time", kind AS metric, count(*) FROM events WHERE created_at BETWEEN date_trunc('day', now()) - interval '14 days 3:46:52.877' AND date_trunc('day', now()) - interval '7 days 3:46:52.877' GROUP BY 1, 2 ORDER BY 1, 2;

-- name: looker_month
SELECT (TO_CHAR(DATE_TRUNC('month', events.created_at ), 'YYYY-MM')) AS "events.created_month", COALESCE(SUM(events.amount ), 0) AS "events.total" FROM public.events AS events WHERE ((( events.created_at ) >= ((SELECT (DATE_TRUNC('day', CURRENT_TIMESTAMP) + (-59 || ' day')::INTERVAL))) AND ( events.created_at ) < ((SELECT ((DATE_TRUNC('day', CURRENT_TIMESTAMP) + (-59 || ' day')::INTERVAL) + (60 || ' day')::INTERVAL))))) GROUP BY (DATE_TRUNC('month', events.created_at )) ORDER BY 1 DESC FETCH NEXT 500 ROWS ONLY;

-- name: django_trunc_month_utc
SELECT DATE_TRUNC('month', "events"."created_at" AT TIME ZONE 'UTC') AS "day", COUNT("events"."id") AS "n" FROM "events" GROUP BY 1 ORDER BY 1;

-- name: metabase_join_subselect_with_expression
SELECT "Users"."tier", count(*) FROM "public"."events" LEFT JOIN (SELECT id, CASE WHEN plan = 'free' THEN 'free' ELSE 'paid' END AS tier FROM "public"."users") AS "Users" ON "public"."events"."user_id" = "Users"."id" GROUP BY 1 ORDER BY 1;

-- name: powerbi_null_safe_join
select "ITBL"."country", sum("OTBL"."amount") from "public"."events" "OTBL" left outer join "public"."users" "ITBL" on ("OTBL"."user_id" = "ITBL"."id" or "OTBL"."user_id" is null and "ITBL"."id" is null) group by 1 limit 1000001;

-- name: lightdash_count_distinct_primary_key
SELECT kind, COUNT(DISTINCT "events".id) FROM public.events AS "events" GROUP BY 1 ORDER BY 1;

-- name: lookup_left_join_fact
SELECT u.country, count(e.id), sum(e.amount) FROM users u LEFT JOIN events e ON e.user_id = u.id GROUP BY 1 ORDER BY 1;

-- name: percentile_of_dimension
SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY length(kind)) FROM events;

-- name: commuted_product
SELECT sum(quantity * amount) FROM events;

-- name: filter_on_measure_always_true
SELECT kind, sum(amount) FROM events WHERE amount >= 0 GROUP BY 1 ORDER BY 1;

-- name: json_agg_over_aggregate
SELECT json_agg(t) FROM (SELECT kind, count(*) FROM events GROUP BY 1 ORDER BY 1) t;
