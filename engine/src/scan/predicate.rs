//! Filters compiled for a scan: one code set per dimension, which supports seeking, and residual per-row tests.

use std::ops::Range;

use smallvec::SmallVec;

use super::{CodeSource, ScanFilter};
use crate::column::dictionary::{Code, CodeSet};
use crate::column::{BLOCK_ROWS, RowSelection};
use crate::cube::{CubeVersion, ScanPart};
use crate::cuboid::CuboidTable;
use crate::model::DimensionId;

/// True of a row whose dimensions are each in their set, and which passes the rest.
#[derive(Default)]
pub struct Conjunction {
    pub code_sets: SmallVec<(DimensionId, CodeSet), 8>,
    pub residual_filters: Vec<ScanFilter>,
    is_false: bool,
}

impl Conjunction {
    pub fn new(version: &CubeVersion, filter: ScanFilter) -> Conjunction {
        let mut conjunction = Conjunction::default();
        conjunction.add_filter(version, filter);
        conjunction
            .code_sets
            .retain(|(dimension, set)| !covers_range(set, 0..version.dictionary(*dimension).len() as u32));
        conjunction.is_false |= conjunction.code_sets.iter().any(|(_, set)| set.is_empty());
        conjunction
    }

    pub fn get_code_set(&self, dimension: DimensionId) -> Option<&CodeSet> {
        self.code_sets.iter().find(|(own, _)| *own == dimension).map(|(_, set)| set)
    }

    /// False only if no row of the piece passes.
    pub fn may_match(&self, scan_part: &ScanPart) -> bool {
        let overlaps = |(dimension, set): &(DimensionId, CodeSet)| {
            scan_part
                .find_sort_index(*dimension)
                .is_none_or(|level| set.clip_ranges(scan_part.zone_map[level].clone()).next().is_some())
        };
        !self.is_false && self.code_sets.iter().all(overlaps)
    }

    fn add_filter(&mut self, version: &CubeVersion, filter: ScanFilter) {
        match filter {
            ScanFilter::In(CodeSource::Dimension(dimension), set) => self.restrict_dimension(dimension, set),
            ScanFilter::In(CodeSource::Mapped(mapping), set) if mapping.dimensions.len() <= 1 => {
                let passing = (0..).zip(&mapping.codes).filter(|(_, code)| set.contains(**code));
                let passing = CodeSet::from_codes(passing.map(|(code, _)| Code(code)));
                match mapping.dimensions.first() {
                    Some(&dimension) => self.restrict_dimension(dimension, passing),
                    None => self.is_false |= passing.is_empty(),
                }
            }
            ScanFilter::In(..) => self.residual_filters.push(filter),
            ScanFilter::All(terms) => terms.into_iter().for_each(|term| self.add_filter(version, term)),
            ScanFilter::Any(terms) => {
                self.add_disjunction(terms.into_iter().map(|term| Conjunction::new(version, term)).collect())
            }
        }
    }

    /// A dimension that every alternative restricts is in the union of their sets. If the alternatives test nothing
    /// else, that says it all.
    fn add_disjunction(&mut self, mut alternatives: Vec<Conjunction>) {
        alternatives.retain(|alternative| !alternative.is_false);
        let Some(first) = alternatives.first() else { return self.is_false = true };
        let mut common = 0;
        for &(dimension, _) in &first.code_sets {
            if let Some(sets) =
                alternatives.iter().map(|other| other.get_code_set(dimension)).collect::<Option<Vec<_>>>()
            {
                self.restrict_dimension(
                    dimension,
                    CodeSet::from_ranges(sets.into_iter().flat_map(CodeSet::ranges).cloned()),
                );
                common += 1;
            }
        }
        if common != 1
            || alternatives.iter().any(|other| other.code_sets.len() > 1 || !other.residual_filters.is_empty())
        {
            self.residual_filters
                .push(ScanFilter::Any(alternatives.into_iter().map(Conjunction::into_filter).collect()));
        }
    }

    fn restrict_dimension(&mut self, dimension: DimensionId, set: CodeSet) {
        match self.code_sets.iter_mut().find(|(own, _)| *own == dimension) {
            Some((_, own)) => *own = own.intersection(&set),
            None => self.code_sets.push((dimension, set)),
        }
    }

    fn into_filter(self) -> ScanFilter {
        let sets =
            self.code_sets.into_iter().map(|(dimension, set)| ScanFilter::In(CodeSource::Dimension(dimension), set));
        ScanFilter::All(sets.chain(self.residual_filters).collect())
    }
}

pub fn covers_range(set: &CodeSet, codes: Range<u32>) -> bool {
    set.clip_ranges(codes.clone()).next() == Some(codes)
}

/// A set of more ranges than this is looked up in a table.
const MAX_COMPARED_RANGES: usize = 4;

/// A filter made ready to test rows.
pub enum RowTest {
    InRange(DimensionId, Range<u32>),
    /// Whether each code passes. The last entry is false, and also stands for the codes past it.
    InSet(CodeSource, Box<[bool]>),
    All(Vec<RowTest>),
    Any(Vec<RowTest>),
}

impl RowTest {
    pub fn new(filter: &ScanFilter) -> RowTest {
        match filter {
            ScanFilter::In(source, set) => RowTest::from_code_set(source.clone(), set),
            ScanFilter::All(terms) => RowTest::All(terms.iter().map(RowTest::new).collect()),
            ScanFilter::Any(terms) => RowTest::Any(terms.iter().map(RowTest::new).collect()),
        }
    }

