//! Failures to read or write cube files.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error("could not access cube file \"{file}\": {cause}")]
    Io { file: String, cause: io::Error },
    #[error("cube file \"{file}\" is damaged: {problem}")]
    Corrupt { file: String, problem: String },
    #[error("the object store is unavailable: {0}")]
    Unavailable(String),
    #[error("could not encode a cube file: {0}")]
    Encoding(#[from] parquet::errors::ParquetError),
    #[error("the cube lacks a column or a value that it should have")]
    Incomplete,
}

impl StorageError {
    /// Nothing is known to be wrong with the cube, so the same may work later.
    pub fn is_transient(&self) -> bool {
        match self {
            // Only these two say something about the file, and not about permissions, descriptors or the device.
            StorageError::Io { cause, .. } => {
                !matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof)
            }
            _ => matches!(self, StorageError::Unavailable(_)),
        }
    }

    /// The name of the file at fault, or nothing.
    pub fn file_name(&self) -> &str {
        match self {
            StorageError::Io { file, .. } | StorageError::Corrupt { file, .. } => file,
            StorageError::Unavailable(_) | StorageError::Encoding(_) | StorageError::Incomplete => "",
        }
    }
}
