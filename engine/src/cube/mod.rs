//! An immutable version of a cube: dictionaries, and segments of cuboids.
//!
//! A write, refresh, merge or overlay creates a new version that shares everything it did not replace. A scan that holds a
//! version therefore reads one consistent state of the source database, regardless of its duration.

mod delta;
mod keys;
mod rollups;
mod scan_parts;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;

pub(crate) use self::scan_parts::{ScanPart, ScanPartList};

pub(crate) use self::delta::Delta;
pub(crate) use self::rollups::MAX_ROWS as MAX_ROLLUP_ROWS;
use self::rollups::RollupCache;
use crate::aggregate::AggregateSignature;
use crate::column::KeySet;
use crate::column::dictionary::Dictionary;
use crate::cuboid::{CuboidTable, FieldMap, roll_up};
use crate::memory::MemoryManager;
use crate::model::manifest::{
    CuboidFile, CuboidId, CuboidOrigin, CuboidPlan, DictionaryFile, Field, Manifest, Segment, SegmentId,
};
use crate::model::partition::PartitionRange;
use crate::model::{CubeStatistics, DimensionId, Model};
use crate::storage::{FetchTimeout, FileHandle, Part, Storage, StorageError};

const TYPICAL_CELL_BYTES: usize = 2;

pub struct CubeVersion {
    id: u64,
    pub(crate) contents: VersionContents,
    /// Not part of `contents`, so that a version that is derived from this one starts without it.
    pub(crate) delta: Option<Delta>,
    /// By cuboid.
    scan_parts: Vec<RwLock<Option<Arc<ScanPartList>>>>,
}

/// What a version is made of. The next version starts as a copy of it.
#[derive(Clone)]
pub(crate) struct VersionContents {
    pub model: Arc<Model>,
    pub storage: Arc<Storage>,
    /// Of every dimension, and of the measures whose state is a code.
    pub dictionaries: FieldMap<Arc<Dictionary>>,
    /// The values behind the ids of distinct counts. They are read when a refresh or patch first needs them.
    pub keys: FieldMap<Arc<OnceLock<Arc<KeySet>>>>,
    /// Where dictionaries and keys are stored. Empty ones have no file.
    pub files: FieldMap<Arc<FileHandle>>,
    pub cuboids: Vec<Cuboid>,
    pub segments: Vec<Arc<OpenSegment>>,
    /// Rows that were aggregated upstream, with only the columns that one query needs.
    pub overlay: Option<Arc<Part>>,
    /// Rows may have gone since the dictionaries were made, and with them the last use of one spelling of a value.
    pub may_have_deleted_rows: bool,
}

#[derive(Clone)]
pub(crate) struct Cuboid {
    pub order: Arc<[DimensionId]>,
    pub origin: CuboidOrigin,
    rollups: Arc<RollupCache>,
}

pub(crate) struct OpenSegment {
    pub description: Segment,
    pub parts: Vec<(CuboidId, Arc<Part>)>,
}

impl CubeVersion {
    /// Reads the dictionaries and the files' footers. Columns are read when a scan first needs them.
    ///
    /// What it has in common with `like` is shared, along with all that has been cached of it.
    pub fn open(
        storage: &Arc<Storage>,
        model: Arc<Model>,
        manifest: Manifest,
        previous: Option<&CubeVersion>,
    ) -> Result<Arc<Self>, StorageError> {
        let _footers = storage.prefetch_footers(&manifest)?;
        let mut contents = VersionContents { may_have_deleted_rows: true, ..VersionContents::empty(storage, model) };
        let previous = previous.map(|previous| &previous.contents);
        let cuboid = |plan: CuboidPlan| {
            let existing = previous.and_then(|previous| previous.cuboids.iter().find(|own| *own.order == *plan.order));
            existing.map_or_else(|| Cuboid::new(plan.clone()), |existing| existing.with_origin(plan.origin))
        };
        contents.cuboids = manifest.cuboids.into_iter().map(cuboid).collect();
        for DictionaryFile { field, file } in manifest.dictionaries {
            let file = storage.get_handle(file);
            let previous =
                previous.filter(|previous| previous.files.get(field).is_some_and(|own| Arc::ptr_eq(own, &file)));
            if let Some(existing) = previous.and_then(|previous| previous.dictionaries.get(field)) {
                contents.dictionaries.insert(field, existing.clone());
            } else if let Some(empty) = contents.dictionaries.get(field) {
                contents.dictionaries.insert(field, Arc::new(file.read_dictionary(empty.ty())?));
            }
            if let Some(keys) = previous.and_then(|previous| previous.keys.get(field)) {
                contents.keys.insert(field, keys.clone());
            }
            contents.files.insert(field, file);
        }
        for description in manifest.segments {
            if let Some(existing) =
                previous.and_then(|previous| previous.segments.iter().find(|own| own.description == description))
            {
                contents.segments.push(existing.clone());
                continue;
            }
            let open = |file: &CuboidFile| {
                let cuboid = contents.cuboids.get(file.cuboid.index()).ok_or(StorageError::Incomplete)?;
                Ok((file.cuboid, Arc::new(Part::open(storage, &contents.model, file.file.clone(), &cuboid.order)?)))
            };
            let parts = description.files.iter().map(open).collect::<Result<_, StorageError>>()?;
            contents.segments.push(Arc::new(OpenSegment { description, parts }));
        }
        Ok(CubeVersion::new(contents))
    }

