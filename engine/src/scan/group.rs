//! Assigns a group ID to each distinct key of a scan.
//!
//! A key's codes are packed into a `u64`, which indexes an array when the key space is small and a hash table
//! otherwise. When most packed keys are expected to occur, the packed key itself is the group ID. A key wider than 64
//! bits is processed in stages, each of which packs the previous stage's group ID with more codes.

use std::ops::Range;

use foldhash::{HashMap, HashMapExt};
use smallvec::SmallVec;

use crate::column::dictionary::Code;

const EMPTY_SLOT: u32 = u32::MAX;
/// An array is used while it has at most this many slots per row to be scanned, and fits a processor's cache.
const SLOTS_PER_ROW: usize = 16;
const MAX_SLOTS: usize = 1 << 21;

/// For each key, a range that holds all the codes that it will have.
pub type KeyBounds = SmallVec<Range<u32>, 6>;

pub struct Grouper {
    bounds: KeyBounds,
    stages: SmallVec<GroupingStage, 1>,
    packed_keys: Vec<u64>,
    /// By key, then by group. Empty for a direct index, whose numbers tell the keys.
    keys: Vec<Vec<Code>>,
}

struct GroupingStage {
    keys: Range<usize>,
    index: GroupIndex,
    group_count: u32,
}

enum GroupIndex {
    /// Which words have occurred.
    Direct(Vec<bool>),
    Dense(Vec<u32>),
    Hashed(HashMap<u64, u32>),
}

impl Grouper {
    /// One with a group for every possible key from the start, if `is_worthwhile` says so of their number.
    pub fn try_new_direct(bounds: &KeyBounds, is_worthwhile: impl FnOnce(usize) -> bool) -> Option<Grouper> {
        let slots = bounds.iter().try_fold(1usize, |slots, codes| slots.checked_mul(codes.len()))?;
        (!bounds.is_empty() && slots <= MAX_SLOTS && is_worthwhile(slots)).then(|| {
            let stage = GroupingStage {
                keys: 0..bounds.len(),
                index: GroupIndex::Direct(vec![false; slots]),
                group_count: slots as u32,
            };
            Grouper { bounds: bounds.clone(), stages: [stage].into(), packed_keys: Vec::new(), keys: Vec::new() }
        })
    }

    pub fn new(bounds: KeyBounds, rows: usize) -> Grouper {
        let expected = rows.min(1024);
        let mut stages = SmallVec::new();
        let mut start = 0;
        while start < bounds.len() {
            let (mut end, mut key_space) = (start, if start == 0 { 1 } else { u64::from(u32::MAX) });
            while let Some(wider) = bounds.get(end).and_then(|codes| key_space.checked_mul(codes.len() as u64)) {
                (end, key_space) = (end + 1, wider);
            }
            let index = match key_space as usize {
                slots if slots <= MAX_SLOTS.min(256 + rows * SLOTS_PER_ROW) => {
                    GroupIndex::Dense(vec![EMPTY_SLOT; slots])
                }
                _ => GroupIndex::Hashed(HashMap::with_capacity(expected)),
            };
            stages.push(GroupingStage { keys: start..end, index, group_count: 0 });
            start = end;
        }
        Grouper {
            keys: bounds.iter().map(|_| Vec::with_capacity(expected)).collect(),
            bounds,
            stages,
            packed_keys: Vec::new(),
        }
    }

    /// Without keys there is one group from the start.
    pub fn len(&self) -> usize {
        self.stages.last().map_or(1, |stage| stage.group_count as usize)
    }

    /// Replaces `groups` by the group of each of `rows` rows, whose `codes` come key by key.
    pub fn assign_groups(&mut self, codes: &[Code], rows: usize, groups: &mut Vec<u32>) {
        groups.clear();
        groups.resize(rows, 0);
        let known = self.len();
        for stage in &mut self.stages {
            self.packed_keys.clear();
            self.packed_keys.extend(groups.iter().map(|&group| u64::from(group)));
            for key in stage.keys.clone() {
                let (low, width) = (self.bounds[key].start, self.bounds[key].len() as u64);
                let packed_keys = self.packed_keys.iter_mut().zip(&codes[key * rows..][..rows]);
                packed_keys.for_each(|(packed_key, code)| *packed_key = *packed_key * width + u64::from(code.0 - low));
            }
            stage.assign_group_ids(&self.packed_keys, groups);
        }
        let len = self.len();
        if len == known {
            return;
        }
        for (keys, codes) in self.keys.iter_mut().zip(codes.chunks(rows)) {
            keys.resize(len, Code::NULL);
            groups.iter().zip(codes).for_each(|(&group, &code)| keys[group as usize] = code);
        }
    }

    /// The groups that have been met, in the order of the keys if an array has it already and otherwise as first met.
    pub fn list_groups(&self) -> Vec<u32> {
        match self.stages.as_slice() {
            [GroupingStage { index: GroupIndex::Direct(seen), .. }] => {
                compact_groups((0..).zip(seen.iter().copied()), self.len())
            }
            [GroupingStage { index: GroupIndex::Dense(slots), .. }] => {
                compact_groups(slots.iter().map(|&group| (group, group != EMPTY_SLOT)), self.len())
            }
            _ => (0..self.len() as u32).collect(),
        }
    }

    /// By key, the code of each of `groups`.
    pub fn decode_keys(&self, groups: &[u32]) -> Vec<Vec<Code>> {
        if !self.keys.is_empty() {
            return self.keys.iter().map(|codes| groups.iter().map(|&group| codes[group as usize]).collect()).collect();
        }
        let mut stride = self.len() as u32;
        let unpack = |codes: &Range<u32>| {
            let width = codes.len() as u32;
            stride /= width;
            groups.iter().map(|packed_key| Code(codes.start + packed_key / stride % width)).collect()
        };
        self.bounds.iter().map(unpack).collect()
    }
}

/// The groups that come with `true`, of which there are no more than `most`. It has no branch to mispredict.
fn compact_groups(groups: impl Iterator<Item = (u32, bool)>, max_len: usize) -> Vec<u32> {
    let (mut kept, mut end) = (vec![0; max_len + 1], 0);
    for (group, is_kept) in groups {
        kept[end] = group;
        end += usize::from(is_kept);
    }
    kept.truncate(end);
    kept
}

impl GroupingStage {
    fn assign_group_ids(&mut self, packed_keys: &[u64], numbers: &mut [u32]) {
        let mut len = self.group_count;
        let mut get_or_assign = |slot: &mut u32| {
            if *slot == EMPTY_SLOT {
                (*slot, len) = (len, len + 1);
            }
            *slot
        };
        let rows = numbers.iter_mut().zip(packed_keys);
        match &mut self.index {
            GroupIndex::Direct(seen) => {
                rows.for_each(|(number, &packed_key)| (*number, seen[packed_key as usize]) = (packed_key as u32, true))
            }
            GroupIndex::Dense(slots) => {
                rows.for_each(|(number, &packed_key)| *number = get_or_assign(&mut slots[packed_key as usize]))
            }
            GroupIndex::Hashed(slots) => rows.for_each(|(number, &packed_key)| {
                *number = get_or_assign(slots.entry(packed_key).or_insert(EMPTY_SLOT))
            }),
        }
        self.group_count = len;
    }
}
