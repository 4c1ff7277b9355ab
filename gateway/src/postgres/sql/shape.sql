-- What a definition's names mean now. $1 holds its tables, $2 and $3 the columns that it uses, $4 the enums that it
-- yields, $5 the user-defined functions that it may call, $6 the relations related to its tables, and $7 the database.
-- The digest is stored with each build, so a change to its text rebuilds every cube.
WITH RECURSIVE reached (oid) AS (
    SELECT unnest($1::oid[])
    UNION
    SELECT d.refobjid
    FROM reached JOIN pg_rewrite r ON r.ev_class = reached.oid AND r.ev_type = '1'
    JOIN pg_depend d ON d.classid = r.tableoid AND d.objid = r.oid AND d.refclassid = 'pg_class'::regclass
), used AS (
    SELECT a.* FROM unnest($2::oid[], $3::text[]) AS u (relation, name)
    JOIN pg_attribute a ON a.attrelid = u.relation AND a.attname = u.name::name
), type (oid) AS (
    SELECT atttypid FROM used UNION SELECT unnest($4::oid[])
    UNION
    SELECT unnest(ARRAY[typbasetype, typelem]
        || ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0)
        || ARRAY(SELECT rngsubtype FROM pg_range WHERE type.oid IN (rngtypid, rngmultitypid)))
    FROM type JOIN pg_type USING (oid)
), composite (oid) AS (
    SELECT typrelid FROM type JOIN pg_type USING (oid) WHERE typrelid <> 0
), fact (text) AS (
    SELECT concat_ws(' ', 'relation', c.oid, c.relkind, c.relrowsecurity AND (c.oid <> ALL ($1) OR has_view),
        (SELECT ev_action FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '1'))
    FROM reached JOIN pg_class c USING (oid),
        (SELECT bool_or(relkind = 'v') FROM pg_class WHERE oid = ANY ($1)) AS views (has_view)
    UNION ALL
    SELECT concat_ws(' ', 'mapping', umid) FROM pg_user_mappings
    WHERE srvid IN (SELECT ftserver FROM pg_foreign_table WHERE ftrelid = ANY ($6) OR ftrelid IN (TABLE reached))
    UNION ALL
    SELECT concat_ws(' ', 'column', attrelid, attname, attnum, atttypid::regtype, atttypid, atttypmod, attcollation,
        (SELECT oid FROM pg_attrdef WHERE attgenerated <> '' AND adrelid = attrelid AND adnum = attnum))
    FROM used
    UNION ALL
    SELECT concat_ws(' ', 'field', attrelid, attnum, atttypid) FROM pg_attribute WHERE attrelid IN (TABLE composite)
    UNION ALL
    SELECT concat_ws(' ', 'label', oid, xmin) FROM pg_enum WHERE enumtypid IN (TABLE type)
    UNION ALL
    SELECT concat_ws(' ', 'routine', oid, proname, provolatile, proisstrict, proconfig, proargdefaults, concat(prosrc, prosqlbody))
    FROM pg_proc WHERE oid = ANY ($5::oid[])
)
SELECT sha256(textsend(concat_ws(E'\n', $7::text, $1, (SELECT string_agg(text, E'\n' ORDER BY text COLLATE "C") FROM fact)))) AS shape,
    ARRAY(TABLE reached UNION TABLE composite ORDER BY 1) AS reached,
    ARRAY(SELECT oid FROM type WHERE oid >= 16384 ORDER BY 1) AS types
