//! Seeded property tests of values. The end-to-end tests compare the same operations with PostgreSQL.

use std::cmp::Ordering;

use fastrand::Rng;

use super::{FormatSettings, Interval, Numeric, Operator, Type, Value, apply_arithmetic, decode_i64, encode_i64};

const CASES_PER_TYPE: usize = 500;

/// A value of `ty` that is not NULL. Magnitudes are spread over the whole range, and special values are frequent.
pub(crate) fn generate_value(rng: &mut Rng, ty: Type) -> Value {
    let (integer, is_special) = (rng.i64(..) >> rng.u32(0..64), rng.u8(..8) == 0);
    let special_float = [0.0, -0.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY][rng.usize(..5)];
    match ty {
        Type::Bool => Value::Bool(rng.bool()),
        Type::Int2 => Value::Int((integer as i16).into()),
        Type::Int4 => Value::Int((integer as i32).into()),
        Type::Int8 => Value::Int(integer),
        Type::Numeric if is_special => {
            Value::Numeric(["NaN", "Infinity", "-Infinity", "1e45", "0.000"][rng.usize(..5)].parse().unwrap())
        }
        Type::Numeric => Value::Numeric(Numeric::from_scaled(integer.into(), rng.u32(..12))),
        Type::Float4 | Type::Float8 if is_special => Value::Float(special_float),
        Type::Float4 => Value::Float((integer as f32 / 7.0).into()),
        Type::Float8 => Value::Float(integer as f64 / 7.0),
        Type::Text | Type::Varchar | Type::Bpchar | Type::Enum(_) => Value::Text(format!("é'{integer}").into()),
        Type::Uuid => Value::Uuid(rng.u128(..).to_be_bytes()),
        Type::Date if is_special => Value::Date(if rng.bool() { i32::MIN } else { i32::MAX }),
        Type::Date => Value::Date(rng.i32(-700_000..2_000_000)),
        Type::Time => Value::Time(rng.i64(0..86_400_000_000)),
        Type::Timestamp | Type::Timestamptz => Value::Timestamp(integer >> 8),
        Type::Interval => {
            Value::Interval(Interval { months: rng.i32(-30..30), days: rng.i32(-70..70), micros: integer >> 20 })
        }
    }
}

fn for_each_value(mut check: impl FnMut(&mut Rng, Type, Value)) {
    let mut rng = Rng::with_seed(1);
    for ty in Type::BUILT_IN.into_iter().flat_map(|ty| [ty; CASES_PER_TYPE]) {
        let value = generate_value(&mut rng, ty);
        check(&mut rng, ty, value);
    }
}

#[test]
fn the_binary_form_reads_back_identically() {
    for_each_value(|_, ty, value| {
        let mut bytes = Vec::new();
        value.write_binary(ty, &mut bytes);
        assert_eq!(Value::from_binary(ty, &bytes), Some(value), "{ty:?}");
    });
}

#[test]
fn the_text_form_reads_back_identically_where_it_is_parsed_locally() {
    let mut parsed_count = 0;
    for_each_value(|_, ty, value| {
        if let Some(parsed) = Value::parse(ty, &value.to_portable_text(ty), &FormatSettings::default()) {
            assert_eq!(parsed, value, "{ty:?}");
            parsed_count += 1;
        }
    });
    assert!(parsed_count > 13 * CASES_PER_TYPE, "only {parsed_count} values were parsed");
}

#[test]
fn arbitrary_bytes_are_read_or_refused_without_a_panic() {
    for_each_value(|rng, ty, value| {
        let mut bytes = Vec::new();
        value.write_binary(ty, &mut bytes);
        let index = rng.usize(..bytes.len());
        bytes[index] = rng.u8(..);
        if let Some(read) = Value::from_binary(ty, &bytes) {
            assert!(!read.to_portable_text(ty).is_empty(), "{ty:?}: {read:?}");
        }
    });
}

#[test]
fn comparison_is_antisymmetric_and_agrees_with_the_integer_encoding() {
    for_each_value(|rng, ty, left| {
        let right = generate_value(rng, ty);
        assert_eq!(left.compare(&right), right.compare(&left).map(Ordering::reverse), "{left:?}, {right:?}");
        if let (Some(left_code), Some(right_code)) = (encode_i64(&left), encode_i64(&right)) {
            assert_eq!(decode_i64(left_code, ty), left);
            // The encoding tells -0 from 0, which compare as equal.
            assert!(
                [Some(left_code.cmp(&right_code)), Some(Ordering::Equal)].contains(&left.compare(&right)),
                "{left:?}, {right:?}"
            );
        }
    });
}

#[test]
fn integer_arithmetic_fails_exactly_on_overflow_and_division_by_zero() {
    type CheckedOperation = fn(i32, i32) -> Option<i32>;
    let operations: [(Operator, CheckedOperation); 4] = [
        (Operator::Add, i32::checked_add),
        (Operator::Subtract, i32::checked_sub),
        (Operator::Multiply, i32::checked_mul),
        (Operator::Divide, i32::checked_div),
    ];
    let operands = [i32::MIN, -46_341, -7, -1, 0, 1, 2, 46_341, i32::MAX];
    for (operator, operation) in operations {
        for (left, right) in operands.into_iter().flat_map(|left| operands.map(|right| (left, right))) {
            let result = apply_arithmetic(operator, &Value::Int(left.into()), &Value::Int(right.into()), Type::Int4);
            assert_eq!(result, operation(left, right).map(|it| Value::Int(it.into())), "{left} {operator:?} {right}");
        }
    }
}

#[test]
fn numeric_arithmetic_is_exact_and_keeps_the_greater_scale() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..CASES_PER_TYPE {
        let [Value::Numeric(a), Value::Numeric(b), Value::Numeric(c)] =
            [(); 3].map(|()| generate_value(&mut rng, Type::Numeric))
        else {
            unreachable!()
        };
        if [&a, &b, &c].iter().all(|number| number.is_finite()) {
            let compare = |left: Numeric, right: Numeric| Value::Numeric(left).compare(&Value::Numeric(right));
            assert_eq!(a.add(&b).scale(), a.scale().max(b.scale()));
            assert_eq!(compare(a.add(&b).sub(&b), a.clone()), Some(Ordering::Equal));
            assert_eq!(compare(a.add(&b).mul(&c), a.mul(&c).add(&b.mul(&c))), Some(Ordering::Equal));
        }
    }
}
