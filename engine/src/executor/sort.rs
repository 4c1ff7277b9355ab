//! ORDER BY.
//!
//! Each sort key is mapped to a small order-preserving integer. As many keys as fit are packed with the row index into
//! one `u64`, so most sorts compare only machine words.

use std::cmp::Ordering;
use std::sync::Arc;

use super::scalar::is_ordered;
use super::table::{ColumnData, ResultColumn};
use crate::column::dictionary::Code;
use crate::sql::tree::SortKey;
use crate::value::{Value, encode_i64};

/// One row in this many is looked at to find a bound for the first few.
const SAMPLE_STEP: usize = 32;

/// Orders `rows` at least as far as the first `wanted`. `None` for a key whose order only the upstream knows.
pub fn sort_rows(rows: &mut Vec<u32>, order: &[SortKey], columns: &[Arc<ResultColumn>], limit: usize) -> Option<()> {
    if rows.len() < 2 || order.is_empty() {
        return Some(());
    }
    if limit < rows.len() / SAMPLE_STEP / 4 {
        prune_by_sample(rows, &columns[order[0].item_index], order[0], limit);
    }
    let keys =
        order.iter().map(|key| compute_ranks(&columns[key.item_index], rows, *key)).collect::<Option<Vec<_>>>()?;
    let bits = |max_rank: u64| u64::BITS - max_rank.leading_zeros();
    let position_bits = bits(rows.len() as u64);
    let positions: Vec<usize> =
        if keys.iter().map(|(_, max_rank)| bits(*max_rank)).sum::<u32>() + position_bits <= u64::BITS {
            let mut packed = vec![0u64; rows.len()];
            for (ranks, max_rank) in &keys {
                packed.iter_mut().zip(ranks).for_each(|(packed, rank)| *packed = *packed << bits(*max_rank) | rank);
            }
            packed.iter_mut().zip(0..).for_each(|(packed, position)| *packed = *packed << position_bits | position);
            select_smallest(packed, limit, u64::cmp)
                .into_iter()
                .map(|packed| (packed & ((1 << position_bits) - 1)) as usize)
                .collect()
        } else {
            let of = |position: usize| keys.iter().map(move |(ranks, _)| ranks[position]);
            select_smallest((0..rows.len()).collect(), limit, |&left, &right| of(left).cmp(of(right)))
        };
    *rows = positions.into_iter().map(|position| rows[position]).collect();
    Some(())
}

/// Drops rows that come after `wanted` rows of a sample, and so cannot be among the first `wanted` of all.
fn prune_by_sample(rows: &mut Vec<u32>, column: &ResultColumn, key: SortKey, limit: usize) {
    if matches!(column.data, ColumnData::Codes(..)) || !is_ordered(column.ty()) {
        return;
    }
    let order = |left: &&Value, right: &&Value| match left.compare(right) {
        Some(order) if key.descending => order.reverse(),
        Some(order) => order,
        None if key.nulls_first => right.is_null().cmp(&left.is_null()),
        None => left.is_null().cmp(&right.is_null()),
    };
    let mut sample: Vec<_> = rows.iter().step_by(SAMPLE_STEP).map(|&row| column.value(row)).collect();
    let bound = *sample.select_nth_unstable_by(limit, order).1;
    rows.retain(|&row| order(&column.value(row), &bound).is_le());
}

fn select_smallest<T>(mut items: Vec<T>, limit: usize, order: impl Fn(&T, &T) -> Ordering) -> Vec<T> {
    if limit < items.len() {
        items.select_nth_unstable_by(limit, &order);
        items.truncate(limit);
    }
    items.sort_unstable_by(order);
    items
}

/// A number for each of `rows` that ascends in the key's order, and a bound on them.
fn compute_ranks(column: &ResultColumn, rows: &[u32], key: SortKey) -> Option<(Vec<u64>, u64)> {
    // From 1 to `greatest`, with 0 for NULL.
    let (mut ranks, max_rank): (Vec<u64>, u64) = match &column.data {
        ColumnData::Codes(dictionary, codes) => {
            (rows.iter().map(|&row| codes[row as usize].0.into()).collect(), dictionary.len() as u64)
        }
        ColumnData::Values(_) if !is_ordered(column.ty()) => return None,
        ColumnData::Values(_) => compute_i64_ranks(column, rows).unwrap_or_else(|| compute_dense_ranks(column, rows)),
    };
    for rank in &mut ranks {
        *rank = match (*rank == u64::from(Code::NULL.0), key.nulls_first, key.descending) {
            (true, true, _) => 0,
            (true, false, _) => max_rank + 1,
            (false, _, true) => max_rank + 1 - *rank,
            (false, _, false) => *rank,
        };
    }
    Some((ranks, max_rank + 1))
}

