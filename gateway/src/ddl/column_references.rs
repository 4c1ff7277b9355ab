//! Finds and replaces the column references in the text of an expression.
//!
//! A word is not a column where it names a function, a type, a collation or a field, as in `extract(day FROM day)` or
//! `date '2024-01-01'`. The result must still be resolved by PostgreSQL, which rejects a keyword that was replaced.

use cubegate_engine::lexer::keywords::needs_quotes;
use cubegate_engine::lexer::{self, Token, TokenKind};

use super::definition::ColumnName;

/// The tokens after which a name is not a column.
const NON_COLUMN_PREDECESSORS: &[&str] = &[".", "::", "AS", "COLLATE", "IS"];
/// The keyword sequences that contain a plausible column name.
const KEYWORD_SEQUENCES: &[&[&str]] =
    &[&["AT", "TIME", "ZONE"], &["WITH", "TIME", "ZONE"], &["WITHOUT", "TIME", "ZONE"]];

/// `sql` with each reference replaced for which `get_replacement` returns a text.
pub fn replace_column_references(sql: &str, mut get_replacement: impl FnMut(&ColumnName) -> Option<String>) -> String {
    let tokens: Vec<Token> = lexer::tokenize(sql).collect();
    let (mut result, mut copied_length, mut index) = (String::new(), 0, 0);
    while index < tokens.len() {
        let (before, rest) = tokens.split_at(index);
        let starts_rest =
            |words: &&&[&str]| rest.len() >= words.len() && words.iter().zip(rest).all(|(word, token)| token.is(word));
        index += if let Some(words) = KEYWORD_SEQUENCES.iter().find(starts_rest) {
            words.len()
        } else if let Some((reference, token_count)) = parse_reference(before, rest) {
            if let Some(replacement) = get_replacement(&reference) {
                result.extend([&sql[copied_length..rest[0].start], &replacement]);
                copied_length = rest[token_count - 1].end();
            }
            token_count
        } else {
            1
        };
    }
    result + &sql[copied_length..]
}

/// The reference that `rest` starts with, and its number of tokens. `before` has the tokens that precede it.
fn parse_reference(before: &[Token], rest: &[Token]) -> Option<(ColumnName, usize)> {
    let get_name = |token: &Token| token.to_identifier().map(String::from);
    let (reference, token_count) = match rest {
        [table, dot, name, ..] if dot.is(".") => {
            (ColumnName { table: Some(get_name(table)?), name: get_name(name)? }, 3)
        }
        [word, ..] if word.kind == TokenKind::Word && needs_quotes(&get_name(word)?) => return None,
        _ => (ColumnName { table: None, name: get_name(rest.first()?)? }, 1),
    };
    let is_other_name = match before {
        [.., function, parenthesis] if function.is("extract") && parenthesis.is("(") => true,
        // The unit of an interval.
        [.., previous] if previous.kind == TokenKind::String => true,
        [.., previous] => NON_COLUMN_PREDECESSORS.iter().any(|word| previous.is(word)),
        [] => false,
    };
    let is_prefix = |next: &Token| next.kind == TokenKind::String || ["(", ".", "=>"].iter().any(|word| next.is(word));
    (!is_other_name && !rest.get(token_count).is_some_and(is_prefix)).then_some((reference, token_count))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_column_references_are_replaced() {
        let is_column = |reference: &ColumnName| ["day", "date", "time", "end"].contains(&reference.name.as_str());
        for (sql, expected) in [
            ("EXTRACT(day FROM Day) + t.\"day\"", "EXTRACT(day FROM <day>) + <t.day>"),
            ("date(date)::date > date 'day' /* day */", "date(<date>)::date > date 'day' /* day */"),
            ("CAST(date AS date) + interval '1' day", "CAST(<date> AS date) + interval '1' day"),
            ("CASE WHEN \"end\" THEN 1 END", "CASE WHEN <\"end\"> THEN 1 END"),
            ("time AT TIME ZONE 'UTC'", "<time> AT TIME ZONE 'UTC'"),
        ] {
            assert_eq!(replace_column_references(sql, |it| is_column(it).then(|| format!("<{it}>"))), expected);
        }
    }
}
