//! A cube's freshness as of one read barrier: its stale ranges, or the reason why it is unavailable.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cubegate_engine::cube::CubeVersion;
use cubegate_engine::lexer::quote;
use cubegate_engine::model::manifest::Segment;
use cubegate_engine::model::partition::PartitionRange;
use cubegate_engine::model::{JoinKey, Model, TableId};
use cubegate_metastore::{Epoch, Freshness};

use super::changes::ChangeSet;
use super::cube::{Cube, LoadedBuild};
use super::hybrid_read::OverlayCache;
use super::live_version::LiveVersion;
use super::logged_rows::TableChange;
use crate::postgres::capture::change_log::ChangeLogRead;
use crate::postgres::capture::snapshot::Snapshot;
use crate::postgres::catalog::source_schema::SourceSchema;

static NEXT_WRITE_VERSION: AtomicU64 = AtomicU64::new(1);

#[derive(Clone)]
pub struct CubeState {
    /// The log has been read up to this snapshot.
    pub(crate) cursor: Option<Arc<Snapshot>>,
    /// `None` unless the cube is exact and built. Its cursor is not after this one.
    live: Option<Arc<LiveVersion>>,
    /// The same from one barrier to the next until something happens to the cube.
    freshness: Arc<FreshnessState>,
}

#[derive(Clone)]
struct FreshnessState {
    cube: Arc<Cube>,
    /// `None` when the warehouse could not be asked.
    source_schema: Option<Arc<SourceSchema>>,
    epoch: Option<Epoch>,
    logged_changes: ChangeSet,
    /// What was logged, and what the layout shows.
    changes: ChangeSet,
    /// The ranges that the build cannot answer for without a delta.
    stale_ranges: Result<Vec<PartitionRange>, UnavailableReason>,
    /// Those that it cannot answer for with one. `None` if the logged rows cannot be applied.
    unlogged_ranges: Option<Vec<PartitionRange>>,
    write_version: u64,
    overlays: OverlayCache,
}

/// Why a cube cannot answer. Any role may be told, so it holds no value, range or row count.
#[derive(Clone, Debug)]
pub struct CubeUnavailable {
    pub reason: String,
    pub hint: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum UnavailableReason {
    Disabled,
    Unreachable,
    /// Its catalog or the backlog of its log is being read.
    Loading,
    Unsupported,
    NotBuilt,
    SchemaChanged,
    Untracked,
    TooManyChanges,
    UncheckedKey,
    TooOld,
    NeedsUpstream,
    /// Reading its changed rows had to wait for a lock, a connection or another query.
    Busy,
}

impl CubeState {
    /// The state of a cube about which the warehouse has said nothing.
    pub(super) fn new_unavailable(cube: &Arc<Cube>, unavailable_reason: UnavailableReason) -> CubeState {
        let freshness = FreshnessState {
            cube: Arc::clone(cube),
            source_schema: None,
            epoch: None,
            logged_changes: ChangeSet::default(),
            changes: ChangeSet::default(),
            stale_ranges: Err(unavailable_reason),
            unlogged_ranges: None,
            write_version: 0,
            overlays: OverlayCache::default(),
        };
        CubeState {
            cursor: cube.build.as_ref().map(|build| Arc::clone(&build.snapshot)),
            live: None,
            freshness: Arc::new(freshness),
        }
    }

    /// The state from which to read on for `cube`: this one, unless its build has another basis.
    pub(super) fn reuse_for_cube(&self, cube: &Arc<Cube>) -> Option<CubeState> {
        let source_snapshot =
            |cube: &Cube| (cube.is_exact(), cube.build.as_ref().map(|build| Arc::as_ptr(&build.source_snapshot)));
        (source_snapshot(self.cube()) == source_snapshot(cube)).then(|| self.clone())
    }

    /// A copy that does not share this state's patches, so that one of them can hold it.
    pub(super) fn clone_without_overlays(&self) -> CubeState {
        CubeState {
            cursor: self.cursor.clone(),
            live: self.live.clone(),
            freshness: Arc::new(FreshnessState {
                overlays: OverlayCache::default(),
                ..FreshnessState::clone(&self.freshness)
            }),
        }
    }

