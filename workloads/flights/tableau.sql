-- Model-written after Tableau's published query shapes for PostgreSQL; not captured from Tableau.
-- Temp-table filters, cursors and connect-time probes need a session, and are in tests/clients/.

-- name: row_count
SELECT SUM(1) AS "cnt:flights_7C1E52A9D04B4F6A8E3B19D2C6F0A471:ok"
FROM "public"."flights" "flights"
HAVING (COUNT(1) > 0);

-- name: grand_totals
SELECT AVG(CAST("flights"."arr_delay" AS DOUBLE PRECISION)) AS "avg:arr_delay:ok",
  COUNT("flights"."dep_delay") AS "cnt:dep_delay:ok",
  SUM("flights"."distance") AS "sum:distance:ok"
FROM "public"."flights" "flights"
WHERE ("flights"."origin" = 'LGA')
HAVING (COUNT(1) > 0);

-- name: grand_total_no_rows
SELECT SUM("flights"."distance") AS "sum:distance:ok"
FROM "public"."flights" "flights"
WHERE ("flights"."flight_date" >= (DATE '2014-02-01'))
HAVING (COUNT(1) > 0);

-- name: filter_domain
SELECT "flights"."carrier" AS "carrier"
FROM "public"."flights" "flights"
GROUP BY 1
ORDER BY 1 ASC NULLS FIRST;

-- name: filter_date_bounds
SELECT MIN("flights"."flight_date") AS "TEMP(none:flight_date:qk lower)(401837265)(0)",
  MAX("flights"."flight_date") AS "TEMP(none:flight_date:qk upper)(401837265)(0)"
FROM "public"."flights" "flights"
HAVING (COUNT(1) > 0);

-- name: bar_by_carrier
SELECT "flights"."carrier" AS "carrier",
  SUM("flights"."distance") AS "sum:distance:ok"
FROM "public"."flights" "flights"
GROUP BY 1;

-- name: crosstab_measures_first
SELECT AVG("flights"."air_time") AS "avg:air_time:ok",
  SUM(1) AS "cnt:flights_7C1E52A9D04B4F6A8E3B19D2C6F0A471:ok",
  "flights"."hour" AS "hour",
  MAX("flights"."dep_delay") AS "max:dep_delay:ok",
  MIN("flights"."dep_delay") AS "min:dep_delay:ok",
  "flights"."origin" AS "origin"
FROM "public"."flights" "flights"
GROUP BY 3,
  6;

-- name: count_distinct
SELECT COUNT(DISTINCT CAST("flights"."tailnum" AS TEXT)) AS "ctd:tailnum:ok",
  "flights"."month" AS "month",
  "flights"."origin" AS "origin"
FROM "public"."flights" "flights"
GROUP BY 2,
  3;

-- name: date_parts
SELECT CAST(TRUNC(EXTRACT(MONTH FROM "flights"."flight_date")) AS INTEGER) AS "mn:flight_date:ok",
  CAST(TRUNC(EXTRACT(QUARTER FROM "flights"."flight_date")) AS INTEGER) AS "qr:flight_date:ok",
  SUM("flights"."arr_delay") AS "sum:arr_delay:ok",
  CAST(TRUNC(EXTRACT(YEAR FROM "flights"."flight_date")) AS INTEGER) AS "yr:flight_date:ok"
FROM "public"."flights" "flights"
GROUP BY 1,
  2,
  4;

-- name: weekday_by_hour_tstz
SELECT AVG(CAST("flights"."dep_delay" AS DOUBLE PRECISION)) AS "avg:dep_delay:ok",
  CAST(TRUNC(EXTRACT(HOUR FROM "flights"."time_hour")) AS INTEGER) AS "hr:time_hour:ok",
  (1 + CAST(EXTRACT(DOW FROM "flights"."time_hour") AS INTEGER)) AS "wd:time_hour:ok"
FROM "public"."flights" "flights"
GROUP BY 2,
  3;

-- name: week_number
SELECT SUM(1) AS "cnt:flights_7C1E52A9D04B4F6A8E3B19D2C6F0A471:ok",
  CAST(FLOOR((7 + EXTRACT(DOY FROM "flights"."flight_date") - 1 + EXTRACT(DOW FROM DATE_TRUNC('YEAR', "flights"."flight_date"))) / 7) AS INTEGER) AS "wk:flight_date:ok"
FROM "public"."flights" "flights"
GROUP BY 2;

