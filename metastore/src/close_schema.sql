DO $$
DECLARE
    revocation text;
BEGIN
    FOR revocation IN
        SELECT DISTINCT format('REVOKE ALL ON %s FROM %s CASCADE', object, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'))
        FROM (
            SELECT 'SCHEMA {schema}', nspowner, nspacl FROM pg_namespace WHERE nspname = '{schema}'
            UNION ALL
            SELECT 'TABLE ' || oid::regclass::text, relowner, relacl FROM pg_class
            WHERE relnamespace = '{schema}'::regnamespace
            UNION ALL
            SELECT 'FUNCTION ' || oid::regprocedure::text, proowner, coalesce(proacl, acldefault('f', proowner)) FROM pg_proc
            -- A trigger's WHEN clause calls these two under the writer's role.
            WHERE pronamespace = '{schema}'::regnamespace AND proname !~ '^cubegate_\w+_(gate|seed)$'
        ) AS objects (object, owner, acl), aclexplode(acl)
        WHERE grantee <> owner AND pg_get_userbyid(grantee) <> current_user
            -- The gateway grants and revokes these as the database's owner needs them for pg_dump.
            AND NOT (privilege_type IN ('SELECT', 'USAGE') AND grantee = (SELECT datdba FROM pg_database WHERE datname = current_database()))
    LOOP
        EXECUTE revocation;
    END LOOP;
END
$$
