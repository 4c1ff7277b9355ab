//! Splits a table into slices that can be read in parallel. Each row satisfies the condition of exactly one slice.

use cubegate_engine::model::Table;
use tokio_postgres::Client;
use tokio_postgres::types::Type as WireType;

use crate::error::PgError;
use crate::postgres::extract::facts::BuildScope;
use crate::postgres::extract::select;

/// Fewer pages are not worth a connection.
const MIN_PAGES_PER_SLICE: i64 = 128;

/// The pages of the table, or of the largest of its partitions and children, and the OIDs of them all.
const PAGE_COUNT_SQL: &str = "
    WITH RECURSIVE tree (oid) AS (
        SELECT $1 UNION SELECT i.inhrelid FROM pg_catalog.pg_inherits i JOIN tree ON i.inhparent OPERATOR(pg_catalog.=) tree.oid)
    SELECT pg_catalog.int8div(pg_catalog.max(pg_catalog.pg_relation_size(oid)),
                              pg_catalog.current_setting('block_size')::pg_catalog.int8),
        pg_catalog.array_agg(oid)::pg_catalog.text FROM tree";

pub fn create_single_slice() -> Vec<String> {
    vec!["true".to_owned()]
}

/// Ranges of `ctid`, so that no page is read twice. `None` if the table has no pages.
pub async fn slice_by_pages(client: &Client, table: &Table, max_slices: u16) -> Result<Option<Vec<String>>, PgError> {
    if !select::has_pages(client, table).await? {
        return Ok(None);
    }
    let tree = client.query_typed_one(PAGE_COUNT_SQL, &[(&table.oid, WireType::OID)]).await?;
    let (pages, members): (Option<i64>, &str) = (tree.get(0), tree.get(1));
    // A worker would also read a child that came after the snapshot, and that may go again unnoticed.
    let is_member = format!("{} OPERATOR(pg_catalog.=) ANY ('{members}')", select::format_column(table, "tableoid"));
    let (pages, ctid) = (pages.unwrap_or(0), select::format_column(table, "ctid"));
    let count = (pages / MIN_PAGES_PER_SLICE).clamp(1, max_slices.into());
    let bound = |operator: &str, slice: i64| match slice {
        _ if slice == 0 || slice == count => "true".to_owned(),
        _ => format!("{ctid} OPERATOR(pg_catalog.{operator}) '({},0)'::pg_catalog.tid", pages * slice / count),
    };
    Ok(Some(
        (0..count)
            .map(|slice| format!("{is_member} AND {} AND {}", bound(">=", slice), bound("<", slice + 1)))
            .collect(),
    ))
}

/// Runs of segments.
pub fn slice_by_ranges(scope: &BuildScope, max_slices: u16) -> Vec<String> {
    let ranges = scope.partitioner.ranges();
    ranges
        .chunks(ranges.len().div_ceil(max_slices.into()))
        .map(|ranges| select::format_range_filter(scope.model, ranges))
        .collect()
}
