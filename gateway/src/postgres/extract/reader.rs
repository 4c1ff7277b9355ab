//! A transaction that reads a cube's tables and its change log at one snapshot.
//!
//! TRUNCATE and table rewrites are not MVCC-safe: the table appears empty to an older snapshot. So the tables are
//! locked first, and the first read after that takes the snapshot.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

use cubegate_engine::lexer::quote;
use cubegate_engine::model::partition::PartitionRange;
use cubegate_engine::model::{Model, TableId};
use cubegate_engine::value::Type;
use cubegate_metastore::CubeId;
use deadpool_postgres::Object;
use tokio_postgres::types::Type as WireType;

use crate::error::PgError;
use crate::postgres::capture::change_log::{self, ChangeLogRead};
use crate::postgres::capture::snapshot::Snapshot;
use crate::postgres::capture::table_log::TableLog;
use crate::postgres::capture::triggers::BLOCKS_PER_GROUP;
use crate::postgres::catalog::options::{decode_position, format_binary_send, get_binary_width};
use crate::postgres::catalog::source_schema::{SourceSchema, TrackedRelation};
use crate::postgres::{LOCK_TIMEOUT, ServicePool, acquire_connection, format_search_path};

pub const BEGIN_SQL: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";

/// Dropping it before `finish` stops its statement and closes its connection.
pub struct SnapshotReader {
    service_pool: Arc<ServicePool>,
    client: Option<Object>,
}

impl SnapshotReader {
    pub async fn new(service_pool: &Arc<ServicePool>) -> Result<SnapshotReader, PgError> {
        Ok(SnapshotReader {
            service_pool: Arc::clone(service_pool),
            client: Some(service_pool.acquire_client().await?),
        })
    }

    /// On a connection that has [`CATALOG_SETTINGS`](crate::postgres::CATALOG_SETTINGS).
    pub async fn for_catalog(service_pool: &Arc<ServicePool>) -> Result<SnapshotReader, PgError> {
        Ok(SnapshotReader {
            service_pool: Arc::clone(service_pool),
            client: Some(acquire_connection(&service_pool.catalog_pool).await?),
        })
    }

    /// Begins the transaction and locks the tables. It can be tried again after `LOCK_NOT_AVAILABLE`.
    pub async fn begin(&self, source_schema: &SourceSchema) -> Result<(), PgError> {
        self.begin_with_lock_timeout(source_schema, "0").await
    }

    /// For a read that a query waits for. An index's lock can be held up by the query's own session too.
    pub async fn begin_for_query(&self, source_schema: &SourceSchema) -> Result<(), PgError> {
        self.begin_with_lock_timeout(source_schema, LOCK_TIMEOUT).await
    }

    /// Locks no table, and so suits a read that is checked against the catalog afterwards and must not wait for every partition.
    pub async fn begin_unlocked(&self) -> Result<(), PgError> {
        Ok(self.batch_execute(BEGIN_SQL).await?)
    }

    /// `lock_timeout` applies once the tables are locked.
    async fn begin_with_lock_timeout(&self, source_schema: &SourceSchema, lock_timeout: &str) -> Result<(), PgError> {
        let lockable = source_schema.roots().filter(|root| matches!(root.kind.as_str(), "r" | "p" | "v"));
        let locks: String = lockable.map(|root| format!("LOCK TABLE {} IN ACCESS SHARE MODE;", root.name)).collect();
        let begin = format!(
            "{BEGIN_SQL}; SET LOCAL lock_timeout = '{LOCK_TIMEOUT}'; {locks}
             SET LOCAL lock_timeout = '{lock_timeout}'"
        );
        if let Err(error) = self.batch_execute(&begin).await {
            self.batch_execute("ROLLBACK").await?;
            return Err(error.into());
        }
        Ok(())
    }

    /// Locks the cube's materialized views, so that no read waits for one while it holds the tables' locks. Only a query
    /// can lock one, so this takes the transaction's snapshot if it has none.
    pub async fn lock_materialized_views(&self, source_schema: &SourceSchema) -> Result<(), PgError> {
        let views = source_schema.roots().filter(|root| root.is_materialized_view());
        let queries: String = views.map(|view| format!("SELECT FROM {} LIMIT 0;", view.name)).collect();
        if !queries.is_empty() {
            self.batch_execute(&format!(
                "SET LOCAL lock_timeout = '{LOCK_TIMEOUT}'; {queries} SET LOCAL lock_timeout = 0"
            ))
            .await?;
        }
        Ok(())
    }

    /// The transaction's snapshot, and with `cube`, what has been logged for that cube since `cursor`.
    pub async fn read_log(
        &self,
        cube: Option<CubeId>,
        model: &Model,
        source_schema: &SourceSchema,
        cursor: Option<&Snapshot>,
    ) -> Result<ChangeLogRead, PgError> {
        let Some((cube, sql)) = cube.zip(source_schema.read_log_sql.as_ref()) else {
            let row = self.query_typed_one("SELECT pg_current_snapshot()::text", &[]).await?;
            return Ok(ChangeLogRead { snapshot: Arc::new(Snapshot::parse(row.get(0))?), log: None });
        };
        // A cached plan that was made for an empty log would scan it sequentially once it has grown.
        let statement = self.prepare(sql).await?;
        change_log::read_change_log(self, &statement, cube, model, &source_schema.logs, cursor, change_log::MAX_ENTRIES)
            .await
    }

