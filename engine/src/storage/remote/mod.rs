//! Cube files in an object store, read through a local disk cache.
//!
//! Corruption forces a rebuild, so it is reported only on evidence from the store: the object is not found, or the
//! downloaded object fails its checksums. A corrupt cached file is downloaded again. Every other failure, including a
//! local disk failure, is [`StorageError::Unavailable`].

mod cache;
mod download;
mod object_store;
mod uploads;

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use self::cache::{CacheLease, DiskCache, TempFile};
use self::download::Download;
pub use self::download::FetchTimeout;
pub use self::object_store::{ObjectStore, ObjectStoreError};
use self::uploads::UploadQueue;
use super::parquet_file::{Footer, ParquetReader};
use super::{FileHandle, StorageError};
use crate::memory::MemoryManager;

/// How many requests each pool of threads makes at once.
const TRANSFER_THREADS: usize = 16;
/// A disk that spoils this many copies in a row is not worth another.
const READ_ATTEMPTS: usize = 3;

pub struct RemoteStorage {
    store: Arc<dyn ObjectStore>,
    cache: Arc<DiskCache>,
    uploads: Arc<UploadQueue>,
    /// For what is needed next, which must not queue behind a whole cuboid.
    foreground_pool: ThreadPool,
    background_pool: ThreadPool,
}

/// What is known of a file in use.
#[derive(Default)]
pub struct RemoteFileState {
    /// Kept so that opening the next version of a cube costs requests only for its new files.
    footer: OnceLock<Vec<u8>>,
    /// One that is under way, or one that has found damage.
    download: Mutex<Option<Arc<Download>>>,
}

enum FileSource {
    Cached(CacheLease),
    Downloading(Arc<Download>),
}

impl RemoteStorage {
    pub fn open(
        store: Box<dyn ObjectStore>,
        data_dir: &Path,
        cache_bytes: u64,
        memory: Arc<MemoryManager>,
    ) -> io::Result<RemoteStorage> {
        let threads = || ThreadPoolBuilder::new().num_threads(TRANSFER_THREADS).build().map_err(io::Error::other);
        let store: Arc<dyn ObjectStore> = store.into();
        let uploads = UploadQueue::new(store.clone(), memory, threads()?);
        let cache = DiskCache::open(data_dir, cache_bytes)?;
        Ok(RemoteStorage { store, cache, uploads, foreground_pool: threads()?, background_pool: threads()? })
    }

    /// The first proposal that anyone has made.
    pub fn cache_directory(&self) -> &Path {
        &self.cache.directory
    }

    pub fn get_or_create_marker(&self, name: &str, initial_value: &str) -> Result<String, StorageError> {
        let mut value = Vec::new();
        match self.store.get(name, &mut value) {
            Err(ObjectStoreError::NotFound) => {
                self.store.put_if_absent(name, initial_value.as_bytes())?;
                self.store.get(name, &mut value)?;
            }
            result => result?,
        }
        Ok(String::from_utf8_lossy(&value).into_owned())
    }

    /// Also drops the copies of files that other gateways have deleted.
    pub fn list(&self, in_use: impl FnOnce() -> BTreeSet<String>) -> Result<HashMap<String, u64>, StorageError> {
        let (copies, files, in_use) = (self.cache.list_names(), self.store.list()?, in_use());
        let deleted = copies.iter().filter(|&name| !files.contains_key(name) && !in_use.contains(name));
        deleted.for_each(|name| self.cache.invalidate(name));
        Ok(files)
    }

    pub fn delete(&self, names: &[String]) -> Result<(), StorageError> {
        names.iter().for_each(|name| self.cache.invalidate(name));
        Ok(self.store.delete(names)?)
    }

    pub fn write(&self, file: &Arc<FileHandle>, contents: Vec<u8>) -> Result<(), StorageError> {
        let keep_copy = || {
            let mut temp_file = self.cache.create_temp_file()?;
            temp_file.file.write_all(&contents)?;
            self.cache.persist(temp_file, file.name())
        };
        keep_copy().map_err(cache_error)?;
        self.uploads.enqueue(file, contents.into())
    }

    pub fn sync(&self) -> Result<(), StorageError> {
        self.uploads.await_all()
    }

    /// The rows of the store's own copy.
    pub fn verify_file(&self, file: &FileHandle) -> Result<usize, StorageError> {
        Ok(self.download_and_verify(file)?.1)
    }

    pub fn fetch_footers(&self, files: &[Arc<FileHandle>]) -> Result<(), StorageError> {
        let unknown: Vec<_> = files.iter().filter(|file| file.remote_state.footer.get().is_none()).collect();
        if unknown.is_empty() {
            return Ok(());
        }
        self.foreground_pool.install(|| unknown.par_iter().try_for_each(|file| self.fetch_footer(file).map(drop)))
    }

