-- The user-defined functions named $1 and all user-defined operators, with the overloads of a schema taken together.
WITH routines (name, namespace, volatility, aggregate, returns_set, arguments, is_operator, installed) AS (
    SELECT proname, pronamespace, provolatile, prokind = 'a', proretset, proargtypes::oid[], false, {is_ours}
    FROM pg_proc p WHERE proname = ANY ($1::text[]::name[]) AND oid >= 16384
    UNION ALL
    SELECT oprname, oprnamespace, provolatile, false, false, array_remove(ARRAY[oprleft, oprright], 0), true, false
    FROM pg_operator o JOIN pg_proc p ON p.oid = o.oprcode WHERE o.oid >= 16384
)
SELECT r.name::text, n.nspname::text, max(r.volatility::text), bool_or(r.aggregate), bool_or(r.returns_set), bool_and(r.installed),
    bool_or(takes_built_in_types AND (NOT is_operator OR has_built_in_like_it)) AS competes,
    bool_or(takes_built_in_types) AS takes_built_in_types,
    bool_or(takes_numbers) AS takes_numbers
FROM routines r JOIN pg_namespace n ON n.oid = r.namespace,
    LATERAL (
        -- An extension's routine on nothing but its own types loses to every built-in that fits, even where a built-in
        -- type has an implicit cast to them. So does one with an argument that no built-in type can be passed as.
        -- People often add `min` and `max` of booleans or UUIDs, which cubes do not compute.
        SELECT coalesce(NOT bool_and(is_own AND NOT typispreferred) AND NOT bool_or(is_own AND NOT has_cast), true)
                AND NOT (r.name IN ('min', 'max', 'sum', 'avg') AND r.arguments <@ '{bool, uuid}'::regtype[]::oid[]),
            coalesce(bool_or(typcategory IN ('N', 'P') OR t.oid >= 16384), false)
        FROM pg_type t, LATERAL (
            SELECT t.oid >= 16384 AND typtype IN ('b', 'c', 'r', 'm'),
                EXISTS (SELECT FROM pg_cast WHERE oid >= 16384 AND casttarget = t.oid AND castsource < 16384 AND castcontext = 'i')
        ) AS kinds (is_own, has_cast)
        WHERE t.oid = ANY (r.arguments)
    ) AS types (takes_built_in_types, takes_numbers),
    LATERAL (
        -- Whether the same operands could fit both it and a built-in operator of its name.
        SELECT is_operator AND EXISTS (
            SELECT FROM pg_operator b WHERE b.oprname = r.name AND b.oid < 16384 AND NOT EXISTS (
                SELECT FROM unnest(r.arguments, array_remove(ARRAY[b.oprleft, b.oprright], 0)) AS pair (own, built_in)
                    LEFT JOIN pg_type o ON o.oid = own LEFT JOIN pg_type t ON t.oid = built_in
                WHERE (o.typcategory = t.typcategory OR o.typtype = 'p' OR o.oid >= 16384
                    OR t.typname IN ('any', 'anyelement', 'anycompatible', 'anynonarray', 'anycompatiblenonarray')
                    OR t.typtype = 'p' AND t.typname ~ CASE o.typcategory WHEN 'A' THEN 'array' WHEN 'R' THEN 'range' END
                ) IS NOT TRUE))
    ) AS overlap (has_built_in_like_it)
WHERE NOT pg_is_other_temp_schema(n.oid) AND n.oid <> pg_my_temp_schema()
GROUP BY 1, 2
