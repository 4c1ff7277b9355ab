//! Finds a definition's tables, join keys and partition column in the catalog.

use cubegate_engine::lexer::quote;
use cubegate_engine::model::{Expression, JoinKey, Partition, Table, TableId};
use cubegate_engine::value::Type;
use tokio_postgres::Client;

use crate::ddl::definition::{ColumnName, Join, TableName};
use crate::error::{PgError, SqlState};

pub struct ResolvedTables {
    pub tables: Vec<Table>,
    columns: Vec<Vec<CatalogColumn>>,
}

struct CatalogColumn {
    number: i16,
    name: String,
    /// A domain's base type.
    type_oid: u32,
}

impl ResolvedTables {
    pub async fn resolve(
        client: &Client,
        names: &[TableName],
        search_path: &[String],
    ) -> Result<ResolvedTables, PgError> {
        let mut found = ResolvedTables { tables: Vec::new(), columns: Vec::new() };
        for (position, name) in names.iter().enumerate() {
            if found.tables.iter().any(|table| table.alias == name.alias) {
                let message = format!("table name \"{}\" specified more than once", name.alias);
                return Err(PgError::new(SqlState::DUPLICATE_ALIAS, message).hint("Give each use its own alias."));
            }
            let table = find_table(client, name, search_path).await?;
            found.columns.push(read_columns(client, table.oid).await?);
            found.tables.push(table);
            found.tables[position].keys = found.resolve_join_keys(TableId(position as u16), &name.join)?;
            if position > 0 && found.tables[position].keys.is_empty() {
                return Err(invalid_join_error(&name.alias, "It has no key."));
            }
        }
        Ok(found)
    }

    /// The keys of the table that was added last.
    fn resolve_join_keys(&self, lookup: TableId, join: &Join) -> Result<Vec<JoinKey>, PgError> {
        match join {
            Join::On(equalities) => equalities.iter().map(|equality| self.resolve_on_key(lookup, equality)).collect(),
            Join::Using(names) => names.iter().map(|name| self.resolve_using_key(lookup, name)).collect(),
        }
    }

    fn resolve_on_key(&self, lookup: TableId, [left, right]: &[ColumnName; 2]) -> Result<JoinKey, PgError> {
        let mut sides = [self.find_column(left)?, self.find_column(right)?];
        sides.sort_by_key(|(table, _)| *table);
        let [(parent, parent_column), (table, column)] = sides;
        if table != lookup || parent == lookup {
            let detail = format!("{left} = {right} does not compare one of its columns with one of an earlier table.");
            return Err(invalid_join_error(&self.tables[lookup.index()].alias, &detail));
        }
        Ok(JoinKey { column: column.name.clone(), parent, parent_column: parent_column.name.clone() })
    }

    fn resolve_using_key(&self, lookup: TableId, name: &str) -> Result<JoinKey, PgError> {
        let name = ColumnName { table: None, name: name.to_owned() };
        self.find_column_among(&name, |table| table == lookup)?;
        let is_using_column = |table: TableId| {
            self.tables[table.index()].keys.iter().any(|key| key.column == name.name && key.parent_column == name.name)
        };
        let (parent, _) = self.find_column_among(&name, |table| table != lookup && !is_using_column(table))?;
        Ok(JoinKey { column: name.name.clone(), parent, parent_column: name.name })
    }

    /// `condition` is the rest of the ON clause of the table at `index`.
    pub fn set_join_condition(&mut self, index: usize, condition: Expression) -> Result<(), PgError> {
        let table = &mut self.tables[index];
        if condition.ty != Some(Type::Bool) || condition.columns.iter().any(|(other, _)| other.index() > index) {
            let detail =
                format!("{} is not a condition on its columns and those of the tables before it.", condition.sql);
            return Err(invalid_join_error(&table.alias, &detail));
        }
        table.condition = Some(condition);
        Ok(())
    }

    fn find_column(&self, name: &ColumnName) -> Result<(TableId, &CatalogColumn), PgError> {
        self.find_column_among(name, |table| {
            name.table.as_ref().is_none_or(|alias| *alias == self.tables[table.index()].alias)
        })
    }

    fn find_column_among(
        &self,
        name: &ColumnName,
        among: impl Fn(TableId) -> bool,
    ) -> Result<(TableId, &CatalogColumn), PgError> {
        let tables = (0..).map(TableId).zip(&self.columns).filter(|(table, _)| among(*table));
        let mut found = tables
            .filter_map(|(table, columns)| Some((table, columns.iter().find(|column| column.name == name.name)?)));
        match (found.next(), found.next()) {
            (Some(only), None) => Ok(only),
            (None, _) => Err(PgError::new(SqlState::UNDEFINED_COLUMN, format!("column {name} does not exist"))
                .hint("A join may name the columns of its own table and of the tables before it.")),
            _ => Err(PgError::new(SqlState::AMBIGUOUS_COLUMN, format!("column reference {name} is ambiguous"))
                .hint("Put the table's name or alias before it.")),
        }
    }

