//! `EXPLAIN CREATE CUBE`: the cube's estimated size, and the objects that it would install in the upstream database.

use cubegate_engine::model::TableId;

use super::Caller;
use super::check::check_definition;
use crate::ddl::definition::ParsedDefinition;
use crate::error::PgError;
use crate::postgres::capture::tracking;
use crate::postgres::catalog::source_schema::SourceSchema;
use crate::postgres::extract::reader::SnapshotReader;
use crate::postgres::{extract, flat_view, functions};
use crate::registry::CubeRegistry;
use crate::registry::cube::Cube;

/// Comments and SQL, line by line.
pub async fn explain_create_cube(
    registry: &CubeRegistry,
    caller: &Caller,
    definition: &ParsedDefinition,
) -> Result<Vec<String>, PgError> {
    let (cube, source_schema) =
        check_definition(registry, caller, definition, &caller.search_path, Default::default()).await?;
    let estimating = caller.cancel.run_until_cancelled(format_estimates(registry, &cube, &source_schema)).await;
    let estimates = estimating.unwrap_or_else(|| Err(PgError::canceled()))?;
    let mut sql = vec![
        functions::format_missing_aggregates(&*registry.service_pool.acquire_client().await?, cube.model()).await?,
    ];
    sql.extend(cube.options.view.iter().map(|view| flat_view::format_create_view(view, cube.model())));
    if cube.is_exact() {
        sql.extend(tracking::plan_install(&source_schema).into_iter().map(|step| step.sql));
    } else {
        let rest = if sql.concat().is_empty() { "nothing" } else { "nothing else" };
        sql.push(format!("-- With freshness = '{}', {rest} is installed in the warehouse.", cube.options.freshness));
    }
    // A line break in a name would end its comment.
    let comments = estimates.iter().map(|line| format!("-- {}", line.replace(['\r', '\n'], " ")));
    Ok(comments.chain(sql.iter().flat_map(|sql| sql.lines()).map(str::to_owned)).collect())
}

async fn format_estimates(
    registry: &CubeRegistry,
    cube: &Cube,
    source_schema: &SourceSchema,
) -> Result<Vec<String>, PgError> {
    let (model, reader) = (cube.model(), SnapshotReader::new(&registry.service_pool).await?);
    let facts = source_schema.relations.iter().filter(|it| it.table == TableId::FACT);
    let has_pages = facts.clone().all(|it| matches!(it.kind.as_str(), "r" | "p" | "m"));
    let sql = "SELECT coalesce(sum(pg_table_size(oid)), 0)::float8 FROM unnest($1::oid[]) AS oid";
    let source_bytes: f64 = reader.query_one_scalar(sql, &[&facts.map(|it| it.oid).collect::<Vec<_>>()]).await?;
    reader.begin(source_schema).await?;
    reader.set_search_path(&cube.resolved.search_path).await?;
    let (estimate, fact_rows) = extract::estimate_cube(&reader, model, has_pages).await?;
    reader.finish().await?;

    let bytes: f64 = estimate.cuboids.iter().map(|cuboid| cuboid.size_bytes).sum();
    let mut lines = vec![
        format!("estimated rows: {fact_rows:.0}"),
        format!("estimated cuboids: {}", estimate.cuboids.len()),
        format!("estimated size: {bytes:.0} bytes"),
    ];
    lines.extend((source_bytes > 0.0).then(|| format!("expansion rate: {:.2}", bytes / source_bytes)));
    let name = |id| &model.dimension(id).name;
    lines.extend(estimate.cardinalities.iter().map(|&(id, n)| format!("dimension {}: about {n:.0} values", name(id))));
    let cuboids = estimate.cuboids.iter();
    lines.extend(cuboids.map(|it| {
        format!("cuboid ({}): about {:.0} rows", model.collect_dimension_names(&it.order).join(", "), it.row_count)
    }));
    Ok(lines)
}
