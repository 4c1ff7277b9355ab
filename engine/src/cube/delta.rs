//! The delta of a version: the rows that have been added and removed since its segments were written.
//!
//! A scan reads the delta beside the segments. New rows go into one small table with every dimension, which all cuboids
//! share, so that applying a write costs one roll-up. [`CubeVersion::settle_delta`] turns that table into one per cuboid
//! and merges runs of similar size, which keeps the number of parts logarithmic.

use std::sync::Arc;

use super::{CubeVersion, VersionContents};
use crate::aggregate::RemovalEffect;
use crate::cuboid::{CuboidTable, roll_up};
use crate::model::manifest::CuboidId;
use crate::model::{MeasureId, TableId};
use crate::storage::{Part, StorageError};

/// A run is merged into the one before it unless that has this many times its rows.
const RUN_SIZE_RATIO: usize = 4;

#[derive(Clone)]
pub(crate) struct Delta {
    /// The same segments and dictionaries without a delta. Its lists of scan parts are reused.
    pub stored_version: Arc<CubeVersion>,
    pub added: DeltaRows,
    /// With negated counts and sums.
    pub removed: DeltaRows,
    /// By measure.
    pub effects: Arc<[RemovalEffect]>,
}

#[derive(Clone, Default)]
pub(crate) struct DeltaRows {
    /// The largest first. Each has a part for every cuboid.
    runs: Vec<Arc<[Arc<Part>]>>,
    /// In the order of the base cuboid.
    recent: Option<Arc<Part>>,
}

impl DeltaRows {
    pub fn list_parts(&self, cuboid: CuboidId) -> impl Iterator<Item = &Arc<Part>> {
        self.runs.iter().map(move |run| &run[cuboid.index()]).chain(&self.recent)
    }

    fn count_rows(&self) -> usize {
        self.list_parts(CuboidId::BASE).map(|part| part.row_count).sum()
    }

    /// `tables` have every field, in the codes of the dictionaries of `contents`.
    pub fn append_tables(&mut self, contents: &VersionContents, tables: &[CuboidTable]) -> Result<(), StorageError> {
        if !tables.is_empty() {
            let (recent, order) =
                (self.recent.as_ref().map(|part| contents.load_part(part)).transpose()?, &contents.cuboids[0].order);
            let inputs: Vec<&CuboidTable> = recent.as_deref().into_iter().chain(tables).collect();
            self.recent = Some(Arc::new(Part::new_pinned(
                &contents.storage,
                Arc::new(roll_up(&contents.model, &inputs, order)),
                order,
            )));
        }
        Ok(())
    }

    fn settle(&mut self, contents: &VersionContents) -> Result<(), StorageError> {
        let Some(recent) = self.recent.take() else { return Ok(()) };
        let (mut merged_runs, mut row_count) = (Vec::new(), recent.row_count);
        while let Some(run) = self.runs.pop_if(|run| run[0].row_count < RUN_SIZE_RATIO * row_count) {
            row_count += run[0].row_count;
            merged_runs.push(run);
        }
        let create_part = |cuboid: CuboidId| {
            let inputs: Vec<_> = merged_runs.iter().map(|run| &run[cuboid.index()]).chain([&recent]).cloned().collect();
            let order = &contents.cuboids[cuboid.index()].order;
            Ok(Arc::new(Part::new_pinned(&contents.storage, contents.roll_up_parts(&inputs, order)?, order)))
        };
        self.runs.push(contents.cuboid_ids().map(create_part).collect::<Result<_, StorageError>>()?);
        Ok(())
    }
}

impl CubeVersion {
    /// The rows of the delta's base cuboid, added and removed.
    pub fn count_delta_rows(&self) -> usize {
        self.delta.as_ref().map_or(0, |delta| delta.added.count_rows() + delta.removed.count_rows())
    }

    /// The rows that [`CubeVersion::settle_delta`] has not rolled up yet, which every scan tests one by one.
    pub fn count_unsettled_rows(&self) -> usize {
        let sides = self.delta.iter().flat_map(|delta| [&delta.added, &delta.removed]);
        sides.filter_map(|side| side.recent.as_ref()).map(|part| part.row_count).sum()
    }

    pub fn settle_delta(self: &Arc<Self>) -> Result<Arc<CubeVersion>, StorageError> {
        let Some(mut delta) = self.delta.clone() else { return Ok(Arc::clone(self)) };
        delta.added.settle(&self.contents)?;
        delta.removed.settle(&self.contents)?;
        Ok(CubeVersion::with_delta(self.contents.clone(), Some(delta)))
    }

    /// By measure. `None` if the delta has no removed row.
    pub(crate) fn get_removal_effects(&self) -> Option<&[RemovalEffect]> {
        let delta = self.delta.as_ref()?;
        delta.removed.list_parts(CuboidId::BASE).next().map(|_| &*delta.effects)
    }

    /// Whether removed rows have invalidated any of `measures`.
    pub fn has_invalid_measure(&self, mut measures: impl Iterator<Item = MeasureId>) -> bool {
        self.get_removal_effects()
            .is_some_and(|effects| measures.any(|id| effects[id.index()] == RemovalEffect::Invalidate))
    }

    /// False only if every fact row has a row in `lookup`.
    pub fn may_have_unmatched_rows(&self, lookup: TableId) -> bool {
        let mut added = self.delta.iter().flat_map(|delta| delta.added.list_parts(CuboidId::BASE));
        self.segments().any(|segment| segment.unmatched_lookups.contains(&lookup))
            || added.any(|part| part.list_unmatched_lookups(self.model()).any(|unmatched| unmatched == lookup))
    }
}
