//! A random sample of a cube's rows, from which the sizes of cuboids are estimated.

use std::sync::Arc;

use rayon::prelude::*;

use crate::aggregate::CuboidColumn;
use crate::column::dictionary::Dictionary;
use crate::column::{DictionaryColumn, RowSelection};
use crate::cube::VersionContents;
use crate::cuboid::{CuboidTable, count_group_sizes};
use crate::model::manifest::{CuboidId, Field};
use crate::model::{DimensionId, Model};
use crate::storage::StorageError;
use crate::value::Type;

pub const SAMPLE_ROWS: f64 = 16_384.0;

/// A set of positions in [`RowSample::dimensions`].
pub type DimensionSet = u64;

pub fn iter_members(set: DimensionSet) -> impl Iterator<Item = usize> {
    (0..DimensionSet::BITS as usize).filter(move |index| set >> index & 1 == 1)
}

pub struct RowSample {
    table: CuboidTable,
    /// The rows that it was drawn from.
    pub population: f64,
    /// The declared dimensions, coarsest first. Those that do not fit a [`DimensionSet`] are left to the base cuboid.
    pub dimensions: Vec<DimensionProfile>,
    measure_count: usize,
}

pub struct DimensionProfile {
    pub id: DimensionId,
    /// The dimensions that have one value for each value of this one.
    determines: DimensionSet,
    pub is_time: bool,
    /// The number of files of the base cuboid in which a value occurs, on average.
    files_per_value: f64,
    pub cardinality: f64,
}

/// One dimension of the sampled rows.
pub struct SampledColumn {
    pub id: DimensionId,
    pub codes: Vec<u32>,
    pub dictionary: Arc<Dictionary>,
    /// As [`DimensionProfile::files_per_value`].
    pub files_per_value: f64,
}

impl RowSample {
    /// From the base cuboid, unless that has fewer than `min_rows`.
    pub fn from_base_cuboid(contents: &VersionContents, min_rows: f64) -> Result<Option<RowSample>, StorageError> {
        let (model, parts) = (&contents.model, contents.parts(CuboidId::BASE).collect::<Vec<_>>());
        let population = parts.iter().map(|part| part.row_count as f64).sum::<f64>();
        if population < min_rows {
            return Ok(None);
        }
        let empty = |id| {
            let dictionary = contents.dictionaries.get(Field::Dimension(id)).expect("every dimension has one").clone();
            SampledColumn { id, codes: Vec::new(), dictionary, files_per_value: 0.0 }
        };
        let mut columns: Vec<_> = model.declared_ids().map(empty).collect();
        let mut random = fastrand::Rng::with_seed(0);
        for part in &parts {
            let table = part.load(model, model.declared_ids().map(Field::Dimension), &contents.dictionaries)?;
            let rows: Vec<_> =
                (0..table.row_count as u32).filter(|_| random.f64() * population < SAMPLE_ROWS).collect();
            for SampledColumn { id, codes, dictionary, files_per_value } in &mut columns {
                codes.extend(table.dimension(*id).codes.map(&RowSelection::Indexes(&rows), |code| code as u32));
                *files_per_value +=
                    count_group_sizes(&table, &[*id]).len() as f64 / (dictionary.len() - 1).max(1) as f64;
            }
        }
        Ok(Some(RowSample::new(model, columns, population, parts.len())))
    }

    pub fn new(model: &Model, mut columns: Vec<SampledColumn>, population: f64, file_count: usize) -> RowSample {
        columns.sort_by_key(|column| column.dictionary.len());
        columns.truncate(DimensionSet::BITS as usize);
        let coded = |SampledColumn { id, codes, dictionary, .. }: &SampledColumn| {
            (
                Field::Dimension(*id),
                Arc::new(CuboidColumn::Dictionary(DictionaryColumn::new(codes, dictionary.clone()))),
            )
        };
        let rows = columns.first().map_or(0, |column| column.codes.len());
        let table = CuboidTable { row_count: rows, columns: columns.iter().map(coded).collect() };
        let profile = |&SampledColumn { id, files_per_value, .. }: &SampledColumn| {
            let files_per_value = files_per_value.clamp(1.0, file_count as f64);
            let is_dated = matches!(model.dimension(id).ty(), Type::Date | Type::Timestamp | Type::Timestamptz);
            let is_time = is_dated || 4.0 * files_per_value < file_count as f64;
            DimensionProfile {
                id,
                determines: find_dependent_dimensions(&table, id, &columns),
                is_time,
                files_per_value,
                cardinality: estimate_distinct(&count_group_sizes(&table, &[id]), population),
            }
        };
        let dimensions = columns.iter().map(profile).collect();
        RowSample { table, population, dimensions, measure_count: model.measures.len() }
    }

