//! Cube files, in a local directory or in an object store.
//!
//! A file is written once, under a random name, and is durable before its name is published. It is in use while a
//! [`FileHandle`] refers to it. A file is deleted only if it is neither in use nor referenced by the metastore.

mod arrays;
mod columns;
mod dictionaries;
mod directory;
mod error;
mod handle;
mod parquet_file;
mod part;
mod remote;

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

pub use self::error::StorageError;
pub(crate) use self::handle::FileHandle;
pub(crate) use self::part::Part;
pub use self::remote::{FetchTimeout, ObjectStore, ObjectStoreError};

use self::directory::Directory;
use self::parquet_file::ParquetReader;
use self::remote::RemoteStorage;
use crate::memory::{MemoryManager, MemoryPoolKind};
use crate::model::manifest::{Manifest, StoredFile};

const EXTENSION: &str = ".parquet";

pub struct Storage {
    backend: StorageBackend,
    pub memory: Arc<MemoryManager>,
    open_handles: Mutex<HashMap<String, Weak<FileHandle>>>,
    writer_id: AtomicU64,
}

#[derive(Clone)]
enum StorageBackend {
    Local(Arc<Directory>),
    Remote(Arc<RemoteStorage>),
}

impl Storage {
    /// Creates `directory` if need be, and closes it to other users.
    pub fn open(directory: &Path, memory: Arc<MemoryManager>) -> Result<Arc<Storage>, StorageError> {
        Ok(Storage::new(StorageBackend::Local(Arc::new(Directory::open(directory)?)), memory))
    }

    /// Keeps the files in `bucket`, and up to `cache_bytes` of copies under `data_dir`. Asks nothing of the bucket yet.
    pub fn open_remote(
        store: Box<dyn ObjectStore>,
        data_dir: &Path,
        cache_bytes: u64,
        memory: Arc<MemoryManager>,
    ) -> Result<Arc<Storage>, StorageError> {
        let remote = RemoteStorage::open(store, data_dir, cache_bytes, memory.clone())
            .map_err(|cause| StorageError::Io { file: data_dir.display().to_string(), cause })?;
        Ok(Storage::new(StorageBackend::Remote(Arc::new(remote)), memory))
    }

    fn new(backend: StorageBackend, memory: Arc<MemoryManager>) -> Arc<Storage> {
        Arc::new(Storage { backend, memory, open_handles: Mutex::default(), writer_id: AtomicU64::new(0) })
    }

    /// Whether the files are in an object store, where each request takes time and costs money.
    pub fn is_remote(&self) -> bool {
        matches!(self.backend, StorageBackend::Remote(_))
    }

    /// The same for all who share these files, wherever they have mounted them.
    pub fn get_or_create_identity(&self) -> Result<String, StorageError> {
        self.get_or_create_marker("identity", &format!("{:032x}", fastrand::u128(..)))
    }

    /// A secret that only those know who can read these files. It is `proposal`, unless one has been stored before.
    pub fn get_or_create_secret(&self, initial_value: &str) -> Result<String, StorageError> {
        self.get_or_create_marker("secret", initial_value)
    }

    fn get_or_create_marker(&self, name: &str, initial_value: &str) -> Result<String, StorageError> {
        match &self.backend {
            StorageBackend::Local(directory) => directory.get_or_create_marker(name, initial_value),
            StorageBackend::Remote(remote) => remote.get_or_create_marker(name, initial_value),
        }
    }

    /// A local file without a name, which is deleted when it is closed.
    pub fn create_scratch_file(&self) -> std::io::Result<std::fs::File> {
        tempfile::tempfile_in(match &self.backend {
            StorageBackend::Local(directory) => directory.file_path(""),
            StorageBackend::Remote(remote) => remote.cache_directory().to_owned(),
        })
    }

    /// Has the names of new files say who wrote them.
    pub fn set_writer_id(&self, writer_id: u64) {
        self.writer_id.store(writer_id, Ordering::Relaxed);
    }

    /// Every cube file, with its size.
    pub fn list_files(&self) -> Result<HashMap<String, u64>, StorageError> {
        let mut files = match &self.backend {
            StorageBackend::Local(directory) => directory.list()?,
            StorageBackend::Remote(remote) => remote.list(|| self.list_files_in_use())?,
        };
        files.retain(|name, _| parse_writer_id(name).is_some());
        Ok(files)
    }

