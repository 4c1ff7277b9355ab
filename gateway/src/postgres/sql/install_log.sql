DO $$ BEGIN
    IF to_regclass('cubegate_tracking.{log}') IS NULL THEN
        -- Unlogged, so that it is cheap to write and is not replicated. Its size tells whether it has been full.
        CREATE UNLOGGED TABLE cubegate_tracking.{log} (xid xid8 NOT NULL, relation oid NOT NULL, change "char" NOT NULL, position tid,
            new_position tid) WITH (vacuum_truncate = false);
        CREATE INDEX ON cubegate_tracking.{log} (xid);
    ELSIF pg_relation_size('cubegate_tracking.{log}') >= {max_bytes} THEN
        TRUNCATE cubegate_tracking.{log};
    END IF;
    IF EXISTS (SELECT FROM pg_attribute WHERE attrelid = 'cubegate_tracking.{log}'::regclass
        AND attname ~ '^[on]\d' AND attname <> ALL ('{{columns}}'))
    THEN
        RAISE serialization_failure USING MESSAGE = 'another cube has added columns to {log}';
    END IF;
    -- Writes may have been missed while a function was edited.
    IF ({intact_function_count}) <> {function_count} THEN
        DELETE FROM cubegate_tracking.cube_epoch WHERE '{log}' = ANY (logs);
    END IF;
END $$;
