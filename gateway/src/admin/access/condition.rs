//! Rewrites a predicate on the cube's LEFT JOIN as a condition on the fact table alone.
//!
//! `t.city = 'Oslo'` becomes `EXISTS (SELECT FROM stores t WHERE t.id = sales.store AND t.city = 'Oslo')`, which a cube
//! can filter by. Negating that EXISTS would be wrong: a sale with no store would pass, although
//! `NOT (t.city = 'Oslo')` is NULL for it. So NOT is pushed down to the terms, and a term that can be true on the NULLs
//! of a missing lookup row gets a second branch for that case.

use std::collections::BTreeSet;
use std::ops::Range;

use cubegate_engine::lexer::quote::{identifier, qualified};
use cubegate_engine::lexer::{self, Token};
use cubegate_engine::model::{JoinKey, Model, TableId};

use super::predicate::{RulePredicate, find_column_references};
use super::tables::{RelationColumn, RuleRelation};
use crate::ddl::terms::{find_top_level_indexes, split_on_keyword, strip_parentheses};

const COMPARISONS: [&str; 10] = ["=", "<>", "<", "<=", ">", ">=", "~~", "!~~", "~~*", "!~~*"];

pub struct PolicyCondition {
    pub sql: String,
    /// The lookups in which a missing row can let a fact row pass.
    pub outer_lookups: BTreeSet<TableId>,
}

pub fn build_fact_condition(model: &Model, relations: &[RuleRelation], predicate: &RulePredicate) -> PolicyCondition {
    let mut writer = ConditionWriter { model, relations, predicate, outer_lookups: BTreeSet::new() };
    let sql = writer.format_condition(&lexer::tokenize(&predicate.sql).collect::<Vec<_>>(), true);
    PolicyCondition { sql, outer_lookups: writer.outer_lookups }
}

struct ConditionWriter<'a> {
    model: &'a Model,
    relations: &'a [RuleRelation],
    predicate: &'a RulePredicate,
    outer_lookups: BTreeSet<TableId>,
}

/// A column in a term.
struct ColumnUse<'a> {
    table: TableId,
    column: &'a RelationColumn,
    span: Range<usize>,
}

impl<'a> ConditionWriter<'a> {
    /// A condition that is true exactly where the expression has the `expected` truth value.
    fn format_condition(&mut self, tokens: &[Token], expected: bool) -> String {
        let inner = strip_parentheses(tokens);
        if inner.first().is_some_and(|first| first.is("SELECT") || first.is("WITH") || first.is("VALUES")) {
            return self.format_term(tokens, expected);
        }
        for (word, opposite) in [("OR", "AND"), ("AND", "OR")] {
            let operands = split_on_keyword(inner, word);
            if operands.len() > 1 {
                let operands: Vec<_> =
                    operands.into_iter().map(|operand| self.format_condition(operand, expected)).collect();
                return format!("({})", operands.join(&format!(" {} ", if expected { word } else { opposite })));
            }
        }
        match inner {
            [not, operand @ ..] if not.is("NOT") => self.format_condition(operand, !expected),
            _ => self.format_term(tokens, expected),
        }
    }

    fn format_term(&mut self, tokens: &[Token], expected: bool) -> String {
        let text = self.get_source_text(tokens);
        let uses = self.find_column_uses(text);
        let apply_negation = |sql: String| if expected { sql } else { format!("(NOT {sql})") };
        let term = apply_negation(replace_columns(
            text,
            &uses,
            uses.iter().map(|it| self.format_column(it.table, &it.column.name)),
        ));
        let tables: BTreeSet<TableId> = uses.iter().map(|it| it.table).collect();
        let lookups = self.find_join_path(&tables);
        if lookups.is_empty() {
            return term;
        }
        if tables.len() == 1 && self.rejects_null(tokens, expected) {
            return self.format_exists(&lookups, Some(term));
        }
        self.outer_lookups.extend(&lookups);
        let nulls: Option<Vec<String>> =
            uses.iter().map(|it| Some(format!("({})", it.column.null_sql.as_ref()?))).collect();
        match nulls.filter(|_| tables.len() == 1) {
            Some(nulls) => format!(
                "({} OR (NOT {} AND {}))",
                self.format_exists(&lookups, Some(term)),
                self.format_exists(&lookups, None),
                apply_negation(replace_columns(text, &uses, nulls))
            ),
            None => {
                let joins = lookups
                    .iter()
                    .map(|&id| format!(" LEFT JOIN {} ON {}", self.format_table(id), self.format_join_keys(id)));
                format!("EXISTS (SELECT FROM (SELECT) AS cubegate_row{} WHERE {term})", joins.collect::<String>())
            }
        }
    }

