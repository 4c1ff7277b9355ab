DO $$
DECLARE
    functions text[] := ARRAY(SELECT proname FROM pg_proc WHERE pronamespace = to_regnamespace('cubegate_tracking'));
BEGIN
    -- Format version 1 had one log for all tables, and functions for each cube.
    IF NOT EXISTS (SELECT FROM unnest(functions) name WHERE name ~ '^cubegate_[0-9a-f]{16}_') THEN
        DROP TABLE IF EXISTS cubegate_tracking.change_epoch, cubegate_tracking.change_log;
        DROP FUNCTION IF EXISTS cubegate_tracking.reset_epochs();
    END IF;
    IF functions <@ '{reset_epochs}' THEN
        DROP TABLE IF EXISTS cubegate_tracking.cube_epoch;
        -- A DBA may have made the schema for an account that could not make it again.
        IF has_database_privilege(current_database(), 'CREATE') THEN
            DROP SCHEMA IF EXISTS cubegate_tracking;
        END IF;
    END IF;
EXCEPTION WHEN dependent_objects_still_exist THEN
    -- Someone keeps objects of their own here.
    NULL;
END
$$;
