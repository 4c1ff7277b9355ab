-- The tables named $1, with what it takes to propose a cube on them.
SELECT c.oid, n.nspname::text AS schema, c.relname::text AS name,
    greatest(pg_relation_size(c.oid), (SELECT sum(pg_relation_size(relid)) FROM pg_partition_tree(c.oid)))::int8 AS bytes,
    -- Its dates and timestamps, those that follow the order of its rows first, and then integers that are called dates.
    ARRAY(
        SELECT a.attname::text FROM pg_attribute a
        WHERE a.attrelid = c.oid AND a.attnum > 0 AND (a.atttypid = ANY ('{date, timestamp, timestamptz}'::regtype[])
            OR a.atttypid = ANY ('{int4, int8}'::regtype[]) AND a.attname ~* '(?<!up)date')
        ORDER BY a.atttypid = ANY ('{int4, int8}'::regtype[]), (SELECT round(max(abs(correlation))::numeric, 1) FROM pg_stats s
            WHERE (s.schemaname, s.tablename, s.attname) = (n.nspname, c.relname, a.attname)) DESC NULLS LAST, a.attnum
    ) AS times,
    -- Lists of columns that an index keeps unique, and columns that ANALYZE found to be.
    (SELECT coalesce(jsonb_agg(columns), '[]')::text FROM (
        SELECT ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (i.indkey[:i.indnkeyatts - 1]))
        FROM pg_index i WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL
        UNION ALL
        SELECT ARRAY[attname] FROM pg_stats WHERE (schemaname, tablename) = (n.nspname, c.relname) AND n_distinct = -1
    ) keys (columns)) AS keys
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relname = ANY ($1::text[]::name[]) AND c.relkind IN ('r', 'p') AND c.relpersistence <> 't'
    AND n.nspname NOT IN ('pg_catalog', 'information_schema', 'cubegate', 'cubegate_tracking')
    AND has_table_privilege(c.oid, 'SELECT')
ORDER BY c.oid
