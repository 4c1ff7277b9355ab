//! Converts a cuboid's columns to and from Arrow arrays. Dictionary codes are stored as their decoded values.

use std::sync::Arc;

use arrow_array::builder::LargeBinaryBuilder;
use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal64Type, Float64Type, UInt32Type};
use arrow_array::{
    Array, ArrayRef, Decimal64Array, DictionaryArray, Float64Array, Int64Array, LargeBinaryArray, UInt32Array,
};
use arrow_buffer::NullBuffer;
use arrow_schema::DataType;
use foldhash::HashMap;
use roaring::RoaringBitmap;

use super::arrays;
use crate::aggregate::{
    AggregateSignature, CuboidColumn, FixedWidthColumn, FloatSum, IdSetColumn, IdSetColumnBuilder, IdSetRef,
    IntervalSum, PackedStates,
};
use crate::column::dictionary::{Code, Dictionary};
use crate::column::{DictionaryColumn, PackedInts};
use crate::model::Function;
use crate::value::{Type, Value, decode_i64, encode_i64};

/// The first byte of a stored set: little-endian ids follow, or a roaring bitmap in the portable format.
const LIST_TAG: u8 = 0;
const BITMAP_TAG: u8 = 1;

/// What the second array of a measure is called, for the rules whose state needs two.
pub fn get_auxiliary_suffix(signature: AggregateSignature) -> Option<&'static str> {
    match (signature.function, signature.ty) {
        (Function::Count | Function::CountDistinct, _) => None,
        _ if signature.is_packed() => None,
        (Function::Sum, Type::Float4 | Type::Float8) => Some("magnitude"),
        (Function::Sum, Type::Interval) => Some("negative part"),
        (_, Type::Numeric) => Some("scale"),
        _ => None,
    }
}

/// One array, and a second if the column's rule has a [`get_auxiliary_suffix`]. `ty` is the type of the column's argument.
pub fn encode(column: &CuboidColumn, ty: Type) -> Vec<ArrayRef> {
    let integers = |ints: &PackedInts| ints.map(&ints.all_rows(), |integer| integer);
    match column {
        CuboidColumn::Dictionary(coded) => vec![encode_dictionary_column(coded)],
        CuboidColumn::Counts(counts) => vec![Arc::new(Int64Array::from(integers(counts)))],
        CuboidColumn::FixedWidth(FixedWidthColumn { values: units, scale, scale_tags }) if ty == Type::Numeric => {
            let decimals = Decimal64Array::new(integers(units).into(), build_null_buffer(scale_tags));
            let scales = Int64Array::new(
                scale_tags.map(&scale_tags.all_rows(), |scale_tag| scale_tag - 1).into(),
                build_null_buffer(scale_tags),
            );
            vec![Arc::new(decimals.with_data_type(DataType::Decimal64(18, *scale as i8))), Arc::new(scales)]
        }
        CuboidColumn::FixedWidth(fixed) => {
            vec![arrays::from_i64_values(integers(&fixed.values), build_null_buffer(&fixed.scale_tags), ty)]
        }
        CuboidColumn::Values(values) if ty == Type::Numeric => {
            vec![arrays::from_values(values.iter(), ty), Arc::new(Int64Array::new_null(values.len()))]
        }
        CuboidColumn::Values(values) => vec![arrays::from_values(values.iter(), widen_type(ty))],
        CuboidColumn::FloatSums(sums) => {
            let totals: Float64Array = sums.iter().map(|sum| (!sum.is_null()).then_some(sum.sum)).collect();
            vec![Arc::new(totals), Arc::new(Float64Array::from_iter_values(sums.iter().map(|sum| sum.magnitude)))]
        }
        CuboidColumn::IntervalSums(sums) => {
            let parts = |sum: &IntervalSum| {
                sum.0.map(|(positive, negative)| (Value::Interval(positive), Value::Interval(negative)))
            };
            let (positive, negative): (Vec<_>, Vec<_>) =
                sums.iter().map(|sum| parts(sum).unwrap_or((Value::Null, Value::Null))).unzip();
            vec![arrays::from_values(positive.iter(), ty), arrays::from_values(negative.iter(), ty)]
        }
        CuboidColumn::Sets(sets) => vec![Arc::new(encode_sets(sets))],
        CuboidColumn::Packed(packed) => vec![Arc::new(packed.0.clone())],
    }
}

