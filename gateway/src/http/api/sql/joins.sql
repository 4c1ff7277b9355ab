WITH declared AS (
    SELECT k.confrelid AS lookup, names.*
    FROM pg_constraint k CROSS JOIN LATERAL (
        SELECT array_agg(own.attname ORDER BY pair.n) AS columns,
            array_agg(other.attname ORDER BY pair.n) AS lookup_columns
        FROM unnest(k.conkey, k.confkey) WITH ORDINALITY AS pair (own, other, n)
            JOIN pg_attribute own ON (own.attrelid, own.attnum) = (k.conrelid, pair.own)
            JOIN pg_attribute other ON (other.attrelid, other.attnum) = (k.confrelid, pair.other)
    ) AS names
    WHERE k.conrelid = $1 AND k.contype = 'f'
),
-- Warehouses seldom declare foreign keys. A column is taken to refer to a unique key of its kind of type when it has
-- the key's name (lo_custkey and c_custkey, apart from a short prefix) or the table's (store_id and stores.id), or
-- when both are named as dates (lo_orderdate and d_datekey).
guessed AS (
    SELECT c.oid AS lookup, ARRAY[own.attname] AS columns, ARRAY[other.attname] AS lookup_columns
    FROM pg_index i
        JOIN pg_class c ON c.oid = i.indrelid
        JOIN pg_attribute other ON (other.attrelid, other.attnum) = (c.oid, i.indkey[0])
        JOIN pg_type other_type ON other_type.oid = other.atttypid
        JOIN pg_attribute own ON own.attrelid = $1 AND own.attnum > 0 AND NOT own.attisdropped
        JOIN pg_type own_type ON own_type.oid = own.atttypid AND own_type.typcategory = other_type.typcategory
        CROSS JOIN regexp_replace(lower(own.attname), '^[a-z]{1,2}_', '') AS own_name
        CROSS JOIN regexp_replace(lower(other.attname), '^[a-z]{1,2}_', '') AS key_name
        CROSS JOIN regexp_replace(lower(c.relname), '^dim_?|_?dim$', '', 'g') AS table_name
        CROSS JOIN regexp_replace(own_name, '_?(id|key|sk|code)$', '') AS stem
    WHERE i.indisunique AND i.indpred IS NULL AND i.indnkeyatts = 1 AND c.oid <> $1
        AND c.relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = $1)
        AND (
            own_name = key_name AND stem <> ''
            OR table_name IN (stem, stem || 's', stem || 'es', regexp_replace(stem, 'y$', 'ies'))
            OR stem ~ '(date|day)$' AND table_name IN ('date', 'dates', 'day', 'days', 'calendar')
        )
        AND NOT EXISTS (SELECT FROM declared WHERE own.attname = ANY (declared.columns))
)
SELECT lookup::int8, to_json(columns) AS columns, to_json(lookup_columns) AS lookup_columns, is_foreign_key
FROM (SELECT *, true AS is_foreign_key FROM declared UNION SELECT *, false FROM guessed) AS joins
    JOIN pg_class c ON c.oid = lookup
WHERE NOT c.relispartition AND has_any_column_privilege(c.oid, 'SELECT')
ORDER BY is_foreign_key DESC, c.relname, joins.columns
