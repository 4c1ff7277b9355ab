//! Splits the tokens of a condition into its terms.

use cubegate_engine::lexer::Token;

/// The positions of the tokens that are in no bracket and no CASE, with the tokens that open those.
pub fn find_top_level_indexes<'a>(tokens: &'a [Token]) -> impl Iterator<Item = usize> + 'a {
    let mut depth = 0usize;
    (0..tokens.len()).filter(move |&index| {
        let is_outermost = depth == 0;
        if ["(", "[", "CASE"].iter().any(|opener| tokens[index].is(opener)) {
            depth += 1;
        } else if [")", "]", "END"].iter().any(|closer| tokens[index].is(closer)) {
            depth = depth.saturating_sub(1);
        }
        is_outermost
    })
}

pub fn strip_parentheses<'a>(mut tokens: &'a [Token<'a>]) -> &'a [Token<'a>] {
    while let [open, inner @ .., _] = tokens
        && open.is("(")
        && find_top_level_indexes(tokens).count() == 1
    {
        tokens = inner;
    }
    tokens
}

pub fn split_on_keyword<'a>(tokens: &'a [Token<'a>], word: &str) -> Vec<&'a [Token<'a>]> {
    let mut start = 0;
    let ends = find_top_level_indexes(tokens).filter(|&index| tokens[index].is(word)).chain([tokens.len()]);
    ends.map(|end| &tokens[std::mem::replace(&mut start, end + 1)..end]).collect()
}

/// The terms that AND joins, in any parentheses. The bounds of a BETWEEN are two neighbouring terms.
pub fn split_conjunction<'a>(tokens: &'a [Token<'a>]) -> Vec<&'a [Token<'a>]> {
    let inner = strip_parentheses(tokens);
    match split_on_keyword(inner, "AND") {
        terms if terms.len() > 1 && split_on_keyword(inner, "OR").len() == 1 => {
            terms.into_iter().flat_map(split_conjunction).collect()
        }
        _ => vec![tokens],
    }
}
