-- The type $1 with the modifier $2, and the collation $3.
SELECT t.typtype = 'e' AS is_enum,
    t.typcollation <> 0 AS is_collatable,
    format('%s.%I%s', t.typnamespace::regnamespace, t.typname,
        CASE WHEN $2::int4 >= 0 AND t.typcategory NOT IN ('T', 'A') THEN substring(format_type(t.oid, $2) FROM '\([-0-9,]+\)') END
    ) AS type_sql,
    c.collnamespace::regnamespace::text || '.' || quote_ident(c.collname) AS collation_sql,
    c.collisdeterministic AS is_deterministic,
    getdatabaseencoding() = 'UTF8'
        AND (provider = 'b' OR provider = 'c' AND lower(locale) IN ('c', 'posix', 'c.utf8', 'c.utf-8')) AS is_bytewise
FROM pg_type t
LEFT JOIN pg_collation c ON c.oid = $3
JOIN pg_database d ON d.datname = current_database(), LATERAL (
    SELECT CASE c.collprovider WHEN 'd' THEN d.datlocprovider::text ELSE c.collprovider::text END,
        CASE c.collprovider WHEN 'd' THEN d.datcollate::text ELSE c.collcollate::text END
) AS effective (provider, locale)
WHERE t.oid = $1
