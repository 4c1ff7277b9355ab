//! Access rules, the grants that they replaced, and the audit trail.
//!
//! Rules change only through a [`RuleUpdate`], of which at most one is open at a time, and every change writes an audit
//! entry.

use std::collections::{BTreeSet, HashMap};

use crate::Error;
use crate::Metastore;
use crate::connection::{Connection, Parameters};
use crate::rows::{FromRow, impl_from_row};

/// The advisory lock that a [`RuleUpdate`] holds: "cuberule" in ASCII.
pub(crate) const RULES_LOCK: i64 = 0x6375_6265_7275_6c65;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TableName {
    pub schema: String,
    pub name: String,
}
impl_from_row!(TableName { schema = "schema_name", name = "table_name" });

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HiddenColumn {
    pub table: TableName,
    pub name: String,
}
impl_from_row!(HiddenColumn { name = "column_name" } flatten { table });

#[derive(Clone, Debug)]
pub struct RowPolicy {
    pub table: TableName,
    pub name: String,
    /// As its author wrote it.
    pub predicate: String,
    /// The settings of its author's session, which the text's meaning can depend on.
    pub search_path: Vec<String>,
    pub date_style: String,
    pub time_zone: String,
    /// As the warehouse printed it once it was installed.
    pub condition: String,
    /// The lookups in which a missing row can let a fact row pass.
    pub outer_lookups: BTreeSet<TableName>,
}
impl_from_row!(RowPolicy {
    name, predicate, search_path, date_style, time_zone, condition
} flatten { table } default { outer_lookups });

#[derive(Clone, Debug)]
pub struct AccessRule {
    pub name: String,
    pub cube: String,
    pub role: String,
    pub is_forced: bool,
    pub policy: Option<RowPolicy>,
    pub hidden: BTreeSet<HiddenColumn>,
    /// The members of `role` whose own grants `FORCE` accepted. `None` until they have been listed.
    pub exempt_roles: Option<Vec<String>>,
}
impl_from_row!(AccessRule { name, cube = "cube_name", role = "role_name", is_forced, exempt_roles } default { policy, hidden });

pub struct RuleRecord {
    id: i64,
    pub rule: AccessRule,
    pub created_by: String,
    /// Seconds since 1970.
    pub created_at: f64,
}
impl_from_row!(RuleRecord { id, created_by, created_at = "created" } flatten { rule });

/// A grant of SELECT.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Grant {
    /// `None` for the whole table.
    pub column: Option<String>,
    pub is_grantable: bool,
}

/// One role's grants on one table.
#[derive(Default)]
pub struct TableGrants {
    /// What it would have without the rules.
    pub original: BTreeSet<Grant>,
    /// What the rules left it.
    pub restricted: BTreeSet<Grant>,
}

/// Who changed a rule, and how.
pub struct AuditDetails {
    pub changed_by: String,
    pub login: String,
    /// The statement that creates the rule.
    pub definition: String,
    pub ddl: String,
}
impl_from_row!(AuditDetails { changed_by, login, definition, ddl });

pub struct AuditEntry {
    /// Seconds since 1970.
    pub changed_at: f64,
    pub action: String,
    pub rule_name: String,
    pub cube_name: String,
    pub role_name: String,
    pub act: AuditDetails,
}
impl_from_row!(AuditEntry { changed_at = "changed", action, rule_name, cube_name, role_name } flatten { act });

/// A transaction, which is undone unless it is committed.
pub struct RuleUpdate(Connection);

impl Metastore {
    /// In the order of their cubes and names.
    pub async fn list_rules(&self) -> Result<Vec<RuleRecord>, Error> {
        let mut transaction = self.begin_read().await?;
        let rules = load_rules(&mut transaction).await?;
        transaction.commit().await?;
        Ok(rules)
    }

    /// Newest first.
    pub async fn list_audit_entries(&self) -> Result<Vec<AuditEntry>, Error> {
        let sql = "SELECT *, extract(epoch FROM changed_at)::float8 AS changed FROM access_audit ORDER BY id DESC";
        self.connect().await?.query(sql, &[]).await
    }

    /// Waits until no other change is open, in any gateway.
    pub async fn begin_rule_update(&self) -> Result<RuleUpdate, Error> {
        let mut transaction = self.begin_write().await?;
        transaction.execute("SELECT pg_advisory_xact_lock($1)", &[&RULES_LOCK]).await?;
        Ok(RuleUpdate(transaction))
    }
}

impl RuleUpdate {
    pub async fn list_rules(&mut self) -> Result<Vec<AccessRule>, Error> {
        Ok(load_rules(&mut self.0).await?.into_iter().map(|record| record.rule).collect())
    }

    /// Empty where no rule hides a column.
    pub async fn get_grants(&mut self, role: &str, table: &TableName) -> Result<TableGrants, Error> {
        let sql = "SELECT is_original, column_name, is_grantable FROM access_grant
                   WHERE (role_name, schema_name, table_name) = ($1, $2, $3)";

        let rows: Vec<(bool, Option<String>, bool)> = self.0.query(sql, &[&role, &table.schema, &table.name]).await?;
        let mut grants = TableGrants::default();
        for (is_original, column, is_grantable) in rows {
            if is_original { &mut grants.original } else { &mut grants.restricted }
                .insert(Grant { column, is_grantable });
        }
        Ok(grants)
    }

