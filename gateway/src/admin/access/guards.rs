//! The policies that make a rule fail closed.
//!
//! A later grant can let a role read a hidden column, or read a partition instead of the filtered table, and a CASCADE can
//! drop its filter. A guard is a restrictive policy that raises an error for as long as that is so.
//! Rules that need the same condition share one guard,
//! because every backend loads all the policies of each partition that it opens.

use std::collections::{BTreeMap, BTreeSet};

use cubegate_engine::lexer::quote::{literal, qualified};
use cubegate_metastore::access::{AccessRule, TableName};
use ring::digest::{SHA256, digest};
use serde_json::json;

use super::row_security::{self, ALLOW_ALL, SideEffect};
use super::transaction::{RuleTransaction, TextRow};
use super::verify::{RuleFinding, join_sentences};
use crate::error::PgError;

const NAME_PREFIX: &str = "cubegate_guard_";
/// SQL has no expression that raises an error, so this text is cast to boolean.
const BLOCKED_MESSAGE: &str =
    "an access rule blocks this table: see SHOW ACCESS RULES and the cubegate_guard policies of the table";

pub struct GuardPolicy<'a> {
    rule_index: usize,
    rule: &'a AccessRule,
    table: &'a TableName,
    kind: GuardKind<'a>,
    name: String,
}

enum GuardKind<'a> {
    /// On the table and its relatives: the role may read none of these columns.
    Columns(Vec<&'a str>),
    /// On the partitions, children and parents of a filtered table: the role may not read or change their rows.
    Relatives,
    /// On a filtered table: the policy of this name exists. The guard depends on no other object, so it outlives them.
    Filter(&'a str),
    /// On a filtered table: no row of these lookups is hidden from its policy.
    Lookups(&'a BTreeSet<TableName>),
}

/// A table that lacks a guard, or has it for too few roles.
pub struct MissingGuard<'a> {
    guard: &'a GuardPolicy<'a>,
    pub table_oid: String,
    pub table_sql: String,
    is_installed: bool,
    roles_sql: String,
}

pub fn list_guards(rules: &[AccessRule]) -> Vec<GuardPolicy<'_>> {
    let mut guards = Vec::new();
    for (rule_index, rule) in rules.iter().enumerate() {
        let mut hidden = BTreeMap::<_, Vec<&str>>::new();
        rule.hidden.iter().for_each(|column| hidden.entry(&column.table).or_default().push(&column.name));
        let mut kinds: Vec<_> = hidden.into_iter().map(|(table, names)| (table, GuardKind::Columns(names))).collect();
        if let Some(policy) = &rule.policy {
            kinds.extend([GuardKind::Relatives, GuardKind::Filter(&policy.name)].map(|kind| (&policy.table, kind)));
            if !policy.outer_lookups.is_empty() {
                kinds.push((&policy.table, GuardKind::Lookups(&policy.outer_lookups)));
            }
        }
        guards.extend(kinds.into_iter().map(|(table, kind)| GuardPolicy::new(rule_index, rule, table, kind)));
    }
    guards
}

