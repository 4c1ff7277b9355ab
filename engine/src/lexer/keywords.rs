//! PostgreSQL's keywords, grouped by whether they are reserved and whether the binder supports them.

use std::sync::OnceLock;

use foldhash::HashSet;

/// Reserved in PostgreSQL, and part of a form that we lower.
pub(crate) static RESERVED: KeywordSet = KeywordSet::new(
    "all and any array as asc between case cast collate cross desc distinct else end except false \
    fetch for from full group having ilike in inner intersect is join lateral left like limit natural not null offset on only \
    or order outer right select similar some then to true union using when where window with",
);

/// Reserved in PostgreSQL, and part of a form that we do not.
pub(crate) static UNSUPPORTED_RESERVED: KeywordSet = KeywordSet::new(
    "analyse analyze asymmetric authorization binary check collation column concurrently constraint \
    create default deferrable do foreign freeze grant initially into isnull notnull overlaps placing primary \
    references returning symmetric system_user table tablesample unique variadic verbose",
);

/// Keywords that PostgreSQL also allows as names.
pub(crate) static UNRESERVED: KeywordSet = KeywordSet::new(
    "at both by char character cube current date double escape exists extract filter first \
    following grouping groups interval last leading materialized next nulls numeric over partition position preceding \
    precision range recursive rollup row rows sets substring text ties time timestamp timestamptz trailing trim \
    unbounded unknown uuid values varying within without zone",
);

/// The values that are written without parentheses.
pub static KEYWORD_VALUES: KeywordSet = KeywordSet::new(
    "current_catalog current_date current_role current_schema current_time current_timestamp \
    current_user localtime localtimestamp session_user user",
);

/// A set of words, written as one text with spaces between them.
pub struct KeywordSet(&'static str, OnceLock<HashSet<&'static str>>);

impl KeywordSet {
    pub const fn new(list: &'static str) -> Self {
        KeywordSet(list, OnceLock::new())
    }

    pub fn contains(&self, word: &str) -> bool {
        self.1.get_or_init(|| self.0.split(' ').collect()).contains(word)
    }
}

/// Whether PostgreSQL would not take this unquoted word for a column or a function.
pub fn is_reserved(word: &str) -> bool {
    word != "between" && RESERVED.contains(word)
}

pub fn needs_quotes(word: &str) -> bool {
    RESERVED.contains(word) || UNSUPPORTED_RESERVED.contains(word) || KEYWORD_VALUES.contains(word)
}
