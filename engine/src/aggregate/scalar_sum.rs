//! Scalar sums of any number type, for aggregate states that contain sums among other fields.

use super::FLOAT8_LIMIT;
use super::packed::{StateReader, write_bytes};
use crate::value::{Numeric, Operator, Type, Value, apply_arithmetic};

const NULL: u8 = 0;
const INTEGER: u8 = 1;
const FLOAT: u8 = 2;
const NUMERIC: u8 = 3;

/// Adds as `sum` does, skipping NULL.
pub(super) fn add(left: &Value, right: &Value) -> Value {
    apply_operator(Operator::Add, left, right)
}

/// Takes NULL for zero.
pub(super) fn subtract(left: &Value, right: &Value) -> Value {
    apply_operator(Operator::Subtract, if left.is_null() { &Value::Int(0) } else { left }, right)
}

/// The result is NaN where PostgreSQL's own sum might overflow.
fn apply_operator(operator: Operator, left: &Value, right: &Value) -> Value {
    let of_type = |ty| apply_arithmetic(operator, left, right, ty);
    match (left, right) {
        (only, Value::Null) | (Value::Null, only) => only.clone(),
        (Value::Float(_), _) | (_, Value::Float(_)) => of_type(Type::Float8)
            .filter(|_| is_in_safe_range(left) && is_in_safe_range(right))
            .unwrap_or(Value::Float(f64::NAN)),
        (Value::Int(_), Value::Int(_)) if let Some(result) = of_type(Type::Int8) => result,
        _ => of_type(Type::Numeric).unwrap_or(Value::Numeric(Numeric::NAN)),
    }
}

/// Whether it is NULL, or finite and far from overflowing.
pub(super) fn is_in_safe_range(amount: &Value) -> bool {
    match amount {
        Value::Float(number) => number.abs() < FLOAT8_LIMIT,
        Value::Numeric(number) => number.is_finite(),
        _ => true,
    }
}

pub(super) fn write(amount: &Value, cell: &mut Vec<u8>) {
    match amount {
        Value::Int(integer) => cell.extend([INTEGER].into_iter().chain(integer.to_le_bytes())),
        Value::Float(number) => cell.extend([FLOAT].into_iter().chain(number.to_le_bytes())),
        Value::Numeric(number) => {
            let mut bytes = Vec::new();
            number.write_binary(&mut bytes);
            cell.push(NUMERIC);
            write_bytes(&bytes, cell);
        }
        _ => cell.push(NULL),
    }
}

pub(super) fn read(cell: &mut StateReader) -> Option<Value> {
    match cell.read_array()? {
        [INTEGER] => cell.read_i64().map(Value::Int),
        [FLOAT] => cell.read_f64().map(Value::Float),
        [NUMERIC] => Value::from_binary(Type::Numeric, cell.read_bytes()?),
        _ => Some(Value::Null),
    }
}
