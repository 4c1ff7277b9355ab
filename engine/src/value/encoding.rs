//! An order-preserving encoding of fixed-width values as 64-bit integers.

use super::{Type, Value};

/// An integer that orders as the value does, for the kinds of value that have one.
#[inline]
pub fn encode_i64(value: &Value) -> Option<i64> {
    match *value {
        Value::Int(word) | Value::Time(word) | Value::Timestamp(word) => Some(word),
        Value::Bool(truth) => Some(truth.into()),
        Value::Date(days) => Some(days.into()),
        Value::Float(number) if number.is_nan() => Some(f64::NAN.abs().to_bits() as i64),
        Value::Float(number) => Some(flip_negative(number.to_bits() as i64)),
        _ => None,
    }
}

/// The inverse of [`encode_i64`].
#[inline]
pub fn decode_i64(word: i64, ty: Type) -> Value {
    match ty {
        Type::Bool => Value::Bool(word != 0),
        Type::Float4 | Type::Float8 => Value::Float(f64::from_bits(flip_negative(word) as u64)),
        Type::Date => Value::Date(word as i32),
        Type::Time => Value::Time(word),
        Type::Timestamp | Type::Timestamptz => Value::Timestamp(word),
        _ => Value::Int(word),
    }
}

/// Makes the bits of negative floats count downward, as in [`f64::total_cmp`].
fn flip_negative(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}
