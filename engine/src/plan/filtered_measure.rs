//! Serves an aggregate whose filter is not on dimensions from a measure that has that filter.
//!
//! `sum(x) FILTER (WHERE c)` is stored as `sum(CASE WHEN c THEN x END)`, and `count(*)` as `count(CASE WHEN c THEN 1 END)`.

use super::derive::FilterTerms;
use super::expressions::build_subtract;
use super::rewrite::{AggregationMode, ScanNodeBuilder};
use crate::model::{Function, MeasureId};
use crate::sql::tree::{Expr, Op};

impl ScanNodeBuilder<'_> {
    /// The measure of `argument` under the terms of `filter` that are not on dimensions, and the other terms.
    pub(super) fn find_filtered_measure(
        &self,
        function: Function,
        argument: &Expr,
        filter: FilterTerms,
    ) -> Option<(MeasureId, Vec<Expr>)> {
        let (others, stored): (Vec<_>, Vec<_>) =
            filter.iter().cloned().partition(|it| self.rewrite_to_dimensions(it).is_ok());
        (!stored.is_empty() && self.mode != AggregationMode::Nullable).then_some(())?;
        // A condition on dimensions may be part of the measure's too.
        [(stored, others), (filter.to_vec(), Vec::new())].into_iter().find_map(|(stored, others)| {
            let filtered = Op::Case.apply([Expr::conjunction(stored), argument.clone(), Expr::Null]);
            Some((self.bound_cube.find_measure(function, &filtered)?, others))
        })
    }

    /// The row count under such a filter, or under its complement, which is that of an ELSE.
    pub(super) fn derive_filtered_row_count(&mut self, filter: FilterTerms) -> Option<Expr> {
        if self.find_filtered_measure(Function::Count, &Expr::one(), filter).is_some() {
            return self.derive_stored(Function::Count, false, &Expr::one(), filter);
        }
        let index = filter.iter().position(|term| self.rewrite_to_dimensions(term).is_err())?;
        let Expr::Apply(Op::Not, negated) = &filter[index] else { return None };
        let Expr::Apply(Op::Is(true), condition) = &negated[0] else { return None };
        let others = [&filter[..index], &filter[index + 1..]].concat();
        let passing = [&others[..], condition].concat();
        self.find_filtered_measure(Function::Count, &Expr::one(), &passing)?;
        Some(build_subtract(self.derive_row_count(&others)?, self.derive_row_count(&passing)?))
    }
}
