-- The relations through which each secret in `named` can be read. A secret is a table's rows, or one of its columns.
found AS (
    SELECT named.*, c.oid, c.relowner, c.relacl, c.relrowsecurity, c.relforcerowsecurity, a.attnum, a.attacl,
        format('%I.%I', schema_name, table_name) AS relation,
        CASE WHEN purpose = 'column' THEN format('column %I of', column_name) ELSE 'every row of' END
            || format(' %I.%I', schema_name, table_name) AS secret
    FROM named
        LEFT JOIN (pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace) ON n.nspname = schema_name AND c.relname = table_name
        LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attname = column_name
),
target AS (SELECT * FROM found WHERE (purpose = 'rows' AND oid IS NOT NULL) OR attnum IS NOT NULL),
-- Partitions and children, then parents: each has grants and policies of its own.
descendant (root, oid) AS (
    SELECT oid, oid FROM target UNION SELECT root, inhrelid FROM descendant JOIN pg_inherits ON inhparent = oid
),
relative (root, oid) AS (
    SELECT * FROM descendant UNION SELECT root, inhparent FROM relative JOIN pg_inherits ON inhrelid = oid
),
holder AS (
    SELECT t.secret, t.purpose, k.oid, k.oid = t.oid AS is_target, a.attnum
    FROM target t JOIN relative k ON k.root = t.oid LEFT JOIN pg_attribute a ON a.attrelid = k.oid AND a.attname = t.column_name
    WHERE t.purpose = 'rows' OR a.attnum IS NOT NULL
),
view_source AS NOT MATERIALIZED (
    SELECT v.oid, v.relkind, v.relowner, d.refobjid AS source, d.refobjsubid AS attnum, w.ev_action,
        coalesce((SELECT option_value::bool FROM pg_options_to_table(v.reloptions) WHERE option_name = 'security_invoker'), false) AS is_invoker
    FROM pg_depend d JOIN pg_rewrite w ON w.oid = d.objid JOIN pg_class v ON v.oid = w.ev_class
    WHERE d.classid = 'pg_rewrite'::regclass AND d.refclassid = 'pg_class'::regclass AND w.ev_type = '1' AND v.oid <> d.refobjid
),
-- The views above a secret. `read_as` is the role whose rights read the table: NULL for the invoker, 0 for stored rows.
above (secret, oid, is_invoker, read_as) AS (
    SELECT h.secret, v.oid, v.is_invoker, CASE WHEN v.relkind = 'm' THEN 0 WHEN NOT v.is_invoker THEN v.relowner END
    FROM holder h JOIN view_source v ON v.source = h.oid
    -- No dependency records a whole-row reference.
    WHERE h.purpose = 'rows' OR v.attnum = h.attnum OR v.ev_action::text LIKE '%:varattno 0 %'
    UNION
    SELECT secret, v.oid, v.is_invoker, CASE WHEN v.relkind = 'm' THEN 0 ELSE read_as END
    FROM above JOIN view_source v ON v.source = above.oid
)
