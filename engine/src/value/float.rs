//! The text format of `float4` and `float8`.
//!
//! By default PostgreSQL prints the shortest digit string that parses back to the same float. Ryu's output cannot be
//! used unchanged, because PostgreSQL never selects a decimal exactly halfway between two floats: it prints `1e23` as
//! `9.999999999999999e+22`.

use num_bigint::BigUint;
use num_traits::Float;
use smallvec::SmallVec;

use super::Type;

/// Significant digits, and the power of ten of the first one.
struct Decimal {
    digits: SmallVec<u8, 32>,
    exponent: i32,
}

/// The digits that a type always preserves: C's `FLT_DIG` and `DBL_DIG`.
pub(super) fn get_decimal_precision(ty: Type) -> i32 {
    if ty == Type::Float4 { 6 } else { 15 }
}

pub(super) fn write(value: f64, ty: Type, extra_digits: i32, out: &mut Vec<u8>) {
    if value.is_nan() {
        return out.extend_from_slice(b"NaN");
    }
    if value.is_sign_negative() {
        out.push(b'-');
    }
    let magnitude = value.abs();
    if magnitude.is_infinite() {
        out.extend_from_slice(b"Infinity");
    } else if magnitude == 0.0 {
        out.push(b'0');
    } else if extra_digits > 0 {
        let decimal =
            if ty == Type::Float4 { find_shortest_decimal(magnitude as f32) } else { find_shortest_decimal(magnitude) };
        decimal.write(get_decimal_precision(ty), out);
    } else {
        let precision = (get_decimal_precision(ty) + extra_digits).max(1);
        Decimal::parse(&format!("{magnitude:.*e}", precision as usize - 1)).write(precision, out);
    }
}

fn find_shortest_decimal<F: Float + ryu::Float>(value: F) -> Decimal {
    let (mantissa, exponent, _) = value.integer_decode();
    // A halfway point can be the shortest form only where floats are more than 1 apart and it has 40 digits at most.
    if (1..84).contains(&exponent) {
        return find_shortest_exclusive(mantissa, exponent as u32);
    }
    Decimal::parse(ryu::Buffer::new().format_finite(value))
}

/// The roundest integer that is nearer to `mantissa * 2^exponent` than to either neighbouring float.
fn find_shortest_exclusive(mantissa: u64, exponent: u32) -> Decimal {
    let value = BigUint::from(mantissa) << exponent;
    let half_step = BigUint::from(1u8) << (exponent - 1);
    // Below a power of two, floats are twice as dense.
    let lower_margin = if mantissa.is_power_of_two() && exponent > 1 { &half_step >> 1 } else { half_step.clone() };
    let mut best = value.clone();
    let mut unit = BigUint::from(10u8);
    loop {
        let down = &value % &unit;
        let up = &unit - &down;
        best = match (down < lower_margin, up < half_step) {
            (true, up_fits) if !up_fits || down < up => &value - down,
            (_, true) => &value + up,
            _ => return Decimal::parse(&best.to_string()),
        };
        unit *= 10u8;
    }
}

impl Decimal {
    /// Reads a positive number as Rust and Ryu print it.
    fn parse(text: &str) -> Decimal {
        let (mantissa, exponent) = text.split_once('e').map_or((text, 0), |(m, e)| (m, e.parse().unwrap_or(0)));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let mut digits: SmallVec<_, _> = whole.bytes().chain(fraction.bytes()).skip_while(|&d| d == b'0').collect();
        let exponent = exponent + digits.len() as i32 - fraction.len() as i32 - 1;
        while digits.last() == Some(&b'0') {
            digits.pop();
        }
        Decimal { digits, exponent }
    }

    /// Lays the digits out as C's `%g` does at this precision.
    fn write(&self, precision: i32, out: &mut Vec<u8>) {
        if !(-4..precision).contains(&self.exponent) {
            self.write_with_whole_digits(1, out);
            out.extend_from_slice(if self.exponent < 0 { b"e-" } else { b"e+" });
            super::format::write_padded(self.exponent.unsigned_abs().into(), 2, out);
        } else if self.exponent < 0 {
            out.extend_from_slice(&b"0.000"[..1 + self.exponent.unsigned_abs() as usize]);
            out.extend_from_slice(&self.digits);
        } else {
            self.write_with_whole_digits(self.exponent as usize + 1, out);
        }
    }

    fn write_with_whole_digits(&self, count: usize, out: &mut Vec<u8>) {
        let (whole, fraction) = self.digits.split_at(count.min(self.digits.len()));
        out.extend_from_slice(whole);
        out.resize(out.len() + count - whole.len(), b'0');
        if !fraction.is_empty() {
            out.push(b'.');
            out.extend_from_slice(fraction);
        }
    }
}
