//! `VERIFY CUBE`: checks a build against its files, the metastore and the upstream database.
//!
//! The totals of all current segments are compared with the upstream database in one pass. For a sample of segments,
//! every group of the base cuboid is compared too, and each other cuboid is then compared with the base cuboid.

use std::sync::Arc;

use cubegate_engine::build::BuildError;
use cubegate_engine::compare::VersionComparison;
use cubegate_engine::cube::CubeVersion;
use cubegate_engine::model::condition::{Condition, ScanRequirements, ValueTest};
use cubegate_engine::model::manifest::{CuboidId, Segment};
use cubegate_engine::model::{DimensionId, Function, Model};
use cubegate_engine::value::{Type, Value};

use super::{Caller, to_text_value};
use crate::admin;
use crate::alerts::AlertSender;
use crate::error::{PgError, SqlState};
use crate::registry::CubeRegistry;
use crate::util::task;
use crate::verify::verification;
use crate::verify::{RepairAction, Verification, format_segment_name};

pub const COLUMNS: &[(&str, Type)] =
    &[("check", Type::Text), ("subject", Type::Text), ("result", Type::Text), ("detail", Type::Text)];

/// Segments are sampled until they hold this many fact rows, and of a larger one about this many are read.
const SAMPLE_ROWS: u64 = 500_000;
const MIN_SAMPLE_SEGMENTS: usize = 3;
/// A longer list of values would not be sent to the warehouse.
const MAX_SAMPLE_VALUES: usize = crate::postgres::extract::MAX_LISTED_VALUES;

struct VerifyCubeCommand<'a> {
    verification: Verification<'a>,
    caller: &'a Caller,
    rows: Vec<Vec<Value>>,
}

/// With `is_full`, every segment is in the sample.
pub async fn verify_cube(
    registry: &Arc<CubeRegistry>,
    alerts: &AlertSender,
    caller: &Caller,
    name: &str,
    is_full: bool,
) -> Result<Vec<Vec<Value>>, PgError> {
    let verifying = async {
        let verification = Verification::open(registry, admin::find_cube(registry, name)?.id).await?;
        let mut command = VerifyCubeCommand { verification, caller, rows: Vec::new() };
        if command.check_storage().await? {
            command.check_contents(is_full).await?;
        }
        command.verification.finish(alerts).await?.into_iter().for_each(|consequence| caller.send_notice(consequence));
        Ok(command.rows)
    };
    caller.cancel.run_until_cancelled(verifying).await.unwrap_or_else(|| Err(PgError::canceled()))
}

