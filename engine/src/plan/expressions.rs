//! Small matchers and constructors of expressions, which the derivation of aggregates uses.

use super::derive::MAX_BRANCHES;
use crate::lexer::TokenKind;
use crate::sql::inference::infer_type;
use crate::sql::tree::{Builtin, Comparison, Expr, ExprRole, Op, OpaqueSyntax};
use crate::value::{Operator, Type};

pub(super) fn is_number(expr: &Expr) -> bool {
    match expr {
        Expr::Apply(Op::Negate, operand) => is_number(&operand[0]),
        Expr::Apply(Op::Cast(name), operand) => {
            name.unmodified_type.is_some_and(Type::is_number) && is_number(&operand[0])
        }
        Expr::Constant(constant) => constant.kind() == TokenKind::Number,
        _ => false,
    }
}

/// The operand of a cast to text that keeps different values different, and equal ones equal.
pub(super) fn strip_text_cast(expr: &Expr) -> Option<&Expr> {
    let Expr::Apply(Op::Cast(name), operand) = expr else { return None };
    let keeps_identity = operand[0].ty().is_some_and(|ty| ty.is_integer() || matches!(ty, Type::Bpchar | Type::Uuid));
    (keeps_identity && matches!(name.unmodified_type, Some(Type::Text | Type::Varchar))).then_some(&operand[0])
}

pub(super) fn match_coalesce_default(expr: &Expr) -> Option<(&Expr, &Expr)> {
    match expr {
        Expr::Apply(Op::Call(Builtin::Coalesce), values) if values.len() == 2 && is_number(&values[1]) => {
            Some((&values[0], &values[1]))
        }
        _ => None,
    }
}

/// The results of a CASE that are not NULL, each with the conditions under which it is taken.
pub(super) fn split_case_branches(parts: &[Expr]) -> Option<Vec<(&Expr, Vec<Expr>)>> {
    let (mut passed, mut branches) = (Vec::new(), Vec::new());
    for branch in Some(parts).filter(|parts| parts.len() <= 2 * MAX_BRANCHES)?.chunks(2) {
        match branch {
            [condition, value] => {
                branches.push((value, [&passed[..], std::slice::from_ref(condition)].concat()));
                passed.push(Op::Not.apply([Op::Is(true).apply([condition.clone()])]));
            }
            _ => branches.push((&branch[0], passed.clone())),
        }
    }
    branches.retain(|(value, _)| **value != Expr::Null);
    Some(branches)
}

/// SQL of the planner's own, with `fragments` before, between and after the `arguments`.
pub(super) fn build_sql(fragments: &[&str], arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let (fragments, dependencies) =
        (fragments.iter().map(|&fragment| fragment.to_owned()).collect(), Default::default());
    let syntax = OpaqueSyntax { fragments, routine: None, role: ExprRole::Scalar, dependencies };
    Expr::Apply(Op::Syntax(Box::new(syntax)), arguments.into_iter().collect())
}

pub(super) fn build_coalesce(expr: Expr, default: i64) -> Expr {
    Op::Call(Builtin::Coalesce).apply([expr, Expr::Integer(default)])
}

pub(super) fn build_add(left: Expr, right: Expr) -> Expr {
    Op::Arithmetic(Operator::Add).apply([left, right])
}

/// The sum of `count` copies of a number, which is NULL when there are none.
pub(super) fn build_repeated_sum(number: &Expr, count: Expr, wide: Type) -> Expr {
    let count = Op::Call(Builtin::NullIf).apply([count, Expr::Integer(0)]);
    Op::Arithmetic(Operator::Multiply).apply([number.clone().cast(wide), count])
}

/// Adds sums as `sum` adds values: NULLs are skipped, unless there is nothing else.
pub(super) fn build_total_sum(mut sums: Vec<Expr>) -> Option<Expr> {
    if sums.len() <= 1 {
        return sums.pop();
    }
    let none = Op::IsNull.apply([Expr::Apply(Op::Call(Builtin::Coalesce), sums.clone())]);
    Some(Op::Case.apply([none, Expr::Null, sums.into_iter().map(|sum| build_coalesce(sum, 0)).reduce(build_add)?]))
}

/// A scaled sum of type `ty`, without a float's -0: terms that cancel give 0, but their sum times -1 does not.
pub(super) fn normalize_zero(scaled_sum: Expr, ty: Option<Type>) -> Expr {
    if ty.is_some_and(Type::is_float) { build_add(scaled_sum, Expr::Integer(0)) } else { scaled_sum }
}

pub(super) fn build_multiply(left: Expr, right: Expr) -> Expr {
    Op::Arithmetic(Operator::Multiply).apply([left, right])
}

pub(super) fn build_subtract(left: Expr, right: Expr) -> Expr {
    Op::Arithmetic(Operator::Subtract).apply([left, right])
}

pub(super) fn build_comparison(left: Expr, comparison: Comparison, right: i64) -> Expr {
    Op::Compare(comparison).apply([left, Expr::Integer(right)])
}

pub(super) fn build_is_not_null(expr: Expr) -> Expr {
    Op::Not.apply([Op::IsNull.apply([expr])])
}

pub(super) fn build_aggregate(name: &str, filter: Expr, argument: Expr) -> Expr {
    Op::Aggregate { name: name.to_owned(), distinct: false }.apply([filter, argument])
}

/// `count(*)`.
pub(super) fn build_row_count() -> Expr {
    Op::Aggregate { name: "count".to_owned(), distinct: false }.apply([Expr::Bool(true)])
}

/// `CASE WHEN value IS NOT NULL THEN 1 END`, whose sum is the count of `value`.
pub(super) fn build_indicator(value: Expr) -> Expr {
    Op::Case.apply([build_is_not_null(value), Expr::one(), Expr::Null])
}

/// The `value` of [`build_indicator`].
pub(super) fn match_indicator(expr: &Expr) -> Option<&Expr> {
    let Expr::Apply(Op::Case, parts) = expr else { return None };
    let [Expr::Apply(Op::Not, test), one, Expr::Null] = &parts[..] else { return None };
    let Expr::Apply(Op::IsNull, value) = &test[0] else { return None };
    Some(&value[0]).filter(|value| infer_type(value, &|_| None).is_some() && *one == Expr::one())
}
