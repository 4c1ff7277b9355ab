-- The names of the views that read the tables $1.$2, to any depth, each with that table's element of $3. At most $4 rows.
WITH RECURSIVE reached (oid, view_name, label) AS (
    SELECT c.oid, NULL::name, label FROM unnest($1::text[], $2::text[], $3::text[]) AS t (schema, name, label)
    JOIN pg_namespace n ON n.nspname = t.schema::name
    JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = t.name::name
    UNION
    SELECT dependent.*, label FROM reached, LATERAL (
        SELECT oid, relname FROM pg_class WHERE relkind = 'v' AND relpersistence <> 't' AND oid <> reached.oid AND oid = ANY (ARRAY(
            SELECT ev_class FROM pg_rewrite WHERE ev_type = '1' AND oid = ANY (ARRAY(
                SELECT objid FROM pg_depend
                WHERE refclassid = 'pg_class'::regclass AND refobjid = reached.oid AND classid = 'pg_rewrite'::regclass))))
        OFFSET 0
    ) dependent
)
SELECT view_name::text, label FROM reached WHERE view_name IS NOT NULL LIMIT $4
