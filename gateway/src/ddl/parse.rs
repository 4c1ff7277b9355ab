//! Recognizes admin statements by their leading keywords, and parses them.

use cubegate_engine::lexer::{self, Token, TokenKind};

use super::cursor::{TokenCursor, unsupported_error};
use super::parse_cube::{self, parse_setting};
use super::{
    AdminStatement, CubeAlteration, OnConflict, QueryLogTarget, RangeBounds, RefreshScope, ShowTarget, parse_access,
    parse_design,
};
use crate::ddl;
use crate::error::{PgError, SqlState};

const DEFAULT_LIMIT: u32 = 1000;

const MAX_STATEMENT_BYTES: usize = 1 << 20;

type ParseResult = Result<AdminStatement, PgError>;

/// A statement's first words, its grammar, and the parser of what follows those words.
struct StatementSyntax(&'static [&'static str], &'static str, fn(&mut TokenCursor) -> ParseResult);

const STATEMENT_SYNTAXES: &[StatementSyntax] = &[
    StatementSyntax(&["CREATE", "CUBE"], parse_cube::USAGE, |cursor| {
        let on_conflict = if cursor.eat(&["IF", "NOT", "EXISTS"]) { OnConflict::Skip } else { OnConflict::Fail };
        parse_create(cursor, on_conflict)
    }),
    StatementSyntax(&["CREATE", "OR", "REPLACE", "CUBE"], parse_cube::USAGE, |cursor| {
        parse_create(cursor, OnConflict::Replace)
    }),
    StatementSyntax(&["EXPLAIN", "CREATE", "CUBE"], parse_cube::USAGE, parse_explain_create),
    StatementSyntax(&["EXPLAIN", "CREATE", "OR", "REPLACE", "CUBE"], parse_cube::USAGE, parse_explain_create),
    StatementSyntax(
        &["REFRESH", "CUBE"],
        "REFRESH CUBE [IF EXISTS] name [FULL | FROM low TO high] [NOWAIT]",
        parse_refresh,
    ),
    StatementSyntax(
        &["ALTER", "CUBE"],
        "ALTER CUBE name { ENABLE | DISABLE | MERGE SEGMENTS [FROM low TO high] | SET (option = value, ...) | \
         RENAME TO name | { ADD | DROP } { DIMENSION expression | MEASURE aggregate | CUBOID (..) | AGGREGATION GROUP (..) | \
         DETAIL INDEX (..) | JOIN lookup [alias] ON a = b }, ... [NOWAIT] }",
        parse_alter,
    ),
    StatementSyntax(&["DROP", "CUBE"], "DROP CUBE [IF EXISTS] name", |cursor| {
        let if_exists = cursor.eat(&["IF", "EXISTS"]);
        Ok(AdminStatement::Drop { cube: parse_cube_name(cursor)?, if_exists })
    }),
    StatementSyntax(&["CANCEL", "JOB"], "CANCEL JOB number", |cursor| {
        parse_job_id(cursor).map(AdminStatement::CancelJob)
    }),
    StatementSyntax(&["RETRY", "JOB"], "RETRY JOB number", |cursor| parse_job_id(cursor).map(AdminStatement::RetryJob)),
    StatementSyntax(&["SHOW", "CREATE", "CUBE"], "SHOW CREATE CUBE name", |cursor| {
        parse_cube_name(cursor).map(AdminStatement::ShowCreate)
    }),
    StatementSyntax(&["SHOW", "CUBES"], "SHOW CUBES [FOR name]", |cursor| parse_show(cursor, ShowTarget::Cubes)),
    StatementSyntax(&["SHOW", "CUBOIDS"], "SHOW CUBOIDS [FOR name]", |cursor| parse_show(cursor, ShowTarget::Cuboids)),
    StatementSyntax(&["SHOW", "SEGMENTS"], "SHOW SEGMENTS [FOR name]", |cursor| {
        parse_show(cursor, ShowTarget::Segments)
    }),
    StatementSyntax(&["SHOW", "JOBS"], "SHOW JOBS [FOR name]", |cursor| parse_show(cursor, ShowTarget::Jobs)),
    StatementSyntax(&["SHOW", "GATEWAYS"], "SHOW GATEWAYS", |_| {
        Ok(AdminStatement::Show { listing: ShowTarget::Gateways, cube: None })
    }),
    StatementSyntax(&["SHOW", "QUERIES"], "SHOW QUERIES [FOR name] [LIMIT n]", |cursor| {
        QueryLogTarget::parse_queries(cursor).map(AdminStatement::ShowQueries)
    }),
    StatementSyntax(&["SHOW", "QUERY", "SHAPES"], "SHOW QUERY SHAPES [LIMIT n]", |cursor| {
        QueryLogTarget::parse_shapes(cursor).map(AdminStatement::ShowQueries)
    }),
    StatementSyntax(&["SHOW", "QUERY", "STATISTICS"], "SHOW QUERY STATISTICS", |_| {
        Ok(AdminStatement::ShowQueries(QueryLogTarget::Statistics))
    }),
    StatementSyntax(&["CREATE", "ACCESS", "RULE"], parse_access::CREATE_USAGE, |cursor| {
        parse_access::parse_rule_definition(cursor).map(ddl::AccessStatement::Create).map(AdminStatement::Access)
    }),
    StatementSyntax(&["EXPLAIN", "CREATE", "ACCESS", "RULE"], parse_access::CREATE_USAGE, |cursor| {
        parse_access::parse_rule_definition(cursor).map(ddl::AccessStatement::ExplainCreate).map(AdminStatement::Access)
    }),
    StatementSyntax(&["DROP", "ACCESS", "RULE"], parse_access::DROP_USAGE, |cursor| {
        parse_access::parse_drop_rule(cursor).map(AdminStatement::Access)
    }),
    StatementSyntax(&["SHOW", "ACCESS"], parse_access::SHOW_USAGE, |cursor| {
        parse_access::parse_show_access(cursor).map(AdminStatement::Access)
    }),
    StatementSyntax(&["OPTIMIZE", "CUBE"], "OPTIMIZE CUBE name [NOWAIT]", |cursor| {
        Ok(AdminStatement::Optimize { cube: parse_cube_name(cursor)?, wait: !cursor.eat(&["NOWAIT"]) })
    }),
    StatementSyntax(&["RECOMMEND", "CUBES"], "RECOMMEND CUBES", |_| Ok(AdminStatement::Recommend)),
    StatementSyntax(&["VERIFY", "CUBE"], "VERIFY CUBE name [FULL]", |cursor| {
        Ok(AdminStatement::Verify { cube: parse_cube_name(cursor)?, is_full: cursor.eat(&["FULL"]) })
    }),
    StatementSyntax(&["EXPORT", "CUBES"], "EXPORT CUBES", |_| Ok(AdminStatement::Export)),
];

