//! Parses literals and text-format parameters.
//!
//! Only input that PostgreSQL accepts with the same meaning under every setting and version is parsed. `01/02/2013`,
//! `today` and `1_000` are valid under some of them, so they are neither parsed nor reported as errors: the caller
//! evaluates them upstream.

use std::ops::RangeInclusive;
use std::str::FromStr;

use num_traits::Float;

use super::arithmetic::check_float_range;
use super::datetime::{CivilDate, DATE_RANGE, MICROS_PER_DAY, MICROS_PER_SECOND, TIMESTAMP_RANGE};
use super::{FormatSettings, Type, Value};

impl Value {
    /// Reads `text` as a value of `ty`. Always `None` for an enum, whose labels are not known here, and an interval.
    pub fn parse(ty: Type, text: &str, format: &FormatSettings) -> Option<Value> {
        let trimmed = text.trim_ascii();
        match ty {
            Type::Text | Type::Varchar | Type::Bpchar => Value::from_binary(ty, text.as_bytes()),
            Type::Bool => parse_bool(trimmed).map(Value::Bool),
            Type::Int2 | Type::Int4 | Type::Int8 => Value::from_integer(trimmed.parse::<i64>().ok()?.into(), ty),
            Type::Numeric => trimmed.parse().ok().map(Value::Numeric),
            Type::Float4 => parse_float::<f32>(trimmed).map(|number| Value::Float(number.into())),
            Type::Float8 => parse_float(trimmed).map(Value::Float),
            Type::Uuid => parse_uuid(text).map(Value::Uuid),
            Type::Date => parse_date(trimmed).map(Value::Date),
            Type::Time => parse_time(trimmed).map(Value::Time),
            Type::Timestamp | Type::Timestamptz => parse_timestamp(trimmed, ty, format).map(Value::Timestamp),
            Type::Enum(_) | Type::Interval => None,
        }
    }
}

/// PostgreSQL's reading of a boolean, without white space around it.
pub fn parse_bool(text: &str) -> Option<bool> {
    let text = text.to_ascii_lowercase();
    let is_prefix = |words: [&str; 4]| !matches!(&*text, "" | "o") && words.iter().any(|word| word.starts_with(&text));
    let truth = is_prefix(["true", "yes", "on", "1"]);
    (truth || is_prefix(["false", "no", "off", "0"])).then_some(truth)
}

pub(super) fn parse_float<F: Float + FromStr>(text: &str) -> Option<F> {
    let mantissa = text.split(['e', 'E']).next()?;
    let has_nonzero_digit = mantissa.bytes().any(|byte| matches!(byte, b'1'..=b'9'));
    check_float_range(text.parse().ok()?, !has_nonzero_digit, !has_nonzero_digit)
}

fn parse_uuid(text: &str) -> Option<[u8; 16]> {
    let hyphenated = text.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    if !hyphenated && text.len() != 32 {
        return None;
    }
    let mut digits = text.chars().filter(|&c| !(hyphenated && c == '-'));
    digits.try_fold(0, |bits, digit| Some(bits << 4 | u128::from(digit.to_digit(16)?))).map(u128::to_be_bytes)
}

/// `Some(true)` for `infinity` and `Some(false)` for `-infinity`.
fn parse_infinity(text: &str) -> Option<bool> {
    text.strip_prefix('-').unwrap_or(text).eq_ignore_ascii_case("infinity").then(|| !text.starts_with('-'))
}

fn parse_date(text: &str) -> Option<i32> {
    match parse_infinity(text) {
        Some(positive) => Some(if positive { i32::MAX } else { i32::MIN }),
        None => DateTimeParts::parse(text)?.days.try_into().ok().filter(|days| DATE_RANGE.contains(days)),
    }
}

fn parse_time(text: &str) -> Option<i64> {
    let mut reader = DateTimeParser(text);
    reader.parse_time_of_day().filter(|_| reader.0.is_empty())
}

