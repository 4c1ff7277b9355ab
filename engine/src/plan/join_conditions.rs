//! Normalizes the conditions of joins, so that a key equality is recognized however it is written.

use crate::sql::tree::{Column, Comparison, Expr, Op};

/// Takes each equality of two columns that is in every arm of an OR out of it: `(k AND a) OR (k AND b)` is `k AND (a OR b)`.
pub fn factor_disjunctions(terms: &mut Vec<Expr>) {
    let mut factors = Vec::new();
    for term in terms.iter_mut() {
        let Expr::Apply(Op::Or, arms) = term else { continue };
        let is_conjunction = |arm: &Expr| matches!(arm, Expr::Apply(Op::And, _));
        if !arms.iter().any(is_conjunction) {
            continue;
        }
        let mut arms: Vec<_> = arms.iter().cloned().map(Expr::into_terms).collect();
        let is_same = |left: &Expr, right: &Expr| {
            let pairs = as_column_equality(left).zip(as_column_equality(right));
            pairs.is_some_and(|([a, b], [c, d])| (a, b) == (c, d) || (a, b) == (d, c))
        };
        let is_common = |factor: &&Expr| arms.iter().all(|arm| arm.iter().any(|own| is_same(own, factor)));
        let common: Vec<_> = arms[0].iter().filter(is_common).cloned().collect();
        if !common.is_empty() {
            arms.iter_mut().for_each(|arm| arm.retain(|own| !common.iter().any(|factor| is_same(own, factor))));
            *term = Expr::disjunction(arms.into_iter().map(Expr::conjunction).collect());
            factors.extend(common);
        }
    }
    terms.extend(factors);
}

/// Replaces `a IS NOT DISTINCT FROM b` and `a = b OR a IS NULL AND b IS NULL` by `a = b` where `is_not_null` holds for one
/// of the columns. The two are then true of the same rows.
pub fn simplify_null_safe_equalities(terms: &mut [Expr], is_not_null: impl Fn(&Column) -> bool) {
    for term in terms {
        if let Some(columns) = as_null_safe_equality(term).filter(|columns| columns.iter().any(|it| is_not_null(it))) {
            *term = Op::Compare(Comparison::Equal).apply(columns.map(|column| Expr::Column(column.clone())));
        }
    }
}

/// A column without a type could be a row, or have an asymmetric `=`.
fn as_typed_columns(operands: &[Expr]) -> Option<[&Column; 2]> {
    let [Expr::Column(left), Expr::Column(right)] = operands else { return None };
    left.ty.and(right.ty).map(|_| [left, right])
}

fn as_column_equality(term: &Expr) -> Option<[&Column; 2]> {
    let Expr::Apply(Op::Compare(Comparison::Equal), sides) = term else { return None };
    as_typed_columns(sides)
}

fn as_null_safe_equality(term: &Expr) -> Option<[&Column; 2]> {
    match term {
        Expr::Apply(Op::NotDistinct, sides) => as_typed_columns(sides),
        Expr::Apply(Op::Or, arms) if arms.len() == 2 => [(0, 1), (1, 0)].into_iter().find_map(|(equality, nulls)| {
            let (columns, tests) = (as_column_equality(&arms[equality])?, arms[nulls].clone().into_terms());
            let is_tested = |column: &&Column| tests.contains(&Op::IsNull.apply([Expr::Column((*column).clone())]));
            (tests.len() == 2 && columns.iter().all(is_tested)).then_some(columns)
        }),
        _ => None,
    }
}