/// For values that each fit a word, and are not too far apart.
fn compute_i64_ranks(column: &ResultColumn, rows: &[u32]) -> Option<(Vec<u64>, u64)> {
    let values = || rows.iter().map(|&row| column.value(row));
    let scale = values().map(|value| if let Value::Numeric(number) = value { number.scale() } else { 0 }).max()?;
    let encode = |value: &Value| match value {
        Value::Numeric(number) => number.to_scaled(scale)?.try_into().ok(),
        Value::Int(_) if scale > 0 => None,
        // Adding zero makes the two zeros one.
        Value::Float(number) => encode_i64(&Value::Float(number + 0.0)),
        _ => encode_i64(value),
    };
    let (low, high) =
        values().filter(|value| !value.is_null()).try_fold((i64::MAX, i64::MIN), |(low, high), value| {
            encode(value).map(|word| (low.min(word), high.max(word)))
        })?;
    let max_rank = Some(high.abs_diff(low)).filter(|&span| span < u64::MAX - 2)? + 1;
    Some((values().map(|value| encode(value).map_or(0, |word| word.abs_diff(low) + 1)).collect(), max_rank))
}

fn compute_dense_ranks(column: &ResultColumn, rows: &[u32]) -> (Vec<u64>, u64) {
    let mut values: Vec<_> =
        rows.iter().map(|&row| column.value(row)).enumerate().filter(|(_, value)| !value.is_null()).collect();
    let order = |left: &(usize, &Value), right: &(usize, &Value)| left.1.compare(right.1).unwrap_or(Ordering::Equal);
    values.sort_unstable_by(order);
    let (mut ranks, mut max_rank) = (vec![0; rows.len()], 0);
    for equal in values.chunk_by(|left, right| order(left, right).is_eq()) {
        max_rank += 1;
        equal.iter().for_each(|&(position, _)| ranks[position] = max_rank);
    }
    (ranks, max_rank)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::{Numeric, Type};

    #[test]
    fn the_first_rows_are_those_of_a_plain_sort() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (ty, spread) =
                (random.choice([Type::Int8, Type::Float8, Type::Numeric]).unwrap(), 1 << random.u8(..63));
            let mut value = |_| match (random.i64(-spread..spread), ty) {
                _ if random.u8(..50) == 0 => Value::Null,
                (number, Type::Int8) => Value::Int(number),
                (number, Type::Float8) => Value::Float(number as f64 * if random.bool() { 0.5 } else { -0.5 }),
                (number, _) => Value::Numeric(Numeric::from_scaled(number.into(), random.u32(..3))),
            };
            let values: Vec<_> = (0..1000).map(&mut value).collect();
            let ties = ResultColumn::new(Type::Int4, (0..1000).map(Value::Int).collect());
            let (key, limit) = (
                SortKey { item_index: 0, descending: random.bool(), nulls_first: random.bool() },
                1 << random.u8(..11),
            );
            let mut expected: Vec<u32> = (0..1000).collect();
            expected.sort_by(|&left, &right| {
                let (left, right) = (&values[left as usize], &values[right as usize]);
                let order = left.compare(right).unwrap_or(Ordering::Equal);
                let nulls = (left.is_null() != key.nulls_first).cmp(&(right.is_null() != key.nulls_first));
                nulls.then(if key.descending { order.reverse() } else { order })
            });
            let (mut rows, columns) = ((0..1000).collect(), [ResultColumn::new(ty, values), ties].map(Arc::new));
            sort_rows(&mut rows, &[key, SortKey { item_index: 1, descending: false, ..key }], &columns, limit).unwrap();
            assert!(rows.iter().take(limit).eq(expected.iter().take(limit)), "{ty:?}, {limit} rows");
        }
    }
}
