//! Epochs: periods in which a cube's logs have missed no write. Also the pruning of those logs.

use cubegate_metastore::{CubeId, Epoch};
use tokio_postgres::Client;

use super::snapshot::Snapshot;
use crate::error::PgError;
use crate::postgres::catalog::source_schema::SourceSchema;

/// After deleting this many entries, the gateway vacuums a log instead of waiting for autovacuum.
const MIN_ROWS_TO_VACUUM: u64 = 10_000;

/// Starts a new epoch, unless the present one is sound. The cube was last built in `last_build_epoch`.
///
/// The writers must have been waited for on this same connection, which proves that no crash came in between.
pub async fn open_epoch(
    client: &Client,
    cube: CubeId,
    source_schema: &SourceSchema,
    last_build_epoch: Option<Epoch>,
) -> Result<(), PgError> {
    let Some(origin) = &source_schema.log_origin else { return Ok(()) };
    let sql = "INSERT INTO cubegate_tracking.cube_epoch AS e VALUES ($1, $2, $3, 0, $6, pg_current_snapshot())
               ON CONFLICT (cube) DO UPDATE SET (epoch, origin, builds, logs, pruned) = ($2, $3, 0, $6, excluded.pruned)
               WHERE e.origin <> $3 OR e.epoch = $4 AND e.builds < $5";
    let (id, builds) = last_build_epoch.map(|epoch| (epoch.id, epoch.build_count)).unzip();
    let logs: Vec<_> = source_schema.logs.iter().map(|log| log.format_name()).collect();
    client.execute(sql, &[&cube.0, &fastrand::i64(..), origin, &id, &builds, &logs]).await?;
    Ok(())
}

/// Counts a build that is about to take its snapshot on this connection. A count that has gone back is left as it is,
/// as evidence.
pub async fn increment_build_count(
    client: &Client,
    cube: CubeId,
    last_build_epoch: Option<Epoch>,
) -> Result<(), PgError> {
    let sql = "UPDATE cubegate_tracking.cube_epoch SET builds = builds + 1
               WHERE cube = $1 AND (epoch = $2 AND builds < $3) IS NOT TRUE";
    let (id, builds) = last_build_epoch.map(|epoch| (epoch.id, epoch.build_count)).unzip();
    client.execute(sql, &[&cube.0, &id, &builds]).await?;
    Ok(())
}

/// Ends the epochs of `cubes`, so that their logs can be pruned.
pub async fn delete_epochs(client: &Client, cubes: &[CubeId]) -> Result<(), PgError> {
    if !cubes.is_empty() {
        let ids: Vec<_> = cubes.iter().map(|cube| cube.0).collect();
        client.execute("DELETE FROM cubegate_tracking.cube_epoch WHERE cube = ANY ($1)", &[&ids]).await?;
    }
    Ok(())
}

/// The cubes that have an epoch, of every metastore.
pub async fn list_cubes_with_epoch(client: &Client) -> Result<Vec<CubeId>, PgError> {
    let exists_sql = "SELECT NOT pg_is_in_recovery() AND EXISTS (SELECT FROM pg_class
        WHERE relnamespace = to_regnamespace('cubegate_tracking') AND relname = 'cube_epoch')";
    if !client.query_one_scalar::<bool, _>(exists_sql, &[]).await? {
        return Ok(Vec::new());
    }
    Ok(client
        .query_scalar("SELECT cube FROM cubegate_tracking.cube_epoch", &[])
        .await?
        .into_iter()
        .map(CubeId)
        .collect())
}

/// Releases the log entries that `seen` sees, and deletes those that no other cube needs. From then on the logs say
/// nothing to this cube about an earlier snapshot. Another gateway may have released more meanwhile, and its mark is
/// never moved back.
pub async fn prune_logs(
    client: &Client,
    cube: CubeId,
    source_schema: &SourceSchema,
    epoch: Epoch,
    seen: &Snapshot,
) -> Result<(), PgError> {
    let release_sql = "UPDATE cubegate_tracking.cube_epoch SET pruned = seen FROM CAST($3::text AS pg_snapshot) AS seen
        WHERE cube = $1 AND epoch = $2 AND pruned::text <> $3 AND pg_snapshot_xmax(pruned) <= pg_snapshot_xmax(seen)
            AND NOT EXISTS (SELECT FROM pg_snapshot_xip(seen) open WHERE pg_visible_in_snapshot(open, pruned))";
    client.execute(release_sql, &[&cube.0, &epoch.id, &seen.text()]).await?;
    for log in &source_schema.logs {
        let name = log.format_qualified_name();
        let delete_sql = format!(
            "WITH marks AS MATERIALIZED (SELECT pruned FROM cubegate_tracking.cube_epoch WHERE $1 = ANY (logs))
             DELETE FROM {name} WHERE xid < (SELECT pg_snapshot_xmax(pruned) FROM marks ORDER BY 1 LIMIT 1)
                 AND xid <> ALL (ARRAY(SELECT pg_snapshot_xip(pruned) FROM marks))"
        );
        if client.execute(&delete_sql, &[&log.format_name()]).await? >= MIN_ROWS_TO_VACUUM {
            client.batch_execute(&format!("VACUUM (SKIP_LOCKED) {name}")).await?;
        }
    }
    Ok(())
}
