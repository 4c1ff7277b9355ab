//! The query log, and the statistics that are aggregated from it.

use std::time::{Duration, UNIX_EPOCH};

use crate::Error;
use crate::Metastore;
use crate::QueryTextKey;
use crate::query_text::remove_literals;
use crate::rows::{self, impl_from_row, values};

/// However recent they are, only so many rows are kept.
const MAX_ROWS: i64 = 200_000;
/// A query that was never forwarded is taken to save what the warehouse needs for this many fact rows a millisecond.
const FACT_ROWS_PER_MILLISECOND: f64 = 10_000.0;

#[derive(Clone, Debug)]
pub struct LoggedQuery {
    pub id: i64,
    /// In seconds since 1970.
    pub seconds: f64,
    pub role_name: String,
    pub shape: i64,
    pub statement: String,
    pub cube_name: Option<String>,
    pub miss: Option<String>,
    pub reason: Option<String>,
    pub hint: Option<String>,
    pub fix: Option<String>,
    pub queries: i64,
    pub milliseconds: f64,
    /// Set only between reading a row and decrypting it.
    pub encrypted_text: Option<Vec<u8>>,
}
impl_from_row!(LoggedQuery {
    id,
    seconds,
    role_name,
    shape,
    statement,
    cube_name,
    miss,
    reason,
    hint,
    fix,
    queries,
    milliseconds,
    encrypted_text
});

#[derive(Clone, Debug)]
pub struct LoggedScan {
    pub query_id: i64,
    pub position: i16,
    pub cube_name: String,
    pub cuboid: Vec<String>,
    pub rows_read: i64,
    pub dimensions: Vec<String>,
    pub filtered: Vec<String>,
    pub filtered_values: Vec<i32>,
    pub filtered_ranges: Vec<i32>,
}
impl_from_row!(LoggedScan {
    query_id,
    position,
    cube_name,
    cuboid,
    rows_read,
    dimensions,
    filtered,
    filtered_values,
    filtered_ranges
});

pub struct QueryAndScans {
    pub query: LoggedQuery,
    pub cuboids: Option<String>,
    pub rows_read: Option<i64>,
}
impl_from_row!(QueryAndScans { cuboids, rows_read } flatten { query });

/// The latest of the scans that read and filter the same dimensions, and how many there were.
pub struct ScanPattern {
    pub scan: LoggedScan,
    pub times: i64,
}
impl_from_row!(ScanPattern { times } flatten { scan });

pub struct MinuteStatistics {
    pub seconds: f64,
    pub hits: i64,
    pub misses: i64,
    pub hit_ms: Option<f64>,
    pub miss_ms: Option<f64>,
    pub saved_ms: f64,
}
impl_from_row!(MinuteStatistics { seconds, hits, misses, hit_ms, miss_ms, saved_ms });

pub struct CubeUsage {
    pub cube_name: String,
    pub hits: i64,
    pub misses: i64,
}
impl_from_row!(CubeUsage { cube_name, hits, misses });

pub struct CuboidUsage {
    pub cube_name: String,
    pub cuboid: Vec<String>,
    pub hits: i64,
}
impl_from_row!(CuboidUsage { cube_name, cuboid, hits });

struct ShapeRow {
    query: LoggedQuery,
    is_altered: bool,
}
impl_from_row!(ShapeRow { is_altered } flatten { query });

impl Metastore {
    pub async fn log_queries(
        &self,
        key: &QueryTextKey,
        queries: &[LoggedQuery],
        scans: &[LoggedScan],
    ) -> Result<(), Error> {
        let mut transaction = self.begin_write().await?;
        rows::insert(&mut transaction, "query", queries, |_, it| {
            let (at, statement) = (UNIX_EPOCH + Duration::from_secs_f64(it.seconds), remove_literals(&it.statement));
            let (reason, hint, fix) = (&it.miss, None::<&str>, None::<&str>);
            values![
                it.id,
                at,
                &it.role_name,
                it.shape,
                statement,
                &it.cube_name,
                &it.miss,
                reason,
                hint,
                fix,
                it.queries,
                it.milliseconds,
                key.encrypt(it)
            ]
        })
        .await?;
        rows::insert(&mut transaction, "query_scan", scans, |_, it| {
            values![
                it.query_id,
                it.position,
                &it.cube_name,
                &it.cuboid,
                it.rows_read,
                &it.dimensions,
                &it.filtered,
                &it.filtered_values,
                &it.filtered_ranges
            ]
        })
        .await?;
        transaction.commit().await
    }

