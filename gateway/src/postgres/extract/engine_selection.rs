//! Selects the engine for one build. Every engine produces the same cube, so a wrong estimate affects only the build
//! time.

use cubegate_engine::advisor::estimate_distinct;
use cubegate_engine::model::TableId;
use cubegate_metastore::BuildEngine;
use tokio_postgres::Client;

use super::facts::BuildScope;
use super::select;
use crate::error::{PgError, SqlState};

/// Fewer fact rows are built sooner than an estimate pays off, or than Spark starts.
const SMALL_BUILD_ROWS: u64 = 500_000;
/// The warehouse joins and groups a row more slowly than the gateway does, so it must spare the wire nearly all of them.
const MIN_ROWS_PER_GROUP: f64 = 20.0;
/// For the same reason it must bring this many parallel workers.
const MIN_PARALLEL_WORKERS: u32 = 4;
/// Neighbours in a page are alike, so a sample keeps one row in so many. A power of two.
const SAMPLING_STRIDE: u32 = 16;
/// A sample can be far larger than planned, as when the table's statistics are old.
const MAX_GROUPS: u32 = 1_000_000;

/// Any engine but `Auto`.
pub async fn select_engine(
    client: &Client,
    scope: &BuildScope<'_>,
    requested: BuildEngine,
) -> Result<BuildEngine, PgError> {
    let is_small = scope.expected_rows < SMALL_BUILD_ROWS;
    Ok(match requested {
        BuildEngine::Spark if is_small && !scope.is_full_table => BuildEngine::Native,
        BuildEngine::Auto
            if !is_small
                && read_planned_workers(client, scope).await? >= MIN_PARALLEL_WORKERS
                && estimate_rows_per_group(client, scope).await? >= MIN_ROWS_PER_GROUP =>
        {
            BuildEngine::Warehouse
        }
        BuildEngine::Auto => BuildEngine::Native,
        _ => requested,
    })
}

/// How many the planner would give the aggregation.
async fn read_planned_workers(client: &Client, scope: &BuildScope<'_>) -> Result<u32, PgError> {
    let groups = scope.build_grouping().format_sizes_query(&scope.format_source(scope.model.table_ids()));
    let plan = client.query_typed(&format!("EXPLAIN {groups}"), &[]).await?;
    let planned = |line: &str| line.trim_start().strip_prefix("Workers Planned: ")?.parse().ok();
    Ok(plan.iter().filter_map(|line| planned(line.get(0))).max().unwrap_or(0))
}

/// How many fact rows the warehouse would make into one. A sample says, if that reads far less than the build.
async fn estimate_rows_per_group(client: &Client, scope: &BuildScope<'_>) -> Result<f64, PgError> {
    let (model, grouping, rows) = (scope.model, scope.build_grouping(), scope.expected_rows as f64);
    let fact = model.table(TableId::FACT);
    // Near the threshold, a sample of this size has over a hundred groups twice.
    let sample_fraction = 4.0 / rows.sqrt();
    let page_fraction = sample_fraction * f64::from(SAMPLING_STRIDE);
    let rows_read = page_fraction * select::estimate_row_count(client, &select::format_table(fact)).await? as f64;
    if rows_read > rows / 4.0 || !select::has_pages(client, fact).await? {
        let groups = format!("({}) AS sizes", grouping.format_sizes_query(&scope.format_source(model.table_ids())));
        return Ok(rows / select::estimate_row_count(client, &groups).await?.max(1) as f64);
    }
    let pages = format!("TABLESAMPLE pg_catalog.system ({}) REPEATABLE (0)", 100.0 * page_fraction);
    let sample = format!(
        "{} AND pg_catalog.int4and(pg_catalog.hashtid({}), {}) OPERATOR(pg_catalog.=) 0",
        scope.format_sampled_source(&pages, model.table_ids()),
        select::format_column(fact, "ctid"),
        SAMPLING_STRIDE - 1
    );
    let sizes =
        client.query_typed(&format!("{} LIMIT {MAX_GROUPS}", grouping.format_sizes_query(&sample)), &[]).await?;
    let sizes: Vec<u32> = sizes.iter().map(|row| row.get::<_, i64>(0) as u32).collect();
    let population = f64::from(sizes.iter().sum::<u32>()) / sample_fraction;
    Ok(population / estimate_distinct(&sizes, population).max(1.0))
}

/// Whether the warehouse failed at something that a native build does not ask of it: a sum that overflows, which a cube
/// can hold and declines to answer for, or a grouping that is too large or too wide.
pub fn is_upstream_limit_error(error: &PgError) -> bool {
    [
        SqlState::NUMERIC_VALUE_OUT_OF_RANGE,
        SqlState::DATETIME_FIELD_OVERFLOW,
        SqlState::DISK_FULL,
        SqlState::OUT_OF_MEMORY,
        SqlState::CONFIGURATION_LIMIT_EXCEEDED,
        SqlState::TOO_MANY_COLUMNS,
    ]
    .contains(&error.code)
}
