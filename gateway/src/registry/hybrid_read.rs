//! The version of a stale cube that is exact for one query. That is its live version if possible. Otherwise it is a hybrid:
//! valid segments come from storage, and invalidated ones are read again upstream.
//!
//! The change log and the rows are read in one transaction, so the result is exact at that transaction's snapshot.
//! Choosing the segments from the barrier's log read would be wrong: after the barrier, a row could move from a valid
//! segment to an invalidated one, and be counted twice.

use std::cell::LazyCell;
use std::sync::Arc;

use cubegate_engine::cube::CubeVersion;
use cubegate_engine::memory::MemoryPoolKind;
use cubegate_engine::model::condition::ScanRequirements;
use cubegate_engine::model::manifest::{Segment, SegmentId};
use cubegate_engine::model::partition::PartitionRange;
use cubegate_engine::pruning::PartitionPruner;

use super::CubeRegistry;
use super::delta_task::DeltaTaskKind;
use super::state::{CubeState, CubeUnavailable, UnavailableReason};
use crate::error::{PgError, SqlState};
use crate::postgres::extract;
use crate::postgres::extract::reader::SnapshotReader;
use crate::proxy::wait_budget::WaitBudget;

/// Forwarding is cheaper than reading more than this share of the rows, since the query's own plan filters early.
const MAX_UPSTREAM_FRACTION: f64 = 1.0 / 3.0;
/// Up to this many rows, either way is quick.
const SMALL_READ_ROWS: u64 = 20_000;
const MAX_CACHED_OVERLAYS: usize = 64;
/// A task that was already running may be too old, both for a move and for the rows that follow it.
const MAX_DELTA_TASKS: usize = 4;

/// A version that is exact for some needs.
pub struct HybridVersion {
    pub version: Arc<CubeVersion>,
    /// 0 when no fact row was read.
    pub upstream_range_count: usize,
    /// It has writes that the state which it was requested from has not.
    pub is_newer: bool,
}

#[derive(Clone, Copy)]
pub struct HybridOptions {
    pub may_read_upstream: bool,
    /// False once a scan has found that the delta's removed rows make a measure inexact.
    pub may_use_delta: bool,
}

/// The patches made since the last write. One is made at a time, so that queries that arrive together share it.
#[derive(Clone, Default)]
pub(super) struct OverlayCache(Arc<tokio::sync::Mutex<Vec<UpstreamOverlay>>>);

struct UpstreamOverlay {
    /// As of the patch's snapshot.
    state: CubeState,
    requirements: ScanRequirements,
    plan: OverlayPlan,
    version: Arc<CubeVersion>,
}

/// What to read upstream, and what that stands in for.
struct OverlayPlan {
    replaced_segments: Vec<SegmentId>,
    ranges: Vec<PartitionRange>,
    row_count: u64,
}

impl CubeState {
    /// A version that is exact for `requirements`, as of one snapshot no older than this state.
    pub async fn get_hybrid_version(
        &self,
        registry: &Arc<CubeRegistry>,
        requirements: &ScanRequirements,
        options: HybridOptions,
        budget: &WaitBudget<'_>,
    ) -> Result<HybridVersion, CubeUnavailable> {
        self.try_get_hybrid_version(registry, requirements, options, budget)
            .await
            .map_err(|reason| self.explain_unavailable(reason))
    }

