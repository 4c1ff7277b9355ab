//! Reads the current catalog entries of a rule's tables, and resolves the columns that `HIDE COLUMNS` names.

use cubegate_engine::lexer::quote;
use cubegate_engine::model::{Model, Table, TableId};
use cubegate_metastore::access::{AccessRule, HiddenColumn, TableName};

use super::format_table_name;
use super::transaction::{OWNER_REQUIRED_HINT, RuleTransaction};
use crate::ddl::definition::ColumnName;
use crate::error::{PgError, SqlState};

pub struct RuleRelation {
    pub name: TableName,
    pub oid: String,
    pub columns: Vec<RelationColumn>,
    /// Not a view or a foreign table, so it can have policies.
    pub is_table: bool,
    is_owned_by_caller: bool,
}

pub struct RelationColumn {
    pub name: String,
    /// A NULL that acts as the column's own would. A domain may forbid one, and a cast loses a collation.
    pub null_sql: Option<String>,
}

/// A rule outlives its cube, and a later cube of that name may have other tables.
pub fn is_rule_on_model(rule: &AccessRule, model: &Model) -> bool {
    let tables: Vec<_> = model.tables.iter().map(to_table_name).collect();
    rule.cube == model.name
        && rule.policy.iter().all(|policy| policy.table == tables[0])
        && rule.hidden.iter().all(|column| tables.contains(&column.table))
}

pub fn to_table_name(table: &Table) -> TableName {
    TableName { schema: table.schema.clone(), name: table.name.clone() }
}

impl RuleRelation {
    pub async fn find(transaction: &RuleTransaction<'_>, name: &TableName) -> Result<Option<RuleRelation>, PgError> {
        let sql = format!(
            "SELECT c.oid, c.relkind IN ('r', 'p'), pg_has_role(c.relowner, 'USAGE'), a.attname,
                 CASE WHEN t.typtype <> 'd' AND a.attcollation = t.typcollation
                     THEN 'NULL::' || format_type(a.atttypid, a.atttypmod) END
             FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
                 JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
                 JOIN pg_type t ON t.oid = a.atttypid
             WHERE n.nspname = {} AND c.relname = {} ORDER BY a.attnum",
            quote::literal(&name.schema),
            quote::literal(&name.name),
        );
        let rows = transaction.query(&sql).await?;
        let Some([oid, is_table, is_ours, _, _]) = rows.first().cloned() else { return Ok(None) };
        let column = |[_, _, _, name, null]: [String; 5]| RelationColumn {
            name,
            null_sql: Some(null).filter(|it| !it.is_empty()),
        };
        let columns = rows.into_iter().map(column).collect();
        Ok(Some(RuleRelation {
            name: name.clone(),
            oid,
            columns,
            is_table: is_table == "t",
            is_owned_by_caller: is_ours == "t",
        }))
    }

    /// In the order of the model's tables.
    pub async fn find_all(transaction: &RuleTransaction<'_>, model: &Model) -> Result<Vec<RuleRelation>, PgError> {
        let mut relations = Vec::new();
        for name in model.tables.iter().map(to_table_name) {
            relations.push(RuleRelation::find(transaction, &name).await?.ok_or_else(|| {
                PgError::new(SqlState::UNDEFINED_TABLE, format!("relation {} does not exist", format_table_name(&name)))
                    .hint("SHOW CUBES says what is wrong with the cube.")
            })?);
        }
        Ok(relations)
    }

    pub fn format_name(&self) -> String {
        quote::qualified(&self.name.schema, &self.name.name)
    }

    pub fn find_column(&self, name: &str) -> Option<&RelationColumn> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// Someone else's GRANT or REVOKE would only raise a warning.
    pub fn check_owner(&self) -> Result<(), PgError> {
        let message = format!("must be owner of table {}", format_table_name(&self.name));
        if self.is_owned_by_caller {
            Ok(())
        } else {
            Err(PgError::new(SqlState::INSUFFICIENT_PRIVILEGE, message).hint(OWNER_REQUIRED_HINT))
        }
    }
}

/// A bare name means a dimension if there is one, and otherwise a column of any of the cube's tables.
pub fn resolve_hidden_column(
    model: &Model,
    relations: &[RuleRelation],
    requested: &ColumnName,
) -> Result<HiddenColumn, PgError> {
    let hidden =
        |table: TableId, name: &str| HiddenColumn { table: to_table_name(model.table(table)), name: name.to_owned() };
    let dimension =
        model.dimensions.iter().find(|dimension| requested.table.is_none() && dimension.name == requested.name);
    if let Some(expression) = dimension.and_then(|dimension| dimension.expression()) {
        return expression.as_bare_column().map(|(table, name)| hidden(table, name)).ok_or_else(|| {
            PgError::new(
                SqlState::FEATURE_NOT_SUPPORTED,
                format!("dimension {requested} is computed, so it cannot be hidden"),
            )
            .detail(format!("Whoever can read its columns can compute {}.", expression.sql))
            .hint("Hide the columns that it is computed from, written as table.column.")
        });
    }
    let is_alias = |qualifier: &String| model.tables.iter().any(|table| table.alias == *qualifier);
    let is_named = |table: &Table| {
        requested.table.as_ref().is_none_or(|it| *it == if is_alias(it) { &*table.alias } else { &*table.name })
    };
    let has_column =
        |id: &TableId| is_named(model.table(*id)) && relations[id.index()].find_column(&requested.name).is_some();
    let mut found = model.table_ids().filter(has_column).map(|id| hidden(id, &requested.name));
    match found.next() {
        Some(first) if found.all(|other| other == first) => Ok(first),
        Some(_) => Err(PgError::new(SqlState::AMBIGUOUS_COLUMN, format!("column reference {requested} is ambiguous"))
            .hint("Put the table's name or alias before it.")),
        None => Err(PgError::new(SqlState::UNDEFINED_COLUMN, format!("column {requested} does not exist"))
            .hint("HIDE COLUMNS takes dimensions, and columns of the cube's tables.")),
    }
}
