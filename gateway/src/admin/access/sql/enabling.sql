-- Findings about turning row security on for the table in `input`, as rows of (is_forceable, cause, fix, is_minor). The
-- policy that allows all keeps other roles' rows, but PostgreSQL refuses COPY FROM and pg_dump to whoever is subject to any
-- policy. A finding is minor when it concerns only readers that are not set up to back up the database.
SELECT false, format('policy %I on %s is not in force, and turning row security on would change that', polname, polrelid::regclass),
    format('Drop the policy, or run ALTER TABLE %s ENABLE ROW LEVEL SECURITY first.', polrelid::regclass), false
FROM input JOIN pg_policy ON polrelid = table_oid
WHERE NOT starts_with(polname, 'cubegate_')
UNION ALL
SELECT false, format('the policies of a rule read %s, which not every role may read', catalog), format('Run GRANT SELECT ON %s TO PUBLIC.', catalog), false
FROM unnest('{pg_policy, pg_attribute}'::text[]) catalog WHERE NOT has_table_privilege('public', catalog, 'SELECT')
UNION ALL
SELECT true, format('row security on %s breaks %s for %s', c.oid::regclass, work, string_agg(quote_ident(r.rolname), ', ' ORDER BY r.rolname)),
    format('Give BYPASSRLS to the roles that need %s, or have them use %s.', work, alternative),
    work = 'pg_dump' AND NOT bool_or(pg_has_role(r.oid, 'pg_read_all_data', 'USAGE') OR pg_has_role(r.oid, c.relowner, 'USAGE'))
FROM input JOIN pg_class c ON c.oid = table_oid JOIN pg_roles ruled ON ruled.rolname = role_name, pg_roles r,
    LATERAL (VALUES
        ('COPY FROM', 'INSERT', has_any_column_privilege(r.oid, c.oid, 'INSERT')),
        ('pg_dump', '--enable-row-security', has_table_privilege(r.oid, c.oid, 'SELECT'))
    ) AS uses (work, alternative, is_allowed)
WHERE is_allowed AND NOT (r.rolsuper OR r.rolbypassrls OR pg_has_role(r.oid, ruled.oid, 'USAGE'))
    AND (c.relforcerowsecurity OR NOT pg_has_role(r.oid, c.relowner, 'USAGE'))
    -- A group does nothing but through its members.
    AND EXISTS (SELECT FROM pg_roles m WHERE m.rolcanlogin AND NOT m.rolsuper AND m.oid <> ruled.oid
        AND (m.oid = r.oid OR (pg_has_role(m.oid, r.oid, 'MEMBER') AND NOT pg_has_role(m.oid, r.oid, 'USAGE'))))
GROUP BY c.oid, work, alternative