    async fn try_get_hybrid_version(
        &self,
        registry: &Arc<CubeRegistry>,
        requirements: &ScanRequirements,
        options: HybridOptions,
        budget: &WaitBudget<'_>,
    ) -> Result<HybridVersion, UnavailableReason> {
        let (build, stale_ranges) = self.get_usable_build()?;
        if !self.may_read_ranges(requirements, stale_ranges) {
            return Ok(HybridVersion { version: Arc::clone(&build.version), upstream_range_count: 0, is_newer: false });
        } else if !options.may_use_delta && !self.has_lossy_measure() {
            registry.report_failed_delta(self.cube());
        } else if options.may_use_delta
            && let Some(live) = self.wait_for_live_version(registry, requirements, budget).await?
        {
            return Ok(live);
        }
        if registry.is_replaced(self.cube()) {
            return Err(UnavailableReason::Loading);
        }
        self.plan_overlay(requirements)?;
        // Without a log, nothing says that the stored segments and today's rows fit together.
        if !options.may_read_upstream || !self.cube().is_exact() {
            return Err(UnavailableReason::NeedsUpstream);
        }
        let mut overlays = budget.wait(self.overlays().0.lock()).await.map_err(|_| UnavailableReason::Busy)?;
        if let Some(shared) = overlays.iter().find(|overlay| overlay.satisfies(requirements)) {
            return Ok(shared.to_hybrid_version());
        }
        let overlay = Box::pin(self.read_overlay(registry, requirements, budget)).await.unwrap_or_else(|error| {
            tracing::debug!("could not read the touched ranges of cube {}: {error}", self.model().name);
            Err(if error.code == SqlState::LOCK_NOT_AVAILABLE {
                UnavailableReason::Busy
            } else {
                UnavailableReason::NeedsUpstream
            })
        })?;
        let hybrid_version = overlay.to_hybrid_version();
        if overlays.len() < MAX_CACHED_OVERLAYS
            && hybrid_version.version.memory().can_reserve(MemoryPoolKind::Pinned, 0)
        {
            overlays.push(overlay);
        }
        Ok(hybrid_version)
    }

    /// The live version, once it is exact for `requirements`. `None` if it cannot be. A query that has waited in vain is
    /// forwarded, since the warehouse is busy with the task.
    async fn wait_for_live_version(
        &self,
        registry: &Arc<CubeRegistry>,
        requirements: &ScanRequirements,
        budget: &WaitBudget<'_>,
    ) -> Result<Option<HybridVersion>, UnavailableReason> {
        let mut state = self.clone();
        for _ in 0..=MAX_DELTA_TASKS {
            let (Some((live, unlogged_ranges)), rows) = (state.get_usable_live(), &state.changes().rows) else { break };
            let kind = if registry.is_replaced(self.cube())
                || state.may_read_ranges(requirements, unlogged_ranges)
                || live.version.has_invalid_measure(requirements.measures.iter().copied())
            {
                break;
            } else if live.list_pending_lookups(rows).any(|change| change.affects_scan(requirements)) {
                DeltaTaskKind::Move
            } else if live.is_behind(rows) {
                DeltaTaskKind::Apply
            } else {
                let is_newer = rows.change_count != self.changes().rows.change_count;
                return Ok(Some(HybridVersion {
                    version: Arc::clone(&live.version),
                    upstream_range_count: 0,
                    is_newer,
                }));
            };
            let task =
                registry.start_delta_task(self.cube(), kind, budget.remaining()).ok_or(UnavailableReason::Busy)?;
            let Ok(result) = budget.wait(task.wait()).await.map_err(|_| UnavailableReason::Busy)? else { break };
            let is_later = result.cursor.as_ref().zip(state.cursor.as_ref()).is_some_and(|(new, old)| new.covers(old));
            let has_same_schema =
                result.source_schema().zip(self.source_schema()).is_some_and(|(new, old)| Arc::ptr_eq(new, old));
            state = match is_later && has_same_schema && Arc::ptr_eq(result.cube(), self.cube()) {
                true => result,
                false => state.with_live(result.get_usable_live().map(|(live, _)| live)),
            };
        }
        Ok(None)
    }

    /// The version that is exact for `requirements` as it is.
    pub(super) fn find_exact_version(&self, requirements: &ScanRequirements) -> Option<&Arc<CubeVersion>> {
        let ((build, stale_ranges), rows) = (self.get_usable_build().ok()?, &self.changes().rows);
        let live = self.get_usable_live().filter(|(live, unlogged_ranges)| {
            !live.is_behind(rows)
                && !self.may_read_ranges(requirements, unlogged_ranges)
                && !live.version.has_invalid_measure(requirements.measures.iter().copied())
                && !live.list_pending_lookups(rows).any(|change| change.affects_scan(requirements))
        });
        live.map(|(live, _)| &live.version)
            .or_else(|| (!self.may_read_ranges(requirements, stale_ranges)).then_some(&build.version))
    }

    fn get_pruner(&self) -> Arc<PartitionPruner> {
        let stored =
            self.cube().build.as_ref().and_then(|build| build.pruner.clone()).filter(|_| !self.is_pruner_stale());
        stored.unwrap_or_else(|| Arc::new(PartitionPruner::new(self.model())))
    }

