//! Reads the slices of the buckets that a query's range splits, and the cube's version, at one snapshot.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cubegate_engine::executor::{SliceRequest, SliceRows};
use cubegate_engine::lexer::quote;
use cubegate_engine::model::TableId;
use cubegate_engine::model::condition::ScanRequirements;

use super::delta_task::DeltaTaskKind;
use super::state::UnavailableReason;
use super::{CubeRegistry, CubeState, CubeUnavailable, HybridVersion};
use crate::error::PgError;
use crate::postgres::extract::reader::{BEGIN_SQL, SnapshotReader};
use crate::postgres::extract::slices;
use crate::postgres::{LOCK_TIMEOUT, upstream_timeout_error};
use crate::proxy::wait_budget::WaitBudget;

/// How long an index that has been found is taken to exist. Without it a read is only slower.
const INDEX_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The columns of a fact table that have had an index, and when.
pub(super) type IndexedColumns = Vec<(String, Instant)>;

impl CubeState {
    /// The rows of `request`, and a version that is exact for `requirements` at their snapshot. `None` if no version is
    /// without more work, which a new barrier will show.
    pub async fn read_slices(
        &self,
        registry: &Arc<CubeRegistry>,
        request: SliceRequest,
        requirements: &ScanRequirements,
        budget: &WaitBudget<'_>,
    ) -> Result<Option<(HybridVersion, SliceRows)>, CubeUnavailable> {
        let (model, column) = (self.model(), request.grain.fact_column.clone().unwrap_or_default());
        let explain = |cause: &str, hint: String| CubeUnavailable {
            reason: format!(
                "a range of {} ends inside a bucket of cube \"{}\", and {cause}",
                request.grain.subject_sql, model.name
            ),
            hint: Some(hint),
        };
        let explain_error = |error: PgError| {
            tracing::debug!(cube = model.name, %error, "could not read the slices of a grain");
            self.explain_unavailable(UnavailableReason::NeedsUpstream)
        };
        if !self.cube().is_exact() {
            return Err(explain(
                "only an exact cube can be merged with the table's rows",
                "Round the range with date_trunc.".to_owned(),
            ));
        }
        let beginning = budget.wait(self.begin_slice_read(registry, &column)).await;
        let Some((reader, state)) =
            beginning.map_err(|_| self.explain_unavailable(UnavailableReason::Busy))?.map_err(explain_error)?
        else {
            let fact = model.table(TableId::FACT);
            let [schema, table, column] =
                [&fact.schema, &fact.name, &column].map(|name| quote::identifier_if_needed(name));
            return Err(explain(
                "no index finds that bucket's rows",
                format!("CREATE INDEX ON {schema}.{table} ({column})"),
            ));
        };
        let Some(version) = state.find_exact_version(requirements) else {
            return reader.finish().await.map(|()| None).map_err(explain_error);
        };
        let tables =
            slices::read_slices(&reader, version, (&request, &column), requirements).await.map_err(explain_error)?;
        let ending =
            budget.wait(async { tokio::try_join!(registry.confirm_source_schema(&state), reader.finish()) }).await;
        let (is_unaltered, ()) =
            ending.map_err(|_| self.explain_unavailable(UnavailableReason::Busy))?.map_err(explain_error)?;
        let is_newer = state.changes().rows.change_count != self.changes().rows.change_count;
        let version = HybridVersion { version: Arc::clone(version), upstream_range_count: 0, is_newer };
        Ok(is_unaltered.then_some((version, SliceRows { request, tables })))
    }

    /// A transaction, and this state as of its snapshot. `None` if `column` has no index.
    async fn begin_slice_read(
        &self,
        registry: &Arc<CubeRegistry>,
        column: &str,
    ) -> Result<Option<(SnapshotReader, CubeState)>, PgError> {
        let source_schema = self.source_schema().ok_or_else(upstream_timeout_error)?;
        let (cube, reader) = (self.cube(), SnapshotReader::new(&registry.service_pool).await?);
        let is_known = registry.observer.with_delta_tracker(cube, |tracker| {
            tracker.indexed_columns.retain(|(_, found_at)| found_at.elapsed() < INDEX_CHECK_INTERVAL);
            tracker.indexed_columns.iter().any(|(name, _)| name == column)
        });
        if !is_known {
            if !slices::has_range_index(&reader, source_schema, column).await? {
                reader.release();
                return Ok(None);
            }
            registry
                .observer
                .with_delta_tracker(cube, |tracker| tracker.indexed_columns.push((column.to_owned(), Instant::now())));
        }
        let latest_live = registry.observer.with_delta_tracker(cube, |tracker| tracker.live.clone());
        reader
            .batch_execute(&format!(
                "{BEGIN_SQL}; SET LOCAL lock_timeout = '{LOCK_TIMEOUT}'; SET LOCAL max_parallel_workers_per_gather = 0"
            ))
            .await?;
        let state = self.advance_to_snapshot(&reader).await?.with_live(latest_live.as_ref());
        reader.set_search_path(&cube.resolved.search_path).await?;
        let state = if state.has_unapplied_rows() {
            registry.extend_live_version(&reader, state, DeltaTaskKind::Apply).await?.0
        } else {
            state
        };
        Ok(Some((reader, state)))
    }
}
