//! Creates and drops access rules.
//!
//! The upstream database and the metastore commit sequentially, in the order that guarantees a metastore record for
//! every installed rule. A failure between the two commits leaves a record without its policy or grants, which is
//! reported as drift and can be dropped.

use cubegate_engine::lexer::quote::identifier_if_needed;
use cubegate_metastore::Metastore;
use cubegate_metastore::access::{AccessRule, AuditDetails, RuleUpdate};

use super::tables::{self, RuleRelation};
use super::transaction::RuleTransaction;
use super::{format_table_name, grants, guards, policy, row_security, show, undefined_role_error, verify};
use crate::admin::{self, Caller};
use crate::ddl::RuleDefinition;
use crate::error::{PgError, SqlState};
use crate::registry::CubeRegistry;

pub async fn create_rule(registry: &CubeRegistry, caller: &Caller, definition: &RuleDefinition) -> Result<(), PgError> {
    let mut store = registry.store()?.metastore.begin_rule_update().await?;
    let mut transaction = RuleTransaction::new(caller);
    let recording = async {
        let rule = install_rule(registry, &mut transaction, &mut store, definition).await?;
        store.add_rule(&rule, &build_audit_details(&transaction, &rule).await?).await?;
        Ok(store.commit().await?)
    };
    let recorded = recording.await;
    finish_transaction(&transaction, recorded).await
}

/// Installs the rule and rolls it back. Returns its DDL and effects, line by line.
pub async fn explain_create_rule(
    registry: &CubeRegistry,
    caller: &Caller,
    definition: &RuleDefinition,
) -> Result<Vec<String>, PgError> {
    let mut store = registry.store()?.metastore.begin_rule_update().await?;
    let mut transaction = RuleTransaction::new(caller);
    let forced = RuleDefinition { is_forced: true, ..definition.clone() };
    let installed = install_rule(registry, &mut transaction, &mut store, &forced).await;
    transaction.roll_back().await;
    let rule = installed?;
    let role = identifier_if_needed(&rule.role);
    let rows = rule.policy.iter().map(|policy| {
        let table = format_table_name(&policy.table);
        format!("{role} sees only the rows of {table} where {}, and cannot COPY FROM into it", policy.predicate)
    });
    let columns = rule.hidden.iter().map(|column| format!("{role} cannot read {}", show::format_column_name(column)));
    let effects = rows.chain(columns).chain(transaction.effects);
    let comments = effects.map(|effect| format!("-- {}", effect.replace(['\r', '\n'], " ")));
    Ok(transaction.ddl.iter().map(|sql| format!("{sql};")).chain(comments).collect())
}

async fn install_rule(
    registry: &CubeRegistry,
    transaction: &mut RuleTransaction<'_>,
    store: &mut RuleUpdate,
    definition: &RuleDefinition,
) -> Result<AccessRule, PgError> {
    let RuleDefinition { name, cube, role, row_predicate: rows, hidden_columns: hidden, is_forced } =
        definition.clone();
    let resolved = admin::find_cube(registry, &cube)?.resolved.clone();
    transaction.begin().await?;
    let mut active_rules = store.list_rules().await?;
    if active_rules.iter().any(|rule| rule.cube == cube && rule.name == name) {
        let message = format!("access rule \"{name}\" on cube \"{cube}\" already exists");
        return Err(PgError::new(SqlState::DUPLICATE_OBJECT, message).hint("Drop it first, or choose another name."));
    }
    if !transaction.has_role(&role).await? {
        return Err(undefined_role_error(&role));
    }
    let relations = RuleRelation::find_all(transaction, &resolved.model).await?;
    let hidden = hidden.iter().map(|column| tables::resolve_hidden_column(&resolved.model, &relations, column));
    let hidden = hidden.collect::<Result<_, _>>()?;
    let mut rule = AccessRule { name, cube, role, is_forced, policy: None, hidden, exempt_roles: None };
    let mut findings = Vec::new();
    if let Some(text) = rows {
        let (policy, on_others) = policy::install_policy(transaction, &resolved, &relations, &rule, &text).await?;
        (rule.policy, findings) = (Some(policy), on_others);
    }
    active_rules.push(rule.clone());
    grants::reconcile_grants(transaction, store, &rule, &active_rules).await?;
    rule.exempt_roles = Some(verify::list_exempt_roles(registry, transaction, &rule).await?);
    findings.extend(guards::install_guards(transaction, &rule).await?);
    findings.splice(..0, verify::list_findings(registry, transaction, &rule).await?);
    verify::check_findings(&rule, &findings)?;
    transaction.effects.extend(findings.iter().map(|finding| format!("FORCE accepts that {}", finding.cause)));
    Ok(rule)
}

