//! SQL values, with PostgreSQL's comparison, arithmetic and wire formats.
//!
//! Every result is byte-identical to PostgreSQL's. Where PostgreSQL would raise an error, or where an identical result
//! is not guaranteed, the result is `None` and the caller evaluates the expression upstream.

mod arithmetic;
mod binary;
mod compare;
mod datetime;
mod encoding;
mod float;
mod format;
mod interval;
mod numeric;
mod parse;
#[cfg(test)]
pub(crate) mod tests;
mod types;
mod zone;

use std::sync::Arc;

pub use self::arithmetic::{Operator, apply_arithmetic};
pub(crate) use self::datetime::{CivilDate, MICROS_PER_DAY, MICROS_PER_SECOND, TIMESTAMP_RANGE};
pub use self::encoding::{decode_i64, encode_i64};
pub use self::format::FormatSettings;
pub use self::interval::Interval;
pub use self::numeric::{InvalidNumeric, Numeric};
pub use self::parse::parse_bool;
pub use self::types::Type;
pub use self::zone::{EPOCH_SECONDS, ZoneRules};

/// One value. Its [`Type`] is kept beside it, by the column.
///
/// `==` and `Hash` mean "identical", so `1.0` differs from `1.00` and NULL equals NULL. SQL's own comparison is
/// [`Value::compare`].
#[derive(Clone, Debug, Default)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    /// A `float4` is held widened.
    Float(f64),
    Numeric(Numeric),
    /// Also an enum's label. A `char(n)` keeps its padding.
    Text(Arc<str>),
    Uuid([u8; 16]),
    /// Days since 2000-01-01. `i32::MIN` and `i32::MAX` are the infinities.
    Date(i32),
    /// Microseconds since midnight.
    Time(i64),
    /// Microseconds since 2000-01-01, in UTC for a `timestamptz`. `i64::MIN` and `i64::MAX` are the infinities.
    Timestamp(i64),
    Interval(Interval),
}

impl Value {
    pub fn is_null(&self) -> bool {
        matches!(self, Value::Null)
    }
}
