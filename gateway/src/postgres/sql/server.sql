-- What tracking depends on beyond a cube's own tables.
SELECT pg_is_in_recovery() AS is_standby,
    d.oid::text AS database,
    has_function_privilege('pg_control_system()', 'EXECUTE') AS may_read_system_identifier,
    -- Renaming a table rewrites its row type. While the schema has another name, the triggers log nothing.
    (SELECT concat_ws(' ', c.relfilenode, r.xmin, n.xmin)
        FROM pg_namespace n JOIN pg_class c ON c.relnamespace = n.oid JOIN pg_type r ON r.oid = c.reltype
        WHERE n.nspname = 'cubegate_tracking' AND c.relname = 'cube_epoch' AND NOT pg_is_in_recovery()
            AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')) AS epoch_table,
    to_regnamespace('cubegate_tracking') IS NOT NULL OR has_database_privilege(d.oid, 'CREATE') AS may_install,
    EXISTS (SELECT FROM pg_class WHERE relname = 'hypertable' AND relnamespace = to_regnamespace('_timescaledb_catalog')) AS has_timescaledb,
    to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL AS has_citus,
    ({role_digest}) AS role_digest
FROM pg_database d
WHERE d.datname = current_database()
