//! Derives variances and standard deviations from a count, a sum and a second-moment measure.
//!
//! For integers and numerics PostgreSQL divides `n * sum(x * x) - sum(x) * sum(x)` once, and takes the square root at
//! that quotient's scale. The same steps produce the same digits, and sums of squares are additive across any join.
//! Squared deviations of floats are relative to each group's own mean, so they are not additive.

use super::derive::FilterTerms;
use super::expressions::{
    build_comparison, build_multiply, build_repeated_sum, build_subtract, build_total_sum, is_number,
    split_case_branches,
};
use super::rewrite::ScanNodeBuilder;
use crate::aggregate::MIN_RELATIVE_VARIANCE;
use crate::model::Function;
use crate::sql::tree::{Builtin, Comparison, Expr, Op};
use crate::sql::types::resolve_average_type;
use crate::value::{Operator, Type};

/// Each with whether it is of a sample, and whether it is a root.
pub const VARIANCE_FUNCTIONS: [(&str, bool, bool); 6] = [
    ("variance", true, false),
    ("var_samp", true, false),
    ("var_pop", false, false),
    ("stddev", true, true),
    ("stddev_samp", true, true),
    ("stddev_pop", false, true),
];

/// Floats add whole numbers exactly up to this sum.
const MAX_EXACT_FLOAT_SUM: i64 = 1 << f64::MANTISSA_DIGITS;

impl ScanNodeBuilder<'_> {
    pub(super) fn derive_variance(&mut self, name: &str, argument: &Expr, filter: FilterTerms) -> Option<Expr> {
        let &(_, is_sample, is_root) = VARIANCE_FUNCTIONS.iter().find(|(own, ..)| *own == name)?;
        let ty = resolve_average_type(self.infer_type(argument).filter(|ty| ty.is_number())?)?;
        let numerator = if ty.is_float() {
            self.derive_float_numerator(argument, filter)?
        } else {
            self.derive_exact_numerator(argument, filter)?
        };
        let count = self.derive_count(argument, filter)?.cast(ty);
        let denominator = build_multiply(count.clone(), build_subtract(count, Expr::Integer(is_sample.into())));
        let variance = Op::Case.apply([
            build_comparison(denominator.clone(), Comparison::Equal, 0),
            Expr::Null,
            build_comparison(numerator.clone(), Comparison::LessOrEqual, 0),
            Expr::Integer(0),
            Op::Arithmetic(Operator::Divide).apply([numerator, denominator]),
        ]);
        Some(if is_root { Op::SquareRoot(ty).apply([variance]) } else { variance })
    }

    /// The count times the squared deviations from the mean, of integers or numerics.
    pub(super) fn derive_exact_numerator(&mut self, argument: &Expr, filter: FilterTerms) -> Option<Expr> {
        let (squares, sum) = (self.derive_sum_of_squares(argument, filter)?, self.derive_sum(argument, filter)?);
        Some(build_subtract(
            build_multiply(self.derive_count(argument, filter)?, squares),
            build_multiply(sum.clone(), sum),
        ))
    }

    fn derive_sum_of_squares(&mut self, argument: &Expr, filter: FilterTerms) -> Option<Expr> {
        self.derive_stored(Function::Variance, true, argument, filter).or_else(|| match argument {
            _ if is_number(argument) => Some(build_multiply(
                argument.clone(),
                build_repeated_sum(argument, self.derive_row_count(filter)?, Type::Numeric),
            )),
            Expr::Apply(Op::Case, parts) => {
                build_total_sum(self.derive_branches(parts, filter, Self::derive_sum_of_squares)?)
            }
            _ => self.derive_sum_of_squares(self.strip_widening_cast(argument)?, filter),
        })
    }

    /// The same as a `float8`, with guards against values that are too alike for floats to tell their spread.
    fn derive_float_numerator(&mut self, argument: &Expr, filter: FilterTerms) -> Option<Expr> {
        self.non_additive_aggregate = Some("a variance of floats".to_owned());
        if !self.infer_type(argument)?.is_float() {
            self.add_guards(|builder| Some([builder.build_precision_guard(argument, filter)?]))?;
            return Some(self.derive_exact_numerator(argument, filter)?.cast(Type::Float8));
        }
        let deviations = |builder: &mut Self| builder.derive_stored(Function::Variance, true, argument, filter);
        match argument {
            _ if let Some(stored) = deviations(self) => {
                // The state gives NaN where it cannot vouch for the result.
                self.add_guards(|builder| {
                    deviations(builder)
                        .map(|own| [build_comparison(build_subtract(own.clone(), own), Comparison::Equal, 0)])
                })?;
                Some(build_multiply(stored, self.derive_count(argument, filter)?))
            }
            Expr::Apply(Op::Case, parts) if self.infer_type(argument) == Some(Type::Float8) => {
                let [(value, conditions)] = &split_case_branches(parts)?[..] else { return None };
                self.derive_float_numerator(value, &[filter, conditions].concat())
            }
            _ => self.derive_float_numerator(self.strip_widening_cast(argument)?, filter),
        }
    }

    fn build_precision_guard(&mut self, argument: &Expr, filter: FilterTerms) -> Option<Expr> {
        let (numerator, sum) = (self.derive_exact_numerator(argument, filter)?, self.derive_sum(argument, filter)?);
        let scaled = build_multiply(numerator.clone(), Expr::Integer(MIN_RELATIVE_VARIANCE.recip() as i64));
        let is_wide = Op::Compare(Comparison::GreaterOrEqual).apply([scaled, build_multiply(sum.clone(), sum.clone())]);
        let mut adds_up_exactly =
            vec![build_comparison(self.derive_count(argument, filter)?, Comparison::LessOrEqual, 2)];
        if self.infer_type(argument)?.is_integer() {
            let magnitude = Op::Call(Builtin::Abs).apply([sum]);
            adds_up_exactly.push(build_comparison(magnitude, Comparison::Less, MAX_EXACT_FLOAT_SUM));
        }
        let is_constant = Expr::conjunction(vec![
            build_comparison(numerator, Comparison::Equal, 0),
            Expr::disjunction(adds_up_exactly),
        ]);
        Some(Expr::disjunction(vec![is_wide, is_constant]))
    }
}
