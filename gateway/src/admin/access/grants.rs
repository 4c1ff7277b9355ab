//! Hides columns by replacing a role's table-level grant with column-level grants on the other columns.
//!
//! The grants are always computed from the original grants and all of the role's rules, so rules can be dropped in any
//! order. A privilege that was revoked manually in the meantime is never restored.

use std::collections::BTreeSet;

use cubegate_engine::lexer::quote::{identifier, literal};
use cubegate_metastore::access::{AccessRule, Grant, RuleUpdate, TableGrants, TableName};

use super::format_table_name;
use super::tables::RuleRelation;
use super::transaction::RuleTransaction;
use crate::error::PgError;

/// Brings the grants on the tables in which `changed` hides columns into line with the rules `in_force`.
pub async fn reconcile_grants(
    transaction: &mut RuleTransaction<'_>,
    store: &mut RuleUpdate,
    changed: &AccessRule,
    active_rules: &[AccessRule],
) -> Result<(), PgError> {
    let role = &changed.role;
    for table in changed.hidden.iter().map(|column| &column.table).collect::<BTreeSet<_>>() {
        let hidden = list_hidden_columns(table, active_rules.iter().filter(|rule| rule.role == *role));
        let mut grants = store.get_grants(role, table).await?;
        if let Some(relation) = RuleRelation::find(transaction, table).await? {
            relation.check_owner()?;
            let current = read_grants(transaction, &relation, role).await?;
            // If a hidden column is gone, it may be there under a new name, which a later grant on the table would cover.
            let is_renamed =
                !grants.restricted.is_empty() && hidden.iter().any(|name| relation.find_column(name).is_none());
            let readable = if is_renamed { &grants.restricted & &current } else { current.clone() };
            let original = compute_original_grants(&relation, grants, &current).unwrap_or_else(|| {
                let table = format_table_name(table);
                let effect = format!("grants to \"{role}\" on {table} were changed by hand, so none is given back");
                transaction.effects.push(effect);
                current.clone()
            });
            let restricted = compute_restricted_grants(
                &relation,
                &original,
                &readable,
                &hidden,
                &list_hidden_columns(table, [changed]),
            );
            if transaction.has_role(role).await? {
                write_grants(transaction, &relation, role, &current, &restricted).await?;
            }
            grants = TableGrants { original, restricted };
        }
        store.set_grants(role, table, &if hidden.is_empty() { TableGrants::default() } else { grants }).await?;
    }
    Ok(())
}

fn list_hidden_columns<'a>(table: &TableName, rules: impl IntoIterator<Item = &'a AccessRule>) -> BTreeSet<&'a str> {
    let columns = rules.into_iter().flat_map(|rule| &rule.hidden);
    columns.filter(|column| column.table == *table).map(|column| column.name.as_str()).collect()
}

/// What the role would have now without any rule, unless it has lost some of what the rules left it.
fn compute_original_grants(
    relation: &RuleRelation,
    stored: TableGrants,
    current: &BTreeSet<Grant>,
) -> Option<BTreeSet<Grant>> {
    let exists = |grant: &&Grant| grant.column.as_ref().is_none_or(|name| relation.find_column(name).is_some());
    let is_intact = stored.restricted.iter().filter(exists).all(|grant| current.contains(grant));
    let added = current.difference(&stored.restricted);
    is_intact.then(|| stored.original.iter().filter(exists).chain(added).cloned().collect())
}

/// A grant on the table becomes grants on the columns that the role can read now or that are being `released`. Any
/// other column could be a hidden one under a new name.
fn compute_restricted_grants(
    relation: &RuleRelation,
    original: &BTreeSet<Grant>,
    current: &BTreeSet<Grant>,
    hidden: &BTreeSet<&str>,
    unhidden: &BTreeSet<&str>,
) -> BTreeSet<Grant> {
    let covers = |grant: &Grant, name: &str| grant.column.as_ref().is_none_or(|column| column == name);
    let strongest = |name: &str| {
        let is_grantable = original.iter().filter(|grant| covers(grant, name)).map(|grant| grant.is_grantable).max()?;
        Some(Grant { column: Some(name.to_owned()), is_grantable })
    };
    if hidden.is_empty() {
        return original.clone();
    }
    let names = relation.columns.iter().map(|column| column.name.as_str()).filter(|name| !hidden.contains(name));
    names
        .filter(|name| unhidden.contains(name) || current.iter().any(|grant| covers(grant, name)))
        .filter_map(strongest)
        .collect()
}

/// The grants that the table's owner has made, which are the only ones that the owner can revoke.
async fn read_grants(
    transaction: &RuleTransaction<'_>,
    relation: &RuleRelation,
    role: &str,
) -> Result<BTreeSet<Grant>, PgError> {
    let sql = format!(
        "SELECT acls.name, acl.is_grantable FROM pg_class c, pg_roles r,
             LATERAL (SELECT NULL, c.relacl UNION ALL SELECT attname, attacl FROM pg_attribute
                      WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) AS acls (name, list),
             aclexplode(acls.list) acl
         WHERE c.oid = {} AND r.rolname = {}
             AND (acl.grantee, acl.grantor, acl.privilege_type) = (r.oid, c.relowner, 'SELECT')",
        relation.oid,
        literal(role),
    );
    let grant = |[column, is_grantable]: [String; 2]| Grant {
        column: Some(column).filter(|name| !name.is_empty()),
        is_grantable: is_grantable == "t",
    };
    Ok(transaction.query(&sql).await?.into_iter().map(grant).collect())
}

/// Touches as few columns as it can. Change tracking takes a table whose columns were all rewritten under one
/// transaction id for one that has been attached and detached, and would build its cubes again.
async fn write_grants(
    transaction: &mut RuleTransaction<'_>,
    relation: &RuleRelation,
    role: &str,
    current: &BTreeSet<Grant>,
    expected: &BTreeSet<Grant>,
) -> Result<(), PgError> {
    let (table, role) = (relation.format_name(), identifier(role));
    let (mut kept, revoked) = (current & expected, current - expected);
    if revoked.iter().any(|grant| grant.column.is_none()) {
        // This takes the grants on columns too.
        transaction.execute_ddl(format!("REVOKE SELECT ON {table} FROM {role}")).await?;
        kept.clear();
    } else if let Some(columns) = format_column_list(&revoked) {
        transaction.execute_ddl(format!("REVOKE SELECT ({columns}) ON {table} FROM {role}")).await?;
    }
    // What follows gets a transaction id of its own.
    transaction.execute("SAVEPOINT revoked").await?;
    for (is_grantable, option) in [(false, ""), (true, " WITH GRANT OPTION")] {
        let granted: Vec<&Grant> = expected.difference(&kept).filter(|it| it.is_grantable == is_grantable).collect();
        if granted.iter().any(|grant| grant.column.is_none()) {
            transaction.execute_ddl(format!("GRANT SELECT ON {table} TO {role}{option}")).await?;
        }
        if let Some(columns) = format_column_list(granted) {
            transaction.execute_ddl(format!("GRANT SELECT ({columns}) ON {table} TO {role}{option}")).await?;
        }
    }
    Ok(())
}

fn format_column_list<'a>(grants: impl IntoIterator<Item = &'a Grant>) -> Option<String> {
    let names: Vec<String> = grants.into_iter().filter_map(|grant| grant.column.as_deref()).map(identifier).collect();
    (!names.is_empty()).then(|| names.join(", "))
}
