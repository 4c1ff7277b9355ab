//! Reads a cube's change log and its rows at one snapshot, for refreshes, hybrid reads and verification.
//!
//! The order is fixed. [`SnapshotReader::begin`] locks the tables. [`CubeState::advance_to_snapshot`] takes the snapshot
//! and reads the log. The caller reads rows. [`CubeRegistry::confirm_source_schema`] then checks the catalog again,
//! because the locks keep out neither ATTACH PARTITION nor DDL that committed before they were taken.

use super::{CubeRegistry, CubeState};
use crate::error::PgError;
use crate::postgres::extract::reader::SnapshotReader;
use crate::postgres::upstream_timeout_error;

impl CubeState {
    /// The state as of the snapshot of `reader`, which has begun its transaction and read nothing yet.
    pub(crate) async fn advance_to_snapshot(&self, reader: &SnapshotReader) -> Result<CubeState, PgError> {
        let (cube, source_schema) = (self.cube(), self.source_schema().ok_or_else(upstream_timeout_error)?);
        let log_read = reader
            .read_log(cube.is_exact().then_some(cube.id), cube.model(), source_schema, self.get_log_cursor())
            .await?;
        Ok(self.apply_log_read(cube, source_schema, &log_read))
    }
}

impl CubeRegistry {
    /// Whether the tables of the cube of `state` are still defined as `state` has them.
    pub(crate) async fn confirm_source_schema(&self, state: &CubeState) -> Result<bool, PgError> {
        let current = self.observe_cube(state.cube().id, false).await?;
        Ok(current.source_schema().zip(state.source_schema()).is_some_and(|(now, then)| now.is_unchanged_since(then)))
    }
}
