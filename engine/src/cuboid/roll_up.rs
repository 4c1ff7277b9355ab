//! Groups rows by a list of dimensions into a sorted table.
//!
//! This one operation builds a base cuboid from fact rows, a smaller cuboid from a larger one, and one segment from
//! several.

use std::ops::Range;
use std::sync::Arc;

use super::{CuboidTable, FieldMap};
use crate::aggregate::{Accumulator, AggregateSignature, CuboidColumn};
use crate::column::DictionaryColumn;
use crate::column::dictionary::compute_hull;
use crate::model::manifest::Field;
use crate::model::{DimensionId, MeasureId, Model};

/// The rows of `tables`, one per distinct key and sorted by `order`, with every measure that the tables have.
///
/// There is at least one table, and all of them have rows and use the same dictionaries.
pub fn roll_up(model: &Model, tables: &[&CuboidTable], order: &[DimensionId]) -> CuboidTable {
    let (groups, row_count) = assign_group_ids(tables, order);
    let inputs = || tables.iter().zip(compute_row_spans(tables).map(|span| &groups[span]));
    let mut columns = FieldMap::default();
    let mut codes = vec![0; row_count];
    for &dimension in order {
        let (bounds, dictionary) =
            (compute_code_bounds(tables, dimension), tables[0].dimension(dimension).dictionary.clone());
        let coded = if bounds.len() == 1 {
            DictionaryColumn::constant(bounds.start, row_count, dictionary)
        } else {
            for (table, groups) in inputs() {
                let input = &table.dimension(dimension).codes;
                input.for_each_zipped(&input.all_rows(), groups, |&group, code| codes[group as usize] = code as u32);
            }
            DictionaryColumn::new(&codes, dictionary)
        };
        columns.insert(Field::Dimension(dimension), Arc::new(CuboidColumn::Dictionary(coded)));
    }
    let measures = model.measure_ids().filter(|&measure| tables[0].columns.get(Field::Measure(measure)).is_some());
    for measure in measures {
        let field = Field::Measure(measure);
        let row_counts = Field::Measure(MeasureId::ROWS);
        // Where its argument is never NULL, a count is the very column that counts rows.
        let counts_rows = tables.iter().all(|table| Arc::ptr_eq(table.column(field), table.column(row_counts)));
        let column = columns.get(row_counts).filter(|_| counts_rows).cloned().unwrap_or_else(|| {
            let dictionary = tables[0].column(field).as_dictionary().map(|coded| &coded.dictionary);
            let inputs = inputs().map(|(table, groups)| (&**table.column(field), groups));
            Arc::new(
                Accumulator::new(AggregateSignature::from_measure(model.measure(measure)), dictionary)
                    .roll_up(inputs, row_count),
            )
        });
        columns.insert(field, column);
    }
    CuboidTable { row_count, columns }
}

/// About the most that rolling up and writing rows holds at one time: their sort keys or one column's states, and two
/// forms of the rows, which take `bytes`.
pub fn estimate_sort_bytes(row_count: usize, bytes: usize) -> usize {
    32 * row_count + 2 * bytes
}

/// How many rows each distinct key of `dimensions` has.
pub fn count_group_sizes(table: &CuboidTable, dimensions: &[DimensionId]) -> Vec<u32> {
    let (groups, len) = assign_group_ids(&[table], dimensions);
    let mut counts = vec![0; len];
    groups.iter().for_each(|&group| counts[group as usize] += 1);
    counts
}

/// Where each table's rows lie when the tables are laid end to end.
pub(super) fn compute_row_spans(tables: &[&CuboidTable]) -> impl Iterator<Item = Range<usize>> {
    tables.iter().scan(0, |end, table| Some(std::mem::replace(end, *end + table.row_count)..*end))
}

/// The narrowest range that holds a dimension's codes in all the tables.
fn compute_code_bounds(tables: &[&CuboidTable], dimension: DimensionId) -> Range<u32> {
    compute_hull(tables.iter().map(|table| table.dimension(dimension).bounds()))
}

/// Each row's rank among the distinct keys, and how many of those there are.
///
/// Codes are packed into one word. When the next would not fit, the words so far are replaced by their ranks, so keys
/// may be of any width.
pub(super) fn assign_group_ids(tables: &[&CuboidTable], order: &[DimensionId]) -> (Vec<u32>, usize) {
    let mut keys = vec![0u64; tables.iter().map(|table| table.row_count).sum()];
    let mut key_space = 1u64;
    for &dimension in order {
        let bounds = compute_code_bounds(tables, dimension);
        let (low, width) = (i64::from(bounds.start), bounds.len() as u64);
        if width == 1 {
            continue;
        }
        if key_space.checked_mul(width).is_none() {
            let (ranks, distinct) = rank_keys(&keys, key_space);
            if distinct == keys.len() {
                return (ranks, distinct);
            }
            (keys, key_space) = (ranks.into_iter().map(u64::from).collect(), distinct as u64);
        }
        key_space *= width;
        for (table, span) in tables.iter().zip(compute_row_spans(tables)) {
            let codes = &table.dimension(dimension).codes;
            codes.for_each_zipped(&codes.all_rows(), &mut keys[span], |key, code| {
                *key = *key * width + (code - low) as u64
            });
        }
    }
    rank_keys(&keys, key_space)
}

/// Dense ranks of keys below `space`, and how many distinct keys there are.
fn rank_keys(keys: &[u64], key_space: u64) -> (Vec<u32>, usize) {
    if key_space <= 8 * keys.len() as u64 {
        let mut ranks = vec![0u32; key_space as usize];
        keys.iter().for_each(|&key| ranks[key as usize] = 1);
        let distinct = ranks.iter_mut().fold(0, |next, slot| next + std::mem::replace(slot, next));
        return (keys.iter().map(|&key| ranks[key as usize]).collect(), distinct as usize);
    }
    let mut ranks = vec![0; keys.len()];
    let (mut distinct, mut last) = (0, None);
    for (key, row) in sort_keys(keys, key_space) {
        distinct += u32::from(last.replace(key) != Some(key));
        ranks[row as usize] = distinct - 1;
    }
    (ranks, distinct as usize)
}

/// The keys in ascending order, each with its position. One counting pass on the leading bits leaves buckets that are
/// sorted within the processor's cache.
fn sort_keys(keys: &[u64], key_space: u64) -> Vec<(u64, u32)> {
    let bucket_bits = (keys.len().max(2).ilog2()).min(14);
    let shift = (u64::BITS - (key_space - 1).leading_zeros()).saturating_sub(bucket_bits);
    let mut next = vec![0u32; 1 << bucket_bits];
    keys.iter().for_each(|key| next[(key >> shift) as usize] += 1);
    next.iter_mut().fold(0, |start, slot| start + std::mem::replace(slot, start));
    let mut sorted = vec![(0, 0); keys.len()];
    for (&key, row) in keys.iter().zip(0..) {
        let slot = &mut next[(key >> shift) as usize];
        sorted[*slot as usize] = (key, row);
        *slot += 1;
    }
    let mut start = 0;
    for end in next {
        sorted[std::mem::replace(&mut start, end as usize)..end as usize].sort_unstable_by_key(|&(key, _)| key);
    }
    sorted
}
