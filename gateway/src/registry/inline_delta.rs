//! Applies a few logged rows within a probe, so that a query which follows a write needs no further round trip.
//!
//! The delta query is sent together with the log read, before it is known what that will find. Its rows are used only
//! if the log then shows that it was the right query.

use std::sync::Arc;

use cubegate_engine::model::TableId;
use tokio_postgres::Row;

use super::CubeState;
use super::catalog::{CubeCatalog, MAX_INLINE_ENTRIES};
use super::live_version::LiveVersion;
use super::probe::DeltaRequest;
use crate::error::PgError;
use crate::postgres::capture::snapshot::Snapshot;
use crate::postgres::extract::delta_query::DeltaQuery;

pub struct InlineDelta {
    live: Arc<LiveVersion>,
    query: Arc<DeltaQuery>,
    lookup_cursors: Vec<(TableId, Arc<Snapshot>)>,
    has_decoder: bool,
}

/// The rows need a background task: a dictionary has to grow, or the query was slow or failed.
pub struct InlineDeltaError;

impl InlineDelta {
    /// `None` if the cube has had no write since its build, or has too many that are not applied.
    pub fn new(start: &CubeState, catalog: &CubeCatalog) -> Option<InlineDelta> {
        let ((live, _), rows) = (start.get_usable_live()?, &start.changes().rows);
        (rows.change_count > 0 && live.count_unread_entries(rows) <= MAX_INLINE_ENTRIES).then(|| {
            let (lookup_cursors, decoder) = (live.list_lookup_cursors(rows), live.get_decoder(rows));
            let query = catalog.get_delta_query(lookup_cursors.iter().map(|(lookup, _)| *lookup).collect(), decoder);
            InlineDelta { live: Arc::clone(live), query, lookup_cursors, has_decoder: decoder.is_some() }
        })
    }

    pub fn to_request<'a>(&'a self, search_path: &'a [String]) -> DeltaRequest<'a> {
        let cursors = [&self.live.cursor].into_iter().chain(self.lookup_cursors.iter().map(|(_, cursor)| cursor));
        DeltaRequest { sql: &self.query.sql, search_path, cursors: cursors.map(|cursor| cursor.text()).collect() }
    }

    /// The live version as of `state`, which has the snapshot of `result`. `None` if `state` calls for another query.
    pub fn apply(
        &self,
        state: &CubeState,
        result: Result<Vec<Row>, PgError>,
    ) -> Result<Option<Arc<LiveVersion>>, InlineDeltaError> {
        let (live, rows) = (&self.live, &state.changes().rows);
        let result_rows = result.map_err(|error| {
            tracing::debug!(cube = state.model().name, %error, "a probe could not read the logged rows");
            InlineDeltaError
        })?;
        let (Some(_), Some(cursor), Some(source_schema)) =
            (state.get_usable_live(), &state.cursor, state.source_schema())
        else {
            return Ok(None);
        };
        if !(1..=MAX_INLINE_ENTRIES).contains(&live.count_unread_entries(rows))
            || live.list_lookup_cursors(rows) != self.lookup_cursors
            || live.get_decoder(rows).is_some() != self.has_decoder
        {
            return Ok(None);
        }
        let effects = rows.compute_removal_effects(state.model(), source_schema, live.has_moved_rows());
        let version = self.query.apply_rows(&live.version, &result_rows, effects).ok_or(InlineDeltaError)?;
        Ok(Some(Arc::new(live.advance(version, cursor, rows))))
    }
}
