//! PostgreSQL's `interval`: separate fields for months, days and microseconds.

use super::datetime::{MICROS_PER_DAY, MICROS_PER_SECOND, write_time};

const DAYS_PER_MONTH: i32 = 30;
const SECONDS_PER_DAY: f64 = 86_400.0;

/// `==` compares the fields. SQL compares [`Interval::total_micros`], for which `1 day` equals `24 hours`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

impl Interval {
    /// The length in microseconds, at 30 days a month and 24 hours a day.
    pub fn total_micros(self) -> i128 {
        let days = i128::from(self.months) * i128::from(DAYS_PER_MONTH) + i128::from(self.days);
        days * i128::from(MICROS_PER_DAY) + i128::from(self.micros)
    }

    /// `None` on overflow.
    pub fn checked_add(self, other: Interval) -> Option<Interval> {
        let (left, right) = (self.to_finite()?, other.to_finite()?);
        Interval {
            months: left.months.checked_add(right.months)?,
            days: left.days.checked_add(right.days)?,
            micros: left.micros.checked_add(right.micros)?,
        }
        .to_finite()
    }

    /// Turns a sum of `count` intervals into their `avg`, with the floating-point steps of PostgreSQL's
    /// `interval_div`: what is left of the months becomes days, and what is left of the days becomes time.
    pub fn divide(self, count: i64) -> Option<Interval> {
        let sum = self.to_finite().filter(|_| count > 0)?;
        let to_micro = |value: f64| (value * 1e6).round_ties_even() / 1e6;
        let months = f64::from(sum.months) / count as f64;
        let days = f64::from(sum.days) / count as f64;
        let fractional_month_days = to_micro(months.fract() * f64::from(DAYS_PER_MONTH));
        let seconds =
            to_micro((days.fract() + fractional_month_days - fractional_month_days.trunc()) * SECONDS_PER_DAY);
        let carried_days = (seconds / SECONDS_PER_DAY).trunc();
        let seconds = seconds - carried_days * SECONDS_PER_DAY;
        let micros = (sum.micros as f64 / count as f64 + seconds * MICROS_PER_SECOND as f64).round_ties_even();
        Some(Interval {
            months: months as i32,
            days: (days as i32).checked_add(carried_days as i32 + fractional_month_days as i32)?,
            micros: (micros as i128).try_into().ok()?,
        })
    }

    /// `None` for the two values that PostgreSQL 17 reads as infinities and earlier versions as numbers.
    pub(super) fn to_finite(self) -> Option<Interval> {
        match (self.months, self.days, self.micros) {
            (i32::MIN, i32::MIN, i64::MIN) | (i32::MAX, i32::MAX, i64::MAX) => None,
            _ => Some(self),
        }
    }

    /// Writes the `postgres` style, such as `-1 years +2 days 03:00:00`. A part that follows a negative one has a sign.
    pub(super) fn write_text(self, out: &mut Vec<u8>) {
        let start = out.len();
        let mut after_negative = false;
        let mut begin_part = |negative: bool, out: &mut Vec<u8>| {
            if out.len() > start {
                out.push(b' ');
            }
            if negative || after_negative {
                out.push(if negative { b'-' } else { b'+' });
            }
            after_negative = negative;
        };
        for (count, unit) in [(self.months / 12, " year"), (self.months % 12, " mon"), (self.days, " day")] {
            if count != 0 {
                begin_part(count < 0, out);
                out.extend_from_slice(itoa::Buffer::new().format(count.unsigned_abs()).as_bytes());
                out.extend_from_slice(unit.as_bytes());
                out.extend((count != 1).then_some(b's'));
            }
        }
        if self.micros != 0 || out.len() == start {
            begin_part(self.micros < 0, out);
            write_time(self.micros.unsigned_abs(), out);
        }
    }

    /// Signs every part, because under the `sql_standard` style a lone leading minus covers them all.
    pub(super) fn write_portable(self, out: &mut Vec<u8>) {
        let sign = if self.micros < 0 { '-' } else { '+' };
        out.extend_from_slice(format!("{:+} mons {:+} days {sign}", self.months, self.days).as_bytes());
        write_time(self.micros.unsigned_abs(), out);
    }
}
