//! Splits SQL into tokens by the rules of PostgreSQL's `scan.l`, with `standard_conforming_strings` on.
//!
//! Every client statement is tokenized, so tokens borrow the input and nothing is allocated. sqlparser also receives
//! these tokens, because its own tokenizer splits some operators differently: PostgreSQL reads `a!=-1` as the operator
//! `!=-`, but `a<>-1` as `<>` and `-`.

pub mod keywords;
pub mod quote;

use std::borrow::Cow;

/// PostgreSQL cuts a longer name short, with a notice.
pub const MAX_NAME_BYTES: usize = 63;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    /// A keyword or an unquoted name.
    Word,
    QuotedName,
    /// `'..'`, `E'..'` or `$tag$..$tag$`.
    String,
    Number,
    /// `$1`.
    Parameter,
    Operator,
    /// One of `( ) [ ] , ; . : ::`.
    Punctuation,
    /// Anything unterminated or malformed, and the rare forms `B'..'`, `X'..'`, `N'..'` and `U&..`.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token<'a> {
    pub kind: TokenKind,
    pub text: &'a str,
    /// The byte offset of `text` in the input.
    pub start: usize,
}

impl<'a> Token<'a> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    /// Whether this is the given keyword, operator or punctuation mark, in any letter case.
    pub fn is(&self, text: &str) -> bool {
        self.text.eq_ignore_ascii_case(text)
    }

    /// The name that a word or a quoted name stands for.
    pub fn to_identifier(&self) -> Option<Cow<'a, str>> {
        let name = match self.kind {
            TokenKind::Word if self.text.bytes().any(|b| b.is_ascii_uppercase()) => {
                self.text.to_ascii_lowercase().into()
            }
            TokenKind::Word => self.text.into(),
            TokenKind::QuotedName => unescape_quotes(&self.text[1..self.text.len() - 1], "\"\""),
            _ => return None,
        };
        if name.len() <= MAX_NAME_BYTES {
            return Some(name);
        }
        Some(name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_owned().into())
    }

    /// The value of a string constant, or `None` when it has an escape that only the server should interpret.
    pub fn to_string_value(&self) -> Option<Cow<'a, str>> {
        let text = self.text;
        match (self.kind, text.as_bytes()[0]) {
            (TokenKind::String, b'\'') => Some(unescape_quotes(&text[1..text.len() - 1], "''")),
            (TokenKind::String, b'$') => {
                let tag = text[1..].find('$')? + 2;
                Some(text[tag..text.len() - tag].into())
            }
            (TokenKind::String, _) => unescape_backslashes(&text[2..text.len() - 1]).map(Cow::Owned),
            _ => None,
        }
    }
}

fn unescape_quotes<'a>(text: &'a str, pair: &str) -> Cow<'a, str> {
    if text.as_bytes().contains(&pair.as_bytes()[0]) { text.replace(pair, &pair[1..]).into() } else { text.into() }
}

fn unescape_backslashes(text: &str) -> Option<String> {
    let mut out = String::with_capacity(text.len());
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        out.push(match c {
            '\'' => chars.next()?,
            '\\' => match chars.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                '\\' => '\\',
                _ => return None,
            },
            _ => c,
        });
    }
    Some(out)
}

/// The tokens of `sql`, without white space and comments.
pub fn tokenize(sql: &str) -> Tokens<'_> {
    Tokens { sql, offset: 0 }
}

#[derive(Clone)]
pub struct Tokens<'a> {
    sql: &'a str,
    offset: usize,
}

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        loop {
            let start = self.offset;
            let rest = &self.sql.as_bytes()[start..];
            let (kind, length) = match rest {
                [] => return None,
                [b' ' | b'\t' | b'\n' | b'\r' | b'\x0c', ..] => (None, 1),
                [b'-', b'-', ..] => (None, scan_while(rest, |b| b != b'\n' && b != b'\r')),
                [b'/', b'*', ..] => {
                    scan_block_comment(rest).map_or((Some(TokenKind::Other), rest.len()), |end| (None, end))
                }
                _ => {
                    let (kind, length) = scan_token(rest).unwrap_or((TokenKind::Other, rest.len()));
                    (Some(kind), length)
                }
            };
            self.offset += length;
            if let Some(kind) = kind {
                return Some(Token { kind, text: &self.sql[start..self.offset], start });
            }
        }
    }
}

/// The kind and length of the token that `rest` starts with, or `None` if it is never closed.
fn scan_token(rest: &[u8]) -> Option<(TokenKind, usize)> {
    Some(match rest {
        [b'\'', ..] => (TokenKind::String, scan_quoted(rest, 0, false)?),
        [b'"', ..] => match scan_quoted(rest, 0, false)? {
            2 => (TokenKind::Other, 2),
            length => (TokenKind::QuotedName, length),
        },
        [b'e' | b'E', b'\'', ..] => (TokenKind::String, scan_quoted(rest, 1, true)?),
        [b'b' | b'B' | b'x' | b'X' | b'n' | b'N', b'\'', ..] => (TokenKind::Other, scan_quoted(rest, 1, false)?),
        [b'u' | b'U', b'&', b'\'' | b'"', ..] => (TokenKind::Other, scan_quoted(rest, 2, false)?),
        [first, ..] if is_identifier_start(*first) => {
            (TokenKind::Word, scan_while(rest, |b| is_identifier_part(b) || b == b'$'))
        }
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => check_trailing_junk(TokenKind::Number, scan_number(rest), rest),
        [b'$', b'0'..=b'9', ..] => check_trailing_junk(TokenKind::Parameter, 1 + scan_digits(&rest[1..]), rest),
        [b'$', ..] => {
            let tag = 2 + scan_while(&rest[1..], is_identifier_part);
            if rest.get(tag - 1) != Some(&b'$') {
                return Some((TokenKind::Other, 1));
            }
            (TokenKind::String, memchr::memmem::find(&rest[tag..], &rest[..tag])? + 2 * tag)
        }
        [b':', b':', ..] => (TokenKind::Punctuation, 2),
        [b'(' | b')' | b'[' | b']' | b',' | b';' | b'.' | b':', ..] => (TokenKind::Punctuation, 1),
        [first, ..] if is_operator(*first) => scan_operator(rest),
        _ => (TokenKind::Other, 1),
    })
}

