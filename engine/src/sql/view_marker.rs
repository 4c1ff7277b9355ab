//! The markers that the binder leaves in the expansion of a view that is an access boundary.
//!
//! A marker is a term of a filter, so it moves with the filter when the view is pulled up into its parent, and its
//! columns are rebound with all others. The planner consumes the markers: see `plan::view_boundary`.

use super::tree::{Column, Expr, Op, RelationId, Select};

/// Every row of a table has this column, so it is NULL only where an outer join found no row.
pub const PRESENCE_COLUMN: &str = "tableoid";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ViewMarker {
    /// Equals its one argument: a condition of the view, which hides the rows that fail it.
    Condition,
    /// Always true. Its arguments are the expressions that the view exposes for each row that passes its conditions.
    Columns,
    /// Always true. Only the result of the enclosing query is exposed, and nothing that it is computed from.
    Result,
}

impl ViewMarker {
    pub fn create_term(self, arguments: Vec<Expr>) -> Expr {
        Expr::Apply(Op::View(self), arguments)
    }

    pub fn is_marker_of(self, term: &Expr) -> bool {
        matches!(term, Expr::Apply(Op::View(marker), _) if *marker == self)
    }

    pub fn is_in(self, select: &Select) -> bool {
        select.filter.iter().any(|term| self.is_marker_of(term))
    }

    /// Removes the markers of this kind from `terms`, and returns their arguments.
    pub fn take_arguments(self, terms: &mut Vec<Expr>) -> Vec<Expr> {
        let markers = terms.extract_if(.., |term| self.is_marker_of(term));
        markers.flat_map(|term| if let Expr::Apply(_, arguments) = term { arguments } else { Vec::new() }).collect()
    }
}

impl Expr {
    /// The argument of a [`ViewMarker::Condition`], or else the expression itself.
    pub fn strip_view_marker(&self) -> &Expr {
        match self {
            Expr::Apply(Op::View(ViewMarker::Condition), operand) => &operand[0],
            _ => self,
        }
    }

    pub fn create_presence_column(relation: RelationId) -> Expr {
        Expr::Column(Column { relation, name: PRESENCE_COLUMN.into(), ty: None })
    }
}
