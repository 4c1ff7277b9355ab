-- Why the rule in `input` does not hold, as rows of (is_forceable, cause, fix, member). It follows holders.sql. `named` has
-- the table whose rows the rule filters, each column that it hides, and each lookup that its policy must see whole.
ruled AS (SELECT r.* FROM pg_roles r JOIN input ON r.rolname = role_name),
policy AS (SELECT p.* FROM input, target t JOIN pg_policy p ON p.polrelid = t.oid WHERE purpose = 'rows' AND polname = policy_name),
-- The role, the roles that it can become, and the roles that inherit the rule from it.
reader AS (
    SELECT r.*, tie, CASE tie WHEN 'member' THEN r.rolname END AS member, CASE tie
        WHEN 'self' THEN format('role %I', r.rolname)
        WHEN 'group' THEN format('role %I can SET ROLE to %I, which', ruled.rolname, r.rolname)
        ELSE format('role %I, a member of %I,', r.rolname, ruled.rolname) END AS who,
        CASE tie WHEN 'group' THEN format('Put the rule on %I, or revoke that role from %I.', r.rolname, ruled.rolname) END AS group_fix
    FROM ruled, pg_roles r, LATERAL (SELECT CASE
        WHEN r.oid = ruled.oid THEN 'self'
        WHEN ruled.rolsuper THEN NULL
        WHEN pg_has_role(ruled.oid, r.oid, CASE WHEN current_setting('server_version_num')::int < 160000 THEN 'MEMBER' ELSE 'SET' END) THEN 'group'
        WHEN pg_has_role(r.oid, ruled.oid, 'USAGE') AND NOT r.rolsuper THEN 'member' END) AS ties (tie)
    WHERE tie IS NOT NULL
),
finding (rank, is_forceable, member, cause, fix) AS (
    SELECT 1, false, NULL::name, format('role %I does not exist', role_name), 'Drop the rule.' FROM input WHERE NOT EXISTS (TABLE ruled)
    UNION ALL
    SELECT 1, false, NULL, format('%s does not exist', CASE WHEN oid IS NULL THEN relation ELSE secret END), 'Drop the rule and create it again.'
    FROM found WHERE oid IS NULL OR (purpose = 'column' AND attnum IS NULL)
    UNION ALL
    SELECT 1, false, NULL, format('row security is off for %s', relation), format('Run ALTER TABLE %s ENABLE ROW LEVEL SECURITY.', relation)
    FROM target WHERE purpose = 'rows' AND NOT relrowsecurity
    UNION ALL
    SELECT 1, false, NULL, format('policy %I on %s has been %s', policy_name, relation, CASE WHEN p.oid IS NULL THEN 'dropped' ELSE 'changed' END),
        'Drop the rule and create it again.'
    FROM input, ruled, target LEFT JOIN policy p ON true
    WHERE purpose = 'rows'
        AND (pg_get_expr(polqual, polrelid), polroles, polpermissive, polcmd) IS DISTINCT FROM (condition, ARRAY[ruled.oid], false, '*'::"char")
    UNION ALL
    SELECT 2, tie = 'member', NULL, format('%s %s', who, power), coalesce(group_fix, fix)
    FROM reader r, target t, LATERAL (VALUES
        (r.rolsuper, 'is a superuser', 'No policy or grant binds a superuser. Use another role.'),
        (NOT r.rolsuper AND pg_has_role(r.oid, t.relowner, 'USAGE'), format('has the rights of the owner of %s', relation),
            format('Give the table an owner that %I is not a member of.', r.rolname)),
        (NOT r.rolsuper AND r.rolbypassrls AND purpose = 'rows' AND (tie = 'self' OR has_any_column_privilege(r.oid, t.oid, 'SELECT')),
            'has BYPASSRLS', format('Run ALTER ROLE %I NOBYPASSRLS.', r.rolname))
    ) AS powers (has_it, power, fix)
    WHERE has_it
    UNION ALL
    SELECT 3, tie <> 'self', member, format('%s can read %s through a grant to %s', who, secret, grantee),
        coalesce(group_fix, format('Revoke that grant%s, or put the rule on the role that has it.', grantor))
    FROM reader r, target t, LATERAL (
        SELECT coalesce(nullif(acl.grantee, 0)::regrole::text, 'PUBLIC'),
            CASE WHEN acl.grantor <> t.relowner THEN format(' as %s, who made it', acl.grantor::regrole) END
        FROM aclexplode(nullif(coalesce(t.relacl, '{}') || t.attacl, '{}')) acl
        WHERE privilege_type = 'SELECT' AND (acl.grantee = 0 OR pg_has_role(r.oid, acl.grantee, 'USAGE'))
        UNION SELECT 'pg_read_all_data', NULL WHERE pg_has_role(r.oid, 'pg_read_all_data', 'USAGE')
    ) AS grants (grantee, grantor)
    WHERE purpose = 'column' AND NOT pg_has_role(r.oid, t.relowner, 'USAGE')
    UNION ALL
    SELECT 3, true, NULL, format('%s can read %s', who, secret), group_fix
    FROM reader r, target t WHERE purpose = 'rows' AND tie = 'group' AND has_any_column_privilege(r.oid, t.oid, 'SELECT')
    UNION ALL
    SELECT 4, tie <> 'self', member, format('%s can read %s through its partition, child or parent %s', who, replace(secret, 'every row', 'hidden rows'), h.oid::regclass),
        format('Revoke SELECT on %s from %I and from the roles that it inherits from.', h.oid::regclass, r.rolname)
    FROM reader r, holder h
    WHERE NOT is_target AND NOT r.rolsuper
        AND coalesce(has_column_privilege(r.oid, h.oid, h.attnum, 'SELECT'), has_any_column_privilege(r.oid, h.oid, 'SELECT'))
    UNION ALL
    SELECT 5, tie <> 'self', member, format('%s can read %s through view %s', who, replace(secret, 'every row', 'hidden rows'), v.oid::regclass),
        format('Revoke SELECT on %s, or have the view that reads the table set security_invoker = on.', v.oid::regclass)
    FROM ruled, reader r, above v WHERE read_as <> ruled.oid AND NOT is_invoker AND NOT r.rolsuper AND has_any_column_privilege(r.oid, v.oid, 'SELECT')
    UNION ALL
    SELECT 6, false, NULL, format('cubes cannot be built, because the service account %I cannot read %s', s.rolname, secret),
        CASE WHEN is_filtered THEN format('Run ALTER ROLE %I BYPASSRLS, or make it a member of the role that owns the table.', s.rolname)
            ELSE format('Run GRANT SELECT ON %s TO %I.', relation, s.rolname) END
    FROM input JOIN pg_roles s ON s.rolname = service_name, target t, LATERAL (
        SELECT t.relrowsecurity AND NOT (s.rolsuper OR s.rolbypassrls OR (pg_has_role(s.oid, t.relowner, 'USAGE') AND NOT t.relforcerowsecurity))
    ) AS security (is_filtered)
    WHERE is_built_from AND (is_filtered OR NOT has_column_privilege(s.oid, t.oid, t.attnum, 'SELECT'))
    UNION ALL
    -- A policy's subquery runs with the privileges of the role that it restricts.
    SELECT 7, false, NULL,
        format('every query of role %I on %s would fail, because policy %I reads column %I of %s, which the role may not read',
            ruled.rolname, p.polrelid::regclass, p.polname, a.attname, a.attrelid::regclass),
        format('Let the role read %I, or filter on a column of the fact table, which may be hidden.', a.attname)
    FROM ruled, pg_policy p
        JOIN pg_depend d ON d.classid = 'pg_policy'::regclass AND d.objid = p.oid AND d.refclassid = 'pg_class'::regclass
        JOIN pg_attribute a ON a.attrelid = d.refobjid AND a.attnum = d.refobjsubid AND a.attrelid <> p.polrelid
    WHERE NOT has_column_privilege(ruled.oid, a.attrelid, a.attnum, 'SELECT') AND p.polcmd IN ('r', '*')
        AND (p.oid IN (SELECT oid FROM policy) OR (a.attrelid, a.attnum) IN (SELECT oid, attnum FROM target))
        AND EXISTS (SELECT FROM unnest(p.polroles) r WHERE r = 0 OR pg_has_role(ruled.oid, r, 'USAGE'))
    UNION ALL
    SELECT 7, false, NULL, format('the predicate has a subquery on %s itself, which a policy cannot run', polrelid::regclass),
        'Keep what the subquery reads in a table of its own.'
    FROM policy WHERE polqual::text LIKE format('%%:relid %s %%', polrelid)
    UNION ALL
    SELECT 8, false, NULL, format('%s has row security, and the predicate would take a row hidden there for a missing one and let its fact rows pass', relation),
        'Write the predicate as what a lookup row must be, with = or IN.'
    FROM found WHERE purpose = 'lookup' AND relrowsecurity
        AND ARRAY(SELECT polname FROM pg_policy WHERE polrelid = found.oid AND NOT starts_with(polname, 'cubegate_guard_')) <> '{cubegate_allow_all}'
    UNION ALL
    SELECT 9, false, NULL, format('policy %I on %s has no effect beside cubegate_allow_all', p.polname, relation),
        format('Run DROP POLICY cubegate_allow_all ON %s.', relation)
    FROM target t JOIN pg_policy p ON p.polrelid = t.oid JOIN pg_policy ours ON ours.polrelid = t.oid AND ours.polname = 'cubegate_allow_all'
    WHERE p.polpermissive AND p.oid <> ours.oid AND starts_with(ours.polqual::text, '{CONST')
)
SELECT is_forceable, cause, fix, coalesce(member::text, '') FROM finding
GROUP BY is_forceable, rank, cause, fix, member ORDER BY is_forceable, rank, cause
