-- The functions $1, the output functions of the types $2 and the input functions of the types $3,
-- each with what keeps it from being immutable.
SELECT p.proname AS name, p.oid::regprocedure::text AS signature, p.oid >= 16384 AS is_users,
    CASE
        -- The catalog calls these three immutable, but extra_float_digits and bytea_output change what they print.
        WHEN cause IS NOT NULL AND (p.provolatile <> 'i' OR p.proname IN ('float4out', 'float8out', 'byteaout'))
            THEN cause || ', which depends on settings'
        WHEN p.provolatile <> 'i'
            THEN format('calls %s, which is %s', p.oid::regprocedure, CASE p.provolatile WHEN 's' THEN 'stable' ELSE 'volatile' END)
    END AS impurity
FROM (
    SELECT unnest($1::oid[]), NULL
    UNION ALL
    -- An array is printed by the output function of its elements.
    SELECT coalesce(e.typoutput, t.typoutput)::oid, format('converts %s to text', t.oid::regtype)
    FROM pg_type t LEFT JOIN pg_type e ON e.typarray = t.oid WHERE t.oid = ANY ($2::oid[])
    UNION ALL
    SELECT typinput::oid, format('converts text to %s', oid::regtype) FROM pg_type WHERE oid = ANY ($3::oid[])
) AS calls (function, cause)
JOIN pg_proc p ON p.oid = function