/// Parses one statement, or returns `None` when it is PostgreSQL's.
pub fn parse_statement(sql: &str) -> Option<ParseResult> {
    let first = lexer::tokenize(sql).next()?;
    let StatementSyntax(keywords, usage, parse_rest) =
        STATEMENT_SYNTAXES.iter().find(|syntax| first.is(syntax.0[0]) && starts_with_keywords(sql, syntax.0))?;
    if sql.len() > MAX_STATEMENT_BYTES {
        let error = PgError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "statement is too long");
        return Some(Err(error.hint(format!("Keep it under {MAX_STATEMENT_BYTES} bytes."))));
    }
    let mut tokens: Vec<Token> = lexer::tokenize(sql).skip(keywords.len()).collect();
    while tokens.pop_if(|token| token.is(";")).is_some() {}
    let mut cursor = TokenCursor::new(sql, &tokens, usage);
    Some(parse_rest(&mut cursor).and_then(|statement| cursor.expect_end().map(|()| statement)))
}

/// `SHOW jobs.limit` reads a custom setting, so a dot after the words makes the statement PostgreSQL's.
fn starts_with_keywords(sql: &str, words: &[&str]) -> bool {
    let mut tokens = lexer::tokenize(sql);
    words.iter().all(|word| tokens.next().is_some_and(|token| token.is(word)))
        && !tokens.next().is_some_and(|token| token.is("."))
}

