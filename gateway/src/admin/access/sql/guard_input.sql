-- A row for each secret of each guard in the JSON array `{guards}`. It precedes holders.sql.
WITH RECURSIVE guard AS (
    SELECT g.*, r.oid AS role_oid
    FROM json_to_recordset({guards}) AS g (guard_index int, rule_index int, guard_name name, role_name name, exempt_roles name[],
            purpose text, is_on_target bool, schema_name name, table_name name, column_name name)
        JOIN pg_roles r ON r.rolname = role_name
),
named AS (SELECT DISTINCT purpose, schema_name, table_name, column_name FROM guard),
