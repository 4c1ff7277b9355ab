//! Estimates a cube's size from a sample of its fact rows, before it is built.

use std::sync::Arc;

use foldhash::HashMap;

use super::defaults;
use super::sample::{RowSample, SampledColumn, estimate_distinct, iter_members};
use crate::column::dictionary::Dictionary;
use crate::model::{DimensionId, Function, Model};
use crate::value::{Type, Value};

/// What a file takes for each of its columns, however few rows it has.
const COLUMN_BYTES: f64 = 300.0;

pub struct CubeEstimate {
    /// The number of values of each declared dimension.
    pub cardinalities: Vec<(DimensionId, f64)>,
    /// The base cuboid comes first.
    pub cuboids: Vec<CuboidEstimate>,
}

pub struct CuboidEstimate {
    pub order: Vec<DimensionId>,
    /// In all segments.
    pub row_count: f64,
    pub size_bytes: f64,
}

impl CubeEstimate {
    /// For each sampled row, `segments` has the number of its segment, and each of `columns` a number for its value of
    /// one declared dimension. All count up from 1.
    pub fn new(model: &Model, segments: &[u32], columns: Vec<Vec<u32>>, fact_rows: f64) -> CubeEstimate {
        let file_count = segments.iter().max().map_or(1, |&last| last as usize);
        let keys = |keys: &mut dyn Iterator<Item = (u32, u32)>| {
            let mut counts = HashMap::<_, u32>::default();
            keys.for_each(|key| *counts.entry(key).or_default() += 1);
            estimate_distinct(&counts.into_values().collect::<Vec<_>>(), fact_rows)
        };
        let mut cardinalities = Vec::new();
        let sampled_columns = model.declared_ids().zip(columns).map(|(id, codes)| {
            let values = keys(&mut codes.iter().map(|&code| (code, 0)));
            let files_per_value = keys(&mut codes.iter().copied().zip(segments.iter().copied())) / values.max(1.0);
            cardinalities.push((id, values));
            let numbers = (0..codes.iter().max().map_or(0, |&last| last.into())).map(Value::Int);
            SampledColumn { id, codes, dictionary: Arc::new(Dictionary::new(Type::Int8, numbers)), files_per_value }
        });
        let sample = RowSample::new(model, sampled_columns.collect(), fact_rows, file_count);

        let base: Vec<_> = model.declared_ids().collect();
        let base_rows =
            sample.estimate_stored_rows(sample.all_dimensions(), sample.estimate_rows(sample.all_dimensions()));
        let mut orders = model.design.list_sort_orders(base.len());
        orders.retain(|order| order.len() < base.len());
        if model.design.needs_default_cuboids() {
            orders.extend(defaults::choose_from_sample(&sample, base_rows));
        }
        let cuboid = |order: Vec<DimensionId>| {
            let set = sample.to_dimension_set(&order);
            let rows = sample.estimate_stored_rows(set, sample.estimate_rows(set)).min(fact_rows);
            let key_bits: f64 =
                iter_members(set).map(|index| sample.dimensions[index].cardinality.max(1.0).log2()).sum();
            // Sorted keys that differ from their neighbours in few bits take few.
            let key_bytes = (key_bits - (rows / file_count as f64).max(1.0).log2() / 2.0).max(1.0) / 8.0;
            let states = model.measures.iter().map(|it| estimate_state_bytes(it.function, fact_rows / rows.max(1.0)));
            let columns = file_count * (order.len() + model.tables.len() + model.measures.len());
            CuboidEstimate {
                order,
                row_count: rows,
                size_bytes: rows * (key_bytes + states.sum::<f64>()) + columns as f64 * COLUMN_BYTES,
            }
        };
        CubeEstimate { cuboids: [base].into_iter().chain(orders).map(cuboid).collect(), cardinalities }
    }
}

/// About what a measure's state takes for a group of so many fact rows.
fn estimate_state_bytes(function: Function, group_rows: f64) -> f64 {
    let growth = group_rows.max(1.0).log2() / 8.0;
    match function {
        Function::Count => growth,
        Function::CountDistinct => 8.0 + 2.0 * group_rows.min(4096.0),
        _ => 3.0 + growth,
    }
}
