//! Uploads new files to the object store concurrently with their build.
//!
//! An upload is retried while its file is in use, so a build tolerates a short outage. Only a thread that blocks on
//! uploads times out.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::{Condvar, Mutex, MutexGuard};
use rayon::ThreadPool;

use super::ObjectStore;
use crate::memory::{MemoryManager, MemoryPoolKind, Reservation};
use crate::storage::{FileHandle, StorageError};

const RETRY_DELAY: Duration = Duration::from_millis(500);
/// How long a build waits for uploads that keep failing.
const UPLOAD_FAILURE_TIMEOUT: Duration = Duration::from_secs(15);

pub struct UploadQueue {
    store: Arc<dyn ObjectStore>,
    memory: Arc<MemoryManager>,
    threads: ThreadPool,
    backlog: Mutex<Backlog>,
    progress_signal: Condvar,
}

#[derive(Default)]
struct Backlog {
    /// The files that are not in the bucket yet, with the memory that each holds.
    files: HashMap<String, Reservation>,
    total_bytes: usize,
    /// Why the latest attempt failed.
    last_error: Option<String>,
}

impl UploadQueue {
    pub fn new(store: Arc<dyn ObjectStore>, memory: Arc<MemoryManager>, threads: ThreadPool) -> Arc<UploadQueue> {
        Arc::new(UploadQueue { store, memory, threads, backlog: Mutex::default(), progress_signal: Condvar::new() })
    }

    /// Waits only while the backlog is full.
    pub fn enqueue(self: &Arc<Self>, file: &Arc<FileHandle>, contents: Bytes) -> Result<(), StorageError> {
        let max_backlog_bytes =
            (self.memory.pool_limit(MemoryPoolKind::BuildBuffer) / 4).saturating_sub(contents.len());
        let mut backlog = self.wait_until(|backlog| backlog.total_bytes <= max_backlog_bytes)?;
        let (name, mut memory) = (file.name().to_owned(), self.memory.reserve(MemoryPoolKind::BuildBuffer));
        memory.force_resize(contents.len());
        backlog.files.insert(name.clone(), memory);
        backlog.total_bytes += contents.len();
        let (uploads, file) = (self.clone(), Arc::downgrade(file));
        self.threads.spawn_fifo(move || uploads.upload(&name, &file, &contents));
        Ok(())
    }

    pub fn await_file(&self, name: &str) -> Result<(), StorageError> {
        self.wait_until(|backlog| !backlog.files.contains_key(name)).map(drop)
    }

    /// Waits for those that have been started, but not for later ones.
    pub fn await_all(&self) -> Result<(), StorageError> {
        let names: Vec<_> = self.backlog.lock().files.keys().cloned().collect();
        names.iter().try_for_each(|name| self.await_file(name))
    }

    fn upload(&self, name: &str, file: &Weak<FileHandle>, contents: &Bytes) {
        while let Some(Err(error)) = file.upgrade().map(|_in_use| self.store.put(name, contents)) {
            self.backlog.lock().last_error = Some(error.to_string());
            self.progress_signal.notify_all();
            std::thread::sleep(RETRY_DELAY);
        }
        let mut backlog = self.backlog.lock();
        backlog.files.remove(name);
        backlog.total_bytes -= contents.len();
        backlog.last_error = None;
        self.progress_signal.notify_all();
    }

    fn wait_until(&self, is_done: impl Fn(&Backlog) -> bool) -> Result<MutexGuard<'_, Backlog>, StorageError> {
        let (started, mut backlog) = (Instant::now(), self.backlog.lock());
        while !is_done(&backlog) {
            if let Some(failure) = backlog.last_error.as_ref().filter(|_| started.elapsed() >= UPLOAD_FAILURE_TIMEOUT) {
                return Err(StorageError::Unavailable(failure.clone()));
            }
            self.progress_signal.wait(&mut backlog);
        }
        Ok(backlog)
    }
}