fn scan_while(bytes: &[u8], accept: impl Fn(u8) -> bool) -> usize {
    bytes.iter().position(|&b| !accept(b)).unwrap_or(bytes.len())
}

fn scan_digits(bytes: &[u8]) -> usize {
    scan_while(bytes, |b| b.is_ascii_digit())
}

fn is_identifier_start(b: u8) -> bool {
    b.is_ascii_alphabetic() || b == b'_' || !b.is_ascii()
}

fn is_identifier_part(b: u8) -> bool {
    is_identifier_start(b) || b.is_ascii_digit()
}

fn is_operator(b: u8) -> bool {
    matches!(b, b'+' | b'-' | b'*' | b'/' | b'<' | b'>' | b'=') || is_non_sql_operator(b)
}

fn is_non_sql_operator(b: u8) -> bool {
    matches!(b, b'~' | b'!' | b'@' | b'#' | b'%' | b'^' | b'&' | b'|' | b'`' | b'?')
}

/// Where the text that opens with the quote at `open` ends.
fn scan_quoted(bytes: &[u8], open: usize, escapes: bool) -> Option<usize> {
    let quote = bytes[open];
    let mut offset = open + 1;
    loop {
        offset += memchr::memchr2(quote, if escapes { b'\\' } else { quote }, bytes.get(offset..)?)?;
        if bytes[offset] == quote && bytes.get(offset + 1) != Some(&quote) {
            return Some(offset + 1);
        }
        offset += 2;
    }
}

fn scan_block_comment(bytes: &[u8]) -> Option<usize> {
    let (mut depth, mut offset) = (1usize, 2);
    while depth > 0 {
        match bytes.get(offset..offset + 2)? {
            b"/*" => (depth, offset) = (depth + 1, offset + 2),
            b"*/" => (depth, offset) = (depth - 1, offset + 2),
            _ => offset += 1,
        }
    }
    Some(offset)
}

fn scan_number(bytes: &[u8]) -> usize {
    let mut offset = scan_digits(bytes);
    if bytes.get(offset) == Some(&b'.') {
        offset += 1 + scan_digits(&bytes[offset + 1..]);
    }
    match &bytes[offset..] {
        [b'e' | b'E', b'0'..=b'9', ..] => offset + 1 + scan_digits(&bytes[offset + 1..]),
        [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => offset + 2 + scan_digits(&bytes[offset + 2..]),
        _ => offset,
    }
}

/// What `0x1F`, `1_000` and `1a` mean depends on the server's version.
fn check_trailing_junk(kind: TokenKind, length: usize, bytes: &[u8]) -> (TokenKind, usize) {
    match scan_while(&bytes[length..], is_identifier_part) {
        0 => (kind, length),
        junk => (TokenKind::Other, length + junk),
    }
}

fn scan_operator(bytes: &[u8]) -> (TokenKind, usize) {
    let continues_operator =
        |offset: usize| is_operator(bytes[offset]) && !matches!(&bytes[offset..], [b'-', b'-', ..] | [b'/', b'*', ..]);
    let mut length = (1..bytes.len()).find(|&offset| !continues_operator(offset)).unwrap_or(bytes.len());
    if length > MAX_NAME_BYTES {
        // Taking a long run of signs apart one by one would be quadratic.
        return (TokenKind::Other, length);
    }
    if !bytes[..length].iter().copied().any(is_non_sql_operator) {
        while length > 1 && matches!(bytes[length - 1], b'+' | b'-') {
            length -= 1;
        }
    }
    (TokenKind::Operator, length)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn collect_token_texts(sql: &str) -> Vec<&str> {
        tokenize(sql).map(|token| token.text).collect()
    }

    #[test]
    fn a_trailing_sign_leaves_only_a_standard_operator() {
        assert_eq!(collect_token_texts("a<>-1"), ["a", "<>", "-", "1"]);
        assert_eq!(collect_token_texts("a!=-1"), ["a", "!=-", "1"]);
        assert_eq!(collect_token_texts("a||--b\n c"), ["a", "||", "c"]);
    }

    #[test]
    fn delimiters_inside_strings_and_comments_are_not_tokens() {
        let sql = "'a'';' /* ; /* ; */ */ E'\\';' $q$;$$$q$ \"a\"\";\" -- ;\r;";
        assert_eq!(collect_token_texts(sql), ["'a'';'", "E'\\';'", "$q$;$$$q$", "\"a\"\";\"", ";"]);
        let values: Vec<_> =
            tokenize("'a''''b' $$it's$$ e'\\\\\\n'").filter_map(|token| token.to_string_value()).collect();
        assert_eq!(values, ["a''b", "it's", "\\\n"]);
    }

    #[test]
    fn no_prefix_of_a_statement_panics() {
        let sql = "sélect E'\\é', $é$x$é$, 1.e5é, $1é, U&\"é\", \"\" /* é */ .5 \\";
        for (end, _) in sql.char_indices() {
            assert!(tokenize(&sql[..end]).all(|token| token.end() <= end && !token.text.is_empty()));
        }
    }
}
