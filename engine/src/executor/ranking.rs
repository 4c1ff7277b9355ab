//! Computes a query's top groups by a sum, when the error bounds of a `top_n` measure prove which groups they are.
//!
//! A key is *proven* if its sum is exact and exceeds the upper bound of every key whose sum is inexact. The proven keys
//! are a prefix of the query's rows, ties included. If enough of them pass `HAVING`, the other keys cannot affect the
//! result.

use std::sync::Arc;

use super::inputs::ExecutionInputs;
use super::table::{self, ResultTable};
use super::{ExecutionContext, QueryExecution, append_groups, local, states};
use crate::aggregate::{CuboidColumn, TopNState, compare_sums};
use crate::cube::CubeVersion;
use crate::miss::Miss;
use crate::plan::{CubeScanNode, ScanOutput, TopNLimit};
use crate::scan::{ScanRequest, ScanResult};
use crate::value::Value;

const UNPROVEN: Miss = Miss::Declined("the stored bounds of top_n do not prove which groups come first");
const MAY_BE_NULL: Miss = Miss::Declined("top_n cannot rule out a NULL sum, which sorts first without NULLS LAST");

/// A block with a cut, with its one grouping set and its empty columns.
pub struct TopNScan<'a> {
    pub scan_node: &'a CubeScanNode,
    pub top_n_limit: &'a TopNLimit,
    pub grouping_set: Vec<usize>,
    pub columns: Vec<table::ResultColumn>,
}

impl<U: ExecutionContext + Send> QueryExecution<'_, U> {
    /// Tries the cheapest cuboid, and then the base cuboid, whose rows have the fewest keys to leave out.
    pub(super) async fn execute_top_n(
        &mut self,
        ranking: TopNScan<'_>,
        version: &Arc<CubeVersion>,
        scan: ScanRequest,
    ) -> Result<ResultTable, U::Error> {
        // The ranked key splits a value's rows, and a part of them need not have the dictionary's spelling.
        if let Some(dimension) = ranking.columns.iter().find_map(|column| column.variant_dimension.clone()) {
            return Err(Miss::Variants(dimension).into());
        }
        let mut prepared = version.prepare_scan(scan.clone());
        loop {
            let is_last = prepared.reads_base();
            let groups = self.context.run_scan(version, prepared).await?;
            match U::run_blocking(states::estimate_work(&groups), || ranking.build_table(groups, self.inputs)) {
                Err(miss) if !is_last && [UNPROVEN, MAY_BE_NULL].contains(&miss) => {
                    prepared = version.prepare_base_scan(scan.clone())
                }
                result => return Ok(result?),
            }
        }
    }
}

impl TopNScan<'_> {
    fn build_table(&self, mut groups: ScanResult, inputs: &ExecutionInputs) -> Result<ResultTable, Miss> {
        let is_complete = expand_proven_keys(self.top_n_limit, self.scan_node, &mut groups)?;
        let (mut columns, rows) = (self.columns.clone(), groups.group_count);
        append_groups(&mut columns, &self.scan_node.outputs, &self.grouping_set, groups)?;
        select_top_rows(self.top_n_limit, &ResultTable::new(columns, rows), is_complete, inputs)
    }
}

/// Makes a group of each proven key of each group. Returns whether those are all the keys that there are.
fn expand_proven_keys(
    top_n_limit: &TopNLimit,
    scan_node: &CubeScanNode,
    groups: &mut ScanResult,
) -> Result<bool, Miss> {
    let (ScanOutput::States(ranked), [CuboidColumn::Packed(states)]) =
        (&scan_node.outputs[TopNLimit::SUM_INDEX], &groups.states[..])
    else {
        return Err(UNPROVEN);
    };
    let key_type = scan_node.model.measure(ranked.measure).key.as_ref().and_then(|key| key.ty).ok_or(UNPROVEN)?;
    let bounds =
        groups.state_rows.iter().map(|&row| states.unpack_state::<TopNState>(row as usize).into_bounds(key_type));
    let bounds: Vec<_> = bounds.collect::<Option<_>>().ok_or(UNPROVEN)?;
    if top_n_limit.nulls_first && bounds.iter().any(|group| group.may_omit_nulls) {
        return Err(MAY_BE_NULL);
    }
    let upper_bound = bounds.iter().filter_map(|group| group.upper_bound.clone()).max_by(compare_sums);
    let is_proven = |sum: &Value| {
        (sum.is_null() && top_n_limit.nulls_first)
            || upper_bound.as_ref().is_none_or(|upper_bound| compare_sums(sum, upper_bound).is_gt())
    };
    let known = bounds
        .into_iter()
        .enumerate()
        .flat_map(|(group_index, group)| group.exact_sums.into_iter().map(move |it| (group_index, it)));
    let (origins, (keys, sums)): (Vec<usize>, (Vec<_>, Vec<_>)) = known.filter(|(_, (_, sum))| is_proven(sum)).unzip();
    groups.keys.iter_mut().for_each(|codes| *codes = origins.iter().map(|&origin| codes[origin]).collect());
    (groups.group_count, groups.values) = (origins.len(), vec![keys, sums]);
    Ok(upper_bound.is_none())
}

/// Those of the proven rows that the query can return.
fn select_top_rows(
    top_n_limit: &TopNLimit,
    proven: &ResultTable,
    is_complete: bool,
    inputs: &ExecutionInputs,
) -> Result<ResultTable, Miss> {
    let unreadable = || Miss::Declined("top_n needs a constant LIMIT, and a HAVING that compares numbers");
    let mut rows = local::filter_rows(&top_n_limit.having, proven, inputs).ok_or_else(unreadable)?;
    let row_limit = local::evaluate_row_range(Some(&top_n_limit.limit), top_n_limit.offset.as_ref(), inputs)
        .ok_or_else(unreadable)?
        .end;
    let order = |left: &u32, right: &u32| {
        let [left, right] = [left, right].map(|&row| proven.columns[TopNLimit::SUM_INDEX].value(row));
        let is_first = |sum: &Value| sum.is_null() && top_n_limit.nulls_first;
        is_first(right).cmp(&is_first(left)).then_with(|| compare_sums(right, left))
    };
    if rows.len() < row_limit && !is_complete {
        return Err(UNPROVEN);
    } else if rows.len() > row_limit {
        let last = *rows.select_nth_unstable_by(row_limit.saturating_sub(1), order).1;
        rows.retain(|row| order(row, &last).is_le());
    }
    Ok(proven.take_rows(&rows))
}
