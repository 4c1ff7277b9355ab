//! Exact distinct counts, as sets of IDs.
//!
//! Most cells of a fine-grained cuboid hold one or a few IDs, and one roaring bitmap per cell would be larger than the
//! fact rows. Small sets are therefore stored as lists, and only large sets as bitmaps.

use roaring::RoaringBitmap;
use smallvec::SmallVec;

use crate::column::{PackedInts, RowSelection};

/// A stored set with more ids than this is a bitmap.
const MAX_LIST_LEN: u64 = 1024;
/// A union gets a bit per possible id once that takes no more than this many bits per id that it has received.
const BITS_PER_ID: usize = 256;
/// A union of ids too sparse for that moves them to a bitmap this many at a time.
const MAX_PENDING_IDS: usize = 1 << 16;
const INLINE_IDS: usize = 4;

/// One set per row.
#[derive(Debug)]
pub struct IdSetColumn {
    /// Row `r` lists `ids[offsets[r]..offsets[r + 1]]`.
    offsets: PackedInts,
    ids: Vec<u32>,
    /// By ascending row. These rows list nothing.
    bitmaps: Vec<(usize, RoaringBitmap)>,
    max_listed_id: u32,
}

pub enum IdSetRef<'a> {
    List(&'a [u32]),
    Bitmap(&'a RoaringBitmap),
}

impl IdSetColumn {
    /// Sets of at most one id.
    pub fn from_ids(ids: impl IntoIterator<Item = Option<u32>>) -> IdSetColumn {
        let mut builder = IdSetColumnBuilder::default();
        ids.into_iter().for_each(|id| builder.push_list(id));
        builder.finish()
    }

    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    #[inline]
    pub fn get(&self, row: usize) -> IdSetRef<'_> {
        let listed = &self.ids[self.offsets.get(row) as usize..self.offsets.get(row + 1) as usize];
        match listed.is_empty().then(|| self.bitmaps.binary_search_by_key(&row, |(row, _)| *row)) {
            Some(Ok(found)) => IdSetRef::Bitmap(&self.bitmaps[found].1),
            _ => IdSetRef::List(listed),
        }
    }

    pub fn size_bytes(&self) -> usize {
        let bitmaps: usize = self.bitmaps.iter().map(|(_, bitmap)| bitmap.serialized_size()).sum();
        self.offsets.size_bytes() + size_of_val(self.ids.as_slice()) + bitmaps
    }
}

pub struct IdSetColumnBuilder {
    offsets: Vec<i64>,
    ids: Vec<u32>,
    bitmaps: Vec<(usize, RoaringBitmap)>,
}

impl Default for IdSetColumnBuilder {
    fn default() -> Self {
        IdSetColumnBuilder { offsets: vec![0], ids: Vec::new(), bitmaps: Vec::new() }
    }
}

impl IdSetColumnBuilder {
    pub fn push_list(&mut self, ids: impl IntoIterator<Item = u32>) {
        self.ids.extend(ids);
        self.offsets.push(self.ids.len() as i64);
    }

    pub fn push_bitmap(&mut self, bitmap: RoaringBitmap) {
        if bitmap.len() <= MAX_LIST_LEN {
            return self.push_list(bitmap);
        }
        self.bitmaps.push((self.offsets.len() - 1, bitmap));
        self.push_list([]);
    }

    pub fn finish(mut self) -> IdSetColumn {
        self.ids.shrink_to_fit();
        let max_listed_id = self.ids.iter().copied().max().unwrap_or(0);
        IdSetColumn { offsets: PackedInts::new(&self.offsets), ids: self.ids, bitmaps: self.bitmaps, max_listed_id }
    }
}

/// One growing set per group.
#[derive(Default)]
pub(super) struct IdSetAccumulator {
    groups: Vec<IdSetUnion>,
    size_bytes: usize,
}

/// The union of three collections, which may overlap: each takes ids in the way that is cheapest for them.
#[derive(Default)]
struct IdSetUnion {
    pending_ids: SmallVec<u32, INLINE_IDS>,
    dense_bits: Box<[u8]>,
    bitmap: Option<Box<RoaringBitmap>>,
}

