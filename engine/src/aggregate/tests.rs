//! Seeded property tests: a measure's result does not depend on how its rows were split into cuboids and segments.

use std::cmp::Ordering;

use fastrand::Rng;

use super::{Accumulator, AggregateSignature, CuboidColumn};
use crate::column::RowSelection;
use crate::model::Function;
use crate::value::tests::generate_value;
use crate::value::{Numeric, Type, Value};

fn merge_all(signature: AggregateSignature, columns: &[(CuboidColumn, usize)]) -> Value {
    let mut accumulator = Accumulator::new(signature, None);
    accumulator.grow(1);
    for (column, row_count) in columns {
        accumulator.merge_rows(column, &RowSelection::Span(0..*row_count), &vec![0; *row_count]);
    }
    accumulator.finish(&[0]).unwrap().remove(0)
}

fn aggregate(signature: AggregateSignature, values: &[Value]) -> Value {
    merge_all(signature, &[(CuboidColumn::from_values(signature, values.to_vec()), values.len())])
}

/// Splits `values` into segments, rolls each up into a few groups, and merges those.
fn aggregate_in_stages(rng: &mut Rng, signature: AggregateSignature, values: &[Value]) -> Value {
    let segments = values.chunks(rng.usize(1..=values.len())).map(|segment| {
        let group_count = rng.usize(1..=segment.len());
        let group_ids: Vec<u32> = (0..segment.len()).map(|row| (row % group_count) as u32).collect();
        let column = CuboidColumn::from_values(signature, segment.to_vec());
        (Accumulator::new(signature, None).roll_up([(&column, &group_ids[..])].into_iter(), group_count), group_count)
    });
    merge_all(signature, &segments.collect::<Vec<_>>())
}

fn for_each_input(types: &[Type], mut check: impl FnMut(&mut Rng, Type, &[Value])) {
    let mut rng = Rng::with_seed(3);
    for &ty in types.iter().flat_map(|ty| [ty; 200]) {
        let values: Vec<_> = (0..rng.usize(1..20))
            .map(|_| if rng.u8(..4) == 0 { Value::Null } else { generate_value(&mut rng, ty) })
            .collect();
        check(&mut rng, ty, &values);
    }
}

#[test]
fn an_exact_sum_equals_the_sum_of_its_terms_in_value_and_scale() {
    for_each_input(&[Type::Int4, Type::Int8, Type::Numeric], |rng, ty, values| {
        let to_numeric = |value: &Value| match value {
            Value::Int(integer) => Some(Numeric::from(*integer)),
            Value::Numeric(number) => Some(number.clone()),
            _ => None,
        };
        let expected = values.iter().filter_map(to_numeric).reduce(|sum, term| sum.add(&term));
        let sum = aggregate_in_stages(rng, AggregateSignature::new(Function::Sum, ty), values);
        assert_eq!(to_numeric(&sum).map(Value::Numeric), expected.map(Value::Numeric), "{values:?}");
    });
}

#[test]
fn a_minimum_or_maximum_is_the_extreme_value() {
    let types = [Type::Int8, Type::Numeric, Type::Float8, Type::Date, Type::Timestamp, Type::Interval];
    for_each_input(&types, |rng, ty, values| {
        let present = || values.iter().filter(|value| !value.is_null());
        let compare = |left: &&Value, right: &&Value| left.compare(right).unwrap();
        for (function, expected) in
            [(Function::Min, present().min_by(compare)), (Function::Max, present().max_by(compare))]
        {
            let result = aggregate_in_stages(rng, AggregateSignature::new(function, ty), values);
            assert!(
                expected.map_or(result.is_null(), |it| it.compare(&result) == Some(Ordering::Equal)),
                "{function:?} of {values:?} is {result:?}"
            );
        }
    });
}

#[test]
fn interval_sums_and_sketches_do_not_depend_on_the_split() {
    for (function, ty) in [(Function::Sum, Type::Interval), (Function::ApproxDistinct, Type::Int8)] {
        for_each_input(&[ty], |rng, ty, values| {
            let signature = AggregateSignature::new(function, ty);
            assert_eq!(aggregate_in_stages(rng, signature, values), aggregate(signature, values), "{values:?}");
        });
    }
}

#[test]
fn a_float_sum_is_within_rounding_error_and_keeps_special_values() {
    for_each_input(&[Type::Float8], |rng, ty, values| {
        let terms =
            || values.iter().filter_map(|value| if let Value::Float(number) = value { Some(*number) } else { None });
        let (expected, magnitude) = (terms().sum::<f64>(), terms().map(f64::abs).sum::<f64>());
        match aggregate_in_stages(rng, AggregateSignature::new(Function::Sum, ty), values) {
            Value::Float(sum) if expected.is_finite() => {
                assert!((sum - expected).abs() <= 1e-14 * magnitude, "{values:?}")
            }
            Value::Float(sum) => assert_eq!(sum.to_string(), expected.to_string(), "{values:?}"),
            _ => assert_eq!(terms().count(), 0),
        }
    });
}
