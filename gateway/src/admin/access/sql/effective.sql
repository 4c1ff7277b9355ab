-- What each role may read of each table of each cube. $1 to $3 list the cubes' tables, and $4 is one role or NULL.
WITH listed AS (
    SELECT l.cube, min(l.position) AS position, c.oid, l.schema_name, l.table_name, c.relowner, c.relacl, c.relnamespace,
        c.relrowsecurity, c.relforcerowsecurity
    FROM unnest($1::text[], $2::text[], $3::text[]) WITH ORDINALITY AS l (cube, schema_name, table_name, position)
        JOIN pg_namespace n ON n.nspname = l.schema_name JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = l.table_name
    GROUP BY l.cube, l.schema_name, l.table_name, c.oid
),
access AS (
    SELECT r.rolname::text AS role, t.*, columns.*, is_filtered,
        CASE WHEN is_filtered THEN concat_ws(' AND ', CASE
            WHEN policies.allows_all THEN CASE WHEN restrictive IS NULL THEN 'true' END
            WHEN permissive_count > 1 THEN '(' || permissive || ')' ELSE coalesce(permissive, 'false') END, restrictive)
            ELSE 'true' END AS row_filter,
        CASE WHEN is_filtered THEN coalesce(policies.names, '{}') ELSE '{}' END AS policies,
        is_filtered AND policies.reads_outside AS reads_outside,
        array_remove(ARRAY[
            CASE WHEN r.rolsuper THEN 'superuser' WHEN is_owner THEN 'owner' END,
            CASE WHEN r.rolbypassrls AND t.relrowsecurity AND NOT r.rolsuper THEN 'BYPASSRLS' END,
            CASE WHEN NOT r.rolsuper AND pg_has_role(r.oid, 'pg_read_all_data', 'USAGE') THEN 'pg_read_all_data' END,
            CASE WHEN NOT has_usage THEN 'no USAGE on the schema' END
        ], NULL) || ARRAY(
            SELECT DISTINCT format('%s grant to %s', kind, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'))
            FROM (SELECT 'table', t.relacl UNION ALL SELECT 'column', attacl FROM pg_attribute WHERE attrelid = t.oid AND NOT attisdropped)
                AS acls (kind, list), aclexplode(list)
            WHERE NOT is_owner AND privilege_type = 'SELECT' AND (grantee = 0 OR pg_has_role(r.oid, grantee, 'USAGE')) ORDER BY 1
        ) AS grounds,
        ARRAY(SELECT g.rolname::text FROM pg_roles g WHERE g.rolname = ANY ($5::text[]) AND NOT is_owner AND pg_has_role(r.oid, g.oid, 'USAGE')) AS ruled_as
    FROM pg_roles r, listed t,
        LATERAL (SELECT pg_has_role(r.oid, t.relowner, 'USAGE'), has_schema_privilege(r.oid, t.relnamespace, 'USAGE')) AS rights (is_owner, has_usage),
        LATERAL (SELECT t.relrowsecurity AND NOT (r.rolsuper OR r.rolbypassrls OR (is_owner AND NOT t.relforcerowsecurity))) AS security (is_filtered),
        LATERAL (
            SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) FILTER (WHERE may_read) AS readable,
                string_agg(quote_ident(attname), ', ' ORDER BY attnum) FILTER (WHERE NOT may_read) AS hidden
            FROM pg_attribute, LATERAL (SELECT has_usage AND has_column_privilege(r.oid, attrelid, attnum, 'SELECT')) AS privilege (may_read)
            WHERE attrelid = t.oid AND attnum > 0 AND NOT attisdropped
        ) AS columns,
        LATERAL (
            SELECT array_agg(polname::text ORDER BY polname) AS names, bool_or(polpermissive AND condition = 'true') AS allows_all,
                count(DISTINCT condition) FILTER (WHERE polpermissive) AS permissive_count,
                string_agg(DISTINCT condition, ' OR ' ORDER BY condition) FILTER (WHERE polpermissive) AS permissive,
                string_agg(DISTINCT condition, ' AND ' ORDER BY condition) FILTER (WHERE NOT polpermissive) AS restrictive,
                bool_or(EXISTS (
                    SELECT FROM pg_depend d WHERE d.classid = 'pg_policy'::regclass AND d.objid = p.oid
                        AND d.refobjid NOT IN (SELECT oid FROM listed WHERE cube = t.cube) AND d.refclassid <> 'pg_type'::regclass
                )) AS reads_outside
            FROM pg_policy p, LATERAL (SELECT CASE
                WHEN polname <> 'cubegate_allow_all' OR starts_with(polqual::text, '{CONST') THEN pg_get_expr(polqual, polrelid)
                WHEN (SELECT count(*) FROM pg_policy WHERE polrelid = t.oid AND polpermissive) = 1 THEN 'true' END) AS printed (condition)
            WHERE polrelid = t.oid AND condition IS NOT NULL AND NOT starts_with(polname, 'cubegate_guard_') AND polcmd IN ('r', '*') AND polqual IS NOT NULL
                AND EXISTS (SELECT FROM unnest(polroles) g WHERE g = 0 OR pg_has_role(r.oid, g, 'USAGE'))
        ) AS policies
    WHERE r.rolname = $4::text OR ($4 IS NULL AND NOT starts_with(r.rolname, 'pg_'))
),
signed AS (
    SELECT *, bool_or(readable IS NOT NULL) OVER whole AS reads_any,
        -- A filter that may give each role other rows is signed with the role.
        string_agg(format('%s %L %L %L', oid::regclass, readable, row_filter,
            CASE WHEN reads_outside OR row_filter ~* '\m(\w*user|\w*role|\w+_privilege|current_setting|current_schemas?|pg_\w+)\M' THEN role END
        ), ' ') OVER whole AS signature
    FROM access
    WINDOW whole AS (PARTITION BY role, cube ORDER BY position ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)
)
SELECT role, cube, schema_name, table_name, readable, hidden, nullif(row_filter, 'true') AS row_filter, grounds, policies, ruled_as,
    left(encode(sha256(textsend(signature)), 'hex'), 16) AS fingerprint
FROM signed WHERE reads_any OR $4 IS NOT NULL ORDER BY role, cube, position
