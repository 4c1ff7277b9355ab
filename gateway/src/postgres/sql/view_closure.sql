-- The views named $1 and every relation that they read, as `relations`. It ends one row past {limit}.
WITH RECURSIVE closure (oid, is_view) AS (
    SELECT oid, true FROM pg_class WHERE relname = ANY ($1) AND relkind = 'v' AND relpersistence <> 't'
    UNION
    SELECT dependency.* FROM closure, LATERAL (
        SELECT c.oid, c.relkind = 'v' FROM pg_class c WHERE c.oid = ANY (ARRAY(
            SELECT refobjid FROM pg_depend
            WHERE classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass
                AND objid = (SELECT oid FROM pg_rewrite WHERE ev_class = closure.oid AND rulename = '_RETURN')))
        OFFSET 0
    ) dependency WHERE closure.is_view
), relations AS MATERIALIZED (
    SELECT ARRAY(SELECT oid FROM closure LIMIT {limit} + 1) AS oids
)
