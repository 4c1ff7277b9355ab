//! Advances a cube to one new snapshot: applies the logged rows to its segments, and reads again those that have changed in
//! other ways.
//!
//! The other segments are as exact at the new snapshot as at the old one. So the whole build advances to the new snapshot,
//! and earlier log entries can be pruned.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use cubegate_engine::cube::CubeVersion;
use cubegate_engine::model::TableId;
use cubegate_engine::model::partition::PartitionRange;
use cubegate_engine::pruning::PartitionPruner;
use cubegate_metastore::{BuildRelation, BuildSnapshot, Task};

use super::{Job, compaction, repair, segments};
use crate::error::{PgError, SqlState};
use crate::postgres::capture::epochs;
use crate::postgres::catalog::foreign;
use crate::postgres::catalog::source_schema::{SourceSchema, TrackedRelation};
use crate::postgres::extract::key_index::KeyIndex;
use crate::postgres::extract::reader::SnapshotReader;
use crate::postgres::extract::{self, CubeBuilder};
use crate::postgres::{functions, upstream_timeout_error};
use crate::registry::cube::LoadedBuild;
use crate::registry::{BuildLease, CubeState};

const MAX_ATTEMPTS: usize = 8;
const EMPTY_RANGE: PartitionRange = PartitionRange { includes_null: false, ..PartitionRange::NULLS };

/// A refresh, inside the transaction that it reads in.
struct RefreshTransaction<'a> {
    job: &'a Job,
    reader: &'a SnapshotReader,
    /// As of the transaction's snapshot.
    state: &'a CubeState,
    source_schema: &'a SourceSchema,
}

/// What to read when part of a build is kept.
struct PartialRefresh<'a> {
    previous_build: &'a LoadedBuild,
    invalidated_ranges: Vec<PartitionRange>,
    /// The segments that are kept.
    version: Arc<CubeVersion>,
    /// Whether the logged rows have to be applied to them.
    applies_rows: bool,
    ranges: Vec<PartitionRange>,
}

pub async fn run_refresh(job: &Job, lease: &BuildLease) -> Result<LoadedBuild, PgError> {
    for _ in 0..MAX_ATTEMPTS {
        if let Some(loaded_build) = try_refresh(job, lease).await? {
            return Ok(loaded_build);
        }
    }
    Err(PgError::new(
        SqlState::T_R_SERIALIZATION_FAILURE,
        "the cube's tables were altered during every attempt to read them",
    )
    .hint("Try again when the DDL is over."))
}

