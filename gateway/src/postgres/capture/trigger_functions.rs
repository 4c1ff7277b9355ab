//! Generates the functions that write a table's log.
//!
//! A trigger must never cause a write to fail. Code that depends on the table's columns runs in an exception block that
//! falls back to "any row changed". The log is written outside that block, so the insert consumes no subtransaction ID.
//! The functions that run for each write set no `search_path`, which is slow, and qualify every name instead.
//!
//! Two functions are declared immutable although they are not, so that PostgreSQL evaluates them once: `check` for each
//! plan, which DDL on the table invalidates, and `seed` for each statement.

use cubegate_engine::lexer::quote;

use super::table_log::{LogColumn, MAX_LOG_BYTES, TableLog};

pub const FUNCTION_SUFFIXES: [&str; 5] = ["row", "check", "gate", "seed", "reset"];

pub struct FunctionDefinition {
    /// Its qualified name and its arguments.
    signature: String,
    /// What comes between the signature and the body.
    attributes: &'static str,
    pub body: String,
    /// Whether writers call it under their own role.
    is_public: bool,
}

/// A query that counts those of the functions `names_sql` whose last change also set their comment, as an installation does.
pub fn format_intact_count(names_sql: &str) -> String {
    include_str!("../sql/intact_functions.sql").replace("{names}", names_sql)
}

pub fn list_functions(log: &TableLog) -> [FunctionDefinition; 5] {
    let define = |name_and_arguments: &str, attributes, body, is_public| FunctionDefinition {
        signature: format!("cubegate_tracking.{}{name_and_arguments}", log.prefix),
        attributes,
        body,
        is_public,
    };
    let seed_body = "BEGIN RETURN pg_catalog.uuid_hash_extended(pg_catalog.gen_random_uuid(), 0); END".to_owned();
    let reset_body = format!(
        "BEGIN DELETE FROM cubegate_tracking.cube_epoch WHERE '{}' = ANY (logs); RETURN NULL; END",
        log.format_name()
    );
    [
        define("row()", "RETURNS trigger SECURITY DEFINER", format_row_body(log), false),
        define(
            "check(source regclass)",
            "RETURNS boolean IMMUTABLE SET search_path = pg_catalog, pg_temp",
            format_check_body(log),
            false,
        ),
        define(
            r#"gate(token text, relation oid, change "char", row_position tid, max_rows int)"#,
            "RETURNS boolean STRICT SECURITY DEFINER",
            format_gate_body(log),
            true,
        ),
        define("seed()", "RETURNS bigint IMMUTABLE", seed_body, true),
        define("reset()", "RETURNS trigger SECURITY DEFINER SET search_path = pg_catalog, pg_temp", reset_body, false),
    ]
}

impl FunctionDefinition {
    pub fn format_create(&self) -> String {
        let FunctionDefinition { signature, attributes, body, is_public } = self;
        // A column's name may hold anything, including a dollar quote.
        let tag = (0..).map(|n| format!("$body{n}$")).find(|tag| !body.contains(tag)).unwrap_or_default();
        let grant =
            if *is_public { format!("\nGRANT EXECUTE ON FUNCTION {signature} TO PUBLIC;") } else { String::new() };
        format!(
            "CREATE OR REPLACE FUNCTION {signature}\n{attributes} LANGUAGE plpgsql AS {tag}{body}{tag};\n\
             COMMENT ON FUNCTION {signature} IS 'Change tracking of cubegate';{grant}"
        )
    }
}

/// False or NULL if the log is full or gone.
fn format_has_room(log: &TableLog) -> String {
    format!(
        "pg_catalog.pg_relation_size(pg_catalog.to_regclass('{}'), 'main') OPERATOR(pg_catalog.<) {MAX_LOG_BYTES}",
        log.format_qualified_name()
    )
}

