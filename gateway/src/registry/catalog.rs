//! One cube's [`SourceSchema`], with the digests that detect whether it is still current.

use std::collections::HashMap;
use std::sync::Arc;

use cubegate_engine::model::{Model, TableId};
use deadpool_postgres::Object;
use parking_lot::Mutex;

use super::cube::Cube;
use crate::error::PgError;
use crate::postgres::ServicePool;
use crate::postgres::capture::table_log::TableLog;
use crate::postgres::catalog::digest::{Digest, WatchedObjects};
use crate::postgres::catalog::source_schema::{ServerInfo, SourceSchema};
use crate::postgres::extract::delta_query::{DeltaDecoder, DeltaQuery, DeltaQueryBuilder, MAX_INDEX_JOIN_ENTRIES};
use crate::postgres::extract::reader::SnapshotReader;

/// A probe applies at most this many log entries. More are left to a background task.
pub const MAX_INLINE_ENTRIES: u64 = MAX_INDEX_JOIN_ENTRIES;

/// The relations that the policies on the tables `$1` read.
const ACCESS_RELATIONS_SQL: &str = "
    SELECT DISTINCT refobjid FROM pg_policy p JOIN pg_depend d ON (d.classid, d.objid) = (p.tableoid, p.oid)
    WHERE polrelid = ANY ($1) AND refclassid = 'pg_class'::regclass ORDER BY 1";

/// The user-defined types and collations of the columns of the tables `$1`, and the foreign servers of the relations `$2`.
const DEPENDENCIES_SQL: &str = "SELECT
    ARRAY(SELECT DISTINCT atttypid FROM pg_attribute WHERE attrelid = ANY ($1) AND atttypid >= 16384 ORDER BY 1),
    ARRAY(SELECT DISTINCT attcollation FROM pg_attribute WHERE attrelid = ANY ($1) AND attcollation >= 16384 ORDER BY 1),
    ARRAY(SELECT DISTINCT ftserver FROM pg_foreign_table WHERE ftrelid = ANY ($2) ORDER BY 1)";

pub struct CubeCatalog {
    /// What it was read for.
    model: Arc<Model>,
    pub server: ServerInfo,
    pub source_schema: Arc<SourceSchema>,
    pub watched: WatchedObjects,
    pub digest: Digest,
    /// By the lookups that they join as of an earlier snapshot.
    delta_queries: Mutex<HashMap<Vec<TableId>, Arc<DeltaQuery>>>,
}

impl CubeCatalog {
    /// Reads the layout and the digests at one snapshot, so a later digest is equal only if the layout is still current.
    /// It takes no lock on the cube's tables.
    pub async fn read(service_pool: &Arc<ServicePool>, cube: &Cube) -> Result<CubeCatalog, PgError> {
        let reader = SnapshotReader::for_catalog(service_pool).await?;
        let client: &Object = &reader;
        reader.begin_unlocked().await?;
        let server = ServerInfo::read(client).await?;
        let mut source_schema = SourceSchema::read(client, &server, cube.id, &cube.resolved).await?;
        if let Some(build) = &cube.build {
            source_schema
                .accept_version_1_digest(client, &server, &cube.resolved, &build.source_snapshot.schema_digest)
                .await?;
        }
        let watched = list_watched_objects(client, cube, &source_schema).await?;
        let statement = client.prepare_typed_cached(WatchedObjects::SQL, WatchedObjects::PARAMETER_TYPES).await?;
        let digest = watched.read_digest(client, &statement).await?;
        reader.finish().await?;
        Ok(CubeCatalog {
            model: Arc::clone(cube.model()),
            server,
            source_schema: Arc::new(source_schema),
            watched,
            digest,
            delta_queries: Mutex::default(),
        })
    }

    /// The query that a probe sends. Its parameters are the cursor of the fact table, then those of `pending_lookups`.
    pub fn get_delta_query(
        &self,
        pending_lookups: Vec<TableId>,
        decoder: Option<&Arc<DeltaDecoder>>,
    ) -> Arc<DeltaQuery> {
        let format_parameter = |number: usize| format!("(SELECT ${number}::pg_catalog.text::pg_catalog.pg_snapshot)");
        let create_builder = |lookups: &[TableId]| DeltaQueryBuilder {
            model: &self.model,
            source_schema: &self.source_schema,
            fact_cursor: format_parameter(1),
            lookup_cursors: lookups.iter().copied().zip((2..).map(format_parameter)).collect(),
            entry_limit: Some(MAX_INLINE_ENTRIES),
            is_move: false,
            moved_rows: None,
            partitioner: None,
        };
        match decoder {
            Some(decoder) => Arc::new(create_builder(&[]).build_for_decoder(decoder)),
            None => Arc::clone(
                self.delta_queries
                    .lock()
                    .entry(pending_lookups)
                    .or_insert_with_key(|it| Arc::new(create_builder(it).build())),
            ),
        }
    }

    pub fn is_for(&self, cube: &Cube) -> bool {
        Arc::ptr_eq(&self.model, cube.model())
    }
}

async fn list_watched_objects(
    client: &Object,
    cube: &Cube,
    source_schema: &SourceSchema,
) -> Result<WatchedObjects, PgError> {
    let mut tables: Vec<u32> =
        source_schema.roots().map(|root| root.oid).chain(source_schema.reachable_relations.iter().copied()).collect();
    let statement = client.prepare_cached(ACCESS_RELATIONS_SQL).await?;
    tables.extend(client.query_scalar::<u32, _>(&statement, &[&tables]).await?);
    let logs = || source_schema.list_distinct_logs();
    let related = source_schema.relations.iter().map(|relation| relation.oid);
    let mut relations: Vec<u32> =
        related.chain(tables.iter().copied()).chain(logs().filter_map(|log| log.oid)).collect();
    for oids in [&mut tables, &mut relations] {
        oids.sort_unstable();
        oids.dedup();
    }
    let row = client.query_one(&client.prepare_cached(DEPENDENCIES_SQL).await?, &[&tables, &relations]).await?;
    let table_names = cube.model().tables.iter().map(|table| &table.name).cloned();
    Ok(WatchedObjects {
        relations,
        tables,
        relation_names: table_names.chain(logs().map(TableLog::format_name)).chain(["cube_epoch".to_owned()]).collect(),
        types: [row.get::<_, Vec<u32>>(0), source_schema.types.clone()].concat(),
        collations: row.get(1),
        functions: source_schema.routines.functions.iter().copied().collect(),
        routine_names: source_schema
            .routines
            .names
            .iter()
            .cloned()
            .chain(logs().flat_map(TableLog::list_function_names))
            .collect(),
        foreign_servers: row.get(2),
    })
}