impl<'a> GuardPolicy<'a> {
    fn new(rule_index: usize, rule: &'a AccessRule, table: &'a TableName, kind: GuardKind<'a>) -> GuardPolicy<'a> {
        let mut guard = GuardPolicy { rule_index, rule, table, kind, name: String::new() };
        let (names, exempt_roles) = match &guard.kind {
            GuardKind::Columns(names) => (json!({ "columns": names }), &rule.exempt_roles),
            GuardKind::Relatives => (json!(null), &rule.exempt_roles),
            GuardKind::Filter(policy_name) => (json!(policy_name), &None),
            GuardKind::Lookups(lookups) => (lookups.iter().map(|it| json!([it.schema, it.name])).collect(), &None),
        };
        // Installed guards are found by this name, so its inputs are part of the stored format.
        let identity = json!([table.schema, table.name, names, exempt_roles]).to_string();
        let hash =
            digest(&SHA256, identity.as_bytes()).as_ref().iter().fold(0, |hash, &byte| hash << 8 | u64::from(byte));
        guard.name = format!("{NAME_PREFIX}{hash:016x}");
        guard
    }

    /// It may use only the words that `route::catalog` takes for a condition on the catalogs.
    fn format_condition(&self, table_sql: &str) -> String {
        let (table, name) = (format!("{}::regclass", literal(table_sql)), &self.name);
        // Under a view, the policy is chosen for the view's owner, but `current_user` is still the invoker.
        let mut is_bound = format!(
            "row_security_active({table}) AND EXISTS (SELECT FROM pg_catalog.pg_policy p, unnest(p.polroles) a \
             WHERE p.polrelid = {table} AND p.polname = '{name}' AND pg_has_role(a, 'USAGE'))"
        );
        if let Some(roles) = self.rule.exempt_roles.as_ref().filter(|roles| !roles.is_empty()) {
            is_bound += &format!(" AND current_user <> ALL ({})", format_names(roles.iter().map(String::as_str)));
        }
        let is_violated = match &self.kind {
            GuardKind::Columns(names) => format!(
                "{is_bound} AND (has_table_privilege({table}, 'SELECT') OR EXISTS (SELECT FROM pg_catalog.pg_attribute a \
                 WHERE a.attrelid = {table} AND a.attname = ANY ({}) AND has_column_privilege(a.attrelid, a.attnum, 'SELECT')))",
                format_names(names.iter().copied())
            ),
            GuardKind::Relatives => is_bound,
            GuardKind::Filter(policy_name) => format!(
                "NOT EXISTS (SELECT FROM pg_catalog.pg_policy p WHERE p.polrelid = {table} AND p.polname = {})",
                literal(policy_name)
            ),
            GuardKind::Lookups(lookups) => lookups.iter().map(format_hides_rows).collect::<Vec<_>>().join(" OR "),
        };
        format!("(SELECT (CASE WHEN {is_violated} THEN '{BLOCKED_MESSAGE}' ELSE 'true' END)::boolean)")
    }
}

fn format_names<'n>(names: impl Iterator<Item = &'n str>) -> String {
    format!("ARRAY[{}]::name[]", names.map(literal).collect::<Vec<_>>().join(", "))
}

fn format_hides_rows(lookup: &TableName) -> String {
    let table = format!("{}::regclass", literal(&qualified(&lookup.schema, &lookup.name)));
    format!(
        "row_security_active({table}) AND ARRAY(SELECT p.polname FROM pg_catalog.pg_policy p \
         WHERE p.polrelid = {table} AND NOT starts_with(p.polname, '{NAME_PREFIX}')) <> '{{{ALLOW_ALL}}}'"
    )
}

/// Puts the secrets of `guards`, and the relations that hold them, before `query_tail`.
pub fn format_query(guards: &[GuardPolicy], query_tail: &str) -> String {
    let mut rows = Vec::new();
    for (index, guard) in guards.iter().enumerate() {
        let columns = match &guard.kind {
            GuardKind::Columns(names) => names.iter().map(Some).collect(),
            _ => vec![None],
        };
        rows.extend(columns.into_iter().map(|column| {
            json!({
                "guard_index": index, "rule_index": guard.rule_index, "guard_name": guard.name,
                "role_name": guard.rule.role, "exempt_roles": guard.rule.exempt_roles,
                "purpose": if column.is_some() { "column" } else { "rows" },
                "is_on_target": matches!(guard.kind, GuardKind::Filter(_) | GuardKind::Lookups(_)),
                "schema_name": guard.table.schema, "table_name": guard.table.name, "column_name": column,
            })
        }));
    }
    let input =
        include_str!("sql/guard_input.sql").replace("({guards})", &format!("({})", literal(&json!(rows).to_string())));
    format!("{input}{},\n{query_tail}", include_str!("sql/holders.sql"))
}

/// In the order of the tables.
pub async fn find_missing_guards<'a>(
    transaction: &RuleTransaction<'_>,
    guards: &'a [GuardPolicy<'a>],
) -> Result<Vec<MissingGuard<'a>>, PgError> {
    let rows = transaction.query(&format_query(guards, include_str!("sql/missing_guards.sql"))).await?;
    let to_missing = |[table_oid, table_sql, guard_index, is_installed, roles_sql]: TextRow<5>| {
        let guard = guards.get(guard_index.parse::<usize>().ok()?)?;
        Some(MissingGuard { guard, table_oid, table_sql, is_installed: is_installed == "t", roles_sql })
    };
    Ok(rows.into_iter().filter_map(to_missing).collect())
}