    /// The column that a parse tree's `Var` stands for, unless it is a system column or the whole row.
    pub fn get_column_at(&self, position: usize, number: i16) -> Option<(TableId, String)> {
        let column = self.columns.get(position)?.iter().find(|column| column.number == number)?;
        Some((TableId(position as u16), column.name.clone()))
    }

    pub fn resolve_partition(&self, name: &ColumnName) -> Result<Partition, PgError> {
        let (table, column) = self.find_column(name)?;
        let ty = Type::from_oid(column.type_oid).filter(|ty| {
            table == TableId::FACT
                && (ty.is_integer() || matches!(ty, Type::Date | Type::Timestamp | Type::Timestamptz))
        });
        let ty = ty.ok_or_else(|| {
            PgError::new(SqlState::FEATURE_NOT_SUPPORTED, format!("a cube cannot be partitioned by {name}"))
                .hint("PARTITION BY takes a date, timestamp or integer column of the fact table.")
        })?;
        Ok(Partition { column: column.name.clone(), ty })
    }

    /// Every table under its alias, not joined.
    pub fn format_from_list(&self) -> String {
        let format_table = |table: &Table| {
            format!("{} AS {}", quote::qualified(&table.schema, &table.name), quote::identifier(&table.alias))
        };
        self.tables.iter().map(format_table).collect::<Vec<_>>().join(", ")
    }

    pub fn format_equalities(&self) -> impl Iterator<Item = String> {
        self.tables.iter().flat_map(move |table| {
            table.keys.iter().map(move |key| {
                let parent = quote::qualified(&self.tables[key.parent.index()].alias, &key.parent_column);
                format!("{} = {parent}", quote::qualified(&table.alias, &key.column))
            })
        })
    }
}

fn invalid_join_error(alias: &str, detail: &str) -> PgError {
    PgError::new(SqlState::FEATURE_NOT_SUPPORTED, format!("the join to \"{alias}\" is not a lookup"))
        .detail(detail)
        .hint("Write the join as ON lookup.key = fact.column, with AND between the parts of a composite key.")
}

pub async fn find_table(client: &Client, name: &TableName, search_path: &[String]) -> Result<Table, PgError> {
    if let (Some(database), Some(schema)) = (&name.database, &name.schema)
        && *database != client.query_one_scalar::<String, _>("SELECT current_database()::text", &[]).await?
    {
        let message = format!("cross-database references are not implemented: \"{database}.{schema}.{}\"", name.name);
        return Err(
            PgError::new(SqlState::FEATURE_NOT_SUPPORTED, message).hint("Name a table of the current database.")
        );
    }
    let schemas = name.schema.as_ref().map_or(search_path, std::slice::from_ref);
    let sql = "SELECT c.oid, n.nspname, c.relkind IN ('r', 'p', 'v', 'm', 'f'),
                      c.relpersistence <> 't' AND n.nspname NOT IN ('pg_catalog', 'cubegate', 'cubegate_tracking')
               FROM unnest($1::text[]) WITH ORDINALITY AS path (schema, position)
               JOIN pg_namespace n ON n.nspname = path.schema
               JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = $2
               ORDER BY path.position LIMIT 1";
    let Some(row) = client.query_opt(sql, &[&schemas, &name.name]).await? else {
        let shown = name.schema.iter().map(|schema| format!("{schema}.")).collect::<String>() + &name.name;
        return Err(PgError::new(SqlState::UNDEFINED_TABLE, format!("relation \"{shown}\" does not exist"))
            .hint("Check the name and search_path. A cube cannot read a temporary table."));
    };
    if !row.get::<_, bool>(2) || !row.get::<_, bool>(3) {
        return Err(PgError::new(SqlState::WRONG_OBJECT_TYPE, format!("a cube cannot read \"{}\"", name.name))
            .hint("Name a table or view that is neither temporary nor part of the system."));
    }
    Ok(Table {
        schema: row.get(1),
        name: name.name.clone(),
        alias: name.alias.clone(),
        oid: row.get(0),
        keys: Vec::new(),
        condition: None,
    })
}

async fn read_columns(client: &Client, table: u32) -> Result<Vec<CatalogColumn>, PgError> {
    let sql = "WITH RECURSIVE columns (number, name, type) AS (
                   SELECT attnum, attname, atttypid FROM pg_attribute
                   WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped
                   UNION ALL
                   SELECT number, name, typbasetype FROM columns JOIN pg_type ON oid = type AND typtype = 'd')
               SELECT columns.* FROM columns JOIN pg_type ON oid = type AND typtype <> 'd'";
    let rows = client.query(sql, &[&table]).await?;
    Ok(rows.iter().map(|row| CatalogColumn { number: row.get(0), name: row.get(1), type_oid: row.get(2) }).collect())
}
