//! Derives the aggregates that are not built into PostgreSQL and that the gateway installs.
//!
//! None of their results can be re-aggregated, so across a join each requires the scan node to produce complete groups.

use super::derive::FilterTerms;
use super::expressions::build_coalesce;
use super::rewrite::{AggregationMode, ScanNodeBuilder, is_closed};
use super::scan_node::{AggregateArgument, ScanOutput, StateFinalizer, StateOutput};
use crate::lexer::TokenKind;
use crate::model::{Expression, Function, MeasureId};
use crate::sql::tree::{Comparison, Expr, Op, OpaqueSyntax};
use crate::sql::types::TypeName;
use crate::value::Type;

/// Each key of an intersection is one more distinct count for the scan.
const MAX_INTERSECTION_KEYS: usize = 400;

impl ScanNodeBuilder<'_> {
    pub(super) fn derive_installed(
        &mut self,
        function: Function,
        arguments: &[Expr],
        filter: FilterTerms,
    ) -> Option<Expr> {
        match (function, arguments) {
            _ if self.mode == AggregationMode::Nullable && !matches!(arguments.first(), Some(Expr::Column(_))) => None,
            (Function::ApproxDistinct, [value]) => match self.bound_cube.find_measure(function, value) {
                Some(_) => self.derive_stored(function, false, value, filter),
                None if self.is_unhashable(value) => None,
                None => self.derive_distinct_count(value, filter),
            },
            (Function::SumLast, [value, time]) => {
                let measure = self.bound_cube.find_keyed_measure(|own| own == function, value, time)?;
                self.add_merged_output(function, false, AggregateArgument::Measure(measure), filter)
            }
            (Function::Percentile, [value, fraction]) => self.derive_percentile(value, fraction, filter),
            (Function::Intersect, [id, key, keys]) => self.derive_intersection(id, key, keys, filter),
            _ => None,
        }
    }

    /// The exact count would succeed where the installed aggregate fails.
    fn is_unhashable(&self, value: &Expr) -> bool {
        let exact = self.bound_cube.find_measure(Function::CountDistinct, value);
        exact.and_then(|id| self.bound_cube.model.measure(id).argument.as_ref()).is_some_and(|it| !it.is_hashable)
    }

    fn derive_percentile(&mut self, value: &Expr, fraction: &Expr, filter: FilterTerms) -> Option<Expr> {
        let Some(measure) = self.bound_cube.find_measure(Function::Percentile, value) else {
            return self.derive_percentile(self.strip_widening_cast(value)?, fraction, filter);
        };
        let finalizer = StateFinalizer::Percentile(Some(fraction).filter(|fraction| is_closed(fraction))?.clone());
        self.add_state_output(measure, &[self.without_null_test(value, filter)], finalizer)
    }

    fn derive_intersection(&mut self, id: &Expr, key: &Expr, keys: &Expr, filter: FilterTerms) -> Option<Expr> {
        let (model, key_type) = (&self.bound_cube.model, self.infer_type(key));
        let measure = self.bound_cube.find_measure(Function::CountDistinct, id)?;
        // Upstream, ids and keys are compared under one collation, and a row cannot be an id.
        let dimensions = self.rewrite_to_dimensions(key).ok()?.as_node().collect_dimensions();
        let compared = dimensions.iter().filter_map(|&dimension| model.dimension(dimension).expression());
        let mut compared = compared.chain(&model.measure(measure).argument);
        if !model.measure(measure).fields.is_empty() || compared.any(Expression::is_nondeterministic) {
            return None;
        }
        let filter = self.without_null_test(id, filter);
        let having =
            |key_value: Expr| [&filter[..], &[Op::Compare(Comparison::Equal).apply([key.clone(), key_value])]].concat();
        let filters: Vec<_> = extract_array_elements(keys, key_type)?.into_iter().map(having).collect();
        let count = self.add_state_output(measure, &filters, StateFinalizer::Intersection)?;
        Some(if self.mode == AggregationMode::Complete { count } else { build_coalesce(count, 0) })
    }

    /// An output that is computed from a measure's states under each of `filters`.
    fn add_state_output(
        &mut self,
        measure: MeasureId,
        filters: &[Vec<Expr>],
        finalizer: StateFinalizer,
    ) -> Option<Expr> {
        let mut predicates = Vec::new();
        for filter in filters {
            let mut scanned = Vec::new();
            if self.mode == AggregationMode::Nullable || !self.split_filter(filter, &mut scanned).ok()?.is_empty() {
                return None;
            }
            predicates.push(self.compile_filter(&scanned));
        }
        let output =
            self.push_output(ScanOutput::States(StateOutput { measure, filters: predicates, finalizer }), Vec::new());
        if self.mode == AggregationMode::Complete {
            return Some(output);
        }
        self.non_additive_aggregate = Some(self.bound_cube.model.measure(measure).to_string());
        Some(Op::Aggregate { name: "max".to_owned(), distinct: false }.apply([Expr::Bool(true), output]))
    }
}

/// The elements of `ARRAY[..]`, if comparing each with a key by `=` means what searching the array for that key does.
fn extract_array_elements(array: &Expr, key_type: Option<Type>) -> Option<Vec<Expr>> {
    let elements = match array {
        Expr::Apply(Op::Cast(name), operand) => {
            let cast = Op::Cast(TypeName::parse(name.sql.strip_suffix("[]")?));
            extract_array_elements(&operand[0], key_type)?
                .into_iter()
                .map(|element| cast.clone().apply([element]))
                .collect()
        }
        _ => array.as_constructor(OpaqueSyntax::ARRAY)?.to_vec(),
    };
    // An array gives its elements one type, and a `real` key gives them its own.
    let is_string =
        |element: &Expr| matches!(element, Expr::Constant(constant) if constant.kind() == TokenKind::String);
    let has_one_type = elements.iter().all(is_string) || !elements.iter().any(is_string);
    let may_round = |element: &Expr| element.ty() == Some(Type::Numeric) && key_type.is_none();
    let is_plain = has_one_type && key_type != Some(Type::Float4) && !elements.iter().any(may_round);
    let is_constant =
        elements.iter().all(|element| is_closed(element) && element.as_constructor(OpaqueSyntax::ARRAY).is_none());
    (is_plain && is_constant && elements.len() <= MAX_INTERSECTION_KEYS).then_some(elements)
}
