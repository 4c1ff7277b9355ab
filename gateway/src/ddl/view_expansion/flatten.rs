//! Flattens nested views, CTEs and subqueries into one list of tables and conditions.
//!
//! It parses only what `pg_get_viewdef` prints, where every operator and every join has its own parentheses.

use cubegate_engine::lexer::{self, Token};

use super::star::{StarBuilder, parse_bare_column};
use super::{SourceRelation, find_relation, not_a_star_error};
use crate::ddl::column_references::replace_column_references;
use crate::ddl::cursor::TokenCursor;
use crate::ddl::definition::ColumnName;
use crate::error::PgError;

/// Of views, CTEs, subqueries and joins together.
const MAX_DEPTH: usize = 100;
/// Each level of views can multiply the length of an expression.
const MAX_EXPRESSION_BYTES: usize = 64 << 10;

const CLAUSE_STARTS: &[&[&str]] = &[
    &["FROM"],
    &["WHERE"],
    &["GROUP"],
    &["HAVING"],
    &["WINDOW"],
    &["UNION"],
    &["INTERSECT"],
    &["EXCEPT"],
    &["ORDER"],
    &["LIMIT"],
    &["OFFSET"],
    &["FETCH"],
    &["FOR"],
];

/// A relation's columns: the name of each, and its expression over the base tables.
type Columns = Vec<(String, String)>;

/// The relations of one FROM clause, by alias.
#[derive(Default)]
pub struct Scope {
    ranges: Vec<(String, Columns)>,
}

#[derive(Clone)]
struct Cte<'a> {
    name: String,
    column_names: Vec<String>,
    /// At the start of its query, which is flattened anew for each reference.
    query: TokenCursor<'a>,
}

pub struct ViewFlattener<'r> {
    pub relations: &'r [SourceRelation],
    pub star: StarBuilder,
    pub depth: usize,
}

impl Scope {
    pub fn add_range(&mut self, alias: String, columns: Columns) {
        self.ranges.push((alias, columns));
    }

    pub fn expressions_mut(&mut self) -> impl Iterator<Item = &mut String> {
        self.ranges.iter_mut().flat_map(|(_, columns)| columns).map(|(_, sql)| sql)
    }

    /// The alias of the first relation that has the column, and the column's expression.
    pub fn find_column(&self, reference: &ColumnName) -> Option<(&str, &str)> {
        let mut ranges = self.ranges.iter().filter(|(alias, _)| reference.table.as_ref().is_none_or(|it| it == alias));
        ranges.find_map(|(alias, columns)| {
            Some((&**alias, &*columns.iter().find(|(name, _)| *name == reference.name)?.1))
        })
    }

    /// `sql` as an expression over the base tables.
    pub fn expand_expression(&self, sql: &str) -> Result<String, PgError> {
        let mut length = sql.len();
        let expanded = replace_column_references(sql, |reference| {
            let (_, expression) = self.find_column(reference)?;
            length += expression.len();
            let is_operand = parse_bare_column(expression).is_some() || strip_parentheses(expression).is_some();
            (length <= MAX_EXPRESSION_BYTES)
                .then(|| if is_operand { expression.to_owned() } else { format!("({expression})") })
        });
        if length > MAX_EXPRESSION_BYTES {
            return Err(not_a_star_error(&format!("expands to an expression of over {MAX_EXPRESSION_BYTES} bytes")));
        }
        Ok(expanded)
    }

    fn expand_conjuncts(&self, sql: &str) -> Result<Vec<String>, PgError> {
        split_conjuncts(sql).into_iter().map(|conjunct| self.expand_expression(conjunct)).collect()
    }
}

