//! Arithmetic and casts among the six number types. `None` represents every error that PostgreSQL would raise.

use num_traits::Float;

use super::float::get_decimal_precision;
use super::parse::parse_float;
use super::{Numeric, Type, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

/// Applies the operator whose result has the type `result`, to operands of that type or a narrower one.
pub fn apply_arithmetic(operator: Operator, left: &Value, right: &Value, result: Type) -> Option<Value> {
    if left.is_null() || right.is_null() {
        return Some(Value::Null);
    }
    match (result, left, right) {
        (Type::Numeric, ..) => apply_numeric(operator, &left.to_numeric()?, &right.to_numeric()?).map(Value::Numeric),
        (Type::Float8, ..) => apply_float(operator, left.to_f64()?, right.to_f64()?).map(Value::Float),
        (Type::Float4, ..) => apply_float(operator, left.to_f32()?, right.to_f32()?).map(|x| Value::Float(x.into())),
        (_, Value::Int(left), Value::Int(right)) => {
            Value::from_integer(apply_integer(operator, (*left).into(), (*right).into())?, result)
        }
        _ => None,
    }
}

fn apply_integer(operator: Operator, left: i128, right: i128) -> Option<i128> {
    match operator {
        Operator::Add => left.checked_add(right),
        Operator::Subtract => left.checked_sub(right),
        Operator::Multiply => left.checked_mul(right),
        Operator::Divide => left.checked_div(right),
        Operator::Remainder => left.checked_rem(right),
    }
}

fn apply_numeric(operator: Operator, left: &Numeric, right: &Numeric) -> Option<Numeric> {
    let result = match operator {
        Operator::Add => left.add(right),
        Operator::Subtract => left.sub(right),
        Operator::Multiply => left.mul(right),
        Operator::Divide => left.div(right)?,
        Operator::Remainder => left.rem(right)?,
    };
    result.is_in_range().then_some(result)
}

fn apply_float<F: Float>(operator: Operator, left: F, right: F) -> Option<F> {
    let (result, may_be_zero) = match operator {
        Operator::Add => (left + right, true),
        Operator::Subtract => (left - right, true),
        Operator::Multiply => (left * right, left.is_zero() || right.is_zero()),
        Operator::Divide if right.is_zero() && !left.is_nan() => return None,
        Operator::Divide => (left / right, left.is_zero() || right.is_infinite()),
        Operator::Remainder => return None,
    };
    check_float_range(result, may_be_zero, left.is_infinite() || right.is_infinite())
}

/// Rejects a float that became zero by underflow or infinite by overflow.
pub(super) fn check_float_range<F: Float>(result: F, may_be_zero: bool, may_be_infinite: bool) -> Option<F> {
    ((may_be_zero || !result.is_zero()) && (may_be_infinite || !result.is_infinite())).then_some(result)
}

impl Value {
    /// Casts a number of type `from` to the number type `to`.
    pub fn cast(&self, from: Type, to: Type) -> Option<Value> {
        match (self, to) {
            (Value::Null, _) => Some(Value::Null),
            (_, Type::Float8) => self.to_f64().map(Value::Float),
            (_, Type::Float4) => self.to_f32().map(|number| Value::Float(number.into())),
            (Value::Float(number), Type::Numeric) => float_to_numeric(*number, from).map(Value::Numeric),
            (_, Type::Numeric) => self.to_numeric().map(Value::Numeric),
            (Value::Int(integer), _) => Value::from_integer((*integer).into(), to),
            (Value::Float(number), _) if number.is_finite() => {
                Value::from_integer(number.round_ties_even() as i128, to)
            }
            (Value::Numeric(number), _) => Value::from_integer(number.round(0).to_scaled(0)?, to),
            _ => None,
        }
    }

    /// A value of the integer type `ty`, if it fits.
    pub(super) fn from_integer(integer: i128, ty: Type) -> Option<Value> {
        Some(Value::Int(match ty {
            Type::Int2 => i16::try_from(integer).ok()?.into(),
            Type::Int4 => i32::try_from(integer).ok()?.into(),
            Type::Int8 => integer.try_into().ok()?,
            _ => return None,
        }))
    }

    fn to_numeric(&self) -> Option<Numeric> {
        match self {
            Value::Int(integer) => Some(Numeric::from(*integer)),
            Value::Numeric(number) => Some(number.clone()),
            _ => None,
        }
    }

    pub(super) fn to_f64(&self) -> Option<f64> {
        match self {
            Value::Int(integer) => Some(*integer as f64),
            Value::Float(number) => Some(*number),
            Value::Numeric(number) => parse_float(&number.to_string()),
            _ => None,
        }
    }

    fn to_f32(&self) -> Option<f32> {
        match self {
            Value::Int(integer) => Some(*integer as f32),
            Value::Float(number) => check_float_range(*number as f32, *number == 0.0, number.is_infinite()),
            Value::Numeric(number) => parse_float(&number.to_string()),
            _ => None,
        }
    }
}

/// PostgreSQL keeps only the digits that the float type always preserves.
fn float_to_numeric(number: f64, from: Type) -> Option<Numeric> {
    let scientific = format!("{number:.*e}", get_decimal_precision(from) as usize - 1);
    match scientific.split_once('e') {
        Some((mantissa, exponent)) => format!("{}e{exponent}", mantissa.trim_end_matches('0')).parse().ok(),
        None => scientific.parse().ok(),
    }
}
