//! Parses the access rule statements and `SHOW ACCESS`.

use super::cursor::TokenCursor;
use super::definition::ColumnName;
use super::parse::parse_cube_name;
use super::{AccessStatement, RuleDefinition};
use crate::error::PgError;

pub const CREATE_USAGE: &str =
    "CREATE ACCESS RULE name ON CUBE cube FOR role [ROWS (predicate)] [HIDE COLUMNS (column, ...)] [FORCE]";
pub const DROP_USAGE: &str = "DROP ACCESS RULE [IF EXISTS] name [ON CUBE cube]";
pub const SHOW_USAGE: &str = "SHOW ACCESS [FOR role] | SHOW ACCESS RULES | SHOW ACCESS AUDIT";

pub fn parse_rule_definition(cursor: &mut TokenCursor) -> Result<RuleDefinition, PgError> {
    let name = cursor.parse_name("the rule's name")?;
    cursor.expect("ON")?;
    cursor.expect("CUBE")?;
    let cube = parse_cube_name(cursor)?;
    cursor.expect("FOR")?;
    let mut rule = RuleDefinition {
        name,
        cube,
        role: parse_role(cursor)?,
        row_predicate: None,
        hidden_columns: Vec::new(),
        is_forced: false,
    };
    loop {
        if rule.row_predicate.is_none() && cursor.eat(&["ROWS"]) {
            cursor.expect("(")?;
            rule.row_predicate = Some(cursor.parse_expression()?);
            cursor.expect(")")?;
        } else if cursor.eat(&["HIDE", "COLUMNS"]) || cursor.eat(&["HIDE", "COLUMN"]) {
            rule.hidden_columns.extend(cursor.parse_list(parse_column)?);
        } else if rule.row_predicate.is_none() && rule.hidden_columns.is_empty() {
            return Err(cursor.syntax_error("ROWS, or HIDE COLUMNS with a column"));
        } else {
            return Ok(RuleDefinition { is_forced: cursor.eat(&["FORCE"]), ..rule });
        }
    }
}

pub fn parse_drop_rule(cursor: &mut TokenCursor) -> Result<AccessStatement, PgError> {
    let if_exists = cursor.eat(&["IF", "EXISTS"]);
    let name = cursor.parse_name("the rule's name")?;
    let cube = cursor.eat(&["ON", "CUBE"]).then(|| parse_cube_name(cursor)).transpose()?;
    Ok(AccessStatement::Drop { name, cube, if_exists })
}

pub fn parse_show_access(cursor: &mut TokenCursor) -> Result<AccessStatement, PgError> {
    Ok(if cursor.eat(&["RULES"]) {
        AccessStatement::ShowRules
    } else if cursor.eat(&["AUDIT"]) {
        AccessStatement::ShowAudit
    } else if cursor.eat(&["FOR", "CURRENT_USER"]) || cursor.eat(&["FOR", "CURRENT_ROLE"]) {
        AccessStatement::ShowOwn
    } else {
        AccessStatement::Show { role: cursor.eat(&["FOR"]).then(|| parse_role(cursor)).transpose()? }
    })
}

/// `ROLE` may come before the name, or be the name.
fn parse_role(cursor: &mut TokenCursor) -> Result<String, PgError> {
    let mut lookahead = cursor.clone();
    if lookahead.eat(&["ROLE"]) && lookahead.peek().is_some() && !lookahead.is_at_any(&["ROWS", "HIDE"]) {
        *cursor = lookahead;
    }
    cursor.parse_name("a role")
}

fn parse_column(cursor: &mut TokenCursor) -> Result<ColumnName, PgError> {
    cursor.parse_qualified_name("a column").map(|(table, name)| ColumnName { table, name })
}
