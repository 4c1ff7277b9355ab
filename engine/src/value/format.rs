//! The text form of values, which depends on a session's settings.

use super::zone::{Zone, ZoneRules};
use super::{Type, Value, datetime, float};

/// The settings that decide how a session's values are printed and read.
#[derive(Clone, Debug)]
pub struct FormatSettings {
    iso_dates: bool,
    postgres_intervals: bool,
    extra_float_digits: Option<i32>,
    pub(super) zone: Option<Zone>,
}

impl Default for FormatSettings {
    /// PostgreSQL's default styles, in UTC.
    fn default() -> FormatSettings {
        FormatSettings { iso_dates: true, postgres_intervals: true, extra_float_digits: Some(1), zone: Some(Zone::UTC) }
    }
}

impl FormatSettings {
    /// Takes each setting as `current_setting` gives it. A named time zone also needs [`FormatSettings::with_zone_rules`].
    pub fn new(date_style: &str, time_zone: &str, interval_style: &str, extra_float_digits: &str) -> FormatSettings {
        FormatSettings {
            iso_dates: date_style.starts_with("ISO"),
            postgres_intervals: interval_style == "postgres",
            extra_float_digits: extra_float_digits.parse::<i8>().ok().map(i32::from),
            zone: Zone::parse_fixed(time_zone),
        }
    }

    /// Whether it knows the offsets of its time zone.
    pub fn has_zone(&self) -> bool {
        self.zone.is_some()
    }

    pub fn with_zone_rules(self, rules: ZoneRules) -> FormatSettings {
        FormatSettings { zone: Some(Zone::Named(rules.0)), ..self }
    }

    /// A date or a timestamp without a zone as a `timestamptz`, unless the clocks skipped that time or showed it twice.
    pub fn to_instant(&self, local: &Value) -> Option<Value> {
        let micros = match local {
            Value::Date(days) => i64::from(*days).checked_mul(datetime::MICROS_PER_DAY)?,
            Value::Timestamp(micros) => *micros,
            _ => return None,
        };
        let offset = self.zone.as_ref()?.offset_of_local(micros)?;
        is_finite(micros).then(|| Value::Timestamp(micros - i64::from(offset) * datetime::MICROS_PER_SECOND))
    }

    /// A `timestamptz` as the clocks showed it, if they were not changed within a day of it. Only then do local times
    /// compare with the result as their instants compare with the original.
    pub fn to_unambiguous_local(&self, instant: &Value) -> Option<Value> {
        let (&Value::Timestamp(micros), Some(zone)) = (instant, &self.zone) else { return None };
        let offset = |days: i64| zone.offset_at(micros.checked_add(days * datetime::MICROS_PER_DAY)?);
        let stable_offset =
            offset(0).filter(|&now| is_finite(micros) && offset(-1) == Some(now) && offset(1) == Some(now))?;
        Some(Value::Timestamp(micros + i64::from(stable_offset) * datetime::MICROS_PER_SECOND))
    }

    /// Whether values of this type can be printed under these settings.
    pub fn supports(&self, ty: Type) -> bool {
        match ty {
            Type::Float4 | Type::Float8 => self.extra_float_digits.is_some(),
            Type::Date | Type::Timestamp => self.iso_dates,
            Type::Timestamptz => self.iso_dates && self.zone.is_some(),
            Type::Interval => self.postgres_intervals,
            _ => true,
        }
    }

    /// Appends the text that PostgreSQL would send. NULL appends nothing.
    ///
    /// `None`, with nothing appended, when we cannot be sure to match it: the type is not [supported](Self::supports),
    /// or the value is past the year 9999 in a named zone.
    pub fn write_text(&self, value: &Value, ty: Type, out: &mut Vec<u8>) -> Option<()> {
        match value {
            Value::Null => {}
            Value::Bool(truth) => out.push(if *truth { b't' } else { b'f' }),
            Value::Int(integer) => out.extend_from_slice(itoa::Buffer::new().format(*integer).as_bytes()),
            Value::Float(number) => float::write(*number, ty, self.extra_float_digits?, out),
            Value::Numeric(number) => number.write_text(out),
            Value::Text(text) => out.extend_from_slice(text.as_bytes()),
            Value::Uuid(bytes) => write_uuid(bytes, out),
            Value::Time(micros) => datetime::write_time(micros.unsigned_abs(), out),
            Value::Date(_) | Value::Timestamp(_) | Value::Interval(_) if !self.supports(ty) => return None,
            Value::Date(days) => datetime::write_date(*days, out),
            Value::Timestamp(micros) => {
                datetime::write_timestamp(*micros, self.zone.as_ref().filter(|_| ty == Type::Timestamptz), out)?;
            }
            Value::Interval(interval) => interval.to_finite()?.write_text(out),
        }
        Some(())
    }
}

/// Far from both infinities, so that an offset can be added.
fn is_finite(micros: i64) -> bool {
    micros.unsigned_abs() < i64::MAX as u64 / 2
}

impl Value {
    /// Text that PostgreSQL reads back as this value under every setting. It is not quoted, and is empty for NULL.
    pub fn to_portable_text(&self, ty: Type) -> String {
        let mut text = Vec::new();
        match self {
            Value::Interval(interval) => interval.write_portable(&mut text),
            // The default format declines only intervals.
            _ => FormatSettings::default().write_text(self, ty, &mut text).unwrap_or_default(),
        }
        String::from_utf8_lossy(&text).into_owned()
    }
}

/// Writes a number with leading zeros up to `width`.
pub(super) fn write_padded(number: u64, width: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number).as_bytes();
    out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits);
}

fn write_uuid(bytes: &[u8; 16], out: &mut Vec<u8>) {
    for (index, byte) in bytes.iter().enumerate() {
        if matches!(index, 4 | 6 | 8 | 10) {
            out.push(b'-');
        }
        out.extend([byte >> 4, byte & 15].map(|nibble| b"0123456789abcdef"[usize::from(nibble)]));
    }
}