impl ViewFlattener<'_> {
    /// Adds a table, or the tables of a view. A table is called `table_alias`, or else by its name.
    pub fn add_relation(
        &mut self,
        schema: Option<&str>,
        name: &str,
        table_alias: Option<&str>,
    ) -> Result<Columns, PgError> {
        let relation = find_relation(self.relations, schema, name);
        let relation =
            relation.ok_or_else(|| not_a_star_error(&format!("reads \"{name}\", which is not a user's table")))?;
        let Some(sql) = &relation.view_sql else {
            let table = Some(self.star.add_table(relation, table_alias.unwrap_or(name))?);
            let format_column = |name: &String| ColumnName { table: table.clone(), name: name.clone() }.to_string();
            return Ok(relation.columns.iter().map(|name| (name.clone(), format_column(name))).collect());
        };
        let sql = &collapse_white_space(sql);
        let tokens: Vec<Token> = lexer::tokenize(sql).filter(|token| !token.is(";")).collect();
        let columns = self.add_query(&mut TokenCursor::new(sql, &tokens, ""), &[])?;
        Ok(rename_columns(columns, &relation.columns))
    }

    /// Stops before the parenthesis that ends the query, if there is one.
    fn add_query<'a>(&mut self, cursor: &mut TokenCursor<'a>, outer_ctes: &[Cte<'a>]) -> Result<Columns, PgError> {
        let mut ctes = outer_ctes.to_vec();
        if cursor.eat(&["WITH"]) {
            ctes.extend(parse_separated(cursor, parse_cte)?);
        }
        if !cursor.eat(&["SELECT"]) || cursor.is_at_any(&["DISTINCT", "FROM"]) {
            return Err(unexpected_token_error(cursor));
        }
        let targets = parse_separated(cursor, parse_target)?;
        if !cursor.eat(&["FROM"]) {
            return Err(not_a_star_error("has a SELECT without FROM"));
        }
        let mut scope = Scope::default();
        parse_separated(cursor, |cursor| self.add_from_item(cursor, &ctes, &mut scope))?;
        if cursor.eat(&["WHERE"]) {
            let conditions = scope.expand_conjuncts(&cursor.parse_expression_until(CLAUSE_STARTS)?)?;
            conditions.into_iter().for_each(|sql| self.star.add_condition(sql));
        }
        if cursor.peek().is_some_and(|token| !token.is(")")) {
            return Err(unexpected_token_error(cursor));
        }
        targets.into_iter().map(|(name, sql)| Ok((name, scope.expand_expression(&sql)?))).collect()
    }

    fn add_from_item<'a>(
        &mut self,
        cursor: &mut TokenCursor<'a>,
        ctes: &[Cte<'a>],
        scope: &mut Scope,
    ) -> Result<(), PgError> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(not_a_star_error(&format!("is nested more than {MAX_DEPTH} levels deep")));
        }
        if cursor.is_at(&["(", "SELECT"]) || cursor.is_at(&["(", "WITH"]) {
            cursor.expect("(")?;
            let columns = self.add_query(cursor, ctes)?;
            cursor.expect(")")?;
            add_aliased_range(cursor, String::new(), columns, scope)?;
        } else if cursor.eat(&["("]) {
            self.add_join(cursor, ctes, scope)?;
        } else if cursor.is_at_any(&["ONLY", "LATERAL", "VALUES"]) {
            return Err(unexpected_token_error(cursor));
        } else {
            let (schema, name) = cursor.parse_qualified_name("a table")?;
            let columns = match ctes.iter().rposition(|cte| schema.is_none() && cte.name == name) {
                Some(index) => rename_columns(
                    self.add_query(&mut ctes[index].query.clone(), &ctes[..index])?,
                    &ctes[index].column_names,
                ),
                None => self.add_relation(schema.as_deref(), &name, None)?,
            };
            add_aliased_range(cursor, name, columns, scope)?;
        }
        self.depth -= 1;
        Ok(())
    }

    /// The cursor is after the join's opening parenthesis.
    fn add_join<'a>(
        &mut self,
        cursor: &mut TokenCursor<'a>,
        ctes: &[Cte<'a>],
        scope: &mut Scope,
    ) -> Result<(), PgError> {
        let [mut left, mut right] = [Scope::default(), Scope::default()];
        self.add_from_item(cursor, ctes, &mut left)?;
        let (is_left_join, start) = (cursor.eat(&["LEFT", "JOIN"]), self.star.get_size());
        if !(is_left_join || cursor.eat(&["JOIN"]) || cursor.eat(&["CROSS", "JOIN"])) {
            return Err(unexpected_token_error(cursor));
        }
        self.add_from_item(cursor, ctes, &mut right)?;
        let mut conditions = Vec::new();
        if cursor.eat(&["USING"]) {
            for name in parse_column_names(cursor)? {
                let sql = ColumnName { table: None, name }.to_string();
                conditions.push(format!("({} = {})", right.expand_expression(&sql)?, left.expand_expression(&sql)?));
            }
        }
        left.ranges.append(&mut right.ranges);
        if cursor.eat(&["ON"]) {
            conditions = left.expand_conjuncts(&cursor.parse_expression()?)?;
        }
        if !cursor.eat(&[")"]) {
            return Err(unexpected_token_error(cursor));
        }
        scope.ranges.append(&mut left.ranges);
        if is_left_join {
            return self.star.add_left_join(start, &conditions);
        }
        conditions.into_iter().for_each(|sql| self.star.add_condition(sql));
        Ok(())
    }
}

