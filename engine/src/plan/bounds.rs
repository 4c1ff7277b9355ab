//! Drops a filter on a measure where the stored minimum or maximum proves it true.
//!
//! `WHERE amount >= 0` removes only the NULLs if `min(amount) >= 0`. Whether that holds is known only after the scan, so it
//! is a guard, and a plan that needs no such assumption is always preferred.

use super::expressions::{build_is_not_null, is_number};
use super::rewrite::ScanNodeBuilder;
use crate::lexer::TokenKind;
use crate::model::Function;
use crate::sql::tree::{Comparison, Expr, Op};

/// What a match may assume of the data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Assumption {
    None,
    /// Each value of a measure passes the comparisons on it.
    Bounds,
    /// The measure also has no NULL.
    BoundsWithoutNulls,
}

impl ScanNodeBuilder<'_> {
    /// Replaces each of `terms` that compares a measure with a number by guards.
    pub(super) fn assume_bounds(&mut self, terms: &mut [Expr], assumption: Assumption) {
        for term in terms.iter_mut().filter(|_| assumption != Assumption::None) {
            if let Some(remainder) = self.assume_bound(term, assumption) {
                *term = remainder;
            }
        }
    }

    fn assume_bound(&mut self, term: &Expr, assumption: Assumption) -> Option<Expr> {
        let Expr::Apply(Op::Compare(comparison), sides) = term else { return None };
        let is_limit =
            |side: &Expr| is_number(side) || matches!(side, Expr::Constant(it) if it.kind() == TokenKind::Parameter);
        let (measure, comparison, limit) = match &sides[..] {
            _ if self.rewrite_to_dimensions(term).is_ok() => return None,
            [measure, limit] if is_limit(limit) => (measure, *comparison, limit),
            [limit, measure] if is_limit(limit) => (measure, comparison.commuted(), limit),
            _ => return None,
        };
        let function = match comparison {
            Comparison::Greater | Comparison::GreaterOrEqual => Function::Min,
            Comparison::Less | Comparison::LessOrEqual => Function::Max,
            Comparison::Equal | Comparison::NotEqual => return None,
        };
        self.infer_type(measure).filter(|ty| ty.is_number())?;
        self.add_guards(|builder| {
            let extreme = builder.derive_stored(function, false, measure, &[])?;
            let mut guards = vec![Op::Compare(comparison).apply([extreme, limit.clone()])];
            if assumption == Assumption::BoundsWithoutNulls {
                let counts = [builder.derive_count(measure, &[])?, builder.derive_row_count(&[])?];
                guards.push(Op::Compare(Comparison::Equal).apply(counts));
            }
            Some(guards)
        })?;
        Some(if assumption == Assumption::Bounds { build_is_not_null(measure.clone()) } else { Expr::Bool(true) })
    }
}
