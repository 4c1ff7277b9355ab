//! Endpoints for cube definitions, which are sent and returned as `CREATE CUBE` statements.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use cubegate_engine::lexer;
use cubegate_engine::model::{self, Expression, Model};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::input::{Body, Name, Path, Wait, bad_request};
use super::output::{Done, listed};
use super::{ApiRouter, JsonResult};
use crate::admin;
use crate::ddl::definition::ParsedDefinition;
use crate::http::HttpState;
use crate::http::connection::ApiConnection;
use crate::http::error::ApiError;
use crate::protocol::statement;

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(create_cube))
        .routes(routes!(estimate_cube))
        .routes(routes!(show_definition))
        .routes(routes!(export_cubes))
}

listed!(Exported, "EXPORT CUBES");

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewCube {
    /// One `CREATE CUBE` or `CREATE OR REPLACE CUBE` statement.
    statement: String,
    #[serde(default)]
    wait: Wait,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Draft {
    /// One `CREATE CUBE` or `CREATE OR REPLACE CUBE` statement.
    statement: String,
}

#[derive(Serialize, ToSchema)]
struct CubeDefinition {
    /// It recreates the cube. The other fields are parts of it.
    statement: String,
    /// The fact table comes first.
    tables: Vec<CubeTable>,
    dimensions: Vec<CubeDimension>,
    measures: Vec<String>,
    partition_by: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct CubeTable {
    schema: String,
    name: String,
    alias: String,
    keys: Vec<JoinKey>,
    /// The rest of the ON clause, in SQL.
    condition: Option<String>,
}

/// A column of a lookup, and the column of an earlier table that it equals.
#[derive(Serialize, ToSchema)]
struct JoinKey {
    column: String,
    /// An alias.
    parent: String,
    parent_column: String,
}

#[derive(Serialize, ToSchema)]
struct CubeDimension {
    name: String,
    expression: String,
    /// The alias of the first table that the expression reads.
    table: Option<String>,
}

/// CREATE [OR REPLACE] CUBE
#[utoipa::path(post, path = "/cubes", tag = "cubes", request_body = NewCube,
    responses((status = CREATED, description = "Built", body = Done),
        (status = ACCEPTED, description = "Started", body = Done)))]
async fn create_cube(mut connection: ApiConnection, Body(cube): Body<NewCube>) -> Result<Response, ApiError> {
    connection
        .run_command(&format!("{}{}", extract_create_statement(&cube.statement)?, cube.wait))
        .await
        .map(Done::into_created_response)
}

/// EXPLAIN CREATE CUBE
#[utoipa::path(post, path = "/estimate", tag = "cubes", request_body = Draft,
    responses((status = OK, description = "Estimates, then the SQL that would run", body = Vec<String>)))]
async fn estimate_cube(mut connection: ApiConnection, Body(draft): Body<Draft>) -> JsonResult<Vec<String>> {
    Ok(Json(
        connection.run_sql(&format!("EXPLAIN {}", extract_create_statement(&draft.statement)?)).await?.into_lines(),
    ))
}

/// SHOW CREATE CUBE
#[utoipa::path(get, path = "/cubes/{cube}/definition", tag = "cubes", params(("cube" = String, Path)),
    responses((status = OK, description = "The definition", body = CubeDefinition)))]
async fn show_definition(
    State(state): State<Arc<HttpState>>,
    mut connection: ApiConnection,
    Path(cube): Path<Name>,
) -> JsonResult<CubeDefinition> {
    // Whoever may see the statement may see its parts.
    let statement = connection.run_sql(&format!("SHOW CREATE CUBE {cube}")).await?.into_lines().concat();
    Ok(Json(CubeDefinition::new(statement, admin::find_cube(&state.gateway.database.registry, &cube.0)?.model())))
}

/// EXPORT CUBES
#[utoipa::path(get, path = "/export", tag = "cubes",
    responses((status = OK, description = "Statements that recreate every definition", body = Vec<Exported>)))]
async fn export_cubes(mut connection: ApiConnection) -> JsonResult<Vec<Exported>> {
    connection.query_rows("EXPORT CUBES").await
}

/// The statement without a semicolon or a comment at its end.
fn extract_create_statement(sql: &str) -> Result<&str, ApiError> {
    let tokens: Vec<_> = lexer::tokenize(sql).collect();
    let parsed = statement::single_statement(sql, &tokens)
        .filter(|parsed| match parsed.tokens {
            [create, or, replace, cube, ..] if or.is("OR") => {
                create.is("CREATE") && replace.is("REPLACE") && cube.is("CUBE")
            }
            tokens => matches!(tokens, [create, cube, ..] if create.is("CREATE") && cube.is("CUBE")),
        })
        .ok_or_else(|| bad_request("\"statement\" must be one CREATE CUBE statement"))?;
    Ok(&sql[parsed.span()])
}

impl CubeDefinition {
    fn new(statement: String, model: &Model) -> CubeDefinition {
        let alias = |table| model.table(table).alias.clone();
        let key = |key: &model::JoinKey| JoinKey {
            column: key.column.clone(),
            parent: alias(key.parent),
            parent_column: key.parent_column.clone(),
        };
        let tables = model.tables.iter().map(|table| CubeTable {
            schema: table.schema.clone(),
            name: table.name.clone(),
            alias: table.alias.clone(),
            keys: table.keys.iter().map(key).collect(),
            condition: table.condition.as_ref().map(|condition| condition.sql.clone()),
        });
        let dimensions = model.dimensions.iter().filter_map(|dimension| {
            let Expression { sql, columns, .. } = dimension.expression()?;
            let table = columns.first().map(|&(table, _)| alias(table));
            Some(CubeDimension { name: dimension.name.clone(), expression: sql.clone(), table })
        });
        CubeDefinition {
            statement,
            tables: tables.collect(),
            dimensions: dimensions.collect(),
            measures: ParsedDefinition::from_model(model, Vec::new()).declared_measures().collect(),
            partition_by: model.partition.as_ref().map(|partition| partition.column.clone()),
        }
    }
}