impl IdSetAccumulator {
    pub fn grow(&mut self, groups: usize) {
        self.groups.resize_with(groups, IdSetUnion::default);
    }

    pub fn merge_rows(&mut self, sets: &IdSetColumn, rows: &RowSelection, groups: impl Iterator<Item = usize>) {
        for (position, group) in groups.enumerate() {
            let union = &mut self.groups[group];
            self.size_bytes += match sets.get(rows.get(position)) {
                IdSetRef::List(ids) => union.add_ids(ids, sets.max_listed_id),
                IdSetRef::Bitmap(bitmap) => union.add_bitmap(bitmap),
            };
        }
    }

    /// No less than the sets hold.
    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// The size of a group's set, which is left empty.
    pub fn take_len(&mut self, group: usize) -> u64 {
        let mut union = std::mem::take(&mut self.groups[group]);
        if union.has_only_pending() { union.dedup_pending().len() as u64 } else { union.into_bitmap().len() }
    }

    pub fn into_sets(self) -> IdSetColumn {
        let mut builder = IdSetColumnBuilder::default();
        for mut union in self.groups {
            if union.has_only_pending() && union.pending_ids.len() as u64 <= MAX_LIST_LEN {
                builder.push_list(union.dedup_pending().iter().copied());
            } else {
                builder.push_bitmap(union.into_bitmap());
            }
        }
        builder.finish()
    }
}

impl IdSetUnion {
    /// Returns how many bytes the set has grown by, at most.
    #[inline]
    fn add_ids(&mut self, ids: &[u32], max_id: u32) -> usize {
        let before = self.pending_ids.len();
        for &id in ids {
            match self.dense_bits.get_mut(id as usize / 8) {
                Some(byte) => *byte |= 1 << (id % 8),
                None => self.pending_ids.push(id),
            }
        }
        let pending_count = self.pending_ids.len();
        let grown = (pending_count - before) * size_of::<u32>();
        if pending_count > INLINE_IDS && pending_count * BITS_PER_ID > max_id as usize {
            grown + self.grow_dense_bits(max_id)
        } else if pending_count >= MAX_PENDING_IDS {
            let bitmap = self.take_pending();
            self.add_bitmap(&bitmap)
        } else {
            grown
        }
    }

    fn grow_dense_bits(&mut self, max_id: u32) -> usize {
        let mut bits = std::mem::take(&mut self.dense_bits).into_vec();
        let before = bits.len();
        bits.resize(before.max(max_id as usize / 8 + 1), 0);
        self.pending_ids.retain(|&id| bits.get_mut(id as usize / 8).map(|byte| *byte |= 1 << (id % 8)).is_none());
        self.dense_bits = bits.into();
        if self.pending_ids.len() > INLINE_IDS {
            let out_of_range_ids = self.take_pending();
            self.add_bitmap(&out_of_range_ids);
        }
        self.dense_bits.len() - before
    }

    fn add_bitmap(&mut self, other: &RoaringBitmap) -> usize {
        let bitmap = self.bitmap.get_or_insert_default();
        let before = bitmap.serialized_size();
        **bitmap |= other;
        bitmap.serialized_size().saturating_sub(before)
    }

    fn has_only_pending(&self) -> bool {
        self.dense_bits.is_empty() && self.bitmap.is_none()
    }

    fn dedup_pending(&mut self) -> &[u32] {
        self.pending_ids.sort_unstable();
        self.pending_ids.dedup();
        &self.pending_ids
    }

    fn take_pending(&mut self) -> RoaringBitmap {
        let bitmap = RoaringBitmap::from_sorted_iter(self.dedup_pending().iter().copied());
        self.pending_ids.clear();
        bitmap.expect("the ids were sorted")
    }

    fn into_bitmap(mut self) -> RoaringBitmap {
        self.take_pending() | RoaringBitmap::from_lsb0_bytes(0, &self.dense_bits) | *self.bitmap.unwrap_or_default()
    }
}
