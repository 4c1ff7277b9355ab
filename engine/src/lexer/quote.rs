//! Quotes identifiers and string literals in generated SQL.

use std::fmt::Write;

pub fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// For text that people read.
pub fn identifier_if_needed(name: &str) -> String {
    let is_plain = name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'_')
        && name.starts_with(|c: char| !c.is_ascii_digit());
    if is_plain && !super::keywords::needs_quotes(name) { name.to_owned() } else { identifier(name) }
}

pub fn qualified(schema: &str, name: &str) -> String {
    format!("{}.{}", identifier(schema), identifier(name))
}

/// A string constant that reads the same under every `standard_conforming_strings` and `client_encoding`: it is
/// written in ASCII, with escapes.
pub fn literal(text: &str) -> String {
    let mut out = String::with_capacity(text.len() + 3);
    out.push_str("E'");
    for c in text.chars() {
        match c {
            '\'' | '\\' => out.extend([c, c]),
            _ if c.is_ascii() => out.push(c),
            _ => write!(out, "\\U{:08X}", u32::from(c)).expect("writing to a string cannot fail"),
        }
    }
    out.push('\'');
    out
}
