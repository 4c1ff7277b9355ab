//! Derives `corr`, `covar_*` and `regr_*` from exact sums over the rows in which both arguments have a value.
//!
//! PostgreSQL computes them in floats. The exact result differs from that only in the last digits, except where terms
//! cancel: a covariance that is exactly zero may come out as `1e-17` there. Guards leave those cases to the upstream.

use super::derive::FilterTerms;
use super::expressions::{build_add, build_comparison, build_is_not_null, build_multiply, build_subtract};
use super::rewrite::ScanNodeBuilder;
use crate::aggregate::MIN_RELATIVE_VARIANCE;
use crate::model::Function;
use crate::sql::tree::{Builtin, Comparison, Expr, Op};
use crate::value::{Operator, Type};

/// A difference may be this many times smaller than its terms.
const MAX_CANCELLATION: i64 = 10_000;
/// Floats add integers exactly up to this sum, and cast them to `numeric` exactly.
const MAX_EXACT_SUM: i64 = 10_i64.pow(15);

/// The measures that serve each of these aggregates of `y` and `x`, which are SQL.
pub fn list_regression_measures(y: &str, x: &str) -> Vec<(Function, String)> {
    let [paired_y, paired_x] = [(y, x), (x, y)]
        .map(|(own, other)| format!("CASE WHEN ({other}) IS NOT NULL THEN CAST(CAST({own} AS float8) AS numeric) END"));
    let mut measures = vec![(Function::Sum, format!("{paired_y} * {paired_x}"))];
    for argument in [paired_y, paired_x] {
        measures.extend([Function::Variance, Function::Sum, Function::Count].map(|it| (it, argument.clone())));
    }
    measures
}

/// One argument's sums. `deviations` is the count times its squared deviations from the mean.
struct Moments {
    sum: Expr,
    deviations: Expr,
    is_integer: bool,
}

struct PairMoments {
    count: Expr,
    x: Moments,
    y: Moments,
    /// The count times the sum of the products of the deviations.
    codeviations: Expr,
}

impl ScanNodeBuilder<'_> {
    pub(super) fn derive_regression(&mut self, name: &str, y: &Expr, x: &Expr, filter: FilterTerms) -> Option<Expr> {
        let moments = self.derive_pair_moments(y, x, filter)?;
        self.add_guards(|builder| Some(builder.derive_pair_moments(y, x, filter)?.list_guards(name)))?;
        self.non_additive_aggregate = Some(name.to_owned());
        moments.build_result(name)
    }

    fn derive_pair_moments(&mut self, y: &Expr, x: &Expr, filter: FilterTerms) -> Option<PairMoments> {
        let [paired_y, paired_x] = [(y, x), (x, y)].map(|(own, other)| {
            let value = own.clone().cast(Type::Float8).cast(Type::Numeric);
            Op::Case.apply([build_is_not_null(other.clone()), value, Expr::Null])
        });
        let count = self.derive_count(&paired_x, filter)?;
        let mut derive_moments = |own: &Expr, paired: &Expr| {
            let (sum, deviations) = (self.derive_sum(paired, filter)?, self.derive_exact_numerator(paired, filter)?);
            Some(Moments { sum, deviations, is_integer: self.infer_type(own).is_some_and(Type::is_integer) })
        };
        let (y, x) = (derive_moments(y, &paired_y)?, derive_moments(x, &paired_x)?);
        // Either order of the arguments finds the measure.
        let products = [[&paired_y, &paired_x], [&paired_x, &paired_y]].into_iter().find_map(|[left, right]| {
            self.derive_stored(Function::Sum, true, &build_multiply(left.clone(), right.clone()), filter)
        });
        let codeviations =
            build_subtract(build_multiply(count.clone(), products?), build_multiply(x.sum.clone(), y.sum.clone()));
        Some(PairMoments { count, x, y, codeviations })
    }
}

fn build_square(value: &Expr) -> Expr {
    build_multiply(value.clone(), value.clone())
}

fn build_abs(value: &Expr) -> Expr {
    Op::Call(Builtin::Abs).apply([value.clone()])
}

