//! Finds the user-defined functions that a definition may call, directly or transitively.
//!
//! The catalog does not record what a function body calls, so every word in the body is treated as a function name.
//! Each step is a lookup by name, so its cost is independent of the number of other functions.

use std::collections::BTreeSet;

use cubegate_engine::lexer::{self, MAX_NAME_BYTES, TokenKind};
use cubegate_metastore::ResolvedModel;
use tokio_postgres::Client;

use crate::error::PgError;

/// `$1` holds names, and `$2` OIDs. `{condition}` selects functions by them.
const FUNCTIONS_SQL: &str = "SELECT oid, concat(prosrc, prosqlbody) FROM pg_proc
    WHERE ({condition}) AND oid >= 16384 AND prorettype <> 'trigger'::regtype
        AND NOT pg_is_other_temp_schema(pronamespace) AND pronamespace <> pg_my_temp_schema()";
const BY_NAME: &str = "proname = ANY ($1::text[]::name[])
    OR oid = ANY ($2::oid[] || ARRAY(SELECT oprcode::oid FROM pg_operator WHERE oprname = ANY ($1::text[]::name[])))";
const BY_SUBSTRING: &str =
    "oid = ANY ($2) OR EXISTS (SELECT FROM unnest($1::text[]) word WHERE strpos(lower(word), lower(proname)) > 0)";

/// How a word in a function's body selects other functions.
#[derive(Clone, Copy)]
pub enum NameMatch {
    Word,
    /// What the schema digests of format version 1 were computed with. It reads every function.
    Substring,
}

#[derive(Default)]
pub struct ReachableRoutines {
    pub functions: BTreeSet<u32>,
    /// The names that were looked up.
    pub names: BTreeSet<String>,
}

pub async fn find_routines(
    client: &Client,
    resolved: &ResolvedModel,
    rule: NameMatch,
) -> Result<ReachableRoutines, PgError> {
    let mut reached = ReachableRoutines::default();
    let mut names: Vec<String> = resolved.routines.iter().map(|routine| routine.name.clone()).collect();
    if !resolved.search_path.is_empty() {
        let tokens = resolved.model.expressions().flat_map(|expression| lexer::tokenize(&expression.sql));
        names.extend(tokens.filter_map(|token| {
            if token.kind == TokenKind::Operator {
                Some(token.text.into())
            } else {
                token.to_identifier().map(String::from)
            }
        }));
    }
    let (mut oids, mut condition) = (Vec::<u32>::new(), BY_NAME);
    while !(names.is_empty() && oids.is_empty()) {
        let rows = client.query(&FUNCTIONS_SQL.replace("{condition}", condition), &[&names, &oids]).await?;
        reached.names.extend(names.iter().map(|name| name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_owned()));
        let sources: Vec<&str> =
            rows.iter().filter(|row| reached.functions.insert(row.get(0))).map(|row| row.get(1)).collect();
        oids = sources.iter().flat_map(|source| find_function_oids(source)).collect();
        (names, condition) = match rule {
            NameMatch::Word => {
                let words: BTreeSet<_> = sources.iter().flat_map(|source| split_words(source)).collect();
                (words.difference(&reached.names).cloned().collect(), BY_NAME)
            }
            NameMatch::Substring => (sources.into_iter().map(str::to_owned).collect(), BY_SUBSTRING),
        };
    }
    Ok(reached)
}

/// The functions that the parse tree of a `BEGIN ATOMIC` body calls.
fn find_function_oids(source: &str) -> impl Iterator<Item = u32> {
    source.split("funcid ").skip(1).filter_map(|rest| rest.split(' ').next()?.parse().ok())
}

/// The body may be in any language, and may hold SQL in strings, so it is not lexed.
fn split_words(source: &str) -> impl Iterator<Item = String> {
    let is_name_part = |character: char| character.is_ascii_alphanumeric() || character == '_' || !character.is_ascii();
    let unquoted = source.split(move |character| !is_name_part(character));
    let with_dollars = source.split(move |character| !is_name_part(character) && character != '$');
    let quoted = source.split('"').filter(|text| text.len() <= MAX_NAME_BYTES);
    let words = unquoted.chain(with_dollars).map(str::to_ascii_lowercase).chain(quoted.map(str::to_owned));
    words.filter(|word| !word.is_empty() && !word.starts_with(|first: char| first.is_ascii_digit()))
}