/// `None` when the catalog changed under it.
async fn try_refresh(job: &Job, lease: &BuildLease) -> Result<Option<LoadedBuild>, PgError> {
    let before = job.observe_cube().await?;
    let (cube, initial_schema) = (before.cube(), before.source_schema().ok_or_else(upstream_timeout_error)?);
    if let Some(error) = &initial_schema.source_error {
        return Err(error.clone());
    }
    if (before.needs_resolution() || job.task() == Task::FullRefresh)
        && repair::reresolve_definition(job, lease, cube).await?
    {
        return Ok(None);
    }
    if cube.build.is_none() || job.task() == Task::FullRefresh {
        functions::install_aggregates(&job.registry.service_pool, cube.model()).await?;
    }
    if cube.is_exact() {
        match repair::restore_tracking(
            job,
            &*job.registry.service_pool.acquire_client().await?,
            &before,
            initial_schema,
        )
        .await
        {
            // Another cube has changed a log meanwhile.
            Err(error) if error.code == SqlState::T_R_SERIALIZATION_FAILURE => return Ok(None),
            outcome => outcome?,
        }
    }
    // The turn comes before the connection: jobs that held one while they waited could leave none for the others.
    job.set_waiting("the jobs of other cubes");
    let _permit = job.manager.reader_permits.acquire().await;
    let reader = SnapshotReader::new(&job.registry.service_pool).await?;
    if cube.is_exact() {
        epochs::increment_build_count(&reader, cube.id, cube.epoch()).await?;
    }
    // Outside a transaction, this only waits until no materialized view is being refreshed.
    job.retry_on_lock_timeout("a materialized view", |_| reader.lock_materialized_views(initial_schema)).await?;
    job.retry_on_lock_timeout("the cube's tables", |_| reader.begin(initial_schema)).await?;

    let locked = job.observe_cube().await?;
    let source_schema = locked.source_schema().ok_or_else(upstream_timeout_error)?;
    let is_ready = !cube.is_exact() || (source_schema.is_tracked() && source_schema.log_origin.is_some());
    if !Arc::ptr_eq(locked.cube(), cube) || source_schema.schema_digest != initial_schema.schema_digest || !is_ready {
        return reader.finish().await.map(|()| None);
    }
    if job.task() == Task::FullRefresh {
        foreign::verify_collations(&reader, cube.model(), source_schema).await?;
    }
    let snapshot_at = SystemTime::now();
    let log_read = reader
        .read_log(cube.is_exact().then_some(cube.id), cube.model(), source_schema, locked.get_log_cursor())
        .await?;
    match reader.lock_materialized_views(source_schema).await {
        Err(error) if error.is_lock_conflict() => return Ok(None),
        outcome => outcome?,
    }
    let epoch =
        log_read.log.as_ref().filter(|log| source_schema.log_origin.as_ref() == Some(&log.origin)).map(|log| log.epoch);
    let state = locked.apply_log_read(cube, source_schema, &log_read);
    let has_new_log_gap = state.changes().is_log_incomplete && !before.changes().is_log_incomplete;
    if cube.is_exact() && (epoch.is_none() || has_new_log_gap) {
        return reader.finish().await.map(|()| None);
    }
    let source_snapshot = BuildSnapshot {
        snapshot: log_read.snapshot.text().to_owned(),
        snapshot_at,
        schema_digest: source_schema.schema_digest.clone(),
        epoch,
        relations: Vec::new(),
        quarantined_ranges: Vec::new(),
    };
    let loaded_build =
        RefreshTransaction { job, reader: &reader, state: &state, source_schema }.create_build(source_snapshot).await?;

    // The locks do not keep out ATTACH, whose rows the build may or may not have read. A materialized view's
    // fingerprint was read before the snapshot, so a refresh since then leaves the new build stale.
    let after = job.observe_cube().await?;
    reader.finish().await?;
    let is_unaltered = after.source_schema().is_some_and(|now| {
        if cube.is_exact() {
            now.has_same_tables(source_schema)
        } else {
            now.schema_digest == source_schema.schema_digest
        }
    });
    Ok(is_unaltered.then_some(loaded_build))
}

impl<'a> RefreshTransaction<'a> {
    async fn create_build(&self, mut source_snapshot: BuildSnapshot) -> Result<LoadedBuild, PgError> {
        let mut extents = self.read_unscanned_extents().await?;
        let unlogged_ranges: Vec<_> =
            self.read_bulk_extents().await?.into_iter().chain(extents.values().copied()).collect();
        let mut partial = self.plan_partial_refresh(&unlogged_ranges, compaction::is_worthwhile(self.state));
        if self.state.cube().is_exact() {
            source_snapshot.relations = self.collect_relations(partial.as_ref(), &mut extents).await?;
        } else if let Some(partial) = partial.as_ref().filter(|_| matches!(self.job.task(), Task::RangeRefresh(_))) {
            // The other segments are as old as they were.
            source_snapshot.snapshot_at = partial.previous_build.source_snapshot.snapshot_at;
        }
        self.reader.set_search_path(&self.state.cube().resolved.search_path).await?;
        if let Some(plan) = partial.as_mut().filter(|plan| plan.applies_rows) {
            match compaction::compact_logged_rows(self.job, self.reader, self.state, &plan.version).await? {
                Some((version, inexact_ranges)) => {
                    plan.version = version;
                    plan.ranges.extend(inexact_ranges);
                }
                None => partial = self.plan_partial_refresh(&unlogged_ranges, false),
            }
        }
        if partial.is_some() {
            self.job.registry.advance_key_index(self.reader, self.state).await?;
        }
        Ok(LoadedBuild {
            version: self.build_version(partial.as_ref()).await?,
            pruner: Some(self.load_pruner(partial.as_ref()).await?),
            snapshot: self.state.cursor.clone().ok_or_else(upstream_timeout_error)?,
            source_snapshot: Arc::new(source_snapshot),
            expired_rows: partial.as_ref().map_or(0, |partial| partial.previous_build.expired_rows),
            hot_ranges: partial.map_or_else(Vec::new, |partial| partial.invalidated_ranges),
        })
    }

