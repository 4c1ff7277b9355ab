//! One statement that reads a snapshot, a cube's epoch, and a summary of each of its new log entries as of that snapshot.
//!
//! A summary says where a row was and is, and which of the cube's columns changed. The values themselves are read by
//! `extract::delta`.

use std::fmt::Write;
use std::sync::Arc;

use bytes::Buf;
use cubegate_engine::model::partition::PartitionRange;
use cubegate_engine::model::{Model, TableId};
use cubegate_engine::value::Type;
use cubegate_metastore::{CubeId, Epoch};
use tokio_postgres::{Client, Row, Statement};

use super::snapshot::Snapshot;
use super::table_log::{LogColumn, MAX_LOG_BYTES, TableLog, change};
use super::triggers::BLOCKS_PER_GROUP;
use crate::error::PgError;
use crate::postgres::catalog::options::{decode_position, format_binary_send, get_binary_width};
use crate::postgres::extract::copy::malformed_rows_error;

/// The most entries of one table that are read at once. With more, the cube is taken to have changed everywhere.
pub const MAX_ENTRIES: i64 = 1_000_000;
/// The columns from this index on share one bit of [`RowChange::Update`].
pub const MAX_COLUMN_BIT: usize = 62;

pub struct ChangeLogRead {
    pub snapshot: Arc<Snapshot>,
    /// `None` if the cube has no epoch, or no log was read.
    pub log: Option<CubeLog>,
}

/// A cube's logs, since the snapshot that was given for it.
pub struct CubeLog {
    pub epoch: Epoch,
    pub origin: String,
    /// The entries that this snapshot sees may have been deleted.
    pub pruned_snapshot: Snapshot,
    /// One of the logs has reached its size limit, so writes have gone unlogged.
    pub is_full: bool,
    /// The statement stopped at its row limit.
    pub is_truncated: bool,
    pub entries: Vec<LogEntry>,
}

pub struct LogEntry {
    pub table: TableId,
    pub relation: u32,
    pub change: RowChange,
    /// The partition values of the old and of the new row.
    pub ranges: [Option<PartitionRange>; 2],
}

#[derive(Clone, Copy, PartialEq)]
pub enum RowChange {
    Insert,
    Delete,
    /// With a bit for each used column that has changed, in the order of `Model::collect_used_columns`.
    Update(u64),
    /// With the first block of the group.
    BulkInsert(u32),
    Any,
}

/// The statement for [`read_change_log`]. `logs` is by table.
pub fn format_read_sql(model: &Model, logs: &[TableLog]) -> String {
    let sizes = logs.iter().map(|log| format!("pg_relation_size('{}'::regclass, 'main')", log.format_qualified_name()));
    let mut sql = format!(
        "SELECT pg_current_snapshot()::text, epoch, builds, origin, pruned::text, greatest({}) >= {MAX_LOG_BYTES}",
        sizes.collect::<Vec<_>>().join(", ")
    );
    for (table, log) in model.table_ids().zip(logs) {
        let changed_bits = log.used_columns.iter().enumerate().map(|(index, column)| {
            let is_changed = column.as_ref().map_or("true".to_owned(), LogColumn::format_is_changed);
            format!(" | CASE WHEN {is_changed} THEN {} ELSE 0 END", 1u64 << index.min(MAX_COLUMN_BIT))
        });
        let format_key = |side| match find_logged_key(model, table, log, side) {
            Some((name, ty)) => format!(r" || coalesce('\x01'::bytea || {}, '\x00')", format_binary_send(ty, &name)),
            None => String::new(),
        };
        write!(
            sql,
            ",\n(SELECT string_agg(oidsend(relation) || charsend(change) || CASE change WHEN 'U' THEN int8send(0{})
                WHEN 'B' THEN substr(tidsend(position), 1, 4) ELSE '' END{}{}, '')
             FROM ({} LIMIT $3) AS entries)",
            changed_bits.collect::<String>(),
            format_key('o'),
            format_key('n'),
            log.format_unseen_entries("(SELECT $2::text::pg_snapshot)")
        )
        .expect("writing to a string cannot fail");
    }
    sql + "\nFROM (SELECT) AS one LEFT JOIN cubegate_tracking.cube_epoch ON cube = $1"
}

