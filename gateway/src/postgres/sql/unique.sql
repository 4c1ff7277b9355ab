-- Whether an index keeps the columns $2 of the table $1 unique under the equality that joins them to the columns $4
-- of the tables $3. A deferrable constraint is enforced by a trigger, which replica sessions do not fire.
WITH key AS (
    SELECT a.attnum, a.attcollation
    FROM unnest($2::text[], $3::oid[], $4::text[]) AS k (name, parent, parent_name)
    JOIN pg_attribute a ON a.attrelid = $1 AND a.attname = k.name::name
    JOIN pg_attribute p ON p.attrelid = k.parent AND p.attname = k.parent_name::name
    WHERE a.attcollation = p.attcollation AND (
        a.atttypid = p.atttypid
        OR ARRAY[a.atttypid, p.atttypid] <@ '{int2, int4, int8, numeric}'::regtype[]::oid[]
        OR ARRAY[a.atttypid, p.atttypid] <@ '{text, varchar}'::regtype[]::oid[])
)
SELECT (SELECT count(*) FROM key) = cardinality($2) AS has_same_equality, EXISTS (
    SELECT FROM pg_index i JOIN pg_class c ON c.oid = i.indrelid
    WHERE i.indrelid = $1 AND i.indisunique AND i.indimmediate AND i.indisvalid AND i.indpred IS NULL
        AND (c.relkind = 'p' OR NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid))
        AND NOT EXISTS (
            SELECT FROM generate_series(0, i.indnkeyatts - 1) AS n
            WHERE (i.indkey[n], i.indcollation[n]) NOT IN (TABLE key))
) AS is_unique