pub fn parse_cube_name(cursor: &mut TokenCursor) -> Result<String, PgError> {
    match cursor.parse_qualified_name("the cube's name")? {
        (None, name) => Ok(name),
        (Some(_), _) => {
            Err(unsupported_error("a schema in a cube's name", "Cubes belong to the database; leave it out."))
        }
    }
}

fn parse_job_id(cursor: &mut TokenCursor) -> Result<i64, PgError> {
    cursor.parse_token("a job's number", |token| token.text.parse().ok())
}

fn parse_create(cursor: &mut TokenCursor, on_conflict: OnConflict) -> ParseResult {
    let (definition, wait) = parse_cube::parse_definition(cursor)?;
    Ok(AdminStatement::Create { definition, on_conflict, wait })
}

fn parse_explain_create(cursor: &mut TokenCursor) -> ParseResult {
    cursor.eat(&["IF", "NOT", "EXISTS"]);
    Ok(AdminStatement::ExplainCreate(parse_cube::parse_definition(cursor)?.0))
}

fn parse_refresh(cursor: &mut TokenCursor) -> ParseResult {
    let if_exists = cursor.eat(&["IF", "EXISTS"]);
    let cube = parse_cube_name(cursor)?;
    let scope = if cursor.eat(&["FULL"]) {
        RefreshScope::Full
    } else {
        parse_bounds(cursor)?.map_or(RefreshScope::Changes, RefreshScope::Range)
    };
    Ok(AdminStatement::Refresh { cube, if_exists, scope, wait: !cursor.eat(&["NOWAIT"]) })
}

fn parse_alter(cursor: &mut TokenCursor) -> ParseResult {
    let cube = parse_cube_name(cursor)?;
    let alteration = if cursor.eat(&["ENABLE"]) {
        CubeAlteration::Enable(true)
    } else if cursor.eat(&["DISABLE"]) {
        CubeAlteration::Enable(false)
    } else if cursor.eat(&["MERGE"]) {
        cursor.eat(&["SEGMENTS"]);
        CubeAlteration::Merge(parse_bounds(cursor)?)
    } else if cursor.eat(&["RENAME"]) {
        cursor.expect("TO")?;
        CubeAlteration::Rename(parse_cube_name(cursor)?)
    } else if cursor.eat(&["SET"]) {
        CubeAlteration::Set(cursor.parse_list(parse_setting)?)
    } else if cursor.is_at_any(&["ADD", "DROP"]) {
        let wait = !cursor.eat_last("NOWAIT");
        CubeAlteration::Redefine { changes: parse_design::parse_alter_actions(cursor)?, wait }
    } else {
        return Err(cursor.syntax_error("ADD, DROP, ENABLE, DISABLE, MERGE, RENAME or SET"));
    };
    Ok(AdminStatement::Alter { cube, alteration })
}

fn parse_bounds(cursor: &mut TokenCursor) -> Result<Option<RangeBounds>, PgError> {
    if !cursor.eat(&["FROM"]) {
        return Ok(None);
    }
    let low = parse_bound(cursor)?;
    cursor.expect("TO")?;
    Ok(Some(RangeBounds { low, high: parse_bound(cursor)? }))
}

/// A constant, read later as the partition column's type, so `DATE '..'` and `'..'::date` add nothing.
fn parse_bound(cursor: &mut TokenCursor) -> Result<String, PgError> {
    if cursor.peek().is_some_and(|token| token.kind == TokenKind::Word) && !cursor.is_at(&["TO"]) {
        cursor.parse_name("a type")?;
    }
    let text = cursor.parse_constant("a value of the partition column")?;
    if cursor.eat(&["::"]) {
        cursor.parse_name("a type")?;
    }
    Ok(text)
}

fn parse_show(cursor: &mut TokenCursor, listing: ShowTarget) -> ParseResult {
    Ok(AdminStatement::Show { listing, cube: parse_cube_filter(cursor)? })
}