    pub fn from_code_set(source: CodeSource, set: &CodeSet) -> RowTest {
        match (source, set.ranges()) {
            (CodeSource::Dimension(dimension), [range]) => RowTest::InRange(dimension, range.clone()),
            (CodeSource::Dimension(dimension), ranges) if ranges.len() <= MAX_COMPARED_RANGES => {
                RowTest::Any(ranges.iter().map(|range| RowTest::InRange(dimension, range.clone())).collect())
            }
            (source, ranges) => {
                let mut passes = vec![false; ranges.last().map_or(0, |last| last.end as usize) + 1];
                ranges.iter().for_each(|range| passes[range.start as usize..range.end as usize].fill(true));
                RowTest::InSet(source, passes.into())
            }
        }
    }

    /// Whether it only compares codes, which is done many rows at a time.
    pub fn is_vectorised(&self) -> bool {
        match self {
            RowTest::InRange(..) => true,
            RowTest::InSet(..) => false,
            RowTest::All(terms) | RowTest::Any(terms) => terms.iter().all(RowTest::is_vectorised),
        }
    }

    /// Whether the zone maps show that no row passes in the block that begins at `start`.
    pub fn can_skip_block(&self, table: &CuboidTable, start: usize) -> bool {
        match self {
            RowTest::InRange(dimension, codes) => {
                let zone = table.dimension(*dimension).get_block_bounds(start);
                zone.end <= codes.start || codes.end <= zone.start
            }
            RowTest::InSet(CodeSource::Dimension(dimension), passes) => {
                let zone = table.dimension(*dimension).get_block_bounds(start);
                let mut in_zone = passes.iter().take(zone.end as usize).skip(zone.start as usize);
                zone.len() < BLOCK_ROWS && !in_zone.any(|&passes| passes)
            }
            RowTest::InSet(CodeSource::Mapped(_), _) => false,
            RowTest::All(terms) => terms.iter().any(|term| term.can_skip_block(table, start)),
            RowTest::Any(terms) => terms.iter().all(|term| term.can_skip_block(table, start)),
        }
    }

    /// Clears `keep` for the rows that fail.
    pub fn apply(&self, version: &CubeVersion, table: &CuboidTable, rows: &RowSelection, mask: &mut [bool]) {
        match self {
            RowTest::InRange(dimension, codes) => {
                table.dimension(*dimension).codes.mask_range(rows, codes.start.into()..codes.end.into(), mask);
            }
            RowTest::InSet(source, passes) => source.for_each_code(version, table, rows, mask, |mask, code| {
                *mask &= passes[(code as usize).min(passes.len() - 1)];
            }),
            RowTest::All(terms) => terms.iter().for_each(|term| term.apply(version, table, rows, mask)),
            RowTest::Any(terms) => {
                let (mut passed, mut passes) = (vec![false; mask.len()], vec![true; mask.len()]);
                for term in terms {
                    term.apply(version, table, rows, &mut passes);
                    passed.iter_mut().zip(&mut passes).for_each(|(any, this)| *any |= std::mem::replace(this, true));
                }
                mask.iter_mut().zip(passed).for_each(|(mask, passed)| *mask &= passed);
            }
        }
    }
}

impl CodeSource {
    /// Calls `visit` with each of `others` and this source's code in the corresponding row.
    #[inline]
    pub(super) fn for_each_code<U>(
        &self,
        version: &CubeVersion,
        table: &CuboidTable,
        rows: &RowSelection,
        others: impl IntoIterator<Item = U>,
        mut visit: impl FnMut(U, u32),
    ) {
        match self {
            CodeSource::Dimension(id) => {
                table.dimension(*id).codes.for_each_zipped(rows, others, |other, code| visit(other, code as u32))
            }
            CodeSource::Mapped(mapping) => {
                let mut cells = vec![0usize; rows.len()];
                for &id in &mapping.dimensions {
                    let width = version.dictionary(id).len();
                    table
                        .dimension(id)
                        .codes
                        .for_each_zipped(rows, &mut cells, |cell, code| *cell = *cell * width + code as usize);
                }
                others.into_iter().zip(cells).for_each(|(other, cell)| visit(other, mapping.get_code(cell).0));
            }
        }
    }
}

/// Replaces `kept` by those of `rows` for which `keep` is set.
pub fn compact_rows(rows: &RowSelection, mask: &[bool], selected: &mut Vec<u32>) {
    selected.clear();
    // Multiplying gathers the lowest bit of each byte into the highest byte.
    let bits = |eight: &[bool; 8]| u64::from_le_bytes(eight.map(u8::from)).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    let (words, tail) = mask.as_chunks::<64>();
    for (word, start) in words.iter().zip((0..).step_by(64)) {
        let mut set = word.as_chunks().0.iter().rev().fold(0, |set, eight| set << 8 | bits(eight));
        selected.extend((0..set.count_ones()).map(|_| {
            let row = rows.get(start + set.trailing_zeros() as usize);
            set &= set - 1;
            row as u32
        }));
    }
    selected
        .extend((mask.len() - tail.len()..mask.len()).filter(|&index| mask[index]).map(|index| rows.get(index) as u32));
}