    pub(crate) fn new(contents: VersionContents) -> Arc<CubeVersion> {
        CubeVersion::with_delta(contents, None)
    }

    pub(crate) fn with_delta(mut contents: VersionContents, delta: Option<Delta>) -> Arc<CubeVersion> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        contents.segments.sort_by_key(|segment| segment.description.range.low);
        let scan_parts = contents.cuboids.iter().map(|_| RwLock::default()).collect();
        Arc::new(CubeVersion { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), contents, delta, scan_parts })
    }

    /// No other version in this process has the same.
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn model(&self) -> &Arc<Model> {
        &self.contents.model
    }

    pub fn memory(&self) -> &Arc<MemoryManager> {
        &self.contents.storage.memory
    }

    /// After a refresh it may still hold values that no row has any longer.
    pub fn dictionary(&self, dimension: DimensionId) -> &Arc<Dictionary> {
        self.contents.dictionaries.get(Field::Dimension(dimension)).expect("every dimension has a dictionary")
    }

    /// In the order of their ranges.
    pub fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.contents.segments.iter().map(|segment| &segment.description)
    }

    /// The fact rows in the stored segments.
    pub fn count_fact_rows(&self) -> u64 {
        self.segments().map(|segment| segment.row_count).sum()
    }

    /// The base cuboid comes first.
    pub fn cuboids(&self) -> impl Iterator<Item = CuboidPlan> {
        self.contents.cuboids.iter().map(|cuboid| CuboidPlan { order: cuboid.order.to_vec(), origin: cuboid.origin })
    }

    pub fn compute_statistics(&self) -> CubeStatistics {
        let rows = |id| self.contents.parts(id).map(|part| part.row_count as u64).sum();
        let cuboids = self.contents.cuboid_ids().map(|id| (self.contents.cuboids[id.index()].order.clone(), rows(id)));
        CubeStatistics { fact_row_count: self.count_fact_rows(), cuboids: cuboids.collect() }
    }

    pub fn to_manifest(&self) -> Manifest {
        let dictionary =
            |(field, file): (Field, &Arc<FileHandle>)| DictionaryFile { field, file: file.description.clone() };
        Manifest {
            cuboids: self.cuboids().collect(),
            dictionaries: self.contents.files.iter().map(dictionary).collect(),
            segments: self.segments().cloned().collect(),
        }
    }

    /// `base`, or the declared dimensions in their sort order: `(region, day)`.
    pub fn format_cuboid_name(&self, cuboid: CuboidId) -> String {
        if cuboid == CuboidId::BASE {
            return "base".to_owned();
        }
        format!("({})", self.model().collect_dimension_names(&self.contents.cuboids[cuboid.index()].order).join(", "))
    }

    pub fn without_segments(&self, segments: &[SegmentId]) -> Arc<CubeVersion> {
        CubeVersion::new(VersionContents { may_have_deleted_rows: true, ..self.contents.without_segments(segments) })
    }
}

