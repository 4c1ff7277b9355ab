SELECT a.attname AS name, quote_ident(a.attname) AS sql, format_type(a.atttypid, a.atttypmod) AS type,
    CASE WHEN base.oid IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype) THEN 'integer'
        WHEN base.oid IN ('numeric'::regtype, 'float4'::regtype, 'float8'::regtype) THEN 'number'
        WHEN base.oid IN ('date'::regtype, 'timestamp'::regtype, 'timestamptz'::regtype) THEN 'time'
        ELSE 'other' END AS kind,
    (
        -- A negative n_distinct is a share of the rows.
        SELECT CASE WHEN s.n_distinct < 0 THEN -s.n_distinct * nullif(c.reltuples, -1) ELSE nullif(s.n_distinct, 0) END
        FROM pg_stats s WHERE (s.schemaname, s.tablename, s.attname) = (n.nspname, c.relname, a.attname)
        ORDER BY s.inherited DESC LIMIT 1
    )::int8 AS "values",
    EXISTS (
        SELECT FROM pg_index i
        WHERE i.indrelid = c.oid AND i.indisunique AND i.indpred IS NULL AND i.indnkeyatts = 1 AND i.indkey[0] = a.attnum
    ) AS is_unique
FROM pg_class c
    JOIN pg_namespace n ON n.oid = c.relnamespace
    JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
    JOIN pg_type t ON t.oid = a.atttypid
    CROSS JOIN LATERAL (SELECT coalesce(nullif(t.typbasetype, 0), t.oid) AS oid) AS base
WHERE c.oid = $1 AND has_column_privilege(c.oid, a.attnum, 'SELECT')
ORDER BY a.attnum