    pub async fn set_grants(&mut self, role: &str, table: &TableName, grants: &TableGrants) -> Result<(), Error> {
        let sql = "DELETE FROM access_grant WHERE (role_name, schema_name, table_name) = ($1, $2, $3)";
        self.0.execute(sql, &[&role, &table.schema, &table.name]).await?;
        for (is_original, set) in [(true, &grants.original), (false, &grants.restricted)] {
            let (columns, options): (Vec<_>, Vec<_>) =
                set.iter().map(|it| (it.column.clone(), it.is_grantable)).unzip();
            let sql = "INSERT INTO access_grant SELECT $1, $2, $3, $4, * FROM unnest($5::text[], $6::bool[])";
            self.0.execute(sql, &[&role, &table.schema, &table.name, &is_original, &columns, &options]).await?;
        }
        Ok(())
    }

    pub async fn add_rule(&mut self, rule: &AccessRule, act: &AuditDetails) -> Result<(), Error> {
        let sql = "INSERT INTO access_rule (cube_name, name, role_name, is_forced, created_by, exempt_roles)
                   VALUES ($1, $2, $3, $4, $5, $6) RETURNING id";
        let id: i64 = self
            .0
            .query_value(
                sql,
                &[&rule.cube, &rule.name, &rule.role, &rule.is_forced, &act.changed_by, &rule.exempt_roles],
            )
            .await?;
        if let Some(RowPolicy {
            table,
            name,
            predicate,
            search_path,
            date_style,
            time_zone,
            condition,
            outer_lookups,
        }) = &rule.policy
        {
            let parameters: Parameters =
                &[&id, &table.schema, &table.name, name, predicate, search_path, date_style, time_zone, condition];
            self.0.execute("INSERT INTO access_policy VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)", parameters).await?;
            for lookup in outer_lookups {
                let sql = "INSERT INTO access_policy_lookup VALUES ($1, $2, $3)";
                self.0.execute(sql, &[&id, &lookup.schema, &lookup.name]).await?;
            }
        }
        for HiddenColumn { table, name } in &rule.hidden {
            let sql = "INSERT INTO access_hidden_column VALUES ($1, $2, $3, $4)";
            self.0.execute(sql, &[&id, &table.schema, &table.name, name]).await?;
        }
        self.add_audit_entry("create", rule, act).await
    }

    pub async fn remove_rule(&mut self, rule: &AccessRule, act: &AuditDetails) -> Result<(), Error> {
        self.0.execute("DELETE FROM access_rule WHERE (cube_name, name) = ($1, $2)", &[&rule.cube, &rule.name]).await?;
        self.add_audit_entry("drop", rule, act).await
    }

    pub async fn set_exempt_roles(&mut self, rule: &AccessRule) -> Result<(), Error> {
        let sql = "UPDATE access_rule SET exempt_roles = $3 WHERE (cube_name, name) = ($1, $2)";
        self.0.execute(sql, &[&rule.cube, &rule.name, &rule.exempt_roles]).await?;
        Ok(())
    }

    /// Adds an entry to the audit trail.
    pub async fn add_audit_entry(&mut self, action: &str, rule: &AccessRule, act: &AuditDetails) -> Result<(), Error> {
        self.0
            .execute(
                "INSERT INTO access_audit (changed_by, login, action, cube_name, rule_name, role_name, definition, ddl)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
                &[&act.changed_by, &act.login, &action, &rule.cube, &rule.name, &rule.role, &act.definition, &act.ddl],
            )
            .await?;
        Ok(())
    }

    pub async fn commit(self) -> Result<(), Error> {
        self.0.commit().await
    }
}

/// A row that belongs to a rule.
struct RuleChildRow<T> {
    rule_id: i64,
    value: T,
}

impl<T: FromRow> FromRow for RuleChildRow<T> {
    fn from_row(row: &tokio_postgres::Row) -> Result<Self, tokio_postgres::Error> {
        Ok(RuleChildRow { rule_id: row.try_get("rule_id")?, value: T::from_row(row)? })
    }
}

async fn load_rules(connection: &mut Connection) -> Result<Vec<RuleRecord>, Error> {
    let sql = "SELECT *, extract(epoch FROM created_at)::float8 AS created FROM access_rule ORDER BY cube_name, name";
    let mut records: Vec<RuleRecord> = connection.query(sql, &[]).await?;
    let policies: Vec<RuleChildRow<RowPolicy>> = connection.query("TABLE access_policy", &[]).await?;
    let lookups: Vec<RuleChildRow<TableName>> = connection.query("TABLE access_policy_lookup", &[]).await?;
    let hidden: Vec<RuleChildRow<HiddenColumn>> = connection.query("TABLE access_hidden_column", &[]).await?;
    let mut rules: HashMap<i64, &mut AccessRule> =
        records.iter_mut().map(|record| (record.id, &mut record.rule)).collect();
    for RuleChildRow { rule_id, value } in policies {
        rules.entry(rule_id).and_modify(|rule| rule.policy = Some(value));
    }
    for RuleChildRow { rule_id, value } in lookups {
        if let Some(policy) = rules.get_mut(&rule_id).and_then(|rule| rule.policy.as_mut()) {
            policy.outer_lookups.insert(value);
        }
    }
    for RuleChildRow { rule_id, value } in hidden {
        rules.entry(rule_id).and_modify(|rule| rule.hidden.extend([value]));
    }
    Ok(records)
}
