//! Arithmetic on `numeric`. Each operation tries 128 bits first and falls back to big integers.

use num_bigint::BigInt;
use num_integer::Integer;
use num_traits::Signed;

use super::{MAX_SCALE, Numeric, Repr, pow10_big};

/// The most digits that PostgreSQL keeps before the point.
const MAX_WHOLE_DIGITS: u32 = 131_072;

impl Numeric {
    pub fn negate(&self) -> Numeric {
        self.mul(&Numeric::from(-1))
    }

    pub fn add(&self, other: &Numeric) -> Numeric {
        match (self.is_finite(), other.is_finite()) {
            (true, true) => self.apply_at_common_scale(other, i128::checked_add, |left, right| left + right),
            (true, false) => other.clone(),
            (false, false) if self != other => Numeric::NAN,
            (false, _) => self.clone(),
        }
    }

    pub fn sub(&self, other: &Numeric) -> Numeric {
        self.add(&other.negate())
    }

    pub fn mul(&self, other: &Numeric) -> Numeric {
        if !(self.is_finite() && other.is_finite()) {
            return infinity_with_sign(self.signum() * other.signum());
        }
        let scale = self.scale() + other.scale();
        let product = match (&self.0, &other.0) {
            (Repr::Small(left, _), Repr::Small(right, _)) if let Some(product) = left.checked_mul(*right) => {
                Numeric::from_scaled(product, scale)
            }
            _ => Numeric::from_big(
                self.to_big_coefficient(self.scale()) * other.to_big_coefficient(other.scale()),
                scale,
            ),
        };
        if scale > MAX_SCALE { product.round(MAX_SCALE as i32) } else { product }
    }

    /// The quotient at PostgreSQL's result scale. `None` for a zero divisor.
    pub fn div(&self, other: &Numeric) -> Option<Numeric> {
        if self.is_nan() || other.is_nan() {
            return Some(Numeric::NAN);
        }
        if other.signum() == 0 {
            return None;
        }
        Some(match (self.is_finite(), other.is_finite()) {
            (true, true) => self.div_to_scale(other, self.select_quotient_scale(other)),
            (true, false) => Numeric::from(0),
            (false, true) => infinity_with_sign(self.signum() * other.signum()),
            (false, false) => Numeric::NAN,
        })
    }

    /// The remainder, with the dividend's sign. `None` for a zero divisor.
    pub fn rem(&self, other: &Numeric) -> Option<Numeric> {
        if self.is_nan() || other.is_nan() {
            return Some(Numeric::NAN);
        }
        if other.signum() == 0 {
            return None;
        }
        Some(match (self.is_finite(), other.is_finite()) {
            (true, true) => self.apply_at_common_scale(other, i128::checked_rem, |left, right| left % right),
            (true, false) => self.clone(),
            (false, _) => Numeric::NAN,
        })
    }

    /// SQL's `round(self, digits)`: halves go away from zero, and negative `digits` round before the point.
    ///
    /// PostgreSQL versions disagree on `digits` beyond ±2000.
    pub fn round(&self, digits: i32) -> Numeric {
        if !self.is_finite() {
            return self.clone();
        }
        let digits = digits.clamp(-(MAX_WHOLE_DIGITS as i32 + 1), MAX_SCALE as i32);
        match u32::try_from(digits) {
            Ok(scale) => self.div_to_scale(&Numeric::from(1), scale),
            Err(_) => {
                let unit = Numeric::from_big(pow10_big(digits.unsigned_abs()), 0);
                self.div_to_scale(&unit, 0).mul(&unit)
            }
        }
    }

    /// The square root of a number that is not negative, rounded to that number's own scale, as `stddev` takes it.
    pub fn sqrt(&self) -> Numeric {
        if !self.is_finite() || self.signum() < 0 {
            return Numeric::NAN;
        }
        let doubled = (self.to_big_coefficient(2 * self.scale()) * 4u8).sqrt();
        Numeric::from_big((doubled + 1u8) / 2u8, self.scale())
    }

    /// Whether PostgreSQL can hold this number. It raises an error for a result that it cannot.
    pub fn is_in_range(&self) -> bool {
        match &self.0 {
            // A decimal digit takes more than three bits, so this never accepts too much.
            Repr::Big(coefficient, scale) => coefficient.bits() <= 3 * u64::from(MAX_WHOLE_DIGITS + scale),
            _ => true,
        }
    }

    /// Applies an operation to two finite numbers' coefficients at the larger of their scales.
    fn apply_at_common_scale(
        &self,
        other: &Numeric,
        small: impl Fn(i128, i128) -> Option<i128>,
        big: impl Fn(BigInt, BigInt) -> BigInt,
    ) -> Numeric {
        let scale = self.scale().max(other.scale());
        match self.to_scaled_pair(other, scale).and_then(|(left, right)| small(left, right)) {
            Some(coefficient) => Numeric::from_scaled(coefficient, scale),
            None => Numeric::from_big(big(self.to_big_coefficient(scale), other.to_big_coefficient(scale)), scale),
        }
    }

    /// Divides a finite number by a finite one that is not zero.
    fn div_to_scale(&self, divisor: &Numeric, scale: u32) -> Numeric {
        // Scaling the dividend by `scale` more digits than the divisor leaves the quotient's coefficient.
        let dividend_scale = self.scale().max(divisor.scale() + scale);
        let divisor_scale = dividend_scale - scale;
        match (self.to_scaled(dividend_scale), divisor.to_scaled(divisor_scale)) {
            (Some(left), Some(right)) if left != i128::MIN && right != i128::MIN => {
                Numeric::from_scaled(divide_rounded(left, right), scale)
            }
            _ => Numeric::from_big(
                divide_rounded(self.to_big_coefficient(dividend_scale), divisor.to_big_coefficient(divisor_scale)),
                scale,
            ),
        }
    }

    /// PostgreSQL's `select_div_scale`: at least 16 significant digits, and no fewer places than either input.
    fn select_quotient_scale(&self, divisor: &Numeric) -> u32 {
        let (weight, digit) = self.find_leading_group();
        let (divisor_weight, divisor_digit) = divisor.find_leading_group();
        let quotient_weight = weight - divisor_weight - i64::from(digit <= divisor_digit);
        let significant = (16 - 4 * quotient_weight).clamp(0, 1000) as u32;
        significant.max(self.scale()).max(divisor.scale()).min(1000)
    }

    /// The position and value of the first digit in base 10,000, which is how PostgreSQL stores a number.
    fn find_leading_group(&self) -> (i64, u16) {
        if self.signum() == 0 {
            return (0, 0);
        }
        self.with_digits(|digits| {
            let exponent = digits.len() as i64 - 1 - i64::from(self.scale());
            let width = exponent.rem_euclid(4) as usize + 1;
            let padded = digits.iter().chain(b"000").take(width);
            (exponent.div_euclid(4), padded.fold(0, |group, digit| group * 10 + u16::from(digit - b'0')))
        })
    }
}

/// A product or quotient that involves an infinity or NaN.
fn infinity_with_sign(sign: i8) -> Numeric {
    match sign {
        0 => Numeric::NAN,
        1 => Numeric::INFINITY,
        _ => Numeric::NEGATIVE_INFINITY,
    }
}

/// Divides, with halves going away from zero.
fn divide_rounded<T: Integer + Signed + Clone>(dividend: T, divisor: T) -> T {
    let (quotient, remainder) = dividend.div_rem(&divisor);
    let remainder = remainder.abs();
    if remainder >= divisor.abs() - remainder.clone() {
        quotient + dividend.signum() * divisor.signum()
    } else {
        quotient
    }
}
