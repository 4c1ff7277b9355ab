//! Evaluates arithmetic, comparisons and conditionals over a scan node's rows, for the types with simple semantics.
//!
//! `None` means either an unsupported expression or an evaluation error. In both cases the expression is evaluated
//! upstream.

use std::cmp::Ordering;

use super::inputs::{ExecutionInputs, Literal};
use super::table::ResultTable;
use crate::sql::tree::{Builtin, Expr, Op};
use crate::sql::types::{resolve_arithmetic_type, resolve_common_type};
use crate::value::{Operator, Type, Value, apply_arithmetic};

/// Gives a row's value.
type RowEvaluator<'a> = Box<dyn Fn(u32) -> Option<Value> + 'a>;

pub struct CompiledScalar<'a> {
    /// `None` for a bare NULL.
    pub ty: Option<Type>,
    pub eval: RowEvaluator<'a>,
    is_constant: bool,
}

pub fn compile_scalar<'a>(
    expr: &'a Expr,
    table: &'a ResultTable,
    inputs: &ExecutionInputs<'a>,
) -> Option<CompiledScalar<'a>> {
    match (inputs.evaluate_literal(expr), expr) {
        (Some(Literal::Null), _) => Some(compile_constant(Value::Null, None)),
        (Some(Literal::Typed(value, ty)), _) => Some(compile_constant(value, Some(ty))),
        (None, Expr::Output(_, column)) => {
            let column = table.columns.get(*column).filter(|column| column.variant_dimension.is_none())?;
            Some(CompiledScalar {
                ty: Some(column.ty()),
                eval: Box::new(|row| Some(column.value(row).clone())),
                is_constant: false,
            })
        }
        (None, Expr::Apply(op, operands)) => {
            let operands: Vec<_> =
                operands.iter().map(|operand| compile_scalar(operand, table, inputs)).collect::<Option<_>>()?;
            let is_constant = operands.iter().all(|operand| operand.is_constant);
            let (ty, eval) = compile_operation(op, operands)?;
            // PostgreSQL fails on a constant `1 / 0` even where no row reaches it.
            Some(if is_constant {
                compile_constant(eval(0)?, Some(ty))
            } else {
                CompiledScalar { ty: Some(ty), eval, is_constant }
            })
        }
        _ => None,
    }
}

fn compile_constant<'a>(value: Value, ty: Option<Type>) -> CompiledScalar<'a> {
    CompiledScalar { ty, eval: Box::new(move |_| Some(value.clone())), is_constant: true }
}

fn box_evaluator<'a>(ty: Type, eval: impl Fn(u32) -> Option<Value> + 'a) -> Option<(Type, RowEvaluator<'a>)> {
    Some((ty, Box::new(eval)))
}

fn to_bool_value(value: Option<bool>) -> Option<Value> {
    Some(value.map_or(Value::Null, Value::Bool))
}

fn compile_operation<'a>(op: &'a Op, mut operands: Vec<CompiledScalar<'a>>) -> Option<(Type, RowEvaluator<'a>)> {
    match (op, operands.len()) {
        (Op::And | Op::Or, _) => {
            let decisive = Value::Bool(*op == Op::Or);
            box_evaluator(Type::Bool, move |row| {
                let mut result = Value::Bool(*op == Op::And);
                // Every operand is evaluated, since PostgreSQL may take them in any order.
                for operand in &operands {
                    match (operand.eval)(row)? {
                        value if value == decisive || (value.is_null() && result != decisive) => result = value,
                        _ => {}
                    }
                }
                Some(result)
            })
        }
        (Op::Case, _) => compile_case(operands),
        (Op::Call(builtin @ (Builtin::Coalesce | Builtin::Greatest | Builtin::Least)), _) => {
            compile_choice(*builtin, operands)
        }
        (_, 1) => compile_unary(op, operands.pop()?),
        (_, 2) => {
            let right = operands.pop()?;
            compile_binary(op, operands.pop()?, right)
        }
        _ => None,
    }
}

fn compile_unary<'a>(op: &'a Op, operand: CompiledScalar<'a>) -> Option<(Type, RowEvaluator<'a>)> {
    let (from, eval) = (operand.ty?, operand.eval);
    let negated = move |value: &Value| match value {
        Value::Float(number) => Some(Value::Float(-number)),
        _ => apply_arithmetic(Operator::Subtract, &Value::Int(0), value, from),
    };
    match op {
        Op::IsNull => box_evaluator(Type::Bool, move |row| to_bool_value(Some(eval(row)?.is_null()))),
        Op::Is(expected) => {
            box_evaluator(Type::Bool, move |row| to_bool_value(Some(eval(row)? == Value::Bool(*expected))))
        }
        Op::Not => box_evaluator(Type::Bool, move |row| {
            to_bool_value(if let Value::Bool(value) = eval(row)? { Some(!value) } else { None })
        }),
        Op::Cast(name) => {
            Some((name.unmodified_type?, compile_cast(CompiledScalar { eval, ..operand }, name.unmodified_type?)?))
        }
        Op::SquareRoot(_) => box_evaluator(from, move |row| {
            Some(match eval(row)? {
                Value::Float(number) => Value::Float(number.sqrt()),
                Value::Numeric(number) => Value::Numeric(number.sqrt()),
                null => null,
            })
        }),
        Op::Negate if from.is_number() => box_evaluator(from, move |row| negated(&eval(row)?)),
        Op::Call(Builtin::Abs) if from.is_number() => box_evaluator(from, move |row| match eval(row)? {
            Value::Float(number) => Some(Value::Float(number.abs())),
            value if value.compare(&Value::Int(0)) == Some(Ordering::Less) => negated(&value),
            value => Some(value),
        }),
        Op::Call(Builtin::Round) if matches!(from, Type::Numeric | Type::Float8) => box_evaluator(from, move |row| {
            Some(match eval(row)? {
                Value::Float(number) => Value::Float(number.round_ties_even()),
                Value::Numeric(number) => Value::Numeric(number.round(0)),
                null => null,
            })
        }),
        _ => None,
    }
}

