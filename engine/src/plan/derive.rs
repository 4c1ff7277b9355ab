//! Derives a query's aggregates from a cube's measures and dimensions.
//!
//! An aggregate becomes an expression over the scan node's outputs: `avg(x)` is `sum(x) / count(x)`, and
//! `sum(CASE WHEN c THEN x ELSE 0 END)` is a sum over the rows where `c` is true plus a zero for each other row. Sums
//! are computed *wide*, as `numeric` or `float8`, and cast once at the end. Rewriting `sum(a - b)` as `sum(a) - sum(b)`
//! is not always valid: a NULL in one operand excludes the other from the sum, and PostgreSQL fails if one row's
//! difference overflows. Such a rewrite adds a guard, a condition that the data must satisfy.

use super::bound_cube::collect_cube_columns;
use super::expressions::{
    build_add, build_aggregate, build_coalesce, build_multiply, build_repeated_sum, build_subtract, build_total_sum,
    is_number, match_coalesce_default, match_indicator, normalize_zero, split_case_branches, strip_text_cast,
};
use super::ordered_set::parse_ordered_set;
use super::predicate::is_inseparable;
use super::rewrite::{AggregationMode, MatchFailure, ScanNodeBuilder, is_closed};
use super::scan_node::{AggregateArgument, ScanOutput, StateFinalizer, StateOutput};
use super::unmatched_rows::{add_unmatched_rows, is_null_when_unmatched};
use crate::lexer::TokenKind;
use crate::model::{Function, MeasureId, TableId};
use crate::sql::inference::infer_type;
use crate::sql::tree::{Builtin, Column, Comparison, Expr, ExprRole, Op};
use crate::sql::types::{resolve_average_type, resolve_min_max_type, resolve_sum_type};
use crate::value::{Operator, Type};

/// The built-in aggregates whose result is the same whether a row comes once or many times.
pub(super) const DUPLICATE_INSENSITIVE: [&str; 7] = ["min", "max", "bool_and", "bool_or", "every", "bit_and", "bit_or"];

/// Each branch's filter repeats the conditions before it.
pub(super) const MAX_BRANCHES: usize = 64;

/// Up to here the roundings add up to about one part in 10,000 at worst.
const MAX_REAL_TERMS: i64 = 4096;

/// The conditions that a row must pass to be aggregated.
pub(super) type FilterTerms<'a> = &'a [Expr];

