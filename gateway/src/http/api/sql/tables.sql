SELECT c.oid::int8, n.nspname AS schema, c.relname AS name,
    quote_ident(c.relname) AS sql, quote_ident(n.nspname) AS schema_sql,
    CASE WHEN c.relkind = 'p' THEN (
        SELECT sum(nullif(leaf.reltuples, -1))
        FROM pg_partition_tree(c.oid) AS tree JOIN pg_class leaf ON leaf.oid = tree.relid AND tree.isleaf
    ) ELSE nullif(c.reltuples, -1) END::int8 AS rows
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition
    AND n.nspname !~ '^(pg_|(information_schema|cubegate|cubegate_tracking)$)'
    AND has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')
ORDER BY rows DESC NULLS LAST, schema, name
