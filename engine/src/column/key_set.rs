//! An insertion-ordered set of byte strings with hash lookup, compact enough for tens of millions of keys.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

#[derive(Clone, Default)]
pub struct KeySet {
    /// The keys end to end, and where each ends.
    bytes: Vec<u8>,
    ends: Vec<usize>,
    positions: HashTable<u32>,
    hasher: RandomState,
}

fn get_key<'a>(bytes: &'a [u8], ends: &[usize], position: usize) -> &'a [u8] {
    &bytes[position.checked_sub(1).map_or(0, |before| ends[before])..ends[position]]
}

impl KeySet {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Of all the keys together.
    pub fn total_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn get(&self, position: usize) -> &[u8] {
        get_key(&self.bytes, &self.ends, position)
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|position| self.get(position))
    }

    pub fn position(&self, key: &[u8]) -> Option<usize> {
        let found = self.positions.find(self.hasher.hash_one(key), |&position| self.get(position as usize) == key);
        found.map(|&position| position as usize)
    }

    /// Appends a key that is not in the list, and returns its position.
    pub fn push(&mut self, key: &[u8]) -> usize {
        let KeySet { bytes, ends, positions, hasher } = self;
        let position = ends.len();
        bytes.extend_from_slice(key);
        ends.push(bytes.len());
        let rehash = |&position: &u32| hasher.hash_one(get_key(bytes, ends, position as usize));
        positions.insert_unique(hasher.hash_one(key), position as u32, rehash);
        position
    }

    /// With `more` appended, none of which is in the list.
    pub fn with_keys<'a>(mut self, more: impl Iterator<Item = &'a [u8]>) -> KeySet {
        more.for_each(|key| _ = self.push(key));
        self
    }
}