impl VerifyCubeCommand<'_> {
    /// Returns whether the build can be scanned.
    async fn check_storage(&mut self) -> Result<bool, PgError> {
        let (store, version) = (self.verification.registry.store()?, self.verification.version());
        let manifest = version.to_manifest();
        let recorded = store.metastore.get_build(self.verification.cube().id).await?;
        if recorded.is_some_and(|build| build.manifest == manifest) {
            self.record_pass(
                "metastore",
                "build",
                format!("it lists the {} segments in service", manifest.segments.len()),
            );
        } else {
            self.record_mismatch(
                "metastore",
                "build",
                "it does not describe the build in service".into(),
                RepairAction::RebuildCube,
            );
        }
        let dictionaries = manifest.dictionaries.iter().map(|it| (it.file.clone(), None, RepairAction::RebuildCube));
        let cuboids = manifest.segments.iter().flat_map(|segment| {
            segment
                .files
                .iter()
                .map(|it| (it.file.clone(), Some(it.row_count), RepairAction::RebuildRange(segment.range)))
        });
        let mut are_files_valid = true;
        for (file, rows, repair_action) in dictionaries.chain(cuboids).collect::<Vec<_>>() {
            let (storage, name) = (Arc::clone(&store.storage), file.name.clone());
            if let Err(error) = task::run_blocking(move |_| storage.verify_file(&file, rows)).await? {
                if error.is_transient() {
                    return Err(BuildError::from(error).into());
                }
                self.record_mismatch("files", &name, error.to_string(), repair_action);
                are_files_valid = false;
            }
        }
        if are_files_valid {
            self.record_pass(
                "files",
                "all",
                format!("{} files have their sizes, rows and checksums", manifest.files().count()),
            );
        }
        Ok(are_files_valid)
    }

    async fn check_contents(&mut self, is_full: bool) -> Result<(), PgError> {
        let (version, mut segments) = (self.verification.version(), self.verification.current_segments());
        let stale_count = version.segments().count() - segments.len();
        if stale_count > 0 {
            self.caller.send_notice(format!("segments that await a refresh are not compared: {stale_count}"));
        }
        self.check_totals(&segments).await?;
        segments.retain(|segment| segment.row_count > 0);
        if !is_full {
            segments = sample_segments(segments);
        }
        for segment in &segments {
            self.check_segment(segment).await?;
        }
        let manifest = version.to_manifest();
        for (order, cuboid) in manifest.cuboids.into_iter().map(|cuboid| cuboid.order).zip((0..).map(CuboidId)).skip(1)
        {
            self.check_cuboid(cuboid, require_all_measures(version.model(), order), &segments).await?;
        }
        Ok(())
    }

    async fn check_totals(&mut self, segments: &[Segment]) -> Result<(), PgError> {
        let version = self.verification.version();
        let mut requirements = require_all_measures(version.model(), Vec::new());
        // The others would have the warehouse send a row for each of their values.
        let is_plain = |function| matches!(function, Function::Count | Function::Sum | Function::Min | Function::Max);
        requirements.measures.retain(|&id| is_plain(version.model().measure(id).function));
        let found = self.verification.find_mismatched_segments(segments, &requirements).await;
        let Some(mismatched_segments) = self.skip_if_limit_exceeded("the totals", found)? else { return Ok(()) };
        if mismatched_segments.is_empty() && !segments.is_empty() {
            let rows: u64 = segments.iter().map(|segment| segment.row_count).sum();
            self.record_pass(
                "totals",
                &format!("{} segments", segments.len()),
                format!("{rows} fact rows agree with the warehouse"),
            );
        }
        for segment in mismatched_segments {
            self.record_mismatch(
                "totals",
                &format_segment_name(&segment),
                "they differ from the warehouse's".into(),
                RepairAction::RefreshRange(segment.range),
            );
        }
        Ok(())
    }

    async fn check_segment(&mut self, segment: &Segment) -> Result<(), PgError> {
        let (version, subject) = (self.verification.version(), format_segment_name(segment));
        let all = require_all_measures(version.model(), version.model().dimension_ids().collect());
        let requirements = ScanRequirements { condition: build_sampling_condition(&version, segment.row_count), ..all };
        let base = version.with_cuboid(CuboidId::BASE);
        let compared = self.verification.compare_upstream(&base, std::slice::from_ref(segment), &requirements).await;
        match self.skip_if_limit_exceeded(&subject, compared)? {
            Some(VersionComparison { group_count: groups, mismatch_count: 0 }) => {
                self.record_pass("segment", &subject, format!("{groups} groups agree with the warehouse"))
            }
            Some(VersionComparison { group_count: groups, mismatch_count: differing }) => {
                let detail = format!("{differing} of {groups} groups differ from the warehouse's");
                self.record_mismatch("segment", &subject, detail, RepairAction::RefreshRange(segment.range));
            }
            None => {}
        }
        Ok(())
    }

    async fn check_cuboid(
        &mut self,
        cuboid: CuboidId,
        requirements: ScanRequirements,
        segments: &[Segment],
    ) -> Result<(), PgError> {
        let (version, mut matching_group_count) = (self.verification.version(), Some(0));
        let name = version.format_cuboid_name(cuboid);
        for segment in segments {
            let own = version.with_segments(&[segment.id]);
            let compared =
                verification::compare_versions(own.with_cuboid(cuboid), own.with_cuboid(CuboidId::BASE), &requirements)
                    .await;
            let Some(VersionComparison { group_count: groups, mismatch_count: differing }) =
                self.skip_if_limit_exceeded(&name, compared)?
            else {
                return Ok(());
            };
            matching_group_count = matching_group_count.filter(|_| differing == 0).map(|total| total + groups);
            if differing > 0 {
                let detail = format!(
                    "{differing} of {groups} groups of {} differ from the base cuboid's",
                    format_segment_name(segment)
                );
                self.record_mismatch("cuboid", &name, detail, RepairAction::RebuildRange(segment.range));
            }
        }
        if let Some(groups) = matching_group_count.filter(|_| !segments.is_empty()) {
            self.record_pass("cuboid", &name, format!("{groups} groups agree with the base cuboid"));
        }
        Ok(())
    }

    fn skip_if_limit_exceeded<T>(&self, subject: &str, outcome: Result<T, PgError>) -> Result<Option<T>, PgError> {
        match outcome {
            Err(error) if error.code == SqlState::PROGRAM_LIMIT_EXCEEDED => {
                self.caller.send_notice(format!("could not compare {subject}: {error}"));
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    fn record_pass(&mut self, check: &str, subject: &str, detail: String) {
        self.rows.push([check, subject, "ok", &detail].map(to_text_value).into());
    }

    fn record_mismatch(&mut self, check: &str, subject: &str, detail: String, repair_action: RepairAction) {
        self.rows.push([check, subject, "mismatch", &detail].map(to_text_value).into());
        self.verification.add_finding(format!("{check}, {subject}: {detail}"), repair_action);
    }
}

fn require_all_measures(model: &Model, dimensions: Vec<DimensionId>) -> ScanRequirements {
    ScanRequirements { dimensions, measures: model.measure_ids().collect(), condition: Condition::All(Vec::new()) }
}

fn sample_segments(mut segments: Vec<Segment>) -> Vec<Segment> {
    fastrand::shuffle(&mut segments);
    let rows_before =
        segments.iter().scan(0, |total, segment| Some(std::mem::replace(total, *total + segment.row_count)));
    segments.truncate(rows_before.take_while(|&rows| rows < SAMPLE_ROWS).count().max(MIN_SAMPLE_SEGMENTS));
    segments.sort_by_key(|segment| segment.range.low);
    segments
}

/// A condition that about [`SAMPLE_ROWS`] of a segment's `rows` pass: some values of the coarsest dimension that is fine
/// enough. The partition column's own values would mostly lie in other segments.
fn build_sampling_condition(version: &CubeVersion, rows: u64) -> Condition {
    let (model, parts) = (version.model(), rows.div_ceil(SAMPLE_ROWS) as usize);
    let partition = model.partition.as_ref().map(|partition| &partition.column);
    let is_usable = |&id: &DimensionId| {
        let dimension = model.dimension(id);
        dimension.collation().is_none_or(|collation| collation.is_deterministic)
            && dimension.expression().is_some_and(|it| it.columns.iter().all(|(_, column)| Some(column) != partition))
    };
    let values = |id| version.dictionary(id).values();
    let candidates = model.dimension_ids().filter(is_usable).filter(|&id| parts > 1 && values(id).len() >= parts);
    let Some(id) = candidates.min_by_key(|&id| values(id).len()) else { return Condition::All(Vec::new()) };
    let count = (values(id).len() / parts).min(MAX_SAMPLE_VALUES);
    Condition::Test(id, ValueTest::OneOf(fastrand::choose_multiple(values(id).iter().cloned(), count)))
}
