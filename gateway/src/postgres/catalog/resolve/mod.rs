//! Resolves a definition into a model, or returns an error that explains why the cube's results could not be exact.

mod expressions;
mod measures;
mod parser;
mod tables;
mod tree;
mod views;
mod volatility;

use std::sync::Arc;

use cubegate_engine::model::grain::GrainSeconds;
use cubegate_engine::model::text_encoding;
use cubegate_engine::model::{Expression, Model};
use cubegate_engine::value::Type;
use cubegate_metastore::ResolvedModel;
use tokio_postgres::Client;

use self::parser::UpstreamParser;
use self::tables::ResolvedTables;
pub use self::views::expand_views;
use crate::ddl::definition::ParsedDefinition;
use crate::ddl::names;
use crate::error::{PgError, SqlState};
use crate::postgres::{ConnectionDriver, ServicePool};

/// Resolves names as a session with these schemas in its `search_path` would. It can be tried again after
/// `LOCK_NOT_AVAILABLE`.
pub async fn resolve_definition(
    service_pool: &ServicePool,
    definition: &ParsedDefinition,
    search_path: &[String],
) -> Result<ResolvedModel, PgError> {
    let (client, mut driver) = service_pool.connect().await?;
    let resolved = resolve_on(&client, &mut driver, definition, search_path).await;
    driver.close(client);
    resolved
}

async fn resolve_on(
    client: &Client,
    driver: &mut ConnectionDriver,
    definition: &ParsedDefinition,
    search_path: &[String],
) -> Result<ResolvedModel, PgError> {
    let mut tables = driver.run(ResolvedTables::resolve(client, &definition.tables, search_path)).await?;
    let measures = measures::dedup_measures(&definition.measures);
    let dimension_texts = definition.dimensions.iter().map(|dimension| dimension.sql.as_str());
    let texts: Vec<&str> = dimension_texts
        .chain(measures.iter().flat_map(|measure| measure.expressions()))
        .chain(definition.tables.iter().filter_map(|table| table.condition.as_deref()))
        .chain(definition.filter.as_deref())
        .collect();

    let mut parser = UpstreamParser { client, driver, tables: &tables };
    check_grain_subjects(&mut parser, definition, search_path).await?;
    let mut resolved = expressions::resolve_expressions(&mut parser, &texts, search_path).await?;
    // Without a path, nothing that a user creates later can capture a name in a build.
    let needs_path = match parser.check_names(&texts, &[]).await {
        Err(error) if error.code == SqlState::LOCK_NOT_AVAILABLE => return Err(error),
        pathless => pathless.is_err() || !resolved.routines.is_empty(),
    };

    let filter = resolved.expressions.pop_if(|_| definition.filter.is_some());
    if let Some(filter) = filter.as_ref().filter(|filter| filter.ty != Some(Type::Bool)) {
        return Err(unsupported_type_error("a cube's WHERE", filter).hint("Write a condition, such as amount > 0."));
    }
    for (index, table) in definition.tables.iter().enumerate().rev() {
        if let Some(condition) = resolved.expressions.pop_if(|_| table.condition.is_some()) {
            tables.set_join_condition(index, condition)?;
        }
    }
    let (declared, arguments) = resolved.expressions.split_at(definition.dimensions.len());
    if let Some(encoded) = encode_dimensions_as_text(definition, declared) {
        return Box::pin(resolve_on(client, driver, &encoded, search_path)).await;
    }
    declared.iter().try_for_each(check_dimension)?;
    let dimensions = names::name_dimensions(&definition.dimensions, declared, &tables.tables)?;
    let design = names::resolve_design(&definition.design, &dimensions, &tables.tables)?;
    let measures = driver.run(measures::resolve_measures(client, &measures, arguments, declared)).await?;
    let model = Model {
        name: definition.name.clone(),
        measures,
        partition: definition.partition.as_ref().map(|column| tables.resolve_partition(column)).transpose()?,
        filter,
        design,
        dimensions,
        tables: tables.tables,
    };
    let search_path = if needs_path { search_path.to_vec() } else { Vec::new() };
    Ok(ResolvedModel { model: Arc::new(model), search_path, routines: resolved.routines })
}

/// Without this, the error would be about `date_bin`, which the user did not write.
async fn check_grain_subjects(
    parser: &mut UpstreamParser<'_>,
    definition: &ParsedDefinition,
    search_path: &[String],
) -> Result<(), PgError> {
    let subjects: Vec<_> =
        definition.dimensions.iter().filter_map(|it| Some(GrainSeconds::parse_call(&it.sql)?.0)).collect();
    if subjects.is_empty() {
        return Ok(());
    }
    let resolved = expressions::resolve_expressions(parser, &subjects, search_path).await?;
    match resolved.expressions.iter().find(|it| !matches!(it.ty, Some(Type::Timestamp | Type::Timestamptz))) {
        Some(subject) => Err(PgError::new(
            SqlState::DATATYPE_MISMATCH,
            format!("GRAIN needs a timestamp, which {} is not", subject.sql),
        )
        .hint("Use it as a dimension without GRAIN.")),
        None => Ok(()),
    }
}

/// `definition` with the text of each array or JSON column among its dimensions. `None` if it has none.
fn encode_dimensions_as_text(definition: &ParsedDefinition, declared: &[Expression]) -> Option<ParsedDefinition> {
    let mut encoded = None;
    for (index, expression) in declared.iter().enumerate().filter(|(_, it)| text_encoding::is_supported(&it.type_sql)) {
        if let Some((_, column)) = expression.as_bare_column() {
            let dimension = &mut encoded.get_or_insert_with(|| definition.clone()).dimensions[index];
            dimension.sql = text_encoding::format_stored_sql(&dimension.sql);
            dimension.name.get_or_insert_with(|| column.clone());
        }
    }
    encoded
}

fn check_dimension(expression: &Expression) -> Result<(), PgError> {
    let hint = "A dimension can be a number, boolean, string, enum, uuid, date, time, timestamp or interval, \
        or a column of JSON or of an array of strings, exact numbers, booleans or uuids.";
    expression
        .ty
        .map(drop)
        .ok_or_else(|| unsupported_type_error(&format!("dimension \"{}\"", expression.sql), expression).hint(hint))
}

fn unsupported_type_error(what: &str, expression: &Expression) -> PgError {
    let name = expression.type_sql.trim_start_matches("pg_catalog.").replace('"', "");
    PgError::new(SqlState::FEATURE_NOT_SUPPORTED, format!("type {name} is not supported in {what}"))
}
