//! Enables row security for the policies of access rules, and disables it again.
//!
//! Those policies are restrictive, and alone would hide every row from every role. So row security is enabled together
//! with a permissive policy that allows all rows while the table has no other permissive policy. That policy also marks
//! the tables on which an access rule enabled row security.

use cubegate_engine::lexer::quote::literal;

use super::transaction::RuleTransaction;
use super::verify::RuleFinding;
use crate::error::PgError;

pub const ALLOW_ALL: &str = "cubegate_allow_all";

/// The tables on which [`ALLOW_ALL`] is a constant, as format version 1 wrote it.
pub const UNCONDITIONAL_TABLES_SQL: &str = "
    SELECT c.oid::regclass::text FROM pg_policy JOIN pg_class c ON c.oid = polrelid
    WHERE polname = 'cubegate_allow_all' AND starts_with(polqual::text, '{CONST') AND pg_has_role(relowner, 'USAGE')";

/// The tables that have [`ALLOW_ALL`] and no restrictive policy, and whether it is their only policy.
const UNRESTRICTED_TABLES_SQL: &str = "
    SELECT c.oid::regclass, count(*) = 1 FROM pg_policy JOIN pg_class c ON c.oid = polrelid WHERE pg_has_role(relowner, 'USAGE')
    GROUP BY c.oid HAVING bool_or(polname = 'cubegate_allow_all') AND bool_and(polpermissive) ORDER BY c.oid";

/// What turning row security on does to a role other than a rule's own.
pub struct SideEffect {
    pub finding: RuleFinding,
    /// It only breaks `pg_dump` for roles that are not set up to back up the database.
    pub is_minor: bool,
}

/// `IS NOT NULL` has the planner estimate that nearly all rows pass. It would estimate half for a bare `NOT EXISTS`.
fn format_allow_all_condition(table_sql: &str) -> String {
    format!(
        "(SELECT true WHERE NOT EXISTS (SELECT FROM pg_catalog.pg_policy p \
         WHERE p.polrelid = {}::regclass AND p.polpermissive AND p.polname <> '{ALLOW_ALL}')) IS NOT NULL",
        literal(table_sql)
    )
}

/// `None` if row security is on already.
pub async fn list_side_effects(
    transaction: &RuleTransaction<'_>,
    table_oid: &str,
    role: &str,
) -> Result<Option<Vec<SideEffect>>, PgError> {
    if transaction.query_value(&format!("SELECT relrowsecurity FROM pg_class WHERE oid = {table_oid}")).await? == "t" {
        return Ok(None);
    }
    let inputs = format!("WITH input (table_oid, role_name) AS (VALUES ({table_oid}::oid, {}))", literal(role));
    let rows = transaction.query(&format!("{inputs}{}", include_str!("sql/enabling.sql"))).await?;
    let to_side_effect = |[is_forceable, cause, fix, is_minor]: [String; 4]| SideEffect {
        finding: RuleFinding::from([is_forceable, cause, fix, String::new()]),
        is_minor: is_minor == "t",
    };
    Ok(Some(rows.into_iter().map(to_side_effect).collect()))
}

pub async fn has_allow_all(transaction: &RuleTransaction<'_>, table_oid: &str) -> Result<bool, PgError> {
    let sql = format!("SELECT true FROM pg_policy WHERE polrelid = {table_oid} AND polname = '{ALLOW_ALL}'");
    Ok(transaction.query_value(&sql).await? == "t")
}

pub async fn enable_row_security(
    transaction: &mut RuleTransaction<'_>,
    table_oid: &str,
    table_sql: &str,
) -> Result<(), PgError> {
    transaction.execute_ddl(format!("ALTER TABLE {table_sql} ENABLE ROW LEVEL SECURITY")).await?;
    if !has_allow_all(transaction, table_oid).await? {
        let condition = format_allow_all_condition(table_sql);
        transaction.execute_ddl(format!("CREATE POLICY {ALLOW_ALL} ON {table_sql} USING ({condition})")).await?;
    }
    Ok(())
}

/// For one of [`UNCONDITIONAL_TABLES_SQL`].
pub async fn upgrade_allow_all(transaction: &mut RuleTransaction<'_>, table_sql: &str) -> Result<(), PgError> {
    let condition = format_allow_all_condition(table_sql);
    transaction.execute_ddl(format!("ALTER POLICY {ALLOW_ALL} ON {table_sql} USING ({condition})")).await
}

/// Undoes [`enable_row_security`] wherever no restrictive policy is left. Row security stays on for the owner's permissive policies.
pub async fn disable_unused(transaction: &mut RuleTransaction<'_>) -> Result<(), PgError> {
    for [table_sql, is_only_policy] in transaction.query(UNRESTRICTED_TABLES_SQL).await? {
        transaction.execute_ddl(format!("DROP POLICY {ALLOW_ALL} ON {table_sql}")).await?;
        if is_only_policy == "t" {
            transaction.execute_ddl(format!("ALTER TABLE {table_sql} DISABLE ROW LEVEL SECURITY")).await?;
        }
    }
    Ok(())
}
