//! The parser of cubegate's own statements, and their syntax tree. Nothing here reads a catalog.

pub mod alter;
pub mod column_references;
mod cursor;
pub mod definition;
pub mod grain;
pub mod names;
mod parse;
mod parse_access;
mod parse_cube;
mod parse_design;
mod parse_measure;
mod statement;
pub mod terms;
pub mod view_expansion;

pub use self::parse::parse_statement;
pub use self::statement::{
    AccessStatement, AdminStatement, CubeAlteration, OnConflict, QueryLogTarget, RangeBounds, RefreshScope,
    RuleDefinition, ShowTarget,
};
