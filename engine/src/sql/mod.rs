//! Parsing and generation of PostgreSQL's SQL.
//!
//! Text becomes tokens ([`lexer`]), tokens become sqlparser's syntax tree ([`parse`]), and the constructs on an
//! allow-list become the bound tree, in which every name is resolved ([`binder`], [`tree`]). Only the bound tree is
//! matched, and only the bound tree is printed as upstream SQL ([`print`]).

pub(crate) mod binder;
mod clauses;
pub mod constant;
mod effects;
pub(crate) mod implicit_casts;
pub mod inference;
pub(crate) mod merge;
pub mod parse;
pub(crate) mod print;
pub mod relations;
pub mod tree;
pub mod types;
pub mod view_marker;
pub mod walk;
