//! The text and binary forms of `numeric`.

use std::fmt;
use std::str::FromStr;

use num_bigint::BigInt;

use super::{MAX_SCALE, Numeric, Repr, pow10_big, pow10_i128};

// The sign word of the binary form.
const POSITIVE: u16 = 0x0000;
const NEGATIVE: u16 = 0x4000;
const NAN: u16 = 0xC000;
const INFINITY: u16 = 0xD000;
const NEGATIVE_INFINITY: u16 = 0xF000;

/// The most digits, and the largest exponent, that we read from text. Longer numbers are left to PostgreSQL.
const MAX_TEXT_DIGITS: usize = 1000;

/// The text is not a number in a spelling that every PostgreSQL version reads alike.
#[derive(Debug, thiserror::Error)]
#[error("invalid input syntax for type numeric")]
pub struct InvalidNumeric;

impl Numeric {
    /// Passes the decimal digits of the coefficient's magnitude.
    pub(super) fn with_digits<T>(&self, read: impl FnOnce(&[u8]) -> T) -> T {
        match &self.0 {
            Repr::Small(coefficient, _) => read(itoa::Buffer::new().format(coefficient.unsigned_abs()).as_bytes()),
            Repr::Big(coefficient, _) => read(coefficient.magnitude().to_string().as_bytes()),
            _ => read(b"0"),
        }
    }

    pub(crate) fn write_text(&self, out: &mut Vec<u8>) {
        if self.signum() < 0 {
            out.push(b'-');
        }
        if !self.is_finite() {
            return out.extend_from_slice(if self.is_nan() { b"NaN" } else { b"Infinity" });
        }
        let scale = self.scale() as usize;
        self.with_digits(|digits| {
            let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
            out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
            if scale > 0 {
                out.push(b'.');
                out.resize(out.len() + scale - fraction.len(), b'0');
                out.extend_from_slice(fraction);
            }
        });
    }

    /// Writes the count of base-10,000 digits, the first one's weight, the sign, the scale and the digits.
    pub(crate) fn write_binary(&self, out: &mut Vec<u8>) {
        let mut put = |word: u16| out.extend_from_slice(&word.to_be_bytes());
        // An infinity's scale is 32 because `numeric_send` reads it from bits that the sign word also uses.
        let (sign, scale) = match self.0 {
            Repr::NaN => (NAN, 0),
            Repr::Infinity => (INFINITY, 32),
            Repr::NegativeInfinity => (NEGATIVE_INFINITY, 32),
            _ => (if self.signum() < 0 { NEGATIVE } else { POSITIVE }, self.scale() as u16),
        };
        self.with_digits(|digits| {
            let Some(last) = digits.iter().rposition(|&digit| digit != b'0') else {
                return [0, 0, sign, scale].into_iter().for_each(put);
            };
            let exponent = digits.len() as i64 - 1 - i64::from(scale);
            let leading_zeros = 3 - exponent.rem_euclid(4) as usize;
            let groups = (leading_zeros + last) / 4 + 1;
            [groups as u16, exponent.div_euclid(4) as u16, sign, scale].into_iter().for_each(&mut put);
            let mut padded = b"000"[..leading_zeros].iter().chain(digits).chain(b"000");
            for _ in 0..groups {
                put(padded.by_ref().take(4).fold(0, |group, digit| group * 10 + u16::from(digit - b'0')));
            }
        });
    }

    pub(crate) fn from_binary(bytes: &[u8]) -> Option<Numeric> {
        let (words, []) = bytes.as_chunks::<2>() else { return None };
        let (header, groups) = words.split_first_chunk::<4>()?;
        let [count, weight, sign, scale] = header.map(u16::from_be_bytes);
        let groups = groups.iter().map(|&group| u16::from_be_bytes(group));
        let scale = u32::from(scale);
        if groups.len() != usize::from(count) || scale > MAX_SCALE || groups.clone().any(|group| group > 9999) {
            return None;
        }
        let signum = match sign {
            POSITIVE => 1,
            NEGATIVE => -1,
            NAN => return Some(Numeric::NAN),
            INFINITY => return Some(Numeric::INFINITY),
            NEGATIVE_INFINITY => return Some(Numeric::NEGATIVE_INFINITY),
            _ => return None,
        };
        // The power of ten that turns the digits, read as one integer, into the coefficient. Like PostgreSQL, we
        // cut off digits that the scale would hide.
        let shift = 4 * (i32::from(weight as i16) + 1 - i32::from(count)) + scale as i32;
        if let Some(magnitude) = decode_i128_magnitude(groups.clone(), shift) {
            return Some(Numeric::from_scaled(signum * magnitude, scale));
        }
        let digits = groups.fold(BigInt::ZERO, |digits, group| digits * 10_000 + group) * signum;
        let power = pow10_big(shift.unsigned_abs());
        Some(Numeric::from_big(if shift < 0 { digits / power } else { digits * power }, scale))
    }
}

fn decode_i128_magnitude(groups: impl ExactSizeIterator<Item = u16>, shift: i32) -> Option<i128> {
    if groups.len() > 9 {
        return None;
    }
    let digits = groups.fold(0, |digits, group| digits * 10_000 + i128::from(group));
    let power = pow10_i128(shift.unsigned_abs())?;
    if shift < 0 { Some(digits / power) } else { digits.checked_mul(power) }
}

impl fmt::Display for Numeric {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut text = Vec::new();
        self.write_text(&mut text);
        formatter.write_str(&String::from_utf8_lossy(&text))
    }
}

impl FromStr for Numeric {
    type Err = InvalidNumeric;

    fn from_str(text: &str) -> Result<Numeric, InvalidNumeric> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let magnitude = if text.eq_ignore_ascii_case("nan") {
            Numeric::NAN
        } else if unsigned.eq_ignore_ascii_case("infinity") || unsigned.eq_ignore_ascii_case("inf") {
            Numeric::INFINITY
        } else {
            parse_unsigned(unsigned).ok_or(InvalidNumeric)?
        };
        Ok(if text.starts_with('-') { magnitude.negate() } else { magnitude })
    }
}

fn parse_unsigned(text: &str) -> Option<Numeric> {
    let (mantissa, exponent) = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, exponent.parse::<i16>().ok()?),
        None => (text, 0),
    };
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = whole.bytes().chain(fraction.bytes());
    let count = whole.len() + fraction.len();
    if !(1..=MAX_TEXT_DIGITS).contains(&count)
        || usize::from(exponent.unsigned_abs()) > MAX_TEXT_DIGITS
        || !digits.clone().all(|digit| digit.is_ascii_digit())
    {
        return None;
    }
    let scale = fraction.len() as i32 - i32::from(exponent);
    if count <= 38 && scale >= 0 {
        let coefficient = digits.fold(0, |sum, digit| sum * 10 + i128::from(digit - b'0'));
        return Some(Numeric::from_scaled(coefficient, scale as u32));
    }
    let coefficient = digits.fold(BigInt::ZERO, |sum, digit| sum * 10 + (digit - b'0'));
    Some(Numeric::from_big(coefficient * pow10_big(scale.min(0).unsigned_abs()), scale.max(0) as u32))
}
