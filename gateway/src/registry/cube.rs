//! A cube's definition, options and last build.

use std::sync::Arc;
use std::time::Duration;

use cubegate_engine::cube::CubeVersion;
use cubegate_engine::model::Model;
use cubegate_engine::model::manifest::Segment;
use cubegate_engine::model::partition::PartitionRange;
use cubegate_engine::pruning::PartitionPruner;
use cubegate_metastore::{BuildRecord, BuildSnapshot, CubeId, CubeOptions, Epoch, Freshness, ResolvedModel};

use crate::postgres::capture::snapshot::Snapshot;

#[derive(Clone)]
pub struct Cube {
    pub id: CubeId,
    /// That of its record in the metastore.
    pub revision: i64,
    pub resolved: Arc<ResolvedModel>,
    pub options: CubeOptions,
    pub build: Option<LoadedBuild>,
    /// The cube whose place it takes when it is first built. Until then it is not listed.
    pub replaces: Option<CubeId>,
    /// It has a build whose files this gateway cannot get at for now, which is no reason to make another.
    pub is_storage_unavailable: bool,
    /// The part of a [`Turn`](super::Turn) that is held in this process.
    pub build_lock: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Clone)]
pub struct LoadedBuild {
    pub version: Arc<CubeVersion>,
    pub source_snapshot: Arc<BuildSnapshot>,
    /// That of the basis.
    pub snapshot: Arc<Snapshot>,
    pub expired_rows: u64,
    /// As of the basis. It is not stored, so it follows a moment after a build is opened.
    pub pruner: Option<Arc<PartitionPruner>>,
    /// Where the writes were that the last refresh took in. More are likely to follow them.
    pub hot_ranges: Vec<PartitionRange>,
}

impl Cube {
    pub fn new(id: CubeId, resolved: ResolvedModel, options: CubeOptions, build: Option<LoadedBuild>) -> Cube {
        Cube {
            id,
            revision: 0,
            resolved: Arc::new(resolved),
            options,
            build,
            replaces: None,
            is_storage_unavailable: false,
            build_lock: Arc::default(),
        }
    }

    pub fn model(&self) -> &Arc<Model> {
        &self.resolved.model
    }

    /// The barrier takes another `resolved` for another catalog, so the plans that were made for this cube are dropped.
    fn invalidate_plans(self) -> Cube {
        Cube { resolved: Arc::new(ResolvedModel::clone(&self.resolved)), ..self }
    }

    /// Plans choose among cubes by the sizes of their cuboids, and so last only while those stay about the same.
    pub fn with_build(&self, build: LoadedBuild) -> Cube {
        let has_similar_size = self.build.as_ref().is_some_and(|old| {
            old.version.cuboids().eq(build.version.cuboids())
                && old.row_count().checked_ilog2() == build.row_count().checked_ilog2()
        });
        let cube = Cube { build: Some(build), replaces: None, ..self.clone() };
        if has_similar_size { cube } else { cube.invalidate_plans() }
    }

    /// Whether the jobs that were begun for it as it was `before` must stop.
    pub fn should_cancel_jobs(&self, before: &Cube) -> bool {
        (before.options.is_enabled && !self.options.is_enabled) || (before.is_exact() && !self.is_exact())
    }

    pub fn is_exact(&self) -> bool {
        self.options.freshness == Freshness::Exact
    }

    /// The epoch that it was last built in.
    pub fn epoch(&self) -> Option<Epoch> {
        self.build.as_ref()?.source_snapshot.epoch
    }
}

impl LoadedBuild {
    /// What the metastore keeps of it.
    pub fn to_record(&self) -> BuildRecord {
        BuildRecord {
            manifest: self.version.to_manifest(),
            source_snapshot: Arc::clone(&self.source_snapshot),
            expired_rows: self.expired_rows,
        }
    }

    /// How old its data is. A clock that has been set back makes it very old.
    pub fn age(&self) -> Duration {
        self.source_snapshot.snapshot_at.elapsed().unwrap_or(Duration::MAX)
    }

    pub fn row_count(&self) -> u64 {
        self.version.segments().map(|segment| segment.row_count).sum()
    }

    /// The segments that hold values of the partition column, in order.
    pub fn ordered_segments(&self) -> Vec<&Segment> {
        let mut segments: Vec<&Segment> = self.version.segments().filter(|it| it.range.has_positions()).collect();
        segments.sort_by_key(|segment| segment.range.low);
        segments
    }

    /// The range that retention has dropped. The segments cover everything else.
    pub fn expired_range(&self) -> Option<PartitionRange> {
        let lowest = self.ordered_segments().first()?.range.low;
        Some(PartitionRange::between(i64::MIN, lowest.checked_sub(1)?))
    }
}
