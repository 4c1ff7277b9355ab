//! Collects the tables and conditions of flattened views, and divides the conditions into join keys and filters.

use cubegate_engine::lexer::{self, MAX_NAME_BYTES, Token};

use super::{SourceRelation, not_a_star_error};
use crate::ddl::definition::{ColumnName, Join, MAX_TABLES, TableName};
use crate::error::PgError;

/// The types of the implicit casts that PostgreSQL prints on a join's columns.
const KEY_CAST_TYPES: &[&str] = &["text", "bpchar", "numeric", "smallint", "integer", "bigint", "uuid", "date"];

#[derive(Default)]
pub struct StarBuilder {
    /// The fact table first. Until `finish`, only those that are LEFT JOINed have keys.
    tables: Vec<TableName>,
    /// The conjuncts of the WHERE clauses and of the inner joins.
    conditions: Vec<String>,
}

/// The numbers of tables and conditions at some point.
#[derive(Clone, Copy)]
pub struct StarSize {
    table_count: usize,
    condition_count: usize,
}

impl StarBuilder {
    /// Returns the table's alias, which is `preferred_alias` unless that is taken.
    pub fn add_table(&mut self, relation: &SourceRelation, preferred_alias: &str) -> Result<String, PgError> {
        if self.tables.len() >= MAX_TABLES {
            return Err(not_a_star_error(&format!("brings the number of tables above {MAX_TABLES}")));
        }
        let (mut alias, mut number) = (preferred_alias.to_owned(), 1);
        while self.tables.iter().any(|table| table.alias == alias) {
            number += 1;
            alias = format!("{}_{number}", &preferred_alias[..preferred_alias.floor_char_boundary(MAX_NAME_BYTES - 3)]);
        }
        let (schema, name) = (Some(relation.schema.clone()), relation.name.clone());
        self.tables.push(TableName {
            database: None,
            schema,
            name,
            alias: alias.clone(),
            join: Join::On(Vec::new()),
            condition: None,
        });
        Ok(alias)
    }

    pub fn add_condition(&mut self, sql: String) {
        self.conditions.push(sql);
    }

    pub fn get_size(&self) -> StarSize {
        StarSize { table_count: self.tables.len(), condition_count: self.conditions.len() }
    }

    /// LEFT JOINs what was added since `start`. A condition on that side would make columns NULL and keep the fact row,
    /// which a cube's filter cannot do. The planner matches no join on that side.
    pub fn add_left_join(&mut self, start: StarSize, conditions: &[String]) -> Result<(), PgError> {
        if self.conditions.len() > start.condition_count || self.tables.len() > start.table_count + 1 {
            return Err(not_a_star_error("has a LEFT JOIN to a relation with a filter or a join"));
        }
        for sql in conditions {
            match self.parse_join_key(sql).filter(|(index, _)| *index == start.table_count) {
                Some((index, key)) => self.add_key(index, key),
                None => self.add_join_condition(start, sql)?,
            }
        }
        if self.tables.get(start.table_count).is_some_and(has_keys) {
            return Ok(());
        }
        Err(not_a_star_error(&format!(
            "has a LEFT JOIN on {}, which is not an equality of a lookup's column",
            conditions.join(" AND ")
        )))
    }

    /// Adds `sql` to the ON clause of the table that was added since `start`.
    pub fn add_join_condition(&mut self, start: StarSize, sql: &str) -> Result<(), PgError> {
        let [TableName { condition, .. }] = &mut self.tables[start.table_count..] else {
            return Err(not_a_star_error("has a join, and is joined with a condition besides its keys"));
        };
        *condition =
            Some(condition.take().map_or_else(|| format!("({sql})"), |earlier| format!("{earlier} AND ({sql})")));
        Ok(())
    }

    /// The tables with their keys, and the other conditions.
    pub fn finish(mut self) -> Result<(Vec<TableName>, Vec<String>), PgError> {
        let is_left_joined: Vec<bool> = self.tables.iter().map(has_keys).collect();
        let mut filters = Vec::new();
        for sql in std::mem::take(&mut self.conditions) {
            match self.parse_join_key(&sql) {
                Some((index, key)) if !is_left_joined[index] => self.add_key(index, key),
                _ => filters.push(sql),
            }
        }
        match self.tables.iter().skip(1).find(|table| !has_keys(table)) {
            Some(table) => Err(not_a_star_error(&format!("joins \"{}\" on no column of an earlier table", table.name))),
            None => Ok((self.tables, filters)),
        }
    }

    fn add_key(&mut self, index: usize, key: [ColumnName; 2]) {
        if let Join::On(keys) = &mut self.tables[index].join {
            keys.push(key);
        }
    }

    /// If `sql` equates columns of two tables, the index of the later table and the columns.
    fn parse_join_key(&self, sql: &str) -> Option<(usize, [ColumnName; 2])> {
        let mut tokens = list_tokens_without_parentheses(sql);
        let is_key_cast = |pair: &[Token]| pair[0].is("::") && KEY_CAST_TYPES.iter().any(|name| pair[1].is(name));
        while let Some(index) = tokens.windows(2).position(is_key_cast) {
            tokens.drain(index..index + 2);
        }
        let operator_index = tokens.iter().position(|token| token.is("="))?;
        let key = [parse_column(&tokens[..operator_index])?, parse_column(&tokens[operator_index + 1..])?];
        let find_table =
            |column: &ColumnName| self.tables.iter().position(|it| Some(&it.alias) == column.table.as_ref());
        let (left, right) = (find_table(&key[0])?, find_table(&key[1])?);
        (left != right).then_some((left.max(right), key))
    }
}

fn has_keys(table: &TableName) -> bool {
    !matches!(&table.join, Join::On(keys) if keys.is_empty())
}

/// The column, if `sql` is nothing more.
pub fn parse_bare_column(sql: &str) -> Option<ColumnName> {
    parse_column(&list_tokens_without_parentheses(sql))
}

fn list_tokens_without_parentheses(sql: &str) -> Vec<Token<'_>> {
    lexer::tokenize(sql).filter(|token| !token.is("(") && !token.is(")")).collect()
}

fn parse_column(tokens: &[Token]) -> Option<ColumnName> {
    let get_name = |token: &Token| token.to_identifier().map(String::from);
    match tokens {
        [name] => Some(ColumnName { table: None, name: get_name(name)? }),
        [table, dot, name] if dot.is(".") => Some(ColumnName { table: Some(get_name(table)?), name: get_name(name)? }),
        _ => None,
    }
}
