//! One comparison of a build with the upstream database, and the repair actions for a mismatch.
//!
//! The change log and the rows are read in one transaction, so a segment that the log does not invalidate must equal
//! the rows exactly, regardless of concurrent writes. A cube without a change log may be stale, as its owner
//! configured, so for such a cube a mismatch with the upstream database is only reported.

use std::sync::Arc;

use cubegate_engine::build::BuildError;
use cubegate_engine::compare::VersionComparison;
use cubegate_engine::cube::CubeVersion;
use cubegate_engine::model::condition::ScanRequirements;
use cubegate_engine::model::manifest::Segment;
use cubegate_engine::model::partition::PartitionRange;
use cubegate_engine::scan::ScanError;
use cubegate_engine::storage::FetchTimeout;
use cubegate_metastore::{BuildSnapshot, CubeId};

use crate::alerts::{AlertEvent, AlertSender};
use crate::error::{PgError, SqlState};
use crate::postgres::extract;
use crate::postgres::extract::reader::SnapshotReader;
use crate::registry::cube::{Cube, LoadedBuild};
use crate::registry::state::UnavailableReason;
use crate::registry::{BuildLease, CubeRegistry, CubeState};
use crate::util::task::run_blocking;

const POSSIBLY_STALE_NOTICE: &str =
    "the cube's changes are not tracked, so it may only be behind; REFRESH CUBE brings it up to date";

pub struct Verification<'a> {
    pub registry: &'a Arc<CubeRegistry>,
    reader: SnapshotReader,
    /// As of the reader's snapshot.
    state: CubeState,
    build: LoadedBuild,
    invalidated_ranges: Vec<PartitionRange>,
    findings: Vec<(String, RepairAction)>,
    /// Keeps jobs from replacing the build or pruning its log.
    lease: BuildLease,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RepairAction {
    /// A range differs from the warehouse.
    RefreshRange(PartitionRange),
    /// What is stored of a range is damaged.
    RebuildRange(PartitionRange),
    RebuildCube,
}

impl<'a> Verification<'a> {
    pub async fn open(registry: &'a Arc<CubeRegistry>, id: CubeId) -> Result<Verification<'a>, PgError> {
        let lease = registry.acquire_build_lease(id).await?;
        let before = registry.observe_cube(id, false).await?;
        let unavailable_error = |reason| {
            let unavailable = before.explain_unavailable(reason);
            PgError {
                hint: unavailable.hint,
                ..PgError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, unavailable.reason)
            }
        };
        before.get_usable_build().map_err(unavailable_error)?;
        let (cube, source_schema) =
            (before.cube(), before.source_schema().ok_or_else(|| unavailable_error(UnavailableReason::Unreachable))?);
        let reader = SnapshotReader::new(&registry.service_pool).await?;
        reader
            .begin(source_schema)
            .await
            .map_err(|error| error.hint("Try again when the cube's tables are not locked."))?;
        let state = before.advance_to_snapshot(&reader).await?;
        let (build, invalidated_ranges) = state
            .get_usable_build()
            .map(|(build, invalidated_ranges)| (build.clone(), invalidated_ranges.to_vec()))
            .map_err(unavailable_error)?;
        reader.set_search_path(&cube.resolved.search_path).await?;
        Ok(Verification { registry, reader, state, build, invalidated_ranges, findings: Vec::new(), lease })
    }

    pub fn cube(&self) -> &Cube {
        self.state.cube()
    }

    pub fn version(&self) -> Arc<CubeVersion> {
        Arc::clone(&self.build.version)
    }

    /// The segments that answer queries as they are.
    pub fn current_segments(&self) -> Vec<Segment> {
        let is_current =
            |segment: &&Segment| !self.invalidated_ranges.iter().any(|range| range.overlaps(segment.range));
        self.build.version.segments().filter(is_current).cloned().collect()
    }

    /// Compares some segments of `version` with what the warehouse makes of their ranges.
    pub async fn compare_upstream(
        &self,
        version: &CubeVersion,
        segments: &[Segment],
        requirements: &ScanRequirements,
    ) -> Result<VersionComparison, PgError> {
        let (ids, ranges): (Vec<_>, Vec<_>) = segments.iter().map(|segment| (segment.id, segment.range)).unzip();
        let cube_version = version.with_segments(&ids);
        // A patch would not wait for an object store.
        let (stored, measures) = (Arc::clone(&cube_version), requirements.measures.to_vec());
        run_blocking(move |_| stored.preload_keys(&measures, FetchTimeout::Unlimited))
            .await?
            .map_err(BuildError::from)?;
        let reference_version =
            extract::build_overlay(&self.reader, &cube_version, &ids, &ranges, requirements).await?;
        compare_versions(cube_version, reference_version, requirements).await
    }

