//! Parses and normalizes a rule's predicate in PostgreSQL.
//!
//! The text is installed as a scratch policy, which is deparsed and dropped. In the deparsed SQL every operation is
//! parenthesized, every name is qualified and every table has a distinct alias, so it can be analyzed from its tokens
//! alone.

use cubegate_engine::lexer::quote::{identifier, qualified};
use cubegate_engine::lexer::{self, Token};
use cubegate_engine::model::Table;
use cubegate_engine::model::{Model, TableId};
use cubegate_metastore::ResolvedModel;

use super::tables::RuleRelation;
use super::transaction::RuleTransaction;
use crate::error::{PgError, SqlState};

const SCRATCH_POLICY_NAME: &str = "cubegate_trial";
/// The alias of the row that holds the dimensions under their names.
const DIMENSIONS_ALIAS: &str = "cubegate_dimensions";
/// How deep operations may nest. `NOT NOT ..` nests without any parenthesis.
const MAX_DEPTH: i32 = 300;

/// A boolean expression over the columns of the cube's tables, as PostgreSQL prints it.
pub struct RulePredicate {
    pub sql: String,
    /// What it calls each of the model's tables. None is called by the fact table's name.
    pub aliases: Vec<String>,
}

/// Each dimension that the text names is replaced by its expression.
pub async fn resolve_predicate(
    transaction: &RuleTransaction<'_>,
    cube: &ResolvedModel,
    fact: &RuleRelation,
    text: &str,
) -> Result<RulePredicate, PgError> {
    let scratch_policy = ScratchPolicy { transaction, model: &cube.model, fact };
    let named = cube.model.dimensions.iter().filter_map(|dimension| {
        let expression = dimension.expression()?;
        let collation = expression.collation.iter().map(|it| format!(" COLLATE {}", it.sql)).collect::<String>();
        Some(format!("NULL::{}{collation} AS {}", expression.type_sql, identifier(&dimension.name)))
    });
    let named = named.collect::<Vec<_>>().join(", ");
    scratch_policy.install(text, &named, &transaction.caller.search_path).await.map_err(with_predicate_hint)?;
    transaction.pin_output_settings().await?;
    let RulePredicate { sql, aliases } = scratch_policy.deparse_and_drop().await?;

    let (mut expanded, mut copied) = (String::new(), 0);
    for reference in find_column_references(&sql).into_iter().filter(|reference| reference.table == DIMENSIONS_ALIAS) {
        let dimension = cube.model.dimensions.iter().find(|it| is_truncation(&reference.column, &it.name));
        let expression =
            dimension.and_then(|dimension| dimension.expression()).ok_or_else(unreadable_predicate_error)?;
        let definition = match expression.as_bare_column() {
            Some((table, column)) => qualified(&aliases[table.index()], column),
            None => {
                scratch_policy.install(&expression.sql, "", &cube.search_path).await?;
                format!("({})", scratch_policy.deparse_and_drop().await?.sql)
            }
        };
        expanded.extend([&sql[copied..reference.span.start], &definition]);
        copied = reference.span.end;
    }
    expanded.push_str(&sql[copied..]);
    check_depth(&expanded)?;
    let predicate = RulePredicate { sql: expanded, aliases };
    check_joins(&cube.model, &predicate).map(|()| predicate)
}

/// A policy reaches a lookup by its keys alone, and would pass a fact row for any row of that key.
fn check_joins(model: &Model, predicate: &RulePredicate) -> Result<(), PgError> {
    let tables =
        find_column_references(&predicate.sql).into_iter().filter_map(|it| predicate.find_table_by_alias(&it.table));
    match model
        .with_parents(tables.collect())
        .into_iter()
        .map(|id| model.table(id))
        .find(|table| table.condition.is_some())
    {
        Some(Table { alias, .. }) => {
            let message = format!("a rule cannot read \"{alias}\", whose join has a condition besides its keys");
            Err(PgError::new(SqlState::FEATURE_NOT_SUPPORTED, message).hint("Write the policy with CREATE POLICY."))
        }
        None => Ok(()),
    }
}

fn check_depth(printed: &str) -> Result<(), PgError> {
    let mut depth = 0;
    for token in lexer::tokenize(printed) {
        depth += i32::from(token.is("(")) - i32::from(token.is(")"));
        if depth > MAX_DEPTH {
            return Err(PgError::new(SqlState::STATEMENT_TOO_COMPLEX, "the predicate is nested too deeply")
                .hint(format!("Use at most {MAX_DEPTH} levels of operations.")));
        }
    }
    Ok(())
}

