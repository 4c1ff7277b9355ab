//! Finds the relation names in a statement without parsing it.
//!
//! This runs on every query, to detect those that may reference a cube. It may return false positives, such as a CTE or
//! the column in `EXTRACT(year FROM day)`. A table that it omits is unknown to the planner, and is therefore read
//! upstream.

use std::borrow::Cow;

use crate::lexer::{Token, TokenKind, quote};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RelationName<'a> {
    pub schema: Option<Cow<'a, str>>,
    pub name: Cow<'a, str>,
}

impl RelationName<'_> {
    pub fn into_owned(self) -> RelationName<'static> {
        RelationName { schema: self.schema.map(|s| s.into_owned().into()), name: self.name.into_owned().into() }
    }

    pub fn to_sql(&self) -> String {
        match &self.schema {
            Some(schema) => quote::qualified(schema, &self.name),
            None => quote::identifier(&self.name),
        }
    }
}

const FROM_TERMINATORS: [&str; 12] = [
    "select",
    "where",
    "group",
    "having",
    "window",
    "order",
    "limit",
    "union",
    "intersect",
    "except",
    "values",
    "with",
];

pub fn find_relation_names<'t, 'a>(tokens: &'t [Token<'a>]) -> impl Iterator<Item = RelationName<'a>> + 't {
    // Whether each enclosing parenthesis, and the present one, is in a FROM clause.
    let (mut enclosing, mut in_from, mut expected) = (Vec::new(), false, false);
    tokens.iter().enumerate().filter_map(move |(index, token)| {
        let was_expected = std::mem::take(&mut expected);
        let is_label = index > 0 && (tokens[index - 1].is(".") || tokens[index - 1].is("as"));
        match token.kind {
            TokenKind::Punctuation if token.is("(") => {
                enclosing.push(in_from);
                (in_from, expected) = (was_expected, was_expected);
            }
            TokenKind::Punctuation if token.is(")") => in_from = enclosing.pop().unwrap_or(false),
            TokenKind::Punctuation if token.is(",") => expected = in_from,
            TokenKind::Word if is_label => {}
            TokenKind::Word if token.is("from") || token.is("join") || token.is("table") => {
                (in_from, expected) = (true, true)
            }
            TokenKind::Word if token.is("only") || token.is("lateral") => expected = was_expected,
            TokenKind::Word if FROM_TERMINATORS.iter().any(|word| token.is(word)) => in_from = false,
            TokenKind::Word | TokenKind::QuotedName if was_expected => return parse_relation_name(&tokens[index..]),
            _ => {}
        }
        None
    })
}

fn parse_relation_name<'a>(tokens: &[Token<'a>]) -> Option<RelationName<'a>> {
    let (mut schema, mut name, mut rest) = (None, tokens[0].to_identifier()?, &tokens[1..]);
    while let [dot, next, after @ ..] = rest
        && dot.is(".")
    {
        (schema, name, rest) = (Some(name), next.to_identifier()?, after);
    }
    Some(RelationName { schema, name })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lexer::tokenize;

    #[test]
    fn only_names_in_a_from_clause_count() {
        let sql = "SELECT a, f(b, c) FROM s.T, (ONLY \"U\" JOIN v ON g(d, e)), (SELECT h, i FROM w) x GROUP BY j, k";
        let names: Vec<_> = find_relation_names(&tokenize(sql).collect::<Vec<_>>()).map(|name| name.to_sql()).collect();
        assert_eq!(names, ["\"s\".\"t\"", "\"U\"", "\"v\"", "\"w\""]);
    }
}
