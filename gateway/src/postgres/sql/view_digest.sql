-- Changes when a view gains or loses one of the names $1, and with the catalog rows of the objects in `watched`, whose
-- columns are those of view_objects.sql. So while it is unchanged, those are still all that the views depend on.
SELECT sha256(
    numeric_send(coalesce((
        SELECT sum(hash_array_extended(ARRAY[xmin], 0)) FROM (
            SELECT xmin FROM pg_class WHERE relname = ANY ($1) AND relkind = 'v' AND relpersistence <> 't'
            UNION ALL SELECT xmin FROM pg_class WHERE oid = ANY (relations)
            UNION ALL SELECT xmin FROM pg_attribute WHERE attrelid = ANY (relations) AND attnum > 0
            UNION ALL SELECT xmin FROM pg_rewrite WHERE ev_class = ANY (relations)
            UNION ALL SELECT xmin FROM pg_namespace WHERE oid = ANY (schemas)
            UNION ALL SELECT xmin FROM pg_proc WHERE oid = ANY (objects)
            UNION ALL SELECT xmin FROM pg_collation WHERE oid = ANY (objects)
            UNION ALL SELECT xmin FROM pg_type WHERE oid = ANY (objects)
            UNION ALL SELECT xmin FROM pg_enum WHERE enumtypid = ANY (objects)
        ) versions
    ), 0))
    || array_send(ARRAY(SELECT ({role_digest}
    ) FROM unnest(owners) AS owner))
), watched.*
FROM ({watched}
) watched (relations, objects, schemas, owners)
