//! A cursor over the tokens of an admin statement.

use cubegate_engine::lexer::{self, Token, TokenKind};

use crate::error::{PgError, SqlState};

/// How deep parentheses may nest in an expression.
const MAX_DEPTH: usize = 100;

const CLAUSE_STARTS: &[&[&str]] = &[
    &["DIMENSIONS", "("],
    &["MEASURES", "("],
    &["CUBOID", "("],
    &["WITH", "("],
    &["PARTITION", "BY"],
    &["SHARD", "BY"],
    &["AGGREGATION", "GROUP"],
    &["DETAIL", "INDEX"],
    &["WHERE"],
    &["NOWAIT"],
];

#[derive(Clone)]
pub struct TokenCursor<'a> {
    sql: &'a str,
    tokens: &'a [Token<'a>],
    /// The statement's grammar, which is the hint of its syntax errors.
    usage: &'static str,
}

impl<'a> TokenCursor<'a> {
    pub fn new(sql: &'a str, tokens: &'a [Token<'a>], usage: &'static str) -> Self {
        TokenCursor { sql, tokens, usage }
    }

    pub fn peek(&self) -> Option<&'a Token<'a>> {
        self.tokens.first()
    }

    pub fn is_at(&self, words: &[&str]) -> bool {
        self.tokens.len() >= words.len() && words.iter().zip(self.tokens).all(|(word, token)| token.is(word))
    }

    pub fn is_at_any(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.is_at(&[word]))
    }

    /// Steps over these words if they all come next.
    pub fn eat(&mut self, words: &[&str]) -> bool {
        let found = self.is_at(words);
        if found {
            self.tokens = &self.tokens[words.len()..];
        }
        found
    }

    /// Drops this word if the statement ends in it.
    pub fn eat_last(&mut self, word: &str) -> bool {
        self.tokens.last().is_some_and(|last| last.is(word)) && self.tokens.split_off_last().is_some()
    }

    pub fn expect(&mut self, word: &str) -> Result<(), PgError> {
        if self.eat(&[word]) { Ok(()) } else { Err(self.syntax_error(&format!("\"{word}\""))) }
    }

    pub fn expect_end(&self) -> Result<(), PgError> {
        if self.tokens.is_empty() { Ok(()) } else { Err(self.syntax_error("the end of the statement")) }
    }

