//! Cubes and their options.

use std::fmt;
use std::time::Duration;

use cubegate_engine::model::CubeId;

use crate::BuildRecord;
use crate::Error;
use crate::GatewayId;
use crate::JobId;
use crate::Metastore;
use crate::NewJob;
use crate::ResolvedModel;
use crate::access::RULES_LOCK;
use crate::build;
use crate::cluster;
use crate::connection::Connection;
use crate::job;
use crate::model;
use crate::rows::impl_from_row;

#[derive(Clone, Debug, PartialEq)]
pub struct CubeOptions {
    pub is_enabled: bool,
    pub freshness: Freshness,
    pub retention: Option<Retention>,
    /// How often it learns cuboids unasked.
    pub optimize: Option<IntervalOption>,
    pub max_cuboids: u16,
    pub view: Option<FlatView>,
    pub engine: BuildEngine,
}

/// What joins and aggregates the fact rows of a build.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BuildEngine {
    /// The gateway or the warehouse, by their estimated costs.
    Auto,
    Native,
    Warehouse,
    Spark,
}

impl BuildEngine {
    pub const ALL: [BuildEngine; 4] =
        [BuildEngine::Auto, BuildEngine::Native, BuildEngine::Warehouse, BuildEngine::Spark];

    pub fn name(self) -> &'static str {
        match self {
            BuildEngine::Auto => "auto",
            BuildEngine::Native => "native",
            BuildEngine::Warehouse => "warehouse",
            BuildEngine::Spark => "spark",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct IntervalOption {
    pub text: String,
    pub duration: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FlatView {
    pub schema: String,
    pub name: String,
    /// Of the view as it was made.
    pub digest: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Freshness {
    Exact,
    Within { text: String, age: Duration },
    Manual,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Retention {
    pub text: String,
    /// In positions of the partition column.
    pub span: i64,
}

pub struct CubeRecord {
    pub id: CubeId,
    pub revision: i64,
    /// The cube whose place it takes when it is first built.
    pub replaces: Option<CubeId>,
    pub options: CubeOptions,
    pub resolved: ResolvedModel,
    pub build: Option<BuildRecord>,
    /// The identity of the place where the build was written.
    pub storage_identity: Option<String>,
}

struct CubeRow {
    id: i64,
    name: String,
    is_enabled: bool,
    freshness: String,
    freshness_micros: Option<i64>,
    retention: Option<String>,
    retention_span: Option<i64>,
    optimize: Option<String>,
    optimize_micros: Option<i64>,
    max_cuboids: i32,
    view_schema: Option<String>,
    view_name: Option<String>,
    view_digest: Option<String>,
    engine: String,
    replaces: Option<i64>,
    revision: i64,
    store: Option<String>,
}
impl_from_row!(CubeRow {
    id,
    name,
    is_enabled,
    freshness,
    freshness_micros,
    retention,
    retention_span,
    optimize,
    optimize_micros,
    max_cuboids,
    view_schema,
    view_name,
    view_digest,
    engine,
    replaces,
    revision,
    store
});

impl Default for CubeOptions {
    fn default() -> Self {
        let optimize = Some(IntervalOption { text: "5 min".to_owned(), duration: Duration::from_mins(5) });
        CubeOptions {
            is_enabled: true,
            freshness: Freshness::Exact,
            retention: None,
            optimize,
            max_cuboids: 1000,
            view: None,
            engine: BuildEngine::Auto,
        }
    }
}

impl FlatView {
    pub fn has_same_name(&self, other: &FlatView) -> bool {
        (&self.schema, &self.name) == (&other.schema, &other.name)
    }
}

impl fmt::Display for Freshness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Freshness::Exact => "exact",
            Freshness::Within { text, .. } => text,
            Freshness::Manual => "manual",
        })
    }
}

impl CubeRow {
    fn into_options(self) -> CubeOptions {
        let freshness = match self.freshness_micros {
            Some(micros) => Freshness::Within { text: self.freshness, age: Duration::from_micros(micros as u64) },
            None if self.freshness == "manual" => Freshness::Manual,
            None => Freshness::Exact,
        };
        let retention = self.retention.zip(self.retention_span).map(|(text, span)| Retention { text, span });
        let period = |(text, micros)| IntervalOption { text, duration: Duration::from_micros(micros as u64) };
        let view = |(schema, name)| FlatView { schema, name, digest: self.view_digest };
        CubeOptions {
            is_enabled: self.is_enabled,
            freshness,
            retention,
            optimize: self.optimize.zip(self.optimize_micros).map(period),
            max_cuboids: self.max_cuboids as u16,
            view: self.view_schema.zip(self.view_name).map(view),
            engine: BuildEngine::ALL
                .into_iter()
                .find(|engine| engine.name() == self.engine)
                .unwrap_or(BuildEngine::Auto),
        }
    }
}

impl Metastore {
    pub fn new_cube_id(&self) -> CubeId {
        CubeId(i64::from(self.instance) << 32 | i64::from(fastrand::u32(..)))
    }

