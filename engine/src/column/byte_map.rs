//! A map from byte strings to `u32`, optimized for short strings, which most keys and values are.

use foldhash::HashMap;

#[derive(Default)]
pub struct ByteMap {
    /// By length. The bytes are the key itself, so a lookup follows no pointer.
    short: [HashMap<u64, u32>; 9],
    long: HashMap<Box<[u8]>, u32>,
}

impl ByteMap {
    #[inline]
    pub fn get(&self, bytes: &[u8]) -> Option<u32> {
        match self.short.get(bytes.len()) {
            Some(short) => short.get(&pack_bytes(bytes)).copied(),
            None => self.long.get(bytes).copied(),
        }
    }

    /// Returns the number that `bytes` had before, if any.
    pub fn insert(&mut self, bytes: &[u8], number: u32) -> Option<u32> {
        match self.short.get_mut(bytes.len()) {
            Some(short) => short.insert(pack_bytes(bytes), number),
            None => self.long.insert(bytes.into(), number),
        }
    }
}

#[inline]
fn pack_bytes(bytes: &[u8]) -> u64 {
    match (bytes.try_into(), bytes.try_into()) {
        (Ok(four), _) => u32::from_be_bytes(four).into(),
        (_, Ok(eight)) => u64::from_be_bytes(eight),
        _ => bytes.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}