/// `sql` with one space wherever it has white space between two tokens.
fn collapse_white_space(sql: &str) -> String {
    lexer::tokenize(sql)
        .flat_map(|token| [if sql[..token.start].ends_with([' ', '\n']) { " " } else { "" }, token.text])
        .collect()
}

/// `item, ...`, without parentheses.
fn parse_separated<'a, T>(
    cursor: &mut TokenCursor<'a>,
    mut parse_item: impl FnMut(&mut TokenCursor<'a>) -> Result<T, PgError>,
) -> Result<Vec<T>, PgError> {
    let mut items = vec![parse_item(cursor)?];
    while cursor.eat(&[","]) {
        items.push(parse_item(cursor)?);
    }
    Ok(items)
}

fn parse_cte<'a>(cursor: &mut TokenCursor<'a>) -> Result<Cte<'a>, PgError> {
    if cursor.is_at(&["RECURSIVE"]) {
        return Err(unexpected_token_error(cursor));
    }
    let (name, column_names) = (cursor.parse_name("a CTE")?, parse_column_names(cursor)?);
    cursor.expect("AS")?;
    cursor.eat(&["NOT", "MATERIALIZED"]);
    let mut query = cursor.clone();
    if !query.eat(&["("]) {
        return Err(unexpected_token_error(cursor));
    }
    cursor.parse_expression_until(&[&["SELECT"]])?;
    Ok(Cte { name, column_names, query })
}

/// The name and the expression of an item of a select list.
fn parse_target(cursor: &mut TokenCursor) -> Result<(String, String), PgError> {
    let sql = cursor.parse_expression_until(CLAUSE_STARTS)?;
    if cursor.eat(&["AS"]) {
        return Ok((cursor.parse_name("a column")?, sql));
    }
    Ok((parse_bare_column(&sql).map_or_else(|| "?column?".to_owned(), |column| column.name), sql))
}

/// Empty unless a list comes next.
fn parse_column_names(cursor: &mut TokenCursor) -> Result<Vec<String>, PgError> {
    if cursor.is_at(&["("]) { cursor.parse_list(|cursor| cursor.parse_name("a column")) } else { Ok(Vec::new()) }
}

/// Parses `[alias [(column, ...)]]`. The relation is called `name` if it has no alias.
fn add_aliased_range(
    cursor: &mut TokenCursor,
    name: String,
    columns: Columns,
    scope: &mut Scope,
) -> Result<(), PgError> {
    // PostgreSQL prints keywords in upper case, and quotes a name that has a capital.
    let is_alias =
        |token: &Token| token.to_identifier().is_some() && !token.text.starts_with(|it: char| it.is_ascii_uppercase());
    let alias = if cursor.peek().is_some_and(is_alias) { cursor.parse_name("an alias")? } else { name };
    scope.add_range(alias, rename_columns(columns, &parse_column_names(cursor)?));
    Ok(())
}

fn rename_columns(mut columns: Columns, names: &[String]) -> Columns {
    columns.iter_mut().zip(names).for_each(|((name, _), new_name)| name.clone_from(new_name));
    columns
}

/// The tokens of `sql` that are outside all parentheses, with the outermost parentheses themselves.
fn list_top_level_tokens(sql: &str) -> Vec<Token<'_>> {
    let mut depth = 0;
    let is_top_level = |token: &Token| {
        depth -= i32::from(token.is(")"));
        let is_top_level = depth == 0;
        depth += i32::from(token.is("("));
        is_top_level
    };
    lexer::tokenize(sql).filter(is_top_level).collect()
}

/// `None` unless one pair of parentheses encloses all of `sql`.
fn strip_parentheses(sql: &str) -> Option<&str> {
    match list_top_level_tokens(sql).as_slice() {
        [open, close] if open.is("(") && close.is(")") => Some(&sql[open.end()..close.start]),
        _ => None,
    }
}

/// Each conjunct keeps its parentheses. An `AND` shares its pair with no other operator.
fn split_conjuncts(sql: &str) -> Vec<&str> {
    let Some(inner) = strip_parentheses(sql) else { return vec![sql] };
    let (mut conjuncts, mut start) = (Vec::new(), 0);
    for token in list_top_level_tokens(inner).iter().filter(|token| token.is("AND")) {
        conjuncts.extend(split_conjuncts(inner[start..token.start].trim()));
        start = token.end();
    }
    if start == 0 && strip_parentheses(inner).is_none() {
        return vec![sql];
    }
    conjuncts.extend(split_conjuncts(inner[start..].trim()));
    conjuncts
}

fn unexpected_token_error(cursor: &TokenCursor) -> PgError {
    not_a_star_error(&format!("has an unsupported construct at \"{}\"", cursor.peek().map_or("", |token| token.text)))
}
