//! Reads the views of a definition from the catalog, for `ddl::view_expansion`.

use std::sync::Arc;

use cubegate_engine::catalog::Catalog;
use cubegate_engine::lexer;
use tokio_postgres::Client;

use super::parser::UpstreamParser;
use super::tables::{ResolvedTables, find_table};
use crate::ddl::definition::{ParsedDefinition, TableName};
use crate::ddl::view_expansion::{self, SourceRelation, not_a_star_error};
use crate::error::PgError;
use crate::postgres::catalog::planner_catalog::{BuiltInRoutines, list_called_names, read_catalog};
use crate::postgres::extract::reader::SnapshotReader;
use crate::postgres::{ConnectionDriver, LOCK_TIMEOUT, ServicePool};

const HAS_VIEW_SQL: &str = "SELECT EXISTS (SELECT FROM pg_class WHERE oid = ANY ($1) AND relkind = 'v')";

/// The relations `$1`, and those that their views read. A materialized view is a base table here.
const RELATIONS_SQL: &str = "
    WITH RECURSIVE reached (oid) AS (
        SELECT unnest($1::oid[])
        UNION
        SELECT d.refobjid FROM reached JOIN pg_class c USING (oid)
        JOIN pg_rewrite r ON r.ev_class = c.oid AND r.ev_type = '1' AND c.relkind = 'v'
        JOIN pg_depend d ON d.classid = r.tableoid AND d.objid = r.oid AND d.refclassid = c.tableoid)
    SELECT n.nspname, c.relname,
        ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
        CASE WHEN c.relkind = 'v' THEN pg_get_viewdef(c.oid) END,
        (SELECT substring(ev_action::text, ':has(Aggs|WindowFuncs|TargetSRFs|SubLinks) true') FROM pg_rewrite
            WHERE ev_class = c.oid AND ev_type = '1' AND c.relkind = 'v'),
        c.oid
    FROM reached JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = c.relnamespace";

/// The definition on the base tables of its views, or `None` if it names no view. Fails unless they form a star join.
/// It can be tried again after `LOCK_NOT_AVAILABLE`.
pub async fn expand_views(
    service_pool: &Arc<ServicePool>,
    definition: &ParsedDefinition,
    search_path: &[String],
) -> Result<Option<ParsedDefinition>, PgError> {
    let (pooled_client, mut oids) = (service_pool.acquire_client().await?, Vec::new());
    for table in &definition.tables {
        oids.push(find_table(&pooled_client, table, search_path).await?.oid);
    }
    if !pooled_client.query_one_scalar::<bool, _>(HAS_VIEW_SQL, &[&oids]).await? {
        return Ok(None);
    }
    drop(pooled_client);
    let (client, mut driver) = service_pool.connect().await?;
    let sources = read_sources(&client, &mut driver, definition, search_path).await;
    driver.close(client);
    let (tables, relations) = sources?;
    let catalog = read_base_catalog(service_pool, &relations).await?;
    view_expansion::expand_views(definition, &tables, &relations, Arc::new(catalog)).map(Some)
}

/// The catalog of the base tables among `relations`, with the functions that the views call.
async fn read_base_catalog(service_pool: &Arc<ServicePool>, relations: &[SourceRelation]) -> Result<Catalog, PgError> {
    let oids: Vec<u32> = relations.iter().filter(|it| it.view_sql.is_none()).map(|it| it.oid).collect();
    let tokens: Vec<_> = relations.iter().filter_map(|it| it.view_sql.as_deref()).flat_map(lexer::tokenize).collect();
    let reader = SnapshotReader::for_catalog(service_pool).await?;
    let (catalog, _) = read_catalog(&reader, &oids, &list_called_names(&tokens), &BuiltInRoutines::default()).await?;
    reader.release();
    Ok(catalog)
}

/// The definition's tables with their names resolved, and every relation that they read.
async fn read_sources(
    client: &Client,
    driver: &mut ConnectionDriver,
    definition: &ParsedDefinition,
    search_path: &[String],
) -> Result<(Vec<TableName>, Vec<SourceRelation>), PgError> {
    let tables = driver.run(ResolvedTables::resolve(client, &definition.tables, search_path)).await?;
    let dimensions = definition.dimensions.iter().map(|dimension| dimension.sql.as_str());
    let arguments = definition.measures.iter().flat_map(|measure| measure.expressions());
    let texts: Vec<&str> = dimensions.chain(arguments).chain(definition.filter.as_deref()).collect();
    // Once they are expanded, a name could mean a column that the views do not have.
    UpstreamParser { client, driver, tables: &tables }.check_names(&texts, search_path).await?;
    let relations = driver.run(read_relations(client, tables.tables.iter().map(|table| table.oid).collect())).await?;
    Ok((ParsedDefinition::to_table_names(&tables.tables), relations))
}

async fn read_relations(client: &Client, oids: Vec<u32>) -> Result<Vec<SourceRelation>, PgError> {
    client.batch_execute(&format!("SET lock_timeout = '{LOCK_TIMEOUT}'")).await?;
    let rows = client.query(RELATIONS_SQL, &[&oids]).await?;
    let relations = rows.iter().map(|row| match row.get(4) {
        None => Ok(SourceRelation {
            oid: row.get(5),
            schema: row.get(0),
            name: row.get(1),
            columns: row.get(2),
            view_sql: row.get(3),
        }),
        Some("Aggs") => Err(not_a_star_error("has an aggregate")),
        Some("WindowFuncs") => Err(not_a_star_error("has a window function")),
        Some("TargetSRFs") => Err(not_a_star_error("has a set-returning function")),
        Some(_) => Err(not_a_star_error("has a subquery in an expression")),
    });
    relations.collect()
}
