//! Frame-of-reference integers: offsets from the minimum, stored in the narrowest width that fits.
//!
//! Every loop over a column uses [`PackedInts::for_each_zipped`], which is monomorphized per width and per kind of
//! [`RowSelection`], so that loops over a contiguous span of rows are vectorised.

use std::ops::Range;

/// Some rows of a table, in order.
#[derive(Clone, Debug)]
pub enum RowSelection<'a> {
    Span(Range<usize>),
    Indexes(&'a [u32]),
}

impl RowSelection<'_> {
    pub fn len(&self) -> usize {
        match self {
            RowSelection::Span(span) => span.len(),
            RowSelection::Indexes(list) => list.len(),
        }
    }

    /// Calls `visit` with each of `others` and the item of `column` in the corresponding row.
    #[inline]
    pub fn for_each_zipped<T, U>(
        &self,
        column: &[T],
        others: impl IntoIterator<Item = U>,
        mut visit: impl FnMut(U, &T),
    ) {
        let others = others.into_iter();
        match self {
            RowSelection::Span(span) => others.zip(&column[span.clone()]).for_each(|(other, item)| visit(other, item)),
            RowSelection::Indexes(list) => {
                others.zip(*list).for_each(|(other, &row)| visit(other, &column[row as usize]))
            }
        }
    }

    pub fn get(&self, position: usize) -> usize {
        match self {
            RowSelection::Span(span) => span.start + position,
            RowSelection::Indexes(list) => list[position] as usize,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct PackedInts {
    len: usize,
    min: i64,
    max: i64,
    offsets: Offsets,
}

#[derive(Clone, Debug, PartialEq)]
enum Offsets {
    Zero,
    U8(Box<[u8]>),
    U16(Box<[u16]>),
    U32(Box<[u32]>),
    U64(Box<[u64]>),
}

/// Evaluates `$narrow` with `$slice` bound to the offsets, whatever their width, or `$zero` when all are zero.
macro_rules! by_width {
    ($ints:expr, $slice:ident => $narrow:expr, $zero:expr) => {
        match &$ints.offsets {
            Offsets::Zero => $zero,
            Offsets::U8($slice) => $narrow,
            Offsets::U16($slice) => $narrow,
            Offsets::U32($slice) => $narrow,
            Offsets::U64($slice) => $narrow,
        }
    };
}

trait Offset: Copy + Ord {
    fn truncate(wide: u64) -> Self;
    fn to_u64(self) -> u64;
    fn minus(self, other: Self) -> Self;
}

macro_rules! offsets {
    ($($ty:ty),*) => {$(
        impl Offset for $ty {
            fn truncate(wide: u64) -> Self {
                wide as $ty
            }

            fn to_u64(self) -> u64 {
                self.into()
            }

            fn minus(self, other: Self) -> Self {
                self.wrapping_sub(other)
            }
        }
    )*};
}

offsets!(u8, u16, u32, u64);

impl PackedInts {
    pub fn new<T: Copy + Ord + Into<i64>>(values: &[T]) -> PackedInts {
        fn narrow<T: Copy + Into<i64>, O: Offset>(values: &[T], min: i64) -> Box<[O]> {
            values.iter().map(|&value| O::truncate(value.into().wrapping_sub(min) as u64)).collect()
        }
        let Some(&first) = values.first() else { return PackedInts::constant(0, 0) };
        let (min, max) = values.iter().fold((first, first), |(min, max), &value| (min.min(value), max.max(value)));
        let (min, max) = (min.into(), max.into());
        let offsets = match max.abs_diff(min) {
            0 => Offsets::Zero,
            1..=0xff => Offsets::U8(narrow(values, min)),
            0x100..=0xffff => Offsets::U16(narrow(values, min)),
            0x1_0000..=0xffff_ffff => Offsets::U32(narrow(values, min)),
            _ => Offsets::U64(narrow(values, min)),
        };
        PackedInts { len: values.len(), min, max, offsets }
    }

    pub fn constant(integer: i64, len: usize) -> PackedInts {
        PackedInts { len, min: integer, max: integer, offsets: Offsets::Zero }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The integer of every row, if they are all the same.
    pub fn as_constant(&self) -> Option<i64> {
        (self.min == self.max).then_some(self.min)
    }

    pub fn min(&self) -> i64 {
        self.min
    }

    pub fn max(&self) -> i64 {
        self.max
    }

    pub fn size_bytes(&self) -> usize {
        by_width!(self, offsets => size_of_val(&**offsets), 0)
    }

    pub fn all_rows(&self) -> RowSelection<'static> {
        RowSelection::Span(0..self.len)
    }

    #[inline]
    pub fn get(&self, row: usize) -> i64 {
        by_width!(self, offsets => self.min.wrapping_add(offsets[row].to_u64() as i64), self.min)
    }

    /// Calls `visit` with each of `others`, which are as many as the rows, and the integer in the corresponding row.
    #[inline]
    pub fn for_each_zipped<U>(
        &self,
        rows: &RowSelection,
        others: impl IntoIterator<Item = U>,
        mut visit: impl FnMut(U, i64),
    ) {
        let min = self.min;
        by_width!(
            self,
            offsets => rows.for_each_zipped(offsets, others, |other, offset| visit(other, min.wrapping_add(offset.to_u64() as i64))),
            others.into_iter().for_each(|other| visit(other, min))
        );
    }

    pub fn map<T: Clone + Default>(&self, rows: &RowSelection, mut convert: impl FnMut(i64) -> T) -> Vec<T> {
        let mut converted = vec![T::default(); rows.len()];
        self.for_each_zipped(rows, &mut converted, |slot, integer| *slot = convert(integer));
        converted
    }

    pub fn sum(&self, rows: &RowSelection) -> i128 {
        // Sums of the halves fit in 64 bits, which vectorise, because a table has fewer than 2^32 rows.
        let (mut high, mut low) = (0u64, 0u64);
        let mut add = |offset: u64| (high, low) = (high + (offset >> 32), low + (offset & 0xffff_ffff));
        by_width!(self, offsets => rows.for_each_zipped(offsets, 0..rows.len(), |_, offset| add(offset.to_u64())), ());
        (i128::from(high) << 32) + i128::from(low) + i128::from(self.min) * rows.len() as i128
    }

    /// The least and greatest integer in a span that is not empty.
    pub fn compute_min_max(&self, span: Range<usize>) -> (i64, i64) {
        fn extremes<O: Offset>(offsets: &[O]) -> (u64, u64) {
            let (min, max) = offsets.iter().fold((offsets[0], offsets[0]), |(min, max), &o| (min.min(o), max.max(o)));
            (min.to_u64(), max.to_u64())
        }
        let (min, max) = by_width!(self, offsets => extremes(&offsets[span]), (0, 0));
        (self.min.wrapping_add(min as i64), self.min.wrapping_add(max as i64))
    }

    /// Clears `keep` for the rows whose integer is not in `wanted`. It compares in the column's own width.
    pub fn mask_range(&self, rows: &RowSelection, range: Range<i64>, mask: &mut [bool]) {
        fn test<O: Offset>(offsets: &[O], rows: &RowSelection, low: u64, width: u64, mask: &mut [bool]) {
            let (low, width) = (O::truncate(low), O::truncate(width));
            rows.for_each_zipped(offsets, mask, |mask, offset| *mask &= offset.minus(low) <= width);
        }
        let (low, high) = (range.start.max(self.min), (range.end - 1).min(self.max));
        if low > high {
            return mask.fill(false);
        }
        by_width!(self, offsets => test(offsets, rows, low.abs_diff(self.min), high.abs_diff(low), mask), ());
    }

    /// The first row of an ascending span whose integer is at least `target`, or the span's end.
    #[inline]
    pub fn lower_bound(&self, span: Range<usize>, target: i64) -> usize {
        fn search<O: Offset>(offsets: &[O], target: u64) -> usize {
            let target = O::truncate(target);
            match offsets {
                [first, ..] if *first >= target => 0,
                [.., last] if *last < target => offsets.len(),
                _ => offsets.partition_point(|offset| *offset < target),
            }
        }
        match target {
            _ if target <= self.min => span.start,
            _ if target > self.max => span.end,
            _ => span.start + by_width!(self, offsets => search(&offsets[span], target.abs_diff(self.min)), 0),
        }
    }
}
