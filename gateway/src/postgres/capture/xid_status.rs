//! Reads the commit status of another session's transaction.

use tokio_postgres::Client;

use crate::error::{PgError, SqlState};

pub enum XidStatus {
    InProgress,
    /// Every later snapshot sees its changes.
    Committed,
    Aborted,
    /// The ID is too old, or the server has lost it in a crash or a restore.
    Unknown,
}

pub async fn read_transaction_status(client: &Client, xid: i64) -> Result<XidStatus, PgError> {
    let sql = "SELECT pg_xact_status(xid), pg_visible_in_snapshot(xid, pg_current_snapshot())
               FROM CAST($1::int8::text AS xid8) AS xid";
    let row = match client.query_one(sql, &[&xid]).await {
        Err(error) if error.code() == Some(&SqlState::INVALID_PARAMETER_VALUE) => return Ok(XidStatus::Unknown),
        result => result?,
    };
    Ok(match (row.get::<_, Option<&str>>(0), row.get(1)) {
        (None, _) => XidStatus::Unknown,
        (Some("aborted"), _) => XidStatus::Aborted,
        (Some("committed"), true) => XidStatus::Committed,
        _ => XidStatus::InProgress,
    })
}
