-- Access rules, what they changed in the warehouse, and who changed them.
-- Everything is named rather than referenced: a rule stays in force when its cube is dropped, and names outlast a
-- dump and restore of the warehouse.

CREATE TABLE access_rule (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    cube_name text NOT NULL,
    name text NOT NULL,
    role_name text NOT NULL,
    is_forced boolean NOT NULL,
    created_by text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    UNIQUE (cube_name, name)
);

-- The restrictive policy of a rule that has ROWS.
CREATE TABLE access_policy (
    rule_id bigint PRIMARY KEY REFERENCES access_rule ON DELETE CASCADE,
    schema_name text NOT NULL,
    table_name text NOT NULL,
    name text NOT NULL UNIQUE,
    -- As its author wrote it, and the settings of that session.
    predicate text NOT NULL,
    search_path text[] NOT NULL,
    date_style text NOT NULL,
    time_zone text NOT NULL,
    -- As the warehouse printed it once it was installed.
    condition text NOT NULL
);

-- The lookups in which a missing row can let a fact row pass, so that none of their rows may be hidden from the policy.
CREATE TABLE access_policy_lookup (
    rule_id bigint REFERENCES access_policy ON DELETE CASCADE,
    schema_name text,
    table_name text,
    PRIMARY KEY (rule_id, schema_name, table_name)
);

CREATE TABLE access_hidden_column (
    rule_id bigint REFERENCES access_rule ON DELETE CASCADE,
    schema_name text,
    table_name text,
    column_name text,
    PRIMARY KEY (rule_id, schema_name, table_name, column_name)
);

-- A role's SELECT grants on a table in which rules hide columns from it: those it would have without the rules, and
-- those that the rules left it.
CREATE TABLE access_grant (
    role_name text NOT NULL,
    schema_name text NOT NULL,
    table_name text NOT NULL,
    is_original boolean NOT NULL,
    -- NULL for the whole table.
    column_name text,
    is_grantable boolean NOT NULL
);
CREATE INDEX ON access_grant (role_name, schema_name, table_name);

-- Rows are only ever added.
CREATE TABLE access_audit (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    changed_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- current_user and session_user.
    changed_by text NOT NULL,
    login text NOT NULL,
    action text NOT NULL CHECK (action IN ('create', 'drop')),
    cube_name text NOT NULL,
    rule_name text NOT NULL,
    role_name text NOT NULL,
    -- The statement that creates the rule.
    definition text NOT NULL,
    -- What ran in the warehouse.
    ddl text NOT NULL
);
