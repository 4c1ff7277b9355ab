//! Derives aggregates of arithmetic on measures: sums and differences, negations, products with a constant, a dimension or
//! another table's column, and casts to wider types.
//!
//! The digits, the display scale and any overflow error must stay PostgreSQL's. `sum(-x)` fails on the least integer and
//! `-sum(x)` does not, so the stored minimum is negated too.

use std::ops::RangeInclusive;

use super::bound_cube::collect_cube_columns;
use super::derive::FilterTerms;
use super::expressions::{build_add, build_aggregate, build_is_not_null, build_multiply, build_subtract, is_number};
use super::rewrite::{AggregationMode, ScanNodeBuilder};
use crate::model::Function;
use crate::sql::tree::{Builtin, Comparison, Expr, Op};
use crate::sql::types::{resolve_average_type, resolve_common_type};
use crate::value::{Operator, Type};

/// PostgreSQL adds this to each type modifier.
const MODIFIER_OFFSET: i32 = 4;

const FLOAT_FACTOR_RANGE: RangeInclusive<f64> = 1e-20..=1e20;

/// A condition that holds unless evaluating `expr` fails.
fn build_success_guard(expr: Expr) -> Expr {
    Op::Compare(Comparison::Equal).apply([expr.clone(), expr])
}

/// Whether `expr` has a constant that could take a float sum's term past the range of `float8`.
fn has_extreme_constant(expr: &Expr) -> bool {
    let is_moderate = |number: f64| number == 0.0 || FLOAT_FACTOR_RANGE.contains(&number);
    expr.contains(
        &|part| matches!(part, Expr::Constant(constant) if !constant.inspect().parse().is_ok_and(is_moderate)),
    )
}

