//! Maintenance subcommands. Only `import` requires a running gateway.

pub mod demo;
pub mod doctor;
pub mod temp_postgres;
pub mod transfer;
pub mod uninstall;

use anyhow::anyhow;
use cubegate_metastore::{Metastore, MetastoreAddress};

use crate::config::args::DatabaseArgs;
use crate::error::PgError;
use crate::postgres::ServicePool;
use crate::proxy::upstream::Upstream;

/// The warehouse and the metastore, neither of which has been reached yet.
struct Databases {
    pool: ServicePool,
    metastore: MetastoreAddress,
}

impl Databases {
    fn new(args: &DatabaseArgs) -> anyhow::Result<Databases> {
        let pool = ServicePool::new(Upstream::new(&args.upstream)?, Default::default());
        Ok(Databases { metastore: pool.upstream.metastore_address(args.metastore.as_deref())?, pool })
    }

    /// Opens the metastore, but does not create one.
    async fn open_existing_metastore(&self) -> Result<Option<Metastore>, PgError> {
        Ok(match Metastore::inspect(&self.metastore).await?.exists {
            true => Some(Metastore::open(&self.metastore).await?),
            false => None,
        })
    }
}

/// For a terminal, where the hint has no field of its own.
fn with_hint(error: impl Into<PgError>) -> anyhow::Error {
    let error = error.into();
    anyhow!("{error}{}", error.hint.iter().map(|hint| format!("\n{hint}")).collect::<String>())
}