pub async fn drop_rule(
    metastore: &Metastore,
    caller: &Caller,
    name: &str,
    cube: Option<&str>,
    if_exists: bool,
) -> Result<(), PgError> {
    let mut store = metastore.begin_rule_update().await?;
    let is_named = |rule: &AccessRule| rule.name == name && cube.is_none_or(|cube| rule.cube == cube);
    let (named, active_rules): (Vec<AccessRule>, Vec<AccessRule>) =
        store.list_rules().await?.into_iter().partition(is_named);
    let missing = format!("access rule \"{name}\" does not exist");
    let rule = match named.as_slice() {
        [rule] => rule,
        [] if if_exists => {
            caller.send_notice(format!("{missing}, skipping"));
            return Ok(());
        }
        [] => return Err(PgError::new(SqlState::UNDEFINED_OBJECT, missing).hint("SHOW ACCESS RULES lists the rules.")),
        _ => {
            let message = format!("several cubes have an access rule \"{name}\"");
            return Err(PgError::new(SqlState::AMBIGUOUS_ALIAS, message).hint("Add ON CUBE and the cube's name."));
        }
    };
    let mut transaction = RuleTransaction::new(caller);
    let removing = async {
        transaction.begin().await?;
        if let Some(policy) = &rule.policy {
            policy::remove_policy(&mut transaction, policy).await?;
        }
        guards::remove_guards(&mut transaction, rule, &active_rules).await?;
        row_security::disable_unused(&mut transaction).await?;
        grants::reconcile_grants(&mut transaction, &mut store, rule, &active_rules).await?;
        Ok(store.remove_rule(rule, &build_audit_details(&transaction, rule).await?).await?)
    };
    let removed = removing.await;
    finish_transaction(&transaction, removed).await?;
    Ok(store.commit().await?)
}

pub async fn finish_transaction(
    transaction: &RuleTransaction<'_>,
    outcome: Result<(), PgError>,
) -> Result<(), PgError> {
    if outcome.is_err() {
        transaction.roll_back().await;
        return outcome;
    }
    transaction.commit().await?;
    transaction.effects.iter().for_each(|effect| transaction.caller.send_notice(effect.clone()));
    Ok(())
}

/// The statement that creates the rule.
pub fn format_definition(rule: &AccessRule) -> String {
    let [name, cube, role] = [&rule.name, &rule.cube, &rule.role].map(|name| identifier_if_needed(name));
    let clauses = [
        Some(format!("CREATE ACCESS RULE {name} ON CUBE {cube} FOR {role}")),
        rule.policy.as_ref().map(|policy| format!("ROWS ({})", policy.predicate)),
        show::format_hidden_columns(rule).map(|columns| format!("HIDE COLUMNS ({columns})")),
        rule.is_forced.then(|| "FORCE".to_owned()),
    ];
    clauses.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

pub async fn build_audit_details(
    transaction: &RuleTransaction<'_>,
    rule: &AccessRule,
) -> Result<AuditDetails, PgError> {
    Ok(AuditDetails {
        changed_by: transaction.caller.role.clone(),
        login: transaction.query_value("SELECT session_user").await?,
        definition: format_definition(rule),
        ddl: transaction.ddl.iter().map(|sql| format!("{sql};")).collect::<Vec<_>>().join("\n"),
    })
}
