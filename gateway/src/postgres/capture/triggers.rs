//! The two row triggers that a tracked table has, however many cubes read it.
//!
//! Row triggers fire whichever table a statement names, also for a row that moves between partitions and in replication
//! workers, and PostgreSQL copies them to new partitions. They need no transition table, which could fail a write.
//! TRUNCATE needs no trigger: it assigns the table a new file, which the source schema detects.

use std::collections::HashMap;

use cubegate_engine::lexer::quote;
use tokio_postgres::Client;

use super::table_log::TableLog;
use super::tracking::{LockMode, TrackingStep};
use crate::error::PgError;

/// Past this many inserted rows, a transaction logs only the block groups that it writes to.
const MAX_INSERTED_ROWS: u32 = 10_000;
/// Past this many updated and deleted rows, a transaction logs only the relations that it writes to.
const MAX_CHANGED_ROWS: u32 = 200_000;
/// The blocks whose numbers have the same first three bytes.
pub const BLOCKS_PER_GROUP: u32 = 256;

/// A relation that must have a table's triggers.
pub struct TriggerTarget<'a> {
    pub oid: u32,
    pub name: &'a str,
    pub is_partitioned: bool,
    /// It gets the triggers from its parent.
    pub is_clone: bool,
}

#[derive(Debug)]
pub struct InstalledTrigger {
    oid: u32,
    relation: String,
    name: String,
    is_enabled: bool,
    is_clone: bool,
    is_partitioned: bool,
    can_lock: bool,
}

/// The name of each trigger, its events, and its condition.
fn list_trigger_definitions(log: &TableLog) -> [(String, &'static str, String); 2] {
    let prefix = &log.prefix;
    let seed = format!("cubegate_tracking.{prefix}seed()");
    // `gate` is strict, so a row whose token has been published is skipped without a call.
    let format_condition = |token: &str, record: &str, change: char, max_rows: u32| {
        format!(
            "cubegate_tracking.{prefix}gate(NULLIF({token}::text, current_setting('cubegate.skipped_rows', true)), \
             {record}.tableoid, '{change}', {record}.ctid, {max_rows})"
        )
    };
    let block_group_token = format!("hashtextextended(encode(substr(tidsend(NEW.ctid), 1, 3), 'hex'), {seed})");
    [
        (format!("{prefix}insert"), "INSERT", format_condition(&block_group_token, "NEW", 'B', MAX_INSERTED_ROWS)),
        (format!("{prefix}change"), "UPDATE OR DELETE", format_condition(&seed, "OLD", 'A', MAX_CHANGED_ROWS)),
    ]
}

pub async fn list_installed_triggers(client: &Client, prefix: &str) -> Result<Vec<InstalledTrigger>, PgError> {
    let rows = client.query(include_str!("../sql/triggers.sql"), &[&prefix]).await?;
    let triggers = rows.iter().map(|row| InstalledTrigger {
        oid: row.get("oid"),
        relation: row.get("relation"),
        name: row.get("name"),
        is_enabled: row.get("is_enabled"),
        is_clone: row.get("is_clone"),
        is_partitioned: row.get("is_partitioned"),
        can_lock: row.get("can_lock"),
    });
    Ok(triggers.collect())
}

/// The steps that give each of `targets` the triggers that it lacks, or that do not fire in every session.
pub fn plan_create(log: &TableLog, targets: &[TriggerTarget], installed: &[InstalledTrigger]) -> Vec<TrackingStep> {
    let definitions = list_trigger_definitions(log);
    let is_enabled: HashMap<_, _> = installed.iter().map(|it| ((it.oid, &it.name), it.is_enabled)).collect();
    let create_step = |&TriggerTarget { oid, name: relation, is_partitioned, is_clone }: &TriggerTarget| {
        let statements = definitions.iter().filter_map(|(name, events, condition)| {
            // This makes it fire under `session_replication_role = replica` too.
            let enable = format!("ALTER TABLE {relation} ENABLE ALWAYS TRIGGER {name};");
            match is_enabled.get(&(oid, name)) {
                Some(true) => None,
                Some(false) => Some(enable),
                None if is_clone => None,
                None => Some(format!(
                    "CREATE OR REPLACE TRIGGER {name} AFTER {events} ON {relation} FOR EACH ROW\n\
                     WHEN ({condition})\nEXECUTE FUNCTION cubegate_tracking.{}row();\n{enable}",
                    log.prefix
                )),
            }
        });
        let sql = statements.collect::<Vec<_>>().join("\n");
        (!sql.is_empty()).then(|| TrackingStep::with_table_lock(relation, LockMode::BlockWriters, is_partitioned, sql))
    };
    targets.iter().filter_map(create_step).collect()
}

/// The steps that drop `installed` from the relations that are not among `targets`, one relation at a time.
pub fn plan_drop(installed: &[InstalledTrigger], targets: &[TriggerTarget]) -> Vec<TrackingStep> {
    let is_extra = |trigger: &&InstalledTrigger| {
        trigger.can_lock && !trigger.is_clone && targets.iter().all(|it| it.oid != trigger.oid)
    };
    let extra_triggers: Vec<_> = installed.iter().filter(is_extra).collect();
    let create_step = |triggers: &[&InstalledTrigger]| {
        let statements = triggers
            .iter()
            .map(|it| format!("DROP TRIGGER IF EXISTS {} ON {};", quote::identifier(&it.name), it.relation));
        TrackingStep::with_table_lock(
            &triggers[0].relation,
            LockMode::Exclusive,
            triggers[0].is_partitioned,
            statements.collect(),
        )
    };
    extra_triggers.chunk_by(|a, b| a.oid == b.oid).map(create_step).collect()
}