    /// Whether the term compares a column by a built-in operator, and so cannot be `expected` where that is NULL. Over an
    /// empty set, ANY is false and ALL is true even then.
    fn rejects_null(&self, tokens: &[Token], expected: bool) -> bool {
        let term = strip_parentheses(tokens);
        let is_operator = |token: &Token| token.is("IN") || COMPARISONS.iter().any(|operator| token.is(operator));
        let Some(index) = find_top_level_indexes(term).find(|&index| is_operator(&term[index])) else { return false };
        let is_over = |word| term.get(index + 1).is_some_and(|next| next.is(word));
        let can_pass = if expected { is_over("ALL") } else { is_over("ANY") || term[index].is("IN") };
        let subject = match &term[..index] {
            [column @ .., cast, text] if cast.is("::") && text.is("text") => column,
            column => column,
        };
        let subject = strip_parentheses(subject);
        !can_pass && subject.len() == 3 && self.find_column_uses(self.get_source_text(subject)).len() == 1
    }

    fn get_source_text(&self, tokens: &[Token]) -> &'a str {
        tokens.first().zip(tokens.last()).map_or("", |(first, last)| &self.predicate.sql[first.start..last.end()])
    }

    fn find_column_uses(&self, text: &str) -> Vec<ColumnUse<'a>> {
        let found = find_column_references(text).into_iter().filter_map(|reference| {
            let table = self.predicate.find_table_by_alias(&reference.table)?;
            Some(ColumnUse {
                table,
                column: self.relations[table.index()].find_column(&reference.column)?,
                span: reference.span,
            })
        });
        found.collect()
    }

    /// The lookups among `tables` and those that they are joined through, parents first.
    fn find_join_path(&self, tables: &BTreeSet<TableId>) -> Vec<TableId> {
        self.model.with_parents(tables.clone()).into_iter().filter(|&table| table != TableId::FACT).collect()
    }

    /// The fact row has a row in each of `lookups`, and they pass `term`.
    fn format_exists(&self, lookups: &[TableId], term: Option<String>) -> String {
        let nested = lookups.iter().rev().fold(term, |inner, &id| {
            let inner = inner.map(|inner| format!(" AND {inner}")).unwrap_or_default();
            Some(format!("EXISTS (SELECT FROM {} WHERE {}{inner})", self.format_table(id), self.format_join_keys(id)))
        });
        nested.unwrap_or_default()
    }

    fn format_table(&self, id: TableId) -> String {
        format!("{} AS {}", self.relations[id.index()].format_name(), identifier(&self.predicate.aliases[id.index()]))
    }

    fn format_join_keys(&self, id: TableId) -> String {
        let equality = |key: &JoinKey| {
            format!("{} = {}", self.format_column(id, &key.column), self.format_column(key.parent, &key.parent_column))
        };
        self.model.table(id).keys.iter().map(equality).collect::<Vec<_>>().join(" AND ")
    }

    /// A policy calls its own table by its name.
    fn format_column(&self, table: TableId, name: &str) -> String {
        let is_fact = table == TableId::FACT;
        qualified(if is_fact { &self.model.table(table).name } else { &self.predicate.aliases[table.index()] }, name)
    }
}

fn replace_columns(text: &str, uses: &[ColumnUse], replacements: impl IntoIterator<Item = String>) -> String {
    let (mut out, mut copied) = (String::new(), 0);
    for (used, replacement) in uses.iter().zip(replacements) {
        out.extend([&text[copied..used.span.start], &replacement]);
        copied = used.span.end;
    }
    out + &text[copied..]
}