/// A dimension without a name of its own is called by its text, which can be longer than a name.
fn is_truncation(column: &str, name: &str) -> bool {
    column == &name[..name.floor_char_boundary(lexer::MAX_NAME_BYTES)]
}

struct ScratchPolicy<'a> {
    transaction: &'a RuleTransaction<'a>,
    model: &'a Model,
    fact: &'a RuleRelation,
}

impl ScratchPolicy<'_> {
    /// The dimensions are in the inner scope, so a name means a dimension before it means a column.
    async fn install(&self, text: &str, dimensions: &str, search_path: &[String]) -> Result<(), PgError> {
        let tables = self.model.tables.iter();
        let tables = tables.map(|it| format!("{} AS {}", qualified(&it.schema, &it.name), identifier(&it.alias)));
        let sql = format!(
            "CREATE POLICY {SCRATCH_POLICY_NAME} ON {} USING (EXISTS (SELECT FROM {} WHERE EXISTS (
                 SELECT ({text}) AS {SCRATCH_POLICY_NAME} FROM (SELECT {dimensions}) AS {DIMENSIONS_ALIAS})))",
            self.fact.format_name(),
            tables.collect::<Vec<_>>().join(", "),
        );
        self.transaction.set_search_path(search_path).await?;
        self.transaction.execute(&sql).await?;
        self.transaction.set_search_path(&[]).await
    }

    async fn deparse_and_drop(&self) -> Result<RulePredicate, PgError> {
        let printed = super::policy::read_policy_condition(self.transaction, self.fact, SCRATCH_POLICY_NAME).await?;
        self.transaction.execute(&format!("DROP POLICY {SCRATCH_POLICY_NAME} ON {}", self.fact.format_name())).await?;
        extract_predicate(&printed)
            .filter(|predicate| predicate.aliases.len() == self.model.tables.len())
            .ok_or_else(unreadable_predicate_error)
    }
}

/// Finds the aliases and the expression in a printed trial policy.
fn extract_predicate(printed: &str) -> Option<RulePredicate> {
    let tokens: Vec<Token> = lexer::tokenize(printed).collect();
    let (tables, rest) = tokens.split_at(tokens.iter().position(|token| token.is("WHERE"))?);
    let aliases = tables.split(|token| token.is(",")).map(|table| Some(table.last()?.to_identifier()?.into_owned()));
    let first = rest.iter().position(|token| token.is("SELECT"))? + 1;
    let end = rest.windows(3).rposition(|it| it[0].is("AS") && it[1].is(SCRATCH_POLICY_NAME) && it[2].is("FROM"))?;
    let sql = printed.get(rest.get(first)?.start..rest[end].start)?.trim_end().to_owned();
    Some(RulePredicate { sql, aliases: aliases.collect::<Option<_>>()? })
}

/// `table.column` in printed SQL. A table's name after its schema's looks the same.
pub struct QualifiedColumn {
    pub table: String,
    pub column: String,
    pub span: std::ops::Range<usize>,
}

pub fn find_column_references(sql: &str) -> Vec<QualifiedColumn> {
    let tokens: Vec<Token> = lexer::tokenize(sql).collect();
    let reference = |index: usize| {
        let [table, dot, column] = tokens.get(index..index + 3)? else { return None };
        let is_other_name = tokens[..index].last().is_some_and(|it| it.is(".") || it.is("::") || it.is("COLLATE"))
            || tokens.get(index + 3).is_some_and(|it| it.is("("));
        let (span, names) = (table.start..column.end(), table.to_identifier().zip(column.to_identifier()));
        let (table, column) = names.filter(|_| dot.is(".") && !is_other_name)?;
        Some(QualifiedColumn { table: table.into_owned(), column: column.into_owned(), span })
    };
    (0..tokens.len()).filter_map(reference).collect()
}

impl RulePredicate {
    pub fn find_table_by_alias(&self, alias: &str) -> Option<TableId> {
        self.aliases.iter().position(|known| known == alias).map(|position| TableId(position as u16))
    }
}

pub fn with_predicate_hint(error: PgError) -> PgError {
    if error.hint.is_some() {
        return error;
    }
    error.hint("ROWS takes a condition on the cube's dimensions, or on the columns of its tables under their aliases.")
}

fn unreadable_predicate_error() -> PgError {
    PgError::new(SqlState::FEATURE_NOT_SUPPORTED, "could not read the predicate as the warehouse printed it")
        .hint("Write the predicate more simply, or use CREATE POLICY.")
}
