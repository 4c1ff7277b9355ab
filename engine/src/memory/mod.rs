//! One memory budget for decoded columns, dictionaries, builds and queries.
//!
//! Each operation holds a [`Reservation`] for its memory, and the column cache uses the unreserved remainder. An idle
//! gateway therefore caches more columns, and a build or a large query evicts columns instead of increasing total
//! memory use. Each [`MemoryPoolKind`] has its own limit, so that no pool starves the others.

mod cache;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{Condvar, Mutex};

pub(crate) use self::cache::CacheSlot;
use self::cache::ColumnCache;

/// A query's reservation below this is not counted, so that most queries touch no shared counter.
const QUERY_ACCOUNTING_UNIT: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryPoolKind {
    /// The groups of scans, and answers until they have been sent.
    Query,
    /// Rows that a build has read and not yet sorted.
    BuildBuffer,
    /// Rows that are being sorted and written.
    Sort,
    /// Tables that have no file to be read from again.
    Pinned,
    /// Dictionaries, and the lookups of a build.
    Dictionary,
}

/// A purpose's share is used up, or the whole budget is.
#[derive(Debug)]
pub struct MemoryExhausted;

pub struct MemoryManager {
    budget: usize,
    /// By purpose.
    reserved: [AtomicUsize; 5],
    cache: ColumnCache,
    release_lock: Mutex<()>,
    release_signal: Condvar,
}

impl MemoryManager {
    pub fn new(budget: usize) -> Arc<MemoryManager> {
        let (reserved, cache, release_lock, release_signal) = Default::default();
        Arc::new(MemoryManager { budget, reserved, cache, release_lock, release_signal })
    }

    /// The most that all the reservations for a purpose may hold.
    pub fn pool_limit(&self, pool_kind: MemoryPoolKind) -> usize {
        match pool_kind {
            MemoryPoolKind::Dictionary => self.budget / 3 * 2,
            MemoryPoolKind::Query => self.budget / 2,
            MemoryPoolKind::Pinned => self.budget / 3,
            MemoryPoolKind::Sort => self.budget / 4,
            MemoryPoolKind::BuildBuffer => self.budget / 5,
        }
    }

    /// An empty reservation.
    pub fn reserve(self: &Arc<Self>, pool_kind: MemoryPoolKind) -> Reservation {
        Reservation { memory: self.clone(), pool_kind, bytes: 0, accounted_bytes: 0 }
    }

    /// Blocks until other sorts leave room for this one. One that is larger than the share runs alone.
    pub(crate) fn reserve_for_sort(self: &Arc<Self>, bytes: usize) -> Reservation {
        let mut release_lock = self.release_lock.lock();
        while self.pool_reserved_bytes(MemoryPoolKind::Sort)
            > self.pool_limit(MemoryPoolKind::Sort).saturating_sub(bytes)
        {
            self.release_signal.wait(&mut release_lock);
        }
        let mut reservation = self.reserve(MemoryPoolKind::Sort);
        reservation.force_resize(bytes);
        reservation
    }

    /// Whether this much more could be reserved now.
    pub fn can_reserve(&self, pool_kind: MemoryPoolKind, bytes: usize) -> bool {
        // Values have no other place to go, so passing work does not keep them out.
        self.pool_reserved_bytes(pool_kind) + bytes <= self.pool_limit(pool_kind)
            && (pool_kind == MemoryPoolKind::Dictionary || bytes <= self.unreserved_bytes())
    }

    pub(crate) fn unreserved_bytes(&self) -> usize {
        self.budget.saturating_sub(self.total_reserved_bytes())
    }

    /// Whether this much more fits without evicting anything.
    pub(crate) fn has_free_capacity(&self, bytes: usize) -> bool {
        self.total_reserved_bytes() + self.cache.size_bytes() + bytes <= self.budget
    }

    fn pool_reserved_bytes(&self, pool_kind: MemoryPoolKind) -> usize {
        self.reserved[pool_kind as usize].load(Relaxed)
    }

    /// The bytes of decoded columns that can be evicted.
    pub fn cached_bytes(&self) -> usize {
        self.cache.size_bytes()
    }

    pub fn total_reserved_bytes(&self) -> usize {
        self.reserved.iter().map(|bytes| bytes.load(Relaxed)).sum()
    }
}

/// Memory that is counted as in use until this is dropped.
pub struct Reservation {
    memory: Arc<MemoryManager>,
    pool_kind: MemoryPoolKind,
    bytes: usize,
    accounted_bytes: usize,
}

