-- The owners' grants that let a rule's role read a secret, or let one of its members read it through another relation.
-- Changing a hidden row counts too. It follows guard_input.sql and holders.sql.
exposure (secret, oid, attnum, is_target, read_as) AS (
    SELECT secret, oid, attnum, is_target, 0::oid FROM holder WHERE purpose = 'column' OR NOT is_target
    UNION SELECT secret, oid, NULL, false, read_as FROM above WHERE read_as IS NOT NULL AND NOT is_invoker
),
exposing_grant AS MATERIALIZED (
    SELECT DISTINCT e.secret, e.oid, e.is_target, e.read_as, acl.grantee, acl.privilege_type
    FROM exposure e JOIN pg_class c USING (oid), LATERAL (
        SELECT c.relacl UNION ALL SELECT attacl FROM pg_attribute
        WHERE attrelid = c.oid AND attnum = coalesce(e.attnum, attnum) AND attacl IS NOT NULL AND NOT attisdropped
    ) AS acls (list), aclexplode(list) acl
    WHERE privilege_type IN ('SELECT', 'UPDATE', 'DELETE')
        AND grantor = c.relowner AND grantee NOT IN (0, c.relowner) AND pg_has_role(c.relowner, 'USAGE')
)
SELECT DISTINCT rule_index, is_target, e.oid::regclass::text, grantee::regrole::text, privilege_type
FROM exposing_grant e JOIN target t USING (secret) JOIN guard g USING (purpose, schema_name, table_name)
WHERE g.column_name IS NOT DISTINCT FROM t.column_name AND read_as <> role_oid
    AND (privilege_type = 'SELECT' OR purpose = 'rows') AND CASE
    WHEN grantee = role_oid THEN true
    WHEN is_target OR NOT pg_has_role(grantee, role_oid, 'USAGE') THEN false
    ELSE pg_get_userbyid(grantee) <> ALL (exempt_roles) AND NOT pg_has_role(grantee, t.relowner, 'USAGE') END
ORDER BY 1, 2, 3, 4, 5