fn parse_timestamp(text: &str, ty: Type, format: &FormatSettings) -> Option<i64> {
    if let Some(positive) = parse_infinity(text) {
        return Some(if positive { i64::MAX } else { i64::MIN });
    }
    let parts = DateTimeParts::parse(text).filter(|parts| parts.days >= DATE_RANGE.start.into())?;
    let local = parts.days.checked_mul(MICROS_PER_DAY)?.checked_add(parts.micros)?;
    let offset = match (ty, parts.offset) {
        (Type::Timestamptz, Some(offset)) => offset,
        (Type::Timestamptz, None) => format.zone.as_ref()?.offset_of_local(local)?.into(),
        _ => 0,
    };
    local.checked_sub(offset * MICROS_PER_SECOND).filter(|micros| TIMESTAMP_RANGE.contains(micros))
}

/// `2013-01-05`, then optionally a time, an offset and `BC`. A type ignores the parts that it does not have.
struct DateTimeParts {
    days: i64,
    micros: i64,
    offset: Option<i64>,
}

impl DateTimeParts {
    fn parse(text: &str) -> Option<DateTimeParts> {
        let bc_text = text.strip_suffix(" BC");
        let mut reader = DateTimeParser(bc_text.unwrap_or(text));
        // With four digits or more, the year comes first under every `DateStyle`.
        let year = reader.parse_number(4..=7).filter(|&year| year > 0)?;
        let month = reader.consume("-")?.parse_number(1..=2)?;
        let day = reader.consume("-")?.parse_number(1..=2)?;
        let days = CivilDate { year: if bc_text.is_some() { 1 - year } else { year }, month, day }.to_days()?;

        let mut parts = DateTimeParts { days, micros: 0, offset: None };
        if reader.0.is_empty() {
            return Some(parts);
        }
        if reader.consume("T").is_some() || reader.consume(" ")?.0.starts_with(|c: char| c.is_ascii_digit()) {
            parts.micros = reader.parse_time_of_day()?;
            reader.consume(" ");
        }
        if !reader.0.is_empty() {
            parts.offset = Some(reader.parse_offset()?);
        }
        reader.0.is_empty().then_some(parts)
    }
}

/// The text that is still to be read.
struct DateTimeParser<'a>(&'a str);

impl DateTimeParser<'_> {
    fn consume(&mut self, prefix: &str) -> Option<&mut Self> {
        self.0 = self.0.strip_prefix(prefix)?;
        Some(self)
    }

    fn parse_number(&mut self, lengths: RangeInclusive<usize>) -> Option<i64> {
        let (digits, rest) = self.0.split_at(self.0.bytes().take_while(u8::is_ascii_digit).count());
        self.0 = rest;
        digits.parse().ok().filter(|_| lengths.contains(&digits.len()))
    }

    /// Minutes or seconds.
    fn parse_base60_field(&mut self) -> Option<i64> {
        self.parse_number(2..=2).filter(|&count| count < 60)
    }

    /// `HH:MM[:SS[.ffffff]]`, in microseconds.
    fn parse_time_of_day(&mut self) -> Option<i64> {
        let hours = self.parse_number(1..=2).filter(|&hours| hours < 24)?;
        let mut micros = (hours * 60 + self.consume(":")?.parse_base60_field()?) * 60 * MICROS_PER_SECOND;
        if self.consume(":").is_some() {
            micros += self.parse_base60_field()? * MICROS_PER_SECOND;
            if self.consume(".").is_some() {
                let before = self.0.len();
                let nanos = self.parse_number(1..=9)? * 10i64.pow((9 + self.0.len() - before) as u32);
                micros += (nanos % 1000 == 0).then_some(nanos / 1000)?;
            }
        }
        Some(micros)
    }

    /// `Z` or `±HH[:MM[:SS]]`, in seconds east of Greenwich.
    fn parse_offset(&mut self) -> Option<i64> {
        if self.consume("Z").is_some() {
            return Some(0);
        }
        let sign = if self.consume("-").is_some() { -1 } else { self.consume("+").map(|_| 1)? };
        let mut seconds = 3600 * self.parse_number(1..=2).filter(|&hours| hours < 16)?;
        for unit in [60, 1] {
            if self.consume(":").is_some() {
                seconds += unit * self.parse_base60_field()?;
            }
        }
        Some(sign * seconds)
    }
}
