//! Validates a cube definition as far as is possible without building it. Has no side effects.

use cubegate_engine::model::Model;
use cubegate_metastore::CubeOptions;
use tokio_postgres::Client;

use super::Caller;
use super::operations::RETRY_PERIOD;
use crate::ddl::definition::ParsedDefinition;
use crate::error::{PgError, SqlState};
use crate::postgres::catalog::resolve::{expand_views, resolve_definition};
use crate::postgres::catalog::source_schema::{ServerInfo, SourceSchema};
use crate::postgres::catalog::{foreign, options};
use crate::postgres::extract::reader::SnapshotReader;
use crate::postgres::{extract, flat_view, functions};
use crate::registry::CubeRegistry;
use crate::registry::cube::Cube;
use crate::util::retry::retry;

/// The cube that the definition gives under `path`, with its settings applied to `options`.
pub async fn check_definition(
    registry: &CubeRegistry,
    caller: &Caller,
    definition: &ParsedDefinition,
    path: &[String],
    options: CubeOptions,
) -> Result<(Cube, SourceSchema), PgError> {
    let checking = retry(
        || try_expand_and_check(registry, caller, definition, path, &options),
        |error| {
            (error.code == SqlState::LOCK_NOT_AVAILABLE && !caller.is_in_transaction).then(|| {
                caller.send_notice("waiting for a lock on the cube's tables".to_owned());
                RETRY_PERIOD
            })
        },
    );
    caller.cancel.run_until_cancelled(checking).await.unwrap_or_else(|| Err(PgError::canceled()))
}

/// An exact cube is defined on the base tables of the views that `definition` names.
async fn try_expand_and_check(
    registry: &CubeRegistry,
    caller: &Caller,
    definition: &ParsedDefinition,
    path: &[String],
    options: &CubeOptions,
) -> Result<(Cube, SourceSchema), PgError> {
    if options::has_exact_freshness(options, &definition.settings)
        && let Some(expanded) = expand_views(&registry.service_pool, definition, path).await?
    {
        let names: Vec<_> = expanded.tables.iter().map(ToString::to_string).collect();
        let checked = try_check_definition(registry, &expanded, path, options.clone()).await;
        if !checked.as_ref().is_err_and(PgError::is_lock_conflict) {
            caller.send_notice(format!("the cube is defined on the base tables of its views: {}", names.join(", ")));
        }
        return checked;
    }
    try_check_definition(registry, definition, path, options.clone()).await
}

async fn try_check_definition(
    registry: &CubeRegistry,
    definition: &ParsedDefinition,
    path: &[String],
    options: CubeOptions,
) -> Result<(Cube, SourceSchema), PgError> {
    let resolved = resolve_definition(&registry.service_pool, definition, path).await?;
    let reader = SnapshotReader::new(&registry.service_pool).await?;
    let options = options::apply_settings(&reader, &resolved.model, options, &definition.settings).await?;
    let cube = Cube::new(registry.store()?.metastore.new_cube_id(), resolved, options, None);
    let source_schema = check_options(&reader, &cube).await?;
    check_view(&reader, &cube).await?;
    functions::format_missing_aggregates(&reader, cube.model()).await?;
    reader.begin(&source_schema).await?;
    reader.lock_materialized_views(&source_schema).await?;
    foreign::verify_collations(&reader, cube.model(), &source_schema).await?;
    extract::verify_keys(&reader, cube.model(), false).await?;
    reader.finish().await?;
    Ok((cube, source_schema))
}

/// Whether the cube's options can be met.
pub async fn check_options(client: &Client, cube: &Cube) -> Result<SourceSchema, PgError> {
    check_cuboid_count(cube.model(), cube.options.max_cuboids)?;
    let source_schema = SourceSchema::read(client, &ServerInfo::read(client).await?, cube.id, &cube.resolved).await?;
    if let Some(error) =
        source_schema.tracking_error.as_ref().filter(|_| cube.is_exact()).or(source_schema.source_error.as_ref())
    {
        return Err(error.clone());
    }
    Ok(source_schema)
}

/// Whether its flat view is in order or can be made.
pub async fn check_view(client: &Client, cube: &Cube) -> Result<(), PgError> {
    if let Some(view) = &cube.options.view
        && flat_view::find_intact_view(client, view, cube.model()).await?.is_none()
    {
        flat_view::install_view(client, view, &cube.resolved, false).await?;
    }
    Ok(())
}

fn check_cuboid_count(model: &Model, limit: u16) -> Result<(), PgError> {
    let count = model.design.count_cuboids();
    if count <= limit.into() {
        return Ok(());
    }
    let message = format!("the definition asks for {count} cuboids, and the limit is {limit}");
    Err(PgError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).hint(
        "Prune a group with MANDATORY, HIERARCHY, JOINT or MAX DIMENSIONS, or split it into smaller groups. \
         WITH (max_cuboids = n) sets the limit.",
    ))
}
