//! Loads a cube's latest build, and publishes the build that replaces it.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cubegate_engine::model::manifest::{
    CuboidFile, CuboidId, CuboidOrigin, CuboidPlan, DictionaryFile, Field, Manifest, Segment, SegmentId, StoredFile,
};
use cubegate_engine::model::partition::PartitionRange;
use cubegate_engine::model::{DimensionId, MeasureId, TableId};

use crate::CubeId;
use crate::Error;
use crate::GatewayId;
use crate::Metastore;
use crate::connection::Connection;
use crate::cube;
use crate::rows::{self, from_positions, impl_from_row, to_positions, values};

pub struct BuildRecord {
    pub manifest: Manifest,
    pub source_snapshot: Arc<BuildSnapshot>,
    /// The fact rows in the segments that retention has dropped.
    pub expired_rows: u64,
}

/// The state of the warehouse for which every segment of a build is exact.
#[derive(Clone, Debug)]
pub struct BuildSnapshot {
    /// A `pg_snapshot`.
    pub snapshot: String,
    /// No later than the snapshot was taken.
    pub snapshot_at: SystemTime,
    /// A digest of what the definition's names meant.
    pub schema_digest: Vec<u8>,
    /// `None` when changes are not tracked.
    pub epoch: Option<Epoch>,
    pub relations: Vec<BuildRelation>,
    /// Where verification has found that the build is not exact after all.
    pub quarantined_ranges: Vec<PartitionRange>,
}

/// An unbroken stretch of a cube's change log, within which no transaction id is used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epoch {
    pub id: i64,
    /// How many builds have begun in it. A warehouse that has gone back in time counts fewer.
    pub build_count: i64,
}

/// A table, partition, child or parent that the build depends on.
#[derive(Clone, Debug)]
pub struct BuildRelation {
    pub table: TableId,
    pub oid: u32,
    /// Changes when its rows may have changed without a trigger seeing it.
    pub storage_fingerprint: String,
    /// Covers its own rows.
    pub extent: PartitionRange,
}

struct RangeRow {
    low: i64,
    high: i64,
    has_nulls: bool,
}
impl_from_row!(RangeRow { low, high, has_nulls });

struct RelationRow {
    model_table: i16,
    relation_oid: i64,
    stamp: String,
    extent: RangeRow,
}
impl_from_row!(RelationRow { model_table, relation_oid, stamp } flatten { extent });

struct SegmentRow {
    id: i64,
    fact_rows: i64,
    lookups_with_orphans: Vec<i16>,
    range: RangeRow,
}
impl_from_row!(SegmentRow { id, fact_rows, lookups_with_orphans } flatten { range });

impl From<RangeRow> for PartitionRange {
    fn from(row: RangeRow) -> Self {
        PartitionRange { low: row.low, high: row.high, includes_null: row.has_nulls }
    }
}

impl Metastore {
    pub async fn get_build(&self, cube: CubeId) -> Result<Option<BuildRecord>, Error> {
        let mut transaction = self.begin_read().await?;
        let build = load_build(&mut transaction, cube).await?;
        transaction.commit().await?;
        Ok(build)
    }

    /// Replaces the cube's build. Segments never change, so only the new ones are written. Gives the cube's revision
    /// before and after.
    pub async fn publish_build(
        &self,
        cube: CubeId,
        builder: GatewayId,
        store: &str,
        build: &BuildRecord,
    ) -> Result<[i64; 2], Error> {
        let mut transaction = self.begin_write().await?;
        let before = cube::lock_cube(&mut transaction, cube, builder).await?;
        write_build_snapshot(&mut transaction, cube, store, build).await?;
        cube::promote_successor(&mut transaction, cube).await?;
        rows::insert(&mut transaction, "cuboid", &build.manifest.cuboids, |position, CuboidPlan { order, origin }| {
            values![cube.0, position as i16, to_positions(order, |id| id.0), origin.name()]
        })
        .await?;
        insert_dictionaries(&mut transaction, cube, &build.manifest.dictionaries).await?;
        write_segments(&mut transaction, cube, &build.manifest.segments).await?;
        Ok([before, cube::commit_revision(transaction, cube).await?])
    }

    /// Deletes the build that the cube had at `revision`, unless another has taken its place.
    pub async fn delete_build(&self, cube: CubeId, revision: i64) -> Result<(), Error> {
        let mut transaction = self.begin_write().await?;
        transaction.execute("SELECT FROM cube WHERE id = $1 FOR NO KEY UPDATE", &[&cube.0]).await?;
        let sql = "DELETE FROM build WHERE cube_id = $1 AND follows < $2";
        match transaction.execute(sql, &[&cube.0, &revision]).await? {
            0 => transaction.commit().await,
            _ => cube::commit_revision(transaction, cube).await.map(drop),
        }
    }
}