    /// The state as of `reading`, which was made from this one's cursor.
    pub(crate) fn apply_log_read(
        &self,
        cube: &Arc<Cube>,
        source_schema: &Arc<SourceSchema>,
        log_read: &ChangeLogRead,
    ) -> CubeState {
        let cursor = Some(Arc::clone(&log_read.snapshot));
        let log = log_read.log.as_ref();
        let live = cube.build.as_ref().filter(|_| cube.is_exact()).map(|build| {
            self.live
                .clone()
                .filter(|live| live.is_based_on(build))
                .unwrap_or_else(|| Arc::new(LiveVersion::new(build)))
        });
        let epoch = log.map(|log| log.epoch);
        let mut logged_changes = self.freshness.logged_changes.clone();
        if cube.is_exact() {
            logged_changes.apply_log(cube, source_schema, self.cursor.as_deref(), log_read);
        }
        let is_same = Arc::ptr_eq(cube, self.cube())
            && self.source_schema().is_some_and(|known| Arc::ptr_eq(known, source_schema))
            && log.is_none_or(|log| log.entries.is_empty())
            && epoch.map(|epoch| epoch.id) == self.epoch().map(|epoch| epoch.id)
            && logged_changes.is_log_incomplete == self.changes().is_log_incomplete
            && logged_changes.has_pruned_entries == self.changes().has_pruned_entries;
        if is_same {
            return CubeState { cursor, live, freshness: Arc::clone(&self.freshness) };
        }
        let mut changes = logged_changes.clone();
        if let Some(build) = cube.build.as_ref().filter(|_| cube.is_exact()) {
            changes.apply_schema_diff(&build.source_snapshot, source_schema);
        }
        let (stale_ranges, write_version) =
            (compute_stale_ranges(cube, source_schema, &changes), NEXT_WRITE_VERSION.fetch_add(1, Ordering::Relaxed));
        let unlogged_ranges = cube
            .build
            .as_ref()
            .filter(|_| stale_ranges.is_ok() && cube.is_exact() && changes.can_apply_rows(source_schema))
            .map(|build| changes.ranges.iter().copied().chain(build.expired_range()).collect());
        let (cube, source_schema) = (Arc::clone(cube), Some(Arc::clone(source_schema)));
        let freshness = FreshnessState {
            cube,
            source_schema,
            epoch,
            logged_changes,
            changes,
            stale_ranges,
            unlogged_ranges,
            write_version,
            overlays: OverlayCache::default(),
        };
        CubeState { cursor, live, freshness: Arc::new(freshness) }
    }

    /// The snapshot after which to read the log. `None` if its entries would change nothing, because all is stale.
    pub(crate) fn get_log_cursor(&self) -> Option<&Snapshot> {
        let logged_changes = &self.freshness.logged_changes;
        self.cursor.as_deref().filter(|_| !logged_changes.is_log_incomplete && !logged_changes.invalidates_all)
    }

    /// The same until the definition or its resolution changes.
    pub fn model(&self) -> &Arc<Model> {
        self.cube().model()
    }

    /// Whether a probe could not judge it, because something has to be loaded first.
    pub fn is_loading(&self) -> bool {
        matches!(self.freshness.stale_ranges, Err(UnavailableReason::Loading))
    }

    /// The version that can answer every query as it is, if there is one.
    pub fn fresh_version(&self) -> Option<&Arc<CubeVersion>> {
        let ((build, stale_ranges), rows) = (self.get_usable_build().ok()?, &self.changes().rows);
        match self.get_usable_live() {
            _ if stale_ranges.is_empty() => Some(&build.version),
            Some((live, [])) if !live.is_behind(rows) && live.list_pending_lookups(rows).next().is_none() => {
                Some(&live.version)
            }
            _ => None,
        }
    }

    /// The live version, which may be behind, and the ranges that no delta can answer for.
    pub(crate) fn get_usable_live(&self) -> Option<(&Arc<LiveVersion>, &[PartitionRange])> {
        self.live.as_ref().zip(self.freshness.unlogged_ranges.as_deref())
    }

    /// Whether there are logged rows that a delta could hold and does not.
    pub(super) fn has_unapplied_rows(&self) -> bool {
        self.get_usable_live().is_some_and(|(live, _)| live.is_behind(&self.changes().rows))
    }

    /// Whether the removed rows make some measure inexact for ordinary data.
    pub(crate) fn has_lossy_measure(&self) -> bool {
        let rows = &self.changes().rows;
        self.get_usable_live().zip(self.source_schema()).is_some_and(|((live, _), source_schema)| {
            let has_moved_rows = live.has_moved_rows() || live.list_pending_lookups(rows).next().is_some();
            rows.compute_removal_effects(self.model(), source_schema, has_moved_rows)
                .iter()
                .any(|effect| effect.is_lossy())
        })
    }

