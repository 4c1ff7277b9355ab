//! SQL's comparison of values, and the stricter identity behind `==` and `Hash`.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::mem::discriminant;

use super::datetime::MICROS_PER_DAY;
use super::{Numeric, Value};

impl Value {
    /// Compares as PostgreSQL's operators do. `None` for NULL and for kinds that do not compare.
    ///
    /// Text is compared by its bytes, not by a collation. A date meets a timestamp as one without a zone.
    pub fn compare(&self, other: &Value) -> Option<Ordering> {
        Some(match (self, other) {
            (Value::Bool(left), Value::Bool(right)) => left.cmp(right),
            (Value::Int(left), Value::Int(right))
            | (Value::Time(left), Value::Time(right))
            | (Value::Timestamp(left), Value::Timestamp(right)) => left.cmp(right),
            (Value::Numeric(left), Value::Numeric(right)) => left.cmp(right),
            (Value::Numeric(left), Value::Int(right)) => left.cmp(&Numeric::from(*right)),
            (Value::Int(left), Value::Numeric(right)) => Numeric::from(*left).cmp(right),
            (Value::Float(_), _) | (_, Value::Float(_)) => compare_floats(self.to_f64()?, other.to_f64()?),
            (Value::Text(left), Value::Text(right)) => left.cmp(right),
            (Value::Uuid(left), Value::Uuid(right)) => left.cmp(right),
            (Value::Date(left), Value::Date(right)) => left.cmp(right),
            (Value::Date(left), Value::Timestamp(right)) => compare_date(*left, *right),
            (Value::Timestamp(left), Value::Date(right)) => compare_date(*right, *left).reverse(),
            (Value::Interval(left), Value::Interval(right)) => left.total_micros().cmp(&right.total_micros()),
            _ => return None,
        })
    }
}

/// NaN equals itself and is greater than every number.
fn compare_floats(left: f64, right: f64) -> Ordering {
    left.partial_cmp(&right).unwrap_or_else(|| left.is_nan().cmp(&right.is_nan()))
}

fn compare_date(days: i32, timestamp: i64) -> Ordering {
    let midnight = match days {
        i32::MIN => i64::MIN,
        i32::MAX => i64::MAX,
        // A date past the last timestamp is still before infinity.
        _ => i64::from(days).saturating_mul(MICROS_PER_DAY).min(i64::MAX - 1),
    };
    midnight.cmp(&timestamp)
}

impl PartialEq for Value {
    fn eq(&self, other: &Value) -> bool {
        match (self, other) {
            (Value::Null, Value::Null) => true,
            (Value::Float(left), Value::Float(right)) => left.to_bits() == right.to_bits(),
            (Value::Numeric(left), Value::Numeric(right)) => left.scale() == right.scale() && left == right,
            (Value::Interval(left), Value::Interval(right)) => left == right,
            _ => discriminant(self) == discriminant(other) && self.compare(other) == Some(Ordering::Equal),
        }
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Value::Null => state.write_u8(0),
            Value::Bool(truth) => truth.hash(state),
            Value::Int(word) | Value::Time(word) | Value::Timestamp(word) => word.hash(state),
            Value::Float(number) => number.to_bits().hash(state),
            Value::Numeric(number) => number.hash_with_scale(state),
            Value::Text(text) => text.hash(state),
            Value::Uuid(bytes) => bytes.hash(state),
            Value::Date(days) => days.hash(state),
            Value::Interval(interval) => interval.hash(state),
        }
    }
}
