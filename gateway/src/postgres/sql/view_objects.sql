-- Follows view_closure.sql. Lists those relations, the other user-defined objects whose names their definitions print, the
-- schemas of both, and the owners of the views.
SELECT oids, objects,
    ARRAY(SELECT relnamespace FROM pg_class WHERE oid = ANY (oids)
        UNION SELECT pronamespace FROM pg_proc WHERE oid = ANY (objects)
        UNION SELECT collnamespace FROM pg_collation WHERE oid = ANY (objects)
        UNION SELECT typnamespace FROM pg_type WHERE oid = ANY (objects)),
    ARRAY(SELECT DISTINCT relowner FROM pg_class WHERE oid = ANY (oids) AND relkind = 'v' ORDER BY 1)
FROM relations, LATERAL (
    SELECT ARRAY(
        SELECT DISTINCT object FROM pg_depend,
            unnest(ARRAY[refobjid, (SELECT nullif(typelem, 0) FROM pg_type WHERE oid = refobjid)]) AS object
        WHERE classid = 'pg_rewrite'::regclass AND refclassid <> 'pg_class'::regclass AND object IS NOT NULL
            AND objid = ANY (ARRAY(SELECT oid FROM pg_rewrite WHERE ev_class = ANY (oids))))
    OFFSET 0
) dependencies (objects)
OFFSET 0
