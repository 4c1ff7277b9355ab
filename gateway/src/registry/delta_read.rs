//! Chooses how the rows of a delta are read and joined.

use std::sync::Arc;

use super::{CubeRegistry, CubeState};
use crate::error::PgError;
use crate::postgres::extract::delta_query::{
    DeltaDecoder, DeltaQuery, DeltaQueryBuilder, INDEX_JOIN_SETTINGS, MAX_INDEX_JOIN_ENTRIES,
};
use crate::postgres::extract::reader::SnapshotReader;

/// From this many entries since the build on, a large batch has the lookups loaded into the gateway.
const MIN_ENTRIES_TO_LOAD: u64 = 10_000;
/// Loaded lookups are expected to serve at least this many rows.
const MIN_DECODED_ROWS: u64 = 250_000;

impl CubeRegistry {
    /// Reads the `entry_count` entries and the moved rows of `builder`: passes a query for them to `run`. The snapshot of
    /// `reader` is that of `state`. `decoder` has the lookups as of that snapshot, or receives them if they are worth loading.
    pub(crate) async fn run_delta_query<T, F: Future<Output = Result<T, PgError>>>(
        self: &Arc<Self>,
        (reader, state): (&SnapshotReader, &CubeState),
        mut builder: DeltaQueryBuilder<'_>,
        entry_count: u64,
        decoder: &mut Option<Arc<DeltaDecoder>>,
        run: impl FnOnce(DeltaQuery) -> F,
    ) -> Result<T, PgError> {
        let is_heavy_load =
            entry_count > MAX_INDEX_JOIN_ENTRIES && state.changes().rows.entry_count >= MIN_ENTRIES_TO_LOAD;
        if decoder.is_none() && is_heavy_load && builder.lookup_cursors.is_empty() {
            *decoder = Some(
                DeltaDecoder::load(reader, state.model(), MIN_DECODED_ROWS.max(2 * entry_count), &self.memory).await?,
            );
        } else if builder.is_move {
            builder.moved_rows = self.find_moved_rows(reader, state, &builder).await?;
        }
        if builder.is_move && builder.moved_rows.is_none() {
            let scanned_before = reader.count_scanned_fact_rows(builder.source_schema).await?;
            let result = run(builder.build()).await?;
            let scanned_after = reader.count_scanned_fact_rows(builder.source_schema).await?;
            self.record_upstream_rows(state.cube(), scanned_after.saturating_sub(scanned_before));
            return Ok(result);
        }
        let moved_row_count = builder.moved_rows.iter().flatten().map(|(_, ids)| ids.len() as u64).sum();
        self.record_upstream_rows(state.cube(), moved_row_count);
        let has_lookup_indexes = builder.source_schema.unique_lookups.len() + 1 == builder.model.tables.len();
        let joins_by_index = has_lookup_indexes && entry_count + moved_row_count <= MAX_INDEX_JOIN_ENTRIES;
        if joins_by_index {
            builder.entry_limit = Some(MAX_INDEX_JOIN_ENTRIES);
            reader.batch_execute(INDEX_JOIN_SETTINGS).await?;
        }
        let result =
            run(decoder.as_ref().map_or_else(|| builder.build(), |decoder| builder.build_for_decoder(decoder))).await?;
        if joins_by_index {
            reader.batch_execute(&INDEX_JOIN_SETTINGS.replace("off", "DEFAULT")).await?;
        }
        Ok(result)
    }
}