-- name: trunc_month
SELECT "flights"."origin" AS "origin",
  SUM("flights"."distance") AS "sum:distance:ok",
  DATE_TRUNC( 'MONTH', CAST("flights"."flight_date" AS TIMESTAMP) ) AS "tmn:flight_date:ok"
FROM "public"."flights" "flights"
WHERE (("flights"."flight_date" >= (DATE '2013-02-10')) AND ("flights"."flight_date" <= (DATE '2013-10-20')))
GROUP BY 1,
  3;

-- name: trunc_week_from_sunday
SELECT SUM("flights"."air_time") AS "sum:air_time:ok",
  CAST((DATE_TRUNC( 'DAY', CAST("flights"."flight_date" AS DATE) ) + (-EXTRACT(DOW FROM "flights"."flight_date") * INTERVAL '1 DAY')) AS DATE) AS "twk:flight_date:ok"
FROM "public"."flights" "flights"
GROUP BY 2;

-- name: trunc_quarter_tstz
SELECT SUM(1) AS "cnt:flights_7C1E52A9D04B4F6A8E3B19D2C6F0A471:ok",
  CAST(DATE_TRUNC('QUARTER', CAST("flights"."time_hour" AS DATE)) AS DATE) AS "tqr:time_hour:ok"
FROM "public"."flights" "flights"
GROUP BY 2;

-- name: trunc_day_tstz_range
SELECT AVG(CAST("flights"."arr_delay" AS DOUBLE PRECISION)) AS "avg:arr_delay:ok",
  DATE_TRUNC( 'DAY', CAST("flights"."time_hour" AS TIMESTAMP) ) AS "tdy:time_hour:ok"
FROM "public"."flights" "flights"
WHERE (("flights"."time_hour" >= (TIMESTAMP '2013-10-25 00:00:00.000')) AND ("flights"."time_hour" < (TIMESTAMP '2013-11-10 00:00:00.000')))
GROUP BY 2;

-- name: filter_month_year
SELECT "flights"."dest" AS "dest",
  SUM("flights"."dep_delay") AS "sum:dep_delay:ok"
FROM "public"."flights" "flights"
WHERE ((((CAST(TRUNC(EXTRACT(YEAR FROM "flights"."flight_date")) AS INTEGER) * 100) + CAST(TRUNC(EXTRACT(MONTH FROM "flights"."flight_date")) AS INTEGER)) IN (201303, 201307, 201312)) AND ("flights"."flight_date" < (TIMESTAMP '2013-12-24 00:00:00.000')))
GROUP BY 1;

-- name: filter_exclude_and_wildcard
SELECT CAST("airports"."name" AS TEXT) AS "name (airports)",
  SUM(1) AS "cnt:flights_7C1E52A9D04B4F6A8E3B19D2C6F0A471:ok"
FROM "public"."flights" "flights"
  LEFT JOIN "public"."airports" "airports" ON ("flights"."dest" = "airports"."faa")
WHERE ((CASE WHEN ("flights"."carrier" IN ('EV', 'MQ')) THEN FALSE ELSE TRUE END) AND (STRPOS(CAST(LOWER(CAST(CAST("airports"."name" AS TEXT) AS TEXT)) AS TEXT),CAST('intl' AS TEXT)) > 0))
GROUP BY 1;

-- name: filter_on_aggregate
SELECT "flights"."dest" AS "dest",
  SUM("flights"."distance") AS "sum:distance:ok"
FROM "public"."flights" "flights"
GROUP BY 1
HAVING ((SUM("flights"."distance") >= 1999999.99999998) AND (SUM("flights"."distance") <= 15000000.00000015));

-- name: ratio_and_attr
SELECT MAX("flights"."origin") AS "TEMP(attr:origin:nk)(1730489521)(0)",
  MIN("flights"."origin") AS "TEMP(attr:origin:nk)(3318270944)(0)",
  CAST("flights"."carrier" AS TEXT) AS "Calculation_5720391846200126",
  (CASE WHEN SUM("flights"."air_time") = 0 THEN NULL ELSE CAST(SUM("flights"."distance") AS DOUBLE PRECISION) / SUM("flights"."air_time") END) AS "usr:Calculation_5720391846203417:ok",
  COALESCE(SUM("flights"."arr_delay"), 0) AS "usr:Calculation_5720391846207752:ok"
