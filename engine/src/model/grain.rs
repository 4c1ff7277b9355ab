//! [`Grain`]: a dimension that stores a date or a timestamp, its *subject*, as the start of the bucket that it falls in.
//!
//! A position is a number of microseconds since 2000-01-01, in UTC for a `timestamptz`.

use std::fmt;
use std::ops::Range;

use super::DimensionId;
use crate::value::{CivilDate, MICROS_PER_DAY, MICROS_PER_SECOND, TIMESTAMP_RANGE, Type, Value};

pub const SECONDS_PER_DAY: i64 = MICROS_PER_DAY / MICROS_PER_SECOND;

#[derive(Debug, PartialEq)]
pub struct Grain {
    pub dimension: DimensionId,
    pub dimension_type: Type,
    pub subject_type: Type,
    /// As the cube's definition would spell it.
    pub subject_sql: String,
    /// Set if the subject is a column of the fact table.
    pub fact_column: Option<String>,
    pub width: BucketWidth,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BucketWidth {
    /// One bucket starts at the position `origin`.
    Fixed { seconds: i64, origin: i64 },
    /// A divisor of 12. One bucket starts with each year.
    Months(i64),
}

/// A width as a definition spells it, such as `15 min`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GrainSeconds(pub i64);

const UNITS: [(i64, &[&str]); 4] = [
    (SECONDS_PER_DAY, &["day", "d", "days"]),
    (3600, &["hour", "h", "hr", "hrs", "hours"]),
    (60, &["min", "m", "mins", "minute", "minutes"]),
    (1, &["sec", "s", "secs", "second", "seconds"]),
];

const CALL_START: &str = "pg_catalog.date_bin('";
/// The origin is a midnight before every timestamp, since older releases of PostgreSQL bin earlier values wrongly. It has
/// no type, so it fits a subject with or without a zone.
const CALL_END: &str = ", '4714-11-24 00:00:00+00 BC')";

impl GrainSeconds {
    /// The expression that `subject_sql GRAIN 'width'` is short for.
    pub fn format_call(self, subject_sql: &str) -> String {
        format!("{CALL_START}{self}', {subject_sql}{CALL_END}")
    }

    /// The subject and the width of an expression that [`GrainSeconds::format_call`] has made.
    pub fn parse_call(sql: &str) -> Option<(&str, GrainSeconds)> {
        let (width, subject_sql) = sql.strip_prefix(CALL_START)?.strip_suffix(CALL_END)?.split_once("', ")?;
        Some((subject_sql, GrainSeconds::parse(width).filter(|width| SECONDS_PER_DAY % width.0 == 0)?))
    }

    /// Reads `HH:MM[:SS]`, or whole numbers that each have a unit.
    pub fn parse(text: &str) -> Option<GrainSeconds> {
        let (text, mut seconds) = (text.trim().to_ascii_lowercase(), 0i64);
        let mut add = |count: &str, unit: i64| {
            seconds = seconds.checked_add(i64::from(count.parse::<u32>().ok()?) * unit)?;
            Some(())
        };
        if let fields @ ([_, _] | [_, _, _]) = &text.split(':').collect::<Vec<_>>()[..] {
            fields.iter().zip([3600, 60, 1]).try_for_each(|(count, unit)| add(count, unit))?;
        } else {
            let mut rest = text.as_str();
            while !rest.is_empty() {
                let (count, tail) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
                let (unit, tail) = tail.split_at(tail.find(|c: char| c.is_ascii_digit()).unwrap_or(tail.len()));
                add(count, UNITS.iter().find(|(_, names)| names.contains(&unit.trim()))?.0)?;
                rest = tail;
            }
        }
        (seconds > 0).then_some(GrainSeconds(seconds))
    }
}

impl fmt::Display for GrainSeconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, names) = UNITS.into_iter().find(|(unit, _)| self.0 % unit == 0).unwrap_or(UNITS[3]);
        write!(f, "{} {}", self.0 / unit, names[0])
    }
}

/// `None` for a value that is no date or timestamp. The infinities are beyond every other position.
pub fn to_position(value: &Value) -> Option<i128> {
    match *value {
        Value::Date(i32::MAX) | Value::Timestamp(i64::MAX) => Some(1 << 100),
        Value::Date(i32::MIN) | Value::Timestamp(i64::MIN) => Some(-1 << 100),
        Value::Date(days) => Some(i128::from(days) * i128::from(MICROS_PER_DAY)),
        Value::Timestamp(micros) => Some(micros.into()),
        _ => None,
    }
}

/// `None` if no finite timestamp has `position`.
pub fn to_finite_position(position: i128) -> Option<i64> {
    i64::try_from(position).ok().filter(|micros| TIMESTAMP_RANGE.contains(micros))
}

impl Grain {
    /// The least position from `position` on that the subject can have.
    pub fn round_up(&self, position: i128) -> i128 {
        let step = if self.subject_type == Type::Date { MICROS_PER_DAY.into() } else { 1 };
        position + to_finite_position(position).map_or(0, |_| (-position).rem_euclid(step))
    }