    /// This state with `candidate` as its live version, if that fits it and is further along.
    pub(super) fn with_live(mut self, candidate: Option<&Arc<LiveVersion>>) -> CubeState {
        if let (Some(candidate), Some(own), Some(cursor), Some(build)) =
            (candidate, &self.live, &self.cursor, &self.freshness.cube.build)
            && candidate.supersedes(own)
            && candidate.is_based_on(build)
            && cursor.covers(&candidate.cursor)
        {
            self.live = Some(Arc::clone(candidate));
        }
        self
    }

    /// Whatever was built last.
    pub fn stored_version(&self) -> Option<&Arc<CubeVersion>> {
        self.cube().build.as_ref().map(|build| &build.version)
    }

    /// Moves whenever one of the cube's tables has changed. Where freshness is not exact, writes are not seen, and it
    /// moves with each refresh.
    pub fn write_version(&self) -> u64 {
        self.freshness.write_version
    }

    pub(crate) fn cube(&self) -> &Arc<Cube> {
        &self.freshness.cube
    }

    pub(crate) fn source_schema(&self) -> Option<&Arc<SourceSchema>> {
        self.freshness.source_schema.as_ref()
    }

    /// The log's present epoch. Its count of builds may be out of date.
    pub(crate) fn epoch(&self) -> Option<Epoch> {
        self.freshness.epoch
    }

    pub(super) fn overlays(&self) -> &OverlayCache {
        &self.freshness.overlays
    }

    /// All that has happened since the build, which is nothing where changes are not tracked.
    pub(crate) fn changes(&self) -> &ChangeSet {
        &self.freshness.changes
    }

    /// Whether a lookup that the partition column leads to differs from what the build's pruner has read.
    pub(crate) fn is_pruner_stale(&self) -> bool {
        let model = self.model();
        let is_partition_key = |key: &JoinKey| {
            key.parent == TableId::FACT && model.partition.as_ref().is_some_and(|it| it.column == key.parent_column)
        };
        let logged_lookups = self.changes().rows.list_lookup_changes(model).map(|change| change.table);
        let lookups =
            model.with_parents(logged_lookups.chain(self.changes().lookups_with_inserts.iter().copied()).collect());
        lookups.into_iter().any(|lookup| model.table(lookup).keys.iter().any(is_partition_key))
    }

    /// Whether the definition has to be resolved before the next build.
    pub(crate) fn needs_resolution(&self) -> bool {
        let build = self.cube().build.as_ref();
        build
            .zip(self.source_schema())
            .is_none_or(|(build, source_schema)| build.source_snapshot.schema_digest != source_schema.schema_digest)
    }

    /// The build, and the ranges that it cannot answer for.
    pub(crate) fn get_usable_build(&self) -> Result<(&LoadedBuild, &[PartitionRange]), UnavailableReason> {
        let invalidated_ranges =
            self.freshness.stale_ranges.as_deref().map_err(|unavailable_reason| *unavailable_reason)?;
        let build = self.cube().build.as_ref().ok_or(UnavailableReason::NotBuilt)?;
        match self.cube().options.freshness {
            Freshness::Within { age, .. } if build.age() > age => Err(UnavailableReason::TooOld),
            _ => Ok((build, invalidated_ranges)),
        }
    }

    /// The build, and the ranges in which some query has to read upstream.
    fn get_unanswerable_ranges(&self) -> Result<(&LoadedBuild, &[PartitionRange]), UnavailableReason> {
        let (build, stale_ranges) = self.get_usable_build()?;
        Ok((
            build,
            self.get_usable_live().filter(|_| !self.has_lossy_measure()).map_or(stale_ranges, |(_, ranges)| ranges),
        ))
    }

    /// The state as listings and metrics name it. `is_failing` says whether one of its jobs is being retried.
    pub(crate) fn status_label(&self, is_failing: bool) -> &'static str {
        // What makes a job fail may make the delta fail too.
        match if is_failing { self.get_usable_build() } else { self.get_unanswerable_ranges() } {
            Ok((build, invalidated_ranges))
                if invalidated_ranges.iter().all(|&range| Some(range) == build.expired_range()) =>
            {
                "ready"
            }
            Err(UnavailableReason::Disabled) => "disabled",
            Err(_) if is_failing => "broken",
            Err(UnavailableReason::NotBuilt) => "building",
            _ => "stale",
        }
    }

