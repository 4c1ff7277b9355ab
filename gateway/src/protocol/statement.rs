//! Classifies statements by their leading keywords.

use std::borrow::Cow;

use cubegate_engine::lexer::{self, Token, TokenKind};

/// One statement of a text, without its semicolon.
#[derive(Clone, Copy)]
pub struct TokenizedStatement<'a> {
    /// The whole text, which the tokens' offsets count into.
    pub text: &'a str,
    /// Not empty.
    pub tokens: &'a [Token<'a>],
}

pub enum StatementKind<'a> {
    Query,
    /// `DECLARE name .. CURSOR .. FOR query`.
    Declare {
        cursor: Cow<'a, str>,
        query: TokenizedStatement<'a>,
    },
    ExplainCube(TokenizedStatement<'a>),
    /// `PREPARE name [(types)] AS query`.
    Prepare {
        name: Cow<'a, str>,
        query: TokenizedStatement<'a>,
    },
    /// `EXECUTE name`, and the tokens after that.
    Execute {
        name: Cow<'a, str>,
        arguments: &'a [Token<'a>],
    },
    /// `FETCH` or `MOVE`.
    Fetch(Cow<'a, str>),
    /// `DEALLOCATE` of one prepared statement or of all.
    Deallocate(Option<Cow<'a, str>>),
    /// `SET` or `RESET` of something that a rollback restores.
    Setting,
    /// It changes nothing that a query's answer depends on.
    SideEffectFree,
    Other,
}

const QUERY_KEYWORDS: [&str; 5] = ["select", "with", "(", "table", "values"];

/// The other first words of statements that the gateway looks into.
const INSPECTED_KEYWORDS: &[&str] = &[
    "declare",
    "fetch",
    "explain",
    "prepare",
    "execute",
    "deallocate",
    "discard",
    "create",
    "drop",
    "alter",
    "refresh",
    "show",
    "cancel",
    "retry",
    "export",
    "optimize",
    "recommend",
    "verify",
];

/// Whether the text may be, or hold, a statement that is not simply forwarded. Most writes are settled by this alone.
pub fn needs_inspection(text: &str) -> bool {
    let starts = |token: Token| QUERY_KEYWORDS.iter().chain(INSPECTED_KEYWORDS).any(|word| token.is(word));
    lexer::tokenize(text).next().is_some_and(starts) || text.trim_end().trim_end_matches(';').contains(';')
}

/// The statements of a text. A rule's or a function's body can hold semicolons, and is not taken apart correctly.
pub fn split_statements<'a>(
    text: &'a str,
    tokens: &'a [Token<'a>],
) -> impl Iterator<Item = TokenizedStatement<'a>> + Clone {
    let token_groups = tokens.split(|token| token.kind == TokenKind::Punctuation && token.text == ";");
    token_groups.filter(|tokens| !tokens.is_empty()).map(move |tokens| TokenizedStatement { text, tokens })
}

/// The statement, if the text has exactly one.
pub fn single_statement<'a>(text: &'a str, tokens: &'a [Token<'a>]) -> Option<TokenizedStatement<'a>> {
    let mut statements = split_statements(text, tokens);
    statements.next().filter(|_| statements.next().is_none())
}

impl<'a> TokenizedStatement<'a> {
    pub fn span(&self) -> std::ops::Range<usize> {
        self.tokens[0].start..self.tokens[self.tokens.len() - 1].end()
    }

    pub fn sql(&self) -> &'a str {
        &self.text[self.span()]
    }

    fn skip_tokens(&self, first: usize) -> Option<TokenizedStatement<'a>> {
        self.tokens
            .get(first..)
            .filter(|tokens| !tokens.is_empty())
            .map(|tokens| TokenizedStatement { text: self.text, tokens })
    }

    fn has_keyword_at(&self, index: usize, words: &[&str]) -> bool {
        self.tokens.get(index).is_some_and(|token| words.iter().any(|word| token.is(word)))
    }

    pub fn is_query(&self) -> bool {
        self.has_keyword_at(0, &QUERY_KEYWORDS)
    }

    pub fn kind(&self) -> StatementKind<'a> {
        if self.is_query() {
            return StatementKind::Query;
        }
        let last_name = || self.tokens[self.tokens.len() - 1].to_identifier();
        let only = |words: &[&str]| (1..self.tokens.len()).all(|index| self.has_keyword_at(index, words));
        let kind = match self.tokens[0].to_identifier().as_deref().filter(|_| self.tokens[0].kind == TokenKind::Word) {
            Some("declare") => self.parse_declare(),
            Some("explain") if self.has_keyword_at(1, &["cube"]) => self.skip_tokens(2).map(StatementKind::ExplainCube),
            Some("prepare") => self.parse_prepare(),
            Some("execute") => self
                .tokens
                .get(1)
                .and_then(Token::to_identifier)
                .map(|name| StatementKind::Execute { name, arguments: &self.tokens[2..] }),
            Some("fetch" | "move") => last_name().map(StatementKind::Fetch),
            Some("deallocate" | "discard") if self.has_keyword_at(self.tokens.len() - 1, &["all"]) => {
                Some(StatementKind::Deallocate(None))
            }
            Some("deallocate") => Some(StatementKind::Deallocate(last_name())),
            Some("set" | "reset") => self.is_plain_setting().then_some(StatementKind::Setting),
            Some("show" | "savepoint" | "release" | "close") => Some(StatementKind::SideEffectFree),
            Some("begin" | "start") => {
                only(&["work", "transaction", "read", "only", "write", "isolation", "level", "committed", ","])
                    .then_some(StatementKind::SideEffectFree)
            }
            _ => None,
        };
        kind.unwrap_or(StatementKind::Other)
    }

    fn find_query_after(&self, keyword: &str) -> Option<TokenizedStatement<'a>> {
        self.skip_tokens(self.tokens.iter().position(|token| token.is(keyword))? + 1)
            .filter(TokenizedStatement::is_query)
    }

    fn parse_prepare(&self) -> Option<StatementKind<'a>> {
        Some(StatementKind::Prepare { name: self.tokens.get(1)?.to_identifier()?, query: self.find_query_after("as")? })
    }

    fn parse_declare(&self) -> Option<StatementKind<'a>> {
        let query = self.find_query_after("for")?;
        Some(StatementKind::Declare { cursor: self.tokens.get(1)?.to_identifier()?, query })
    }

    fn is_plain_setting(&self) -> bool {
        let is_of_transaction = |token: &Token| {
            token.to_identifier().is_some_and(|name| {
                name.to_ascii_lowercase().starts_with("transaction") || name == "constraints" || name == "seed"
            })
        };
        !self.tokens.iter().any(is_of_transaction)
    }
}
