//! Aggregates over the rows that an outer join adds where it finds no fact row.
//!
//! Such a row has NULL in each fact column, but `sum(coalesce(amount, 0))` still counts it. So an aggregate is that of the
//! real rows, combined with that of its argument on NULLs.

use super::expressions::{build_add, build_aggregate, build_total_sum};
use crate::sql::tree::{Builtin, Column, Expr, Op};
use crate::sql::types::resolve_average_type;
use crate::value::{Operator, Type};

/// Tells the columns that are NULL in an unmatched row.
pub type ColumnTest<'a> = &'a dyn Fn(&Column) -> bool;

pub fn is_null_when_unmatched(expr: &Expr, is_nullable: ColumnTest) -> bool {
    let is_null = |part: &Expr| is_null_when_unmatched(part, is_nullable);
    match expr {
        Expr::Null => true,
        Expr::Column(column) => is_nullable(column),
        Expr::Apply(Op::Case, parts) => parts.iter().skip(1).step_by(2).chain(parts.last()).all(is_null),
        Expr::Apply(_, operands) => expr.is_strict() && operands.iter().any(is_null),
        _ => false,
    }
}

/// `expr` in an unmatched row. `None` if it needs a NULL of a type that cannot be named.
fn substitute_nulls(expr: &Expr, is_nullable: ColumnTest) -> Option<Expr> {
    let (mut substituted, mut has_failed) = (expr.clone(), false);
    substituted.replace(&mut |part| match part {
        Expr::Apply(Op::IsNull, operand) if is_null_when_unmatched(&operand[0], is_nullable) => Some(Expr::Bool(true)),
        Expr::Apply(Op::Compare(_), _) if is_null_when_unmatched(part, is_nullable) => {
            Some(Expr::Null.cast(Type::Bool))
        }
        Expr::Column(column) if is_nullable(column) => {
            let ty = column.ty.filter(|ty| !ty.is_string() && !matches!(ty, Type::Enum(_)));
            has_failed |= ty.is_none();
            ty.map(|ty| Expr::Null.cast(ty))
        }
        _ => None,
    });
    (!has_failed).then_some(substituted)
}

/// The aggregate `name` of all rows. `call` has its filter, its argument and the argument's type. `aggregate_matched` gives
/// an aggregate of that argument, by name, over the matched rows. `presence` is NULL exactly in an unmatched row.
pub fn add_unmatched_rows(
    name: &str,
    (filter, argument, ty): (&Expr, &Expr, Option<Type>),
    is_nullable: ColumnTest,
    presence: Expr,
    mut aggregate_matched: impl FnMut(&str) -> Option<Expr>,
) -> Option<Expr> {
    if is_null_when_unmatched(argument, is_nullable) {
        return aggregate_matched(name);
    }
    let filter = Op::And.apply([Op::IsNull.apply([presence]), substitute_nulls(filter, is_nullable)?]);
    let argument = substitute_nulls(argument, is_nullable)?;
    let mut combine = |name: &str| {
        let parts = [aggregate_matched(name)?, build_aggregate(name, filter.clone(), argument.clone())];
        match (name, parts) {
            ("count", [matched, unmatched]) => Some(build_add(matched, unmatched)),
            _ if ty.is_none_or(|ty| !ty.is_number() || ty == Type::Float4) => None,
            ("sum", parts) => build_total_sum(parts.into()),
            ("min", parts) => Some(Op::Call(Builtin::Least).apply(parts)),
            ("max", parts) => Some(Op::Call(Builtin::Greatest).apply(parts)),
            _ => None,
        }
    };
    if name != "avg" {
        return combine(name);
    }
    let wide = resolve_average_type(ty?)?;
    Some(Op::Arithmetic(Operator::Divide).apply([combine("sum")?.cast(wide), combine("count")?]))
}
