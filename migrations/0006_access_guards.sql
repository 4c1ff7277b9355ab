-- The members of a rule's role whose own grants FORCE accepted. NULL until a gateway has listed them.
ALTER TABLE access_rule ADD exempt_roles text[];
UPDATE access_rule SET exempt_roles = '{}' WHERE NOT is_forced;

ALTER TABLE access_audit DROP CONSTRAINT access_audit_action_check, ADD CHECK (action IN ('create', 'drop', 'reapply'));