impl MissingGuard<'_> {
    /// `None` if the table has row security already.
    pub async fn list_side_effects(
        &self,
        transaction: &RuleTransaction<'_>,
    ) -> Result<Option<Vec<SideEffect>>, PgError> {
        row_security::list_side_effects(transaction, &self.table_oid, &self.guard.rule.role).await
    }

    /// The table must have row security.
    pub async fn install(&self, transaction: &mut RuleTransaction<'_>) -> Result<(), PgError> {
        let MissingGuard { guard, table_sql, roles_sql, .. } = self;
        let name = &guard.name;
        let sql = if self.is_installed {
            format!("ALTER POLICY {name} ON {table_sql} TO {roles_sql}")
        } else {
            let condition = guard.format_condition(table_sql);
            let (command, check) = match guard.kind {
                GuardKind::Columns(_) => ("SELECT", ""),
                _ => ("ALL", " WITH CHECK (true)"),
            };
            format!(
                "CREATE POLICY {name} ON {table_sql} AS RESTRICTIVE FOR {command} TO {roles_sql} USING ({condition}){check}"
            )
        };
        transaction.execute_ddl(sql).await
    }

    pub fn to_finding(&self) -> RuleFinding {
        let cause = format!("{} has no guard policy, so a later grant would not fail closed", self.table_sql);
        RuleFinding { is_forceable: false, cause, fix: "Drop the rule and create it again.".to_owned(), member: None }
    }
}

/// Returns the side effects that need `FORCE`. The minor ones become a notice.
pub async fn install_guards(
    transaction: &mut RuleTransaction<'_>,
    rule: &AccessRule,
) -> Result<Vec<RuleFinding>, PgError> {
    let (guards, mut side_effects) = (list_guards(std::slice::from_ref(rule)), Vec::new());
    for missing in find_missing_guards(transaction, &guards).await? {
        if let Some(effects) = missing.list_side_effects(transaction).await? {
            row_security::enable_row_security(transaction, &missing.table_oid, &missing.table_sql).await?;
            side_effects.extend(effects);
        }
        missing.install(transaction).await?;
    }
    let (minor, major): (Vec<_>, Vec<_>) = side_effects.into_iter().partition(|effect| effect.is_minor);
    if let Some(fix) = minor.first().map(|effect| effect.finding.fix.clone()) {
        let causes = join_sentences(minor.into_iter().map(|effect| format!("{}.", effect.finding.cause)));
        transaction.effects.push(format!("{causes} {fix}"));
    }
    Ok(major.into_iter().map(|effect| effect.finding).collect())
}

/// Leaves each of the rule's guards to the roles whose rules `in_force` need it. Guards are found by name, since their tables
/// may have been renamed. If one of those roles has been renamed, only the rule's own role is taken out.
pub async fn remove_guards(
    transaction: &mut RuleTransaction<'_>,
    rule: &AccessRule,
    active_rules: &[AccessRule],
) -> Result<(), PgError> {
    let others = list_guards(active_rules);
    for GuardPolicy { name, .. } in list_guards(std::slice::from_ref(rule)) {
        let needed = format_names(others.iter().filter(|it| it.name == name).map(|it| it.rule.role.as_str()));
        let sql = format!(
            "SELECT polrelid::regclass, string_agg(quote_ident(rolname), ', ') FILTER (WHERE is_kept)
             FROM pg_policy JOIN pg_roles r ON r.oid = ANY (polroles), LATERAL (
                 SELECT rolname = ANY ({needed}) OR (rolname <> {} AND NOT {needed} <@ ARRAY(SELECT rolname FROM pg_roles))
             ) AS kept (is_kept)
             WHERE polname = '{name}' GROUP BY polrelid HAVING NOT bool_and(is_kept) ORDER BY polrelid",
            literal(&rule.role),
        );
        for [table_sql, roles_sql] in transaction.query(&sql).await? {
            let sql = match roles_sql.is_empty() {
                true => format!("DROP POLICY {name} ON {table_sql}"),
                false => format!("ALTER POLICY {name} ON {table_sql} TO {roles_sql}"),
            };
            transaction.execute_ddl(sql).await?;
        }
    }
    Ok(())
}
