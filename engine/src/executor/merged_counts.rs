//! Distinct counts of groups that are made of several rows of a scan, as in a rolling seven days.
//!
//! The sets stay in the gateway. The upstream first lists the scan's rows that each group has. The sets of each list are
//! merged, and the residual query then looks each group's count up by its list.

use std::fmt::Write;

use roaring::{MultiOps, RoaringBitmap};

use super::{ExecutionContext, QueryExecution};
use crate::miss::Miss;
use crate::plan::{ScanOutput, StateFinalizer, StateOutput};
use crate::sql::tree::ScanNodeId;

/// The counts of one output, as a JSON object whose keys are lists of row indexes.
pub struct MergedCounts {
    pub node_id: ScanNodeId,
    pub output_index: usize,
    pub json: String,
}

impl<U: ExecutionContext + Send> QueryExecution<'_, U> {
    /// `sets` has the set of each row, for each output of the node at `index` that is merged.
    pub(super) async fn merge_sets(&mut self, index: usize, sets: Vec<Vec<RoaringBitmap>>) -> Result<(), U::Error> {
        let scan_node = &self.plan.scan_nodes[index];
        let Some(query) = &scan_node.row_lists_query else { return Ok(()) };
        let (sql, reads_tables) = self.deparse_query(query, self.tables[index].row_indexes.len()).await?;
        let reply =
            self.context.query_upstream(super::UpstreamQuery { sql: &sql, is_policy: false, reads_tables }).await?;
        let is_merged = |&output_index: &usize| {
            matches!(
                scan_node.outputs[output_index],
                ScanOutput::States(StateOutput { finalizer: StateFinalizer::RowIndex, .. })
            )
        };
        for (column, (output_index, sets)) in (0..scan_node.outputs.len()).filter(is_merged).zip(sets).enumerate() {
            let lists = reply.values.iter().skip(column).step_by(reply.type_oids.len()).flatten();
            let work = reply.values.len() * sets.first().map_or(0, |set| set.len() as usize);
            let json = U::run_blocking(work, || format_counts(lists, &sets));
            let json = json.ok_or(Miss::Declined("the rows of a group could not be read"))?;
            self.merged_counts.push(MergedCounts { node_id: ScanNodeId(index), output_index, json });
        }
        Ok(())
    }
}

/// Each of `lists` is the text of an array of indexes of `sets`.
fn format_counts<'a>(lists: impl Iterator<Item = &'a Vec<u8>>, sets: &[RoaringBitmap]) -> Option<String> {
    let mut members = String::new();
    for list in lists {
        let list = str::from_utf8(list).ok()?;
        let indexes = list.trim_matches(['{', '}']).split(',').filter(|index| *index != "NULL");
        let merged = indexes.map(|index| sets.get(index.parse::<usize>().ok()?)).collect::<Option<Vec<_>>>()?;
        write!(members, ",\"{list}\":{}", merged.union().len()).ok()?;
    }
    Some(format!("{{{}}}", members.trim_start_matches(',')))
}
