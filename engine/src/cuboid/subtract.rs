//! Applies removed rows to a table, so that the result has no negative row and no empty group.

use std::sync::Arc;

use super::roll_up::{assign_group_ids, compute_row_spans};
use super::{CuboidTable, FieldMap};
use crate::aggregate::{Accumulator, AggregateSignature, CuboidColumn, InexactError, RemovalEffect, RemovalTracker};
use crate::column::{DictionaryColumn, RowSelection};
use crate::model::manifest::Field;
use crate::model::{DimensionId, Function, MeasureId, Model};

/// Some rows of a table, each with the output row that it is merged into.
struct MergeInput<'a> {
    table: &'a CuboidTable,
    rows: Vec<u32>,
    group_ids: Vec<u32>,
}

impl<'a> MergeInput<'a> {
    /// `group_ids` has an item for each row of `table`, which is `None` to leave the row out.
    fn new(table: &'a CuboidTable, group_ids: impl Iterator<Item = Option<u32>>) -> Self {
        let (rows, group_ids) = (0..).zip(group_ids).filter_map(|(row, group)| Some((row, group?))).unzip();
        MergeInput { table, rows, group_ids }
    }

    fn merge_into(&self, accumulator: &mut Accumulator, measure: MeasureId) {
        if !self.rows.is_empty() {
            accumulator.merge_rows(
                self.table.column(Field::Measure(measure)),
                &RowSelection::Indexes(&self.rows),
                &self.group_ids,
            );
        }
    }
}

/// `table` with its counts and sums negated.
pub fn negate_table(model: &Model, mut table: CuboidTable) -> Result<CuboidTable, InexactError> {
    for id in model.measure_ids() {
        if matches!(AggregateSignature::from_measure(model.measure(id)).function, Function::Count | Function::Sum) {
            let negated = table.column(Field::Measure(id)).negate().ok_or(InexactError)?;
            let row_counts = table.columns.get(Field::Measure(MeasureId::ROWS)).filter(|_| id != MeasureId::ROWS);
            let column = negated.deduplicate_counts(row_counts);
            table.columns.insert(Field::Measure(id), column);
        }
    }
    Ok(table)
}

/// The rows of `tables` minus those of `removed`, which is negated, sorted by `order`. `None` if no row is left.
/// `effects` is by measure.
pub fn subtract_rows(
    model: &Model,
    tables: &[&CuboidTable],
    removed: &CuboidTable,
    order: &[DimensionId],
    effects: &[RemovalEffect],
) -> Result<Option<CuboidTable>, InexactError> {
    let tables = [tables, &[removed]].concat();
    let (groups, group_count) = assign_group_ids(&tables, order);
    let mut row_counts = Accumulator::for_counts();
    row_counts.grow(group_count);
    for (table, span) in tables.iter().zip(compute_row_spans(&tables)) {
        row_counts.merge_rows(
            table.column(Field::Measure(MeasureId::ROWS)),
            &RowSelection::Span(0..table.row_count),
            &groups[span],
        );
    }
    if effects.contains(&RemovalEffect::Invalidate) || row_counts.counts().iter().any(|&count| count < 0) {
        return Err(InexactError);
    }
    let mut output_rows = 0..;
    let output_row_by_group: Vec<_> =
        row_counts.counts().iter().map(|&count| if count > 0 { output_rows.next() } else { None }).collect();
    let inputs: Vec<_> = tables
        .iter()
        .zip(compute_row_spans(&tables))
        .map(|(table, span)| {
            MergeInput::new(table, groups[span].iter().map(|&group| output_row_by_group[group as usize]))
        })
        .collect();
    merge_inputs(model, &inputs, order, output_rows.start as usize, Some(effects))
}

/// The rows of `table` whose key does not occur in `keys`, and those whose key does. Both stay sorted by `order`.
pub fn split_by_keys(
    model: &Model,
    table: &CuboidTable,
    keys: &CuboidTable,
    order: &[DimensionId],
) -> [Option<CuboidTable>; 2] {
    let (groups, group_count) = assign_group_ids(&[table, keys], order);
    let (table_groups, key_groups) = groups.split_at(table.row_count);
    let mut is_key = vec![false; group_count];
    key_groups.iter().for_each(|&group| is_key[group as usize] = true);
    [false, true].map(|expected| {
        let mut output_rows = 0..;
        let input = MergeInput::new(
            table,
            table_groups
                .iter()
                .map(|&group| if is_key[group as usize] == expected { output_rows.next() } else { None }),
        );
        merge_inputs(model, &[input], order, output_rows.start as usize, None).expect("nothing is subtracted")
    })
}

/// With `effects`, the last of `inputs` holds removed rows. `None` if `row_count` is 0.
fn merge_inputs(
    model: &Model,
    inputs: &[MergeInput],
    order: &[DimensionId],
    row_count: usize,
    effects: Option<&[RemovalEffect]>,
) -> Result<Option<CuboidTable>, InexactError> {
    let (Some(last), 1..) = (inputs.last(), row_count) else { return Ok(None) };
    let (mut columns, mut codes) = (FieldMap::default(), vec![0; row_count]);
    for &dimension in order {
        for MergeInput { table, rows, group_ids } in inputs {
            table.dimension(dimension).codes.for_each_zipped(
                &RowSelection::Indexes(rows),
                group_ids,
                |&group, code| codes[group as usize] = code as u32,
            );
        }
        let column = DictionaryColumn::new(&codes, last.table.dimension(dimension).dictionary.clone());
        columns.insert(Field::Dimension(dimension), Arc::new(CuboidColumn::Dictionary(column)));
    }
    for id in model.measure_ids() {
        let signature = AggregateSignature::from_measure(model.measure(id));
        let dictionary = last.table.column(Field::Measure(id)).as_dictionary().map(|column| &column.dictionary);
        let mut total = Accumulator::new(signature, dictionary);
        total.grow(row_count);
        inputs.iter().for_each(|input| input.merge_into(&mut total, id));
        if let Some(mut tracker) =
            effects.and_then(|effects| RemovalTracker::new(effects[id.index()], signature, dictionary))
        {
            tracker.grow(row_count);
            inputs.iter().for_each(|input| input.merge_into(&mut tracker.counts, tracker.count_measure));
            last.merge_into(&mut tracker.removed, id);
            tracker.correct_groups(&mut total, last.group_ids.iter().map(|&group| group as usize))?;
        }
        let column = total.into_column().deduplicate_counts(columns.get(Field::Measure(MeasureId::ROWS)));
        columns.insert(Field::Measure(id), column);
    }
    Ok(Some(CuboidTable { row_count, columns }))
}
