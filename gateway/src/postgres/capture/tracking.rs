//! Installs and removes change tracking in the schema `cubegate_tracking`.
//!
//! A statement that waits for a lock on a user's table makes that table's writers queue behind it. So each step waits
//! for one such lock, in a transaction of its own, and for less than PostgreSQL's default `deadlock_timeout`. A user's
//! transaction is then never chosen as a deadlock victim. The caller retries the step.

use std::time::Duration;

use cubegate_metastore::format_revoke_schema_access;
use tokio_postgres::Client;

use super::table_log::{MAX_LOG_BYTES, TableLog};
use super::{trigger_functions, triggers};
use crate::error::PgError;
use crate::postgres::catalog::source_schema::SourceSchema;

/// Keeps one table's removal from dropping the schema under another's installation: "cubetrak" in ASCII.
const SCHEMA_LOCK_SQL: &str = "SELECT pg_advisory_xact_lock(x'637562657472616b'::int8);";
const DUMP_GRANTS_SQL: &str = include_str!("../sql/dump_grants.sql");
const LOG_LOCK_TIMEOUT_SQL: &str = "SET LOCAL lock_timeout = 20;";
/// Autovacuum gives up its lock only to a statement that has waited for a second.
const AUTOVACUUM_TIMEOUT: Duration = Duration::from_millis(1200);

/// Statements that run as one transaction.
#[derive(Clone, Debug)]
pub struct TrackingStep {
    /// What it locks.
    pub relation: String,
    pub sql: String,
    /// Whether `relation` is a user's table.
    locks_table: bool,
}

#[derive(Clone, Copy)]
pub(super) enum LockMode {
    BlockWriters,
    Exclusive,
}

impl TrackingStep {
    pub async fn run(&self, client: &Client, lock_timeout: Duration) -> Result<(), PgError> {
        let set_timeout = |timeout: Duration| format!("SET LOCAL lock_timeout = {};", timeout.as_millis());
        // No reader or writer queues behind this lock, so it can wait for longer.
        let stop_autovacuum = self.locks_table.then(|| {
            format!(
                "{} LOCK TABLE ONLY {} IN SHARE UPDATE EXCLUSIVE MODE;",
                set_timeout(AUTOVACUUM_TIMEOUT),
                self.relation
            )
        });
        Ok(client
            .batch_execute(&format!("{}{}{}", stop_autovacuum.unwrap_or_default(), set_timeout(lock_timeout), self.sql))
            .await?)
    }

    /// Partitions are locked without waiting, because a writer may hold one of them and wait for the parent.
    pub(super) fn with_table_lock(relation: &str, mode: LockMode, is_partitioned: bool, sql: String) -> TrackingStep {
        let mode = match mode {
            LockMode::BlockWriters => "SHARE ROW EXCLUSIVE",
            LockMode::Exclusive => "ACCESS EXCLUSIVE",
        };
        let lock_partitions =
            if is_partitioned { format!("LOCK TABLE {relation} IN {mode} MODE NOWAIT;\n") } else { String::new() };
        // A GRANT fails if it meets our uncommitted update of `pg_class`, so the commit does not wait for the disk.
        let sql = format!(
            "SET LOCAL synchronous_commit = off;\nLOCK TABLE ONLY {relation} IN {mode} MODE;\n{lock_partitions}{sql}"
        );
        TrackingStep { relation: relation.to_owned(), sql, locks_table: true }
    }

    fn with_schema_lock(statements: impl IntoIterator<Item = String>) -> TrackingStep {
        let statements: Vec<String> = std::iter::once(SCHEMA_LOCK_SQL.to_owned()).chain(statements).collect();
        TrackingStep {
            relation: "the schema cubegate_tracking".to_owned(),
            sql: statements.join("\n"),
            locks_table: false,
        }
    }
}

/// Creates or completes the logs, the functions and the triggers. A log that is full is emptied.
pub fn plan_install(source_schema: &SourceSchema) -> Vec<TrackingStep> {
    let logs = source_schema.list_distinct_logs().map(|log| {
        let schema = include_str!("../sql/install.sql").trim_end().to_owned();
        let revoke = format_revoke_schema_access("cubegate_tracking").trim_end().to_owned() + ";";
        let alterations = list_log_alterations(log);
        let statements =
            [vec![schema], list_log_statements(log, &alterations), vec![revoke, DUMP_GRANTS_SQL.trim_end().to_owned()]];
        let step = TrackingStep::with_schema_lock(statements.concat());
        // Once the table's writers are out of the way, only a reader such as `pg_dump` can hold the log for long.
        match source_schema
            .roots()
            .find(|root| root.oid == log.table_oid && !root.is_materialized_view())
            .filter(|_| log.oid.is_some() && !alterations.is_empty())
        {
            Some(root) => TrackingStep::with_table_lock(
                &root.name,
                LockMode::BlockWriters,
                root.kind == "p",
                format!("{LOG_LOCK_TIMEOUT_SQL}\n{}", step.sql),
            ),
            None => step,
        }
    });
    logs.chain(source_schema.missing_triggers.iter().cloned()).collect()
}