    /// The positions of the bucket that has the finite `position`.
    pub fn find_bucket(&self, position: i64) -> Range<i64> {
        match self.width {
            BucketWidth::Fixed { seconds, origin } => {
                let width = seconds * MICROS_PER_SECOND;
                let start = position - (position.rem_euclid(width) - origin.rem_euclid(width)).rem_euclid(width);
                start..start.saturating_add(width)
            }
            BucketWidth::Months(count) => {
                let date = CivilDate::from_days(position.div_euclid(MICROS_PER_DAY));
                let first_month = date.year * 12 + (date.month - 1) / count * count;
                let get_start = |month: i64| {
                    let date = CivilDate { year: month.div_euclid(12), month: month.rem_euclid(12) + 1, day: 1 };
                    date.to_days().expect("every month has a first day").saturating_mul(MICROS_PER_DAY)
                };
                get_start(first_month)..get_start(first_month + count)
            }
        }
    }

    /// The subject's value at a position that it can have.
    pub fn to_subject_value(&self, position: i64) -> Value {
        match self.subject_type {
            Type::Date => Value::Date(position.div_euclid(MICROS_PER_DAY) as i32),
            _ => Value::Timestamp(position),
        }
    }

    /// Whether each bucket of `other` consists of several whole buckets of this grain.
    pub fn is_finer_than(&self, other: &Grain) -> bool {
        let is_nested = match (self.width, other.width) {
            (BucketWidth::Months(own), BucketWidth::Months(other)) => other > own && other % own == 0,
            (BucketWidth::Months(_), _) => false,
            (BucketWidth::Fixed { seconds, .. }, BucketWidth::Months(_)) => SECONDS_PER_DAY % seconds == 0,
            (BucketWidth::Fixed { seconds, .. }, BucketWidth::Fixed { seconds: other, .. }) => {
                other > seconds && other % seconds == 0
            }
        };
        let boundary = other.find_bucket(0).start;
        is_nested && self.subject_sql == other.subject_sql && self.find_bucket(boundary).start == boundary
    }

    /// About how long a bucket is.
    pub fn estimate_seconds(&self) -> i64 {
        match self.width {
            BucketWidth::Fixed { seconds, .. } => seconds,
            BucketWidth::Months(count) => count * 30 * SECONDS_PER_DAY,
        }
    }

    /// SQL for the subject's least value in the bucket `dimension_sql`, or with `is_last` for its greatest.
    pub fn format_bound(&self, dimension_sql: &str, is_last: bool) -> String {
        if !is_last && self.dimension_type == self.subject_type {
            return dimension_sql.to_owned();
        }
        let convert = |sql: String, has_zone: bool, ty: Type| match has_zone {
            true => format!("pg_catalog.timezone('UTC', {sql})"),
            false => format!("CAST({sql} AS {})", ty.sql_name()),
        };
        let mut sql = convert(dimension_sql.to_owned(), self.dimension_type == Type::Timestamptz, Type::Timestamp);
        if is_last {
            let width = match self.width {
                BucketWidth::Fixed { seconds, .. } => format!("{seconds} seconds"),
                BucketWidth::Months(count) => format!("{count} months"),
            };
            sql = format!(
                "({sql} OPERATOR(pg_catalog.+) '{width}'::pg_catalog.interval OPERATOR(pg_catalog.-) '1 microsecond'::pg_catalog.interval)"
            );
        }
        convert(sql, self.subject_type == Type::Timestamptz, self.subject_type)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_width_reads_back_from_its_text() {
        for (text, seconds) in
            [("15 min", 900), (" 1H ", 3600), ("1 hour 30 minutes", 5400), ("00:05", 300), ("24:00:00", 86_400)]
        {
            let width = GrainSeconds::parse(text).unwrap();
            assert_eq!((width.0, GrainSeconds::parse(&width.to_string())), (seconds, Some(width)));
        }
        for text in ["", "0 min", "1 month", "1.5 hours", "-1 hour", "hour", "5", "1:2:3:4", "99999999999 d", "é"] {
            assert_eq!(GrainSeconds::parse(text), None, "{text}");
        }
    }

    #[test]
    fn buckets_are_adjacent_and_hold_their_positions() {
        let mut random = fastrand::Rng::with_seed(1);
        let week = BucketWidth::Fixed { seconds: 7 * SECONDS_PER_DAY, origin: 2 * MICROS_PER_DAY };
        for width in [BucketWidth::Fixed { seconds: 900, origin: TIMESTAMP_RANGE.start }, week, BucketWidth::Months(3)]
        {
            let (ty, dimension) = (Type::Timestamp, DimensionId(0));
            let grain = Grain {
                dimension,
                dimension_type: ty,
                subject_type: ty,
                subject_sql: String::new(),
                fact_column: None,
                width,
            };
            for position in (0..1000).map(|_| random.i64(TIMESTAMP_RANGE.start..1 << 62)) {
                let bucket = grain.find_bucket(position);
                assert!(bucket.contains(&position));
                assert_eq!(grain.find_bucket(bucket.start), bucket);
                assert_eq!(grain.find_bucket(bucket.end).start, bucket.end);
            }
        }
    }
}