/// `value * factor >= reference`.
fn build_is_significant(value: Expr, factor: i64, reference: Expr) -> Expr {
    Op::Compare(Comparison::GreaterOrEqual).apply([build_multiply(value, Expr::Integer(factor)), reference])
}

/// NULL where `denominator` is zero.
fn build_ratio(numerator: &Expr, denominator: Expr) -> Expr {
    let denominator = Op::Call(Builtin::NullIf).apply([denominator.cast(Type::Float8), Expr::Integer(0)]);
    Op::Arithmetic(Operator::Divide).apply([numerator.clone().cast(Type::Float8), denominator])
}

impl PairMoments {
    /// The two terms whose difference is the intercept times `count * x.deviations`.
    fn list_intercept_terms(&self) -> [Expr; 2] {
        let PairMoments { x, y, codeviations, .. } = self;
        [build_multiply(y.sum.clone(), x.deviations.clone()), build_multiply(x.sum.clone(), codeviations.clone())]
    }

    fn list_guards(&self, name: &str) -> Vec<Expr> {
        let mut guards = Vec::new();
        for Moments { sum, deviations, is_integer } in [&self.x, &self.y] {
            let is_exact = match is_integer {
                true => build_comparison(build_abs(sum), Comparison::Less, MAX_EXACT_SUM),
                false => build_comparison(self.count.clone(), Comparison::LessOrEqual, 1),
            };
            let is_constant = Op::And.apply([build_comparison(deviations.clone(), Comparison::Equal, 0), is_exact]);
            let factor = MIN_RELATIVE_VARIANCE.recip() as i64;
            guards
                .push(Op::Or.apply([build_is_significant(deviations.clone(), factor, build_square(sum)), is_constant]));
            // It is false for NaN and the infinities.
            guards.push(build_comparison(build_subtract(sum.clone(), sum.clone()), Comparison::Equal, 0));
        }
        if !matches!(name, "regr_count" | "regr_avgx" | "regr_avgy" | "regr_sxx" | "regr_syy") {
            let product = build_multiply(self.x.deviations.clone(), self.y.deviations.clone());
            guards.push(build_is_significant(build_square(&self.codeviations), MAX_CANCELLATION.pow(2), product));
        }
        if name == "regr_intercept" {
            let [left, right] = self.list_intercept_terms();
            let magnitude = build_add(build_abs(&left), build_abs(&right));
            guards.push(build_is_significant(build_abs(&build_subtract(left, right)), MAX_CANCELLATION, magnitude));
        }
        guards
    }

    fn build_result(&self, name: &str) -> Option<Expr> {
        let PairMoments { count: row_count, x, y, codeviations } = self;
        let (count, product) =
            (row_count.clone().cast(Type::Numeric), build_multiply(x.deviations.clone(), y.deviations.clone()));
        Some(match name {
            "regr_count" => row_count.clone(),
            "regr_avgx" => build_ratio(&x.sum, count),
            "regr_avgy" => build_ratio(&y.sum, count),
            "regr_sxx" => build_ratio(&x.deviations, count),
            "regr_syy" => build_ratio(&y.deviations, count),
            "regr_sxy" => build_ratio(codeviations, count),
            "covar_pop" => build_ratio(codeviations, build_square(&count)),
            "covar_samp" => {
                build_ratio(codeviations, build_multiply(count.clone(), build_subtract(count, Expr::Integer(1))))
            }
            "corr" => build_ratio(codeviations, Op::SquareRoot(Type::Float8).apply([product.cast(Type::Float8)])),
            "regr_slope" => build_ratio(codeviations, x.deviations.clone()),
            "regr_intercept" => {
                let [left, right] = self.list_intercept_terms();
                build_ratio(&build_subtract(left, right), build_multiply(count, x.deviations.clone()))
            }
            "regr_r2" => {
                let is_horizontal = [(&x.deviations, Comparison::Greater), (&y.deviations, Comparison::Equal)]
                    .map(|(deviations, comparison)| build_comparison(deviations.clone(), comparison, 0));
                let ratio = build_ratio(&build_square(codeviations), product);
                Op::Case.apply([Op::And.apply(is_horizontal), Expr::Integer(1), ratio])
            }
            _ => return None,
        })
    }
}