    pub fn all_dimensions(&self) -> DimensionSet {
        (0..self.dimensions.len()).fold(0, |set, index| set | 1 << index)
    }

    pub fn position(&self, id: DimensionId) -> Option<usize> {
        self.dimensions.iter().position(|profile| profile.id == id)
    }

    /// Of those that the sample has.
    pub fn to_dimension_set(&self, ids: &[DimensionId]) -> DimensionSet {
        ids.iter().filter_map(|&id| self.position(id)).fold(0, |set, index| set | 1 << index)
    }

    pub fn to_dimension_ids(&self, positions: impl Iterator<Item = usize>) -> Vec<DimensionId> {
        positions.map(|index| self.dimensions[index].id).collect()
    }

    /// With the dimensions that add no row to it.
    pub fn compute_closure(&self, set: DimensionSet) -> DimensionSet {
        iter_members(set).fold(set, |closure, index| closure | self.dimensions[index].determines)
    }

    pub fn estimate_rows_parallel(&self, sets: &[DimensionSet]) -> Vec<f64> {
        sets.par_iter().map(|&set| self.estimate_rows(set)).collect()
    }

    pub fn estimate_rows(&self, set: DimensionSet) -> f64 {
        let mut rest = set;
        // The finest member comes last, and makes those that it determines redundant.
        let keys = std::iter::from_fn(|| {
            let finest = rest.checked_ilog2()? as usize;
            rest &= !(self.dimensions[finest].determines | 1 << finest);
            Some(self.dimensions[finest].id)
        });
        estimate_distinct(&count_group_sizes(&self.table, &keys.collect::<Vec<_>>()), self.population)
    }

    /// A key is stored once in each segment that has it, and no segment has more keys than rows.
    pub fn estimate_stored_rows(&self, set: DimensionSet, rows: f64) -> f64 {
        let files_per_value =
            iter_members(set).map(|index| self.dimensions[index].files_per_value).reduce(f64::min).unwrap_or(1.0);
        let slots = (rows * files_per_value).max(1.0);
        let least = iter_members(set)
            .map(|index| self.dimensions[index].cardinality * self.dimensions[index].files_per_value)
            .fold(rows, f64::max);
        least.max(slots * (1.0 - (-self.population / slots).exp()))
    }

    pub fn count_cells(&self, set: DimensionSet, stored_rows: f64) -> f64 {
        stored_rows * (set.count_ones() as usize + self.measure_count) as f64
    }
}

/// How many keys the population has, given how often the sample has each. The keys that it missed are estimated as Chao
/// and Lin do, from those that it saw once and twice.
pub fn estimate_distinct(counts: &[u32], population: f64) -> f64 {
    let seen = |times| counts.iter().filter(|&&count| count == times).count() as f64;
    let sampling_rate = (f64::from(counts.iter().sum::<u32>()) / population.max(1.0)).min(0.9999);
    let (once, twice) = (seen(1), seen(2));
    counts.len() as f64 + once * once / (2.0 * twice + once * sampling_rate / (1.0 - sampling_rate)).max(1.0)
}

/// Those of `others` that have one value for each value of `id`. A nearly unique column would seem to determine all.
fn find_dependent_dimensions(table: &CuboidTable, id: DimensionId, others: &[SampledColumn]) -> DimensionSet {
    let values = count_group_sizes(table, &[id]).len();
    let is_determined = |other| 2 * values < table.row_count && count_group_sizes(table, &[id, other]).len() == values;
    others.iter().enumerate().filter(|(_, other)| is_determined(other.id)).fold(0, |set, (index, _)| set | 1 << index)
}