/// The log's column for one `side` of the partition column, and its type.
pub fn find_logged_key(model: &Model, table: TableId, log: &TableLog, side: char) -> Option<(String, Type)> {
    let partition = model.partition.as_ref().filter(|_| table == TableId::FACT)?;
    Some((log.find_used_column(&partition.column)?.format_log_name(side), partition.ty))
}

/// Reads at most `row_limit` entries of each table. Without a `cursor` it reads none.
pub async fn read_change_log(
    client: &Client,
    statement: &Statement,
    cube: CubeId,
    model: &Model,
    logs: &[TableLog],
    cursor: Option<&Snapshot>,
    row_limit: i64,
) -> Result<ChangeLogRead, PgError> {
    let row = client.query_one(statement, &[&cube.0, &cursor.map(Snapshot::text), &row_limit]).await?;
    let log = row.get::<_, Option<i64>>(1).map(|epoch| CubeLog::decode(&row, epoch, model, logs, row_limit));
    Ok(ChangeLogRead { snapshot: Arc::new(Snapshot::parse(row.get(0))?), log: log.transpose()? })
}

impl CubeLog {
    fn decode(row: &Row, epoch_id: i64, model: &Model, logs: &[TableLog], row_limit: i64) -> Result<CubeLog, PgError> {
        let (mut entries, mut is_truncated) = (Vec::new(), false);
        for (table, log) in model.table_ids().zip(logs) {
            let (mut bytes, start) =
                (row.get::<_, Option<&[u8]>>(6 + table.index()).unwrap_or_default(), entries.len());
            let key_type = find_logged_key(model, table, log, 'o').map(|(_, ty)| ty);
            while !bytes.is_empty() {
                entries.push(LogEntry::decode(&mut bytes, table, key_type).ok_or_else(malformed_rows_error)?);
            }
            is_truncated |= (entries.len() - start) as i64 >= row_limit;
        }
        Ok(CubeLog {
            epoch: Epoch { id: epoch_id, build_count: row.get(2) },
            origin: row.get(3),
            pruned_snapshot: Snapshot::parse(row.get(4))?,
            is_full: row.get(5),
            is_truncated,
            entries,
        })
    }
}

impl LogEntry {
    fn decode(bytes: &mut &[u8], table: TableId, key_type: Option<Type>) -> Option<LogEntry> {
        let relation = bytes.try_get_u32().ok()?;
        let change = match bytes.try_get_u8().ok()? {
            change::INSERT => RowChange::Insert,
            change::DELETE => RowChange::Delete,
            change::UPDATE => RowChange::Update(bytes.try_get_u64().ok()?),
            change::BULK_INSERT => {
                RowChange::BulkInsert(bytes.try_get_u32().ok()? / BLOCKS_PER_GROUP * BLOCKS_PER_GROUP)
            }
            _ => RowChange::Any,
        };
        let mut read_range = || match key_type {
            None => Some(PartitionRange::ALL),
            Some(_) if bytes.try_get_u8().ok()? == 0 => Some(PartitionRange::NULLS),
            Some(ty) => {
                decode_position(ty, bytes.split_off(..get_binary_width(ty))?).map(|it| PartitionRange::between(it, it))
            }
        };
        let [old, new] = [read_range()?, read_range()?];
        let ranges = match change {
            RowChange::Insert => [None, Some(new)],
            RowChange::Delete => [Some(old), None],
            RowChange::Update(1..) => [Some(old), Some(new)],
            _ => [None; 2],
        };
        Some(LogEntry { table, relation, change, ranges })
    }
}
