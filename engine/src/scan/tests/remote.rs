//! Tests scans of a cube whose files are in a mock object store with injected stalls, failures and missing objects.

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};

use super::*;
use crate::storage::{FetchTimeout, ObjectStore, ObjectStoreError, StorageError};

#[derive(Default)]
struct MockObjectStore {
    objects: Mutex<HashMap<String, Bytes>>,
    /// Requests stall while this is locked for writing.
    stall_lock: RwLock<()>,
    /// So many of the next requests fail.
    pending_failures: AtomicUsize,
    download_count: AtomicUsize,
}

impl MockObjectStore {
    fn simulate_request(&self) -> Result<(), ObjectStoreError> {
        drop(self.stall_lock.read());
        match self.pending_failures.try_update(SeqCst, SeqCst, |failures| failures.checked_sub(1)) {
            Ok(_) => Err(ObjectStoreError::Unavailable("it is down".to_owned())),
            Err(_) => Ok(()),
        }
    }

    fn get_object(&self, name: &str) -> Result<Bytes, ObjectStoreError> {
        self.simulate_request()?;
        self.objects.lock().get(name).cloned().ok_or(ObjectStoreError::NotFound)
    }
}

impl ObjectStore for Arc<MockObjectStore> {
    fn list(&self) -> Result<HashMap<String, u64>, ObjectStoreError> {
        Ok(self.objects.lock().iter().map(|(name, contents)| (name.clone(), contents.len() as u64)).collect())
    }

    fn get(&self, name: &str, into: &mut dyn Write) -> Result<(), ObjectStoreError> {
        into.write_all(&self.get_object(name)?).unwrap();
        self.download_count.fetch_add(1, SeqCst);
        Ok(())
    }

    fn get_tail(&self, name: &str, bytes: u64) -> Result<(u64, Vec<u8>), ObjectStoreError> {
        let object = self.get_object(name)?;
        Ok((object.len() as u64, object[object.len().saturating_sub(bytes as usize)..].to_vec()))
    }

    fn put(&self, name: &str, contents: &Bytes) -> Result<(), ObjectStoreError> {
        self.simulate_request()?;
        self.objects.lock().insert(name.to_owned(), contents.clone());
        Ok(())
    }

    fn put_if_absent(&self, name: &str, contents: &[u8]) -> Result<(), ObjectStoreError> {
        self.objects.lock().entry(name.to_owned()).or_insert_with(|| Bytes::copy_from_slice(contents));
        Ok(())
    }

    fn delete(&self, names: &[String]) -> Result<(), ObjectStoreError> {
        self.objects.lock().retain(|name, _| !names.contains(name));
        Ok(())
    }

    fn is_failing(&self) -> bool {
        self.pending_failures.load(SeqCst) > 0
    }
}

struct RemoteCubeFixture {
    store: Arc<MockObjectStore>,
    rows: Vec<Row>,
    built: Arc<CubeVersion>,
    data_dir: tempfile::TempDir,
}

fn open_storage(store: &Arc<MockObjectStore>, data_dir: &Path, cache_bytes: u64) -> Arc<Storage> {
    Storage::open_remote(Box::new(store.clone()), data_dir, cache_bytes, MemoryManager::new(1 << 30)).unwrap()
}

impl RemoteCubeFixture {
    /// The first uploads fail.
    fn new(cache_bytes: u64) -> RemoteCubeFixture {
        let (mut random, data_dir) = (Rng::with_seed(7), tempfile::tempdir().unwrap());
        let store = Arc::new(MockObjectStore { pending_failures: 2.into(), ..MockObjectStore::default() });
        let rows: Vec<_> = (0..2100).map(|_| random_row(&mut random, true)).collect();
        let built = load_segments(
            ChunkEncoder::new(&open_storage(&store, data_dir.path(), cache_bytes), &create_model(&[&[0]])),
            &rows,
            3,
        );
        assert!(built.to_manifest().files().all(|file| store.objects.lock().contains_key(&file.name)));
        RemoteCubeFixture { store, rows, built, data_dir }
    }

