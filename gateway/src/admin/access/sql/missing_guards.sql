-- Each table that lacks a guard, or has it for too few roles. It follows guard_input.sql and holders.sql.
required AS (
    SELECT guard_name, secret, is_on_target, min(guard_index) AS guard_index, array_agg(DISTINCT role_oid) AS roles
    FROM guard g JOIN target t USING (purpose, schema_name, table_name) WHERE g.column_name IS NOT DISTINCT FROM t.column_name
    GROUP BY 1, 2, 3
)
SELECT DISTINCT c.oid, c.oid::regclass::text, guard_index, p.oid IS NOT NULL,
    (SELECT string_agg(DISTINCT role::regrole::text, ', ') FROM unnest(roles || p.polroles) role)
FROM required JOIN holder h USING (secret) JOIN pg_class c ON c.oid = h.oid
    LEFT JOIN pg_policy p ON p.polrelid = c.oid AND p.polname = guard_name
WHERE c.relkind IN ('r', 'p') AND c.relpersistence <> 't' AND (h.purpose = 'column' OR h.is_target = is_on_target)
    AND (p.oid IS NULL OR NOT p.polroles @> roles)
ORDER BY 1, 3
