//! Runs sqlparser on the tokens of this crate's lexer.
//!
//! sqlparser recognizes the keywords of a dozen dialects, and would parse the alias in `t semi JOIN u` as a join type.
//! A word is therefore marked as a keyword only if it is one in PostgreSQL and the binder supports its construct. A
//! statement with any other PostgreSQL reserved word is rejected before parsing; otherwise `a ISNULL` would parse as a
//! column with an alias.

use sqlparser::ast;
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Span, Token as Foreign, TokenWithSpan, Word};

use super::constant::{Constant, is_literal};
use crate::lexer::keywords::{KeywordSet, RESERVED, UNRESERVED, UNSUPPORTED_RESERVED};
use crate::lexer::{Token, TokenKind};
use crate::miss::Miss;

/// sqlparser builds a chain of operators as deep as it is long, and dropping it recurses. Commas and constants are not
/// counted, so an `IN` list can be longer.
pub const MAX_WORDS: usize = 10_000;
/// A token takes over a hundred bytes while it is parsed, however short it is.
const MAX_TOKENS: usize = 250_000;
pub const MAX_NESTING: usize = 100;

static INTERVAL_FIELDS: KeywordSet = KeywordSet::new("year month day hour minute second");

/// Whether a text's literals are taken out of its shape.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LiteralMode {
    Parameterized,
    Fixed,
}

pub struct Parsed<T> {
    pub tree: T,
    /// The literals and parameters in order. The line of a value's span counts into this, from 1.
    pub constants: Vec<Constant>,
}

pub fn query(tokens: &[Token]) -> Result<Parsed<Box<ast::Query>>, Miss> {
    parse(tokens, LiteralMode::Parameterized, |parser| parser.parse_query())
}

/// A query whose literals are not the statement's.
pub fn view(tokens: &[Token]) -> Result<Parsed<Box<ast::Query>>, Miss> {
    parse(tokens, LiteralMode::Fixed, |parser| parser.parse_query())
}

pub fn expression(tokens: &[Token]) -> Result<Parsed<ast::Expr>, Miss> {
    parse(tokens, LiteralMode::Fixed, |parser| parser.parse_expr())
}

fn parse<T>(
    tokens: &[Token],
    literals: LiteralMode,
    rule: impl FnOnce(&mut Parser) -> Result<T, ParserError>,
) -> Result<Parsed<T>, Miss> {
    if tokens.len() > MAX_TOKENS {
        return Err(Miss::TooLarge("tokens", MAX_TOKENS));
    }
    if tokens
        .iter()
        .filter(|token| matches!(token.kind, TokenKind::Word | TokenKind::Operator) || token.is("::") || token.is("["))
        .count()
        > MAX_WORDS
    {
        return Err(Miss::TooLarge("words and operators", MAX_WORDS));
    }
    let (mut constants, mut slots) = (Vec::new(), 0..);
    let mut parser_tokens = Vec::with_capacity(tokens.len());
    for (index, token) in tokens.iter().enumerate() {
        let mut location = Location::empty();
        if is_literal(token) || token.kind == TokenKind::Parameter {
            let has_slot = literals == LiteralMode::Parameterized && is_literal(token);
            constants.push(Constant::new(token, has_slot.then(|| slots.next()).flatten()));
            location = Location::new(constants.len() as u64, 1);
        }
        let previous = index.checked_sub(1).map(|before| &tokens[before]);
        parser_tokens.push(TokenWithSpan::new(
            convert_token(token, previous, tokens.get(index + 1))?,
            Span::new(location, location),
        ));
    }
    let dialect = PostgreSqlDialect {};
    let mut parser = Parser::new(&dialect).with_recursion_limit(MAX_NESTING).with_tokens_with_locations(parser_tokens);
    let tree = rule(&mut parser).and_then(|tree| parser.expect_token(&Foreign::EOF).map(|_| tree));
    match tree {
        Ok(tree) => Ok(Parsed { tree, constants }),
        Err(ParserError::RecursionLimitExceeded) => Err(Miss::TooLarge("levels of nesting", MAX_NESTING)),
        Err(_) => Err(Miss::Unparsed(format!("its syntax near {} is not one that is matched", parser.peek_token()))),
    }
}

fn convert_token(token: &Token, previous: Option<&Token>, next: Option<&Token>) -> Result<Foreign, Miss> {
    let unsupported = || Miss::Unparsed(format!("{} is not matched", token.text.chars().take(40).collect::<String>()));
    Ok(match (token.kind, token.text) {
        (TokenKind::Word, _) => {
            convert_word(&token.to_identifier().ok_or_else(unsupported)?, previous, next).ok_or_else(unsupported)?
        }
        (TokenKind::QuotedName, _) => create_identifier(&token.to_identifier().ok_or_else(unsupported)?, Some('"')),
        // PostgreSQL joins two strings that a line break separates.
        (TokenKind::String, _) if previous.is_some_and(|previous| previous.kind == TokenKind::String) => {
            return Err(unsupported());
        }
        (TokenKind::String, _) => {
            Foreign::SingleQuotedString(token.to_string_value().ok_or_else(unsupported)?.into_owned())
        }
        (TokenKind::Number, text) => Foreign::Number(text.to_owned(), false),
        (TokenKind::Parameter, text) => Foreign::Placeholder(text.to_owned()),
        (TokenKind::Other, _) | (_, ";" | ":" | "=>") => return Err(unsupported()),
        (_, "(") => Foreign::LParen,
        (_, ")") => Foreign::RParen,
        (_, "[") => Foreign::LBracket,
        (_, "]") => Foreign::RBracket,
        (_, ",") => Foreign::Comma,
        (_, ".") => Foreign::Period,
        (_, "::") => Foreign::DoubleColon,
        (_, "=") => Foreign::Eq,
        (_, "<>" | "!=") => Foreign::Neq,
        (_, "<") => Foreign::Lt,
        (_, "<=") => Foreign::LtEq,
        (_, ">") => Foreign::Gt,
        (_, ">=") => Foreign::GtEq,
        (_, "+") => Foreign::Plus,
        (_, "-") => Foreign::Minus,
        (_, "*") => Foreign::Mul,
        (_, "/") => Foreign::Div,
        (_, "%") => Foreign::Mod,
        (_, "^") => Foreign::Caret,
        (_, operator) => Foreign::CustomBinaryOperator(operator.to_owned()),
    })
}

fn convert_word(word: &str, previous: Option<&Token>, next: Option<&Token>) -> Option<Foreign> {
    let follows = |text| previous.is_some_and(|previous| previous.is(text));
    let is_called = next.is_some_and(|next| next.is("("));
    let is_interval_field = INTERVAL_FIELDS.contains(word)
        && (follows("to") || follows("interval") || previous.is_some_and(|p| p.kind == TokenKind::String));
    if follows(".") {
        Some(create_identifier(word, None))
    } else if (UNSUPPORTED_RESERVED.contains(word) && !follows("as"))
        || (is_called && (word == "interval" || is_interval_field))
    {
        // sqlparser drops the precision of an interval.
        None
    } else if RESERVED.contains(word) || UNRESERVED.contains(word) || is_interval_field {
        Some(Foreign::make_word(word, None))
    } else {
        Some(create_identifier(word, None))
    }
}

fn create_identifier(name: &str, quote_style: Option<char>) -> Foreign {
    Foreign::Word(Word { value: name.to_owned(), quote_style, keyword: Keyword::NoKeyword })
}
