//! Reads the rows of a [`DeltaQuery`], and applies them to a version.

use std::sync::Arc;

use cubegate_engine::build::{self, ChunkEncoder, Collator, OfflineCollator, RemovalEffect, RowChanges};
use cubegate_engine::cube::CubeVersion;
use cubegate_engine::memory::MemoryPoolKind;
use cubegate_engine::model::partition::PartitionRange;
use tokio_postgres::{Client, Row};

use super::copy::{CopyReceiver, CopyRows, CopySender};
use super::delta_query::DeltaQuery;
use super::lookup::LookupJoiner;
use super::overlay::too_many_groups_error;
use super::pipeline;
use super::ranges::{BinaryValue, SegmentPartitioner};
use crate::error::PgError;
use crate::util::task::StopOnDrop;

impl DeltaQuery {
    fn decode_rows(
        &self,
        rows: &CopyRows,
        joiners: &mut [LookupJoiner],
        encoder: &mut ChunkEncoder,
        changes: &mut RowChanges,
    ) -> Result<usize, PgError> {
        let mut sides: [CopyRows; 2] = Default::default();
        rows.iter().for_each(|row| sides[usize::from(row[self.decoder.is_added_column] == Some(&[1]))].push(row));
        let mut size_bytes = 0;
        for (rows, chunks) in
            sides.iter().zip([&mut changes.removed, &mut changes.added]).filter(|(rows, _)| rows.len() > 0)
        {
            size_bytes +=
                chunks.push_mut(self.decoder.plan.decode_chunk(rows, joiners, encoder)?).estimate_sort_bytes();
        }
        Ok(size_bytes)
    }

    /// `version` with the few `rows` of this query in its delta, computed without I/O. `None` if that is not possible
    /// or would take long, because a dictionary has to grow.
    pub fn apply_rows(
        &self,
        version: &Arc<CubeVersion>,
        rows: &[Row],
        effects: Arc<[RemovalEffect]>,
    ) -> Option<Arc<CubeVersion>> {
        if rows.is_empty() {
            return Some(Arc::clone(version));
        }
        let (mut encoder, mut changes, mut cells) =
            (ChunkEncoder::from_version(version), RowChanges::default(), CopyRows::default());
        for row in rows {
            cells.push(
                &(0..row.len())
                    .map(|index| row.get::<_, Option<BinaryValue>>(index).map(|it| it.0))
                    .collect::<Vec<_>>(),
            );
        }
        let mut joiners = self.decoder.plan.create_joiners(&self.decoder.lookups);
        version.has_loaded_keys().then(|| self.decode_rows(&cells, &mut joiners, &mut encoder, &mut changes))?.ok()?;
        (!encoder.has_new_values())
            .then(|| build::extend_delta(version, encoder, changes, effects, &OfflineCollator))?
            .ok()
    }

    /// Runs the query, and returns `version` with its rows in the delta.
    pub async fn extend_delta(
        self,
        client: &Client,
        version: &Arc<CubeVersion>,
        effects: Arc<[RemovalEffect]>,
    ) -> Result<Arc<CubeVersion>, PgError> {
        let (version, partitioner) = (Arc::clone(version), SegmentPartitioner::from_ranges(&[PartitionRange::ALL]));
        self.run(client, Arc::clone(&version), partitioner, move |encoder, mut changes, collator| {
            Ok(build::extend_delta(&version, encoder, changes.remove(0), effects, collator)?)
        })
        .await
    }

    /// Runs the query, which was built with `partitioner`, and rewrites the segments of `version` that it has rows for.
    /// Also returns the ranges that must be read again instead, for which the result has no segment.
    pub async fn compact_into_segments(
        self,
        client: &Client,
        version: Arc<CubeVersion>,
        partitioner: SegmentPartitioner,
        effects: Arc<[RemovalEffect]>,
    ) -> Result<(Arc<CubeVersion>, Vec<PartitionRange>), PgError> {
        let (stop, ranges) = (StopOnDrop::default(), partitioner.ranges().to_vec());
        let is_stopped = Arc::clone(&stop.0);
        self.run(client, version, partitioner, move |encoder, changes, collator| {
            Ok(build::compact_changes(
                encoder,
                ranges.into_iter().zip(changes).collect(),
                &effects,
                collator,
                &is_stopped,
            )?)
        })
        .await
    }

    /// `apply` runs on a blocking thread, with the changes of each range of `partitioner`.
    async fn run<T: Send + 'static>(
        self,
        client: &Client,
        version: Arc<CubeVersion>,
        mut partitioner: SegmentPartitioner,
        apply: impl FnOnce(ChunkEncoder, Vec<RowChanges>, &dyn Collator) -> Result<T, PgError> + Send + 'static,
    ) -> Result<T, PgError> {
        let (model, query) = (Arc::clone(version.model()), Arc::new(self));
        let read = async |sender: CopySender| sender.copy_query(client, &query.sql, |_| {}).await.map(drop);
        let query = Arc::clone(&query);
        let work = move |mut receiver: CopyReceiver, collator: &dyn Collator| {
            let (mut encoder, mut memory) =
                (ChunkEncoder::from_version(&version), version.memory().reserve(MemoryPoolKind::BuildBuffer));
            let mut changes: Vec<RowChanges> = partitioner.ranges().iter().map(|_| RowChanges::default()).collect();
            let mut joiners = query.decoder.plan.create_joiners(&query.decoder.lookups);
            while let Some(block) = receiver.receive_block()? {
                for (range_index, rows) in
                    partitioner.partition_rows(block.parse_rows()?, query.decoder.plan.partition_column_index)?
                {
                    memory
                        .grow(query.decode_rows(&rows, &mut joiners, &mut encoder, &mut changes[range_index])?)
                        .map_err(|_| too_many_groups_error())?;
                }
                encoder.reserve_value_memory()?;
            }
            apply(encoder, changes, collator)
        };
        pipeline::run_pipeline(client, &model, read, work).await
    }
}
