-- Why the relation $1, which reads the relations $2, may show each role different rows.
WITH RECURSIVE reached (oid) AS (
    SELECT unnest($1::oid[] || $2::oid[])
    UNION
    SELECT inhrelid FROM reached JOIN pg_inherits ON inhparent = reached.oid
)
SELECT cause
FROM reached JOIN pg_class c USING (oid), LATERAL (
    SELECT CASE
        WHEN c.relrowsecurity AND c.oid = ANY ($2) THEN format('%s has row security', c.oid::regclass)
        WHEN c.oid < 16384 THEN format('%s is part of the system', c.oid::regclass)
        WHEN (SELECT count(*) FROM pg_foreign_table JOIN pg_user_mappings ON srvid = ftserver WHERE ftrelid = c.oid) > 1
            THEN format('the server of %s has several user mappings', c.oid::regclass)
    END
) AS found (cause)
WHERE cause IS NOT NULL
LIMIT 1
