//! Dates, times and timestamps in the ISO style, on the proleptic Gregorian calendar.
//!
//! PostgreSQL's dates range from 4714 BC to the year 5,874,897, which exceeds the range of date libraries, so this
//! module implements the calendar arithmetic. Years are astronomical: year 0 is 1 BC.

use std::ops::Range;

use super::format::write_padded;
use super::zone::Zone;

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;

/// The finite values that PostgreSQL accepts.
pub(super) const DATE_RANGE: Range<i32> = -2_451_545..2_145_031_949;
pub const TIMESTAMP_RANGE: Range<i64> = -211_813_488_000_000_000..9_223_371_331_200_000_000;

const DAYS_PER_400_YEARS: i64 = 146_097;
/// Counting years from March puts the leap day last. This is 2000-03-01, which also starts a 400-year cycle.
const MARCH_2000: i64 = 60;

/// A day on the calendar.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct CivilDate {
    pub year: i64,
    pub month: i64,
    pub day: i64,
}

impl CivilDate {
    pub fn from_days(days: i64) -> CivilDate {
        let cycle = (days - MARCH_2000).div_euclid(DAYS_PER_400_YEARS);
        let day_of_cycle = (days - MARCH_2000).rem_euclid(DAYS_PER_400_YEARS);
        let year = (day_of_cycle - day_of_cycle / 1460 + day_of_cycle / 36_524 - day_of_cycle / 146_096) / 365;
        let day_of_year = day_of_cycle - (365 * year + year / 4 - year / 100);
        let months = (5 * day_of_year + 2) / 153;
        CivilDate {
            year: 2000 + 400 * cycle + year + i64::from(months >= 10),
            month: (months + 2) % 12 + 1,
            day: day_of_year - (153 * months + 2) / 5 + 1,
        }
    }

    /// Days since 2000-01-01, or `None` if the calendar has no such day.
    pub fn to_days(self) -> Option<i64> {
        let years = self.year - 2000 - i64::from(self.month <= 2);
        let year = years.rem_euclid(400);
        let day_of_year = (153 * ((self.month + 9) % 12) + 2) / 5 + self.day - 1;
        let day_of_cycle = 365 * year + year / 4 - year / 100 + day_of_year;
        let days = MARCH_2000 + years.div_euclid(400) * DAYS_PER_400_YEARS + day_of_cycle;
        (CivilDate::from_days(days) == self).then_some(days)
    }

    fn write(self, out: &mut Vec<u8>) {
        write_padded(if self.year > 0 { self.year } else { 1 - self.year } as u64, 4, out);
        write_field(b'-', self.month as u64, out);
        write_field(b'-', self.day as u64, out);
    }

    fn write_era(self, out: &mut Vec<u8>) {
        if self.year <= 0 {
            out.extend_from_slice(b" BC");
        }
    }
}

pub(super) fn write_date(days: i32, out: &mut Vec<u8>) {
    if days == i32::MIN || days == i32::MAX {
        return write_infinity(days < 0, out);
    }
    let date = CivilDate::from_days(days.into());
    date.write(out);
    date.write_era(out);
}

/// Writes `HH:MM:SS` and any fraction. The hours may pass 24.
pub(super) fn write_time(micros: u64, out: &mut Vec<u8>) {
    let (seconds, fraction) = (micros / MICROS_PER_SECOND as u64, micros % MICROS_PER_SECOND as u64);
    write_padded(seconds / 3600, 2, out);
    write_field(b':', seconds / 60 % 60, out);
    write_field(b':', seconds % 60, out);
    if fraction != 0 {
        out.push(b'.');
        write_padded(fraction, 6, out);
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
}

/// Writes a `timestamp`, or with a zone a `timestamptz`. Writes nothing if the zone's offset then is not known.
pub(super) fn write_timestamp(micros: i64, zone: Option<&Zone>, out: &mut Vec<u8>) -> Option<()> {
    if micros == i64::MIN || micros == i64::MAX {
        write_infinity(micros < 0, out);
        return Some(());
    }
    let offset = zone.map_or(Some(0), |zone| zone.offset_at(micros))?;
    let local = micros.checked_add(i64::from(offset) * MICROS_PER_SECOND)?;
    let date = CivilDate::from_days(local.div_euclid(MICROS_PER_DAY));
    date.write(out);
    out.push(b' ');
    write_time(local.rem_euclid(MICROS_PER_DAY) as u64, out);
    if zone.is_some() {
        write_offset(offset, out);
    }
    date.write_era(out);
    Some(())
}

fn write_offset(offset: i32, out: &mut Vec<u8>) {
    let seconds = u64::from(offset.unsigned_abs());
    out.push(if offset < 0 { b'-' } else { b'+' });
    write_padded(seconds / 3600, 2, out);
    if seconds % 3600 != 0 {
        write_field(b':', seconds / 60 % 60, out);
    }
    if seconds % 60 != 0 {
        write_field(b':', seconds % 60, out);
    }
}

fn write_infinity(negative: bool, out: &mut Vec<u8>) {
    out.extend_from_slice(if negative { b"-infinity" } else { b"infinity" });
}

/// Writes a separator and a number below 100.
fn write_field(separator: u8, number: u64, out: &mut Vec<u8>) {
    out.extend_from_slice(&[separator, b'0' + (number / 10) as u8, b'0' + (number % 10) as u8]);
}