impl ScanNodeBuilder<'_> {
    /// The operand of a negation. Adds the guard against its overflow.
    pub(super) fn strip_negation<'e>(&mut self, expr: &'e Expr, filter: FilterTerms) -> Option<&'e Expr> {
        let Expr::Apply(Op::Negate, operand) = expr else { return None };
        if self.infer_type(expr)?.is_integer() {
            self.add_guards(|builder| {
                let minimum = builder.derive_min_max(Function::Min, &operand[0], filter)?;
                Some([build_success_guard(Op::Negate.apply([minimum]))])
            })?;
        }
        Some(&operand[0])
    }

    /// NaN is the greatest value whatever its sign, so a guard rules it out.
    pub(super) fn derive_negated_extreme(
        &mut self,
        function: Function,
        expr: &Expr,
        filter: FilterTerms,
    ) -> Option<Expr> {
        let operand = self.strip_negation(expr, filter)?;
        self.add_guards(|builder| {
            let maximum = builder.derive_min_max(Function::Max, operand, filter)?;
            Some([Op::Compare(Comparison::Equal).apply([build_subtract(maximum.clone(), maximum), Expr::Integer(0)])])
        })?;
        let opposite = if function == Function::Min { Function::Max } else { Function::Min };
        Some(Op::Negate.apply([self.derive_min_max(opposite, operand, filter)?]))
    }

    /// The operand and the scale of a cast to `numeric(p, s)` that neither rounds nor overflows.
    pub(super) fn strip_rescaling_cast<'e>(&self, expr: &'e Expr) -> Option<(&'e Expr, i32)> {
        let Expr::Apply(Op::Cast(name), operand) = expr else { return None };
        let (precision, scale) = name.get_numeric_modifier()?;
        let (own_precision, own_scale) = match (self.infer_type(&operand[0])?, &operand[0]) {
            (Type::Int2, _) => (5, 0),
            (Type::Int4, _) => (10, 0),
            (Type::Int8, _) => (19, 0),
            (Type::Numeric, Expr::Column(column)) => {
                let modifier = self.bound_cube.find_column_info(column)?.type_signature.1 - MODIFIER_OFFSET;
                // A negative scale is stored as a large one, which no cast has.
                (modifier >= 0).then_some((modifier >> 16, modifier & 0xffff))?
            }
            _ => return None,
        };
        (scale >= own_scale && precision - scale >= own_precision - own_scale).then_some((&operand[0], scale))
    }

    /// `value` with the display scale of [`Self::strip_rescaling_cast`].
    pub(super) fn apply_scale(value: Expr, scale: i32) -> Expr {
        Op::Call(Builtin::Round).apply([value.cast(Type::Numeric), Expr::Integer(scale.into())])
    }

    /// The two sides of a product: one that needs measures, and one that is the same for all fact rows of a scan's row.
    fn split_product<'e>(&self, expr: &'e Expr) -> Option<(&'e Expr, &'e Expr)> {
        let Expr::Apply(Op::Arithmetic(Operator::Multiply), sides) = expr else { return None };
        match [&sides[0], &sides[1]].map(|side| self.rewrite_to_dimensions(side).is_ok()) {
            _ if self.mode != AggregationMode::Partial => None,
            [false, true] => Some((&sides[0], &sides[1])),
            [true, false] => Some((&sides[1], &sides[0])),
            _ => None,
        }
    }

    /// The wide sum of such a product.
    pub(super) fn derive_product_sum(&mut self, product: &Expr, filter: FilterTerms) -> Option<Expr> {
        self.split_product(product)?;
        let (own, others): (Vec<_>, Vec<_>) = filter
            .iter()
            .cloned()
            .partition(|term| collect_cube_columns(term).len() == term.as_node().collect_free_columns().len());
        let others = others.iter().map(|term| self.rewrite_for_upstream(term).ok()).collect::<Option<_>>()?;
        Some(build_aggregate("sum", Expr::conjunction(others), self.derive_row_sum(product, &own)?))
    }

    pub(super) fn derive_product_count(&mut self, product: &Expr, filter: FilterTerms) -> Option<Expr> {
        let (measure, factor) = self.split_product(product)?;
        let count = self.derive_count(measure, &[filter, &[build_is_not_null(factor.clone())]].concat())?;
        // The sum raises the errors of the multiplication.
        let is_empty = Op::IsNull.apply([self.derive_product_sum(product, filter)?]);
        Some(Op::Case.apply([is_empty, Expr::Integer(0), count]))
    }

    /// The wide sum of `expr` over the fact rows of one row of the scan. A product of floats can overflow or underflow in
    /// one row and not in the total.
    fn derive_row_sum(&mut self, expr: &Expr, filter: FilterTerms) -> Option<Expr> {
        let whole = self.with_mode(AggregationMode::Complete, |builder| builder.derive_sum(expr, filter));
        whole.or_else(|| {
            let (measure, original_factor) = self.split_product(expr)?;
            let ty = self.infer_type(expr).filter(|ty| !ty.is_float())?;
            let (wide, factor_type) = (resolve_average_type(ty)?, self.infer_type(original_factor)?);
            let (sum, mut factor) =
                (self.derive_row_sum(measure, filter)?, self.rewrite_for_upstream(original_factor).ok()?);
            if !factor_type.is_integer() {
                // Infinity does not distribute over terms of both signs. The cast fails on it, and the query is forwarded.
                factor = build_add(factor.clone(), build_subtract(factor.clone(), factor).cast(Type::Int2));
            }
            let product = build_multiply(sum.cast(wide), factor.clone().cast(wide));
            if !ty.is_integer() || self.are_narrower(&[measure.clone(), original_factor.clone()], ty) {
                return Some(product);
            }
            // No row overflows if the extremes do not.
            let mut build_bound = |function| {
                let extreme =
                    self.with_mode(AggregationMode::Complete, |it| it.derive_min_max(function, measure, filter));
                Some(build_is_not_null(build_multiply(extreme?, factor.clone())))
            };
            let bounds = Op::And.apply([build_bound(Function::Min)?, build_bound(Function::Max)?]);
            Some(Op::Case.apply([bounds, product, Expr::Null]))
        })
    }

    /// Whether both `sides` have narrower integer types than `ty`, in which their arithmetic then cannot overflow.
    fn are_narrower(&self, sides: &[Expr], ty: Type) -> bool {
        sides.iter().all(|side| self.infer_type(side.strip_lossless_casts()).is_some_and(|it| it.size() < ty.size()))
    }

    /// The operand of a cast that keeps order and, but for the last digits of a float, value.
    pub(super) fn strip_widening_cast<'e>(&self, expr: &'e Expr) -> Option<&'e Expr> {
        let Expr::Apply(Op::Cast(name), operand) = expr else { return None };
        let (from, to) = (self.infer_type(&operand[0])?, name.unmodified_type?);
        let widens = to.is_number() && to != Type::Float4 && resolve_common_type(from, to) == Some(to);
        (widens || expr.strip_lossless_casts() != expr).then_some(&operand[0])
    }

    /// Whether the sum of this arithmetic follows from its operands' sums. Adds the guards that this rests on.
    pub(super) fn is_linear(&mut self, expr: &Expr, filter: FilterTerms) -> bool {
        let (Expr::Apply(Op::Arithmetic(operator), sides), Some(ty)) = (expr, self.infer_type(expr)) else {
            return false;
        };
        let constant = [0, 1].map(|side| is_number(&sides[side]));
        let distributes = match operator {
            _ if ty.is_float() && sides.iter().any(|side| is_number(side) && has_extreme_constant(side)) => false,
            // Two large float sums can cancel where no row's operands do.
            Operator::Add | Operator::Subtract => !ty.is_float(),
            Operator::Multiply => constant[0] != constant[1],
            Operator::Divide => ty == Type::Float8 && constant == [false, true],
            Operator::Remainder => false,
        };
        distributes && self.add_guards(|builder| builder.build_linear_guards(*operator, sides, ty, filter)).is_some()
    }

    fn build_linear_guards(
        &mut self,
        operator: Operator,
        sides: &[Expr],
        ty: Type,
        filter: FilterTerms,
    ) -> Option<Vec<Expr>> {
        let mut guards = Vec::new();
        if !sides.iter().any(is_number) {
            for side in sides {
                guards.push(
                    Op::Compare(Comparison::Equal)
                        .apply([self.derive_count(side, filter)?, self.derive_row_count(filter)?]),
                );
            }
        }
        if ty.is_integer() && !self.are_narrower(sides, ty) {
            // No row overflows if the operands' extremes do not.
            for (left, right) in [Function::Min, Function::Max]
                .into_iter()
                .flat_map(|left| [(left, Function::Min), (left, Function::Max)])
            {
                let bound = Op::Arithmetic(operator).apply([
                    self.derive_min_max(left, &sides[0], filter)?,
                    self.derive_min_max(right, &sides[1], filter)?,
                ]);
                guards.push(build_success_guard(bound));
            }
        }
        Some(guards)
    }
}
