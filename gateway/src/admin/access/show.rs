//! `SHOW ACCESS`, `SHOW ACCESS RULES` and `SHOW ACCESS AUDIT`. They read the catalog under the service account, and
//! never read a table's rows.

use cubegate_engine::lexer::quote::identifier_if_needed;
use cubegate_engine::value::Type::{self, Text};
use cubegate_engine::value::Value;
use cubegate_metastore::access::{AccessRule, AuditEntry, HiddenColumn, RuleRecord, TableName};
use tokio_postgres::Row;

use super::row_security::ALLOW_ALL;
use super::transaction::RuleTransaction;
use super::verify::{self, RuleFinding};
use super::{format_table_name, guards, service_caller, undefined_role_error};
use crate::admin::{to_text_value, to_timestamp_value};
use crate::error::PgError;
use crate::registry::CubeRegistry;

#[rustfmt::skip]
pub const ACCESS_COLUMNS: &[(&str, Type)] = &[
    ("role", Text), ("cube", Text), ("table", Text), ("columns", Text), ("hidden_columns", Text), ("row_filter", Text),
    ("source", Text), ("fingerprint", Text),
];

#[rustfmt::skip]
pub const RULE_COLUMNS: &[(&str, Type)] = &[
    ("name", Text), ("cube", Text), ("role", Text), ("rows", Text), ("hidden_columns", Text), ("state", Text),
    ("drift", Text), ("accepted", Text), ("created_by", Text), ("created_at", Text),
];

#[rustfmt::skip]
pub const AUDIT_COLUMNS: &[(&str, Type)] = &[
    ("changed_at", Text), ("changed_by", Text), ("login", Text), ("action", Text), ("rule", Text), ("cube", Text),
    ("role", Text), ("definition", Text), ("ddl", Text),
];

/// One row per table of each cube, for one role or for every role that can read any of it.
pub async fn show_access(registry: &CubeRegistry, role: Option<&str>) -> Result<Vec<Vec<Value>>, PgError> {
    let rules: Vec<AccessRule> =
        registry.store()?.metastore.list_rules().await?.into_iter().map(|record| record.rule).collect();
    let client = registry.service_pool.acquire_client().await?;
    if let Some(role) = role {
        let found = client.query_opt("SELECT FROM pg_roles WHERE rolname = $1::text", &[&role]).await?;
        found.ok_or_else(|| undefined_role_error(role))?;
    }
    let list = registry.list_visible();
    let tables = list.iter().map(|cube| cube.model()).flat_map(|model| {
        model.tables.iter().map(|table| (model.name.as_str(), table.schema.as_str(), table.name.as_str()))
    });
    let (names, schemas, tables): (Vec<_>, Vec<_>, Vec<_>) = tables.collect();
    let restricted_roles: Vec<&str> =
        rules.iter().filter(|rule| !rule.hidden.is_empty()).map(|rule| &*rule.role).collect();
    let rows =
        client.query(include_str!("sql/effective.sql"), &[&names, &schemas, &tables, &role, &restricted_roles]).await?;
    Ok(rows.iter().map(|row| build_access_row(row, &rules)).collect())
}

fn build_access_row(row: &Row, rules: &[AccessRule]) -> Vec<Value> {
    let table = TableName { schema: row.get("schema_name"), name: row.get("table_name") };
    let [mut sources, policies, ruled_as] = ["grounds", "policies", "ruled_as"].map(|it| row.get::<_, Vec<String>>(it));
    let has_policy = |rule: &AccessRule, name: &String| rule.policy.as_ref().is_some_and(|policy| policy.name == *name);
    let is_native = |name: &&String| *name != ALLOW_ALL && !rules.iter().any(|rule| has_policy(rule, name));
    sources.extend(policies.iter().filter(is_native).map(|name| format!("policy {}", identifier_if_needed(name))));
    let applies = |rule: &&AccessRule| {
        policies.iter().any(|name| has_policy(rule, name))
            || (ruled_as.contains(&rule.role) && rule.hidden.iter().any(|column| column.table == table))
    };
    sources.extend(rules.iter().filter(applies).map(|rule| format!("rule {}", identifier_if_needed(&rule.name))));
    let cell = |name| to_nonempty_text(row.get(name));
    vec![
        cell("role"),
        cell("cube"),
        to_text_value(format_table_name(&table)),
        cell("readable"),
        cell("hidden"),
        cell("row_filter"),
        to_nonempty_text(Some(sources.join(", "))),
        cell("fingerprint"),
    ]
}

pub async fn show_rules(registry: &CubeRegistry) -> Result<Vec<Vec<Value>>, PgError> {
    let (records, client) =
        (registry.store()?.metastore.list_rules().await?, registry.service_pool.acquire_client().await?);
    let (caller, request_loop) = service_caller::create_caller(&client).await?;
    let listing = async move {
        let (transaction, mut rows) = (RuleTransaction::new(&caller), Vec::new());
        for record in records {
            let mut findings = verify::list_findings(registry, &transaction, &record.rule).await?;
            let guards = guards::list_guards(std::slice::from_ref(&record.rule));
            findings.extend(guards::find_missing_guards(&transaction, &guards).await?.iter().map(|it| it.to_finding()));
            rows.push(build_rule_row(record, findings));
        }
        Ok(rows)
    };
    tokio::join!(listing, request_loop).0
}

fn build_rule_row(
    RuleRecord { rule, created_by, created_at, .. }: RuleRecord,
    findings: Vec<RuleFinding>,
) -> Vec<Value> {
    let (accepted, drift): (Vec<_>, Vec<_>) = findings.iter().partition(|finding| finding.is_accepted_by(&rule));
    let format_findings = |findings: &[&RuleFinding]| {
        to_nonempty_text(Some(verify::join_sentences(findings.iter().map(|it| format!("{}. {}", it.cause, it.fix)))))
    };
    vec![
        to_text_value(&rule.name),
        to_text_value(&rule.cube),
        to_text_value(&rule.role),
        to_nonempty_text(rule.policy.as_ref().map(|policy| policy.predicate.clone())),
        to_nonempty_text(format_hidden_columns(&rule)),
        to_text_value(if drift.is_empty() { "in force" } else { "drifted" }),
        format_findings(&drift),
        format_findings(&accepted),
        to_text_value(created_by),
        to_timestamp_value(created_at),
    ]
}

pub async fn show_audit(registry: &CubeRegistry) -> Result<Vec<Vec<Value>>, PgError> {
    let row = |AuditEntry { changed_at, action, rule_name, cube_name, role_name, act }| {
        let texts = [act.changed_by, act.login, action, rule_name, cube_name, role_name, act.definition, act.ddl];
        std::iter::once(to_timestamp_value(changed_at)).chain(texts.map(to_text_value)).collect()
    };
    Ok(registry.store()?.metastore.list_audit_entries().await?.into_iter().map(row).collect())
}

/// As `HIDE COLUMNS` takes them.
pub fn format_hidden_columns(rule: &AccessRule) -> Option<String> {
    (!rule.hidden.is_empty()).then(|| rule.hidden.iter().map(format_column_name).collect::<Vec<_>>().join(", "))
}

pub fn format_column_name(column: &HiddenColumn) -> String {
    format!("{}.{}", identifier_if_needed(&column.table.name), identifier_if_needed(&column.name))
}

/// Empty text is NULL too.
fn to_nonempty_text(value: Option<String>) -> Value {
    value.filter(|value| !value.is_empty()).map_or(Value::Null, to_text_value)
}
