-- pg_dump fails on a table that it cannot read. So the database's owner may read the gateway's tables, for as long as it
-- may read every other table: they then tell it nothing about the data that it could not find out itself.
DO $$
DECLARE
    owner oid := (SELECT datdba FROM pg_database WHERE datname = current_database());
    schemas oid[] := ARRAY(SELECT oid FROM pg_namespace
        WHERE nspname IN ('cubegate', 'cubegate_tracking') AND pg_has_role(nspowner, 'USAGE') AND NOT pg_has_role(owner, nspowner, 'USAGE'));
    may_dump boolean;
    schema regnamespace;
BEGIN
    IF schemas = '{}' OR pg_is_in_recovery() OR pg_has_role(owner, 'pg_read_all_data', 'USAGE') THEN
        RETURN;
    END IF;
    may_dump := NOT EXISTS (SELECT FROM pg_class
        WHERE oid >= 16384 AND relkind IN ('r', 'p') AND relpersistence <> 't' AND relnamespace <> ALL (schemas)
            AND relnamespace IS DISTINCT FROM to_regnamespace('cubegate') AND (NOT has_table_privilege(owner, oid, 'SELECT')
                OR relrowsecurity AND (relforcerowsecurity OR NOT pg_has_role(owner, relowner, 'USAGE'))
                    AND NOT (SELECT rolbypassrls FROM pg_roles r WHERE r.oid = owner)));
    FOR schema IN SELECT DISTINCT relnamespace FROM pg_class
        WHERE relnamespace = ANY (schemas) AND CASE WHEN relkind IN ('r', 'S') THEN has_table_privilege(owner, oid, 'SELECT') <> may_dump END
    LOOP
        EXECUTE format('%1$s USAGE ON SCHEMA %2$s %3$s; %1$s SELECT ON ALL TABLES IN SCHEMA %2$s %3$s; %1$s SELECT ON ALL SEQUENCES IN SCHEMA %2$s %3$s',
            CASE WHEN may_dump THEN 'GRANT' ELSE 'REVOKE' END, schema, CASE WHEN may_dump THEN 'TO ' ELSE 'FROM ' END || owner::regrole);
    END LOOP;
END
$$;
