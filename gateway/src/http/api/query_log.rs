//! Endpoints for the query log and the recommendations derived from it.

use serde::Deserialize;
use utoipa_axum::routes;

use super::input::{Name, Query, format_clause};
use super::output::listed;
use super::{ApiRouter, JsonResult};
use crate::http::connection::ApiConnection;

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(list_queries))
        .routes(routes!(list_shapes))
        .routes(routes!(list_statistics))
        .routes(routes!(list_recommendations))
}

listed!(LoggedQuery, "SHOW QUERIES");
listed!(QueryShape, "SHOW QUERY SHAPES");
listed!(QueryMinute, "SHOW QUERY STATISTICS");
listed!(Recommendation, "RECOMMEND CUBES");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct QueryLogFilter {
    cube: Option<Name>,
    limit: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LimitParameter {
    limit: Option<u32>,
}

/// SHOW QUERIES
#[utoipa::path(get, path = "/queries", tag = "query log",
    params(("cube" = Option<String>, Query), ("limit" = Option<u32>, Query)),
    responses((status = OK, description = "Newest first", body = Vec<LoggedQuery>)))]
async fn list_queries(
    mut connection: ApiConnection,
    Query(filter): Query<QueryLogFilter>,
) -> JsonResult<Vec<LoggedQuery>> {
    connection
        .query_rows(&format!(
            "SHOW QUERIES{}{}",
            format_clause("FOR CUBE", filter.cube),
            format_clause("LIMIT", filter.limit)
        ))
        .await
}

/// SHOW QUERY SHAPES
#[utoipa::path(get, path = "/queries/shapes", tag = "query log", params(("limit" = Option<u32>, Query)),
    responses((status = OK, description = "By total time", body = Vec<QueryShape>)))]
async fn list_shapes(
    mut connection: ApiConnection,
    Query(LimitParameter { limit }): Query<LimitParameter>,
) -> JsonResult<Vec<QueryShape>> {
    connection.query_rows(&format!("SHOW QUERY SHAPES{}", format_clause("LIMIT", limit))).await
}

/// SHOW QUERY STATISTICS
#[utoipa::path(get, path = "/queries/statistics", tag = "query log",
    responses((status = OK, description = "Each minute of the last day that had queries", body = Vec<QueryMinute>)))]
async fn list_statistics(mut connection: ApiConnection) -> JsonResult<Vec<QueryMinute>> {
    connection.query_rows("SHOW QUERY STATISTICS").await
}

/// RECOMMEND CUBES
#[utoipa::path(get, path = "/recommendations", tag = "query log",
    responses((status = OK, description = "Statements that would turn misses into hits", body = Vec<Recommendation>)))]
async fn list_recommendations(mut connection: ApiConnection) -> JsonResult<Vec<Recommendation>> {
    connection.query_rows("RECOMMEND CUBES").await
}
