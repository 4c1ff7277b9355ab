-- Default privileges may have withheld this.
DO $$
DECLARE
    object record;
BEGIN
    FOR object IN {routines} LOOP
        EXECUTE format('GRANT EXECUTE ON ROUTINE %s TO PUBLIC', object.oid);
    END LOOP;
END
$$;