/// Lets the database's owner dump the metastore and the logs if it may dump everything else, and not otherwise.
pub fn plan_dump_grants() -> TrackingStep {
    TrackingStep::with_schema_lock([DUMP_GRANTS_SQL.to_owned()])
}

/// The name and the type of each value column that the log lacks.
fn list_new_columns(log: &TableLog) -> impl Iterator<Item = (String, &String)> {
    let columns = log
        .logged_columns
        .iter()
        .flat_map(|column| ['o', 'n'].map(|side| (column.format_log_name(side), &column.log_type_sql)));
    columns.filter(|(name, _)| !log.existing_names.contains(name))
}

fn list_log_alterations(log: &TableLog) -> Vec<String> {
    let additions = list_new_columns(log).map(|(name, type_sql)| format!("ADD COLUMN IF NOT EXISTS {name} {type_sql}"));
    let action = if log.needs_row_security { "ENABLE" } else { "DISABLE" };
    additions.chain(log.has_wrong_row_security().then(|| format!("{action} ROW LEVEL SECURITY"))).collect()
}

fn list_log_statements(log: &TableLog, alterations: &[String]) -> Vec<String> {
    let (name, new_names) =
        (log.format_qualified_name(), list_new_columns(log).map(|(name, _)| name).collect::<Vec<_>>());
    let function_names: Vec<_> = log.list_function_names().collect();
    let create_log = include_str!("../sql/install_log.sql")
        .replace("{log}", &log.format_name())
        .replace("{max_bytes}", &MAX_LOG_BYTES.to_string())
        .replace("{columns}", &[&log.existing_names[..], &new_names].concat().join(","))
        .replace("{function_count}", &function_names.len().to_string())
        .replace(
            "{intact_function_count}",
            &trigger_functions::format_intact_count(&format!("'{{{}}}'", function_names.join(","))),
        );
    let mut statements = vec![create_log.trim_end().to_owned()];
    statements.extend((!alterations.is_empty()).then(|| format!("ALTER TABLE {name} {};", alterations.join(", "))));
    if !log.has_current_functions {
        statements.extend(trigger_functions::list_functions(log).iter().map(|function| function.format_create()));
    }
    // Anyone else who deletes or updates entries ends the epochs of the table's cubes. Replacing this trigger does too.
    statements.extend(log.identity.is_none().then(|| {
        format!(
            "DO $$ BEGIN IF NOT EXISTS (\n    \
             SELECT FROM pg_trigger WHERE tgrelid = '{name}'::regclass AND tgname = 'reset_epochs' AND tgenabled = 'A'\n) THEN\n    \
             CREATE OR REPLACE TRIGGER reset_epochs AFTER UPDATE OR DELETE ON {name}\n    \
             WHEN (current_setting('cubegate.is_service', true) IS DISTINCT FROM 'on') EXECUTE FUNCTION cubegate_tracking.{}reset();\n    \
             ALTER TABLE {name} ENABLE ALWAYS TRIGGER reset_epochs;\nEND IF; END $$;",
            log.prefix
        )
    }));
    statements
}

/// Waits for the transactions, prepared ones included, that have written to the cube's tables: what they logged may be
/// lost, or may lack a column that has since been added to the log.
pub fn wait_for_writers(source_schema: &SourceSchema) -> impl Iterator<Item = TrackingStep> {
    let relations =
        source_schema.relations.iter().filter(|relation| relation.stores_rows() && !relation.is_materialized_view());
    relations
        .map(|relation| TrackingStep::with_table_lock(&relation.name, LockMode::BlockWriters, false, String::new()))
}

/// The name prefix of each installed set of functions: one for each tracked table, and for each cube of format version 1.
pub async fn list_installed_prefixes(client: &Client) -> Result<Vec<String>, PgError> {
    let sql = r"SELECT DISTINCT prefix FROM pg_proc, substring(proname, '^cubegate_(?:[0-9a-f]{16}|[0-9a-f]{8}_[0-9a-f]{16})_') AS prefix
        WHERE pronamespace = to_regnamespace('cubegate_tracking') AND prefix IS NOT NULL AND NOT pg_is_in_recovery()";
    Ok(client.query_scalar(sql, &[]).await?)
}

/// Removes the triggers, the functions and the log whose names start with `prefix`, and the schema with the last of them.
pub async fn plan_removal(client: &Client, prefix: &str) -> Result<Vec<TrackingStep>, PgError> {
    let functions_sql = "SELECT string_agg(oid::regprocedure::text, ', ') FROM pg_proc
        WHERE pronamespace = to_regnamespace('cubegate_tracking') AND starts_with(proname, $1)";
    let functions: Option<String> = client.query_one_scalar(functions_sql, &[&prefix]).await?;
    let mut steps = triggers::plan_drop(&triggers::list_installed_triggers(client, prefix).await?, &[]);
    // CASCADE also drops the triggers of a table that the service account no longer owns.
    let drop_functions = functions.map(|functions| format!("DROP FUNCTION IF EXISTS {functions} CASCADE;"));
    let drop_tables = [
        format!("DROP TABLE IF EXISTS cubegate_tracking.{prefix}log;"),
        include_str!("../sql/uninstall.sql").to_owned(),
    ];
    steps.push(TrackingStep::with_schema_lock(drop_functions.into_iter().chain(drop_tables)));
    Ok(steps)
}