impl ScanNodeBuilder<'_> {
    pub fn rewrite_aggregate(&mut self, call: &Expr) -> Result<Expr, MatchFailure> {
        let Expr::Apply(op, operands) = call else { return Ok(call.clone()) };
        let mut ignores_duplicates = op.role() == ExprRole::Aggregate { distinct: true };
        if let Op::Aggregate { name, distinct } = op {
            if let (Some(Function::Intersect), Some(key)) = (Function::find_installed(name), operands.get(2)) {
                self.rewrite_to_dimensions(key)?;
            }
            let filter = [operands[0].clone().into_terms(), self.null_tests.clone()].concat();
            let derived = match Function::find_installed(name) {
                Some(function) => self.derive_installed(function, &operands[1..], &filter),
                None if let [_, y, x] = &operands[..] => {
                    self.derive_regression(name, y, x, &filter).filter(|_| !distinct)
                }
                None => self.derive_builtin(name, *distinct, operands.get(1), &filter),
            };
            if let Some(derived) = derived {
                return Ok(derived);
            }
            filter
                .iter()
                .filter(|term| self.match_null_test(term).is_none())
                .try_for_each(|term| self.rewrite_to_dimensions(term).map(drop))?;
            ignores_duplicates |= DUPLICATE_INSENSITIVE.contains(&name.as_str());
        } else if parse_ordered_set(call).is_some() {
            operands.iter().try_for_each(|operand| self.rewrite_to_dimensions(operand).map(drop))?;
            if let Some(derived) = self.derive_ordered_set(call) {
                return Ok(derived);
            }
        }
        if ignores_duplicates
            && self.null_tests.is_empty()
            && let Ok(kept) = operands.iter().map(|operand| self.rewrite_for_upstream(operand)).collect()
        {
            return Ok(Expr::Apply(op.clone(), kept));
        }
        let unknown = collect_cube_columns(call)
            .into_iter()
            .filter(|&c| self.bound_cube.find_dimension(&Expr::Column(c.clone())).is_none());
        Err(MatchFailure::from_columns(
            self.diagnose_aggregate_miss(op, operands.get(1..).unwrap_or_default(), call),
            unknown,
        ))
    }

    fn derive_builtin(
        &mut self,
        name: &str,
        distinct: bool,
        argument: Option<&Expr>,
        filter: FilterTerms,
    ) -> Option<Expr> {
        let Some(argument) = argument else {
            return if name == "count" { self.derive_row_count(filter) } else { None };
        };
        if self.mode == AggregationMode::Nullable
            && !matches!(argument, Expr::Column(_))
            && !collect_cube_columns(argument).is_empty()
        {
            return self.derive_with_unmatched_rows(name, distinct, argument, filter);
        }
        match (name, distinct) {
            ("count", false) => self.derive_count(argument, filter),
            ("count", true) => self.derive_distinct_count(argument, filter),
            ("sum", false) if self.infer_type(argument) == Some(Type::Float4) => self.derive_real_sum(argument, filter),
            ("sum", false) => self.derive_stored(Function::Sum, false, argument, filter).or_else(|| {
                let ty = resolve_sum_type(self.infer_type(argument)?)?;
                Some(self.derive_sum(argument, filter)?.cast(ty))
            }),
            ("avg", false) => Some(
                Op::Arithmetic(Operator::Divide)
                    .apply([self.derive_sum(argument, filter)?, self.derive_count(argument, filter)?]),
            ),
            ("min", _) => self.derive_min_max(Function::Min, argument, filter),
            ("max", _) => self.derive_min_max(Function::Max, argument, filter),
            ("bool_and" | "every" | "bool_or", _) => {
                let function = if name == "bool_or" { Function::Max } else { Function::Min };
                let bit =
                    self.derive_stored(function, false, &argument.clone().cast(Type::Bool).cast(Type::Int4), filter)?;
                Some(Op::Compare(Comparison::Greater).apply([bit, Expr::Integer(0)]))
            }
            (_, false) => self.derive_variance(name, argument, filter),
            _ => None,
        }
    }

    pub(super) fn infer_type(&self, expr: &Expr) -> Option<Type> {
        infer_type(expr, &|part| self.bound_cube.find_type(part))
    }

    /// An aggregate of an expression of a fact table that is LEFT JOINed.
    fn derive_with_unmatched_rows(
        &mut self,
        name: &str,
        distinct: bool,
        argument: &Expr,
        filter: FilterTerms,
    ) -> Option<Expr> {
        let is_nullable = |column: &Column| column.relation.cube_table().is_some();
        (!distinct || is_null_when_unmatched(argument, &is_nullable)).then_some(())?;
        let (call, presence) =
            ((&Expr::conjunction(filter.to_vec()), argument, self.infer_type(argument)), self.add_row_count_output());
        add_unmatched_rows(name, call, &is_nullable, presence, |name| {
            self.with_mode(AggregationMode::Partial, |it| it.derive_builtin(name, distinct, Some(argument), filter))
        })
    }

    /// The operand of a test for NULL that is not a dimension but has its count stored, and whether the test is for a
    /// value being there.
    pub fn match_null_test<'e>(&self, term: &'e Expr) -> Option<(&'e Expr, bool)> {
        match term {
            Expr::Apply(Op::Not, operand) => {
                self.match_null_test(&operand[0]).map(|(tested, present)| (tested, !present))
            }
            Expr::Apply(Op::Is(true), operand) => self.match_null_test(&operand[0]),
            Expr::Apply(Op::IsNull, operand)
                if self.mode != AggregationMode::Nullable && self.rewrite_to_dimensions(term).is_err() =>
            {
                self.bound_cube.find_measure(Function::Count, &operand[0]).map(|_| (&operand[0], false))
            }
            _ => None,
        }
    }

    pub fn derive_row_count(&mut self, filter: FilterTerms) -> Option<Expr> {
        let Some((index, (tested, present))) =
            filter.iter().enumerate().find_map(|(index, term)| Some((index, self.match_null_test(term)?)))
        else {
            let rows = AggregateArgument::Measure(MeasureId::ROWS);
            return self
                .add_merged_output(Function::Count, false, rows, filter)
                .or_else(|| self.derive_filtered_row_count(filter));
        };
        let others = [&filter[..index], &filter[index + 1..]].concat();
        let count = self.derive_stored(Function::Count, false, tested, &others)?;
        Some(if present {
            count
        } else {
            Op::Arithmetic(Operator::Subtract).apply([self.derive_row_count(&others)?, count])
        })
    }

    /// The aggregate, if its argument is a measure's or reads only dimensions.
    pub(super) fn derive_stored(
        &mut self,
        function: Function,
        wide: bool,
        argument: &Expr,
        filter: FilterTerms,
    ) -> Option<Expr> {
        if let Some((measure, others)) = self.find_filtered_measure(function, argument, filter) {
            return self.add_merged_output(function, wide, AggregateArgument::Measure(measure), &others);
        }
        let input = match self.bound_cube.find_measure(function, argument) {
            // A row that the LEFT JOIN made up counts too, unless a column of the block makes the argument NULL.
            _ if self.mode == AggregationMode::Nullable && !matches!(argument, Expr::Column(_)) => return None,
            Some(measure) => AggregateArgument::Measure(measure),
            None if is_number(argument)
                || (function == Function::CountDistinct && self.mode != AggregationMode::Complete) =>
            {
                return None;
            }
            None => AggregateArgument::Values(
                self.rewrite_to_dimensions(argument)
                    .ok()
                    .filter(|values| is_closed(values) && !is_inseparable(values))?,
            ),
        };
        self.add_merged_output(function, wide, input, &self.without_null_test(argument, filter))
    }

    /// An aggregate skips NULLs by itself.
    pub(super) fn without_null_test(&self, argument: &Expr, filter: FilterTerms) -> Vec<Expr> {
        filter.iter().filter(|term| self.match_null_test(term) != Some((argument, true))).cloned().collect()
    }

    /// An output of the block, aggregated again if the block is partial.
    pub(super) fn add_merged_output(
        &mut self,
        function: Function,
        wide: bool,
        input: AggregateArgument,
        filter: FilterTerms,
    ) -> Option<Expr> {
        let (mut scanned, counts_rows) = (Vec::new(), input == AggregateArgument::Measure(MeasureId::ROWS));
        let others = match self.mode {
            AggregationMode::Nullable => filter.iter().map(|term| self.rewrite_for_upstream(term)).collect(),
            _ => self.split_filter(filter, &mut scanned),
        };
        let (others, name) = (Expr::conjunction(others.ok()?), self.format_measure_name(&input));
        if let (Function::CountDistinct, AggregateArgument::Measure(measure), Some(_)) =
            (function, &input, &self.row_lists)
        {
            return self.add_merged_count(*measure, &scanned, others);
        }
        let output = self.add_aggregate_output(function, wide, input, scanned);
        let reaggregate = |name: &str, output| build_aggregate(name, others, output);
        Some(match function {
            _ if self.mode == AggregationMode::Complete => output,
            Function::Count if counts_rows && self.mode == AggregationMode::Nullable => {
                build_coalesce(reaggregate("sum", build_coalesce(output, 1)), 0).cast(Type::Int8)
            }
            Function::Count => build_coalesce(reaggregate("sum", output), 0).cast(Type::Int8),
            Function::Sum | Function::Variance => Op::CastLike.apply([reaggregate("sum", output.clone()), output]),
            Function::SumLast => {
                self.non_additive_aggregate = name;
                Op::CastLike.apply([reaggregate("sum", output.clone()), output])
            }
            Function::Min => reaggregate("min", output),
            Function::Max => reaggregate("max", output),
            Function::CountDistinct | Function::ApproxDistinct => {
                self.non_additive_aggregate = name;
                build_coalesce(reaggregate("max", output), 0)
            }
            Function::Percentile | Function::Intersect | Function::TopN { .. } => return None,
        })
    }

    /// A distinct count over the scan's rows that pass `upstream_filter`, however many of them a group has.
    fn add_merged_count(
        &mut self,
        measure: MeasureId,
        scan_filter: FilterTerms,
        upstream_filter: Expr,
    ) -> Option<Expr> {
        let (filters, output_index) = (vec![self.compile_filter(scan_filter)], self.outputs.len());
        let states = StateOutput { measure, filters, finalizer: StateFinalizer::RowIndex };
        let row_index = self.push_output(ScanOutput::States(states), Vec::new());
        let list = Op::Aggregate { name: "array_agg".to_owned(), distinct: true }.apply([upstream_filter, row_index]);
        let list = self.row_lists.as_mut()?.push_mut(list.cast(Type::Text)).clone();
        Some(build_coalesce(Op::MergedCount(self.node_id, output_index).apply([list]), 0))
    }

    fn format_measure_name(&self, input: &AggregateArgument) -> Option<String> {
        if let AggregateArgument::Measure(measure) = input {
            Some(self.bound_cube.model.measure(*measure).to_string())
        } else {
            None
        }
    }

    /// PostgreSQL rounds to a `real` after each term, and over many terms that changes more than the last digits.
    fn derive_real_sum(&mut self, argument: &Expr, filter: FilterTerms) -> Option<Expr> {
        let sum = self.derive_stored(Function::Sum, false, argument, filter)?;
        self.non_additive_aggregate = Some("a sum of reals".to_owned());
        let is_short = |terms| [Op::Compare(Comparison::LessOrEqual).apply([terms, Expr::Integer(MAX_REAL_TERMS)])];
        self.add_guards(|builder| builder.derive_count(argument, filter).map(is_short)).map(|()| sum)
    }

    /// The wide sum.
    pub(super) fn derive_sum(&mut self, argument: &Expr, filter: FilterTerms) -> Option<Expr> {
        if let Some(stored) = self.derive_stored(Function::Sum, true, argument, filter) {
            return Some(stored);
        }
        // Rounding each value to a `real` is more than a matter of the last digits.
        let wide = resolve_average_type(self.infer_type(argument).filter(|&ty| ty != Type::Float4 && ty.is_number())?)?;
        let parts = match argument {
            _ if is_number(argument) => vec![build_repeated_sum(argument, self.derive_row_count(filter)?, wide)],
            _ if reads_only_other_tables(argument) => vec![self.derive_weighted_sum(argument, wide, filter)?],
            _ if let Some(value) = match_indicator(argument) => {
                vec![build_repeated_sum(&Expr::one(), self.derive_count(value, filter)?, wide)]
            }
            _ if let Some(narrower) = self.strip_widening_cast(argument) => vec![self.derive_sum(narrower, filter)?],
            _ if let Some((value, scale)) = self.strip_rescaling_cast(argument) => {
                vec![Self::apply_scale(self.derive_sum(value, filter)?, scale)]
            }
            _ if let Some(value) = self.strip_negation(argument, filter) => {
                vec![build_subtract(Expr::Integer(0), self.derive_sum(value, filter)?)]
            }
            _ if let Some(sum) = self.derive_product_sum(argument, filter) => vec![sum],
            Expr::Apply(Op::Case, parts) => self.derive_branches(parts, filter, Self::derive_sum)?,
            _ if let Some((value, default)) = match_coalesce_default(argument) => {
                let nulls = Op::Arithmetic(Operator::Subtract)
                    .apply([self.derive_row_count(filter)?, self.derive_count(value, filter)?]);
                vec![self.derive_sum(value, filter)?, build_repeated_sum(default, nulls, wide)]
            }
            Expr::Apply(Op::Arithmetic(operator), sides) if self.is_linear(argument, filter) => {
                let count = self.derive_count(argument, filter)?;
                let mut side = |side: &Expr| match operator {
                    Operator::Multiply | Operator::Divide if is_number(side) => Some(side.clone().cast(wide)),
                    _ if is_number(side) => Some(build_repeated_sum(side, count.clone(), wide)),
                    _ => Some(self.derive_sum(side, filter)?.cast(wide)),
                };
                vec![normalize_zero(Op::Arithmetic(*operator).apply([side(&sides[0])?, side(&sides[1])?]), Some(wide))]
            }
            _ => vec![self.derive_weighted_sum(argument, wide, filter)?],
        };
        build_total_sum(parts.into_iter().map(|part| part.cast(wide)).collect())
    }

    /// The sum of a value that comes from another table: each of its joined rows stands for many.
    fn derive_weighted_sum(&mut self, argument: &Expr, wide: Type, filter: FilterTerms) -> Option<Expr> {
        let value = self.rewrite_for_upstream(argument).ok()?.cast(wide);
        let filter = filter.iter().map(|term| self.rewrite_for_upstream(term).ok()).collect::<Option<_>>()?;
        Some(build_aggregate("sum", Expr::conjunction(filter), build_multiply(value, self.build_weight())))
    }

    pub(super) fn derive_count(&mut self, argument: &Expr, filter: FilterTerms) -> Option<Expr> {
        let is_string = matches!(argument, Expr::Constant(constant) if constant.kind() == TokenKind::String);
        if is_number(argument) || is_string || matches!(argument, Expr::Bool(_)) {
            return self.derive_row_count(filter);
        } else if let Some(stored) = self.derive_stored(Function::Count, false, argument, filter) {
            return Some(stored);
        }
        match argument {
            _ if let Some(present) = self.bound_cube.build_not_null_condition(argument) => {
                if self.mode == AggregationMode::Nullable {
                    return self.add_merged_output(Function::Count, false, AggregateArgument::Values(present), filter);
                }
                self.derive_row_count(&[filter, &present.into_terms()].concat())
            }
            _ if reads_only_other_tables(argument) => {
                // IS NULL would look into a row value, which count does not.
                let differs = Op::Not.apply([Op::NotDistinct.apply([argument.clone(), Expr::Null])]);
                self.derive_row_count(&[filter, &[differs]].concat())
            }
            _ if let Some(inner) = self.strip_widening_cast(argument).or_else(|| strip_text_cast(argument)) => {
                self.derive_count(inner, filter)
            }
            _ if let Some((value, _)) = self.strip_rescaling_cast(argument) => self.derive_count(value, filter),
            _ if let Some(value) = self.strip_negation(argument, filter) => self.derive_count(value, filter),
            Expr::Apply(Op::Case, parts) => {
                self.derive_branches(parts, filter, Self::derive_count)?.into_iter().reduce(build_add)
            }
            _ if let Some((value, _)) = match_coalesce_default(argument) => {
                self.derive_count(value, filter).and_then(|_| self.derive_row_count(filter))
            }
            Expr::Apply(Op::Arithmetic(_), sides) if self.is_linear(argument, filter) => {
                self.derive_count(sides.iter().find(|side| !is_number(side))?, filter)
            }
            _ if let Some(count) = self.derive_product_count(argument, filter) => Some(count),
            Expr::Column(column) if column.ty.is_some() && self.mode != AggregationMode::Complete => {
                self.derive_row_count(&[filter, &[Op::Not.apply([Op::IsNull.apply([argument.clone()])])]].concat())
            }
            _ => None,
        }
    }

    pub(super) fn derive_min_max(&mut self, function: Function, argument: &Expr, filter: FilterTerms) -> Option<Expr> {
        if let Some(stored) = self.derive_stored(function, false, argument, filter) {
            return Some(stored);
        }
        let ty = resolve_min_max_type(self.infer_type(argument)?)?;
        let parts = match argument {
            _ if is_number(argument) => {
                let any = Op::Compare(Comparison::Greater).apply([self.derive_row_count(filter)?, Expr::Integer(0)]);
                vec![Op::Case.apply([any, argument.clone(), Expr::Null])]
            }
            _ if let Some(narrower) = self.strip_widening_cast(argument) => {
                vec![self.derive_min_max(function, narrower, filter)?]
            }
            _ if let Some((value, scale)) = self.strip_rescaling_cast(argument) => {
                vec![Self::apply_scale(self.derive_min_max(function, value, filter)?, scale)]
            }
            Expr::Apply(Op::Negate, _) => vec![self.derive_negated_extreme(function, argument, filter)?],
            // The branches of a string CASE are compared under a collation that all of them decide.
            Expr::Apply(Op::Case, parts) if !ty.is_string() && !matches!(ty, Type::Enum(_)) => {
                self.derive_branches(parts, filter, |builder, value, filter| {
                    builder.derive_min_max(function, value, filter)
                })?
            }
            _ => return None,
        };
        let choice = if function == Function::Min { Builtin::Least } else { Builtin::Greatest };
        let mut parts: Vec<_> = parts.into_iter().map(|part| part.cast(ty)).collect();
        if parts.len() > 1 { Some(Expr::Apply(Op::Call(choice), parts)) } else { parts.pop() }
    }

    pub(super) fn derive_distinct_count(&mut self, argument: &Expr, filter: FilterTerms) -> Option<Expr> {
        self.derive_stored(Function::CountDistinct, false, argument, filter).or_else(|| match argument {
            _ if argument.strip_lossless_casts() != argument => {
                self.derive_distinct_count(argument.strip_lossless_casts(), filter)
            }
            _ if let Some(inner) = strip_text_cast(argument) => self.derive_distinct_count(inner, filter),
            Expr::Column(column) => self.derive_distinct_keys(column, filter),
            Expr::Apply(Op::Case, parts) => {
                let branches = split_case_branches(parts)?;
                let value = branches.first().filter(|(first, _)| branches.iter().all(|(value, _)| value == first))?.0;
                let taken = Expr::disjunction(
                    branches.into_iter().map(|(_, conditions)| Expr::conjunction(conditions)).collect(),
                );
                self.derive_distinct_count(value, &[filter, &[taken]].concat())
            }
            _ => None,
        })
    }

    /// The distinct count of a unique column of the fact table, or of a lookup's key.
    fn derive_distinct_keys(&mut self, column: &Column, filter: FilterTerms) -> Option<Expr> {
        let table = column.relation.cube_table()?;
        if table != TableId::FACT {
            let filter = [filter, &[self.bound_cube.build_matched_flag(table)]].concat();
            return self.derive_distinct_count(&self.bound_cube.find_joined_column(column)?, &filter);
        }
        self.bound_cube.find_column_info(column).filter(|info| info.is_unique)?;
        if self.mode == AggregationMode::Complete {
            return self.derive_count(&Expr::Column(column.clone()), filter);
        }
        // A join may repeat a row of the scan, whose fact rows then count once.
        let count =
            self.with_mode(AggregationMode::Complete, |it| it.derive_count(&Expr::Column(column.clone()), filter))?;
        self.non_additive_aggregate = Some(Function::CountDistinct.format_call(&column.name));
        Some(build_coalesce(build_aggregate("max", Expr::Bool(true), count), 0))
    }

    /// `aggregate` of each branch of a CASE that is not NULL, over the rows that take it.
    pub(super) fn derive_branches(
        &mut self,
        parts: &[Expr],
        filter: FilterTerms,
        aggregate: impl Fn(&mut Self, &Expr, FilterTerms) -> Option<Expr>,
    ) -> Option<Vec<Expr>> {
        split_case_branches(parts)?
            .into_iter()
            .map(|(value, conditions)| aggregate(self, value, &[filter, &conditions].concat()))
            .collect()
    }

    /// Adds conditions on each of the block's own rows, whether or not they are aggregated again.
    pub(super) fn add_guards<G: IntoIterator<Item = Expr>>(
        &mut self,
        make: impl FnOnce(&mut Self) -> Option<G>,
    ) -> Option<()> {
        self.with_mode(AggregationMode::Complete, make).map(|guards| self.guards.extend(guards))
    }
}

fn reads_only_other_tables(expr: &Expr) -> bool {
    !is_closed(expr) && collect_cube_columns(expr).is_empty()
}