    /// False only if no row within `ranges` can meet the condition of `requirements`.
    fn may_read_ranges(&self, requirements: &ScanRequirements, ranges: &[PartitionRange]) -> bool {
        let pruner = LazyCell::new(|| self.get_pruner());
        ranges.iter().any(|&range| pruner.may_match(&requirements.condition, range))
    }

    fn plan_overlay(&self, requirements: &ScanRequirements) -> Result<OverlayPlan, UnavailableReason> {
        let ((build, invalidated), pruner) = (self.get_usable_build()?, self.get_pruner());
        let is_needed = |range: PartitionRange| {
            let mut parts = invalidated.iter().filter(|invalidated| invalidated.overlaps(range));
            parts.any(|invalidated| pruner.may_match(&requirements.condition, invalidated.intersection(range)))
        };
        let segments: Vec<&Segment> = build.version.segments().filter(|segment| is_needed(segment.range)).collect();
        let expired = build.expired_range().filter(|&range| is_needed(range));
        let rows =
            segments.iter().map(|segment| segment.row_count).sum::<u64>() + expired.map_or(0, |_| build.expired_rows);
        if rows > SMALL_READ_ROWS
            && rows as f64 > MAX_UPSTREAM_FRACTION * (build.row_count() + build.expired_rows) as f64
        {
            return Err(if expired.is_some() {
                UnavailableReason::NeedsUpstream
            } else {
                UnavailableReason::TooManyChanges
            });
        }
        Ok(OverlayPlan {
            replaced_segments: segments.iter().map(|segment| segment.id).collect(),
            ranges: segments.iter().map(|segment| segment.range).chain(expired).collect(),
            row_count: rows,
        })
    }

    async fn read_overlay(
        &self,
        registry: &CubeRegistry,
        requirements: &ScanRequirements,
        budget: &WaitBudget<'_>,
    ) -> Result<Result<UpstreamOverlay, UnavailableReason>, PgError> {
        let (cube, Some(source_schema), Some(stored)) = (self.cube(), self.source_schema(), self.stored_version())
        else {
            return Ok(Err(UnavailableReason::NotBuilt));
        };
        let beginning = async {
            let reader = SnapshotReader::new(&registry.service_pool).await?;
            reader.begin_for_query(source_schema).await.map(|()| reader)
        };
        let Ok(reader) = budget.wait(beginning).await else { return Ok(Err(UnavailableReason::Busy)) };
        let reader = reader?;
        let state = self.clone_without_overlays().advance_to_snapshot(&reader).await?;
        let plan = match state.plan_overlay(requirements) {
            Ok(plan) => plan,
            Err(reason) => return reader.finish().await.map(|()| Err(reason)),
        };
        reader.set_search_path(&cube.resolved.search_path).await?;
        let version =
            extract::build_overlay(&reader, stored, &plan.replaced_segments, &plan.ranges, requirements).await?;
        registry.record_upstream_rows(cube, plan.row_count);
        let Ok(is_unaltered) = budget.wait(registry.confirm_source_schema(&state)).await else {
            return Ok(Err(UnavailableReason::Busy));
        };
        reader.finish().await?;
        Ok(if is_unaltered? {
            Ok(UpstreamOverlay { state, requirements: requirements.clone(), plan, version })
        } else {
            Err(UnavailableReason::Untracked)
        })
    }
}

impl UpstreamOverlay {
    /// A patch holds only the rows that pass its own condition.
    fn satisfies(&self, requirements: &ScanRequirements) -> bool {
        requirements.condition == self.requirements.condition
            && requirements.dimensions.iter().all(|id| self.requirements.dimensions.contains(id))
            && requirements.measures.iter().all(|id| self.requirements.measures.contains(id))
            && self
                .state
                .plan_overlay(requirements)
                .is_ok_and(|plan| plan.ranges.iter().all(|range| self.plan.ranges.contains(range)))
    }

    fn to_hybrid_version(&self) -> HybridVersion {
        HybridVersion {
            version: Arc::clone(&self.version),
            upstream_range_count: self.plan.ranges.len(),
            is_newer: true,
        }
    }
}
