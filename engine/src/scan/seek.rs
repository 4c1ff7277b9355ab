//! Finds the rows of a sorted table whose leading dimensions are in given code sets.
//!
//! A column is ascending only within a run of rows whose preceding columns are equal, so each level splits its span
//! into such runs before the next level is searched. A level without a code set is traversed in the same way, run by
//! run (a skip scan).

use std::ops::Range;

use smallvec::SmallVec;

use crate::column::PackedInts;
use crate::column::dictionary::CodeSet;

pub type RowSpans = SmallVec<Range<u32>, 8>;

pub struct SeekLevel<'a> {
    pub codes: &'a PackedInts,
    pub code_set: Option<&'a CodeSet>,
}

/// Appends the rows of `span` that pass every level, in order.
pub fn seek_rows(levels: &[SeekLevel], span: Range<usize>, found: &mut RowSpans) {
    let Some((level, inner_levels)) = levels.split_first() else { return append_span(found, span) };
    let Some(set) = level.code_set else { return seek_in_runs(level.codes, inner_levels, span, found) };
    let (mut start, mut ranges) = (span.start, set.ranges());
    while start < span.end {
        // The set leaps ahead to the column as the column does to the set, so a long list costs little on a short run.
        let code = level.codes.get(start) as u32;
        ranges = &ranges[ranges.partition_point(|range| range.end <= code)..];
        let Some((range, later)) = ranges.split_first() else { return };
        let first = level.codes.lower_bound(start..span.end, range.start.into());
        start = level.codes.lower_bound(first..span.end, range.end.into());
        if first < start {
            seek_in_runs(level.codes, inner_levels, first..start, found);
        }
        ranges = later;
    }
}

fn seek_in_runs(codes: &PackedInts, inner_levels: &[SeekLevel], mut span: Range<usize>, found: &mut RowSpans) {
    if inner_levels.is_empty() {
        return append_span(found, span);
    }
    while !span.is_empty() {
        let end = codes.lower_bound(span.clone(), codes.get(span.start) + 1);
        seek_rows(inner_levels, span.start..end, found);
        span.start = end;
    }
}

fn append_span(found: &mut RowSpans, span: Range<usize>) {
    match found.last_mut() {
        Some(last) if last.end == span.start as u32 => last.end = span.end as u32,
        _ => found.push(span.start as u32..span.end as u32),
    }
}