    /// Encrypts up to 1,000 rows that were logged in plain text by format version 1. Returns whether there were any.
    pub async fn encrypt_queries(&self, key: &QueryTextKey) -> Result<bool, Error> {
        let mut connection = self.connect().await?;
        let sql = "SELECT *, 0::float8 AS seconds FROM query WHERE encrypted_text IS NULL LIMIT 1000";
        let rows: Vec<LoggedQuery> = connection.query(sql, &[]).await?;
        let (ids, statements, texts): (Vec<_>, Vec<_>, Vec<_>) =
            rows.iter().map(|row| (row.id, remove_literals(&row.statement), key.encrypt(row))).collect();
        let sql = "UPDATE query SET (statement, reason, hint, fix, encrypted_text) = (plain, miss, NULL, NULL, encrypted)
                   FROM unnest($1::int8[], $2::text[], $3::bytea[]) AS new (id, plain, encrypted) WHERE query.id = new.id";
        Ok(connection.execute(sql, &[&ids, &statements, &texts]).await? > 0)
    }

    pub async fn prune_queries(&self, retention: Duration) -> Result<(), Error> {
        let sql = "DELETE FROM query WHERE at <= greatest(
                       now() - make_interval(secs => $1), (SELECT at FROM query ORDER BY at DESC OFFSET $2 LIMIT 1))";
        self.connect().await?.execute(sql, &[&retention.as_secs_f64(), &MAX_ROWS]).await?;
        Ok(())
    }

    /// Newest first.
    pub async fn list_queries(
        &self,
        key: &QueryTextKey,
        cube: Option<&str>,
        limit: i64,
    ) -> Result<Vec<QueryAndScans>, Error> {
        let sql = "SELECT *, extract(epoch FROM at)::float8 AS seconds
                   FROM (SELECT * FROM query WHERE $1::text IS NULL OR cube_name = $1 ORDER BY at DESC LIMIT $2) q,
                       LATERAL (SELECT string_agg('(' || array_to_string(cuboid, ', ') || ')', ', ' ORDER BY position),
                                    sum(rows_read)::int8
                                FROM query_scan WHERE query_id = q.id) s (cuboids, rows_read)
                   ORDER BY at DESC";
        let mut rows: Vec<QueryAndScans> = self.connect().await?.query(sql, &[&cube, &limit]).await?;
        rows.iter_mut().for_each(|row| _ = key.decrypt(&mut row.query));
        Ok(rows)
    }

    /// The latest query of each shape and outcome, with the totals of them all. The costliest come first. A fix
    /// is left out once the cube has been altered.
    pub async fn list_query_shapes(
        &self,
        key: &QueryTextKey,
        only_misses: bool,
        limit: i64,
    ) -> Result<Vec<LoggedQuery>, Error> {
        let sql = "SELECT id, extract(epoch FROM at)::float8 AS seconds, role_name, shape, statement, cube_name, miss,
                       reason, hint, fix, encrypted_text, totals.queries, totals.milliseconds,
                       EXISTS (
                           SELECT FROM cube JOIN job ON cube_id = cube.id
                           WHERE name = cube_name AND task = 'build' AND state = 'done' AND finished_at > at) AS is_altered
                   FROM (SELECT (array_agg(id ORDER BY at DESC))[1], sum(queries)::int8, sum(milliseconds) FROM query
                         WHERE miss IS NOT NULL OR NOT $1 GROUP BY shape, miss ORDER BY 3 DESC LIMIT $2
                   ) totals (id, queries, milliseconds) JOIN query USING (id)
                   ORDER BY totals.milliseconds DESC";
        let rows: Vec<ShapeRow> = self.connect().await?.query(sql, &[&only_misses, &limit]).await?;
        let shapes = rows.into_iter().map(|ShapeRow { mut query, is_altered }| {
            key.decrypt(&mut query);
            LoggedQuery { fix: query.fix.filter(|_| !is_altered), ..query }
        });
        Ok(shapes.collect())
    }

    /// The minutes of the last day that had queries, in order.
    pub async fn list_minute_statistics(&self) -> Result<Vec<MinuteStatistics>, Error> {
        let sql = "WITH forwarded (shape, ms) AS (
                       SELECT shape, sum(milliseconds) / sum(queries) FROM query WHERE miss IS NOT NULL GROUP BY shape
                   ), scanned (cube_name, ms) AS (
                       SELECT name, sum(fact_rows) / $1::float8 FROM cube JOIN segment ON cube_id = cube.id GROUP BY name
                   )
                   SELECT extract(epoch FROM date_trunc('minute', at))::float8 AS seconds,
                       coalesce(sum(queries) FILTER (WHERE is_hit), 0)::int8 AS hits,
                       coalesce(sum(queries) FILTER (WHERE NOT is_hit), 0)::int8 AS misses,
                       sum(milliseconds) FILTER (WHERE is_hit) / sum(queries) FILTER (WHERE is_hit) AS hit_ms,
                       sum(milliseconds) FILTER (WHERE NOT is_hit) / sum(queries) FILTER (WHERE NOT is_hit) AS miss_ms,
                       coalesce(sum(greatest(queries * coalesce(f.ms, s.ms) - milliseconds, 0)) FILTER (WHERE is_hit), 0)
                           AS saved_ms
                   FROM (SELECT *, miss IS NULL AS is_hit FROM query WHERE at > now() - interval '1 day') q
                       LEFT JOIN forwarded f USING (shape) LEFT JOIN scanned s USING (cube_name)
                   GROUP BY 1 ORDER BY 1";
        self.connect().await?.query(sql, &[&FACT_ROWS_PER_MILLISECOND]).await
    }

    pub async fn list_cube_usage(&self) -> Result<Vec<CubeUsage>, Error> {
        let sql = "SELECT cube_name, coalesce(sum(queries) FILTER (WHERE miss IS NULL), 0)::int8 AS hits,
                       coalesce(sum(queries) FILTER (WHERE miss IS NOT NULL), 0)::int8 AS misses
                   FROM query JOIN cube ON name = cube_name AND created_at <= at AND replaces IS NULL GROUP BY cube_name";
        self.connect().await?.query(sql, &[]).await
    }

    pub async fn list_cuboid_usage(&self) -> Result<Vec<CuboidUsage>, Error> {
        let sql = "SELECT s.cube_name, cuboid, sum(queries)::int8 AS hits
                   FROM query_scan s JOIN query q ON q.id = query_id
                       JOIN cube ON name = s.cube_name AND created_at <= at AND replaces IS NULL
                   GROUP BY s.cube_name, cuboid";
        self.connect().await?.query(sql, &[]).await
    }

    /// The commonest first.
    pub async fn list_scan_patterns(&self, cube: &str, limit: i64) -> Result<Vec<ScanPattern>, Error> {
        let sql = "SELECT * FROM (
                       SELECT DISTINCT ON (dimensions, filtered, is_single) s.*,
                           (sum(queries) OVER (PARTITION BY dimensions, filtered, is_single))::int8 AS times
                       FROM (SELECT *, ARRAY(SELECT n = 1 FROM unnest(filtered_values) n) AS is_single FROM query_scan) s
                           JOIN query q ON q.id = query_id
                       WHERE s.cube_name = $1 ORDER BY dimensions, filtered, is_single, at DESC
                   ) patterns ORDER BY times DESC, dimensions, filtered LIMIT $2";
        self.connect().await?.query(sql, &[&cube, &limit]).await
    }
}
