//! One download of a file. All readers of the file share it, and it continues after they time out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::cache::CacheLease;
use crate::storage::{FileHandle, StorageError};

/// The longest that a scan waits for files.
const QUERY_FETCH_TIMEOUT: Duration = Duration::from_millis(500);

/// How long to wait for a file that is not on the local disk.
#[derive(Clone, Copy)]
pub enum FetchTimeout {
    Deadline(Instant),
    /// Until the store fails or falls silent.
    Unlimited,
}

impl FetchTimeout {
    /// For a query that begins now, and that the warehouse could answer instead.
    pub fn for_query() -> FetchTimeout {
        FetchTimeout::Deadline(Instant::now() + QUERY_FETCH_TIMEOUT)
    }
}

pub struct Download {
    started_at: Instant,
    result: Mutex<Option<Result<Arc<CacheLease>, DownloadError>>>,
    finished: Condvar,
}

#[derive(Clone)]
enum DownloadError {
    Corrupt(String),
    Unavailable(String),
}

impl Download {
    pub fn new() -> Arc<Download> {
        Arc::new(Download { started_at: Instant::now(), result: Mutex::default(), finished: Condvar::new() })
    }

    pub fn finish(&self, result: Result<CacheLease, StorageError>) {
        *self.result.lock() = Some(result.map(Arc::new).map_err(|error| match error {
            StorageError::Corrupt { problem, .. } => DownloadError::Corrupt(problem),
            StorageError::Unavailable(cause) => DownloadError::Unavailable(cause),
            error => DownloadError::Unavailable(error.to_string()),
        }));
        self.finished.notify_all();
    }

    /// A download that one query has waited for in vain holds up no other.
    pub fn wait(&self, file: &FileHandle, timeout: FetchTimeout) -> Result<Arc<CacheLease>, StorageError> {
        let mut result = self.result.lock();
        match timeout {
            FetchTimeout::Unlimited => self.finished.wait_while(&mut result, |result| result.is_none()),
            FetchTimeout::Deadline(deadline) => {
                let deadline = deadline.min(self.started_at + QUERY_FETCH_TIMEOUT);
                self.finished.wait_while_until(&mut result, |result| result.is_none(), deadline);
            }
        }
        match result.clone() {
            Some(Ok(copy)) => Ok(copy),
            Some(Err(DownloadError::Corrupt(problem))) => Err(file.corruption_error(problem)),
            Some(Err(DownloadError::Unavailable(cause))) => Err(StorageError::Unavailable(cause)),
            None => Err(StorageError::Unavailable("a file has not arrived yet".to_owned())),
        }
    }
}