FROM "public"."flights" "flights"
GROUP BY 3;

-- name: group_bin_and_conditional
SELECT (CASE WHEN ("flights"."carrier" IN ('AA', 'DL', 'UA', 'US')) THEN 'Legacy' WHEN ("flights"."carrier" IN ('B6', 'VX', 'WN')) THEN 'Low cost' ELSE 'Other' END) AS "Carrier (group)",
  CAST(FLOOR(CAST("flights"."hour" AS DOUBLE PRECISION) / 4) AS BIGINT) AS "Hour (bin)",
  SUM((CASE WHEN ("flights"."origin" = 'JFK') THEN "flights"."distance" ELSE NULL END)) AS "sum:Calculation_5720391846211098:ok"
FROM "public"."flights" "flights"
GROUP BY 1,
  2;

-- name: join_inner_planes
SELECT AVG(CAST("flights"."dep_delay" AS DOUBLE PRECISION)) AS "avg:dep_delay:ok",
  "planes"."engines" AS "engines",
  CAST("planes"."manufacturer" AS TEXT) AS "manufacturer"
FROM "public"."flights" "flights"
  INNER JOIN "public"."planes" "planes" ON (CAST("flights"."tailnum" AS TEXT) = CAST("planes"."tailnum" AS TEXT))
GROUP BY 2,
  3;

-- name: join_star_with_null_member
SELECT SUM(1) AS "cnt:flights_7C1E52A9D04B4F6A8E3B19D2C6F0A471:ok",
  CAST("airlines"."name" AS TEXT) AS "name",
  CAST("airports"."tzone" AS TEXT) AS "tzone"
FROM "public"."flights" "flights"
  INNER JOIN "public"."airlines" "airlines" ON ("flights"."carrier" = "airlines"."carrier")
  LEFT JOIN "public"."airports" "airports" ON ("flights"."dest" = "airports"."faa")
  LEFT JOIN "public"."planes" "planes" ON (CAST("flights"."tailnum" AS TEXT) = CAST("planes"."tailnum" AS TEXT))
WHERE ((CAST("planes"."manufacturer" AS TEXT) IN ('BOEING', 'EMBRAER')) OR (CAST("planes"."manufacturer" AS TEXT) IS NULL))
GROUP BY 2,
  3;

-- name: relationship_bridge
SELECT "t0"."tzone" AS "tzone",
  SUM("flights"."distance") AS "sum:distance:ok"
FROM "public"."flights" "flights"
  INNER JOIN (
  SELECT "flights"."dest" AS "dest",
    CAST("airports"."tzone" AS TEXT) AS "tzone"
  FROM "public"."flights" "flights"
    LEFT JOIN "public"."airports" "airports" ON ("flights"."dest" = "airports"."faa")
  GROUP BY 1,
    2
) "t0" ON ("flights"."dest" IS NOT DISTINCT FROM "t0"."dest")
GROUP BY 1;

-- name: top_n_dest
SELECT "flights"."dest" AS "dest",
  SUM("flights"."distance") AS "sum:distance:ok"
FROM "public"."flights" "flights"
  INNER JOIN (
  SELECT "flights"."dest" AS "dest",
    SUM("flights"."distance") AS "$__alias__0"
  FROM "public"."flights" "flights"
  GROUP BY 1
  ORDER BY 2 DESC NULLS LAST,
    1 ASC NULLS FIRST
  LIMIT 10
) "t0" ON ("flights"."dest" = "t0"."dest")
WHERE ("flights"."month" IN (6, 7, 8))
GROUP BY 1;

-- name: top_n_null_safe
SELECT SUM(1) AS "cnt:flights_7C1E52A9D04B4F6A8E3B19D2C6F0A471:ok",
  CAST("planes"."manufacturer" AS TEXT) AS "manufacturer",
  DATE_TRUNC( 'MONTH', CAST("flights"."flight_date" AS TIMESTAMP) ) AS "tmn:flight_date:ok"
FROM "public"."flights" "flights"
  LEFT JOIN "public"."planes" "planes" ON (CAST("flights"."tailnum" AS TEXT) = CAST("planes"."tailnum" AS TEXT))
  INNER JOIN (
  SELECT CAST("planes"."manufacturer" AS TEXT) AS "manufacturer",
    SUM(1) AS "$__alias__0"
  FROM "public"."flights" "flights"
    LEFT JOIN "public"."planes" "planes" ON (CAST("flights"."tailnum" AS TEXT) = CAST("planes"."tailnum" AS TEXT))
  GROUP BY 1
  ORDER BY 2 DESC NULLS LAST,
    1 ASC NULLS FIRST
  LIMIT 5
) "t0" ON (CAST("planes"."manufacturer" AS TEXT) IS NOT DISTINCT FROM "t0"."manufacturer")
GROUP BY 2,
  3;