    /// Whether this metastore gave out the id.
    pub fn is_own_cube_id(&self, id: CubeId) -> bool {
        id.0 >> 32 == i64::from(self.instance)
    }

    pub async fn list_cubes(&self) -> Result<Vec<CubeRecord>, Error> {
        let mut transaction = self.begin_read().await?;
        let (_, cubes) = load_cubes(&mut transaction, &[]).await?;
        transaction.commit().await?;
        Ok(cubes)
    }

    /// With the job that builds it.
    pub async fn create_cube(
        &self,
        id: CubeId,
        replaces: Option<CubeId>,
        resolved: &ResolvedModel,
        options: &CubeOptions,
        build: &NewJob<'_>,
    ) -> Result<JobId, Error> {
        let mut transaction = self.begin_write().await?;
        transaction
            .execute(
                "INSERT INTO cube (id, name, is_enabled, freshness, max_cuboids, created_by, replaces, created_at)
             VALUES ($1, $2, true, 'exact', 0, $3, $4, coalesce((SELECT created_at FROM cube WHERE id = $4), now()))",
                &[&id.0, &resolved.model.name, &build.requested_by, &replaces.map(|old| old.0)],
            )
            .await?;
        write_options(&mut transaction, id, options).await?;
        model::insert_model(&mut transaction, id, resolved).await?;
        let job = job::insert_job(&mut transaction, id, build).await?;
        commit_revision(transaction, id).await.map(|_| job)
    }

    pub async fn set_options(&self, id: CubeId, options: &CubeOptions) -> Result<(), Error> {
        let mut transaction = self.begin_write().await?;
        write_options(&mut transaction, id, options).await?;
        commit_revision(transaction, id).await.map(drop)
    }

    /// Also in its access rules and in the query log, which refer to a cube by name.
    pub async fn rename_cube(&self, id: CubeId, builder: GatewayId, name: &str) -> Result<(), Error> {
        let mut transaction = self.begin_write().await?;
        transaction.execute("SELECT pg_advisory_xact_lock($1)", &[&RULES_LOCK]).await?;
        lock_cube(&mut transaction, id, builder).await?;
        let sql = "WITH previous AS (SELECT name FROM cube WHERE id = $1),
                       rules AS (UPDATE access_rule SET cube_name = $2 WHERE cube_name = (TABLE previous)),
                       queries AS (UPDATE query SET cube_name = $2 WHERE cube_name = (TABLE previous)),
                       scans AS (UPDATE query_scan SET cube_name = $2 WHERE cube_name = (TABLE previous))
                   UPDATE cube SET name = $2 WHERE $1 IN (id, replaces)";
        transaction.execute(sql, &[&id.0, &name]).await?;
        commit_revision(transaction, id).await.map(drop)
    }

    /// Replaces the model, and forgets the build that was made under the old one.
    pub async fn set_model(&self, id: CubeId, builder: GatewayId, resolved: &ResolvedModel) -> Result<(), Error> {
        let mut transaction = self.begin_write().await?;
        lock_cube(&mut transaction, id, builder).await?;
        transaction.execute("DELETE FROM model WHERE cube_id = $1", &[&id.0]).await?;
        model::insert_model(&mut transaction, id, resolved).await?;
        commit_revision(transaction, id).await.map(drop)
    }