impl Reservation {
    /// Changes the size, unless it would grow past what is free.
    #[inline]
    pub fn resize(&mut self, bytes: usize) -> Result<(), MemoryExhausted> {
        let extra_bytes = self.to_accounted_bytes(bytes).saturating_sub(self.accounted_bytes);
        if extra_bytes > 0 && !self.memory.can_reserve(self.pool_kind, extra_bytes) {
            return Err(MemoryExhausted);
        }
        self.force_resize(bytes);
        Ok(())
    }

    pub fn grow(&mut self, bytes: usize) -> Result<(), MemoryExhausted> {
        self.resize(self.bytes + bytes)
    }

    /// Changes the size whatever is free, for memory that is already taken or that has a bound of its own.
    #[inline]
    pub fn force_resize(&mut self, bytes: usize) {
        self.bytes = bytes;
        if self.to_accounted_bytes(bytes) != self.accounted_bytes {
            self.set_accounted_bytes(self.to_accounted_bytes(bytes));
        }
    }

    /// Adds what another reservation holds to this one.
    pub fn transfer_from(&mut self, other: &mut Reservation) {
        let bytes = other.bytes;
        other.force_resize(0);
        self.force_resize(self.bytes + bytes);
    }

    fn to_accounted_bytes(&self, bytes: usize) -> usize {
        if self.pool_kind == MemoryPoolKind::Query { bytes - bytes % QUERY_ACCOUNTING_UNIT } else { bytes }
    }

    fn set_accounted_bytes(&mut self, bytes: usize) {
        let (memory, before) = (&self.memory, std::mem::replace(&mut self.accounted_bytes, bytes));
        let reserved = &memory.reserved[self.pool_kind as usize];
        if bytes > before {
            reserved.fetch_add(bytes - before, Relaxed);
            memory.evict();
        } else {
            reserved.fetch_sub(before - bytes, Relaxed);
            if self.pool_kind == MemoryPoolKind::Sort {
                let _release_lock = memory.release_lock.lock();
                memory.release_signal.notify_all();
            }
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.force_resize(0);
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes for {:?}", self.bytes, self.pool_kind)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::aggregate::CuboidColumn;
    use crate::column::PackedInts;
    use crate::cuboid::CuboidTable;
    use crate::model::MeasureId;
    use crate::model::manifest::Field;

    const MIB: usize = 1 << 20;

    #[test]
    fn queries_share_one_limit_and_release_their_reservations() {
        let memory = MemoryManager::new(40 * MIB);
        let [mut first, mut second] = [(); 2].map(|()| memory.reserve(MemoryPoolKind::Query));
        assert!(first.resize(21 * MIB).is_err());
        first.resize(20 * MIB).unwrap();
        assert!(second.resize(MIB).is_err());
        second.resize(QUERY_ACCOUNTING_UNIT - 1).unwrap();
        drop(first);
        second.resize(20 * MIB).unwrap();
    }

    #[test]
    fn a_reservation_evicts_unreferenced_columns() {
        let memory = MemoryManager::new(3 * MIB);
        let [read, unread] = [(); 2].map(|()| {
            let column = Arc::new(CuboidColumn::Counts(PackedInts::new(&[0u8, 1].repeat(MIB / 2))));
            let slot = memory.create_slot();
            slot.set(Arc::new(CuboidTable {
                row_count: MIB,
                columns: [(Field::Measure(MeasureId::ROWS), column)].into_iter().collect(),
            }));
            slot
        });
        let _reading = read.get();
        memory.reserve(MemoryPoolKind::Dictionary).resize(2 * MIB).unwrap();
        assert_eq!([read.get().row_count, unread.get().row_count], [MIB, 0]);
    }

    #[test]
    fn sorts_run_serially_when_they_exceed_the_pool_limit() {
        let (memory, running) = (MemoryManager::new(4 * MIB), AtomicUsize::new(0));
        let sort = |bytes| {
            let _reservation = memory.reserve_for_sort(bytes);
            assert_eq!(running.fetch_add(1, Relaxed), 0);
            std::thread::yield_now();
            running.fetch_sub(1, Relaxed);
        };
        std::thread::scope(|scope| {
            for bytes in [MIB * 2 / 3, MIB, 9 * MIB] {
                scope.spawn(move || (0..50).for_each(|_| sort(bytes)));
            }
        });
    }
}