    /// Compares the segments together, and one by one only if that shows a difference.
    pub async fn find_mismatched_segments(
        &self,
        segments: &[Segment],
        requirements: &ScanRequirements,
    ) -> Result<Vec<Segment>, PgError> {
        let version = &self.build.version;
        if self.compare_upstream(version, segments, requirements).await?.mismatch_count == 0 {
            return Ok(Vec::new());
        }
        let mut mismatched_segments = Vec::new();
        for segment in segments {
            if self.compare_upstream(version, std::slice::from_ref(segment), requirements).await?.mismatch_count > 0 {
                mismatched_segments.push(segment.clone());
            }
        }
        // Then the fault is in what was rolled up across them.
        Ok(if mismatched_segments.is_empty() { segments.to_vec() } else { mismatched_segments })
    }

    pub fn add_finding(&mut self, finding: String, repair_action: RepairAction) {
        self.findings.push((finding, repair_action));
    }

    /// Acts on the findings, and says how.
    pub async fn finish(mut self, alerts: &AlertSender) -> Result<Option<String>, PgError> {
        if !self.registry.confirm_source_schema(&self.state).await? {
            let message = "the cube's tables were altered during verification";
            return Err(
                PgError::new(SqlState::T_R_SERIALIZATION_FAILURE, message).hint("Try again when the DDL is over.")
            );
        }
        let mut findings = std::mem::take(&mut self.findings);
        let stale_notice = (!findings.is_empty()).then(|| POSSIBLY_STALE_NOTICE.to_owned());
        findings.retain(|(_, repair_action)| {
            self.cube().is_exact() || !matches!(repair_action, RepairAction::RefreshRange(_))
        });
        let consequence = match findings.first() {
            Some((first, _)) => Some(self.apply_repairs(alerts, first, &findings).await?),
            None => stale_notice,
        };
        self.reader.finish().await.map(|()| consequence)
    }

    async fn apply_repairs(
        &self,
        alerts: &AlertSender,
        first: &str,
        findings: &[(String, RepairAction)],
    ) -> Result<String, PgError> {
        let (registry, cube) = (self.registry, self.cube());
        let range = |(_, repair_action): &(String, RepairAction)| match *repair_action {
            RepairAction::RefreshRange(range) | RepairAction::RebuildRange(range) if cube.is_exact() => Some(range),
            _ => None,
        };
        let ranges: Option<Vec<PartitionRange>> = findings.iter().map(range).collect();
        let consequence = match ranges {
            Some(_) => "the segments that differ are out of service until they have been rebuilt",
            None => "the cube is out of service until it has been rebuilt",
        };
        alerts.send(AlertEvent::Mismatch, &cube.model().name, None, format!("{first}; {consequence}"));
        match ranges {
            Some(ranges) => self.quarantine_ranges(ranges).await?,
            None => registry.discard_build(cube, first),
        }
        Ok(consequence.to_owned())
    }

    /// From the next barrier on the ranges count as changed, which also starts a refresh. That outlasts a restart.
    async fn quarantine_ranges(&self, mut quarantined_ranges: Vec<PartitionRange>) -> Result<(), PgError> {
        quarantined_ranges.extend(&self.build.source_snapshot.quarantined_ranges);
        let build = LoadedBuild {
            source_snapshot: Arc::new(BuildSnapshot {
                quarantined_ranges,
                ..BuildSnapshot::clone(&self.build.source_snapshot)
            }),
            ..self.build.clone()
        };
        // A build that was discarded meanwhile stays so.
        if self.registry.find_cube(self.lease.cube)?.build.is_none() {
            return Ok(());
        }
        self.registry
            .publish_build(&self.lease, build)
            .await
            .inspect_err(|error| self.registry.discard_build(self.cube(), error))
    }
}

pub async fn compare_versions(
    cube_version: Arc<CubeVersion>,
    reference_version: Arc<CubeVersion>,
    requirements: &ScanRequirements,
) -> Result<VersionComparison, PgError> {
    let requirements = requirements.clone();
    run_blocking(move |stopped| cube_version.compare(&reference_version, &requirements, stopped)).await?.map_err(
        |error| match error {
            ScanError::Cancelled => PgError::canceled(),
            ScanError::Storage(error) => BuildError::from(error).into(),
            error => PgError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, error.to_string()),
        },
    )
}
