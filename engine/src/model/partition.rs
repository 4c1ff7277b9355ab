//! Ranges of the partition column.
//!
//! Every supported partition type is discrete, so a value maps to an `i64` *position*: the integer itself, or days or
//! microseconds since 2000-01-01. NULL has no position and is tracked by a separate flag.

use std::ops::RangeInclusive;

use crate::lexer::quote;
use crate::value::{Type, Value};

/// Positions from `low` to `high`, both included, and perhaps NULL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PartitionRange {
    /// `i64::MIN` when unbounded.
    pub low: i64,
    /// `i64::MAX` when unbounded, and less than `low` when the range holds no position.
    pub high: i64,
    pub includes_null: bool,
}

impl PartitionRange {
    pub const ALL: PartitionRange = PartitionRange { low: i64::MIN, high: i64::MAX, includes_null: true };
    pub const NULLS: PartitionRange = PartitionRange { low: i64::MAX, high: i64::MIN, includes_null: true };

    pub fn between(low: i64, high: i64) -> PartitionRange {
        PartitionRange { low, high, includes_null: false }
    }

    pub fn has_positions(self) -> bool {
        self.low <= self.high
    }

    pub fn is_empty(self) -> bool {
        !self.includes_null && !self.has_positions()
    }

    pub fn contains(self, position: Option<i64>) -> bool {
        position.map_or(self.includes_null, |position| self.low <= position && position <= self.high)
    }

    pub fn overlaps(self, other: PartitionRange) -> bool {
        (self.includes_null && other.includes_null) || self.low.max(other.low) <= self.high.min(other.high)
    }

    pub fn intersection(self, other: PartitionRange) -> PartitionRange {
        PartitionRange {
            low: self.low.max(other.low),
            high: self.high.min(other.high),
            includes_null: self.includes_null && other.includes_null,
        }
    }

    /// The smallest range that holds both.
    pub fn hull(self, other: PartitionRange) -> PartitionRange {
        let includes_null = self.includes_null || other.includes_null;
        match (self.has_positions(), other.has_positions()) {
            (true, true) => {
                PartitionRange { low: self.low.min(other.low), high: self.high.max(other.high), includes_null }
            }
            (true, false) => PartitionRange { includes_null, ..self },
            (false, _) => PartitionRange { includes_null, ..other },
        }
    }

    /// SQL that is true where `column`, of type `ty`, lies in this range.
    pub fn format_predicate(self, column: &str, ty: Type) -> String {
        let compare = |operator, position| {
            let text = quote::literal(&position_to_value(position, ty).to_portable_text(ty));
            format!("{column} OPERATOR(pg_catalog.{operator}) {text}::{}", ty.sql_name())
        };
        let positions = match self.clamp_to_type(ty).map(RangeInclusive::into_inner) {
            None => "false".to_owned(),
            Some((low, high)) => match (low == *get_type_range(ty).start(), high == *get_type_range(ty).end()) {
                (true, true) if self.includes_null => return "true".to_owned(),
                (true, true) => format!("{column} IS NOT NULL"),
                (true, false) => compare("<=", high),
                (false, true) => compare(">=", low),
                (false, false) => format!("{} AND {}", compare(">=", low), compare("<=", high)),
            },
        };
        if self.includes_null { format!("({positions} OR {column} IS NULL)") } else { format!("({positions})") }
    }

    /// The first and last position in this range that is a value of `ty`.
    pub fn clamp_to_type(self, ty: Type) -> Option<RangeInclusive<i64>> {
        let (least, greatest) = get_type_range(ty).into_inner();
        let (first_finite, last_finite) = get_finite_range(ty).into_inner();
        let low = match self.low {
            low if low <= least => least,
            low if low > last_finite => low.max(greatest),
            low => low.max(first_finite),
        };
        let high = match self.high {
            high if high >= greatest => greatest,
            high if high < first_finite => high.min(least),
            high => high.min(last_finite),
        };
        (low <= high).then_some(low..=high)
    }
}

/// Where a value of a partition column lies. NULL lies nowhere.
pub fn value_to_position(value: &Value) -> Option<i64> {
    match *value {
        Value::Int(position) | Value::Timestamp(position) => Some(position),
        Value::Date(days) => Some(days.into()),
        _ => None,
    }
}

/// The value of `ty` at a position.
pub fn position_to_value(position: i64, ty: Type) -> Value {
    match ty {
        Type::Date => Value::Date(position.clamp(i32::MIN.into(), i32::MAX.into()) as i32),
        Type::Timestamp | Type::Timestamptz => Value::Timestamp(position),
        _ => Value::Int(position),
    }
}

/// From the least value of `ty` to the greatest, which may be the infinities.
fn get_type_range(ty: Type) -> RangeInclusive<i64> {
    match ty {
        Type::Int2 => i16::MIN.into()..=i16::MAX.into(),
        Type::Int4 | Type::Date => i32::MIN.into()..=i32::MAX.into(),
        _ => i64::MIN..=i64::MAX,
    }
}

/// PostgreSQL's `IS_VALID_DATE` and `IS_VALID_TIMESTAMP`.
fn get_finite_range(ty: Type) -> RangeInclusive<i64> {
    match ty {
        Type::Date => -2_451_545..=2_145_031_948,
        Type::Timestamp | Type::Timestamptz => -211_813_488_000_000_000..=9_223_371_331_199_999_999,
        _ => get_type_range(ty),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_move_inward_to_values_of_the_type() {
        let past_the_last_date = PartitionRange::between(2_145_031_949, i64::MAX);
        assert_eq!(past_the_last_date.clamp_to_type(Type::Date), Some(i32::MAX.into()..=i32::MAX.into()));
        assert_eq!(PartitionRange::between(32_768, i64::MAX).clamp_to_type(Type::Int2), None);
        assert_eq!(PartitionRange::between(i64::MIN + 1, i64::MIN + 9).clamp_to_type(Type::Timestamp), None);
        assert_eq!(PartitionRange::NULLS.clamp_to_type(Type::Int8), None);
    }

    #[test]
    fn null_overlaps_only_ranges_that_hold_it() {
        assert!(PartitionRange::NULLS.overlaps(PartitionRange::ALL));
        assert!(!PartitionRange::NULLS.overlaps(PartitionRange::between(i64::MIN, i64::MAX)));
        let hull = PartitionRange::NULLS.hull(PartitionRange::between(3, 5));
        assert_eq!(hull, PartitionRange { low: 3, high: 5, includes_null: true });
    }
}
