//! A local disk cache of an object store's files, with LRU eviction.
//!
//! Correctness does not depend on a cached file: it is not synced, and its reader verifies it. One process at a time
//! locks the directory, and the next process reuses the files left in it. The total size exceeds the capacity only by
//! the files that are being written or read, or when a single file is larger than the capacity.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::storage::directory::{create_file, create_private_directory, list_file_sizes};
use crate::storage::parse_writer_id;

const TEMP_SUFFIX: &str = ".partial";

pub struct DiskCache {
    pub directory: PathBuf,
    pub capacity: u64,
    index: Mutex<CacheIndex>,
    _directory_lock: File,
}

#[derive(Default)]
struct CacheIndex {
    entries: HashMap<String, CacheEntry>,
    /// The names of the copies, by the time of their last use.
    lru_order: BTreeMap<u64, String>,
    lease_counts: HashMap<String, usize>,
    total_bytes: u64,
    clock: u64,
}

struct CacheEntry {
    size_bytes: u64,
    last_used: u64,
}

/// Keeps a copy from being evicted.
pub struct CacheLease {
    cache: Arc<DiskCache>,
    name: String,
}

/// A file that is being filled. It is removed unless it is kept.
pub struct TempFile {
    pub file: File,
    pub path: PathBuf,
}

impl DiskCache {
    pub fn open(data_dir: &Path, capacity: u64) -> io::Result<Arc<DiskCache>> {
        let (directory, _directory_lock) = lock_cache_directory(data_dir)?;
        let cache = DiskCache { directory, capacity, index: Mutex::default(), _directory_lock };
        for (name, bytes) in list_file_sizes(&cache.directory)? {
            if parse_writer_id(&name).is_some() {
                cache.index.lock().touch(&name, bytes);
            } else if name.ends_with(TEMP_SUFFIX) {
                fs::remove_file(cache.directory.join(name))?;
            }
        }
        cache.evict_to_capacity(&mut cache.index.lock());
        Ok(Arc::new(cache))
    }

    pub fn find(self: &Arc<Self>, name: &str) -> Option<CacheLease> {
        let mut index = self.index.lock();
        let bytes = index.entries.get(name)?.size_bytes;
        Some(self.acquire_lease(&mut index, name, bytes))
    }

    pub fn create_temp_file(&self) -> io::Result<TempFile> {
        let name = format!("{:016x}{TEMP_SUFFIX}", fastrand::u64(..));
        Ok(TempFile { file: create_file(&self.directory, &name)?, path: self.directory.join(name) })
    }

    pub fn persist(self: &Arc<Self>, temp_file: TempFile, name: &str) -> io::Result<CacheLease> {
        let (bytes, mut index) = (temp_file.file.metadata()?.len(), self.index.lock());
        fs::rename(&temp_file.path, self.directory.join(name))?;
        let lease = self.acquire_lease(&mut index, name, bytes);
        self.evict_to_capacity(&mut index);
        Ok(lease)
    }

    pub fn list_names(&self) -> Vec<String> {
        self.index.lock().entries.keys().cloned().collect()
    }

    pub fn invalidate(&self, name: &str) {
        self.remove(&mut self.index.lock(), name);
    }

    fn acquire_lease(self: &Arc<Self>, index: &mut CacheIndex, name: &str, bytes: u64) -> CacheLease {
        index.touch(name, bytes);
        *index.lease_counts.entry(name.to_owned()).or_default() += 1;
        CacheLease { cache: self.clone(), name: name.to_owned() }
    }

    /// The newest copy always stays, or a file that is larger than the cache would be fetched in vain for ever.
    fn evict_to_capacity(&self, index: &mut CacheIndex) {
        while index.total_bytes > self.capacity {
            let mut older = index.lru_order.values().take(index.lru_order.len() - 1);
            let Some(name) = older.find(|&name| !index.lease_counts.contains_key(name)).cloned() else { return };
            self.remove(index, &name);
        }
    }

