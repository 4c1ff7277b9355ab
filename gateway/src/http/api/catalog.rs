//! Endpoints that describe the upstream tables visible to the caller's role, for designing a cube.

use axum::Json;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::input::Path;
use super::{ApiRouter, JsonResult};
use crate::error::{PgError, SqlState};
use crate::http::connection::ApiConnection;

pub fn routes() -> ApiRouter {
    ApiRouter::new().routes(routes!(list_tables)).routes(routes!(list_columns)).routes(routes!(list_joins))
}

#[derive(Deserialize, Serialize, ToSchema)]
struct Table {
    oid: u32,
    schema: String,
    name: String,
    /// The name, quoted if need be.
    sql: String,
    /// The schema, quoted if need be.
    schema_sql: String,
    /// The planner's estimate.
    rows: Option<i64>,
}

#[derive(Deserialize, Serialize, ToSchema)]
struct TableColumn {
    name: String,
    /// The name, quoted if need be.
    sql: String,
    r#type: String,
    /// `integer`, `number`, `time` or `other`, looking through a domain.
    kind: String,
    /// The planner's estimate of its distinct values.
    values: Option<i64>,
    is_unique: bool,
}

/// A lookup that the table can be joined to.
#[derive(Deserialize, Serialize, ToSchema)]
struct TableJoin {
    lookup: u32,
    columns: Vec<String>,
    lookup_columns: Vec<String>,
    /// Otherwise it is a guess, from a unique key's name and type.
    is_foreign_key: bool,
}

/// The tables and views that the caller can read
#[utoipa::path(get, path = "/tables", tag = "catalog",
    responses((status = OK, description = "Largest first", body = Vec<Table>)))]
async fn list_tables(connection: ApiConnection) -> JsonResult<Vec<Table>> {
    query_catalog(connection, include_str!("sql/tables.sql"), None).await
}

/// A table's columns
#[utoipa::path(get, path = "/tables/{oid}/columns", tag = "catalog", params(("oid" = u32, Path)),
    responses((status = OK, description = "Those that the caller can read", body = Vec<TableColumn>)))]
async fn list_columns(connection: ApiConnection, Path(oid): Path<u32>) -> JsonResult<Vec<TableColumn>> {
    query_catalog(connection, include_str!("sql/columns.sql"), Some(oid)).await
}

/// A table's likely joins
#[utoipa::path(get, path = "/tables/{oid}/joins", tag = "catalog", params(("oid" = u32, Path)),
    responses((status = OK, description = "Foreign keys first", body = Vec<TableJoin>)))]
async fn list_joins(connection: ApiConnection, Path(oid): Path<u32>) -> JsonResult<Vec<TableJoin>> {
    query_catalog(connection, include_str!("sql/joins.sql"), Some(oid)).await
}

/// Under this `search_path`, every name in the query is PostgreSQL's own.
async fn query_catalog<T: DeserializeOwned>(
    mut connection: ApiConnection,
    query: &str,
    table: Option<u32>,
) -> JsonResult<Vec<T>> {
    connection.run_sql("SET search_path = pg_catalog, pg_temp").await?;
    let parameters = Vec::from_iter(table.map(|oid| Some(oid.to_string())));
    let records = connection.run_with_parameters(query, &parameters, None).await?.into_json_rows();
    let rows = serde_json::from_value(records.into()).map_err(|error| {
        PgError::new(SqlState::INTERNAL_ERROR, "could not read the catalog").detail(format!("{error}."))
    });
    Ok(Json(rows?))
}
