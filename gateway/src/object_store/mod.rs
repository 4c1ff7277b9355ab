//! The storage location of cube files, as configured by the flags.

mod s3;
mod settings;

use std::path::PathBuf;
use std::sync::Arc;

use cubegate_engine::memory::MemoryManager;
use cubegate_engine::storage::{Storage, StorageError};

pub use self::s3::S3Store;
use crate::config::args::ServeArgs;

#[derive(Clone)]
pub struct StorageLocation {
    pub data_dir: PathBuf,
    store: Option<S3Store>,
    cache_bytes: u64,
}

impl StorageLocation {
    /// Checks the flags and the environment, but opens no connection.
    pub fn new(args: &ServeArgs) -> anyhow::Result<StorageLocation> {
        let (store, cache_bytes) = (S3Store::new(&args.object_storage)?, args.object_storage.storage_cache);
        Ok(StorageLocation { data_dir: args.data_dir.clone(), store, cache_bytes })
    }

    /// Each metastore has a folder of its own, so that none deletes another's files.
    pub fn open(&self, instance: i32, memory: Arc<MemoryManager>) -> Result<Arc<Storage>, StorageError> {
        let directory = format!("{instance:08x}");
        match &self.store {
            Some(store) => Storage::open_remote(
                Box::new(store.with_subdirectory(&directory)),
                &self.data_dir,
                self.cache_bytes,
                memory,
            ),
            None => Storage::open(&self.data_dir.join(directory), memory),
        }
    }
}
