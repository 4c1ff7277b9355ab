//! The binary form of values, as in a binary COPY, parameter or result. Text is UTF-8.

use super::datetime::{DATE_RANGE, MICROS_PER_DAY, TIMESTAMP_RANGE};
use super::{Interval, Numeric, Type, Value};

impl Value {
    /// Reads one value that is not NULL. `None` for bytes that PostgreSQL would reject.
    pub fn from_binary(ty: Type, bytes: &[u8]) -> Option<Value> {
        let int4 = || bytes.try_into().ok().map(i32::from_be_bytes);
        let int8 = || bytes.try_into().ok().map(i64::from_be_bytes);
        Some(match ty {
            Type::Bool => Value::Bool(u8::from_be_bytes(bytes.try_into().ok()?) != 0),
            Type::Int2 => Value::Int(i16::from_be_bytes(bytes.try_into().ok()?).into()),
            Type::Int4 => Value::Int(int4()?.into()),
            Type::Int8 => Value::Int(int8()?),
            Type::Numeric => Value::Numeric(Numeric::from_binary(bytes)?),
            Type::Float4 => Value::Float(f32::from_be_bytes(bytes.try_into().ok()?).into()),
            Type::Float8 => Value::Float(f64::from_be_bytes(bytes.try_into().ok()?)),
            Type::Text | Type::Varchar | Type::Bpchar | Type::Enum(_) => {
                Value::Text(str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))?.into())
            }
            Type::Uuid => Value::Uuid(bytes.try_into().ok()?),
            Type::Date => {
                Value::Date(int4().filter(|days| DATE_RANGE.contains(days) || [i32::MIN, i32::MAX].contains(days))?)
            }
            Type::Time => Value::Time(int8().filter(|micros| (0..=MICROS_PER_DAY).contains(micros))?),
            Type::Timestamp | Type::Timestamptz => Value::Timestamp(
                int8().filter(|micros| TIMESTAMP_RANGE.contains(micros) || [i64::MIN, i64::MAX].contains(micros))?,
            ),
            Type::Interval => {
                let bits = u128::from_be_bytes(bytes.try_into().ok()?);
                Value::Interval(Interval {
                    micros: (bits >> 64) as i64,
                    days: (bits >> 32) as i32,
                    months: bits as i32,
                })
            }
        })
    }

    /// Appends the value without a length. NULL appends nothing. An integer may be written as a `numeric`.
    pub fn write_binary(&self, ty: Type, out: &mut Vec<u8>) {
        match (self, ty) {
            (Value::Null, _) => {}
            (Value::Bool(truth), _) => out.push(u8::from(*truth)),
            (Value::Int(integer), Type::Int2) => out.extend_from_slice(&(*integer as i16).to_be_bytes()),
            (Value::Int(integer), Type::Int4) => out.extend_from_slice(&(*integer as i32).to_be_bytes()),
            (Value::Int(integer), Type::Numeric) => Numeric::from(*integer).write_binary(out),
            (Value::Int(word) | Value::Time(word) | Value::Timestamp(word), _) => {
                out.extend_from_slice(&word.to_be_bytes());
            }
            (Value::Float(number), Type::Float4) => out.extend_from_slice(&(*number as f32).to_be_bytes()),
            (Value::Float(number), _) => out.extend_from_slice(&number.to_be_bytes()),
            (Value::Numeric(number), _) => number.write_binary(out),
            (Value::Text(text), _) => out.extend_from_slice(text.as_bytes()),
            (Value::Uuid(bytes), _) => out.extend_from_slice(bytes),
            (Value::Date(days), _) => out.extend_from_slice(&days.to_be_bytes()),
            (Value::Interval(interval), _) => {
                out.extend_from_slice(&interval.micros.to_be_bytes());
                out.extend_from_slice(&interval.days.to_be_bytes());
                out.extend_from_slice(&interval.months.to_be_bytes());
            }
        }
    }
}
