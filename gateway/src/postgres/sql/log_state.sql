-- The log named $1 of the table $2, whose functions are named $3.
SELECT log.oid,
    ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = log.oid AND attname ~ '^[on]\d') AS columns,
    -- Renaming a table rewrites its row type. The trigger is the one that notices deletions from the log.
    (SELECT concat_ws(' ', log.relfilenode, r.xmin, t.xmin) FROM pg_type r, pg_trigger t
        WHERE r.oid = log.reltype AND t.tgrelid = log.oid AND t.tgname = 'reset_epochs' AND t.tgenabled = 'A'
            AND has_table_privilege(log.oid, 'SELECT')) AS identity,
    coalesce(log.relrowsecurity, false) AS has_row_security,
    coalesce((SELECT relrowsecurity FROM pg_class WHERE oid = $2), false) AS needs_row_security,
    ({intact_function_count}) AS intact_function_count,
    ARRAY(SELECT prosrc FROM pg_proc WHERE pronamespace = to_regnamespace('cubegate_tracking') AND proname = ANY ($3)) AS bodies
FROM (SELECT) AS one
LEFT JOIN pg_class log ON log.relnamespace = to_regnamespace('cubegate_tracking') AND log.relname = $1
