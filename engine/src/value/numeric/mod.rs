//! PostgreSQL's `numeric`: an integer coefficient and a display scale, so `1.50` is 150 at scale 2.
//!
//! The scale is visible to clients, and every operation selects the same result scale as PostgreSQL's `numeric.c`.
//! Comparison ignores the scale: `1.5` equals `1.50`.

mod math;
mod wire;

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use num_bigint::{BigInt, Sign};
use num_integer::Integer;
use num_traits::ToPrimitive;

pub use self::wire::InvalidNumeric;

/// The most digits that PostgreSQL keeps after the point.
const MAX_SCALE: u32 = 16_383;

/// An exact decimal of any size, NaN or an infinity.
#[derive(Clone, Debug)]
pub struct Numeric(Repr);

#[derive(Clone, Debug)]
enum Repr {
    Small(i128, u32),
    /// Only for a coefficient that does not fit `Small`.
    Big(Arc<BigInt>, u32),
    NegativeInfinity,
    Infinity,
    NaN,
}

impl Numeric {
    pub const NAN: Numeric = Numeric(Repr::NaN);
    pub const INFINITY: Numeric = Numeric(Repr::Infinity);
    pub const NEGATIVE_INFINITY: Numeric = Numeric(Repr::NegativeInfinity);

    /// `coefficient / 10^scale`, shown with `scale` digits after the point.
    pub fn from_scaled(coefficient: i128, scale: u32) -> Numeric {
        Numeric(Repr::Small(coefficient, scale))
    }

    /// This number times `10^scale`, if that is a whole number that fits.
    pub fn to_scaled(&self, scale: u32) -> Option<i128> {
        match self.0 {
            Repr::Small(coefficient, own) if own == scale => Some(coefficient),
            Repr::Small(0, _) => Some(0),
            Repr::Small(coefficient, own) if own < scale => coefficient.checked_mul(pow10_i128(scale - own)?),
            _ if self.scale() <= scale => None,
            _ => {
                let (whole, rest) = self.to_big_coefficient(self.scale()).div_rem(&pow10_big(self.scale() - scale));
                whole.to_i128().filter(|_| rest == BigInt::ZERO)
            }
        }
    }

    /// How many digits are shown after the point.
    pub fn scale(&self) -> u32 {
        match self.0 {
            Repr::Small(_, scale) | Repr::Big(_, scale) => scale,
            _ => 0,
        }
    }

    pub fn is_finite(&self) -> bool {
        matches!(self.0, Repr::Small(..) | Repr::Big(..))
    }

    pub fn is_nan(&self) -> bool {
        matches!(self.0, Repr::NaN)
    }

    /// -1, 0 or 1; 0 for NaN.
    fn signum(&self) -> i8 {
        match &self.0 {
            Repr::Small(coefficient, _) => coefficient.signum() as i8,
            Repr::Big(coefficient, _) if coefficient.sign() == Sign::Minus => -1,
            Repr::Big(..) | Repr::Infinity => 1,
            Repr::NegativeInfinity => -1,
            Repr::NaN => 0,
        }
    }

    fn from_big(coefficient: BigInt, scale: u32) -> Numeric {
        match coefficient.to_i128() {
            Some(small) => Numeric::from_scaled(small, scale),
            None => Numeric(Repr::Big(Arc::new(coefficient), scale)),
        }
    }

    /// The coefficient of a finite number at `scale`, which is at least its own.
    fn to_big_coefficient(&self, scale: u32) -> BigInt {
        match &self.0 {
            Repr::Small(coefficient, own) => pow10_big(scale - own) * coefficient,
            Repr::Big(coefficient, own) => pow10_big(scale - own) * &**coefficient,
            _ => BigInt::ZERO,
        }
    }

    /// Both coefficients at `scale`, when both fit.
    fn to_scaled_pair(&self, other: &Numeric, scale: u32) -> Option<(i128, i128)> {
        self.to_scaled(scale).zip(other.to_scaled(scale))
    }

    /// The order of the kinds of number. PostgreSQL sorts NaN last.
    fn kind_rank(&self) -> u8 {
        match self.0 {
            Repr::NegativeInfinity => 0,
            Repr::Small(..) | Repr::Big(..) => 1,
            Repr::Infinity => 2,
            Repr::NaN => 3,
        }
    }

    /// Hashes the digits as shown, so `1.5` and `1.50` differ.
    pub(super) fn hash_with_scale(&self, state: &mut impl Hasher) {
        match &self.0 {
            Repr::Small(coefficient, scale) => (coefficient, scale).hash(state),
            Repr::Big(coefficient, scale) => (coefficient, scale).hash(state),
            _ => self.kind_rank().hash(state),
        }
    }
}

fn pow10_i128(exponent: u32) -> Option<i128> {
    10i128.checked_pow(exponent)
}

fn pow10_big(exponent: u32) -> BigInt {
    BigInt::from(10).pow(exponent)
}

impl From<i64> for Numeric {
    fn from(integer: i64) -> Numeric {
        Numeric::from_scaled(integer.into(), 0)
    }
}

impl Ord for Numeric {
    fn cmp(&self, other: &Numeric) -> Ordering {
        if !(self.is_finite() && other.is_finite()) {
            return self.kind_rank().cmp(&other.kind_rank());
        }
        let scale = self.scale().max(other.scale());
        match self.to_scaled_pair(other, scale) {
            Some((left, right)) => left.cmp(&right),
            None => self.to_big_coefficient(scale).cmp(&other.to_big_coefficient(scale)),
        }
    }
}

impl PartialOrd for Numeric {
    fn partial_cmp(&self, other: &Numeric) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Numeric {
    fn eq(&self, other: &Numeric) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Numeric {}
