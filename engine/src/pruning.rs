//! Partition pruning: proves from a query's condition that it reads no row of a range, so that changes in that range
//! cannot affect its result.
//!
//! The partition column determines a dimension if it is that dimension, or the key of the dimension's lookup. A
//! position that is absent from such a lookup must still be considered: its fact rows are unmatched, and have the
//! dimension values of an all-NULL lookup row.

use std::cmp::Ordering;
use std::ops::Bound;

use crate::column::dictionary;
use crate::model::condition::{Condition, ValueTest};
use crate::model::partition::{PartitionRange, position_to_value};
use crate::model::{DimensionId, Model, Partition, TableId};
use crate::value::{Type, Value};

#[derive(Debug)]
pub struct PartitionPruner {
    /// By dimension.
    dimension_types: Vec<Type>,
    /// The dimensions that are the partition column itself.
    partition_dimensions: Vec<DimensionId>,
    partition: Option<Partition>,
    lookups: Vec<PartitionLookup>,
}

#[derive(Debug)]
struct PartitionLookup {
    dimensions: Vec<DimensionId>,
    /// By ascending key. The first, without one, is what orphans get.
    rows: Vec<(Option<i64>, Vec<Value>)>,
}

impl PartitionPruner {
    /// Knows no lookup yet.
    pub fn new(model: &Model) -> PartitionPruner {
        let is_partition_column = |id: &DimensionId| {
            let Some((expression, partition)) = model.dimension(*id).expression().zip(model.partition.as_ref()) else {
                return false;
            };
            expression.as_bare_column() == Some((TableId::FACT, &partition.column))
                && expression.ty == Some(partition.ty)
        };
        let types = model.dimensions.iter().map(|dimension| dimension.ty()).collect();
        PartitionPruner {
            dimension_types: types,
            partition_dimensions: model.dimension_ids().filter(is_partition_column).collect(),
            partition: model.partition.clone(),
            lookups: Vec::new(),
        }
    }

    /// Learns every row of a lookup: its key, and its value of each of `dimensions`. One has no key, for the orphans.
    pub fn add_lookup(&mut self, dimensions: Vec<DimensionId>, mut rows: Vec<(Option<i64>, Vec<Value>)>) {
        rows.sort_by_key(|&(key, _)| key);
        self.lookups.push(PartitionLookup { dimensions, rows });
    }

    /// False only if no fact row in `range` can meet `condition`.
    pub fn may_match(&self, condition: &Condition, range: PartitionRange) -> bool {
        let by_position = |id: DimensionId, test: &ValueTest| {
            !self.partition_dimensions.contains(&id) || may_match_range(test, range, self.dimension_types[id.index()])
        };
        let by_lookup = |lookup: &PartitionLookup| {
            lookup.find_rows(range).any(|values| {
                self.evaluate_condition(condition, range, &|id, test| match lookup
                    .dimensions
                    .iter()
                    .position(|&own| own == id)
                {
                    Some(slot) => {
                        may_match_between(test, &values[slot], &values[slot], self.dimension_types[id.index()])
                    }
                    None => by_position(id, test),
                })
            })
        };
        !range.is_empty()
            && self.evaluate_condition(condition, range, &by_position)
            && self.lookups.iter().all(by_lookup)
    }

    fn evaluate_condition(
        &self,
        condition: &Condition,
        range: PartitionRange,
        passes: &impl Fn(DimensionId, &ValueTest) -> bool,
    ) -> bool {
        match condition {
            Condition::All(terms) => terms.iter().all(|term| self.evaluate_condition(term, range, passes)),
            Condition::Any(terms) => terms.iter().any(|term| self.evaluate_condition(term, range, passes)),
            Condition::Test(dimension, test) => passes(*dimension, test),
            Condition::Bucket(grain, test) => match &self.partition {
                Some(Partition { column, ty }) if grain.fact_column.as_ref() == Some(column) => {
                    may_match_range(test, range, *ty)
                }
                _ => passes(grain.dimension, test),
            },
        }
    }
}

impl PartitionLookup {
    fn find_rows(&self, range: PartitionRange) -> impl Iterator<Item = &[Value]> {
        let rest = &self.rows[self.rows.partition_point(|&(key, _)| key < Some(range.low))..];
        let found = &rest[..rest.partition_point(|&(key, _)| key <= Some(range.high))];
        let has_orphans = range.includes_null || found.len() as u64 <= range.high.abs_diff(range.low);
        found.iter().chain(self.rows.first().filter(|_| has_orphans)).map(|(_, values)| values.as_slice())
    }
}

fn may_match_range(test: &ValueTest, range: PartitionRange, ty: Type) -> bool {
    match (test, range.clamp_to_type(ty)) {
        (ValueTest::IsNull, _) => range.includes_null,
        (_, None) => false,
        (_, Some(positions)) => may_match_between(
            test,
            &position_to_value(*positions.start(), ty),
            &position_to_value(*positions.end(), ty),
            ty,
        ),
    }
}

/// Whether a value from `least` to `greatest`, which are both NULL or neither, may pass.
fn may_match_between(test: &ValueTest, least: &Value, greatest: &Value, ty: Type) -> bool {
    let may_be = |value, operand, accepts: fn(Ordering) -> bool| {
        dictionary::compare_values(ty, value, operand).is_none_or(accepts)
    };
    let is_only = |operand| !may_be(least, operand, Ordering::is_ne) && !may_be(greatest, operand, Ordering::is_ne);
    match test {
        ValueTest::IsNull => least.is_null(),
        _ if least.is_null() => false,
        ValueTest::OneOf(values) => {
            values.iter().any(|v| may_be(least, v, Ordering::is_le) && may_be(greatest, v, Ordering::is_ge))
        }
        ValueTest::NoneOf(values) => !values.iter().any(is_only),
        ValueTest::Range(low, high) => {
            let reaches_low = match low {
                Bound::Included(low) => may_be(greatest, low, Ordering::is_ge),
                Bound::Excluded(low) => may_be(greatest, low, Ordering::is_gt),
                Bound::Unbounded => true,
            };
            reaches_low
                && match high {
                    Bound::Included(high) => may_be(least, high, Ordering::is_le),
                    Bound::Excluded(high) => may_be(least, high, Ordering::is_lt),
                    Bound::Unbounded => true,
                }
        }
    }
}
