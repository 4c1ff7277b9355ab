//! The part of a refresh that applies the logged rows to stored segments.

use std::sync::Arc;

use cubegate_engine::cube::CubeVersion;
use cubegate_engine::model::partition::PartitionRange;

use super::{Job, segments};
use crate::error::PgError;
use crate::postgres::extract::SegmentPartitioner;
use crate::postgres::extract::delta_query::{DeltaQuery, DeltaQueryBuilder};
use crate::postgres::extract::reader::SnapshotReader;
use crate::registry::CubeState;

/// With more changed rows than the build has rows, reading the table is quicker and gives better segment ranges.
pub fn is_worthwhile(state: &CubeState) -> bool {
    let changes = state.changes();
    state.cube().build.as_ref().zip(state.source_schema()).is_some_and(|(build, source_schema)| {
        changes.can_apply_rows(source_schema) && (1..=build.row_count()).contains(&changes.rows.change_count)
    })
}

/// `kept`, some segments of the build of `state`, as of the snapshot of `reader`. Also the ranges that have to be read
/// again, for which it has no segment. `None` if all changed ranges have to be.
pub async fn compact_logged_rows(
    job: &Job,
    reader: &SnapshotReader,
    state: &CubeState,
    kept: &Arc<CubeVersion>,
) -> Result<Option<(Arc<CubeVersion>, Vec<PartitionRange>)>, PgError> {
    let (Some(build), Some(source_schema)) = (&state.cube().build, state.source_schema()) else { return Ok(None) };
    let (model, rows, cursor) = (state.model(), &state.changes().rows, build.snapshot.to_sql());
    job.set_stage("compacting the delta");
    let lookup_changes = rows.list_lookup_changes(model).filter(|change| change.may_move_rows(kept));
    let lookup_cursors: Vec<_> = lookup_changes.map(|change| (change.table, cursor.clone())).collect();
    let is_move = !lookup_cursors.is_empty();
    let (mut version, mut ranges) = (Arc::clone(kept), Vec::new());
    for segment in kept.segments() {
        // The segment above the newest rows stays empty.
        match segments::split_segment(segment, &rows.ranges) {
            parts if segment.row_count == 0 && parts.len() > 1 => {
                version = version.without_segments(&[segment.id]);
                ranges.extend(parts);
            }
            _ => ranges.push(segment.range),
        }
    }
    let partitioner = SegmentPartitioner::from_ranges(&ranges);
    let builder = DeltaQueryBuilder {
        model,
        source_schema,
        fact_cursor: cursor,
        lookup_cursors,
        entry_limit: None,
        is_move,
        moved_rows: None,
        partitioner: Some(&partitioner),
    };
    let effects = rows.compute_removal_effects(model, source_schema, is_move);
    let compact = |query: DeltaQuery| query.compact_into_segments(reader, version, partitioner.clone(), effects);
    // An expression can fail on a logged row that has been deleted since.
    reader.batch_execute("SAVEPOINT compaction").await?;
    match job.registry.run_delta_query((reader, state), builder, rows.entry_count, &mut None, compact).await {
        Ok((version, inexact_ranges)) => {
            let split_range = |range| match kept.segments().find(|segment| segment.range == range) {
                Some(segment) => segments::split_segment(segment, &rows.ranges),
                None => vec![range],
            };
            Ok(Some((version, inexact_ranges.into_iter().flat_map(split_range).collect())))
        }
        Err(error) => {
            tracing::debug!(cube = model.name, %error, "could not apply the logged rows to the segments");
            reader.batch_execute("ROLLBACK TO SAVEPOINT compaction").await?;
            Ok(None)
        }
    }
}
