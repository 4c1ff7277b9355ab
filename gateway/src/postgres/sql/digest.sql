-- Changes whenever a catalog row does that bears on one cube's tables: a new row version has a new xmin. Every scan is
-- by key, so the cost does not depend on other objects. The parameters are the fields of `WatchedObjects`, in order.
-- A sum of hashes does not depend on the order of the rows, which differs between plans.
SELECT sha256(
    numeric_send(coalesce(sum(hash_array_extended(ARRAY[xmin], 0)), 0))
    -- Only superusers may read the table behind this view.
    || array_send(ARRAY(SELECT umid FROM pg_user_mappings WHERE srvid = ANY ($8) AND cardinality($8) > 0 ORDER BY 1))
    || boolsend(pg_is_in_recovery())
)
FROM (
    SELECT xmin FROM pg_class WHERE oid = ANY ($1)
    UNION ALL SELECT unnest(ARRAY[xmin, (SELECT xmin FROM pg_namespace WHERE oid = relnamespace)]) FROM pg_class
        WHERE relname = ANY ($3) AND relpersistence <> 't'
    -- Dropping a field of a composite type leaves its row of pg_class as it was.
    UNION ALL SELECT xmin FROM pg_attribute WHERE attrelid = ANY ($2) AND attnum > 0
    UNION ALL SELECT xmin FROM pg_index WHERE indrelid = ANY ($2)
    UNION ALL SELECT xmin FROM pg_policy WHERE polrelid = ANY ($2)
    UNION ALL SELECT xmin FROM pg_rewrite WHERE ev_class = ANY ($2)
    UNION ALL SELECT xmin FROM pg_inherits WHERE inhparent = ANY ($1)
    UNION ALL SELECT xmin FROM pg_inherits WHERE inhrelid = ANY ($1)
    UNION ALL SELECT xmin FROM pg_trigger WHERE tgrelid = ANY ($1)
    UNION ALL SELECT xmin FROM pg_subscription_rel WHERE srrelid = ANY ($1)
    UNION ALL SELECT xmin FROM pg_enum WHERE enumtypid = ANY ($4)
    UNION ALL SELECT xmin FROM pg_type WHERE oid = ANY ($4)
    UNION ALL SELECT xmin FROM pg_collation WHERE oid = ANY ($5)
    UNION ALL SELECT xmin FROM pg_proc WHERE oid = ANY ($6)
    UNION ALL SELECT xmin FROM pg_proc WHERE proname = ANY ($7) AND oid >= 16384
        AND NOT pg_is_other_temp_schema(pronamespace) AND pronamespace <> pg_my_temp_schema()
    UNION ALL SELECT xmin FROM pg_operator WHERE oprname = ANY ($7) AND oid >= 16384
    UNION ALL SELECT xmin FROM pg_foreign_table WHERE ftrelid = ANY ($1)
    UNION ALL SELECT xmin FROM pg_database WHERE datname = current_database()
) versions