    /// Fetches no more of the file than that.
    pub fn fetch_footer<'a>(&self, file: &'a FileHandle) -> Result<&'a [u8], StorageError> {
        if let Some(footer) = file.remote_state.footer.get() {
            return Ok(footer);
        }
        let tail = |bytes| self.store.get_tail(file.name(), bytes).map_err(|error| classify_store_error(file, error));
        let footer = match self.cache.find(file.name()).map(|copy| Footer::read_from_path(file, &copy.path())) {
            Some(Ok((_, footer))) => footer,
            _ => Footer::read(file, tail)?,
        };
        Ok(file.remote_state.footer.get_or_init(|| footer))
    }

    pub fn prefetch_files<'a>(
        self: &Arc<Self>,
        files: impl Iterator<Item = &'a Arc<FileHandle>>,
        timeout: FetchTimeout,
    ) -> Result<(), StorageError> {
        let mut bytes = 0;
        let fitting = files.enumerate().take_while(|(position, file)| {
            bytes += file.description.size_bytes;
            *position == 0 || bytes <= self.cache.capacity
        });
        let sources: Vec<_> =
            fitting.map(|(_, file)| (file, self.get_or_start_download(file, &self.background_pool))).collect();
        sources.into_iter().try_for_each(|(file, source)| self.await_cached_file(file, source, timeout).map(drop))
    }

    pub fn read<T>(
        self: &Arc<Self>,
        file: &Arc<FileHandle>,
        timeout: FetchTimeout,
        read: impl Fn(&ParquetReader) -> Result<T, StorageError>,
    ) -> Result<T, StorageError> {
        for _ in 0..READ_ATTEMPTS {
            let copy =
                self.await_cached_file(file, self.get_or_start_download(file, &self.foreground_pool), timeout)?;
            let attempt = || read(&ParquetReader::open(file, &copy.path())?);
            match attempt() {
                Ok(value) => return Ok(value),
                Err(_) if ParquetReader::verify_file(file, &copy.path()).is_err() => self.cache.invalidate(file.name()),
                // Another reader may have just replaced a corrupt copy, so only a failure after the check counts.
                Err(_) => return attempt().map_err(classify_cache_error),
            }
        }
        Err(cache_error("it does not return what was written"))
    }

    /// Starts a download if there is neither a copy nor one under way.
    fn get_or_start_download(self: &Arc<Self>, file: &Arc<FileHandle>, threads: &ThreadPool) -> FileSource {
        let mut current = file.remote_state.download.lock();
        if let Some(copy) = self.cache.find(file.name()) {
            return FileSource::Cached(copy);
        }
        let start = || {
            let download = Download::new();
            let (remote, file, shared) = (self.clone(), Arc::downgrade(file), download.clone());
            threads.spawn_fifo(move || file.upgrade().iter().for_each(|file| remote.download_to_cache(file, &shared)));
            download
        };
        FileSource::Downloading(current.get_or_insert_with(start).clone())
    }

    fn await_cached_file(
        &self,
        file: &FileHandle,
        source: FileSource,
        timeout: FetchTimeout,
    ) -> Result<Arc<CacheLease>, StorageError> {
        match (source, timeout) {
            (FileSource::Cached(copy), _) => Ok(Arc::new(copy)),
            (FileSource::Downloading(download), FetchTimeout::Deadline(_)) if self.store.is_failing() => {
                download.wait(file, FetchTimeout::Deadline(Instant::now()))
            }
            (FileSource::Downloading(download), _) => download.wait(file, timeout),
        }
    }

    fn download_to_cache(&self, file: &FileHandle, download: &Download) {
        let result = self
            .download_and_verify(file)
            .and_then(|(temp_file, _)| self.cache.persist(temp_file, file.name()).map_err(cache_error));
        // Nobody may be waiting, so damage is kept for the next reader to report.
        if !matches!(result, Err(StorageError::Corrupt { .. })) {
            *file.remote_state.download.lock() = None;
        }
        download.finish(result);
    }

    /// A fresh copy that has passed every check, and its rows.
    fn download_and_verify(&self, file: &FileHandle) -> Result<(TempFile, usize), StorageError> {
        self.uploads.await_file(file.name())?;
        let mut temp_file = self.cache.create_temp_file().map_err(cache_error)?;
        self.store.get(file.name(), &mut temp_file.file).map_err(|error| classify_store_error(file, error))?;
        let rows = ParquetReader::verify_file(file, &temp_file.path).map_err(classify_cache_error)?;
        Ok((temp_file, rows))
    }
}

fn classify_store_error(file: &FileHandle, error: ObjectStoreError) -> StorageError {
    match error {
        ObjectStoreError::NotFound => file.corruption_error(error),
        ObjectStoreError::Unavailable(cause) => StorageError::Unavailable(cause),
    }
}

/// A copy that cannot be read says nothing about the store's file.
fn classify_cache_error(error: StorageError) -> StorageError {
    match error {
        StorageError::Io { cause, .. } => cache_error(cause),
        error => error,
    }
}

fn cache_error(cause: impl std::fmt::Display) -> StorageError {
    StorageError::Unavailable(format!("its cache in the data directory has failed: {cause}"))
}