/// The inverse of [`encode`], for a measure that has no dictionary. `None` for arrays that it did not make.
pub fn decode(signature: AggregateSignature, stored: &[ArrayRef]) -> Option<CuboidColumn> {
    let (array, ty) = (stored.first()?.as_ref(), signature.ty);
    Some(match (signature.function, ty, array.data_type()) {
        (Function::Count, ..) => CuboidColumn::Counts(PackedInts::new(&arrays::to_i64_values(array, Type::Int8)?)),
        (Function::CountDistinct, ..) => CuboidColumn::Sets(decode_sets(array.as_binary_opt()?)?),
        _ if signature.is_packed() => CuboidColumn::Packed(PackedStates(array.as_binary_opt()?.clone())),
        (Function::Sum, Type::Float4 | Type::Float8, _) => {
            let magnitudes = stored.get(1)?.as_primitive_opt::<Float64Type>()?.values();
            let cells = array.as_primitive_opt::<Float64Type>()?.iter().zip(magnitudes.iter().copied());
            let sum =
                |(sum, magnitude): (Option<f64>, f64)| sum.map_or(FloatSum::NULL, |sum| FloatSum { sum, magnitude });
            CuboidColumn::FloatSums(cells.map(sum).collect())
        }
        (Function::Sum, Type::Interval, _) => {
            let cells = arrays::to_values(array, ty)?.into_iter().zip(arrays::to_values(stored.get(1)?, ty)?);
            let sum = |parts| match parts {
                (Value::Interval(positive), Value::Interval(negative)) => IntervalSum(Some((positive, negative))),
                _ => IntervalSum(None),
            };
            CuboidColumn::IntervalSums(cells.map(sum).collect())
        }
        (.., DataType::LargeUtf8 | DataType::LargeBinary) => {
            CuboidColumn::Values(arrays::to_values(array, widen_type(ty))?)
        }
        (.., &DataType::Decimal64(_, scale)) => {
            let mut units = array.as_primitive_opt::<Decimal64Type>()?.values().to_vec();
            arrays::clear_nulls(array, &mut units);
            let scale_tags =
                arrays::to_i64_values(stored.get(1)?, Type::Int8)?.iter().map(|&scale| scale as u8 + 1).collect();
            CuboidColumn::FixedWidth(build_fixed_width(array, &units, scale as u32, scale_tags))
        }
        _ => CuboidColumn::FixedWidth(build_fixed_width(
            array,
            &arrays::to_i64_values(array, ty)?,
            0,
            vec![1; array.len()],
        )),
    })
}

fn build_fixed_width(array: &dyn Array, units: &[i64], scale: u32, mut scale_tags: Vec<u8>) -> FixedWidthColumn {
    arrays::clear_nulls(array, &mut scale_tags);
    FixedWidthColumn { values: PackedInts::new(units), scale, scale_tags: PackedInts::new(&scale_tags) }
}

/// A sum of integers that outgrows a word is a numeric.
fn widen_type(ty: Type) -> Type {
    if ty.is_integer() { Type::Numeric } else { ty }
}

fn build_null_buffer(ints: &PackedInts) -> Option<NullBuffer> {
    (ints.min() == 0).then(|| ints.map(&ints.all_rows(), |integer| integer != 0).into())
}

