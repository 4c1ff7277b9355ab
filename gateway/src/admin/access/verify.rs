//! Queries the catalog to check that an access rule is enforced.
//!
//! The same query runs before a rule is committed and at every later check, so any finding that would reject a new rule
//! is reported as drift for an existing one.

use std::collections::BTreeSet;

use cubegate_engine::lexer::quote::literal;
use cubegate_metastore::access::{AccessRule, HiddenColumn, TableName};

use super::tables::to_table_name;
use super::transaction::{RuleTransaction, TextRow};
use crate::error::{PgError, SqlState};
use crate::registry::CubeRegistry;

/// One reason why a rule does not hold, or does harm.
pub struct RuleFinding {
    /// It concerns other roles than the rule's own, and `FORCE` accepts it.
    pub is_forceable: bool,
    pub cause: String,
    pub fix: String,
    /// The member of the rule's role that can read more, if that is the cause.
    pub member: Option<String>,
}

impl From<TextRow<4>> for RuleFinding {
    fn from([is_forceable, cause, fix, member]: TextRow<4>) -> Self {
        RuleFinding {
            is_forceable: is_forceable == "t",
            cause,
            fix,
            member: Some(member).filter(|name| !name.is_empty()),
        }
    }
}

impl RuleFinding {
    pub fn is_accepted_by(&self, rule: &AccessRule) -> bool {
        let member = self.member.as_ref().zip(rule.exempt_roles.as_ref());
        self.is_forceable && rule.is_forced && member.is_none_or(|(member, exempt_roles)| exempt_roles.contains(member))
    }
}

pub async fn list_findings(
    registry: &CubeRegistry,
    transaction: &RuleTransaction<'_>,
    rule: &AccessRule,
) -> Result<Vec<RuleFinding>, PgError> {
    let service_account = registry.service_pool.read_service_account().await?;
    let rows = transaction.query(&format_query(registry, &service_account, rule)).await?;
    Ok(rows.into_iter().map(RuleFinding::from).collect())
}

/// The members that `FORCE` lets go on reading what they can read now.
pub async fn list_exempt_roles(
    registry: &CubeRegistry,
    transaction: &RuleTransaction<'_>,
    rule: &AccessRule,
) -> Result<Vec<String>, PgError> {
    let findings = if rule.is_forced { list_findings(registry, transaction, rule).await? } else { Vec::new() };
    Ok(findings.into_iter().filter_map(|finding| finding.member).collect::<BTreeSet<_>>().into_iter().collect())
}

fn format_query(registry: &CubeRegistry, service_account: &str, rule: &AccessRule) -> String {
    let named = |purpose: &str, table: &TableName, column: Option<&str>| {
        let (schema, name) = (literal(&table.schema), literal(&table.name));
        let is_built_from = is_read_by_cube(registry, table, column);
        format!("('{purpose}', {schema}, {name}, {}, {is_built_from})", column.map_or("NULL".to_owned(), literal))
    };
    let policy = rule.policy.as_ref();
    let rows = policy.map(|policy| named("rows", &policy.table, None));
    let lookups = policy.into_iter().flat_map(|policy| &policy.outer_lookups).map(|it| named("lookup", it, None));
    let columns = rule.hidden.iter().map(|HiddenColumn { table, name }| named("column", table, Some(name)));
    format!(
        "WITH RECURSIVE input (role_name, service_name, policy_name, condition) AS (VALUES ({}, {}, {}, {})),
         named (purpose, schema_name, table_name, column_name, is_built_from) AS (VALUES {}),\n{},\n{}",
        literal(&rule.role),
        literal(service_account),
        literal(policy.map_or("", |policy| &policy.name)),
        literal(policy.map_or("", |policy| &policy.condition)),
        rows.into_iter().chain(lookups).chain(columns).collect::<Vec<_>>().join(", "),
        include_str!("sql/holders.sql"),
        include_str!("sql/findings.sql"),
    )
}

/// Whether any cube reads this table, or this column of it.
fn is_read_by_cube(registry: &CubeRegistry, table: &TableName, column: Option<&str>) -> bool {
    registry.list().iter().map(|cube| cube.model()).any(|model| {
        let mut uses = model.table_ids().filter(|&id| to_table_name(model.table(id)) == *table);
        uses.any(|id| column.is_none_or(|column| model.collect_used_columns(id).contains(&column)))
    })
}

/// Refuses the rule for all the findings that it does not accept. Those that `FORCE` cannot help come first and alone.
pub fn check_findings(rule: &AccessRule, findings: &[RuleFinding]) -> Result<(), PgError> {
    let mut blocking_findings: Vec<&RuleFinding> =
        findings.iter().filter(|finding| !finding.is_accepted_by(rule)).collect();
    if blocking_findings.is_empty() {
        return Ok(());
    }
    let needs_force = blocking_findings.iter().all(|finding| finding.is_forceable);
    blocking_findings.retain(|finding| finding.is_forceable == needs_force);
    let (status_text, alternative) =
        if needs_force { ("needs FORCE", " Or add FORCE to accept this.") } else { ("cannot be installed", "") };
    let message = format!("access rule \"{}\" {status_text}: {}", rule.name, blocking_findings[0].cause);
    let others = join_sentences(blocking_findings[1..].iter().map(|finding| format!("Also, {}.", finding.cause)));
    Err(PgError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
        .detail(format!("{others} Nothing has been changed.").trim_start())
        .hint(join_sentences(blocking_findings.iter().map(|finding| finding.fix.clone())) + alternative))
}

/// The first few different ones.
pub fn join_sentences(all: impl Iterator<Item = String>) -> String {
    const MAX_SENTENCES: usize = 10;
    let mut seen = std::collections::HashSet::new();
    let mut distinct_sentences: Vec<String> = all.filter(|sentence| seen.insert(sentence.clone())).collect();
    if distinct_sentences.len() > MAX_SENTENCES {
        let more = distinct_sentences.drain(MAX_SENTENCES..).count();
        distinct_sentences.push(format!("There are {more} more."));
    }
    distinct_sentences.join(" ")
}