    /// Where the rows are of each relation that is new or was altered.
    async fn read_unscanned_extents(&self) -> Result<HashMap<u32, PartitionRange>, PgError> {
        let changes = self.state.changes();
        let mut extents = HashMap::new();
        if !self.invalidates_all() {
            for relation in self
                .source_schema
                .relations
                .iter()
                .filter(|it| it.table == TableId::FACT && changes.unscanned_relations.contains(&it.oid))
            {
                let found =
                    self.reader.read_extents(self.state.model(), Some(&relation.name), &[PartitionRange::ALL]).await?;
                extents.insert(relation.oid, found.into_values().next().unwrap_or(EMPTY_RANGE));
            }
        }
        Ok(extents)
    }

    /// Where the rows are that were inserted without log entries.
    async fn read_bulk_extents(&self) -> Result<Vec<PartitionRange>, PgError> {
        let (changes, mut extents) = (self.state.changes(), Vec::new());
        let Some(build) = self.state.cube().build.as_ref().filter(|_| !self.invalidates_all()) else {
            return Ok(extents);
        };
        for (oid, block_groups) in &changes.bulk_inserts {
            let relation = self.source_schema.relations.iter().find(|it| it.table == TableId::FACT && it.oid == *oid);
            let (log, block_groups) =
                (&self.source_schema.logs[TableId::FACT.index()], Vec::from_iter(block_groups.iter().copied()));
            // A relation that is new, rewritten or gone is covered by its own extent.
            let is_traceable = !changes.has_pruned_entries && !changes.unscanned_relations.contains(oid);
            extents.extend(match relation.filter(|_| is_traceable) {
                Some(relation) => {
                    self.reader
                        .read_bulk_extent(self.state.model(), log, relation, &block_groups, &build.snapshot)
                        .await?
                }
                None => changes.has_pruned_entries.then_some(PartitionRange::ALL),
            });
        }
        Ok(extents)
    }

    /// Whether any row may have changed.
    fn invalidates_all(&self) -> bool {
        let changes = self.state.changes();
        let is_untracked = !self.state.cube().is_exact() && !matches!(self.job.task(), Task::RangeRefresh(_));
        self.state.needs_resolution() || changes.invalidates_all || changes.is_log_incomplete || is_untracked
    }

