-- The triggers that call a tracking function whose name starts with $1, except those on a log.
SELECT t.tgrelid AS oid, format('%I.%I', n.nspname, c.relname) AS relation, t.tgname::text AS name,
    t.tgenabled = 'A' AS is_enabled, t.tgparentid <> 0 AS is_clone, c.relkind = 'p' AS is_partitioned,
    c.relkind <> 'f' AND pg_has_role(c.relowner, 'USAGE') AS can_lock
FROM pg_proc p
JOIN pg_depend d ON d.refclassid = p.tableoid AND d.refobjid = p.oid AND d.classid = 'pg_trigger'::regclass
JOIN pg_trigger t ON t.oid = d.objid
JOIN pg_class c ON c.oid = t.tgrelid AND c.relnamespace <> p.pronamespace
JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE p.pronamespace = to_regnamespace('cubegate_tracking') AND p.proname >= $1::text::name AND p.proname < ($1 || '~')::name
    AND p.prorettype = 'trigger'::regtype
ORDER BY t.tgrelid
