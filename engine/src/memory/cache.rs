//! The cache of decoded columns, which uses the unreserved part of the memory budget.
//!
//! A scan reads its table from a [`CacheSlot`] that it already references, so a hit requires no hash lookup. The cache
//! only counts bytes, and evicts slots with the CLOCK algorithm when the budget is exceeded.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, RwLock};

use super::{MemoryManager, MemoryPoolKind};
use crate::cuboid::CuboidTable;

#[derive(Default)]
pub(super) struct ColumnCache {
    size_bytes: AtomicUsize,
    clock: Mutex<VecDeque<Weak<CacheSlot>>>,
}

pub struct CacheSlot {
    memory: Arc<MemoryManager>,
    /// There is no file to read the table from again.
    is_pinned: bool,
    table: RwLock<Arc<CuboidTable>>,
    recently_used: AtomicBool,
}

impl ColumnCache {
    pub fn size_bytes(&self) -> usize {
        self.size_bytes.load(Relaxed)
    }
}

impl MemoryManager {
    /// A place for a table that may be evicted.
    pub(crate) fn create_slot(self: &Arc<Self>) -> Arc<CacheSlot> {
        let (slot, mut clock) = (CacheSlot::new(self, false), self.cache.clock.lock());
        if clock.len() == clock.capacity() {
            clock.retain(|slot| slot.strong_count() > 0);
        }
        clock.push_back(Arc::downgrade(&slot));
        slot
    }

    pub(crate) fn create_pinned_slot(self: &Arc<Self>) -> Arc<CacheSlot> {
        CacheSlot::new(self, true)
    }

    pub(super) fn evict(&self) {
        if self.has_free_capacity(0) {
            return;
        }
        let mut clock = self.cache.clock.lock();
        for _ in 0..2 * clock.len() {
            if self.has_free_capacity(0) {
                return;
            }
            let Some(slot) = clock.pop_front().and_then(|slot| slot.upgrade()) else { continue };
            // Letting go of a table that is being read would free nothing.
            if !slot.recently_used.swap(false, Relaxed) && Arc::strong_count(&slot.table.read()) == 1 {
                slot.replace(Arc::default());
            }
            clock.push_back(Arc::downgrade(&slot));
        }
    }
}

impl CacheSlot {
    fn new(memory: &Arc<MemoryManager>, is_pinned: bool) -> Arc<CacheSlot> {
        Arc::new(CacheSlot { memory: memory.clone(), is_pinned, table: RwLock::default(), recently_used: false.into() })
    }

    pub fn get(&self) -> Arc<CuboidTable> {
        self.recently_used.store(true, Relaxed);
        self.table.read().clone()
    }

    pub fn set(&self, table: Arc<CuboidTable>) {
        self.replace(table);
        self.memory.evict();
    }

    fn replace(&self, table: Arc<CuboidTable>) {
        let counter = if self.is_pinned {
            &self.memory.reserved[MemoryPoolKind::Pinned as usize]
        } else {
            &self.memory.cache.size_bytes
        };
        counter.fetch_add(table.size_bytes(), Relaxed);
        let old = std::mem::replace(&mut *self.table.write(), table);
        counter.fetch_sub(old.size_bytes(), Relaxed);
    }
}

impl Drop for CacheSlot {
    fn drop(&mut self) {
        self.replace(Arc::default());
    }
}