    /// The files that a cube version or a running build of this process holds.
    pub fn list_files_in_use(&self) -> BTreeSet<String> {
        let mut in_use = self.open_handles.lock();
        in_use.retain(|_, handle| handle.strong_count() > 0);
        in_use.keys().cloned().collect()
    }

    pub fn delete_files(&self, files: Vec<String>) -> Result<(), StorageError> {
        match &self.backend {
            StorageBackend::Local(directory) => files.iter().try_for_each(|name| directory.delete(name)),
            StorageBackend::Remote(remote) => remote.delete(&files),
        }
    }

    /// Checks the file's size and every checksum against its description, and its rows if they are known. It is read
    /// to its end from where it is kept, whatever any cache holds of it.
    pub fn verify_file(&self, file: &StoredFile, rows: Option<u64>) -> Result<(), StorageError> {
        let handle = self.get_handle(file.clone());
        let found = match &self.backend {
            StorageBackend::Local(directory) => ParquetReader::verify_file(&handle, &directory.file_path(&file.name))?,
            StorageBackend::Remote(remote) => remote.verify_file(&handle)?,
        };
        match rows.is_some_and(|rows| rows != found as u64) {
            true => Err(handle.corruption_error("it does not have the rows that are on record")),
            false => Ok(()),
        }
    }

    /// Fetches side by side what opening a version reads. It is kept for as long as the result is.
    pub(crate) fn prefetch_footers(&self, manifest: &Manifest) -> Result<Vec<Arc<FileHandle>>, StorageError> {
        let StorageBackend::Remote(remote) = &self.backend else { return Ok(Vec::new()) };
        let cuboids = manifest.segments.iter().flat_map(|segment| &segment.files);
        let handles: Vec<_> = cuboids.map(|cuboid| self.get_handle(cuboid.file.clone())).collect();
        remote.fetch_footers(&handles)?;
        Ok(handles)
    }

    /// Fetches side by side as many of `files` as the disk cache has room for.
    pub(crate) fn prefetch_files<'a>(
        &self,
        files: impl Iterator<Item = &'a Arc<FileHandle>>,
        timeout: FetchTimeout,
    ) -> Result<(), StorageError> {
        match &self.backend {
            StorageBackend::Local(_) => Ok(()),
            StorageBackend::Remote(remote) => remote.prefetch_files(files, timeout),
        }
    }

    pub(crate) fn get_handle(&self, description: StoredFile) -> Arc<FileHandle> {
        let mut in_use = self.open_handles.lock();
        let slot = in_use.entry(description.name.clone()).or_default();
        slot.upgrade().unwrap_or_else(|| {
            let handle =
                FileHandle::new(description, self.backend.clone(), self.memory.reserve(MemoryPoolKind::Dictionary));
            *slot = Arc::downgrade(&handle);
            handle
        })
    }

    fn write_file(&self, contents: Vec<u8>, checksum: u32) -> Result<Arc<FileHandle>, StorageError> {
        let name = format!("{:016x}{:016x}{EXTENSION}", self.writer_id.load(Ordering::Relaxed), fastrand::u64(..));
        let handle = self.get_handle(StoredFile { name, size_bytes: contents.len() as u64, checksum });
        match &self.backend {
            StorageBackend::Local(directory) => directory.write(handle.name(), &contents)?,
            StorageBackend::Remote(remote) => remote.write(&handle, contents)?,
        }
        Ok(handle)
    }

    /// Makes the files written so far durable.
    pub(crate) fn sync(&self) -> Result<(), StorageError> {
        match &self.backend {
            StorageBackend::Local(directory) => directory.sync(),
            StorageBackend::Remote(remote) => remote.sync(),
        }
    }
}

/// `None` for a name that is not a cube file's.
pub fn parse_writer_id(name: &str) -> Option<u64> {
    let stem = name.strip_suffix(EXTENSION).filter(|stem| stem.len() == 32)?;
    Some((u128::from_str_radix(stem, 16).ok()? >> 64) as u64)
}