fn format_row_body(log: &TableLog) -> String {
    let values: Vec<_> =
        log.logged_columns.iter().flat_map(|column| [(column, 'o', "OLD"), (column, 'n', "NEW")]).collect();
    let format_each = |format: fn(&LogColumn, String, String) -> String| -> String {
        let format_value = |&(column, side, record): &(&LogColumn, char, &str)| {
            format(column, column.format_log_name(side), format!("{record}.{}", quote::identifier(&column.name)))
        };
        values.iter().map(format_value).collect()
    };
    let declarations = format_each(|column, variable, _| format!("\n    {variable} {};", column.log_type_sql));
    // Unlike a cast, which someone may have defined, `concat` uses the type's own output function.
    let assignments = format_each(|column, variable, value| match column.is_text {
        true => {
            format!("\n            {variable} := CASE WHEN {value} IS NOT NULL THEN pg_catalog.concat({value}) END;")
        }
        false => format!("\n            {variable} := {value};"),
    });
    let variables = format_each(|_, variable, _| format!(", {variable}"));
    format!(
        r#"
DECLARE
    change pg_catalog."char" := 'A';{declarations}
BEGIN
    BEGIN
        IF cubegate_tracking.{}check('{}'::pg_catalog.regclass) THEN{assignments}
            change := TG_OP;
        END IF;
    EXCEPTION WHEN OTHERS THEN
        NULL;
    END;
    IF {} THEN
        INSERT INTO {} (xid, relation, change, position, new_position{variables})
        VALUES (pg_catalog.pg_current_xact_id(), TG_RELID, change, OLD.ctid, NEW.ctid{variables});
    END IF;
    RETURN NULL;
END
"#,
        log.prefix,
        log.table_oid,
        format_has_room(log),
        log.format_qualified_name(),
    )
}

/// Whether values may be logged. No role must be able to read them in the log that cannot read them in the table. And the
/// trigger reads columns by name: if two have swapped names for a while, only this check notices it.
fn format_check_body(log: &TableLog) -> String {
    // This function reads the catalog cache, which is current even where the transaction's snapshot is not.
    let format_check = |LogColumn { name, number, type_oid, .. }: &LogColumn| {
        format!(
            "\n        AND (pg_identify_object_as_address('pg_class'::regclass, source, {number})).object_names[3] = {}\
             \n        AND (SELECT atttypid = {type_oid} FROM pg_attribute WHERE attrelid = source AND attnum = {number})",
            quote::literal(name)
        )
    };
    format!(
        "
BEGIN
    RETURN (SELECT log.relrowsecurity >= (SELECT relrowsecurity FROM pg_class WHERE oid = source)
            AND NOT EXISTS (SELECT FROM aclexplode(log.relacl) WHERE NOT has_table_privilege(grantee, source, 'SELECT'))
        FROM pg_class log WHERE oid = to_regclass('{}')){};
END
",
        log.format_qualified_name(),
        log.logged_columns.iter().map(format_check).collect::<String>()
    )
}

/// Returns true for the first `max_rows` rows of a transaction. After that it logs one entry of kind `change`, and
/// publishes `token`, so that the trigger's WHEN clause skips the other rows with the same token.
///
/// A writer can set both settings. But a false count only changes how rows are logged, and a token cannot be predicted.
fn format_gate_body(log: &TableLog) -> String {
    format!(
        "
DECLARE
    counter pg_catalog.text := pg_catalog.concat('cubegate.row_count_', change);
BEGIN
    BEGIN
        IF pg_catalog.set_config(counter, (pg_catalog.concat('0', pg_catalog.current_setting(counter, true))::pg_catalog.int4
            OPERATOR(pg_catalog.+) 1)::pg_catalog.text, true)::pg_catalog.int4 OPERATOR(pg_catalog.<=) max_rows
        THEN
            RETURN true;
        END IF;
        PERFORM pg_catalog.set_config('cubegate.skipped_rows', token, true);
    EXCEPTION WHEN OTHERS THEN
        RETURN true;
    END;
    IF {} THEN
        INSERT INTO {} (xid, relation, change, position)
        VALUES (pg_catalog.pg_current_xact_id(), relation, change, row_position);
    END IF;
    RETURN false;
END
",
        format_has_room(log),
        log.format_qualified_name()
    )
}
