//! Sets of dictionary codes.

use std::ops::Range;

use smallvec::SmallVec;

use super::Code;

/// Ascending ranges of codes, none of them empty and no two of them touching.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CodeSet {
    ranges: SmallVec<Range<u32>, 2>,
}

impl CodeSet {
    /// The union of `ranges`, which may come in any order, overlap or be empty.
    pub fn from_ranges(ranges: impl IntoIterator<Item = Range<u32>>) -> CodeSet {
        let mut ranges: SmallVec<Range<u32>, 2> = ranges.into_iter().filter(|range| !range.is_empty()).collect();
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        CodeSet { ranges }
    }

    pub fn from_codes(codes: impl IntoIterator<Item = Code>) -> CodeSet {
        CodeSet::from_ranges(codes.into_iter().map(|code| code.0..code.0 + 1))
    }

    pub fn ranges(&self) -> &[Range<u32>] {
        &self.ranges
    }

    pub fn codes(&self) -> impl Iterator<Item = Code> {
        self.ranges.iter().cloned().flatten().map(Code)
    }

    pub fn len(&self) -> usize {
        self.ranges.iter().map(Range::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    pub fn contains(&self, code: Code) -> bool {
        self.ranges.get(self.find_range_index(code.0)).is_some_and(|range| range.start <= code.0)
    }

    /// The other codes of a dictionary of `len` codes, NULL included.
    pub fn complement(&self, len: usize) -> CodeSet {
        let starts = [0].into_iter().chain(self.ranges.iter().map(|range| range.end));
        let ends = self.ranges.iter().map(|range| range.start).chain([u32::MAX]);
        CodeSet::from_ranges(starts.zip(ends).map(|(start, end)| start..end.min(len as u32)))
    }

    pub fn union(&self, other: &CodeSet) -> CodeSet {
        CodeSet::from_ranges(self.ranges.iter().chain(&other.ranges).cloned())
    }

    pub fn intersection(&self, other: &CodeSet) -> CodeSet {
        CodeSet { ranges: self.ranges.iter().flat_map(|range| other.clip_ranges(range.clone())).collect() }
    }

    /// The parts of this set that lie in the non-empty range `bounds`.
    pub fn clip_ranges(&self, bounds: Range<u32>) -> impl Iterator<Item = Range<u32>> {
        self.ranges[self.find_range_index(bounds.start)..]
            .iter()
            .take_while(move |range| range.start < bounds.end)
            .map(move |range| range.start.max(bounds.start)..range.end.min(bounds.end))
    }

    fn find_range_index(&self, code: u32) -> usize {
        self.ranges.partition_point(|range| range.end <= code)
    }
}

/// The narrowest range that holds all of `ranges`. It is never empty.
pub fn compute_hull(ranges: impl Iterator<Item = Range<u32>>) -> Range<u32> {
    ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn set_operations_agree_with_bit_masks() {
        let set = |mask: u16| CodeSet::from_codes((0..16).rev().filter(|bit| mask >> bit & 1 == 1).map(Code));
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let (a, b) = (random.u16(..), random.u16(..));
            assert_eq!(set(a).union(&set(b)), set(a | b));
            assert_eq!(set(a).intersection(&set(b)), set(a & b));
            assert_eq!(set(a).complement(16), set(!a));
            assert_eq!(set(a).len(), a.count_ones() as usize);
            assert!((0..16).all(|bit| set(a).contains(Code(bit)) == (a >> bit & 1 == 1)));
        }
    }
}
