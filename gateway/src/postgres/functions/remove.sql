DO $$
DECLARE
    object record;
BEGIN
    FOR object IN {routines} ORDER BY prokind LOOP
        EXECUTE format('DROP ROUTINE %s', object.oid);
    END LOOP;
    FOR object IN SELECT oid::regtype FROM pg_type
        WHERE typnamespace = to_regnamespace('public') AND starts_with(typname, 'cubegate_{name}_state')
    LOOP
        EXECUTE format('DROP TYPE %s', object.oid);
    END LOOP;
END
$$;