fn encode_dictionary_column(coded: &DictionaryColumn) -> ArrayRef {
    let (codes, ty, bounds) = (&coded.codes, coded.dictionary.ty(), coded.bounds());
    // Only the values that occur are looked up, since the dictionary may be far larger than the column.
    let (low, mut positions) = (i64::from(bounds.start), vec![0u32; bounds.len()]);
    codes.for_each_zipped(&codes.all_rows(), 0..codes.len(), |_, code| {
        positions[(code - low) as usize] = u32::from(code != 0)
    });
    let mut values = Vec::new();
    for (position, code) in positions.iter_mut().zip(bounds).filter(|(occurs, _)| **occurs != 0) {
        *position = values.len() as u32;
        values.push(coded.dictionary.value(Code(code)));
    }
    let position = |code: i64| positions[(code - low) as usize];
    if arrays::is_i64_encoded(ty) {
        let encoded_values: Vec<i64> = values.into_iter().filter_map(encode_i64).chain([0]).collect();
        arrays::from_i64_values(
            codes.map(&codes.all_rows(), |code| encoded_values[position(code) as usize]),
            build_null_buffer(codes),
            ty,
        )
    } else {
        let keys = UInt32Array::new(codes.map(&codes.all_rows(), position).into(), build_null_buffer(codes));
        Arc::new(DictionaryArray::new(keys, arrays::from_values(values.into_iter(), ty)))
    }
}

/// `None` if the array holds a value that the dictionary lacks.
pub fn decode_dictionary_column(array: &dyn Array, dictionary: &Arc<Dictionary>) -> Option<DictionaryColumn> {
    let ty = dictionary.ty();
    let find = |value: &Value| dictionary.find_code(value).map_or(u32::MAX, |code| code.0);
    let mut codes: Vec<u32> = if let Some(array) = array.as_dictionary_opt::<UInt32Type>() {
        let found: Vec<u32> = arrays::to_values(array.values(), ty)?.iter().map(find).collect();
        array.keys().values().iter().map(|&key| found.get(key as usize).copied().unwrap_or(u32::MAX)).collect()
    } else {
        let encoded_values = PackedInts::new(&arrays::to_i64_values(array, ty)?);
        let find = |word| find(&decode_i64(word, ty));
        if encoded_values.max().abs_diff(encoded_values.min()) < encoded_values.len() as u64 / 16 {
            let found: Vec<u32> = (encoded_values.min()..=encoded_values.max()).map(find).collect();
            encoded_values.map(&encoded_values.all_rows(), |word| found[word.abs_diff(encoded_values.min()) as usize])
        } else {
            let mut found = HashMap::default();
            encoded_values.map(&encoded_values.all_rows(), |word| *found.entry(word).or_insert_with(|| find(word)))
        }
    };
    arrays::clear_nulls(array, &mut codes);
    (!codes.contains(&u32::MAX)).then(|| DictionaryColumn::new(&codes, dictionary.clone()))
}

fn encode_sets(sets: &IdSetColumn) -> LargeBinaryArray {
    let mut builder = LargeBinaryBuilder::new();
    let mut cell = Vec::new();
    for row in 0..sets.len() {
        cell.clear();
        match sets.get(row) {
            IdSetRef::List(ids) => {
                cell.extend([LIST_TAG].into_iter().chain(ids.iter().flat_map(|id| id.to_le_bytes())))
            }
            IdSetRef::Bitmap(bitmap) => {
                cell.push(BITMAP_TAG);
                bitmap.serialize_into(&mut cell).expect("writing to a vector cannot fail");
            }
        }
        builder.append_value(&cell);
    }
    builder.finish()
}

fn decode_sets(array: &LargeBinaryArray) -> Option<IdSetColumn> {
    let mut builder = IdSetColumnBuilder::default();
    for cell in array {
        match cell?.split_first()? {
            (&LIST_TAG, ids) => builder.push_list(ids.as_chunks().0.iter().map(|id| u32::from_le_bytes(*id))),
            (_, bitmap) => builder.push_bitmap(RoaringBitmap::deserialize_from(bitmap).ok()?),
        }
    }
    Some(builder.finish())
}
