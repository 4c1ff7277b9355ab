//! Access rules, and the `SHOW ACCESS` statements.
//!
//! A rule is a validated way to create PostgreSQL's own policies and grants. Query execution does not consult this
//! module, so a rule applies equally to cubes, forwarded queries and direct connections.

mod condition;
mod grants;
mod guards;
mod policy;
mod predicate;
pub mod reapply;
mod row_security;
mod rules;
mod service_caller;
mod show;
mod tables;
mod transaction;
mod verify;

use cubegate_engine::lexer::quote::identifier_if_needed;
use cubegate_engine::model::Model;
use cubegate_engine::value::Type;
use cubegate_metastore::access::TableName;

pub use self::rules::format_definition;
pub use self::service_caller::drop_rule_with_client;
pub use self::tables::is_rule_on_model;
use super::{AdminResult, Caller};
use crate::admin;
use crate::ddl::AccessStatement;
use crate::error::{PgError, SqlState};
use crate::registry::CubeRegistry;

impl AccessStatement {
    pub fn result_columns(&self) -> Option<&'static [(&'static str, Type)]> {
        match self {
            AccessStatement::Create(_) | AccessStatement::Drop { .. } => None,
            AccessStatement::ExplainCreate(_) => Some(&[("statement", Type::Text)]),
            AccessStatement::Show { .. } | AccessStatement::ShowOwn => Some(show::ACCESS_COLUMNS),
            AccessStatement::ShowRules => Some(show::RULE_COLUMNS),
            AccessStatement::ShowAudit => Some(show::AUDIT_COLUMNS),
        }
    }

    /// `EXPLAIN` tries the rule out, so it too runs a transaction of its own on the caller's connection.
    pub fn is_non_transactional(&self) -> bool {
        matches!(self, AccessStatement::Create(_) | AccessStatement::ExplainCreate(_) | AccessStatement::Drop { .. })
    }
}

pub async fn execute_statement(
    registry: &CubeRegistry,
    statement: AccessStatement,
    caller: &Caller,
) -> Result<AdminResult, PgError> {
    let is_about_caller = match &statement {
        AccessStatement::Show { role } => role.as_ref().is_none_or(|role| *role == caller.role),
        statement => matches!(statement, AccessStatement::ShowOwn),
    };
    if !caller.is_admin && !is_about_caller {
        return Err(PgError::new(SqlState::INSUFFICIENT_PRIVILEGE, "permission denied to administer access")
            .hint("Only superusers and members of cubegate_admin may. SHOW ACCESS gives your own."));
    }
    match statement {
        AccessStatement::Create(rule) => rules::create_rule(registry, caller, &rule)
            .await
            .map(|()| AdminResult::CommandComplete("CREATE ACCESS RULE")),
        AccessStatement::ExplainCreate(rule) => {
            rules::explain_create_rule(registry, caller, &rule).await.map(admin::to_line_rows)
        }
        AccessStatement::Drop { name, cube, if_exists } => {
            let dropping = rules::drop_rule(&registry.store()?.metastore, caller, &name, cube.as_deref(), if_exists);
            dropping.await.map(|()| AdminResult::CommandComplete("DROP ACCESS RULE"))
        }
        AccessStatement::Show { role } if caller.is_admin => {
            show::show_access(registry, role.as_deref()).await.map(AdminResult::Rows)
        }
        AccessStatement::Show { .. } | AccessStatement::ShowOwn => {
            show::show_access(registry, Some(&caller.role)).await.map(AdminResult::Rows)
        }
        AccessStatement::ShowRules => show::show_rules(registry).await.map(AdminResult::Rows),
        AccessStatement::ShowAudit => show::show_audit(registry).await.map(AdminResult::Rows),
    }
}

/// Tells whoever drops a cube that its rules stay. They bind the tables, so dropping them with it would widen access.
pub async fn report_remaining_rules(registry: &CubeRegistry, caller: &Caller, cube: &str) -> Result<(), PgError> {
    for record in registry.store()?.metastore.list_rules().await?.iter().filter(|record| record.rule.cube == cube) {
        caller.send_notice(format!("access rule \"{}\" stays in force until DROP ACCESS RULE", record.rule.name));
    }
    Ok(())
}

/// Fails if `new` lacks a table that a rule of `old` restricts. The rule would not restrict the table in its place.
pub async fn check_rules_apply(registry: &CubeRegistry, old: &Model, new: &Model) -> Result<(), PgError> {
    let records = registry.store()?.metastore.list_rules().await?;
    let Some(record) = records.iter().find(|it| is_rule_on_model(&it.rule, old) && !is_rule_on_model(&it.rule, new))
    else {
        return Ok(());
    };
    let message = format!(
        "cannot replace cube \"{}\" because access rule \"{}\" depends on its tables",
        old.name, record.rule.name
    );
    Err(PgError::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message)
        .hint("Keep the tables that the rule restricts, or drop the rule and create it again on the new definition."))
}

/// Fails if a dropped cube named `cube` has left a rule, which a renamed cube would appear to have.
pub async fn check_name_has_no_rules(registry: &CubeRegistry, cube: &str) -> Result<(), PgError> {
    let records = registry.store()?.metastore.list_rules().await?;
    let Some(record) = records.iter().find(|record| record.rule.cube == cube) else { return Ok(()) };
    let message = format!("access rule \"{}\" of a dropped cube \"{cube}\" is still in force", record.rule.name);
    Err(PgError::new(SqlState::DUPLICATE_OBJECT, message).hint("Drop the rule first, or choose another name."))
}

/// For text that people read.
fn format_table_name(table: &TableName) -> String {
    format!("{}.{}", identifier_if_needed(&table.schema), identifier_if_needed(&table.name))
}

fn undefined_role_error(role: &str) -> PgError {
    PgError::new(SqlState::UNDEFINED_OBJECT, format!("role \"{role}\" does not exist"))
        .hint("Name a role or a group. A name with capitals needs double quotes, and PUBLIC is not a role.")
}