    /// As a gateway with an empty cache would.
    fn open_version(&self, cache_bytes: u64) -> Result<Arc<CubeVersion>, StorageError> {
        let storage = open_storage(&self.store, self.data_dir.path(), cache_bytes);
        CubeVersion::open(&storage, self.built.model().clone(), self.built.to_manifest(), None)
    }

    /// Reads every file of the base cuboid, none of it from memory.
    fn scan_base_cuboid(&self, version: &Arc<CubeVersion>, timeout: FetchTimeout) -> Result<(), StorageError> {
        version.memory().reserve(MemoryPoolKind::BuildBuffer).force_resize(1 << 40);
        let scan = create_grouped_scan(&[1, 2]);
        match version.prepare_scan(scan.clone()).run_with_timeout(timeout, &AtomicBool::new(false)) {
            Err(ScanError::Storage(error)) => return Err(error),
            result => drop(result.unwrap()),
        }
        assert_scan_matches(version, &scan, &self.rows);
        Ok(())
    }

    fn base_file_name(&self) -> String {
        self.built.to_manifest().segments[0].files[0].file.name.clone()
    }
}

#[test]
fn a_query_does_not_wait_for_a_stalled_store_and_its_files_arrive_later() {
    let fixture = RemoteCubeFixture::new(1 << 30);
    let version = fixture.open_version(1 << 30).unwrap();
    let dictionaries = fixture.store.download_count.swap(0, SeqCst);
    assert!(dictionaries <= version.to_manifest().dictionaries.len(), "of the other files, only footers are read");
    let stall = fixture.store.stall_lock.write();
    (0..2).for_each(|_| {
        assert!(fixture.scan_base_cuboid(&version, FetchTimeout::for_query()).unwrap_err().is_transient())
    });
    drop(stall);
    fixture.scan_base_cuboid(&version, FetchTimeout::Unlimited).unwrap();
    let _stall = fixture.store.stall_lock.write();
    fixture.scan_base_cuboid(&version, FetchTimeout::for_query()).unwrap();
    assert_eq!(fixture.store.download_count.load(SeqCst), 3);
}

#[test]
fn a_cache_smaller_than_one_file_serves_builds_and_scans() {
    let fixture = RemoteCubeFixture::new(1);
    fixture.scan_base_cuboid(&fixture.built, FetchTimeout::Unlimited).unwrap();
    fixture.scan_base_cuboid(&fixture.open_version(1).unwrap(), FetchTimeout::Unlimited).unwrap();
}

#[test]
fn corruption_is_reported_only_for_objects_in_the_store() {
    let fixture = RemoteCubeFixture::new(1 << 30);
    let (name, store) = (fixture.base_file_name(), &fixture.store);
    let copy = fixture.data_dir.path().join("cache-0").join(&name);
    let mut corrupt = std::fs::read(&copy).unwrap();
    corrupt[4..].iter_mut().take(10_000).for_each(|byte| *byte ^= 0x55);
    std::fs::write(&copy, &corrupt).unwrap();
    fixture.scan_base_cuboid(&fixture.built, FetchTimeout::Unlimited).unwrap();

    std::fs::remove_file(&copy).unwrap();
    store.pending_failures.store(usize::MAX, SeqCst);
    assert!(fixture.scan_base_cuboid(&fixture.built, FetchTimeout::Unlimited).unwrap_err().is_transient());
    assert!(fixture.open_version(1 << 30).is_err_and(|error| error.is_transient()));
    store.pending_failures.store(0, SeqCst);
    fixture.scan_base_cuboid(&fixture.built, FetchTimeout::Unlimited).unwrap();

    let reopen_and_scan =
        || fixture.open_version(1).and_then(|version| fixture.scan_base_cuboid(&version, FetchTimeout::Unlimited));
    store.objects.lock().insert(name.clone(), corrupt.into());
    assert!(matches!(reopen_and_scan(), Err(StorageError::Corrupt { file, .. }) if file == name));
    store.objects.lock().remove(&name);
    assert!(matches!(reopen_and_scan(), Err(StorageError::Corrupt { file, .. }) if file == name));
}