    /// A range that covers the rows which were inserted into `relation` without log entries. `block_groups` has the first
    /// block of each group that they are in, in ascending order. The log has those that have left their position since `cursor`.
    pub async fn read_bulk_extent(
        &self,
        model: &Model,
        log: &TableLog,
        relation: &TrackedRelation,
        block_groups: &[u32],
        cursor: &Snapshot,
    ) -> Result<Option<PartitionRange>, PgError> {
        let (Some(partition), Some((old_key, _))) =
            (&model.partition, change_log::find_logged_key(model, TableId::FACT, log, 'o'))
        else {
            return Ok(Some(PartitionRange::ALL));
        };
        let unseen_entries = log.format_unseen_entries(&cursor.to_sql());
        let sources = block_groups.chunk_by(|a, b| b - a == BLOCKS_PER_GROUP).map(|run| {
            let (start, end) = (run[0], run[run.len() - 1].saturating_add(BLOCKS_PER_GROUP));
            let is_in_run = |position| format!("{position} >= '({start},0)' AND {position} < '({end},0)'");
            format!(
                "SELECT {} FROM ONLY {} WHERE {} AND NOT age(xmin) > age(pg_snapshot_xmin('{}')::xid)
                 UNION ALL SELECT {old_key} FROM entries WHERE relation = {} AND change IN ('U', 'D') AND {}",
                quote::identifier(&partition.column),
                relation.name,
                is_in_run("ctid"),
                cursor.text(),
                relation.oid,
                is_in_run("position")
            )
        });
        let source = format!(
            "(WITH entries AS ({unseen_entries}) {}) AS inserted (key)",
            sources.collect::<Vec<_>>().join(" UNION ALL ")
        );
        let sql = format!("SELECT {} FROM {source} HAVING count(*) > 0", format_extent_columns(partition.ty, "key"));
        Ok(self.query_typed(&sql, &[]).await?.first().map(|row| decode_extent(model, row.get(0), row.get(1))))
    }

    /// A counter of the fact rows that this backend has read by sequential and bitmap scans. It is not reset within a transaction.
    pub async fn count_scanned_fact_rows(&self, source_schema: &SourceSchema) -> Result<u64, PgError> {
        let sql = "SELECT pg_catalog.sum(pg_catalog.pg_stat_get_xact_tuples_returned(relation)
            OPERATOR(pg_catalog.+) pg_catalog.pg_stat_get_xact_tuples_fetched(relation))::pg_catalog.int8 FROM pg_catalog.unnest($1) AS relation";
        let oids: Vec<_> =
            source_schema.relations.iter().filter(|it| it.table == TableId::FACT).map(|it| it.oid).collect();
        let row = self.query_typed_one(sql, &[(&oids, WireType::OID_ARRAY)]).await?;
        Ok(row.get::<_, Option<i64>>(0).unwrap_or(0) as u64)
    }

    /// Resolves names as a definition did, from here on. Our own statements must come before this.
    pub async fn set_search_path(&self, schemas: &[String]) -> Result<(), PgError> {
        if !schemas.is_empty() {
            self.batch_execute(&format!("SET LOCAL search_path = {}", format_search_path(schemas))).await?;
        }
        Ok(())
    }

    /// For each relation that holds fact rows within `ranges`, a range that covers them. With `only`, looks at that
    /// one relation.
    pub async fn read_extents(
        &self,
        model: &Model,
        only: Option<&str>,
        ranges: &[PartitionRange],
    ) -> Result<HashMap<u32, PartitionRange>, PgError> {
        let fact = model.table(TableId::FACT);
        let from = only.map_or_else(|| quote::qualified(&fact.schema, &fact.name), |name| format!("ONLY {name}"));
        let sql = match &model.partition {
            None => format!("SELECT DISTINCT tableoid, NULL::bytea, true FROM {from}"),
            Some(partition) => {
                let key = quote::identifier(&partition.column);
                let extent = format_extent_columns(partition.ty, &key);
                let range_filter: String =
                    ranges.iter().map(|range| range.format_predicate(&key, partition.ty) + " OR ").collect();
                format!(
                    "SELECT tableoid, {extent}
                     FROM {from} WHERE {range_filter} false GROUP BY 1"
                )
            }
        };
        let rows = self.query_typed(&sql, &[]).await?;
        Ok(rows.iter().map(|row| (row.get(0), decode_extent(model, row.get(1), row.get(2)))).collect())
    }

    /// Ends the transaction and gives the connection back.
    pub async fn finish(self) -> Result<(), PgError> {
        self.batch_execute("COMMIT").await?;
        self.release();
        Ok(())
    }

    /// Gives back a connection that is in no transaction.
    pub fn release(mut self) {
        self.client = None;
    }
}

impl Deref for SnapshotReader {
    type Target = Object;

    fn deref(&self) -> &Object {
        self.client.as_ref().expect("the connection is given up only along with the reader")
    }
}

impl Drop for SnapshotReader {
    fn drop(&mut self) {
        if let Some(client) = self.client.take().map(Object::take) {
            self.service_pool.cancel_query(client.cancel_token());
        }
    }
}

/// The select list for [`decode_extent`].
fn format_extent_columns(ty: Type, key: &str) -> String {
    let [low, high] = ["min", "max"].map(|end| format_binary_send(ty, &format!("{end}({key})")));
    format!("{low} || {high}, bool_or({key} IS NULL)")
}

fn decode_extent(model: &Model, bounds: Option<&[u8]>, includes_null: bool) -> PartitionRange {
    let decode = || {
        let ty = model.partition.as_ref()?.ty;
        let Some(bounds) = bounds else { return Some(PartitionRange::NULLS) };
        let (low, high) = bounds.split_at_checked(get_binary_width(ty))?;
        Some(PartitionRange { low: decode_position(ty, low)?, high: decode_position(ty, high)?, includes_null })
    };
    decode().unwrap_or(PartitionRange::ALL)
}