    pub(crate) fn segment_status_label(&self, segment: &Segment) -> &'static str {
        match self.get_unanswerable_ranges() {
            Ok((_, invalidated_ranges)) if !invalidated_ranges.iter().any(|range| range.overlaps(segment.range)) => {
                "ready"
            }
            Err(UnavailableReason::Disabled) => "disabled",
            _ => "stale",
        }
    }

    pub(crate) fn explain_unavailable(&self, unavailable_reason: UnavailableReason) -> CubeUnavailable {
        const REFRESH_PENDING_HINT: &str = "It is being brought up to date; SHOW JOBS says how that is going.";
        let name = &self.model().name;
        let enable = format!("ALTER CUBE {} ENABLE", quote::identifier(name));
        let (reason, hint) = match unavailable_reason {
            UnavailableReason::Disabled => ("is disabled", enable.as_str()),
            UnavailableReason::Unreachable => {
                ("could not be checked against the warehouse", "Check the service account's access.")
            }
            UnavailableReason::Loading => ("is being checked after changes to its tables", "Try again in a moment."),
            UnavailableReason::Unsupported => {
                ("reads a foreign table whose wrapper is not supported", "SHOW CUBES names the table.")
            }
            UnavailableReason::Busy => ("could not read its changed rows without waiting", "Try again in a moment."),
            UnavailableReason::NotBuilt => ("is not built", REFRESH_PENDING_HINT),
            UnavailableReason::SchemaChanged => {
                ("was built on tables, columns or functions that have been altered", REFRESH_PENDING_HINT)
            }
            UnavailableReason::Untracked => ("may have missed changes to its tables", REFRESH_PENDING_HINT),
            UnavailableReason::TooManyChanges => {
                ("is stale: too much has changed since it was built", REFRESH_PENDING_HINT)
            }
            UnavailableReason::UncheckedKey => (
                "is stale: a lookup has a new key, and no immediate unique index shows that it does not repeat",
                "Add such an index on the join key, or wait for the refresh that checks it.",
            ),
            UnavailableReason::TooOld => ("is older than its freshness allows", REFRESH_PENDING_HINT),
            UnavailableReason::NeedsUpstream => (
                "is stale or expired in rows that the query needs",
                "Wait for its refresh, or filter on the partition column.",
            ),
        };
        CubeUnavailable { reason: format!("cube \"{name}\" {reason}"), hint: Some(hint.to_owned()) }
    }
}

fn compute_stale_ranges(
    cube: &Cube,
    source_schema: &SourceSchema,
    changes: &ChangeSet,
) -> Result<Vec<PartitionRange>, UnavailableReason> {
    if !cube.options.is_enabled {
        return Err(UnavailableReason::Disabled);
    }
    if source_schema.source_error.is_some() {
        return Err(UnavailableReason::Unsupported);
    }
    let build = cube.build.as_ref().ok_or(UnavailableReason::NotBuilt)?;
    if build.source_snapshot.schema_digest != source_schema.schema_digest {
        return Err(UnavailableReason::SchemaChanged);
    }
    if cube.is_exact() && (changes.is_log_incomplete || !source_schema.is_tracked()) {
        return Err(UnavailableReason::Untracked);
    }
    // Without a unique index, a new lookup row may repeat a key, and so count fact rows twice in any segment.
    let logged_lookups =
        changes.rows.list_lookup_changes(cube.model()).filter(TableChange::may_add_keys).map(|it| it.table);
    // Under a join condition, each read of changed rows checks that instead.
    let may_repeat_keys = logged_lookups
        .filter(|&lookup| !cube.model().has_join_condition(lookup))
        .chain(changes.lookups_with_inserts.iter().copied())
        .any(|lookup| !source_schema.unique_lookups.contains(&lookup));
    if may_repeat_keys {
        return Err(UnavailableReason::UncheckedKey);
    } else if changes.invalidates_all || !changes.unscanned_relations.is_empty() || !changes.bulk_inserts.is_empty() {
        return Err(UnavailableReason::TooManyChanges);
    }
    Ok(changes.list_stale_ranges(build).into_iter().chain(build.expired_range()).collect())
}