    /// Steps over the next token if `read` makes something of it.
    pub fn parse_token<T>(
        &mut self,
        description: &str,
        read: impl FnOnce(&Token<'a>) -> Option<T>,
    ) -> Result<T, PgError> {
        let found = self.peek().and_then(read).ok_or_else(|| self.syntax_error(description))?;
        self.tokens = &self.tokens[1..];
        Ok(found)
    }

    pub fn parse_name(&mut self, description: &str) -> Result<String, PgError> {
        self.parse_token(description, |token| token.to_identifier().map(String::from))
    }

    /// A name and what qualifies it: `b` or `a.b`.
    pub fn parse_qualified_name(&mut self, description: &str) -> Result<(Option<String>, String), PgError> {
        let first = self.parse_name(description)?;
        Ok(if self.eat(&["."]) { (Some(first), self.parse_name(description)?) } else { (None, first) })
    }

    /// The text of a string, a number or a bare word.
    pub fn parse_constant(&mut self, description: &str) -> Result<String, PgError> {
        let sign = if self.eat(&["-"]) { "-" } else { "" };
        let text = self.parse_token(description, |token| match token.kind {
            TokenKind::Number => Some(token.text.into()),
            _ => token.to_string_value().or_else(|| token.to_identifier()),
        })?;
        Ok(format!("{sign}{text}"))
    }

    /// A constant, or a name as it is written, with its quotes and its schema.
    pub fn parse_option_value(&mut self) -> Result<String, PgError> {
        match self.peek().map(|token| token.kind) {
            Some(TokenKind::Word | TokenKind::QuotedName) => self.parse_expression(),
            _ => self.parse_constant("the option's value"),
        }
    }

    /// `(item, ...)`.
    pub fn parse_list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T, PgError>) -> Result<Vec<T>, PgError> {
        self.expect("(")?;
        let mut items = Vec::new();
        while !self.eat(&[")"]) {
            if !items.is_empty() && !self.eat(&[","]) {
                return Err(self.syntax_error("\",\" or \")\""));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// The text up to the next `,`, `)` or `AS` outside brackets.
    ///
    /// Its brackets are balanced and it neither holds a `;` nor ends in a comment, so it stays one expression when it
    /// is put in parentheses in another statement.
    pub fn parse_expression(&mut self) -> Result<String, PgError> {
        self.parse_expression_until(&[])
    }

    /// An expression that the next clause of a definition may end.
    pub fn parse_clause_expression(&mut self) -> Result<String, PgError> {
        self.parse_expression_until(CLAUSE_STARTS)
    }

    /// An expression that one of the word sequences `ends` may end.
    pub fn parse_expression_until(&mut self, ends: &[&[&str]]) -> Result<String, PgError> {
        self.parse_expression_before(|cursor| ends.iter().any(|words| cursor.is_at(words)))
    }

    /// An ON clause, which the next join or clause may end.
    pub fn parse_join_expression(&mut self) -> Result<String, PgError> {
        self.parse_expression_before(|cursor| {
            let is_call = cursor.tokens.get(1).is_some_and(|token| token.is("("));
            cursor.is_at_any(&["JOIN", "INNER", "FULL", "CROSS", "NATURAL"])
                || (cursor.is_at_any(&["LEFT", "RIGHT"]) && !is_call)
                || CLAUSE_STARTS.iter().any(|words| cursor.is_at(words))
        })
    }

    /// An expression that `GRAIN` and a width may end.
    pub fn parse_dimension_expression(&mut self) -> Result<String, PgError> {
        self.parse_expression_before(|cursor| {
            let is_width = |token: &Token| token.kind == TokenKind::String || token.is("INTERVAL");
            cursor.is_at(&["GRAIN"]) && cursor.tokens.get(1).is_some_and(is_width)
        })
    }

    fn parse_expression_before(&mut self, is_at_end: impl Fn(&Self) -> bool) -> Result<String, PgError> {
        let all = self.tokens;
        let mut closers = Vec::new();
        while let Some(token) = self.peek() {
            match token.text {
                "(" => closers.push(")"),
                "[" => closers.push("]"),
                _ if closers.is_empty() && self.is_at_any(&[",", ")", "AS"]) => break,
                _ if closers.is_empty() && is_at_end(self) => break,
                ")" | "]" if closers.pop() == Some(token.text) => {}
                ")" | "]" | ";" => return Err(self.syntax_error("an expression")),
                _ if token.kind == TokenKind::Other => return Err(self.syntax_error("an expression")),
                _ => {}
            }
            if closers.len() > MAX_DEPTH {
                return Err(PgError::new(SqlState::STATEMENT_TOO_COMPLEX, "expression is nested too deeply")
                    .hint(format!("Use at most {MAX_DEPTH} levels of parentheses.")));
            }
            self.tokens = &self.tokens[1..];
        }
        if let Some(closer) = closers.last() {
            return Err(self.syntax_error(&format!("\"{closer}\"")));
        }
        let taken = &all[..all.len() - self.tokens.len()];
        let (first, last) = taken.first().zip(taken.last()).ok_or_else(|| self.syntax_error("an expression"))?;
        Ok(self.sql[first.start..last.end()].to_owned())
    }

    pub fn syntax_error(&self, description: &str) -> PgError {
        let (location, offset) = match self.peek() {
            Some(token) => (format!("or near \"{}\"", token.text.chars().take(60).collect::<String>()), token.start),
            None => ("end of input".to_owned(), lexer::tokenize(self.sql).last().map_or(0, |token| token.end())),
        };
        let before = &self.sql[..offset];
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        PgError::new(SqlState::SYNTAX_ERROR, format!("syntax error at {location}"))
            .detail(format!("Expected {description} at line {line}, column {column}."))
            .hint(format!("The syntax is: {}", self.usage))
    }
}

pub fn unsupported_error(description: &str, hint: &str) -> PgError {
    PgError::new(SqlState::FEATURE_NOT_SUPPORTED, format!("{description} is not supported")).hint(hint)
}
