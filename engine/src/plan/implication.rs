//! Tests whether a query's predicates imply a cube's `WHERE` clause.
//!
//! "A implies B" means that B is true for every row for which A is true. NULL is not true, so `x > 5` implies
//! `x IS NOT NULL`. `NOT (x < 5)` is treated as implying only itself. An implication that cannot be proved is a miss.

use std::cmp::Ordering;

use crate::lexer::{Token, TokenKind};
use crate::sql::tree::{Comparison, Expr, Op};
use crate::value::{FormatSettings, Type, Value};

/// Checks that `terms` imply each of `required`, and removes those that the cube has therefore applied already.
pub fn remove_implied_predicates(terms: &mut Vec<Expr>, required: &[Expr]) -> bool {
    let is_implied = required.iter().all(|conclusion| terms.iter().any(|term| implies(term, conclusion)));
    terms.retain(|term| !required.iter().any(|conclusion| implies(conclusion, term)));
    is_implied
}

/// Whether both are true of the same rows.
pub fn is_equivalent(left: &Expr, right: &Expr) -> bool {
    implies(left, right) && implies(right, left)
}

fn implies(premise: &Expr, conclusion: &Expr) -> bool {
    let (premise, conclusion) = (premise.strip_view_marker(), conclusion.strip_view_marker());
    let (premise, conclusion) = (strip_truth_test(premise), strip_truth_test(conclusion));
    match (premise, conclusion) {
        (_, Expr::Apply(Op::And, conclusions)) => conclusions.iter().all(|conclusion| implies(premise, conclusion)),
        (Expr::Apply(Op::Or, cases), _) => cases.iter().all(|case| implies(case, conclusion)),
        (Expr::Apply(Op::And, terms), _) if terms.iter().any(|term| implies(term, conclusion)) => true,
        (_, Expr::Apply(Op::Or, cases)) => cases.iter().any(|case| implies(premise, case)),
        (Expr::Apply(Op::Compare(own), sides), Expr::Apply(Op::Compare(other), other_sides))
            if own.commuted() == *other && sides.iter().rev().eq(other_sides) =>
        {
            true
        }
        _ => premise == conclusion || implies_by_range(premise, conclusion).unwrap_or(false),
    }
}

/// `x` for `x IS TRUE` and `x = true`, which are true of the same rows.
fn strip_truth_test(expr: &Expr) -> &Expr {
    match expr {
        Expr::Apply(Op::Is(true), operand) => &operand[0],
        Expr::Apply(Op::Compare(Comparison::Equal), sides)
            if matches!(sides[1], Expr::Bool(true)) && sides[0].ty() == Some(Type::Bool) =>
        {
            &sides[0]
        }
        _ => expr,
    }
}

/// The subject of a comparison or a list, and what it is compared with. One of the comparisons holds.
fn extract_comparisons(expr: &Expr) -> Option<(&Expr, Vec<(Comparison, &Expr)>)> {
    let Expr::Apply(op, operands) = expr else { return None };
    let is_constant = |operand: &Expr| operand.as_node().collect_free_columns().is_empty();
    match (op, operands.as_slice()) {
        (Op::Compare(comparison), [subject, value]) if is_constant(value) => {
            Some((subject, vec![(*comparison, value)]))
        }
        (Op::Compare(comparison), [value, subject]) if is_constant(value) => {
            Some((subject, vec![(comparison.commuted(), value)]))
        }
        (Op::In, [subject, items @ ..]) => {
            Some((subject, items.iter().map(|item| (Comparison::Equal, item)).collect()))
        }
        _ => None,
    }
}

fn implies_by_range(premise: &Expr, conclusion: &Expr) -> Option<bool> {
    let (subject, cases) = extract_comparisons(premise)?;
    let ty = subject.ty()?;
    if *conclusion == Op::Not.apply([Op::IsNull.apply([subject.clone()])]) {
        return Some(true);
    }
    let (_, allowed) = extract_comparisons(conclusion).filter(|(own, _)| *own == subject)?;
    let is_allowed = |&(comparison, value): &(Comparison, &Expr)| {
        allowed.iter().any(|&(required_comparison, bound)| {
            compare_constants(value, bound, ty)
                .is_some_and(|order| comparison_implies(comparison, required_comparison, order))
        })
    };
    Some(cases.iter().all(is_allowed))
}

/// Whether `x how a` implies `x needed b`, where `a` is to `b` as `order` says.
fn comparison_implies(comparison: Comparison, required_comparison: Comparison, order: Ordering) -> bool {
    use Ordering::{Equal, Greater, Less};
    let to_bound = |to_value: Ordering| match (to_value, order) {
        (Equal, known) | (known, Equal) => vec![known],
        _ if to_value == order => vec![order],
        _ => vec![Less, Equal, Greater],
    };
    let possible = [Less, Equal, Greater].into_iter().filter(|&to_value| comparison.accepts(to_value));
    possible.flat_map(to_bound).all(|order| required_comparison.accepts(order))
}

/// How two constants compare when each is compared with a value of type `ty`, under any settings.
fn compare_constants(left: &Expr, right: &Expr, ty: Type) -> Option<Ordering> {
    let (left, right) = (get_literal_text(left, ty)?, get_literal_text(right, ty)?);
    if ty.is_string() || matches!(ty, Type::Enum(_)) {
        return (left == right).then_some(Ordering::Equal);
    }
    let read_as = if ty.is_integer() { Type::Numeric } else { Some(ty).filter(|ty| !ty.is_float())? };
    let value = |text: &str| {
        let formats = [("ISO, MDY", "UTC"), ("ISO, DMY", "UTC-05:30")];
        let [one, other] = formats
            .map(|(style, zone)| Value::parse(read_as, text, &FormatSettings::new(style, zone, "postgres", "1")));
        one.filter(|one| other.as_ref() == Some(one))
    };
    value(&left)?.compare(&value(&right)?)
}

/// The text of a literal that takes the type `ty`, or is a number beside a number.
fn get_literal_text(constant: &Expr, ty: Type) -> Option<String> {
    match constant {
        Expr::Constant(constant) => {
            let token = Token { kind: constant.kind(), text: constant.inspect(), start: 0 };
            match token.kind {
                TokenKind::Number if ty.is_number() => Some(token.text.to_owned()),
                _ => token.to_string_value().map(String::from),
            }
        }
        Expr::Apply(Op::Negate, operand) if ty.is_number() => Some(format!("-{}", get_literal_text(&operand[0], ty)?)),
        Expr::Apply(Op::Cast(name), operand) if !ty.is_number() && name.unmodified_type == Some(ty) => {
            get_literal_text(&operand[0], ty)
        }
        _ => None,
    }
}