-- name: set_in_out
SELECT (NOT ("t0"."$temp1_output" IS NULL)) AS "io:Busy Destinations:nk",
  "flights"."origin" AS "origin",
  SUM("flights"."air_time") AS "sum:air_time:ok"
FROM "public"."flights" "flights"
  LEFT JOIN (
  SELECT "flights"."dest" AS "dest",
    1 AS "$temp1_output"
  FROM "public"."flights" "flights"
  GROUP BY 1
  HAVING (COUNT("flights"."dep_delay") >= 8000)
) "t0" ON ("flights"."dest" IS NOT DISTINCT FROM "t0"."dest")
GROUP BY 1,
  2;

-- name: lod_fixed
SELECT "t0"."carrier" AS "carrier",
  "t0"."origin" AS "origin",
  "t0"."sum:distance:ok" AS "sum:distance:ok",
  "t1"."__measure__0" AS "sum:Calculation_5720391846215503:ok"
FROM (
  SELECT "flights"."carrier" AS "carrier",
    "flights"."origin" AS "origin",
    SUM("flights"."distance") AS "sum:distance:ok"
  FROM "public"."flights" "flights"
  WHERE ("flights"."month" = 12)
  GROUP BY 1,
    2
) "t0"
  INNER JOIN (
  SELECT "flights"."carrier" AS "carrier",
    SUM("flights"."distance") AS "__measure__0"
  FROM "public"."flights" "flights"
  GROUP BY 1
) "t1" ON ("t0"."carrier" IS NOT DISTINCT FROM "t1"."carrier");

-- name: lod_include
SELECT AVG(CAST("t0"."__measure__0" AS DOUBLE PRECISION)) AS "avg:Calculation_5720391846219861:ok",
  "t0"."origin" AS "origin"
FROM (
  SELECT "flights"."flight_date" AS "flight_date",
    "flights"."origin" AS "origin",
    SUM(1) AS "__measure__0"
  FROM "public"."flights" "flights"
  GROUP BY 1,
    2
) "t0"
GROUP BY 2;

-- name: lod_table_scoped
SELECT "flights"."origin" AS "origin",
  SUM("flights"."dep_delay") AS "sum:dep_delay:ok"
FROM "public"."flights" "flights"
  CROSS JOIN (
  SELECT MAX("flights"."flight_date") AS "__measure__0"
  FROM "public"."flights" "flights"
  HAVING (COUNT(1) > 0)
) "t0"
WHERE ("flights"."flight_date" > ("t0"."__measure__0" + -30 * INTERVAL '1 DAY'))
GROUP BY 1;

-- name: custom_sql_rows
SELECT CAST("Custom SQL Query"."airline" AS TEXT) AS "airline",
  SUM("Custom SQL Query"."arr_delay") AS "sum:arr_delay:ok",
  DATE_TRUNC( 'MONTH', CAST("Custom SQL Query"."flight_date" AS TIMESTAMP) ) AS "tmn:flight_date:ok"
FROM (
  select fl.*, al.name as airline
  from flights fl
  join airlines al using (carrier)
  where fl.origin <> 'EWR' -- New York State only
) "Custom SQL Query"
GROUP BY 1,
  3;

-- name: custom_sql_aggregated
SELECT "Custom SQL Query"."origin" AS "origin",
  MAX("Custom SQL Query"."miles") AS "max:miles:ok",
  SUM("Custom SQL Query"."n") AS "sum:n:ok"
FROM (
  select origin, dest, count(*) as n, sum(distance) as miles
  from flights
  group by origin, dest
) "Custom SQL Query"
WHERE ("Custom SQL Query"."n" >= 100)
GROUP BY 1;

-- name: origin_comment
SELECT SUM(1) AS "cnt:flights_7C1E52A9D04B4F6A8E3B19D2C6F0A471:ok",
  "flights"."origin" AS "origin"
FROM "public"."flights" "flights"
GROUP BY 2
/* { "tableau-query-origins": { "query-category": "Data" } } */;

