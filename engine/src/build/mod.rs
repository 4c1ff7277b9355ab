//! Builds segments, a delta or an in-memory overlay from rows read from PostgreSQL.
//!
//! Rows arrive before the set of values or its sort order is known. A [`ChunkEncoder`] therefore assigns IDs to values
//! in arrival order, and the IDs are translated to dictionary codes when a run of rows is sorted.

mod changes;
mod distinct_interner;
mod encoder;
mod loader;
mod ordered_interner;
mod reshape;

pub use self::changes::{OfflineCollator, RowChanges, compact_changes, encode_extra_rows, extend_delta};
pub use self::encoder::{ChunkEncoder, FieldData, Interner, RowChunk};
pub use self::loader::{SegmentLoader, build_overlay};

use crate::aggregate::InexactError;
pub use crate::aggregate::{Histogram, Moments, RemovalEffect, SumLastState, TopNState, square};
use crate::model::manifest::Field;
use crate::storage::StorageError;

/// Orders text as only the warehouse can: by a collation, as the labels of an enum, or as values of its own types.
pub trait Collator {
    /// For each of `texts`, which are values of `field`, a number that orders as it does. Equal texts get the same.
    fn rank_texts(&self, field: Field, texts: &[&str]) -> Result<Vec<u32>, BuildError>;
}

#[derive(Debug, thiserror::Error)]
pub enum BuildError {
    #[error("the build was cancelled")]
    Cancelled,
    #[error("\"{name}\" has more than {limit} distinct values")]
    TooManyValues { name: String, limit: usize },
    #[error("the distinct values of \"{name}\" do not fit in memory")]
    OutOfMemory { name: String },
    #[error("the warehouse sent a value of \"{name}\" that is not of the expected type")]
    InvalidValue { name: String },
    #[error("the warehouse no longer sorts \"{name}\" as it did when the cube was built")]
    OrderChanged { name: String },
    #[error("a measure cannot be derived for a group that has lost rows")]
    Inexact,
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl From<InexactError> for BuildError {
    fn from(_: InexactError) -> BuildError {
        BuildError::Inexact
    }
}