impl VersionContents {
    pub fn empty(storage: &Arc<Storage>, model: Arc<Model>) -> VersionContents {
        let dimensions = model.dimension_ids().map(|id| (Field::Dimension(id), model.dimension(id).ty()));
        let signatures =
            || model.measure_ids().map(|id| (Field::Measure(id), AggregateSignature::from_measure(model.measure(id))));
        let coded = dimensions.chain(
            signatures()
                .filter(|(_, signature)| signature.is_dictionary_encoded())
                .map(|(field, signature)| (field, signature.ty)),
        );
        VersionContents {
            dictionaries: coded.map(|(field, ty)| (field, Arc::new(Dictionary::new(ty, [])))).collect(),
            keys: signatures()
                .filter(|(_, signature)| signature.is_distinct())
                .map(|(field, _)| (field, Arc::default()))
                .collect(),
            files: FieldMap::default(),
            cuboids: Vec::new(),
            segments: Vec::new(),
            overlay: None,
            may_have_deleted_rows: false,
            storage: storage.clone(),
            model,
        }
    }

    pub fn without_segments(&self, segments: &[SegmentId]) -> VersionContents {
        let mut contents = self.clone();
        contents.segments.retain(|segment| !segments.contains(&segment.description.id));
        contents
    }

    pub fn cuboid_ids(&self) -> impl Iterator<Item = CuboidId> + use<> {
        (0..self.cuboids.len() as u16).map(CuboidId)
    }

    /// The stored parts of a cuboid.
    pub fn parts(&self, cuboid: CuboidId) -> impl Iterator<Item = &Arc<Part>> {
        self.segments.iter().flat_map(move |segment| segment.cuboid_parts(cuboid))
    }

    /// About what a part takes once it is decoded. Its file is a guide where cells are large, as sets are.
    pub fn estimate_part_bytes(&self, part: &Part) -> usize {
        let stored = part.file.as_ref().map_or(0, |file| file.description.size_bytes as usize);
        stored.max(part.row_count * (part.order.len() + self.model.measures.len()) * TYPICAL_CELL_BYTES)
    }

    /// Gets the files of parts that are about to be loaded from an object store side by side.
    fn prefetch_parts<'a>(&self, parts: impl Iterator<Item = &'a Arc<Part>>) -> Result<(), StorageError> {
        self.storage.prefetch_files(
            parts.filter_map(|part| part.get_required_file(part.fields(&self.model))),
            FetchTimeout::Unlimited,
        )
    }

    /// Every column of a part that is not a patch.
    pub fn load_part(&self, part: &Part) -> Result<Arc<CuboidTable>, StorageError> {
        part.load(&self.model, part.fields(&self.model), &self.dictionaries)
    }

    /// One or more parts as one table, sorted by `order`.
    pub fn roll_up_parts(&self, parts: &[Arc<Part>], order: &[DimensionId]) -> Result<Arc<CuboidTable>, StorageError> {
        let tables: Vec<_> = parts.iter().map(|part| self.load_part(part)).collect::<Result<_, _>>()?;
        Ok(Arc::new(roll_up(&self.model, &tables.iter().map(Arc::as_ref).collect::<Vec<_>>(), order)))
    }
}

impl Cuboid {
    pub fn with_origin(&self, origin: CuboidOrigin) -> Cuboid {
        Cuboid { origin, ..self.clone() }
    }

    pub fn new(CuboidPlan { order, origin }: CuboidPlan) -> Cuboid {
        Cuboid { order: order.into(), origin, rollups: Arc::default() }
    }
}

impl OpenSegment {
    /// A segment of parts that have been written.
    pub fn new(model: &Model, range: PartitionRange, rows: u64, parts: Vec<(CuboidId, Arc<Part>)>) -> Arc<OpenSegment> {
        let file = |(cuboid, part): &(CuboidId, Arc<Part>)| {
            Some(CuboidFile {
                cuboid: *cuboid,
                row_count: part.row_count as u64,
                file: part.file.as_ref()?.description.clone(),
            })
        };
        let mut orphans: Vec<_> = parts.iter().flat_map(|(_, part)| part.list_unmatched_lookups(model)).collect();
        orphans.sort_unstable();
        orphans.dedup();
        let files = parts.iter().filter_map(file).collect();
        Arc::new(OpenSegment {
            description: Segment { id: SegmentId::random(), range, row_count: rows, unmatched_lookups: orphans, files },
            parts,
        })
    }

    pub fn cuboid_parts(&self, cuboid: CuboidId) -> impl Iterator<Item = &Arc<Part>> {
        self.parts.iter().filter(move |(id, _)| *id == cuboid).map(|(_, part)| part)
    }
}