    fn remove(&self, index: &mut CacheIndex, name: &str) {
        index.remove_entry(name);
        // One that cannot be removed is counted again at the next start.
        let _ = fs::remove_file(self.directory.join(name));
    }
}

impl CacheIndex {
    /// Records a copy as the most recently used.
    fn touch(&mut self, name: &str, bytes: u64) {
        self.remove_entry(name);
        self.clock += 1;
        self.total_bytes += bytes;
        self.entries.insert(name.to_owned(), CacheEntry { size_bytes: bytes, last_used: self.clock });
        self.lru_order.insert(self.clock, name.to_owned());
    }

    fn remove_entry(&mut self, name: &str) {
        if let Some(entry) = self.entries.remove(name) {
            self.total_bytes -= entry.size_bytes;
            self.lru_order.remove(&entry.last_used);
        }
    }
}

impl CacheLease {
    pub fn path(&self) -> PathBuf {
        self.cache.directory.join(&self.name)
    }
}

impl Drop for CacheLease {
    fn drop(&mut self) {
        let mut index = self.cache.index.lock();
        match index.lease_counts.get_mut(&self.name) {
            Some(leases) if *leases > 1 => *leases -= 1,
            _ => drop(index.lease_counts.remove(&self.name)),
        }
        self.cache.evict_to_capacity(&mut index);
    }
}

impl Drop for TempFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// The first cache directory that no other process holds.
fn lock_cache_directory(data_dir: &Path) -> io::Result<(PathBuf, File)> {
    let mut slot = 0;
    loop {
        let path = data_dir.join(format!("cache-{slot}"));
        create_private_directory(&path)?;
        let directory = File::open(&path)?;
        match directory.try_lock() {
            Ok(()) => return Ok((path, directory)),
            Err(TryLockError::WouldBlock) => slot += 1,
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn format_file_name(number: u8) -> String {
        format!("{number:032x}.parquet")
    }

    fn add_file(cache: &Arc<DiskCache>, number: u8, bytes: usize) -> CacheLease {
        let mut temp_file = cache.create_temp_file().unwrap();
        temp_file.file.write_all(&vec![number; bytes]).unwrap();
        cache.persist(temp_file, &format_file_name(number)).unwrap()
    }

    fn list_cached_files(cache: &DiskCache) -> Vec<u8> {
        (0..10).filter(|&number| cache.directory.join(format_file_name(number)).exists()).collect()
    }

    #[test]
    fn the_least_recently_used_unleased_file_is_evicted() {
        let data_dir = tempfile::tempdir().unwrap();
        let cache = DiskCache::open(data_dir.path(), 30).unwrap();
        let reading = add_file(&cache, 0, 10);
        (1..3).for_each(|number| drop(add_file(&cache, number, 10)));
        cache.find(&format_file_name(1)).unwrap();
        add_file(&cache, 3, 10);
        assert_eq!(list_cached_files(&cache), [0, 1, 3]);
        add_file(&cache, 4, 100);
        assert_eq!(list_cached_files(&cache), [0, 4]);
        drop(reading);
        assert_eq!(list_cached_files(&cache), [4]);
    }

    #[test]
    fn a_cache_directory_is_locked_exclusively_and_reused_after_release() {
        let data_dir = tempfile::tempdir().unwrap();
        let [first, second] = [100, 10].map(|capacity| DiskCache::open(data_dir.path(), capacity).unwrap());
        (0..3).for_each(|number| drop([&first, &second].map(|cache| add_file(cache, number, 10))));
        assert_eq!((list_cached_files(&first), list_cached_files(&second)), (vec![0, 1, 2], vec![2]));
        create_file(&first.directory, "left.partial").unwrap();
        drop(first);
        let next = DiskCache::open(data_dir.path(), 20).unwrap();
        assert_eq!((next.list_names().len(), list_file_sizes(&next.directory).unwrap().len()), (2, 2));
    }
}