fn compile_binary<'a>(
    op: &'a Op,
    left: CompiledScalar<'a>,
    right: CompiledScalar<'a>,
) -> Option<(Type, RowEvaluator<'a>)> {
    let (left_type, right_type) = (left.ty?, right.ty?);
    let both = move |row| Some(((left.eval)(row)?, (right.eval)(row)?));
    let compares =
        (left_type.is_number() && right_type.is_number()) || (left_type == right_type && is_ordered(left_type));
    // `None` within stands for a NULL operand.
    let order = |(left, right): &(Value, Value)| {
        if left.is_null() || right.is_null() { Some(None) } else { left.compare(right).map(Some) }
    };
    match op {
        Op::Compare(comparison) if compares => box_evaluator(Type::Bool, move |row| {
            to_bool_value(order(&both(row)?)?.map(|order| comparison.accepts(order)))
        }),
        // The average of intervals. A user's own division rounds in the same way.
        Op::Arithmetic(Operator::Divide) if (left_type, right_type) == (Type::Interval, Type::Int8) => {
            box_evaluator(Type::Interval, move |row| match both(row)? {
                (Value::Interval(sum), Value::Int(count)) if count > 0 => sum.divide(count).map(Value::Interval),
                (sum, count) => (sum.is_null() || count.is_null()).then_some(Value::Null),
            })
        }
        Op::Arithmetic(operator) => {
            let ty = resolve_arithmetic_type(left_type, right_type)?;
            box_evaluator(ty, move |row| {
                both(row).and_then(|(left, right)| apply_arithmetic(*operator, &left, &right, ty))
            })
        }
        // The result has the type that `=` takes its first operand in.
        Op::Call(Builtin::NullIf)
            if compares
                && (resolve_common_type(left_type, right_type) == Some(left_type) || right_type.is_integer()) =>
        {
            box_evaluator(left_type, move |row| {
                let pair = both(row)?;
                Some(if order(&pair)? == Some(Ordering::Equal) { Value::Null } else { pair.0 })
            })
        }
        Op::Call(Builtin::Round) if !left_type.is_float() && left_type.is_number() && right_type == Type::Int4 => {
            box_evaluator(Type::Numeric, move |row| {
                match both(row).map(|(number, digits)| (number.cast(left_type, Type::Numeric), digits))? {
                    (Some(Value::Numeric(number)), Value::Int(digits @ -1000..=1000)) => {
                        Some(Value::Numeric(number.round(digits as i32)))
                    }
                    (number, digits) => (number?.is_null() || digits.is_null()).then_some(Value::Null),
                }
            })
        }
        _ => None,
    }
}

/// Whether [`Value::compare`] gives the type's order.
pub fn is_ordered(ty: Type) -> bool {
    !ty.is_string() && !matches!(ty, Type::Enum(_))
}

fn compile_cast(scalar: CompiledScalar<'_>, to: Type) -> Option<RowEvaluator<'_>> {
    let eval = scalar.eval;
    match scalar.ty {
        None => Some(eval),
        Some(from) if from == to || (from, to) == (Type::Varchar, Type::Text) => Some(eval),
        Some(from) if from.is_number() && to.is_number() => Some(Box::new(move |row| eval(row)?.cast(from, to))),
        Some(_) => None,
    }
}

/// The alternatives of a CASE or COALESCE, in their common type.
fn unify_branches(values: Vec<CompiledScalar<'_>>) -> Option<(Type, Vec<RowEvaluator<'_>>)> {
    let mut types = values.iter().filter_map(|value| value.ty);
    let first = types.next()?;
    let ty = types.try_fold(first, resolve_common_type).filter(|&ty| is_ordered(ty))?;
    Some((ty, values.into_iter().map(|value| compile_cast(value, ty)).collect::<Option<_>>()?))
}

fn compile_case(operands: Vec<CompiledScalar<'_>>) -> Option<(Type, RowEvaluator<'_>)> {
    let (mut conditions, mut results, last) = (Vec::new(), Vec::new(), operands.len() - 1);
    for (position, operand) in operands.into_iter().enumerate() {
        if position % 2 == 0 && position != last { conditions.push(operand.eval) } else { results.push(operand) }
    }
    let (ty, results) = unify_branches(results)?;
    box_evaluator(ty, move |row| {
        for (condition, result) in conditions.iter().zip(&results) {
            if condition(row)? == Value::Bool(true) {
                return result(row);
            }
        }
        results.last()?(row)
    })
}

fn compile_choice(builtin: Builtin, operands: Vec<CompiledScalar<'_>>) -> Option<(Type, RowEvaluator<'_>)> {
    let (ty, values) = unify_branches(operands)?;
    let better = if builtin == Builtin::Least { Ordering::Less } else { Ordering::Greater };
    box_evaluator(ty, move |row| {
        let mut best = Value::Null;
        for value in &values {
            let value = value(row)?;
            if best.is_null() || value.compare(&best) == Some(better) {
                best = value;
            }
            if builtin == Builtin::Coalesce && !best.is_null() {
                break;
            }
        }
        Some(best)
    })
}