    /// With its successor. Unless `even_if_built`, one that has a build stays.
    pub async fn drop_cube(&self, id: CubeId, even_if_built: bool) -> Result<(), Error> {
        let mut transaction = self.begin_write().await?;
        // The second statement sees what a publish did that the first has waited for.
        transaction.execute("SELECT FROM cube WHERE id = $1 FOR UPDATE", &[&id.0]).await?;
        let sql = "DELETE FROM cube WHERE $1 IN (id, replaces) AND ($2 OR $1 NOT IN (SELECT cube_id FROM build))";
        transaction.execute(sql, &[&id.0, &even_if_built]).await?;
        commit_revision(transaction, id).await.map(drop)
    }
}

/// The ids of all cubes, and the records of those that are not at the revision in `known`.
pub(crate) async fn load_cubes(
    connection: &mut Connection,
    known_revisions: &[(CubeId, i64)],
) -> Result<(Vec<CubeId>, Vec<CubeRecord>), Error> {
    let sql =
        "SELECT cube.*, store FROM cube LEFT JOIN build ON cube_id = id ORDER BY created_at, replaces NULLS FIRST";
    let rows: Vec<CubeRow> = connection.query(sql, &[]).await?;
    let (ids, mut records) = (rows.iter().map(|row| CubeId(row.id)).collect(), Vec::new());
    for row in rows.into_iter().filter(|row| !known_revisions.contains(&(CubeId(row.id), row.revision))) {
        let (id, revision, replaces, store) =
            (CubeId(row.id), row.revision, row.replaces.map(CubeId), row.store.clone());
        let resolved = model::load_model(connection, id, row.name.clone()).await?;
        let build = build::load_build(connection, id).await?;
        records.push(CubeRecord {
            id,
            revision,
            replaces,
            options: row.into_options(),
            resolved,
            build,
            storage_identity: store,
        });
    }
    Ok((ids, records))
}

/// Keeps other writers of this cube out until the transaction ends, provided that `builder` still has its lease. Gives
/// its revision.
pub(crate) async fn lock_cube(connection: &mut Connection, id: CubeId, builder: GatewayId) -> Result<i64, Error> {
    let sql = "SELECT revision, builder FROM cube WHERE id = $1 FOR NO KEY UPDATE";
    let (revision, holder): (_, Option<GatewayId>) =
        connection.query(sql, &[&id.0]).await?.pop().ok_or(Error::CubeDropped)?;
    if holder == Some(builder) { Ok(revision) } else { Err(Error::Fenced) }
}

/// Ends a transaction that has changed a cube, and gives the new revision.
pub(crate) async fn commit_revision(mut transaction: Connection, id: CubeId) -> Result<i64, Error> {
    let sql = "WITH next AS (UPDATE instance SET revision = revision + 1 RETURNING revision),
                   own AS (UPDATE cube SET revision = (TABLE next) WHERE id = $1)
               TABLE next";
    let revision = transaction.query_value(sql, &[&id.0]).await?;
    cluster::notify_gateways(&mut transaction).await?;
    transaction.commit().await?;
    Ok(revision)
}

/// Puts a successor in the place of the cube that it replaces, whose finished jobs it inherits.
pub(crate) async fn promote_successor(connection: &mut Connection, id: CubeId) -> Result<(), Error> {
    let sql = "SELECT replaces FROM cube WHERE id = $1";
    let Some::<i64>(old) = connection.query_value(sql, &[&id.0]).await? else { return Ok(()) };
    // The successor's snapshot may be older than the commit that such a refresh waited for.
    let sql = "INSERT INTO job (cube_id, task, requested_by, is_awaited, after_xid)
               SELECT $1, 'refresh', requested_by, false, after_xid FROM job
               WHERE cube_id = $2 AND after_xid IS NOT NULL AND NOT is_canceled
                   AND coalesce(finished_at, 'infinity') > (SELECT min(created_at) FROM job WHERE cube_id = $1)";
    connection.execute(sql, &[&id.0, &old]).await?;
    let sql = "WITH history AS (UPDATE job SET cube_id = $1 WHERE cube_id = $2 AND finished_at IS NOT NULL)
               DELETE FROM cube WHERE id = $2";
    connection.execute(sql, &[&id.0, &old]).await?;
    Ok(())
}

async fn write_options(connection: &mut Connection, id: CubeId, options: &CubeOptions) -> Result<(), Error> {
    let micros = match &options.freshness {
        Freshness::Within { age, .. } => Some(age.as_micros() as i64),
        Freshness::Exact | Freshness::Manual => None,
    };
    let updated = connection.execute("UPDATE cube SET is_enabled = $2, freshness = $3, freshness_micros = $4, retention = $5, retention_span = $6,
             optimize = $7, optimize_micros = $8, max_cuboids = $9, view_schema = $10, view_name = $11, view_digest = $12,
             engine = $13
         WHERE id = $1", &[&id.0, &options.is_enabled, &options.freshness.to_string(), &micros, &options.retention.as_ref().map(|retention| &retention.text), &options.retention.as_ref().map(|retention| retention.span), &options.optimize.as_ref().map(|every| &every.text), &options.optimize.as_ref().map(|every| every.duration.as_micros() as i64), &i32::from(options.max_cuboids), &options.view.as_ref().map(|view| &view.schema), &options.view.as_ref().map(|view| &view.name), &options.view.as_ref().map(|view| &view.digest), &options.engine.name()])
    .await?;
    if updated == 0 { Err(Error::CubeDropped) } else { Ok(()) }
}