impl BuildSnapshot {
    /// Whether one is the other as the metastore has kept it.
    pub fn is_same_as(&self, other: &BuildSnapshot) -> bool {
        let time_difference =
            self.snapshot_at.duration_since(other.snapshot_at).unwrap_or_else(|before| before.duration());
        time_difference < Duration::from_micros(10)
            && (&self.snapshot, self.epoch, &self.quarantined_ranges)
                == (&other.snapshot, other.epoch, &other.quarantined_ranges)
    }
}

async fn write_build_snapshot(
    connection: &mut Connection,
    cube: CubeId,
    store: &str,
    build: &BuildRecord,
) -> Result<(), Error> {
    let source_snapshot = &build.source_snapshot;
    connection.execute("WITH relations AS (DELETE FROM build_relation WHERE cube_id = $1),
              suspects AS (DELETE FROM suspect_range WHERE cube_id = $1),
              cuboids AS (DELETE FROM cuboid WHERE cube_id = $1),
              dictionaries AS (DELETE FROM dictionary_file WHERE cube_id = $1)
         INSERT INTO build VALUES ($1, $2, to_timestamp($3), $4, $5, $6, $7, $8, (SELECT revision FROM cube WHERE id = $1))
         ON CONFLICT (cube_id) DO UPDATE
         SET (snapshot, snapshot_at, shape, epoch, epoch_builds, expired_rows, store, follows)
             = ($2, to_timestamp($3), $4, $5, $6, $7, $8, excluded.follows)", &[&cube.0, &source_snapshot.snapshot, &source_snapshot.snapshot_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64(), &source_snapshot.schema_digest, &source_snapshot.epoch.map(|epoch| epoch.id), &source_snapshot.epoch.map(|epoch| epoch.build_count), &(build.expired_rows as i64), &store])
    .await?;
    rows::insert(connection, "suspect_range", &source_snapshot.quarantined_ranges, |_, range| {
        values![cube.0, range.low, range.high, range.includes_null]
    })
    .await?;
    rows::insert(connection, "build_relation", &source_snapshot.relations, |_, relation| {
        values![
            cube.0,
            relation.table.0 as i16,
            i64::from(relation.oid),
            &relation.storage_fingerprint,
            relation.extent.low,
            relation.extent.high,
            relation.extent.includes_null
        ]
    })
    .await
}

async fn insert_dictionaries(connection: &mut Connection, cube: CubeId, all: &[DictionaryFile]) -> Result<(), Error> {
    rows::insert(connection, "dictionary_file", all, |position, DictionaryFile { field, file }| {
        let (dimension, measure) = match field {
            Field::Dimension(id) => (Some(id.0 as i16), None),
            Field::Measure(id) => (None, Some(id.0 as i16)),
        };
        values![
            cube.0,
            position as i32,
            dimension,
            measure,
            &file.name,
            file.size_bytes as i64,
            i64::from(file.checksum)
        ]
    })
    .await
}

async fn write_segments(connection: &mut Connection, cube: CubeId, segments: &[Segment]) -> Result<(), Error> {
    let stored: Vec<i64> = connection
        .query_column(
            "WITH replaced AS (DELETE FROM segment WHERE cube_id = $1 AND id <> ALL ($2))
         SELECT id FROM segment WHERE cube_id = $1",
            &[&cube.0, &segments.iter().map(|segment| segment.id.0).collect::<Vec<_>>()],
        )
        .await?;
    let new: Vec<&Segment> = segments.iter().filter(|segment| !stored.contains(&segment.id.0)).collect();
    rows::insert(connection, "segment", &new, |_, segment| {
        values![
            segment.id.0,
            cube.0,
            segment.range.low,
            segment.range.high,
            segment.range.includes_null,
            segment.row_count as i64,
            to_positions(&segment.unmatched_lookups, |lookup| lookup.0)
        ]
    })
    .await?;
    for segment in new {
        rows::insert(
            connection,
            "cuboid_file",
            &segment.files,
            |position, CuboidFile { cuboid, row_count: rows, file }| {
                values![
                    segment.id.0,
                    position as i32,
                    cuboid.0 as i16,
                    *rows as i64,
                    &file.name,
                    file.size_bytes as i64,
                    i64::from(file.checksum)
                ]
            },
        )
        .await?;
    }
    Ok(())
}

pub(crate) async fn load_build(connection: &mut Connection, cube: CubeId) -> Result<Option<BuildRecord>, Error> {
    let sql = "SELECT snapshot, extract(epoch FROM snapshot_at)::float8, shape, epoch, epoch_builds, expired_rows
               FROM build WHERE cube_id = $1";
    let Some((snapshot, seconds, schema_digest, epoch, build_count, expired_rows)) =
        connection.query::<(_, _, _, Option<i64>, _, i64)>(sql, &[&cube.0]).await?.pop()
    else {
        return Ok(None);
    };
    let quarantined_ranges: Vec<RangeRow> =
        connection.query("SELECT * FROM suspect_range WHERE cube_id = $1", &[&cube.0]).await?;
    let source_snapshot = BuildSnapshot {
        snapshot,
        snapshot_at: UNIX_EPOCH + Duration::try_from_secs_f64(seconds).unwrap_or_default(),
        schema_digest,
        epoch: epoch.zip(build_count).map(|(id, build_count)| Epoch { id, build_count }),
        relations: load_relations(connection, cube).await?,
        quarantined_ranges: quarantined_ranges.into_iter().map(PartitionRange::from).collect(),
    };
    let manifest = Manifest {
        cuboids: load_cuboids(connection, cube).await?,
        dictionaries: load_dictionaries(connection, cube).await?,
        segments: load_segments(connection, cube).await?,
    };
    Ok(Some(BuildRecord { manifest, source_snapshot: Arc::new(source_snapshot), expired_rows: expired_rows as u64 }))
}

async fn load_cuboids(connection: &mut Connection, cube: CubeId) -> Result<Vec<CuboidPlan>, Error> {
    let sql = "SELECT sort_order, origin FROM cuboid WHERE cube_id = $1 ORDER BY position";
    let plan = |(order, origin): (_, String)| {
        let origin =
            CuboidOrigin::ALL.into_iter().find(|it| it.name() == origin).ok_or(Error::UnknownValue("cuboid"))?;
        Ok(CuboidPlan { order: from_positions(order, DimensionId), origin })
    };
    connection.query(sql, &[&cube.0]).await?.into_iter().map(plan).collect()
}

async fn load_relations(connection: &mut Connection, cube: CubeId) -> Result<Vec<BuildRelation>, Error> {
    let rows: Vec<RelationRow> =
        connection.query("SELECT * FROM build_relation WHERE cube_id = $1", &[&cube.0]).await?;
    let relations = rows.into_iter().map(|row| BuildRelation {
        table: TableId(row.model_table as u16),
        oid: row.relation_oid as u32,
        storage_fingerprint: row.stamp,
        extent: row.extent.into(),
    });
    Ok(relations.collect())
}

fn to_stored_file(name: String, bytes: i64, checksum: i64) -> StoredFile {
    StoredFile { name, size_bytes: bytes as u64, checksum: checksum as u32 }
}

async fn load_dictionaries(connection: &mut Connection, cube: CubeId) -> Result<Vec<DictionaryFile>, Error> {
    let sql = "SELECT dimension IS NOT NULL, coalesce(dimension, measure), name, bytes, checksum FROM dictionary_file
               WHERE cube_id = $1 ORDER BY position";
    let rows: Vec<(bool, i16, _, _, _)> = connection.query(sql, &[&cube.0]).await?;
    let files = rows.into_iter().map(|(is_dimension, id, name, bytes, checksum)| DictionaryFile {
        field: if is_dimension {
            Field::Dimension(DimensionId(id as u16))
        } else {
            Field::Measure(MeasureId(id as u16))
        },
        file: to_stored_file(name, bytes, checksum),
    });
    Ok(files.collect())
}

async fn load_segments(connection: &mut Connection, cube: CubeId) -> Result<Vec<Segment>, Error> {
    let rows: Vec<SegmentRow> =
        connection.query("SELECT * FROM segment WHERE cube_id = $1 ORDER BY low", &[&cube.0]).await?;
    let mut segments = Vec::new();
    for row in rows {
        let sql = "SELECT cuboid, cuboid_rows, name, bytes, checksum FROM cuboid_file WHERE segment_id = $1
                   ORDER BY position";
        let files: Vec<(i16, i64, _, _, _)> = connection.query(sql, &[&row.id]).await?;
        let files = files.into_iter().map(|(cuboid, rows, name, bytes, checksum)| CuboidFile {
            cuboid: CuboidId(cuboid as u16),
            row_count: rows as u64,
            file: to_stored_file(name, bytes, checksum),
        });
        segments.push(Segment {
            id: SegmentId(row.id),
            range: row.range.into(),
            row_count: row.fact_rows as u64,
            unmatched_lookups: from_positions(row.lookups_with_orphans, TableId),
            files: files.collect(),
        });
    }
    Ok(segments)
}
