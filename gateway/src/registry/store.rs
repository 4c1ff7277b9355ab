//! Persistent storage of cubes: the metastore, and the files that all of its gateways share.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;

use cubegate_engine::memory::MemoryManager;
use cubegate_engine::storage::{Storage, StorageError};
use cubegate_metastore::{Metastore, MetastoreAddress, QueryTextKey};

use crate::error::{PgError, SqlState};
use crate::object_store::StorageLocation;
use crate::util::task;

pub struct CubeStore {
    pub metastore: Metastore,
    pub storage: Arc<Storage>,
    /// That of the storage.
    pub storage_identity: String,
    pub query_text_key: Arc<QueryTextKey>,
}

impl CubeStore {
    pub async fn open(
        address: &MetastoreAddress,
        location: StorageLocation,
        memory: Arc<MemoryManager>,
    ) -> Result<CubeStore, PgError> {
        let metastore = Metastore::open(address).await?;
        let opening = task::run_blocking(move |_| {
            let storage = location.open(metastore.instance(), memory)?;
            let (identity, generated_secret) =
                (storage.get_or_create_identity()?, format!("{:032x}", rand::random::<u128>()));
            let secret = storage.get_or_create_secret(&generated_secret).unwrap_or_else(|error| {
                tracing::warn!(%error, "could not store the query log's key; its literals last until the next start");
                generated_secret
            });
            Ok(CubeStore {
                metastore,
                storage_identity: identity,
                storage,
                query_text_key: Arc::new(QueryTextKey::new(&secret)),
            })
        });
        opening.await?.map_err(unusable_storage_error)
    }
}

pub fn create_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn unusable_storage_error(error: StorageError) -> PgError {
    let (code, message, hint) = match matches!(error, StorageError::Unavailable(_)) {
        true => {
            (SqlState::CONNECTION_FAILURE, "could not use the object store", "Check --storage and its credentials.")
        }
        false => (
            SqlState::IO_ERROR,
            "could not use the data directory",
            "--data-dir must name a directory that the gateway may write to.",
        ),
    };
    PgError::new(code, message).detail(format!("{error}.")).hint(hint)
}
