//! The outputs that are computed from a measure's merged states: percentiles, intersections and rankings.

use roaring::RoaringBitmap;

use super::inputs::{ExecutionInputs, Literal};
use super::table::DeclaredType;
use crate::aggregate::{CuboidColumn, Histogram, IdSetColumn, IdSetRef};
use crate::miss::Miss;
use crate::model::Model;
use crate::plan::{ScanOutput, StateFinalizer, StateOutput};
use crate::scan::ScanResult;
use crate::sql::tree::Expr;
use crate::sql::types::resolve_sum_type;
use crate::value::{Type, Value};

/// The type of such an output.
pub fn get_output_type(states: &StateOutput, model: &Model) -> Option<DeclaredType> {
    let measure = model.measure(states.measure);
    match states.finalizer {
        StateFinalizer::Percentile(_) => Some(DeclaredType::from_type(Type::Float8)),
        StateFinalizer::Intersection => Some(DeclaredType::from_type(Type::Int8)),
        StateFinalizer::RowIndex => Some(DeclaredType::from_type(Type::Int4)),
        StateFinalizer::RankedKey => DeclaredType::from_expression(measure.key.as_ref()?),
        StateFinalizer::RankedSum => resolve_sum_type(measure.argument.as_ref()?.ty?).map(DeclaredType::from_type),
    }
}

/// Finishing the states takes about as long as finishing so many rows.
pub fn estimate_work(groups: &ScanResult) -> usize {
    groups.states.iter().map(|states| states.size_bytes() / size_of::<Value>()).sum()
}

/// Puts the values of the percentiles and intersections in their places among those of the aggregates. Returns each
/// group's set, for each output whose sets are merged later.
pub fn finalize_states(
    outputs: &[ScanOutput],
    groups: &mut ScanResult,
    inputs: &ExecutionInputs,
) -> Result<Vec<Vec<RoaringBitmap>>, Miss> {
    let (mut unread, mut kept_sets) = (groups.states.as_slice(), Vec::new());
    let valued = outputs.iter().filter(|output| matches!(output, ScanOutput::Aggregate(_) | ScanOutput::States(_)));
    for (index, output) in valued.enumerate() {
        let ScanOutput::States(StateOutput { filters, finalizer: finish, .. }) = output else { continue };
        let columns = unread.split_off(..filters.len()).unwrap_or_default();
        let rows = groups.state_rows.iter().map(|&row| row as usize);
        let values = match (finish, columns) {
            (StateFinalizer::Percentile(fraction), [CuboidColumn::Packed(states)]) => {
                let fraction = evaluate_fraction(fraction, inputs).ok_or(INVALID_FRACTION)?;
                rows.map(|row| states.unpack_state::<Histogram>(row).compute_percentile(fraction)).collect()
            }
            (StateFinalizer::RowIndex, [CuboidColumn::Sets(sets)]) => {
                kept_sets.push(rows.map(|row| to_bitmap(sets, row)).collect());
                (0..groups.group_count as i64).map(Value::Int).collect()
            }
            _ => {
                let sets: Vec<&IdSetColumn> = columns.iter().filter_map(CuboidColumn::as_sets).collect();
                rows.map(|row| Value::Int(count_intersection(&sets, row) as i64)).collect()
            }
        };
        groups.values.insert(index, values);
    }
    Ok(kept_sets)
}

const INVALID_FRACTION: Miss = Miss::Declined("the fraction of approx_percentile is not a constant between 0 and 1");

fn evaluate_fraction(fraction: &Expr, inputs: &ExecutionInputs) -> Option<f64> {
    let value = match inputs.evaluate_literal(fraction)? {
        Literal::Typed(value, ty) => value.cast(ty, Type::Float8)?,
        Literal::Untyped(text) => Value::parse(Type::Float8, &text, inputs.format)?,
        Literal::Null => return None,
    };
    if let Value::Float(fraction @ 0.0..=1.0) = value { Some(fraction) } else { None }
}

fn to_bitmap(sets: &IdSetColumn, row: usize) -> RoaringBitmap {
    match sets.get(row) {
        IdSetRef::List(ids) => ids.iter().collect(),
        IdSetRef::Bitmap(bitmap) => bitmap.clone(),
    }
}

fn count_intersection(sets: &[&IdSetColumn], row: usize) -> u64 {
    sets.iter().map(|sets| to_bitmap(sets, row)).reduce(|common, other| common & other).map_or(0, |common| common.len())
}
