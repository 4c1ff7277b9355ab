//! The [`ObjectStore`] interface that the engine requires. The gateway implements it and opens the connections.

use std::collections::HashMap;
use std::io::Write;

use crate::storage::StorageError;

/// Named objects, each of which is seen whole or not at all, and by everyone as soon as it has been put.
///
/// Every method blocks, and gives up by itself on a store that has stopped answering.
pub trait ObjectStore: Send + Sync {
    /// Every object, with its size.
    fn list(&self) -> Result<HashMap<String, u64>, ObjectStoreError>;

    /// Copies an object to `into`.
    fn get(&self, name: &str, into: &mut dyn Write) -> Result<(), ObjectStoreError>;

    /// An object's size, and its last `bytes` bytes or as many as it has.
    fn get_tail(&self, name: &str, bytes: u64) -> Result<(u64, Vec<u8>), ObjectStoreError>;

    fn put(&self, name: &str, contents: &bytes::Bytes) -> Result<(), ObjectStoreError>;

    /// Leaves an object of that name as it is, in one step.
    fn put_if_absent(&self, name: &str, contents: &[u8]) -> Result<(), ObjectStoreError>;

    /// Those that are already gone are no failure.
    fn delete(&self, names: &[String]) -> Result<(), ObjectStoreError>;

    /// Whether the latest request has failed.
    fn is_failing(&self) -> bool;
}

#[derive(Debug, thiserror::Error)]
pub enum ObjectStoreError {
    /// The store itself has said so.
    #[error("it is not in the object store")]
    NotFound,
    /// Anything else, refusals included. The text holds no credentials.
    #[error("{0}")]
    Unavailable(String),
}

impl From<ObjectStoreError> for StorageError {
    fn from(error: ObjectStoreError) -> StorageError {
        StorageError::Unavailable(error.to_string())
    }
}
