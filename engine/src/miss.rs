//! The reasons why a query is not answered from a cube.
//!
//! A miss may be shown to any role, so it contains only names and the query's own text, never a data value or a row
//! count.

use thiserror::Error;

use crate::lexer::quote;

#[derive(Clone, Debug, Error, PartialEq)]
pub enum Miss {
    #[error("the query reads no cube's fact table")]
    NoCube,
    #[error("the query uses {0}")]
    Unsupported(&'static str),
    #[error("the query could not be parsed: {0}")]
    Unparsed(String),
    #[error("the query is too large to match: it has more than {1} {0}")]
    TooLarge(&'static str, usize),
    #[error("the name \"{0}\" could not be resolved with certainty")]
    UnknownName(String),
    #[error("function {0} is volatile, returns a set or depends on the server's state")]
    UnsafeFunction(String),
    #[error("{0} may not be PostgreSQL's built-in one under this search_path")]
    Shadowed(String),
    #[error("the query reads single rows of the fact table, not aggregates")]
    DetailRows,
    #[error("{column} is not a dimension of cube \"{cube}\"")]
    MissingDimension {
        cube: String,
        column: String,
        /// The `top_n` measure that might serve instead.
        ranking: Option<String>,
        /// The `ALTER CUBE` that makes the whole statement match, if there is one.
        fix: Option<String>,
    },
    #[error("the query needs each value of {0}, which no grain keeps")]
    ExactTime(String),
    #[error("{measure} is not a measure of cube \"{cube}\"")]
    MissingMeasure { cube: String, measure: String, fix: Option<String> },
    #[error("cube \"{cube}\" has only the rows that pass its WHERE, and the query's does not imply that")]
    Filter { cube: String },
    #[error("aggregate {0} cannot be computed from a cube's measures")]
    UnsupportedAggregate(String),
    #[error("a row policy on \"{0}\" is not a filter on the cube's dimensions")]
    Policy(String),
    #[error("a view hides data from the role, and {0}")]
    HiddenByView(&'static str),
    #[error("dimension \"{0}\" has equal values that print differently")]
    Variants(String),
    #[error("{0}")]
    Session(&'static str),
    #[error("{reason}")]
    Unavailable { reason: String, hint: Option<String> },
    #[error("{0}")]
    Declined(&'static str),
    #[error("an answer from the cube {0}")]
    Slower(&'static str),
}

impl Miss {
    /// A stable name for this kind of miss.
    pub fn kind(&self) -> &'static str {
        match self {
            Miss::NoCube => "no-cube",
            Miss::Unsupported(_) | Miss::Unparsed(_) | Miss::UnknownName(_) => "unsupported-sql",
            Miss::TooLarge(..) => "too-large",
            Miss::UnsafeFunction(_) | Miss::Shadowed(_) => "unsafe-function",
            Miss::DetailRows => "detail-rows",
            Miss::MissingDimension { .. } | Miss::ExactTime(_) => "missing-dimension",
            Miss::MissingMeasure { .. } | Miss::UnsupportedAggregate(_) => "missing-measure",
            Miss::Filter { .. } => "cube-filter",
            Miss::Policy(_) => "row-policy",
            Miss::HiddenByView(_) => "view-boundary",
            Miss::Slower(_) => "slower",
            Miss::Session(_) => "session",
            Miss::Unavailable { .. } => "unavailable",
            Miss::Variants(_) | Miss::Declined(_) => "declined",
        }
    }

    /// The cube that came closest to answering.
    pub fn cube(&self) -> Option<&str> {
        match self {
            Miss::MissingDimension { cube, .. } | Miss::MissingMeasure { cube, .. } | Miss::Filter { cube } => {
                Some(cube)
            }
            _ => None,
        }
    }

    /// The clause of `ALTER CUBE` that removes this cause.
    pub fn format_alter_clause(&self) -> Option<String> {
        match self {
            Miss::MissingDimension { column, .. } => Some(format!("ADD DIMENSION {column}")),
            Miss::MissingMeasure { measure, .. } => Some(format!("ADD MEASURE {measure}")),
            _ => None,
        }
    }

    pub fn format_alter_statement(&self) -> Option<String> {
        Some(format!("ALTER CUBE {} {}", quote::identifier_if_needed(self.cube()?), self.format_alter_clause()?))
    }

    pub fn with_fix(mut self, complete_fix: Option<String>) -> Miss {
        if let Miss::MissingDimension { fix, .. } | Miss::MissingMeasure { fix, .. } = &mut self {
            *fix = complete_fix;
        }
        self
    }

    pub fn get_fix(&self) -> Option<&str> {
        if let Miss::MissingDimension { fix, .. } | Miss::MissingMeasure { fix, .. } = self {
            fix.as_deref()
        } else {
            None
        }
    }

    /// What would turn the miss into a hit.
    pub fn format_hint(&self) -> Option<String> {
        Some(match self {
            Miss::NoCube => "Define one with CREATE CUBE.".to_owned(),
            Miss::UnknownName(_) => "Qualify the column with its table.".to_owned(),
            Miss::Shadowed(_) => "Take the schema that redefines it off the search_path.".to_owned(),
            Miss::MissingDimension { cube, column, ranking, .. } => {
                let instead = ranking.as_ref().map(|measure| format!(", or {measure} to its MEASURES"));
                format!("Add {column} to the DIMENSIONS of cube \"{cube}\"{}.", instead.unwrap_or_default())
            }
            Miss::MissingMeasure { cube, measure, .. } => format!("Add {measure} to the MEASURES of cube \"{cube}\"."),
            Miss::ExactTime(_) => "Use it through date_trunc, or in a range.".to_owned(),
            Miss::Filter { .. } => "Repeat each of the cube's conditions in the query, or narrow it.".to_owned(),
            Miss::DetailRows => "A DETAIL INDEX answers those that filter on its first column.".to_owned(),
            Miss::Policy(_) => "Make the policy compare dimensions with values that depend on no row.".to_owned(),
            Miss::HiddenByView(_) => "Make the view's expressions dimensions and measures of the cube.".to_owned(),
            Miss::Slower(_) => "Add the joined columns to the cube, so that fewer rows are sent upstream.".to_owned(),
            Miss::Unavailable { hint, .. } => return hint.clone(),
            _ => return None,
        })
    }
}
