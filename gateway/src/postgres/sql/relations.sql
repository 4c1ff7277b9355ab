-- The tables $1.$2 and their descendants. $3 has the prefix of each table's trigger names.
WITH RECURSIVE root (model_table, oid) AS (
    SELECT (position - 1)::int2, c.oid
    FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS t (schema, name, position)
    JOIN pg_namespace n ON n.nspname = t.schema::name
    JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = t.name::name
), member (model_table, root, oid) AS (
    SELECT model_table, oid, oid FROM root
    UNION
    SELECT model_table, root, inhrelid FROM member JOIN pg_inherits ON inhparent = member.oid AND NOT inhdetachpending
)
SELECT r.model_table, c.oid, format('%I.%I', n.nspname, c.relname) AS name, c.relkind::text AS kind,
    r.oid = r.root AS is_root, c.relispartition AS is_partition,
    EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid) AS has_children,
    ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = c.oid AND inhdetachpending ORDER BY 1) AS detaching,
    CASE
        WHEN c.relkind = 'v' THEN 'it is a view'
        WHEN c.relkind = 'm' THEN NULL
        WHEN c.relkind NOT IN ('r', 'p') THEN 'it is a foreign table'
        WHEN c.relpersistence = 't' THEN 'it is a temporary table'
        WHEN EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = c.oid) THEN 'a subscription writes to it'
        WHEN NOT pg_has_role(c.relowner, 'USAGE') THEN format('the service account %I does not own it', current_user)
    END AS obstacle,
    -- Every REFRESH MATERIALIZED VIEW updates the row of pg_class, also a concurrent one, which keeps the file.
    concat_ws(' ', c.relfilenode, CASE WHEN c.relkind = 'm' THEN c.xmin END,
        ARRAY(SELECT xmin::text FROM pg_inherits WHERE inhrelid = c.oid AND c.oid <> r.root ORDER BY inhseqno),
        ARRAY(SELECT xmin::text FROM pg_trigger WHERE tgrelid = c.oid AND starts_with(tgname, ($3::text[])[r.model_table + 1]) ORDER BY tgname)
    ) AS stamp
FROM member r JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace
ORDER BY r.model_table, c.oid
