//! Constants, and the normalized form of a statement, in which its literals are replaced by their types.
//!
//! A plan is reused for every statement with the same normalized form, so it must record each constant whose value it
//! depends on. `WHERE year = 1993` has no such dependency; `GROUP BY 1` and a `sum(a * 2)` that matched a measure do.
//! The recording is automatic: during planning, a value can be read only through [`Constant::inspect`] and `==`, and
//! both mark it as a required literal.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::lexer::{Token, TokenKind};
use crate::value::Type;

#[derive(Clone, Debug)]
pub struct Constant(Arc<ConstantData>);

#[derive(Debug)]
struct ConstantData {
    /// Its place among the statement's literals. Parameters, and literals of a definition or policy, have none.
    slot: Option<usize>,
    kind: TokenKind,
    text: Box<str>,
    is_inspected: AtomicBool,
}

impl Constant {
    pub fn new(token: &Token, slot: Option<usize>) -> Self {
        Constant(Arc::new(ConstantData { slot, kind: token.kind, text: token.text.into(), is_inspected: false.into() }))
    }

    pub fn kind(&self) -> TokenKind {
        self.0.kind
    }

    /// The `n` of `$n`.
    pub fn parameter_number(&self) -> Option<usize> {
        self.0.text.strip_prefix('$').filter(|_| self.kind() == TokenKind::Parameter)?.parse().ok()
    }

    /// The type of a number, which is part of the shape.
    pub fn number_type(&self) -> Option<Type> {
        (self.kind() == TokenKind::Number).then(|| infer_number_type(&self.0.text))
    }

    /// The text it had in the statement that is being planned.
    pub fn inspect(&self) -> &str {
        self.0.is_inspected.store(true, Ordering::Relaxed);
        &self.0.text
    }

    /// Its token in a statement whose literals are `literals`.
    pub fn resolve_token<'a>(&'a self, literals: &[Token<'a>]) -> Token<'a> {
        match self.0.slot {
            Some(slot) => literals[slot],
            None => Token { kind: self.0.kind, text: &self.0.text, start: 0 },
        }
    }

    /// The slot and text that another statement must share for the outcome of planning to hold for it too.
    pub fn to_required_literal(&self) -> Option<(usize, Box<str>)> {
        self.0.slot.filter(|_| self.0.is_inspected.load(Ordering::Relaxed)).map(|slot| (slot, self.0.text.clone()))
    }

    /// Pins it if this is its last copy. A constant that the plan did not keep is never read again, so a bad value in
    /// its place would go unnoticed.
    pub fn require_if_dropped(&self) {
        if Arc::strong_count(&self.0) == 1 {
            self.inspect();
        }
    }
}

impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.inspect() == other.inspect()
    }
}

/// The type that PostgreSQL gives a number by its spelling.
pub fn infer_number_type(text: &str) -> Type {
    match text.parse::<i64>() {
        Ok(number) if i32::try_from(number).is_ok() => Type::Int4,
        Ok(_) => Type::Int8,
        Err(_) => Type::Numeric,
    }
}

pub fn is_literal(token: &Token) -> bool {
    matches!(token.kind, TokenKind::String | TokenKind::Number)
}

/// A statement's tokens, with each literal replaced by its type, and the literals.
pub fn normalize_tokens<'a>(tokens: &[Token<'a>]) -> (Vec<u8>, Vec<Token<'a>>) {
    let mut shape = Vec::with_capacity(tokens.last().map_or(0, Token::end) + tokens.len());
    let mut literals = Vec::new();
    for token in tokens {
        match token.kind {
            // UTF-8 has neither byte, so no token can pass for a literal.
            TokenKind::String => shape.push(0xff),
            TokenKind::Number => shape.extend([0xfe, infer_number_type(token.text).size() as u8]),
            _ => shape.extend(token.text.as_bytes()),
        }
        shape.push(0);
        literals.extend(Some(*token).filter(is_literal));
    }
    (shape, literals)
}

/// Whether the text has a word that PostgreSQL reads as a date or time relative to the clock.
pub fn contains_clock_keyword(text: &[u8]) -> bool {
    const WORDS: [&[u8]; 4] = [b"now", b"today", b"tomorrow", b"yesterday"];
    text.split(|b| !b.is_ascii_alphabetic()).any(|word| WORDS.iter().any(|clock| word.eq_ignore_ascii_case(clock)))
}