/// `[FOR [CUBE] name]`.
pub fn parse_cube_filter(cursor: &mut TokenCursor) -> Result<Option<String>, PgError> {
    if cursor.peek().is_none() {
        return Ok(None);
    }
    let _preposition = ["FOR", "FROM", "OF", "IN", "ON"].iter().any(|word| cursor.eat(&[word]));
    let mut lookahead = cursor.clone();
    if lookahead.eat(&["CUBE"]) && lookahead.peek().is_some() {
        *cursor = lookahead;
    }
    parse_cube_name(cursor).map(Some)
}

impl QueryLogTarget {
    fn parse_queries(cursor: &mut TokenCursor) -> Result<QueryLogTarget, PgError> {
        let cube = if cursor.is_at(&["LIMIT"]) { None } else { parse_cube_filter(cursor)? };
        Ok(QueryLogTarget::Queries { cube, limit: parse_limit(cursor)? })
    }

    fn parse_shapes(cursor: &mut TokenCursor) -> Result<QueryLogTarget, PgError> {
        Ok(QueryLogTarget::Shapes { limit: parse_limit(cursor)? })
    }
}

fn parse_limit(cursor: &mut TokenCursor) -> Result<u32, PgError> {
    match cursor.eat(&["LIMIT"]) {
        true => cursor.parse_token("a number of rows", |token| token.text.parse().ok()),
        false => Ok(DEFAULT_LIMIT),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CUBE: &str = "create /* a */ cube \"Sales é\" FROM s.f AS x\r\n LEFT OUTER JOIN d ON (d.k = x.k AND j = x.j)
        JOIN e USING (k) DIMENSIONS (CAST(a AS int) AS b, d.c[1] -- last\n) MEASURES (SUM(a * (b)), count(DISTINCT c))
        CUBOID (b) PARTITION BY x.day WITH (freshness = '15 min') NOWAIT;";

    fn parse_expecting_error(sql: &str) -> PgError {
        parse_statement(sql).expect("ours").expect_err("refused")
    }

    #[test]
    fn postgresql_statements_are_not_parsed() {
        for sql in ["", "SHOW cubegate.cubes", "SHOW jobs.limit", "CREATE TABLE cube ()", "EXPLAIN CUBE SELECT 1"] {
            assert!(parse_statement(sql).is_none(), "{sql}");
        }
    }

    #[test]
    fn expressions_keep_their_text() {
        let Some(Ok(AdminStatement::Create { definition, wait: false, .. })) = parse_statement(CUBE) else {
            panic!("not parsed")
        };
        assert_eq!(definition.name, "Sales é");
        let dimensions: Vec<_> = definition.dimensions.iter().map(|dimension| &dimension.sql).collect();
        assert_eq!(dimensions, ["CAST(a AS int)", "d.c[1]"]);
        let arguments: Vec<_> = definition.measures.iter().map(|measure| &measure.argument).collect();
        assert_eq!(arguments, ["a * (b)", "a * (b)", "c"]);
    }

    #[test]
    fn a_syntax_error_reports_its_position() {
        let error = parse_expecting_error("CREATE CUBE c FROM f\n  DIMENSIONS (a,, b)");
        assert_eq!(error.to_string(), "syntax error at or near \",\": Expected an expression at line 2, column 17.");
    }

    #[test]
    fn an_expression_cannot_leave_its_parentheses() {
        for dimension in ["a; DROP TABLE f", "a[1)", "(a]", "'a", "a /*"] {
            assert_eq!(
                parse_expecting_error(&format!("CREATE CUBE c FROM f DIMENSIONS ({dimension})")).code,
                SqlState::SYNTAX_ERROR
            );
        }
    }

    #[test]
    fn a_last_clause_cannot_leave_a_parenthesis_open() {
        for clause in ["SHARD BY f(a", "WHERE (a > 1 OR (b)", "WHERE a[1"] {
            assert_eq!(
                parse_expecting_error(&format!("CREATE CUBE c FROM f DIMENSIONS (a) {clause}")).code,
                SqlState::SYNTAX_ERROR
            );
        }
    }

    #[test]
    fn no_prefix_of_a_statement_panics() {
        for (end, _) in CUBE.char_indices() {
            assert!(parse_statement(&CUBE[..end]).is_some() || end < "create /* a */ cube".len());
        }
    }
}
