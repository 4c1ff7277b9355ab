-- Follows view_closure.sql. Describes those relations and the tables $2.
SELECT c.oid, n.oid AS schema_oid, n.nspname::text AS schema, c.relname::text AS name, c.relowner AS owner,
    c.relrowsecurity AS has_row_security, c.relforcerowsecurity AS forces_row_security,
    (c.relkind = 'f' OR c.relhassubclass) AND c.oid <> ALL ($2) AS may_be_foreign,
    c.relkind = 'v' AND c.oid <> ALL ($2) AS is_expandable, cardinality(oids) > {limit} AS is_truncated,
    options.*, columns.*, dependencies.*
FROM relations JOIN pg_class c ON c.oid = ANY (oids || $2) JOIN pg_namespace n ON n.oid = c.relnamespace,
    LATERAL (
        SELECT coalesce(bool_or(option_value::bool) FILTER (WHERE option_name = 'security_invoker'), false),
            coalesce(bool_or(option_value::bool) FILTER (WHERE option_name = 'security_barrier'), false)
        FROM pg_options_to_table(c.reloptions)
    ) options (is_security_invoker, is_security_barrier),
    LATERAL (
        SELECT coalesce(array_agg(attname::text ORDER BY attnum), '{}'), coalesce(array_agg(atttypid ORDER BY attnum), '{}')
        FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND c.relkind = 'v'
    ) columns (column_names, column_types),
    LATERAL (
        SELECT coalesce(array_agg(DISTINCT refobjid) FILTER (WHERE refclassid = 'pg_class'::regclass AND refobjid <> c.oid), '{}'),
            array_remove(coalesce(array_agg((SELECT proname::text FROM pg_proc WHERE oid = refobjid))
                FILTER (WHERE refclassid = 'pg_proc'::regclass), '{}'), NULL),
            coalesce(bool_or(refclassid = 'pg_operator'::regclass), false)
        FROM pg_depend WHERE classid = 'pg_rewrite'::regclass
            AND objid = (SELECT oid FROM pg_rewrite WHERE ev_class = c.oid AND rulename = '_RETURN')
    ) dependencies (dependencies, function_names, has_user_operator)
