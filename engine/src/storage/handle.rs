//! [`FileHandle`]: marks a file as in use, and reads its contents from either storage backend.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use super::parquet_file::{Footer, ParquetReader};
use super::remote::RemoteFileState;
use super::{FetchTimeout, StorageBackend, StorageError};
use crate::memory::Reservation;
use crate::model::manifest::StoredFile;

/// Keeps a file from being swept away.
pub(crate) struct FileHandle {
    pub description: StoredFile,
    backend: StorageBackend,
    /// For a dictionary or keys, which stay decoded for as long as their file is in use.
    pub(super) decoded_reservation: Mutex<Reservation>,
    pub(super) remote_state: RemoteFileState,
}

impl FileHandle {
    pub(super) fn new(description: StoredFile, backend: StorageBackend, decoded: Reservation) -> Arc<FileHandle> {
        Arc::new(FileHandle {
            description,
            backend,
            decoded_reservation: Mutex::new(decoded),
            remote_state: RemoteFileState::default(),
        })
    }

    pub(super) fn name(&self) -> &str {
        &self.description.name
    }

    pub(super) fn read_footer(&self) -> Result<Footer<'_>, StorageError> {
        match &self.backend {
            StorageBackend::Local(directory) => {
                Ok(ParquetReader::open(self, &directory.file_path(self.name()))?.footer)
            }
            StorageBackend::Remote(remote) => Footer::decode(self, remote.fetch_footer(self)?),
        }
    }

    /// `read` is called again if it has failed on a cached copy that was corrupt.
    pub(super) fn read<T>(
        self: &Arc<Self>,
        timeout: FetchTimeout,
        read: impl Fn(&ParquetReader) -> Result<T, StorageError>,
    ) -> Result<T, StorageError> {
        match &self.backend {
            StorageBackend::Local(directory) => read(&ParquetReader::open(self, &directory.file_path(self.name()))?),
            StorageBackend::Remote(remote) => remote.read(self, timeout, read),
        }
    }

    pub(super) fn io_error(&self, cause: io::Error) -> StorageError {
        StorageError::Io { file: self.name().to_owned(), cause }
    }

    pub(super) fn corruption_error(&self, problem: impl ToString) -> StorageError {
        StorageError::Corrupt { file: self.name().to_owned(), problem: problem.to_string() }
    }
}
