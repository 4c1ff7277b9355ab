//! Installs and removes the row policy of a rule.
//!
//! It is restrictive, so that all of a role's rules apply.

use cubegate_engine::lexer::quote::{identifier, literal, qualified};
use cubegate_metastore::ResolvedModel;
use cubegate_metastore::access::{AccessRule, RowPolicy};
use serde_json::json;

use super::tables::{RuleRelation, to_table_name};
use super::transaction::{RuleTransaction, TextRow};
use super::verify::RuleFinding;
use super::{condition, format_table_name, predicate, row_security};
use crate::error::{PgError, SqlState};

/// Also returns what turning row security on does to other roles.
pub async fn install_policy(
    transaction: &mut RuleTransaction<'_>,
    cube: &ResolvedModel,
    relations: &[RuleRelation],
    rule: &AccessRule,
    text: &str,
) -> Result<(RowPolicy, Vec<RuleFinding>), PgError> {
    let (fact, role) = (&relations[0], &rule.role);
    if !fact.is_table {
        let message = format!("{} is not a table, so it cannot have a row policy", format_table_name(&fact.name));
        return Err(PgError::new(SqlState::WRONG_OBJECT_TYPE, message).hint("Put the rule on a cube over a table."));
    }
    fact.check_owner()?;
    let condition = condition::build_fact_condition(
        &cube.model,
        relations,
        &predicate::resolve_predicate(transaction, cube, fact, text).await?,
    );
    let side_effects = row_security::list_side_effects(transaction, &fact.oid, role).await?;
    if side_effects.is_some() {
        row_security::enable_row_security(transaction, &fact.oid, &fact.format_name()).await?;
    }
    let (table, to) = (fact.format_name(), identifier(role));
    let name = compute_policy_name(transaction, [&rule.cube, &rule.name, &table, &to, &condition.sql]).await?;
    if !read_policy_condition(transaction, fact, &name).await?.is_empty() {
        transaction.execute_ddl(format!("DROP POLICY {name} ON {table}")).await?;
    }
    transaction
        .execute_ddl(format_creation(&name, &table, role, &condition.sql))
        .await
        .map_err(predicate::with_predicate_hint)?;
    let policy = RowPolicy {
        table: fact.name.clone(),
        predicate: text.to_owned(),
        search_path: transaction.caller.search_path.clone(),
        date_style: transaction.caller.date_style.clone(),
        time_zone: transaction.caller.time_zone.clone(),
        condition: read_policy_condition(transaction, fact, &name).await?,
        outer_lookups: condition.outer_lookups.iter().map(|&id| to_table_name(cube.model.table(id))).collect(),
        name,
    };
    Ok((policy, side_effects.into_iter().flatten().map(|effect| effect.finding).collect()))
}

fn format_creation(name: &str, table_sql: &str, role: &str, condition: &str) -> String {
    format!(
        "CREATE POLICY {name} ON {table_sql} AS RESTRICTIVE TO {} USING ({condition}) WITH CHECK (true)",
        identifier(role)
    )
}

/// The indexes of the rules whose table lacks their policy, each with that table's OID.
pub async fn find_missing(transaction: &RuleTransaction<'_>, rules: &[AccessRule]) -> Result<Vec<TextRow<2>>, PgError> {
    let describe =
        |rule: &AccessRule| rule.policy.as_ref().map(|it| json!([it.table.schema, it.table.name, it.name, rule.role]));
    let sql = format!(
        "SELECT position - 1, c.oid FROM json_array_elements({}) WITH ORDINALITY AS rules (rule, position)
             JOIN pg_namespace n ON nspname = (rule ->> 0)::name JOIN pg_roles ON rolname = (rule ->> 3)::name
             JOIN pg_class c ON relnamespace = n.oid AND relname = (rule ->> 1)::name AND relkind IN ('r', 'p')
         WHERE NOT EXISTS (SELECT FROM pg_policy WHERE polrelid = c.oid AND polname = (rule ->> 2)::name)",
        literal(&json!(rules.iter().map(describe).collect::<Vec<_>>()).to_string()),
    );
    transaction.query(&sql).await
}

/// Creates the rule's policy from its printed condition, if a CASCADE has dropped it or another table has taken the name.
/// A table without the filter shows the role every row, so only a side effect that `FORCE` cannot accept prevents this.
pub async fn restore(transaction: &mut RuleTransaction<'_>, rule: &AccessRule) -> Result<(), PgError> {
    let missing = find_missing(transaction, std::slice::from_ref(rule)).await?.pop();
    let Some((policy, [_, table_oid])) = rule.policy.as_ref().zip(missing) else { return Ok(()) };
    let table_sql = qualified(&policy.table.schema, &policy.table.name);
    if let Some(side_effects) = row_security::list_side_effects(transaction, &table_oid, &rule.role).await? {
        if side_effects.iter().any(|effect| !effect.finding.is_forceable) {
            return Ok(());
        }
        row_security::enable_row_security(transaction, &table_oid, &table_sql).await?;
    }
    transaction.execute_ddl(format_creation(&policy.name, &table_sql, &rule.role, &policy.condition)).await
}

/// The same rule always gets the same name, so one that is imported into a new metastore takes over its old policy.
async fn compute_policy_name(
    transaction: &RuleTransaction<'_>,
    identity_parts: [&String; 5],
) -> Result<String, PgError> {
    let parts = identity_parts.map(|part| literal(part)).join(", ");
    let digest = format!("encode(sha256(convert_to(ARRAY[{parts}]::text, 'UTF8')), 'hex')");
    transaction.query_value(&format!("SELECT 'cubegate_rule_' || left({digest}, 16)")).await
}

pub async fn read_policy_condition(
    transaction: &RuleTransaction<'_>,
    table: &RuleRelation,
    policy: &str,
) -> Result<String, PgError> {
    let (oid, name) = (&table.oid, literal(policy));
    let sql =
        format!("SELECT pg_get_expr(polqual, polrelid) FROM pg_policy WHERE polrelid = {oid} AND polname = {name}");
    transaction.query_value(&sql).await
}

/// Finds the policy by its name, since its table may have been renamed.
pub async fn remove_policy(transaction: &mut RuleTransaction<'_>, policy: &RowPolicy) -> Result<(), PgError> {
    let sql = format!("SELECT polrelid::regclass FROM pg_policy WHERE polname = {}", literal(&policy.name));
    for [table] in transaction.query(&sql).await? {
        transaction.execute_ddl(format!("DROP POLICY {} ON {table}", identifier(&policy.name))).await?;
    }
    Ok(())
}
