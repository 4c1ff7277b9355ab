-- Changes whenever a statement could mean something else that uses no function, collation or type but those named $1.
-- A name that only a built-in has adds nothing, unless its privileges were changed.
SELECT sha256(
    array_send(ARRAY(
        SELECT unnest(ARRAY[version, (SELECT xmin FROM pg_namespace WHERE oid = namespace)]) FROM (
            SELECT oid, xmin, pronamespace FROM pg_proc WHERE proname = ANY ($1) AND (oid >= 16384 OR proacl IS NOT NULL)
            UNION ALL SELECT oid, xmin, collnamespace FROM pg_collation WHERE collname = ANY ($1) AND oid >= 16384
            UNION ALL SELECT oid, xmin, typnamespace FROM pg_type WHERE typname = ANY ($1) AND oid >= 16384
            UNION ALL SELECT oid, unnest(ARRAY[xmin, (SELECT xmin FROM pg_proc WHERE oid = oprcode)]), oprnamespace
                FROM pg_operator WHERE oid >= 16384
        ) objects (oid, version, namespace)
        WHERE NOT pg_is_other_temp_schema(namespace) AND namespace <> pg_my_temp_schema()
        ORDER BY oid, version::text
    ))
    || array_send(ARRAY(SELECT xmin FROM pg_cast WHERE oid >= 16384 AND (castsource < 16384 OR casttarget < 16384) ORDER BY oid))
)
