-- Changes with the attributes and memberships of the role {role}, and of every role that it belongs to.
WITH RECURSIVE reached (oid, version) AS (
    SELECT unnest(ARRAY[{role}, 'pg_database_owner'::regrole::oid]), ''
    UNION
    SELECT m.* FROM reached, LATERAL (SELECT roleid, xmin::text FROM pg_auth_members WHERE member = reached.oid OFFSET 0) m
)
SELECT sha256(array_send(ARRAY(
    SELECT concat(reached, (SELECT ROW(rolname, rolsuper, rolinherit, rolbypassrls) FROM pg_roles WHERE oid = reached.oid))
    FROM reached ORDER BY oid, version
)))
