-- The columns of the table $1, each with the type in which a log can hold it. A log depends on no user-defined type, so
-- that it blocks no DROP TYPE. Enums and string types are logged as text, and other such types not at all.
WITH RECURSIVE typed (attnum, type) AS (
    SELECT attnum, atttypid FROM pg_attribute WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT attnum, typbasetype FROM typed JOIN pg_type t ON t.oid = type AND typtype = 'd'
)
SELECT a.attnum, a.attname::text AS name, a.atttypid AS type, log.type AS log_type, format_type(log.type, -1) AS log_type_sql,
    t.oid >= 16384 AS is_text,
    CASE WHEN a.atttypid <> log.type THEN format_type(a.atttypid, -1) END AS cast_sql,
    (SELECT format('%s.%I', collnamespace::regnamespace, collname) FROM pg_collation WHERE oid = a.attcollation) AS collation_sql,
    t.oid = ANY ('{int2, int4, int8}'::regtype[])
        OR t.oid = 'numeric'::regtype AND greatest(a.atttypmod, (SELECT typtypmod FROM pg_type WHERE oid = a.atttypid)) >= 0 AS has_fixed_scale
FROM typed JOIN pg_type t ON t.oid = typed.type AND t.typtype <> 'd'
JOIN pg_attribute a ON a.attrelid = $1 AND a.attnum = typed.attnum, LATERAL (
    SELECT CASE
        -- A trigger sees NULL for a virtual generated column.
        WHEN a.attgenerated = 'v' THEN NULL
        WHEN t.oid < 16384 THEN CASE WHEN t.typsend <> 0 AND t.typtype <> 'c' THEN t.oid END
        WHEN t.typcategory IN ('E', 'S') THEN 'text'::regtype::oid
    END
) AS log (type)
ORDER BY a.attnum