    /// `None` when it is best to start afresh, with new ranges and cuboids.
    fn plan_partial_refresh(
        &self,
        unlogged_ranges: &[PartitionRange],
        applies_rows: bool,
    ) -> Option<PartialRefresh<'a>> {
        let old = self
            .state
            .cube()
            .build
            .as_ref()
            .filter(|_| !self.state.needs_resolution() && self.job.task() != Task::FullRefresh)?;
        let mut invalidated = if self.invalidates_all() {
            vec![PartitionRange::ALL]
        } else if applies_rows {
            self.state.changes().ranges.clone()
        } else {
            self.state.changes().list_stale_ranges(old)
        };
        invalidated.extend(unlogged_ranges.iter().copied().chain(self.job.task().range()));
        let is_invalidated = |range: PartitionRange| invalidated.iter().any(|invalidated| invalidated.overlaps(range));
        let (replaced, kept): (Vec<_>, Vec<_>) =
            old.version.segments().partition(|segment| is_invalidated(segment.range));
        if !replaced.is_empty() && old.expired_range().is_none() && kept.iter().all(|segment| segment.row_count == 0) {
            return None;
        }
        let ranges = replaced.iter().flat_map(|segment| segments::split_segment(segment, &invalidated)).collect();
        Some(PartialRefresh {
            previous_build: old,
            version: match &replaced.iter().map(|segment| segment.id).collect::<Vec<_>>()[..] {
                [] => Arc::clone(&old.version),
                ids => old.version.without_segments(ids),
            },
            applies_rows,
            ranges,
            invalidated_ranges: invalidated,
        })
    }

    /// The relations for the new basis. Knowing where each one's rows are keeps a later TRUNCATE or DETACH narrow.
    async fn collect_relations(
        &self,
        partial: Option<&PartialRefresh<'_>>,
        extents: &mut HashMap<u32, PartitionRange>,
    ) -> Result<Vec<BuildRelation>, PgError> {
        let is_standalone =
            |it: &TrackedRelation| it.table != TableId::FACT || (it.is_root && it.stores_rows() && !it.has_children);
        if !self.source_schema.roots().all(is_standalone) {
            let earlier = partial
                .filter(|_| !self.invalidates_all())
                .iter()
                .flat_map(|partial| &partial.previous_build.source_snapshot.relations)
                .collect::<Vec<_>>();
            for relation in earlier.into_iter().filter(|relation| relation.table == TableId::FACT) {
                extents.entry(relation.oid).or_insert(relation.extent);
            }
            let read = partial.map_or(&[PartitionRange::ALL][..], |partial| &partial.ranges);
            let logged_extents = self.state.changes().rows.extents.clone();
            for (oid, found) in
                self.reader.read_extents(self.state.model(), None, read).await?.into_iter().chain(logged_extents)
            {
                extents.entry(oid).and_modify(|extent| *extent = extent.hull(found)).or_insert(found);
            }
        }
        let relations = self.source_schema.relations.iter().map(|it| BuildRelation {
            table: it.table,
            oid: it.oid,
            storage_fingerprint: it.storage_fingerprint.clone(),
            extent: if is_standalone(it) {
                PartitionRange::ALL
            } else {
                extents.get(&it.oid).copied().unwrap_or(EMPTY_RANGE)
            },
        });
        Ok(relations.collect())
    }

    async fn build_version(&self, partial: Option<&PartialRefresh<'_>>) -> Result<Arc<CubeVersion>, PgError> {
        let (registry, model) = (&self.job.registry, self.state.model());
        let sort_client = registry.service_pool.acquire_client().await?;
        // A filter on a lookup leaves out fact rows that a change of that lookup may bring in.
        let reads_indexed_rows = partial.is_none()
            && self.state.cube().is_exact()
            && self.source_schema.supports_deltas()
            && !model.table_ids().skip(1).any(|lookup| model.filter_depends_on(lookup));
        let storage = &registry.store()?.storage;
        let key_index = if reads_indexed_rows { KeyIndex::create(self.reader, model, storage).await? } else { None };
        let build = CubeBuilder {
            snapshot_client: self.reader,
            sort_client: &sort_client,
            service_pool: &registry.service_pool,
            engine: self.state.cube().options.engine,
            storage,
            on_progress: &|progress| self.job.update_progress(progress),
            cancel: self.job.cancel_token(),
            key_index: key_index.as_ref(),
        };
        let version = match partial {
            None => build.build_full(model).await?,
            Some(partial) if partial.ranges.is_empty() => {
                extract::verify_keys(self.reader, model, partial.applies_rows).await?;
                return Ok(Arc::clone(&partial.version));
            }
            Some(partial) => {
                build.build_ranges(&partial.version, &partial.ranges).await.inspect_err(|error| {
                    // The new rows do not fit the old build, as when a collation's order has changed.
                    if error.code == SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE {
                        registry.discard_build(self.state.cube(), error);
                    }
                })?
            }
        };
        let row_count = version.count_fact_rows();
        if let Some(index) = key_index.filter(|index| index.count_rows() == Some(row_count)) {
            registry.store_key_index(self.state, index);
        }
        let is_read = |range: &PartitionRange| partial.is_none_or(|partial| partial.ranges.contains(range));
        registry.record_upstream_rows(
            self.state.cube(),
            version.segments().filter(|it| is_read(&it.range)).map(|it| it.row_count).sum(),
        );
        Ok(version)
    }

    async fn load_pruner(&self, partial: Option<&PartialRefresh<'_>>) -> Result<Arc<PartitionPruner>, PgError> {
        let is_unchanged = self.state.cube().is_exact() && !self.invalidates_all() && !self.state.is_pruner_stale();
        match partial.and_then(|partial| partial.previous_build.pruner.clone()).filter(|_| is_unchanged) {
            Some(pruner) => Ok(pruner),
            None => Ok(Arc::new(extract::read_partition_pruner(self.reader, self.state.model()).await?)),
        }
    }
}
