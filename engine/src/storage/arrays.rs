//! Converts SQL values to and from Arrow arrays, using lossless types that other tools can read.
//!
//! Numerics are stored as text, because no Parquet decimal has their range or a per-value scale. Intervals are stored
//! in PostgreSQL's binary format, because Parquet intervals have neither signs nor microseconds.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Float64Type, Int64Type, Time64MicrosecondType, TimestampMicrosecondType};
use arrow_array::{
    Array, ArrayRef, BooleanArray, Date32Array, Float64Array, Int64Array, LargeBinaryArray, LargeStringArray,
    Time64MicrosecondArray, TimestampMicrosecondArray,
};
use arrow_buffer::{BooleanBuffer, NullBuffer};

use crate::value::{FormatSettings, Type, Value, decode_i64, encode_i64};

/// From Parquet's epoch, 1970, to PostgreSQL's, 2000.
const EPOCH_DAYS: i64 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS * 86_400_000_000;

/// Whether values of `ty` are stored from their [`encode_i64`].
pub fn is_i64_encoded(ty: Type) -> bool {
    !(ty.is_string() || matches!(ty, Type::Enum(_) | Type::Numeric | Type::Uuid | Type::Interval))
}

/// Moves a finite position to another epoch. The infinities, `-limit - 1` and `limit`, stay where they are, and the
/// few timestamps that would pass them wrap around.
fn shift_epoch(position: i64, offset: i64, limit: i64) -> i64 {
    if position == limit || position == -limit - 1 {
        return position;
    }
    let (shifted, limit) = (i128::from(position) + i128::from(offset), i128::from(limit));
    let wrap_count = i128::from(shifted >= limit) - i128::from(shifted < -limit);
    (shifted - wrap_count * 2 * limit) as i64
}

pub fn from_i64_values(encoded_values: Vec<i64>, nulls: Option<NullBuffer>, ty: Type) -> ArrayRef {
    let each = encoded_values.iter().copied();
    match ty {
        Type::Bool => Arc::new(BooleanArray::new(
            BooleanBuffer::collect_bool(encoded_values.len(), |row| encoded_values[row] != 0),
            nulls,
        )),
        Type::Float4 | Type::Float8 => {
            let float = |word| if let Value::Float(number) = decode_i64(word, ty) { number } else { 0.0 };
            Arc::new(Float64Array::new(each.map(float).collect(), nulls))
        }
        Type::Date => Arc::new(Date32Array::new(
            each.map(|day| shift_epoch(day, EPOCH_DAYS, i32::MAX.into()) as i32).collect(),
            nulls,
        )),
        Type::Time => Arc::new(Time64MicrosecondArray::new(encoded_values.into(), nulls)),
        Type::Timestamp | Type::Timestamptz => {
            let micros = each.map(|micros| shift_epoch(micros, EPOCH_MICROS, i64::MAX)).collect();
            let zone = (ty == Type::Timestamptz).then_some("+00:00");
            Arc::new(TimestampMicrosecondArray::new(micros, nulls).with_timezone_opt(zone))
        }
        _ => Arc::new(Int64Array::new(encoded_values.into(), nulls)),
    }
}

/// The inverse of [`from_i64_values`], with zero for NULL. `None` for an array of another type.
pub fn to_i64_values(array: &dyn Array, ty: Type) -> Option<Vec<i64>> {
    let mut encoded_values: Vec<i64> = match ty {
        Type::Bool => array.as_boolean_opt()?.values().iter().map(i64::from).collect(),
        Type::Float4 | Type::Float8 => {
            let floats = array.as_primitive_opt::<Float64Type>()?.values();
            floats.iter().map(|&number| encode_i64(&Value::Float(number)).unwrap_or(0)).collect()
        }
        Type::Date => {
            let days = array.as_primitive_opt::<Date32Type>()?.values();
            days.iter().map(|&day| shift_epoch(day.into(), -EPOCH_DAYS, i32::MAX.into())).collect()
        }
        Type::Time => array.as_primitive_opt::<Time64MicrosecondType>()?.values().to_vec(),
        Type::Timestamp | Type::Timestamptz => {
            let micros = array.as_primitive_opt::<TimestampMicrosecondType>()?.values();
            micros.iter().map(|&micros| shift_epoch(micros, -EPOCH_MICROS, i64::MAX)).collect()
        }
        _ => array.as_primitive_opt::<Int64Type>()?.values().to_vec(),
    };
    clear_nulls(array, &mut encoded_values);
    Some(encoded_values)
}

/// Arrow leaves the slot of a NULL undefined.
pub fn clear_nulls<T: Default>(array: &dyn Array, slots: &mut [T]) {
    if let Some(nulls) = array.nulls() {
        (!nulls.inner()).set_indices().for_each(|row| slots[row] = T::default());
    }
}

pub fn from_values<'a>(values: impl Iterator<Item = &'a Value> + Clone, ty: Type) -> ArrayRef {
    let present = values.clone().map(|value| (!value.is_null()).then_some(value));
    if is_i64_encoded(ty) {
        let nulls = values.clone().map(|value| !value.is_null()).collect();
        from_i64_values(values.map(|value| encode_i64(value).unwrap_or(0)).collect(), Some(nulls), ty)
    } else if ty == Type::Interval {
        Arc::new(present.map(|value| Some(encode_binary(value?, ty))).collect::<LargeBinaryArray>())
    } else {
        let text = |value: &'a Value| match value {
            Value::Text(text) => Cow::Borrowed(&**text),
            _ => Cow::Owned(value.to_portable_text(ty)),
        };
        Arc::new(present.map(|value| value.map(text)).collect::<LargeStringArray>())
    }
}

/// The inverse of [`from_values`]. `None` for an array that it did not make.
pub fn to_values(array: &dyn Array, ty: Type) -> Option<Vec<Value>> {
    if is_i64_encoded(ty) {
        let value = |(row, word)| if array.is_null(row) { Value::Null } else { decode_i64(word, ty) };
        Some(to_i64_values(array, ty)?.into_iter().enumerate().map(value).collect())
    } else if ty == Type::Interval {
        let cells = array.as_binary_opt::<i64>()?.iter();
        cells.map(|bytes| bytes.map_or(Some(Value::Null), |bytes| Value::from_binary(ty, bytes))).collect()
    } else {
        let format = FormatSettings::default();
        let parse = |text: &str| match ty {
            Type::Numeric => text.parse().ok().map(Value::Numeric),
            Type::Uuid => Value::parse(ty, text, &format),
            _ => Some(Value::Text(text.into())),
        };
        array.as_string_opt::<i64>()?.iter().map(|text| text.map_or(Some(Value::Null), parse)).collect()
    }
}

pub fn encode_binary(value: &Value, ty: Type) -> Vec<u8> {
    let mut bytes = Vec::new();
    value.write_binary(ty, &mut bytes);
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extreme_dates_and_timestamps_round_trip_through_the_epoch_shift() {
        let last = 9_223_371_331_199_999_999;
        let timestamps = [i64::MIN, -211_813_488_000_000_000, 0, i64::MAX - EPOCH_MICROS, last, i64::MAX];
        let dates = [i32::MIN, -2_451_545, 0, 2_145_031_948, i32::MAX].map(Value::Date);
        for (values, ty) in [(&timestamps.map(Value::Timestamp)[..], Type::Timestamptz), (&dates, Type::Date)] {
            assert_eq!(to_values(&from_values(values.iter(), ty), ty).as_deref(), Some(values));
        }
    }
}
