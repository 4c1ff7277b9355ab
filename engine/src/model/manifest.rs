//! The manifest of a stored cube: the plain-data description that the metastore persists.
//!
//! Files contain values, not codes, so a segment stays valid when values are added to a dictionary.

use super::partition::PartitionRange;
use super::{DimensionId, Expression, MeasureId, Model, TableId};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Manifest {
    /// The base cuboid comes first.
    pub cuboids: Vec<CuboidPlan>,
    pub dictionaries: Vec<DictionaryFile>,
    pub segments: Vec<Segment>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CuboidPlan {
    /// Its dimensions in sort order, with the matched flags last.
    pub order: Vec<DimensionId>,
    pub origin: CuboidOrigin,
}

/// Why a cube has a cuboid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CuboidOrigin {
    Base,
    Declared,
    Default,
    Learned,
}

impl CuboidOrigin {
    pub const ALL: [CuboidOrigin; 4] = [Self::Base, Self::Declared, Self::Default, Self::Learned];

    pub fn name(self) -> &'static str {
        ["base", "declared", "default", "learned"][self as usize]
    }
}

/// A position in [`Manifest::cuboids`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct CuboidId(pub u16);

impl CuboidId {
    pub const BASE: CuboidId = CuboidId(0);

    pub fn index(self) -> usize {
        usize::from(self.0)
    }
}

/// Random and positive, so that it can be given out before the metastore hears of the segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SegmentId(pub i64);

impl SegmentId {
    pub fn random() -> SegmentId {
        SegmentId(fastrand::i64(1..))
    }
}

/// The fact rows of one range of the partition column.
#[derive(Clone, Debug, PartialEq)]
pub struct Segment {
    pub id: SegmentId,
    pub range: PartitionRange,
    /// Fact rows.
    pub row_count: u64,
    /// The lookups in which some fact row found no match.
    pub unmatched_lookups: Vec<TableId>,
    /// A cuboid of a large segment has several files, and a key may occur in more than one of them.
    pub files: Vec<CuboidFile>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CuboidFile {
    pub cuboid: CuboidId,
    pub row_count: u64,
    pub file: StoredFile,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DictionaryFile {
    pub field: Field,
    pub file: StoredFile,
}

/// A column of a cuboid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Field {
    Dimension(DimensionId),
    Measure(MeasureId),
}

impl Field {
    /// As messages call it.
    pub fn name(self, model: &Model) -> String {
        match self {
            Field::Dimension(dimension) => model.dimension(dimension).name.clone(),
            Field::Measure(measure) => model.measure(measure).to_string(),
        }
    }

    /// `None` for a matched flag and for `count(*)`.
    pub fn expression(self, model: &Model) -> Option<&Expression> {
        match self {
            Field::Dimension(dimension) => model.dimension(dimension).expression(),
            Field::Measure(measure) => model.measure(measure).argument.as_ref(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct StoredFile {
    /// Within the storage directory.
    pub name: String,
    pub size_bytes: u64,
    /// Of the Parquet footer, which in turn holds the checksum of each column.
    pub checksum: u32,
}

impl Manifest {
    pub fn files(&self) -> impl Iterator<Item = &StoredFile> {
        let cuboids = self.segments.iter().flat_map(|segment| &segment.files).map(|cuboid| &cuboid.file);
        cuboids.chain(self.dictionaries.iter().map(|dictionary| &dictionary.file))
    }
}
